"""Proofs that members cannot all be placed, whatever the order and the nodes.

Every figure here is an upper bound, so a bound never refuses a gang that fits. For like members under one
rule it is exact as well. It is what lets a search on thousands of nodes end with a refusal, not a spent budget.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gangline.engine.cluster.shapes import Shape
from gangline.engine.placement.domains import domains_of
from gangline.engine.placement.fit import room_under
from gangline.engine.placement.pod_sets import PodSet
from gangline.engine.plugins.interface import DomainResult, FilterResult
from gangline.engine.plugins.topology import tag_of
from gangline.engine.tables.arrays import PLENTY, Ints, Mask, sum_by
from gangline.engine.tables.view import View

_MAX_WEIGHT = 1024  # keeps weights times members below PLENTY; a lower weight only loosens the bound


@dataclass(slots=True, eq=False)
class Want:
    """Like members that are still to be placed, and what limits them."""

    shape: Shape
    count: int
    allowed: Ints
    results: list[FilterResult]


_Peers = dict[Want, FilterResult]  # the wants whose limits have one name


@dataclass(slots=True)
class Target:
    """So many members must come from these wants."""

    count: int
    wants: list[Want]


def targets_for(wants: Mapping[PodSet, Want], total: int, roles: Iterable[tuple[str, int]] = ()) -> list[Target]:
    """For a minimum in all, and for each role's."""
    by_role = [
        Target(count, [want for pod_set, want in wants.items() if pod_set.role == role]) for role, count in roles
    ]
    return [Target(total, list(wants.values())), *by_role]


@dataclass(slots=True)
class _Pool:
    """Places that several wants compete for, by node or in all, and how many one member of each takes."""

    weights: dict[Want, int]
    places: Ints | int


def most_that_fit(allowed: Ints, results: list[FilterResult]) -> int:
    """For one shape on its own."""
    lasting = [result for result in results if _lasts(result)]
    room = potential_room(allowed, lasting)
    most = int(room.sum())
    for result in lasting:
        if isinstance(result, DomainResult):
            most = min(most, _ceiling(result, room))
        elif result.first_pod_only and result.joins is not None:
            most = min(most, int(sum_by(result.joins, room, 1).max()))
    return most


def viable_nodes(view: View, wants: Sequence[Want], targets: Sequence[Target]) -> dict[Want, Mask] | None:
    """Where each want's next member could go in a placement that meets the targets, of which the first covers all."""
    sharing: dict[Hashable, _Peers] = {}
    for want in wants:
        for result in want.results:
            if result.name is not None:
                sharing.setdefault(result.name, {})[want] = result
    rooms = {want: _room_alone(want, wants, sharing) for want in wants}
    firm = [peers for peers in sharing.values() if not _easers(peers, wants)]
    pools = [*_resource_pools(view, rooms), *_limit_pools(firm, rooms)]
    anywhere = {want: np.array([min(want.count, int(room.sum()))]) for want, room in rooms.items()}
    if not _meets(targets, anywhere, pools, np.zeros(view.nodes.size, np.int64))[0]:
        return None

    viable = {want: room > 0 for want, room in rooms.items()}
    reach = [sum(int(anywhere[want][0]) for want in target.wants) for target in targets]
    members = [set(target.wants) for target in targets]
    for together, domains in _confined_to_one_domain(sharing.values(), wants):
        # Every domain is judged at once, as if it were the cluster. The other wants are granted all that they can get.
        size = int(domains.max()) + 1
        inside = {want: np.minimum(sum_by(domains, rooms[want], size), want.count) for want in together}
        theirs = [[want for want in inside if want in among] for among in members]
        shares = [
            Target(target.count - most + sum(int(anywhere[want][0]) for want in ours), ours)
            for target, most, ours in zip(targets, reach, theirs, strict=True)
        ]
        their_pools = [_Pool(w, p.places) for p in pools if (w := {x: p.weights[x] for x in inside if x in p.weights})]
        fitting = _meets(shares, inside, their_pools, domains)
        if not fitting.any():
            return None
        for want in together:
            viable[want] &= fitting[domains]
    return viable if _runs_fit(view, wants, sum(want.count for want in wants) - targets[0].count) else None


