"""The audit refuses a plan that breaks a PodDisruptionBudget without the right, or without saying so."""

from tests.support.builders import budget, gang, node, nodes, pod, pods, queue
from tests.support.doctored_plans import objection
from tests.support.troubles import stalled

WEB = {"labels": {"app": "web"}}


def stated(right, queue="default", **fields):
    usual = {"breaks_budget": "default/b", "work_lost": 60, "comes_back": False}
    return {"v-0": usual | {"right": right, "queue": queue} | fields}


def preempting(allowed=0, waited=600, named="default/b", **settings):
    cluster = node("n0", gpu=1), pod("v-0", gpu=1, on="n0", **WEB), pod("p", gpu=1, priority=5, age=waited)
    plan = {"nominations": "p", "evictions": ["v-0 Preempted p"], "stated": stated("Priority", breaks_budget=named)}
    return objection(*cluster, budget("b", allowed, app="web"), **plan, **settings)


def test_a_budget_holds_for_budget_grace():
    assert not preempting()
    assert "budgetGrace" in preempting(waited=599)
    assert not preempting(waited=599, budget_grace=599)


def test_a_hard_budget():
    assert not preempting(allowed=1, named="", hard_disruption_budgets=True)
    assert "hard disruption budget default/b" in preempting(hard_disruption_budgets=True)


def test_the_plan_names_just_the_budgets_that_it_breaks():
    assert "not named" in preempting(named="")
    assert "does not break" in preempting(allowed=1)
    assert "does not break" in preempting(named="default/other")


def test_a_quota_is_a_right_to_break_one_and_a_fair_share_is_not():
    def by(right):
        cluster = node("n0", gpu=2), pods("v", 2, gpu=1, on="n0", queue="b", **WEB), pod("p", gpu=1, queue="a", age=600)
        plan = {"nominations": "p", "evictions": ["v-0 Reclaimed p"], "stated": stated(right, "a")}
        return objection(*cluster, queue("a", 1), queue("b", 0), budget("b", 0, app="web"), **plan)

    assert not by("WithinQuota")
    assert "no right to break" in by("WithinShare")


def test_a_budget_keeps_a_stalled_gang():
    def with_allowed(allowed, named):
        cluster = node("n0", gpu=1), stalled(pod("v-0", gpu=1, on="n0", age=900, **WEB)), pod("p", gpu=1, age=900)
        fields = stated("Stalled", work_lost=0, breaks_budget=named)
        return objection(
            *cluster, budget("b", allowed, app="web"), nominations="p", evictions=["v-0 Preempted p"], stated=fields
        )

    assert not with_allowed(1, "")
    assert "no right to break" in with_allowed(0, "default/b")


def test_only_a_minimum_breaks_one():
    def with_minimum(minimum):
        members = gang("g", 2, minimum, gpu=1, on=["n1", None], priority=5, age=600)
        cluster = nodes(2, gpu=1), members, pod("v-0", gpu=1, on="n0", **WEB), budget("b", 0, app="web")
        return objection(*cluster, nominations="g-1", evictions=["v-0 Preempted g-1"], stated=stated("Priority"))

    assert not with_minimum(2)
    assert "an elastic pod breaks no" in with_minimum(1)


def test_an_incomplete_gang_breaks_none():
    def with_allowed(allowed, named):
        cluster = (
            node("n0", gpu=1),
            gang("v", 2, gpu=1, on=["n0", None], age=900, **WEB),
            budget("b", allowed, app="web"),
        )
        fields = stated(None, work_lost=900, breaks_budget=named)
        return objection(*cluster, evictions=["v-0 GangIncomplete v-0"], stated=fields)

    assert not with_allowed(1, "")
    assert "not named" in with_allowed(0, "")
    assert "an incomplete gang breaks no" in with_allowed(0, "default/b")
