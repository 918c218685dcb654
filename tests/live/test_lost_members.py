"""The moment between a member's deletion and its replacement, as it was seen under the real operators."""

from asyncio import sleep

from gangline.live.deleted_pods import DeletionTimes
from gangline.model.cluster import DeletedPod
from tests.support.builders import nodes, pod, queue
from tests.support.live import path_of
from tests.support.operators import job, job_pods
from tests.support.planning import engine_of
from tests.support.virtual import FakeApi, on_virtual_time, scheduling


def elastic_job():
    members = [job_pods("j", 1, first=index, on=f"n{index}")[0] for index in range(2)]
    owner = job("j", 2, notes={"gangline.dev/min-members": "1"})
    return FakeApi(nodes(2, gpu=1), owner, members, pod("filler", gpu=1, age=5000))


@on_virtual_time
async def test_an_elastic_member_that_is_gone_leaves_its_node_to_a_replacement_of_the_same_name():
    async with scheduling(api := elastic_job()):
        await sleep(1)
        api.remove_pod("j-1")
        await sleep(20)
        api.cluster.put(job_pods("j", 1, first=1, age=-21))
        await sleep(5)
    assert api.cluster.bound() == {"j-0": "n0", "j-1": "n1"}


@on_virtual_time
async def test_with_no_replacement_the_node_is_given_away_after_the_repair_timeout():
    async with scheduling(api := elastic_job(), repair_timeout=60):
        await sleep(1)
        api.remove_pod("j-1")
        await sleep(100)
    assert [round(time) for time in api.times("bind", "filler")] == [1 + 10 + 60]  # with the Job's backoff


@on_virtual_time
async def test_a_gang_that_we_evict_no_longer_holds_the_node_of_a_member_that_it_had_lost():
    async with scheduling(api := elastic_job()):
        await sleep(1)
        api.remove_pod("j-1")
        api.cluster.put(pod("high", gpu=1, priority=9, nodeSelector={"kubernetes.io/hostname": "n0"}))
        await sleep(5)
    assert api.cluster.bound() == {"high": "n0", "filler": "n1"}


@on_virtual_time
async def test_the_members_of_a_job_that_is_deleted_are_forgotten_with_it():
    def remembered():
        return sorted(each.key for each in scheduler._cache.engine.objects() if isinstance(each, DeletedPod))

    owner = job("j", 2, notes={"gangline.dev/min-members": "2"})
    api = FakeApi(nodes(2, gpu=1), owner, [job_pods("j", 1, first=index, on=f"n{index}")[0] for index in range(2)])
    async with scheduling(api) as scheduler:
        await sleep(1)
        api.remove_pod("j-1")
        await sleep(1)
        assert remembered() == ["default/j-1"]
        api.cluster.remove(path_of(owner))
        await sleep(1)
        api.remove_pod("j-0")
        await sleep(1)
        assert remembered() == []


def test_a_deleted_member_is_forgotten_an_hour_after_the_longest_repair_timeout():
    times, engine = DeletionTimes(), engine_of(queue("slow", repairTimeout="2h"))
    for key, time in [("again", 0), ("once", 10), ("again", 20)]:
        times.add(key, time)
    assert [times.take_lapsed(3 * 3600 + past, engine) for past in (5, 15, 25, 35)] == [[], ["once"], ["again"], []]
