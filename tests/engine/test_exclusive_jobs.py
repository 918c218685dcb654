"""Jobs that keep away from every other job, as `mismatchLabelKeys` and JobSet's exclusive topology ask."""

import cProfile

import pytest

from gangline.engine.api import Engine
from gangline.model.settings import Settings
from tests.support.builders import HOST, NOW, PREFERRED, REQUIRED, expression, gang, node, pod
from tests.support.planning import AuditedEngine, Planned, read

ZONED = [node(f"{zone}{index}", gpu=8, zone=zone) for zone in "ab" for index in range(2)]


def others(key=HOST, differing=("job",), among=None):
    among = [expression("job", "Exists")] if among is None else among
    return {"topologyKey": key, "labelSelector": {"matchExpressions": among}, "mismatchLabelKeys": list(differing)}


def away_from(*terms):
    return {"podAntiAffinity": {REQUIRED: list(terms)}}


def zones_of(plan):
    return {bind.node[0] for bind in plan.binds}


def calls_to_plan(jobs, rule):
    """`rule` gives the spec's fields for a job's name. Each job also has a label key of its own."""
    manifests = [node(f"n{index}", gpu=8, zone=f"z{index // 2}") for index in range(jobs // 2)]
    manifests.append(pod("first", on="n0", labels={"job": "first"}))
    for index in range(jobs):
        name = f"g{index}"
        manifests += gang(name, 2, gpu=4, labels={"team": f"t{index % 2}", name: "yes"}, **rule(name))
    objects = [read(manifest) for manifest in manifests]
    with cProfile.Profile() as profile:
        plan = Engine(Settings(), objects).schedule(NOW)
    assert plan.binds
    assert plan.waiting
    return sum(entry.callcount for entry in profile.getstats())


def matching(*requirements):
    return others("zone", differing=[], among=[expression(*each) for each in requirements])


def spread_over(term, when="DoNotSchedule"):
    constraint = {key: term[key] for key in ("labelSelector", "topologyKey")}
    return {"topologySpreadConstraints": [constraint | {"maxSkew": 1, "whenUnsatisfiable": when}]}


RULES = {
    "by host": lambda job: {"affinity": away_from(others())},
    "by zone": lambda job: {"affinity": away_from(others("zone", among=[]))},
    "several": lambda job: {"affinity": away_from(others(differing=["job", "team"]), matching(("job", "NotIn", job)))},
    "preferred": lambda job: {
        "affinity": {"podAntiAffinity": {PREFERRED: [{"weight": 1, "podAffinityTerm": others()}]}}
    },
    "affinity": lambda job: {"affinity": {"podAffinity": {REQUIRED: [others("zone")]}}},
    "spread": lambda job: spread_over(matching(("job", "NotIn", job))),
    "soft spread": lambda job: spread_over(matching(("job", "NotIn", job)), "ScheduleAnyway"),
    "own nodes": lambda job: spread_over(matching(("team", "Exists"))) | {"affinity": avoiding(job)},
    "own key": lambda job: {"affinity": away_from(matching((job, "Exists")))},
    "not its own key": lambda job: {"affinity": away_from(matching((job, "DoesNotExist")))},
    "one of several": lambda job: {"affinity": away_from(matching(("team", "In", "t0", job)))},
    "own topology key": lambda job: {"affinity": away_from(others(job))},
    "other tenants": lambda job: {"affinity": away_from(matching() | {"namespaceSelector": other_tenants(job)})},
    "own namespaces": lambda job: {"affinity": away_from(matching() | {"namespaces": ["default", job]})},
}


def other_tenants(name):
    return {"matchExpressions": [expression("tenant", "NotIn", name)]}


def avoiding(name):
    return {
        "nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [expression(HOST, "NotIn", name)]}]}}
    }


@pytest.mark.parametrize("rule", RULES)
def test_the_work_grows_with_the_jobs_and_not_with_their_square(rule):
    assert calls_to_plan(120, RULES[rule]) < 5 * calls_to_plan(30, RULES[rule])


@pytest.mark.parametrize("repelling", ["running", "waiting"])
def test_a_job_joins_its_own_pods_and_no_other_jobs(repelling):
    rule = {"affinity": away_from(others("zone"))}
    theirs, ours = (rule, {}) if repelling == "running" else ({}, rule)
    running = [pod(job, gpu=1, on=on, labels={"job": job}, **theirs) for job, on in [("x", "a0"), ("y", "b0")]]
    for job, zones in [("x", {"a"}), ("y", {"b"}), ("z", set())]:
        assert zones_of(Planned(ZONED, running, pod("p", gpu=1, labels={"job": job}, **ours)).plan) == zones


def test_two_terms_that_differ_only_in_whom_they_spare_both_repel():
    terms = [others("zone", differing=[], among=[expression("job", "NotIn", job)]) for job in "xy"]
    running = pod("r", on="a0", affinity=away_from(*terms))
    for job in "xy":
        waiting = pod("p", labels={"job": job}, nodeSelector={"zone": "a"})
        assert not Planned(ZONED, running, waiting).plan.binds


def test_only_the_other_jobs_pods_are_evicted():
    running = [pod(job, gpu=1, on=on, labels={"job": job}) for job, on in [("mine", "a0"), ("other", "a1")]]
    waiting = pod("p", gpu=1, priority=9, labels={"job": "mine"}, affinity=away_from(others("zone")))
    plan = Planned(ZONED[:2], running, waiting).plan
    assert [eviction.pod.name for eviction in plan.evictions] == ["other"]


def test_a_term_takes_effect_once_a_node_has_its_topology_key():
    running = pod("r", on="n0", affinity=away_from(others("row", differing=[])))
    engine = AuditedEngine(map(read, [node("n0"), running, pod("p", labels={"job": "x"})]))
    for labels, binds in [({}, 1), ({"row": "1"}, 0), ({}, 1)]:
        engine.put(read(node("n0", **labels)))
        assert len(engine.audited_plan().binds) == binds
        assert engine.verify(NOW) == []
