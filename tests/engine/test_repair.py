"""Gangs after they have started: growth, lost members, restarts, slow stages, stalls and leftovers."""

import math

import pytest

from tests.support.builders import GPU, KEY, NOW, gang, node, nodes, pod, pods, queue, stamp
from tests.support.operators import (
    annotated,
    custom,
    in_kai_group,
    in_volcano_group,
    job,
    job_pods,
    jobset,
    jobset_pods,
    kai_group,
    kubeflow,
    kubeflow_pods,
    leader_worker_set,
    lws_pods,
    ray_cluster,
    ray_pods,
    replicas,
    replicated,
    spark_application,
    spark_pod,
    template,
    volcano_group,
)
from tests.support.planning import Planned
from tests.support.replay import Replay
from tests.support.troubles import (
    at_generation,
    condition,
    deleted,
    failed,
    gated,
    ready,
    stalled,
    started_with,
    status_written,
    terminating,
    ungated,
    upstream_group,
    with_status,
)

ALL = {KEY + "min-members": "all"}
OLD = {"age": 590}


def filler(count=1):
    """Work that is ahead of every gang here in line."""
    return pods("filler", count, gpu=1, age=5000)


def held(planned):
    return sorted(each.node for each in planned.plan.placeholders)


def only_gang(planned, name):
    (found,) = (each for key, each in planned.engine.gangs.items() if key.name == name)
    return found


def mpi(workers, where, **status):
    """An MPIJob without a launcher. `where` has a node, or None, for each worker that exists."""
    owner = with_status(kubeflow("MPIJob", "m", "mpiReplicaSpecs", "v2beta1", Launcher=0, Worker=workers), **status)
    members = [
        kubeflow_pods("MPIJob", "m", "worker", index + 1, on=on, age=590 if on else 400)[-1]
        for index, on in enumerate(where)
    ]
    return owner, members


def job_of_two(**status):
    members = annotated([job_pods("j", 1, first=index, on=f"n{index}", **OLD)[0] for index in range(2)], **ALL)
    return with_status(job("j", 2, 2), **status), *members


# Growth


def test_a_gang_keeps_the_minimum_that_its_binds_recorded_and_the_rest_is_elastic():
    owner, members = mpi(4, ["n0", "n1", None, None])
    started_with(2, members[:2])
    planned = Planned(nodes(3, gpu=1), owner, members)
    assert (len(planned.binds), planned.evicted, planned.plan.incomplete) == (1, [], ())
    assert only_gang(planned, "m").min_running.total == 2
    assert planned.plan.binds[0].pod.membership.facts.start_size == 2
    assert list(Planned(nodes(3, gpu=1), owner, members, filler()).binds) == ["filler-0"]


def test_a_gang_that_is_scaled_up_after_we_started_it_is_not_evicted():
    owner, members = mpi(2, [None, None])
    engine = Planned(nodes(2, gpu=1), owner, members).engine
    engine.assume(engine.schedule(NOW), NOW)
    larger, members = mpi(3, [None] * 3)
    for item in Planned(at_generation(larger, 2), members[2]).objects:
        engine.put(item)
    plan = engine.audited_plan(NOW + 3600)
    assert (plan.evictions, plan.incomplete) == ((), ())


def test_where_nothing_tells_what_it_started_with_it_goes_first_grows_singly_and_is_not_evicted():
    owner, members = mpi(4, ["n0", "n1", None, None])
    assert Planned(nodes(4, gpu=1), owner, members, filler()).count("m-worker", "filler") == [2, 0]
    partly = Planned(nodes(3, gpu=1), owner, members)
    assert (len(partly.binds), partly.evicted, partly.plan.incomplete[0].evicted_at) == (1, [], None)
    assert (
        Planned(nodes(2, gpu=1), upstream_group("g", 3, pods("g", 3, ["n0", "n1", None], gpu=1, **OLD))).evicted == []
    )


