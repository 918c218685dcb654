"""Room that is kept for a gang that has waited long, and who may use it meanwhile."""

import pytest

from gangline.render.messages import waiting_message
from tests.support.builders import HOST, NOW, gang, node, nodes, pod, pods, queue
from tests.support.planning import Planned

HOUR = 3600


def lasting(runtime, **notes):
    return {"notes": {"max-runtime": runtime} | notes}


def half_full(age=900, **big):
    """Two of four GPUs are in use for another hour, and a gang wants all four."""
    running = pod("running", gpu=2, on="n0", age=1800, **lasting("90m"))
    return [node("n0", gpu=4), running, *gang("big", 4, gpu=1, age=age, **big)]


def reserved(planned):
    return {entry.gang.name: entry.reserved.start for entry in planned.plan.waiting if entry.reserved}


def test_only_work_that_ends_in_time_fills_the_gap():
    others = pod("unknown", gpu=1, age=90), pod("long", gpu=1, **lasting("61m")), pod("short", gpu=1, **lasting("1h"))
    planned = Planned(half_full(), *others)
    assert (list(planned.binds), planned.nominations, reserved(planned)) == (["short"], {}, {"big": NOW + HOUR})
    assert "reserved for default/big" in planned.message("long")
    assert "should start by 2026-06-01T13:00:00Z" in waiting_message(planned.plan.waiting[0])


def test_a_gang_reserves_only_once_it_has_waited_and_a_pass_is_due_then():
    assert Planned(half_full(age=599), pod("small", gpu=1)).count("small") == [1]
    assert Planned(half_full(age=500)).plan.expires == NOW + 100
    assert Planned(half_full(age=60), pod("small", gpu=1, age=9), reserve_after=30).count("small") == [0]


def test_the_shortest_fills_the_gap_first():
    older = pod("older", gpu=2, age=99, activeDeadlineSeconds=1800)
    assert list(Planned(half_full(), older, pod("shorter", gpu=2, activeDeadlineSeconds=600)).binds) == ["shorter"]


def test_room_that_the_gang_will_not_need_is_lent_to_anyone():
    cluster = [*nodes(2, gpu=8), *pods("busy", 8, gpu=1, on="n0", **lasting("1h")), *gang("big", 10, gpu=1, age=900)]
    short = pod("short", gpu=1, **lasting("5m"))
    assert Planned(cluster, short, pods("stream", 8, gpu=1)).count("short", "stream") == [1, 6]


def test_work_ahead_in_line_and_work_that_the_gang_could_evict_are_not_kept_out():
    assert Planned(half_full(), pod("urgent", gpu=1, priority=5)).count("urgent") == [1]
    assert Planned(half_full(), pod("minor", gpu=1, priority=-5)).count("minor") == [1]
    assert Planned(half_full(), pod("minor", gpu=1, priority=-5, notes={"preemptible": "false"})).count("minor") == [0]
    assert Planned(half_full(preemptionPolicy="Never"), pod("minor", gpu=1, priority=-5)).count("minor") == [0]


def test_work_that_the_gang_could_evict_does_not_put_off_its_start():
    minor = pod("minor", gpu=1, on="n0", priority=-5, **lasting("9h"))
    assert reserved(Planned(half_full(), minor)) == {"big": NOW + HOUR}
    borrower = pod("borrower", gpu=1, on="n0", queue="b", **lasting("9h"))
    assert reserved(Planned(queue("default", 6), queue("b", 0), half_full(), borrower)) == {"big": NOW + HOUR}


def test_a_nomination_keeps_its_room():
    assert Planned(half_full(), pod("held", gpu=1, nominated="n0")).count("held") == [1]


@pytest.mark.parametrize(
    ("running", "small"),
    [
        ({"age": HOUR}, 0),
        ({"age": 13 * HOUR}, 1),
        ({"age": 13 * HOUR, **lasting("60h")}, 0),
        ({"owner": ("ReplicaSet", "web")}, 1),
        ({"notes": {"preemptible": "false"}}, 1),
        (lasting("1h", preemptible="false"), 0),
        ({"schedulerName": "default-scheduler"}, 0),
    ],
)
def test_room_is_held_only_for_a_start_that_is_declared_or_guessed_to_be_near(running, small):
    planned = Planned(
        node("n0", gpu=2), pod("r", gpu=1, on="n0", **running), pod("big", gpu=2, age=900), pod("small", gpu=1)
    )
    assert planned.count("small") == [small]
    assert (reserved(planned).get("big") is not None) == ("max-runtime" in running.get("notes", {}))


