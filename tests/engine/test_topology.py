"""Gangs on the network."""

import pytest

from tests.support.builders import NOW, PREFERRED, budget, expression, gang, node, pod, pods, queue
from tests.support.networks import racks, ranked
from tests.support.operators import custom, in_kai_group, in_volcano_group, kai_group, volcano_group
from tests.support.planning import Planned, read

MUST, LIKES = {"topology-required": "rack"}, {"topology-preferred": "rack"}
PAIRS = MUST | {"topology-segment": 2}
KUBEFLOW = "training.kubeflow.org/replica-"


def by_rank(planned, name="g"):
    """The rack of each member."""
    placed = planned.binds | planned.nominations
    return "".join(placed[f"{name}-{rank}"][0] for rank in range(99) if f"{name}-{rank}" in placed)


@pytest.mark.parametrize("notes", [MUST, LIKES])
def test_the_tightest_domain_that_fits(notes):
    assert by_rank(Planned(racks(a=1, b=4, c=3, d=5), gang("g", 2, gpu=8, notes=notes))) == "cc"


def test_a_domain_is_judged_by_the_pods_that_it_takes_and_not_by_its_gpus():
    assert by_rank(Planned(racks(gpu=7, a=2), racks(gpu=12, b=2), gang("g", 3, gpu=4, notes=MUST))) == "bbb"


def test_a_preference_takes_the_fewest_domains_and_the_tightest_for_the_rest():
    planned = Planned(racks(a=1, b=2, c=3, d=5, e=1), gang("g", 7, gpu=8, notes=LIKES))
    assert sorted(by_rank(planned)) == list("bbddddd")


def test_the_narrowest_level_that_fits_and_within_it_the_fewest_racks():
    cluster = [*racks(zone="x", a=3), *racks(zone="y", b=1, c=2, d=2, e=1)]
    notes = {"topology-preferred": "rack, zone"}
    assert by_rank(Planned(cluster, gang("g", 3, gpu=8, notes=notes))) == "aaa"
    assert sorted(by_rank(Planned(cluster, gang("g", 4, gpu=8, notes=notes)))) == list("ccdd")


def test_a_preference_holds_inside_a_requirement():
    cluster = [*racks(zone="x", a=1, b=1, c=1), *racks(zone="y", d=2, e=1, f=1), *racks(zone="w", g=2)]
    assert by_rank(Planned(cluster, gang("g", 3, gpu=8, notes=LIKES | {"topology-required": "zone"}))) == "dde"


def test_nodes_without_the_label_serve_a_preference_last_and_a_requirement_never():
    cluster = [*racks(a=1, b=1), node("x0", gpu=8), node("x1", gpu=8)]
    assert sorted(by_rank(Planned(cluster, gang("g", 3, gpu=8, notes=LIKES)))) == list("abx")
    assert "the required topology rack" in Planned(cluster, gang("g", 2, gpu=8, notes=MUST)).message("g-0")


def test_the_pods_own_preferences_come_before_tightness():
    wish = {
        "nodeAffinity": {
            PREFERRED: [{"weight": 1, "preference": {"matchExpressions": [expression("rack", "In", "b")]}}]
        }
    }
    assert by_rank(Planned(racks(a=2, b=4), gang("g", 2, gpu=8, notes=MUST, affinity=wish))) == "bb"


def test_a_gang_without_gpus_stays_off_a_tighter_rack_that_has_them():
    assert by_rank(Planned(racks(a=2), racks(gpu=0, b=4), gang("g", 2, cpu=64, notes=MUST))) == "bb"


@pytest.mark.parametrize("notes", [MUST, LIKES])
def test_an_elastic_gang_goes_where_its_elastic_pods_fit_too(notes):
    assert by_rank(Planned(racks(a=2, b=4, c=6), gang("g", 4, 2, gpu=8, notes=notes))) == "bbbb"


