"""Manifests whose pods differ from their templates, and jobs that Kueue holds."""

import json

import pytest
import yaml

from tests.support.builders import GPU, KEY, container, flatten, node, pod, pods, queue
from tests.support.cli import gangline
from tests.support.operators import (
    JOBSET,
    LWS,
    annotated,
    custom,
    in_kueue_group,
    job,
    jobset,
    kubeflow,
    leader_worker_set,
    made_by_train_job,
    ray_cluster,
    replicated,
    runtime_job,
    spark_application,
    template,
    train_job,
    training_runtime,
)

FOR_KUEUE = {"kueue.x-k8s.io/queue-name": "team"}
BY_RACK = {f"alpha.{JOBSET}exclusive-topology": "rack"}


def on(manifests, *arguments):
    done = gangline(*arguments, "-f", "-", stdin=yaml.safe_dump_all(flatten(*manifests)))
    assert done.returncode == 0, done.stderr
    return done


def nodes_taken(*manifests):
    return sorted(bind["node"] for bind in json.loads(on(manifests, "plan", "-o", "json").stdout)["binds"])


def racks(**gpus):
    return [node(name, gpu=count, rack=name) for name, count in gpus.items()]


def test_each_job_of_an_exclusive_job_set_needs_a_domain_of_its_own():
    manifest = jobset("w", replicated("a", 2, 2), notes=BY_RACK)
    assert [nodes_taken(racks(a=4, b=gpus), manifest) for gpus in (1, 2)] == [[], ["a", "a", "b", "b"]]


@pytest.mark.parametrize(("priority", "taken"), [("0", []), ("5", ["a"])])
def test_it_keeps_away_from_job_sets_of_its_priority(priority, taken):
    other = pod("other", on="a", ns="else", labels={JOBSET + "job-key": "x", JOBSET + "priority": priority})
    assert nodes_taken(racks(a=4), other, jobset("w", replicated("a"), notes=BY_RACK)) == taken


def test_each_exclusive_group_needs_a_domain_with_room_for_its_workers():
    manifest = leader_worker_set("w", 2, replicas=2, notes={LWS + "exclusive-topology": "rack"})
    assert [nodes_taken(racks(a=4, b=gpus), manifest) for gpus in (1, 2)] == [["a"], ["a", "b"]]


def test_each_exclusive_subgroup_needs_a_domain():
    manifest = leader_worker_set("w", 4, notes={LWS + "subgroup-exclusive-topology": "rack"})
    manifest["spec"]["leaderWorkerTemplate"]["subGroupPolicy"] = {"subGroupSize": 2}
    assert [nodes_taken(racks(a=4, b=gpus), manifest) for gpus in (1, 2)] == [[], ["a", "a", "b", "b"]]


@pytest.mark.parametrize(
    ("kind", "field", "own", "of_cluster", "cpus"),
    [
        ("RayService", "rayClusterConfig", {}, {"enableInTreeAutoscaling": True}, 1.5),
        ("RayJob", "rayClusterSpec", {"submissionMode": "SidecarMode"}, {"enableInTreeAutoscaling": True}, 2),
        (
            "RayJob",
            "rayClusterSpec",
            {},
            {"enableInTreeAutoscaling": True, "autoscalerOptions": {"resources": {"limits": {"cpu": "3"}}}},
            4,
        ),
    ],
)
def test_a_ray_head_has_the_containers_that_kuberay_adds(kind, field, own, of_cluster, cpus):
    cluster = {"headGroupSpec": {"template": template(containers=[container(cpu=1)])}} | of_cluster
    manifest = custom("ray.io/v1", kind, "w", {field: cluster} | own)
    assert [nodes_taken(node("n0", cpu=cpu), manifest) for cpu in (cpus - 0.25, cpus)] == [[], ["n0"]]


def under(scheduler, manifest):
    return json.loads(json.dumps(manifest).replace('"gangline"', f'"{scheduler}"'))


ELASTIC = kubeflow("PyTorchJob", "w", "pytorchReplicaSpecs", fields={"elasticPolicy": {"minReplicas": 2}}, Worker=4)


@pytest.mark.parametrize(
    ("manifest", "scheduler", "started"),
    [
        (ELASTIC, "gangline", 2),
        (ELASTIC, "volcano", 0),
        (ray_cluster("w", replicas=4, minReplicas=2), "gangline", 0),
        (ray_cluster("w", replicas=4, minReplicas=2), "kai-scheduler", 3),
    ],
)
def test_an_elastic_job_has_the_minimum_that_its_schedulers_group_would(manifest, scheduler, started):
    done = on([node("n0", gpu=2), under(scheduler, manifest)], "plan", "-o", "json", "--scheduler-name", scheduler)
    assert len(json.loads(done.stdout)["binds"]) == started


def test_a_spark_application_starts_its_driver_if_its_executors_would_fit():
    manifest, other = spark_application("pi", {"instances": 2}), pod("other", gpu=1, on="n0")
    assert [nodes_taken(node("n0", gpu=gpus), other, manifest) for gpus in (2, 3)] == [[], ["n0"]]


def training(nodes=3, labels=None, **spec):
    trainer = {"numNodes": nodes, "resourcesPerNode": {"limits": {GPU: 1}}}
    return train_job("t", {"runtimeRef": {"name": "rt"}, "trainer": trainer} | spec, labels=labels)


