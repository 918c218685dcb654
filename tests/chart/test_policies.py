"""Both admission policies, on the real server. Changes are tried as dry runs, so the tests share their pods."""

import json
import subprocess

import pytest

from tests.support.builders import KEY, container, pod
from tests.support.chart import creation_refusal, refusal
from tests.support.live import PODS, eventually

pytestmark = pytest.mark.usefixtures("release")
on_both_paths = pytest.mark.parametrize("path", ["", "/status"])

LABELS = {KEY + "queue": "a", KEY + "gang": "a", KEY + "role": "a", "run": "a", "step": "a", "pod-template-hash": "a"}
NOTES = {
    "gang-by": "run, step",
    "min-members": "2",
    "role-min-members": "1",
    "preemptible": "true",
    "max-runtime": "1h",
    "topology-required": "rack",
    "topology-preferred": "rack",
    "topology-segment": "2",
}
MARKS = [("labels", key) for key in LABELS] + [("annotations", KEY + name) for name in NOTES]
MISPLACED = [("labels", KEY + "preemptible"), ("annotations", KEY + "queue")]
MIRROR = "kubernetes.io/config.mirror"
DAEMON_SET_CONTROLLER = ["--as=system:serviceaccount:kube-system:daemon-set-controller"]
KUBELET = ["--as=system:node:n0", "--as-group=system:nodes", "--as-group=system:masters"]


def with_metadata(manifest, **fields):
    return manifest | {"metadata": manifest["metadata"] | fields}


def reference(kind="Job", name="other", **fields):
    version = "batch/v1" if kind == "Job" else "apps/v1"
    return {"apiVersion": version, "kind": kind, "name": name, "uid": f"uid-{name}", "controller": True} | fields


def create_owned(cluster, name):
    """A bound pod whose controller exists, so that the garbage collector leaves it."""
    owner = json.loads(cluster.kubectl("create", "configmap", name, "-o=json"))["metadata"]
    controller = reference("ConfigMap", name, apiVersion="v1", uid=owner["uid"], blockOwnerDeletion=True)
    cluster.create(with_metadata(pod(name, on="n0", notes={"min-members": 1}), ownerReferences=[controller]))
    return controller


@pytest.fixture(scope="module")
def change(cluster, release):
    marks = {"labels": LABELS, "notes": NOTES}
    cluster.create(pod("marked", on="n0", **marks), pod("bare", on="n0"), pod("waiting", **marks))
    cluster.create(pod("foreign", on="n0", schedulerName="other", **marks))

    def change(name, **metadata):
        return refusal(cluster, cluster.api.patch(f"{PODS}/{name}?dryRun=All", {"metadata": metadata}))

    return change


@pytest.fixture(scope="module")
def controller(cluster):
    return create_owned(cluster, "owned")


@on_both_paths
@pytest.mark.parametrize(("field", "key"), MARKS)
def test_a_bound_pod_keeps_its_marks(change, path, field, key):
    for value in ("3", None):
        assert f"the {field[:-1]} {key} cannot be added, changed" in change("marked" + path, **{field: {key: value}})


@on_both_paths
@pytest.mark.parametrize(("field", "key"), [mark for mark in MARKS + MISPLACED if mark[1].startswith(KEY)])
def test_a_bound_pod_gains_no_mark(change, path, field, key):
    assert f"the {field[:-1]} {key} cannot be added" in change("bare" + path, **{field: {key: ""}})


@on_both_paths
@pytest.mark.parametrize("field", ["labels", "annotations"])
def test_marks_cannot_be_removed_all_at_once(change, path, field):
    assert "create the pod again" in change("marked" + path, **{field: None})


@on_both_paths
@pytest.mark.parametrize("name", ["marked", "bare"])
def test_other_metadata_stays_writable(change, path, name):
    notes = {KEY + "checkpointed-at": "2030-01-01T00:00:00Z", "note": "b"}
    assert change(name + path, labels={"team": "b"}, annotations=notes, finalizers=["example.com/keep"]) == ""


@on_both_paths
@pytest.mark.parametrize("name", ["waiting", "foreign"])
def test_waiting_pods_and_other_schedulers_pods_are_free(change, path, name):
    marks = {"labels": {KEY + "queue": "b", "run": None}, "annotations": {KEY + "preemptible": "false"}}
    assert change(name + path, ownerReferences=[reference()], **marks) == ""


@pytest.mark.parametrize("path", ["/resize", "/ephemeralcontainers"])
def test_the_paths_that_the_policy_leaves_out_write_no_metadata(cluster, change, path):
    answer = cluster.call(cluster.api.patch(f"{PODS}/marked{path}?dryRun=All", {"metadata": {"labels": None}}))
    assert json.loads(answer)["metadata"]["labels"] == LABELS


