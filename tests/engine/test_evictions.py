"""Who is evicted, who never is, and what `explain` says about it."""

import pytest

from gangline.model.plans import EvictionReason
from tests.support.builders import (
    GPU,
    HOST,
    NOW,
    apart,
    beside,
    gang,
    node,
    nodes,
    pod,
    pods,
    queue,
    spread,
)
from tests.support.planning import Planned
from tests.support.troubles import in_subgroups

URGENT = {"priority": 10}
QUEUES = [queue("owner", 8), queue("borrower", 0)]
TEN_MINUTES_OLD = "2026-06-01T12:09:00Z"


def test_the_gang_is_nominated_whole_and_binds_nothing_yet():
    planned = Planned(nodes(2, gpu=4), pod("low", gpu=4, on="n1"), gang("g", 2, gpu=4, **URGENT))
    assert (planned.binds, planned.evicted, planned.nominations) == ({}, ["low"], {"g-0": "n0", "g-1": "n1"})
    assert (str(planned.plan.evictions[0].preemptor), planned.plan.evictions[0].reason) == ("default/g", "Preempted")


@pytest.mark.parametrize(
    ("blocker", "preemptor"),
    [
        ({"port": 80}, {"port": 80}),
        ({"labels": {"a": "b"}}, {"affinity": apart("zone", a="b")}),
        ({"affinity": apart("zone", a="b")}, {"labels": {"a": "b"}}),
        ({"labels": {"a": "b"}}, {"labels": {"a": "b"}, "topologySpreadConstraints": [spread("zone", a="b")]}),
    ],
)
def test_every_kind_of_blocker_can_be_the_victim(blocker, preemptor):
    cluster = [
        node("n0", zone="a", gpu=1),
        node("n1", zone="a"),
        node("n2", zone="b"),
        pod("bystander", on="n0", age=1),
    ]
    blocking = pod("blocker", on="n0" if "port" in blocker else "n1", **blocker)
    assert Planned(cluster, blocking, pod("p", gpu=1, **URGENT, **preemptor)).evicted == ["blocker"]


def test_a_pod_slot_can_be_won():
    assert Planned(node("n0", slots=1), pod("low", on="n0"), pod("p", **URGENT)).evicted == ["low"]


def test_a_pod_that_the_preemptors_affinity_needs_is_no_victim():
    running = [pod("db", gpu=1, on="n0", age=1, labels={"app": "db"}), pod("other", gpu=1, on="n0")]
    assert Planned(node("n0", gpu=2), running, pod("p", gpu=1, affinity=beside(app="db"), **URGENT)).evicted == [
        "other"
    ]


@pytest.mark.parametrize(
    ("fields", "objection"),
    [
        ({"schedulerName": "other"}, "belongs to another scheduler"),
        ({"owner": ("DaemonSet", "d")}, "is run by a DaemonSet, mirrored or system-critical"),
        ({"priority": 2_000_000_000}, "is run by a DaemonSet, mirrored or system-critical"),
        ({"notes": {"preemptible": "false"}}, "is not preemptible"),
        ({"queue": "young"}, f"is within the minRuntime of queue young until {TEN_MINUTES_OLD} or later"),
        ({"queue": "closed"}, "is in queue closed, which is not reclaimable"),
        ({"queue": "deleted"}, "is left alone, since queue deleted is gone or takes no work"),
        ({"queue": "owner"}, "is in its own queue owner, at the same or a higher priority"),
        (
            {"queue": "entitled"},
            "is within the quota of queue entitled: at that priority and above it uses 8 nvidia.com/gpu"
            " (quota 8, fair share 4)",
        ),
    ],
)
def test_what_protects_a_pod(fields, objection):
    queues = [*QUEUES, queue("young", 0, minRuntime="10m"), queue("closed", 0, reclaimable=False), queue("entitled", 8)]
    running = pod("x", gpu=8, on="n0", **{"queue": "borrower"} | fields)
    planned = Planned(node("n0", gpu=8), queues, running, pod("p", gpu=8, queue="owner"))
    assert (planned.evicted, planned.denials("p")) == ([], [f"1 pod {objection}"])


def test_a_protection_that_runs_out_is_a_deadline():
    cluster = [
        node("n0", gpu=1),
        queue("default", minRuntime="10m"),
        pod("x", gpu=1, on="n0"),
        pod("p", gpu=1, **URGENT),
    ]
    assert (Planned(cluster).plan.expires, Planned(cluster, now=NOW + 540).evicted) == (NOW + 540, ["x"])


