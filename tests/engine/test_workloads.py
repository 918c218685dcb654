"""Each row of the table of workloads, with staged creation and restarts."""

import pytest

from tests.support.builders import KEY, NOW, beside, node, nodes, pod, pods, queue
from tests.support.operators import (
    JOBSET,
    LWS,
    annotated,
    job,
    job_pods,
    jobset,
    jobset_pods,
    kubeflow,
    kubeflow_pods,
    leader_worker_set,
    lws_pods,
    mpi_launcher,
    ray_cluster,
    ray_pods,
    replicated,
)
from tests.support.planning import Planned


def started(gpus, *manifests, **options):
    return len(Planned(node("n0", gpu=gpus), *manifests, **options).binds)


def pytorch(workers=3, **fields):
    owner = kubeflow("PyTorchJob", "bert", "pytorchReplicaSpecs", fields=fields, Master=None, Worker=workers)
    return [
        owner,
        *kubeflow_pods("PyTorchJob", "bert", "master", 1),
        *kubeflow_pods("PyTorchJob", "bert", "worker", workers),
    ]


def mpi(workers=2, **fields):
    owner = kubeflow("MPIJob", "pi", "mpiReplicaSpecs", "v2beta1", fields, Launcher=1, Worker=workers)
    return owner, lambda **state: kubeflow_pods("MPIJob", "pi", "worker", workers, "job-role", **state)


@pytest.mark.parametrize(
    ("kind", "specs", "roles"),
    [
        ("PyTorchJob", "pytorchReplicaSpecs", {"Master": 1, "Worker": 3}),
        ("TFJob", "tfReplicaSpecs", {"Chief": 1, "PS": 1, "worker": 2}),
        ("XGBoostJob", "xgbReplicaSpecs", {"Master": 1, "Worker": 3}),
        ("PaddleJob", "paddleReplicaSpecs", {"Worker": 4}),
        ("JAXJob", "jaxReplicaSpecs", {"Worker": 4}),
        ("MXJob", "mxReplicaSpecs", {"Scheduler": 1, "Server": 1, "Worker": 2}),
        ("MPIJob", "mpiReplicaSpecs", {"Launcher": 1, "Worker": 3}),
    ],
)
def test_a_kubeflow_job_starts_with_all_its_replicas(kind, specs, roles):
    members = [each for role, count in roles.items() for each in kubeflow_pods(kind, "j", role.lower(), count)]
    owner = kubeflow(kind, "j", specs, **roles)
    assert (started(3, owner, members), started(4, owner, members)) == (0, 4)
    assert set(Planned(nodes(1, gpu=8), owner, members[1:]).reasons.values()) == {"WaitingForMembers"}


def test_min_available_and_min_members_lower_the_minimum():
    assert [started(gpus, pytorch(runPolicy={"schedulingPolicy": {"minAvailable": 3}})) for gpus in (2, 3)] == [0, 3]
    owner, *members = pytorch()
    assert started(2, owner, annotated(members, **{KEY + "min-members": "2"})) == 2


def test_an_elastic_job_needs_its_least_replicas_which_count_its_master():
    owner, master, *workers = pytorch(4, elasticPolicy={"minReplicas": 3, "maxReplicas": 8})
    assert "bert-master-0" in Planned(node("n0", gpu=3), owner, master, workers).binds
    assert (started(2, owner, master, workers), started(8, owner, workers)) == (0, 0)


def test_pods_whose_owner_is_not_known_say_so_unless_they_have_a_minimum():
    members = pytorch()[1:]
    assert "its Kubeflow job default/bert is not known" in Planned(nodes(1, gpu=8), members).message("bert-master-0")
    assert started(8, annotated(members, **{KEY + "min-members": "4"})) == 4


def test_a_gang_is_as_old_as_its_owner():
    assert started(4, pytorch(), pod("older-than-its-pods", gpu=4, age=300)) == 4


def test_pods_of_an_earlier_job_of_that_name_do_not_count():
    owner, master, *workers = pytorch()
    for old in workers[1:]:
        old["metadata"]["ownerReferences"][0]["uid"], old["spec"]["nodeName"] = "earlier", "n0"
    assert Planned(nodes(1, gpu=8), owner, master, workers).reasons["bert-master-0"] == "WaitingForMembers"


