"""What sacct and the Standard Workload Format hold beyond one plain row for each job."""

import csv
import io

import pytest

from gangline.formats.errors import InputError
from gangline.formats.traces import parse_trace
from tests.support.builders import NOW

JOB = {
    "JobID": "1",
    "JobName": "train",
    "Account": "vision",
    "Submit": 0,
    "Eligible": 0,
    "Start": 0,
    "End": 60,
    "ReqTRES": "billing=8,cpu=8,gres/gpu=4,node=1",
    "AllocTRES": "billing=8,cpu=8,gres/gpu=8,mem=64G,node=1",
    "State": "CANCELLED by 7",
}
SWF_NAMES = (
    "job submit wait runtime procs cpu mem req_procs req_time req_mem status user group exe queue part prev think"
)
SWF_ROWS = ["7 100 5 60 8 -1 -1 8 600 -1 1 3 4 -1 2 -1 -1 -1", "8 150 0 70 2 -1 -1 2 600 -1 1 3 4 -1 -1 -1 -1 -1"]


def cells(job):
    return [str(int(NOW) + value) if isinstance(value, int) else value for value in job.values()]


def export(*changes, delimiter="|", like=JOB):
    jobs = [like | each for each in changes]
    return "".join(delimiter.join(line) + "\n" for line in [jobs[0], *map(cells, jobs)])


def parsed(text):
    return parse_trace(text.encode())


def jobs(text):
    return [(job.id, job.submit - NOW, job.runtime, job.gpus, job.queue) for job in parsed(text).jobs]


@pytest.mark.parametrize(("eligible", "arrival"), [(20, 20), ("Unknown", 10), (0, 10), (45, 30)])
def test_a_job_arrives_when_it_is_eligible(eligible, arrival):
    assert jobs(export({"Submit": 10, "Eligible": eligible, "Start": 30})) == [("1", arrival, 30, 8, "vision")]


def test_what_makes_jobs_arrive_too_early_is_said():
    without = {name: value for name, value in JOB.items() if name != "Eligible"}
    no_column, early = parsed(export({"Submit": -86400}, like=without)).notes
    assert "no column Eligible" in no_column
    assert "begins at 2026-05-31T12:00:00Z, with line 2, but no job really started before 2026-06-01T12" in early
    assert parsed(export({"Submit": -86400})).notes == ()


def test_each_run_of_a_requeued_job_is_replayed():
    text = export({"State": "REQUEUED"}, {"Submit": 60, "Eligible": 180, "Start": 200, "End": 300})
    assert jobs(text + text) == [("1", 0, 60, 8, "vision"), ("1", 180, 100, 8, "vision")]


def test_the_components_of_a_heterogeneous_job_are_one_job_in_each_run():
    small, again = {"JobID": "2+1", "AllocTRES": "gres/gpu=3,node=3"}, {"Submit": 60, "Start": 90, "End": 100}
    first = [small | {"Start": 1, "End": 50, "Account": "other"}, {"JobID": "2+0"}]
    text = export(*first, {"JobID": "2+2", "AllocTRES": "cpu=1"}, {"JobID": "2+0"} | again, small | again)
    assert jobs(text) == [("2", 0, 60, 11, "vision"), ("2", 60, 10, 11, "vision")]
    assert [sorted(job.components) for job in parsed(text).jobs] == [[(3, 3), (8, 1)]] * 2


@pytest.mark.parametrize("end", ["", "{}"], ids=["parsable2", "parsable"])
@pytest.mark.parametrize("delimiter", ["|", ",", ";", "\t", " ", "^", "|||", "@#@", " | ", "\x1f", r"\t"])
def test_any_delimiter_is_read_even_where_values_hold_it(delimiter, end):
    like = JOB | {"NodeList": "n[1,3]", "Comment": ""}
    text = export(
        {}, {"JobID": "2", "JobName": f"a{delimiter}b", "Comment": f'"c{delimiter}'}, like=like, delimiter=delimiter
    )
    text = text.replace("\n", end.format(delimiter) + "\n")
    assert jobs(f"$ sacct --format=JobID,Account\n{text}") == [("1", 0, 60, 8, "vision"), ("2", 0, 60, 8, "vision")]


def test_a_row_is_skipped_if_its_queue_depends_on_which_field_holds_the_delimiter():
    like = {"JobID": "1", "JobName": "train", "Account": "vision", "Constraints": "a100"} | JOB
    [skipped] = parsed(export({"Constraints": "a100|h100"}, {"JobID": "2"}, like=like)).skipped
    assert (skipped.first_line, skipped.detail.partition(";")[0]) == (2, "account could be 'vision' or 'a100'")
    side_by_side = {"JobID": "1", "JobName": "a|b", "Constraints": "a100|h100"} | JOB
    assert jobs(export({"JobName": "a|b"}, like=side_by_side)) == [("1", 0, 60, 8, "vision")]


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_an_export_that_a_spreadsheet_has_saved_is_read(quoting):
    dates = dict.fromkeys(["Submit", "Eligible", "Start"], "6/1/2026 12:00") | {"End": "6/13/2026 12:00"}
    text = io.StringIO()
    csv.writer(text, quoting=quoting).writerows([JOB, cells(JOB | dates), [""] * len(JOB)])
    assert (jobs(text.getvalue()), parsed(text.getvalue()).skipped) == ([("1", 0, 12 * 86400, 8, "vision")], ())


def test_each_export_in_a_file_has_its_own_columns():
    text = export({}) + export({"JobID": "2"}, like=dict(reversed(JOB.items())), delimiter=";")
    assert jobs(text) == [("1", 0, 60, 8, "vision"), ("2", 0, 60, 8, "vision")]


