"""What the commands say of GPU models."""

import json
from pathlib import Path

import pytest

from tests.support.builders import GPU, MODEL, flatten, node, pod, queue, stamp
from tests.support.cli import gangline

EXAMPLES = Path(__file__).parents[2] / "examples" / "models"
H100, L4 = f"{GPU}@H100", f"{GPU}@L4"
NODES = [node("h", gpu=8, **{MODEL: "H100"}), node("l", gpu=8, **{MODEL: "L4"})]
FULL_OF_H100S = [*NODES, pod("r", gpu=8, on="h", queue="a"), pod("p", gpu=2, queue="a", nodeSelector={MODEL: "H100"})]


@pytest.fixture
def write(tmp_path):
    def write(name, *manifests):
        (path := tmp_path / name).write_text(json.dumps({"kind": "List", "items": flatten(*manifests)}))
        return path

    return write


def as_json(*arguments):
    done = gangline(*arguments, "-o", "json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("quota", [8, {H100: 8}])
def test_queues_gives_use_and_idle_gpus_by_model_whatever_the_quotas_name(write, quota):
    path = write("c.json", FULL_OF_H100S, queue("a", quota))
    found, table = as_json("queues", "-f", path), gangline("queues", "-f", path).stdout
    assert (found["queues"][0]["use"][H100], found["capacity"][H100]) == ("8", "8")
    assert {r: (each["idle"], each["waitingPods"]) for r, each in found["idleGpus"].items()} == {
        GPU: (8, 1),
        H100: (0, 1),
        L4: (8, 0),
    }
    assert f"{H100}: none idle\n{L4}: 8 idle, and no pod waits for one\n" in table
    assert f"{H100}  8 " in table


def test_explain_names_the_limit_of_one_model_and_the_quota_on_another(write):
    work = pod("r", gpu=8, on="l", queue="b"), pod("p", gpu=4, queue="a")
    path = write("c.json", NODES, queue("a", {L4: 8}, limit={H100: 0}), queue("b", {L4: 8}), *work)
    said = gangline("explain", "p", "-f", path, "--now", stamp(0)).stdout
    assert f"On other GPUs it needs 4 {H100}, and queue a has 0 left of its limit of 0" in said
    assert f"it uses 8 {L4} (quota 8" in said


def test_diff_shows_the_shares_of_a_model_that_move(write):
    queues = queue("a", {H100: 8}), queue("b", {H100: 0})
    cluster = write("c.json", FULL_OF_H100S, *queues, pod("q", gpu=8, queue="b", nodeSelector={MODEL: "H100"}))
    change = write("change.json", queue("a", {H100: 0}), queue("b", {H100: 8}))
    found = as_json("diff", "-f", cluster, "--with", change, "--now", stamp(0))
    assert [(each["queue"], each["resource"], each["after"]) for each in found["shares"]] == [
        ("a", H100, "0"),
        ("b", H100, "8"),
    ]
    assert [each["pod"] for each in found["evicted"]] == ["default/r"]


def test_the_example_puts_each_job_on_a_model_of_its_quota():
    found = as_json("plan", "-f", EXAMPLES / "cluster.yaml", "-f", EXAMPLES / "jobs.yaml")
    models = {(each["pod"].split("/")[1].split("-")[0], each["node"].split("-")[0]) for each in found["binds"]}
    assert {("llm", "h100"), ("detector", "a100"), ("reranker", "l4")} <= models
    assert len(models) == 5
    assert [each["reason"] for each in found["waiting"]] == ["OverLimit"]


SACCT = "JobID|Submit|Start|End|AllocTRES{}\n" + "".join(
    f"{job}|2026-06-01T12:00:00|2026-06-01T12:00:00|2026-06-01T13:00:00|gres/gpu=8,gres/gpu:h100=8,node=1{{}}\n"
    for job in "12"
)
CSV = "job,submit,runtime,gpus,GPU model\n1,0,1h,8,H100\n2,0,1h,8,h100\n"


@pytest.mark.parametrize(
    ("trace", "longest"),
    [(CSV, 3600), (SACCT.format("", "", ""), 3600), (SACCT.format("|ReqTRES", *["|gres/gpu=8"] * 2), 0)],
)
def test_a_replay_keeps_jobs_on_the_model_that_they_asked_for(write, trace, longest):
    done = gangline("simulate", "-", "-f", write("c.json", NODES), "-o", "json", stdin=trace)
    assert json.loads(done.stdout)["runs"][0]["overall"]["waitSeconds"]["longest"] == longest


def test_more_nodes_and_other_queues_are_replayed_side_by_side(write):
    more = write("more.json", node("h2", gpu=8, **{MODEL: "H100"}))
    limited = write("limited.json", node("h2", gpu=8, **{MODEL: "H100"}), queue("default", limit={H100: 8}))
    flags = "simulate", "-", "-f", write("c.json", NODES), "--versus", more, "--versus", limited
    runs = json.loads(gangline(*flags, "-o", "json", stdin=CSV).stdout)["runs"]
    assert [(run["config"], run["gpus"], run["overall"]["waitSeconds"]["weighted"]) for run in runs] == [
        ("defaults", 16, 1800),
        ("more.json", 24, 0),
        ("limited.json", 24, 1800),
    ]
    assert "the mean wait is 30.0m with defaults, 0s with more.json" in gangline(*flags, stdin=CSV).stdout


def test_pools_are_compared_by_size_and_have_no_models(write):
    done = gangline("simulate", "-", "--gpus", 8, "--gpus", 16, "-o", "json", stdin=CSV)
    assert [(run["config"], run["spanSeconds"]) for run in json.loads(done.stdout)["runs"]] == [
        ("8 GPUs", 7200),
        ("16 GPUs", 3600),
    ]
    assert done.stderr.count("the trace's GPU models are left aside") == 1
    refused = gangline("simulate", "-", "--gpus", 8, "-f", write("q.json", queue("a", {H100: 8})), stdin=CSV)
    assert (refused.returncode, "give nodes too" in refused.stderr) == (2, True)


def test_the_sandbox_refuses_a_bad_node_before_it_starts_anything(write):
    done = gangline("sandbox", "-f", write("c.json", node("n", gpu="eight")))
    assert (done.returncode, "Node n: " in done.stderr, "Starting" in done.stderr) == (2, True, False)
