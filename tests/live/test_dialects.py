"""Other schedulers' and operators' kinds on a real API server. The tests play their controllers."""

from tests.support.builders import GPU, KEY, node, pod, pods
from tests.support.live import PODS, eventually, gangline, path_of
from tests.support.operators import (
    coscheduling_group,
    custom,
    in_kai_group,
    in_volcano_group,
    job,
    kai_group,
    kai_queue,
    kubeflow,
    kubeflow_pods,
    template,
    volcano_group,
    volcano_queue,
)


def phase(cluster, name):
    return cluster.get(path_of(volcano_group(name, 0))).get("status", {}).get("phase")


def test_a_volcano_job_runs_untouched_though_its_kinds_appear_later(cluster, submit, run):
    cluster.create(node("n0", gpu=3))
    scheduler = run("--scheduler-name=volcano")
    eventually(lambda: "event=scheduling" in scheduler.log)
    submit(
        volcano_queue("a", capability={GPU: "2"}), volcano_group("big", 3, queue="a"), volcano_group("g", 2, queue="a")
    )
    eventually(lambda: phase(cluster, "g") == phase(cluster, "big") == "Inqueue")
    assert (
        "default/big: a Volcano PodGroup with no pods"
        in gangline("explain", f"--kubeconfig={cluster.plane.kubeconfig}").stdout
    )
    for name, size in (("big", 3), ("g", 2)):
        submit(*in_volcano_group(name, pods(name, size, gpu=1, schedulerName="volcano")))
    eventually(lambda: cluster.running() == {"g-0", "g-1"} and phase(cluster, "g") == "Running")
    eventually(lambda: cluster.condition("big-0").get("reason") == "OverLimit")
    for name in cluster.running():
        cluster.patch(f"{PODS}/{name}/status", {"status": {"phase": "Succeeded"}})
    eventually(lambda: phase(cluster, "g") == "Completed")
    assert "level=warning" not in scheduler.log


def test_beside_volcano_only_the_groups_of_our_own_jobs_are_admitted(cluster, submit, run):
    owner = kubeflow("PyTorchJob", "ours", "pytorchReplicaSpecs", Worker=2)
    submit(owner, volcano_group("theirs", 2))
    group, uid = volcano_group("ours", 2), cluster.get(path_of(owner))["metadata"]["uid"]
    reference = {
        "apiVersion": owner["apiVersion"],
        "kind": "PyTorchJob",
        "name": "ours",
        "uid": uid,
        "controller": True,
    }
    group["metadata"]["ownerReferences"] = [reference]
    cluster.create(group)
    run()
    eventually(lambda: phase(cluster, "ours") == "Inqueue")
    assert phase(cluster, "theirs") is None


def test_a_pod_is_given_time_to_be_put_in_its_group(cluster, submit, run):
    submit(node("n0"), volcano_group("g", 2))
    scheduler = run("--scheduler-name=volcano")
    eventually(lambda: "event=scheduling" in scheduler.log)
    uid = cluster.get("/api/v1/nodes/n0")["metadata"]["uid"]
    owned = pods("p", 2, schedulerName="volcano")
    for each in owned:
        each["metadata"]["ownerReferences"] = [
            {"apiVersion": "v1", "kind": "Node", "name": "n0", "uid": uid, "controller": True}
        ]
    cluster.create(owned[0])
    eventually(lambda: "may be about to appear" in scheduler.log)
    cluster.patch(f"{PODS}/p-0", {"metadata": {"annotations": {"scheduling.k8s.io/group-name": "g"}}})
    cluster.create(owned[1])
    eventually(lambda: cluster.running() == {"p-1"})


def test_kais_queues_reclaim(cluster, submit, run):
    named = {"gpu": 1, "schedulerName": "kai-scheduler"}
    submit(
        node("n0", gpu=2),
        kai_queue("a", 0),
        kai_queue("b", 2),
        kai_group("a", 2, queue="a"),
        kai_group("b", 2, queue="b", preemptionDelay="1s"),
    )
    submit(*in_kai_group("a", pods("a", 2, on="n0", **named)), *in_kai_group("b", pods("b", 2, **named)))
    scheduler = run("--scheduler-name=kai-scheduler")
    eventually(lambda: cluster.running() == {"b-0", "b-1"})
    assert eventually(lambda: scheduler.log.count("gangline does not honour preemptionDelay")) == 1


def test_coschedulings_pods_wait_for_their_group_and_keep_to_their_quota(cluster, submit, run):
    quota = custom("scheduling.x-k8s.io/v1alpha1", "ElasticQuota", "q", {"min": {GPU: "1"}, "max": {GPU: "2"}})
    submit(node("n0", gpu=8), quota, *pods("g", 3, gpu=1, labels={"scheduling.x-k8s.io/pod-group": "g"}))
    run()
    assert "PodGroup default/g does not exist" in eventually(lambda: cluster.condition("g-0"))["message"]
    submit(coscheduling_group("g", 2))
    eventually(lambda: len(cluster.running()) == 2 and cluster.condition("g-2").get("reason") == "OverLimit")


def test_coschedulings_first_api_group_is_read_too(cluster, submit, run):
    group = custom("scheduling.sigs.k8s.io/v1alpha1", "PodGroup", "g", {"minMember": 2})
    cluster.create(node("n0", gpu=2))
    submit(group, *pods("g", 2, gpu=1, labels={"pod-group.scheduling.sigs.k8s.io": "g"}))
    run()
    eventually(lambda: cluster.running() == {"g-0", "g-1"})


def test_a_staged_mpi_job_keeps_room_for_its_launcher(cluster, submit, run):
    staged = {"launcherCreationPolicy": "WaitForWorkersReady"}
    submit(node("n0", gpu=3), kubeflow("MPIJob", "pi", "mpiReplicaSpecs", "v2beta1", staged, Launcher=1, Worker=2))
    submit(*kubeflow_pods("MPIJob", "pi", "worker", 2, "job-role"))
    run()
    eventually(lambda: len(cluster.running()) == 2)
    submit(pod("rival", gpu=1))
    eventually(lambda: cluster.condition("rival").get("reason") == "Unschedulable")
    submit(*kubeflow_pods("MPIJob", "pi", "launcher", 1, "job-role"))
    eventually(lambda: "pi-launcher-0" in cluster.running())


def test_a_real_job_with_all_as_its_minimum_is_mended_after_finished_pods_are_deleted(cluster, run):
    cluster.create(node("n0", gpu=2), job("j", 3, 3, pods=template(notes={KEY + "min-members": "all"})))
    run()
    eventually(lambda: [cluster.condition(name).get("reason") for name in cluster.pods()] == ["Unschedulable"] * 3)
    cluster.create(node("n1", gpu=1))
    *finished, last = eventually(lambda: len(cluster.running()) == 3 and sorted(cluster.running()))
    for name in finished:
        cluster.patch(f"{PODS}/{name}/status", {"status": {"phase": "Succeeded"}})
    eventually(lambda: cluster.get(path_of(job("j")))["status"].get("succeeded") == 2)
    for name in (*finished, last):
        cluster.delete(f"{PODS}/{name}", gracePeriodSeconds=0)
    eventually(lambda: len(cluster.running() - {last}) == 1, seconds=60)
