"""An eviction costs a job nothing. Jobs have their real controller here; for operators, the tests play its part.

What they hold us to was seen under the operators' versions that docs/internals/operators.md lists.
"""

import asyncio
import json
from contextlib import suppress
from itertools import count

import pytest

from gangline.engine.api import Engine
from gangline.live.api import connect
from gangline.live.cache import Cache
from gangline.live.credentials import CredentialSource
from gangline.live.errors import ApiError
from gangline.live.informers import Informers
from gangline.live.outbox.deleter import Deleter
from gangline.live.outbox.tenants import Slots
from gangline.model.plans import Eviction, EvictionReason
from gangline.model.settings import Settings
from tests.support.builders import KEY, node, pod, pods, queue
from tests.support.live import PODS, behaving, eventually, path_of
from tests.support.operators import (
    KUBEFLOW,
    custom,
    job,
    kubeflow,
    kubeflow_pods,
    leader_worker_set,
    lws_pods,
    ray_cluster,
    ray_pods,
    spark_application,
    spark_pod,
    template,
)
from tests.support.proxy import refusal

TRACKING, DETACHED, SUSPENDED = "batch.kubernetes.io/job-tracking", KEY + "detached", KEY + "suspended"
LISTED_BY = KUBEFLOW + "operator-name"


def batch_job(size, is_gang=True, notes=None, **spec):
    notes = ({KEY + "min-members": "all"} if is_gang else {}) | (notes or {})
    manifest = job("j", size, size, pods=template(notes=notes))
    return manifest | {"spec": manifest["spec"] | spec, "status": {}}


def pytorch_job(workers=1, **fields):
    return kubeflow("PyTorchJob", "j", "pytorchReplicaSpecs", fields=fields, Master=1, Worker=workers)


def pytorch_pods(workers=1, **fields):
    return [
        *kubeflow_pods("PyTorchJob", "j", "master", 1, **fields),
        *kubeflow_pods("PyTorchJob", "j", "worker", workers, **fields),
    ]


def behave(manifests, **behaviour):
    for manifest in manifests:
        manifest["metadata"]["annotations"] |= behaving(**behaviour)["annotations"]
    return manifests


def members(cluster):
    return [each for name, each in cluster.pods().items() if name.startswith("j-")]


def in_phase(cluster, phase):
    """The members in that phase that have not been deleted."""
    living = (each for each in members(cluster) if "deletionTimestamp" not in each["metadata"])
    return [each["metadata"] for each in living if each["status"]["phase"] == phase]


def counted(cluster):
    """What the Job has counted, or is about to."""
    status = cluster.get(path_of(batch_job(1)))["status"]
    counts = {key: status[key] for key in ("failed", "succeeded", "completedIndexes") if key in status}
    return counts | status.get("uncountedTerminatedPods", {}) | {c["type"]: True for c in status.get("conditions", [])}


def events_of(cluster, manifest):
    events = cluster.events_of(cluster.get(path_of(manifest))["metadata"]["uid"])
    return [event for event in events if event.get("action") == "Preempting"]


def steps(proxy):
    """The writes that follow the marks, in order."""
    return [step for request in proxy.requests if (step := step_of(*request)) not in (None, "nominate", "mark")]


def step_of(method, path, body):
    text = json.dumps(body)
    if method == "GET" or "dryRun" in path + text or "/leases" in path:
        return None
    if method == "DELETE":
        return "delete"
    if "INVALIDATING" in text:
        return "restart"
    if SUSPENDED in text:
        return "suspend" if body["metadata"]["annotations"][SUSPENDED] else "resume"
    if DETACHED in text:
        return "detach" if body["metadata"]["annotations"][DETACHED] else "reattach"
    return "nominate" if "nominatedNodeName" in text else "mark" if "DisruptionTarget" in text else None


def refuse(proxy, step):
    """Refuses that step, though not its dry run."""

    async def intercept(request, forward):
        is_hit = step_of(request.method, request.path_qs, json.loads(await request.read() or "null")) == step
        return refusal(403, "not now") if is_hit else await forward()

    proxy.intercept = intercept


