from gangline.model.plans import Waiting
from gangline.model.pods import GangId
from gangline.model.reasons import Denial, DenialKind, SearchBudgetSpent, Unschedulable
from gangline.render.messages import cures
from gangline.render.queue_messages import denials_in_words
from gangline.render.reason_lines import details
from tests.support.builders import apart, beside, gang, node, nodes, pod, pods, queue, spread
from tests.support.planning import Planned

NEVER = "it can never fit these nodes, even with nothing else running"


def cures_of(planned, name):
    return list(cures(planned.why[name].fits[0]))


def test_nobody_is_told_to_tolerate_a_node_that_is_not_ready():
    planned = Planned(node("n0", gpu=8, taints=["node.kubernetes.io/not-ready:NoSchedule"]), pod("p", gpu=8))
    assert cures_of(planned, "p")[0] == "more nodes were ready"


def test_what_stops_a_gang_and_what_would_let_it_start():
    planned = Planned(nodes(5, gpu=8), nodes(12, "t", gpu=8, taints=["team=a:NoSchedule"]), gang("g", 8, gpu=8))
    assert planned.message("g-0") == (
        f"{NEVER}; 8 members need 8 nvidia.com/gpu each; 5/17 nodes fit: 12 had untolerated taint team=a:NoSchedule"
    )
    assert cures_of(planned, "g-0") == [
        "it tolerated team=a:NoSchedule",
        "nodes that suit it were added, with room for 3 more",
    ]


def test_a_cure_that_would_not_be_enough_is_not_offered():
    planned = Planned(node("n0", gpu=8), node("n1", gpu=8, cordoned=True), gang("g", 3, gpu=8))
    assert cures_of(planned, "g-0") == ["nodes that suit it were added, with room for 2 more"]


def test_a_cure_that_would_bring_an_empty_domain_into_the_spread_needs_that_loosened_too():
    cluster = [node("n0", gpu=1, zone="a", pool="x"), node("n1", gpu=4, zone="a"), node("n2", zone="b")]
    members = gang("g", 4, gpu=1, topologySpreadConstraints=[spread("zone", job="g")], nodeSelector={"pool": "x"})
    assert cures_of(Planned(cluster, members), "g-0")[:-1] == [
        "it did not select pool=x and its spread over zone were looser"
    ]


def test_each_node_is_counted_once_under_all_its_causes_and_busy_is_not_small():
    cluster = [node("busy", gpu=8), node("both", gpu=8, cordoned=True), node("small", gpu=4)]
    planned = Planned(cluster, pod("x", gpu=1, on="busy"), pod("y", gpu=1, on="both"), pod("p", gpu=8, memory="1Gi"))
    assert planned.message("p") == (
        "1 member needs 8 nvidia.com/gpu and 1Gi memory; 0/3 nodes fit: 1 Insufficient nvidia.com/gpu, "
        "1 was unschedulable (cordoned) and Insufficient nvidia.com/gpu, "
        "1 Insufficient nvidia.com/gpu (even when empty)"
    )


def test_a_rule_among_the_members_is_named():
    planned = Planned(nodes(3, gpu=8), gang("g", 4, gpu=1, affinity=apart(job="g")))
    assert planned.message("g-0").endswith(
        "3/3 nodes fit, with room for only 3 because of anti-affinity by kubernetes.io/hostname"
    )


def test_more_nodes_are_not_offered_to_a_pod_that_lacks_the_pods_it_must_be_near():
    planned = Planned(node("n0", zone="a"), pod("p", affinity=beside("zone", app="db")))
    assert cures_of(planned, "p") == ["its pod affinity by zone were looser"]


def test_members_that_fit_only_separately():
    planned = Planned(node("n0", cpu=4), gang("g", 1, 2, part="a", cpu=3), gang("g", 1, 2, part="b", cpu=2))
    assert (
        planned.message("a-0")
        == "no placement takes 2 members together: they need 5 cpu in all, and 4 is free where they fit"
    )


