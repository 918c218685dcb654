"""What stops a gang, in numbers, and what would let it start."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from gangline.engine.cluster.request import PodSet, count_of
from gangline.engine.cluster.shapes import Shape
from gangline.engine.cluster.transaction import AssignmentKind, Transaction
from gangline.engine.placement.bounds import most_that_fit
from gangline.engine.placement.fellows import Fellows
from gangline.engine.placement.fit import (
    allowed_by,
    allowed_room,
    filter_results,
    guard_results,
    reserved_results,
    room_under,
)
from gangline.engine.placement.remedies import is_hopeless, remedies_among
from gangline.engine.plugins.devices.filters import FreeDevices
from gangline.engine.plugins.interface import FilterResult, NodeFilter, closed
from gangline.engine.plugins.resting import Resting
from gangline.engine.tables.arrays import PLENTY, Ints, Mask, room_where
from gangline.engine.tables.nodes import NodeTable
from gangline.model.gangs import Minimum
from gangline.model.reasons import Cause, CauseKind, Fit, Obstacle, Remedy, Rest, Shortage, Unschedulable
from gangline.model.topologies import narrowest_label

_MAX_FITS = 4
_MAX_CAUSES = 62  # a node's causes are the bits of one integer


def causes_at(transaction: Transaction, shape: Shape, row: int) -> list[Cause]:
    """The hard constraints that one such pod would break on this node now."""
    return sorted({result.cause for result in _itemise(transaction, shape) if not result.room[row]})


def diagnose(transaction: Transaction, pod_sets: Sequence[PodSet], minimum: Minimum | None) -> Unschedulable:
    """Why these members cannot be bound now. With no minimum they are elastic pods."""
    nodes, needed = transaction.nodes, minimum.total if minimum else count_of(pod_sets)
    fellows = Fellows(pod_sets)

    def results_of(pod_set: PodSet) -> list[FilterResult]:  # they are too large to keep for thousands of sets
        return _among(pod_set, fellows, filter_results(transaction, pod_set.shape, AssignmentKind.BIND))

    room = {
        each: min(most_that_fit(allowed_room(nodes, each.shape), results_of(each)), each.count) for each in pod_sets
    }
    wanted = _wanted(room, minimum) if minimum else {each: each.count for each in pod_sets}
    listed = sorted(pod_sets, key=lambda each: room[each] >= wanted[each])[:_MAX_FITS]  # those short of room first
    fits = tuple(_fit(transaction, each, fellows, wanted[each], room[each]) for each in listed)
    kinds, listed_kinds = ({(each.shape.without_topology, each.role) for each in sets} for sets in (pod_sets, listed))
    parts = len({part for each in pod_sets for part in each.shape.topology_constraints[-1:] if part.required})
    reason = Unschedulable(needed, nodes.count, fits, len(kinds - listed_kinds), parts, is_elastic=minimum is None)
    if any(room[each] < wanted[each] for each in pod_sets):
        return reason
    # Each set fits on its own, so what stops the gang is something that they share.
    shared, usable = set[Cause](), dict[str, Mask]()  # by resource, the nodes that take a member who asks for it
    for each in pod_sets:
        results = results_of(each)
        shared.update(result.cause for result in results if result.name is not None)
        is_open = room_under(results, allowed_room(nodes, each.shape)) > 0
        usable |= {resource: is_open | usable.get(resource, is_open) for resource, _ in each.shape.requests}
    common = [
        constraint
        for constraint in pod_sets[0].shape.topology_constraints
        if constraint.required and all(constraint in each.shape.topology_constraints for each in pod_sets)
    ]
    return replace(
        reason,
        shortages=tuple(_shortages(transaction, pod_sets, usable, needed)),
        shared_rules=tuple(sorted(shared)),
        all_within=narrowest_label(common[-1].required) if common and parts > 1 else "",
    )


def _among(pod_set: PodSet, fellows: Fellows[PodSet], results: list[FilterResult]) -> list[FilterResult]:
    """The results as they hold inside the gang. Affinity for a fellow member only asks for room in one domain."""
    return [
        dataclasses.replace(result, room=room_where(result.joins > 0), first_pod_only=True)
        if result.joins is not None and not result.room.any() and any(x is not pod_set for x in fellows.easing(result))
        else result
        for result in results
    ]


def _wanted(room: Mapping[PodSet, int], minimum: Minimum) -> dict[PodSet, int]:
    """How many of each set the gang needs, if its other members take all the room that they have."""
    lacking, by_role = minimum.total - sum(room.values()), dict(minimum.roles)
    for pod_set, places in room.items():
        by_role[pod_set.role] = by_role.get(pod_set.role, 0) - places
    return {each: min(each.count, max(places + max(lacking, by_role[each.role]), 1)) for each, places in room.items()}


def _shortages(
    transaction: Transaction, pod_sets: Sequence[PodSet], usable: Mapping[str, Mask], needed: int
) -> Iterator[Shortage]:
    for resource in sorted(usable):
        amounts = sorted(each.shape.amounts.get(resource, 0) for each in pod_sets for _ in range(each.count))
        if (least := sum(amounts[:needed])) > (free := sum(transaction.now.free(resource)[usable[resource]].tolist())):
            yield Shortage(resource, least, free)


def _fit(transaction: Transaction, pod_set: PodSet, fellows: Fellows[PodSet], members: int, room: int) -> Fit:
    is_node, present = transaction.nodes.present, allowed_by(transaction.nodes, ())
    filters = pod_set.shape.tag_filters
    itemised = _among(pod_set, fellows, _itemise(transaction, pod_set.shape))

    def that_limit(results: list[FilterResult]) -> list[FilterResult]:
        """Most leave room for all the members on every node, and need not be gone through for each remedy."""
        return [x for x in results if x.name or x.can_be_eased or np.count_nonzero((x.room < members) & is_node)]

    results = that_limit(itemised)
    by_filters = {filters: results}

    def results_without(cured: frozenset[Cause]) -> list[FilterResult]:
        if (changed := tuple([each.without(cured) for each in filters])) not in by_filters:
            by_filters[changed] = that_limit(_among(pod_set, fellows, _itemise(transaction, pod_set.shape, cured)))
        return [result for result in by_filters[changed] if result.cause not in cured]

    open_nodes = room_under(results, present)
    obstacles = _obstacles(results, is_node)
    capped_by: tuple[Cause, ...] = ()
    remedies: tuple[Remedy, ...] = ()
    if room < members:
        # However few nodes are open now, more would help only within one domain.
        together = (x.cause for x in results if x.cause.kind is CauseKind.TOPOLOGY and x.first_pod_only and members > 1)
        capped_by = tuple(sorted({*_caps(itemised, open_nodes), *together}))
        candidates = [(cause,) for cause in capped_by] + [obstacle.causes for obstacle in obstacles]
        remedies = tuple(remedies_among(results_without, present, transaction.nodes.name_ranks(), candidates, members))
    fitting, rests = int(np.count_nonzero(open_nodes)), _rests(transaction.nodes, pod_set.shape)
    return Fit(
        members,
        pod_set.role,
        pod_set.shape.requests,
        fitting,
        min(room, members),
        capped_by,
        obstacles,
        remedies,
        rests,
        any(isinstance(each, FreeDevices) and any(x.claims for x in each.needs.wants) for each in filters),
    )


def _itemise(transaction: Transaction, shape: Shape, cured: frozenset[Cause] = frozenset()) -> list[FilterResult]:
    """One result for each cause that could keep such a pod off a node, as it would be once some are `cured`."""
    nodes = transaction.nodes
    results = [result for plugin in shape.node_filters for result in _refusals(nodes, plugin)]
    results += [result for plugin in shape.pod_filters for result in plugin.without(cured).itemised(transaction.now)]
    if not transaction.nominees and not transaction.respected:
        return results
    # A nomination or a reservation is named only where it takes room that is free now.
    plenty = np.full(nodes.size, PLENTY)
    now, later = room_under(results, plenty), room_under(guard_results(transaction, shape), plenty)
    kept = [FilterResult(Cause(CauseKind.HELD), later), *reserved_results(transaction, shape)]
    return results + [FilterResult(result.cause, np.where(result.room < now, result.room, PLENTY)) for result in kept]


def _refusals(nodes: NodeTable, plugin: NodeFilter) -> list[FilterResult]:
    def compute() -> list[FilterResult]:
        return [closed(cause, refused) for cause, refused in plugin.refusals(nodes) if (refused & nodes.present).any()]

    return nodes.remember(("refusals", plugin), compute)


def _obstacles(results: list[FilterResult], present: Mask) -> tuple[Obstacle, ...]:
    """The closed nodes, grouped by their whole set of causes. Those nearest to taking the pod come first."""
    closed_by: dict[Cause, Mask] = {}
    for result in results:
        if np.count_nonzero(refused := (result.room == 0) & present):
            closed_by[result.cause] = refused | closed_by.get(result.cause, refused)
    causes = sorted(closed_by)
    bits = np.zeros(len(present), np.int64)
    for index, cause in enumerate(causes):
        bits |= closed_by[cause] * np.int64(1 << min(index, _MAX_CAUSES - 1))
    patterns, counts = np.unique(bits[bits > 0], return_counts=True)
    obstacles = (
        Obstacle(tuple(cause for index, cause in enumerate(causes[:_MAX_CAUSES]) if pattern >> index & 1), count)
        for pattern, count in zip(patterns.tolist(), counts.tolist(), strict=True)
    )
    return tuple(sorted(obstacles, key=lambda o: (is_hopeless(o.causes), len(o.causes), -o.nodes, o.causes)))


def _caps(results: list[FilterResult], room: Ints) -> Iterator[Cause]:
    """The constraints among like members that keep the open nodes from taking as many as their resources would."""
    among_members: dict[Cause, list[FilterResult]] = {}
    for result in results:
        if result.name is not None:
            among_members.setdefault(result.cause, []).append(result)
    if among_members and np.count_nonzero(room):
        by_resources = room_under(
            [x for x in results if x.name is None and x.holds_for_every_pod], room_where(room > 0)
        )
        most = int(by_resources.sum())
        yield from (cause for cause, theirs in among_members.items() if most_that_fit(by_resources, theirs) < most)


def _rests(nodes: NodeTable, shape: Shape) -> tuple[Rest, ...]:
    """The rests of the nodes that pass the shape's other node filters."""
    if not nodes.resting:
        return ()
    is_open = allowed_by(nodes, tuple(each for each in shape.node_filters if not isinstance(each, Resting)))
    known = (Rest(until, name) for name, until in nodes.resting.items() if name in nodes.row_of)
    return tuple(sorted(rest for rest in known if is_open[nodes.row_of[rest.node]]))
