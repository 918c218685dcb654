"""Growth and lost members under the real Job controller."""

import json

from tests.support.builders import KEY, gang, node, nodes, pod
from tests.support.live import PODS, eventually, gangline
from tests.support.operators import template

JOB = "/apis/batch/v1/namespaces/default/jobs/train"


def start_job(cluster, size):
    spec = {"parallelism": size, "template": template(notes={KEY + "min-members": "all"})}
    cluster.create(
        {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "train", "namespace": "default"}, "spec": spec}
    )
    eventually(lambda: len(cluster.running()) == size)
    return cluster.running()


def test_a_job_that_is_scaled_up_keeps_what_it_started_with_through_a_restart(cluster, run):
    cluster.create(nodes(2, gpu=1))
    scheduler = run()
    first = start_job(cluster, 2)
    scheduler.stop()
    cluster.patch(JOB, {"spec": {"parallelism": 4}})
    eventually(lambda: len(cluster.pods()) == 4)
    cluster.create(node("n2", gpu=1))
    run()
    eventually(lambda: len(cluster.running()) == 3)
    assert first < cluster.running()
    assert {cluster.pods()[name]["metadata"]["annotations"][KEY + "started-with"] for name in cluster.running()} == {
        "2"
    }


def test_a_deleted_members_node_waits_out_the_jobs_backoff(cluster, run):
    cluster.create(nodes(2, gpu=1))
    run()
    lost = min(start_job(cluster, 2))
    cluster.create(pod("filler", gpu=1))
    eventually(lambda: cluster.condition("filler"))
    cluster.delete(f"{PODS}/{lost}")
    eventually(lambda: lost not in cluster.pods() and len(cluster.running()) == 2)
    assert "filler" not in cluster.bound()


def test_a_job_whose_pods_are_all_deleted_gets_its_nodes_back(cluster, run, tmp_path):
    cluster.create(nodes(2, gpu=1), node("spare", cpu=1, pool="spare"))
    scheduler = run("--snapshots", str(tmp_path / "saved"))
    first = start_job(cluster, 2)
    cluster.create(pod("filler", gpu=1), pod("low", cpu=1, on="spare"))
    eventually(lambda: cluster.condition("filler"))
    cluster.kubectl("delete", "pods", "-l", "job-name=train", "--wait=false")
    eventually(lambda: first.isdisjoint(cluster.pods()))
    cluster.create(pod("urgent", cpu=1, priority=9, nodeSelector={"pool": "spare"}))
    eventually(lambda: "urgent" in cluster.bound())
    scheduler.logs("saved a snapshot")
    replayed = json.loads(gangline("plan", "-o", "json", "-f", max((tmp_path / "saved").iterdir())).stdout)
    assert "default/filler" not in [each["pod"] for each in replayed["binds"]]
    eventually(lambda: sum(name.startswith("train") for name in cluster.running()) == 2)
    assert "filler" not in cluster.bound()


def deployment(name, notes=None):
    made = template(restartPolicy="Always")
    made["metadata"]["labels"] = {"app": name}
    spec = {"selector": {"matchLabels": {"app": name}}, "template": made}
    metadata = {"name": name, "namespace": "default", "annotations": notes or {}}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}


def test_an_owner_protects_its_pods_only_from_their_start(cluster, run):
    cluster.create(nodes(2, gpu=1))
    run().logs("event=scheduling")  # else the list of pods could be newer than that of their owners
    protected = {KEY + "preemptible": "false"}
    cluster.create(deployment("early", protected), deployment("late"))
    eventually(lambda: len(cluster.running()) == 2)
    early, late = sorted(cluster.running())
    cluster.patch("/apis/apps/v1/namespaces/default/deployments/late", {"metadata": {"annotations": protected}})
    cluster.create(pod("urgent", gpu=1, priority=9), pod("next", gpu=1, priority=8))
    eventually(lambda: cluster.running() == {early, "urgent"} and cluster.condition("next"))
    eventually(lambda: late not in cluster.pods())


def test_the_time_at_which_a_gate_is_lifted_is_recorded(cluster, run):
    cluster.create(gang("g", 1, gpu=1, schedulingGates=[{"name": "example.com/hold"}]))
    long_ago = {"type": "PodScheduled", "lastTransitionTime": "2020-01-01T00:00:00Z"}
    cluster.patch(f"{PODS}/g-0/status", {"status": {"conditions": [cluster.condition("g-0") | long_ago]}})
    run()
    cluster.kubectl("patch", "pod", "g-0", "--type=json", "-p", '[{"op": "remove", "path": "/spec/schedulingGates"}]')
    eventually(lambda: cluster.condition("g-0")["reason"] == "Unschedulable")
    assert cluster.condition("g-0")["lastTransitionTime"] >= cluster.pods()["g-0"]["metadata"]["creationTimestamp"]
