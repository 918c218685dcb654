"""When a gang that runs below its minimum has to let go of its nodes."""

from gangline.engine.context.context import Draft
from gangline.model.gangs import Gang


def give_up_at(draft: Draft, gang: Gang) -> float | None:
    """None if never: it is protected or, with no waiting or stuck member, it may just be finishing."""
    if gang.protection:
        return None
    if all(pod.evicted_by_us for pod in gang.running):  # we were stopped in the middle of evicting it
        return -float("inf")
    settings, timeout = draft.cluster.settings, draft.books.leaf_of(gang.queue).repair_timeout
    timeout = settings.repair_timeout if timeout is None else timeout
    deadlines = []
    if waiting := [pod for pod in gang.waiting() if not pod.is_placeholder]:
        deadlines.append(max(*(pod.started for pod in gang.running), *(pod.created for pod in waiting)) + timeout)
    if len(gang.schedulable) < gang.missing.total:  # else it does not need those that are terminating
        deadlines += [
            pod.deleted + max(timeout, settings.stuck_after) for pod in gang.leaving if pod.deleted is not None
        ]
    deadline = min(deadlines, default=float("inf"))
    return None if deadline == float("inf") else deadline
