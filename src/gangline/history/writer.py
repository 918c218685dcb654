"""Stores the tracker's batches, each whole and once, and removes what is past the retention.

One writer records at a time. A new one takes over by putting its name in the `recording` row, which every batch of the
old one then finds changed.
"""

import secrets
from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import Connection, Table, bindparam, delete, insert, select, update
from sqlalchemy.dialects import postgresql, sqlite

from gangline.formats.errors import InputError
from gangline.history import schema
from gangline.history.database import Database
from gangline.history.hours import DAY, HOUR, LENGTHS, start_of
from gangline.history.queries import fields_of, recording_in
from gangline.history.records import Batch, Member, Recording, Run
from gangline.history.tracker import Tracker

DEFAULT_RETENTION = 400 * DAY

_RUNS_PER_REMOVAL = 5000


class ReplacedError(Exception):
    """Another writer has taken over."""


class Writer:
    """One process's access to the history as its recorder. Its methods block, and must not run at the same time."""

    def __init__(self, database: Database, cluster: str, retention: float | None) -> None:
        """With no `retention`, the database keeps the one that it has."""
        self._database, self._cluster, self._retention = database, cluster, retention
        self._name, self._batch = "", 0

    def take_over(self, now: float, if_silent_for: float = 0) -> tuple[Tracker, float | None] | None:
        """Becomes the writer, unless another has written within so many seconds.

        Returns a tracker that goes on from what is stored, and until when that goes, if there is anything.
        """
        name = secrets.token_hex(8)
        with self._database.writing() as connection:
            first = Recording(self._cluster, name, 0, now, now, DEFAULT_RETENTION, 0, 0)
            connection.execute(self._insert(schema.recording).on_conflict_do_nothing(), asdict(first) | {"id": 1})
            stored = recording_in(connection, for_update=True)
            assert stored
            if stored.cluster != self._cluster:
                raise InputError(f"{self._database.name}: it is another cluster's history; choose another --database")
            is_new = stored.writer == name
            if not is_new and if_silent_for and now < stored.until + if_silent_for:
                return None
            if self._retention is not None:
                stored.retention = self._retention
            stored.writer, stored.kept_since = name, _kept_since(stored, now)
            connection.execute(update(schema.recording), asdict(stored))
            members = [Member(*row) for row in connection.execute(select(*fields_of(Member, schema.members)))]
            theirs = select(*fields_of(Run, schema.runs)).where(schema.runs.c.id.in_(select(schema.members.c.run)))
            runs = [Run(*row) for row in connection.execute(theirs)]
        self._name, self._batch = name, stored.batch
        return Tracker(stored, runs, members), None if is_new else stored.until

    def store(self, batch: Batch) -> None:
        """After an error, call it with the same batch again. It may have been committed all the same."""
        with self._database.writing() as connection:
            stored = self._as_the_writer(connection)
            if stored.batch == self._batch:
                last_run = max([stored.last_run, *(run.id for run in batch.runs)])
                changes = {"batch": self._batch + 1, "until": batch.until, "last_run": last_run}
                connection.execute(update(schema.recording), changes)
                self._write(connection, batch)
        self._batch += 1

    def remove_old(self, now: float) -> tuple[float, bool]:
        """Removes some of what is past the retention. Returns from when all is kept, and whether more is to go."""
        runs, usage = schema.runs, schema.usage
        with self._database.writing() as connection:
            since = _kept_since(self._as_the_writer(connection), now)
            connection.execute(update(schema.recording), {"kept_since": since})
            old = list(connection.scalars(select(runs.c.id).where(runs.c.ended < since).limit(_RUNS_PER_REMOVAL)))
            connection.execute(delete(runs).where(runs.c.id.in_(old)))
            connection.execute(delete(schema.evictions).where(schema.evictions.c.run.in_(old)))
            connection.execute(delete(schema.gaps).where(schema.gaps.c.until < since))
            for length in LENGTHS:
                connection.execute(delete(usage).where(usage.c.length == length, usage.c.start <= int(since) - length))
        return since, len(old) == _RUNS_PER_REMOVAL

    def _as_the_writer(self, connection: Connection) -> Recording:
        stored = recording_in(connection, for_update=True)
        if not stored or stored.writer != self._name:
            raise ReplacedError
        return stored

    def _write(self, connection: Connection, batch: Batch) -> None:
        self._put(connection, schema.runs, batch.runs)
        self._put(connection, schema.members, batch.members)
        if batch.gone:
            by_uid = delete(schema.members).where(schema.members.c.uid == bindparam("gone"))
            connection.execute(by_uid, [{"gone": uid} for uid in batch.gone])
        for table, rows in ((schema.evictions, batch.evictions), (schema.gaps, batch.gaps)):
            if rows:
                connection.execute(insert(table), list(map(asdict, rows)))
        if batch.use:
            adding = self._insert(schema.usage)
            total = {"gpu_seconds": schema.usage.c.gpu_seconds + adding.excluded.gpu_seconds}
            connection.execute(
                adding.on_conflict_do_update(index_elements=schema.usage.primary_key, set_=total),
                [
                    {"length": length, "start": start, "gpu_seconds": seconds, **account._asdict()}
                    for (length, start, account), seconds in batch.use.items()
                ],
            )

    def _put(self, connection: Connection, table: Table, rows: Sequence[Struct]) -> None:
        """Adds the rows, or replaces those with their keys."""
        if rows:
            adding = self._insert(table)
            others = {column.name: adding.excluded[column.name] for column in table.c if not column.primary_key}
            putting = adding.on_conflict_do_update(index_elements=table.primary_key, set_=others)
            connection.execute(putting, list(map(asdict, rows)))

    def _insert(self, table: Table) -> Any:
        return (sqlite if self._database.is_sqlite else postgresql).insert(table)


def _kept_since(stored: Recording, now: float) -> float:
    """It never moves back, since what has been removed stays so."""
    return max(stored.kept_since, start_of(now - stored.retention, HOUR) if stored.retention else 0)
