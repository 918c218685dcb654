"""Room that is held with no nomination written: on booting nodes, behind slow pods, and while evictionDelay runs."""

import pytest

from tests.support.builders import NOW, booting, gang, node, nodes, pod, pods, queue
from tests.support.planning import Planned

TYPE = {"node.kubernetes.io/instance-type": "p5"}
BORROWED = [
    *nodes(2, gpu=8, **TYPE),
    queue("own", 32),
    queue("guest", 0),
    *gang("b", 2, gpu=8, queue="guest", on=["n0", "n1"]),
]


def new_nodes(count, **how):
    return [booting(each, **how) for each in nodes(count, "new", gpu=8, **TYPE)]


def slow(name, on, seconds=7200, **fields):
    manifest = pod(name, on=on, deleted=seconds, **fields)
    manifest["metadata"]["deletionGracePeriodSeconds"] = seconds + 10
    return manifest


@pytest.mark.parametrize("has_gpus", [True, False])
def test_nobody_is_evicted_for_a_gang_that_booting_nodes_will_hold(has_gpus):
    planned = Planned(BORROWED, new_nodes(2, has_gpus=has_gpus), gang("g", 2, gpu=8, queue="own"))
    assert (planned.binds, planned.nominations, planned.evicted) == ({}, {}, [])
    assert planned.reasons["g-0"] == "Unschedulable"
    assert "nodes that are booting" in planned.message("g-0")
    assert planned.plan.expires == NOW + 540


@pytest.mark.parametrize(("node_age", "gang_age"), [(600, 60), (60, 900)])
def test_the_wait_for_booting_nodes_ends(node_age, gang_age):
    planned = Planned(BORROWED, new_nodes(2, age=node_age), gang("g", 2, gpu=8, queue="own", age=gang_age))
    assert planned.evicted == ["b-0", "b-1"]


@pytest.mark.parametrize(("gang_age", "evicted"), [(1300, []), (2100, ["b-0", "b-1"])])
def test_the_wait_for_booting_nodes_runs_from_the_end_of_patience(gang_age, evicted):
    waiting = gang("g", 2, gpu=8, queue="own", age=gang_age)
    assert Planned(BORROWED, new_nodes(2), waiting, reclaim_patience=1200).evicted == evicted


def test_a_node_with_no_gpus_of_another_type_is_not_booting():
    others = [booting(each, has_gpus=False) for each in nodes(2, "cpu", **{"node.kubernetes.io/instance-type": "m7"})]
    assert Planned(BORROWED, others, gang("g", 2, gpu=8, queue="own")).evicted == ["b-0", "b-1"]


def test_a_taint_that_will_stay_keeps_a_booting_node_closed():
    tainted = [booting(each) for each in nodes(2, "new", gpu=8, taints=["team=other:NoSchedule"])]
    assert Planned(BORROWED, tainted, gang("g", 2, gpu=8, queue="own")).evicted == ["b-0", "b-1"]


def test_two_gangs_do_not_count_on_the_same_booting_nodes():
    planned = Planned(BORROWED, new_nodes(2), gang("g", 2, gpu=8, queue="own"), gang("h", 2, gpu=8, queue="own", age=9))
    assert (planned.evicted, planned.nominations) == (["b-0", "b-1"], {"h-0": "n0", "h-1": "n1"})


def test_an_eviction_does_not_count_on_a_booting_node():
    assert Planned(BORROWED, new_nodes(1), gang("g", 3, gpu=8, queue="own")).evicted == []


LONE_BORROWERS = [*BORROWED[:4], *pods("b", 2, gpu=8, queue="guest", on=["n0", "n1"])]


@pytest.mark.parametrize("has_gpus", [True, False])
def test_evictions_wait_for_a_booting_node_that_spares_a_victim(has_gpus):
    planned = Planned(LONE_BORROWERS, new_nodes(1, has_gpus=has_gpus), gang("g", 2, gpu=8, queue="own"))
    assert (planned.evicted, planned.reasons["g-0"], planned.plan.expires) == ([], "Unschedulable", NOW + 540)
    assert "fewer need go once the booting nodes are ready" in planned.message("g-0")
    assert len(Planned(LONE_BORROWERS, node("new0", gpu=8), gang("g", 2, gpu=8, queue="own")).evicted) == 1