@pytest.mark.parametrize("evidence", ["record", "generation", "failed member", "rank"])
def test_a_gang_that_is_known_to_have_lost_a_member_is_evicted_in_time(evidence):
    owner, members = mpi(3, ["n0", None, "n1"] if evidence == "rank" else ["n0", "n1", None])
    started_with(3, members * (evidence == "record"))
    at_generation(owner, 1 if evidence == "generation" else 2)
    if evidence == "failed member":
        members.append(failed(mpi(4, ["gone"] * 4)[1][-1], 410))
    assert len(Planned(nodes(2, gpu=1), owner, members).evicted) == 2


@pytest.mark.parametrize(("edits", "has_failed", "evicted"), [(1, False, 2), (2, False, 0), (2, True, 2)])
def test_a_gang_that_may_have_been_scaled_down_and_up_again_is_not_evicted(edits, has_failed, evicted):
    owner, members = mpi(3, ["n0", "n1", None])
    annotated(started_with(3, members[:2]), **{KEY + "started-at-generation": "5"})
    members += [failed(mpi(4, ["gone"] * 4)[1][-1], 410)] * has_failed
    assert len(Planned(nodes(2, gpu=1), at_generation(owner, 5 + edits), members).evicted) == evicted


def test_pods_that_come_with_a_larger_minimum_are_elastic():
    running = gang("g", 2, gpu=1, on=["n0", "n1"], **OLD)
    planned = Planned(nodes(3, gpu=1), running, gang("g", 4, gpu=1, age=400)[2:])
    assert (len(planned.binds), planned.evicted) == (1, [])


@pytest.mark.parametrize(("least", "evicted"), [(1, 0), (2, 2)])
def test_a_running_ray_cluster_must_keep_its_head_and_least_replicas(least, evicted):
    members = ray_pods("rc", 1, on="n0", **OLD) + ray_pods("rc", 3, age=400)[2:]
    assert len(Planned(node("n0", gpu=1), ray_cluster("rc", replicas=3, minReplicas=least), members).evicted) == evicted


def test_the_repair_clock_starts_when_the_gate_is_lifted():
    def deadline(change):
        running, waiting = gang("g", 2, gpu=1, on=["n0", None], **OLD)
        return Planned(node("n0", gpu=1), running, change(waiting)).plan.incomplete[0].evicted_at

    assert deadline(lambda each: gated(each, "kueue.x-k8s.io/admission")) is None
    assert deadline(lambda each: ungated(each, 10)) == NOW + 290


def test_pods_behind_kueues_elastic_gate_are_growth_once_nothing_has_changed_for_ten_seconds():
    first, second, third = annotated(job_pods("j", 3), **ALL)
    cluster = [node("n0", gpu=8), job("j", 3), ungated(first, 4), second, gated(third)]
    assert (Planned(cluster).binds, Planned(cluster).plan.expires) == ({}, NOW + 6)
    assert sorted(Planned(cluster, now=NOW + 6).binds) == ["j-0", "j-1"]


@pytest.mark.parametrize(("grace", "evicted_at"), [("20m", NOW + 610), ("-1s", None)])
def test_a_group_has_its_own_grace_period(grace, evicted_at):
    members = in_kai_group("g", pods("g", 2, ["n0", None], gpu=1, **OLD))
    plan = Planned(node("n0", gpu=1), kai_group("g", 2, stalenessGracePeriod=grace), members).plan
    assert (plan.evictions, plan.incomplete[0].evicted_at) == ((), evicted_at)


# Held room


@pytest.mark.parametrize(("failures", "backoff"), [(1, 10), (6, 320), (40, 600)])
def test_a_failed_members_room_is_held_past_its_jobs_backoff(failures, backoff):
    owner, running, lost = job_of_two(failed=failures)
    cluster = [*nodes(2, gpu=1), owner, running, failed(lost, 5), *filler()]
    planned, until = Planned(cluster), NOW - 5 + backoff + 300
    assert (planned.binds, held(planned), planned.plan.expires) == ({}, ["n1"], until)
    assert only_gang(planned, "j").gives_way_at == until
    assert Planned(cluster, now=until).binds == {"filler-0": "n1"}


