"""A terminating pod is waited for, unless it is overdue or in the middle of a long grace period."""

import pytest

from gangline.model.pods import EVICTION_SIGNATURE
from gangline.model.settings import Settings
from tests.support.builders import NOW, nodes, pod
from tests.support.planning import AuditedEngine, Planned, plan_of, read
from tests.support.replay import Replay


def cluster(since, left, by_us=False):
    """An urgent pod, a victim on n1, and on n0 a pod that has been terminating `since` so long."""
    slow = pod("slow", gpu=8, on="n0", deleted=left, disrupted=by_us)
    slow["metadata"]["deletionGracePeriodSeconds"] = since + left
    if by_us:
        slow["status"]["conditions"][0]["message"] = EVICTION_SIGNATURE + "preempted"
    return [*nodes(2, gpu=8), slow, pod("low", gpu=8, on="n1"), pod("urgent", gpu=8, priority=9)]


@pytest.mark.parametrize(
    ("since", "left", "by_us", "evicted"),
    [
        (3600, 86400, False, ["low"]),
        (300, 301, False, ["low"]),
        (299, 400, False, []),
        (3600, 300, False, []),
        (3600, 500, True, []),
        (3600, -300, True, ["low"]),
    ],
)
def test_who_is_waited_for(since, left, by_us, evicted):
    assert Planned(cluster(since, left, by_us)).evicted == evicted


def test_the_plan_expires_whenever_the_pod_changes_sides():
    objects = [read(each) for each in (*cluster(200, 550)[:-1], pod("p", gpu=8))]
    engine, now, seen = AuditedEngine(objects, Settings(reserve_after=1e6)), NOW, []
    for _ in range(4):
        plan = engine.audited_plan(now)
        assert plan.actions == plan_of(objects, engine.settings, now).actions
        seen.append((now - NOW, len(plan.nominations)))
        now = plan.expires
    assert seen == [(0, 1), (100, 0), (250, 1), (850, 0)]


def test_a_snapshot_keeps_when_a_pod_began_to_stop(tmp_path):
    assert [each.pod.name for each in Replay(tmp_path, cluster(3600, 86400)).plan.evictions] == ["low"]