@pytest.mark.parametrize(("waited", "kept"), [(900, "n1"), (2 * HOUR, "n0")])
def test_guesses_choose_the_node_until_they_have_failed_and_then_the_emptiest_is_kept(waited, kept):
    running = pod("old", gpu=1, on="n0", age=HOUR), pod("young", gpu=3, on="n1", age=60)
    planned = Planned(nodes(2, gpu=4), *running, pod("big", gpu=4, age=waited), pods("small", 4, gpu=1))
    assert set(planned.binds.values()) == {"n0", "n1"} - {kept}


@pytest.mark.parametrize(
    ("waited", "others", "due"),
    [
        (2 * HOUR, [], 10 * HOUR),  # its horizon doubles
        (13 * HOUR, [], 11 * HOUR),  # and again
        (900, [], 2700),  # it is distrusted
        (2 * HOUR, [pod("long", gpu=1, **lasting("90m"))], 1800),  # the gap has grown
        (2 * HOUR, [pod("other", cpu=1, on="n0", age=0, **lasting("2h"))], 1801),  # it passes a declared end
    ],
)
def test_under_a_guess_a_pass_is_due_only_when_that_could_change_the_plan(waited, others, due):
    cluster = [node("n0", gpu=2), pod("r", gpu=1, on="n0", age=HOUR), pod("big", gpu=2, age=waited), *others]
    assert Planned(cluster).plan.expires == NOW + due


def test_a_later_gang_reserves_only_if_it_can_use_none_of_those_nodes():
    cluster = [node(name, gpu=2, pool=name) for name in "ab"] + [pod(n, gpu=1, on=n, **lasting("1h")) for n in "ab"]
    first = pod("first", gpu=2, age=999, nodeSelector={"pool": "a"})
    elsewhere, anywhere = pod("next", gpu=2, age=900, nodeSelector={"pool": "b"}), pod("next", gpu=2, age=900)
    assert list(reserved(Planned(cluster, first, elsewhere))) == ["first", "next"]
    assert Planned(cluster, first, anywhere, pod("small", gpu=1)).binds == {"small": "b"}


def test_a_port_is_reserved_like_any_room():
    running = pod("r", gpu=1, on="n0", **lasting("1h"))
    planned = Planned(
        node("n0", gpu=2), running, pod("big", gpu=2, port=80, age=900), pod("web", port=80), pod("other")
    )
    assert list(planned.binds) == ["other"]
    holder = pod("holder", port=80, on="n0", **lasting("2h"))
    assert reserved(Planned(node("n0"), holder, pod("big", port=80, age=900))) == {"big": NOW + 2 * HOUR - 60}


def test_a_queue_at_its_share_or_past_its_limit_reserves_nothing():
    assert reserved(Planned(queue("default", limit=3), half_full())) == {}
    assert list(reserved(Planned(queue("default", limit=4), half_full()))) == ["big"]
    rival = pods("rival", 2, gpu=1, queue="b", nodeSelector={"kubernetes.io/hostname": "n0"}, schedulingGates=[])
    assert reserved(Planned(queue("default", 2), queue("b", 2), half_full(), rival)) == {}


@pytest.mark.parametrize(
    ("late", "evicted"),
    [
        ({"age": 700}, ["late"]),
        ({"age": 700, "queue": "b"}, ["late"]),
        ({"age": 1000}, []),
        ({"age": 200}, []),
        ({"age": 700, "priority": 5}, []),
        ({"age": 700, **lasting("5m", preemptible="false")}, []),
    ],
)
def test_work_that_overruns_is_evicted_only_for_a_gang_that_was_waiting_when_it_started(late, evicted):
    queues = [queue("default", 1), queue("b", 1)]
    planned = Planned(
        node("n0", gpu=2), queues, pod("late", gpu=1, on="n0", **lasting("5m") | late), pod("big", gpu=2, age=900)
    )
    assert [(e.pod.name, e.reason) for e in planned.plan.evictions] == [(name, "Overran") for name in evicted]


def test_a_pass_is_due_when_work_that_overruns_loses_its_shelter():
    late = pod("late", gpu=1, on="n0", age=700, **lasting("5m"))
    planned = Planned(node("n0", gpu=2), queue("default", minRuntime="30m"), late, pod("big", gpu=2, age=900))
    assert (planned.evicted, planned.plan.expires) == ([], NOW + 1100)


def test_work_that_overruns_stays_while_the_gang_could_not_start_anyway():
    late = pod("late", gpu=1, on="n0", age=700, **lasting("5m"))
    planned = Planned(half_full(), late)
    assert (planned.evicted, reserved(planned)) == ([], {"big": NOW + HOUR})
    assert Planned(node("n0", gpu=2), late, pod("big", gpu=2, age=900), pause_evictions=True).evicted == []


