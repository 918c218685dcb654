"""One tenant's thousands of pods, or its failing requests, hold up no other. On a virtual clock."""

from asyncio import sleep

import pytest

from gangline.live import slices
from gangline.live.cache import Cache
from gangline.live.outbox import binder
from tests.support.builders import beside, gang, node, nodes, pod, pods
from tests.support.virtual import FakeApi, on_virtual_time, schedule_for, scheduling

OTHER = {"ns": "other"}


class SlowApi(FakeApi):
    """It takes a tenth of a second over each request."""

    async def _receive(self, action, path):
        await super()._receive(action, path)
        await sleep(0.1)


@pytest.mark.parametrize(
    "flood",
    [pods("a", 640), gang("a", 640), [member for index in range(320) for member in gang(f"a{index}", 2)]],
    ids=["lone pods", "one gang", "small gangs"],
)
@on_virtual_time
async def test_a_gang_does_not_queue_behind_another_tenants_binds(flood):
    api = SlowApi(nodes(7), flood)
    async with scheduling(api):
        await sleep(0.15)
        api.cluster.put(gang("b", 2, **OTHER))
        await sleep(15)
    assert max(api.times("bind", "b-0") + api.times("bind", "b-1")) < 0.5 < 1.8 < max(api.times("bind"))
    assert len(api.cluster.bound()) == 642


@pytest.mark.parametrize("fault", ["hang", 500, 403])
@on_virtual_time
async def test_one_tenants_failing_binds_hold_up_no_other(fault):
    api = SlowApi(node("n0"), pods("a", 100))
    for index in range(100):
        api.hang("bind", f"a-{index}") if fault == "hang" else api.fail("bind", f"a-{index}", fault)
    async with scheduling(api):
        await sleep(0.5)
        api.cluster.put(gang("b", 2, **OTHER))
        await sleep(0.3)
        assert set(api.cluster.bound()) == {"b-0", "b-1"}


@on_virtual_time
async def test_when_two_tenants_binds_go_unjudged_no_gang_is_begun():
    api = FakeApi(node("n0"), pod("a"), pod("b", **OTHER))
    api.fail("bind", "a", 503, times=3)
    api.fail("bind", "b", 503, times=3)
    async with scheduling(api):
        await sleep(0.05)
        api.cluster.put(pod("c", ns="third"))
        await sleep(10)
    assert api.times("bind", "c") == api.times("bind", "a")[-1:]


def near_the_database():
    affinity = beside(app="db")
    affinity["podAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"][0]["namespaces"] = ["default"]
    return pod("web", affinity=affinity, **OTHER)


@pytest.mark.parametrize("is_refused", [False, True])
@on_virtual_time
async def test_a_pod_waits_for_another_tenants_pod_that_it_must_be_near(is_refused):
    api = FakeApi(nodes(2), gang("db", 2, labels={"app": "db"}))
    answer = api.hang("try bind", "db-0")
    if is_refused:
        api.fail("try bind", "db-1", 403)
    async with scheduling(api):
        await sleep(1)
        api.cluster.put(near_the_database(), pod("unrelated", ns="third"))
        await sleep(4)
        answer.set()
        await sleep(1)
    assert (api.times("bind", "unrelated"), api.times("bind", "web")) == ([1], [] if is_refused else [5])


@on_virtual_time
async def test_a_failure_in_a_long_line_has_only_its_own_gang_planned_again(monkeypatch):
    monkeypatch.setattr(binder, "_LONG_QUEUE", 10)
    api = SlowApi(node("n0"), pods("a", 100))
    api.fail("bind", "a-0", 403, times=1)
    forget, forgotten = Cache.forget, set()
    monkeypatch.setattr(
        Cache, "forget", lambda cache, waiting: forgotten.add(waiting.pod.name) or forget(cache, waiting)
    )
    await schedule_for(5, api)
    assert (forgotten, len(api.cluster.bound())) == ({"a-0"}, 100)


@on_virtual_time
async def test_an_eviction_does_not_queue_behind_another_tenants():
    lows = pods("low", 400, gpu=1, on="n0"), pod("small", gpu=1, on="n1", **OTHER)
    api = SlowApi(node("n0", gpu=400, slots=999), node("n1", gpu=1), *lows, pod("vast", gpu=400, priority=9))
    async with scheduling(api):
        await sleep(0.5)
        api.cluster.put(pod("b", gpu=1, priority=9, nodeSelector={"kubernetes.io/hostname": "n1"}, **OTHER))
        await sleep(1)
        assert api.cluster.bound().get("b") == "n1"


@on_virtual_time
async def test_a_status_does_not_queue_behind_another_tenants():
    api = FakeApi(node("n0"), pods("a", 400, gpu=1))
    async with scheduling(api):
        await sleep(0.5)
        api.cluster.put(pod("b", gpu=1, **OTHER))
        await sleep(0.2)
    assert "b" in api.names("explain")


@on_virtual_time
async def test_deferred_jobs_give_the_loop_back_and_a_later_one_replaces_an_earlier(monkeypatch):
    done, deferred = [], slices.Deferred()
    monkeypatch.setattr(slices, "clock", type("Clock", (), {"monotonic": lambda: len(done) * 0.003}))
    for key in "abcde":
        deferred.put(key, lambda key=key: done.append(key))
    deferred.start()
    assert done == ["a", "b"]
    deferred.put("c", lambda: done.append("C"))
    deferred.discard("d")
    await sleep(1)
    assert done == ["a", "b", "C", "e"]
