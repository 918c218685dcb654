"""Proofs that members cannot all be placed, whatever the order and the nodes.

Every figure here is an upper bound, so a bound never refuses a gang that fits. For like members under one
filter it is exact as well. It is what lets a search on thousands of nodes end with a refusal, not a spent budget.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from functools import reduce

import numpy as np

from gangline.engine.cluster.request import PodSet
from gangline.engine.cluster.shapes import Shape
from gangline.engine.placement.domains import domains_of
from gangline.engine.placement.fellows import Fellows
from gangline.engine.placement.fit import allowed_room, open_under, results_in, room_under, tag_results
from gangline.engine.plugins.interface import DomainResult, FilterResult
from gangline.engine.plugins.topology import tag_of
from gangline.engine.tables.arrays import PLENTY, Ints, Mask, sum_by
from gangline.engine.tables.nodes import NodeTable
from gangline.engine.tables.view import View
from gangline.model.gangs import Minimum

_MAX_WEIGHT = 1024  # keeps weights times members below PLENTY; a lower weight only loosens the bound
_MAX_CELLS = 8_000_000
_MAX_TIGHTENINGS = 4


@dataclass(slots=True, eq=False)
class Unplaced:
    """Like members that are still to be placed, with what the filters say of them."""

    shape: Shape
    count: int
    allowed: Ints
    results: list[FilterResult]


_Sharers = dict[Unplaced, FilterResult]  # those whose results have one name, and so limit them together


@dataclass(slots=True)
class Target:
    """A number of members that must be placed, and the sets that they may come from."""

    count: int
    among: list[Unplaced]


@dataclass(slots=True)
class _SharedRoom:
    """Places that several sets compete for, by node or in all, and how many one member of each takes."""

    weights: dict[Unplaced, int]
    places: Ints | int


def targets_for(unplaced: Mapping[PodSet, Unplaced], total: int, roles: Iterable[tuple[str, int]] = ()) -> list[Target]:
    """The target for a minimum in all, and one for each role's."""
    of_role: dict[str, list[Unplaced]] = {}
    for pod_set, each in unplaced.items():
        of_role.setdefault(pod_set.role, []).append(each)
    by_role = [Target(count, of_role.get(role, [])) for role, count in roles]
    return [Target(total, list(unplaced.values())), *by_role]


def can_be_bounded(nodes: NodeTable, pod_sets: Sized) -> bool:
    """Whether `viable_nodes` may be asked. It holds several arrays for each set at once."""
    return len(pod_sets) * nodes.count <= _MAX_CELLS


def cannot_fit(view: View, pod_sets: Sequence[PodSet], minimum: Minimum) -> bool:
    """Whether the minimum is sure not to fit this view, whatever other pods are added to it."""
    if len(pod_sets) == 1 and minimum.total == 1:
        results = [result for result in tag_results(view, pod_sets[0].shape) if result.only_tightens]
        return not np.count_nonzero(open_under(results, view, pod_sets[0].shape))
    unplaced = {}
    for pod_set in pod_sets:
        results = [result for result in results_in(view, pod_set.shape) if result.only_tightens]
        unplaced[pod_set] = Unplaced(pod_set.shape, pod_set.count, allowed_room(view.nodes, pod_set.shape), results)
    if sum(min(int(room_under(u.results, u.allowed).sum()), u.count) for u in unplaced.values()) < minimum.total:
        return True
    if len(pod_sets) == 1 and not pod_sets[0].shape.footprint.tags:
        return False  # that sum was exact
    return viable_nodes(view, list(unplaced.values()), targets_for(unplaced, minimum.total, minimum.roles)) is None


def most_that_fit(allowed: Ints, results: list[FilterResult]) -> int:
    """The most pods of one shape that could be placed, with no other shape beside them."""
    lasting = [result for result in results if result.holds_for_every_pod]
    room = potential_room(allowed, lasting)
    most = int(room.sum())
    for result in lasting:
        if isinstance(result, DomainResult):
            most = min(most, _ceiling(result, room))
        elif result.first_pod_only and result.joins is not None:
            most = min(most, int(sum_by(result.joins, room, 1).max()))
    return most


