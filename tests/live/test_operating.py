"""What an operator on call sees and turns."""

import asyncio
import re
import threading
from contextlib import suppress

from gangline.engine.api import Engine
from gangline.live.api import connect
from gangline.live.credentials import CredentialSource
from gangline.live.scheduler import Scheduler
from gangline.model.settings import Settings
from tests.support.builders import GPU, gang, node, nodes, pod, pods, queue, stamp
from tests.support.chart import CHART
from tests.support.live import PODS, QUEUES, eventually

LISTEN = "--listen=127.0.0.1:0"


def test_settings_are_reloaded_and_a_bad_file_changes_nothing(cluster, run, tmp_path):
    settings = tmp_path / "settings.yaml"
    settings.write_text("pauseEvictions: true")
    cluster.create(node("n0", gpu=1), pod("low", gpu=1, on="n0"), pod("high", gpu=1, priority=9))
    scheduler = run(LISTEN, f"--config={settings}")
    eventually(lambda: cluster.condition("high").get("reason") == "Unschedulable")
    settings.write_text("")
    eventually(lambda: "it is empty" in scheduler.log)
    settings.write_text("pauseEvictions: false\n" + "#" * 2**20)
    eventually(lambda: "the limit for settings" in scheduler.log)
    settings.write_text("pauseEviction: false")
    eventually(lambda: "unknown field `pauseEviction`" in scheduler.log)
    assert scheduler.metric("settings_valid") == 0
    assert (scheduler.metric("evictions_paused"), cluster.running()) == (1, {"low"})
    settings.write_text("pauseEvictions: false")
    eventually(lambda: cluster.running() == {"high"})
    assert scheduler.metric("settings_valid") == 1


def test_the_cap_counts_what_earlier_passes_evicted(cluster, run, tmp_path):
    (tmp_path / "settings").write_text("maxEvictionsPerMinute: 3")
    cluster.create(node("n0", gpu=4), pods("low", 4, gpu=1, on="n0"), pod("a", gpu=2, priority=9))
    scheduler = run(LISTEN, f"--config={tmp_path / 'settings'}")
    eventually(lambda: "a" in cluster.running())
    cluster.create(pod("b", gpu=2, priority=9))
    assert "maxEvictionsPerMinute allows no more" in eventually(lambda: cluster.condition("b"))["message"]
    eventually(lambda: scheduler.metric('evictions_total{queue="default",reason="Preempted"}') == 2)


def test_kubectl_and_the_metrics_show_how_queues_stand(cluster, run):
    queues = [
        queue("lab", 8),
        queue("a", 6, parent="lab"),
        queue("b", 2, parent="lab", suspend=True),
        queue("x", parent="y"),
    ]
    cluster.create(
        node("n0", gpu=8), queues, pods("a", 9, gpu=1, queue="a"), pod("b", gpu=1, queue="b"), pod("c", queue="typo")
    )
    scheduler = run(LISTEN)

    def status(name):
        return cluster.get(f"{QUEUES}/{name}").get("status", {})

    eventually(lambda: (status("lab").get("use"), status("lab").get("waitingPods")) == ({GPU: "8"}, 2))
    header, *rows = (line.split()[:-1] for line in cluster.kubectl("get", "queues").splitlines())
    assert header == ["NAME", "PARENT", "STATE", "QUOTA", "SHARE", "USE", "WAITING"]
    assert ["lab", "Open", f"{GPU}=8", f"{GPU}=8", f"{GPU}=8", "2"] in rows
    assert eventually(lambda: status("b"))["state"] == "Suspended"
    assert eventually(lambda: status("x"))["problems"] == ["queue x has the parent y, which does not exist"]
    figures = [scheduler.metric(f'queue_{name}{{queue="a",resource="{GPU}"}}') for name in ("quota", "use", "demand")]
    assert figures == [6, 8, 9]
    assert scheduler.metric('waiting_pods{queue="(unknown)",reason="QueueNotFound"}') == 1
    eventually(lambda: scheduler.metric('wait_seconds_count{queue="a"}') == 8)

    # Work is lost in whole seconds.
    eventually(lambda: scheduler.metric('gpu_seconds_total{queue="a"}') >= 16)
    cluster.patch(f"{QUEUES}/b", [{"op": "replace", "path": "/spec/suspend", "value": False}])
    eventually(lambda: "b" in cluster.running() and scheduler.metric('lost_gpu_seconds_total{queue="a"}') > 0)


