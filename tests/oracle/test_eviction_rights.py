"""The audit refuses evictions to which the preemptor's queue or priority gives it no right.

Each test shows a plan that passes, and then the one change for which it is refused.
"""

import pytest

from tests.support.builders import GPU, gang, node, nodes, pod, pods, queue, stamp
from tests.support.doctored_plans import objection
from tests.support.troubles import failed, finished, stalled

HOUR = 3600
ABOVE_BOTH = "above its quota; the preemptor's queue would be above its fair share"


def test_preempting_needs_a_higher_priority():
    def with_priority(priority):
        cluster = node("n0", gpu=4), pod("v", gpu=4, on="n0", priority=5), pod("p", gpu=4, priority=priority)
        return objection(*cluster, nominations="p", evictions=["v Preempted p"])

    assert not with_priority(6)
    assert "its priority is no lower" in with_priority(5)


def test_an_elastic_pod_evicts_only_once_its_minimum_is_bound():
    def with_members(on, **plan):
        running = pods("v", 2, gpu=4, on=["n0", "n1"]) if on is None else pod("v-1", gpu=4, on="n1")
        return objection(nodes(2, gpu=4), running, gang("g", 2, 1, gpu=4, on=[on, None], priority=5), **plan)

    assert not with_members("n0", nominations="g-1@n1", evictions=["v-1 Preempted g-1"])
    both = {"nominations": "g-0 g-1@n1", "evictions": ["v-0 Preempted g-0", "v-1 Preempted g-1"]}
    assert "v-1 is not in the way" in with_members(None, **both)


def test_preempting_raises_a_queue_only_to_its_quota_or_share():
    def with_quota(quota):
        work = [pod("v", gpu=2, on="n0", queue="a"), pod("p", gpu=4, queue="a", priority=5)]
        others = pod("runs", gpu=4, on="n1", queue="b"), pod("waits", gpu=2, queue="b")
        queues = queue("a", quota), queue("b", 6)
        return objection(nodes(2, gpu=4), work, *others, *queues, nominations="p", evictions=["v Preempted p"])

    assert not with_quota(4)
    assert "raises queue a above" in with_quota(2)


def test_a_nominee_in_the_victims_room_counts_against_it_only_if_it_could_have_had_room_before():
    def with_a_reprieve(is_preemptible):
        low = pod("low", gpu=2, on="n1", queue="a", notes={"preemptible": is_preemptible})
        work = pod("v", gpu=4, on="n0", queue="a", priority=5), pod("w", gpu=2, queue="a", priority=5), low
        cluster = node("n0", gpu=4), node("n1", gpu=2), queue("a", 4), queue("b", 2), pod("p", gpu=1, queue="b")
        return objection(*cluster, *work, nominations="p w", evictions=["v Reclaimed p"])

    assert not with_a_reprieve("true")
    assert "queue a is within its quota" in with_a_reprieve("false")


def reclaiming(*queues, gpus=1, priorities=(0, 0, 0, 0), victims=None):
    """Queue b fills a node with four pods of one GPU. The first of them go for p, of queue a."""
    running = [pod(f"v{i}", gpu=1, on="n0", queue="b", priority=priority) for i, priority in enumerate(priorities)]
    evictions = [f"v{i} Reclaimed p" for i in victims or range(gpus)]
    cluster = node("n0", gpu=4), running, pod("p", gpu=gpus, queue="a")
    return objection(*cluster, *queues, nominations="p", evictions=evictions)


def test_the_preemptor_must_end_within_its_quota_or_its_fair_share():
    assert not reclaiming(queue("a", 3), queue("b", 0), gpus=3)
    assert not reclaiming(queue("a", 0, weight=3), queue("b", 0), gpus=3)
    assert ABOVE_BOTH in reclaiming(queue("a", 0), queue("b", 0), gpus=3)
    assert ABOVE_BOTH in reclaiming(queue("a", 0), queue("b", 0, priority=1))


def test_a_leaf_reclaims_nothing_beyond_its_parents_rights():
    assert not reclaiming(queue("top", 3), queue("a", 3, parent="top"), queue("b", 1), gpus=3)
    assert "above its quota" in reclaiming(queue("top", 1), queue("a", 3, parent="top"), queue("b", 1), gpus=3)


