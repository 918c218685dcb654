"""Which binds and evictions must wait, because a gang that the pass has not reached might take that room."""

from collections.abc import Iterable, Sequence

import numpy as np

from gangline.engine.cluster.request import PodSet
from gangline.engine.cluster.transaction import AssignmentKind
from gangline.engine.context.context import Assignment, PassContext
from gangline.engine.context.policy import policy_for
from gangline.engine.pending.classes import ClassKey, EquivalenceClass
from gangline.engine.placement.fit import big_enough
from gangline.engine.preemption.evictions import Evictions
from gangline.engine.preemption.victim_set import VictimSet
from gangline.engine.preemption.victim_table import VictimTable
from gangline.engine.quota.limits import QuotaRequest
from gangline.engine.tables.arrays import Ints
from gangline.model.pods import GangId

_MAX_KINDS = 64  # of gangs in one queue; beyond so many, any pod is taken to be in the way of one


def at_risk(
    context: PassContext, table: VictimTable, evictions: Evictions, unreached: Iterable[EquivalenceClass]
) -> set[GangId]:
    """The gangs that the pass binds or evicts for, and that one of these classes has a right to and may need gone."""
    alike: dict[object, list[ClassKey]] = {}
    for key in (each.key for each in unreached):
        if key.is_schedulable and key.request.pod_sets and not key.refusal(context.quota):
            alike.setdefault((key.request.queue, key.request.priority, *sorted(_charge_of(key))), []).append(key)
    planned = [
        each
        for gang, theirs in (context.by_gang.items() if alike else ())
        for each in theirs.values()
        if each.kind is AssignmentKind.BIND or evictions.is_preemptor(gang)
    ]
    found: set[GangId] = set()
    for keys in alike.values() if planned else ():
        victims = _with_the_most_rights(context, table, keys)
        if victims.could_have_any():
            doubtful = [each for each in planned if each.pod.membership.gang not in found and _may_go(victims, each)]
            found.update(each.pod.membership.gang for each in _in_the_way(context, keys, doubtful))
    return found


def _charge_of(key: ClassKey) -> dict[str, int]:
    return key.least_charge if key.request.missing.total else dict(key.request.pod_sets[-1].shape.charge)


def _with_the_most_rights(context: PassContext, table: VictimTable, keys: list[ClassKey]) -> VictimSet:
    """An empty set of victims for a gang that asks for no more than any of these."""
    charges = list(map(_charge_of, keys))
    least = {resource: min(charge[resource] for charge in charges) for resource in charges[0]}
    request = max((key.request for key in keys), key=lambda request: request.may_preempt)
    return VictimSet(table, policy_for(context, QuotaRequest(context.quota, request, least)))


def _may_go(victims: VictimSet, placed: Assignment) -> bool:
    return any(placed in each.assignments and not victims.denial_of(each) for each in victims.candidates.at(placed.row))


def _in_the_way(context: PassContext, keys: list[ClassKey], placed: list[Assignment]) -> list[Assignment]:
    if not placed:
        return []
    kinds = {
        tuple((s.shape.node_filters, s.shape.requests, s.count) for s in key.request.pod_sets): key for key in keys
    }
    if len(kinds) > _MAX_KINDS or any(
        any(QuotaRequest(context.quota, key.request, _charge_of(key)).limits_exceeded()) for key in kinds.values()
    ):
        return placed
    heeds_tags = any(len(each.shape.pod_filters) > 1 for key in keys for each in key.request.pod_sets)
    rows, found = (
        np.array([each.row for each in placed]),
        [heeds_tags and bool(each.shape.footprint.tags) for each in placed],
    )
    for key in kinds.values():
        for resource, most in _most_asked(context, key.request.pod_sets, rows).items():
            for index in np.flatnonzero(context.cluster.later.free(resource)[rows] < most).tolist():
                found[index] |= resource in placed[index].shape.amounts
    return [each for each, is_found in zip(placed, found, strict=True) if is_found]


def _most_asked(context: PassContext, pod_sets: Sequence[PodSet], rows: Ints) -> dict[str, Ints]:
    """What as many of these members as could ever be there would ask of each node."""
    nodes, asked = context.nodes, dict[str, Ints]()
    for pod_set in pod_sets:
        room = big_enough(nodes, pod_set.shape)[rows] * np.int64(pod_set.count)
        for resource, amount in pod_set.shape.requests if room.any() else ():
            room = np.minimum(room, nodes.allocatable[resource][rows] // amount)
        for resource, amount in pod_set.shape.requests:
            asked[resource] = asked.get(resource, 0) + room * amount
    return asked
