"""Our own CSV, as a spreadsheet saves it. docs/reference/traces.md lists its columns."""

import csv
import math
import re
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from functools import partial
from itertools import chain, islice

from gangline.formats.errors import InputError
from gangline.formats.quantities import parse_duration
from gangline.formats.traces.numbers import Numbers
from gangline.formats.traces.rows import Rows, UnusableRowError
from gangline.formats.traces.times import LocalDates, iso_moment, on_a_clock
from gangline.model.traces import Trace, TraceJob

DELIMITERS = ",;\t|"

_REQUIRED = ("job", "submit", "runtime", "gpus")
_COLUMNS = (*_REQUIRED, "pods", "queue", "priority", "max_runtime", "preemptible", "model", "checkpoint", "user")
_NUMERIC = ("submit", "runtime", "gpus", "pods", "priority", "max_runtime", "checkpoint")
_TITLE_LINES = 20  # at most so many come before the header
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_BLANKS = ("", "-", "na", "n/a", "#n/a", "null", "none", "nan")  # in a column that is optional
_TOTALS = ("total", "totals", "grand total")
_DAY_NUMBERS = range(36_526, 55_154)  # by which a spreadsheet knows the years 2000 to 2050
_MAX_PRIORITY = 1_000_000_000  # higher ones are Kubernetes' own


def recognises(head: Sequence[str]) -> bool:
    if found := _find_header(head):
        at, delimiter = found
        return set(_REQUIRED) <= set(map(_column_name, head[at].split(delimiter, 1000)))
    return False


def resembles(head: Sequence[str]) -> bool:
    return _find_header(head) is not None


def read(lines: Iterable[str], queue_from: str | None) -> Trace:
    lines = iter(lines)
    head = list(islice(lines, _TITLE_LINES))
    found = _find_header(head)
    assert found
    at, delimiter = found
    (_, header), *body = _records(chain(head[at:], lines), delimiter, at)
    names = list(map(_column_name, header))
    places = _places(names, queue_from)
    cells = (row[places[name]] for _, row in body for name in _NUMERIC if places.get(name, len(row)) < len(row))
    dates = LocalDates(row[places["submit"]] for _, row in body if places["submit"] < len(row))
    reader, rows = _Reader(places, len(names), Numbers(cells, prefers_points=delimiter != ";"), dates), Rows()
    for line, row in body:
        rows.read(line, partial(reader.job, line, row))
    submits = [job.submit for job in rows.jobs]
    if all(int(submit) in _DAY_NUMBERS for submit in submits) and any(submit % 1 for submit in submits):
        raise InputError(
            f"line {rows.jobs[0].line}: submit {submits[0]} could be seconds or a spreadsheet's number for a date;"
            " format dates as 2026-06-01 12:00:00, or count seconds from 0"
        )
    unread = [repr(name[:40]) for index, name in enumerate(header) if name and index not in places.values()]
    return rows.trace(notes=[f"these columns are not read: {', '.join(unread[:20])}"] if unread else [])


def _find_header(head: Sequence[str]) -> tuple[int, str] | None:
    for index, line in enumerate(head[:_TITLE_LINES]):
        for delimiter in () if line.startswith(("#", "; ")) else DELIMITERS:  # a comment may list fields
            if len({_column_name(cell) for cell in line.split(delimiter, 1000)}.intersection(_COLUMNS)) > 1:
                return index, delimiter
    return None


def _column_name(cell: str) -> str:
    name = cell[:200].strip().strip('"').strip().lower()
    return re.sub(r"[\s_-]+", "_", name).replace("maxruntime", "max_runtime").replace("gpu_model", "model")


