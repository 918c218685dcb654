"""Manifests that have no pods yet, the table in the settings, `convert`, and groups with no pods."""

import json
import re
from pathlib import Path

import pytest
import yaml

from tests.support.builders import GPU, KEY, flatten, node, pod, pods, stamp
from tests.support.cli import gangline
from tests.support.operators import (
    custom,
    job,
    job_pods,
    jobset,
    kai_queue,
    kubeflow,
    leader_worker_set,
    ray_cluster,
    replicated,
    spark_application,
    template,
    volcano_group,
    volcano_queue,
)
from tests.support.storage import DRIVER, storage_class


def on(manifests, *arguments):
    return gangline(*arguments, "-f", "-", stdin=yaml.safe_dump_all(flatten(*manifests)))


def planned(*manifests, flags=()):
    done = on(manifests, "plan", "-o", "json", *flags)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def apps(kind, replicas=3, pods=None, **spec):
    return custom("apps/v1", kind, "w", {"replicas": replicas, "template": pods or template()} | spec)


RAY_JOB = custom("ray.io/v1", "RayJob", "w", {"rayClusterSpec": ray_cluster("w", replicas=3)["spec"]})
VOLCANO_JOB = custom("batch.volcano.sh/v1alpha1", "Job", "w", {"tasks": [{"replicas": 3, "template": template()}]})


@pytest.mark.parametrize(
    ("manifest", "with_two_gpus", "with_three"),
    [
        (job("w", 5, 3, pods=template()), 2, 3),
        (job("w", 3, pods=template(notes={KEY + "min-members": "all"})), 0, 3),
        (apps("Deployment"), 2, 3),
        (apps("Deployment", pods=template(notes={KEY + "min-members": "3"})), 0, 3),
        (apps("StatefulSet"), 2, 3),
        (kubeflow("PyTorchJob", "w", "pytorchReplicaSpecs", Master=None, Worker=2), 0, 3),
        (
            kubeflow(
                "MPIJob",
                "w",
                "mpiReplicaSpecs",
                "v2beta1",
                {"launcherCreationPolicy": "WaitForWorkersReady"},
                Launcher=1,
                Worker=2,
            ),
            0,
            2,
        ),
        (jobset("w", replicated("a"), replicated("b", 2)), 0, 3),
        (leader_worker_set("w", 3, replicas=2), 0, 3),
        (ray_cluster("w", replicas=3), 0, 4),
        (RAY_JOB, 0, 4),
        (VOLCANO_JOB, 0, 3),
    ],
)
def test_a_manifest_is_planned_as_its_pods_would_be(manifest, with_two_gpus, with_three):
    assert [len(planned(node("n0", gpu=gpus), manifest)["binds"]) for gpus in (2, 3)] == [with_two_gpus, with_three]


def test_it_gets_the_servers_defaults_and_says_whom_it_would_evict():
    limits_only = template(
        priorityClassName="high", volumes=[{"name": "tmp", "ephemeral": {"volumeClaimTemplate": {"spec": {}}}}]
    )
    del limits_only["spec"]["containers"][0]["resources"]["requests"]
    usual = storage_class("usual", DRIVER)
    usual["metadata"]["annotations"] = {"storageclass.kubernetes.io/is-default-class": "true"}
    classes = [usual, {"kind": "PriorityClass", "metadata": {"name": "high"}, "value": 9}]
    plan = planned(node("n0", gpu=1), classes, pod("low", gpu=1, on="n0"), job("mine", pods=limits_only))
    assert [(e["pod"], e["for"]) for e in plan["evictions"]] == [("default/low", "default/mine-0")]


def test_what_has_pods_has_ended_or_is_suspended_is_not_expanded():
    suspended = job("c", pods=template())
    suspended["spec"]["suspend"] = True
    manifests = [job("a", 3, pods=template()), job_pods("a", 1), job("b", pods=template(), succeeded=1), suspended]
    done = on([node("n0", gpu=8), *manifests], "plan", "-o", "json")
    assert [bind["pod"] for bind in json.loads(done.stdout)["binds"]] == ["default/a-0"]
    assert "Job default/c is suspended" in done.stderr


