"""The order of "Choosing victims" in the manual. In each case the loser is better by what comes later."""

import pytest

from tests.support.builders import budget, gang, node, nodes, pod, pods, queue, stamp
from tests.support.operators import annotated
from tests.support.planning import Planned
from tests.support.troubles import finished, stalled, terminating

OLD, WEB = {"age": 9000}, {"labels": {"app": "web"}}


def work(name, count=1, minimum=None, **fields):
    """Pods that will come back, of a borrowing queue. They take two GPUs each, unless told otherwise."""
    return gang(name, count, minimum, **{"gpu": 2, "queue": "b", "owner": ("Job", name)} | fields)


def marked(members, key, value):
    return annotated(members, **{key: value})


CASES = {
    "1 a finished job's pod": (finished(work("good", priority=3, queue="a", **OLD), 10), work("bad")),
    "1 a stalled gang": ([stalled(*work("good", priority=3, queue="a", owner=None, **OLD))], work("bad")),
    "2 no broken budget": (work("good", owner=None, queue="a", **OLD), work("bad", **WEB)),
    "3 what comes back": (work("good", queue="a", **OLD), work("bad", owner=None)),
    "3 no do-not-disrupt": (work("good", queue="a", **OLD), marked(work("bad"), "karpenter.sh/do-not-disrupt", "true")),
    "3 safe to evict": (
        work("good", queue="a", **OLD),
        marked(work("bad"), "cluster-autoscaler.kubernetes.io/safe-to-evict", "false"),
    ),
    "4 a borrower": (work("good", priority=3, **OLD), work("bad", queue="a")),
    "5 lower priority": (work("good", **OLD), work("bad", 2, 1, priority=1)),
    "5 lower priority at home": (work("good", queue="a", **OLD), work("bad", queue="a", priority=1)),
    "5 no priorities across queues": (work("good", priority=3), work("bad", queue="c", **OLD)),
    "6 an elastic pod": (work("good", 2, 1, **OLD), work("bad")),
    "7 the least work lost": (work("good", 2, gpu=1), work("bad", age=61)),
    "7 since a checkpoint": (work("good", notes={"checkpointed-at": stamp(-1)}, **OLD), work("bad")),
    "7 the shortest wait": (work("good", age=600), work("bad", terminationGracePeriodSeconds=3600)),
    "7 as maxGracePeriod cuts it": (work("good", queue="c", terminationGracePeriodSeconds=3600), work("bad", age=600)),
    "8 the fewest pods": (work("good"), work("bad", 2, gpu=1)),
}


@pytest.mark.parametrize("names", [("n0", "n1"), ("n1", "n0")], ids=["first", "last"])
@pytest.mark.parametrize(("better", "worse"), CASES.values(), ids=CASES)
def test_the_order_of_preference(better, worse, names):
    cluster = [queue("a", 8), queue("b", 0), queue("c", 0, maxGracePeriod="30s"), budget("web", 0, app="web")]
    for name, manifests in zip(names, (better, worse), strict=True):
        members = [each for each in manifests if each["kind"] == "Pod"]
        cluster += [each for each in manifests if each not in members]
        cluster += [each | {"spec": each["spec"] | {"nodeName": name}} for each in members]
        gpus = (each["spec"]["containers"][0]["resources"]["requests"].values() for each in members)
        cluster.append(node(name, gpu=sum(int(amount) for (amount,) in gpus)))
    planned = Planned(cluster, pod("p", gpu=2, queue="a", priority=5, age=600))
    assert {name.split("-")[0] for name in planned.evicted} == {"good"}


def holding(leaving, age):
    """Room on n0 is held for a nominee, behind a pod that is leaving. A pod that has run so long fills n1."""
    nominee = pod("nominee", gpu=1, nominated="n0", nominated_by="gangline", preemptionPolicy="Never")
    running = work("v", gpu=1, on="n1", queue=None, age=age)
    return Planned(nodes(2, gpu=1), leaving, nominee, running, pod("p", gpu=1, priority=5))


def test_held_room_costs_nothing_if_nobody_was_evicted_for_it():
    planned = holding(terminating(pod("leaving", gpu=1, on="n0", **OLD)), age=1)
    assert (planned.evicted, planned.nominations) == ([], {"p": "n0"})


@pytest.mark.parametrize(
    ("age", "evicted", "nominations"), [(600, ["v-0"], {"p": "n1", "nominee": "n0"}), (90_000, [], {"p": "n0"})]
)
def test_held_room_costs_what_was_lost_to_free_it(age, evicted, nominations):
    planned = holding(terminating(pod("leaving", gpu=1, on="n0", owner=("Job", "j"), **OLD), by_us=True), age)
    assert (planned.evicted, planned.nominations) == (evicted, nominations)


@pytest.mark.parametrize(("age", "evicted"), [(600, ["v-0"]), (90_000, [])])
def test_room_that_a_running_gang_needs_costs_as_much_as_that_gang(age, evicted):
    broken = work("g", 2, gpu=1, on=["n2", None], queue=None, preemptionPolicy="Never", **OLD)
    broken[1]["metadata"]["creationTimestamp"] = stamp(-5)
    broken[1]["status"]["nominatedNodeName"] = "n0"
    cluster = nodes(2, gpu=1, pool="a"), node("n2", gpu=1), pods("leaving", 1, gpu=1, on="n0", deleted=10), broken
    waiting = pod("p", gpu=1, priority=5, nodeSelector={"pool": "a"})
    planned = Planned(*cluster, work("v", gpu=1, on="n1", queue=None, age=age), waiting)
    assert (planned.evicted, planned.nominations["p"]) == (evicted, "n1" if evicted else "n0")