def test_an_mpi_launcher_is_in_its_workers_gang_though_it_has_a_job_of_its_own():
    owner, workers = mpi()
    assert [started(gpus, owner, workers(), mpi_launcher("pi")) for gpus in (2, 3)] == [0, 3]


def test_a_launcher_that_waits_for_its_workers_must_fit_too_and_has_its_room_held():
    owner, workers = mpi(launcherCreationPolicy="WaitForWorkersReady")
    assert [started(gpus, owner, workers()) for gpus in (2, 3)] == [0, 2]
    running = [node("n0", gpu=3), owner, *workers(on="n0"), pod("rival", gpu=1, age=900)]
    held = Planned(running)
    assert (held.binds, held.plan.incomplete, held.plan.expires) == ({}, (), NOW + 240)
    assert Planned(running, mpi_launcher("pi")).binds == {"pi-launcher-0": "n0"}
    late = Planned(running, now=NOW + 240)
    assert (late.binds, late.evicted) == ({"rival": "n0"}, [])
    assert Planned(running, queue("default", repairTimeout="30s")).binds == {"rival": "n0"}


def test_a_first_stage_may_evict_for_the_later_ones_but_a_started_gang_may_not():
    owner, workers = mpi(launcherCreationPolicy="WaitForWorkersReady")
    cluster = [node("n0", gpu=3), owner, pod("low", gpu=1, on="n0")]
    assert Planned(cluster, workers(priority=9)).evicted == ["low"]
    assert Planned(cluster, workers(priority=9, on="n0")).evicted == []


def test_a_jobset_is_one_gang_over_all_its_jobs():
    owner = jobset("js", replicated("driver"), replicated("workers", 2, 3))
    members = (
        jobset_pods("js", "driver", 0, 1) + jobset_pods("js", "workers", 0, 3) + jobset_pods("js", "workers", 1, 3)
    )
    assert (started(6, owner, members), started(7, owner, members), started(9, owner, members[:-1])) == (0, 7, 0)


def test_a_restart_attempt_is_a_gang_of_its_own():
    owner = jobset("js", replicated("workers", 1, 2))
    old = jobset_pods("js", "workers", 0, 2, on="n0", phase="Succeeded")
    assert started(8, owner, old, jobset_pods("js", "workers", 0, 1, attempt=1)) == 0
    assert started(8, owner, old, jobset_pods("js", "workers", 0, 2, attempt=1)) == 2


@pytest.mark.parametrize(
    "owner",
    [
        jobset("js", replicated("a"), replicated("b", 1, 3), startupPolicy={"startupPolicyOrder": "InOrder"}),
        jobset("js", replicated("a"), replicated("b", 1, 3, dependsOn=[{"name": "a", "status": "Ready"}])),
    ],
)
def test_a_first_stage_binds_only_where_the_next_fits_and_keeps_its_room_while_that_comes(owner):
    assert [started(gpus, owner, jobset_pods("js", "a", 0, 1)) for gpus in (3, 4)] == [0, 1]
    coming = [*jobset_pods("js", "a", 0, 1, on="n0"), *jobset_pods("js", "b", 0, 1), pod("rival", gpu=1, age=900)]
    assert Planned(node("n0", gpu=4), owner, coming).binds == {"js-b-0-0": "n0"}


def test_a_nominated_first_stage_keeps_the_room_for_the_next_from_an_older_gang():
    owner = jobset("js", replicated("a"), replicated("b", 1, 3, dependsOn=[{"name": "a", "status": "Ready"}]))
    first = jobset_pods("js", "a", 0, 1, nominated="n0", nominated_by="gangline")
    victim, rival = pod("victim", gpu=4, on="n0", deleted=10), pod("rival", gpu=1, age=90_000)
    planned = Planned(node("n0", gpu=4), owner, first, victim, rival)
    assert planned.nominations == {"js-a-0-0": "n0"}


