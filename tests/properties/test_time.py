"""What happens to a crowded cluster as time passes."""

from random import Random

from gangline.engine.api import Engine
from gangline.model.settings import Settings
from tests.properties.loops import hunt
from tests.properties.seeds import for_seeds
from tests.properties.worlds import contended, with_models
from tests.support.builders import NOW
from tests.support.planning import AuditedEngine, plan_of, read
from tests.support.variations import random_settings


@for_seeds(cost=2, evicts=0.2, evicts_after_a_wait=0.05)
def test_with_steady_demand_evictions_end(seed):
    engine = AuditedEngine(map(read, contended(seed)))
    at_once, later = hunt(engine, engine.audited_plan, Random(seed))
    return {"evicts": at_once, "evicts_after_a_wait": later}


@for_seeds(cost=4, evicts=0.15)
def test_with_steady_demand_evictions_end_on_several_gpu_models(seed):
    engine = AuditedEngine(map(read, with_models(seed)))
    return {"evicts": any(hunt(engine, engine.audited_plan, Random(seed)))}


@for_seeds(expires=0.2, then_evicts=0.02)
def test_nobody_could_be_evicted_before_a_plan_expires(seed):
    """But for the loss budget, which may be noticed late by a minute, or by a tenth of the gang's wait."""
    engine = Engine(Settings(**random_settings(Random(seed))), map(read, contended(seed)))
    engine.settle(NOW)
    plan, objects = engine.schedule(NOW), list(engine.objects())

    def evictions(now):
        return plan_of(objects, engine.settings, max(now, NOW)).evictions

    last_moment = (plan.expires or NOW + 10**6) - 1  # an overrun is noticed at the next whole second
    if early := evictions(last_moment):
        assert {"WithinQuota", "WithinShare"} & {eviction.right for eviction in early}
        waited = last_moment - min(engine.waiting_gangs[eviction.preemptor].waits_since for eviction in early)
        assert not evictions(last_moment - max(60, waited / 10))
    return {"expires": plan.expires, "then_evicts": plan.expires and evictions(plan.expires)}