def test_the_victims_queue_must_be_above_its_quota_before_each_victim():
    assert not reclaiming(queue("a", 2), queue("b", 2), gpus=2)
    assert "queue b is within" in reclaiming(queue("a", 2), queue("b", 3), gpus=2)
    assert "queue top is within" in reclaiming(queue("a", 1), queue("top", 4), queue("b", 0, parent="top"))


def test_a_queues_most_important_work_stays():
    assert not reclaiming(queue("a", 2), queue("b", 2), priorities=(9, 0, 0, 0), victims=[1])
    assert "queue b is within" in reclaiming(queue("a", 2), queue("b", 2), priorities=(9, 0, 0, 0), victims=[0])


def test_a_queue_that_is_not_reclaimable():
    assert "not reclaimable" in reclaiming(queue("a", 1), queue("b", 0, reclaimable=False))
    assert "not reclaimable" in reclaiming(queue("a", 1), queue("top", reclaimable=False), queue("b", parent="top"))
    assert not reclaiming(queue("top", reclaimable=False), queue("a", 1, parent="top"), queue("b", parent="top"))


def test_by_fair_share_alone_the_victims_queue_keeps_its_own():
    def with_quota(quota):
        cluster = node("n0", gpu=4), pod("v", gpu=4, on="n0", queue="b"), pod("p", gpu=1, queue="a")
        return objection(*cluster, queue("a", quota), queue("b", 0), nominations="p", evictions=["v Reclaimed p"])

    assert not with_quota(1)
    assert "queue b would be left below its fair share" in with_quota(0)


def test_the_resources_compared():
    def over_a_port(quota, victim, preemptor):
        work = pod("v", on="n0", queue="b", port=80, **victim), pod("p", queue="a", port=80, **preemptor)
        queues = queue("a", quota), queue("b", 0)
        return objection(node("n0", gpu=4), *work, *queues, nominations="p", evictions=["v Reclaimed p"])

    assert not over_a_port({GPU: 1}, victim={"cpu": 1}, preemptor={"gpu": 1})
    assert "none of the resources compared" in over_a_port({GPU: 1, "cpu": 1}, {"cpu": 1}, {"gpu": 1})
    assert "nothing that is governed" in over_a_port({GPU: 1}, victim={"gpu": 1}, preemptor={"cpu": 1})


def test_only_a_gang_that_may_reserve_evicts_an_overrun():
    def with_weight(weight):
        victim = pod("v", gpu=4, on="n0", queue="b", age=HOUR, notes={"max-runtime": "1m"})
        cluster = node("n0", gpu=4), victim, pod("p", gpu=4, queue="a", age=2 * HOUR)
        queues = queue("a", 0, weight=weight), queue("b", 0)
        return objection(*cluster, *queues, nominations="p", evictions=["v Overran p"])

    assert not with_weight(1)
    assert "may not reserve" in with_weight(0)


def two_preemptors(*queues):
    """Queue b fills a node with two pods. Each goes for one pod of queue a."""
    cluster = node("n0", gpu=2), pods("v", 2, gpu=1, on="n0", queue="b"), pods("p", 2, gpu=1, queue="a")
    return objection(*cluster, *queues, nominations="p-0 p-1", evictions=["v-0 Reclaimed p-0", "v-1 Reclaimed p-1"])


def test_a_second_preemptor_is_judged_after_the_first():
    assert not two_preemptors(queue("a", 2), queue("b", 0))
    assert ABOVE_BOTH in two_preemptors(queue("a", 1), queue("b", 0, priority=1))
    assert "queue b is within its quota" in two_preemptors(queue("a", 2), queue("b", 1))


def test_a_bind_of_the_same_plan_can_put_the_victims_queue_above_its_quota():
    cluster = [node("n0", gpu=2), node("n1", gpu=1), queue("a", 2), queue("b", 2)]
    cluster += [pod("v", gpu=2, on="n0", queue="b"), pod("p", gpu=2, queue="a")]
    plan = {"nominations": "p", "evictions": ["v Reclaimed p"]}
    assert not objection(cluster, pod("more", gpu=1, queue="b"), binds="more@n1", **plan)
    assert "queue b is within its quota" in objection(cluster, **plan)


