"""The deadlines of a 15-second lease, on a virtual clock."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from gangline.live import clock
from gangline.live.lease import Lease
from gangline.live.scheduler import Scheduler
from gangline.model.settings import Settings
from tests.support.builders import node, pod
from tests.support.virtual import FakeApi, Server, gaps, on_virtual_time, scheduling


@asynccontextmanager
async def replica(cluster):
    """A lease that is kept during the block, and its connection. The block begins after its first attempt."""
    lease, api = Lease("system/lease", 15), FakeApi(cluster=cluster)
    keeping = asyncio.create_task(lease.keep(api, is_ready=lambda: True, is_alive=lambda: True))
    await asyncio.sleep(0.1)
    try:
        yield lease, api
    finally:
        keeping.cancel()
        await asyncio.wait([keeping])


async def sleep_until(seconds):
    await asyncio.sleep(seconds - clock.monotonic())


@on_virtual_time
async def test_a_leader_renews_every_two_seconds_and_a_standby_looks_twice_a_second():
    cluster = Server()
    async with replica(cluster) as (leader, leaders_api), replica(cluster) as (standby, standbys_api):
        await sleep_until(61)
        assert (leader.term, standby.term) == (1, 0)
        assert gaps(leaders_api.times("update")) == [2] * 30
        assert (set(gaps(standbys_api.times("read"))), standbys_api.times("update")) == ({0.5}, [])


@on_virtual_time
async def test_a_leader_that_cannot_renew_stops_five_seconds_before_a_standby_may_begin():
    cluster = Server()
    async with replica(cluster) as (leader, api), replica(cluster) as (standby, _):
        api.fail("update", "lease", 503)  # its last renewal was sent at 0, and seen at 0.1
        terms = []
        for moment in (9.99, 10.01, 15.09, 15.61):
            await sleep_until(moment)
            terms.append((leader.term, standby.term))
    assert terms == [(1, 0), (0, 0), (0, 0), (0, 1)]


@on_virtual_time
async def test_a_slow_renewal_counts_from_when_it_was_sent():
    async with replica(Server()) as (leader, api):
        answer = api.hang("update", "lease")
        await sleep_until(6)
        api.fail("update", "lease", 503)
        answer.set()  # to the renewal that was sent at 2
        await sleep_until(11.99)
        assert leader.term == 1
        await sleep_until(12.01)
        assert leader.term == 0


@on_virtual_time
async def test_after_a_break_the_same_leader_has_a_new_term():
    async with replica(Server()) as (leader, api):
        api.fail("update", "lease", 503)
        await sleep_until(11)
        api.heal()
        await sleep_until(12)
        assert leader.term == 2


@on_virtual_time
async def test_a_leader_that_has_lost_the_lease_keeps_nothing_of_its_passes_and_can_lead_again():
    api, lease = FakeApi(node("n0", gpu=1), pod("big", gpu=2)), Lease("system/lease", 15)
    scheduler, renewals = Scheduler(api, Settings(), lease=lease), FakeApi(cluster=api.cluster)
    tasks = [asyncio.create_task(each) for each in (scheduler.run(), lease.keep(renewals, lambda: True, lambda: True))]
    await asyncio.sleep(5)
    assert scheduler._cache.engine._memory
    renewals.fail("update", "lease", 503)
    await asyncio.sleep(20)
    api.cluster.put(node("n1", gpu=2))
    await asyncio.sleep(1)
    assert (lease.term, scheduler._cache.engine._memory) == (0, None)
    renewals.heal()
    await asyncio.sleep(20)
    assert api.cluster.bound() == {"big": "n1"}
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)


@pytest.mark.parametrize(("released_at", "lists"), [(0, 1), (0.5, 2)])
@on_virtual_time
async def test_the_pods_are_listed_again_only_if_another_has_led_since_their_list_began(released_at, lists):
    api, lease, listed = FakeApi(node("n0"), pod("p")), Lease("system/lease", 15), []
    api.cluster.write_lease({"metadata": {}, "spec": {"holderIdentity": "another" if released_at else ""}})
    get = api.get

    async def slow_get(path, query=None):
        listed.extend([path] * (path == "/api/v1/pods"))
        await asyncio.sleep({"/api/v1/namespaces": 0.1, "/api/v1/pods": 1}.get(path, 0))
        return await get(path, query)

    api.get = slow_get
    async with scheduling(api, lease) as scheduler:
        keeping = asyncio.create_task(lease.keep(FakeApi(cluster=api.cluster), scheduler.is_ready, scheduler.is_alive))
        await asyncio.sleep(released_at)
        if released_at:
            api.cluster.write_lease(api.cluster.lease | {"spec": {"holderIdentity": ""}})
        await asyncio.sleep(5)
    keeping.cancel()
    await asyncio.wait([keeping])
    assert (len(listed), api.cluster.bound()) == (lists, {"p": "n0"})
