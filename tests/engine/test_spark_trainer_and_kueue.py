"""SparkApplications, TrainJobs, RayServices and Kueue's pod groups, and PodGroups that count every stage."""

import pytest

from gangline.formats.errors import InputError
from tests.support.builders import GPU, KEY, node, pod, pods, queue, stamp
from tests.support.operators import (
    JOBSET,
    annotated,
    coscheduling_group,
    custom,
    in_kai_group,
    in_kueue_group,
    in_volcano_group,
    jobset,
    jobset_pods,
    kai_group,
    made_by_train_job,
    ray_cluster,
    ray_pods,
    replicated,
    spark_application,
    spark_pod,
    train_job,
    volcano_group,
)
from tests.support.planning import Planned, read
from tests.support.replay import Replay
from tests.support.troubles import failed


def started(gpus, *manifests):
    return len(Planned(node("n0", gpu=gpus), *manifests).binds)


def coming_back(planned):
    return {each.pod.name: each.comes_back for each in planned.plan.evictions}


@pytest.mark.parametrize("place", ["labels", "annotations"])
def test_a_kueue_pod_group_starts_whole(place):
    members = in_kueue_group("g", 3, pods("g", 3, gpu=1), place)
    assert [started(2, members), started(3, members), started(3, members[:2])] == [0, 3, 0]


def test_a_kueue_pod_group_goes_whole_and_does_not_come_back():
    members = in_kueue_group("g", 2, pods("g", 2, gpu=1, on="n0"))
    planned = Planned(node("n0", gpu=2), members, pod("urgent", gpu=1, priority=9))
    assert coming_back(planned) == {"g-0": False, "g-1": False}


def test_a_kueue_pod_group_that_has_lost_a_member_gives_way_whole():
    lost = failed(pod("g-2", gpu=1, on="n0", age=9000), 1000)
    members = in_kueue_group("g", 3, [*pods("g", 2, gpu=1, on="n0", age=9000), lost])
    assert coming_back(Planned(node("n0", gpu=3), members, pod("next", gpu=2))) == {"g-0": False, "g-1": False}


def test_a_group_that_kueue_admits_by_its_first_pod_does_not_wait_for_the_rest():
    first = in_kueue_group("g", 3, [pod("g-0", gpu=1, owner=("StatefulSet", "g"))])
    assert started(1, annotated(first, **{"kueue.x-k8s.io/pod-group-fast-admission": "true"})) == 1


def labelled(members, labels):
    for each in members:
        each["metadata"]["labels"] |= labels
    return members


@pytest.mark.parametrize("group", [None, "coscheduling", "Volcano"])
def test_a_train_job_is_held_to_its_queues_limit(group):
    its_job, *members = jobset_pods("t", "node", 0, 2)
    objects = [train_job("t", labels={KEY + "queue": "a"}), made_by_train_job(jobset("t", replicated("node", 1, 2)))]
    if group == "Volcano":
        objects.append(made_by_train_job(volcano_group("t", 2, queue="default")))
        in_volcano_group("t", members)
    elif group:
        objects.append(made_by_train_job(coscheduling_group("t", 2)))
        labelled(members, {"scheduling.x-k8s.io/pod-group": "t"})
    over, within = (Planned(node("n0", gpu=8), queue("a", limit=n), objects, its_job, members) for n in (1, 2))
    assert (set(over.reasons.values()), len(within.binds)) == ({"OverLimit"}, 2)


def test_a_train_job_does_not_stand_in_for_its_job_set():
    assert started(1, train_job("t"), jobset_pods("t", "node", 0, 2)) == 0


STAGED = jobset("t", replicated("a", 1, 2), replicated("b", dependsOn=[{"name": "a", "status": "Ready"}]))
EXCLUSIVE = jobset("t", replicated("a", 1, 3), notes={f"alpha.{JOBSET}exclusive-topology": "rack"})


@pytest.mark.parametrize(
    ("owner", "first", "subgroups"), [(STAGED, 2, {"a-0": 2, "b-0": 1}), (EXCLUSIVE, 1, {"a-0": 3})]
)
@pytest.mark.parametrize("dialect", ["KAI", "Volcano"])
def test_subgroups_of_later_stages_do_not_hold_up_the_first(dialect, owner, first, subgroups):
    its_job, *members = jobset_pods("t", "a", 0, first)
    key = "kai.scheduler/subgroup-name"
    if dialect == "KAI":
        group = kai_group("g", 3, subGroups=[{"name": name, "minMember": n} for name, n in subgroups.items()])
        in_kai_group("g", labelled(members, {key: "a-0"}))
    else:
        policies = [
            {"name": name, "subGroupSize": n, "minSubGroups": 1, "labelSelector": {"matchLabels": {"part": name}}}
            for name, n in subgroups.items()
        ]
        group = volcano_group("g", 3, subGroupPolicy=policies)
        in_volcano_group("g", labelled(members, {"part": "a-0"}))
    assert [started(gpus, owner, group, its_job, members) for gpus in (2, 3)] == [0, first]


