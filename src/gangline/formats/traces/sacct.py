"""Slurm's accounting, as `sacct --parsable2` prints it, with its columns in any order and any `--delimiter`."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial

from gangline.formats.errors import InputError
from gangline.formats.quantities import format_time
from gangline.formats.traces import heterogeneous
from gangline.formats.traces.rows import Rows, UnusableRowError
from gangline.formats.traces.sacct_columns import IDS, Columns
from gangline.formats.traces.times import LocalDates, iso_moment, on_a_clock
from gangline.model.traces import Trace, TraceJob

_RESOURCES = ("alloctres", "allocgres", "reqtres", "reqgres")
_CPUS = ("alloccpus", "ncpus", "reqcpus")
_NODES = ("nnodes", "allocnodes", "reqnodes")
_QUEUES = ("account", "partition")
_USERS = ("user", "uid")
_MOMENTS = ("submit", "eligible", "start", "end")
_DURATIONS = ("elapsed", "elapsedraw", "timelimit", "timelimitraw")
_READ = (*IDS, *_RESOURCES, *_CPUS, *_NODES, *_MOMENTS, *_DURATIONS, *_USERS, "cluster")
_NEEDED = {
    "Submit": ["submit", "eligible"],
    "End": ["end", "elapsed", "elapsedraw"],
    "AllocTRES": [*_RESOURCES, *_CPUS],
}
_UNSET = ("", "Unknown", "None")
_UNFINISHED = ("RUNNING", "SUSPENDED")
_FORMAT = "--format=JobID,User,Account,Submit,Eligible,Start,End,Elapsed,Timelimit,AllocTRES,State"
# gres/gpu=8, gres/gpu:a100=8, and before Slurm 20.11 gpu:8 or gpu:a100:8. Not gres/gpumem.
_GPUS = re.compile(r"(?:^|,)(?:gres/)?gpu(:[^=:,]+)?[=:](\d{1,12})(?=$|[,(])", re.A)
_DAY_NUMBER = re.compile(r"\d{5}[.,]\d+", re.A)
_COUNT = re.compile(r"(\d{1,12}(?:\.\d{1,3})?)(K?)", re.A)


def recognises(head: Sequence[str]) -> bool:
    return any(not _missing(columns) for columns in map(Columns.of_header, head) if columns)


def resembles(head: Sequence[str]) -> bool:
    """Whether it has a header like sacct's, whatever that lacks. One that names a CSV's own columns is not."""
    return any({"runtime", "gpus"}.isdisjoint(columns.names) for columns in map(Columns.of_header, head) if columns)


def read(lines: Iterable[str], queue_from: str | None) -> Trace:
    exports = _exports(lines)
    counts_cpus = not any(export.has_gpus() for export in exports)
    rows, seen = Rows(), set[tuple[object, ...]]()
    for export in exports:
        reader = _Reader(export, queue_from, counts_cpus, seen)
        for number, line in export.lines:
            rows.read(number, partial(reader.job, number, line))
    rows.jobs = heterogeneous.merged(rows.jobs)
    notes = ["no job has GPUs in AllocTRES, so each CPU counts as one"] if counts_cpus else []
    if any("eligible" not in export.columns.names for export in exports):
        notes.append("there is no column Eligible, so jobs that were held or waited for others arrive too early")
    return rows.trace(notes=[*notes, *_early_arrival(rows.jobs)])


class _Export:
    """A header, and the numbered lines below it."""

    def __init__(self, columns: Columns) -> None:
        self.columns = columns
        self.lines: list[tuple[int, str]] = []

    def has_gpus(self) -> bool:
        return any(map(_GPUS.search, self._cells(_RESOURCES, "gpu")))

    @cached_property
    def dates(self) -> LocalDates:
        return LocalDates(self._cells(_MOMENTS))

    def _cells(self, names: Sequence[str], in_lines_with: str = "") -> Iterator[str]:
        for _, line in self.lines:
            if in_lines_with in line:
                with suppress(UnusableRowError):
                    yield from filter(None, map(self.columns.row(line, names).get, names))


def _exports(lines: Iterable[str]) -> list[_Export]:
    """A file may hold several, each with its own columns, and have the command or a title above them."""
    exports: list[_Export] = []
    missing = None
    for number, line in enumerate((line.rstrip("\n") for line in lines), 1):
        if (columns := Columns.of_header(line)) and not (missing := _missing(columns)):
            exports.append(_Export(columns))
        elif exports and any(map(str.isalnum, line)):
            exports[-1].lines.append((number, line))
    if not exports:
        raise InputError(f"it has no column {missing}; run sacct with {_FORMAT}")
    return exports


def _missing(columns: Columns) -> str | None:
    return next((label for label, any_of in _NEEDED.items() if set(any_of).isdisjoint(columns.names)), None)


def _early_arrival(jobs: Sequence[TraceJob]) -> Iterator[str]:
    """`--starttime` also gives jobs that had long been waiting, but not those that they waited for."""
    runs = [(job.recorded_start, job.runtime) for job in jobs if job.recorded_start is not None]
    if runs:
        first, start = min(jobs, key=lambda job: job.submit), min(runs)[0]
        if start - first.submit > max(3600, (max(map(sum, runs)) - start) / 10):
            yield (
                f"the replay begins at {format_time(first.submit)}, with line {first.line}, but no job really started"
                f" before {format_time(start)}; the time between them lowers the utilisation"
            )


class _Reader:
    def __init__(
        self, export: _Export, queue_from: str | None, counts_cpus: bool, seen: set[tuple[object, ...]]
    ) -> None:
        self._export, self._counts_cpus, self._seen = export, counts_cpus, seen
        self._queues = (queue_from.lower(),) if queue_from else _QUEUES
        self._needed = {*_READ, *self._queues}
        if queue_from and queue_from.lower() not in export.columns.names:
            raise InputError(f"--queue-from: there is no column {queue_from[:60]!r}")

    def job(self, line: int, text: str) -> TraceJob:
        row = self._export.columns.row(text, self._needed)
        name, state = _first(row, IDS), row.get("state", "")
        if "." in name:
            raise UnusableRowError("a step of a job")
        if row.get("start", "given") in _UNSET or state == "PENDING":
            raise UnusableRowError("it never started")
        if row.get("end", "given") in _UNSET or state in _UNFINISHED:
            raise UnusableRowError("it has not ended")
        start = self._moment(row["start"]) if "start" in row else None
        submit, runtime = self._arrival(row, start), self._runtime(row, start)
        was_allocated = row["alloctres"] if "alloctres" in row else not state.startswith("CANCELLED")
        if not runtime and not was_allocated:  # older releases date the start of a cancelled job
            raise UnusableRowError("it never started")
        if (run := (row.get("cluster"), name, submit if start is None else start)) in self._seen:
            raise UnusableRowError("listed twice")
        self._seen.add(run)
        resources = _first(row, _RESOURCES)
        gpus = _count(_first(row, _CPUS) or _tres(resources, "cpu")) if self._counts_cpus else _gpus(resources)
        return TraceJob(
            name,
            line,
            submit,
            runtime,
            gpus,
            pods=min(_count(_first(row, _NODES) or _tres(resources, "node")), gpus),
            declared=max(_limit(row), runtime),  # Slurm kills at the limit, and logs it a little late
            queue=_first(row, self._queues),
            recorded_start=start,
            model=_model(row),
            user=_first(row, _USERS),
        )

    def _arrival(self, row: dict[str, str], start: float | None) -> float:
        """When the job could first have started: after its dependencies, its hold and its `--begin`."""
        moments = [self._moment(row[name]) for name in ("submit", "eligible") if row.get(name, "") not in _UNSET]
        if not moments:
            raise UnusableRowError("no submit time")
        return max(moments[0], min(moments[-1], math.inf if start is None else start))

    def _moment(self, text: str) -> float:
        """A time: in ISO form, in the seconds that SLURM_TIME_FORMAT=%s gives, or as a spreadsheet saved it."""
        if _DAY_NUMBER.fullmatch(text):
            raise InputError(f"{text[:40]!r} is a spreadsheet's number for a date; format dates as 2026-06-01 12:00:00")
        moment = float(text) if text.isdecimal() else iso_moment(text)
        if moment is None and (moment := self._export.dates.read(text)) is None:
            raise UnusableRowError("a time that is not like 2026-06-01T12:00:00", repr(text[:40]))
        return moment

    def _runtime(self, row: dict[str, str], start: float | None) -> float:
        """How long the job ran.

        Elapsed comes first, since Start and End are local times, which a change of the clocks puts out.
        """
        if row.get("elapsedraw", "").isdecimal():
            return float(row["elapsedraw"])
        if (elapsed := on_a_clock(row.get("elapsed", ""))) is not None:
            return elapsed
        if start is None or "end" not in row:
            raise UnusableRowError("no runtime")
        return self._moment(row["end"]) - start


def _first(row: dict[str, str], names: Iterable[str]) -> str:
    return next(filter(None, map(row.get, names)), "")


def _limit(row: dict[str, str]) -> float:
    minutes = row.get("timelimitraw", "")
    return (60 * float(minutes) if minutes.isdecimal() else on_a_clock(row.get("timelimit", ""))) or math.inf


def _gpus(resources: str) -> int:
    """A job's GPUs. Where it lists each model beside the total, only the total counts."""
    counts = _GPUS.findall(resources)
    return sum(int(count) for model, count in counts if not model) or sum(int(count) for _, count in counts)


def _model(row: dict[str, str]) -> str:
    """The types of GPU that a job asked for. Where the export does not say, those that it got."""
    listed = next(filter(None, (_GPUS.findall(row.get(name, "")) for name in _RESOURCES[2:] + _RESOURCES[:2])), [])
    return "|".join(sorted({model[1:] for model, _ in listed if model}))


def _tres(resources: str, name: str) -> str:
    return next((part.partition("=")[2] for part in resources.split(",") if part.startswith(f"{name}=")), "")


def _count(text: str) -> int:
    count = _COUNT.match(text)
    return round(float(count[1]) * (1024 if count[2] else 1)) if count else 0