@pytest.mark.parametrize("runtime", ["90", "0s", "soon"])
def test_a_runtime_that_cannot_be_read_is_named(runtime):
    assert "max-runtime" in Planned(node("n0"), pod("p", **lasting(runtime))).message("p")


def test_a_nomination_elsewhere_opens_no_reserved_room_to_the_pod_or_its_fellows():
    cluster = [node("n0", gpu=4), pod("running", gpu=2, on="n0", **lasting("1h")), pod("big", gpu=4, age=900)]
    cluster += [node("n1", gpu=1), pod("going", gpu=1, on="n1", deleted=10)]
    planned = Planned(cluster, pod("small", gpu=1, nominated="n1", nominated_by="gangline"))
    assert (planned.binds, planned.nominations) == ({}, {"small": "n1"})
    assert Planned(cluster, gang("elastic", 3, 1, gpu=1)).nominations == {"elastic-0": "n1"}


@pytest.mark.parametrize("waited", [900, 2 * HOUR])
def test_a_nominee_in_reserved_room_gets_its_own_and_no_more(waited):
    cluster = [node("n0", gpu=4), pod("running", gpu=1, on="n0"), pod("big", gpu=4, port=80, age=waited)]
    members = gang("g", 3, 1, gpu=1, **lasting("5m"))[:1] + gang("g", 3, 1, gpu=1, **lasting("9h"))[1:]
    members[0]["status"]["nominatedNodeName"] = "n0"
    assert Planned(cluster, pod("held", gpu=1, port=80, nominated="n0")).binds == {"held": "n0"}
    assert Planned(cluster, members).binds == {"g-0": "n0"}


@pytest.mark.parametrize("held", [lasting("5m"), {}])
def test_a_nominee_that_starts_or_moves_opens_no_reserved_room(held):
    nominee, long = pod("held", gpu=1, age=90, nominated="n0", **held), pod("long", gpu=1)
    assert list(Planned(half_full(), nominee, long).binds) == ["held"]
    cluster = [*half_full(nodeSelector={HOST: "n0"}), node("n1", gpu=1), pod("going", gpu=2, on="n0", deleted=10)]
    planned = Planned(cluster, nominee, long)
    assert (planned.binds, planned.nominations) == ({"held": "n1"}, {})


def test_a_broken_gang_that_is_let_go_gives_up_its_reservation_too():
    running = pod("running", gpu=2, on="n0", **lasting("1h"))
    broken = gang("broken", 2, gpu=2, on=["n0", None], age=900)
    planned = Planned(node("n0", gpu=5), running, broken, pod("small", gpu=3))
    assert (planned.evicted, planned.nominations) == (["broken-0"], {"small": "n0"})


def test_a_gang_that_outranks_only_a_stuck_pod_reserves_nothing():
    planned = Planned(
        node("n0", gpu=4), pod("stuck", gpu=4, on="n0", deleted=-900), pod("p", gpu=4, age=900, priority=1)
    )
    assert [(entry.gang.name, entry.reserved) for entry in planned.plan.waiting] == [("p", None)]
    assert not any(planned.plan.actions)


def overrunning(name="over", on="n0"):
    return [node(on, gpu=8), pod(name, gpu=8, on=on, age=20 * HOUR, **lasting("1h"))]


def test_a_pod_that_may_not_preempt_does_not_hold_up_its_twin():
    polite = pod("polite", gpu=8, age=40 * HOUR, preemptionPolicy="Never")
    planned = Planned(overrunning(), polite, pod("second", gpu=8, age=30 * HOUR))
    assert (planned.evicted, list(planned.nominations)) == (["over"], ["second"])


def test_a_gang_that_was_whole_too_late_to_evict_an_overrun_does_not_hold_up_its_twin():
    late = gang("first", 1, 2, part="a", gpu=4, age=40 * HOUR) + gang("first", 1, 2, part="b", gpu=4, age=HOUR)
    for member in late:
        del member["metadata"]["labels"]["gangline.dev/role"]
    planned = Planned(overrunning(), late, gang("second", 2, gpu=4, age=30 * HOUR))
    assert (planned.evicted, list(planned.nominations)) == (["over"], ["second-0", "second-1"])


def test_like_pods_each_evict_an_overrun_in_one_plan():
    planned = Planned(overrunning(), overrunning("other", "n1"), pods("p", 3, gpu=8, age=30 * HOUR))
    assert (planned.evicted, list(planned.nominations)) == (["other", "over"], ["p-0", "p-1"])