def test_a_ray_service_gives_its_cluster_a_queue():
    cluster = ray_cluster("s-abc", replicas=2)
    status = {"activeServiceStatus": {"rayClusterName": "s-abc"}}
    spec = {"rayClusterConfig": cluster["spec"]}
    service = custom("ray.io/v1", "RayService", "s", spec, labels={KEY + "queue": "a"}, status=status)
    cluster["metadata"]["ownerReferences"] = [{"kind": "RayService", "name": "s", "uid": "uid-s", "controller": True}]
    for owners in ([service], [service, cluster]):
        assert [started(8, queue("a", limit=n), owners, ray_pods("s-abc", 2)) for n in (1, 2)] == [0, 3]


def test_a_ray_services_next_cluster_is_a_gang_of_its_own_in_the_same_queue():
    old, new = ray_cluster("s-old", replicas=1), ray_cluster("s-new", replicas=2)
    status = {"activeServiceStatus": {"rayClusterName": "s-old"}, "pendingServiceStatus": {"rayClusterName": "s-new"}}
    spec = {"rayClusterConfig": new["spec"]}
    service = custom("ray.io/v1", "RayService", "s", spec, labels={KEY + "queue": "a"}, status=status)
    for each in (old, new):
        each["metadata"]["ownerReferences"] = [{"kind": "RayService", "name": "s", "uid": "uid-s", "controller": True}]
    objects = [service, old, new, *ray_pods("s-old", 1, on="n0"), *ray_pods("s-new", 2)]
    plans = [Planned(node("n0", gpu=8), queue("a", limit=limit), objects) for limit in (2, 3)]
    assert [(len(each.binds), each.evicted, each.plan.incomplete) for each in plans] == [(0, [], ()), (3, [], ())]


def ray_job_that_cannot_be_suspended(retries, failures):
    cluster = ray_cluster("c", autoscaling=True, replicas=2, minReplicas=1)
    cluster["metadata"]["ownerReferences"] = [{"kind": "RayJob", "name": "j", "uid": "uid-j", "controller": True}]
    spec = {"rayClusterSpec": cluster["spec"], "deletionStrategy": {"deletionRules": [{"policy": "DeleteSelf"}]}}
    status = {"rayClusterName": "c", "failed": failures}
    owner = custom("ray.io/v1", "RayJob", "j", spec | {"backoffLimit": retries}, status=status)
    return [node("n0", gpu=2), owner, cluster, *ray_pods("c", 2, on="n0")]


@pytest.mark.parametrize(("retries", "failures", "comes_back"), [(0, 0, False), (2, 1, True), (2, 2, False)])
def test_a_ray_job_that_cannot_be_suspended_comes_back_only_by_a_retry(retries, failures, comes_back):
    objects = ray_job_that_cannot_be_suspended(retries, failures)
    one, whole = (coming_back(Planned(objects, pod("urgent", gpu=gpus, priority=9))) for gpus in (1, 2))
    assert (list(one.values()), list(whole.values())) == ([True], [comes_back] * 3)


def test_a_job_that_would_fail_is_spared_if_another_victim_will_do(tmp_path):
    other = pod("other", gpu=2, on="n1", age=9000, owner=("ReplicaSet", "r"))
    objects = [*ray_job_that_cannot_be_suspended(0, 0), node("n1", gpu=2), other, pod("urgent", gpu=2, priority=9)]
    assert Planned(objects).evicted == ["other"]
    assert [each.pod.name for each in Replay(tmp_path, objects).plan.evictions] == ["other"]


def test_a_spark_driver_starts_only_with_room_for_its_executors():
    objects = [spark_application("pi", {"instances": 2}), spark_pod("pi"), pod("other", gpu=1, on="n0")]
    assert [started(gpus, objects) for gpus in (2, 3)] == [0, 1]


def test_the_executors_room_is_held_until_they_come():
    objects = [spark_application("pi", {"instances": 2}), spark_pod("pi", on="n0"), pod("filler", gpu=1, age=9000)]
    assert list(Planned(node("n0", gpu=2), objects, spark_pod("pi", 1)).binds) == ["pi-exec-1"]


@pytest.mark.parametrize(
    "dynamic", [{"dynamicAllocation": {"enabled": True}}, {"sparkConf": {"spark.dynamicAllocation.enabled": "true"}}]
)
def test_executors_come_and_go_singly_under_dynamic_allocation(dynamic):
    running = [spark_pod("pi", on="n0", age=9000), spark_pod("pi", 1, on="n0", age=9000)]
    objects = [node("n0", gpu=1), spark_application("pi", {"instances": 4}, **dynamic), *running]
    assert Planned(objects, spark_pod("pi", 2, age=5000)).evicted == []
    assert coming_back(Planned(objects, pod("urgent", gpu=1, priority=9))) == {"pi-exec-1": True}


