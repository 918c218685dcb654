"""A node whose kubelet keeps rejecting our pods gets none for a while."""

import pytest

from gangline.formats.snapshots.memory import Memory
from gangline.model.cluster import PastRejections
from gangline.model.pods import Pod
from gangline.render.reason_lines import details
from tests.support.builders import NOW, node, nodes, pod, stamp
from tests.support.planning import AuditedEngine, Planned, read
from tests.support.replay import Replay

N0, WAITING = node("n0", gpu=8), pod("p", gpu=8, age=0)


def rejected(*ages, reason="UnexpectedAdmissionError", **fields):
    failed = [pod(f"r-{index}", gpu=8, on="n0", age=age, phase="Failed", **fields) for index, age in enumerate(ages)]
    for each in failed:
        each["status"] |= {"reason": reason, "message": "Pod was rejected: no" * bool(reason)}
    return failed


@pytest.mark.parametrize(
    ("ages", "rests_for"),
    [
        ((20, 10), None),
        ((30, 20, 10), 590),
        ((1811, 20, 10), None),
        ((620, 610, 600), None),
        ((50, 40, 30, 20, 10), 590),  # one gang's pods are one rest
        ((720, 710, 700, 10), 1190),
        ((2020, 2010, 2000, 1300, 30, 20, 10), 2390),
        ((5020, 5010, 5000, 30, 20, 10), 590),  # it had behaved for an hour
        ([age for age in (34400, 33800, 32600, 30200, 25400, 15800, 0) for _ in range(3)], 4 * 3600),
    ],
)
def test_how_long_a_node_rests(ages, rests_for):
    planned = Planned(N0, rejected(*ages), WAITING)
    assert planned.engine.resting_nodes == ({"n0": NOW + rests_for} if rests_for else {})
    assert bool(planned.binds) == (rests_for is None)


@pytest.mark.parametrize(
    "fields",
    [*({"reason": each} for each in ("", "SysctlForbidden", "TopologyAffinityError")), {"schedulerName": "other"}],
    ids=str,
)
def test_failures_that_say_nothing_of_the_node_or_of_us_do_not_count(fields):
    assert Planned(N0, rejected(3, 2, 1, **fields), WAITING).binds == {"p": "n0"}


def test_nobody_is_evicted_for_room_on_it_and_no_toleration_opens_it():
    urgent = pod("p", gpu=8, priority=9, tolerations=[{"operator": "Exists"}], nominated="n0", nominated_by="gangline")
    planned = Planned(N0, rejected(3, 2, 1), pod("low", gpu=8, on="n0"), urgent)
    assert (planned.evicted, planned.nominations) == ([], {})


def test_the_explanation_says_until_when():
    planned = Planned(N0, rejected(3, 2, 1), WAITING)
    assert planned.message("p").endswith(
        f"0/1 nodes fit: 1 was resting after the kubelet rejected pods; node n0 rests until {stamp(599)}"
    )
    assert {f"Node n0 rests until {stamp(599)}.", "  - the resting nodes took pods again"} <= {
        *details(planned.why["p"])
    }


def test_a_parked_gang_starts_when_the_rest_ends_and_remembered_rejections_count():
    engine = AuditedEngine(map(read, [N0, *rejected(3, 2, 1), WAITING]))
    assert not engine.audited_plan().binds
    engine.remove(Pod, "default/r-0")
    assert engine.audited_plan().binds
    engine.put(PastRejections("n0", (NOW - 3,)))
    plan = engine.audited_plan()
    assert (plan.binds, plan.expires, engine.verify(NOW)) == ((), NOW + 599, [])
    assert engine.audited_plan(plan.expires).binds


def test_snapshots_keep_the_rest(tmp_path):
    assert not Replay(tmp_path, N0, rejected(3, 2, 1, reason="OutOfnvidia.com/gpu"), WAITING).started
    assert not Replay(tmp_path, N0, rejected(1), WAITING, memory=Memory(rejections={"n0": [stamp(-3)] * 2})).started


@pytest.mark.parametrize(("tenants", "resting"), [("aaa", ["n6", "n7"]), ("aab", [f"n{index}" for index in range(8)])])
def test_one_namespace_alone_rests_at_most_a_quarter_of_like_nodes(tenants, resting):
    manifests = [*nodes(8, gpu=8), *nodes(32, "cpu"), WAITING]
    for index in range(8):
        for number, tenant in enumerate(tenants):
            (each,) = rejected(10 * index + number, ns=tenant)
            each["metadata"]["name"], each["spec"]["nodeName"] = f"r-{index}-{number}", f"n{index}"
            manifests.append(each)
    planned = Planned(manifests)
    assert (sorted(planned.engine.resting_nodes), bool(planned.binds)) == (resting, len(resting) < 8)


@pytest.mark.parametrize(("namespace", "started"), [("alpha", ["p"]), ("beta", [])])
def test_snapshots_keep_whose_pods_were_rejected(tmp_path, namespace, started):
    memory = Memory(
        rejections={name: [stamp(-3)] * 3 for name in ("n0", "n1")},
        rejected_namespaces={"n0": ["alpha"] * 3, "n1": [namespace] * 3},
    )
    assert Replay(tmp_path, nodes(2, gpu=8), WAITING, memory=memory).started == started