def potential_room(allowed: Ints, results: list[FilterResult]) -> Ints:
    """The most pods that each node could come to take. A domain that is closed now may open as the others fill."""
    room = room_under([result for result in results if not isinstance(result, DomainResult)], allowed)
    by_domain = [result for result in results if isinstance(result, DomainResult)]
    for _ in by_domain[:_MAX_TIGHTENINGS]:  # each may tighten the others
        ceilings = [each.ceilings(sum_by(each.domains, room, len(each.counts)))[each.domains] for each in by_domain]
        room = np.minimum(room, np.min(ceilings, axis=0))
    return room


def viable_nodes(view: View, unplaced: Sequence[Unplaced], targets: Sequence[Target]) -> dict[Unplaced, Mask] | None:
    """Where each set's next member could go in a placement that meets the targets. None if there is no such placement.

    The first target must cover all the sets.
    """
    sharing: dict[Hashable, _Sharers] = {}
    for each in unplaced:
        for result in each.results:
            if result.name is not None:
                sharing.setdefault(result.name, {})[each] = result
    fellows = Fellows(unplaced)
    easers = {name: _easers(sharers, fellows) for name, sharers in sharing.items()}
    rooms = {each: _room_alone(each, fellows, sharing, easers) for each in unplaced}
    firm = [sharers for name, sharers in sharing.items() if not easers[name]]
    shared = [*_shared_resources(view, rooms), *_shared_results(firm, rooms)]
    anywhere = {each: np.array([min(each.count, int(room.sum()))]) for each, room in rooms.items()}
    if not _meets(targets, anywhere, shared, np.zeros(view.nodes.size, np.int64))[0]:
        return None

    viable = {each: room > 0 for each, room in rooms.items()}
    possible = [sum(int(anywhere[each][0]) for each in target.among) for target in targets]
    counted = [set(target.among) for target in targets]
    for together, domains in _confined_to_one_domain(sharing, easers):
        # Every domain is judged at once, as if it were the cluster. The other sets are granted all that they can get.
        size = int(domains.max()) + 1
        inside = {each: np.minimum(sum_by(domains, rooms[each], size), each.count) for each in together}
        theirs = [[each for each in inside if each in among] for among in counted]
        parts = [
            Target(target.count - most + sum(int(anywhere[each][0]) for each in ours), ours)
            for target, most, ours in zip(targets, possible, theirs, strict=True)
        ]
        shared_inside = [
            _SharedRoom(weights, room.places)
            for room in shared
            if (weights := {each: room.weights[each] for each in inside if each in room.weights})
        ]
        fitting = _meets(parts, inside, shared_inside, domains)
        if not fitting.any():
            return None
        for each in together:
            viable[each] &= fitting[domains]
    return viable if _segments_fit(view, unplaced, sum(each.count for each in unplaced) - targets[0].count) else None