def test_in_client_mode_the_executors_wait_for_no_driver():
    owner, executors = spark_application("pi", {"instances": 2}, mode="client"), [spark_pod("pi", n) for n in (1, 2)]
    assert [started(1, owner, executors), started(2, owner, executors)] == [0, 2]


@pytest.mark.parametrize(("controller", "comes_back"), [("SparkApplication", True), ("Pod", False)])
def test_executors_that_go_with_their_driver_come_back_if_that_does(controller, comes_back):
    objects = [spark_application("pi"), spark_pod("pi", on="n0"), spark_pod("pi", 1, on="n0")]
    objects[1]["metadata"]["ownerReferences"][0]["kind"] = controller
    planned = Planned(node("n0", gpu=1), objects, pod("urgent", gpu=1, priority=9))
    assert coming_back(planned) == {"pi-driver": comes_back, "pi-exec-1": comes_back}


@pytest.mark.parametrize(("ended", "grace", "victims"), [(2, 30, 2), (2, 0, 2), (300, 0, 1)])
def test_an_executor_that_exits_0_when_it_is_deleted_has_not_done_its_part(ended, grace, victims):
    """So its replacement is not elastic, even once the kubelet's last delete has taken away the grace period."""
    old, exit_0 = spark_pod("pi", 1, on="n0", age=500), {"exitCode": 0, "finishedAt": stamp(-ended)}
    old["metadata"] |= {"deletionTimestamp": stamp(grace - 3 if grace else 0), "deletionGracePeriodSeconds": grace}
    old["status"] |= {"phase": "Succeeded", "containerStatuses": [{"name": "main", "state": {"terminated": exit_0}}]}
    objects = [spark_application("pi"), spark_pod("pi", on="n0", age=550), old, spark_pod("pi", 2, on="n0", age=1)]
    assert len(Planned(node("n0", gpu=1), objects, pod("urgent", gpu=1, priority=9)).evicted) == victims


SIDECAR = {"name": "logs", "resources": {"requests": {"cpu": "2"}}}
OFF_HEAP = {"spark.memory.offHeap.enabled": "true", "spark.memory.offHeap.size": "1g"}


@pytest.mark.parametrize(
    ("executor", "spec", "millicores", "mebibytes"),
    [
        ({}, {}, 1000, 1024 + 384),
        ({"cores": 4, "memory": "10g"}, {"type": "Scala"}, 4000, 10240 + 1024),
        ({"cores": 4, "coreRequest": "500m", "memory": "10g"}, {"type": "Python"}, 500, 10240 + 4096),
        ({"memory": "512m", "memoryOverhead": "100"}, {"sparkConf": OFF_HEAP}, 1000, 512 + 100 + 1024),
        ({}, {"sparkConf": {"spark.executor.cores": "2"}, "memoryOverheadFactor": "0.5"}, 2000, 1024 + 512),
        ({}, {"sparkConf": {"spark.executor.minMemoryOverhead": "1g"}}, 1000, 1024 + 1024),
        (
            {"template": {"spec": {"containers": [SIDECAR, {"name": "spark-kubernetes-executor"}]}}},
            {},
            3000,
            1024 + 384,
        ),
    ],
)
def test_an_executor_asks_for_what_spark_would(executor, spec, millicores, mebibytes):
    asked = dict(read(spark_application("pi", executor, **spec)).parts[1].spec.requests)
    assert asked == {"cpu": millicores, "memory": mebibytes << 20, GPU: 1, "pods": 1}


@pytest.mark.parametrize(("executor", "spec"), [({"memory": "4Gi"}, {}), ({}, {"memoryOverheadFactor": "nan"})])
def test_what_spark_could_not_read_is_refused(executor, spec):
    with pytest.raises(InputError, match="such as"):
        read(spark_application("pi", executor, **spec))


@pytest.mark.parametrize(
    ("notes", "binds"), [({"gpu-fraction": "0.5"}, 0), ({"kueue.x-k8s.io/podset-required-topology": "rack"}, 1)]
)
def test_a_driver_does_not_start_for_executors_that_would_be_unsupported(tmp_path, notes, binds):
    cluster = [node("n0", gpu=1), spark_application("pi", {"annotations": notes}), spark_pod("pi")]
    planned = Planned(cluster)
    assert len(planned.binds) == len(Replay(tmp_path, cluster).started) == binds
    assert [each.reason.code for each in planned.plan.waiting] == ["Unsupported"] * (1 - binds)
