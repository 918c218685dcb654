"""Minimums, roles, elastic pods and the order of gangs."""

import pytest

from tests.support.builders import KEY, gang, node, nodes, pod, pods, stamp
from tests.support.planning import Planned


def test_a_gang_takes_all_it_needs_or_nothing():
    planned = Planned(nodes(3, gpu=1), gang("older", 2, gpu=1, age=90), gang("newer", 2, gpu=1))
    assert planned.binds == {"older-0": "n0", "older-1": "n1"}
    assert planned.reasons == {"newer-0": "Unschedulable", "newer-1": "Unschedulable"}


def test_a_refused_gang_holds_up_nobody():
    planned = Planned(node("n0", gpu=8), gang("huge", 2, gpu=8, priority=100), pod("small", gpu=8))
    assert planned.binds == {"small": "n0"}


@pytest.mark.parametrize(
    ("first", "second"),
    [({"priority": 1}, {"age": 900}), ({"age": 61}, {}), ({"ns": "a"}, {"ns": "b"})],
    ids=["priority", "age", "name"],
)
def test_the_order_of_gangs(first, second):
    assert Planned(node("n0", gpu=1), pod("a", gpu=1, **second), pod("z", gpu=1, **first)).binds == {"z": "n0"}


def test_a_gang_has_its_highest_members_priority():
    members = gang("g", 1, 2, part="low", gpu=1) + gang("g", 1, 2, part="high", gpu=1, priority=9)
    assert Planned(node("n0", gpu=2), members, pod("rival", gpu=1, priority=5)).count("low", "high") == [1, 1]


def test_a_pod_has_its_jobs_age():
    job = {"kind": "Job", "metadata": {"name": "old", "uid": "uid-old", "creationTimestamp": stamp(-900)}}
    planned = Planned(node("n0", gpu=1), job, pod("remade", gpu=1, age=1, owner=("Job", "old")), pod("other", gpu=1))
    assert planned.binds == {"remade": "n0"}


def test_a_gang_bound_in_part_goes_first():
    planned = Planned(
        nodes(2, gpu=1),
        gang("g", 2, gpu=1, on=["n0", None]),
        pod("urgent", gpu=1, priority=9, preemptionPolicy="Never"),
    )
    assert planned.binds == {"g-1": "n1"}


def test_the_largest_minimum_holds():
    planned = Planned(node("n0"), gang("g", 1, 2, part="a"), gang("g", 1, 3, part="b"))
    assert planned.message("a-0") == "2 of the 3 members that it needs are here"


def test_each_role_gets_its_minimum_before_the_rest_is_filled():
    workers = gang("g", 6, 4, part="worker", role_minimum=1, cpu=2)
    servers = gang("g", 3, 4, part="server", role_minimum=2, cpu=1)
    assert Planned(node("n0", cpu=6), workers, servers).count("worker", "server") == [2, 2]


def test_a_role_can_be_short_while_the_total_is_not():
    planned = Planned(node("n0"), gang("g", 5, 3, part="worker"), gang("g", 1, 3, part="server", role_minimum=2))
    assert planned.message("worker-0") == "1 of the 2 members of role server that it needs is here"


def test_a_running_gang_that_lost_a_whole_role_needs_all_of_that_role():
    workers = gang("g", 3, 3, part="worker", on="n0")
    assert Planned(node("n0", cpu=1), workers, gang("g", 2, 3, part="server", role_minimum=2, cpu=1)).binds == {}


def test_elastic_pods_come_after_every_minimum_and_start_singly():
    planned = Planned(node("n0", gpu=5), gang("a", 9, 2, gpu=1, age=90), gang("b", 2, gpu=1))
    assert list(planned.binds) == ["a-0", "a-1", "b-0", "b-1", "a-2"]
    assert planned.message("a-8").startswith("6 elastic pods need 1 nvidia.com/gpu each; 0/")


