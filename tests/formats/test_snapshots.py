"""What a snapshot holds, and what it must not."""

import json
import os

import pytest

from gangline.formats.selectors import parse_selector
from gangline.formats.settings import parse_settings
from gangline.formats.snapshots.memory import Memory
from gangline.formats.snapshots.saving import save
from gangline.model.settings import Settings
from tests.support import storage
from tests.support.builders import (
    GPU,
    KEY,
    REQUIRED,
    apart,
    budget,
    container,
    expression,
    flatten,
    gang,
    namespace,
    node,
    nodes,
    pod,
    pods,
    queue,
    spread,
)
from tests.support.replay import Replay, custom, noted, template

C = "xcanary"
VOLCANO, KAI = "scheduling.volcano.sh/v1beta1", "scheduling.run.ai/v2"


def test_no_environment_command_image_or_message_is_kept(tmp_path):
    main = container(gpu=1, image="SECRET", command=["SECRET"], args=["SECRET"], env=[{"name": "A", "value": "SECRET"}])
    main["envFrom"] = [{"secretRef": {"name": "SECRET"}}]
    volumes = [
        {"name": "a", "secret": {"secretName": "SECRET"}},
        {"name": "b", "csi": {"driver": "d", "volumeAttributes": {"password": "SECRET"}}},
        {"name": "c", "iscsi": {"iqn": "disk", "secretRef": {"name": "SECRET"}}},
        {"name": "d", "ephemeral": {"volumeClaimTemplate": {"metadata": {"annotations": {"a": "SECRET"}}}}},
    ]
    notes = {"kubectl.kubernetes.io/last-applied-configuration": "SECRET", KEY + "remark": "SECRET"}
    one = noted(pod("a", containers=[main], volumes=volumes, imagePullSecrets=[{"name": "SECRET"}]), notes)
    job = custom("kubeflow.org/v1", "PyTorchJob", "t", pytorchReplicaSpecs={"Master": {"template": template(one)}})
    other = pod("b", on="n0", containers=[main])
    other["metadata"]["managedFields"] = [{"manager": "SECRET", "fieldsV1": {'k:{"name":"SECRET"}': {}}}]
    conditions = [{"type": kind, "status": "False", "message": "SECRET"} for kind in ("Ready", "PodScheduled")]
    other["status"] |= {"message": "SECRET", "conditions": conditions}
    disk = storage.volume("v", claimed="c")
    disk["spec"]["claimRef"]["annotations"] = notes
    disk["spec"]["csi"]["nodeStageSecretRef"] = {"name": "SECRET"}
    disks = storage.storage_class("local") | {"parameters": {"csi.storage.k8s.io/provisioner-secret-name": "SECRET"}}
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "SECRET"}, "stringData": {"a": "SECRET"}}
    replay = Replay(tmp_path, noted([node("n0", gpu=8), job, disk, disks], notes), one, other, secret)
    assert "SECRET" not in replay.plain
    assert [item["kind"] for item in json.loads(replay.plain)["items"]].count("Pod") == 3


