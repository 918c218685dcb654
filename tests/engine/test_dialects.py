"""Other schedulers' groups, queues and topologies."""

import pytest

from gangline.render.messages import ignored_in_words
from tests.support.builders import GPU, gang, namespace, node, nodes, pod, pods, queue
from tests.support.operators import (
    annotated,
    coscheduling_group,
    custom,
    in_kai_group,
    in_volcano_group,
    job,
    job_pods,
    kai_group,
    kai_queue,
    kubeflow,
    kubeflow_pods,
    volcano_group,
    volcano_queue,
)
from tests.support.planning import Planned

RACKS = [node("a0", gpu=2, rack="a"), node("b0", gpu=2, rack="b"), node("b1", gpu=1, rack="b")]
KAI = {"scheduler_names": frozenset({"kai-scheduler"})}


def upstream_group(name, minimum, version="v1beta1", **spec):
    policy = {"gang": {"minCount": minimum}} if minimum else {"basic": {}}
    return custom(f"scheduling.k8s.io/{version}", "PodGroup", name, {"schedulingPolicy": policy} | spec)


DIALECTS = {
    "coscheduling": (
        coscheduling_group,
        lambda name, n, **f: pods(name, n, labels={"scheduling.x-k8s.io/pod-group": name}, **f),
    ),
    "Volcano": (volcano_group, lambda name, n, **f: in_volcano_group(name, pods(name, n, **f))),
    "KAI": (kai_group, lambda name, n, **f: in_kai_group(name, pods(name, n, **f))),
    "Kubernetes": (upstream_group, lambda name, n, **f: pods(name, n, schedulingGroup={"podGroupName": name}, **f)),
}


def priority_class(name, value):
    return {"kind": "PriorityClass", "metadata": {"name": name}, "value": value}


def ignored(planned):
    return list(
        ignored_in_words(
            [*planned.engine.cluster.owners.ignored_fields(), *planned.engine.cluster.queue_sources.ignored_fields()]
        )
    )


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_group_gives_its_pods_their_minimum(dialect):
    group, members = DIALECTS[dialect]
    assert [len(Planned(node("n0", gpu=gpus), group("g", 3), members("g", 4, gpu=1)).binds) for gpus in (2, 3, 4)] == [
        0,
        3,
        4,
    ]
    assert len(Planned(node("n0", gpu=2), group("g", 0), members("g", 4, gpu=1)).binds) == 2
    assert Planned(nodes(1), members("g", 1)).message("g-0") == f"its {dialect} PodGroup default/g does not exist"


def test_groups_of_one_name_in_two_dialects_are_not_mixed_up():
    members = DIALECTS["coscheduling"][1]("g", 2)
    assert len(Planned(nodes(1), volcano_group("g", 9), coscheduling_group("g", 2), members).binds) == 2


@pytest.mark.parametrize("dialect", ["Volcano", "KAI", "Kubernetes"])
def test_a_gang_has_its_groups_priority(dialect):
    group, members = DIALECTS[dialect]
    cluster = [
        node("n0", gpu=1),
        priority_class("high", 90),
        pod("runs", gpu=1, on="n0", priority=60),
        *members("g", 1, gpu=1),
    ]
    assert [Planned(cluster, group("g", 1, **named)).evicted for named in ({}, {"priorityClassName": "high"})] == [
        [],
        ["runs"],
    ]


def test_min_resources_keep_drivers_from_starving_their_executors():
    groups = [
        volcano_group(name, 1, minResources={GPU: "4", "count/pods": "4", "requests.cpu": "9999"}) for name in "ab"
    ]
    drivers = [*in_volcano_group("a", [pod("a", gpu=1)]), *in_volcano_group("b", [pod("b", gpu=1)])]
    assert Planned(node("n0", gpu=6), groups, drivers).binds == {"a": "n0"}
    running = in_volcano_group("a", [pod("a", gpu=1, on="n0"), pod("executor", gpu=1)])
    assert Planned(node("n0", gpu=7), groups, running, drivers[1]).binds == {"executor": "n0"}
    long_ago = in_volcano_group("a", [pod("a", gpu=1, on="n0", age=400)])
    assert Planned(node("n0", gpu=6), groups, long_ago, drivers[1]).binds == {"b": "n0"}


