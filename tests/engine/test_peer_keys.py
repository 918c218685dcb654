"""Under another scheduler's prefix, every key is honoured, harmless or named."""

import json

import pytest

from gangline.model.queues import FaultKind
from gangline.render.messages import ignored_in_words
from tests.support.builders import GPU, node, nodes, pod, pods, queue
from tests.support.cli import gangline
from tests.support.operators import (
    custom,
    in_kai_group,
    in_volcano_group,
    job,
    job_pods,
    jobset,
    jobset_pods,
    kai_group,
    kai_queue,
    template,
    volcano_group,
    volcano_queue,
)
from tests.support.planning import AuditedEngine, Planned, read
from tests.support.replay import Replay, noted

KAI = {"scheduler_names": frozenset({"gangline", "kai-scheduler"})}
KOORDINATOR = "gang.scheduling.koordinator.sh/"


def warnings(planned):
    return list(ignored_in_words(planned.engine.ignored_fields()))


def asking(resource, count=1):
    return [{"name": "main", "resources": {"limits": {resource: str(count)}}}]


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("gpu-fraction", "0.5"),
        ("nvidia.com/container.my-model.gpu-memory.request", "4Gi"),
        ("kai.scheduler/container.main.gpu-memory.portion.limit", "0.5"),
        ("volcano.sh/numa-topology-policy", "single-numa-node"),
        ("nvidia.com/use-gputype", "A100"),
        ("amd.com/nouse-gpu-uuid", "a"),
        ("kueue.x-k8s.io/podset-required-topology", "rack"),
        ("scheduling.koordinator.sh/reservation-affinity", "{}"),
        ("scheduling.koordinator.sh/resource-spec", '{"requiredCPUBindPolicy": "FullPCPUs"}'),
        (KOORDINATOR + "groups", '["default/a", "default/b"]'),
    ],
)
def test_an_annotation_that_a_bind_would_break_keeps_its_pod_waiting(tmp_path, key, value):
    cluster = [node("n0", gpu=8), noted(pod("p"), {key: value})]
    planned = Planned(*cluster)
    assert (planned.reasons, key in planned.message("p"), warnings(planned)) == ({"p": "Unsupported"}, True, [])
    assert not Replay(tmp_path, *cluster).started


@pytest.mark.parametrize(
    "resource",
    ["nvidia.com/gpumem", "koordinator.sh/gpu-core", "koordinator.sh/rdma", "huawei.com/Ascend910B4-memory"],
)
def test_a_resource_that_needs_its_own_scheduler_is_unsupported_though_a_node_offers_it(tmp_path, resource):
    cluster = [node("n0"), pod("p", containers=asking(resource))]
    cluster[0]["status"]["allocatable"][resource] = "100"
    assert Planned(cluster).reasons == {"p": "Unsupported"}
    assert not Replay(tmp_path, cluster).started


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("volcano.sh/jdb-min-available", "1"),
        ("volcano.sh/revocable-zone", "*"),
        ("volcano.sh/numa-topology-policy", "best-effort"),
        ("hami.io/node-scheduler-policy", "spread"),
        ("kai.scheduler/queue", "it is read as a label"),
        *((f"{domain}/new", "") for domain in ("kai.scheduler", "kueue.x-k8s.io", "quota.scheduling.koordinator.sh")),
    ],
)
def test_any_other_key_is_named_on_a_pod_an_owner_or_a_group(key, value):
    grouped = in_volcano_group("g", [pod("p")])
    for cluster in (
        [noted(pod("p"), {key: value})],
        [job("j", 1, notes={key: value}), *job_pods("j", 1)],
        [noted(volcano_group("g", 1), {key: value}), *grouped],
    ):
        planned = Planned(nodes(1, gpu=1), *cluster)
        (line,) = warnings(planned)
        assert planned.binds
        assert f"does not honour {key}" in line


def test_what_their_controllers_write_is_passed_over():
    notes = {"kueue.x-k8s.io/workload": "w", "kueue.x-k8s.io/podset-required-topology": "rack"}
    notes |= {"volcano.sh/job-version": "0", "hami.io/vgpu-devices-allocated": "", "notvolcano.sh/x": ""}
    planned = Planned(nodes(1), noted(pod("p", labels={"gpu-memory": "large"}), notes))
    assert (planned.binds, warnings(planned)) == ({"p": "n0"}, [])