def test_held_room_is_charged_to_its_queue():
    owner, running, lost = job_of_two()
    planned = Planned(nodes(3, gpu=1), queue("default", limit=2), owner, running, failed(lost, 5), filler())
    assert planned.reasons == {"filler-0": "OverLimit"}


def test_a_higher_priority_takes_held_room_and_keeps_it():
    owner, running, lost = job_of_two()
    cluster = [*nodes(2, gpu=1), owner, running]
    planned = Planned(cluster, failed(lost, 5), pod("urgent", gpu=1, priority=9))
    assert (planned.binds, planned.evicted) == ({"urgent": "n1"}, [])
    nominee = pod("owed", gpu=1, age=1, nominated="n1", nominated_by="gangline")
    assert Planned(cluster, failed(lost, 5), nominee).binds == {"owed": "n1"}


def test_room_is_held_elsewhere_for_a_member_whose_node_is_drained():
    owner, running, lost = job_of_two()
    cluster = [node("n0", gpu=1), node("n1", gpu=1, cordoned=True), node("n2", gpu=1)]
    planned = Planned(cluster, owner, running, terminating(lost), filler())
    assert (planned.binds, held(planned)) == ({}, ["n2"])


def test_a_replacement_gets_the_room_of_its_role_even_if_it_is_elastic():
    members = [job_pods("j", 1, first=index, on=f"n{index}", **OLD)[0] for index in range(2)]
    cluster = [*nodes(2, gpu=1), job("j", 2, notes={KEY + "min-members": "1"}), members[0], failed(members[1], 20)]
    assert Planned(cluster, filler()).binds == {}
    assert Planned(cluster, filler(), job_pods("j", 1, first=2, age=1)).binds == {"j-2": "n1"}


def test_one_of_two_replacements_is_not_bound_alone_and_nothing_is_written_for_it():
    owner, *old = job_of_two()
    new = annotated(job_pods("j", 2, first=2, age=1), **ALL)
    cluster = [*nodes(2, gpu=1), owner, *(failed(each, 20) for each in old), *filler()]
    one = Planned(cluster, new[0])
    assert (one.binds, one.nominations, held(one), one.reasons["j-2"]) == ({}, {}, ["n0", "n1"], "WaitingForMembers")
    assert Planned(cluster, new).count("j", "filler") == [2, 0]


@pytest.mark.parametrize(
    "change",
    [
        lambda owner, members: [terminating(each, by_us=True) for each in members],
        lambda owner, members: owner["spec"].update(suspend=True),
        lambda owner, members: owner["metadata"].update(deletionTimestamp=stamp(0)),
        lambda owner, members: with_status(owner, conditions=[condition("FailureTarget")]),
    ],
)
def test_nothing_is_held_for_what_we_evicted_or_its_owner_will_not_make_again(change):
    owner, *members = job_of_two()
    members = [terminating(each) for each in members]
    assert held(Planned(nodes(2, gpu=1), owner, members)) == ["n0", "n1"]
    change(owner, members)
    planned = Planned(nodes(2, gpu=1), owner, members, filler())
    assert (held(planned), list(planned.nominations)) == ([], ["filler-0"])


def test_nothing_is_held_for_a_member_that_nobody_will_replace():
    running, lost = gang("g", 2, gpu=1, on=["n0", "n1"])
    assert Planned(nodes(2, gpu=1), running, failed(lost, 5), filler()).binds == {"filler-0": "n1"}


