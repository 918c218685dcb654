"""`gangline history` and `gangline usage`, and the history as `simulate` takes it."""

import math
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import chain

import msgspec
from msgspec.structs import replace

from gangline.cli.options import Tables
from gangline.cli.terminal import say, warn, write_columns, write_json
from gangline.formats.quantities import format_decimal, format_time
from gangline.formats.text import printable
from gangline.history import queries, tables
from gangline.history.database import Database
from gangline.history.hours import HOUR
from gangline.history.periods import parse_outcome, parse_period
from gangline.history.queries import Coverage, Search
from gangline.history.records import Run
from gangline.history.trace import trace_of
from gangline.model.traces import Trace
from gangline.render.listings import span_in_words

_ROWS_OF_A_TABLE = 50


def search_from(since: str, until: str, outcome: str = "", **names: str) -> Search:
    first, last = parse_period(since, until, time.time())
    stored = {field: printable(name) for field, name in names.items()}  # as the recorder spells them
    return replace(Search(first, last, outcome=parse_outcome(outcome)), **stored)


def history(place: str, search: Search, limit: int | None, output: Tables) -> None:
    most = limit or (_ROWS_OF_A_TABLE if limit is None and output is Tables.TABLE else math.inf)
    with _opened(place) as database:
        found = _coverage(database, search)
        if output is Tables.TABLE:
            _print_runs(list(chain.from_iterable(queries.pages_of_runs(database, search, most + 1))), most)
            return
        pages = (map(tables.run_document, page) for page in queries.pages_of_runs(database, search, most))
        if output is Tables.CSV:
            sys.stdout.write(tables.csv_of([], tables.RUN_COLUMNS))
            sys.stdout.writelines(map(tables.csv_of, pages))
        else:
            runs = [msgspec.Raw(msgspec.json.encode(run)) for page in pages for run in page]
            write_json({"runs": runs} | tables.coverage_document(found))


def usage(place: str, search: Search, groupings: list[str], output: Tables) -> None:
    by, search = tables.parse_groupings(groupings), queries.in_whole_hours(search)
    with _opened(place) as database:
        found, sums = _coverage(database, search), queries.usage(database, search, by)
    documents, total = [tables.use_document(use, by) for use in sums], sum(use.gpu_seconds for use in sums)
    if output is Tables.JSON:
        write_json({"usage": documents} | tables.coverage_document(found))
    elif output is Tables.CSV:
        sys.stdout.write(tables.csv_of(documents, [*by, "gpuHours"]))
    else:
        rows = [[*(n or "-" for n in names), _hours(seconds), f"{seconds / total:.1%}"] for names, seconds in sums]
        if rows:
            write_columns([*map(str.upper, by), "GPU-HOURS", "PART"], rows)
            say()
        say(f"{_hours(total)} GPU-hours from {format_time(found.since)} to {format_time(found.until)}")


def trace(place: str, since: str, until: str, queue_from: str | None) -> tuple[str, Trace]:
    """A name for the history that has no password, and its jobs."""
    with _opened(place) as database:
        return database.name, trace_of(database, search_from(since, until), time.time(), queue_from)


@contextmanager
def _opened(place: str) -> Iterator[Database]:
    with closing(Database(place)) as database:
        database.check()
        yield database


def _coverage(database: Database, search: Search) -> Coverage:
    found = queries.coverage(database, search, time.time())
    if gaps := tables.gaps_in_words(found):
        warn(gaps)
    return found


def _print_runs(runs: list[Run], most: float) -> None:
    if not runs:
        say("No finished run matches.")
        return
    headings = "JOB", "QUEUE", "USER", "GPUS", "MODEL", "WAITED", "RAN", "ENDED", "OUTCOME"
    write_columns(headings, map(_row, runs[: int(min(most, len(runs)))]))
    if len(runs) > most:
        warn(f"these are the last {most}; --limit 0 shows all")


def _row(run: Run) -> tuple[str, ...]:
    ended, preemptor = run.ended or run.started, tables.preemptor_of(run)
    return (
        *(f"{run.namespace}/{run.gang}", run.queue, run.user, format_decimal(run.gpus, 2), run.model or "-"),
        *(span_in_words(run.started - run.submitted), span_in_words(ended - run.started), format_time(ended)),
        f"{run.outcome} for {preemptor}" if preemptor else run.outcome + f" ({run.detail})" * bool(run.detail),
    )


def _hours(gpu_seconds: float) -> str:
    return f"{gpu_seconds / HOUR:,.2f}"