def test_new_room_is_asked_for_where_the_gangs_rule_needs_it():
    together = Planned(nodes(2, gpu=8), gang("g", 3, gpu=4, affinity=beside(job="g")))
    assert cures_of(together, "g-0")[-1] == "one kubernetes.io/hostname domain had room for all 3"
    zones = [node("a", gpu=8, zone="a"), node("b", gpu=1, zone="b")]
    even = Planned(zones, gang("g", 8, gpu=1, topologySpreadConstraints=[spread("zone", job="g")]))
    assert cures_of(even, "g-0")[-1] == "room were added in the zone domains that have the least"


def test_affinity_to_the_gangs_own_leader_is_not_blamed():
    leader = gang("g", 1, 3, part="leader", labels={"lead": "y"})
    workers = gang("g", 2, 3, part="worker", gpu=8, affinity=beside("rack", lead="y"))
    planned = Planned(nodes(2, gpu=8, rack="r"), pod("x", gpu=8, on="n0"), leader, workers)
    assert cures_of(planned, "worker-0")[0] == "other pods freed nvidia.com/gpu"


def test_a_resource_that_no_node_offers():
    assert (
        Planned(node("n0"), pod("p", gpu=1)).message("p").endswith("1 Insufficient nvidia.com/gpu (no node offers it)")
    )


def test_the_member_that_does_not_fit_is_the_one_named():
    planned = Planned(
        node("n0", gpu=8), gang("g", 2, 3, part="w", gpu=4), gang("g", 1, 3, part="l", nodeSelector={"a": "b"})
    )
    assert planned.message("w-0") == (
        f"{NEVER}; of the 3 that must start together, 1 member of role l needs a pod slot; 0/1 nodes fit: "
        "1 didn't match Pod's node affinity/selector (a=b); no node has the label a=b"
    )


def test_an_empty_cluster():
    assert Planned(pod("p")).message("p") == "the cluster has no nodes"


def test_gangs_that_differ_only_in_their_minimum_get_their_own_answers():
    safe = pods("safe", 16, gpu=1, on=["n0", "n1"] * 8, queue="b", notes={"preemptible": "false"})
    waiting = gang("large", 4, gpu=2, queue="a", age=90), gang("small", 4, 1, gpu=2, queue="a")
    planned = Planned(nodes(2, gpu=8), queue("a", 4), queue("b", 12), safe, *waiting)
    assert planned.denials("small-0") == ["16 pods are not preemptible"]
    assert "would use 8" in planned.denials("large-0")[0]


def test_elastic_pods_are_called_so_and_a_minimum_that_is_only_nominated_is_not_said_to_be_there():
    planned = Planned(node("n0", gpu=1), pod("leaving", gpu=1, on="n0", deleted=30), gang("g", 2, 1, gpu=1))
    assert planned.reasons["g-0"] == "WaitingForRoom"
    assert list(details(planned.why["g-1"]))[:2] == [
        "These are elastic pods. Each starts after the gang's minimum, when there is room for it.",
        "1 elastic pod needs 1 nvidia.com/gpu. 0/1 nodes fit:",
    ]


def test_only_a_label_that_no_node_has_is_said_to_be_on_none():
    cluster = [node("n0", gpu=1, zone="a"), node("n1", zone="b")]
    planned = Planned(cluster, pod("p", gpu=1, nodeSelector={"zone": "b", "model": "l40"}))
    assert [line for line in details(planned.why["p"]) if "No node" in line] == ["No node has the label model=l40."]


def sentences(reason, *denials):
    return [words for words, _ in denials_in_words(Waiting(GangId("ml", "g"), (), reason, denials))]


def test_denials_that_differ_only_in_use_share_a_sentence():
    uses = [("a", 98), ("a", 101), ("a", 102), ("b", 50)]
    denials = [(Denial(DenialKind.PREEMPTOR_ABOVE_SHARE, name, "x/gpu", use, 40, 41), 2) for name, use in uses]
    assert sentences(Unschedulable(1, 1, ()), *denials) == [
        "6 pods stay, since with this gang queue a would use 98 to 102 x/gpu (quota 40, fair share 41)",
        "2 pods stay, since with this gang queue b would use 50 x/gpu (quota 40, fair share 41)",
    ]


def test_a_search_that_gave_up_does_not_claim_that_evicting_would_not_help():
    assert sentences(SearchBudgetSpent(10), (Denial(DenialKind.NONE, "a"), 3)) == [
        "3 pods of queue a could be evicted, but the search gave up before it knew whether that would help"
    ]
