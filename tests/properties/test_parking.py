"""No wake-up is missed: a long-lived engine plans as one that has just started, after every small change."""

from collections import Counter
from random import Random

from msgspec.structs import replace

from gangline.engine.api.reports import survey
from gangline.engine.api.settle import carry_out
from gangline.engine.api.verify import differences
from gangline.engine.cluster.state import ClusterState
from gangline.engine.pending.parked import Parking
from gangline.engine.scheduling.schedule import decide
from gangline.model.plans import Feedback
from gangline.model.pods import Pod
from gangline.model.settings import Settings
from tests.properties.seeds import for_seeds
from tests.support.builders import NOW
from tests.support.networks import with_random_topology
from tests.support.operators import random_workloads
from tests.support.planning import read
from tests.support.random_clusters import RandomCluster
from tests.support.storage import with_random_storage
from tests.support.tiny_clusters import TinyCluster


def world(kind, rng):
    if kind == "workloads":
        return random_workloads(rng)
    if kind == "topology":
        return with_random_topology(rng, world(rng.choice(["queues", "plain"]), rng))
    if kind == "queues":
        return TinyCluster(rng).eventful()
    manifests = RandomCluster(rng, spice=1 if kind == "constraints" else 0.2).whole(nodes=3, gangs=7)
    return with_random_storage(rng, manifests) if kind == "storage" else manifests


def timed(rng, item):
    is_timed = isinstance(item, Pod) and rng.random() < 0.6
    return replace(item, policy=replace(item.policy, runtime=rng.choice([20, 100, 5000]))) if is_timed else item


def change_something(rng, ledger, others, now):
    running = [ledger.as_given(pod) for pod in ledger.pods.values() if pod.occupies]
    choice = rng.random()
    if choice < 0.3 and running:
        pod = rng.choice(running)
        ledger.remove(Pod, pod.key) if pod.deleted or choice < 0.15 else ledger.put(replace(pod, deleted=now))
    elif choice < 0.4:
        item = rng.choice(list(ledger.given.values()))
        ledger.remove(type(item), item.key)
    elif choice < 0.9:  # two worlds use the same names for different things
        pods = [item for item in others if isinstance(item, Pod)]
        ledger.put(rng.choice(pods if choice < 0.7 else others))


@for_seeds(parks=0.3, binds=0.4, evicts=0.1)
def test_a_long_lived_engine_plans_as_a_fresh_one(seed):
    rng, now, did = Random(seed), NOW, Counter()
    kind = rng.choice(["queues", "queues", "constraints", "storage", "workloads", "topology"])
    settings = Settings(eviction_delay=rng.choice([0, 0, 200]), max_evictions_per_minute=rng.choice([None, None, 2]))
    settings = replace(settings, reserve_after=rng.choice([600, 0, 100]))
    ledger = ClusterState(settings, (timed(rng, read(manifest)) for manifest in world(kind, rng)))
    others = [timed(rng, read(manifest)) for manifest in world(kind, rng)]
    parking, told = Parking(ledger, lasting=True), {}
    for _ in range(12):
        restraints = Feedback(victims=frozenset(rng.sample(sorted(ledger.pods), rng.random() < 0.1 < len(ledger.pods))))
        plan = decide(ledger, now, restraints, parking=parking)
        did.update(parks=plan.parked, binds=len(plan.binds), evicts=len(plan.evictions))
        rebuilt = ClusterState(settings, ledger.given.values())
        fresh = decide(rebuilt, now, restraints)
        assert plan.deeds == fresh.deeds
        assert not list(differences(ledger, rebuilt, now))
        assert (plan.parked, plan.incomplete) == (fresh.parked, fresh.incomplete)
        told |= {pod.key: (entry.reason.code, entry.reserved) for entry in plan.waiting for pod in entry.pods}
        for entry in fresh.waiting:
            assert {told[pod.key] for pod in entry.pods} == {(entry.reason.code, entry.reserved)}
        if rng.random() < 0.8:
            carry_out(ledger, plan, now)
        if rng.random() < 0.7:
            change_something(rng, ledger, others, now)
        if rng.random() < 0.3:
            assert survey(ledger, now, parking) == survey(ClusterState(settings, ledger.given.values()), now)
        now += rng.choice([0, 1, 1, 150])
    return did
