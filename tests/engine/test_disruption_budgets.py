"""A PodDisruptionBudget holds, and who may break one all the same."""

import pytest

from tests.support.builders import NOW, budget, gang, node, nodes, pod, pods, queue
from tests.support.planning import Planned
from tests.support.troubles import finished, stalled

WEB = {"labels": {"app": "web"}}
NONE_MAY_GO = budget("web", 0, app="web")


def broken(*manifests, **settings):
    """For each victim, the budget that it breaks."""
    return [each.breaks_budget for each in Planned(*manifests, **settings).plan.evictions]


def preempting(waited):
    return [node("n0", gpu=2), *pods("v", 2, gpu=1, on="n0", **WEB), pod("p", gpu=2, priority=5, age=waited)]


def test_a_budget_holds_for_budget_grace():
    early = Planned(preempting(599), NONE_MAY_GO)
    assert (early.evicted, early.plan.expires) == ([], NOW + 1)
    assert broken(preempting(600), NONE_MAY_GO) == ["default/web"] * 2
    assert broken(preempting(60), NONE_MAY_GO, budget_grace=60) == ["default/web"] * 2


def test_as_many_go_at_once_as_it_allows():
    assert broken(preempting(0), budget("web", 2, app="web")) == ["", ""]
    assert broken(preempting(0), budget("web", 1, app="web")) == []


def test_an_empty_selector_covers_its_namespace():
    elsewhere = budget("all", 0)
    elsewhere["metadata"]["namespace"] = "other"
    assert (broken(preempting(0), budget("all", 0)), broken(preempting(0), elsewhere)) == ([], ["", ""])


def test_nothing_breaks_a_hard_one():
    assert broken(preempting(9000), NONE_MAY_GO, hard_disruption_budgets=True) == []


def test_two_preemptors_share_what_it_allows():
    cluster = node("n0", gpu=2), pods("v", 2, gpu=1, on="n0", **WEB), pods("p", 2, gpu=1, priority=5)
    assert broken(*cluster, budget("web", 1, app="web")) == [""]


@pytest.mark.parametrize(("quota", "budgets"), [(1, ["default/web"]), (0, [])])
def test_a_quota_is_a_right_to_break_one_and_a_fair_share_is_not(quota, budgets):
    cluster = node("n0", gpu=2), pods("v", 2, gpu=1, on="n0", queue="b", **WEB), pod("p", gpu=1, queue="a", age=9000)
    assert broken(*cluster, queue("a", quota), queue("b", 0), NONE_MAY_GO) == budgets


@pytest.mark.parametrize(("minimum", "budgets"), [(2, ["default/web"]), (1, [])])
def test_only_a_minimum_breaks_one(minimum, budgets):
    members = gang("g", 2, minimum, gpu=1, on=["n1", None], priority=5, age=600)
    assert broken(nodes(2, gpu=1), members, pod("v", gpu=1, on="n0", **WEB), NONE_MAY_GO) == budgets


@pytest.mark.parametrize(
    "victim",
    [
        finished(pods("v", 1, gpu=1, on="n0", age=900, **WEB), 400),
        stalled(pod("v", gpu=1, on="n0", age=900, **WEB)),
        pod("v", gpu=1, on="n0", age=900, notes={"max-runtime": "1m"}, **WEB),
    ],
    ids=["finished", "stalled", "overrun"],
)
def test_it_keeps_work_that_would_give_way(victim):
    cluster = node("n0", gpu=1), victim, pod("p", gpu=1, age=9000)
    assert (broken(*cluster), broken(*cluster, NONE_MAY_GO)) == ([""], [])


def test_it_keeps_an_incomplete_gang():
    cluster = node("n0", gpu=2), gang("g", 2, gpu=2, on=["n0", None], age=9000, **WEB)
    assert broken(*cluster, budget("web", 1, app="web")) == [""]
    assert broken(*cluster, NONE_MAY_GO) == broken(*cluster, NONE_MAY_GO, hard_disruption_budgets=True) == []


def marked(member):
    """As an eviction that was called off leaves it, until the mark is withdrawn."""
    member["status"]["conditions"] = [{"type": "DisruptionTarget", "status": "True", "message": "gangline: preempted"}]
    return member


def test_the_mark_of_an_eviction_that_was_called_off_lifts_no_budget():
    def cluster(queue_name, **more):
        victim = marked(pod("v", gpu=2, on="n0", queue="a", age=36000, **more))
        return (
            node("n0", gpu=4),
            queue("a", 0),
            queue("b", 0),
            victim,
            pod("w", gpu=2, on="n0", queue="a", age=36000),
            pod("p", gpu=2, queue=queue_name, priority=5),
        )

    assert Planned(*cluster("a")).evicted == ["v"]
    assert Planned(*cluster("a", **WEB), NONE_MAY_GO).evicted == ["w"]
    assert Planned(*cluster("b")).evicted == []


def test_a_marked_gang_that_is_under_repair_is_not_taken_for_one_that_was_evicted_in_part():
    members = gang("g", 3, gpu=1, on=["n0", "n0", None], age=20)
    assert Planned(node("n0", gpu=2), *map(marked, members[:2]), members[2]).evicted == []
    assert Planned(node("n0", gpu=2), *map(marked, members[:2])).evicted == ["g-0", "g-1"]
