"""Quota and fair share by GPU model, one model for a gang, and slices as parts of a card."""

import pytest

from gangline.render.queue_messages import fault_in_words
from tests.support.builders import (
    GPU,
    MODEL,
    NOW,
    PREFERRED,
    REQUIRED,
    apart,
    booting,
    budget,
    expression,
    gang,
    node,
    pod,
    pods,
    queue,
)
from tests.support.planning import AuditedEngine, Planned, read
from tests.support.replay import Replay

H100, A100, L4 = (f"{GPU}@{model}" for model in ("H100", "A100", "L4"))
MIG = "nvidia.com/mig-3g.40gb"
DAY = 86400


def machine(name, model, gpu=8, offers=None, **labels):
    manifest = node(name, gpu=gpu, **{MODEL: model}, **labels)
    manifest["status"]["allocatable"] |= offers or {}
    return manifest


def on(model):
    return {"nodeSelector": {MODEL: model}}


def on_any(*terms):
    """Required node affinity, with the models of each term."""
    terms = [{"matchExpressions": [expression(MODEL, "In", *models)]} for models in terms]
    return {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}}


def asking(resource):
    return [{"name": "main", "resources": {"limits": {resource: "1"}}}]


def job(name, gpu, **fields):
    return pod(name, gpu=gpu, owner=("Job", name), **fields)


TWO = [machine("h", "H100"), machine("l", "L4")]


def test_a_quota_of_one_model_evicts_nobody_from_another():
    queues = queue("a", {H100: 8}), queue("b", {L4: 0})
    running = job("on-h", 8, on="h", queue="a"), job("on-l", 8, on="l", queue="b", age=DAY)
    assert Planned(TWO, *queues, *running, job("p", 8, queue="a")).evicted == []


def test_a_quota_is_reclaimed_on_its_model_though_the_borrower_uses_no_more_than_its_total():
    queues = queue("a", {H100: 8}), queue("b", {L4: 8})
    planned = Planned(TWO, *queues, job("borrows", 8, on="h", queue="b"), job("p", 8, queue="a", **on("H100")))
    assert (planned.evicted, planned.nominations) == (["borrows"], {"p": "h"})


@pytest.mark.parametrize(("quota", "where"), [({H100: 4, L4: 0}, "h"), ({H100: 0, L4: 4}, "l"), ({L4: 4}, "l")])
def test_a_pod_that_takes_any_model_goes_where_its_quota_is(quota, where):
    assert Planned(TWO, queue("a", quota), pod("p", gpu=4, queue="a")).binds == {"p": where}


def test_among_equal_models_a_pod_has_its_preference():
    likes = {"weight": 1, "preference": {"matchExpressions": [expression(MODEL, "In", "L4")]}}
    waiting = pod("p", gpu=4, queue="a", affinity={"nodeAffinity": {PREFERRED: [likes]}})
    assert Planned(TWO, queue("a", {H100: 4, L4: 4}), waiting).binds == {"p": "l"}


def test_it_borrows_a_free_model_before_it_evicts_for_its_own():
    planned = Planned(
        TWO, queue("a", {H100: 8}), queue("b", {L4: 0}), job("r", 8, on="h", queue="b"), job("p", 8, queue="a")
    )
    assert (planned.binds, planned.evicted) == ({"p": "l"}, [])


@pytest.mark.parametrize("young", ["h", "l"])
def test_the_cheapest_victims_of_all_models_go(young):
    running = [job(name, 8, on=name, queue="b", age=60 if name == young else DAY) for name in "hl"]
    planned = Planned(TWO, queue("a", {H100: 8, L4: 8}), queue("b"), running, job("p", 8, queue="a"))
    assert planned.evicted == [young]


@pytest.mark.parametrize("kept", ["h", "l"])
def test_no_budget_is_broken_while_another_model_has_victims(kept):
    running = [job(n, 8, on=n, queue="b", age=60 if n == kept else DAY, labels={"app": n}) for n in "hl"]
    queues = queue("a", {H100: 8, L4: 8}), queue("b")
    planned = Planned(TWO, *queues, running, budget("pdb", 0, app=kept), job("p", 8, queue="a", age=DAY))
    assert planned.evicted == list({"h", "l"} - {kept})


