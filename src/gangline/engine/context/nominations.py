"""Takes the room that waiting pods are nominated to.

`status.nominatedNodeName` holds room whoever wrote it, provided that the pod fits there in the later view.
A lost member's node is held for its replacement in the same way, and yields to any nomination that is written.
A nominee that is honoured is a pod in that view, so everything else is placed around it.
"""

from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

import numpy as np

from gangline.engine.cluster.request import PodSet, request_of
from gangline.engine.cluster.transaction import AssignmentKind
from gangline.engine.context.context import Assignment, PassContext
from gangline.engine.placement.fit import allowed_nodes, allowed_room, lack_resources
from gangline.engine.placement.once_booted import gpus_offered, once_booted
from gangline.engine.placement.pod_sets import pods_for
from gangline.engine.placement.ranking import Placer
from gangline.engine.quota.limits import most_within_limits
from gangline.model.gangs import Gang
from gangline.model.pods import FIELD_MANAGER, HELD, GangId, Pod
from gangline.model.reasons import HoldKind


class _Precedence(NamedTuple):
    """Who gets room that two pods are nominated to. The lowest wins."""

    is_held: bool  # whoever took it from a lost member had a right to
    # Victims may have gone for a nomination of ours, so someone's hint on another of our pods must not push it out.
    is_hint: bool
    negated_priority: int
    has_other_writer: bool
    created: float
    key: str


def honour_nominations(context: PassContext, nominees: Iterable[Pod]) -> list[Assignment]:
    """Takes the room that these pods are nominated to. Returns the nominations that do not fit."""
    cluster, nominations = context.cluster, {}
    for pod in nominees:
        gang = cluster.gang_index.waiting[pod.membership.gang] if cluster.is_ours(pod) else None
        row = nominated_row(context, pod)
        if row is not None and not (gang and context.quota.refusal(gang.queue, pod.namespace, gang.part_bound)):
            shape = cluster.shape_on(pod, row)
            nominations[_precedence(pod, gang)] = Assignment(pod, shape, row, AssignmentKind.NOMINATE)
    return honour(context, [nominations[order] for order in sorted(nominations)])


def only_holds_room(context: PassContext, each: Assignment) -> bool:
    """Whether it is for a pod that is yet to come or waits for such a pod, or is a hold. Those are written nowhere."""
    pod = each.pod
    if each.hold:
        return True
    if pod.is_placeholder or each.kind is not AssignmentKind.NOMINATE or not context.cluster.is_ours(pod):
        return pod.is_placeholder
    awaits = context.cluster.gang_index.gangs[pod.membership.gang].awaits
    return bool(awaits) if each.planned else pod.nominated_by == HELD


def nominated_row(context: PassContext, pod: Pod) -> int | None:
    """The row of the node that a pod is nominated to, if there is such a node."""
    return context.nodes.row_of[pod.nominated] if context.nodes.get(pod.nominated) else None


def honour(context: PassContext, nominations: list[Assignment]) -> list[Assignment]:
    """Takes the room for each of these that fits, earlier ones first. Returns those that do not."""
    while nominations:
        alike = groupby(nominations, key=lambda each: (each.shape, each.hold, _capped_gang(context, each.pod)))
        unfit = [each for _, theirs in alike for each in _honour_alike(context, list(theirs))]
        # One nominee may fit only beside another that came after it.
        if len(unfit) == len(nominations) or not any(each.shape.depends_on_pods for each in unfit):
            return unfit
        nominations = unfit
    return []


def review(context: PassContext) -> list[Assignment]:
    """Checks again the nominations that may have relied on a pod that is gone. Returns those that are lost."""
    doubtful = [
        each
        for each in context.assignments.values()
        if each.kind is AssignmentKind.NOMINATE and each.shape.depends_on_pods
    ]
    with context.lifting(doubtful):
        return honour(context, doubtful)


def could_be_bound(context: PassContext, pod_sets: Iterable[PodSet], rows: list[int]) -> bool:
    """False if these members, which hold room on these rows, are sure to lack the resources to be bound now."""
    cluster = context.cluster
    for pod_set in pod_sets:
        resources = pod_set.shape.resources
        if lack_resources(cluster.now, (pod_set,), pod_set.count):
            return False
        now = np.minimum(resources.room(cluster.now), allowed_room(context.nodes, pod_set.shape))
        room = np.minimum(now, resources.room(cluster.later))
        room[rows] = now[rows]
        if room.sum() < pod_set.count:
            return False
    return True


def _capped_gang(context: PassContext, pod: Pod) -> GangId | None:
    """The nominee's gang, if a cap could stop it. One that broke a cap would count against its queue's real work."""
    if not context.quota.is_shared or not context.cluster.is_ours(pod):
        return None
    gang = pod.membership.gang
    return gang if context.quota.has_caps or context.cluster.gang_index.gangs[gang].policy.protection else None


def _honour_alike(context: PassContext, nominations: list[Assignment]) -> list[Assignment]:
    cluster, shape, size, count = context.cluster, nominations[0].shape, context.nodes.size, len(nominations)
    if gang := _capped_gang(context, nominations[0].pod):
        request = request_of(cluster, cluster.gang_index.gangs[gang], (), is_nominated=True)
        count = most_within_limits(context.quota, request, shape.charge, count)
    hold = nominations[0].hold
    if count == len(nominations) == 1 and not shape.tag_filters and not hold and context.settings.batching:
        if not _has_the_resources(context, nominations[0]):
            return nominations
        context.assign(nominations)
        return []
    placer = Placer(context.transaction, AssignmentKind.NOMINATE, np.zeros(size, np.int64))
    within = np.bincount([each.row for each in nominations], minlength=size)
    if hold and hold.kind is HoldKind.BOOTING:
        with gpus_offered(cluster):
            rows = placer.fill(once_booted(cluster, PodSet(shape, "", count)).shape, count, within)
    else:
        rows = placer.fill(shape, count, within)
    by_pod = {each.pod.key: each for each in nominations}
    fitting = pods_for(rows, [each.pod for each in nominations], {key: each.row for key, each in by_pod.items()})
    context.assign([by_pod.pop(pod.key) for pod in fitting], in_views=True)
    return list(by_pod.values())


def _has_the_resources(context: PassContext, nomination: Assignment) -> bool:
    """Whether its node passes its node filters and has its requests free. It looks at no other node."""
    shape, row, free = nomination.shape, nomination.row, context.cluster.later.free
    is_allowed = bool(allowed_nodes(context.nodes, shape.node_filters)[row])
    return is_allowed and all(free(resource).item(row) >= amount for resource, amount in shape.requests)


def _precedence(pod: Pod, gang: Gang | None) -> _Precedence:
    if gang is None:
        return _Precedence(False, False, -pod.priority, True, pod.created, pod.key)
    is_ours = pod.nominated_by == FIELD_MANAGER
    # Where no writer is named, a pod that cannot start yet is taken to have a hint.
    is_hint = not is_ours and bool(pod.nominated_by or pod.gates or not gang.schedulable)
    return _Precedence(pod.nominated_by == HELD, is_hint, -gang.priority, not is_ours, pod.created, pod.key)
