"""Resource claims on random clusters. The audit gives devices out by trying every way."""

import json
import re
from random import Random

from msgspec.structs import replace

from gangline.cli.snapshot_command import outcome
from gangline.engine.api import Engine
from gangline.model.devices import ResourceClaim
from gangline.model.settings import Settings
from tests.oracle.filters import Filters
from tests.properties import worlds
from tests.properties.seeds import for_seeds
from tests.support.builders import NOW
from tests.support.planning import AuditedEngine, Planned, plan_of, read
from tests.support.random_devices import RandomDevices, through_claims
from tests.support.replay import Replay


def objects_of(seed, **sizes):
    return [read(each) for each in RandomDevices(seed, **sizes).manifests]


@for_seeds(cost=3, allocates=0.3, evicts=0.1)
def test_plans_pass_the_audit_and_neither_batching_nor_order_changes_them(seed):
    planned = Planned(RandomDevices(seed).manifests)
    assert plan_of(Random(seed).sample(planned.objects, len(planned.objects))) == planned.plan
    return {"allocates": planned.plan.claims, "evicts": planned.evicted}


@for_seeds(cost=6, allocates=0.3)
def test_like_nodes_share_their_answers_and_the_plan_stays_the_same(seed):
    """Each node has four copies, with its devices and without its pods."""
    manifests = RandomDevices(seed).manifests
    originals = [each for each in manifests if each["kind"] == "Node" or each.get("spec", {}).get("driver")]
    copies = [
        json.loads(re.sub(r"\bn(\d+)", rf"n\1-{copy}", json.dumps(each))) for each in originals for copy in range(4)
    ]
    objects = list({(type(each), each.key): each for each in map(read, manifests + copies)}.values())
    plan, reference = (Engine(Settings(batching=batching), objects).schedule(NOW) for batching in (True, False))
    assert (plan.actions, plan.claims, plan.waiting) == (reference.actions, reference.claims, reference.waiting)
    return {"allocates": any("-" in each.node for each in plan.claims)}


@for_seeds(cost=2, binds=0.2, evicts=0.1)
def test_whole_cards_are_planned_alike_through_claims_and_through_a_device_plugin(seed):
    manifests = (worlds.tiny if seed % 3 else worlds.contended)(seed)
    plain, claimed = (plan_of(map(read, each)) for each in (manifests, through_claims(manifests, seed % 2)))
    assert outcome(claimed) == outcome(plain)
    return {"binds": plain.binds, "evicts": plain.evictions}


@for_seeds(cost=2, narrows=0.3)
def test_feasible_nodes_are_those_where_some_allocation_exists(seed):
    objects = objects_of(seed, nodes=5, running=10)
    engine, filters, narrows = Engine(Settings(), objects), Filters(objects), False
    given = [engine.pod_as_given(key) for key in engine.pods]
    running = [(pod, filters.nodes[pod.node]) for pod in given if pod.node]
    for pod in (pod for pod in given if pod.waits):
        by_cpu = replace(pod, spec=replace(pod.spec, requests=tuple(x for x in pod.spec.requests if "/" not in x[0])))
        fitting = sorted(name for name, node in filters.nodes.items() if not filters.broken(by_cpu, node, running))
        assert next(engine.feasible_nodes([pod]))[1] == fitting, pod.key
        narrows |= 0 < len(fitting) < len(filters.nodes)
    return {"narrows": narrows}


@for_seeds(cost=20, binds=0.3, also=[1000142356321])
def test_an_engine_updated_change_by_change_equals_a_fresh_one(seed):
    rng, engine, binds = Random(seed), AuditedEngine(), 0
    for step in range(3):
        # Two clusters use the same names for different things, so these changes alter every kind of field.
        wanted = {(type(each), each.key): each for each in objects_of(seed + 1000 * step)}
        changes = list(wanted.keys() | {(type(each), each.key) for each in engine.objects()})
        for key in rng.sample(sorted(changes, key=str), len(changes)):
            engine.put(wanted[key]) if key in wanted else engine.remove(*key)
            if rng.random() < 0.1:
                assert engine.schedule(NOW).actions == plan_of(list(engine.objects()), Settings(batching=False)).actions
        assert engine.verify(NOW) == []
        binds += len(engine.audited_plan().binds)
    for each in list(engine.objects()):
        engine.remove(type(each), each.key)
    engine.advance(NOW)
    assert engine.is_empty()
    return {"binds": binds}


@for_seeds(cost=5, evicts=0.1)
def test_plans_come_to_rest_and_give_no_device_twice(seed):
    engine = AuditedEngine(objects_of(seed))
    plan, is_at_rest = engine.settle(NOW)
    assert is_at_rest
    assert not any(
        engine.flaw_in_claim(x.key).endswith("another claim") for x in engine.objects() if isinstance(x, ResourceClaim)
    )
    assert engine.audited_plan().actions == plan_of(list(engine.objects())).actions
    return {"evicts": plan.evictions}


@for_seeds(cost=8, binds=0.3)
def test_a_redacted_snapshot_gives_the_same_plan(seed, tmp_path):
    replay = Replay(tmp_path, RandomDevices(seed).manifests, seed=seed)
    assert "fabric" not in replay.redacted
    return {"binds": replay.started}