def test_nobody_is_evicted_on_one_model_while_work_on_another_is_about_to_end():
    ending = job("ends", 8, on="l", queue="c", age=3590, notes={"max-runtime": "1h"})
    queues = queue("a", {H100: 8}), queue("b"), queue("c", {L4: 8})
    assert Planned(TWO, *queues, job("r", 8, on="h", queue="b"), ending, job("p", 8, queue="a")).evicted == []


def test_a_nominee_keeps_the_model_that_was_freed_for_it():
    leaving = [pod(name, gpu=8, on=name, queue="b", deleted=20) for name in "hl"]
    nominee = pod("p", gpu=8, queue="a", nominated="l", nominated_by="gangline")
    assert Planned(TWO, queue("a", {H100: 8}), queue("b", {L4: 0}), leaving, nominee).nominations == {"p": "l"}


def test_a_limit_on_one_model_leaves_the_others_open_and_is_named():
    planned = Planned(TWO, queue("a", limit={H100: 2}), pods("p", 11, gpu=1, queue="a"))
    assert planned.where("p") == ["h"] * 2 + ["l"] * 8
    (waiting,) = planned.why
    assert f"on other GPUs it needs 1 {H100}, and queue a has 0 left of its limit of 2" in planned.message(waiting)


def test_over_the_limit_of_every_model_is_over_limit():
    assert Planned(TWO, queue("a", limit={H100: 2, L4: 2}), pod("p", gpu=4, queue="a")).reasons == {"p": "OverLimit"}


def test_a_reserve_of_one_model_is_not_lent():
    planned = Planned(TWO, queue("a", {H100: 6}, reserve={H100: 6}), queue("b"), pods("p", 16, gpu=1, queue="b"))
    assert planned.where("p") == ["h"] * 2 + ["l"] * 8


@pytest.mark.parametrize(
    ("quota", "reserve", "lent"), [({GPU: 8}, {H100: 8}, 8), ({H100: 8}, {GPU: 8}, 8), ({GPU: 6}, {H100: 4, L4: 4}, 10)]
)
def test_a_reserve_of_a_model_counts_against_a_quota_of_the_total_and_the_reverse(quota, reserve, lent):
    planned = Planned(TWO, queue("a", quota, reserve=reserve), queue("b"), pods("p", 16, gpu=1, queue="b"))
    assert planned.count("p") == [lent]


def test_a_models_idle_reserve_is_no_part_of_the_total_that_others_share():
    queues = queue("a", 8, reserve={H100: 8}), queue("b", 0), queue("c", 0)
    planned = Planned(TWO, *queues, pods("b", 8, gpu=1, on="l", queue="b"), pods("c", 8, gpu=1, queue="c"))
    assert (planned.shares(), len(planned.evicted)) == ({"a": 8, "b": 4, "c": 4}, 4)


@pytest.mark.parametrize(("governed", "limited"), [(H100, GPU), (GPU, H100)])
def test_a_share_is_no_more_than_a_limit_on_the_total_or_the_model_allows(governed, limited):
    queues = queue("a", {governed: 0}, limit={limited: 2}), queue("b"), queue("c")
    waiting = [pods(name, 8, gpu=1, queue=name, **on("H100")) for name in "abc"]
    assert Planned(TWO, machine("h2", "H100"), *queues, *waiting).shares(governed) == {"a": 2, "b": 7, "c": 7}


def test_demand_for_any_model_is_not_counted_on_one_that_a_limit_closes():
    departments = queue("ours", {H100: 8, L4: 8}), queue("theirs")
    team = queue("team", limit={H100: 0}, parent="ours")
    planned = Planned(TWO, *departments, team, job("borrows", 8, on="l", queue="theirs"), job("p", 8, queue="team"))
    assert (planned.shares(H100)["ours"], planned.shares(L4)["ours"]) == (0, 8)


def test_teams_that_take_any_model_keep_their_demand_under_their_departments_limit_on_one():
    teams = [queue(name, parent="d") for name in "ab"]
    waiting = [job(name, 8, queue=name) for name in "ab"]
    assert Planned(TWO, queue("d", 16, limit={H100: 8}), teams, waiting).shares()["d"] == 16


def test_a_quota_of_cpu_is_no_right_to_a_model_that_no_quota_names():
    running = job("own", 8, on="h", queue="a"), job("trains", 8, cpu=8, on="l", age=DAY)
    planned = Planned(TWO, queue("a", {H100: 8, "cpu": 32}), *running, job("p", 8, cpu=8, queue="a"))
    assert planned.evicted == []
    assert any("of a model that no quota here names" in words for words in planned.denials("p"))


