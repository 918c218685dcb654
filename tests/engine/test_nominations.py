"""The later view: terminating pods, and room held by name."""

import pytest

from tests.support.builders import HOST, NOW, apart, beside, gang, node, nodes, pod, spread
from tests.support.planning import Planned

GATED = {"schedulingGates": [{"name": "hold"}]}


def test_if_one_member_must_wait_for_room_all_are_nominated_and_keep_it():
    planned = Planned(nodes(2, gpu=8), pod("dying", gpu=8, on="n0", deleted=30), gang("g", 2, gpu=8), pod("z", gpu=1))
    assert (planned.binds, planned.nominations) == ({}, {"g-0": "n0", "g-1": "n1"})
    assert planned.reasons == {"g-0": "WaitingForRoom", "g-1": "WaitingForRoom", "z": "Unschedulable"}


def test_a_terminating_pod_takes_its_anti_affinity_with_it():
    dying = pod("dying", on="n0", deleted=30, affinity=apart(app="x"))
    assert Planned(node("n0"), dying, pod("p", labels={"app": "x"})).nominations == {"p": "n0"}


def test_nobody_waits_for_a_stuck_pod():
    cluster = [node("n0", gpu=1), pod("dying", gpu=1, on="n0", deleted=0), pod("p", gpu=1)]
    hopeful = Planned(cluster, now=NOW + 299)
    assert (hopeful.nominations, hopeful.plan.expires) == ({"p": "n0"}, NOW + 300)
    assert Planned(cluster, now=NOW + 300).reasons == {"p": "Unschedulable"}


def test_the_named_node_is_tried_first_by_the_member_that_names_it():
    members = gang("g", 2, gpu=1)
    members[1]["status"]["nominatedNodeName"] = "n2"
    assert Planned(nodes(3, gpu=1), members).binds == {"g-0": "n0", "g-1": "n2"}


def test_a_nominee_starts_elsewhere_if_it_can_and_its_room_is_offered_again():
    cluster = [*nodes(2, gpu=2), pod("dying", gpu=1, on="n0", deleted=30)]
    planned = Planned(cluster, pod("p", gpu=2, nominated="n0"), pod("older", gpu=1, age=90, nodeSelector={HOST: "n0"}))
    assert planned.binds == {"p": "n1", "older": "n0"}


def test_a_hint_never_overrides_a_constraint():
    planned = Planned(node("n0", cordoned=True), node("n1"), pod("p", nominated="n0"), pod("q", nominated="absent"))
    assert planned.binds == {"p": "n1", "q": "n1"}


@pytest.mark.parametrize("holder", [GATED, {"schedulerName": "other"}])
@pytest.mark.parametrize(("priority", "binds"), [(5, {}), (6, {"p": "n0"})])
def test_only_a_higher_priority_takes_held_room(holder, priority, binds):
    held = pod("held", gpu=1, nominated="n0", priority=5, **holder)
    assert Planned(node("n0", gpu=1), held, pod("p", gpu=1, age=900, priority=priority)).binds == binds


def test_held_room_is_not_taken_while_other_room_is_free():
    cluster = nodes(2, gpu=1), pod("held", gpu=1, nominated="n0", **GATED)
    planned = Planned(*cluster, pod("p", gpu=1, priority=9))
    assert (planned.binds, planned.nominations) == ({"p": "n1"}, {"held": "n0"})
    assert Planned(*cluster, gang("g", 2, 1, gpu=1, priority=9)).binds == {"g-0": "n1", "g-1": "n0"}


@pytest.mark.parametrize(("writer", "kept"), [("gangline", {}), ("autoscaler", {"g-0": "n0"}), (None, {"g-0": "n0"})])
def test_a_refused_gang_gives_up_only_our_own_nominations(writer, kept):
    members = gang("g", 2, gpu=1, nominated="n0", nominated_by=writer)
    members[1]["status"]["nominatedNodeName"] = "still-to-come"
    assert Planned(node("n0", gpu=1), members).nominations == kept


