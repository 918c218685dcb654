"""Opens the history: a SQLite file by its path, or PostgreSQL by its URL."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, inspect, make_url, text
from sqlalchemy.exc import ArgumentError, DBAPIError, SQLAlchemyError

from gangline.formats.errors import InputError
from gangline.history.schema import VERSION_TABLE

REVISION = "0001"  # of the last migration
MIGRATIONS = Path(__file__).with_name("migrations")

_BUSY_SECONDS = 30
_CONNECT_SECONDS = 10
_MIGRATION_LOCK = 0x67616E67  # any number that every release agrees on
_POSTGRES_DEFAULTS = {"connect_timeout": str(_CONNECT_SECONDS), "tcp_user_timeout": "30000"}
_MEANT_AS_A_URL = re.compile(r"://|postgres(ql)?:|\bpassword\s*=", re.IGNORECASE)
_NEITHER = "the database must be the path of a SQLite file, or a URL that begins with postgresql://"


class DatabaseError(InputError):
    """The database cannot be reached, or has refused. The message has no password."""


class Database:
    """A history, with its pool of connections. Any thread may use it."""

    def __init__(self, place: str, writes: bool = False) -> None:
        url = _url_of(place)
        self.is_sqlite = url.get_backend_name() == "sqlite"
        self.name = str(url.database) if self.is_sqlite else str(url.set(drivername="postgresql", query={}))
        self._engine = _sqlite(Path(self.name), writes) if self.is_sqlite else _postgres(url)

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self._as_database_errors(), self._engine.connect() as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """One transaction, which is committed unless the block raises."""
        with self._as_database_errors(), self._engine.begin() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")  # the driver would leave tables' creation outside
            yield connection

    def upgrade(self) -> None:
        """Makes the tables, or brings an earlier release's up to date. That happens whole or not at all."""
        from alembic import command
        from alembic.config import Config

        with self.writing() as connection:
            if not self.is_sqlite:
                connection.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": _MIGRATION_LOCK})
            if self._revision(connection) is None and self.is_sqlite and inspect(connection).get_table_names():
                raise InputError(f"{self.name}: it is another program's database; choose another name")
            config = Config(attributes={"connection": connection})
            config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
            command.upgrade(config, "head")
        if self.is_sqlite:
            with self.reading() as connection:  # readers and the writer never wait for each other
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")

    def check(self) -> None:
        """Raises unless it is a history that this release can read."""
        with self.reading() as connection:
            revision = self._revision(connection)
        if revision is None:
            raise InputError(f"{self.name}: it holds no history; `gangline serve` records one")
        if revision != REVISION:
            raise InputError(f"{self.name}: it is of an earlier release; `gangline serve` upgrades it")

    def close(self) -> None:
        self._engine.dispose()

    def _revision(self, connection: Connection) -> str | None:
        if not inspect(connection).has_table(VERSION_TABLE):
            return None
        revision: str | None = connection.scalar(text(f"SELECT version_num FROM {VERSION_TABLE}"))
        if revision is not None and revision > REVISION:
            raise InputError(f"{self.name}: it is of a later release of gangline; upgrade this one")
        return revision

    @contextmanager
    def _as_database_errors(self) -> Iterator[None]:
        try:
            yield
        except SQLAlchemyError as error:
            cause = str(error.orig if isinstance(error, DBAPIError) else error).strip().partition("\n")[0]
            raise DatabaseError(f"{self.name}: {cause}") from None


def _url_of(place: str) -> URL:
    if not re.match(r"\s*[A-Za-z][\w+]*://", place):
        if _MEANT_AS_A_URL.search(place):  # as a path, it would be logged and be made a file's name, password and all
            raise InputError(_NEITHER)
        return URL.create("sqlite", database=str(Path(place).expanduser()))
    try:
        url = make_url(place.strip())  # a Secret that is made from a file ends in a newline
    except (ArgumentError, ValueError):
        raise InputError("the database's URL cannot be read; write postgresql://USER:PASSWORD@HOST:PORT/NAME") from None
    if url.get_backend_name() not in ("postgres", "postgresql"):
        raise InputError(_NEITHER)
    if "@" in f"{url.host}{url.database}":  # the rest of the password, which every error would quote
        raise InputError("the database's URL has an @ in its password; write that as %40")
    return url.set(drivername="postgresql+psycopg", query=_POSTGRES_DEFAULTS | dict(url.query))


def _sqlite(path: Path, writes: bool) -> Engine:
    try:
        if path.is_dir():
            raise InputError(f"{path}: it is a folder; give the name of a file")
        if not path.exists() and not writes:
            raise InputError(f"{path}: there is no such history; `gangline serve` records one, and --database names it")
        if not path.exists():
            path.touch(0o600)  # it names every tenant's jobs
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    address = f"{path.resolve().as_uri()}?mode={'rw' if writes else 'ro'}"
    engine = create_engine(
        URL.create("sqlite", database=str(path)),
        creator=lambda: sqlite3.connect(
            address, _BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True
        ),
    )

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _record: Any) -> None:
        connection.execute("PRAGMA temp_store=MEMORY")  # a container may have nowhere else to sort

    return engine


def _postgres(url: URL) -> Engine:
    try:
        return create_engine(url, pool_pre_ping=True)
    except ImportError:
        raise InputError("PostgreSQL needs psycopg: install gangline with its `postgres` extra") from None
    except ArgumentError as error:
        raise InputError(f"the database's URL cannot be used: {error}") from None
