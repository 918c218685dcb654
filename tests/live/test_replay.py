"""Snapshots of a real API server, and trying things out on one."""

import asyncio
import errno
import json
import re
import resource
import threading
from queue import SimpleQueue
from random import Random

from gangline.cli import inputs
from gangline.engine.api import Engine
from gangline.formats.kubernetes.kinds import CLAIM
from gangline.live import clock, recorder
from gangline.live.cache import Cache, SchedulingStatus
from gangline.live.informers import Informer
from gangline.model.plans import Feedback
from gangline.model.reasons import WaitingForGroup
from gangline.model.settings import Settings
from gangline.model.volumes import Volume
from tests.support.builders import NOW, flatten, gang, kind_of, nodes, pod, pods, queue
from tests.support.live import eventually, gangline
from tests.support.replay import custom, template
from tests.support.storage import claim, volume


def plan(*flags):
    done = gangline("plan", "-o", "json", *flags)
    assert done.returncode == 0, done.stderr
    return {key: value for key, value in json.loads(done.stdout).items() if key != "stats"}


def test_a_snapshot_has_the_live_plan_and_nothing_writes(cluster, proxy, tmp_path):
    cluster.create(nodes(2, gpu=2), queue("a", 2), pods("low", 3, gpu=1, on=["n0", "n0", "n1"]))
    eventually(lambda: len(cluster.running()) == 3)
    cluster.create(gang("g", 2, gpu=1, queue="a"))
    live, saved, job = f"--kubeconfig={proxy.kubeconfig}", tmp_path / "s.json", tmp_path / "job.json"
    assert gangline("snapshot", saved, live).returncode == 0
    captured = json.loads(saved.read_text())["capturedAt"]  # what an eviction loses grows with the time
    assert plan("-f", saved) == plan(live, "--now", captured)
    assert len(plan("-f", saved)["evictions"]) == 1
    job.write_text(json.dumps(custom("batch/v1", "Job", "j", template=template(pod("x", cpu=1)))))
    assert [bind["pod"] for bind in plan(live, "--with", job)["binds"]] == ["default/j-0"]
    for command in ("explain", "queues", "diff"):
        assert gangline(command, live, "--with", job).returncode == 0
    assert {method for method, _, _ in proxy.requests} == {"GET"}


def test_each_eviction_can_be_replayed(cluster, proxy, run, tmp_path):
    folder, saved_at_deletes = tmp_path / "snapshots", []

    async def intercept(request, forward):
        if request.method == "DELETE" and "dryRun" not in await request.text():
            saved_at_deletes.append(max(folder.glob("eviction-*")))
        return await forward()

    folder.mkdir()
    (folder / "notes.json.gz").write_text("not gangline's")
    proxy.intercept = intercept
    cluster.create(nodes(3, gpu=1), pods("low", 3, gpu=1, on=["n0", "n1", "n2"]))
    eventually(lambda: len(cluster.running()) == 3)
    scheduler = run("--snapshots", folder, "--keep-snapshots", "2")
    for name in "abc":
        before = cluster.running()
        cluster.create(pod(name, gpu=1, priority=10))
        eventually(lambda name=name: name in cluster.running())
        line = rf'event="saved a snapshot" file=(\S+) takers=default/{name}'
        path = eventually(lambda line=line: re.search(line, scheduler.log))[1]
        replayed = [(each["pod"], each["for"]) for each in plan("-f", path)["evictions"]]
        assert replayed == [(f"default/{victim}", f"default/{name}") for victim in before - cluster.running()]
        assert str(saved_at_deletes[-1]) == path
    assert sorted(folder.iterdir()) == [*saved_at_deletes[1:], folder / "notes.json.gz"]


def test_an_eviction_goes_ahead_when_its_snapshot_cannot_be_saved(cluster, run, tmp_path):
    cluster.create(nodes(1, gpu=1), pod("low", gpu=1, on="n0"))
    scheduler = run("--snapshots", tmp_path / "gone")
    eventually(lambda: "event=scheduling" in scheduler.log)
    (tmp_path / "gone").rmdir()
    cluster.create(pod("high", gpu=1, priority=10))
    eventually(lambda: cluster.running() == {"high"})
    assert "cannot save a snapshot" in scheduler.log