@pytest.mark.parametrize(("taken", "evicted"), [("l", []), ("h", ["trains"])])
def test_a_gang_on_two_models_reclaims_only_the_one_of_its_quota(taken, evicted):
    members = (
        gang("g", 1, 2, part="learner", gpu=8, queue="a", **on("H100")),
        gang("g", 1, 2, part="actor", gpu=8, queue="a", **on("L4")),
    )
    assert Planned(TWO, queue("a", {H100: 8}), job("trains", 8, on=taken, age=DAY), *members).evicted == evicted


def test_quotas_of_models_and_of_the_total_are_added_up_against_the_cluster():
    statuses = Planned(TWO, queue("a", 16), queue("b", {H100: 8})).engine.report(NOW).queues
    words = {fault_in_words(fault) for status in statuses for fault in status.faults}
    assert f"the top-level quotas add up to 24 {GPU}, and the nodes offer 16" in words


def test_each_model_is_shared_on_its_own():
    work = [pods(f"{q}{m}", 8, gpu=1, queue=q, **on(m)) for q, m in (("a", "H100"), ("b", "H100"), ("b", "L4"))]
    planned = Planned(TWO, queue("a", {H100: 0, L4: 0}), queue("b"), *work)
    assert (planned.shares(H100), planned.shares(L4)) == ({"a": 4, "b": 4}, {"a": 0, "b": 8})
    assert planned.count("aH100", "bH100", "bL4") == [4, 4, 8]


def test_demand_for_any_model_counts_once_and_on_unused_quota_first():
    planned = Planned(TWO, queue("a", {H100: 2, L4: 4}), pods("p", 6, gpu=1, queue="a"))
    assert (planned.shares(H100), planned.shares(L4)) == ({"a": 2}, {"a": 4})


def test_a_gang_with_no_quota_has_its_share_of_the_model_that_is_lent():
    running = [job("owns", 8, on="h", queue="c"), *pods("borrows", 2, gpu=4, on="l", queue="b")]
    planned = Planned(TWO, queue("a"), queue("b"), queue("c", {H100: 8, L4: 0}), running, job("p", 4, queue="a"))
    assert planned.nominations == {"p": "l"}


@pytest.mark.parametrize(("theirs", "evicted"), [({GPU: 8}, []), ({GPU: 4}, ["r"]), ({"cpu": 64}, ["r"])])
def test_a_quota_of_the_total_covers_every_model(theirs, evicted):
    running, waiting = job("r", 8, on="h", queue="b", cpu=1), job("p", 8, queue="a", **on("H100"))
    assert Planned(TWO, queue("a", {H100: 8}), queue("b", theirs), running, waiting).evicted == evicted


@pytest.mark.parametrize("team", [None, {GPU: 4}, {H100: 4}])
def test_departments_by_model_reclaim_whatever_their_teams_name(team):
    departments = queue("x", {H100: 8}), queue("y", {L4: 8})
    teams = queue("a", team, parent="x"), queue("b", team, parent="y")
    work = job("r", 8, on="h", queue="b"), job("p", 8, queue="a", **on("H100"))
    assert Planned(TWO, *departments, *teams, *work).evicted == ["r"]


def test_a_team_reclaims_on_whichever_of_its_departments_models_has_victims():
    queues = queue("x", {H100: 8, L4: 8}), queue("a", parent="x"), queue("b"), queue("c", reclaimable=False)
    work = job("kept", 8, on="h", queue="c"), job("r", 8, on="l", queue="b"), job("p", 8, queue="a")
    assert Planned(TWO, *queues, *work).evicted == ["r"]


def test_a_starving_gang_reserves_the_model_that_frees_first():
    running = [job(n, 4, on=n, queue="a", notes={"max-runtime": time}) for n, time in (("h", "9h"), ("l", "1h"))]
    waiting = job("big", 8, queue="a", age=DAY), *pods("small", 2, gpu=4, queue="a")
    assert Planned(TWO, queue("a", {H100: 8, L4: 8}), running, *waiting).where("small") == ["h"]


