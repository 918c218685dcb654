"""Evictions on a real API server, and the mishaps that must cost no further victim."""

import asyncio
import json
import subprocess
from types import SimpleNamespace

import pytest

from gangline.formats.kubernetes.kinds import QUEUE
from gangline.live.outbox.evictor import waves
from gangline.sandbox.control_plane import control_plane
from tests.support.builders import apart, gang, node, nodes, pod, pods, queue
from tests.support.definitions import until_served
from tests.support.live import PODS, Scheduler, driving, eventually, gangline
from tests.support.planning import read
from tests.support.proxy import refusal


def deletes(proxy):
    """The pods that gangline has really asked to delete, in order."""
    return [
        path.rsplit("/", 1)[1] for method, path, body in proxy.requests if method == "DELETE" and "dryRun" not in body
    ]


def marked(cluster):
    conditions = {name: pod["status"].get("conditions", []) for name, pod in cluster.pods().items()}
    return {
        name
        for name, all_ in conditions.items()
        if any(c["type"] == "DisruptionTarget" and c["status"] == "True" for c in all_)
    }


def hold(proxy, matches):
    """Matching requests hang. Returns those seen, and a coroutine function that lets them go."""
    gate, seen = asyncio.Event(), []

    async def intercept(request, forward):
        if matches(request, await request.text()):
            seen.append(request.path)
            await gate.wait()
        return await forward()

    async def release():
        gate.set()

    proxy.intercept = intercept
    return seen, release


def is_dry_run(request, body):
    return request.method == "DELETE" and "dryRun" in body


@pytest.fixture
def three_full_nodes(cluster):
    """The gang needs two of them, and the youngest victims are low-0 and low-1 by name."""
    cluster.create(nodes(3, gpu=1), pods("low", 3, gpu=1, on=["n0", "n1", "n2"]))
    eventually(lambda: len(cluster.running()) == 3)
    cluster.create(gang("g", 2, gpu=1, priority=10))


def test_only_a_big_eviction_deletes_several_gangs_at_once_and_it_splits_none():
    def sizes(*victims):
        return [sum(map(len, wave)) for wave in waves([SimpleNamespace(pod=read(victim)) for victim in victims])]

    assert sizes(*pods("a", 2), *gang("g", 5), pod("b")) == [1, 1, 5, 1]
    assert sizes(*pods("a", 2), *gang("g", 5), *pods("b", 294)) == [2, 5, *[3] * 98]


def test_a_gang_of_eight_starts_with_exactly_eight_evictions(cluster, proxy, run):
    kind = {"labels": {"kind": "train"}}
    cluster.create(nodes(10, gpu=8), pods("low", 10, gpu=1, on=[f"n{index}" for index in range(10)], **kind))
    uids = {name: pod["metadata"]["uid"] for name, pod in cluster.pods().items()}
    cluster.create(gang("g", 8, gpu=1, priority=10, affinity=apart(kind="train"), **kind))
    run()
    eventually(lambda: sum(name.startswith("g-") for name in cluster.running()) == 8)
    assert len(deletes(proxy)) == len(set(deletes(proxy))) == 8
    assert len(set(cluster.bound().values())) == len(cluster.pods()) == 10

    steps = [
        "nominate" if "nominatedNodeName" in str(body) else "mark" if "DisruptionTarget" in str(body) else "delete"
        for method, _, body in proxy.requests
        if method == "DELETE" or any(word in str(body) for word in ("nominatedNodeName", "DisruptionTarget"))
    ]
    assert steps == sorted(steps, key=["nominate", "mark", "delete"].index)
    for method, path, body in proxy.requests:
        assert method != "DELETE" or body["preconditions"]["uid"] == uids[path.rsplit("/", 1)[1]]

    victim = deletes(proxy)[0]
    assert (
        f"default/{victim}"
        in eventually(lambda: [e["note"] for e in cluster.events("g-0") if e["reason"] == "Evicting"])[0]
    )
    (event,) = eventually(lambda: cluster.events_of(uids[victim]))
    assert (event["reason"], event["related"]["name"][:2]) == ("Preempted", "g-")
    assert "for gang default/g" in event["note"]