def test_a_minimum_is_not_bound_where_an_elastic_pod_would_then_preempt_it():
    planned = Planned(node("n0", gpu=5), gang("a", 9, 2, gpu=1, priority=9), gang("b", 2, gpu=1))
    assert planned.count("a", "b") == [5, 0]


def test_the_minimum_is_made_of_whichever_members_fit():
    planned = Planned(node("n0", gpu=4), gang("g", 2, 3, part="big", gpu=4), gang("g", 3, 3, part="small", gpu=1))
    assert planned.count("big", "small") == [0, 3]


@pytest.mark.parametrize(
    ("other", "starts"),
    [
        ({"phase": "Succeeded"}, True),
        ({"phase": "Succeeded", "owner": ("Job", "now")}, True),
        ({"phase": "Succeeded", "owner": ("Job", "before")}, False),
        ({"phase": "Succeeded", "disrupted": True}, False),
        ({"phase": "Failed"}, False),
        ({"deleted": 30}, False),
        ({"schedulerName": "other"}, False),
    ],
)
def test_which_members_count_toward_the_minimum(other, starts):
    members = gang("g", 1, 2, part="other", on="n0", **other) + gang("g", 1, 2, part="new", owner=("Job", "now"))
    assert Planned(node("n0"), members).binds == ({"new-0": "n0"} if starts else {})


def test_an_earlier_runs_larger_minimum_is_forgotten():
    earlier = gang("g", 1, 9, part="old", on="n0", phase="Failed")
    assert Planned(node("n0"), earlier, gang("g", 2)).count("g") == [2]


def test_a_gated_member_holds_its_gang_only_if_it_is_needed():
    def reasons(minimum):
        gated = gang("g", 1, minimum, part="gated", schedulingGates=[{"name": "hold"}])
        return Planned(node("n0"), gated, gang("g", 1, minimum, part="free")).reasons

    assert reasons(2) == {"gated-0": "SchedulingGated", "free-0": "WaitingForMembers"}
    assert reasons(1) == {"gated-0": "SchedulingGated"}


def test_an_unsupported_member_is_named_to_the_others():
    shares = [{"name": "main", "resources": {"limits": {"nvidia.com/gpumem": "1"}}}]
    planned = Planned(node("n0"), gang("g", 1, 2, part="a"), gang("g", 1, 2, part="b", containers=shares))
    assert planned.reasons == {"a-0": "Unsupported", "b-0": "Unsupported"}
    assert planned.message("a-0").startswith("member b-0 uses a GPU fraction")


def test_a_gang_whose_size_nothing_gives_is_invalid():
    assert Planned(node("n0"), pods("g", 2, labels={KEY + "gang": "g"})).reasons == {"g-0": "Invalid", "g-1": "Invalid"}


def test_one_name_in_two_namespaces_or_on_a_lone_pod_is_not_one_gang():
    planned = Planned(node("n0"), gang("g", 1, 2, part="a", ns="a"), gang("g", 1, 2, part="b"), pod("g"))
    assert planned.binds == {"g": "n0"}


def test_a_waiting_pod_that_is_being_deleted_is_not_planned():
    planned = Planned(node("n0"), pod("p", deleted=30))
    assert (planned.binds, planned.reasons) == ({}, {})


@pytest.mark.parametrize("ending", [{"deleted": 30}, {"phase": "Failed"}])
def test_a_role_keeps_its_minimum_while_its_pod_is_replaced(ending):
    server = gang("g", 1, 3, part="server", role_minimum=1, on="n0", **ending)
    assert Planned(node("n0"), gang("g", 3, part="worker"), server).reasons["worker-0"] == "WaitingForMembers"


def test_the_minimum_is_filled_with_the_members_of_higher_priority():
    members = gang("g", 1, part="large", gpu=8) + gang("g", 1, part="urgent", gpu=1, priority=9)
    assert Planned(node("n0", gpu=8), members).binds == {"urgent-0": "n0"}