def test_a_queue_above_its_share_reclaims_nothing():
    running = pods("x", 4, gpu=1, on="n0", queue="borrower")
    planned = Planned(node("n0", gpu=4), queue("a", 0), queue("borrower", 0), running, pod("p", gpu=3, queue="a"))
    assert planned.denials("p") == [
        "4 pods stay, since with this gang queue a would use 3 nvidia.com/gpu (quota 0, fair share 2)"
    ]


def test_a_queues_most_important_work_is_never_reclaimed():
    running = [pod("major", gpu=2, on="n0", queue="b", priority=9), pod("minor", gpu=1, on="n1", queue="b")]
    planned = Planned(
        node("n0", gpu=2), node("n1", gpu=1), queue("a", 2), queue("b", 2), running, pod("p", gpu=2, queue="a")
    )
    assert planned.evicted == []


def test_victims_are_listed_in_an_order_in_which_each_is_allowed():
    running = [pod("large", gpu=3, on="n0", queue="b", age=1), pod("small", gpu=1, on="n0", queue="b")]
    plan = Planned(node("n0", gpu=4), queue("a", 4), queue("b", 2), running, pod("p", gpu=4, queue="a")).plan
    assert [eviction.pod.name for eviction in plan.evictions] == ["small", "large"]


def test_preempting_gets_a_queue_under_its_limit_and_needs_no_second_victim_for_room():
    running = [pod("own", gpu=4, on="n0", queue="owner"), pod("other", gpu=4, on="n1", queue="borrower", age=1)]
    cluster = [*nodes(2, gpu=4), queue("owner", 4, limit=4), queue("borrower", 0), *running]
    assert Planned(cluster, pod("p", gpu=4, queue="owner", **URGENT)).evicted == ["own"]


def test_reclaiming_gets_a_parent_under_its_limit():
    queues = [queue("top", 2, limit=2), queue("a", 2, parent="top"), queue("b", 0, parent="top")]
    planned = Planned(node("n0", gpu=8), queues, pod("x", gpu=2, on="n0", queue="b"), pod("p", gpu=2, queue="a"))
    assert planned.evicted == ["x"]


def test_whichever_members_are_in_the_way_can_be_the_elastic_ones_until_there_are_none():
    def evicted(taken):
        elastic = gang("e", 4, 2, gpu=1, on=["n0", "n1", "n2", "n3"])
        preemptors = [gang("g", 1, len(taken), part=f"m{n}", gpu=1, nodeSelector={HOST: n}, **URGENT)[0] for n in taken]
        return Planned(nodes(4, gpu=1), elastic, preemptors).evicted

    assert evicted(["n0", "n2"]) == ["e-0", "e-2"]
    assert evicted(["n0", "n1", "n2"]) == ["e-0", "e-1", "e-2", "e-3"]


def test_cheap_victims_are_given_back_when_a_dear_one_frees_room_for_all():
    running = [pod("cheap", gpu=1, on="n0", age=1), pod("dear", gpu=4, on="n1")]
    assert Planned(node("n0", gpu=1), node("n1", gpu=4), running, gang("g", 3, gpu=1, **URGENT)).evicted == ["dear"]


def test_a_victim_is_given_back_when_a_later_preemptor_frees_room_for_both():
    running = [pod("cheap", gpu=1, on="n0", age=1), pod("dear", gpu=4, on="n1")]
    planned = Planned(
        node("n0", gpu=1), node("n1", gpu=4), running, pod("first", gpu=1, priority=9), pod("second", gpu=3, priority=5)
    )
    assert (planned.evicted, planned.nominations) == (["dear"], {"first": "n1", "second": "n1"})


def test_a_victim_is_given_back_to_a_node_that_it_over_commits():
    running = [pod("cheap", gpu=1, cpu=2, on="n0", age=1), pod("dear", gpu=4, on="n1")]
    preemptors = [pod("first", gpu=1, priority=9), pod("second", gpu=3, priority=5)]
    assert Planned(node("n0", gpu=1, cpu=1), node("n1", gpu=4), running, preemptors).evicted == ["dear"]


def test_a_gang_whose_room_is_being_freed_evicts_nobody_else():
    running = [pod("dying", gpu=1, on="n0", deleted=30), pod("low", gpu=1, on="n1")]
    planned = Planned(nodes(2, gpu=1), running, pod("p", gpu=1, **URGENT))
    assert (planned.evicted, planned.nominations) == ([], {"p": "n0"})


def test_a_bind_that_the_next_pass_would_evict_is_withdrawn():
    planned = Planned(nodes(2, gpu=1), gang("g", 2, gpu=1, on=["n0", None]), pod("p", gpu=1, **URGENT))
    assert (planned.binds, planned.evicted) == ({"p": "n1"}, [])


