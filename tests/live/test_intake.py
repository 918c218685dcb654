"""Objects that take long to take in, on a virtual clock. Each new selector or claim costs a second of CPU time."""

import json
from asyncio import sleep
from collections import Counter
from itertools import count

import pytest
from msgspec import Raw

from gangline.engine.api import Engine
from gangline.live import clock, intake
from gangline.live.cache import Cache
from gangline.live.informers import Informer
from gangline.model.settings import Settings
from tests.support.builders import NOW, apart, flatten, gang, kind_of, node, nodes, pod
from tests.support.devices import allocated, claiming, classes, dra_node, holding, request, result
from tests.support.live import path_of
from tests.support.virtual import FakeApi, on_virtual_time, scheduling


@pytest.fixture
def slow(monkeypatch):
    """Call it once the scheduler runs."""

    class Clock:
        cpu, monotonic = count().__next__, staticmethod(clock.monotonic)

    return lambda: monkeypatch.setattr(intake, "clock", Clock)


def with_selectors(many):
    return [pod(f"odd-{i}", cpu=1, ns="odd", affinity=apart(job=str(i))) for i in range(many)]


def bound(api):
    return set(api.cluster.bound())


@on_virtual_time
async def test_another_namespaces_gang_starts_whole_while_a_flood_is_taken_in_in_order(slow):
    api = FakeApi(nodes(2))
    async with scheduling(api):
        await sleep(1)
        slow()
        api.cluster.put(with_selectors(6), gang("g", 2, cpu=1, affinity=apart(job="g")))
        await sleep(1)
        early = bound(api)
        await sleep(60)
    assert (early, len(bound(api))) == ({"g-0", "g-1", "odd-0"}, 8)


@pytest.mark.parametrize("order", [list, reversed])
@on_virtual_time
async def test_unlike_claims_are_paced_and_like_ones_are_not_whichever_watch_is_first(order, slow):
    def offer(*manifests):
        for manifest in flatten(*manifests):
            Informer(kind_of(manifest), cache, intake=paced).put(Raw(json.dumps(manifest).encode()))

    async def binds():
        await sleep(10)
        paced.take()
        return Counter(each.pod.namespace for each in cache.engine.schedule(NOW).binds)

    paced = intake.Intake(cache := Cache(Engine(Settings())))
    offer(classes(), dra_node("n0", shared=True))
    paced.take()
    slow()
    for each in range(3):
        offer(*order(claiming(pod(f"p{each}", ns="unlike"), request(memory=2 + each), ns="unlike")))
        offer(*order(claiming(pod(f"p{each}", ns="alike"), request(memory=1), ns="alike")))
    assert [await binds() for _ in range(3)] == [{"alike": 3, "unlike": taken} for taken in (1, 2, 3)]


@on_virtual_time
async def test_a_held_pod_that_is_deleted_or_bound_by_another_is_not_brought_back(slow):
    api = FakeApi(node("n0", cpu=3))
    async with scheduling(api) as scheduler:
        await sleep(1)
        slow()
        api.cluster.put(with_selectors(3))
        await sleep(1)
        api.cluster.put(pod("odd-1", cpu=2, ns="odd", on="n0", affinity=apart(job="1")))
        api.cluster.remove(path_of(with_selectors(3)[2]))
        api.cluster.put(pod("late", cpu=1))
        await sleep(60)
        assert list(scheduler._cache.waiting) == ["default/late"]
    assert bound(api) == {"odd-0", "odd-1"}


@on_virtual_time
async def test_a_nominee_is_never_held(slow):
    api = FakeApi(node("n0", cpu=2))
    async with scheduling(api):
        await sleep(1)
        slow()
        nominee = pod("nominee", cpu=1, ns="odd", nominated="n0", affinity=apart(job="its own"))
        api.cluster.put(with_selectors(3), nominee)
        await sleep(60)
    assert bound(api) == {"odd-0", "nominee"}


@on_virtual_time
async def test_a_pod_whose_claim_is_allocated_is_never_held_so_its_devices_do_not_seem_to_come_free():
    paced = intake.Intake(cache := Cache(Engine(Settings())))
    its_claim, holder = claiming(pod("holder", affinity=apart(job="x")), request())
    allocation = allocated(its_claim, "n0", [result("n0", "gpu-0")], holder)
    for manifest in flatten(classes(), dra_node("n0", cards=1), allocation, holder):
        Informer(kind_of(manifest), cache, intake=paced).put(Raw(json.dumps(manifest).encode()))
    assert [each.pod.name for each in cache.engine.schedule(NOW).binds] == ["holder"]


@on_virtual_time
async def test_a_pod_waits_with_its_held_claim_and_is_not_told_that_there_is_none(slow):
    paced = intake.Intake(cache := Cache(Engine(Settings())))
    slow()
    unlike = (claiming(pod(f"p{each}"), request(memory=1 + each)) for each in range(9))
    for manifest in flatten(classes(), dra_node("n0", shared=True), holding(pod("r", on="n0"), 0), *unlike):
        Informer(kind_of(manifest), cache, intake=paced).put(Raw(json.dumps(manifest).encode()))
    paced.take()
    plan = cache.engine.schedule(NOW)
    assert (0 < len(plan.binds) < 9, plan.waiting) == (True, ())
