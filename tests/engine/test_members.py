"""Members that are not interchangeable: essential ones, subgroups, and pods of an earlier run."""

import pytest

from gangline.model.pods import Pod, Protection
from tests.support.builders import KEY, gang, node, nodes, pod, pods, queue
from tests.support.operators import (
    annotated,
    in_kai_group,
    in_volcano_group,
    jobset,
    jobset_pods,
    kai_group,
    kai_queue,
    kubeflow,
    kubeflow_pods,
    leader_worker_set,
    lws_pods,
    ray_cluster,
    ray_pods,
    replicated,
    volcano_group,
)
from tests.support.planning import Planned
from tests.support.troubles import partitioned, upstream_group, with_status

KAI = {"scheduler_names": frozenset({"gangline", "kai-scheduler"})}


def essential(*manifests):
    grouped = Planned(node("n0"), *manifests).engine.pods.values()
    return sorted(each.name for each in grouped if each.membership.is_essential)


def torch(fields=None, **replicas):
    members = (kubeflow_pods("PyTorchJob", "t", role.lower(), count) for role, count in replicas.items())
    owner = kubeflow("PyTorchJob", "t", "pytorchReplicaSpecs", fields=fields, **replicas)
    return [owner, *(each for theirs in members for each in theirs)]


@pytest.mark.parametrize(
    ("manifests", "names"),
    [
        (torch(Master=1, Worker=2), ["t-master-0"]),
        (torch(Worker=3), ["t-worker-0"]),
        (torch({"elasticPolicy": {"minReplicas": 1}}, Master=1, Worker=2), ["t-master-0", "t-worker-0"]),
        (torch({"elasticPolicy": {"minReplicas": 1, "rdzvHost": "etcd"}}, Worker=2), []),
        (lws_pods("l", 0, 2, [0, 1]), ["l-0-0"]),
        ([volcano_group("g", 1), *in_volcano_group("g", ray_pods("rc", 2))], ["rc-head"]),
        (gang("g", 2, part="master"), []),
    ],
)
def test_which_members_are_essential(manifests, names):
    assert essential(manifests) == names


def test_a_pod_that_owns_other_members_is_essential():
    owning = gang("g", 1, part="first")
    assert essential(owning, gang("g", 2, 1, part="second", owner=("Pod", "default-first-0"))) == ["first-0"]


def test_an_essential_member_is_in_the_minimum_whatever_gave_the_total():
    owner, master, *workers = torch({"runPolicy": {"schedulingPolicy": {"minAvailable": 2}}}, Master=1, Worker=3)
    master["spec"]["nodeSelector"] = {"pool": "head"}
    assert Planned(node("n0", gpu=4), owner, master, workers).binds == {}
    assert len(Planned(node("n0", gpu=1), node("h", gpu=1, pool="head"), owner, master, workers).binds) == 2
    assert "0 of its 1 essential member" in Planned(node("n0", gpu=4), owner, workers).message("t-worker-0")


def test_the_rendezvous_host_starts_though_a_like_worker_is_older():
    owner, host, *others = torch({"elasticPolicy": {"minReplicas": 1}}, Worker=3)
    host["spec"]["nodeSelector"] = {"pool": "none"}
    assert Planned(node("n0", gpu=4), owner, host, others).binds == {}
    assert Planned(node("n0", gpu=4), owner, others).binds == {}


@pytest.mark.parametrize(("gpus", "parts"), [(1, ""), (2, "xx"), (3, "xx"), (4, "xxyy"), (9, "xxyy")])
def test_subgroups_start_whole(gpus, parts):
    planned = Planned(node("n0", gpu=gpus), partitioned("s", "xyxyz"))
    assert "".join(sorted(bind.pod.labels["part"] for bind in planned.plan.binds)) == parts
    assert planned.message("s-4") == "1 of the 2 members of its subgroup replica z is here"


def unlike_subgroups(parts, minimum=1):
    """Subgroups of two pods, each confined to the node of its letter."""
    group, *members = partitioned("s", parts * 2, minimum=minimum)
    for each in members:
        each["spec"]["nodeSelector"] = {"kubernetes.io/hostname": each["metadata"]["labels"]["part"]}
    return [group, *members]


@pytest.mark.parametrize("free", ["x", "y", "z", "xy", "xz", "yz"])
def test_the_minimum_takes_whichever_subgroups_fit(free):
    planned = Planned([node(name, gpu=2) for name in free], unlike_subgroups("xyz", len(free)))
    assert sorted(planned.binds.values()) == sorted(free * 2)


def test_nobody_is_evicted_for_one_subgroup_while_another_fits():
    queues = [queue("default", quota=2, limit=2), queue("other", quota=0)]
    borrower = pod("borrower", gpu=2, on="x", labels={"gangline.dev/queue": "other"})
    cluster = [*queues, node("x", gpu=2), borrower, *unlike_subgroups("xy")]
    assert Planned(cluster).evicted == ["borrower"]
    planned = Planned(cluster, node("y", gpu=2))
    assert (planned.evicted, set(planned.binds.values())) == ([], {"y"})