@pytest.mark.parametrize(("active", "ago", "is_held"), [(2, 900, True), (1, 5, True), (1, 900, False)])
def test_the_owners_status_dates_the_loss_of_a_member_that_is_gone(active, ago, is_held):
    owner, running, _ = job_of_two()
    cluster = [*nodes(2, gpu=1), status_written(owner, ago, active=active), *started_with(2, [running]), *filler()]
    assert (held(Planned(cluster)) == ["n1"]) == is_held
    owner, members = mpi(2, ["n0"])
    status_written(owner, ago, replicaStatuses={"Worker": {"active": active}})
    assert (Planned(nodes(2, gpu=1), owner, started_with(2, members), filler()).binds == {}) == is_held


def test_a_jobset_keeps_its_room_at_every_step_of_a_restart():
    owner = status_written(jobset("js", replicated("w", 2)), 5, restarts=1)
    old = [each for index in range(2) for each in jobset_pods("js", "w", index, 1, on=f"n{index}", **OLD)]
    new = [each for index in range(2) for each in jobset_pods("js", "w", index, 1, attempt=1, age=1)]
    for each in new:
        each["metadata"]["creationTimestamp"] = stamp(-1)
    old = [terminating(each) for each in old]
    for present in (old, old[2:], old[2:] + new[:2], [], new[:2]):
        planned = Planned(nodes(2, gpu=1), owner, present, filler())
        assert (planned.binds, planned.nominations, held(planned)) == ({}, {}, ["n0", "n1"])
    assert len(Planned(nodes(2, gpu=1), owner, old[2:], new, filler()).nominations.keys() - {"filler-0"}) == 2
    assert Planned(nodes(2, gpu=1), owner, new, filler()).count("filler") == [0]
    assert Planned(nodes(2, gpu=1), owner, filler(), now=NOW + 295).count("filler") == [1]


@pytest.mark.parametrize("has_group", [True, False])
def test_a_volcano_job_keeps_its_room_while_it_restarts_and_its_group_is_made_anew(has_group):
    spec = {"schedulerName": "gangline", "tasks": [{"name": "w", "replicas": 2, "template": template()}]}
    owner = status_written(custom("batch.volcano.sh/v1alpha1", "Job", "v", spec), 1, retryCount=1)
    fields = {"gpu": 1, "labels": {"volcano.sh/job-name": "v", "volcano.sh/task-spec": "w"}, "owner": ("Job", "v")}
    old = [terminating(each) for each in in_volcano_group("v", pods("v", 2, ["n0", "n1"], **fields, **OLD))]
    new = in_volcano_group("v", pods("v", 2, age=1, **fields))
    group = [volcano_group("v", 2, minResources={GPU: "2"})] * has_group
    for present in [old, old[:1], [old[0], new[1]], new[1:]] if has_group else [old]:
        planned = Planned(nodes(2, gpu=1), owner, group, present, filler())
        assert (planned.binds, planned.nominations, held(planned)) == ({}, {}, ["n0", "n1"])


def test_a_rolling_group_hands_its_room_to_the_next_revision():
    owner = leader_worker_set("l", 2, startupPolicy="LeaderReady")
    old = [terminating(each) for each in lws_pods("l", 0, 2, [1], on="n1", **OLD)]
    assert held(Planned(nodes(2, gpu=1), owner, old, filler())) == ["n0", "n1"]
    planned = Planned(nodes(2, gpu=1), owner, old, lws_pods("l", 0, 2, [0], revision="b", age=1), filler())
    assert (list(planned.nominations), len(held(planned)), planned.binds) == (["l-0-0"], 1, {})
    owner["spec"]["replicas"] = 0
    assert Planned(nodes(2, gpu=1), owner, old, filler()).binds == {"filler-0": "n0"}


