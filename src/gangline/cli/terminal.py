"""Writing for people and for programs. Names and messages are always shown as text, never as markup."""

import shutil
import sys
import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence

import msgspec

from gangline.formats.text import printable

_NAMES_SHOWN = 4
_WIDEST_COLUMN = 64  # a longer cell pushes only its own row aside
_WIDTH_OF_A_PIPE = 10_000  # a row stays on one line, for grep


def warn(text: str) -> None:
    print(f"warning: {printable(text)}", file=sys.stderr)


def say(text: str = "") -> None:
    """On a terminal, long lines are folded between words and keep their indent."""
    line = printable(text)
    if sys.stdout.isatty() and line:
        indent = " " * (len(line) - len(line.lstrip(" -")) + 2)
        line = textwrap.fill(line, shutil.get_terminal_size().columns, subsequent_indent=indent, break_on_hyphens=False)
    print(line)


def write_json(document: object) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(document) + b"\n")


def write_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        table.add_column(heading, overflow="fold", no_wrap=heading != headings[-1] and heading != headings[0])
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else _WIDTH_OF_A_PIPE)
    with console.capture() as capture:
        console.print(table)
    for line in capture.get().splitlines():
        print(line.rstrip())


def write_columns(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """A table that may have a row for every pod. Each stays on one line, as kubectl's do."""
    cells = [list(headings), *([printable(cell) for cell in row] for row in rows)]
    widths = [min(max(map(len, column)), _WIDEST_COLUMN) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def some_of(names: Sequence[str]) -> str:
    shown = ", ".join(names[:_NAMES_SHOWN])
    return shown if len(names) <= _NAMES_SHOWN else f"{shown} and {len(names) - _NAMES_SHOWN} more"


def nodes_with_counts(nodes: Iterable[str]) -> str:
    counts = sorted(Counter(nodes).items(), key=lambda item: (len(item[0]), item[0]))
    return some_of([node if count == 1 else f"{node} ({count})" for node, count in counts])
