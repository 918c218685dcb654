"""`gangline simulate` as a user runs it."""

import csv
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.builders import node
from tests.support.cli import gangline

EXAMPLES = Path(__file__).parents[2] / "examples" / "simulate"
SWF = "; MaxProcs: 4\n17 100 0 60 4 -1 -1 4 60\n18 110 50 30 2 -1 -1 2 60\n19 120 0 -1 1 -1 -1 1 60\n"
HOSTILE = 'job,submit,runtime,gpus,queue\n=1+1,0,5,1,"<script>$\\x$\x1b[2J"\n@b,0,5,1,-q\n'


@pytest.fixture
def trace(tmp_path):
    (tmp_path / "log.swf").write_text(SWF)
    return tmp_path / "log.swf"


def simulate(*arguments, **options):
    done = gangline("simulate", *arguments, **options)
    assert done.returncode == 0, done.stderr
    return done


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_the_tables_the_progress_and_a_row_for_each_job(trace):
    done = simulate(trace, "--jobs", trace.with_name("jobs.csv"))
    assert done.stdout.startswith(
        "2 jobs, 4 GPUs in one pool\nweighted by GPU-hours, the mean wait is 10s\nskipped 1 row: no runtime (line 4)\n"
    )
    assert re.search(r"utilisation +83.3%.*longest wait +50s.*\n3-4 +1 ", done.stdout, re.S)
    assert done.stderr.startswith("replayed under defaults: 2 of 2 jobs in ")
    assert [[row[key] for key in ("job", "submit", "start", "end")] for row in rows(trace.with_name("jobs.csv"))] == [
        ["17", "100", "100", "160"],
        ["18", "110", "160", "190"],
    ]


def test_the_headline_groups_its_digits_as_the_tables_do(trace):
    assert simulate(trace, "--gpus", 4096).stdout.startswith("2 jobs, 4,096 GPUs in one pool\n")


def test_the_example_compares_two_configs(tmp_path):
    configs = "--config", EXAMPLES / "defaults.yaml", "--config", EXAMPLES / "no-evictions.yaml"
    outputs = "-o", "json", "--report", tmp_path / "report.html"
    study = json.loads(simulate(EXAMPLES / "trace.csv", "-f", EXAMPLES / "cluster.yaml", *configs, *outputs).stdout)
    assert (study["gpus"], study["nodes"]) == (64, 8)
    assert [(run["config"], run["overall"]["jobs"], run["overall"]["evictions"] > 0) for run in study["runs"]] == [
        ("defaults.yaml", 399, True),
        ("no-evictions.yaml", 399, False),
    ]
    page = (tmp_path / "report.html").read_text()
    assert re.findall(r'(?:src|href)="(.{5})', page) == ["data:"] * (1 + 2 * 3 + 2)
    assert "quota 24" in page


def test_the_example_trace_is_what_its_script_makes():
    made = subprocess.run([sys.executable, EXAMPLES / "generate.py"], capture_output=True, text=True, check=True)
    assert made.stdout == (EXAMPLES / "trace.csv").read_text()


def test_names_stay_text_everywhere(tmp_path):
    done = simulate("-", "--gpus", 1, "--jobs", tmp_path / "j.csv", "--report", tmp_path / "r.html", stdin=HOSTILE)
    assert "\x1b" not in done.stdout
    assert [(row["job"], row["queue"][:3]) for row in rows(tmp_path / "j.csv")] == [("'=1+1", "<sc"), ("'@b", "'-q")]
    page = (tmp_path / "r.html").read_text()
    assert "&lt;script&gt;" in page
    assert "<script" not in page


def test_with_no_header_the_size_is_the_most_that_was_in_use():
    done = simulate("-", stdin=SWF.partition("\n")[2])
    assert "4 GPUs in one pool" in done.stdout
    assert "warning: the machine's size is taken from" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ("missing.swf", "missing.swf: No such file"),
        ("log.swf --jobs log.swf", "reads or writes that file already"),
        ("log.swf --report link", "reads or writes that file already"),
        ("log.swf --jobs out --report out", "reads or writes that file already"),
        ("log.swf -f . --jobs settings.yaml", "a folder that -f reads"),
        ("log.swf --jobs nowhere/jobs.csv", "its folder does not exist"),
        ("log.swf --jobs .", "give the name of a file"),
        ("log.swf --grace soon", "--grace: 'soon' is not a duration"),
        ("log.swf --config settings.yaml", "settings.yaml: "),
        ("log.swf --queue-from team", "--queue-from must be one of"),
        ("log.swf --gpus 1", "no job could start; skipped 2 rows: larger than the machine's 1 GPU"),
        (f"log.swf --gpus 1 -f {EXAMPLES}/cluster.yaml", "either --gpus or nodes"),
        (f"{EXAMPLES}/trace.csv", "pass --gpus N"),
    ],
)
def test_bad_input_is_named_and_nothing_is_overwritten(trace, arguments, problem, monkeypatch):
    monkeypatch.chdir(trace.parent)
    Path("link").hardlink_to(trace)
    Path("settings.yaml").write_text("patience: 1m")
    done = gangline("simulate", *arguments.split())
    assert (done.returncode, done.stdout, trace.read_text()) == (2, "", SWF)
    assert problem in done.stderr.splitlines()[-1]


def test_a_report_without_its_extra_is_refused_before_the_replay(trace):
    script = "import sys; sys.modules['jinja2'] = None; from gangline.cli.app import main; main()"
    command = [sys.executable, "-c", script, "simulate", trace, "--report", trace.with_name("r.html")]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr == "error: --report needs jinja2: install gangline with its `report` extra\n"


def test_a_heterogeneous_job_starts_whole_with_each_components_pods(tmp_path):
    """Shared evenly, its 11 GPUs would be pods of 3, 3, 3 and 2, for which these nodes have no room."""
    nodes = [node("big", gpu=8), *(node(f"small-{index}", gpu=1) for index in range(3))]
    (tmp_path / "nodes.json").write_text(json.dumps({"kind": "List", "items": nodes}))
    lines = [
        "JobID|Submit|Eligible|Elapsed|AllocTRES",
        "1|2026-05-01T00:00:00|2026-06-01T12:00:00|01:00|gres/gpu=8,node=1",
        "2+0|2026-06-01T12:00:10|2026-06-01T12:00:10|01:00|gres/gpu=8,node=1",
        "2+1|2026-06-01T12:00:10|2026-06-01T12:00:10|01:00|gres/gpu=3,node=3",
    ]
    done = simulate("-", "-f", tmp_path / "nodes.json", "--jobs", tmp_path / "jobs.csv", stdin="\n".join(lines))
    assert "the span begins at 2026-06-01T12:00:00Z, when the job of line 2 arrives" in done.stdout
    assert [(row["job"], row["gpus"], row["wait"]) for row in rows(tmp_path / "jobs.csv")] == [
        ("1", "8", "0"),
        ("2", "11", "50"),
    ]