def test_a_pod_too_costly_to_check_can_still_be_evicted(cluster):
    cluster.create(pod("costly", on="n0", notes={"gang-by": "a," * 120_000}))
    mark = {"status": {"conditions": [{"type": "DisruptionTarget", "status": "True"}]}}
    cluster.patch(f"{PODS}/costly/status", mark)
    cluster.delete(f"{PODS}/costly", gracePeriodSeconds=0)


def test_a_bound_pod_gets_no_new_controller(change, controller):
    demoted = controller | {"controller": False}
    assert "new controller" in change("bare", ownerReferences=[reference()])
    assert "new controller" in change("owned", ownerReferences=[demoted, reference()])
    assert "new controller" in change("owned", ownerReferences=[demoted, controller | {"uid": "another"}])
    assert "new controller" in change("owned", ownerReferences=[controller | {"name": "another"}])
    assert "new controller" in change("owned", ownerReferences=[controller | {"kind": "DaemonSet"}])


def test_other_changes_of_owner_are_allowed(change, controller):
    assert change("owned", ownerReferences=[reference(controller=False)]) == ""
    assert change("owned", ownerReferences=[controller | {"blockOwnerDeletion": False}]) == ""


def test_the_garbage_collector_can_orphan_a_bound_pod(cluster):
    create_owned(cluster, "orphan")
    cluster.delete("/api/v1/namespaces/default/configmaps/orphan", propagationPolicy="Orphan")
    eventually(lambda: "ownerReferences" not in cluster.get(f"{PODS}/orphan")["metadata"])


def create_as(cluster, user, manifest):
    cluster.kubectl("create", "-f-", "--dry-run=server", "--validate=false", *user, stdin=json.dumps(manifest))


def test_only_its_controller_makes_a_pod_a_daemon_sets(cluster, change):
    owners = [reference("DaemonSet")]
    assert "only the DaemonSet controller" in creation_refusal(cluster, with_metadata(pod("p"), ownerReferences=owners))
    assert "only the DaemonSet controller" in change("waiting", ownerReferences=owners)
    create_as(cluster, DAEMON_SET_CONTROLLER, with_metadata(pod("p"), ownerReferences=owners))


def test_only_a_kubelet_makes_a_mirror_pod(cluster, change):
    mirror = with_metadata(pod("p", gpu=1, on="n0", ns="tenant"), annotations={MIRROR: "a"})
    assert "only a kubelet" in creation_refusal(cluster, with_metadata(mirror, namespace="default"))
    assert "mirror pod annotation" in change("bare", annotations={MIRROR: "a"})
    assert "mirror pod annotation" in change("bare/status", annotations={MIRROR: "a"})
    create_as(cluster, KUBELET, mirror)


def test_system_priorities_are_for_system_namespaces(cluster):
    critical = {"priorityClassName": "system-cluster-critical"}
    assert "Choose another priorityClassName" in creation_refusal(cluster, pod("p", **critical))
    assert creation_refusal(cluster, pod("p", ns="kube-system", **critical)) == ""
    assert creation_refusal(cluster, pod("p", schedulerName="other", **critical)) == ""


def limited(resource, amount="1"):
    return {"containers": [container(resources={"limits": {resource: amount}})]}


@pytest.mark.parametrize(
    "asking",
    [
        {"gpu": 1},
        limited("amd.com/gpu"),
        limited("deviceclass.resource.kubernetes.io/gpu.nvidia.com"),
        {"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]},
        limited("nvidia.com/mig-1g.5gb"),
        {"initContainers": [container("first", gpu=1)]},
        {"containers": [{"name": "plain", "image": "app"}, container(gpu=1)]},
    ],
)
def test_a_pod_that_asks_for_gpus_must_pass_through_the_scheduler(cluster, asking):
    def answer(**fields):
        return creation_refusal(cluster, pod("p", **{"ns": "tenant"} | asking | fields))

    assert "must set spec.schedulerName to gangline or friend" in answer(schedulerName="")
    assert "may not set spec.nodeName" in answer(on="n0")
    assert answer() == answer(schedulerName="friend") == answer(schedulerName="", ns="default", on="n0") == ""


@pytest.mark.parametrize(
    "asking", [{}, {"cpu": 1}, limited("nvidia.com/gpu", "0"), limited("a.com/gpu-link"), limited("nvidia-com/mig-1g")]
)
def test_other_pods_need_not(cluster, asking):
    assert creation_refusal(cluster, pod("p", ns="tenant", schedulerName="", on="n0", **asking)) == ""


def test_a_daemon_set_is_no_way_around_the_scheduler(cluster, capfd):
    daemon = with_metadata(pod("p", gpu=1, ns="tenant", schedulerName=""), ownerReferences=[reference("DaemonSet")])
    with pytest.raises(subprocess.CalledProcessError):
        create_as(cluster, DAEMON_SET_CONTROLLER, daemon)
    assert "must set spec.schedulerName" in capfd.readouterr().err