def _segments_fit(view: View, unplaced: Sequence[Unplaced], elastic: int) -> bool:
    """Whether there are enough domains for like sets that each need one. They cannot use what is left over in any."""
    segments: dict[Hashable, list[Unplaced]] = {}
    for each in unplaced:
        constraints = each.shape.topology_constraints
        if constraints and constraints[-1].required and tag_of(constraints[-1]) not in view.tags:
            likeness = each.shape.without_topology, constraints[:-1], constraints[-1].required, each.count
            segments.setdefault(likeness, []).append(each)
    for alike in segments.values():
        first, needed = alike[0], len(alike) - elastic
        if needed > 1:
            room = room_under([x for x in first.results if x.holds_for_every_pod and not x.can_be_eased], first.allowed)
            *outer, innermost = first.shape.topology_constraints
            wider = tuple(each.required for each in outer if each.required and tag_of(each) not in view.tags)
            narrow = domains_of(view.nodes, (*wider, innermost.required))
            regions = narrow.within(domains_of(view.nodes, wider)) if wider else np.zeros(narrow.size, np.int64)
            if sum_by(regions, narrow.total(room) // first.count, 1).max() < needed:
                return False
    return True


def _easers(sharers: _Sharers, fellows: Fellows[Unplaced]) -> set[Unplaced]:
    """The members that a result counts but does not limit, which can open nodes to those that it limits.

    Two sets stand for any more.
    """
    easers = set()
    for each in fellows.easing(next(iter(sharers.values()))):
        if each not in sharers:
            easers.add(each)
        if len(easers) > 1:
            break
    return easers


def _room_alone(
    members: Unplaced,
    fellows: Fellows[Unplaced],
    sharing: dict[Hashable, _Sharers],
    easers: dict[Hashable, set[Unplaced]],
) -> Ints:
    """One set's room by the results that no other member can ease. Those by domain that it shares are left out."""
    results = []
    for result in members.results:
        is_shared = isinstance(result, DomainResult) and len(sharing.get(result.name, ())) > 1
        is_eased = _easers({members: result}, fellows) if result.name is None else easers[result.name]
        if result.holds_for_every_pod and not is_shared and not is_eased:
            results.append(result)
    return np.minimum(potential_room(members.allowed, results), members.count)


def _confined_to_one_domain(
    sharing: dict[Hashable, _Sharers], easers_of: dict[Hashable, set[Unplaced]]
) -> Iterator[tuple[list[Unplaced], Ints]]:
    """Members that have affinity for each other, and members that must all join one leader who is yet to be placed."""
    for name, sharers in sharing.items():
        result, easers = next(iter(sharers.values())), easers_of[name]
        follow_a_leader = not result.room.any() and sum(each.count for each in easers) == 1
        if result.joins is not None and (not easers if result.first_pod_only else follow_a_leader):
            yield [*sharers, *easers], result.joins


def _ceiling(result: DomainResult, room: Ints) -> int:
    return int(result.ceilings(sum_by(result.domains, room, len(result.counts))).sum())


def _shared_resources(view: View, rooms: dict[Unplaced, Ints]) -> Iterator[_SharedRoom]:
    """Cuts each resource into places of one member's size. Smaller members stay out, and larger ones take several."""
    requests: dict[str, dict[Unplaced, int]] = {}
    for each in rooms:
        for resource, amount in each.shape.requests:
            requests.setdefault(resource, {})[each] = amount
    for resource, amounts in requests.items():
        sizes = sorted(set(amounts.values()))
        for size in {sizes[0], sizes[len(sizes) // 2], sizes[-1]}:
            weights = {each: min(amount // size, _MAX_WEIGHT) for each, amount in amounts.items() if amount >= size}
            if len(weights) > 1:
                usable = sum(rooms[each] * weight for each, weight in weights.items())
                yield _SharedRoom(weights, np.minimum(view.free(resource) // size, usable))


def _shared_results(sharing: list[_Sharers], rooms: dict[Unplaced, Ints]) -> Iterator[_SharedRoom]:
    for sharers in sharing:
        result, room = next(iter(sharers.values())), reduce(np.add, map(rooms.__getitem__, sharers))
        if isinstance(result, DomainResult):
            yield _SharedRoom(dict.fromkeys(sharers, 1), _ceiling(result, room))
        elif result.exclusive and len(sharers) > 1:
            yield _SharedRoom(dict.fromkeys(sharers, 1), np.minimum(room, np.where(result.room < PLENTY, 1, PLENTY)))


def _meets(targets: Sequence[Target], possible: dict[Unplaced, Ints], shared: list[_SharedRoom], regions: Ints) -> Mask:
    """For each region, whether the targets could be met there, with at most `possible` members of each set."""
    size = int(regions.max(initial=0)) + 1
    places = [room.places if isinstance(room.places, int) else sum_by(regions, room.places, size) for room in shared]
    meets = np.ones(size, bool)
    for target in targets:
        total = sum(possible[each] for each in target.among)
        meets &= total >= target.count
        for room, left in zip(shared, places, strict=True):
            reached = total
            # The most members come from giving places to the lightest first.
            for each in sorted((each for each in target.among if each in room.weights), key=room.weights.__getitem__):
                taken = np.minimum(possible[each], left // room.weights[each])
                left, reached = left - taken * room.weights[each], reached - possible[each] + taken
            meets &= reached >= target.count
    return meets