def test_a_later_placement_can_give_a_refused_gang_a_right():
    cluster = [node("n0", gpu=2, pool="a"), node("n1", gpu=2), queue("a", 2), queue("b", 2)]
    borrower = [pod("old", gpu=2, on="n0", queue="b"), pod("new", gpu=2, queue="b")]
    planned = Planned(cluster, borrower, pod("p", gpu=2, queue="a", nodeSelector={"pool": "a"}))
    assert (planned.binds, planned.evicted) == ({"new": "n1"}, ["old"])


def test_a_spent_budget_is_reported_as_such():
    # Each member could have a node, but the borrower may lose only one of its three pods.
    running = pods("x", 3, gpu=2, on=["n0", "n1", "n2"], queue="b") + pods(
        "y", 2, gpu=1, on=["n0", "n1"], schedulerName="other"
    )
    cluster = [
        *nodes(2, gpu=4),
        node("n2", gpu=3),
        queue("a", 8),
        queue("b", 5),
        *running,
        *gang("g", 2, gpu=2, queue="a"),
    ]
    assert set(Planned(cluster).reasons.values()) == {"Unschedulable"}
    assert set(Planned(cluster, search_budget=0).reasons.values()) == {"SearchBudgetSpent"}


@pytest.mark.parametrize(
    ("others", "protected", "deadline"),
    [
        (gang("g", 1, 2, part="new", gpu=9, age=100), False, 200),
        (gang("g", 1, 2, part="stuck", on="n0", deleted=-100), False, 200),
        (gang("g", 1, 2, part="new", gpu=9, age=100), True, None),
        ([], False, None),
    ],
)
def test_a_gang_below_its_minimum_lets_go_only_if_it_cannot_be_mended(others, protected, deadline):
    cluster = [
        node("n0", gpu=1),
        *others,
        *gang("g", 1, 2, gpu=1, on="n0", age=900, notes={"preemptible": not protected}),
    ]
    assert [gang.evicted_at for gang in Planned(cluster).plan.incomplete] == [deadline and NOW + deadline]
    later = Planned(cluster, now=NOW + 200).plan
    assert [eviction.reason for eviction in later.evictions] == [EvictionReason.GANG_INCOMPLETE] * bool(deadline)


def test_a_nomination_that_is_taken_for_a_limit_does_not_come_back():
    held = pod("held", gpu=1, nominated="n0", schedulingGates=[{"name": "hold"}])
    planned = Planned(node("n0", gpu=8), queue("default", limit=1), held, pod("p", gpu=1, **URGENT))
    assert (planned.binds, planned.nominations) == ({"p": "n0"}, {})


def test_a_victim_gangs_waiting_members_may_start_afresh_in_the_same_pass():
    cluster = [node("n0", gpu=1, pool="a"), node("n1", gpu=1), pod("p", gpu=1, nodeSelector={"pool": "a"}, **URGENT)]
    assert Planned(cluster, gang("e", 2, 1, gpu=1, on=["n0", None])).binds == {"e-1": "n1"}
    assert Planned(cluster, gang("e", 3, 2, gpu=1, on=["n0", "n0", None])).reasons["e-2"] == "WaitingForMembers"


def test_work_within_its_quota_is_not_preempted_where_a_borrower_can_go_instead():
    running = [pod("own", gpu=4, on="n0", queue="owner"), pod("other", gpu=4, on="n1", queue="borrower", priority=5)]
    assert Planned(nodes(2, gpu=4), QUEUES, running, pod("p", gpu=4, queue="owner", **URGENT)).evicted == ["other"]


def test_a_reserve_that_is_lent_out_is_settled_in_one_pass():
    queues = [queue("idle", 2, reserve=2), queue("owner", 2), queue("borrower", 0)]
    running = pods("x", 4, gpu=1, on="n0", queue="borrower")
    assert len(Planned(node("n0", gpu=4), queues, running, pod("p", gpu=1, queue="owner")).evicted) == 3
    assert len(Planned(node("n0", gpu=4), queues, running, pod("p", gpu=1, queue="idle")).evicted) == 1


def test_work_on_a_cordoned_node_is_not_evicted_to_make_good_a_reserve():
    cluster = [node("n0", gpu=2, cordoned=True), node("n1", gpu=4), queue("a", 2), queue("b"), queue("r", 2, reserve=2)]
    running = [pod("young", gpu=2, on="n0", queue="b", age=1), pod("old", gpu=2, on="n1", queue="b")]
    assert Planned(cluster, running, pod("p", gpu=2, queue="a")).evicted == ["old"]


