"""Packing leaves GPUs usable. In each case the tightest fit alone would choose the other node."""

from tests.support.builders import node, pod
from tests.support.planning import Planned


def test_a_pod_does_not_take_the_last_memory_beside_free_gpus():
    cluster = [node("tight", gpu=8), node("roomy", gpu=8), pod("x", gpu=4, memory="448Gi", on="tight")]
    assert Planned(cluster, pod("p", gpu=1, memory="64Gi")).binds == {"p": "roomy"}


def test_a_pod_without_gpus_takes_the_cpu_that_no_free_gpu_needs():
    cluster = [node("a", gpu=8), node("b", gpu=8), pod("x", gpu=1, cpu=48, on="a"), pod("y", gpu=4, cpu=8, on="b")]
    assert Planned(cluster, pod("p", cpu=16)).binds == {"p": "b"}


def test_a_light_pod_uses_gpus_that_are_stranded_for_others():
    cluster = [node("starved", gpu=8), node("tight", gpu=1), pod("x", gpu=1, cpu=63, on="starved")]
    assert Planned(cluster, pod("p", gpu=1, cpu="100m")).binds == {"p": "starved"}


def test_the_one_node_that_can_take_a_heavy_pod_is_kept_whole_for_it():
    cluster = [node("large", gpu=4, cpu=128), node("usual", gpu=8)]
    planned = Planned(cluster, pod("light", gpu=1, cpu=1, age=90), pod("heavy", gpu=4, cpu=100))
    assert planned.binds == {"light": "usual", "heavy": "large"}
