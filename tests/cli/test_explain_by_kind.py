"""`explain KIND/NAME`, in kubectl's spellings."""

import json

import pytest

from tests.support import operators as made
from tests.support.builders import flatten, node, pod, stamp
from tests.support.cli import gangline

CLUSTER = flatten(
    node("n0"),
    made.job("x", 1),
    made.job_pods("x", 1),
    made.job("nightly-29000000", 1),
    made.job_pods("nightly-29000000", 1),
    made.job("idle", 1),
    made.kubeflow("PyTorchJob", "torch", "pytorchReplicaSpecs", Worker=1),
    made.kubeflow_pods("PyTorchJob", "torch", "worker", 1),
    made.kubeflow("TFJob", "empty", "tfReplicaSpecs", fields={"runPolicy": {"suspend": True}}, Worker=1),
    made.kubeflow_pods("XGBoostJob", "unseen", "worker", 1),
    made.replicas("Deployment", "web", 1),
    made.replicas("StatefulSet", "db", 1),
    made.jobset("set", made.replicated("w")),
    made.jobset_pods("set", "w", 0, 1),
    made.leader_worker_set("llm", 2),
    made.lws_pods("llm", 0, 2, [0, 1]),
    made.custom("ray.io/v1", "RayJob", "tune", {"rayClusterSpec": made.ray_cluster("tune-abc")["spec"]}),
    made.ray_cluster("tune-abc")
    | {"metadata": made.custom("", "", "tune-abc", {}, owner=("RayJob", "tune"))["metadata"]},
    made.ray_pods("tune-abc", 0),
    made.kai_group("group", 1),
    made.in_kai_group("group", [pod("member")]),
    pod("x"),
    pod("db", ns="sts"),
)


def explain(name):
    return gangline("explain", name, "-f", "-", "-o", "json", "--now", stamp(0), stdin=json.dumps(CLUSTER))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("pod/x", ["x"]),
        ("job/x", ["x-0"]),
        ("Job/x", ["x-0"]),
        ("jobs.batch/x", ["x-0"]),
        ("default/job/x", ["x-0"]),
        ("cronjob/nightly", ["nightly-29000000-0"]),
        ("pytorchjob/torch", ["torch-worker-0"]),
        ("pytorchjobs.kubeflow.org/torch", ["torch-worker-0"]),
        ("xgboostjob/unseen", ["unseen-worker-0"]),
        ("deploy/web", ["web-0"]),
        ("rs/web-abc", ["web-0"]),
        ("statefulset/db", ["db-0"]),
        ("sts/db", ["db"]),  # the namespace of that name comes first
        ("jobset/set", ["set-w-0-0"]),
        ("job/set-w-0", ["set-w-0-0"]),
        ("lws/llm", ["llm-0-0", "llm-0-1"]),
        ("raycluster/tune-abc", ["tune-abc-head"]),
        ("rayjob/tune", ["tune-abc-head"]),
        ("podgroup/group", ["member"]),
    ],
)
def test_it_finds_the_pods_of_that_object_and_no_others(name, expected):
    done = explain(name)
    assert done.returncode == 0, done.stderr
    assert [row["pod"].partition("/")[2] for row in json.loads(done.stdout)["pods"]] == expected


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("tfjob/torch", "there is no tfjob named torch"),
        ("tfjob/empty", "TFJob default/empty has no pods just now; `kubectl describe tfjob` tells why"),
        ("job/idle", "Job default/idle has no pods just now"),
        ("default/widget/x", "widget is not a kind that gangline knows"),
    ],
)
def test_it_says_what_is_missing(name, message):
    done = explain(name)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr
