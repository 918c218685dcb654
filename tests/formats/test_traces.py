"""Job histories, as archives, Slurm and spreadsheets write them."""

import contextlib
import gzip
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gangline.formats import traces
from gangline.formats.errors import InputError
from gangline.formats.traces import parse_trace, read_trace
from tests.support.builders import NOW

SWF = """\
; MaxNodes: 4
;\tMaxProcs:  32 (8 a node)
 7  100  5   60   8 -1 -1   8  600 -1 1 3 4 -1  2 -1 -1 -1
 8   50 -1  700  -1 -1 -1   2  600 -1 1 3 4 -1 -1 -1 -1 -1
"""
SACCT = """\
JobID|JobName|Account|Submit|Start|End|Timelimit|AllocTRES|State
11|a|b|ml|2026-06-01T12:00:00|2026-06-01T12:01:00|2026-06-01T13:01:00|1-00:00:00|gres/gpu:a100=16,gres/gpu=16,node=2|FAILED
11.batch|batch|ml|2026-06-01T12:01:00|2026-06-01T12:01:00|2026-06-01T13:01:00||cpu=4,gres/gpu=8,node=1|FAILED
12_3|b|cv|2026-06-01T12:00:10|2026-06-01T12:00:10|2026-06-01T12:00:20|UNLIMITED|gres/gpumem=80G,gres/gpu:t4=1|COMPLETED
13|c|cv|2026-06-01T12:00:10|None|2026-06-01T12:00:20|30:00||CANCELLED by 7
14|d|cv|2026-06-01T12:00:10|2026-06-01T12:00:10|Unknown|30:00|gres/gpu=1|RUNNING
15|e|cv|2026-06-01T12:00:10|2026-06-01T12:00:10|2026-06-01T12:00:20|30:00|cpu=8,node=1|COMPLETED
"""
CSV = "job,submit,runtime,gpus,queue\nété,0,1.5,8,ml\nb,1250.25,90m,1,\n"
CSV_JOBS = [("été", 0, 1.5, 8, "ml"), ("b", 1250.25, 5400, 1, "")]


def parsed(text, queue_from=None):
    return parse_trace(text.encode(), queue_from)


def jobs(trace):
    return [(job.id, job.submit, job.runtime, job.gpus, job.queue) for job in trace.jobs]


def skips(trace):
    return {skipped.reason: (skipped.rows, skipped.first_line) for skipped in trace.skipped}


def test_swf_is_put_in_order_and_sized_by_its_header():
    trace = parsed(SWF)
    assert jobs(trace) == [("8", 50, 700, 2, ""), ("7", 100, 60, 8, "2")]
    assert [(job.declared, job.recorded_start) for job in trace.jobs] == [(700, None), (600, 105)]
    assert (trace.gpus, trace.skipped, trace.notes) == (32, (), ())
    assert parsed(SWF.replace("32 (8", "-1 (8")).gpus == 4
    assert [job.queue for job in parsed(SWF, "group").jobs] == ["4", "4"]


def test_swf_rows_that_give_no_job_are_counted():
    rows = [
        "8 50 -1 300 2 -1 -1 2 600 -1 2",
        "9 0 0 -1 1 -1 -1 1 60",
        "10 0 0 -1 1 -1 -1 1 60",
        "11 0 0 5 -1 -1 -1 -1 60",
        "12 nan 0 5 1 -1 -1 1 60",
        "13 -1 0 5 1 -1 -1 1 60",
        "14 0 0 1e300 1 -1 -1 1 60",
        "15 0 0",
    ]
    assert skips(parsed(SWF + "\n".join(rows))) == {
        "a part of a job that has a row of its own": (1, 5),
        "no runtime": (2, 6),
        "no processors": (1, 8),
        "a field that is not a number": (1, 9),
        "no submit time": (1, 10),
        "a time above 100,000,000,000 seconds": (1, 11),
        "too few fields": (1, 12),
    }


def test_swf_with_no_requested_time_says_what_it_assumes():
    trace = parse_trace("; Installation: Jülich\n1 0 0 5 1 -1 -1 1 -1\n".encode("latin-1"))
    assert trace.jobs[0].declared == 5
    assert "declare their true runtime" in trace.notes[0]