def test_volcanos_tasks_and_kais_subgroups_are_roles():
    workers, chief = pods("w", 3, gpu=1), [pod("chief", gpu=2)]
    annotated(workers, **{"volcano.sh/task-spec": "worker"})
    annotated(chief, **{"volcano.sh/task-spec": "chief"})
    group = volcano_group("g", 2, minTaskMember={"chief": 1, "worker": 1})
    assert sorted(Planned(node("n0", gpu=3), group, in_volcano_group("g", workers + chief)).binds) == ["chief", "w-0"]
    subgroups = [
        {"name": "all"},
        {"name": "a", "parent": "all", "minMember": 1},
        {"name": "b", "parent": "all", "minMember": 2},
    ]
    members = in_kai_group("g", pods("b", 3, labels={"kai.scheduler/subgroup-name": "b"}))
    assert Planned(nodes(1), kai_group("g", 1, subGroups=subgroups), members).reasons["b-0"] == "WaitingForMembers"


@pytest.mark.parametrize(
    ("running", "evicted"),
    [
        (annotated([pod("p", gpu=1, on="n0")], **{"volcano.sh/preemptable": "no way"}), []),
        (annotated([pod("p", gpu=1, on="n0")], **{"volcano.sh/preemptable": "true"}), ["p"]),
        ([kai_group("g", 1, priorityClassName="build"), *in_kai_group("g", [pod("p", gpu=1, on="n0")])], []),
        ([kai_group("g", 1, priorityClassName="train"), *in_kai_group("g", [pod("p", gpu=1, on="n0")])], ["p"]),
        (
            [
                kai_group("g", 1, priorityClassName="build", preemptibility="preemptible"),
                *in_kai_group("g", [pod("p", gpu=1, on="n0")]),
            ],
            ["p"],
        ),
        ([pod("p", gpu=1, on="n0", labels={"kai.scheduler/preemptibility": "non-preemptible"})], []),
    ],
)
def test_their_protections_hold(running, evicted):
    assert Planned(node("n0", gpu=1), running, pod("urgent", gpu=1, priority=1000)).evicted == evicted


def test_volcanos_queues_carry_over():
    queues = [
        volcano_queue("root"),
        volcano_queue("a", parent="root", capability={GPU: "5"}),
        volcano_queue("b", guarantee={"resource": {GPU: "2"}}),
    ]
    members = annotated(pods("p", 8, gpu=1), **{"scheduling.volcano.sh/queue-name": "a"})
    assert [len(Planned(node("n0", gpu=gpus), queues, members).binds) for gpus in (6, 9)] == [4, 5]
    assert Planned(nodes(1, gpu=8), volcano_queue("a", "Closed"), members).reasons["p-0"] == "QueueSuspended"
    assert len(Planned(nodes(1, gpu=8), volcano_queue("a", "Closed"), queue("a"), members).binds) == 8


def test_a_namespace_can_name_a_volcano_queue():
    home = namespace("default")
    home["metadata"]["annotations"] = {"scheduling.volcano.sh/queue-name": "a"}
    cluster = [*nodes(1), home, volcano_queue("a", "Closed"), pod("p", schedulerName="volcano")]
    assert Planned(cluster, scheduler_names=frozenset({"volcano"})).reasons == {"p": "QueueSuspended"}


def test_another_schedulers_queues_do_not_count_beside_it():
    theirs = volcano_queue("b", guarantee={"resource": {GPU: "8"}})
    assert Planned(nodes(1, gpu=8), theirs, pod("p", gpu=1)).binds == {"p": "n0"}