@pytest.mark.parametrize(
    ("manifest", "problem"),
    [
        (apps("Deployment", 2 * 10**9), "Deployment default/w: it has 2,000,000,000 pods, and at most 100,000"),
        (leader_worker_set("w", 2, replicas=2 * 10**9), "it has 4,000,000,000 pods"),
        (jobset("w", replicated("a", "many")), "JobSet default/w: 'many' is not a whole number"),
        (job("w", pods=template(overhead={"memory": "512GB"})), "Job default/w: overhead, memory: '512GB'"),
        (jobset("w", replicated("a", dependsOn=[{"name": "a", "status": "Ready"}])), "its parts wait for each other"),
    ],
)
def test_a_manifest_that_cannot_be_expanded_gets_one_message(manifest, problem):
    done = on([manifest], "plan")
    assert (done.returncode, done.stderr.startswith("error: standard input: "), problem in done.stderr) == (
        2,
        True,
        True,
    )


DOCS = (Path(__file__).parents[2] / "docs/reference/workload-rows.md").read_text()
ROW = DOCS.partition("```yaml\n")[2].partition("    labels:")[0]
ROWS_LABELS = "    labels: {dask.org/cluster-name: name, dask.org/component: role}"


def dask_cluster():
    spec = {"scheduler": template(0), "worker": {"replicas": 2} | template()}
    return custom("kubernetes.dask.org/v1", "DaskCluster", "pi", spec)


def test_the_settings_can_add_a_row(tmp_path):
    (tmp_path / "settings").write_text(ROW + ROWS_LABELS)
    flags = ["--config", tmp_path / "settings"]
    assert [len(planned(node("n0", gpu=gpus), dask_cluster(), flags=flags)["binds"]) for gpus in (1, 2)] == [0, 3]


@pytest.mark.parametrize("labels", ["", ROWS_LABELS])
def test_a_row_that_does_not_label_a_manifests_pods_is_warned_of(tmp_path, labels):
    (tmp_path / "settings").write_text(ROW + labels)
    owner = dask_cluster()
    del owner["metadata"]["uid"]
    done = on([node("n0"), owner], "plan", "--config", tmp_path / "settings")
    assert "default/pi" in done.stdout
    assert ("its row's `labels` must match its `pods`" in done.stderr) == (not labels)


def test_explain_says_so_of_a_job_that_has_no_pods_just_now():
    started = job("j") | {"status": {"failed": 1}}
    done = on([node("n0"), started], "explain", "job/j")
    assert (done.returncode, "Job default/j has no pods just now" in done.stderr) == (2, True)


@pytest.mark.parametrize("text", ["__import__('os')", "labels.get('a')", "2 ** 99999", "[x for x in labels]", "a +"])
def test_an_expression_can_do_nothing_but_read(tmp_path, text):
    (tmp_path / "settings").write_text(json.dumps({"workloads": [{"name": "Mine", "pods": ["a"], "owner": text}]}))
    done = on([node("n0")], "plan", "--config", tmp_path / "settings")
    assert (done.returncode, "workloads, Mine:" in done.stderr, "is not an expression" in done.stderr) == (
        2,
        True,
        True,
    )


THEIR_QUEUES = [
    volcano_queue("a", weight=3, deserved={GPU: "4"}, guarantee={"resource": {GPU: "1"}}, dequeueStrategy="fifo"),
    kai_queue("b", 2.5, 6, reclaimMinRuntime="90s"),
    custom("scheduling.x-k8s.io/v1alpha1", "ElasticQuota", "q", {"min": {GPU: "2"}}, ns="c"),
]


def test_convert_prints_queues_that_give_the_same_shares_and_names_what_is_lost():
    done = on(THEIR_QUEUES, "convert")
    converted = list(yaml.safe_load_all(done.stdout))
    assert {each["metadata"]["name"]: each["spec"] for each in converted} == {
        "a": {"quota": {GPU: "4"}, "reserve": {GPU: "1"}, "weight": 3},
        "b": {"quota": {GPU: "2"}, "limit": {GPU: "6"}, "minRuntime": "90s"},
        "c": {"quota": {GPU: "2"}},
    }
    for loss in ("dequeueStrategy", "a part of a GPU", "the sum of every min"):
        assert f"# does not carry over: {loss}" in done.stdout
    work = [
        node("n0", gpu=16),
        *pods("a", 20, gpu=1, queue="a", labels={"volcano.sh/preemptable": "true"}),
        *pods("b", 20, gpu=1, labels={"kai.scheduler/queue": "b"}),
        *pods("c", 20, gpu=1, ns="c"),
    ]
    for text in (done.stdout, done.stderr):
        assert f"run: kubectl label namespace c {KEY}queue=c\n" in text
    labelled = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "c", "labels": {KEY + "queue": "c"}}}
    assert planned(work, THEIR_QUEUES)["binds"] == planned(work, converted, labelled)["binds"]
    assert json.loads(on(THEIR_QUEUES, "convert", "-o", "json").stdout)["items"] == converted


