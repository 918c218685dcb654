"""`gangline jobs` and `gangline nodes`."""

import json

import pytest

from tests.support.builders import GPU, MODEL, flatten, gang, node, pod, queue, reservation, stamp
from tests.support.cli import gangline

HOUR = {"max-runtime": "1h"}
CLUSTER = [
    node("h2", gpu=8, **{MODEL: "H100"}),
    node("h10", gpu=8, cordoned=True, **{MODEL: "H100"}),
    node("l1", gpu=4, **{MODEL: "L4"}),
    queue("research"),
    queue("vision", quota=8, parent="research"),
    queue("speech", quota=4),
    gang("train", 2, gpu=4, on="h2", age=600, queue="vision", notes=HOUR | {"user": "ada"}),
    pod("serve", gpu=3, on="l1", ns="prod", queue="speech", owner=("ReplicaSet", "serve")),
    pod("foreign", gpu=1, on="l1", ns="prod", schedulerName="default-scheduler"),
    pod("daemon", cpu=1, on="l1", ns="kube-system", schedulerName="default-scheduler"),
    pod("second", gpu=8, age=50, queue="vision", notes=HOUR),
    pod("first", gpu=8, age=90, queue="vision", notes=HOUR),
    gang("short", 1, minimum=2, gpu=1, queue="speech"),
]


def run(command, *flags, cluster=CLUSTER):
    done = gangline(command, "-f", "-", "--now", stamp(0), *flags, stdin=json.dumps(flatten(*cluster)))
    assert done.returncode == 0, done.stderr
    return done


def rows(command, *flags, **options):
    return json.loads(run(command, "-o", "json", *flags, **options).stdout)[command]


def test_jobs_lists_the_line_of_each_queue_and_then_who_runs():
    keys = "gang", "queue", "user", "state", "gpus", "model", "position", "expectedStart", "reason"
    assert [[row[key] for key in keys] for row in rows("jobs")] == [
        ["default/short", "speech", "default", "Waiting", 1, None, 1, None, "WaitingForMembers"],
        ["default/first", "vision", "default", "Waiting", 8, "H100", 1, stamp(3000), "Unschedulable"],
        ["default/second", "vision", "default", "Waiting", 8, "H100", 2, stamp(6600), "Unschedulable"],
        ["prod/serve", "speech", "prod", "Running", 3, "L4", None, None, None],
        ["default/train", "vision", "ada", "Running", 8, "H100", None, None, None],
    ]


@pytest.mark.parametrize(
    ("flags", "gangs", "nodes"),
    [
        (["-n", "prod"], "serve", "l1"),
        (["--user", "ada"], "train", "h2"),
        (["--queue", "research"], "first second train", "h2"),
        (["--model", "L4"], "short serve", "l1"),
        (["--model", "H100", "--queue", "speech"], "short", ""),
    ],
)
def test_filters(flags, gangs, nodes):
    assert [row["gang"].partition("/")[2] for row in rows("jobs", *flags)] == gangs.split()
    assert [row["name"] for row in rows("nodes", *flags)] == nodes.split()


def test_a_misspelt_queue_or_model_is_named_with_the_nearest():
    done = run("jobs", "--queue", "visoin", "--model", "h100")
    assert done.stdout == "No job matches.\n"
    assert "did you mean vision?" in done.stderr
    assert "did you mean H100?" in done.stderr


def test_the_table_of_jobs():
    assert run("jobs", "--queue", "vision").stdout.splitlines() == [
        "JOB             QUEUE   USER     STATE    GPUS  MODEL  FOR    PLACE  STARTS    NODES OR REASON",
        "default/first   vision  default  Waiting  8     H100   1m30s  1      in 50m    Unschedulable",
        "default/second  vision  default  Waiting  8     H100   50s    2      in 1h50m  Unschedulable",
        "default/train   vision  ada      Running  8     H100   10m    -      -         h2",
    ]


def test_a_cordoned_nodes_gpus_are_not_summed_as_free():
    assert run("nodes").stdout.splitlines() == [
        "NODE  STATE     MODEL  GPUS  FREE  JOBS",
        "h2    Ready     H100   8     0     default/train",
        "h10   Cordoned  H100   8     8",
        "l1    Ready     L4     4     0     prod/serve, prod/foreign",
        "",
        "H100: 0 of 16 GPUs free; 0 nodes are wholly free",
        "L4: 0 of 4 GPUs free; 0 nodes are wholly free",
    ]


def test_a_gang_whose_minimum_runs_has_no_place_in_line_for_its_elastic_pods():
    (row,) = rows("jobs", cluster=[node("n", gpu=2), gang("g", 3, minimum=2, gpu=1, on=["n", "n", None])])
    assert [row[key] for key in ("state", "gpus", "position", "runningPods", "waitingPods")] == [
        "Running",
        2,
        None,
        2,
        1,
    ]


def test_a_time_slice_counts_as_its_part_of_a_card():
    (row,) = rows("jobs", cluster=[node("n", gpu=4, **{GPU + ".replicas": "4"}), pod("p", gpu=1, on="n")])
    assert row["gpus"] == 0.25


def test_a_users_name_cannot_move_the_cursor():
    assert "\\x1b[2J" in run("jobs", cluster=[node("n", gpu=1), pod("p", notes={"user": "a\x1b[2J"})]).stdout


def test_nodes_in_a_reservation_that_has_begun_are_not_summed_as_free():
    cluster = [node(name, gpu=8, rack=name) for name in "abc"]
    cluster += queue("launch"), reservation("down", -60, 60, nodeSelector={"rack": "a"})
    cluster += (
        reservation(rack, start, 600, nodeSelector={"rack": rack}, queues=["launch"])
        for rack, start in (("b", -60), ("c", 60))
    )
    lines = run("nodes", cluster=cluster).stdout.splitlines()
    assert [line.split()[1] for line in lines[1:4]] == ["Maintenance", "Reserved", "Ready"]
    assert lines[-1] == "8 of 24 GPUs free; 1 node is wholly free"