def test_a_deleted_queue_leaves_no_series_behind(cluster, run):
    cluster.create(node("n0", gpu=2), queue("gone", 1), queue("kept", 1))
    cluster.create(pod("a", gpu=1, queue="gone"), pod("b", gpu=1, queue="kept"))
    scheduler = run(LISTEN)
    eventually(lambda: scheduler.metric('gpu_seconds_total{queue="gone"}') > 0)
    eventually(lambda: scheduler.metric('wait_seconds_count{queue="gone"}') == 1)
    cluster.delete(f"{QUEUES}/gone")
    eventually(lambda: 'queue="gone"' not in scheduler.page("metrics"))
    eventually(lambda: scheduler.metric('wait_seconds_count{queue="kept"}') == 1)


def test_gpus_held_by_stalled_gangs_are_counted(cluster, run):
    cluster.create(node("n0", gpu=8), gang("broken", 2, gpu=2, on="n0"), gang("slow", 2, gpu=3, on=["gone", "gone"]))
    eventually(lambda: len(cluster.running()) == 2)
    cluster.patch(f"{PODS}/broken-0/status", {"status": {"phase": "Failed"}})
    cluster.patch(f"{PODS}/slow-0/status", {"status": {"startTime": stamp(0)}})
    scheduler = run(LISTEN)
    eventually(lambda: scheduler.metric('stalled_gpus{cause="failed",queue="default"}') == 2)
    eventually(lambda: scheduler.metric('stalled_gpus{cause="unstarted",queue="default"}') == 6)


def test_every_metric_is_documented_and_the_chart_asks_for_no_other(run):
    scheduler = run(LISTEN)
    served = set(re.findall(r"# TYPE (gangline_\w+)", scheduler.page("metrics")))
    served = {name for name in served if not name.endswith("_created")}
    assert set(re.findall(r"`(gangline_\w+)", (CHART.parents[1] / "docs/reference/metrics.md").read_text())) == served
    for file in (CHART / "monitoring").iterdir():
        assert set(re.findall(r"(gangline_\w+?)(?:_bucket|_count|_sum)?\b", file.read_text())) <= served


def test_stuck_gangs_heartbeats_and_status_churn_cost_no_write_or_line(cluster, proxy, run):
    cluster.create(nodes(2, gpu=8), *(gang(f"stuck{index}", 3, gpu=8) for index in range(5)), pod("runs"))
    scheduler = run(LISTEN)
    eventually(lambda: len(proxy.writes("/events")) == 16 and cluster.running())
    scheduler.logs("event=bound")
    writes, log = len(proxy.writes()), scheduler.log
    for beat in range(10):
        condition = {"type": "Ready", "status": "True", "lastHeartbeatTime": stamp(beat)}
        cluster.patch("/api/v1/nodes/n0/status", {"status": {"conditions": [condition]}})
        cluster.patch(f"{PODS}/runs/status", {"status": {"conditions": [{"type": "Ready", "message": str(beat)}]}})
    cluster.create(pod("small"))
    eventually(lambda: cluster.events("small") and "gang=default/small" in scheduler.log)
    assert (len(proxy.writes()) - writes, scheduler.log.removeprefix(log).count("\n")) == (2, 1)
    assert scheduler.metric("parked_gangs") == 5


def test_two_instances_split_a_cluster(cluster, run):
    cluster.create(node("a", gpu=1, pool="a"), node("b", gpu=1, pool="b"), node("c", gpu=8))
    for name in "ab":
        cluster.create(pods(name, 2, gpu=1, schedulerName=name))
        run(f"--scheduler-name={name}", f"--node-selector=pool={name}", kubeconfig=cluster.plane.kubeconfig)
    eventually(lambda: all(cluster.condition(f"{name}-1") for name in "ab"))
    eventually(lambda: cluster.bound() == {"a-0": "a", "b-0": "b"})