@pytest.mark.parametrize("delimiter", [" ", "\t", ",", ";", "|"])
@pytest.mark.parametrize(
    "names", [SWF_NAMES, SWF_NAMES.replace("job submit", "JobID Submit").replace("runtime", "Run")]
)
def test_swf_is_read_below_a_header(names, delimiter):
    lines = [line.replace(" ", delimiter) for line in (names, SWF_ROWS[0], names, SWF_ROWS[1])]
    trace = parsed("\n".join(["Jobs of 1996", *lines]))
    assert [(job.id, job.submit, job.runtime, job.gpus, job.queue) for job in trace.jobs] == [
        ("7", 100, 60, 8, "2"),
        ("8", 150, 70, 2, ""),
    ]
    assert trace.skipped == ()


def test_swf_that_a_data_frame_has_saved_has_points_blanks_and_further_columns():
    blank = "\t".join(f"{cell}.0".replace("-1.0", "") for cell in SWF_ROWS[0].split())
    wider = f"{SWF_NAMES} note\n{SWF_ROWS[0]} fine".replace(" ", ",")
    for text in (SWF_NAMES.replace(" ", "\t") + "\n" + blank, wider):
        assert [(job.id, job.runtime, job.declared, job.queue) for job in parsed(text).jobs] == [("7", 60, 600, "2")]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (SWF_NAMES.replace("submit wait", "wait submit") + "\n" + SWF_ROWS[0], "line 1: 'submit' is column 3"),
        (export({"End": "46174.5"}), "line 2: '46174.5' is a spreadsheet's number for a date"),
        ("jobid,submit,runtime,gpus\n1,0,5,1", "no column job; rename 'jobid'"),
        ("job,submit,runtime,gpu,pods,queue,priority,max_runtime,preemptible\n1,0,5,1,1,1,1,1,1", "rename 'gpu'"),
        ("JobID     Submit    Elapsed  AllocTRES\n1         0         1:00     billing=8+", "sacct --parsable2"),
    ],
)
def test_what_would_be_misread_is_refused(text, problem):
    with pytest.raises(InputError, match=problem):
        parsed(text)


def test_an_swf_job_that_was_cancelled_while_it_waited_never_started():
    rows = ["1 0 50 0 -1 -1 -1 8 60 -1 5", "2 0 50 -1 0 -1 -1 8 60 -1 5", "3 0 0 9 -1 -1 -1 8 60 -1 5"]
    trace = parsed("\n".join([*rows, "4 0 0 0 8 -1 -1 8 60 -1 5", "5 0 0 0 -1 -1 -1 8 60 -1 1"]))
    assert [job.id for job in trace.jobs] == ["3", "4", "5"]
    assert [(each.reason, each.rows) for each in trace.skipped] == [("it never started", 2)]


@pytest.mark.parametrize(
    ("delimiter", "runtime", "cpu_time", "seconds"),
    [
        ("\t", "7.200", "12,5", 7200),
        ("\t", "7,200", "12.5", 7200),
        (";", "7 200", "-1", 7200),
        (" ", "7.200", "-1", 7.2),
    ],
)
def test_a_workload_logs_thousands_are_told_from_its_decimals(delimiter, runtime, cpu_time, seconds):
    row = delimiter.join(["1", "0", "5", runtime, "8", cpu_time, *["-1"] * 12])
    header = delimiter.join(["job", "submit", "wait", "run", *"abcdefghijklmn"])
    assert [job.runtime for job in parse_trace(f"{header}\n{row}\n".encode()).jobs] == [seconds]


def test_a_workload_log_whose_points_could_be_either_is_refused():
    with pytest.raises(InputError, match=r"line 1: '7\.200' could be 7\.2 or 7200"):
        parse_trace(";".join(["1", "0", "5", "7.200", "8", *["-1"] * 13]).encode())


@pytest.mark.parametrize(("delimiter", "name"), [("=", "1"), ("/", "1"), (".", "1.batch"), ("_", "1_2"), ("+", "1+0")])
def test_a_delimiter_that_sacct_has_in_its_own_values_is_refused(delimiter, name):
    with pytest.raises(InputError, match="is also in its values; run sacct without --delimiter"):
        parsed(export({"JobID": name}, delimiter=delimiter))


@pytest.mark.parametrize("delimiter", [" ", "\t", ",", ";", "|"])
@pytest.mark.parametrize("names", [SWF_NAMES.split(), range(18), range(1, 19)], ids=["named", "from 0", "from 1"])
@pytest.mark.parametrize("index", [None, [""], ["index"], []], ids=["no index", "blank", "named", "left out"])
def test_swf_is_read_with_a_data_frames_index_and_column_numbers(delimiter, names, index):
    rows = [[at] * (index is not None) + row.split() for at, row in enumerate(SWF_ROWS)]
    trace = parsed("".join(delimiter.join(map(str, row)) + "\n" for row in [[*(index or []), *names], *rows]))
    assert [(job.id, job.submit, job.runtime, job.gpus, job.queue) for job in trace.jobs] == [
        ("7", 100, 60, 8, "2"),
        ("8", 150, 70, 2, ""),
    ]
    assert trace.skipped == ()


def test_a_header_in_a_comment_is_not_taken_for_one_with_an_index():
    text = f";{SWF_NAMES}\n{SWF_ROWS[0]}".replace(" ", ";")
    assert [(job.id, job.submit, job.gpus) for job in parsed(text).jobs] == [("7", 100, 8)]
