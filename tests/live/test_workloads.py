"""TrainJobs, Spark and Kueue's pod groups on the API server, read with the chart's account."""

import json

from tests.support.builders import KEY, node, pod, pods, queue
from tests.support.cli import gangline
from tests.support.live import eventually, path_of
from tests.support.operators import (
    in_kueue_group,
    jobset,
    jobset_pods,
    replicated,
    runtime_job,
    spark_application,
    spark_pod,
    train_job,
    training_runtime,
)


def until_refused(cluster, name, reason):
    eventually(lambda: cluster.condition(name).get("reason") == reason)


def test_a_train_job_waits_for_its_queues_limit(cluster, submit, run):
    owner, its_job_set = train_job("t", labels={KEY + "queue": "a"}), jobset("t", replicated("node", 1, 2))
    cluster.create(node("n0", gpu=2), queue("a", limit=1))
    submit(owner, its_job_set, *jobset_pods("t", "node", 0, 2)[1:])
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"name": "t", "controller": True}
    reference["uid"] = cluster.get(path_of(owner))["metadata"]["uid"]
    cluster.patch(path_of(its_job_set), {"metadata": {"ownerReferences": [reference]}})
    run()
    until_refused(cluster, "t-node-0-0", "OverLimit")
    assert not cluster.bound()


def test_a_kueue_pod_group_starts_whole(cluster, run):
    cluster.create(node("n0", gpu=1), in_kueue_group("g", 2, pods("g", 2, gpu=1), "annotations"))
    run()
    until_refused(cluster, "g-0", "Unschedulable")
    assert not cluster.bound()
    cluster.create(node("n1", gpu=1))
    eventually(lambda: len(cluster.bound()) == 2)


def test_a_spark_driver_waits_for_its_executors_room(cluster, submit, run):
    cluster.create(node("n0", gpu=2), first := pod("first", gpu=1, on="n0"))
    submit(spark_application("pi", {"instances": 2}), spark_pod("pi"))
    run()
    until_refused(cluster, "pi-driver", "Unschedulable")
    cluster.delete(path_of(first))
    eventually(lambda: "pi-driver" in cluster.bound())


def test_a_train_jobs_manifest_is_planned_by_the_clusters_runtime(cluster, submit, proxy, tmp_path):
    cluster.create(node("n0", gpu=2))
    submit(training_runtime(runtime_job("node", "trainer")))
    manifest = tmp_path / "job.json"
    manifest.write_text(json.dumps(train_job("t", {"runtimeRef": {"name": "rt"}, "trainer": {"numNodes": 2}})))
    done = gangline("plan", f"--kubeconfig={proxy.kubeconfig}", "--with", manifest, "-o", "json")
    assert len(json.loads(done.stdout)["binds"]) == 2, done.stderr
