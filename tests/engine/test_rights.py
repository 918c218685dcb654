"""The clauses of "Rights" in docs/reference/eviction.md, each with the case on either side of it."""

import pytest

from tests.support.builders import GPU, NOW, gang, node, nodes, pod, pods, queue
from tests.support.planning import Planned, engine_of
from tests.support.troubles import failed, finished, in_subgroups, owned_by_the_first, stalled, upstream_group

HOUR = 3600


def rights(*manifests, **settings):
    return {each.pod.name: each.right for each in Planned(*manifests, **settings).plan.evictions}


# Preempting


def test_only_a_higher_priority_preempts_and_only_if_it_wishes_to():
    cluster = node("n0", gpu=1), pod("v", gpu=1, on="n0", priority=5, age=100 * HOUR)
    assert rights(*cluster, pod("p", gpu=1, priority=6)) == {"v": "Priority"}
    assert not rights(*cluster, pod("p", gpu=1, priority=5))
    assert not rights(*cluster, pod("p", gpu=1, priority=6, preemptionPolicy="Never"))


def test_preempting_raises_a_queue_only_to_its_quota_or_share():
    work = [pod("v", gpu=2, on="n0", queue="a"), pod("p", gpu=4, queue="a", priority=5)]
    others = [pod("runs", gpu=4, on="n1", queue="b"), pod("waits", gpu=8, queue="b"), pod("more", gpu=4, queue="b")]
    assert "v" in rights(nodes(2, gpu=4), work, others, queue("a", 4), queue("b", 4))
    assert "v" not in rights(nodes(2, gpu=4), work, others, queue("a", 2), queue("b", 6))


# Reclaiming


def borrowed(gpus, *queues):
    """Queue b fills a node with four pods of one GPU, and a pod of queue a waits."""
    cluster = node("n0", gpu=4), pods("v", 4, gpu=1, on="n0", queue="b"), pod("p", gpu=gpus, queue="a")
    return list(rights(*cluster, *queues).values())


def test_a_quota_is_a_right_and_so_is_a_fair_share():
    assert borrowed(3, queue("a", 3), queue("b", 0)) == ["WithinQuota"] * 3
    assert borrowed(2, queue("a", 0), queue("b", 0)) == ["WithinShare"] * 2
    assert borrowed(3, queue("a", 0), queue("b", 0)) == []


def test_the_branch_must_have_the_right_and_the_leaf_a_share_in_it():
    assert borrowed(3, queue("top", 3), queue("a", 0, parent="top"), queue("b", 1)) == ["WithinQuota"] * 3
    assert borrowed(3, queue("top", 1), queue("a", 3, parent="top"), queue("b", 1)) == []


def test_the_victims_leaf_and_branch_must_be_above_their_quota():
    assert len(borrowed(2, queue("a", 2), queue("top", 2), queue("b", 2, parent="top"))) == 2
    assert not borrowed(2, queue("a", 2), queue("top", 3), queue("b", 2, parent="top"))
    assert not borrowed(2, queue("a", 2), queue("top", 2), queue("b", 3, parent="top"))


def test_by_fair_share_the_victims_queue_keeps_its_own():
    cluster = node("n0", gpu=4), pod("v", gpu=4, on="n0", queue="b"), pod("p", gpu=1, queue="a"), queue("b", 0)
    assert rights(*cluster, queue("a", 1)) == {"v": "WithinQuota"}
    assert not rights(*cluster, queue("a", 0))


def test_a_whole_gang_is_judged_once_its_elastic_pods_have_gone():
    def with_minimum(minimum):
        running = gang("v", 2, minimum, gpu=1, on="n0", queue="b")
        return rights(node("n0", gpu=2), queue("a", 2), queue("b", 1), running, pod("p", gpu=2, queue="a"))

    assert (len(with_minimum(2)), len(with_minimum(1))) == (2, 0)


