"""The Standard Workload Format of the Parallel Workloads Archive. A processor is one GPU, and -1 is unknown."""

import math
import re
from collections.abc import Iterable, Sequence
from functools import partial

from gangline.formats.errors import InputError
from gangline.formats.traces.rows import MAX_GPUS, Rows, UnusableRowError
from gangline.model.traces import Trace, TraceJob

_FIELDS = 18
_LEAST_FIELDS = 9  # as far as the requested time
_STATUS, _PARTS = 10, ("2", "3", "4")  # of a job that was swapped out, listed after its summary
_QUEUE_FIELDS = {"user": 11, "group": 12, "queue": 14, "partition": 15}
_COMMENT = (";", "#")
_ROW = re.compile(r"\s*\d+(?:\s+-?[\d.]+){4}", re.A)
_SIZE = re.compile(r"[;#\s]+max\s?(procs|nodes)\s*[:=]?\s*(\d{1,12}(?:,\d{3})*)", re.A | re.I)


def recognises(head: Sequence[str]) -> bool:
    return any(_ROW.match(line) or _SIZE.match(line) for line in head)


def read(lines: Iterable[str], queue_from: str | None) -> Trace:
    if (queue_field := _QUEUE_FIELDS.get((queue_from or "queue").lower())) is None:
        raise InputError(f"--queue-from must be one of {', '.join(_QUEUE_FIELDS)} for this format")
    reader, rows, sizes = _Reader(queue_field), Rows(), dict[str, int]()
    for number, line in enumerate(map(str.strip, lines), 1):
        if line and not line.startswith(_COMMENT):
            rows.read(number, partial(reader.job, number, line.partition(";")[0].split(None, _FIELDS)))
        elif (size := _SIZE.match(line)) and 0 < (count := int(size[2].replace(",", ""))) <= MAX_GPUS:
            sizes.setdefault(size[1].lower(), count)
    note = f"jobs with no requested time declare their true runtime, which flatters backfill: {reader.unrequested:,}"
    return rows.trace(sizes.get("procs") or sizes.get("nodes"), [note] if reader.unrequested else [])


class _Reader:
    def __init__(self, queue_field: int) -> None:
        self.unrequested = 0
        self._queue_field = queue_field
        self._summarised = ""

    def job(self, line: int, fields: list[str]) -> TraceJob:
        if len(fields) < _LEAST_FIELDS:
            raise UnusableRowError("too few fields", f"{len(fields)} of {_FIELDS}")
        fields += ["-1"] * (_FIELDS - len(fields))
        submit, wait, runtime, allocated, asked, requested = (_number(fields[at]) for at in (1, 2, 3, 4, 7, 8))
        if fields[_STATUS] not in _PARTS:
            self._summarised = fields[0]
        elif fields[0] == self._summarised:
            raise UnusableRowError("a part of a job that has a row of its own")
        gpus, queue = math.ceil(allocated if allocated > 0 else asked), fields[self._queue_field]
        if gpus < 1:
            raise UnusableRowError("no processors")
        self.unrequested += requested <= 0 <= runtime
        return TraceJob(
            fields[0],
            line,
            submit,
            runtime,
            gpus,
            pods=gpus,
            declared=max(requested, runtime),  # the log's scheduler killed at the limit, and logged it a little late
            queue="" if queue == "-1" else queue,
            recorded_start=submit + wait if wait >= 0 else None,
        )


def _number(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise UnusableRowError("a field that is not a number", repr(text[:40]))
    return number