def test_a_broken_gang_is_not_evicted_if_the_pass_frees_room_for_it():
    broken = gang("g", 2, gpu=1, on=["n0", None], age=900, nodeSelector={"pool": "a"})
    failed = gang("f", 9, gpu=1, nominated="n1", nominated_by="gangline")
    planned = Planned(nodes(2, gpu=1, pool="a"), broken, failed)
    assert (planned.binds, planned.evicted) == ({"g-1": "n1"}, [])


def test_queues_do_not_trade_a_pod_slot_between_work_that_uses_different_resources():
    cluster = [node("n0", gpu=1, cpu=1, slots=1), node("n1", gpu=1, cpu=1), queue("a"), queue("b")]
    settled = [pod("a-cpu", cpu=1, on="n1", queue="a"), pod("b-gpu", gpu=1, on="n1", queue="b")]
    planned = Planned(cluster, settled, pod("a-gpu", gpu=1, on="n0", queue="a"), pod("b-cpu", cpu=1, queue="b"))
    assert planned.evicted == []


def test_nor_an_anti_affinity_when_each_is_above_its_quota_on_the_others_resource():
    queues = [queue("a", {GPU: 1, "cpu": 0}), queue("b", {GPU: 0, "cpu": 1})]
    settled = [pod("a-cpu", cpu=1, on="n0", queue="a"), pod("b-gpu", gpu=1, on="n0", queue="b")]
    rivals = [
        pod("b-cpu", cpu=1, on="n0", queue="b", labels={"k": "v"}),
        pod("a-gpu", gpu=1, queue="a", affinity=apart(k="v")),
    ]
    assert Planned(node("n0", gpu=2), queues, settled, rivals).evicted == []


def test_members_are_placed_again_when_a_victim_kept_their_spread_in_balance():
    web = {"labels": {"app": "web"}}
    running = pods("stays", 2, on="a", priority=99, **web) + gang("goes", 2, gpu=1, on="b", **web)
    members = gang("g", 2, gpu=1, topologySpreadConstraints=[spread("zone", app="web")], **web, **URGENT)
    planned = Planned(node("a", gpu=2, zone="a"), node("b", gpu=2, zone="b"), running, members)
    assert planned.nominations == {"g-0": "b", "g-1": "b"}


def test_a_subgroups_waiting_member_is_not_bound_while_its_running_one_is_evicted():
    members = in_subgroups("v", gang("v", 4, gpu=1, on=["n0", None, "n1", "n1"]), size=2)
    cluster = node("n0", gpu=1, pool="a"), node("n1", gpu=3), pod("p", gpu=1, nodeSelector={"pool": "a"}, **URGENT)
    planned = Planned(*cluster, members)
    assert (planned.evicted, planned.binds) == (["v-0"], {})


def test_a_victim_is_given_back_although_its_members_break_their_own_anti_affinity():
    small = gang("small", 3, on=["n0", "n1", "n1"], labels={"kind": "x"})
    small[2]["spec"]["affinity"] = apart(kind="x")
    cluster = node("n0", gpu=4, slots=3), node("n1", gpu=2), small, gang("big", 3, gpu=1, on=["n0", "n0", "n1"])
    assert Planned(*cluster, pods("p", 2, gpu=2, **URGENT)).evicted == ["big-0", "big-1", "big-2"]


@pytest.mark.parametrize("limit", [None, 1])
def test_a_victim_is_given_back_although_its_queue_is_above_its_limit(limit):
    cluster = nodes(2, gpu=2), node("n2", gpu=1), queue("a", 4), queue("b", 0), queue("c", 0, limit=limit)
    small = [
        pod("v", gpu=1, on="n0", queue="c"),
        pod("stays", gpu=1, on="n2", queue="c", notes={"preemptible": "false"}),
    ]
    big = gang("big", 3, gpu=1, on=["n0", "n1", "n1"], queue="b")
    waiting = [pod("p", gpu=1, queue="a", age=90), pod("q", gpu=1, queue="a")]
    assert Planned(*cluster, small, big, waiting).evicted == ["big-0", "big-1", "big-2"]


def test_victims_that_only_a_limit_needs_are_found_when_the_cheapest_may_not_go():
    teams = [queue(name, quota, parent="top") for name, quota in (("a", 2), ("b", 6), ("c", 4))]
    running = [
        pod(f"r{i}", gpu=gpus, on="n0", queue=team, priority=priority, age=9000 + i)
        for i, (team, gpus, priority) in enumerate([("c", 2, 0), ("a", 2, 0), ("c", 3, 5), ("b", 1, 0), ("b", 4, 5)])
    ]
    waiting = pod("w", gpu=2, queue="a", priority=3)
    assert Planned(node("n0", gpu=64), queue("top", 12, limit=12), teams, running, waiting).evicted == ["r1"]
