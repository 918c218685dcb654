"""Reads the history, as far as the reader may see it."""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import ColumnElement, Connection, Table, case, func, literal, literal_column, select, tuple_, union_all

from gangline.history import schema
from gangline.history.database import Database
from gangline.history.hours import A_MONDAY, DAY, HOUR, WEEK, covering, end_of, start_of
from gangline.history.records import NOT_EVICTIONS, Evicted, Gap, Recording, Run

Ended = TypeVar("Ended", Run, Evicted)

EVICTED = "Evicted"  # as a filter, any outcome that is an eviction

_RUNS_PER_PAGE = 2000
_MAX_GAPS = 1000
_MAX_BARS = 100


class Search(Struct, frozen=True):
    """What to read. An empty field matches all."""

    since: float = 0
    until: float = math.inf
    namespace: str = ""
    queue: str = ""
    user: str = ""
    model: str = ""
    outcome: str = ""
    name: str = ""  # a part of the gang's
    queues_below: frozenset[str] = frozenset()  # that `queue` stands for too
    visible: frozenset[str] | None = None  # the namespaces whose names the reader may see; None is all


class Coverage(NamedTuple):
    """What the history knows of the period that was asked for."""

    since: float
    until: float
    gaps: list[Gap]  # in that period, the time before the first record and after the last included


class Use(NamedTuple):
    """GPU-seconds, summed for some values of `schema.usage`'s columns. A name that is hidden is None."""

    names: tuple[str | None, ...]
    gpu_seconds: float


class Series(NamedTuple):
    """GPU-seconds in each period, by its start, for some names. All other names are under None."""

    length: int
    sums: dict[str | None, dict[int, float]]


def fields_of(kind: type[Struct], table: Table) -> list[ColumnElement[Any]]:
    return [table.c[name] for name in kind.__struct_fields__]


def recording_in(connection: Connection, for_update: bool = False) -> Recording | None:
    query = select(*fields_of(Recording, schema.recording))
    row = connection.execute(query.with_for_update() if for_update else query).first()
    return Recording(*row) if row else None


def coverage(database: Database, search: Search, now: float, lag: float = 60) -> Coverage:
    """`lag` is how far behind a recorder may be that still runs.

    With no `since`, the period begins with the history.
    """
    with database.reading() as connection:
        recording, until = recording_in(connection), min(search.until, now)
        if recording is None:
            return Coverage(search.since or until, until, [Gap(search.since, until)] * bool(search.since))
        first = max(recording.began, recording.kept_since)
        since, table = search.since or first, schema.gaps
        stored = select(table.c.since, table.c.until).where(table.c.until > since, table.c.since < until)
        gaps = [Gap(*row) for row in connection.execute(stored.order_by(table.c.since.desc()).limit(_MAX_GAPS))]
    gaps += [Gap(since, first), *[Gap(recording.until, until)] * (recording.until + lag < now)]
    within = (Gap(max(gap.since, since), min(gap.until, until)) for gap in gaps)
    return Coverage(since, until, sorted((gap for gap in within if gap.since < gap.until), key=lambda gap: gap.since))


def finished_runs(database: Database, search: Search, limit: int, after: tuple[float, int] | None = None) -> list[Run]:
    """Those that ended in the period, the last first. `after` is the end and the id of the previous page's last."""
    runs = schema.runs
    conditions = [runs.c.ended >= search.since, *_matching(runs, search), *_of_runs(search)]
    conditions += [runs.c.ended < search.until] if search.until < math.inf else []
    conditions += [tuple_(runs.c.ended, runs.c.id) < tuple_(*map(literal, after))] if after else []
    order = runs.c.ended.desc(), runs.c.id.desc()
    ids = select(runs.c.id).where(*conditions).order_by(*order).limit(limit)
    with database.reading() as connection:
        rows = connection.execute(select(*fields_of(Run, runs)).where(runs.c.id.in_(ids)).order_by(*order))
        return [_as_visible(Run(*row), search.visible) for row in rows]


def pages_of_runs(database: Database, search: Search, limit: float = math.inf) -> Iterator[list[Run]]:
    """As `finished_runs`, for any number of them."""
    after = None
    while limit > 0 and (page := finished_runs(database, search, int(min(limit, _RUNS_PER_PAGE)), after)):
        yield page
        after, limit = (page[-1].ended or 0, page[-1].id), limit - len(page)


def runs_of(
    database: Database, namespace: str, gang: str, job: str, visible: Collection[str] | None, limit: int
) -> tuple[list[Run], list[Evicted]]:
    """The last runs of a gang and of its job, finished or not, and their evictions. The last come first."""
    runs, evictions = schema.runs, schema.evictions
    # Its namespace is put so that no index is tried for it.
    latest = select(*fields_of(Run, runs)).where(runs.c.namespace + "" == namespace).order_by(runs.c.id.desc())
    with database.reading() as connection:
        found = {row.id: Run(*row) for row in connection.execute(latest.where(runs.c.gang == gang).limit(limit))}
        job = job or next((run.job for run in found.values()), "")
        found |= {row.id: Run(*row) for row in connection.execute(latest.where(runs.c.job == job).limit(limit))}
        cause = [evictions.c[name] for name in ("outcome", "detail", "for_namespace", "for_gang", "for_queue")]
        time, sums = func.min(evictions.c.time), (func.sum(evictions.c.pods), func.sum(evictions.c.gpus))
        theirs = select(evictions.c.run, time, *cause, *sums).where(evictions.c.run.in_(found))
        rows: Any = connection.execute(theirs.group_by(evictions.c.run, *cause).order_by(time.desc()).limit(limit))
        evicted = [_as_visible(Evicted(*row), visible) for row in rows]
    return [_as_visible(found[key], visible) for key in sorted(found, reverse=True)], evicted