def test_a_preemptor_with_a_right_does_not_answer_for_the_victim_of_one_without():
    running = pods("v", 2, gpu=4, on=["n0", "n1"], priority=1)
    cluster = nodes(2, gpu=4), running, pod("high", gpu=4, priority=5), pod("low", gpu=4)
    evictions = ["v-0 Preempted high", "v-1 Preempted high"]
    assert "v-1 is not in the way" in objection(*cluster, nominations="high low@n1", evictions=evictions)


def test_the_right_that_a_plan_names_must_hold():
    def by(right, quota):
        cluster = node("n0", gpu=4), pods("v", 4, gpu=1, on="n0", queue="b"), pod("p", gpu=1, queue="a")
        stated = {"v-0": {"right": right, "queue": "a", "work_lost": 60, "comes_back": False}}
        queues = queue("a", quota), queue("b", 0)
        return objection(*cluster, *queues, nominations="p", evictions=["v-0 Reclaimed p"], stated=stated)

    assert not by("WithinQuota", 1)
    assert not by("WithinShare", 0)
    assert "above its quota" in by("WithinQuota", 0)
    assert "does not give way" in by("Stalled", 1)
    assert "no right against its queue" in by("Priority", 1)


def one_for_one(*others, victim=None, preemptor=None, reason="Reclaimed", **settings):
    """On a node with one GPU and four cpus, p of queue a evicts v of queue b."""
    v = pod("v", **{"gpu": 1, "cpu": 4, "on": "n0", "queue": "b"} | (victim or {}))
    p = pod("p", **{"gpu": 1, "cpu": 4, "queue": "a"} | (preemptor or {}))
    plan = {"nominations": "p", "evictions": [f"v {reason} p"]}
    return objection(node("n0", gpu=1, cpu=4), v, p, *others, **plan, **settings)


def test_a_resource_that_the_preemptors_quota_leaves_out():
    other = queue("b", {GPU: 0, "cpu": 0}, priority=1)
    assert not one_for_one(queue("a", 1), other)
    assert ABOVE_BOTH in one_for_one(queue("a", {GPU: 1, "cpu": 0}), other)
    assert ABOVE_BOTH in one_for_one(queue("a", 1), other, preemptor={"gpu": 0})
    assert ABOVE_BOTH in one_for_one(queue("a", {"cpu": 4}), other)


def test_a_resource_that_the_victims_quota_leaves_out():
    queues = queue("a", {GPU: 1, "cpu": 4}), queue("b", 1)
    assert not one_for_one(*queues, victim={"gpu": 0})
    assert "queue b is within its quota" in one_for_one(*queues)


def test_a_resource_that_the_quota_of_non_preemptible_work_leaves_out():
    def with_gpus(gpus):
        kept = pod("p", gpu=gpus, cpu=1, queue="a", notes={"preemptible": "false"})
        return objection(node("n0", gpu=1), queue("a", 1), queue("b", {"cpu": 4}), kept, binds="p")

    assert not with_gpus(1)
    assert "more non-preemptible work than its quota" in with_gpus(0)


def test_a_parents_own_work_has_the_quota_that_its_children_leave():
    assert not one_for_one(queue("b", 1), queue("a", 1, parent="b"))
    assert "queue b/ is within its quota" in one_for_one(queue("b", 2), queue("a", 1, parent="b"))


def test_a_parent_takes_only_the_members_that_mend_a_gang():
    def with_minimum(minimum):
        members = gang("g", 2, minimum, gpu=1, on=["n0", None], queue="top")
        return objection(node("n0", gpu=2), queue("top"), queue("a", parent="top"), members, binds="g-1")

    assert not with_minimum(2)
    assert "does not take it" in with_minimum(1)


def test_a_whole_gang_is_judged_once_its_elastic_pods_have_gone():
    def with_minimum(minimum):
        cluster = node("n0", gpu=2), gang("v", 2, minimum, gpu=1, on="n0", queue="b"), pod("p", gpu=2, queue="a")
        evictions = ["v-1 Reclaimed p", "v-0 Reclaimed p"]
        return objection(*cluster, queue("a", 2), queue("b", 1), nominations="p", evictions=evictions)

    assert not with_minimum(2)
    assert "queue b is within its quota" in with_minimum(1)


