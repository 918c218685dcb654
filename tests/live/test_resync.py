"""The periodic resync, on a virtual clock. The tests reach into the scheduler, to break what no outside fault can."""

from asyncio import sleep

import pytest
from prometheus_client import REGISTRY

from gangline.engine.api import Engine
from gangline.live import clock, resync
from tests.support.builders import node, nodes, pod, pods
from tests.support.planning import read
from tests.support.virtual import FakeApi, on_virtual_time, scheduling


@pytest.fixture
def repairs():
    """The repairs of each kind that the test has caused."""

    def counts():
        kinds = "ledger", "wakeup"
        return {kind: REGISTRY.get_sample_value("gangline_repairs_total", {"kind": kind}) for kind in kinds}

    before = counts()
    return lambda: {kind: count - before[kind] for kind, count in counts().items() if count != before[kind]}


@on_virtual_time
async def test_a_state_that_has_drifted_is_repaired_and_counted(repairs):
    api = FakeApi(node("n0", gpu=1))
    async with scheduling(api, resync_every=10) as scheduler:
        await sleep(1)
        scheduler._cache.engine.put(read(pod("ghost", gpu=1, on="n0", schedulerName="other")))
        api.cluster.put(pod("p", gpu=1))
        await sleep(25)
    assert (api.times("bind"), repairs()) == ([pytest.approx(10, abs=0.1)], {"ledger": 1})


@on_virtual_time
async def test_a_missed_wake_up_is_repaired_and_counted(repairs):
    api = FakeApi(node("n0", gpu=1), pod("runs", gpu=1, on="n0"), pod("p", gpu=1))
    async with scheduling(api, resync_every=10) as scheduler:
        await sleep(1)
        with_p_parked = scheduler._cache.engine.schedule(clock.now())
        scheduler._cache.engine.schedule = lambda *_, **__: with_p_parked
        api.remove_pod("runs")
        await sleep(25)
    assert (api.times("bind"), repairs()) == ([pytest.approx(10, abs=0.1)], {"wakeup": 1})


@on_virtual_time
async def test_a_resync_keeps_the_engine_and_explains_the_parked_gangs_a_few_at_a_time(repairs, monkeypatch):
    schedule, plans = Engine.schedule, {}

    def noting(engine, *arguments, **options):
        plans.setdefault(engine, []).append(schedule(engine, *arguments, **options))
        return plans[engine][-1]

    async with scheduling(api := FakeApi(node("n0", gpu=1)), resync_every=10) as scheduler:
        await sleep(1)
        api.cluster.put(pods("p", 100, gpu=2))
        await sleep(8)
        monkeypatch.setattr(Engine, "schedule", noting)
        kept = scheduler._cache.engine
        await sleep(9)
        assert (scheduler._cache.engine, repairs()) == (kept, {})
    assert [(plan.parked, len(plan.changed)) for plan in plans[kept]] == [(100, 0)] + [(100, 25)] * 4


@on_virtual_time
async def test_a_resync_brings_the_numbers_in_a_message_up_to_date():
    def message():
        return api.cluster.pods()["big"]["status"]["conditions"][0]["message"]

    async with scheduling(api := FakeApi(nodes(2, gpu=1, cpu=4)), resync_every=60):
        await sleep(1)
        api.cluster.put(pod("big", gpu=2, cpu=4))
        await sleep(1)
        api.cluster.put(pod("small", cpu=1, on="n0", schedulerName="other"))
        await sleep(50)
        stale = message()
        await sleep(20)
    assert ("Insufficient cpu" in stale, "Insufficient cpu" in message()) == (False, True)


@on_virtual_time
async def test_what_changes_during_a_resync_is_not_taken_for_a_fault(repairs, monkeypatch):
    monkeypatch.setattr(resync, "_OBJECTS_IN_A_STEP", 1)
    monkeypatch.setattr(resync, "_rest_after", lambda began: sleep(0.3))
    api = FakeApi(nodes(2, gpu=2), pods("p", 20, gpu=1))
    async with scheduling(api, resync_every=1):
        for index in range(40):
            await sleep(0.7)
            api.remove_pod(min(api.cluster.bound()))
            api.cluster.put(pod(f"q{index}", gpu=1, priority=index % 3), node("n0", gpu=2, turn=str(index)))
        await sleep(1)
    assert (len(api.cluster.bound()), repairs()) == (4, {})
