"""The audit refuses a plan that misstates what an eviction costs."""

import pytest

from tests.support.builders import node, pod, queue, stamp
from tests.support.doctored_plans import objection

TRUE = {"right": "Priority", "queue": "default", "work_lost": 4 * 60, "comes_back": True, "grace": 10}


def stating(victim=None, **fields):
    running = pod("v", gpu=4, on="n0", **{"owner": ("Job", "j")} | (victim or {}))
    cluster = node("n0", gpu=4), queue("default", maxGracePeriod="10s"), running, pod("p", gpu=4, priority=5)
    return objection(*cluster, nominations="p", evictions=["v Preempted p"], stated={"v": TRUE | fields})


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"right": None}, "is Preempted by None"),
        ({"queue": "other"}, "another queue"),
        ({"work_lost": 60}, "loses 240 GPU-seconds"),
        ({"victim": {"notes": {"checkpointed-at": stamp(-10)}}}, "loses 40 GPU-seconds"),
        ({"comes_back": False}, "comes back"),
        ({"victim": {"owner": None}}, "comes back"),
        ({"grace": None}, "has 10"),
        ({"victim": {"terminationGracePeriodSeconds": 5}}, "has 5"),
    ],
)
def test_each_field(change, problem):
    assert not stating()
    assert problem in stating(**change)