def test_a_stage_that_runs_after_another_has_ended_is_not_added_to_it():
    after = replicated("train", 1, 3, dependsOn=[{"name": "fetch", "status": "Complete"}])
    owner = jobset("js", replicated("fetch"), after)
    assert started(1, owner, jobset_pods("js", "fetch", 0, 1)) == 1
    # Its pod may have been deleted, and the status may lag.
    for first in ([], jobset_pods("js", "fetch", 0, 1, on="n0", phase="Succeeded")):
        assert [started(gpus, owner, first, jobset_pods("js", "train", 0, 3)) for gpus in (2, 3)] == [0, 3]
    assert started(3, owner, jobset_pods("js", "train", 0, 2)) == 0


def test_under_exclusive_topology_each_leader_goes_where_its_followers_fit():
    owner = jobset("js", replicated("w", 1, 3), notes={f"alpha.{JOBSET}exclusive-topology": "rack"})
    leader = jobset_pods("js", "w", 0, 1, affinity=beside("rack", **{JOBSET + "job-key": "js-w-0"}))
    cluster = [node("tight", gpu=1, rack="a"), node("b0", gpu=2, rack="b"), node("b1", gpu=2, rack="b")]
    assert Planned(cluster, owner, leader).binds == {"js-w-0-0": "b0"}


def test_each_group_and_revision_of_a_leader_worker_set_is_a_gang():
    groups = lws_pods("llm", 0, 3, range(3)) + lws_pods("llm", 1, 3, range(3))
    assert (started(5, groups), started(5, leader_worker_set("llm", 4, 2), groups)) == (3, 3)
    mixed = lws_pods("llm", 0, 3, [1, 2], on="n0") + lws_pods("llm", 0, 3, [0], revision="b")
    assert started(8, mixed) == 0


@pytest.mark.parametrize("staging", [{"startupPolicy": "LeaderReady"}, {"notes": {LWS + "exclusive-topology": "rack"}}])
def test_a_leader_whose_workers_come_later_starts_alone_where_they_fit(staging):
    owner = leader_worker_set("llm", 3, **staging)
    assert [started(gpus, owner, lws_pods("llm", 0, 3, [0])) for gpus in (2, 3)] == [0, 1]


def test_a_ray_cluster_needs_its_head_and_its_workers_but_not_its_submitter():
    cluster = [ray_cluster("rc", replicas=2, numOfHosts=2), *ray_pods("rc", 4, hosts=2)]
    assert [started(gpus, cluster) for gpus in (3, 4)] == [0, 5]
    assert started(0, cluster, job("submit"), job_pods("submit", 1, gpu=0)) == 1
    assert started(3, ray_cluster("rc", replicas=1, minReplicas=2, maxReplicas=9), ray_pods("rc", 1)) == 0


def test_an_autoscaling_ray_cluster_needs_its_least_replicas():
    cluster = [ray_cluster("rc", True, replicas=4, minReplicas=2), *ray_pods("rc", 4)]
    assert [started(gpus, cluster) for gpus in (1, 3)] == [0, 4]


def test_the_hosts_of_one_ray_replica_are_a_subgroup():
    owner = ray_cluster("rc", True, replicas=3, minReplicas=1, numOfHosts=2)
    assert [started(gpus, owner, ray_pods("rc", 6, 2)) for gpus in (1, 3, 5, 6)] == [0, 3, 5, 7]
    first = ray_pods("rc", 6, 2, on="n0")[:3]
    assert [started(gpus, owner, first, ray_pods("rc", 6, 2)[3:]) for gpus in (3, 5)] == [0, 2]
    planned = Planned(node("n0", gpu=4), owner, ray_pods("rc", 4, 2, on="n0"))
    subgroups = [each.membership.subgroup for _, each in sorted(planned.engine.pods.items())]
    assert subgroups == ["", "gpu-0", "gpu-0", "gpu-1", "gpu-1"]


def test_a_job_is_no_gang_unless_it_or_its_pods_have_a_minimum():
    everyone = {KEY + "min-members": "all"}
    assert started(2, job("j", 3, 9), job_pods("j", 3)) == 2
    assert [started(gpus, job("j", 9, 3), annotated(job_pods("j", 3), **everyone)) for gpus in (2, 3)] == [0, 3]
    assert [started(gpus, job("j", 3, notes=everyone), job_pods("j", 3)) for gpus in (2, 3)] == [0, 3]
    assert "its Job is not known" in Planned(nodes(1), annotated(job_pods("j", 1), **everyone)).message("j-0")


