"""Dated reservations, moves and limits, on random clusters."""

from random import Random

from msgspec.structs import replace

from gangline.engine.api import Engine
from gangline.model.dated import DatedReservation
from gangline.model.moves import Move
from gangline.model.pods import Pod
from gangline.model.queues import Queue
from gangline.model.settings import Settings
from tests.properties.loops import come_back, hunt
from tests.properties.seeds import for_seeds
from tests.properties.test_reference import compared_through_changes
from tests.properties.test_snapshots import check_snapshot
from tests.properties.worlds import dated, limited, movable
from tests.support.builders import NOW, pod
from tests.support.planning import AuditedEngine, Planned, plan_of, read
from tests.support.variations import random_settings


def in_any_order(seed, manifests):
    rng = Random(seed)
    planned = Planned(manifests, **random_settings(rng))
    shuffled = Engine(planned.engine.settings, rng.sample(planned.objects, len(planned.objects)))
    assert shuffled.schedule(NOW) == planned.plan
    assert shuffled.reservations(NOW) == planned.engine.reservations(NOW)
    return planned


@for_seeds(cost=2, also=[123], evicts=0.02, binds=0.2)
def test_plans_with_reservations_pass_the_audit_in_any_order_and_without_batching(seed):
    planned = in_any_order(seed, dated(seed))
    return {"evicts": any(each.reason == "Reserved" for each in planned.plan.evictions), "binds": planned.binds}


@for_seeds(moves=0.05)
def test_moves_pass_the_audit_and_are_for_a_gang_with_no_other_way(seed):
    planned = in_any_order(seed, movable(seed))
    if planned.plan.move:
        fixed = [replace(each, movable=False) if isinstance(each, Queue) else each for each in planned.objects]
        without = plan_of(fixed, planned.engine.settings)
        assert without.binds == planned.plan.binds
        assert planned.plan.evictions[0].preemptor not in {each.pod.membership.gang for each in without.nominations}
    return {"moves": planned.plan.move}


@for_seeds(moves=0.015)
def test_every_moved_pod_runs_again_whatever_comes_meanwhile(seed):
    """A restart at each step, and a crowd of small pods with no right to evict."""
    rng, manifests = Random(seed), movable(seed)
    engine = AuditedEngine(map(read, manifests))
    plan = engine.audited_plan()
    if not plan.move or len({entry.gang for entry in plan.waiting}) > 1:  # another may have a right to the room
        return {"moves": False}
    engine.assume(plan, NOW, grace=30)
    sample, leaving = plan.evictions[0].pod, [each.pod.key for each in plan.evictions]
    for index in range(8):
        crowd = read(pod(f"crowd-{index}", gpu=1, queue=sample.policy.queue, priority=-1, preemptionPolicy="Never"))
        engine.put(crowd)
    gone = []
    for second in range(1, 2 * len(leaving) + 4):
        engine = AuditedEngine(engine.objects())
        step = engine.audited_plan(NOW + second)
        assert all(each.pod.name.startswith("crowd") for each in step.evictions)
        engine.assume(step, NOW + second)
        if leaving and (not gone or rng.random() < 0.5):
            gone.append(engine.pod_as_given(leaving.pop()))
            engine.remove(Pod, gone[-1].key)
        elif gone:
            come_back(engine, gone.pop(0), NOW + second)
    runs = {each.key for each in engine.pods.values() if each.occupies and each.deleted is None}
    assert {each.pod.key for each in plan.evictions} <= runs
    assert {
        each.pod.key for each in plan.nominations if each.pod.membership.gang == plan.evictions[0].preemptor
    } <= runs
    assert not any(isinstance(each, Move) for each in engine.objects())
    return {"moves": True}


@for_seeds(cost=4, parks=0.3, binds=0.3, evicts=0.1)
def test_a_long_lived_engine_follows_reservations_and_moves_as_a_new_reference(seed):
    return compared_through_changes(Random(seed), movable if seed % 3 == 0 else dated, seed)


@for_seeds(cost=4, evicts=0.15)
def test_with_steady_demand_evictions_end(seed):
    engine = AuditedEngine(map(read, movable(seed // 2) if seed % 2 else dated(seed // 2)))
    return {"evicts": any(hunt(engine, engine.audited_plan, Random(seed)))}


@for_seeds(cost=2, opens=0.015)
def test_a_plan_expires_by_the_next_start_or_end(seed):
    engine = Engine(Settings(), map(read, dated(seed)))
    engine.settle(NOW)
    plan, objects = engine.schedule(NOW), list(engine.objects())
    times = [time for each in objects if isinstance(each, DatedReservation) for time in (each.start, each.end)]
    first = min((time for time in times if time > NOW), default=None)
    assert first is None or (plan.expires is not None and plan.expires <= first)
    return {"opens": first and engine.schedule(first).binds}


@for_seeds(cost=8, evicts=0.1)
def test_a_snapshot_keeps_reservations_and_moves(tmp_path, seed):
    return check_snapshot(tmp_path, movable(seed // 2) if seed % 2 else dated(seed // 2), seed=seed)


@for_seeds(cost=4, also=[1042, 1201, 1233, 134337953235], evicts=0.15)
def test_with_limits_and_learnt_runtimes_evictions_end(seed):
    engine = AuditedEngine(map(read, limited(seed)), Settings(reserve_after=Random(seed).choice([0, 600])))
    return {"evicts": any(hunt(engine, engine.audited_plan, Random(seed)))}