@pytest.mark.parametrize("group", [None, "kept", "deleted"])
@pytest.mark.parametrize("policy", ["LeaderCreated", "LeaderReady"])
def test_a_group_that_is_made_again_keeps_its_room_at_every_step(policy, group):
    """LeaderWorkerSet's PodGroup belongs to the leader, and so goes with it. Under LeaderReady its minimum is 1."""
    owner = leader_worker_set("l", 3, startupPolicy=policy)
    linked = (lambda members: in_volcano_group("g", members)) if group else list
    groups = [volcano_group("g", 1 if policy == "LeaderReady" else 3, minResources={GPU: "3"})] * (group == "kept")

    def old(*states):
        members = linked([lws_pods("l", 0, 3, [index], on=f"n{index}", **OLD)[0] for index in range(3)])
        return [state(ready(each, 580)) for state, each in zip(states, members, strict=True)]

    def runs(member):
        return member

    def gone(member):
        return deleted(member, 2)

    steps = [
        old(runs, runs, terminating),
        old(terminating, runs, terminating),
        old(terminating, runs, gone),
        old(terminating, terminating, terminating),
        old(terminating, gone, gone),
        old(gone, gone, gone),
        [*old(gone, gone, gone), *linked(lws_pods("l", 0, 3, [0], age=1))],
    ]
    plans = [Planned(nodes(3, gpu=1), owner, groups, members, filler()) for members in steps]
    assert [step for step, each in enumerate(plans) if "filler-0" in each.binds | each.nominations] == []


def test_a_leader_worker_sets_workers_are_not_elastic_though_its_group_needs_only_the_leader():
    owner, group = (
        leader_worker_set("l", 2, startupPolicy="LeaderReady"),
        volcano_group("g", 1, minResources={GPU: "2"}),
    )
    members = in_volcano_group("g", [ready(each, 580) for each in lws_pods("l", 0, 2, [0, 1], on="n0", **OLD)])
    assert Planned(node("n0", gpu=2), owner, group, members, pod("p", gpu=1, priority=9)).evicted == ["l-0-0", "l-0-1"]


def test_the_first_executor_keeps_its_room_under_a_group_that_needs_only_the_driver():
    owner, group = spark_application("s", {"instances": 2}), volcano_group("g", 1, minResources={GPU: "2"})
    members = in_volcano_group("g", [ready(spark_pod("s", on="n0", age=20), 10), spark_pod("s", 1, age=1)])
    assert list(Planned(node("n0", gpu=2), owner, group, members, filler()).binds) == ["s-exec-1"]


def test_a_lost_drivers_room_is_held_once_under_min_resources():
    owner, group = spark_application("s"), volcano_group("g", 1, minResources={GPU: "2"})
    members = in_volcano_group("g", [spark_pod("s", gpu=1, on="n0", age=20), spark_pod("s", 1, on="n1", age=10)])
    planned = Planned(nodes(3, gpu=1), owner, group, deleted(members[0], 1), members[1], filler(2))
    assert (held(planned), planned.binds) == (["n0"], {"filler-0": "n2"})


def stateful_set():
    return replicas("StatefulSet", "s", 2, ["n0", "n1"], {"notes": {"min-members": "2"}} | OLD)


@pytest.mark.parametrize(("make", "backoff"), [(job_of_two, 10), (stateful_set, 0)])
def test_room_is_held_for_a_gang_whose_pods_are_all_gone(make, backoff, tmp_path):
    owner, *members = make()
    cluster = [*nodes(2, gpu=1), *(deleted(each, 5) for each in members), *filler()]
    planned, until = Planned(cluster, owner), NOW - 5 + backoff + 300
    assert (planned.binds, held(planned), planned.plan.expires) == ({}, ["n0", "n1"], until)
    assert Replay(tmp_path, cluster, owner).started == []
    assert Planned(cluster, owner, now=until).count("filler") == Planned(cluster).count("filler") == [1]


def test_nothing_is_held_for_a_stateful_set_that_is_scaled_away_or_made_anew():
    owner, *members = stateful_set()
    cluster = [*nodes(2, gpu=1), *(deleted(each, 5) for each in members)]
    assert held(Planned(cluster, owner | {"spec": {"replicas": 0}})) == []
    owner["metadata"]["creationTimestamp"] = stamp(-1)
    assert held(Planned(cluster, owner)) == []


