"""The audit refuses binds and nominations that break a rule."""

import pytest

from gangline.model.plans import Placement, Plan, Waiting
from gangline.model.reasons import WaitingForRoom
from gangline.model.settings import Settings
from tests.oracle import AuditError
from tests.oracle.plans import Audit
from tests.support.builders import KEY, NOW, apart, beside, gang, namespace, node, pod, pods, queue, spread
from tests.support.doctored_plans import objection
from tests.support.planning import read

both_ways = pytest.mark.parametrize("how", ["binds", "nominations"])


@pytest.mark.parametrize(
    ("fields", "rule"),
    [
        ({"cpu": 40}, "resources"),
        ({"port": 80}, "ports"),
        ({"nodeSelector": {"zone": "b"}}, "node affinity"),
        ({"affinity": apart(app="x")}, "anti-affinity"),
        ({"affinity": beside(app="y")}, "affinity"),
        ({"topologySpreadConstraints": [spread("zone", app="x")]}, "spread"),
    ],
)
@both_ways
def test_a_broken_constraint(fields, rule, how):
    cluster = [node("n0", zone="a"), node("n1", zone="b"), pods("p", 2, labels={"app": "x"}, **fields)]
    assert objection(*cluster, **{how: "p-0 p-1"}).endswith(f"breaks {rule}")


def test_a_gang_in_part():
    assert not objection(node("n0"), gang("g", 2), binds="g-0 g-1")
    assert "bound in part" in objection(node("n0"), gang("g", 2), binds="g-0", nominations="g-1")
    assert "nominated in part" in objection(node("n0"), gang("g", 2), nominations="g-1")


def test_a_gated_pod_a_missing_node_and_two_nodes():
    assert "may not be bound" in objection(node("n0"), pod("p", schedulingGates=[{"name": "hold"}]), binds="p")
    assert "does not exist" in objection(node("n0"), pod("p"), binds="p@n1")
    assert "a node twice" in objection(node("n0"), node("n1"), pod("p"), nominations="p p@n1")


def test_a_forgotten_pod_and_a_false_reason():
    waiting = read(pod("p"))
    audit = Audit([read(node("n0")), waiting], Settings(), NOW)
    told = (Waiting(waiting.membership.gang, (waiting,), WaitingForRoom(1)),)
    audit.check_plan(Plan((), (Placement(waiting, "n0"),), (), told))
    with pytest.raises(AuditError, match="not listed exactly once"):
        audit.check_plan(Plan((), (), (), ()))
    with pytest.raises(AuditError, match="room it does not hold"):
        audit.check_plan(Plan((), (), (), told))


@pytest.mark.parametrize(
    ("queues", "problem"),
    [
        ([queue("a", 4, limit=4), queue("b", 4, reserve=4)], ""),
        ([queue("a", limit=3)], "queue a would be over its limit of nvidia.com/gpu"),
        ([queue("top", limit=3), queue("a", parent="top")], "queue top would be over its limit of nvidia.com/gpu"),
        ([queue("a"), queue("b", 5, reserve=5)], "a reserve of nvidia.com/gpu would be lent"),
    ],
)
@both_ways
def test_a_cap(queues, problem, how):
    assert objection(node("n0", gpu=8), queues, pod("p", gpu=4, queue="a"), **{how: "p"}) == problem


def test_non_preemptible_work_beyond_the_quota():
    protected = pod("p", gpu=4, queue="a", notes={"preemptible": "false"})
    assert not objection(node("n0", gpu=8), queue("a", 4), protected, binds="p")
    assert "more non-preemptible work" in objection(node("n0", gpu=8), queue("a", 3), protected, binds="p")


@pytest.mark.parametrize(
    "objects",
    [
        [],
        [queue("a", suspend=True)],
        [queue("a", namespaces=["vision"])],
        [queue("a"), queue("child", parent="a")],
        [queue("a"), queue("b"), namespace("default", **{KEY + "queue": "b"})],
    ],
)
def test_a_queue_that_does_not_take_the_pod(objects):
    assert "does not take it" in objection(node("n0"), objects, pod("p", queue="a"), binds="p")


def test_wrong_sums():
    audit = Audit([read(node("n0", cpu=1, memory="1", slots=1))], Settings(), NOW)
    right = {("n0", "cpu"): 1000, ("n0", "memory"): 1, ("n0", "pods"): 1}
    audit.check_free(right, right)
    with pytest.raises(AuditError, match="later view"):
        audit.check_free(right, right | {("n0", "cpu"): 999})
