"""Slurm's accounting, as `sacct --parsable2` prints it, with its columns in any order."""

import math
import re
from collections.abc import Iterable, Sequence
from functools import partial

from gangline.formats.errors import InputError
from gangline.formats.traces.rows import Rows, UnusableRowError
from gangline.formats.traces.times import iso_moment, on_a_clock
from gangline.model.traces import Trace, TraceJob

_IDS = ("jobid", "jobidraw")
_RESOURCES = ("alloctres", "allocgres", "reqtres", "reqgres")
_CPUS = ("alloccpus", "ncpus", "reqcpus")
_NODES = ("nnodes", "allocnodes", "reqnodes")
_QUEUES = ("account", "partition")
_UNSET = ("", "Unknown", "None")
_UNFINISHED = ("RUNNING", "SUSPENDED")
_FORMAT = "--format=JobID,Account,Submit,Start,End,Timelimit,AllocTRES,State"
# gres/gpu=8, gres/gpu:a100=8, and before Slurm 20.11 gpu:8 or gpu:a100:8. Not gres/gpumem.
_GPUS = re.compile(r"(?:^|,)(?:gres/)?gpu(:[^=:,]+)?[=:](\d{1,12})(?=$|[,(])", re.A)
_COUNT = re.compile(r"(\d{1,12}(?:\.\d{1,3})?)(K?)", re.A)


def recognises(head: Sequence[str]) -> bool:
    return any(map(_is_header, head))


def read(lines: Iterable[str], queue_from: str | None) -> Trace:
    numbered = [(number, line) for number, line in enumerate(map(str.strip, lines), 1) if line]
    at = next(index for index, (_, line) in enumerate(numbered) if _is_header(line))
    header = numbered[at][1]
    counts_cpus = not any(_GPUS.search(cell) for _, line in numbered if "gpu" in line for cell in line.split("|"))
    reader, rows = _Reader(_names(header), queue_from, counts_cpus), Rows()
    for number, line in numbered[at + 1 :]:
        if line != header:  # several exports in one file
            rows.read(number, partial(reader.job, number, line.split("|")))
    return rows.trace(notes=["no job has GPUs in AllocTRES, so each CPU counts as one"] if counts_cpus else [])


class _Reader:
    def __init__(self, names: list[str], queue_from: str | None, counts_cpus: bool) -> None:
        self._names, self._counts_cpus = names, counts_cpus
        self._queues = (queue_from.lower(),) if queue_from else _QUEUES
        self._seen: set[tuple[str, float]] = set()
        if queue_from and queue_from.lower() not in names:
            raise InputError(f"--queue-from: there is no column {queue_from[:60]!r}")
        needed = {"Submit": ["submit"], "End": ["end", "elapsed", "elapsedraw"], "AllocTRES": [*_RESOURCES, *_CPUS]}
        for label, any_of in needed.items():
            if not set(any_of).intersection(names):
                raise InputError(f"it has no column {label}; run sacct with {_FORMAT}")

    def job(self, line: int, cells: list[str]) -> TraceJob:
        row = self._by_name(cells)
        name = _first(row, _IDS)
        if "." in name:
            raise UnusableRowError("a step of a job")
        if row.get("start", "given") in _UNSET or row.get("state") == "PENDING":
            raise UnusableRowError("it never started")
        if row.get("end", "given") in _UNSET or row.get("state") in _UNFINISHED:
            raise UnusableRowError("it has not ended")
        submit, start = _moment(row["submit"]), _moment(row["start"]) if "start" in row else None
        runtime = _runtime(row, start)
        if not runtime and row.get("alloctres") == "":  # older releases date the start of a cancelled job
            raise UnusableRowError("it never started")
        if (name, submit) in self._seen:
            raise UnusableRowError("listed twice")
        self._seen.add((name, submit))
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
        )

    def _by_name(self, cells: list[str]) -> dict[str, str]:
        extra = len(cells) - len(self._names)
        if extra > 0 and "jobname" in self._names:  # sacct does not escape a bar in a name
            at = self._names.index("jobname")
            del cells[at : at + extra]
        if len(cells) != len(self._names):
            raise UnusableRowError("not as many fields as the header", f"{len(cells)} for {len(self._names)}")
        return dict(zip(self._names, map(str.strip, cells), strict=True))


def _names(header: str) -> list[str]:
    return [name.strip().lower() for name in header.split("|")]


def _is_header(line: str) -> bool:
    return "|" in line and not line.lstrip().startswith(";") and any(name in _IDS for name in _names(line))


def _first(row: dict[str, str], names: Iterable[str]) -> str:
    return next(filter(None, map(row.get, names)), "")


def _moment(text: str) -> float:
    """A time, in ISO form or in the seconds that SLURM_TIME_FORMAT=%s gives."""
    moment = float(text) if text.isdecimal() else iso_moment(text)
    if moment is None:
        raise UnusableRowError("a time that is not like 2026-06-01T12:00:00", repr(text[:40]))
    return moment


def _runtime(row: dict[str, str], start: float | None) -> float:
    """How long the job ran.

    Elapsed comes first, since Start and End are local times, which a change of the clocks puts out.
    """
    if row.get("elapsedraw", "").isdecimal():
        return float(row["elapsedraw"])
    if (elapsed := on_a_clock(row.get("elapsed", ""))) is not None:
        return elapsed
    if start is None or "end" not in row:
        raise UnusableRowError("no runtime")
    return _moment(row["end"]) - start


def _limit(row: dict[str, str]) -> float:
    minutes = row.get("timelimitraw", "")
    return (60 * float(minutes) if minutes.isdecimal() else on_a_clock(row.get("timelimit", ""))) or math.inf


def _gpus(resources: str) -> int:
    """A job's GPUs. Where it lists each model beside the total, only the total counts."""
    counts = _GPUS.findall(resources)
    return sum(int(count) for model, count in counts if not model) or sum(int(count) for _, count in counts)


def _tres(resources: str, name: str) -> str:
    return next((part.partition("=")[2] for part in resources.split(",") if part.startswith(f"{name}=")), "")


def _count(text: str) -> int:
    count = _COUNT.match(text)
    return round(float(count[1]) * (1024 if count[2] else 1)) if count else 0