def test_unlike_members_share_the_tightest_domain_that_takes_them_all():
    members = gang("g", 2, 3, part="w", gpu=8, cpu=64, notes=MUST) + gang("g", 1, 3, part="l", cpu=8, notes=MUST)
    assert {name[0] for name in Planned(racks(a=2, b=5, c=3), members).binds.values()} == {"c"}


def test_a_replacement_joins_a_preferred_domain_or_else_the_wider_one():
    cluster, notes = [*racks(zone="x", a=1), *racks(zone="y", b=2, c=3)], {"topology-preferred": "rack,zone"}
    members = gang("g", 2, gpu=8, on=["b0", None], notes=notes)
    assert Planned(cluster, members).where("g") == ["b1"]
    assert Planned(cluster, members, pod("other", gpu=8, on="b1")).where("g") == ["c0"]


def test_segments_each_get_one_domain_and_leave_no_odd_node_behind():
    assert by_rank(Planned(racks(a=1, b=3, c=5), ranked(gang("g", 6, gpu=8, notes=PAIRS)))) == "bbcccc"


def test_a_short_last_segment_and_elastic_segments():
    assert by_rank(Planned(racks(a=1, b=2, c=2), ranked(gang("g", 5, gpu=8, notes=PAIRS)))) == "bbcca"
    others = [queue("q", 8), pods("p", 9, cpu=1, queue="q")]  # so that elastic pods come one at a time
    assert by_rank(Planned(racks(a=1, b=2, c=2), ranked(gang("g", 4, 2, gpu=8, notes=PAIRS)), *others)) == "bbcc"


def test_segments_that_only_leftovers_would_take_are_refused_and_not_given_up_on():
    cluster = racks(**{f"r{index}-": 3 for index in range(40)})
    planned = Planned(cluster, ranked(gang("g", 82, gpu=8, notes=PAIRS)))
    assert (planned.reasons["g-0"], "the required topology rack" in planned.message("g-0")) == ("Unschedulable", True)


def test_a_replacement_joins_its_own_segment():
    members = ranked(gang("g", 4, gpu=8, on=["a0", "a1", None, "b0"], notes=PAIRS))
    assert Planned(racks(a=3, b=4), members).binds == {"g-2": "b1"}


def test_kubeflows_master_is_rank_zero_and_a_launcher_is_free():
    def role(name, count, **fields):
        members = gang("g", count, 5, part=name, notes=PAIRS, **fields)
        return ranked(members, KUBEFLOW + "index", **{KUBEFLOW + "type": name})

    launcher = gang("g", 1, 5, part="launcher", notes=PAIRS)
    binds = Planned(racks(a=2, b=2), node("x"), role("master", 1, gpu=8), role("worker", 3, gpu=8), launcher).binds
    assert [binds[name] for name in ("master-0", "worker-0", "worker-1", "worker-2", "launcher-0")] == [
        "a0",
        "a1",
        "b0",
        "b1",
        "x",
    ]


def test_segments_without_any_rank_are_invalid():
    assert "have no rank" in Planned(racks(a=4), gang("g", 4, gpu=8, notes=PAIRS)).message("g-0")


@pytest.mark.parametrize(
    ("notes", "problem"),
    [
        ({"topology-segment": 2}, "neither"),
        (MUST | {"topology-segment": 0}, "whole number from 1"),
        ({"topology-required": "rack,zone"}, "one node label"),
        ({"topology-preferred": "rack zone"}, "commas"),
    ],
)
def test_marks_that_make_no_sense(notes, problem):
    assert problem in read(pod("p", notes=notes)).blocker.problem


def test_neighbouring_ranks_get_neighbouring_nodes_whatever_the_names():
    cluster = [node(f"n{index}", gpu=2, rack="ab"[index % 2]) for index in range(4)]
    members = ranked(gang("g", 8, gpu=1, notes=LIKES)[::-1])
    binds = Planned(cluster, members).binds
    assert [binds[each["metadata"]["name"]] for each in members] == ["n0", "n0", "n2", "n2", "n1", "n1", "n3", "n3"]
    binds = Planned(cluster, ranked(gang("g", 4, gpu=2)), topology=("rack",)).binds
    assert [binds[f"g-{rank}"] for rank in range(4)] == ["n0", "n2", "n1", "n3"]


