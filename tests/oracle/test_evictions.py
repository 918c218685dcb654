"""The audit refuses evictions that are needless, or that a protection or a setting forbids.

Each test shows a plan that passes, and then the one change for which it is refused.
"""

import pytest

from tests.support.builders import gang, node, nodes, pod, pods, queue
from tests.support.doctored_plans import objection
from tests.support.operators import job
from tests.support.troubles import finished, in_subgroups, owned_by_the_first, upstream_group

HOUR = 3600


def preempting(*others, victim=None, preemptor=None, reason="Preempted", **settings):
    """On a full node, p evicts v. `victim` and `preemptor` are further fields of those pods."""
    two = [pod("v", gpu=4, on="n0", **victim or {}), pod("p", gpu=4, **{"priority": 5} | (preemptor or {}))]
    return objection(node("n0", gpu=4), two, *others, nominations="p", evictions=[f"v {reason} p"], **settings)


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"victim": {"notes": {"preemptible": "false"}}}, "is protected"),
        ({"victim": {"owner": ("DaemonSet", "d")}}, "is protected"),
        ({"victim": {"schedulerName": "other"}}, "not a running pod of ours"),
        ({"victim": {"deleted": 10}}, "not a running pod of ours"),
        ({"victim": {"queue": "gone"}}, "is gone, so it must stay"),
        ({"preemptor": {"preemptionPolicy": "Never"}}, "never preempts"),
        ({"reason": "Reclaimed"}, "is not Reclaimed"),
        ({"reason": "GangIncomplete"}, "evicted as incomplete, but for"),
        ({"pause_evictions": True}, "paused"),
        ({"eviction_delay": 61}, "evictionDelay"),
    ],
)
def test_a_protection_or_a_setting(change, problem):
    assert not preempting()
    assert problem in preempting(**change)


def test_a_victim_within_min_runtime():
    assert not preempting(queue("default", minRuntime="60s"))
    assert "within minRuntime" in preempting(queue("default", minRuntime="61s"))
    assert "within minRuntime" in preempting(queue("top", minRuntime="61s"), queue("default", parent="top"))


def test_a_victim_that_is_about_to_end():
    ends_in_a_minute = {"notes": {"max-runtime": "2m"}}
    slow = ends_in_a_minute | {"terminationGracePeriodSeconds": 61}
    rival = pod("rival", gpu=4)
    assert not preempting(rival, victim=ends_in_a_minute)
    assert "declared to end within its grace period" in preempting(rival, victim=slow)
    assert not preempting(rival, queue("default", maxGracePeriod="30s"), victim=slow)


def test_room_that_a_declared_runtime_frees_in_time():
    def with_runtime(runtime):
        return preempting(node("n1", gpu=4), pod("ends", gpu=4, on="n1", priority=9, notes={"max-runtime": runtime}))

    assert not with_runtime("91s")
    assert "would have room by declared runtimes" in with_runtime("89s")


def test_members_that_are_not_elastic():
    def evicting(members, *names):
        cluster = node("n0", gpu=4), members, pod("p", gpu=len(names), priority=5)
        return objection(*cluster, nominations="p", evictions=[f"{name} Preempted p" for name in names])

    def elastic():
        return gang("v", 4, 1, gpu=1, on="n0")

    assert not evicting(owned_by_the_first(elastic()), "v-1")
    assert "in part" in evicting(owned_by_the_first(elastic()), "v-0")
    assert not evicting(in_subgroups("v", elastic(), size=2), "v-2", "v-3")
    assert "in part" in evicting(in_subgroups("v", elastic(), size=2), "v-3")
    assert not evicting(upstream_group("v", 1, elastic()), "v-3")
    assert "in part" in evicting(upstream_group("v", 1, elastic(), disruptionMode={"all": {}}), "v-3")


def test_a_finished_jobs_pods_go_one_by_one():
    cluster = node("n0", gpu=2), finished(gang("v", 2, gpu=1, on="n0"), 400), pod("p", gpu=1)
    assert not objection(*cluster, nominations="p", evictions=["v-0 Preempted p"])
    assert "nobody's way" in objection(*cluster, nominations="p", evictions=["v-0 Preempted p", "v-1 Preempted p"])


def test_more_evictions_than_a_minute_allows():
    cluster = nodes(2, gpu=4), pods("v", 2, gpu=4, on=["n0", "n1"]), pods("p", 2, gpu=4, priority=5)
    plan = {"nominations": "p-0 p-1@n1", "evictions": ["v-0 Preempted p-0", "v-1 Preempted p-1"]}
    assert not objection(*cluster, **plan, max_evictions_per_minute=2)
    assert "maxEvictionsPerMinute" in objection(*cluster, **plan, max_evictions_per_minute=1)


def test_a_gang_in_part_a_pod_twice_and_a_preemptor_without_a_node():
    def with_minimum(minimum, nominations="p", times=1):
        cluster = node("n0", gpu=4), gang("v", 2, minimum, gpu=2, on="n0"), pod("p", gpu=2, priority=5)
        return objection(*cluster, nominations=nominations, evictions=["v-1 Preempted p"] * times)

    assert not with_minimum(1)
    assert "evicted in part" in with_minimum(2)
    assert "evicted twice" in with_minimum(1, times=2)
    assert "in vain" in with_minimum(1, nominations="")


def test_a_gang_for_itself():
    members = gang("g", 2, 1, gpu=4, on=["n0", None])
    assert "for itself" in objection(node("n0", gpu=4), members, nominations="g-1", evictions=["g-0 Preempted g-1"])


@pytest.mark.parametrize(
    ("queues", "is_needed"),
    [
        ([], False),
        ([queue("default", limit=8)], False),
        ([queue("default", limit=7)], True),
        ([queue("default", 8), queue("other", 4, reserve=4)], False),
        ([queue("default", 8), queue("other", 5, reserve=5)], True),
    ],
)
def test_a_victim_on_another_node_is_in_the_way_only_of_a_cap_that_it_would_break(queues, is_needed):
    cluster = nodes(3, gpu=4), queues, pod("v", gpu=4, on="n1"), pod("p", gpu=4, priority=5)
    problem = objection(*cluster, nominations="p", evictions=["v Preempted p"])
    assert problem == ("" if is_needed else "default/v is in nobody's way")


def overrunning(*others, victim=None, preemptor=None):
    victim = {"age": HOUR, "notes": {"max-runtime": "10m"}, "owner": ("Job", "j")} | (victim or {})
    preemptor = {"age": 2 * HOUR, "priority": 0} | (preemptor or {})
    return preempting(*others, victim=victim, preemptor=preemptor, reason="Overran")


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"victim": {"notes": {"max-runtime": "2h"}}}, "has not overrun"),
        ({"victim": {"priority": 1}}, "outranks"),
        ({"preemptor": {"age": HOUR - 1}}, "was not waiting when"),
        ({"preemptor": {"age": 599}}, "too young to reserve"),
    ],
)
def test_an_overrun(change, problem):
    assert not overrunning()
    assert problem in overrunning(**change)


def test_a_second_try_goes_only_for_an_older_gang():
    assert not overrunning(job("j", 1, age=1.5 * HOUR))
    assert "second try" in overrunning(job("j", 1, age=3 * HOUR))


def test_an_incomplete_gang():
    def with_members(minimum, age):
        members = gang("g", 2, minimum, gpu=4, on=["n0", None], age=age)
        return objection(node("n0", gpu=4), members, evictions=["g-0 GangIncomplete g-0"])

    assert not with_members(2, age=300)
    assert "may yet be repaired" in with_members(2, age=299)
    assert "is not incomplete" in with_members(1, age=300)
