"""The audit refuses evictions to which the preemptor's queue or priority gives it no right.

Each test shows a plan that passes, and then the one change for which it is refused.
"""

from tests.support.builders import GPU, gang, node, nodes, pod, pods, queue
from tests.support.doctored_plans import objection

HOUR = 3600


def test_preempting_needs_a_higher_priority():
    def with_priority(priority):
        cluster = node("n0", gpu=4), pod("v", gpu=4, on="n0", priority=5), pod("p", gpu=4, priority=priority)
        return objection(*cluster, nominations="p", evictions=["v Preempted p"])

    assert not with_priority(6)
    assert "its priority is no lower" in with_priority(5)


def test_an_elastic_pod_neither_preempts_nor_evicts_an_overrun():
    def with_minimum(minimum, reason):
        victim = pod("v", gpu=4, on="n0", age=HOUR, notes={"max-runtime": "1m"})
        members = gang("g", 2, minimum, gpu=4, on=["n1", None], priority=5, age=2 * HOUR)
        return objection(nodes(2, gpu=4), victim, members, nominations="g-1", evictions=[f"v {reason} g-1"])

    assert not with_minimum(2, "Preempted")
    assert "an elastic pod never preempts" in with_minimum(1, "Preempted")
    assert not with_minimum(2, "Overran")
    assert "an elastic pod reserves nothing" in with_minimum(1, "Overran")


def test_preempting_raises_a_queue_only_to_its_quota_or_share():
    def with_quota(quota):
        work = [pod("v", gpu=2, on="n0", queue="a"), pod("p", gpu=4, queue="a", priority=5)]
        others = pod("runs", gpu=4, on="n1", queue="b"), pod("waits", gpu=2, queue="b")
        queues = queue("a", quota), queue("b", 6)
        return objection(nodes(2, gpu=4), work, *others, *queues, nominations="p", evictions=["v Preempted p"])

    assert not with_quota(4)
    assert "raises queue a above" in with_quota(2)


def reclaiming(*queues, gpus=1, priorities=(0, 0, 0, 0), victims=None):
    """Queue b fills a node with four pods of one GPU. The first of them go for p, of queue a."""
    running = [pod(f"v{i}", gpu=1, on="n0", queue="b", priority=priority) for i, priority in enumerate(priorities)]
    evictions = [f"v{i} Reclaimed p" for i in victims or range(gpus)]
    cluster = node("n0", gpu=4), running, pod("p", gpu=gpus, queue="a")
    return objection(*cluster, *queues, nominations="p", evictions=evictions)


def test_the_preemptor_must_end_within_its_quota_or_its_fair_share():
    assert not reclaiming(queue("a", 3), queue("b", 0), gpus=3)
    assert not reclaiming(queue("a", 0, weight=3), queue("b", 0), gpus=3)
    assert "above its quota and its fair share" in reclaiming(queue("a", 0), queue("b", 0), gpus=3)
    assert "above its quota and its fair share" in reclaiming(queue("a", 0), queue("b", 0, priority=1))


def test_a_leaf_reclaims_nothing_beyond_its_parents_rights():
    assert not reclaiming(queue("top", 3), queue("a", 3, parent="top"), queue("b", 1), gpus=3)
    assert "above its quota" in reclaiming(queue("top", 1), queue("a", 3, parent="top"), queue("b", 1), gpus=3)


def test_the_victims_queue_must_be_above_its_quota_before_each_victim():
    assert not reclaiming(queue("a", 2), queue("b", 2), gpus=2)
    assert "v1 may not go for default/p: queue b is within" in reclaiming(queue("a", 2), queue("b", 3), gpus=2)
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
    assert "above its quota and its fair share" in two_preemptors(queue("a", 1), queue("b", 0, priority=1))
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
