"""Members of mixed shapes, and members constrained against each other."""

from collections import Counter

from tests.support.builders import HOST, apart, beside, gang, node, nodes, pod, spread
from tests.support.planning import Planned


def racks(count, size, **fields):
    return [node(f"n{index}", rack=f"r{index // size}", **fields) for index in range(count * size)]


def uneven_load(count):
    """Makes every node different, so that the search cannot lean on symmetry."""
    return [pod(f"load-{index}", gpu=1, cpu=f"{100 + index}m", on=f"n{index}") for index in range(count)]


def test_a_small_choosy_member_is_not_crowded_out():
    members = gang("g", 1, 3, part="launcher", cpu=1, nodeSelector={HOST: "n0"}) + gang("g", 2, 3, part="worker", cpu=4)
    assert Planned(nodes(3, cpu=4), members).binds == {"launcher-0": "n0", "worker-0": "n1", "worker-1": "n2"}


def test_sizes_that_only_fit_interleaved():
    planned = Planned(nodes(20, cpu=10), gang("g", 20, 60, part="large", cpu=4), gang("g", 40, 60, part="small", cpu=3))
    assert set(Counter(planned.where("large")).values()) == {1}


def test_members_keep_apart_by_host_and_by_zone():
    cluster = [node(f"n{index}", zone="ab"[index % 2]) for index in range(4)]
    assert Planned(cluster, gang("g", 4, affinity=apart(job="g"))).where("g") == ["n0", "n1", "n2", "n3"]
    assert Planned(cluster, gang("g", 2, affinity=apart("zone", job="g"))).where("g") == ["n0", "n1"]
    assert Planned(cluster, gang("g", 3, affinity=apart("zone", job="g"))).binds == {}


def test_a_hostname_label_that_two_nodes_share_is_one_domain():
    twins = [node(name, **{HOST: "same"}) for name in ("n0", "n1")]
    assert Planned(twins, gang("g", 2, affinity=apart(job="g"))).binds == {}


def test_members_spread_as_they_are_placed():
    cluster = [node("a", gpu=8, zone="a"), node("b", gpu=2, zone="b")]
    rule = {"topologySpreadConstraints": [spread("zone", job="g")]}
    assert Planned(cluster, gang("g", 5, gpu=1, **rule)).where("g") == ["a", "a", "a", "b", "b"]
    assert Planned(cluster, gang("g", 6, gpu=1, **rule)).binds == {}


def test_mixed_members_find_the_one_rack_that_holds_them_all():
    together = {"affinity": beside("rack", job="g")}
    members = gang("g", 1, 5, part="launcher", cpu=1, **together) + gang("g", 4, 5, part="worker", gpu=8, **together)
    planned = Planned(racks(50, 4, gpu=8), uneven_load(196), members, search_budget=0)
    assert planned.where("worker") == ["n196", "n197", "n198", "n199"]


def test_a_leader_goes_where_its_followers_fit():
    followers = gang("g", 4, 5, part="worker", gpu=8, affinity=beside("rack", lead="yes"))
    leader = gang("g", 1, 5, part="leader", cpu=1, labels={"lead": "yes"})
    planned = Planned(racks(50, 4, gpu=8), uneven_load(196), leader, followers, search_budget=0)
    assert list(planned.binds)[:2] == ["leader-0", "worker-0"]
    assert planned.binds["leader-0"] in planned.where("worker")


def test_mixed_members_one_node_short_are_refused_without_a_search():
    def reasons(**rule):
        members = gang("g", 20, 41, part="a", cpu=1, **rule) + gang("g", 21, 41, part="b", cpu=2, **rule)
        return set(Planned(nodes(40, gpu=9), uneven_load(40), members, search_budget=0).reasons.values())

    assert reasons(gpu=8) == reasons(port=80) == reasons(affinity=apart(job="g")) == {"Unschedulable"}


def test_a_spent_budget_is_not_called_impossible_and_holds_up_nobody():
    cluster = [node(name, cpu=cpu) for name, cpu in (("n0", 10), ("n1", 12))]
    unpackable = [gang("g", 1, 5, part=f"m{index}", cpu=cpu)[0] for index, cpu in enumerate([9, 5, 4, 2, 2])]
    assert set(Planned(cluster, unpackable).reasons.values()) == {"Unschedulable"}
    starved = Planned(cluster, unpackable, pod("next", age=1), search_budget=0)
    assert (set(starved.reasons.values()), starved.count("next")) == ({"SearchBudgetSpent"}, [1])


def test_a_gang_is_tried_again_once_the_pods_it_must_be_near_are_placed():
    planned = Planned(nodes(2), pod("fan", age=90, affinity=beside(app="db")), pod("db", labels={"app": "db"}))
    assert list(planned.binds.items()) == [("db", "n0"), ("fan", "n0")]


def test_that_second_try_comes_before_lower_priorities_and_elastic_pods():
    fans = gang("fan", 2, gpu=1, priority=9, affinity=beside(app="db"))
    planned = Planned(
        node("n0", gpu=3), fans, gang("db", 3, 1, gpu=1, priority=5, labels={"app": "db"}), pod("z", gpu=1)
    )
    assert list(planned.binds) == ["db-0", "fan-0", "fan-1"]


def test_two_shapes_that_must_share_most_nodes():
    members = gang("g", 38, 90, part="a", gpu=2, cpu=8) + gang("g", 52, 90, part="b", gpu=1, cpu=16)
    assert len(Planned(nodes(16, gpu=8, cpu=96), members, search_budget=0).binds) == 90