def running(cluster, **ages):
    return [pod(name, gpu=8, on=name, age=ages.get(name, 100)) for name in (n["metadata"]["name"] for n in cluster)]


def test_victims_come_from_the_cheapest_domain_and_not_from_that_of_the_cheapest_node():
    cluster = racks(**dict.fromkeys((f"r{index}-" for index in range(150)), 2), x=2, y=2)
    busy = running(cluster, x0=1, x1=9000, y0=50, y1=50)
    assert Planned(cluster, busy, gang("g", 2, gpu=8, priority=9, notes=MUST)).evicted == ["y0", "y1"]


def test_a_disruption_that_its_budget_allows_makes_no_domain_dearer():
    busy = pod("minor", gpu=8, on="a0", labels={"app": "x"}), pod("major", gpu=8, on="b0", priority=5)
    preemptor = gang("g", 1, gpu=8, priority=9, notes=MUST)
    assert Planned(racks(a=1, b=1), *busy, preemptor, budget("x", 1, app="x")).evicted == ["minor"]
    assert Planned(racks(a=1, b=1), *busy, preemptor, budget("x", 0, app="x")).evicted == ["major"]


def test_a_domain_that_breaks_no_budget_is_found_among_many_that_do():
    cluster = racks(**dict.fromkeys((f"r{index}-" for index in range(150)), 2), x=2)
    names = [each["metadata"]["name"] for each in cluster]
    busy = [pod(name, gpu=8, on=name, labels={"app": name[0]}, priority=int(name[0] == "x")) for name in names]
    preemptor = gang("g", 2, gpu=8, priority=9, notes=MUST)
    assert Planned(cluster, busy, preemptor, budget("r", 0, app="r")).evicted == ["x0", "x1"]


def test_a_preference_chooses_among_equal_victims_but_costs_no_more_work():
    cluster, preemptor = racks(a=1, b=1, c=2), gang("g", 2, gpu=8, priority=9, notes=LIKES)
    assert Planned(cluster, running(cluster), preemptor).evicted == ["c0", "c1"]
    assert Planned(cluster, running(cluster, a0=10, b0=10), preemptor).evicted == ["a0", "b0"]
    assert not Planned(cluster, running(cluster)[2:], preemptor).evicted


def test_each_segment_evicts_in_a_domain_that_takes_all_of_it():
    cluster = racks(a=3, b=1, c=2, d=2)
    busy = running(cluster, a0=1, a1=1, a2=1, b0=1, d0=50, d1=50)
    planned = Planned(cluster, busy, ranked(gang("g", 4, gpu=8, priority=9, notes=PAIRS)))
    assert (planned.evicted, by_rank(planned)) == (["a0", "a1", "d0", "d1"], "aadd")


def test_a_reservation_is_in_one_domain():
    cluster = racks(a=2, b=2)
    ends = {"a0": "10m", "a1": "5h", "b0": "1h", "b1": "1h"}
    busy = [pod(name, gpu=8, on=name, notes={"max-runtime": end}) for name, end in ends.items()]
    planned = Planned(cluster, busy[1:3], gang("g", 2, gpu=8, age=900, notes=MUST), pods("small", 2, gpu=8))
    assert planned.where("small") == ["a0"]


LEVELS = custom(
    "kai.scheduler/v1alpha1", "Topology", "net", {"levels": [{"nodeLabel": "zone"}, {"nodeLabel": "rack"}]}, ns=None
)


def level(**levels):
    return {"topologyConstraint": {"topology": "net"} | {f"{how}TopologyLevel": key for how, key in levels.items()}}


def test_kais_racks_of_one_name_in_two_zones_are_two_domains():
    cluster = [node("x0", gpu=8, zone="x", rack="1"), node("y0", gpu=8, zone="y", rack="1")]
    members = in_kai_group("g", pods("g", 2, gpu=8))
    assert not Planned(cluster, LEVELS, kai_group("g", 2, **level(required="rack")), members).binds