def test_kais_queues_carry_over_with_their_units_and_zeros():
    def asks(**fields):
        return pod("p", schedulerName="kai-scheduler", labels={"kai.scheduler/queue": "a"}, **fields)

    limited = kai_queue("a", 1, resources={"gpu": {"limit": -1}, "memory": {"limit": 1000}})
    outcomes = [
        Planned(nodes(1, gpu=8), limited, asks(**size), **KAI).reasons
        for size in ({"memory": "1G"}, {"memory": "1Gi"}, {"cpu": 1})
    ]
    assert outcomes == [{}, {"p": "OverLimit"}, {"p": "OverLimit"}]
    usual = [kai_queue("default-queue", 0, limit=0), pod("p", gpu=1, schedulerName="kai-scheduler")]
    assert Planned(nodes(1, gpu=8), usual, **KAI).reasons == {"p": "OverLimit"}


def test_a_kai_quota_without_end_is_never_exceeded():
    counted = kai_queue("b", 4)
    counted["spec"]["resources"]["cpu"] = {"quota": 8000, "limit": -1}
    preemptor, victim = ({"schedulerName": "kai-scheduler", "labels": {"kai.scheduler/queue": name}} for name in "ab")
    cluster = [node("n0", gpu=8), kai_queue("a", 4), counted, *pods("b", 8, gpu=1, on="n0", **victim)]
    assert len(Planned(cluster, pod("p", gpu=4, cpu=30, **preemptor), **KAI).evicted) == 4


def test_a_job_can_carry_kais_minimum_and_queue():
    owner = job("j", 3, notes={"kai.scheduler/batch-min-member": "3"}, labels={"kai.scheduler/queue": "a"})
    members = job_pods("j", 3, schedulerName="kai-scheduler")
    assert [
        len(Planned(nodes(1, gpu=8), kai_queue("a", 0, limit), owner, members, **KAI).binds) for limit in (2, 3)
    ] == [0, 3]


def test_an_elastic_quota_is_its_namespaces_queue():
    quotas = [
        custom("scheduling.x-k8s.io/v1alpha1", "ElasticQuota", "q", {"min": {GPU: "2"}, "max": {GPU: "3"}}, ns=ns)
        for ns in "ab"
    ]
    assert len(Planned(node("n0", gpu=4), quotas, pods("p", 4, gpu=1, ns="a")).binds) == 3
    assert (
        len(Planned(node("n0", gpu=4), quotas, pods("p", 3, gpu=1, ns="a", on="n0"), pod("q", gpu=2, ns="b")).evicted)
        == 1
    )


def hypernode(name, tier, kind, *selectors, **spec):
    members = [{"type": kind, "selector": selector} for selector in selectors]
    return custom("topology.volcano.sh/v1alpha1", "HyperNode", name, {"tier": tier, "members": members} | spec, ns=None)


HYPERNODES = [
    hypernode("a", 1, "Node", {"exactMatch": {"name": "a0"}}, tierName="rack"),
    hypernode("b", 1, "Node", {"regexMatch": {"pattern": "^b0"}}, {"labelMatch": {"matchLabels": {"rack": "b"}}}),
    hypernode("spine", 2, "HyperNode", {"exactMatch": {"name": "a"}}, {"exactMatch": {"name": "b"}}),
]
ALIASES = custom(
    "kai.scheduler/v1alpha1", "Topology", "net", {"levels": [{"nodeLabel": "rack", "alias": "row"}]}, ns=None
)


@pytest.mark.parametrize(
    ("dialect", "spec"),
    [
        ("Volcano", {"networkTopology": {"highestTierAllowed": 1}}),
        ("Volcano", {"networkTopology": {"mode": "hard", "highestTierName": "rack"}}),
        ("KAI", {"topologyConstraint": {"topology": "net", "requiredTopologyLevel": "rack"}}),
        ("KAI", {"topologyConstraint": {"topology": "net", "requiredTopologyLevel": "row"}}),
        ("Kubernetes", {"schedulingConstraints": {"topology": [{"key": "rack"}]}}),
    ],
)
def test_a_required_topology_keeps_a_gang_in_one_domain(dialect, spec):
    group, members = DIALECTS[dialect]
    assert Planned(RACKS, HYPERNODES, ALIASES, group("g", 3, **spec), members("g", 3, gpu=1)).where("g") == [
        "b0",
        "b0",
        "b1",
    ]
    assert "the required topology" in Planned(
        RACKS, HYPERNODES, ALIASES, group("g", 4, **spec), members("g", 4, gpu=1)
    ).message("g-0")


