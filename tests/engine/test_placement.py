"""Which of the nodes that fit is chosen."""

from tests.support.builders import HOST, PREFERRED, expression, gang, node, nodes, pod, pods, spread, term
from tests.support.planning import Planned

HALF_FULL = [*nodes(2, gpu=8), pod("x", gpu=4, on="n1", labels={"app": "x"})]


def test_gpu_pods_go_where_the_fewest_gpus_are_left():
    assert Planned(HALF_FULL, pods("p", 5, gpu=1)).where("p") == ["n0", "n1", "n1", "n1", "n1"]


def test_pods_without_gpus_stay_off_gpu_nodes_while_they_can():
    assert Planned(node("gpu", gpu=1, cpu=2), node("plain", cpu=4), pods("p", 3, cpu=2)).binds == {
        "p-0": "plain",
        "p-1": "plain",
        "p-2": "gpu",
    }


def test_a_pod_does_not_take_the_last_cpu_beside_free_gpus():
    assert Planned(HALF_FULL, pod("y", cpu=48, on="n1"), pod("p", gpu=1, cpu=16)).binds == {"p": "n0"}


def test_a_pod_leaves_alone_the_nodes_that_choosier_work_needs():
    cluster = [node("common", gpu=8), node("rare", gpu=1, model="h100")]
    planned = Planned(cluster, pod("easy", gpu=1, age=90), pod("choosy", gpu=1, nodeSelector={"model": "h100"}))
    assert planned.binds == {"easy": "common", "choosy": "rare"}


def test_choosy_work_that_has_started_steers_nobody():
    cluster = [node("common", gpu=8), node("rare", gpu=2, model="h100")]
    planned = Planned(cluster, pod("easy", gpu=1), pod("choosy", gpu=1, age=90, nodeSelector={"model": "h100"}))
    assert planned.binds == {"choosy": "rare", "easy": "rare"}


def test_ties_go_to_the_fullest_domain():
    cluster = [node(f"n{index}", gpu=8, rack="ab"[index % 2]) for index in range(6)] + [pod("x", gpu=8, on="n5")]
    assert Planned(cluster, gang("g", 2, gpu=8)).where("g") == ["n0", "n1"]
    assert Planned(cluster, gang("g", 2, gpu=8), topology=("rack",)).where("g") == ["n1", "n3"]


def test_other_resources_can_be_named_as_gpus():
    cluster = nodes(2)
    cluster[0]["status"]["allocatable"]["google.com/tpu"] = "4"
    assert Planned(cluster, pod("p")).binds == {"p": "n0"}
    assert Planned(cluster, pod("p"), gpu_resources=("google.com/*",)).binds == {"p": "n1"}


def test_preferred_nodes_come_before_packing_and_weights_add_up():
    def liking(weight, name):
        return {"weight": weight, "preference": {"matchExpressions": [expression(HOST, "In", name)]}}

    wishes = {"nodeAffinity": {PREFERRED: [liking(2, "n0"), liking(3, "n1"), liking(2, "n0")]}}
    assert Planned(HALF_FULL, pod("p", gpu=1, affinity=wishes)).binds == {"p": "n0"}


def test_preferred_pod_affinity_and_anti_affinity():
    wish = {PREFERRED: [{"weight": 1, "podAffinityTerm": term(app="x")}]}
    assert Planned(HALF_FULL, pod("p", gpu=1, affinity={"podAntiAffinity": wish})).binds == {"p": "n0"}
    assert Planned(HALF_FULL, node("cpu"), pod("p", affinity={"podAffinity": wish})).binds == {"p": "n1"}


def test_a_soft_taint_is_avoided_but_does_not_forbid():
    cluster = [node("n0", gpu=1, taints=["spot:PreferNoSchedule"]), node("n1", gpu=2)]
    assert list(Planned(cluster, gang("g", 3, gpu=1)).binds.values()) == ["n1", "n1", "n0"]


def test_soft_spread_alternates_for_as_long_as_there_is_room():
    cluster = [node("a", gpu=3, zone="a"), node("b", gpu=1, zone="b"), node("nowhere", gpu=1)]
    members = gang("g", 5, gpu=1, topologySpreadConstraints=[spread("zone", when="ScheduleAnyway", job="g")])
    assert list(Planned(cluster, members).binds.values()) == ["b", "a", "a", "a", "nowhere"]


def test_work_that_cannot_start_steers_nobody():
    cluster = [node("n0", gpu=8, pool="a"), node("n1", gpu=4), pod("x", gpu=7, on="n0")]
    impossible = [pod("big", gpu=8), *gang("many", 9, gpu=1, nodeSelector={"pool": "a"})]
    planned = Planned(cluster, impossible, pod("one", gpu=1, age=90), pod("four", gpu=4, age=80))
    assert planned.binds == {"one": "n0", "four": "n1"}