def test_work_that_uses_nothing_governed_goes_only_for_a_quota():
    cluster = node("n0", gpu=1, cpu=4), pod("v", cpu=4, on="n0", queue="b"), pod("p", gpu=1, cpu=1, queue="a")
    assert rights(*cluster, queue("a", 1), queue("b", 0)) == {"v": "WithinQuota"}
    assert not rights(*cluster, queue("a", 0), queue("b", 0))


def test_an_overrun_counts_as_gone_from_its_queue():
    over = pod("over", gpu=2, on="n0", queue="a", age=900, notes={"max-runtime": "30s"})
    cluster = node("n0", gpu=4), node("n1", gpu=1), node("n2", gpu=1), over, pod("v", gpu=2, on="n0", queue="a")
    waiting = pod("p", gpu=4, queue="b", age=HOUR)
    assert rights(*cluster, waiting, queue("a", 0), queue("b", 4)).keys() == {"over", "v"}
    assert not rights(*cluster, waiting, queue("a", 0), queue("b", 0, weight=2))


# Resources that a quota leaves out


def one_for_one(*queues, victim=1, preemptor=1):
    """Each of the two pods needs all the node's cpu, and so many GPUs."""
    both = pod("v", gpu=victim, cpu=4, on="n0", queue="b"), pod("p", gpu=preemptor, cpu=4, queue="a")
    return rights(node("n0", gpu=1, cpu=4), *both, *queues)


def test_a_gpu_jobs_cpu_does_not_count_against_a_quota_of_gpus():
    other = queue("b", {GPU: 0, "cpu": 0}, priority=1)
    assert one_for_one(queue("a", 1), other) == {"v": "WithinQuota"}
    assert not one_for_one(queue("a", {GPU: 1, "cpu": 0}), other)
    assert not one_for_one(queue("a", 1), other, preemptor=0)


def test_a_pod_without_a_gpu_borrows_its_cpu_under_a_quota_of_gpus():
    queues = queue("a", {GPU: 1, "cpu": 4}), queue("b", 1)
    assert one_for_one(*queues, victim=0) == {"v": "WithinQuota"}
    assert not one_for_one(*queues)


def test_a_leaf_goes_by_its_own_quota_whatever_its_branch_names():
    above = queue("a", 1), queue("top", {GPU: 1, "cpu": 0})
    assert one_for_one(*above, queue("b", {GPU: 1, "cpu": 0}, parent="top")) == {"v": "WithinQuota"}
    assert not one_for_one(*above, queue("b", 1, parent="top"))


def test_a_device_that_is_left_out_is_always_zero():
    assert one_for_one(queue("a", 1), queue("b", {"cpu": 4})) == {"v": "WithinQuota"}
    assert not one_for_one(queue("a", {"cpu": 4}), queue("b", 0, priority=1))


@pytest.mark.parametrize(("gpus", "reasons"), [(1, {}), (0, {"p": "OverLimit"})])
def test_so_it_is_for_the_quota_of_non_preemptible_work(gpus, reasons):
    kept = pod("p", gpu=gpus, cpu=1, queue="a", notes={"preemptible": "false"})
    assert Planned(node("n0", gpu=1), queue("a", 1), queue("b", {"cpu": 4}), kept).reasons == reasons


# Work in a queue that has gained children


def test_a_parents_own_work_has_the_quota_that_its_children_leave():
    assert one_for_one(queue("b", 1), queue("a", 1, parent="b")) == {"v": "WithinQuota"}
    assert not one_for_one(queue("b", 2), queue("a", 1, parent="b"))


def test_a_parent_answers_for_its_own_work_to_its_siblings():
    assert one_for_one(queue("a", 1), queue("b", 0), queue("child", parent="b")) == {"v": "WithinQuota"}
    assert not one_for_one(queue("a", 1), queue("b", 1), queue("child", parent="b"))


