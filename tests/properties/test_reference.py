"""A long-lived engine, with all its caches, plans as the reference does after every small change."""

from collections import Counter
from random import Random

from msgspec.structs import replace

from gangline.engine.api import Engine, Reasons
from gangline.model.plans import Feedback
from gangline.model.pods import Pod
from gangline.model.settings import Settings
from tests.properties import worlds
from tests.properties.seeds import for_seeds
from tests.support.builders import NOW
from tests.support.networks import with_random_topology
from tests.support.operators import random_workloads
from tests.support.planning import read
from tests.support.random_devices import RandomDevices
from tests.support.troubles import random_troubles

_WORLDS = [
    worlds.tiny,
    worlds.tiny,
    worlds.contended,
    worlds.limited,
    worlds.exclusive,
    worlds.growing,
    lambda seed: worlds.constrained(seed, nodes=3, gangs=7),
    lambda seed: random_workloads(Random(seed)),
    lambda seed: random_troubles(Random(seed)),
    lambda seed: with_random_topology(Random(seed), worlds.tiny(seed)),
]


def timed(rng, item):
    is_timed = isinstance(item, Pod) and rng.random() < 0.4
    return replace(item, policy=replace(item.policy, runtime=rng.choice([20, 100, 5000]))) if is_timed else item


def change_something(rng, engine, others, now):
    running = [item for item in engine.objects() if isinstance(item, Pod) and item.occupies]
    choice = rng.random()
    if choice < 0.3 and running:
        pod = rng.choice(running)
        engine.remove(Pod, pod.key) if pod.deleted or choice < 0.15 else engine.put(replace(pod, deleted=now))
    elif choice < 0.4:
        item = rng.choice(list(engine.objects()))
        engine.remove(type(item), item.key)
    elif choice < 0.9:  # two worlds use the same names for different things
        pods = [item for item in others if isinstance(item, Pod)]
        engine.put(rng.choice(pods if choice < 0.7 and pods else others))


@for_seeds(cost=1.5, parks=0.3, binds=0.3, evicts=0.1)
def test_a_long_lived_engine_plans_as_a_new_reference(seed):
    rng = Random(seed)
    return compared_through_changes(rng, rng.choice(_WORLDS), seed)


@for_seeds(cost=3, parks=0.3, binds=0.3, evicts=0.1)
def test_a_long_lived_engine_follows_gpu_models_as_a_new_reference(seed):
    return compared_through_changes(Random(seed), worlds.with_models, seed)


@for_seeds(cost=5, parks=0.3, binds=0.3, evicts=0.1)
def test_a_long_lived_engine_follows_claims_and_devices_as_a_new_reference(seed):
    return compared_through_changes(Random(seed), lambda seed: RandomDevices(seed).manifests, seed)


def compared_through_changes(rng, world, seed):
    now, did = NOW, Counter()
    settings = Settings(eviction_delay=rng.choice([0, 0, 200]), max_evictions_per_minute=rng.choice([None, None, 2]))
    settings = replace(settings, reserve_after=rng.choice([600, 0, 100]), reclaim_patience=rng.choice([0, 0, 400]))
    engine = Engine(settings, (timed(rng, read(manifest)) for manifest in world(seed)))
    others, told = [timed(rng, read(manifest)) for manifest in world(seed + 1)], {}
    for _ in range(10):
        feedback = Feedback(
            undeletable=frozenset(rng.sample(sorted(engine.pods), rng.random() < 0.1 < len(engine.pods)))
        )
        plan = engine.schedule(now, feedback, reasons=Reasons.CHANGED)
        did.update(parks=plan.parked, binds=len(plan.binds), evicts=len(plan.evictions))
        reference = Engine(replace(settings, batching=False), engine.objects())
        expected = reference.schedule(now, feedback)
        assert (plan.actions, plan.parked, plan.incomplete) == (expected.actions, expected.parked, expected.incomplete)
        assert not engine.verify(now, reference)
        told |= {pod.key: (entry.reason.code, entry.reserved) for entry in plan.changed for pod in entry.pods}
        for entry in expected.waiting:
            assert {told[pod.key] for pod in entry.pods} == {(entry.reason.code, entry.reserved)}
        if rng.random() < 0.8:
            engine.assume(plan, now)
        if rng.random() < 0.7:
            change_something(rng, engine, others, now)
        if rng.random() < 0.3:
            assert engine.report(now) == Engine(settings, engine.objects()).report(now)
        now += rng.choice([0, 1, 1, 1, 150, 150, 900])
    return did
