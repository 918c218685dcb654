"""What stops a gang, in numbers, and what would let it start."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from gangline.engine.cluster.shapes import Shape
from gangline.engine.cluster.state import Ledger
from gangline.engine.cluster.transaction import Stage, Transaction
from gangline.engine.placement.bounds import most_that_fit
from gangline.engine.placement.fit import allowed_room, fences_on, guards_on, limits_on, room_under
from gangline.engine.placement.pod_sets import Group
from gangline.engine.plugins.interface import Limit, closed
from gangline.engine.tables.arrays import PLENTY, Ints, room_where
from gangline.model.gangs import Minimum
from gangline.model.reasons import Cause, CauseKind, Fit, Obstacle, Remedy, Shortage, Unschedulable
from gangline.model.topologies import narrowest_label

_MAX_FITS = 4
_MAX_CAUSES = 62  # a node's causes are the bits of one integer
_MAX_REMEDIES_TRIED = 12


def feasible_nodes(ledger: Ledger, shape: Shape) -> list[str]:
    """Where one such pod passes every hard constraint now: what kube-scheduler's filters would answer."""
    limits = limits_on(Transaction(ledger), shape, Stage.BIND)
    rows = np.flatnonzero(room_under(limits, allowed_room(ledger.nodes, shape)))
    return sorted(ledger.nodes.names[row] for row in rows.tolist())


def causes_at(ledger: Ledger, shape: Shape, row: int) -> list[Cause]:
    """The hard constraints that one such pod would break on this node now."""
    return sorted({limit.cause for limit in _itemise(Transaction(ledger), shape) if not limit.room[row]})


def diagnose(transaction: Transaction, groups: Sequence[Group], minimum: Minimum | None) -> Unschedulable:
    """Why these members cannot be bound now. With no minimum they are spares."""
    nodes = transaction.ledger.nodes
    needed = minimum.total if minimum else sum(len(group.members) for group in groups)
    limits = {g: _among(g, groups, limits_on(transaction, g.shape, Stage.BIND)) for g in groups}
    room = {g: min(most_that_fit(allowed_room(nodes, g.shape), limits[g]), len(g.members)) for g in groups}
    wanted = {group: _wanted(group, room, minimum) for group in groups}
    short_first = sorted(groups, key=lambda group: room[group] >= wanted[group])
    fits = tuple(_fit(transaction, group, groups, wanted[group], room[group]) for group in short_first[:_MAX_FITS])
    unlisted = {(g.shape.kin, g.role) for g in groups} - {(g.shape.kin, g.role) for g in short_first[:_MAX_FITS]}
    parts = len({bond for group in groups for bond in group.shape.bonds[-1:] if bond.required})
    reason = Unschedulable(needed, nodes.count, fits, len(unlisted), parts, spares=minimum is None)
    if any(room[group] < wanted[group] for group in groups):
        return reason
    shared = {limit.cause for theirs in limits.values() for limit in theirs if limit.name is not None}
    shortages = _shortages(transaction.ledger, limits, needed)
    common = [bond for bond in groups[0].shape.bonds if bond.required and all(bond in g.shape.bonds for g in groups)]
    all_within = narrowest_label(common[-1].required) if common and parts > 1 else ""
    return replace(reason, shortages=tuple(shortages), shared_rules=tuple(sorted(shared)), all_within=all_within)


def _among(group: Group, groups: Sequence[Group], limits: list[Limit]) -> list[Limit]:
    """Affinity to a fellow member is no obstacle in itself: it only asks for room in one domain."""
    fellows = [other.shape.footprint.marks for other in groups if other is not group]
    return [
        dataclasses.replace(limit, room=room_where(limit.joins > 0), first_pod_only=True)
        if limit.joins is not None and not limit.room.any() and any(limit.eased_by in marks for marks in fellows)
        else limit
        for limit in limits
    ]


def _wanted(group: Group, room: Mapping[Group, int], minimum: Minimum | None) -> int:
    """How many of these the gang needs, if its other members take all the room that they have."""
    if minimum is None:
        return len(group.members)
    others = [other for other in room if other is not group]
    of_role = dict(minimum.roles).get(group.role, 0) - sum(room[other] for other in others if other.role == group.role)
    return min(len(group.members), max(minimum.total - sum(room[other] for other in others), of_role, 1))


def _shortages(ledger: Ledger, limits: Mapping[Group, list[Limit]], needed: int) -> Iterator[Shortage]:
    usable = {
        group: room_under(theirs, allowed_room(ledger.nodes, group.shape)) > 0 for group, theirs in limits.items()
    }
    for resource in sorted({resource for group in limits for resource, _ in group.shape.requests}):
        asks = {group: group.shape.amounts.get(resource, 0) for group in limits}
        least = sum(sorted(amount for group, amount in asks.items() for _ in group.members)[:needed])
        where = np.any([usable[group] for group, amount in asks.items() if amount], axis=0)
        if least > (free := sum(ledger.now.free(resource)[where].tolist())):
            yield Shortage(resource, least, free)