def test_a_higher_tier_spans_the_hypernodes_below_it():
    group = volcano_group("g", 5, networkTopology={"highestTierAllowed": 2})
    assert (
        len(Planned(RACKS, node("outside", gpu=8), HYPERNODES, group, DIALECTS["Volcano"][1]("g", 6, gpu=1)).binds) == 5
    )


def test_under_a_required_topology_a_replacement_and_victims_keep_to_one_domain():
    notes = {"topology-required": "rack"}
    assert Planned(RACKS, gang("g", 2, gpu=1, on=["a0", None], notes=notes)).where("g") == ["a0"]
    running = [*pods("a", 2, gpu=1, on="a0"), *pods("b", 3, gpu=1, on=["b0", "b0", "b1"], age=900)]
    assert Planned(RACKS, running, gang("g", 3, gpu=1, priority=9, notes=notes)).evicted == ["b-0", "b-1", "b-2"]


@pytest.mark.parametrize(
    ("dialect", "spec", "field"),
    [
        ("KAI", {"minSubGroup": 1, "subGroups": [{"name": "a"}, {"name": "b"}]}, "minSubGroup"),
        ("Kubernetes", {"parentCompositePodGroupName": "p"}, "parentCompositePodGroupName"),
    ],
)
def test_a_field_that_must_hold_and_cannot_keeps_its_pods_waiting(dialect, spec, field):
    group, members = DIALECTS[dialect]
    planned = Planned(nodes(1), group("g", 1, **spec), members("g", 1))
    assert (planned.reasons["g-0"], field in planned.message("g-0")) == ("Unsupported", True)


@pytest.mark.parametrize(
    ("dialect", "spec", "field"),
    [
        ("coscheduling", {"scheduleTimeoutSeconds": 10}, "scheduleTimeoutSeconds"),
        ("KAI", {"preemptionDelay": "1m"}, "preemptionDelay"),
    ],
)
def test_any_other_field_that_we_do_not_honour_is_named(dialect, spec, field):
    group, members = DIALECTS[dialect]
    planned = Planned(nodes(1), group("g", 1, **spec), members("g", 1))
    (line,) = ignored(planned)
    assert line.startswith(f"{dialect} PodGroup default/g: gangline does not honour {field}")
    assert planned.binds


def test_a_group_is_ours_though_its_operator_leaves_the_templates_without_a_scheduler():
    owner = kubeflow("PyTorchJob", "t", "pytorchReplicaSpecs", Worker=2)
    del owner["spec"]["pytorchReplicaSpecs"]["Worker"]["template"]["spec"]["schedulerName"]
    group = custom("scheduling.volcano.sh/v1beta1", "PodGroup", "t", {"minMember": 2}, owner=("PyTorchJob", "t"))
    owners = Planned(node("n0"), owner, group, scheduler_names=frozenset({"volcano"})).engine.cluster.owners
    assert [owners.is_ours(each) for each in owners.pod_groups.values()] == [True]


@pytest.mark.parametrize("least", [{"cpu": "17", "memory": "260Gi"}, {"cpu": "101", GPU: "1"}])
def test_least_resources_never_refuse_a_group_that_could_fit(least):
    driver = in_volcano_group("g", [pod("driver", cpu=1, memory="4Gi")])
    assert list(Planned(nodes(2, gpu=1), volcano_group("g", 1, minResources=least), driver).binds) == ["driver"]


def test_least_resources_do_not_make_a_minimum_of_pods_that_ask_for_none_of_them():
    members = in_volcano_group("g", [*pods("a", 6, cpu=4), *pods("b", 2, gpu=1)])
    planned = Planned(node("n0", gpu=2, cpu=8), volcano_group("g", 2, minResources={GPU: "2"}), members)
    assert planned.count("a", "b") == [2, 2]