def test_a_waiting_gang_starts_when_room_frees_for_any_of_its_subgroups():
    busy = [pod(f"on-{name}", gpu=2, on=name) for name in "xy"]
    engine = Planned(node("x", gpu=2), node("y", gpu=2), busy, unlike_subgroups("xy")).engine
    engine.remove(Pod, "default/on-y")
    assert [bind.node for bind in engine.audited_plan().binds] == ["y", "y"]


def test_half_of_each_of_two_subgroups_is_no_minimum():
    assert Planned(node("n0", gpu=8), partitioned("s", "xy")).binds == {}


def test_an_elastic_subgroup_is_told_that_all_of_it_lacks_room():
    planned = Planned(node("n0", gpu=3), partitioned("s", "xxyy"))
    assert (planned.why["s-2"].needed, planned.why["s-2"].is_elastic) == (2, False)


def test_each_of_volcanos_subgroup_policies_is_a_minimum():
    def policy(name):
        selector = {"matchLabels": {"clique": name}}
        return {"name": name, "subGroupSize": 1, "minSubGroups": 1, "labelSelector": selector}

    group = volcano_group("g", 2, subGroupPolicy=[policy("prefill"), policy("decode")])
    members = pods("prefill", 2, gpu=1, labels={"clique": "prefill"})
    members += pods("decode", 1, gpu=4, labels={"clique": "decode"})
    counts = [
        Planned(node("n0", gpu=n), group, in_volcano_group("g", members)).count("prefill", "decode") for n in (4, 5)
    ]
    assert counts == [[0, 0], [1, 1]]


def test_a_pod_group_does_not_hide_a_multi_host_replica():
    owner = ray_cluster("rc", replicas=2, minReplicas=1, numOfHosts=2)
    assert len(Planned(node("n0", gpu=3), owner, kai_group("g", 3), in_kai_group("g", ray_pods("rc", 4, 2))).binds) == 3


def test_pods_that_a_grouper_has_yet_to_link_are_in_the_gang_of_those_that_it_has():
    owner, *members = torch(Master=1, Worker=3)
    in_kai_group("g", members[:2])
    planned = Planned(node("n0", gpu=4), owner, kai_group("g", 4), members)
    assert (len(planned.binds), [str(key) for key in planned.engine.gangs]) == (4, ["default/g"])


@pytest.mark.parametrize(("spec", "goes_whole"), [({}, False), ({"disruptionMode": {"all": {}}}, True)])
def test_a_group_may_go_only_as_a_whole(spec, goes_whole):
    (only,) = Planned(nodes(1), upstream_group("g", 1, pods("g", 2), **spec)).engine.gangs.values()
    assert only.goes_whole == goes_whole


def test_workers_that_are_older_than_their_leader_are_never_bound():
    workers = lws_pods("l", 0, 3, [1], age=30) + lws_pods("l", 0, 3, [2], age=1)
    planned = Planned(node("n0", gpu=8), leader_worker_set("l", 3), lws_pods("l", 0, 3, [0], age=2), workers)
    assert (planned.binds, planned.reasons["l-0-0"]) == ({}, "WaitingForMembers")
    assert planned.message("l-0-2") == "it is left from an earlier run of its job"


def test_pods_of_an_earlier_attempt_are_never_bound_even_in_a_pod_group():
    owner = with_status(jobset("js", replicated("w", 1, 2)), restarts=1)
    old, new = jobset_pods("js", "w", 0, 2), jobset_pods("js", "w", 0, 2, attempt=1)
    assert Planned(node("n0", gpu=8), owner, old).binds == {}
    in_volcano_group("g", old[1:] + new[1:])
    assert Planned(node("n0", gpu=8), owner, volcano_group("g", 2), old, new[:2]).binds == {}
    assert Planned(node("n0", gpu=8), owner, volcano_group("g", 2), old, new).count("js-w-0", "js-w-0-again") == [0, 2]


@pytest.mark.parametrize(
    ("fields", "priority", "protection"),
    [
        ({"owner": ("ReplicaSet", "s-5d"), "labels": {"pod-template-hash": "5d"}}, 125, Protection.NOT_PREEMPTIBLE),
        ({"owner": ("StatefulSet", "s"), "labels": {"notebook-name": "s"}}, 100, Protection.NOT_PREEMPTIBLE),
        ({"owner": ("StatefulSet", "s")}, 50, Protection.NONE),
        (
            {"owner": ("ReplicaSet", "s-5d"), "labels": {"pod-template-hash": "5d", "priorityClassName": "train"}},
            50,
            Protection.NONE,
        ),
    ],
)
def test_deployments_and_notebooks_keep_kais_protection_without_its_grouper(fields, priority, protection):
    serving = pod("s", gpu=1, on="n0", schedulerName="kai-scheduler", **fields)
    (only,) = Planned(node("n0", gpu=1), kai_queue("default-queue", 1), serving, **KAI).engine.gangs.values()
    assert (only.priority, only.protection) == (priority, protection)


def test_our_own_gang_label_does_not_hide_the_head():
    members = ray_pods("rc", 2)
    for each in members:
        each["metadata"]["labels"][KEY + "gang"] = "mine"
    assert essential(annotated(members, **{KEY + "min-members": "1"})) == ["rc-head"]
