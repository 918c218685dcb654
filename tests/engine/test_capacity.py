"""Use, capacity and demand are counted over the same nodes."""

import pytest

from tests.support.builders import node, nodes, pod, pods, queue
from tests.support.planning import Planned

DOWN = "node.kubernetes.io/unreachable:NoSchedule"


def test_work_on_a_cordoned_node_is_capacity():
    machines = [node(f"n{i}", gpu=8, cordoned=i < 2) for i in range(4)]
    work = pods("b", 24, gpu=1, on=["n0", "n1", "n2"] * 8, queue="b") + pods(
        "a", 16, gpu=1, on=["n3", None] * 8, queue="a"
    )
    planned = Planned(machines, queue("a", 4), queue("b", 4), work)
    assert (planned.shares(), len(planned.evicted)) == ({"a": 16, "b": 16}, 8)


@pytest.mark.parametrize(("tolerations", "share"), [([], 4), ([{"operator": "Exists"}], 8)])
def test_a_node_is_capacity_only_if_a_pod_could_use_it(tolerations, share):
    machines = node("n0", gpu=8), node("n1", gpu=8, taints=["repair:NoSchedule"])
    work = pods("a", 8, gpu=1, on="n0", queue="a") + pods("b", 8, gpu=1, queue="b", tolerations=tolerations)
    daemon = pod("logs", cpu=1, on="n1", queue="a", tolerations=[{"operator": "Exists"}])
    assert Planned(*machines, queue("a", 0), queue("b", 0), work, daemon).shares() == {"a": share, "b": share}


def test_demand_is_capped_by_the_nodes_that_are_open_to_it():
    machines = node("small", gpu=4, pool="small"), *nodes(2, gpu=10)
    choosy = pods("a", 20, gpu=1, on=["small"] + [None] * 19, queue="a", nodeSelector={"pool": "small"})
    others = [each for name in "bc" for each in pods(name, 20, gpu=1, queue=name)]
    assert Planned(*machines, [queue(name, 0) for name in "abc"], choosy, others).shares() == {"a": 4, "b": 10, "c": 10}


@pytest.mark.parametrize(("taints", "binds"), [([DOWN], {"p": "n1"}), ([], {})])
def test_a_pod_stuck_on_a_node_that_is_down_is_charged_to_nobody(taints, binds):
    machines = node("n0", gpu=8, taints=taints), node("n1", gpu=8)
    work = pod("old", gpu=8, on="n0", queue="a", deleted=-7200, age=86400), pod("p", gpu=8, queue="a")
    assert Planned(*machines, queue("a", 8, limit=8), *work).binds == binds