def _runs_fit(view: View, wants: Sequence[Want], spares: int) -> bool:
    """Like sets of members that each need one domain, such as segments, cannot use what is left over in any."""
    runs: dict[Hashable, list[Want]] = {}
    for want in wants:
        if (
            (topology_constraints := want.shape.topology_constraints)
            and topology_constraints[-1].required
            and tag_of(topology_constraints[-1]) not in view.tags
        ):
            runs.setdefault(
                (want.shape.kin, topology_constraints[:-1], topology_constraints[-1].required, want.count), []
            ).append(want)
    for alike in runs.values():
        want = alike[0]
        if len(alike) - spares > 1:
            room = room_under([x for x in want.results if x.eased_by is None and _lasts(x)], want.allowed)
            wider = [
                b.required for b in want.shape.topology_constraints[:-1] if b.required and tag_of(b) not in view.tags
            ]
            cells = domains_of(view.nodes, (*wider, want.shape.topology_constraints[-1].required))
            regions = cells.within(domains_of(view.nodes, tuple(wider))) if wider else np.zeros(cells.size, np.int64)
            if sum_by(regions, cells.total(room) // want.count, 1).max() < len(alike) - spares:
                return False
    return True


def _lasts(result: FilterResult) -> bool:
    return not result.first_pod_only or result.joins is not None


def _easers(peers: _Peers, wants: Sequence[Want]) -> list[Want]:
    """Members that are not bound by a limit, but are counted by it, can open nodes to those that are."""
    tag = next(iter(peers.values())).eased_by
    return [] if tag is None else [w for w in wants if w not in peers and tag in w.shape.footprint.tags]


def _room_alone(want: Want, wants: Sequence[Want], sharing: dict[Hashable, _Peers]) -> Ints:
    """By the limits that no other member can ease. A domain limit that binds several wants is left to their pool."""
    results = []
    for result in want.results:
        peers = sharing.get(result.name) or {want: result}
        if _lasts(result) and not _easers(peers, wants) and not (isinstance(result, DomainResult) and len(peers) > 1):
            results.append(result)
    return np.minimum(potential_room(want.allowed, results), want.count)


def _confined_to_one_domain(sharing: Iterable[_Peers], wants: Sequence[Want]) -> Iterator[tuple[list[Want], Ints]]:
    """Members that attract each other, and members that must all join one leader who is yet to be placed."""
    for peers in sharing:
        result, easers = next(iter(peers.values())), _easers(peers, wants)
        follow_a_leader = not result.room.any() and sum(want.count for want in easers) == 1
        if result.joins is not None and (not easers if result.first_pod_only else follow_a_leader):
            yield [*peers, *easers], result.joins


def potential_room(allowed: Ints, results: list[FilterResult]) -> Ints:
    """A domain that is closed now may open as the others fill, so domain limits count by their ceilings."""
    room = room_under([result for result in results if not isinstance(result, DomainResult)], allowed)
    moving = [result for result in results if isinstance(result, DomainResult)]
    for _ in moving:  # each may tighten the others
        ceilings = [
            result.ceilings(sum_by(result.domains, room, len(result.counts)))[result.domains] for result in moving
        ]
        room = np.minimum(room, np.min(ceilings, axis=0))
    return room


def _ceiling(result: DomainResult, room: Ints) -> int:
    return int(result.ceilings(sum_by(result.domains, room, len(result.counts))).sum())


def _resource_pools(view: View, rooms: dict[Want, Ints]) -> Iterator[_Pool]:
    """Cuts a resource into places of one member's size. Smaller members stay out, and larger ones take several."""
    asks: dict[str, dict[Want, int]] = {}
    for want in rooms:
        for resource, amount in want.shape.requests:
            asks.setdefault(resource, {})[want] = amount
    for resource, amounts in asks.items():
        sizes = sorted(set(amounts.values()))
        for size in {sizes[0], sizes[len(sizes) // 2], sizes[-1]}:
            weights = {want: min(amount // size, _MAX_WEIGHT) for want, amount in amounts.items() if amount >= size}
            if len(weights) > 1:
                usable = sum(rooms[want] * weight for want, weight in weights.items())
                yield _Pool(weights, np.minimum(view.free(resource) // size, usable))


def _limit_pools(shared: list[_Peers], rooms: dict[Want, Ints]) -> Iterator[_Pool]:
    for peers in shared:
        result, room = next(iter(peers.values())), np.sum([rooms[want] for want in peers], axis=0)
        if isinstance(result, DomainResult):
            yield _Pool(dict.fromkeys(peers, 1), _ceiling(result, room))
        elif result.exclusive and len(peers) > 1:
            yield _Pool(dict.fromkeys(peers, 1), np.minimum(room, np.where(result.room < PLENTY, 1, PLENTY)))


def _meets(targets: Sequence[Target], possible: dict[Want, Ints], pools: list[_Pool], regions: Ints) -> Mask:
    """By region: whether the targets could be met, with `possible` members of each want there."""
    size = int(regions.max(initial=0)) + 1
    places = [pool.places if isinstance(pool.places, int) else sum_by(regions, pool.places, size) for pool in pools]
    meets = np.ones(size, bool)
    for target in targets:
        total = sum(possible[want] for want in target.wants)
        meets &= total >= target.count
        for pool, left in zip(pools, places, strict=True):
            reached = total
            # The most members come from giving places to the lightest first.
            for want in sorted((want for want in target.wants if want in pool.weights), key=pool.weights.__getitem__):
                taken = np.minimum(possible[want], left // pool.weights[want])
                left, reached = left - taken * pool.weights[want], reached - possible[want] + taken
            meets &= reached >= target.count
    return meets
