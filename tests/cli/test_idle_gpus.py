"""What `gangline queues` says of idle GPUs."""

import json

import pytest

from tests.support.builders import GPU, gang, node, pod, pods, stamp
from tests.support.cli import gangline

AMD = "amd.com/gpu"


def queues(manifests, *flags):
    done = gangline("queues", "-f", "-", "--now", stamp(0), *flags, stdin=json.dumps(manifests))
    assert done.returncode == 0, done.stderr
    return done.stdout


def idle(*manifests):
    return json.loads(queues(manifests, "-o", "json"))["idleGpus"]


def test_gpus_are_unusable_where_too_few_are_free_or_cpu_is_gone_or_a_constraint_forbids():
    assert idle(
        node("few", gpu=1),
        node("no-cpu", gpu=8, cpu=4),
        node("tainted", gpu=4, taints=["spot:NoSchedule"]),
        node("fine", gpu=2),
        pod("hog", cpu=4, on="no-cpu"),
        *pods("p", 3, gpu=2, cpu=1),
    ) == {GPU: {"idle": 15, "waitingPods": 3, "unusable": 13, "unusableByNode": {"few": 1, "no-cpu": 8, "tainted": 4}}}


def test_one_shape_that_fits_makes_a_node_usable_even_if_its_gang_cannot_start():
    assert idle(node("n0", gpu=2), pod("big", gpu=8), *gang("g", 3, gpu=1))[GPU]["unusable"] == 0


def test_gpus_that_are_held_or_cordoned_or_still_being_freed_are_not_idle():
    assert idle(
        node("held", gpu=8),
        node("cordoned", gpu=8, cordoned=True),
        node("freeing", gpu=3),
        pod("nominee", gpu=7, nominated="held"),
        pod("dying", gpu=2, on="freeing", deleted=30),
        pod("gated", gpu=1, schedulingGates=[{"name": "later"}]),
    ) == {GPU: {"idle": 2, "waitingPods": 0, "unusable": 0, "unusableByNode": {}}}


def test_each_kind_is_judged_by_the_pods_that_ask_for_it():
    other = node("amd")
    other["status"]["allocatable"][AMD] = "4"
    kinds = idle(node("n0", gpu=2), other, pod("big", gpu=4), pod("no-gpu", cpu=1))
    assert {kind: (gpus["idle"], gpus["unusable"]) for kind, gpus in kinds.items()} == {GPU: (2, 2), AMD: (4, 0)}


@pytest.mark.parametrize(
    ("others", "words"),
    [
        ([], "5 idle, and no pod waits for one"),
        ([pod("p", gpu=1)], "5 idle, all on nodes where a waiting pod fits"),
        ([pod("p", gpu=4)], "5 idle, of which no waiting pod can use 5, on n1 (3), n0 (2)"),
        ([pod("a", gpu=2, on="n0"), pod("b", gpu=3, on="n1")], "none idle"),
    ],
)
def test_the_line_under_the_tree(others, words):
    assert queues([node("n0", gpu=2), node("n1", gpu=3), *others]).splitlines()[-1] == f"{GPU}: {words}"


def test_a_cluster_without_gpus_has_no_such_line():
    assert "idle" not in queues([node("n0"), pod("p", gpu=1)])
