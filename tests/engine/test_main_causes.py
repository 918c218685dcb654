"""A message begins with the cause that matters."""

from collections import Counter

import pytest

from gangline.engine.api import PassBudget, Reasons
from gangline.render.messages import waiting_message
from tests.support.builders import NOW, budget, gang, node, nodes, pod, pods, queue, reservation
from tests.support.planning import Planned, engine_of


def on_the_pod(*manifests, **settings):
    """The messages of a live pass, by gang."""
    plan = engine_of(*manifests, **settings).schedule(NOW, reasons=Reasons.CHANGED, budget=PassBudget(lambda: 0))
    return {entry.gang.name: waiting_message(entry, for_its_namespace=True) for entry in plan.changed}


def test_a_queue_that_is_above_its_share():
    running = [pod(name, gpu=8, on=on, queue=name) for name, on in (("vision", "n0"), ("speech", "n1"))]
    planned = Planned(nodes(2, gpu=8), queue("vision", 8), queue("speech", 8), running, pod("p", gpu=8, queue="vision"))
    assert planned.message("p") == (
        "queue vision is above its share with this gang (16 nvidia.com/gpu; quota 8, fair share 8); nothing may be"
        " evicted for it; 1 member needs 8 nvidia.com/gpu; 0/2 nodes fit: 2 Insufficient nvidia.com/gpu"
    )


def test_a_pod_is_told_again_once_its_queue_is_within_its_share():
    safe = pod("theirs", gpu=8, on="n1", queue="b", notes={"preemptible": "false"})
    own, waiting = pod("own", gpu=4, on="n0", queue="a"), pod("p", gpu=8, queue="a")
    engine = engine_of(
        nodes(2, gpu=8),
        queue("a", 8),
        queue("b", 8),
        safe,
        own,
        pod("other", gpu=4, on="n0", schedulerName="x"),
        waiting,
    )
    (before,) = engine.schedule(NOW, reasons=Reasons.CHANGED).changed
    engine.remove(type(before.pods[0]), "default/own")
    (after,) = engine.schedule(NOW, reasons=Reasons.CHANGED).changed
    assert ["above its share" in waiting_message(entry) for entry in (before, after)] == [True, False]


@pytest.mark.parametrize(
    ("manifests", "never"),
    [
        ([nodes(2, gpu=8), gang("p", 3, gpu=8)], True),
        ([nodes(2, gpu=4), pods("p", 1, gpu=8)], True),
        ([nodes(2, gpu=8), pod("running", gpu=8, on="n0"), gang("p", 2, gpu=8)], False),
        ([node("n0", gpu=8), node("n1", gpu=8, cordoned=True), gang("p", 2, gpu=8)], False),
        ([node("n0", gpu=8, taints=["node.kubernetes.io/unreachable:NoSchedule"]), pods("p", 1, gpu=8)], False),
        ([node("n0", gpu=8), reservation("repairs", -60, 3600), pods("p", 1, gpu=8)], False),
        ([node("n0", gpu=4, cordoned=True), pods("p", 1, gpu=8)], True),
    ],
)
def test_never_is_said_only_where_no_wait_would_help(manifests, never):
    assert Planned(*manifests).message("p-0").startswith("it can never fit") == never


def test_never_is_not_said_where_nodes_can_be_bought():
    assert "never" not in Planned(nodes(2, gpu=8), gang("p", 3, gpu=8), cluster_grows=True).message("p-0")


def test_the_share_is_no_cause_where_there_are_too_few_nodes():
    manifests = nodes(2, gpu=8), queue("a", 8), queue("b", 8), gang("p", 3, gpu=8, queue="a")
    assert "share" not in Planned(*manifests, cluster_grows=True).message("p-0")


def test_the_nodes_that_it_never_selected_are_one_clause():
    others = [node("small", pool="cpu"), node("tainted", gpu=8, pool="x", taints=["a=b:NoSchedule"]), node("y", gpu=8)]
    planned = Planned(
        node("n0", gpu=8, pool="gpu"), others, pod("on", gpu=8, on="n0"), pod("p", gpu=8, nodeSelector={"pool": "gpu"})
    )
    assert planned.message("p").endswith(
        "0/4 nodes fit: 1 Insufficient nvidia.com/gpu, 3 didn't match Pod's node affinity/selector (pool=gpu)"
    )


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ([queue("b", 0, minRuntime="1h")], "are within their queue's minRuntime"),
        ([queue("b", 0, reclaimable=False)], "are in a queue that is not reclaimable"),
        ([queue("b", 0), budget("secret-name", 0, app="b")], "are kept by a PodDisruptionBudget"),
    ],
)
def test_a_pod_within_its_quota_is_told_what_protects_the_borrowers(more, cause):
    borrowers = pods("b", 40, gpu=8, on=[f"n{i}" for i in range(40)], queue="b", labels={"app": "b"})
    message = on_the_pod(nodes(40, gpu=8), queue("a", 8), more, borrowers, pod("p", gpu=8, queue="a"))["p"]
    assert message.startswith(f"nothing is evicted for it, since pods in its way {cause}; ")
    assert "secret-name" not in message


def test_a_flood_of_unlike_gangs_gets_few_samples_and_takes_none_from_another_namespace():
    borrower = pod("b", gpu=8, on="n0", queue="b", labels={"app": "b"})
    flood = [pod(f"p{i}", gpu=8, cpu=1 + i, queue="a") for i in range(30)]
    cluster = node("n0", gpu=8), queue("a", 8), queue("b", 0), budget("kept", 0, app="b"), borrower
    engine = engine_of(*cluster, flood, pod("late", gpu=8, queue="a", ns="other", age=1))
    plan = engine.schedule(NOW, reasons=Reasons.CHANGED, budget=PassBudget(lambda: 0))
    assert Counter(each.gang.namespace for each in plan.changed if each.sampled_denials) == {"default": 24, "other": 1}


@pytest.mark.parametrize(
    ("namespace", "named"), [("default", "default/large"), ("other", "a gang in another namespace")]
)
def test_a_pod_is_told_no_names_from_other_namespaces(namespace, named):
    running = pod("running", gpu=4, on="n0", notes={"max-runtime": "1h"})
    told = on_the_pod(node("n0", gpu=8), running, pod("large", gpu=8, age=7200, ns=namespace), pod("small", gpu=4))
    assert f"1 was reserved for {named}" in told["small"]
