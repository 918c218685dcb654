"""Finished runs, and use over time. Each query runs on a thread."""

import asyncio
import math
from collections.abc import AsyncIterator
from typing import NamedTuple

from msgspec.structs import replace

from gangline.formats.errors import InputError
from gangline.history import queries, tables
from gangline.history.database import Database
from gangline.history.hours import HOUR, start_of
from gangline.history.periods import OUTCOMES, parse_outcome, parse_period
from gangline.history.queries import Coverage, Search, Series
from gangline.history.records import Evicted, Run
from gangline.render.documents import Document
from gangline.serve.asking import Asking, Context, NotFoundError
from gangline.serve.colours import COUNT, OTHER, colours_for

_RUNS_PER_PAGE, _RUNS_PER_ANSWER, _RUNS_OF_A_JOB = 50, 1000, 30
_DEFAULT_PERIOD = "7d"
_MAX_BARS = 600
_AXIS_LABELS = 6


class Bar(NamedTuple):
    """One period of the chart. Heights are in per cent of the axis."""

    start: int
    bands: list[tuple[str, float]]  # a colour and its height, from the bottom
    figures: list[tuple[str, float]]  # a name and its mean GPUs
    gpus: float
    has_gap: bool
    is_labelled: bool


class Chart(NamedTuple):
    """The mean GPUs in use in each period."""

    length: int
    bars: list[Bar]
    top: float  # of the axis


async def history(asking: Asking) -> Context:
    database, search = _database(asking), _search(asking)
    runs, found = await _page_of_runs(asking, database, search, _RUNS_PER_PAGE + 1)
    older = asking.link(after=_cursor(runs[_RUNS_PER_PAGE - 1])) if len(runs) > _RUNS_PER_PAGE else ""
    return {"runs": runs[:_RUNS_PER_PAGE], "older": older, "coverage": found, "outcomes": OUTCOMES}


async def history_json(asking: Asking) -> Document:
    runs, found = await _page_of_runs(asking, _database(asking), _search(asking), _RUNS_PER_ANSWER)
    after = _cursor(runs[-1]) if len(runs) == _RUNS_PER_ANSWER else None
    return {"runs": list(map(tables.run_document, runs)), "after": after} | tables.coverage_document(found)


async def history_csv(asking: Asking) -> AsyncIterator[str]:
    pages = queries.pages_of_runs(_database(asking), _search(asking))
    lines = (tables.csv_of(map(tables.run_document, page)) for page in pages)
    yield tables.csv_of([], tables.RUN_COLUMNS) + await asyncio.to_thread(next, lines, "")
    while text := await asyncio.to_thread(next, lines, ""):
        yield text


async def runs_of_job(asking: Asking, namespace: str, name: str, owner: str) -> tuple[list[Run], list[Evicted]]:
    if asking.database is None:
        return [], []
    visible = asking.viewer.visible
    return await asyncio.to_thread(queries.runs_of, asking.database, namespace, name, owner, visible, _RUNS_OF_A_JOB)


async def usage(asking: Asking) -> Context:
    database, by, now = _database(asking), asking.choice("by", tables.GROUPINGS), asking.board.now()
    search = queries.in_whole_hours(_search(asking, _DEFAULT_PERIOD))

    def read() -> tuple[Coverage, list[queries.Use], Series]:
        found, sums = queries.coverage(database, search, now), queries.usage(database, search, [by])
        named = [name for (name,), _ in sums if name is not None][:COUNT]
        return found, sums, queries.series(database, search, found.until - found.since, by, named)

    found, sums, series = await asyncio.to_thread(read)
    colours = colours_for(name for (name,), _ in sums if name is not None)
    return {
        "by": by,
        "groupings": tables.GROUPINGS,
        "coverage": found,
        "page": asking.page(sums),
        "total": sum(use.gpu_seconds for use in sums),
        "largest": sums[0].gpu_seconds if sums else 0,
        "seconds": max(found.until - found.since, 1),
        "colours": colours,
        "chart": _chart(series, found, colours) if sums else None,
        "period": asking.get("since") or _DEFAULT_PERIOD,
    }


