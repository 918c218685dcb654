"""Each hard constraint, by the nodes that it leaves to the pod `p`."""

import pytest

from tests.support.builders import HOST, REQUIRED, apart, beside, expression, namespace, node, pod, pods, spread, term
from tests.support.planning import Planned

ZONES = [node("a1", zone="a"), node("a2", zone="a"), node("b1", zone="b"), node("none")]


def feasible(*manifests):
    return Planned(*manifests).feasible("p")


def test_resources_and_pod_slots():
    cluster = [node("busy", gpu=8), node("full", gpu=8, slots=1), node("free", gpu=2), node("cpu")]
    assert feasible(cluster, pod("x", gpu=7, on="busy"), pod("y", on="full"), pod("p", gpu=2)) == ["free"]


def test_finished_pods_take_no_room_and_terminating_ones_do():
    others = [pod("done", cpu=1, on="n0", phase="Succeeded"), pod("dying", cpu=1, on="n1", deleted=30)]
    assert feasible(node("n0", cpu=1), node("n1", cpu=1), others, pod("p", cpu=1)) == ["n0"]


def test_an_overcommitted_resource_matters_only_to_pods_that_ask_for_it():
    planned = Planned(node("n0", cpu=1), pods("x", 20, memory="7Ei", on="n0"), pod("p", cpu=1), pod("q", memory=1))
    assert (planned.feasible("p"), planned.feasible("q")) == (["n0"], [])


@pytest.mark.parametrize(
    ("toleration", "more"),
    [
        ({"key": "other", "operator": "Exists"}, []),
        ({"key": "team", "value": "a"}, ["execute", "schedule"]),
        ({"key": "team", "value": "b"}, []),
        ({"key": "team", "operator": "Exists", "effect": "NoExecute"}, ["execute"]),
        ({"key": "team", "operator": "Gt", "value": "a"}, []),
        ({"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}, ["cordoned"]),
        ({"operator": "Exists"}, ["cordoned", "execute", "schedule"]),
    ],
)
def test_taints_and_cordons(toleration, more):
    effects = {"schedule": "NoSchedule", "execute": "NoExecute", "soft": "PreferNoSchedule"}
    cluster = [node(name, taints=[f"team=a:{effect}"]) for name, effect in effects.items()]
    assert feasible(cluster, node("cordoned", cordoned=True), pod("p", tolerations=[toleration])) == [*more, "soft"]


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ([{"matchExpressions": [expression("gen", "NotIn", "2")]}], ["bare", "ten", "word"]),
        ([{"matchExpressions": [expression("gen", "Gt", "2")]}], ["ten"]),
        ([{"matchExpressions": [expression("gen", "Lt", "x")]}], []),
        ([{"matchExpressions": [expression("gen", "Exists"), expression("gen", "Lt", "9")]}], ["two"]),
        ([{"matchFields": [expression("metadata.name", "In", "two")]}, {}], ["two"]),
        ([], []),
    ],
)
def test_node_affinity(terms, expected):
    cluster = [node("two", gen="2"), node("ten", gen="10"), node("word", gen="new"), node("bare")]
    assert feasible(cluster, pod("p", affinity={"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}})) == expected


@pytest.mark.parametrize(
    ("held", "asked", "clash"),
    [
        ({}, {"hostIP": "127.0.0.1"}, True),
        ({"hostIP": "127.0.0.1"}, {}, True),
        ({"hostIP": "127.0.0.1"}, {"hostIP": "127.0.0.2"}, False),
        ({}, {"protocol": "UDP"}, False),
        ({}, {"hostPort": 336}, False),
    ],
)
def test_host_ports(held, asked, clash):
    def listening(port):
        return [{"name": "main", "ports": [{"hostPort": 80} | port]}]

    holder = pod("holder", on="n0", containers=listening(held))
    assert feasible(node("n0"), holder, pod("p", containers=listening(asked))) == ([] if clash else ["n0"])


def test_anti_affinity_works_in_both_directions_and_spares_nodes_without_the_key():
    db, repelling = {"labels": {"app": "db"}}, {"affinity": apart("zone", app="db")}
    assert feasible(ZONES, pod("x", on="a1", **db), pod("p", **repelling)) == ["b1", "none"]
    assert feasible(ZONES, pod("x", on="a1", **repelling), pod("p", **db)) == ["b1", "none"]


def test_affinity_counts_only_pods_that_match_every_term():
    both = {"podAffinity": {REQUIRED: [term("zone", app="db"), term("zone", tier="hot")]}}
    halves = [pod("x", on="a1", labels={"app": "db"}), pod("y", on="a1", labels={"tier": "hot"})]
    whole = pod("z", on="b1", labels={"app": "db", "tier": "hot"})
    assert feasible(ZONES, halves, whole, pod("p", affinity=both)) == ["b1"]


def test_the_first_pod_may_go_to_any_node_with_the_key_if_it_attracts_itself():
    assert feasible(ZONES, pod("p", labels={"app": "db"}, affinity=beside("zone", app="db"))) == ["a1", "a2", "b1"]
    assert feasible(ZONES, pod("p", affinity=beside("zone", app="db"))) == []


@pytest.mark.parametrize(
    ("scope", "expected"),
    [
        ({}, []),
        ({"namespaces": ["x"]}, ["a1"]),
        ({"namespaceSelector": {}}, ["a1", "b1"]),
        ({"namespaceSelector": {"matchLabels": {"team": "y"}}}, ["b1"]),
        ({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "x"}}}, ["a1"]),
    ],
)
def test_the_namespaces_of_a_term(scope, expected):
    others = [pod("x", on="a1", ns="x", labels={"app": "db"}), pod("y", on="b1", ns="y", labels={"app": "db"})]
    seeking = pod("p", affinity={"podAffinity": {REQUIRED: [term(HOST, app="db") | scope]}})
    assert feasible(ZONES, namespace("y", team="y"), others, seeking) == expected


@pytest.mark.parametrize(
    ("in_a", "in_b", "options", "expected"),
    [
        ({}, None, {}, ["b1"]),
        ({}, {}, {}, ["a1", "a2", "b1"]),
        ({}, {}, {"minDomains": 3}, []),
        ({"deleted": 30}, None, {}, ["a1", "a2", "b1"]),
        ({"ns": "other"}, None, {}, ["a1", "a2", "b1"]),
        ({}, None, {"labelSelector": {}}, ["a1", "a2", "b1"]),
    ],
)
def test_topology_spread(in_a, in_b, options, expected):
    web = {"labels": {"app": "web"}}
    others = [pod(zone, on=f"{zone}1", **web, **how) for zone, how in (("a", in_a), ("b", in_b)) if how is not None]
    assert (
        feasible(ZONES, others, pod("p", topologySpreadConstraints=[spread("zone", app="web") | options], **web))
        == expected
    )


@pytest.mark.parametrize(("policy", "expected"), [("Ignore", []), ("Honor", ["a"])])
def test_a_tainted_domain_holds_spread_back_unless_taints_are_honoured(policy, expected):
    cluster = [node("a", zone="a"), node("b", zone="b", taints=["x:NoSchedule"]), pod("x", on="a", labels={"k": "v"})]
    rule = spread("zone", k="v") | {"nodeTaintsPolicy": policy}
    assert feasible(cluster, pod("p", labels={"k": "v"}, topologySpreadConstraints=[rule])) == expected