def test_volcanos_gate_says_that_nothing_will_lift_it():
    planned = Planned(nodes(1), pod("p", schedulingGates=[{"name": "scheduling.volcano.sh/queue-allocation-gate"}]))
    assert "only Volcano's scheduler lifts" in planned.message("p")
    assert len(warnings(planned)) == 1


def test_koordinators_annotations_make_a_gang(tmp_path):
    members = noted(pods("p", 3, gpu=1), {KOORDINATOR + "name": "g", KOORDINATOR + "min-available": "3"})
    assert [len(Planned(node("n0", gpu=gpus), members).binds) for gpus in (2, 3)] == [0, 3]
    assert not Replay(tmp_path, node("n0", gpu=2), members).started


@pytest.mark.parametrize(("mode", "started"), [("hard", 0), ("soft", 2)])
def test_volcanos_network_topology_holds_as_annotations(mode, started):
    members = [[{"type": "Node", "selector": {"exactMatch": {"name": name}}}] for name in ("n0", "n1")]
    api = "topology.volcano.sh/v1alpha1"
    racks = [custom(api, "HyperNode", f"r{i}", {"tier": 1, "members": its}, ns=None) for i, its in enumerate(members)]
    notes = {"volcano.sh/network-topology-mode": mode, "volcano.sh/network-topology-highest-tier": "1"}
    gang = noted(in_volcano_group("g", pods("g", 2, gpu=1)), notes)
    assert len(Planned(nodes(2, gpu=1), racks, volcano_group("g", 2), gang).binds) == started


@pytest.mark.parametrize(("size", "racks"), [(4, "aabb"), (5, "aaabb")])
def test_kais_segments_are_a_leader_worker_sets_subgroups(size, racks):
    key = "leaderworkerset.sigs.k8s.io/"
    notes = {"kai.scheduler/segment-topology-required-placement": "rack", key + "subgroup-size": "2"}
    labels = [{key + "group-key": "k", key + "worker-index": str(index)} for index in range(size)]
    members = noted(
        [pod(f"p-{i}", gpu=1, labels=its) for i, its in enumerate(labels)], notes | {key + "size": str(size)}
    )
    binds = Planned([node(rack, gpu=racks.count(rack), rack=rack) for rack in "ab"], members).binds
    assert "".join(binds[f"p-{index}"] for index in range(size)) in (racks, "bbaa")


def test_kais_group_for_a_jobset_in_order_starts_by_its_stages():
    jobs = [{"name": name, "template": {"spec": {"parallelism": 2, "template": template()}}} for name in "ab"]
    owner = jobset("s", *jobs, startupPolicy={"startupPolicyOrder": "InOrder"})
    subgroups = [{"name": name, "minSubGroup": 1} for name in "ab"]
    subgroups += [{"name": f"{name}-replica-0", "parent": name, "minMember": 2} for name in "ab"]
    first, *members = jobset_pods("s", "a", 0, 2)
    for each in members:
        each["metadata"]["labels"]["kai.scheduler/subgroup-name"] = "a-replica-0"
    cluster = [owner, first, kai_group("g", 0, minSubGroup=1, subGroups=subgroups), *in_kai_group("g", members)]
    assert [len(Planned(node("n0", gpu=gpus), cluster).binds) for gpus in (1, 3, 4)] == [0, 0, 2]


def test_a_kai_cpu_quota_of_zero_gives_way_to_one_without_end():
    guest = kai_queue("guest", 0)
    guest["spec"]["resources"]["cpu"] = {"quota": 0, "limit": -1}
    running = pod("runs", cpu=4, on="n0", labels={"kai.scheduler/queue": "guest"})
    waiting = pod("p", cpu=4, labels={"kai.scheduler/queue": "owner"})
    assert Planned(node("n0", cpu=4), kai_queue("owner", 1), guest, running, waiting, **KAI).evicted == ["runs"]


AMD, MIG = "amd.com/gpu", "nvidia.com/mig-3g.40gb"


def mixed_node():
    machine = node("n0", gpu=8)
    machine["status"]["allocatable"] |= {AMD: "8", MIG: "8"}
    return machine


def in_kai_queue(name, resource, count, **fields):
    return pods(name, count, labels={"kai.scheduler/queue": name}, containers=asking(resource), **fields)