def test_evictions_do_not_wait_for_a_booting_node_that_spares_nobody():
    assert Planned(BORROWED, new_nodes(1), gang("g", 2, gpu=8, queue="own")).evicted == ["b-0", "b-1"]


def test_evictions_do_not_wait_for_a_booting_node_that_another_gang_holds():
    first = pod("first", gpu=8, queue="own", age=99)
    assert Planned(LONE_BORROWERS, new_nodes(1), first, gang("g", 2, gpu=8, queue="own")).evicted == ["b-0", "b-1"]


def test_an_idle_reserve_does_not_make_a_gang_evict_while_its_nodes_boot():
    reserved = node("spare", gpu=8), queue("prod", 8, reserve=8)
    assert Planned(BORROWED, *reserved, new_nodes(2), gang("g", 2, gpu=8, queue="own")).evicted == []


def test_the_nodes_that_came_first_are_held_while_the_last_boots():
    planned = Planned(node("n0", gpu=8), new_nodes(1), gang("g", 2, gpu=8), pod("small", gpu=1, age=1))
    assert (planned.binds, planned.nominations) == ({}, {})


def test_a_booting_node_wakes_one_gang_of_a_backlog():
    backlog = [each for index in range(50) for each in gang(f"g{index}", 2, gpu=8, age=100 - index)]
    planned = Planned(node("n0", gpu=8), new_nodes(1), backlog)
    assert (planned.plan.parked, [each.pod.name for each in planned.plan.placeholders]) == (49, ["g0-0", "g0-1"])


def test_a_gang_that_can_start_now_does_not_wait_for_booting_nodes():
    assert Planned(nodes(2, gpu=8), new_nodes(2), gang("g", 2, gpu=8)).where("g") == ["n0", "n1"]


def test_the_repair_clock_waits_for_a_booting_node():
    broken = [node("n0", gpu=8), *gang("g", 2, gpu=8, on=["n0", None], age=400)]
    assert Planned(broken).evicted == ["g-0"]
    assert Planned(broken, new_nodes(1)).evicted == []


def test_room_behind_a_slow_pod_is_held_and_not_written():
    planned = Planned(node("n0", gpu=8), slow("old", "n0", gpu=4), pod("big", gpu=8), pod("small", gpu=1, age=1))
    assert (planned.binds, planned.nominations, planned.reasons["big"]) == ({}, {}, "Unschedulable")
    assert "over ten minutes left to stop" in planned.message("big")


def test_the_nomination_is_written_once_ten_minutes_are_left():
    cluster = node("n0", gpu=8), slow("old", "n0", 660, gpu=8), pod("p", gpu=8)
    assert Planned(*cluster).plan.expires == NOW + 60
    assert Planned(*cluster, now=NOW + 60).nominations == {"p": "n0"}


def test_room_behind_a_quick_pod_comes_before_room_behind_a_slow_one():
    planned = Planned(nodes(2, gpu=8), slow("old", "n0", gpu=8), pod("q", gpu=8, on="n1", deleted=10), pod("p", gpu=8))
    assert planned.nominations == {"p": "n1"}


def test_an_eviction_does_not_count_on_a_slow_pod():
    cluster = [*nodes(2, gpu=8), slow("old", "n0", gpu=8), pod("low", gpu=8, on="n1"), *gang("g", 2, gpu=8, priority=9)]
    assert Planned(cluster).evicted == []
    planned = Planned(cluster, node("n2", gpu=8), pod("other", gpu=8, on="n2"))
    assert (planned.evicted, sorted(planned.nominations.values())) == (["low", "other"], ["n1", "n2"])


def test_no_nomination_is_written_while_the_eviction_delay_runs():
    cluster = node("n0", gpu=8), pod("old", gpu=8, on="n0", deleted=200), pod("p", gpu=8)
    planned = Planned(*cluster, eviction_delay=100)
    assert (planned.nominations, planned.reasons, planned.plan.expires) == ({}, {"p": "Unschedulable"}, NOW + 40)
    assert Planned(*cluster, eviction_delay=100, now=NOW + 40).nominations == {"p": "n0"}
