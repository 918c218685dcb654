"""When binds are repeated, and how long a refused pod backs off: the delays in the manual, on a virtual clock."""

from asyncio import sleep

import pytest
from prometheus_client import REGISTRY

from gangline.live import clock
from tests.support.builders import apart, gang, node, pod
from tests.support.virtual import FakeApi, gaps, on_virtual_time, schedule_for, scheduling


@pytest.mark.parametrize("status", [0, 429, 500])
@on_virtual_time
async def test_a_bind_that_is_not_judged_is_repeated_until_it_lands(status):
    api = FakeApi(node("n0"), pod("p"))
    api.fail("bind", "p", status, times=3)
    await schedule_for(10, api)
    assert gaps(api.times("bind")) == [0.1, 0.4, 1.6]
    assert (api.cluster.bound(), api.times("read")) == ({"p": "n0"}, [])


@on_virtual_time
async def test_after_four_tries_the_room_is_held_until_the_pod_has_been_read():
    api = FakeApi(node("n0", gpu=1), pod("first", gpu=1), pod("second", gpu=1))
    api.fail("bind", "first", 503)
    api.fail("read", "first", 503, times=8)
    await schedule_for(60, api)
    reads = api.times("read")
    assert gaps(reads) == [0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 10, 10]
    assert api.names("bind") == ["first"] * 4 + ["second"]
    assert api.times("bind", "second") == [pytest.approx(reads[-1], abs=0.02)]


@on_virtual_time
async def test_a_conflict_is_not_repeated_but_the_pod_is_read():
    api = FakeApi(node("n0"), pod("p"))
    api.fail("bind", "p", 409, times=1)
    await schedule_for(0.4, api)
    assert [request.action for request in api.requests][:2] == ["bind", "read"]
    assert len(api.times("bind")) == 1


@on_virtual_time
async def test_no_gang_is_begun_while_a_bind_is_repeated_and_the_next_begins_at_once_afterwards():
    api = FakeApi(node("n0"), pod("first"))
    api.fail("bind", "first", 503, times=3)
    async with scheduling(api):
        await sleep(0.05)
        api.cluster.put(pod("second"))
        await sleep(10)
    assert api.times("bind", "second") == api.times("bind", "first")[-1:]


@on_virtual_time
async def test_what_was_planned_behind_a_lost_bind_is_planned_again_before_it_is_sent():
    api = FakeApi(node("small", gpu=1), node("vast", gpu=8), pod("first", gpu=1))
    api.fail("bind", "first", 503, times=4)
    async with scheduling(api):
        await sleep(0.05)
        api.cluster.put(pod("second", gpu=1))  # planned onto vast, since first holds small
        await sleep(10)
    assert api.cluster.bound() == {"first": "vast", "second": "small"}


@on_virtual_time
async def test_a_refused_pod_backs_off_from_half_a_second_to_thirty():
    api = FakeApi(node("n0"), pod("p"))
    api.fail("bind", "p", 403, times=8)
    await schedule_for(120, api)
    assert gaps(api.times("bind")) == pytest.approx([0.5, 1, 2, 4, 8, 16, 30, 30], abs=0.02)
    assert api.cluster.bound() == {"p": "n0"}


@on_virtual_time
async def test_a_dry_run_that_is_not_judged_is_repeated_and_no_member_is_bound_meanwhile():
    api = FakeApi(node("n0"), gang("g", 2))
    api.fail("try bind", "g-1", 500, times=4)
    await schedule_for(10, api)
    tries = api.times("try bind", "g-1")
    assert gaps(tries) == pytest.approx([0.1, 0.4, 1.6, 0.5], abs=0.02)
    assert api.times("bind") == [tries[-1]] * 2