def test_a_queue_reclaims_from_a_job_whose_pods_come_back(cluster, proxy, run, request):
    cluster.create(nodes(2, gpu=8), queue("default", 0), queue("owner", 8))
    scheduler = run()
    job = (request.config.rootpath / "examples" / "job.yaml").read_text()
    cluster.kubectl("apply", "-f", "-", stdin=job.replace('min-members: "4"', 'min-members: "2"'))
    eventually(lambda: len(cluster.running()) == 4)
    cluster.create(pod("mine", gpu=8, queue="owner"))
    eventually(lambda: "mine" in cluster.running() and len(cluster.pods()) == 5)
    eventually(lambda: scheduler.log.count("reason=Unschedulable"))
    assert (len(deletes(proxy)), len(cluster.running())) == (2, 3)


@pytest.mark.usefixtures("three_full_nodes")
@pytest.mark.parametrize(("code", "dry_runs_too"), [(500, True), (403, False)])
def test_a_failed_delete_is_repeated(cluster, proxy, run, code, dry_runs_too):
    failures = [code, code]

    async def fail(request, forward):
        is_hit = request.method == "DELETE" and (dry_runs_too or "dryRun" not in await request.text())
        return refusal(failures.pop(), "not now") if is_hit and failures else await forward()

    proxy.intercept = fail
    run()
    eventually(lambda: {"g-0", "g-1"} <= cluster.running())
    assert (len(set(deletes(proxy))), len(cluster.pods())) == (2, 3)


@pytest.mark.usefixtures("three_full_nodes")
def test_nobody_dies_for_a_plan_whose_other_victims_cannot_be_deleted(cluster, proxy, run):
    async def deny(request, forward):
        is_denied = request.method == "DELETE" and not request.path.endswith("low-0")
        return refusal(403, "the policy says no") if is_denied else await forward()

    proxy.intercept = deny
    scheduler = run()
    eventually(lambda: "reason=Unschedulable" in scheduler.log and not marked(cluster))
    assert (deletes(proxy), len(cluster.running())) == ([], 3)
    assert "the policy says no" in scheduler.log
    proxy.intercept = None
    eventually(lambda: {"g-0", "g-1"} <= cluster.running())


@pytest.mark.usefixtures("three_full_nodes")
def test_a_victim_that_finishes_first_is_not_replaced_by_another(cluster, proxy, run):
    seen, release = hold(proxy, is_dry_run)
    run()
    eventually(lambda: len(seen) == 2)
    first, second = sorted(marked(cluster))
    cluster.patch(f"{PODS}/{first}/status", {"status": {"phase": "Succeeded"}})
    cluster.create(pod("witness", gpu=99))
    eventually(lambda: cluster.condition("witness"))
    cluster.call(release())
    eventually(lambda: {"g-0", "g-1"} <= cluster.running())
    assert deletes(proxy) == [second]


@pytest.mark.usefixtures("three_full_nodes")
def test_nobody_is_evicted_for_a_preemptor_that_is_deleted_meanwhile(cluster, proxy, run):
    seen, release = hold(proxy, is_dry_run)
    run()
    eventually(lambda: len(seen) == 2)
    cluster.delete(f"{PODS}/g-0")
    cluster.create(pod("witness", gpu=99))
    eventually(lambda: cluster.condition("witness"))
    cluster.call(release())
    eventually(lambda: not marked(cluster))
    assert (deletes(proxy), len(cluster.running())) == ([], 3)


@pytest.mark.parametrize("victims", ["lone", "a gang"])
def test_a_restart_in_mid_eviction_finishes_what_was_begun(cluster, proxy, run, victims):
    make = pods if victims == "lone" else gang
    cluster.create(nodes(4, gpu=1), make("low", 2, gpu=1, on=["n0", "n1"]), gang("g", 2, gpu=1, priority=10))
    cluster.create(pods("other", 2, gpu=1, on=["n2", "n3"], priority=5))

    async def lose_one(request, forward):
        is_lost = request.path.endswith("low-1") and "dryRun" not in await request.text()
        return refusal(503, "lost") if is_lost else await forward()

    proxy.intercept = lose_one
    scheduler = run()
    eventually(lambda: "low-0" not in cluster.pods())
    scheduler.process.kill()
    scheduler.process.wait()
    proxy.intercept = None
    cluster.create(pod("thief", gpu=1))
    run()
    eventually(lambda: cluster.running() == {"g-0", "g-1", "other-0", "other-1"})
    assert set(deletes(proxy)) == {"low-0", "low-1"}