def test_a_users_word_is_nowhere_in_a_redacted_snapshot(tmp_path):
    label, device, driver = f"{C}.com/{C}", f"{C}.com/{C}-card", f"{C}.example.com"
    machine = node(C, gpu=8, taints=[f"{label}={C}:NoSchedule"], **{label: C, f"node-role.kubernetes.io/{C}": ""})
    machine["status"]["allocatable"][device] = "8"
    term = {"matchExpressions": [expression(label, "In", C)], "matchFields": [expression("metadata.name", "In", C)]}
    spec = {
        "ns": C,
        "queue": f"{C}-team",
        "owner": (C.title(), C),
        "schedulerName": C,
        "priorityClassName": C,
        "tolerations": [{"key": label, "value": C}],
        "nodeSelector": {label: C},
        "affinity": apart(label, **{label: f"{C}2"}) | {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}},
        "topologySpreadConstraints": [spread(label, 9, **{label: C}) | {"matchLabelKeys": [label]}],
        "containers": [{"name": C, "resources": {"limits": {device: 1}}}],
    }
    disks = [*storage.mounting(C), {"name": C, "rbd": {"monitors": [C], "pool": C, "image": C, "readOnly": True}}]
    marks = dict.fromkeys(("min-members", "checkpointed-at", "preemptible", "gang-by", "topology-preferred", C), C)
    row = {"name": C, "pods": [f"{label}={C}-op"], "owner": f"f'{C}-{{labels.{C}}}'", "size": f"annotations['{label}']"}
    row["kinds"] = [{"kind": C.title(), "apiVersion": f"{C}.com/v1", "plural": C}]
    row["parts"] = [{"role": repr(C), "template": "spec.template"}]
    members = [{"type": "Node", "selector": {"regexMatch": {"pattern": f"^{C}"}}}]
    replay = Replay(
        tmp_path,
        [machine, namespace(C, **{label: C}), budget(C, 1, **{label: C})],
        [queue(C, {device: 4}), queue(f"{C}-team", {device: 4}, parent=C, namespaces=[C])],
        [storage.storage_class(C, driver, **{label: [C]}), storage.counted_driver(driver), storage.volume_limit(C, 2)],
        [storage.capacity(C, C, 99, **{label: C}), storage.attachment(C, C), storage.claim(C, C, ns=C, selected=C)],
        storage.volume(C, C, on=C, claimed=(C, "x"), labels={label: C}),
        {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": C}, "value": 5},
        gang(C, 2, part=f"{C}-role", labels={label: C}, notes={"topology-required": label}, volumes=disks, **spec),
        pod(f"{C}-odd", notes=marks, schedulingGates=[{"name": label}], nominated=C, nominated_by=C, **spec),
        noted(pods(f"{C}-op", 2, labels={label: f"{C}-op", C: C}, **spec), {label: "2"}),
        custom(f"{C}.com/v1", C.title(), f"{C}-idle", C, {"phase": C}, template=template(pod(C, **spec))),
        custom(VOLCANO, "PodGroup", C, C, {"phase": C}, queue=C, minTaskMember={C: 1}, minResources={device: 1}),
        custom(VOLCANO, "Queue", f"{C}-v", affinity={"nodeGroupAffinity": {REQUIRED: [C]}}, dequeueStrategy=C),
        custom("topology.volcano.sh/v1alpha1", "HyperNode", C, tierName=C, members=members),
        custom("kai.scheduler/v1alpha1", "Topology", C, levels=[{"nodeLabel": label, "alias": C}]),
        custom(f"{KAI}alpha2", "PodGroup", C, C, subGroups=[{"name": C}], preemptionDelay=C, preemptibility=C),
        memory=Memory([f"{C}/{C}-odd"], [f"{C}/{C}"], [f"{C}-2"], [f"{C}/{C}"], 1, [], [], {f"{C}/{C}-odd": [C]}),
        scheduler_names=frozenset({C}),
        pool=parse_selector(f"{label}={C}"),
        topology=(label,),
        gpu_resources=(f"{C}.com/*",),
        workloads=parse_settings(json.dumps({"workloads": [row]}).encode(), Settings()).workloads,
    )
    assert replay.started == [f"{C}-op-0", f"{C}-op-1", f"{C}-role-0", f"{C}-role-1"]
    assert C[1:] not in replay.redacted.lower()
    assert GPU in replay.redacted


def test_the_same_names_get_other_stand_ins_each_time(tmp_path):
    texts = {Replay(tmp_path, node("n0"), pod("imagenet", ns="vision"), seed=seed).redacted for seed in range(3)}
    assert len(texts) == 3


def test_members_keep_their_order_by_length(tmp_path):
    members = flatten(*(gang("g", 1, part=part, gpu=1) for part in ("aaaaaaaaa", "zz", "mmmm")))
    for member in members:
        del member["metadata"]["labels"][KEY + "role"]
    assert Replay(tmp_path, node("n0", gpu=2), members).started == ["mmmm-0", "zz-0"]


def test_manifests_are_kept_as_pods_and_not_expanded_again(tmp_path):
    member = template(pod("x", gpu=1))
    claim = {"volumeClaimTemplate": {"spec": storage.claim("x", "disks")["spec"]}}
    rolling = template(pod("x", gpu=1, notes={"min-members": 2}, volumes=[{"name": "scratch", "ephemeral": claim}]))
    replicas = {"Master": {"template": member}, "Worker": {"replicas": 2, "template": member}}
    ray = {"headGroupSpec": {"template": member}}
    ray["workerGroupSpecs"] = [{"groupName": "BigOnes", "replicas": 2, "template": member}]
    stages = [{"name": "prepare", "template": {"spec": {"template": member}}}]
    stages += [stages[0] | {"name": "fit", "dependsOn": [{"name": "prepare", "status": "Ready"}]}]
    replay = Replay(
        tmp_path,
        [*nodes(4, gpu=8), storage.storage_class("disks", storage.DRIVER)],
        custom("kubeflow.org/v1", "PyTorchJob", "bert", pytorchReplicaSpecs=replicas),
        custom("ray.io/v1", "RayCluster", "tune", **ray),
        custom("jobset.x-k8s.io/v1alpha2", "JobSet", "staged", replicatedJobs=stages),
        custom(
            "leaderworkerset.x-k8s.io/v1",
            "LeaderWorkerSet",
            "llm",
            replicas=2,
            leaderWorkerTemplate={"size": 2, "workerTemplate": member},
        ),
        custom("apps/v1", "Deployment", "web", replicas=2, template=rolling),
        custom("batch/v1", "Job", "big", parallelism=9, template=template(pod("x", 1, notes={"min-members": "all"}))),
    )
    assert (len(replay.started), len(replay.plan.placeholders), len(replay.plan.prebinds)) == (22, 1, 2)


def hypernode(name, pattern):
    members = [{"type": "Node", "selector": {"regexMatch": {"pattern": pattern}}}]
    return custom("topology.volcano.sh/v1alpha1", "HyperNode", name, tier=1, members=members)


@pytest.mark.parametrize("pattern", [r"^\pL[12]\z", "^[[:alpha:]][12]$"])
def test_redaction_reads_a_hypernodes_pattern_as_go_does(tmp_path, pattern):
    group = custom(VOLCANO, "PodGroup", "g", minMember=2, networkTopology={"highestTierAllowed": 1})
    members = noted(pods("g", 2, gpu=2), {"scheduling.k8s.io/group-name": "g"})
    replay = Replay(tmp_path, nodes(4, gpu=2), hypernode("rack", pattern), group, members)
    assert {bind.node for bind in replay.plan.binds} == {"n1", "n2"}


def test_other_schedulers_objects(tmp_path):
    allowance = {name: {"quota": -1, "limit": -1} for name in ("gpu", "cpu", "memory")}
    replay = Replay(
        tmp_path,
        nodes(4, gpu=2),
        [hypernode("left", "^n0$"), hypernode("right", "^n[12]$"), custom(VOLCANO, "Queue", "lab", deserved={GPU: 4})],
        custom(VOLCANO, "PodGroup", "g", minMember=2, queue="lab", networkTopology={"highestTierAllowed": 1}),
        noted(pods("g", 2, gpu=2, schedulerName="volcano"), {"scheduling.k8s.io/group-name": "g"}),
        custom(KAI, "Queue", "speech-east", resources=allowance),
        pod("k", 1, schedulerName="kai-scheduler", labels={"project": "speech", "kai.scheduler/node-pool": "east"}),
        pod("slip", notes={"min-member": 2}),
        scheduler_names=frozenset({"volcano", "kai-scheduler", "gangline"}),
    )
    assert {bind.node for bind in replay.plan.binds if bind.pod.name != "k"} == {"n1", "n2"}
    assert replay.started == ["g-0", "g-1", "k"]


@pytest.mark.parametrize(
    ("memory", "victims"),
    [
        (Memory(), ["low-0"]),
        (Memory(refused_victims=["default/low-0"]), ["low-1"]),
        (Memory(shunned_nodes=["n0"]), ["low-1"]),
        (Memory(barred_takers=["default/g-0"]), []),
        (Memory(binding=["default/low-0"]), []),
        (Memory(backing_off=["default/g-0"]), []),
        (Memory(evicted_lately=3), []),
    ],
)
def test_what_the_scheduler_remembered_counts(tmp_path, memory, victims):
    cluster = nodes(2, gpu=1), pods("low", 2, gpu=1, on=["n0", "n1"]), gang("g", 1, gpu=1, priority=5)
    plan = Replay(tmp_path, *cluster, memory=memory, max_evictions_per_minute=3).plan
    assert [eviction.pod.name for eviction in plan.evictions] == victims


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def until_the_disk_is_full():
        yield b"new"
        raise OSError(28, os.strerror(28))

    save(tmp_path / "s.json", [b"old"])
    with pytest.raises(OSError, match="No space"):
        save(tmp_path / "s.json", until_the_disk_is_full())
    assert [(path.read_bytes(), path.stat().st_mode & 0o777) for path in tmp_path.iterdir()] == [(b"old", 0o600)]