def _records(lines: Iterable[str], delimiter: str, lines_before: int) -> list[tuple[int, list[str]]]:
    """The records that are not blank, each with the line on which it begins."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    records, line = [], lines_before + 1
    try:
        for record in reader:
            if any(cells := [cell.strip() for cell in record]):
                records.append((line, cells))
            line = lines_before + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"line {line}: a quote is misplaced or never closed ({error})") from None
    return records


def _places(names: list[str], queue_from: str | None) -> dict[str, int]:
    wanted = {name: name for name in _COLUMNS} | ({"queue": _column_name(queue_from)} if queue_from else {})
    for column, name in wanted.items():
        if names.count(name) > 1:
            raise InputError(f"the column {name} is given twice")
        if name not in names and column == "queue" and queue_from:
            raise InputError(f"--queue-from: there is no column {queue_from[:60]!r}")
        if name not in names and column in _REQUIRED:
            near = get_close_matches(name, [other[:40] for other in names[:100] if other not in _COLUMNS], 1)
            advice = f"rename {near[0]!r} if that is it" if near else f"a CSV needs {', '.join(_REQUIRED)}"
            raise InputError(f"it has no column {name}; {advice}")
    return {column: names.index(name) for column, name in wanted.items() if name in names}


class _Reader:
    def __init__(self, places: dict[str, int], width: int, numbers: Numbers, dates: LocalDates) -> None:
        self._places, self._width, self._numbers, self._dates = places, width, numbers, dates

    def job(self, line: int, cells: list[str]) -> TraceJob:
        if any(cells[self._width :]):
            raise UnusableRowError("more cells than the header", "quote a cell that holds the delimiter")
        row = {column: cells[at] if at < len(cells) else "" for column, at in self._places.items()}
        for column in _REQUIRED:
            if not row[column]:
                raise UnusableRowError(f"{column} is blank")
        if row["job"].lower() in _TOTALS:
            raise UnusableRowError("a row of totals")
        queue = row.pop("queue", "")
        if "\ufffd" in row["job"] + queue:
            raise InputError("it is not UTF-8 or UTF-16 text; save it as CSV UTF-8")
        row = {column: text for column, text in row.items() if column in _REQUIRED or text.lower() not in _BLANKS}
        job = TraceJob(
            row["job"],
            line,
            self._moment(row["submit"]),
            self._duration(row, "runtime"),
            self._whole(row, "gpus"),
            pods=self._whole(row, "pods"),
            declared=self._duration(row, "max_runtime"),
            queue=queue,
            priority=self._whole(row, "priority"),
            preemptible=_truth(row.get("preemptible", "true")),
            model="" if row.get("model", "").lower() == "any" else row.get("model", ""),
            checkpoint=self._duration(row, "checkpoint") if "checkpoint" in row else None,
            user=row.get("user", ""),
        )
        if job.gpus > 0 and not 0 <= job.pods <= job.gpus:
            raise UnusableRowError("pods is not between 1 and gpus")
        if job.declared <= 0:
            raise UnusableRowError("max_runtime is not above zero")
        if job.checkpoint is not None and job.checkpoint < 0:
            raise UnusableRowError("checkpoint is below zero")
        if abs(job.priority) > _MAX_PRIORITY:
            raise UnusableRowError(f"priority is beyond {_MAX_PRIORITY:,}")
        return job

    def _whole(self, row: dict[str, str], column: str) -> int:
        number = self._numbers.read(row.get(column, "0"))
        if number is None or not number.is_integer():
            raise UnusableRowError(f"{column} is not a whole number", repr(row[column][:40]))
        return int(number)

    def _moment(self, text: str) -> float:
        for read_as in (self._numbers.read, iso_moment, self._dates.read):
            if (moment := read_as(text)) is not None:
                return moment
        raise UnusableRowError("submit is not seconds or a date like 2026-06-01 12:00:00", repr(text[:40]))

    def _duration(self, row: dict[str, str], column: str) -> float:
        if (text := row.get(column)) is None:
            return math.inf
        if re.fullmatch(r"\d{1,4}:\d\d", text):
            raise InputError(f"{text!r} could be hours or minutes; write {text}:00 or 0:{text}")
        for read_as in (self._numbers.read, on_a_clock):
            if (seconds := read_as(text)) is not None:
                return seconds
        try:
            return parse_duration(text)
        except InputError:
            raise UnusableRowError(f"{column} is not a duration like 5400, 90m or 1:30:00", repr(text[:40])) from None


def _truth(text: str) -> bool:
    if text.lower() not in _TRUTHS:
        raise UnusableRowError("preemptible is not true or false", repr(text[:40]))
    return _TRUTHS[text.lower()]