def in_whole_hours(search: Search) -> Search:
    """Use is kept by the hour, so a period is widened to those."""
    until = end_of(search.until, HOUR) if search.until < math.inf else math.inf
    return replace(search, since=start_of(search.since, HOUR), until=until)


def usage(database: Database, search: Search, by: Sequence[str]) -> list[Use]:
    """The sums for each combination of these columns, the largest first. The period must be in whole hours."""
    with database.reading() as connection:
        if (rows := _usage_rows(connection, search, WEEK)) is None:
            return []
        names = [_visible_name(rows, column, search.visible) for column in by]
        sums = select(*names, func.sum(rows.c.gpu_seconds)).group_by(*_first_columns(len(by)))
        found = [Use(tuple(row[:-1]), row[-1]) for row in connection.execute(sums) if round(row[-1] or 0, 3) > 0]
    return sorted(found, key=lambda use: (-use.gpu_seconds, str(use.names)))


def series(database: Database, search: Search, span: float, by: str, named: Collection[str]) -> Series:
    """Use over time, in the shortest periods of which not too many make up the `span`."""
    length = next((each for each in (HOUR, DAY) if span <= _MAX_BARS * each), WEEK)
    sums: dict[str | None, dict[int, float]] = {}
    with database.reading() as connection:
        if (rows := _usage_rows(connection, search, length)) is not None:
            name, start = _visible_name(rows, by, search.visible), rows.c.start - (rows.c.start - A_MONDAY) % length
            query = select(case((name.in_(named), name)), start, func.sum(rows.c.gpu_seconds))
            for key, period, seconds in connection.execute(query.group_by(*_first_columns(2))):
                sums.setdefault(key, {})[period] = seconds
    return Series(length, sums)


def _usage_rows(connection: Connection, search: Search, longest: int) -> Any:
    """The rows of the fewest periods that make up the one asked for, as a subquery. None if there are none."""
    if (recording := recording_in(connection)) is None:
        return None
    table, conditions = schema.usage, _matching(schema.usage, search)
    if search.model:
        conditions.append(table.c.model == search.model)
    if search.visible is not None and (search.namespace or search.user):  # or a guessed name would be confirmed
        conditions.append(table.c.namespace.in_(search.visible))
    since = max(search.since, recording.kept_since, A_MONDAY)
    until = min(search.until, end_of(recording.until, WEEK))
    parts = [
        select(table).where(table.c.length == length, table.c.start >= first, table.c.start < last, *conditions)
        for length, first, last in covering(int(since), int(until), longest)
    ]
    return union_all(*parts).subquery() if parts else None


def _matching(table: Table, search: Search) -> list[ColumnElement[bool]]:
    asked = {"namespace": search.namespace, "user": search.user}
    conditions = [table.c[column] == name for column, name in asked.items() if name]
    return conditions + [table.c.queue.in_({search.queue, *search.queues_below})] * bool(search.queue)


def _of_runs(search: Search) -> Iterator[ColumnElement[bool]]:
    runs = schema.runs
    if search.visible is not None:
        yield runs.c.namespace.in_(search.visible)
    if search.model:
        yield runs.c.model.contains(search.model, autoescape=True)  # far cheaper, and it refuses most
        yield ("+" + runs.c.model + "+").contains(f"+{search.model}+", autoescape=True)
    if search.outcome:
        yield runs.c.outcome.not_in(NOT_EVICTIONS) if search.outcome == EVICTED else runs.c.outcome == search.outcome
    if search.name:
        yield runs.c.gang.contains(search.name, autoescape=True)


def _visible_name(rows: Any, column: str, visible: Collection[str] | None) -> ColumnElement[Any]:
    name: ColumnElement[Any] = rows.c[column]
    return name if visible is None or column in ("queue", "model") else case((rows.c.namespace.in_(visible), name))


def _first_columns(count: int) -> list[ColumnElement[Any]]:
    """To group by. PostgreSQL cannot tell that two expressions with parameters are the same."""
    return [literal_column(str(place + 1)) for place in range(count)]


def _as_visible(row: Ended, visible: Collection[str] | None) -> Ended:
    """The row without the name of a preemptor that the reader may not see."""
    if visible is not None and row.for_namespace and row.for_namespace not in visible:
        row.detail = row.detail.replace(f"gang {row.for_namespace}/{row.for_gang}", "a gang")
        row.detail = "" if f"{row.for_namespace}/" in row.detail else row.detail
        row.for_namespace = row.for_gang = ""
    return row
