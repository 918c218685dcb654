"""The protection, priority and queue that pods take from their owners."""

import pytest

from tests.support.builders import KEY, NOW, node, pod, queue
from tests.support.operators import annotated, job, job_pods, kubeflow, kubeflow_pods, replicas
from tests.support.planning import Planned, read
from tests.support.replay import Replay

N0, URGENT = node("n0", gpu=2), pod("urgent", gpu=2, priority=900)
PROTECTED = {KEY + "preemptible": "false"}
KAI = {"schedulerName": "kai-scheduler"}


def running(kind):
    if kind == "Job":
        return [job("w", 2), *job_pods("w", 2, on="n0")]
    if kind == "PyTorchJob":
        return [kubeflow(kind, "w", "pytorchReplicaSpecs", Worker=2), *kubeflow_pods(kind, "w", "worker", 2, on="n0")]
    return replicas(kind, "w", 2, on=["n0", "n0"])


@pytest.mark.parametrize("kind", ["Job", "PyTorchJob", "Deployment", "StatefulSet"])
@pytest.mark.parametrize(
    ("place", "mark"),
    [
        ("annotations", PROTECTED),
        ("annotations", {"volcano.sh/preemptable": "false"}),
        ("labels", {"kai.scheduler/preemptibility": "non-preemptible"}),
        ("labels", {"priorityClassName": "high"}),
    ],
)
def test_an_owners_protection_or_priority_holds_for_its_pods(kind, place, mark, tmp_path):
    owner, *members = running(kind)
    high = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "high"}, "value": 1000}
    assert len(Planned(N0, high, owner, members, URGENT).evicted) == 2
    owner["metadata"][place] = mark
    assert Planned(N0, high, owner, members, URGENT).evicted == []
    assert Replay(tmp_path, N0, high, owner, members, URGENT).plan.evictions == ()


def test_what_an_owner_protects_must_fit_the_quota():
    planned = Planned(N0, queue("default", quota=1), replicas("Deployment", "w", 2, notes=PROTECTED))
    assert (len(planned.binds), list(planned.reasons.values())) == (1, ["OverLimit"])


def test_an_owner_cannot_protect_pods_that_started_as_preemptible():
    engine = Planned(N0, job("w", 2), job_pods("w", 2)).engine
    engine.assume(engine.schedule(NOW), NOW)
    engine.put(read(job("w", 2, notes=PROTECTED)))
    engine.put(read(URGENT))
    assert len(engine.audited_plan().evictions) == 2
    assert "after its pods had started" in next(engine.cluster.owners.ignored_fields())[1]


def test_snapshots_keep_that_a_pod_started_as_preemptible(tmp_path):
    members = annotated(job_pods("w", 2, on="n0"), **{KEY + "started-preemptible": "true"})
    assert len(Replay(tmp_path, N0, job("w", 2, notes=PROTECTED), members, URGENT).plan.evictions) == 2


@pytest.mark.parametrize(
    ("labels", "evicted"),
    [
        ({}, 0),
        ({"priorityClassName": "train"}, 2),
        ({"kai.scheduler/preemptibility": "preemptible"}, 2),
        ({"priorityClassName": "train", "kai.scheduler/preemptibility": "non-preemptible"}, 0),
    ],
)
def test_a_deployment_under_kais_name_is_protected_as_kai_would(labels, evicted):
    manifests = replicas("Deployment", "w", 2, ["n0", "n0"], KAI, labels=labels)
    assert (
        len(Planned(N0, manifests, URGENT, scheduler_names=frozenset({"gangline", *KAI.values()})).evicted) == evicted
    )


def test_a_deployments_own_label_gives_its_queue():
    manifests = replicas("Deployment", "w", 2, pod_fields=KAI, labels={"kai.scheduler/queue": "team"})
    planned = Planned(N0, queue("team"), manifests, scheduler_names=frozenset(KAI.values()))
    assert [bind.pod.policy.queue for bind in planned.plan.binds] == ["team", "team"]