def test_a_gang_that_cannot_be_mended_lets_go(cluster, run):
    cluster.create(node("n0", gpu=1), queue("q", repairTimeout="2s"), gang("g", 2, gpu=1, on=["n0", None], queue="q"))
    scheduler = run()
    eventually(lambda: "g-0" not in cluster.pods())
    eventually(lambda: "reason=GangIncomplete" in scheduler.log)


def test_gangs_that_keep_evicting_each_other_are_stopped(cluster, proxy, run):
    cluster.create(node("n0", gpu=1), pod("a", gpu=1))
    scheduler = run()
    for priority, name in enumerate("baba", 1):  # each comes back more important than the other
        eventually(lambda name=name: len(cluster.running()) == 1 and name not in cluster.pods())
        cluster.create(pod(name, gpu=1, priority=priority))
    eventually(lambda: cluster.running() == {"a"} and "b" not in cluster.pods())
    cluster.create(pod("b", gpu=1, priority=5))
    eventually(lambda: cluster.condition("b").get("reason") == "Unschedulable")
    assert deletes(proxy) == ["a", "b", "a", "b"]
    scheduler.logs('level=error event="EVICTION LOOP"')


@pytest.mark.usefixtures("three_full_nodes")
def test_a_dry_run_evicts_nobody(proxy, run):
    scheduler = run("--dry-run")
    eventually(lambda: '"would evict" pods=2' in scheduler.log)
    assert "gpu_hours_lost=" in scheduler.log
    assert (scheduler.stop(), proxy.writes()) == (0, [])


@pytest.mark.parametrize(
    "spec",
    [
        {"quota": {"cpu": "lots"}},
        {"limit": {"cpu": -1}},
        {"weight": -1},
        {"minRuntime": "5 min"},
        {"parent": "q"},
        {"qouta": {}},
    ],
)
def test_the_schema_refuses_a_bad_queue(cluster, spec):
    with pytest.raises(subprocess.CalledProcessError):
        cluster.kubectl("create", "-f", "-", stdin=json.dumps(queue("q") | {"spec": spec}))


def test_run_works_without_the_queue_kind_and_notices_when_it_comes(tmp_path):
    with control_plane(controllers=False) as plane, driving(plane) as cluster:
        cluster.create(node("n0"), pod("plain"), pod("queued", queue="q"))
        scheduler = Scheduler(plane.kubeconfig, tmp_path / "log")
        try:
            eventually(lambda: cluster.bound() and cluster.condition("queued").get("reason") == "QueueNotFound")
            cluster.kubectl("apply", "-f", "-", stdin=gangline("crd").stdout)
            until_served(cluster, QUEUE)
            cluster.create(queue("q"))
            eventually(lambda: len(cluster.bound()) == 2)
        finally:
            assert scheduler.stop() == 0
        assert "level=warning" not in scheduler.log


@pytest.mark.usefixtures("three_full_nodes")
def test_marks_that_a_crash_left_behind_are_withdrawn(cluster, proxy, run):
    seen, release = hold(proxy, is_dry_run)
    scheduler = run()
    eventually(lambda: len(seen) == 2)
    scheduler.process.kill()
    scheduler.process.wait()
    cluster.call(release())
    cluster.delete(f"{PODS}/g-0")
    assert len(marked(cluster)) == 2
    run()
    eventually(lambda: not marked(cluster))
    assert deletes(proxy) == []


@pytest.mark.usefixtures("three_full_nodes")
def test_a_preemptor_that_must_move_does_not_get_two_sets_of_victims(cluster, proxy, run):
    seen, release = hold(proxy, is_dry_run)
    run()
    eventually(lambda: len(seen) == 2)
    first = min(marked(cluster))
    cluster.patch(f"/api/v1/nodes/{cluster.bound()[first]}", {"spec": {"unschedulable": True}})
    eventually(lambda: len(marked(cluster)) == 3)
    cluster.call(release())
    eventually(lambda: cluster.running() == {first, "g-0", "g-1"})
    assert len(deletes(proxy)) == 2


def test_the_schema_takes_patience_and_a_grace_period_in_days(cluster):
    manifest = queue("q", patience="1d12h", maxGracePeriod="1d", minRuntime="2d")
    cluster.kubectl("create", "-f", "-", stdin=json.dumps(manifest))
    assert json.loads(cluster.kubectl("get", "queue", "q", "-o", "json"))["spec"].items() >= manifest["spec"].items()
