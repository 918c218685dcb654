"""`gangline convert` on Kueue's quotas, and what the Queues that it makes then allow."""

import json

import pytest

from tests.support.builders import GPU, MODEL, namespace, node, pod, pods
from tests.support.cli import gangline
from tests.support.kueue import cluster_queue, cohort, flavor, local_queue, quotas
from tests.support.planning import Planned

H100, L4 = f"{GPU}@H100", f"{GPU}@L4"
FLAVORS = [flavor("h100", {MODEL: "H100"}), flavor("l4", {MODEL: "L4"})]
NODES = [node("h", gpu=8, **{MODEL: "H100", "pool": "big"}), node("l", gpu=8, **{MODEL: "L4", "pool": "small"})]
RECLAIMS = {"preemption": {"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerPriority"}}


@pytest.fixture
def run(tmp_path):
    def run(*manifests, flags=()):
        (path := tmp_path / "kueue.json").write_text(json.dumps({"kind": "List", "items": manifests}))
        return gangline("convert", "-f", path, "-o", "json", *flags)

    return run


def specs(result):
    return {each["metadata"]["name"]: each["spec"] for each in json.loads(result.stdout)["items"]}


def test_quotas_limits_and_cohorts_carry_over(run):
    a = cluster_queue("a", quotas(h100=(4, 2, 1), l4=2), cohortName="lab", fairSharing={"weight": "500m"}, **RECLAIMS)
    b = cluster_queue("b", quotas(l4=4), cohort="lab", version="v1beta1", stopPolicy="Hold", **RECLAIMS)
    assert specs(run(*FLAVORS, a, b, cohort("lab", quotas(h100=4)))) == {
        "lab": {"quota": {H100: "8", L4: "6"}, "limit": {H100: "8", L4: "6"}},
        "a": {"parent": "lab", "quota": {H100: "4", L4: "2"}, "limit": {H100: "6"}, "reserve": {H100: "3"}},
        "b": {"parent": "lab", "quota": {L4: "4"}, "limit": {H100: "0"}, "weight": 2, "suspend": True},
    }


def test_a_cohort_borrows_and_lends_beside_the_quota_of_its_members(run):
    inner = cohort("inner", quotas(h100=(2, 3, 1)), parentName="outer")
    made = specs(run(*FLAVORS, inner, cluster_queue("a", quotas(h100=4), cohortName="inner")))
    assert made["inner"] == {"parent": "outer", "quota": {H100: "6"}, "limit": {H100: "9"}, "reserve": {H100: "5"}}


@pytest.mark.parametrize(("policy", "evicted"), [(RECLAIMS, ["borrows"]), ({}, [])])
def test_the_queues_evict_only_where_kueue_would(run, policy, evicted):
    theirs = cluster_queue("a", quotas(h100=8), cohortName="lab", **policy)
    result = run(*FLAVORS, theirs, cluster_queue("b", quotas(h100=0, l4=8), cohortName="lab"))
    work = pod("borrows", gpu=8, on="h", queue="b"), pod("p", gpu=8, queue="a")
    planned = Planned(NODES, json.loads(result.stdout)["items"], *work)
    assert (planned.evicted, planned.binds) == (evicted, {})
    assert ("ClusterQueue b: does not carry over: reclaimWithinCohort: Never" in result.stderr) == bool(policy)


def test_a_queue_with_no_cohort_borrows_nothing(run):
    made = json.loads(run(*FLAVORS, *NODES, cluster_queue("a", quotas(h100=3))).stdout)["items"]
    assert Planned(NODES, made, pods("p", 8, gpu=1, queue="a")).where("p") == ["h"] * 3


@pytest.mark.parametrize(
    ("nodes", "quota", "said"),
    [
        (NODES, {H100: "4", L4: "2"}, "the nodeLabels pool of flavor big"),
        ([], {f"{GPU}@big": "4", f"{GPU}@small": "2"}, "set gpuModelLabel: pool"),
    ],
)
def test_a_flavor_with_another_label_has_the_model_of_its_nodes(run, nodes, quota, said):
    flavors = [flavor(name, {"pool": name}) for name in ("big", "small")]
    result = run(*flavors, *nodes, cluster_queue("a", quotas(big=4, small=2)))
    assert (specs(result)["a"]["quota"], said in result.stderr) == (quota, True)


def test_flavors_of_one_model_add_up_and_one_with_none_is_a_total(run, tmp_path):
    (config := tmp_path / "settings.yaml").write_text("gpuModels: {H100-PCIe: H100}")
    flavors = *FLAVORS, flavor("pcie", {MODEL: "H100-PCIe"}), flavor("any", {})
    queues = cluster_queue("a", quotas(h100=4, pcie=2)), cluster_queue("b", quotas(any=3))
    made = specs(run(*flavors, *queues, flags=("--config", config)))
    assert (made["a"]["quota"], made["b"]["limit"]) == ({GPU: "6", H100: "6"}, {GPU: "3"})


def test_local_queues_say_who_may_submit_and_where_pods_go(run):
    selector = {"matchLabels": {"team": "ml"}}
    queues = cluster_queue("a", quotas(h100=1), namespaceSelector=selector), cluster_queue("b", quotas(h100=1))
    local = [
        local_queue(*each)
        for each in (["one", "q", "a"], ["two", "default", "a"], ["two", "big", "b"], ["other", "q", "a"])
    ]
    spaces = namespace("one", team="ml"), namespace("two", team="ml"), namespace("other")
    result = run(*FLAVORS, *queues, *local, *spaces, cluster_queue("closed", [], namespaceSelector=None))
    assert {name: spec["namespaces"] for name, spec in specs(result).items()} == {
        "a": ["one", "two"],
        "b": ["two"],
        "closed": [],
    }
    assert all(f"kubectl label namespace {name} gangline.dev/queue=a" in result.stderr for name in ("one", "two"))
    assert (
        "in the namespace two, label jobs gangline.dev/queue=b in place of kueue.x-k8s.io/queue-name=big"
        in result.stderr
    )


def test_a_cohort_that_has_the_name_of_a_cluster_queue_is_renamed(run):
    assert specs(run(*FLAVORS, cluster_queue("a", quotas(h100=1), cohortName="a")))["a"]["parent"] == "a-cohort"


@pytest.mark.parametrize(
    ("manifests", "problem"),
    [
        ([cohort("x", [], parentName="y"), cohort("y", [], parentName="x")], "Cohort x: its cohorts form a cycle"),
        ([cluster_queue("a", quotas(h100="eight"))], f"ClusterQueue a: {GPU}: 'eight' is not a quantity"),
        ([FLAVORS[0] | {"kind": "Resourceflavor"}], "the kind must be spelled ResourceFlavor"),
        ([cluster_queue("a", [], stopPolicy="hold")], "ClusterQueue a: Invalid enum value 'hold'"),
    ],
)
def test_bad_objects_are_named(run, manifests, problem):
    result = run(*manifests)
    assert (result.returncode, problem in result.stderr) == (2, True), result.stderr