def test_kais_preferred_level_falls_back_to_the_wider_ones():
    cluster = [*racks(zone="x", a=2), *racks(zone="y", b=1, c=1, d=1)]
    members = in_kai_group("g", pods("g", 3, gpu=8))
    assert by_rank(Planned(cluster, LEVELS, kai_group("g", 3, **level(preferred="rack")), members)) == "bcd"


def test_kais_subgroups_and_segments_lie_within_the_groups_domain():
    cluster = [*racks(zone="x", a=3, b=1), *racks(zone="y", c=2, d=3)]
    subgroups = [{"name": "p", **level(required="rack")}, {"name": "q", "minMember": 2, **level(required="rack")}]
    subgroups += [{"name": name, "parent": "p", "minMember": 1} for name in ("p0", "p1")]
    members = in_kai_group("g", ranked(pods("g", 4, gpu=8)))
    for member, name in zip(members, ("p0", "p1", "q", "q"), strict=True):
        member["metadata"]["labels"]["kai.scheduler/subgroup-name"] = name
    group = kai_group("g", 4, subGroups=subgroups, **level(required="zone"))
    assert by_rank(Planned(cluster, LEVELS, group, members)) == "ccdd"
    for member in members:
        marks = {"segment-size": "2", "segment-topology-required-placement": "rack", "topology": "net"}
        member["metadata"]["annotations"] |= {f"kai.scheduler/{key}": value for key, value in marks.items()}
    assert by_rank(Planned(cluster, LEVELS, kai_group("g", 4, **level(required="zone")), members)) == "ccdd"


def hypernodes(tier, label, values):
    def one(value):
        members = [{"type": "Node", "selector": {"labelMatch": {"matchLabels": {label: value}}}}]
        return custom("topology.volcano.sh/v1alpha1", "HyperNode", value, {"tier": tier, "members": members}, ns=None)

    return list(map(one, values))


@pytest.mark.parametrize(("size", "expected"), [(2, "bb"), (4, "accc")])
def test_volcanos_soft_mode_takes_the_lowest_tier_that_fits(size, expected):
    group, members = volcano_group("g", size, networkTopology={"mode": "soft"}), pods("g", size, gpu=8)
    planned = Planned(racks(a=1, b=2, c=3), hypernodes(1, "rack", "abc"), group, in_volcano_group("g", members))
    assert "".join(sorted(by_rank(planned))) == expected


def test_volcanos_subgroups_are_told_apart_by_their_labels():
    policy = {"name": "s", "subGroupSize": 2, "matchLabelKeys": ["part"], "networkTopology": {"highestTierAllowed": 1}}
    members = in_volcano_group("g", [pod(f"g-{index}", gpu=8, labels={"part": str(index % 2)}) for index in range(4)])
    planned = Planned(
        racks(a=1, b=2, c=3), hypernodes(1, "rack", "abc"), volcano_group("g", 4, subGroupPolicy=[policy]), members
    )
    assert by_rank(planned) == "bcbc"


def test_one_members_topology_holds_for_all_and_ends_with_it():
    cluster, members = racks(a=1, b=1, c=1), gang("g", 2, gpu=8)
    plain = read(members[0])
    members[0]["metadata"]["annotations"]["gangline.dev/topology-required"] = "rack"
    assert by_rank(Planned(cluster, racks(d=2), members)) == "dd"
    planned = Planned(cluster, members)
    planned.engine.put(plain)
    assert (planned.binds, len(planned.engine.schedule(NOW).binds)) == ({}, 2)


def test_a_lone_pod_spares_the_rack_that_a_waiting_gang_needs():
    cluster = [*racks(a=2), node("b0", gpu=8, rack="b")]
    planned = Planned(cluster, pod("lone", gpu=8, age=99), gang("g", 2, gpu=8, notes=MUST))
    assert planned.count("lone", "g") == [1, 2]
