"""`history`, `usage`, and `simulate` on a history."""

import csv
import io
import json

import pytest
import yaml

from gangline.history import queries
from tests.support.builders import MODEL, gang, node, pod, queue
from tests.support.cli import gangline
from tests.support.recording import HOUR, ended, reclaimed

DAY = "--since=2026-06-01", "--until=2026-06-01T18:00Z"


@pytest.fixture
def ask(history):
    """From noon: `small` runs an hour, gives way to `big` for two, and runs two more. `notebook` fails after one."""
    first, big = gang("small", 2, gpu=4, on="h", age=0, queue="a"), pod("big", gpu=8, on="h", age=-HOUR, queue="b")
    second = gang("small", 2, gpu=4, on="h", age=-HOUR, queue="a", part="again")
    notebook = pod("notebook", gpu=1, on="l", age=0, ns="ml", queue="a", notes={"user": "=1+1;@x\x1b"})
    for each in second:
        each["status"]["startTime"] = "2026-06-01T15:00:00Z"
    history.put(queue("a"), queue("b"), first, notebook).tick().at(HOUR).put(ended(notebook, HOUR - 1, "Failed"))
    history.put([reclaimed(each, HOUR, "default/big") for each in first]).remove(first).put(big).tick()
    history.at(3 * HOUR).put(ended(big, 3 * HOUR), second).tick()
    history.at(6 * HOUR).put([ended(each, 5 * HOUR) for each in second]).tick()
    return lambda *arguments: gangline(*arguments, "--database", history.place)


def test_history_says_how_each_run_ended_and_for_whom(ask):
    done = ask("history", "--since=2026-06-01T12:00Z", DAY[1], "-n", "default")
    assert [" ".join(line.split()) for line in done.stdout.splitlines()] == [
        "JOB QUEUE USER GPUS MODEL WAITED RAN ENDED OUTCOME",
        "default/small a default 8 H100 2h 2h 2026-06-01T17:00:00Z Completed",
        "default/big b default 8 H100 0s 2h 2026-06-01T15:00:00Z Completed",
        "default/small a default 8 H100 0s 1h 2026-06-01T13:00:00Z Reclaimed for default/big",
    ]
    assert done.stderr == ""


def test_each_filter_narrows_the_runs(ask, monkeypatch):
    def names(*flags):
        return [
            run["gang"].partition("/")[2] for run in json.loads(ask("history", "-o", "json", *flags).stdout)["runs"]
        ]

    monkeypatch.setattr(queries, "_RUNS_PER_PAGE", 3)
    assert names() == ["small", "big", "small", "notebook"]
    assert names("--outcome=evicted") == names("default/sma", "--limit=1") == ["small"]
    assert names("--model=L4") == names("--outcome=Failed") == names("--user==1+1;@x\x1b") == ["notebook"]
    assert names("--queue=b") == names("--since=2026-06-01T14:00Z", "--until=2026-06-01T17:00Z") == ["big"]
    assert names("%") == names("' OR 1=1 --") == names("--model=H1") == []


def test_usage_sums_by_any_column_and_names_what_it_lacks(ask):
    done = ask("usage", *DAY, "--by=queue,model", "-o", "json")
    assert json.loads(done.stdout)["usage"] == [
        {"queue": "a", "model": "H100", "gpuHours": 24},
        {"queue": "b", "model": "H100", "gpuHours": 16},
        {"queue": "a", "model": "L4", "gpuHours": 1},
    ]
    assert json.loads(done.stdout)["gaps"] == [{"since": "2026-06-01T00:00:00Z", "until": "2026-06-01T12:00:00Z"}]
    assert "nothing was recorded for 12h of this period" in done.stderr
    assert ask("usage", *DAY).stdout.endswith("41.00 GPU-hours from 2026-06-01T00:00:00Z to 2026-06-01T18:00:00Z\n")


def test_a_spreadsheet_gets_times_as_times_and_no_formula(ask):
    [run], [use] = (
        csv.DictReader(io.StringIO(ask(command, "--model=L4", "-o", "csv").stdout)) for command in ("history", "usage")
    )
    assert run["user"] == use["user"] == "'=1+1;'@x\\x1b"
    assert (run["ended"], run["runSeconds"], use["gpuHours"]) == ("2026-06-01 12:59:59", "3599", "1")
    assert "\x1b" not in ask("history").stdout + ask("usage").stdout


def test_a_replay_has_each_job_once_under_the_quotas_that_it_is_given(ask, history, tmp_path):
    def replay(quota_of_b):
        nodes = node("h", gpu=8, **{MODEL: "H100"}), node("l", gpu=1, **{MODEL: "L4"})
        quotas = queue("a", 9 - quota_of_b), queue("b", quota_of_b)
        (tmp_path / "cluster.yaml").write_text(yaml.safe_dump_all([*nodes, *quotas]))
        flags = "-f", tmp_path / "cluster.yaml", "--grace=0", "--jobs", tmp_path / "jobs.csv"
        done = gangline("simulate", history.place, *DAY, *flags)
        assert done.returncode == 0, done.stderr
        rows = csv.DictReader(io.StringIO((tmp_path / "jobs.csv").read_text()))
        return {row["job"]: (float(row["wait"]) / HOUR, row["evictions"]) for row in rows if row["gpus"] == "8"}

    assert replay(8) == {"default/small": (3, "1"), "default/big": (0, "0")}
    assert replay(0) == {"default/small": (0, "0"), "default/big": (1, "0")}


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["history", "--since=yesterday"], "'yesterday' is not a time"),
        (["history", "--since=1d", "--until=2d"], "is not before"),
        (["history", "--outcome=lost"], "'lost' is not an outcome"),
        (["usage", "--by=rack"], "cannot sum by 'rack'"),
        (["simulate", "examples/simulate/trace.csv", "--since=1d"], "this is a trace"),
    ],
)
def test_a_wrong_flag_is_named(arguments, named):
    done = gangline(*arguments)
    assert (done.returncode, named in done.stderr) == (2, True), done.stderr