def test_explain_lists_groups_with_no_pods():
    cluster = [node("n0"), volcano_group("empty", 4)]
    text = on(cluster, "explain").stdout
    assert "default/empty: a Volcano PodGroup with no pods, and a minimum of 4; its controller makes none until" in text
    assert [g["gang"] for g in json.loads(on(cluster, "explain", "empty", "-o", "json").stdout)["emptyGroups"]] == [
        "default/empty"
    ]


def plain_job(**fields):
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": "w"},
        "spec": {"template": template()},
    } | fields


def test_a_job_may_have_a_generated_name_or_that_of_a_running_deployment():
    served = pod("w-abc-x1", on="n0", labels={"pod-template-hash": "abc"}, owner=("ReplicaSet", "w-abc"))
    plan = planned(node("n0", gpu=2), served, plain_job(), plain_job(metadata={"generateName": "run-"}))
    assert sorted(bind["pod"].split("-")[0] for bind in plan["binds"]) == ["default/run", "default/w"]


@pytest.mark.parametrize(
    ("manifests", "words"),
    [
        ([plain_job(status={"active": 1})], "has a status"),
        ([plain_job(), pod("w-x", on="n0", labels={"batch.kubernetes.io/job-name": "w"})], "has pods already"),
        ([kubeflow("PyTorchJob", "t", "replicaSpecs", Worker=2)], "has no pod template"),
    ],
)
def test_a_manifest_that_gets_no_pods_is_named(manifests, words):
    done = on([node("n0", gpu=2), *manifests], "plan")
    assert (done.returncode, words in done.stderr) == (0, True), done.stderr


def test_a_snapshot_never_replaces_its_own_input(tmp_path):
    saved = tmp_path / "cluster.json"
    saved.write_text(json.dumps(node("n0")))
    done = gangline("snapshot", saved, "-f", saved)
    assert (done.returncode, json.loads(saved.read_text())) == (2, node("n0"))


def test_like_pods_with_a_generated_name_are_each_a_pod(tmp_path):
    member = pod("", gpu=1)
    member["metadata"] = {"generateName": "member-"}
    assert len(planned(node("n0", gpu=8), member, member, member)["binds"]) == 3
    saved, more = tmp_path / "saved.json", tmp_path / "more.json"
    more.write_text(json.dumps(member))
    assert on([node("n0", gpu=8)], "snapshot", saved, "-f", more).returncode == 0
    assert len(json.loads(gangline("plan", "-f", saved, "--with", more, "-o", "json").stdout)["binds"]) == 2


def proposed(tmp_path, manifest, cluster, *arguments):
    (tmp_path / "mine.json").write_text(json.dumps(manifest))
    done = on(cluster, *arguments, "--with", tmp_path / "mine.json", "--now", stamp(0))
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(("gpus", "heading"), [(1, "WAITS"), (60, "STARTS")])
def test_a_table_that_is_cut_short_keeps_the_job_that_was_asked_about(tmp_path, gpus, heading):
    backlog = [pod(f"p{index}", gpu=1) for index in range(50)]
    lines = proposed(tmp_path, plain_job(), [node("n0", gpu=gpus), *backlog], "plan").splitlines()
    at = next(at for at, line in enumerate(lines) if line.startswith(heading))
    assert lines[at + 1].startswith("default/w-0 ")
    assert lines[at + 41].startswith("... and ")


@pytest.mark.parametrize("command", ["plan", "diff"])
def test_a_table_that_is_cut_short_keeps_that_jobs_victims(tmp_path, command):
    running = [pod(f"low{index}", gpu=1, on="n0") for index in range(51)]
    ahead = [pod(f"p{index}", gpu=1, priority=9) for index in range(50)]
    mine = plain_job(spec={"template": template(priority=5)})
    text = proposed(tmp_path, mine, [node("n0", gpu=51), *running, *ahead], command)
    assert re.search(r"EVICTED .*\n.* Preempted +default/w-0 ", text)


def test_a_first_stage_that_starts_shows_the_gpus_that_are_held_for_the_rest(tmp_path):
    text = proposed(tmp_path, spark_application("etl", {"instances": 3}), [node("n0", gpu=4)], "plan", "--settle")
    assert "n0; 3 GPUs held for pods that are yet to be created" in text