def test_finished_pods_that_were_deleted_are_counted_by_their_job():
    replacement = annotated(job_pods("j", 1), **{KEY + "min-members": "all"})
    assert [started(8, job("j", 4, 4, succeeded=count), replacement) for count in (2, 3)] == [0, 1]


@pytest.mark.parametrize("kind", ["ReplicaSet", "StatefulSet", "Notebook"])
def test_serving_and_notebook_pods_are_no_gang(kind):
    assert started(2, pods("p", 3, gpu=1, owner=(kind, "web"))) == 2


def test_our_own_marks_come_before_an_operators():
    owner, *members = pytorch()
    assert (
        started(
            1,
            owner,
            annotated(members, **{KEY + "gang-by": "training.kubeflow.org/replica-type", KEY + "min-members": "1"}),
        )
        == 1
    )


def test_kueues_gates_hold_a_gang_back_until_all_are_lifted():
    owner, master, *workers = pytorch()
    master["spec"]["schedulingGates"] = [{"name": "kueue.x-k8s.io/admission"}]
    reasons = Planned(nodes(1, gpu=8), owner, master, workers).reasons
    assert (reasons["bert-master-0"], reasons["bert-worker-0"]) == ("SchedulingGated", "WaitingForMembers")


def test_a_later_stage_of_absurd_size_is_refused_at_once():
    owner = jobset("js", replicated("a"), replicated("b", 2 * 10**9, dependsOn=[{"name": "a", "status": "Ready"}]))
    assert Planned(nodes(1, gpu=8), owner, jobset_pods("js", "a", 0, 1)).reasons == {"js-a-0-0": "Unsupported"}


def test_a_role_of_our_own_does_not_hide_a_stage():
    stages = jobset("js", replicated("a"), replicated("b", 1, 4, dependsOn=[{"name": "a", "status": "Complete"}]))
    second = jobset_pods("js", "b", 0, 4)
    for member in second:
        member["metadata"]["labels"][KEY + "role"] = "trainer"
    first = jobset_pods("js", "a", 0, 1, on="n0", phase="Succeeded")
    assert [started(gpus, stages, first, second) for gpus in (3, 4)] == [0, 4]


def test_a_later_stage_is_expected_with_the_tolerations_and_labels_that_its_pods_will_get():
    tolerations = [{"key": "gpus", "operator": "Exists"}]
    leader = lws_pods("l", 0, 3, [0], tolerations=tolerations)
    tainted = node("n0", gpu=3, taints=["gpus=yes:NoSchedule"])
    assert list(Planned(tainted, leader_worker_set("l", 3, startupPolicy="LeaderReady"), leader).binds) == ["l-0-0"]
    second = replicated("b", 1, 2, dependsOn=[{"name": "a", "status": "Ready"}])
    second["template"]["spec"]["template"]["spec"]["affinity"] = beside(**{JOBSET + "replicatedjob-name": "b"})
    assert started(3, jobset("js", replicated("a"), second), jobset_pods("js", "a", 0, 1)) == 1


def test_a_role_that_is_left_to_another_scheduler_is_named_and_not_waited_for():
    owner = kubeflow("MPIJob", "pi", "mpiReplicaSpecs", "v2beta1", Launcher=1, Worker=2)
    del owner["spec"]["mpiReplicaSpecs"]["Launcher"]["template"]["spec"]["schedulerName"]
    workers = kubeflow_pods("MPIJob", "pi", "worker", 2, "job-role")
    planned = Planned(node("n0", gpu=2), owner, workers)
    assert (len(planned.binds), started(1, owner, workers)) == (2, 0)
    assert "role launcher" in next(planned.engine.cluster.owners.ignored_fields())[1]


@pytest.mark.parametrize(
    "marks",
    [
        {"notes": {KEY + "min-members": "4.0"}},
        {"notes": {KEY + "min-member": "4"}},
        {"labels": {KEY + "min-members": "4"}},
    ],
)
def test_a_slip_in_a_jobs_marks_does_not_start_its_pods_singly(marks):
    planned = Planned(node("n0", gpu=2), job("j", 4, **marks), job_pods("j", 4))
    assert set(planned.reasons.values()) == {"Invalid"}
    assert planned.message("j-0").startswith("its Job: gangline.dev/min-member")
