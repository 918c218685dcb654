"""The commands as a user runs them, from files."""

import gc
import json
import re
from pathlib import Path

import pytest

from tests.support.builders import gang, node, nodes, pod, pods, queue, stamp
from tests.support.cli import gangline

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "cluster.yaml"


def on(manifests, *arguments):
    done = gangline(*arguments, "-f", "-", "--now", stamp(0), stdin=json.dumps(manifests))
    assert done.returncode == 0, done.stderr
    return done


def test_only_files_that_lack_nodes_are_told_how_to_save_a_cluster():
    saved = on([pod("p")], "snapshot", "-")
    assert "kubectl get nodes" in saved.stderr
    assert gangline("plan", "-f", "-", stdin=saved.stdout).stderr == "warning: the cluster has no nodes\n"


def test_a_plan_as_json():
    cluster = [*nodes(2, gpu=1), pod("dying", gpu=1, on="n1", deleted=30), pod("a", gpu=1), pod("b", gpu=1)]
    plan = json.loads(on(cluster, "plan", "-o", "json").stdout)
    stats, message = plan.pop("stats"), plan["waiting"][0].pop("message")
    assert plan == {
        "binds": [{"pod": "default/a", "node": "n0"}],
        "nominations": [{"pod": "default/b", "node": "n1"}],
        "evictions": [],
        "scaleUps": [],
        "heldNodes": [],
        "volumes": [],
        "claims": [],
        "incomplete": [],
        "waiting": [{"gang": "default/b", "pods": ["default/b"], "reason": "WaitingForRoom", "estimatedStart": None}],
    }
    assert message.startswith("room is held on 1 node")
    assert (stats["shapes"], set(stats)) == (1, {"loadSeconds", "decideSeconds", "shapes"})


def test_the_table_has_a_row_for_each_gang_or_controller():
    cluster = [*nodes(125, gpu=8), *gang("g", 1000, gpu=1), *pods("web", 300, gpu=9, owner=("ReplicaSet", "web"))]
    lines = [re.split(r"\s{2,}", line) for line in on(cluster, "plan").stdout.splitlines()]
    assert lines[1] == ["default/g", "1000", "1000", "n0 (8), n1 (8), n2 (8), n3 (8) and 121 more"]
    assert lines[4][:4] == ["default/web-0 and 299 like it", "300", "2700", "Unschedulable"]
    assert len(lines) == 7


def test_the_readme_shows_what_explain_prints():
    assert gangline("explain", "pretrain", "-f", EXAMPLE).stdout + "```" in (ROOT / "README.md").read_text()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ([], ["a/g-0", "a/g-1", "b/g"]),
        (["g"], ["a/g-0", "a/g-1", "b/g"]),
        (["a/g-1"], ["a/g-1"]),
        (["pod/g-1"], ["a/g-1"]),
        (["g", "-n", "b"], ["b/g"]),
    ],
)
def test_explain_by_name(name, expected):
    cluster = [node("n0", gpu=1), *gang("g", 2, gpu=1, ns="a"), pod("g", ns="b"), pod("theirs", schedulerName="other")]
    rows = json.loads(on(cluster, "explain", *name, "-o", "json").stdout)["pods"]
    assert [(row["pod"], row["feasibleNodes"]) for row in rows] == [(key, ["n0"]) for key in expected]


@pytest.mark.parametrize("name", [["j102"], ["job/j102"], ["j102", "-n", "ml"]])
def test_explain_finds_a_jobs_pods_though_they_are_no_gang(name):
    cluster = [node("n0"), pod("first", ns="ml", owner=("Job", "j102")), pod("j124", ns="ml")]
    assert [row["pod"] for row in json.loads(on(cluster, "explain", *name, "-o", "json").stdout)["pods"]] == [
        "ml/first"
    ]


def test_explain_suggests_a_name_that_begins_with_the_given_one_first():
    done = gangline("explain", "j102", "-f", "-", stdin=json.dumps([node("n0"), pod("j102-0-0"), pod("j124")]))
    assert "did you mean j102-0-0?" in done.stderr


def test_explain_says_when_a_queues_use_is_that_after_the_plan():
    cluster = [node("n0", gpu=8), queue("a", 2, limit=2), pod("second", gpu=2, queue="a", age=1)]
    note = "counted after the next pass's starts and evictions"
    assert note in on([*cluster, pod("first", gpu=2, queue="a", age=99)], "explain", "second").stdout
    assert note not in on([*cluster, pod("first", gpu=2, queue="a", on="n0")], "explain", "second").stdout


def test_explain_of_pods_that_do_not_wait_for_us():
    cluster = [node("n0"), pod("here", on="n0"), pod("theirs", schedulerName="volcano")]
    assert on(cluster, "explain", "here").stdout == "default/here: 1 pod bound, on n0\n"
    assert "waiting for another scheduler, volcano" in on(cluster, "explain", "theirs").stdout
    assert "1 pod waits for volcano" in on(cluster, "plan").stderr
    assert "1 pod would start" in on(cluster, "plan", "--scheduler-name", "volcano", "--scheduler-name", "x").stdout


