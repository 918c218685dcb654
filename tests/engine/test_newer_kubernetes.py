"""The filters and fields of Kubernetes 1.35 to 1.37. Each must also outlive a snapshot and its redaction."""

import pytest

from tests.support import storage
from tests.support.builders import container, node, nodes, pod
from tests.support.operators import job, job_pods
from tests.support.planning import AuditedEngine, Planned, read
from tests.support.replay import Replay

RESTARTS = container(restartPolicyRules=[{"action": "RestartAllContainers"}])


@pytest.mark.parametrize(
    ("feature", "spec"),
    [
        ("RestartAllContainersOnContainerExits", {"containers": [RESTARTS]}),
        ("RestartAllContainersOnContainerExits", {"initContainers": [RESTARTS]}),
        ("UserNamespacesHostNetworkSupport", {"hostNetwork": True, "hostUsers": False}),
        ("VolumeBindMountOptions", {"containers": [container(volumeMounts=[{"bindMountOptions": ["noexec"]}])]}),
    ],
)
def test_a_pod_goes_only_to_a_kubelet_that_declares_what_it_needs(tmp_path, feature, spec):
    old, other, new = nodes(3)
    other["status"]["declaredFeatures"], new["status"]["declaredFeatures"] = ["Other"], ["Other", feature]
    assert Planned(old, other, new, pod("p", **spec)).feasible("p") == ["n2"]
    assert feature in Planned(old, pod("p", **spec)).message("p")
    assert Replay(tmp_path, old, other, new, pod("p", **spec)).started == ["p"]


def test_other_pods_need_no_feature():
    plain = container(restartPolicyRules=[{"action": "Restart"}], volumeMounts=[{"name": "a"}])
    assert Planned(nodes(1), pod("p", containers=[plain], hostUsers=False)).binds == {"p": "n0"}


@pytest.mark.parametrize(("operator", "feasible"), [("Gt", ["n3"]), ("Lt", ["n0", "n1"])])
def test_a_toleration_compares_integers(tmp_path, operator, feasible):
    values = "-5", "99", "900", "1000", "0950", "high"
    cluster = [node(f"n{index}", taints=[f"sla={value}:NoSchedule"]) for index, value in enumerate(values)]
    tolerant = pod("p", tolerations=[{"key": "sla", "operator": operator, "value": "900"}])
    assert Planned(cluster, tolerant).feasible("p") == feasible
    assert Replay(tmp_path, cluster, tolerant).started == ["p"]


def driver(is_strict):
    spec = {"preventPodSchedulingIfMissing": is_strict}
    return {"apiVersion": "storage.k8s.io/v1", "kind": "CSIDriver", "metadata": {"name": storage.DRIVER}, "spec": spec}


@pytest.mark.parametrize(
    "disk", [storage.bound_claim("c"), [storage.storage_class("local", storage.DRIVER), storage.claim("c")]]
)
def test_a_driver_may_keep_its_pods_to_the_nodes_that_have_it(tmp_path, disk):
    cluster = [*nodes(2), storage.volume_limit("n1", None), *disk, pod("p", volumes=storage.mounting("c"))]
    assert [Planned(cluster, driver(each)).feasible("p") for each in (False, True)] == [["n0", "n1"], ["n1"]]
    assert Replay(tmp_path, cluster, driver(True)).started == ["p"]


def test_a_pod_follows_its_driver_as_that_changes():
    cluster = [node("n0"), *storage.bound_claim("c"), pod("p", volumes=storage.mounting("c"))]
    engine, binds = AuditedEngine(map(read, cluster)), []
    for change in (driver(False), driver(True), storage.volume_limit("n0", None)):
        engine.put(read(change))
        binds.append(len(engine.audited_plan().binds))
    assert binds == [1, 0, 1]


@pytest.mark.parametrize(("policy", "binds"), [({"gang": {}}, 0), ({"gang": {"minCount": 2}}, 2), ({"basic": {}}, 2)])
def test_a_job_says_itself_whether_it_is_a_gang(tmp_path, policy, binds):
    owner = job("j", 3)
    owner["spec"]["scheduling"] = {"schedulingPolicy": policy}
    cluster = [node("n0", gpu=2), owner, *job_pods("j", 3)]
    assert len(Planned(cluster).binds) == len(Replay(tmp_path, cluster).started) == binds


def test_a_jobs_own_topology_holds():
    owner = job("j", 2)
    constraints = {"topology": [{"key": "rack"}]}
    owner["spec"]["scheduling"] = {"schedulingPolicy": {"gang": {}}, "schedulingConstraints": constraints}
    racks = [node(name, gpu=1, rack=name[0]) for name in ("a0", "b0", "b1")]
    assert Planned(racks, owner, job_pods("j", 2)).where("j") == ["b0", "b1"]


def test_a_resize_that_moves_cpus_between_containers_counts_them_once():
    resizing = pod("r", on="n0", containers=[container("a", cpu=1), container("b", cpu=7)])
    resizing["status"]["containerStatuses"] = [
        {"name": name, "allocatedResources": {"cpu": cpus}, "resources": {"requests": {"cpu": cpus}}}
        for name, cpus in (("a", "7"), ("b", "1"))
    ]
    assert [len(Planned(node("n0", cpu=16), resizing, pod("p", cpu=cpus)).binds) for cpus in (8, 9)] == [1, 0]


@pytest.mark.parametrize(
    "claim",
    [
        {"resources": {"cpu": "6"}},
        {"mapping": [{"name": "cpu", "quantity": "6"}]},
        {"containers": ["a", "b"], "overhead": [{"name": "cpu", "perPod": "1", "perContainer": "2500m"}]},
    ],
)
@pytest.mark.parametrize("is_reported", [False, True])
def test_cpus_that_come_with_a_claim_are_counted_once(tmp_path, claim, is_reported):
    holder = pod("h", on="n0", containers=[container("a", cpu=1), container("b", cpu=1)])
    holder["status"]["nodeAllocatableResourceClaimStatuses"] = [claim]
    holder["status"]["containerStatuses"] = [
        {"name": "a", "allocatedResources": {"cpu": "1"}, "resources": {"requests": {"cpu": "7"}}}
    ] * is_reported
    for cpus, binds in ((8, 1), (9, 0)):
        cluster = [node("n0", cpu=16), holder, pod("p", cpu=cpus)]
        assert len(Planned(cluster).binds) == len(Replay(tmp_path, cluster).started) == binds
