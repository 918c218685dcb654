"""When the steps of an eviction are repeated or called off: the delays in the manual, on a virtual clock."""

from asyncio import sleep

import pytest

from gangline.live import clock
from tests.support.builders import node, pod
from tests.support.virtual import FakeApi, gaps, on_virtual_time, schedule_for, scheduling


@pytest.fixture
def api():
    """The pod high needs the room of the pod low."""
    return FakeApi(node("n0", gpu=1), pod("low", gpu=1, on="n0"), pod("high", gpu=1, priority=9, age=0))


@on_virtual_time
async def test_the_steps_come_in_order(api):
    await schedule_for(1, api)
    on_pods = (request for request in api.requests if request.name in ("low", "high"))
    actions = [request.action for request in on_pods if request.action not in ("event", "explain")]
    assert (set(actions[:2]), actions[2:]) == ({"try bind", "nominate"}, ["disrupt", "try delete", "delete", "bind"])


@pytest.mark.parametrize("step", ["disrupt", "try delete", "delete"])
@on_virtual_time
async def test_a_step_that_is_not_judged_is_repeated(api, step):
    api.fail(step, "low", 500, times=4)
    await schedule_for(10, api)
    assert gaps(api.times(step)) == [0.2, 0.4, 0.8, 1.6]
    assert api.cluster.bound() == {"high": "n0"}


@on_virtual_time
async def test_after_five_tries_it_is_called_off_for_two_seconds(api):
    api.fail("try delete", "low", 500, times=5)
    await schedule_for(10, api)
    assert gaps(api.times("try delete")) == pytest.approx([0.2, 0.4, 0.8, 1.6, 2], abs=0.1)
    assert len(api.times("withdraw")) == 1


@pytest.mark.parametrize("step", ["disrupt", "try delete"])
@on_virtual_time
async def test_a_refusal_spares_the_victim_from_two_seconds_to_five_minutes(api, step):
    api.fail(step, "low", 403)
    await schedule_for(820, api)
    assert gaps(api.times(step)) == pytest.approx([2, 4, 8, 16, 32, 64, 128, 256, 300], abs=0.1)
    assert api.times("delete") == []


@on_virtual_time
async def test_no_victim_is_touched_until_the_nomination_is_written(api):
    api.fail("nominate", "high", 403)
    async with scheduling(api):
        await sleep(30)
        assert [request for request in api.requests if request.name == "low"] == []
        assert gaps(api.times("try bind"))[0] == pytest.approx(0.2 + 0.4 + 0.8 + 1.6 + 3.2 + 2, abs=0.1)
        api.heal()
        await sleep(30)
    assert api.cluster.bound() == {"high": "n0"}


@on_virtual_time
async def test_a_refused_delete_is_repeated_until_stuck_after(api, capfd):
    api.fail("delete", "low", 403)
    await schedule_for(33, api, stuck_after=30)
    assert gaps(api.times("delete")) == [0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 10, 10]
    assert capfd.readouterr().err.count("cannot evict") == 1


@on_virtual_time
async def test_a_condition_that_kubernetes_took_off_is_set_again_before_the_next_delete(api):
    api.fail("delete", "low", 403, times=4)
    async with scheduling(api):
        await sleep(2)
        api.cluster.put(pod("low", gpu=1, on="n0"))
        await sleep(8)
    assert [request.action for request in api.requests if request.name == "low" and request.time > 2][:2] == [
        "disrupt",
        "delete",
    ]


@on_virtual_time
async def test_a_victim_that_goes_by_itself_is_not_deleted_again(api, capfd):
    api.fail("delete", "low", 403)
    async with scheduling(api):
        await sleep(1)
        api.remove_pod("low")
        await sleep(30)
    assert (len(api.times("delete")), api.cluster.bound()) == (3, {"high": "n0"})
    assert "event=evicted" not in capfd.readouterr().err


@on_virtual_time
async def test_stopping_gives_a_refused_delete_one_more_try(api):
    api.fail("delete", "low", 403)
    await schedule_for(2, api)
    assert gaps(api.times("delete")) == [0.2, 0.4, 0.8, 1.6]
    assert len(api.times("withdraw")) == 1
    assert clock.monotonic() < 4


@on_virtual_time
async def test_the_eviction_delay_ends_with_no_change_in_the_cluster(api, capfd):
    await schedule_for(100, api, eviction_delay=90)
    assert api.times("delete") == [pytest.approx(90, abs=0.02)]
    assert "gang=default/high reason=Unschedulable" in capfd.readouterr().err


@on_virtual_time
async def test_a_victim_counts_against_the_cap_for_a_minute(api):
    api.cluster.put(node("n1", gpu=1), pod("low-too", gpu=1, on="n1"), pod("high-too", gpu=1, priority=9))
    await schedule_for(70, api, max_evictions_per_minute=1)
    assert gaps(api.times("delete")) == pytest.approx([60], abs=0.02)


@on_virtual_time
async def test_an_event_that_hangs_does_not_hold_up_the_others(api):
    api.hang("event", "low")
    await schedule_for(5, api)
    assert api.names("event")[api.names("event").index("low") + 1 :] == ["high", "high"]
