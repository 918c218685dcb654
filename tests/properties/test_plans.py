"""On random clusters. `Planned` itself checks the audit, the rollback and the plan without batching."""

from random import Random

from gangline.model.settings import Settings
from tests.properties.seeds import for_seeds
from tests.properties.worlds import constrained
from tests.support.builders import NOW
from tests.support.operators import random_workloads
from tests.support.planning import AuditedEngine, Planned, plan_of, read
from tests.support.troubles import random_troubles
from tests.support.variations import with_exclusive_jobs


@for_seeds(binds=0.3, nominates=0.1, chooses_volumes=0.02)
def test_plans_pass_the_audit_and_batching_changes_nothing(seed):
    planned = Planned(constrained(seed), topology=("rack", "zone") if seed % 3 == 0 else ())
    assert not planned.binds.keys() & planned.reasons.keys()
    return {"binds": planned.binds, "nominates": planned.nominations, "chooses_volumes": planned.plan.prebinds}


@for_seeds(cost=2, binds_five=0.1)
def test_batching_changes_nothing_for_large_gangs(seed):
    objects = [read(manifest) for manifest in constrained(seed, nodes=30, running=20, gangs=3, members=25)]
    plan = AuditedEngine(objects, Settings(search_budget=150)).audited_plan()
    assert plan == plan_of(objects, Settings(search_budget=150, batching=False))
    return {"binds_five": len(plan.binds) >= 5}


@for_seeds(binds=0.3)
def test_input_order_changes_nothing(seed):
    objects = [read(manifest) for manifest in constrained(seed)]
    settings = Settings(topology=("rack", "zone"))
    shuffled = Random(seed).sample(objects, len(objects))
    plan = plan_of(objects, settings)
    assert plan_of(shuffled, settings) == plan
    return {"binds": plan.binds}


@for_seeds(narrows=0.3)
def test_feasible_nodes_are_those_of_the_audit(seed):
    manifests = constrained(seed, nodes=10, running=15, nominations=False)
    planned = Planned(manifests if seed % 3 else with_exclusive_jobs(Random(seed), manifests))
    cluster, narrows = planned.engine.audit().cluster, False
    for pod in cluster.pods:
        if pod.waits:
            fitting = [
                name for name, node in cluster.nodes.items() if not cluster.filters.broken(pod, node, cluster.now)
            ]
            assert planned.feasible(pod.name) == sorted(fitting)
            narrows |= 0 < len(fitting) < len(cluster.nodes)
    return {"narrows": narrows}


@for_seeds(cost=2, binds=0.4)
def test_an_engine_updated_change_by_change_equals_a_fresh_one(seed):
    rng, settings = Random(seed), Settings(topology=("zone",))
    engine, current, binds = AuditedEngine([], settings), {}, 0
    for step in range(4):
        # Two clusters use the same names for different things, so these changes alter every kind of field.
        for item in map(read, constrained(seed + step)):
            if rng.random() < 0.7:
                current[type(item), item.key] = item
                engine.put(item)
        for key in rng.sample(list(current), len(current) // 5):
            del current[key]
            engine.remove(*key)
        now, objects = NOW + rng.choice([0, 1000]), list(current.values())
        fresh = AuditedEngine(objects, settings)
        plan = engine.audited_plan(now)
        binds += len(plan.binds)
        assert plan == fresh.schedule(now)
        assert engine.contents() == fresh.contents()
    for key in current:
        engine.remove(*key)
    assert engine.is_empty()
    return {"binds": binds}


def is_helped_by(plan, pod):
    """Whether carrying out the plan changes the rules for this pod, although its victims are still on their nodes."""
    chosen = {choice.claim.key for choice in plan.prebinds}
    counts_only_live_pods = any(rule.required for rule in (*pod.spec.spread, *pod.spec.topology_constraints))
    return any(mount.claim in chosen for mount in pod.mounts) or (bool(plan.evictions) and counts_only_live_pods)


@for_seeds(binds_some_only=0.2, evicts=0.01)
def test_a_plan_once_carried_out_leaves_nothing_to_do(seed):
    planned = Planned(constrained(seed))
    first = planned.plan
    planned.engine.assume(first, NOW)
    second = planned.engine.audited_plan()
    assert not {eviction.pod.key for eviction in second.evictions} & {bind.pod.key for bind in first.binds}
    for gang in {bind.pod.membership.gang for bind in second.binds}:
        members = [bind.pod for bind in second.binds if bind.pod.membership.gang == gang]
        assert any(is_helped_by(first, member) for member in members), f"{gang} could have been bound before"
    return {"binds_some_only": first.binds and first.waiting, "evicts": first.evictions}


@for_seeds(also=[465282591288], binds=0.4, holds_placeholders=0.1)
def test_plans_for_operators_and_dialects_pass_the_audit_in_any_order_and_come_to_rest(seed):
    planned = Planned(random_workloads(Random(seed)))
    shuffled = Random(seed).sample(planned.objects, len(planned.objects))
    assert plan_of(shuffled) == planned.plan
    assert planned.engine.settle(NOW)[1]
    return {"binds": planned.binds, "holds_placeholders": planned.plan.placeholders}


@for_seeds(cost=2, binds=0.3, holds=0.1)
def test_plans_for_gangs_in_trouble_pass_the_audit_in_any_order_and_come_to_rest(seed):
    planned = Planned(random_troubles(Random(seed)))
    shuffled = Random(seed).sample(planned.objects, len(planned.objects))
    assert plan_of(shuffled) == planned.plan
    last_moment = (planned.plan.expires or NOW + 10**6) - 0.5
    assert plan_of(shuffled, now=last_moment).binds == planned.plan.binds
    assert planned.engine.settle(NOW)[1]
    return {"binds": planned.binds, "holds": planned.plan.placeholders}