def test_a_member_that_exits_0_when_it_is_deleted_is_lost():
    owner, running, lost = stateful_set()
    state = {"terminated": {"exitCode": 0, "finishedAt": stamp(-1)}}
    with_status(terminating(lost), phase="Succeeded", containerStatuses=[{"name": "main", "state": state}])
    assert held(Planned(nodes(2, gpu=1), owner, running, lost, filler())) == ["n1"]


@pytest.mark.parametrize(("wanted", "nodes_held"), [(2, ["n1"]), (1, [])])
def test_a_deleted_elastic_members_room_is_held_while_its_owner_wants_it(wanted, nodes_held):
    head, first, second = ray_pods("rc", 2, on="n0", **OLD)
    second["spec"]["nodeName"] = "n1"
    owner = ray_cluster("rc", True, replicas=wanted, minReplicas=1)
    assert held(Planned(nodes(2, gpu=1), owner, head, first, deleted(second, 5), filler())) == nodes_held


@pytest.mark.parametrize("is_back", [False, True])
def test_what_we_evicted_is_no_restart_once_its_pods_are_gone(is_back):
    owner = status_written(leader_worker_set("l", 2), 5, conditions=[condition("Available", 5, "False")])
    old = [deleted(terminating(each, by_us=True), 3) for each in lws_pods("l", 0, 2, [0, 1], on="n0", **OLD)]
    new = lws_pods("l", 0, 2, [0, 1], age=1) * is_back
    planned = Planned(node("n0", gpu=2), owner, old, new, filler())
    assert (list(planned.binds), held(planned)) == (["filler-0"], [])


def test_an_earlier_eviction_does_not_cost_a_gang_its_room_in_a_later_crash():
    owner, *members = job_of_two()
    old = annotated(job_pods("j", 2, first=2, on="n0", age=900), **ALL)
    old = [deleted(terminating(each, by_us=True), 700) for each in old]
    assert held(Planned(nodes(2, gpu=1), owner, old, [deleted(each, 5) for each in members])) == ["n0", "n1"]


def test_members_that_were_scaled_away_show_no_loss():
    owner, members = mpi(3, ["n0", "n1", None])
    gone = deleted(mpi(3, ["n1"] * 3)[1][-1], 450)
    assert (
        Planned(nodes(2, gpu=1), at_generation(owner, 3), started_with(3, members[:2]), members[2], gone).evicted == []
    )


# Later stages


@pytest.mark.parametrize(("ready_for", "until"), [(None, 3600 - 590), (100, 200)])
def test_a_later_stages_room_is_held_until_the_stage_before_it_is_ready(ready_for, until):
    owner = jobset("js", *map(replicated, "abc"), startupPolicy={"startupPolicyOrder": "InOrder"})
    first, second = (jobset_pods("js", role, 0, 1, on="n0", **OLD) for role in "ab")
    ready(first[1], 580), ready(second[1], ready_for)
    cluster = [node("n0", gpu=3), owner, *first, *second, *filler()]
    assert (Planned(cluster).binds, Planned(cluster).plan.expires) == ({}, NOW + until)
    assert list(Planned(cluster, now=NOW + until).binds) == ["filler-0"]


def test_what_min_resources_asks_is_held_while_the_driver_is_not_ready():
    driver = in_volcano_group("g", [ready(pod("driver", cpu=1, on="n0", **OLD), None)])
    assert Planned(node("n0", gpu=2), volcano_group("g", 1, minResources={GPU: "2"}), driver, filler()).binds == {}


