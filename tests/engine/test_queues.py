"""Fair share, order, caps, and who may use which queue."""

import pytest

from gangline.engine.quota.shares import ShareInput, divide
from gangline.render.queue_messages import fault_in_words
from tests.support.builders import GPU, KEY, beside, gang, namespace, node, nodes, pod, pods, queue
from tests.support.planning import Planned, engine_of

PROTECTED = {"notes": {"preemptible": "false"}}


@pytest.mark.parametrize(
    ("total", "bids", "shares"),
    [
        (100, [(100, 40, 1, 0), (100, 20, 3, 0), (10, 20, 1, 0)], [48, 42, 10]),  # equal remainders: the first
        (100, [(50, 10, 1, 1), (100, 10, 1, 0), (25, 10, 3, 0)], [50, 25, 25]),  # a tier first; the rest spills over
        (12, [(8, 8, 1, 0), (8, 16, 9, 0), (8, 0, 1, 9)], [6, 6, 0]),  # quotas are scaled down
        (10, [(9, 2, 0, 0), (3, 0, 1, 0)], [2, 3]),  # no weight, no surplus
        (2, [(5, 0, 1, 0)] * 3, [1, 1, 0]),
    ],
)
def test_dividing_one_resource(total, bids, shares):
    assert divide(total, [ShareInput(*bid) for bid in bids]) == shares


def test_capacity_leaves_out_cordoned_nodes_and_other_schedulers_pods():
    cluster = [node("n0", gpu=8), node("n1", gpu=8, cordoned=True), pod("x", gpu=2, on="n0", schedulerName="other")]
    assert Planned(cluster, queue("a", 1), pods("p", 20, gpu=1, queue="a")).shares() == {"a": 6}


@pytest.mark.parametrize(
    ("work", "share"),
    [
        (pods("w", 2, gpu=1), 2),
        (pods("w", 2, gpu=1, on="n0", deleted=30), 2),
        (gang("w", 2, 3, gpu=1), 2),
        (pods("w", 2, gpu=1, affinity=beside(app="db")), 2),
        (gang("w", 9, gpu=1), 0),
        (pods("w", 2, gpu=1, nodeSelector={"no": "where"}), 0),
        (pods("w", 2, gpu=1, schedulingGates=[{"name": "hold"}]), 0),
    ],
)
def test_what_counts_as_demand(work, share):
    for member in work:
        member["metadata"]["labels"][KEY + "queue"] = "a"
    planned = Planned(node("n0", gpu=8), queue("a", 4), queue("b", 4), work, pods("p", 8, gpu=1, queue="b"))
    assert planned.shares() == {"a": share, "b": 8 - share}


def test_quota_comes_first_then_share_and_elastic_pods_take_turns():
    queues = [queue("owner", 2), queue("x", 0), queue("y", 0)]
    work = (
        gang("x", 8, 1, gpu=1, queue="x", priority=99)
        + gang("y", 8, 1, gpu=1, queue="y")
        + pods("o", 2, gpu=1, queue="owner")
    )
    assert "".join(name[0] for name in Planned(node("n0", gpu=6), queues, work).binds) == "ooxyxy"


def test_a_limit_binds_at_every_level_and_elastic_pods_stop_at_it():
    queues = [queue("top", limit=3), queue("a", parent="top"), queue("b", parent="top")]
    planned = Planned(node("n0", gpu=8), queues, pod("x", gpu=1, on="n0", queue="b"), gang("g", 4, 1, gpu=1, queue="a"))
    assert planned.count("g") == [2]
    assert planned.message("g-3") == "it needs 1 nvidia.com/gpu, and queue top has 0 left of its limit of 3"


def test_a_minimum_is_made_of_the_members_that_fit_under_the_limit():
    members = gang("g", 2, 2, part="big", gpu=4, queue="a") + gang("g", 2, 2, part="small", gpu=1, queue="a")
    assert Planned(node("n0", gpu=16), queue("a", limit=2), members).count("big", "small") == [0, 2]


def test_a_reserve_is_kept_for_its_owner_alone():
    cluster = [node("n0", gpu=4), queue("owner", 3, reserve=3), queue("other", 1)]
    planned = Planned(cluster, pods("x", 2, gpu=1, queue="other"), pod("mine", gpu=2, queue="owner"))
    assert planned.count("x", "mine") == [1, 1]
    assert planned.message("x-1") == "it needs 1 nvidia.com/gpu, and 0 can be lent: 1 is reserved and idle (owner)"


def test_protected_work_must_fit_in_the_quota_only_where_there_are_quotas():
    assert Planned(node("n0", gpu=8), queue("a"), pods("p", 3, gpu=1, queue="a", **PROTECTED)).count("p") == [3]
    planned = Planned(node("n0", gpu=8), queue("a", 2), pods("p", 3, gpu=1, queue="a", **PROTECTED))
    assert planned.reasons == {"p-2": "OverLimit"}


