"""A gang that might have victims is never parked. Its refusal is kept until a node gains enough for it."""

import pytest

from gangline.model.pods import Pod
from tests.support.builders import NOW, budget, flatten, gang, node, nodes, pod, pods, queue
from tests.support.planning import engine_of, read

OLD = 50_000


def refused(*more, gpu=4):
    """`owner` is within its share and above its quota, and the borrower's work is too old for its loss budget."""
    engine = engine_of(
        node("n0", gpu=4),
        node("n1", gpu=4),
        node("cpu"),
        queue("owner", 1),
        queue("borrower", 1),
        pods("old", 2, gpu=4, on=["n0", "n1"], queue="borrower", age=OLD, labels={"job": "old"}),
        pod("p", gpu=gpu, queue="owner"),
        *more,
    )
    plan = engine.schedule(NOW)
    assert (plan.effort.searches, plan.parked, plan.evictions) == (1, 0, ())
    return engine


def after(engine, *manifests, gone=(), now=NOW):
    for name in gone:
        engine.remove(Pod, f"default/{name}")
    for manifest in flatten(*manifests):
        engine.put(read(manifest))
    plan = engine.schedule(now)
    return plan.effort.searches, [each.pod.name for each in (*plan.binds, *plan.evictions)]


@pytest.mark.parametrize(
    "change",
    [
        {"gone": ["side"]},
        {"now": NOW + 3600},
    ],
)
def test_a_change_that_is_of_no_use_to_it_costs_no_search(change):
    engine = refused(pod("side", cpu=1, on="n0", queue="borrower", age=OLD))
    assert after(engine, **change) == (0, [])


def test_a_victim_that_is_as_dear_as_the_last_costs_no_search():
    assert after(refused(), pod("next", gpu=4, on="n0", queue="borrower", age=OLD), gone=["old-0"]) == (0, [])


def test_it_takes_room_that_comes_free():
    assert after(refused(), gone=["old-0"])[1] == ["p"]


def test_it_takes_a_young_victim_that_has_come_in_place_of_an_old_one():
    assert after(refused(), pod("young", gpu=4, on="n0", queue="borrower"), gone=["old-0"])[1] == ["young"]


def test_it_takes_a_victim_whose_disruption_budget_has_gone_up():
    young = pod("young", gpu=4, on="n0", queue="borrower", labels={"job": "young"})
    engine = refused()
    assert after(engine, young, budget("b", 0, job="young"), gone=["old-0"])[1] == []
    assert after(engine, budget("b", 1, job="young"))[1] == ["young"]


def test_it_takes_a_new_victim_once_its_wait_has_earned_that_loss():
    engine = refused()
    assert after(engine, pod("half", gpu=2, on="n0", queue="borrower", age=3000), gone=["old-0"]) == (0, [])
    due = engine.schedule(NOW).expires
    assert NOW < due <= NOW + 1680
    assert after(engine, now=NOW + 1681)[1] == ["half"]


def test_it_takes_a_new_victim_together_with_an_old_one_that_could_not_go_alone():
    """Its own victim gives it the right to the sibling's, and only both keep the department from growing."""
    engine = engine_of(
        nodes(2, gpu=2),
        queue("department", 4),
        queue("owner", 4, parent="department"),
        queue("sibling", 0, parent="department"),
        pod("own", gpu=2, on="n0", queue="owner"),
        pod("kept", gpu=2, on="n1", queue="sibling", labels={"job": "kept"}),
        budget("b", 0, job="kept"),
        gang("g", 2, gpu=2, queue="owner", priority=1),
    )
    assert after(engine) == (1, [])
    _, victims = after(engine, pod("new", gpu=2, on="n1", queue="sibling"), gone=["kept"])
    assert sorted(victims) == ["new", "own"]
