"""When a gang that runs below its minimum has to let go of its nodes."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping

from gangline.engine.context.context import PassContext
from gangline.engine.context.gang_state import GangState
from gangline.engine.context.policy import pause_on_all_evictions
from gangline.engine.context.victim import Victim
from gangline.engine.preemption.candidates import Candidates
from gangline.model.gangs import Gang
from gangline.model.plans import Incomplete
from gangline.model.pods import GangId


def past_repair(context: PassContext, candidates: Candidates, gangs: Mapping[GangId, GangState]) -> Victim | None:
    """The first incomplete gang whose time is up, as a victim."""
    for gang in _unrepaired(context, gangs):
        deadline = None if gang.id in gangs and gangs[gang.id].is_skipped else _repair_deadline(context, gang)
        if deadline is not None and deadline <= context.now and not pause_on_all_evictions(context, gang.id):
            victim = candidates.whole(gang)
            if victim and not candidates.is_undeletable(victim) and not is_kept_by_a_budget(context, gang):
                return victim
    return None


def left_incomplete(context: PassContext, gangs: Mapping[GangId, GangState]) -> Iterator[Incomplete]:
    """The gangs that the plan leaves running below their minimum."""
    for gang in _unrepaired(context, gangs):
        if gang.running[0].key not in context.evictions:
            deadline = None if is_kept_by_a_budget(context, gang) else _repair_deadline(context, gang)
            yield Incomplete(gang.id, len(gang.running), gang.missing.total, deadline)


def _unrepaired(context: PassContext, gangs: Mapping[GangId, GangState]) -> Iterator[Gang]:
    for key, gang in sorted(context.cluster.gang_index.incomplete.items()):
        if key not in gangs or gangs[key].minimum_is is None or gangs[key].lacks_members:
            yield gang


def is_kept_by_a_budget(context: PassContext, gang: Gang) -> bool:
    pods = () if gang.is_evicted_in_part else gang.running
    counts = Counter(key for pod in pods for key in context.cluster.budgets.lowered_by(pod))
    return any(count > context.disruptions_left(key) for key, count in counts.items())


def _repair_deadline(context: PassContext, gang: Gang) -> float | None:
    """When the gang is evicted.

    It is None if the gang is protected, may only have grown, waits for a gate or a replacement or, with no waiting or
    stuck member, may just be finishing.
    """
    if gang.protection:
        return None
    if gang.is_evicted_in_part:
        return -math.inf
    real, settings = [pod for pod in gang.waiting() if not pod.is_placeholder], context.settings
    waiting = [pod for pod in real if not pod.gates]
    needs_gated_pods = len(waiting) < len(real) and not gang.schedulable
    is_held = not gang.schedulable and any(pod.holds_for_a_replacement for pod in gang.waiting())
    if gang.facts.may_have_grown or needs_gated_pods or gang.awaits or is_held:
        return None
    timeouts = gang.facts.repair_timeout, context.quota.leaf_of(gang.queue).repair_timeout, settings.repair_timeout
    timeout, deadlines = next(each for each in timeouts if each is not None), []
    if waiting:
        since = max(*(pod.started for pod in gang.running), *(max(pod.created, pod.ungated) for pod in waiting))
        deadlines.append(since + timeout)
    if len(gang.schedulable) < gang.missing.total:  # else it does not need those that are terminating
        deadlines += [
            pod.deleted + max(timeout, settings.stuck_after) for pod in gang.leaving if pod.deleted is not None
        ]
    deadline = min(deadlines, default=math.inf)
    return None if deadline == math.inf else deadline