@pytest.mark.parametrize(
    ("intruder", "stands"),
    [({"gpu": 2}, True), ({"gpu": 3}, False), ({"affinity": apart(job="g")}, False)],
    ids=["fits beside them", "takes their room", "repels them"],
)
@on_virtual_time
async def test_planned_binds_stand_unless_a_pod_that_comes_to_their_node_is_in_the_way(intruder, stands):
    api = FakeApi(node("n0", gpu=4), gang("g", 2, gpu=1))
    answer = api.hang("try bind", "g-0")
    async with scheduling(api):
        await sleep(1)
        api.cluster.put(pod("intruder", on="n0", schedulerName="other", **intruder))
        await sleep(0.5)
        answer.set()
        await sleep(5)
    assert (len(api.times("try bind", "g-0")), api.names("bind")) == (1, ["g-0", "g-1"] if stands else [])


@on_virtual_time
async def test_a_dry_run_that_hangs_is_overtaken_after_two_seconds():
    api = FakeApi(node("n0"), gang("a", 2), pod("b"))
    answer = api.hang("try bind", "a-0")
    async with scheduling(api):
        await sleep(7)
        answer.set()
        await sleep(1)
    assert (api.times("bind", "b"), api.times("bind", "a-0")) == ([2], [7])


@on_virtual_time
async def test_an_elastic_pod_is_bound_as_soon_as_its_minimum_is():
    *minimum, elastic = gang("g", 3, 2)
    api = FakeApi(node("n0"), minimum)
    answer = api.hang("bind", "g-0")
    async with scheduling(api):
        await sleep(1)
        api.cluster.put(elastic)
        await sleep(4)
        answer.set()
        await sleep(1)
    assert api.times("bind", "g-2") == [5]


@on_virtual_time
async def test_a_gang_whose_real_bind_was_refused_evicts_nobody_for_five_minutes():
    api = FakeApi(node("n0", gpu=1), pod("high", gpu=1, priority=9), pod("low", gpu=1))
    api.fail("bind", "high", 403, times=1)
    await schedule_for(310, api)
    assert api.times("delete", "low") == [pytest.approx(300, abs=0.1)]
    assert api.cluster.bound() == {"high": "n0"}


@pytest.mark.parametrize(("refusals", "seconds", "bound"), [(2, 0, ["g-0", "g-1"]), (None, 5, ["g-0"])])
@on_virtual_time
async def test_stopping_spends_up_to_five_seconds_on_a_gang_that_is_bound_in_part(refusals, seconds, bound, capfd):
    api = FakeApi(node("n0"), gang("g", 2))
    api.fail("bind", "g-1", 403, times=refusals)
    await schedule_for(1, api)
    assert (clock.monotonic() - 1, sorted(api.cluster.bound())) == (pytest.approx(seconds, abs=0.1), bound)
    assert ("stopping with a gang bound in part" in capfd.readouterr().err) == (len(bound) == 1)


@on_virtual_time
async def test_stopping_waits_25_seconds_for_a_bind_that_hangs():
    api = FakeApi(node("n0"), pod("p"))
    api.hang("bind", "p")
    await schedule_for(1, api)
    assert clock.monotonic() == 26


@on_virtual_time
async def test_the_queue_goes_on_after_a_lost_bind_though_another_of_its_gang_hangs():
    api = FakeApi(node("n0"), gang("g", 2))
    api.fail("bind", "g-0", 503, times=4)
    answer = api.hang("bind", "g-1")
    async with scheduling(api):
        await sleep(0.05)
        api.cluster.put(pod("next"))
        await sleep(20)
        answer.set()
        await sleep(5)
    assert api.times("bind", "next") == [pytest.approx(api.times("read", "g-0")[0], abs=0.03)]


@on_virtual_time
async def test_an_answer_that_is_not_a_pod_is_asked_again_and_counts_as_no_failed_request():
    api = FakeApi(node("n0"), pod("p"))
    api.fail("bind", "p", 409, times=1)
    get, nonsense = api.get, [b"{}", b"{}"]

    async def garbled(path, query=None):
        answer = await get(path, query)
        return nonsense.pop() if nonsense and path.endswith("/pods/p") else answer

    def unanswered():
        return REGISTRY.get_sample_value("gangline_api_errors_total", {"code": "0"})

    api.get, before = garbled, unanswered()
    await schedule_for(5, api)
    assert (len(api.times("read")), unanswered(), api.cluster.bound()) == (3, before, {"p": "n0"})