@pytest.mark.parametrize(
    ("ns", "named", "reason"),
    [
        ("tied", None, None),
        ("tied", "open", "QueueForbidden"),
        ("tied", "listing", None),
        ("free", "listing", "QueueForbidden"),
        ("free", "open", None),
        ("free", "parent", "QueueForbidden"),
        ("free", "child", "QueueSuspended"),
        ("free", "absent", "QueueNotFound"),
    ],
)
def test_who_may_submit_where(ns, named, reason):
    queues = [queue("home"), queue("open"), queue("listing", namespaces=["tied"])]
    queues += [queue("parent", suspend=True), queue("child", parent="parent")]
    planned = Planned(node("n0"), queues, namespace("tied", **{KEY + "queue": "home"}), pod("p", ns=ns, queue=named))
    assert planned.reasons.get("p") == reason


def test_members_in_different_queues_are_invalid():
    members = gang("g", 1, 2, part="x", queue="a") + gang("g", 1, 2, part="y")
    assert (
        Planned(node("n0"), queue("a"), members).message("x-0") == "its members are in different queues, a and default"
    )


FAULTY = [
    *(queue("ring1", parent="ring2"), queue("ring2", parent="ring1"), queue("tail", 99, parent="ring1")),
    *(queue("orphan", 99, parent="gone"), queue("greedy", 9, limit=2), queue("mixed", {"cpu": 4, GPU: 1}, reserve=2)),
    *(queue("parent", 1), queue("child", 5, parent="parent")),
]


def faults_of(*manifests):
    return sorted(set(map(fault_in_words, engine_of(*manifests).queue_faults())))


def test_faults_in_the_tree_are_named():
    assert faults_of(FAULTY) == [
        "queue greedy has a quota of 9 nvidia.com/gpu, above its limit; 2 counts",
        "queue mixed reserves 2 nvidia.com/gpu, above its quota; 1 counts",
        "queue orphan has the parent gone, which does not exist",
        "the children of queue parent are promised 5 nvidia.com/gpu of its 1",
        "the parents of queue ring1 form a cycle: ring1 -> ring2 -> ring1",
        "the parents of queue ring2 form a cycle: ring2 -> ring1 -> ring2",
    ]


def test_a_quota_that_leaves_out_a_device_is_named_but_not_one_that_leaves_out_cpu():
    assert faults_of(queue("a", 1), queue("b", {"cpu": 4})) == [
        "the quota of queue b leaves out nvidia.com/gpu, so all its use of that is borrowed"
    ]


@pytest.mark.parametrize("field", ["quota", "limit"])
def test_a_resource_that_no_node_offers_is_named(field):
    assert faults_of(node("n0", gpu=4), queue("a", **{field: {GPU: 4}})) == []
    assert faults_of(node("n0", gpu=4), queue("a", **{field: {"nvidia.com/gpus": 4}})) == [
        "queue a names nvidia.com/gpus, which no node offers; the nearest is nvidia.com/gpu"
    ]


def test_a_misspelt_resource_is_no_fault_of_the_siblings():
    assert faults_of(node("n0", gpu=8), queue("a", {"nvidia.com/gpus": 4}), queue("b", 2), queue("c", 2)) == [
        "queue a names nvidia.com/gpus, which no node offers; the nearest is nvidia.com/gpu",
        "the quota of queue a leaves out nvidia.com/gpu, so all its use of that is borrowed",
    ]


def test_top_level_quotas_above_the_cluster_are_named():
    assert faults_of(nodes(2, gpu=4), queue("a", 4), queue("b", 4), queue("child", 4, parent="b")) == []
    assert faults_of(nodes(2, gpu=4), queue("a", 4), queue("b", 5)) == [
        "the top-level quotas add up to 9 nvidia.com/gpu, and the nodes offer 8"
    ]
    assert not engine_of(nodes(2, gpu=4), queue("a", 4), queue("b", 5), cluster_grows=True).queue_faults()


def test_faulty_queues_harm_no_other():
    work = [pod(name, gpu=1, queue=name) for name in ("tail", "orphan", "child")]
    planned = Planned(nodes(1, gpu=5), FAULTY, queue("sound", 4), work, pods("ok", 4, gpu=1, on="n0", queue="sound"))
    assert (planned.evicted, planned.reasons["tail"], planned.reasons["orphan"]) == (
        [],
        "QueueNotFound",
        "QueueNotFound",
    )


def test_hints_hold_nothing_beyond_a_limit_or_in_a_queue_that_refuses_the_pod():
    hinted = [pod(f"p-{index}", gpu=4, nominated=f"n{index}", queue="a") for index in range(2)]
    assert Planned(nodes(2, gpu=4), queue("a", limit=4), hinted).binds == {"p-0": "n0"}
    assert Planned(nodes(2, gpu=4), queue("a", namespaces=["other"]), hinted).nominations == {}


def test_a_suspended_queue_mends_its_gangs_but_starts_no_elastic_pods():
    planned = Planned(node("n0"), queue("a", suspend=True), gang("g", 3, 2, on=["n0", None, None], queue="a"))
    assert (planned.binds, planned.reasons) == ({"g-1": "n0"}, {"g-2": "QueueSuspended"})
