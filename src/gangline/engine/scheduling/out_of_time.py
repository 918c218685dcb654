"""The gangs that are past a runtime that their queue enforces, and those that soon will be."""

from collections.abc import Iterator

from gangline.engine.context.context import PassContext
from gangline.engine.context.policy import pause_on_all_evictions
from gangline.engine.context.victim import Victim
from gangline.engine.gangs.runtimes import WARNING_SECONDS
from gangline.engine.preemption.candidates import Candidates
from gangline.engine.scheduling.repair import is_kept_by_a_budget
from gangline.model.plans import EndsSoon


def out_of_time(context: PassContext, candidates: Candidates) -> Iterator[Victim]:
    """Each as a victim, judged once those before it have been evicted. Only a pause or a budget keeps one."""
    index = context.cluster.gang_index
    for _, key in index.enforced_ends.until(context.now):
        gang = index.gangs[key]
        if not pause_on_all_evictions(context, key) and not is_kept_by_a_budget(context, gang):
            victim = candidates.whole(gang)
            if victim and not candidates.is_undeletable(victim):
                yield victim


def ending_soon(context: PassContext) -> tuple[EndsSoon, ...]:
    """The gangs to warn. It asks for a pass when there is another, or when one's time is up."""
    ends, now = context.cluster.gang_index.enforced_ends, context.now
    if not ends.in_order:
        return ()
    context.wake_at(ends.first_after(now))
    context.wake_at(ends.first_after(now + WARNING_SECONDS) - WARNING_SECONDS)
    return tuple(EndsSoon(gang, time) for time, gang in ends.until(now + WARNING_SECONDS) if time > now)
