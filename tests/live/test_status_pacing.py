"""When statuses and events are written, and what wakes a pass, on a virtual clock."""

from asyncio import gather, sleep

import pytest
from prometheus_client import REGISTRY

from gangline.engine.api import Engine
from gangline.live import clock
from gangline.live.outbox.rate_limiter import RateLimiter
from tests.support.builders import NOW, gang, node, nodes, pod, pods, stamp
from tests.support.virtual import FakeApi, gaps, on_virtual_time, schedule_for, scheduling


@on_virtual_time
async def test_new_numbers_are_written_after_ten_seconds_doubling_to_five_minutes():
    api = FakeApi(node("n0", gpu=1), pod("big", gpu=2))
    async with scheduling(api):
        for index in range(1, 125):  # each node changes the count in the message
            await sleep(5)
            api.cluster.put(node(f"n{index}", gpu=1))
    assert gaps(api.times("explain")) == pytest.approx([10, 20, 40, 80, 160, 300], abs=0.02)
    assert len(api.times("event")) == 1


@on_virtual_time
async def test_the_event_of_a_pod_that_still_waits_is_written_again_before_it_expires():
    api = FakeApi(node("n0"), pod("big", gpu=1), pod("gated", schedulingGates=[{"name": "example.com/gate"}]))
    await schedule_for(3800, api)
    assert gaps(api.times("event")) == pytest.approx([1800, 1800], abs=61)
    assert [each.name for each in api.requests if each.action == "explain"] == ["big"]


@on_virtual_time
async def test_a_pod_behind_volcanos_gate_is_told_once_that_nothing_will_lift_it():
    api = FakeApi(node("n0"), pod("p", schedulingGates=[{"name": "scheduling.volcano.sh/queue-allocation-gate"}]))
    await schedule_for(100, api)
    (condition,) = api.cluster.pods()["p"]["status"]["conditions"]
    assert (condition["reason"], len(api.times("explain"))) == ("SchedulingGated", 1)
    assert "only Volcano's scheduler lifts" in condition["message"]


@on_virtual_time
async def test_a_gang_gets_a_second_to_gather_before_it_is_said_to_lack_members():
    api = FakeApi(node("n0"), gang("few", 1, 2), pod("big", gpu=1))
    await schedule_for(5, api)
    assert (api.times("explain", "big"), api.times("explain", "few-0")) == ([0], [1])


@pytest.mark.parametrize(("status", "delay"), [(409, 1), (500, 1), (403, 60)])
@on_virtual_time
async def test_a_status_that_fails_is_written_again(status, delay):
    api = FakeApi(node("n0"), pod("big", gpu=1))
    api.fail("explain", "big", status, times=2)
    await schedule_for(130, api)
    assert gaps(api.times("explain")) == [delay, delay]


@on_virtual_time
async def test_statuses_and_events_share_200_writes_a_second():
    api = FakeApi(node("n0"), pods("big", 20, gpu=1))
    await schedule_for(5, api)
    assert gaps(request.time for request in api.requests) == [0.005] * 39


@on_virtual_time
async def test_they_get_10_a_second_while_binds_wait():
    api = FakeApi(node("n0"), gang("g", 2), pods("big", 5, gpu=1))
    api.hang("try bind", "g-0")
    await schedule_for(5, api)
    assert gaps(request.time for request in api.requests if request.name.startswith("big")) == [0.1] * 9


@on_virtual_time
async def test_nominations_do_not_wait_for_binds():
    leaving = [pod(f"old{index}", gpu=1, on="n0", deleted=30) for index in range(5)]
    api = FakeApi(node("n0", gpu=5), leaving, gang("g", 2), pods("next", 5, gpu=1))
    api.hang("try bind", "g-0")
    await schedule_for(0.1, api)
    assert [each["status"].get("nominatedNodeName") for name, each in api.cluster.pods().items() if "next" in name] == [
        "n0"
    ] * 5


@on_virtual_time
async def test_heartbeats_and_status_churn_cost_no_pass():
    def passes():
        return REGISTRY.get_sample_value("gangline_pass_seconds_count")

    beating, running = node("n0", gpu=8), pod("runs", on="n0")
    api = FakeApi(nodes(2, gpu=8), running, gang("stuck", 3, gpu=8))
    async with scheduling(api):
        await sleep(1)
        before = passes()
        for beat in range(10):
            beating["status"]["conditions"] = [{"type": "Ready", "status": "True", "lastHeartbeatTime": stamp(beat)}]
            running["status"]["conditions"] = [{"type": "Ready", "message": str(beat)}]
            api.cluster.put(beating, running)
            await sleep(1)
        assert passes() == before
        api.cluster.put(node("n2", gpu=8))
        await sleep(1)
        assert passes() > before


@pytest.mark.parametrize(("arrival", "due"), [(0.05, 0.1), (0.25, 0.25)])
@on_virtual_time
async def test_a_new_pod_ends_the_rest_after_slow_passes_once_a_quarter_of_it_is_over(arrival, due, monkeypatch):
    schedule, passes, monotonic = Engine.schedule, [], clock.monotonic
    monkeypatch.setattr(Engine, "schedule", lambda *a, **k: passes.append(monotonic()) or schedule(*a, **k))
    monkeypatch.setattr(clock, "monotonic", lambda: monotonic() + 0.4 * len(passes))
    async with scheduling(api := FakeApi(node("n0"))):
        await sleep(0.2)
        api.cluster.put(node("n1"))
        await sleep(arrival)
        api.cluster.put(pod("p"))
        await sleep(1)
    assert gaps(passes)[1] == pytest.approx(due, abs=0.02)


@on_virtual_time
async def test_clearing_a_nomination_goes_ahead_of_a_backlog_of_conditions_also_after_a_conflict():
    leaving = pod("old", gpu=1, on="n0")
    leaving["metadata"]["deletionTimestamp"] = stamp(clock.now() - NOW + 590)
    api = FakeApi(node("n0", gpu=1), leaving, pod("first", gpu=1, priority=1), pods("big", 400, gpu=2))
    async with scheduling(api):
        await sleep(0.1)
        api.fail("nominate", "first", 409, times=2)
        api.cluster.put(pod("urgent", gpu=1, priority=9))
        await sleep(5)
    assert "nominatedNodeName" not in api.cluster.pods()["first"]["status"]
    assert api.times("nominate", "first")[-1] < 2.5 < api.times("explain")[-1]


@on_virtual_time
async def test_writes_are_slowed_only_for_as_long_as_binds_wait():
    began, times = clock.monotonic(), []
    limiter = RateLimiter(lambda: clock.monotonic() < began + 0.35)

    async def write():
        await limiter.wait()
        times.append(clock.monotonic() - began)

    await gather(*(write() for _ in range(20)))
    assert times[:4] == pytest.approx([0, 0.1, 0.2, 0.3], abs=0.03)
    assert times[4:] == pytest.approx([0.35] * 16, abs=0.03)
    began = clock.monotonic()  # binds wait again, and the turns that were not needed hold up nobody
    await write()
    assert times[-1] < 0.03