async def usage_json(asking: Asking) -> Document:
    documents, _, found = await _usage_documents(asking)
    return {"usage": documents} | tables.coverage_document(found)


async def usage_csv(asking: Asking) -> AsyncIterator[str]:
    documents, by, _ = await _usage_documents(asking)
    yield tables.csv_of(documents, [*by, "gpuHours"])


async def _usage_documents(asking: Asking) -> tuple[list[Document], list[str], Coverage]:
    database, by = _database(asking), tables.parse_groupings([asking.get("by") or "queue"])
    search = queries.in_whole_hours(_search(asking, _DEFAULT_PERIOD))
    sums = await asyncio.to_thread(queries.usage, database, search, by)
    found = await asyncio.to_thread(queries.coverage, database, search, asking.board.now())
    return [tables.use_document(use, by) for use in sums], by, found


def _database(asking: Asking) -> Database:
    if asking.database is None:
        raise NotFoundError(
            "these files have no history; `gangline serve -f FILE --database FILE` shows one beside them"
        )
    return asking.database


def _search(asking: Asking, period: str = "") -> Search:
    since, wanted = asking.get("since") or period * (not asking.get("until")), asking.filter()
    search = Search(*parse_period(since, asking.get("until"), asking.board.now()), visible=asking.viewer.visible)
    names = {name: getattr(wanted, name) for name in (*tables.GROUPINGS, "queues_below")}
    return replace(search, outcome=parse_outcome(asking.get("outcome")), name=asking.get("name"), **names)


async def _page_of_runs(asking: Asking, database: Database, search: Search, limit: int) -> tuple[list[Run], Coverage]:
    runs = await asyncio.to_thread(queries.finished_runs, database, search, limit, _parse_cursor(asking.get("after")))
    return runs, await asyncio.to_thread(queries.coverage, database, search, asking.board.now())


def _cursor(run: Run) -> str:
    return f"{run.ended!r}_{run.id}"


def _parse_cursor(text: str) -> tuple[float, int] | None:
    ended, _, key = text.partition("_")
    try:
        return (float(ended), int(key[:18])) if text else None
    except ValueError:
        raise InputError("this link to older runs is damaged") from None


def _chart(series: Series, found: Coverage, colours: dict[str, str]) -> Chart:
    length = series.length
    starts = range(start_of(found.since, length), math.ceil(found.until), length)[-_MAX_BARS:]
    columns: list[list[tuple[str | None, float]]] = []
    for start in starts:
        seconds = max(min(start + length, found.until) - max(start, start_of(found.since, HOUR)), 1)
        means = ((name, series.sums.get(name, {}).get(start, 0) / seconds) for name in (*colours, None))
        columns.append([(name, gpus) for name, gpus in means if gpus > 1e-6])
    top = _round_above(max((sum(gpus for _, gpus in column) for column in columns), default=1))
    every = -(-len(starts) // _AXIS_LABELS)
    bars = [
        Bar(
            start,
            [(OTHER if name is None else colours[name], round(100 * gpus / top, 2)) for name, gpus in column],
            [("others" if name is None else name or "none", gpus) for name, gpus in column],
            sum(gpus for _, gpus in column),
            any(gap.since < start + length and gap.until > start for gap in found.gaps),
            index % every == 0 and index <= len(starts) - every * 0.7,
        )
        for index, (start, column) in enumerate(zip(starts, columns, strict=True))
    ]
    return Chart(length, bars, top)


def _round_above(amount: float) -> float:
    """The top of an axis whose quarters are round numbers."""
    unit = 10.0 ** math.floor(math.log10(max(amount, 0.01) / 4))
    return next(4 * unit * step for step in (1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10) if 4 * unit * step >= amount * 0.9999)