def kill_after(proxy, scheduler, writes):
    """Kills the scheduler when so many of an eviction's writes have been made, before it hears of the last."""
    made, one_at_a_time = count(1), asyncio.Lock()

    async def intercept(request, forward):
        if not step_of(request.method, request.path_qs, json.loads(await request.read() or "null")):
            return await forward()
        async with one_at_a_time:
            if scheduler.process.returncode is not None:
                return refusal(503, "it was never sent")
            response = await forward()
            if next(made) == writes:
                scheduler.kill()
            return response

    proxy.intercept = intercept


@pytest.mark.parametrize(("is_gang", "exit_code"), [(False, 143), (True, 0)])
def test_a_default_job_of_eight_is_evicted_ten_times_and_counts_nothing(cluster, run, is_gang, exit_code):
    cluster.create(node("n0", gpu=8), queue("default", 0), queue("owner", 8))
    cluster.create(batch_job(8, is_gang, behaving(stop_exit_code=exit_code)["annotations"]))
    run()
    for index in range(10):
        eventually(lambda: len(in_phase(cluster, "Running")) == 8)
        cluster.create(pod(name := f"mine-{index}", gpu=8, queue="owner"))
        eventually(lambda name=name: name in cluster.running())
        eventually(lambda: len(in_phase(cluster, "Pending")) == 8)  # a backoff would double, and soon outlast this
        assert counted(cluster) == {}
        cluster.delete(f"{PODS}/{name}")
    eventually(lambda: len(events_of(cluster, batch_job(8))) == 10)
    assert {(e["reason"], e["note"][:16]) for e in events_of(cluster, batch_job(8))} == {
        ("Reclaimed", "8 pods reclaimed")
    }