def test_a_dry_run_reports_where_the_real_scheduler_differs(cluster, proxy, run):
    theirs = {"schedulerName": "volcano"}
    cluster.create(
        node("n0", gpu=2), node("n1", gpu=8), node("n2", taints=["no:NoSchedule"]), pod("victim", on="n1", **theirs)
    )
    cluster.create(
        gang("half", 2, gpu=8, **theirs), *(pod(name, **theirs) for name in ("agreed", "forgotten", "tainted"))
    )
    cluster.create(pod("roomy", gpu=1, **theirs))
    scheduler = run("--dry-run", "--scheduler-name=volcano", LISTEN)
    eventually(lambda: "would bind" in scheduler.log)
    for name, where in {"agreed": "n0", "tainted": "n2", "half-0": "n1", "roomy": "n0"}.items():
        cluster.call(
            cluster.api.post(f"{PODS}/{name}/binding", {"metadata": {"name": name}, "target": {"name": where}})
        )
    mark = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
    # These two come last, so the burst of changes, in which it would pass no judgement, is over.
    eventually(lambda: "kind=in-part" in scheduler.log and "kind=would-start" in scheduler.log)
    cluster.patch(f"{PODS}/victim/status", {"status": {"conditions": [mark]}})
    eventually(lambda: "kind=would-keep" in scheduler.log)
    assert set(re.findall(r"kind=(\S+) gang=default/(\w+)", scheduler.log)) == {
        ("infeasible", "tainted"),
        ("would-wait", "half"),
        ("in-part", "half"),
        ("would-start", "forgotten"),
        ("would-keep", "victim"),
    }
    assert scheduler.metric('disagreements_total{kind="would-start"}') == 1
    assert {method for method, _, _ in proxy.requests} == {"GET"}


class InProcess:
    """A scheduler that a test can reach into, to break what no outside fault can."""

    def __init__(self, cluster, **settings):
        async def serve():
            async with connect(CredentialSource(cluster.plane.kubeconfig, None)) as api:
                self.scheduler, self._task = Scheduler(api, Settings(**settings)), asyncio.current_task()
                with suppress(asyncio.CancelledError):
                    await self.scheduler.run()

        self.scheduler, self._thread = None, threading.Thread(target=asyncio.run, args=[serve()])

    def __enter__(self):
        self._thread.start()
        eventually(lambda: self.scheduler and self.scheduler.is_ready())
        return self

    def __exit__(self, *_):
        self._task.get_loop().call_soon_threadsafe(self._task.cancel)
        self._thread.join()


def test_liveness_fails_while_a_pass_is_stalled(cluster, monkeypatch):
    schedule, released = Engine.schedule, threading.Event()
    monkeypatch.setattr(Engine, "schedule", lambda *a, **k: released.wait(30) and schedule(*a, **k))
    with InProcess(cluster, stall_after=1) as inside:
        eventually(lambda: not inside.scheduler.is_alive())
        released.set()
        eventually(inside.scheduler.is_alive)


def test_a_backlog_that_one_pass_cannot_reach_starts_in_order_and_is_all_explained(cluster, run):
    # More than a pass lets in. Each would have room alone, so none is parked at first.
    many = [pod(f"many-{index:03}", gpu=1, memory=1 + index / 1024, queue="a") for index in range(520)]
    cluster.create(node("n0", gpu=2), queue("a", 2), queue("b", 0), many, pod("tiny", cpu=1, queue="b"))
    scheduler = run(LISTEN)
    eventually(lambda: len(cluster.bound()) == 3)
    eventually(lambda: re.search(r"gang=default/many-519 reason=Unschedulable", scheduler.log))
    eventually(lambda: scheduler.metric("unreached_gangs") == 0)
    assert sorted(cluster.bound()) == ["many-000", "many-001", "tiny"]