def _fit(transaction: Transaction, group: Group, groups: Sequence[Group], members: int, room: int) -> Fit:
    present = room_where(transaction.ledger.nodes.present)
    limits = _among(group, groups, _itemise(transaction, group.shape))
    open_nodes = room_under(limits, present)
    obstacles = _obstacles(limits, present)
    capped_by: tuple[Cause, ...] = ()
    remedies: tuple[Remedy, ...] = ()
    if room < members:
        # However few nodes are open now, more would help only within one domain.
        together = (x.cause for x in limits if x.cause.kind is CauseKind.TOPOLOGY and x.first_pod_only and members > 1)
        capped_by = tuple(sorted({*_caps(limits, room_where(open_nodes > 0)), *together}))
        candidates = [(cause,) for cause in capped_by] + [obstacle.causes for obstacle in obstacles]
        remedies = tuple(_remedies(limits, present, candidates, members))
    fitting = int(np.count_nonzero(open_nodes))
    return Fit(members, group.role, group.shape.requests, fitting, min(room, members), capped_by, obstacles, remedies)


def _itemise(transaction: Transaction, shape: Shape) -> list[Limit]:
    ledger = transaction.ledger
    limits = [closed(*refusal) for rule in shape.node_constraints for refusal in rule.refusals(ledger.nodes)]
    limits += [limit for rule in shape.pod_constraints for limit in rule.itemised(ledger.now)]
    # A hold or a reservation is named only where it takes room that is free now.
    plenty = np.full(ledger.nodes.size, PLENTY)
    now, later = room_under(limits, plenty), room_under(guards_on(transaction, shape), plenty)
    kept = [Limit(Cause(CauseKind.HELD), later), *fences_on(transaction, shape)]
    return limits + [Limit(limit.cause, np.where(limit.room < now, limit.room, PLENTY)) for limit in kept]


def _obstacles(limits: list[Limit], present: Ints) -> tuple[Obstacle, ...]:
    """Sorts the closed nodes by their whole set of causes. Those nearest to taking the pod come first."""
    blocking = [limit for limit in limits if (limit.room[present > 0] == 0).any()]
    causes = sorted({limit.cause for limit in blocking})
    bits = np.zeros(len(present), np.int64)
    for limit in blocking:
        bits |= (limit.room == 0) * np.int64(1 << min(causes.index(limit.cause), _MAX_CAUSES - 1))
    patterns, counts = np.unique(bits[(present > 0) & (bits > 0)], return_counts=True)
    obstacles = (
        Obstacle(tuple(cause for index, cause in enumerate(causes[:_MAX_CAUSES]) if pattern >> index & 1), count)
        for pattern, count in zip(patterns.tolist(), counts.tolist(), strict=True)
    )
    return tuple(sorted(obstacles, key=lambda o: (_is_hopeless(o.causes), len(o.causes), -o.nodes, o.causes)))


def _is_hopeless(causes: tuple[Cause, ...]) -> bool:
    return any(cause.kind in (CauseKind.NOT_OFFERED, CauseKind.TOO_SMALL) for cause in causes)


def _caps(limits: list[Limit], open_nodes: Ints) -> Iterator[Cause]:
    """The rules among like members that keep the open nodes from taking as many as their resources would."""
    among_members = [limit for limit in limits if limit.name is not None]
    others = [limit for limit in limits if limit.name is None]
    by_resources = most_that_fit(open_nodes, others)
    for cause in sorted({limit.cause for limit in among_members}):
        if most_that_fit(open_nodes, others + [x for x in among_members if x.cause == cause]) < by_resources:
            yield cause


def _remedies(
    limits: list[Limit], present: Ints, candidates: list[tuple[Cause, ...]], members: int
) -> Iterator[Remedy]:
    def suffices(causes: set[Cause]) -> bool:
        return most_that_fit(present, [limit for limit in limits if limit.cause not in causes]) >= members

    in_use = {limit.cause for limit in limits if limit.cause.kind is CauseKind.IN_USE}
    tries = [set(causes) for causes in candidates[:_MAX_REMEDIES_TRIED] if not _is_hopeless(causes)]
    found: list[set[Cause]] = []
    for causes in [*tries, in_use]:
        if not any(known <= causes for known in found) and suffices(causes):
            for cause in sorted(causes) if len(causes) > 1 else ():  # keep only those that matter
                causes -= {cause} if suffices(causes - {cause}) else set()
            found.append(causes)
            yield Remedy(tuple(sorted(causes)))
