"""On random clusters. `Planned` itself checks the audit, the rollback and the plan without batching."""

from random import Random

from hypothesis import given
from hypothesis import strategies as st

from gangline.engine.api.settle import carry_out, settle
from gangline.engine.cluster.state import ClusterState
from gangline.engine.plugins.volumes.store import VolumeStore
from gangline.engine.scheduling.schedule import decide
from gangline.model.pods import Pod
from gangline.model.settings import Settings
from gangline.model.volumes import StorageObject
from tests.support.builders import NOW
from tests.support.networks import with_random_topology
from tests.support.operators import random_workloads
from tests.support.planning import Planned, audited_plan, contents, read
from tests.support.random_clusters import RandomCluster
from tests.support.storage import with_random_storage

seeds = st.integers(0, 2**40)


def random_cluster(seed, **sizes):
    rng = Random(seed)
    has_storage = seed % 5 < 2
    manifests = RandomCluster(rng, spice=rng.choice([0, 0.3] if has_storage else [0.3, 1, 1, 1.6])).whole(**sizes)
    manifests = with_random_topology(rng, manifests) if seed % 7 < 3 else manifests
    return with_random_storage(rng, manifests) if has_storage else manifests


@given(seeds)
def test_plans_pass_the_audit_and_batching_changes_nothing(seed):
    planned = Planned(random_cluster(seed), topology=("rack", "zone") if seed % 3 == 0 else ())
    assert not planned.binds.keys() & planned.reasons.keys()


@given(seeds)
def test_batching_changes_nothing_for_large_gangs(seed):
    objects = [read(manifest) for manifest in random_cluster(seed, nodes=30, running=20, gangs=3, members=25)]
    batched, singly = (ClusterState(Settings(batching=flag, search_budget=150), objects) for flag in (True, False))
    assert audited_plan(batched, objects) == decide(singly, NOW)


@given(seeds)
def test_input_order_changes_nothing(seed):
    objects = [read(manifest) for manifest in random_cluster(seed)]
    settings = Settings(topology=("rack", "zone"))
    shuffled = Random(seed).sample(objects, len(objects))
    assert decide(ClusterState(settings, shuffled), NOW) == decide(ClusterState(settings, objects), NOW)


@given(seeds)
def test_feasible_nodes_are_those_of_the_audit(seed):
    planned = Planned(random_cluster(seed, nodes=10, running=15, nominations=False))
    audit = planned.audit()
    for pod in planned.ledger.pods.values():
        if pod.waits:
            fitting = [
                name for name, node in audit.filters.nodes.items() if not audit.filters.broken(pod, node, audit.now)
            ]
            assert planned.feasible(pod.name) == sorted(fitting)


@given(seeds)
def test_a_ledger_updated_change_by_change_equals_a_fresh_one(seed):
    rng, settings = Random(seed), Settings(topology=("zone",))
    ledger, current = ClusterState(settings), {}
    for step in range(4):
        # Two clusters use the same names for different things, so these changes alter every kind of field.
        for item in map(read, random_cluster(seed + step)):
            if rng.random() < 0.7:
                current[type(item), item.key] = item
                ledger.put(item)
        for key in rng.sample(list(current), len(current) // 5):
            del current[key]
            ledger.remove(*key)
        now, objects = NOW + rng.choice([0, 1000]), list(current.values())
        fresh = ClusterState(settings, objects)
        assert audited_plan(ledger, objects, now) == decide(fresh, now)
        assert contents(ledger) == contents(fresh)
    for key in current:
        ledger.remove(*key)
    ledger.refresh()
    assert contents(ledger) == [{}] * 4
    assert not ledger.store(VolumeStore).resolved
    assert not ledger.nodes.row_of


@given(seeds)
def test_a_plan_once_carried_out_leaves_nothing_to_do(seed):
    planned = Planned(random_cluster(seed))
    first = planned.plan
    carry_out(planned.ledger, first, NOW)
    objects = [item for item in planned.objects if not isinstance(item, Pod | StorageObject)]
    objects += [
        *planned.ledger.pods.values(),
        *(item for item in planned.ledger.given.values() if isinstance(item, StorageObject)),
    ]
    second = audited_plan(planned.ledger, objects)
    assert not {eviction.pod.key for eviction in second.evictions} & {bind.pod.key for bind in first.binds}
    assert second.binds == () or first.evictions or first.prebinds  # spread and shared claims have moved


@given(seeds)
def test_plans_for_operators_and_dialects_pass_the_audit_in_any_order_and_come_to_rest(seed):
    planned = Planned(random_workloads(Random(seed)))
    shuffled = Random(seed).sample(planned.objects, len(planned.objects))
    assert decide(ClusterState(Settings(), shuffled), NOW) == planned.plan
    assert settle(planned.ledger, NOW)[1]