@pytest.mark.parametrize(("resource", "started"), [(GPU, 6), (AMD, 6), (MIG, 2)])
def test_every_kind_of_gpu_adds_up_under_a_kai_limit(tmp_path, resource, started):
    running = pod("runs", on="n0", labels={"kai.scheduler/queue": "a"}, containers=asking(AMD))
    cluster = [mixed_node(), kai_queue("a", 1, limit=7), running, *in_kai_queue("a", resource, 8)]
    planned = Planned(cluster)
    assert (len(planned.binds), set(planned.reasons.values())) == (started, {"OverLimit"})
    assert len(Replay(tmp_path, cluster).started) == started


@pytest.mark.parametrize(("resource", "quotas", "evicted"), [(AMD, (2, 6), 2), (AMD, (0, 0), 4), (MIG, (9, 15), 3)])
def test_kais_quotas_and_shares_reclaim_any_kind_of_gpu(resource, quotas, evicted):
    machine = node("n0")
    machine["status"]["allocatable"][resource] = "8"
    work = [*in_kai_queue("a", resource, 8), *in_kai_queue("b", resource, 8, on="n0")]
    planned = Planned(machine, list(map(kai_queue, "ab", quotas)), work)
    assert len(planned.evicted) == evicted
    assert not [fault for fault in planned.engine.queue_faults() if fault.kind is FaultKind.NOT_OFFERED]


def test_a_pod_is_charged_as_its_present_queue_counts():
    running = in_kai_queue("a", AMD, 2, on="n0")
    waiting = pods("p", 4, labels={"kai.scheduler/queue": "a"}, containers=asking(AMD))
    engine, binds = AuditedEngine(map(read, [mixed_node(), *running, *waiting])), []
    moved = pod("a-0", on="n0", labels={"kai.scheduler/queue": "b"}, containers=asking(AMD))
    for change in (kai_queue("a", 1, limit=3), moved, queue("a", limit={GPU: 0, AMD: 4})):
        engine.put(read(change))
        binds.append(len(engine.audited_plan().binds))
    assert binds == [1, 2, 3]


def weight_tree():
    paths = {"dev": ("root/eng/dev", "1/3/1"), "prod": ("root/eng/prod", "1/3/2"), "sci": ("root/science", "1/1")}
    keys = "volcano.sh/hierarchy", "volcano.sh/hierarchy-weights"
    return [noted(volcano_queue(name), dict(zip(keys, path, strict=True))) for name, path in paths.items()]


def test_volcanos_weight_tree_divides_the_cluster(tmp_path):
    names = "dev", "prod", "sci"
    work = [noted(pods(name, 12, gpu=1), {"scheduling.volcano.sh/queue-name": name}) for name in names]
    planned = Planned(node("n0", gpu=12), weight_tree(), *work)
    assert (planned.count(*names), warnings(planned)) == ([3, 6, 3], [])
    assert Replay(tmp_path, node("n0", gpu=12), weight_tree(), *work).started == sorted(planned.binds)


def test_volcanos_weight_tree_converts_with_its_inner_queues():
    queues = weight_tree()
    queues[0]["spec"]["deserved"], queues[1]["spec"]["deserved"] = {GPU: "1"}, {GPU: "2"}
    items = json.loads(gangline("convert", "-f", "-", "-o", "json", stdin=json.dumps(queues)).stdout)["items"]
    specs = {item["metadata"]["name"]: item["spec"] for item in items}
    assert {name: (spec.get("parent"), spec.get("weight", 1)) for name, spec in specs.items()} == {
        "root.eng": (None, 3),
        "dev": ("root.eng", 1),
        "prod": ("root.eng", 2),
        "sci": (None, 1),
    }
    assert int(specs["root.eng"]["quota"][GPU]) == 3


def test_koordinators_gang_with_no_minimum_is_the_pod_group_of_that_name():
    members = noted(pods("p", 3, gpu=1), {KOORDINATOR + "name": "g"})
    group = custom("scheduling.sigs.k8s.io/v1alpha1", "PodGroup", "g", {"minMember": 3})
    assert [len(Planned(node("n0", gpu=gpus), group, members).binds) for gpus in (2, 3)] == [0, 3]
    assert "PodGroup default/g does not exist" in Planned(node("n0", gpu=3), members).message("p-0")


@pytest.mark.parametrize("misplaced", [{}, {"kueue.x-k8s.io/pod-group-total-count": "2"}])
def test_kueues_pod_group_with_no_size_is_named(misplaced):
    (line,) = warnings(Planned(nodes(1), pod("p", labels={"kueue.x-k8s.io/pod-group-name": "g"} | misplaced)))
    assert "pod-group-name without the annotation kueue.x-k8s.io/pod-group-total-count" in line