@pytest.mark.parametrize("queues", [[], [queue("default", {H100: 8})]])
class TestLikeMembers:
    def test_get_one_model(self, queues):
        assert Planned(machine("h", "H100"), machine("l", "L4", 4), queues, gang("g", 2, gpu=4)).where("g") == ["h"] * 2

    def test_wait_for_one_model(self, queues):
        running = [pod(name, gpu=4, on=name, schedulerName="other") for name in "hl"]
        planned = Planned(TWO, queues, running, gang("g", 2, gpu=4))
        assert not planned.binds
        assert "another GPU model than H100" in planned.message("g-0")

    def test_of_two_roles_get_one_model(self, queues):
        members = gang("g", 1, 2, part="master", gpu=4) + gang("g", 1, 2, part="worker", gpu=4, cpu=1)
        assert set(Planned(machine("h", "H100"), machine("l", "L4", 4), queues, members).binds.values()) == {"h"}

    @pytest.mark.parametrize("minimum", [1, 2])
    def test_follow_those_that_run(self, queues, minimum):
        members = gang("g", 2, minimum, gpu=4, on=["l", None])
        assert Planned(machine("h", "H100", 4), machine("l", "L4", 16), queues, members).where("g") == ["l"]

    def test_are_mixed_only_if_no_model_could_hold_them_and_no_quota_names_one(self, queues):
        assert Planned(TWO, queues, gang("g", 2, gpu=8)).where("g") == ([] if queues else ["h", "l"])
        members = gang("g", 2, gpu=1, affinity=apart(job="g"))
        assert Planned(TWO, queues, members).where("g") == ([] if queues else ["h", "l"])

    def test_and_unlike_ones_may_differ(self, queues):
        members = gang("g", 1, 2, part="train", gpu=8) + gang("g", 1, 2, part="judge", gpu=4)
        assert Planned(machine("h", "H100"), machine("l", "L4", 4), queues, members).binds == {
            "train-0": "h",
            "judge-0": "l",
        }


def test_an_elastic_gang_starts_on_the_model_where_most_of_it_fits():
    assert Planned(machine("h", "H100"), machine("l", "L4", 4), gang("g", 8, 1, gpu=1)).where("g") == ["h"] * 8


@pytest.mark.parametrize("is_labelled", [True, False])
def test_nobody_is_evicted_for_a_gang_that_booting_nodes_of_its_model_will_hold(is_labelled):
    kind = {"node.kubernetes.io/instance-type": "p5"}
    new = booting(machine("new", "H100", **kind) if is_labelled else node("new", gpu=8, **kind), has_gpus=False)
    queues, work = (queue("a", {H100: 8}), queue("b")), (job("r", 8, on="h", queue="b"), job("p", 8, queue="a"))
    planned = Planned(machine("h", "H100", **kind), new, *queues, *work)
    assert (planned.evicted, [each.node for each in planned.plan.placeholders]) == ([], ["new"])


def unschedulable(planned):
    return sorted(name for name, reason in planned.reasons.items() if reason == "Unschedulable")


@pytest.mark.parametrize(
    ("choice", "within"),
    [(on("H100"), 2), (on_any(["H100"]), 2), (on_any(["H100", "A100"]), 3), (on_any(["H100"], ["A100"]), 3)],
)
def test_a_limit_holds_for_a_model_that_no_node_has_yet(choice, within):
    waiting = pods("p", 4, gpu=8, queue="a", **choice)
    planned = Planned(machine("l", "L4"), queue("a", limit={H100: 16, A100: 8}), waiting)
    assert unschedulable(planned) == [f"p-{index}" for index in range(within)]


@pytest.mark.parametrize(("limit", "within"), [({H100: 8, L4: 16}, 3), ({H100: 8}, 5), ({H100: 8, GPU: 16}, 2)])
def test_waiting_pods_that_take_any_model_use_up_the_limit_of_each(limit, within):
    full = queue("b", 16), pods("r", 2, gpu=8, on=["h", "l"], queue="b")
    planned = Planned(TWO, *full, queue("a", limit=limit), pods("p", 5, gpu=8, queue="a"))
    assert unschedulable(planned) == [f"p-{index}" for index in range(within)]


def test_elastic_pods_use_up_the_limit_of_their_gangs_model():
    members = gang("g", 4, 1, gpu=8, queue="a", on=["h", None, None, None])
    assert unschedulable(Planned(TWO, queue("a", limit={H100: 16}), members)) == ["g-1"]


def test_a_gang_asks_for_nodes_if_its_limits_leave_open_only_a_model_that_has_too_few():
    cluster = TWO, machine("l2", "L4"), queue("a", limit={H100: 16, L4: 0}), gang("g", 2, gpu=8, queue="a")
    (request,) = Planned(*cluster, cluster_grows=True).plan.node_requests
    assert (request.scale_up.domain, [each.count for each in request.placeholders]) == ("H100", [2])