TORCH = training_runtime(runtime_job("node", "trainer"), torch={})
AFTER_THE_NODES = [{"name": "node", "status": "Ready"}]
DEEPSPEED = training_runtime(
    runtime_job("node"), runtime_job("launcher", "trainer", dependsOn=AFTER_THE_NODES), mpi={"runLauncherAsNode": True}
)


@pytest.mark.parametrize(
    ("manifests", "first"),
    [
        ([training(), TORCH], 3),
        ([training(), DEEPSPEED], 2),
        (
            [
                training(runtimeRef={"name": "rt", "kind": "TrainingRuntime"}),
                training_runtime(runtime_job("node", "trainer"), ns="default"),
            ],
            3,
        ),
    ],
)
def test_a_train_job_is_planned_by_its_runtime(manifests, first):
    assert [len(nodes_taken(node("n0", gpu=gpus), manifests)) for gpus in (2, 3)] == [0, first]


def test_a_train_jobs_queue_and_patches_hold():
    pods = {"spec": {"template": {"spec": {"nodeSelector": {"rack": "b"}}}}}
    patch = {"trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": [{"name": "node", "template": pods}]}}}}
    manifest = training(2, {KEY + "queue": "q"}, runtimePatches=[patch])
    assert [nodes_taken(racks(a=2, b=4), queue("q", limit=n), TORCH, manifest) for n in (1, 2)] == [[], ["b", "b"]]


def test_a_train_job_without_its_runtime_is_named():
    assert "its ClusterTrainingRuntime rt is not known" in on([node("n0"), training()], "plan").stderr


def test_a_snapshot_keeps_the_runtimes_and_not_their_annotations(tmp_path):
    saved, mine = tmp_path / "saved.json", tmp_path / "mine.json"
    on([node("n0", gpu=3), DEEPSPEED], "snapshot", saved)
    mine.write_text(json.dumps(training()))
    done = gangline("plan", "-f", saved, "--with", mine, "-o", "json")
    assert (len(json.loads(done.stdout)["binds"]), "secret" in saved.read_text()) == (2, False)
    on([node("n0", gpu=3), DEEPSPEED], "snapshot", "--redact", saved)
    assert ('"rt"' in saved.read_text(), gangline("plan", "-f", saved).returncode) == (False, 0)


def suspended(manifest, **status):
    metadata = manifest["metadata"] | {"labels": FOR_KUEUE}
    return manifest | {"metadata": metadata, "spec": manifest["spec"] | {"suspend": True}, "status": status}


JOBS = [job("t", 3, pods=template()), jobset("t", replicated("a", 3)), training()]


@pytest.mark.parametrize("manifest", JOBS)
def test_a_manifest_that_is_suspended_for_kueue_is_planned_as_once_it_is_admitted(manifest):
    done = on([node("n0", gpu=3), TORCH, suspended(manifest)], "explain", "t")
    assert ("would start" in done.stdout, "once Kueue has admitted it" in done.stdout) == (True, True)
    assert "as if Kueue had admitted it" in done.stderr


def test_it_is_planned_in_one_domain_if_kueue_would_require_that():
    pods = template(notes={"kueue.x-k8s.io/podset-required-topology": "rack"})
    manifest = suspended(job("t", 3, pods=pods, notes={KEY + "min-members": "all"}))
    assert [nodes_taken(racks(a=2, b=gpus), manifest) for gpus in (2, 3)] == [[], ["b", "b", "b"]]


@pytest.mark.parametrize("manifest", JOBS)
@pytest.mark.parametrize("name", [[], ["t"]])
def test_explain_tells_of_a_job_that_kueue_holds(manifest, name):
    status = {"conditions": [{"type": "Suspended", "status": "True"}]}
    cluster = [node("n0", gpu=3), TORCH, suspended(manifest, **status)]
    if manifest["kind"] == "TrainJob":
        cluster.append(made_by_train_job(suspended(JOBS[1], **status)))
    assert f"default/t: this {manifest['kind']} is suspended until Kueue" in on(cluster, "explain", *name).stdout
    held = json.loads(on(cluster, "explain", *name, "-o", "json").stdout)["held"]
    assert [(each["gang"], each["localQueue"]) for each in held] == [("default/t", "team")]


def test_a_pod_groups_manifests_are_planned_as_kueue_would_admit_them():
    members = in_kueue_group("g", 2, pods("g", 2, gpu=1, labels=FOR_KUEUE))
    for each in annotated(members, **{"kueue.x-k8s.io/podset-required-topology": "rack"}):
        del each["metadata"]["uid"]
    assert [nodes_taken(racks(a=1, b=gpus), members) for gpus in (1, 2)] == [[], ["b", "b"]]
    assert on([racks(a=2), members], "plan").stderr.count("pod group default/g is planned as if Kueue had") == 1


@pytest.mark.parametrize("name", ["w", "rayservice/w", "rayservice.ray.io/w"])
def test_explain_knows_a_ray_service_that_kueue_holds(name):
    spec = {"rayClusterConfig": ray_cluster("w", replicas=1)["spec"] | {"suspend": True}}
    service = custom("ray.io/v1", "RayService", "w", spec, labels=FOR_KUEUE, status={"observedGeneration": 1})
    assert "this RayService is suspended until Kueue admits it" in on([service], "explain", name).stdout
