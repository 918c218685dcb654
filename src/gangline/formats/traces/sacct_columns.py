"""Splits sacct's lines into columns. Any text may be its `--delimiter`, which it does not escape in a value."""

import contextlib
import csv
import re
from collections.abc import Collection
from itertools import pairwise
from typing import Self

from gangline.formats.errors import InputError
from gangline.formats.traces.rows import UnusableRowError

IDS = ("jobid", "jobidraw")

_FREE_TEXT = re.compile(
    "jobname|constraints|(admin|system)?comment|extra|workdir|submitline|container|std(in|out|err)|wckey|licenses"
)
_LISTS = re.compile("nodelist|flags|qosreq|(alloc|req)gres")  # of items with commas between them
_GAP = re.compile(r"(?<=[a-z])(?:\\t|[^a-z])+(?=[a-z])")  # sacct prints --delimiter='\t' as those two characters
_IN_VALUES = frozenset(":-=/._+")  # of times, resources and job ids
_TRES = re.compile(r"(billing|cpu|energy|v?mem|node|pages|[a-z]+/[^=]+)=")
_MOMENT = r"\d[\d./:+ TZAPM-]{8,}|Unknown|None"
_DURATION = r"[\d.-]*\d:[\d:.]+|UNLIMITED|Partition_Limit|INVALID|"
# What tells whether a cell could be in this column.
_FORMS = {
    name: re.compile(form, re.A)
    for form, names in (
        (_MOMENT, "submit eligible start end"),
        (_DURATION, "elapsed timelimit"),
        (r"\d[\w.+\[\]%,-]*", "jobid jobidraw"),
        (r"[\d.]+K?", "elapsedraw alloccpus ncpus reqcpus nnodes allocnodes reqnodes"),
        (r"[A-Z_]+( by \d+)?", "state"),
        (r"\S+=\S+|", "alloctres reqtres"),
    )
    for name in names.split()
}


class Columns:
    """The columns that a header names, in lower case, and the delimiter between them."""

    def __init__(self, names: list[str], delimiter: str) -> None:
        self.names, self._delimiter = names, delimiter
        self._could_hold_it = [at for at, name in enumerate(names) if _could_hold(name, delimiter)]

    @classmethod
    def of_header(cls, line: str) -> Self | None:
        if "jobid" not in line[:4096].lower() or line.lstrip().startswith((";", "#")):
            return None
        line = line.replace('"', "").lower()
        gaps = [gap.strip(" ") or gap for gap in _GAP.findall(line)]
        if not gaps or (gaps[0].startswith(" ") and set(gaps) != {" "}):  # padded columns cut their values short
            return None
        delimiter = max(dict.fromkeys(gaps[:200]), key=gaps[:200].count)
        names = [name.strip() for name in line.split(delimiter)]
        return cls(names, delimiter) if set(IDS).intersection(names) else None

    def row(self, line: str, needed: Collection[str]) -> dict[str, str]:
        """The line's cells by their columns' names. Only those that are `needed` are sure to be right."""
        cells = self._split(line)
        if len(cells) > len(self.names) and self._delimiter in _IN_VALUES:
            raise InputError(
                f"its delimiter {self._delimiter!r} is also in its values; run sacct without --delimiter, or with ';'"
            )
        if len(cells) > len(self.names) and self._could_hold_it:
            cells = self._rejoined(cells, needed)
        if len(cells) != len(self.names):
            raise UnusableRowError("not as many fields as the header", f"{len(cells)} for {len(self.names)}")
        return dict(zip(self.names, map(str.strip, cells), strict=True))

    def _split(self, line: str) -> list[str]:
        if '"' in line and len(self._delimiter) == 1:  # sacct quotes nothing, but a spreadsheet that saves it does
            with contextlib.suppress(csv.Error):
                cells = next(csv.reader([line], delimiter=self._delimiter, strict=True))
                if len(cells) == len(self.names):
                    return cells
        cells = line.split(self._delimiter)
        return _with_whole_tres(cells) if self._delimiter == "," and len(cells) > len(self.names) else cells

    def _rejoined(self, cells: list[str], needed: Collection[str]) -> list[str]:
        """Gives the extra cells to the columns that could hold the delimiter, if every way to do so reads alike.

        A column's shift is the number of extra cells before it. The columns between two that could hold the delimiter
        share one, and it never falls from left to right. So every way lies between the least shifts and the greatest.
        """
        extra, between = len(cells) - len(self.names), list(pairwise(self._could_hold_it))
        least, greatest = [0], [extra]
        for left, right in between:
            least.append(self._first_fit(cells, left, right, range(least[-1], extra + 1)))
        for left, right in reversed(between):
            greatest.insert(0, self._first_fit(cells, left, right, range(greatest[0], -1, -1)))
        one, other = self._joined(cells, [*least, extra]), self._joined(cells, [0, *greatest])
        for name, this, that in zip(self.names, one, other, strict=True):
            if this != that and name in needed:
                detail = f"{name} could be {this[:40]!r} or {that[:40]!r}; give sacct another --delimiter"
                raise UnusableRowError("the delimiter in a field that cannot be told", detail)
        return one

    def _first_fit(self, cells: list[str], left: int, right: int, shifts: range) -> int:
        forms = [(at, _FORMS[self.names[at]]) for at in range(left + 1, right) if self.names[at] in _FORMS]
        for shift in shifts:
            if all(form.fullmatch(cells[at + shift].strip()) for at, form in forms):
                return shift
        raise UnusableRowError("not as many fields as the header", f"{len(cells)} for {len(self.names)}")

    def _joined(self, cells: list[str], shifts: list[int]) -> list[str]:
        cells = list(cells)
        for at, (before, after) in zip(self._could_hold_it, pairwise(shifts), strict=True):
            end = at + after - before + 1
            cells[at:end] = [self._delimiter.join(cells[at:end])]
        return cells


def _could_hold(name: str, delimiter: str) -> bool:
    is_list = delimiter == "," and _LISTS.fullmatch(name)
    return bool(_FREE_TEXT.fullmatch(name) or is_list or (name, delimiter) == ("state", " "))  # CANCELLED by 7


def _with_whole_tres(pieces: list[str]) -> list[str]:
    """Puts lists such as cpu=8,node=1 together again. A resource that is named twice begins the next list."""
    cells: list[list[str]] = []
    named: set[str] = set()
    for piece in pieces:
        resource = _TRES.match(piece.strip())
        if not (resource and named) or resource[1] in named:
            cells.append([])
            named.clear()
        cells[-1].append(piece.strip() if resource else piece)
        if resource:
            named.add(resource[1])
    return [",".join(cell) for cell in cells]
