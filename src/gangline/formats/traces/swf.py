"""The Standard Workload Format of the Parallel Workloads Archive. A processor is one GPU, and -1 is unknown."""

import math
import re
from collections.abc import Iterable, Sequence
from functools import cached_property, partial

from gangline.formats.errors import InputError
from gangline.formats.traces.numbers import Numbers
from gangline.formats.traces.rows import MAX_GPUS, Rows, UnusableRowError
from gangline.model.traces import Trace, TraceJob

_FIELDS = 18
_LEAST_FIELDS = 9  # as far as the requested time
_STATUS, _PARTS = 10, ("2", "3", "4")  # of a job that was swapped out, listed after its summary
_COMPLETED = "1"
_QUEUE_FIELDS = {"user": 11, "group": 12, "queue": 14, "partition": 15}
_COMMENT = (";", "#")
_DELIMITERS = ";|,"  # in place of white space, once a spreadsheet or a data frame has saved it
_NUMBER = re.compile(r"-?\d[\d.,]*(?:e[+-]?\d+)?", re.A | re.I)
_ROW = re.compile(r"\s*\d+(?:\s+-?[\d.]+){4}", re.A)
_GROUPED = re.compile(r"-?[1-9]\d{0,2}\.\d{3}", re.A)  # a spreadsheet may mean thousands by this
_INDEXED_HEADER = re.compile(rf'(?:"")?(?:;[^;]+){{{_FIELDS}}}')
_SIZE = re.compile(r'[;#\s"]+max\s?(procs|nodes)[\s:=,;]*(\d{1,12}(?:,\d{3})*)', re.A | re.I)
# A header may name the fields as it likes, but one of these words in another place shows another order.
_PLACES = {"job": 0, "submit": 1, "wait": 2, "run": 3, "status": _STATUS}
# A data frame names columns by their positions if nobody else has, and saves the rows' own numbers before them.
_POSITIONS = [[str(first + at) for at in range(_FIELDS)] for first in (0, 1)]
_INDEX_NAMES = ("", "index", "unnamed: 0")


def recognises(head: Sequence[str]) -> bool:
    """Whether it has a row or a header that no other format would, whatever stands above that."""
    return any(_is_whole_row(line) or _is_header(line) for line in head)


def resembles(head: Sequence[str]) -> bool:
    return any(_ROW.match(line) or _SIZE.match(line) for line in head)


def read(lines: Iterable[str], queue_from: str | None) -> Trace:
    if (queue_field := _QUEUE_FIELDS.get((queue_from or "queue").lower())) is None:
        raise InputError(f"--queue-from must be one of {', '.join(_QUEUE_FIELDS)} for this format")
    lines = [line.rstrip("\n") for line in lines]
    reader, rows, sizes = _Reader(queue_field, lines), Rows(), dict[str, int]()
    headings, has_begun = set[str](), False  # titles and a header may stand above the first row, and come again
    header: list[str] = []
    for number, line in enumerate(lines, 1):
        if _is_comment(line):
            if (size := _SIZE.match(line)) and 0 < (count := int(size[2].replace(",", ""))) <= MAX_GPUS:
                sizes.setdefault(size[1].lower(), count)
        elif line not in headings and any(fields := _fields(line)):
            if has_begun := has_begun or not _is_heading(fields):
                rows.read(number, partial(reader.job, number, _without_index(line, fields, header)))
            else:
                header = fields
                _check_order(line, number)
                headings.add(line)
    note = f"jobs with no requested time declare their true runtime, which flatters backfill: {reader.unrequested:,}"
    return rows.trace(sizes.get("procs") or sizes.get("nodes"), [note] if reader.unrequested else [])


def _is_comment(line: str) -> bool:
    """A header whose first cell is blank may begin with a semicolon too, as its delimiter."""
    return line.lstrip(' \t"').startswith(_COMMENT) and not _INDEXED_HEADER.fullmatch(line)


def _fields(line: str) -> list[str]:
    line = line.replace('"', "").replace("\u2212", "-")
    if not _ROW.match(line):
        for delimiter in _DELIMITERS:
            if line.count(delimiter) >= _LEAST_FIELDS - 1:
                return [cell.strip() for cell in line.rstrip(delimiter + " \n").split(delimiter, _FIELDS)]
    line = line.partition(";")[0]
    fields = line.split(None, _FIELDS)
    if line.count("\t") == _FIELDS - 1 and len(fields) != _FIELDS:  # a cell is blank, or has a space in it
        return [cell.strip() for cell in line.split("\t")]
    return fields