def test_the_format_is_not_mistaken():
    assert jobs(parsed("; Fields: id, submit, runtime\n; | JobID | Submit |\n" + SWF)) == jobs(parsed(SWF))
    assert jobs(parsed("job\tsubmit\truntime\tgpus\tpods\n1\t0\t60\t8\t2")) == [("1", 0, 60, 8, "")]


def test_sacct_gives_finished_gpu_jobs():
    trace = parsed(SACCT)
    assert jobs(trace) == [("11", NOW, 3600, 16, "ml"), ("12_3", NOW + 10, 10, 1, "cv")]
    assert [(job.pods, job.declared) for job in trace.jobs] == [(2, 86400), (0, math.inf)]
    assert skips(trace) == {
        "a step of a job": (1, 3),
        "it never started": (1, 5),
        "it has not ended": (1, 6),
        "no GPUs": (1, 7),
    }


def test_overlapping_exports_give_each_job_once():
    assert jobs(parsed(SACCT + SACCT)) == jobs(parsed(SACCT))


def test_sacct_with_no_gpus_counts_cpus():
    trace = parsed("JobIDRaw|Partition|Submit|Elapsed|TimelimitRaw|NCPUS|\n5|batch|1000|1-01:00:00|2000|1.50K|\n")
    assert (jobs(trace), trace.jobs[0].declared) == ([("5", 1000, 90000, 1536, "batch")], 120000)
    assert "each CPU counts as one" in trace.notes[0]


@pytest.mark.parametrize(
    "data",
    [
        CSV.encode(),
        CSV.replace("\n", "\r\n").encode("utf-8-sig"),
        CSV.replace("\n", "\r").encode(),
        CSV.replace(",", "\t").encode("utf-16"),
        CSV.replace(",", ";").replace(".", ",").replace("1250", "1.250").encode(),
        gzip.compress(CSV.encode("utf-16")),
        f"Jobs of June,,,,\n,,,,\n{CSV},,,,\n".encode(),
        f"sep=,\n{CSV}".replace("job,submit", '"Job", Submit ').replace("1250.25", '"1,250.25"').encode(),
    ],
)
def test_a_csv_reads_the_same_however_it_was_saved(data, tmp_path):
    (tmp_path / "trace").write_bytes(data)
    trace = read_trace(str(tmp_path / "trace"))
    assert (jobs(trace), trace.skipped, trace.notes) == (CSV_JOBS, (), ())


@pytest.mark.parametrize(
    "submit", ["2026-06-01T14:00:00+02:00", "2026-06-01 12:00", "01.06.2026 12:00:00", "2026/6/1 12:00 PM"]
)
def test_a_date_is_seconds_since_1970(submit):
    assert jobs(parsed(f"job,submit,runtime,gpus\na,{submit},1:30:00,1")) == [("a", NOW, 5400, 1, "")]


@pytest.mark.parametrize(
    ("first", "later"), [("6/1/2026 12:00", "6/13/2026 1:00:00 PM"), ("01/06/2026 12:00", "13/06/2026 13:00")]
)
def test_one_date_settles_the_order_of_day_and_month(first, later):
    trace = parsed(f"job,submit,runtime,gpus\na,{first},5,1\nb,{later},5,1")
    assert [job.submit for job in trace.jobs] == [NOW, NOW + 12 * 86400 + 3600]


@pytest.mark.parametrize(("runtime", "seconds"), [("1.02:00:00", 93600), ("1.02:00:00.5000000", 93600.5)])
def test_powershells_days_are_read(runtime, seconds):
    assert parsed(f"job,submit,runtime,gpus\na,0,{runtime},1").jobs[0].runtime == seconds


def test_one_cell_settles_how_the_others_are_read():
    assert [job.runtime for job in parsed("job;submit;runtime;gpus\na;0;1,500;1\nb;0;2,5;1").jobs] == [1.5, 2.5]
    assert [job.runtime for job in parsed("job;submit;runtime;gpus\na;0;1,500;1\nb;0;2.5;1").jobs] == [1500, 2.5]