@pytest.mark.parametrize("command", ["plan", "explain"])
def test_users_text_stays_text(command):
    output = on([node("n0", taints=["\x1b[2J:NoSchedule"]), pod("[red]x[/red]\n")], command).stdout
    assert "[red]x[/red]\\n" in output
    assert "\\x1b[2J" in output
    assert "\x1b" not in output


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (["plan", "-f", "absent.yaml"], "absent.yaml: No such file or directory"),
        (["plan", "-f", ROOT / "LICENSE"], "LICENSE: broken YAML at line"),
        (["plan", "-f", ROOT / "docs"], "the folder holds no .json"),
        (["plan", "-f", EXAMPLE, "--now", "noon"], "--now: 'noon' is not a time"),
        (["plan", "-f", EXAMPLE, "--context", "x"], "not both"),
        (["plan", "--kubeconfig", "absent"], "kubeconfig absent: No such file"),
        (["plan", "--kubeconfig", EXAMPLE], "cannot be used"),
        (["run", "--config", "absent.yaml"], "absent.yaml: No such file or directory"),
        (["run", "--listen", "8080"], "not HOST:PORT"),
        (["explain", "pretrian", "-f", EXAMPLE], "did you mean pretrain?"),
    ],
)
def test_bad_input_gets_one_message_and_exit_2(arguments, problem):
    done = gangline(*arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert problem in done.stderr


@pytest.mark.parametrize(
    ("name", "evicted", "nominated"),
    [
        ("anti-affinity", ["borrower-0", "borrower-1"], ["train-0", "train-1"]),
        ("polite-job", ["borrower-0"], ["next"]),
        ("returning-victim", [], ["reclaimer"]),
    ],
)
def test_the_three_failures_do_not_happen(name, evicted, nominated):
    arguments = ["plan", "-f", ROOT / "examples" / "failures" / f"{name}.yaml", "-o", "json", "--now", stamp(0)]
    plan, settled = (json.loads(gangline(*arguments, *more).stdout) for more in ([], ["--settle"]))

    def names(rows):
        return [row["pod"].removeprefix("default/") for row in rows]

    assert (plan["binds"], names(plan["evictions"]), names(plan["nominations"])) == ([], evicted, nominated)
    assert (names(settled["binds"]), names(settled["evictions"]), settled["nominations"]) == (nominated, evicted, [])


def test_settling_brings_back_the_victims_that_have_a_controller():
    cluster = [node("n0", gpu=2), pod("bare", gpu=1, on="n0"), pod("owned", gpu=1, on="n0", owner=("Job", "j"))]
    plan = json.loads(on([*cluster, pod("p", gpu=2, priority=9)], "plan", "--settle", "-o", "json").stdout)
    assert sorted(eviction["pod"] for eviction in plan["evictions"]) == ["default/bare", "default/owned"]
    assert (plan["binds"], plan["waiting"][0]["pods"]) == ([{"pod": "default/p", "node": "n0"}], ["default/owned"])


def test_the_queue_tree_with_its_bars_and_faults():
    queues = [queue("lab", 8), queue("team", 4, parent="lab"), queue("rest", 8, 12), queue("lost", parent="nowhere")]
    cluster = [
        node("n0", gpu=16),
        *queues,
        *pods("a", 6, gpu=1, on="n0", queue="team"),
        *pods("b", 4, gpu=1, queue="rest"),
    ]
    assert [line.split() for line in on(cluster, "queues").stdout.splitlines()[1:5]] == [
        ["lab", "nvidia.com/gpu", "6", "8", "6", "6", "-", "██████··········"],
        ["team", "nvidia.com/gpu", "6", "4", "6", "6", "-", "████▒▒··········"],
        ["rest", "nvidia.com/gpu", "0", "8", "4", "4", "12", "────············"],
        ["lost", "!", "out", "of", "service"],
    ]
    rows = {row["name"]: row for row in json.loads(on(cluster, "queues", "-o", "json").stdout)["queues"]}
    assert (rows["team"]["parent"], rows["team"]["fairShare"]["nvidia.com/gpu"]) == ("lab", "6")
    assert rows["lost"]["problems"] == ["queue lost has the parent nowhere, which does not exist"]
    assert rows["lost"]["problems"][0] in on(cluster, "plan").stderr


def test_explain_says_why_nothing_is_evicted():
    output = gangline("explain", "polite", "-f", ROOT / "examples" / "failures" / "polite-job.yaml").stdout
    assert "1 pod stays, since a member of this gang has preemptionPolicy: Never" in output


@pytest.mark.parametrize("command", [["run"], ["sandbox"], ["simulate", "absent.swf"]])
def test_a_command_that_runs_for_long_collects_garbage(command):
    gc.disable()  # as `main` does
    try:
        assert (gangline(*command, "--config", "absent.yaml").returncode, gc.isenabled()) == (2, True)
    finally:
        gc.enable()