def _is_whole_row(line: str) -> bool:
    fields = _fields(line)
    is_spaced = len(fields) >= _LEAST_FIELDS and "\t" not in line and _ROW.match(line)
    return bool(is_spaced or len(fields) == _FIELDS) and all(map(_NUMBER.fullmatch, fields))


def _is_heading(fields: list[str]) -> bool:
    given = list(filter(None, fields[_has_index(fields) :]))
    return given in _POSITIONS or 2 * sum(map(bool, map(_NUMBER.fullmatch, given))) <= len(given)


def _has_index(header: list[str]) -> bool:
    return len(header) > _FIELDS and header[0].lower() in _INDEX_NAMES


def _without_index(line: str, fields: list[str], header: list[str]) -> list[str]:
    """A header that names only the 18 fields shows an index by rows that have one number more."""
    has_one_more = len(header) == _FIELDS == len(fields) - 1 and _NUMBER.fullmatch(fields[-1])
    is_indexed = _has_index(header) and (len(fields) > _FIELDS or max(map(line.count, _DELIMITERS)) >= _FIELDS)
    return fields[1:] if has_one_more or is_indexed else fields


def _names(header: str) -> list[str]:
    cells = [cell.strip(' "\n').lower() for cell in (header.split("\t") if "\t" in header else _fields(header))]
    return list(filter(None, cells[_has_index(cells) :]))


def _is_header(line: str) -> bool:
    names = _names(line)
    if names in _POSITIONS:
        return True
    return len(names) >= _LEAST_FIELDS and all(names[at].startswith(word) for word, at in _PLACES.items() if at < 4)


def _check_order(header: str, line: int) -> None:
    names = _names(header)
    if len(names) < _FIELDS or {"time", "number"}.intersection(names):  # a title, or names of several words
        return
    for word, place in _PLACES.items():
        found = [at for at, name in enumerate(names) if name.startswith(word)]
        if found and place not in found:
            raise InputError(
                f"line {line}: {names[found[0]][:40]!r} is column {found[0] + 1}, but field {place + 1} of the Standard"
                " Workload Format; put the columns in its order, or make it a CSV of job, submit, runtime and gpus"
            )


class _Reader:
    def __init__(self, queue_field: int, lines: Sequence[str]) -> None:
        self.unrequested = 0
        self._queue_field, self._lines = queue_field, lines
        self._summarised = ""

    def job(self, line: int, fields: list[str]) -> TraceJob:
        if len(fields) < _LEAST_FIELDS:
            raise UnusableRowError("too few fields", f"{len(fields)} of {_FIELDS}")
        fields = [field.removesuffix(".0") or "-1" for field in fields] + ["-1"] * (_FIELDS - len(fields))
        submit, wait, runtime, allocated, asked, requested = (self._number(fields[at]) for at in (1, 2, 3, 4, 7, 8))
        if fields[_STATUS] not in _PARTS:
            self._summarised = fields[0]
        elif fields[0] == self._summarised:
            raise UnusableRowError("a part of a job that has a row of its own")
        if runtime <= 0 and allocated <= 0 and fields[_STATUS] != _COMPLETED:
            raise UnusableRowError("it never started")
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
            user="" if (user := fields[_QUEUE_FIELDS["user"]]) == "-1" else user,
        )

    def _number(self, text: str) -> float:
        try:
            number = self._numbers.read(text) if "." in text and _GROUPED.fullmatch(text) else float(text)
        except ValueError:
            number = self._numbers.read(text)
        if number is None or not math.isfinite(number):
            raise UnusableRowError("a field that is not a number", repr(text[:40]))
        return number

    @cached_property
    def _numbers(self) -> Numbers:
        """Few files need this, and it takes a pass over every cell."""
        rows = [line for line in self._lines if not _is_comment(line)]
        cells = {cell for line in rows for cell in _fields(line) if not cell.isdecimal()}
        return Numbers(cells, prefers_points=all(line.count(";") < _LEAST_FIELDS - 1 for line in rows))