def test_a_gang_that_loses_part_of_its_room_frees_the_rest():
    members = gang("g", 2, gpu=1)
    for index, member in enumerate(members):
        member["status"]["nominatedNodeName"] = f"n{index}"
    planned = Planned(nodes(2, gpu=1), members, pod("urgent", gpu=1, priority=9), pod("older", gpu=1, age=90))
    assert (planned.binds, planned.nominations) == ({"urgent": "n0", "older": "n1"}, {})


def test_no_elastic_pod_starts_before_its_nominated_minimum():
    members = gang("g", 1, 1, part="big", role_minimum=1, gpu=8) + gang("g", 1, 1, part="small")
    planned = Planned(node("n0", gpu=8), pod("dying", gpu=8, on="n0", deleted=30), members)
    assert (planned.binds, planned.nominations) == ({}, {"big-0": "n0", "small-0": "n0"})


@pytest.mark.parametrize(
    ("rule", "zone"),
    [({"topologySpreadConstraints": [spread("zone", app="x")]}, "a"), ({"affinity": beside("zone", app="x")}, "b")],
)
def test_a_bind_spoils_no_nomination(rule, zone):
    cluster = [node("a", zone="a", cpu=2 if zone == "a" else 1), node("b", zone="b", cpu=1 if zone == "a" else 2)]
    held = pod("held", nominated="b", labels={"app": "x"}, **rule, **GATED)
    planned = Planned(cluster, held, pod("p", cpu=1, labels={"app": "x"}))  # packing alone prefers the other zone
    assert (planned.binds, planned.nominations) == ({"p": zone}, {"held": "b"})


def test_room_that_a_failed_plan_frees_goes_to_the_nomination_that_it_blocked():
    failed = gang("big", 2, gpu=4, priority=5, nominated="n0", nominated_by="gangline")
    planned = Planned(node("n0", gpu=4), failed, pod("held", gpu=4, nominated="n0", **GATED), pod("thief", gpu=4))
    assert (planned.binds, planned.nominations) == ({}, {"held": "n0"})


def test_a_pod_is_nominated_beside_a_nominee_and_loses_that_with_it():
    cluster = [node("n0", gpu=1), pod("db", gpu=1, labels={"app": "db"}, nominated="n0", **GATED)]
    assert Planned(cluster, pod("fan", affinity=beside(app="db"))).nominations == {"db": "n0", "fan": "n0"}
    fan = pod("fan", affinity=beside(app="db"), nominated="n0", priority=9, **GATED)
    planned = Planned(cluster, fan, pod("urgent", gpu=1, priority=5))
    assert (planned.binds, planned.nominations) == ({"urgent": "n0"}, {})


def test_held_room_has_its_gangs_priority():
    members = gang("g", 1, 3, part="low", gpu=1, nominated="n0") + gang("g", 1, 3, part="high", priority=9)
    assert Planned(node("n0", gpu=1), members, pod("p", gpu=1, priority=5)).binds == {}


def test_room_held_for_a_gang_bound_in_part_is_not_taken_alone():
    members = gang("g", 2, gpu=1, on=["n0", None], notes={"preemptible": "false"})
    planned = Planned(nodes(2, gpu=1), pod("dying", gpu=1, on="n1", deleted=30), members, pod("p", gpu=1, priority=9))
    assert planned.nominations == {"g-1": "n1"}


def test_a_hint_does_not_push_out_a_nomination_of_ours():
    ours, hinted = (
        pod("ours", gpu=1, nominated="n0", nominated_by="gangline"),
        pod("hinted", gpu=1, age=90, nominated="n0"),
    )
    assert Planned(node("n0", gpu=1), pod("dying", gpu=1, on="n0", deleted=30), ours, hinted).nominations == {
        "ours": "n0"
    }
