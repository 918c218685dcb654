"""Waiting gangs use up their queues' limits in order, so that no node is bought for what a limit forbids."""

from gangline.engine.api import Reasons
from gangline.model.pods import Pod
from tests.support.builders import NOW, gang, node, pod, pods, queue
from tests.support.planning import Planned, engine_of


def asking(planned):
    assert set(planned.reasons.values()) <= {"Unschedulable", "OverLimit"}
    return sorted(name for name, reason in planned.reasons.items() if reason == "Unschedulable")


def test_those_beyond_the_limit_are_over_it():
    planned = Planned(node("n0", gpu=8), queue("a", 8, limit=24), pods("p", 5, gpu=8, queue="a"))
    assert (list(planned.binds), asking(planned)) == (["p-0"], ["p-1", "p-2"])
    assert planned.message("p-3").endswith("has 0 left of its limit of 24, once the work ahead of it has started")


def test_a_small_gang_may_use_what_a_large_one_leaves():
    waiting = gang("g", 2, gpu=8, queue="a", age=90), gang("h", 2, gpu=8, queue="a", age=80), pod("p", gpu=8, queue="a")
    assert asking(Planned(node("cpu"), queue("a", limit=24), *waiting)) == ["g-0", "g-1", "p"]


def test_elastic_pods_come_after_all_minimums():
    waiting = gang("g", 5, 2, gpu=8, queue="a", age=90), pod("p", gpu=8, queue="a")
    assert asking(Planned(node("cpu"), queue("a", limit=32), *waiting)) == ["g-0", "g-1", "g-2", "p"]


def test_the_elastic_pods_of_a_gang_that_starts_keep_to_the_limit():
    planned = Planned(node("n0", gpu=16), queue("a", limit=24), gang("g", 5, 1, gpu=8, queue="a"))
    assert (planned.count("g"), asking(planned)) == ([2], ["g-2"])


def test_a_parents_limit_is_used_up_by_all_its_children():
    queues = queue("top", limit=8), queue("a", parent="top"), queue("b", parent="top")
    assert asking(Planned(node("cpu"), *queues, pod("p", gpu=8, queue="b", age=90), pod("q", gpu=8, queue="a"))) == [
        "p"
    ]


def test_the_quota_is_the_limit_of_work_that_is_not_preemptible():
    waiting = pods("p", 3, gpu=8, queue="a", notes={"preemptible": "false"})
    assert asking(Planned(node("cpu"), queue("a", 16), waiting)) == ["p-0", "p-1"]


def test_the_next_in_line_is_told_when_one_ahead_of_it_goes():
    engine = engine_of(node("cpu"), queue("a", limit=8), pods("p", 3, gpu=8, queue="a"))
    engine.schedule(NOW, reasons=Reasons.CHANGED)
    engine.remove(Pod, "default/p-0")
    changed = engine.schedule(NOW, reasons=Reasons.CHANGED).changed
    assert [(entry.gang.name, entry.reason.code) for entry in changed] == [("p-1", "Unschedulable")]


def test_a_pod_behind_anothers_reserve_asks_for_a_node():
    planned = Planned(node("n0", gpu=8), queue("prod", 8, reserve=8), queue("dev", 8), pod("p", gpu=8, queue="dev"))
    assert asking(planned) == ["p"]
    assert "8 is reserved and idle (prod)" in planned.message("p")