def test_the_optional_columns_are_read_and_others_named():
    header = "job,submit,runtime,gpus,pods,priority,Max Runtime,preemptible,team,prio"
    trace = parsed(f"{header}\na,0,5,4,2,-3,1h,FALSE,ml,1\nb,0,5,4,,N/A\nc,0,5,4,5\nd,0,5,0.5\ne,0,,1", "Team")
    assert [(j.pods, j.priority, j.declared, j.preemptible, j.queue) for j in trace.jobs] == [
        (2, -3, 3600, False, "ml"),
        (0, 0, math.inf, True, ""),
    ]
    assert list(skips(trace)) == ["pods is not between 1 and gpus", "gpus is not a whole number", "runtime is blank"]
    assert trace.notes == ("these columns are not read: 'prio'",)


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (b"", "it is empty"),
        (b"\x00\xff{}" * 9, "it is not"),
        (b'{"kind": "Pod"}', "it is not a trace"),
        (gzip.compress(SWF.encode())[:-9], "cut off"),
        (b"; MaxProcs: 4\n1 0 0 -1 1 -1 -1 1 60", r"no job to replay; skipped 1 row: no runtime \(line 2\)"),
        (b"JobID|State\n1|FAILED", "no column Submit; run sacct with --format"),
        (b"job,submit,runtime,gpu\n", "no column gpus; rename 'gpu'"),
        (b"job,submit,runtime,gpus,gpus\n", "gpus is given twice"),
        (b"job;submit;runtime;gpus\na;0;1.500;1", "line 2: '1.500' could be 1.5 or 1500"),
        (b"job,submit,runtime,gpus\na,01/02/2026 10:00,5,1", "line 2: .* its day or its month first"),
        (b"job,submit,runtime,gpus\na,13/6/2026,5,1\nb,6/13/2026,5,1", "line 2: .* its day or its month first"),
        (b"job,submit,runtime,gpus\na,06/13/26,5,1", "line 2: .* its year or its day first"),
        (b"job,submit,runtime,gpus\na,46174.5,5,1", "line 2: .* number for a date"),
        (b"job,submit,runtime,gpus\nTotal,0,5,1", "a row of totals"),
        (b"job,submit,runtime,gpus\na,0,1:30,1", "hours or minutes"),
        (b'job,submit,runtime,gpus\n"a,0,1,1\nb,0,1,1', "line 2: a quote"),
        (CSV.encode("cp1252"), "save it as CSV UTF-8"),
    ],
)
def test_what_cannot_be_read_is_named(data, problem, tmp_path):
    (tmp_path / "trace").write_bytes(data)
    with pytest.raises(InputError, match=f"trace: .*{problem}"):
        read_trace(str(tmp_path / "trace"))


def test_the_limits_hold_for_what_an_archive_unpacks_to(tmp_path, monkeypatch):
    (tmp_path / "trace.gz").write_bytes(gzip.compress(b"\n" * 3_000_000))
    with pytest.raises(InputError, match="more than 2,000,000 lines"):
        read_trace(str(tmp_path / "trace.gz"))
    with pytest.raises(InputError, match="more than 50,000,000 cells"):
        parse_trace(b"," * 50_000_001)
    monkeypatch.setattr(traces, "MAX_BYTES", 2**20)
    with pytest.raises(InputError, match="longer than 1 MiB"):
        read_trace(str(tmp_path / "trace.gz"))


@settings(derandomize=True, deadline=None, max_examples=500, database=None)
@given(st.sampled_from([SWF, SACCT, CSV]), st.data())
def test_a_damaged_trace_is_refused_or_gives_sound_jobs(text, data):
    at, cut = data.draw(st.integers(0, len(text))), data.draw(st.integers(0, 12))
    splice = data.draw(st.sampled_from(["9" * 5000, "inf", "²", "\0"]) | st.text('-019.,:;|" \n\reK', max_size=6))
    with contextlib.suppress(InputError):
        for job in parsed(text[:at] + splice + text[at + cut :]).jobs:
            assert 0 <= job.submit <= job.submit + job.runtime < math.inf
            assert 0 <= job.pods <= job.gpus > 0