def test_a_first_stage_without_gpus_goes_alone_if_the_rest_could_not_fit_the_empty_cluster():
    owner = leader_worker_set("l", 3, startupPolicy="LeaderReady")
    owner["spec"]["leaderWorkerTemplate"]["leaderTemplate"] = template(0)

    def leader(**state):
        (made,) = lws_pods("l", 0, 3, [0], **state)
        made["spec"]["containers"] = template(0)["spec"]["containers"]
        return made

    alone = Planned(node("n0", gpu=1), owner, leader())
    assert (list(alone.binds), held(alone)) == (["l-0-0"], [])
    assert Planned(node("n0", gpu=2), owner, leader(), pod("busy", gpu=1, on="n0")).binds == {}
    waiting = [owner, leader(on="n0", **OLD), *lws_pods("l", 0, 3, [1, 2], age=400)]
    planned = Planned(node("n0", gpu=1), waiting)
    assert (planned.binds, planned.evicted) == ({}, [])
    planned.engine.put(Planned(node("n1", gpu=1)).objects[0])
    assert (len(planned.engine.audited_plan().binds), planned.engine.verify(NOW)) == (2, [])


# Gangs that do no work


@pytest.mark.parametrize(
    ("minimum", "change", "after"),
    [
        (2, stalled, 300 - 590),
        (2, lambda each: stalled(each, "CreateContainerConfigError"), 300 - 590),
        (2, lambda each: stalled(each, "ContainerCreating"), math.inf),
        (2, lambda each: failed(each, 100), 200),
        (1, stalled, math.inf),
        (1, lambda each: failed(each, 100), math.inf),
    ],
)
def test_a_gang_gives_way_once_it_has_long_lacked_a_working_member_that_it_needs(minimum, change, after):
    first, second = gang("g", 2, minimum, gpu=1, on="n0", **OLD)
    planned = Planned(node("n0", gpu=2), first, change(second))
    assert (only_gang(planned, "g").gives_way_at, planned.evicted) == (NOW + after, [])


def test_a_failed_member_that_was_replaced_does_not_count_against_its_gang():
    first, lost = gang("g", 2, gpu=1, on="n0", **OLD)
    planned = Planned(node("n0", gpu=2), first, failed(lost, 500), gang("g", 3, 2, gpu=1, age=400)[2])
    assert only_gang(planned, "g").gives_way_at == math.inf


def test_a_finished_jobs_pods_are_leftovers_and_those_that_wait_are_not_bound():
    owner, members = mpi(3, ["n0", "n0", None], conditions=[condition("Failed", 100)])
    planned = Planned(node("n0", gpu=8), queue("default", repairTimeout="2m"), owner, members)
    leftovers = only_gang(planned, "m")
    assert (leftovers.is_finished, leftovers.gives_way_at, leftovers.min_running.total) == (True, NOW + 20, 0)
    assert (planned.binds, planned.message("m-worker-2"), planned.plan.incomplete) == ({}, "its job has ended", ())


def test_a_finished_ray_job_leaves_its_cluster_behind():
    cluster = ray_cluster("rc", replicas=1)
    cluster["metadata"]["ownerReferences"] = [{"kind": "RayJob", "name": "j", "uid": "uid-j", "controller": True}]
    status = {"jobDeploymentStatus": "Complete", "endTime": stamp(-100), "rayClusterName": "rc"}
    owner = custom("ray.io/v1", "RayJob", "j", {"rayClusterSpec": cluster["spec"]}, status=status)
    assert (
        only_gang(Planned(node("n0", gpu=1), owner, cluster, ray_pods("rc", 1, on="n0")), "rc").gives_way_at
        == NOW + 200
    )


def test_leftovers_stay_in_their_queue_when_volcano_deletes_their_group():
    spec = {"queue": "team", "tasks": [{"name": "w", "replicas": 1, "template": template()}]}
    owner = custom("batch.volcano.sh/v1alpha1", "Job", "v", spec, status={"state": {"phase": "Completed"}})
    labels = {"volcano.sh/job-name": "v", "volcano.sh/task-spec": "w"}
    members = in_volcano_group("v", pods("v", 1, "n0", gpu=1, labels=labels))
    leftovers = only_gang(Planned(node("n0", gpu=1), queue("team"), owner, members), "v")
    assert (leftovers.queue, leftovers.is_finished) == ("team", True)
