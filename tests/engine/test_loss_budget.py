"""How much work a gang may destroy by reclaiming, and how long it waits for cheaper victims."""

import pytest

from tests.support.builders import NOW, gang, node, nodes, pod, pods, queue, stamp
from tests.support.planning import Planned
from tests.support.troubles import finished

HOUR = 3600


def reclaiming(own_queue, ran, waited=3000, now=NOW, settings=None, **victims):
    """A gang of 8 GPUs in queue a needs both pods of one of queue b's two nodes."""
    running = pods("v", 4, gpu=4, on=["n0", "n0", "n1", "n1"], queue="b", age=ran, **victims)
    waiting = pod("p", gpu=8, queue="a", age=waited)
    return Planned(nodes(2, gpu=8), own_queue, queue("b", 0), running, waiting, now=now, **settings or {})


def test_by_fair_share_a_gang_may_destroy_its_gpus_times_its_wait_and_ten_minutes():
    assert sum(each.work_lost for each in reclaiming(queue("a", 0), HOUR).plan.evictions) == 8 * HOUR
    assert not reclaiming(queue("a", 0), HOUR + 1).evicted


def test_work_before_a_checkpoint_is_not_lost():
    assert reclaiming(queue("a", 0), 9 * HOUR, notes={"checkpointed-at": stamp(-HOUR)}).evicted
    assert not reclaiming(queue("a", 0), 9 * HOUR, notes={"checkpointed-at": stamp(-HOUR - 1)}).evicted


def test_by_default_a_quota_is_claimed_at_once():
    assert reclaiming(queue("a", 8), 100 * HOUR, waited=0).evicted


@pytest.mark.parametrize(
    ("queues", "settings"),
    [
        ([queue("a", 8, patience="4h")], {}),
        ([queue("top", 8, patience="4h"), queue("a", 8, parent="top")], {}),
        ([queue("a", 8)], {"reclaim_patience": 4 * HOUR}),
        ([queue("a", 8, patience="4h")], {"reclaim_patience": 9 * HOUR}),
    ],
    ids=["its own", "its parent's", "the setting", "its own before the setting"],
)
def test_a_patient_queue_takes_only_cheap_victims_until_its_patience_ends(queues, settings):
    assert reclaiming(queues, HOUR, settings=settings).evicted
    patient = reclaiming(queues, 100 * HOUR, waited=4 * HOUR - 10, settings=settings)
    assert (patient.evicted, patient.plan.expires) == ([], NOW + 10)
    assert reclaiming(queues, 100 * HOUR, waited=4 * HOUR, settings=settings).evicted


def test_preempting_has_no_loss_budget():
    cluster = node("n0", gpu=1), queue("default", patience="4h"), pod("v", gpu=1, on="n0", age=100 * HOUR)
    assert Planned(*cluster, pod("p", gpu=1, priority=5)).evicted == ["v"]


def test_a_refused_gang_is_tried_again_when_its_wait_suffices():
    """The budget grows by 4 GPU-seconds in a second, and the loss by 1: they meet after 1000 seconds."""
    running = pod("v", gpu=1, on="n0", queue="b", age=5400)
    cluster = node("n0", gpu=4), queue("a", 4, patience="1d"), queue("b", 0), running, pod("p", gpu=4, queue="a", age=0)
    now = NOW
    while not (planned := Planned(*cluster, now=now)).evicted:
        now = planned.plan.expires
    assert 1000 <= now - NOW <= 1100


def test_an_elastic_pod_has_waited_since_its_own_creation():
    def evicted(age):
        members = gang("g", 2, 1, gpu=1, on=["n1", None], queue="a", age=2 * HOUR)
        members[1]["metadata"]["creationTimestamp"] = stamp(-age)
        running = pod("v", gpu=1, on="n0", queue="b", age=HOUR)
        return Planned(nodes(2, gpu=1), queue("a", 2, patience="1d"), queue("b", 0), members, running).evicted

    assert (evicted(3000), evicted(2999)) == (["v"], [])


def test_what_a_finished_job_has_left_costs_nothing():
    left = finished(pods("v", 1, gpu=1, on="n0", queue="b", age=100 * HOUR), 10)
    cluster = node("n0", gpu=1), queue("a", 1, patience="4h"), queue("b", 0), left, pod("p", gpu=1, queue="a")
    assert [each.work_lost for each in Planned(*cluster).plan.evictions] == [0]
