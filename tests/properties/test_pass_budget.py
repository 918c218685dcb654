"""Live passes under a budget so small that it cuts nearly all of them short."""

from collections import Counter
from itertools import count
from random import Random

from gangline.engine.api import Allowance, PassBudget, Reasons
from gangline.model.plans import Feedback, Skipped
from gangline.model.settings import Settings
from tests.properties.seeds import for_seeds
from tests.properties.worlds import mid_sized, tiny
from tests.support.builders import NOW
from tests.support.planning import AuditedEngine, read

_MOST_PASSES = 300


@for_seeds(
    cost=4,
    also=(11, 15, 33, 343, 507, 1100, 1576, 3626, 5290, 5530, 6111),
    is_cut=0.4,
    withholds=0.02,
    evicts=0.2,
    needs_no_more=0.97,
)
def test_short_passes_are_lawful_can_be_replayed_and_leave_nothing_undone(seed):
    rng, did, told = Random(seed), Counter(), {}
    engine = AuditedEngine(map(read, tiny(seed) if seed % 3 else mid_sized(seed)))
    allowance = Allowance(*(rng.choice(sizes) for sizes in ([1, 3, 99], [5, 99], [1, 99], [1, 2, 99], [1, 2, 99])))
    allowance = allowance._replace(for_rivals=allowance.for_reasons, for_prechecks=rng.choice([1, 3, 999, 999]))
    budget = PassBudget(count().__next__, allowance._replace(retries=Random(seed).choice([1, 999])))
    for _ in range(_MOST_PASSES):
        plan = engine.schedule(NOW, reasons=Reasons.CHANGED, budget=budget)
        did.update(is_cut=plan.skipped != Skipped(), withholds=len(plan.skipped.withheld), evicts=len(plan.evictions))
        if plan.binds or plan.evictions:
            replay = AuditedEngine(engine.objects(), Settings(batching=False))
            assert replay.audited_plan(NOW, Feedback(skipped=plan.skipped)).actions == plan.actions
        moved = {each.pod.key for each in plan.nominations if each.node != each.pod.nominated}
        assert moved <= {pod.key for entry in plan.changed for pod in entry.pods}
        told |= {pod.key: entry.reason.code for entry in plan.changed for pod in entry.pods}
        before = list(engine.objects())
        engine.assume(plan, NOW, grace=30)
        if plan.expires != NOW and before == list(engine.objects()):
            break
    else:
        raise AssertionError("the passes do not come to rest")
    whole = AuditedEngine(engine.objects()).audited_plan()
    assert not whole.binds
    # Where gangs that are skipped would have changed who reserves, one in a thousand whole passes finds more victims.
    if not whole.evictions:
        assert all(told[pod.key] == entry.reason.code for entry in whole.waiting for pod in entry.pods)
    return did | Counter(needs_no_more=not whole.evictions)