def test_a_groups_priority_class_may_forbid_evicting():
    def evicted(policy):
        named = {"kind": "PriorityClass", "metadata": {"name": "c"}, "value": 90, "preemptionPolicy": policy}
        group = [volcano_group("g", 1, priorityClassName="c"), *in_volcano_group("g", pods("g", 1, gpu=1))]
        return Planned(node("n0", gpu=1), pod("low", gpu=1, on="n0"), named, group).evicted

    assert (evicted("PreemptLowerPriority"), evicted("Never")) == (["low"], [])


def test_a_group_does_not_wait_for_pods_that_its_owner_makes_later():
    owner = kubeflow(
        "MPIJob",
        "pi",
        "mpiReplicaSpecs",
        "v2beta1",
        {"launcherCreationPolicy": "WaitForWorkersReady"},
        Launcher=1,
        Worker=2,
    )
    group = custom("scheduling.volcano.sh/v1beta1", "PodGroup", "pi", {"minMember": 3}, owner=("MPIJob", "pi"))
    workers = in_volcano_group("pi", kubeflow_pods("MPIJob", "pi", "worker", 2, "job-role"))
    assert [len(Planned(node("n0", gpu=gpus), owner, group, workers).binds) for gpus in (1, 3)] == [0, 2]


def test_kais_protection_on_a_job_covers_its_pods():
    owner = job("j", 2, labels={"kai.scheduler/preemptibility": "non-preemptible"})
    running = job_pods("j", 2, on="n0", schedulerName="kai-scheduler")
    urgent = pod("urgent", gpu=2, priority=90)
    names = frozenset({"gangline", "kai-scheduler"})
    assert Planned(node("n0", gpu=2), owner, running, urgent, scheduler_names=names).evicted == []
    assert Planned(node("n0", gpu=2), job("j", 2), running, urgent, scheduler_names=names).evicted == ["j-0", "j-1"]


def test_a_hypernodes_pattern_is_read_as_go_reads_it():
    """Python's own engine would not finish on the first name."""
    member = {"type": "Node", "selector": {"regexMatch": {"pattern": "^([[:alnum:]]+-?)+-gpu$"}}}
    rack = custom("topology.volcano.sh/v1alpha1", "HyperNode", "rack", {"tier": 1, "members": [member]})
    group = volcano_group("g", 1, networkTopology={"highestTierAllowed": 1})
    cluster = [node("a" * 50 + "-cpu"), node("b-gpu")]
    assert Planned(cluster, rack, group, in_volcano_group("g", pods("g", 1))).where("g") == ["b-gpu"]


@pytest.mark.parametrize("padding", ["", r"|\pL{200}"], ids=["small", "too large to compile together"])
def test_each_node_finds_its_hypernode_among_many(padding):
    def selector(rack):
        by_label = {"labelMatch": {"matchLabels": {"rack": str(rack)}}}
        return by_label if rack % 2 else {"regexMatch": {"pattern": f"^r{rack}-{padding}"}}

    cluster = [node(f"r{rack}-{i}", gpu=1, rack=str(rack)) for rack in range(12) for i in range(rack + 1)]
    racks = [hypernode(f"h{rack}", 1, "Node", selector(rack)) for rack in range(12)]
    for size in (7, 8):
        group = volcano_group("g", size, networkTopology={"highestTierAllowed": 1})
        planned = Planned(cluster, racks, group, in_volcano_group("g", pods("g", size, gpu=1)))
        assert planned.where("g") == [f"r{size - 1}-{i}" for i in range(size)]


def test_a_tier_of_endless_digits_is_only_a_name_that_no_hypernode_has():
    group = volcano_group("g", 1, networkTopology={"highestTierName": "9" * 5000})
    planned = Planned(node("a0"), HYPERNODES, group, in_volcano_group("g", pods("g", 1)))
    assert planned.reasons == {"g-0": "Unschedulable"}
