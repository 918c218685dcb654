"""Room that is held for waiting pods by name.

`status.nominatedNodeName` holds room whoever wrote it, provided that the pod fits there in the later view.
A hold is its pod in that view, so everything else is placed around it.
"""

from itertools import groupby

import numpy as np

from gangline.engine.cluster.transaction import AssignmentKind
from gangline.engine.context.context import Assignment, Draft
from gangline.engine.placement.pod_sets import PodSet
from gangline.engine.placement.ranking import Placer
from gangline.engine.quota.reclaim import most_within_caps
from gangline.model.gangs import Gang
from gangline.model.pods import FIELD_MANAGER, GangId, Pod


def honour_nominations(draft: Draft) -> list[Assignment]:
    """At the start of a pass. Returns those that do not hold."""
    cluster, claims = draft.cluster, {}
    for pod in cluster.nominees.values():
        gang = cluster.gang_index.waiting[pod.membership.gang] if cluster.is_ours(pod) else None
        if (row := row_named_by(draft, pod)) is not None and not (gang and draft.books.refusal(gang)):
            claims[_precedence(pod, gang)] = Assignment(pod, cluster.shape_of(pod), row, AssignmentKind.NOMINATE)
    return honour(draft, [claims[order] for order in sorted(claims)])


def row_named_by(draft: Draft, pod: Pod) -> int | None:
    nodes = draft.cluster.nodes
    return nodes.row_of[pod.nominated] if nodes.get(pod.nominated) else None


def honour(draft: Draft, claims: list[Assignment]) -> list[Assignment]:
    """Takes the room for each claim that fits, earlier ones first. Returns those that did not."""
    while claims:
        runs = groupby(claims, key=lambda claim: (claim.shape, _capped_gang(draft, claim)))
        unfit = [claim for _, run in runs for claim in _honour_like(draft, list(run))]
        # One nominee may fit only beside another that came after it.
        if len(unfit) == len(claims) or not any(claim.shape.depends_on_pods for claim in unfit):
            return unfit
        claims = unfit
    return []


def review(draft: Draft) -> list[Assignment]:
    """Checks again the holds that may have relied on a pod that is gone. Returns those lost."""
    holds = [
        seat for seat in draft.seats.values() if seat.kind is AssignmentKind.NOMINATE and seat.shape.depends_on_pods
    ]
    draft.release(holds)
    return honour(draft, holds)


def _capped_gang(draft: Draft, claim: Assignment) -> GangId | None:
    """A hold is charged to its queue, so it must not break a cap, or it would count against that queue's real work."""
    if not draft.books.is_shared or not draft.cluster.is_ours(claim.pod):
        return None
    gang = claim.pod.membership.gang
    return gang if draft.books.has_caps or draft.cluster.gang_index.gangs[gang].policy.protection else None


def _honour_like(draft: Draft, claims: list[Assignment]) -> list[Assignment]:
    shape, size = claims[0].shape, draft.cluster.nodes.size
    placer = Placer(draft.transaction, AssignmentKind.NOMINATE, np.zeros(size, np.int64))
    count = len(claims)
    if gang := _capped_gang(draft, claims[0]):
        count = most_within_caps(draft.books, draft.cluster.gang_index.gangs[gang], shape.amounts, count)
    rows = placer.fill(shape, count, np.bincount([claim.row for claim in claims], minlength=size))
    by_pod = {claim.pod.key: claim for claim in claims}
    fitting = PodSet(shape, "", [claim.pod for claim in claims]).assign(rows, {key: c.row for key, c in by_pod.items()})
    draft.record([by_pod.pop(pod.key) for pod in fitting])
    return list(by_pod.values())


def _precedence(pod: Pod, gang: Gang | None) -> tuple[bool, int, bool, float, str]:
    """Victims may have gone for a nomination of ours, so a hint on another of our pods must not push it out.

    Where no writer is named, a pod that cannot start yet is taken to have a hint.
    """
    if gang is None:
        return False, -pod.priority, True, pod.created, pod.key
    is_known = pod.nominated_by == FIELD_MANAGER
    is_hint = not is_known and bool(pod.nominated_by or pod.gates or not gang.schedulable)
    return is_hint, -gang.priority, not is_known, pod.created, pod.key