def test_the_loss_budget_under_a_fair_share():
    def with_victim(age, **fields):
        cluster = node("n0", gpu=2), pods("v", 2, gpu=1, on="n0", queue="b", age=age, **fields)
        others = pod("p", gpu=1, queue="a", age=100), queue("a", 0), queue("b", 0)
        return objection(*cluster, *others, nominations="p", evictions=["v-0 Reclaimed p"])

    assert not with_victim(700)
    assert "above its loss budget" in with_victim(701)
    assert not with_victim(HOUR, notes={"checkpointed-at": stamp(-700)})


def test_the_loss_budget_under_a_quota_ends_with_patience():
    old, other = {"age": HOUR}, queue("b", 0)
    assert not one_for_one(queue("a", 1, patience="60s"), other, victim=old)
    assert "loss budget" in one_for_one(queue("a", 1, patience="61s"), other, victim=old)
    assert "loss budget" in one_for_one(queue("a", 1), other, victim=old, reclaim_patience=61)


def test_an_elastic_pod_has_waited_since_its_own_creation():
    def with_age(age):
        members = gang("g", 2, 1, gpu=1, on=["n1", None], queue="a", age=2 * HOUR)
        members[1]["metadata"]["creationTimestamp"] = stamp(-age)
        cluster = nodes(2, gpu=1), members, pod("v", gpu=1, on="n0", queue="b", age=HOUR)
        queues = queue("a", 2, patience="1d"), queue("b", 0)
        return objection(*cluster, *queues, nominations="g-1", evictions=["v Reclaimed g-1"])

    assert not with_age(3000)
    assert "loss budget" in with_age(2999)


@pytest.mark.parametrize(
    "out_of_work",
    [
        lambda ago: finished(pods("v", 1, gpu=1, on="n0", queue="b", age=HOUR), ago),
        lambda ago: stalled(pod("v-0", gpu=1, on="n0", queue="b", age=ago)),
        lambda ago: [(both := gang("v", 2, gpu=1, on="n0", queue="b", age=HOUR))[0], failed(both[1], ago)],
    ],
    ids=["finished", "stalled", "failed"],
)
def test_a_gang_that_does_no_work_gives_way_only_once_its_time_has_come(out_of_work):
    def since(ago):
        cluster = node("n0", gpu=1), out_of_work(ago), pod("p", gpu=1, queue="a")
        return objection(*cluster, queue("a", 0), queue("b", 1), nominations="p", evictions=["v-0 Reclaimed p"])

    assert not since(300)
    assert "does not give way" in since(299)


def test_an_overrun_counts_as_gone_from_its_queue():
    def with_quota(quota):
        over = pod("over", gpu=1, on="n0", queue="b", age=HOUR, notes={"max-runtime": "1m"})
        cluster = node("n0", gpu=2), over, pod("v", gpu=1, on="n0", queue="b"), pod("p", gpu=2, queue="a", age=2 * HOUR)
        evictions = ["over Overran p", "v Reclaimed p"]
        return objection(
            *cluster, node("n1", gpu=1), queue("a", 2), queue("b", quota), nominations="p", evictions=evictions
        )

    assert not with_quota(0)
    assert "queue b is within its quota" in with_quota(1)


@pytest.mark.parametrize("order", [1, -1])
def test_every_bind_of_the_plan_may_have_come_before_a_reclaim(order):
    """Queue b has a share of 7, and is above it only with all six of its binds."""
    theirs = [pod(f"b{i}", gpu=1, queue="b", priority=i % 3) for i in range(9)][::order]
    running = pods("v", 2, gpu=1, on="n1", queue="b"), pod("a", gpu=2, on="n2", queue="a")
    cluster = node("n0", gpu=6), node("n1", gpu=2), node("n2", gpu=2), queue("a", 0), queue("b", 0)
    plan = {"binds": "b0 b1 b2 b3 b4 b5", "nominations": "p@n1", "evictions": ["v-0 Reclaimed p"]}
    assert not objection(*cluster, theirs, *running, pod("p", gpu=1, queue="a"), **plan)
