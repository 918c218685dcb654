"""The pods that are not simply packed: those that ask for nothing, and a service's replicas."""

from collections import Counter

import pytest

from tests.support.builders import PREFERRED, beside, gang, node, nodes, pod, pods, term
from tests.support.planning import Planned

WEB = ("ReplicaSet", "web")


def counts(planned, name):
    return sorted(Counter(planned.where(name)).values())


@pytest.mark.parametrize("waiting", [pods("p", 22), gang("p", 22)], ids=["lone", "a gang"])
def test_pods_that_ask_for_nothing_even_out_the_nodes_without_gpus(waiting):
    planned = Planned(nodes(4), node("gpus", gpu=8), pods("old", 6, cpu=1, on="n0"), waiting)
    assert Counter(planned.where("p")) == {"n0": 1, "n1": 7, "n2": 7, "n3": 7}


@pytest.mark.parametrize(
    "replicas",
    [
        pods("web", 6, gpu=1, owner=WEB),
        pods("web", 6, gpu=1, owner=("StatefulSet", "web")),
        gang("web", 6, gpu=1, owner=WEB),
        gang("web", 6, 1, gpu=1, owner=WEB),
    ],
    ids=["Deployment", "StatefulSet", "a gang", "elastic"],
)
def test_replicas_use_a_second_node_and_no_third(replicas):
    assert counts(Planned(nodes(4, gpu=8), replicas), "web") == [1, 5]


def test_the_second_node_is_the_best_packed_and_deployments_share_it_and_their_shape():
    replicas = [pods(name, 2, gpu=1, owner=("ReplicaSet", name)) for name in "abc"]
    planned = Planned(nodes(4, gpu=8), pod("x", gpu=4, on="n2"), pod("y", gpu=3, on="n3"), *replicas)
    assert [planned.where(name) for name in "abc"] == [["n2", "n3"]] * 3
    assert planned.plan.shapes == 1


@pytest.mark.parametrize(
    ("running", "expected"),
    [
        ([pod("old", gpu=1, on="n0", owner=WEB)], "n1"),
        ([pod("old", gpu=1, owner=WEB, nominated="n0", schedulingGates=[{"name": "g"}])], "n1"),
        ([*pods("old", 2, gpu=1, on=["n0", "n2"], owner=WEB)], "n0"),
        ([pod("old", gpu=1, on="n0", owner=("ReplicaSet", "earlier"))], "n0"),
        ([pod("old", gpu=1, on="n0", owner=WEB, deleted=30)], "n0"),
    ],
    ids=["running", "nominated", "on two already", "of another set", "terminating"],
)
def test_which_fellow_replicas_count(running, expected):
    cluster = nodes(3, gpu=8), pod("x", gpu=4, on="n0"), pod("y", gpu=2, on="n1")
    assert Planned(*cluster, running, pod("new", gpu=1, owner=WEB)).binds == {"new": expected}


@pytest.mark.parametrize(
    "fields",
    [
        {"owner": ("Job", "j")},
        {"affinity": beside(app="web")},
        {"affinity": {"podAffinity": {PREFERRED: [{"weight": 1, "podAffinityTerm": term(app="web")}]}}},
    ],
    ids=["a Job", "required", "preferred"],
)
def test_other_pods_and_replicas_that_want_to_be_together_are_packed(fields):
    replicas = pods("web", 3, gpu=1, labels={"app": "web"}, **{"owner": WEB} | fields)
    assert counts(Planned(nodes(2, gpu=8), replicas), "web") == [3]


def test_nobody_is_evicted_for_a_second_node():
    planned = Planned(nodes(2, gpu=8), pod("low", gpu=8, on="n1"), pods("web", 2, gpu=1, priority=9, owner=WEB))
    assert (planned.where("web"), planned.evicted) == (["n0", "n0"], [])


def test_a_replica_takes_the_room_that_was_freed_for_it():
    nominee = pod("new", gpu=1, owner=WEB, nominated="n0", nominated_by="gangline")
    assert Planned(nodes(2, gpu=8), pod("old", gpu=1, on="n0", owner=WEB), nominee).binds == {"new": "n0"}