@pytest.mark.parametrize(
    "spec",
    [
        {"backoffLimit": 0},
        {"completionMode": "Indexed", "backoffLimitPerIndex": 0},
        {"podFailurePolicy": {"rules": [{"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [42]}}]}},
    ],
    ids=lambda spec: [*spec][-1],
)
def test_no_policy_of_a_job_reacts_though_its_failed_pods_linger(cluster, run, spec):
    manifest = batch_job(2, **spec)
    manifest["spec"]["template"]["metadata"]["finalizers"] = ["example.com/linger"]
    cluster.create(node("n0", gpu=2), manifest)
    run()
    eventually(lambda: len(in_phase(cluster, "Running")) == 2)
    cluster.create(pod("high", gpu=2, priority=10))
    try:
        eventually(lambda: "high" in cluster.running() and len(in_phase(cluster, "Pending")) == 2)
        cluster.delete(f"{PODS}/high")
        eventually(
            lambda: cluster.get(path_of(manifest))["status"].get("ready") == 2 == len(in_phase(cluster, "Running"))
        )
        assert counted(cluster) == {}
    finally:
        cluster.delete(path_of(manifest), propagationPolicy="Orphan")
        for name in cluster.pods():
            with suppress(ApiError):  # it has just gone
                cluster.patch(f"{PODS}/{name}", {"metadata": {"finalizers": None}})


@pytest.mark.parametrize("preemptor", ["stays", "goes"])
def test_a_job_counts_nothing_after_a_kill_at_any_write(cluster, proxy, run, preemptor):
    cluster.create(node("n0", gpu=2), batch_job(2, backoffLimit=0))
    scheduler = run()

    def is_as_it_was():
        running = in_phase(cluster, "Running")
        return [(each.get("finalizers"), DETACHED in each["annotations"]) for each in running] == [
            ([TRACKING], False)
        ] * 2 and not has_marks(cluster)

    for writes in range(1, 8):  # a nomination, and for each pod a mark, a detachment and a delete
        eventually(is_as_it_was)
        scheduler = interrupted(cluster, proxy, run, scheduler, writes, preemptor)
        if preemptor == "stays":
            eventually(lambda: "high" in cluster.running())
            cluster.delete(f"{PODS}/high", gracePeriodSeconds=0)
    eventually(is_as_it_was)
    assert counted(cluster) == {}


@pytest.mark.parametrize("preemptor", ["stays", "goes"])
def test_no_job_stays_suspended_or_detached_after_a_kill_at_any_write(cluster, proxy, submit, run, preemptor):
    submit(node("n0", gpu=2), pytorch_job())
    scheduler = run()

    def operate():
        """Does what the operator would, and tells whether the job runs as it did."""
        owner, present = cluster.get(path_of(pytorch_job())), {each["metadata"]["name"] for each in members(cluster)}
        if owner["spec"].get("runPolicy", {}).get("suspend"):
            cluster.call(cluster.api.delete(f"{PODS}?labelSelector={LISTED_BY}", {}))
            return False
        submit(*(each for each in pytorch_pods() if each["metadata"]["name"] not in present))
        whole = [each for each in in_phase(cluster, "Running") if LISTED_BY in each["labels"]]
        return len(whole) == 2 and SUSPENDED not in owner["metadata"].get("annotations", {}) and not has_marks(cluster)

    for writes in range(4, 10):  # after the marks: two detachments, the suspension, two deletes and the resumption
        eventually(operate)
        scheduler = interrupted(cluster, proxy, run, scheduler, writes, preemptor)
        if preemptor == "stays":
            eventually(lambda: operate() or "high" in cluster.running())
            eventually(lambda: "high" in cluster.running())
            cluster.delete(f"{PODS}/high", gracePeriodSeconds=0)
    eventually(operate)


def interrupted(cluster, proxy, run, scheduler, writes, preemptor):
    """Begins an eviction and kills the scheduler in it. Returns its successor."""
    kill_after(proxy, scheduler, writes)
    cluster.create(pod("high", gpu=2, priority=10))
    eventually(lambda: scheduler.process.returncode is not None)
    if preemptor == "goes":
        cluster.delete(f"{PODS}/high", gracePeriodSeconds=0)
    proxy.intercept = None
    successor = run()
    eventually(lambda: "event=scheduling" in successor.log)
    return successor


def has_marks(cluster):
    conditions = (condition for each in members(cluster) for condition in each["status"].get("conditions", []))
    return any(each["type"] == "DisruptionTarget" and each["status"] == "True" for each in conditions)


@pytest.mark.parametrize(("exit_code", "expected"), [(0, {"succeeded": 1}), (1, {})])
def test_of_pods_that_end_while_detached_a_success_counts_and_a_crash_does_not(
    cluster, proxy, run, exit_code, expected
):
    cluster.create(node("n0", gpu=2), batch_job(2))
    scheduler = run()
    name = eventually(lambda: len(running := in_phase(cluster, "Running")) == 2 and running[0]["name"])
    kill_after(proxy, scheduler, 5)
    cluster.create(pod("high", gpu=2, priority=10))
    eventually(lambda: scheduler.process.returncode is not None)
    proxy.intercept = None
    cluster.delete(f"{PODS}/high")
    cluster.patch(f"{PODS}/{name}", {"metadata": behaving(run_for="0s", exit_code=exit_code)})
    eventually(lambda: name not in cluster.running())
    run()
    eventually(lambda: not any(DETACHED in each["metadata"]["annotations"] for each in members(cluster)))
    eventually(lambda: counted(cluster) == expected)


def test_a_gang_that_cannot_be_detached_whole_is_not_deleted_and_is_put_back(cluster, proxy, submit, run):
    submit(node("n0", gpu=2), pytorch_job(), *pytorch_pods(on="n0"), pod("high", gpu=2, priority=10))
    refuse(proxy, "suspend")
    scheduler = run()
    eventually(lambda: steps(proxy).count("reattach") >= 2)
    cluster.delete(f"{PODS}/high")
    eventually(lambda: [LISTED_BY in each["labels"] for each in in_phase(cluster, "Running")] == [True] * 2)
    assert "delete" not in steps(proxy)
    assert "not now" in scheduler.log


def test_a_kubeflow_job_is_hidden_suspended_and_resumed_only_when_its_pods_have_gone(cluster, proxy, submit, run):
    slow = behave(pytorch_pods(on="n0", terminationGracePeriodSeconds=3600), stop_in="1h")
    submit(node("n0", gpu=2), owner := pytorch_job(), *slow, pod("high", gpu=2, priority=10))
    run()
    eventually(lambda: events_of(cluster, owner))
    assert cluster.get(path_of(owner))["spec"]["runPolicy"] == {"suspend": True}
    assert has_marks(cluster)
    for each in members(cluster):
        assert {KUBEFLOW + "replica-type", LISTED_BY} & each["metadata"]["labels"].keys() == {KUBEFLOW + "replica-type"}
    cluster.delete(f"{PODS}/j-worker-0", gracePeriodSeconds=0)
    cluster.create(pod("witness", gpu=99))
    eventually(lambda: cluster.condition("witness"))
    assert steps(proxy) == ["detach", "detach", "suspend", "delete", "delete"]
    cluster.delete(f"{PODS}/j-master-0", gracePeriodSeconds=0)
    eventually(lambda: cluster.get(path_of(owner))["spec"]["runPolicy"] == {"suspend": False})
    assert SUSPENDED not in cluster.get(path_of(owner))["metadata"].get("annotations", {})


def test_an_elastic_worker_is_hidden_and_its_job_is_not_suspended(cluster, proxy, submit, run):
    owner = pytorch_job(3, elasticPolicy={"minReplicas": 2, "maxReplicas": 3})
    submit(node("n0", gpu=4), owner, *pytorch_pods(3, on="n0"), pod("high", gpu=1, priority=10))
    run()
    eventually(lambda: "high" in cluster.running())
    assert steps(proxy) == ["detach", "delete"]


@pytest.mark.parametrize("switches", [[False], [False, True]])
def test_what_kueue_has_done_to_a_suspended_job_stands(cluster, submit, run, switches):
    slow = behave(pytorch_pods(on="n0", terminationGracePeriodSeconds=3600), stop_in="1h")
    submit(node("n0", gpu=2), owner := pytorch_job(), *slow, pod("high", gpu=2, priority=10))
    scheduler = run()
    eventually(lambda: events_of(cluster, owner))
    scheduler.kill()
    for is_suspended in switches:
        cluster.patch(path_of(owner), {"spec": {"runPolicy": {"suspend": is_suspended}}}, manager="kueue")
    if switches[-1]:
        cluster.delete(f"{PODS}?labelSelector={KUBEFLOW}job-name", gracePeriodSeconds=0)
    run()
    eventually(lambda: SUSPENDED not in cluster.get(path_of(owner))["metadata"].get("annotations", {}))
    assert cluster.get(path_of(owner))["spec"]["runPolicy"] == {"suspend": switches[-1]}


def test_only_the_release_that_suspended_a_job_resumes_it_and_only_its_rows_fields(cluster, submit, run):
    def suspended(name, scheduler):
        noted = json.dumps({"scheduler": scheduler, "fields": ["spec.runPolicy.suspend", "spec.other"]})
        spec = {"runPolicy": {"suspend": True}, "other": True}
        return custom("kubeflow.org/v1", "PyTorchJob", name, spec, notes={SUSPENDED: noted})

    submit(theirs := suspended("theirs", "second"), ours := suspended("ours", "gangline"))
    run()
    eventually(lambda: cluster.get(path_of(ours))["spec"] == {"runPolicy": {"suspend": False}, "other": True})
    assert cluster.get(path_of(theirs))["spec"] == theirs["spec"]


def ray_job(**spec):
    spec |= {"rayClusterSpec": ray_cluster("j", replicas=2, minReplicas=2)["spec"]}
    return custom("ray.io/v1", "RayJob", "job", spec, status={"rayClusterName": "j", "jobDeploymentStatus": "Running"})


def test_a_ray_job_is_suspended_until_its_operator_notices(cluster, proxy, submit, run):
    submit(node("n0", gpu=2), owner := ray_job(), *ray_pods("j", 2, on="n0"), pod("high", gpu=2, priority=10))

    def switches():
        spec = cluster.get(path_of(owner))["spec"]
        return spec.get("suspend"), spec.get("shutdownAfterJobFinishes")

    run()
    eventually(lambda: switches() == (True, True))
    cluster.patch(path_of(owner), {"spec": {"suspend": False}}, manager="kueue")
    eventually(lambda: switches() == (True, True))
    assert steps(proxy) == ["suspend", "suspend"]
    cluster.delete(f"{PODS}?labelSelector=ray.io/cluster")
    eventually(lambda: switches() == (False, False) and "high" in cluster.running() and events_of(cluster, owner))


def test_a_ray_job_that_suspending_would_fail_is_not_suspended(cluster, proxy, submit, run):
    owner = ray_job(deletionStrategy={"deletionRules": [{"policy": "DeleteSelf"}]})
    submit(node("n0", gpu=2), owner, *ray_pods("j", 2, on="n0"), pod("high", gpu=2, priority=10))
    run()
    eventually(lambda: "high" in cluster.running())
    assert set(steps(proxy)) == {"delete"}


def submit_spark(cluster, submit, state, *members, **spec):
    """Submits an application that fills the node, and a pod that preempts it. Returns its path."""
    submit(node("n0", gpu=1), owner := spark_application("j", **spec), *members, pod("high", gpu=1, priority=10))
    cluster.patch(f"{path_of(owner)}/status", {"status": {"applicationState": {"state": state}}})
    return path_of(owner)


def test_a_spark_application_is_restarted_before_its_pods_go_and_its_spec_is_left_alone(cluster, proxy, submit, run):
    path = submit_spark(cluster, submit, "RUNNING", spark_pod("j", on="n0"), spark_pod("j", 1, on="n0"))
    run()
    eventually(lambda: "high" in cluster.running())
    assert steps(proxy) == ["restart", "delete", "delete"]
    owner = cluster.get(path)
    assert (owner["status"]["applicationState"], owner["metadata"]["generation"]) == ({"state": "INVALIDATING"}, 1)


@pytest.mark.parametrize(
    ("state", "spec", "first_step"),
    [("", {}, "restart"), ("SUCCEEDING", {}, "delete"), ("SUSPENDING", {"suspend": True}, "delete")],
)
def test_a_spark_application_that_is_ending_is_not_restarted(cluster, proxy, submit, run, state, spec, first_step):
    submit_spark(cluster, submit, state, spark_pod("j", gpu=1, on="n0"), executor={"instances": 0}, **spec)
    run()
    assert eventually(lambda: steps(proxy))[0] == first_step


def test_a_driver_that_another_scheduler_placed_keeps_its_work_when_its_executors_go(cluster, proxy, submit, run):
    driver = spark_pod("j", on="n0", schedulerName="default-scheduler")
    submit_spark(cluster, submit, "RUNNING", driver, spark_pod("j", 1, on="n0"), driver={})
    run()
    eventually(lambda: "high" in cluster.running())
    assert steps(proxy) == ["delete"]


def test_a_spark_application_that_cannot_be_restarted_is_not_deleted(cluster, proxy, submit, run):
    submit_spark(cluster, submit, "RUNNING", spark_pod("j", on="n0"), spark_pod("j", 1, on="n0"))
    refuse(proxy, "restart")
    run()
    eventually(lambda: steps(proxy).count("restart") >= 2)
    assert "delete" not in steps(proxy)


def test_a_volcano_jobs_pods_are_all_annotated_before_any_is_deleted(cluster, proxy, submit, run):
    spec = {"schedulerName": "gangline", "tasks": [{"name": "t", "replicas": 2, "template": template()}]}
    made = pods("j", 2, gpu=1, on="n0", labels={"volcano.sh/job-name": "j", "volcano.sh/task-spec": "t"})
    owner = custom("batch.volcano.sh/v1alpha1", "Job", "j", spec)
    submit(node("n0", gpu=2), owner, *behave(made, stop_in="1h"), pod("high", gpu=2, priority=10))
    run()
    eventually(lambda: events_of(cluster, owner))
    assert steps(proxy) == ["detach", "detach", "delete", "delete"]
    assert {each["metadata"]["annotations"]["volcano.sh/controller-out-of-sync"] for each in members(cluster)} == {
        "true"
    }


def test_a_leader_is_deleted_in_the_foreground(cluster, proxy, submit, run):
    submit(node("n0", gpu=2), leader_worker_set("j", 2), *lws_pods("j", 0, 2, [0, 1], on="n0"))
    cluster.create(pod("high", gpu=2, priority=10))
    run()
    eventually(lambda: "high" in cluster.running())
    assert {body["propagationPolicy"] for method, _, body in proxy.requests if method == "DELETE"} == {"Foreground"}


def test_a_row_of_the_settings_says_how_its_pods_are_evicted(cluster, run, tmp_path):
    eviction = {"removeLabels": ["seen"], "removeFinalizers": ["example.com/counted"], "addAnnotations": {"why": "us"}}
    row = {"name": "Mine", "pods": ["mine"], "owner": "labels.mine", "size": "1", "eviction": eviction}
    (tmp_path / "settings.json").write_text(json.dumps({"workloads": [row]}))
    (victim,) = behave([pod("j-0", gpu=1, on="n0", labels={"mine": "j", "seen": "yes"})], stop_in="1h")
    victim["metadata"]["finalizers"] = ["example.com/counted"]
    cluster.create(node("n0", gpu=1), victim, pod("high", gpu=1, priority=10))
    scheduler = run(f"--config={tmp_path / 'settings.json'}", "--no-lease", kubeconfig=cluster.plane.kubeconfig)
    eventually(lambda: "event=evicted" in scheduler.log)
    metadata = cluster.pods()["j-0"]["metadata"]
    assert (metadata["labels"], metadata.get("finalizers"), metadata["annotations"]["why"]) == (
        {"mine": "j"},
        None,
        "us",
    )


def test_full_annotations_do_not_protect_a_pod(cluster, run):
    cluster.create(node("n0", gpu=1), batch_job(1, notes={"filler": "x" * (256 * 1024 - 40)}))
    scheduler = run()
    eventually(lambda: in_phase(cluster, "Running"))
    cluster.create(pod("high", gpu=1, priority=10))
    eventually(lambda: "high" in cluster.running())
    assert "its annotations are full" in scheduler.log


@pytest.mark.parametrize(("grace", "given"), [(None, None), (300.5, 300), (0, 1)])
def test_a_victim_gets_the_grace_period_of_its_eviction_and_is_never_force_deleted(cluster, proxy, grace, given):
    cluster.create(node("n0"), pod("j-0", on="n0", terminationGracePeriodSeconds=3600))

    api = cluster.enter(connect(CredentialSource(proxy.kubeconfig, None)))

    async def evict():
        await Informers(api, cache := Cache(Engine(Settings()))).read()
        deleter, victim = Deleter(api, cache, Slots(1, 1), print), cache.engine.pods["default/j-0"]
        evicted = deleter.victim(Eviction(victim, victim.membership.gang, EvictionReason.PREEMPTED, grace=grace))
        cache.assume_deleted(victim)
        await deleter.remove([evicted])

    cluster.call(evict())
    assert [body.get("gracePeriodSeconds") for method, _, body in proxy.requests if method == "DELETE"] == [given]


def test_a_queues_max_grace_period_cuts_a_victims_own_and_never_lengthens_it(cluster, run):
    victims = [pod(f"j-{s}", gpu=1, on="n0", queue="q", terminationGracePeriodSeconds=s) for s in (100, 3600)]
    cluster.create(node("n0", gpu=2), queue("q", maxGracePeriod="5m"), behave(victims, stop_in="1h"))
    cluster.create(pod("high", gpu=2, priority=10, queue="q"))
    scheduler = run()
    eventually(lambda: "event=evicted" in scheduler.log)
    assert [each["metadata"]["deletionGracePeriodSeconds"] for each in members(cluster)] == [100, 300]