@pytest.mark.parametrize(("minimum", "reasons"), [(2, {}), (1, {"g-1": "QueueForbidden"})])
def test_a_parent_takes_only_the_members_that_mend_a_gang(minimum, reasons):
    members = gang("g", 2, minimum, gpu=1, on=["n0", None], queue="top")
    assert Planned(node("n0", gpu=2), queue("top"), queue("a", parent="top"), members).reasons == reasons


# Elastic pods


@pytest.mark.parametrize(("victims_queue", "right"), [("a", "Priority"), ("b", "WithinQuota")])
def test_an_elastic_pod_has_the_rights_of_a_minimum(victims_queue, right):
    elastic = gang("g", 2, 1, gpu=1, on=["n0", None], queue="a", priority=5)
    running = pod("v", gpu=1, on="n0", queue=victims_queue)
    assert rights(node("n0", gpu=2), queue("a", 2), queue("b", 0), elastic, running) == {"v": right}


def test_an_elastic_pod_evicts_nobody_until_its_minimum_is_bound():
    assert len(rights(node("n0", gpu=2), pods("v", 2, gpu=1, on="n0"), gang("g", 2, 1, gpu=1, priority=5))) == 1


@pytest.mark.parametrize(
    ("arrange", "count"),
    [
        (lambda members: members, 1),
        (owned_by_the_first, 4),
        (lambda members: in_subgroups("v", members, size=2), 2),
        (lambda members: upstream_group("v", 1, members, disruptionMode={"all": {}}), 4),
        (lambda members: finished(members, 10), 1),
    ],
    ids=["elastic", "essential", "in a subgroup", "goes as one", "finished"],
)
def test_who_goes_with_the_member_that_is_in_the_way(arrange, count):
    cluster = node("n0", gpu=1, pool="a"), node("n1", gpu=3), pod("p", gpu=1, priority=5, nodeSelector={"pool": "a"})
    assert len(rights(*cluster, arrange(gang("v", 4, 1, gpu=1, on=["n0", "n1", "n1", "n1"])))) == count


# Finished and stalled gangs


@pytest.fixture(params=["finished", "stalled", "failed"])
def idle(request):
    """Makes a gang in queue b, with the pod v-0 on n0, that has done no work for so long."""

    def make(ago, **fields):
        fields |= {"gpu": 1, "on": "n0", "queue": "b", "priority": 9}
        if request.param == "finished":
            return finished(pods("v", 1, age=HOUR, **fields), ago)
        if request.param == "stalled":
            return [stalled(pod("v-0", age=ago, **fields))]
        working, lost = gang("v", 2, age=HOUR, **fields)
        return [working, failed(lost, ago)]

    return make


@pytest.mark.parametrize("leaf", "ab")
def test_a_gang_that_does_no_work_gives_way_to_anyone_once_its_time_has_come(idle, leaf):
    cluster = node("n0", gpu=1), queue("a", 0), queue("b", 1, minRuntime="1d"), pod("p", gpu=1, queue=leaf)
    (eviction,) = Planned(*cluster, idle(300)).plan.evictions
    assert (eviction.pod.name, eviction.right, eviction.work_lost) == ("v-0", "Stalled", 0)
    early = Planned(*cluster, idle(299))
    assert (early.evicted, early.plan.expires) == ([], NOW + 1)


def test_a_stalled_victim_comes_back_with_a_fresh_start():
    running = stalled(pod("v", gpu=1, on="n0", age=HOUR, priority=9, owner=("Job", "j")))
    plan, is_at_rest = engine_of(node("n0", gpu=1), running, pod("p", gpu=1)).settle(NOW)
    assert is_at_rest
    assert [eviction.right for eviction in plan.evictions].count("Stalled") == 1


def test_a_protection_keeps_it(idle):
    cluster = node("n0", gpu=1), queue("a", 1), queue("b", 0), pod("p", gpu=1, queue="a")
    assert not rights(*cluster, idle(300, notes={"preemptible": "false"}))