def test_short_names_join_products_and_the_label_is_a_setting():
    nodes = [node(name, gpu=4, sku=name) for name in ("pcie", "sxm", "l4")]
    settings = {"gpu_model_label": "sku", "gpu_models": (("pcie", "H100"), ("sxm", "H100"))}
    planned = Planned(nodes, queue("a", limit={H100: 8, f"{GPU}@l4": 0}), gang("g", 2, gpu=4, queue="a"), **settings)
    assert planned.where("g") == ["pcie", "sxm"]


def test_running_work_is_charged_anew_when_its_node_or_the_queues_change():
    engine = AuditedEngine(map(read, [*TWO, pod("r", gpu=4, on="h", queue="a"), *pods("p", 4, gpu=1, queue="a")]))
    binds = []
    for change in (queue("a", limit={GPU: 7}), queue("a", limit={H100: 5, L4: 0}), machine("h", "L4"), queue("a")):
        engine.put(read(change))
        binds.append(len(engine.audited_plan().binds))
        assert not engine.verify(NOW)
    assert binds == [3, 1, 0, 4]


SLICED = {
    "mixed MIG": (machine("n", "NVIDIA-A100", 0, {MIG: "16"}), MIG, 4),
    "mixed MIG, of four slices": (
        machine("n", "NVIDIA-A30", 0, {"nvidia.com/mig-1g.6gb": "16"}),
        "nvidia.com/mig-1g.6gb",
        8,
    ),
    "single MIG": (machine("n", "NVIDIA-A100-MIG-1g.10gb", 56), GPU, 14),
    "time-slices": (machine("n", "Tesla-T4-SHARED", 16, **{f"{GPU}.replicas": "4"}), GPU, 8),
    "renamed time-slices": (
        machine("n", "T4", 0, {f"{GPU}.shared": "16"}, **{f"{GPU}.replicas": "3"}),
        f"{GPU}.shared",
        6,
    ),
}


@pytest.mark.parametrize("by_model", [False, True])
@pytest.mark.parametrize(("sliced", "resource", "started"), SLICED.values(), ids=SLICED)
def test_a_slice_counts_as_its_part_of_a_card(tmp_path, sliced, resource, started, by_model):
    limited = f"{GPU}@{sliced['metadata']['labels'][MODEL]}" if by_model else GPU
    cluster = [sliced, queue("a", limit={limited: 2}), *pods("p", 16, queue="a", containers=asking(resource))]
    planned = Planned(cluster)
    assert (len(planned.binds), set(planned.reasons.values())) == (started, {"OverLimit"})
    assert len(Replay(tmp_path, cluster).started) == started


def test_figures_of_slices_are_given_in_gpus():
    running = pods("r", 2, on="n", queue="a", containers=asking(MIG))
    planned = Planned(SLICED["mixed MIG"][0], queue("a", limit=1), running, pod("p", queue="a", containers=asking(MIG)))
    assert planned.message("p") == f"it needs 0.429 {GPU}, and queue a has 0.143 left of its limit of 1"
    assert planned.engine.report(NOW).queues[0].use[GPU] == pytest.approx(6 / 7)


def test_a_slice_that_has_its_own_quota_is_not_counted_as_a_gpu_too():
    waiting = pods("p", 8, queue="a", containers=asking(MIG))
    assert len(Planned(SLICED["mixed MIG"][0], queue("a", {MIG: 8}, limit=1), waiting).binds) == 8


@pytest.mark.parametrize(
    ("named", "nearest"),
    [
        (f"{GPU}@h100", f"{GPU}@NVIDIA-H100-80GB"),
        (f"{GPU}@NVIDIA-L4", L4),
        ("nvidia.com/gpus@L4", L4),
        (f"{GPU}@MI300X", ""),
    ],
)
def test_a_misspelt_model_is_named_with_the_nearest(named, nearest):
    nodes = machine("h", "NVIDIA-H100-80GB"), machine("l", "NVIDIA-L4")
    planned = Planned(*nodes, queue("a", limit={named: 0}), gpu_models=(("NVIDIA-L4", "L4"),))
    hint = f"; the nearest is {nearest}" if nearest else ""
    assert list(map(fault_in_words, planned.engine.queue_faults())) == [
        f"queue a names {named}, which no node offers{hint}"
    ]
