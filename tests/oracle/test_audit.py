"""The audit must be able to fail."""

import pytest

from gangline.model.plans import Placement, Plan, Waiting
from gangline.model.reasons import WaitingForRoom
from gangline.model.settings import Settings
from tests.oracle import AuditError
from tests.oracle.plans import Audit
from tests.support.builders import NOW, apart, beside, flatten, gang, node, pod, pods, spread
from tests.support.planning import read


def check(manifests, binds=(), nominations=()):
    objects = [read(manifest) for manifest in flatten(*manifests)]
    by_name = {item.name: item for item in objects}
    bound, held = (tuple(Placement(by_name[name], "n0") for name in names) for names in (binds, nominations))
    waiting = tuple(Waiting(n.pod.membership.gang, (n.pod,), WaitingForRoom(1)) for n in held)
    Audit(objects, Settings(), NOW).check_plan(Plan(bound, held, (), waiting))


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
@pytest.mark.parametrize("how", ["binds", "nominations"])
def test_a_broken_constraint_is_caught(fields, rule, how):
    cluster = [node("n0", zone="a"), node("n1", zone="b"), pods("p", 2, labels={"app": "x"}, **fields)]
    with pytest.raises(AuditError, match=f"breaks {rule}$"):
        check(cluster, **{how: ["p-0", "p-1"]})


def test_a_gang_in_part_and_a_forgotten_pod_are_caught():
    with pytest.raises(AuditError, match="bound in part"):
        check([node("n0"), gang("g", 2)], binds=["g-0"], nominations=["g-1"])
    with pytest.raises(AuditError, match="not listed exactly once"):
        check([node("n0"), pod("p")])


def test_wrong_sums_are_caught():
    audit = Audit([read(node("n0", cpu=1, memory="1", slots=1))], Settings(), NOW)
    right = {("n0", "cpu"): 1000, ("n0", "memory"): 1, ("n0", "pods"): 1}
    audit.check_free(right, right)
    with pytest.raises(AuditError, match="later view"):
        audit.check_free(right, right | {("n0", "cpu"): 999})