def test_a_write_that_fails_halfway_leaves_nothing_and_stops_nothing(cluster, run, tmp_path):
    """The kernel's limit on a file's size stands in for a full disk. The log fits in it, and these labels do not."""
    noise = {f"noise-{index}": Random(index).randbytes(30).hex() for index in range(1500)}
    cluster.create(nodes(1, gpu=1, **noise), pod("low", gpu=1, on="n0"))
    scheduler = run("--snapshots", tmp_path / "full")
    eventually(lambda: "event=scheduling" in scheduler.log)
    resource.prlimit(scheduler.process.pid, resource.RLIMIT_FSIZE, (2**15, 2**15))
    for priority, name in enumerate(("high", "higher"), 1):
        cluster.create(pod(name, gpu=1, priority=10 * priority))
        eventually(lambda name=name: cluster.running() == {name})
    assert (scheduler.log.count("cannot save a snapshot"), list((tmp_path / "full").iterdir())) == (2, [])


def cached(*manifests):
    cache = Cache(Engine(Settings()), {})
    for manifest in flatten(*manifests):
        Informer(kind_of(manifest), cache).put(json.dumps(manifest).encode())
    return cache


async def record(cache, folder):
    await recorder.Recorder(folder, 1).capture(cache, NOW, Feedback(), cache.engine.schedule(NOW))()


def test_unfinished_writes_are_in_the_snapshot(tmp_path, monkeypatch):
    monkeypatch.setattr(clock, "now", lambda: NOW - 0.25)
    waiting = pod("assumed"), pod("nominee"), pod("cleared", nominated="n0", nominated_by="gangline"), pod("set-back")
    cache = cached(nodes(2), pod("victim", on="n0"), *waiting, claim("c"), volume("v"), pod("odd", gpu="much"))
    cache.assume(cache.waiting["default/assumed"], "n1")
    cache.want(cache.waiting["default/nominee"], SchedulingStatus(nominated="n0"))
    cache.want(cache.waiting["default/cleared"], SchedulingStatus())
    cache.waiting["default/set-back"].refused_on = ("n0",)
    cache.block(cache.waiting["default/set-back"], WaitingForGroup())
    cache.assume_deleted(cache.engine.pods["default/victim"])
    cache.assume_fields((CLAIM.model, "default/c"), {"selected_node": "n1"})
    cache.assume_fields((Volume, "v"), {"claim": "default/c"})
    asyncio.run(record(cache, tmp_path))
    engine, heading, *_ = inputs.read(inputs.Source([str(next(tmp_path.iterdir()))], None, None), {})
    read_back, held = ({(type(item), item.key): item for item in each.objects()} for each in (engine, cache.engine))
    assert read_back.keys() == held.keys()
    assert [key for (_, key), item in read_back.items() if item != held[_, key]] == ["default/odd"]
    assert (engine.pods["default/odd"].blocker.code, heading.memory.binding) == ("Invalid", ["default/assumed"])


def test_on_a_full_disk_the_oldest_makes_room(tmp_path, monkeypatch):
    def save_if_there_is_room(path, chunks):
        if any(tmp_path.iterdir()):
            raise OSError(errno.ENOSPC, "No space left on device")
        path.write_bytes(b"".join(chunks))

    (tmp_path / "eviction-20200101T000000.000000Z.json.gz").touch()
    monkeypatch.setattr(recorder, "save", save_if_there_is_room)
    asyncio.run(record(cached(nodes(1)), tmp_path))
    assert [path.name for path in tmp_path.iterdir()] == ["eviction-20260601T120000.000000Z.json.gz"]


def test_a_disk_that_hangs_holds_an_eviction_only_briefly(tmp_path, monkeypatch, capfd):
    is_back, saves = threading.Event(), SimpleQueue()
    monkeypatch.setattr(recorder, "save", lambda *_: saves.put(is_back.wait(60)))
    monkeypatch.setattr(recorder, "_PATIENCE_SECONDS", 0.05)
    asyncio.run(record(cached(nodes(1)), tmp_path))
    assert "evicting before the snapshot is saved" in capfd.readouterr().err
    is_back.set()
    assert saves.get(timeout=60)  # it still hung when the eviction went ahead
