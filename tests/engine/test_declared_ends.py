"""Nobody is evicted for room that is about to be free anyway."""

import pytest

from tests.support.builders import gang, node, nodes, pod, pods, queue, stamp
from tests.support.planning import Planned

URGENT = {"gpu": 1, "priority": 5}


def ending(name, on, seconds, **fields):
    return pod(name, gpu=1, on=on, age=60, notes={"max-runtime": f"{60 + seconds}s"}, **fields)


@pytest.mark.parametrize(("seconds", "evicted"), [(29, []), (31, ["v"])])
def test_a_victim_that_is_declared_to_end_within_its_grace_period_stays(seconds, evicted):
    assert Planned(node("n0", gpu=1), ending("v", "n0", seconds), pod("p", **URGENT)).evicted == evicted


def test_the_grace_period_is_the_one_that_the_victim_would_get():
    cluster = node("n0", gpu=1), ending("v", "n0", 100, terminationGracePeriodSeconds=600), pod("p", **URGENT)
    assert Planned(*cluster).evicted == []
    (eviction,) = Planned(*cluster, queue("default", maxGracePeriod="1m")).plan.evictions
    assert eviction.grace == 60


@pytest.mark.parametrize(("seconds", "evicted"), [(29, []), (31, ["v"])])
def test_nobody_goes_for_room_that_frees_before_the_victim_could_have_stopped(seconds, evicted):
    running = [ending("ends", "n0", seconds, priority=9), pod("v", gpu=1, on="n1")]
    assert Planned(nodes(2, gpu=1), running, pod("p", **URGENT)).evicted == evicted


def test_of_two_preemptors_only_one_counts_on_a_pod_that_is_about_to_end():
    running = [ending("ends", "n0", 10, priority=9), *pods("v", 2, gpu=1, on=["n1", "n2"])]
    assert len(Planned(nodes(3, gpu=1), running, pods("p", 2, **URGENT)).evicted) == 1


def test_a_pod_that_is_past_its_runtime_is_not_counted_on():
    running = [ending("ends", "n0", -10, priority=9), pod("v", gpu=1, on="n1")]
    assert Planned(nodes(2, gpu=1), running, pod("p", **URGENT)).evicted == ["v"]


def enforcing(edited=-9000):
    strict = queue("strict", 2, defaultRuntime="1h", enforceRuntime=True)
    strict["metadata"]["managedFields"] = [{"time": stamp(edited)}]
    return strict


def enforced_in(seconds, how):
    """A gang on n0, of which some member is not itself declared to end then."""
    if how == "a member started late":
        ages = (3600 - seconds, 100)
        return [enforcing(), *(gang("e", 2, gpu=1, on="n0", queue="strict", age=x)[i] for i, x in enumerate(ages))]
    return [enforcing(seconds - 600), *gang("e", 2, gpu=1, on="n0", queue="strict", age=7200)]


@pytest.mark.parametrize("how", ["a member started late", "its queue was edited"])
@pytest.mark.parametrize(("victim", "preemptor"), [("mine", {"priority": 5}), ("borrower", {})])
@pytest.mark.parametrize(("seconds", "evicted"), [(60, []), (121, ["v"])])
def test_nobody_goes_for_room_that_an_enforced_end_frees_in_time(how, victim, preemptor, seconds, evicted):
    queues = queue("mine", 2), queue("borrower", 0)
    running = pod("v", gpu=2, on="n1", queue=victim, terminationGracePeriodSeconds=120)
    waiting = pod("p", gpu=2, queue="mine", **preemptor)
    assert Planned(nodes(2, gpu=2), *queues, enforced_in(seconds, how), running, waiting).evicted == evicted


@pytest.mark.parametrize("how", ["a member started late", "its queue was edited"])
@pytest.mark.parametrize(("seconds", "evicted"), [(29, []), (31, ["e-0", "e-1"])])
def test_a_victim_whose_enforced_end_is_within_its_grace_period_stays(how, seconds, evicted):
    urgent = pod("p", gpu=2, priority=5, queue="strict")
    assert Planned(node("n0", gpu=2), enforced_in(seconds, how), urgent).evicted == evicted
