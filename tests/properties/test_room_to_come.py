"""Clusters with booting nodes, and with pods that take long to stop."""

from collections import Counter
from random import Random

from msgspec.structs import replace

from gangline.engine.api import Engine, Reasons
from gangline.model.pods import Pod
from gangline.model.reasons import Unschedulable
from gangline.model.settings import Settings
from tests.properties.seeds import for_seeds
from tests.properties.test_reference import change_something
from tests.properties.worlds import growing, tiny, with_models
from tests.support.builders import NOW
from tests.support.networks import with_random_topology
from tests.support.planning import Planned, read


@for_seeds(BOOTING=0.1, SLOW_POD=0.02, evicts=0.05)
def test_holds_pass_the_audit_and_match_the_reference(seed):
    planned = Planned(growing(seed), eviction_delay=Random(seed).choice([0, 0, 75]))
    holds = (why.hold for why in planned.why.values() if isinstance(why, Unschedulable))
    return Counter(hold.kind.name for hold in holds if hold) + Counter(evicts=len(planned.evicted))


@for_seeds(cost=2, asks=0.14, placeholders=0.07, pauses=0.1)
def test_a_long_lived_engine_asks_for_what_a_new_one_does(seed):
    rng, now, did, told = Random(seed), NOW, Counter(), {}
    world = growing if seed % 2 else with_models if seed % 4 else lambda seed: with_random_topology(rng, tiny(seed))
    manifests = world(seed)
    engine = Engine(Settings(cluster_grows=True), map(read, manifests))
    others = [*map(read, growing(seed + 1))]
    for _ in range(8):
        plan = engine.schedule(now, reasons=Reasons.CHANGED)
        expected = Engine(engine.settings, engine.objects()).schedule(now)
        assert (plan.actions, plan.node_requests) == (expected.actions, expected.node_requests)
        assert plan.held_nodes == expected.held_nodes
        told |= {pod.key: entry.reason.code for entry in plan.changed for pod in entry.pods}
        assert all(told[pod.key] == entry.reason.code for entry in expected.waiting for pod in entry.pods)
        for request in plan.node_requests:
            is_paused = bool(request.scale_up and request.scale_up.is_paused)
            did.update(asks=1, placeholders=len(request.placeholders), pauses=is_paused)
        if rng.random() < 0.8:
            engine.assume(plan, now)
        asking = [each for each in engine.objects() if isinstance(each, Pod) and each.scale_up]
        if asking and rng.random() < 0.3:
            carrier = rng.choice(asking)
            said = replace(carrier.scale_up, is_declined=True, is_granted=rng.random() < 0.3)
            engine.put(replace(carrier, scale_up=said))
        if rng.random() < 0.5:
            change_something(rng, engine, others, now)
        now += rng.choice([0, 1, 150, 600, 900])
    return did
