"""Learnt runtimes and recent use, as `run` keeps them in the cluster."""

import asyncio

import pytest

from gangline.formats.kubernetes.kinds import USAGE_SUMMARY
from gangline.live import clock
from gangline.model.settings import Settings
from tests.support.builders import gang, node, pod, queue, stamp
from tests.support.live import PODS, eventually, gangline
from tests.support.virtual import FakeApi, on_virtual_time, scheduling


def test_what_is_learnt_outlives_a_restart_and_travels_in_a_snapshot(cluster, run, tmp_path):
    def learnt():
        return {
            (x.get("user"), x.get("gpus"))
            for each in cluster.get(USAGE_SUMMARY.path)["items"]
            for x in each["spec"].get("runtimes", ())
        }

    def run_and_end(user, gpus):
        cluster.create(pod(user, gpu=gpus, notes={"user": user}))
        eventually(lambda: cluster.events(user) and user in cluster.running())
        cluster.delete(f"{PODS}/{user}", gracePeriodSeconds=0)
        eventually(lambda: (user, gpus) in learnt())

    cluster.create(node("n0", gpu=2), queue("default"))
    scheduler = run()
    run_and_end("ada", 2)
    scheduler.stop()
    run()
    run_and_end("bo", 1)
    assert learnt() == {("ada", 2), ("ada", None), ("bo", 1), ("bo", None), (None, None)}
    gangline("snapshot", tmp_path / "now.json", "--kubeconfig", cluster.plane.kubeconfig)
    assert '"recentUse"' in (tmp_path / "now.json").read_text()


class Summarised(FakeApi):
    """It keeps each summary that is posted. A deleted pod has 30 seconds, of which it takes those in `stops_in`."""

    def __init__(self, *manifests, stops_in=None):
        super().__init__(*manifests)
        self.summaries, self._stops_in = [], stops_in or {}

    async def post(self, path, body, dry_run=False):
        self.summaries.extend([body["spec"]] if path == USAGE_SUMMARY.path else [])
        return await super().post(path, body, dry_run)

    async def delete(self, path, body):
        if "dryRun" in body or not (seconds := self._stops_in.get(path.rpartition("/")[2])):
            return await super().delete(path, body)
        manifest = self.cluster.objects[path]
        manifest["metadata"] |= {"deletionTimestamp": stamp(round(clock.monotonic()) + 30)}
        self.cluster.put(manifest)
        asyncio.get_running_loop().call_later(seconds, self.cluster.remove, path)
        return b"{}"

    def added(self):
        """The GPU-seconds that each write added, and whether it learnt a runtime."""
        return [([x["gpuSeconds"] for x in each["recentUse"]], bool(each.get("runtimes"))) for each in self.summaries]


def victim_and_preemptor():
    return node("n0", gpu=4), gang("low", 2, gpu=2, on="n0", age=1000), pod("high", gpu=4, priority=5)


@pytest.mark.parametrize(
    ("stops_in", "ran"),
    [({}, 1000), ({"low-0": 5, "low-1": 20}, 1020), ({"low-1": 900}, 1030)],
    ids=["at once", "one by one", "stuck"],
)
@on_virtual_time
async def test_an_evicted_gang_is_recent_use_once_and_until_it_has_stopped_and_gives_no_guess(stops_in, ran):
    api = Summarised(*victim_and_preemptor(), stops_in=stops_in)
    async with scheduling(api):
        await asyncio.sleep(100)
    assert api.added() == [([pytest.approx(4 * ran, abs=4)], False)]


@on_virtual_time
async def test_an_eviction_that_is_refused_ends_no_run():
    api = Summarised(*victim_and_preemptor())
    api.fail("try delete", "low-0", 403)
    async with scheduling(api):
        await asyncio.sleep(100)
        api.remove_pod("high")
        await asyncio.sleep(100)
        assert (len(api.times("try delete")) > 0, api.added()) == (True, [])
        api.remove_pod("low-0")
        api.remove_pod("low-1")
        await asyncio.sleep(10)
    assert api.added() == [([4 * 1200], True)]


@on_virtual_time
async def test_an_evicted_gang_counts_after_the_engine_has_been_built_anew():
    api = Summarised(node("n0", gpu=4))
    async with scheduling(api) as scheduler:
        await asyncio.sleep(1)
        scheduler._apply(Settings())  # as when the settings file changes
        api.cluster.put(*victim_and_preemptor())
        await asyncio.sleep(100)
    assert api.added() == [([pytest.approx(4000, abs=8)], False)]
