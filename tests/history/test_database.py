"""Opening a history, and its migrations."""

import shutil
import sqlite3
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import inspect, text

from gangline.formats.errors import InputError
from gangline.history import database as module
from gangline.history import schema
from gangline.history.database import MIGRATIONS, REVISION, Database
from gangline.sandbox.processes import free_ports
from tests.support.builders import pod
from tests.support.cli import gangline
from tests.support.postgres import PASSWORD
from tests.support.recording import ended

NEXT = """
import sqlalchemy
from alembic import op
revision, down_revision = "9000", "{last}"
def upgrade():
    op.add_column("runs", sqlalchemy.Column("note", sqlalchemy.Text))
    {more}
"""


def test_the_migrations_make_the_tables_that_the_code_uses(history):
    assert ScriptDirectory(str(MIGRATIONS)).get_heads() == [REVISION]
    with history.database.reading() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": schema.VERSION_TABLE})
        assert compare_metadata(context, schema.metadata) == []


def test_a_later_migration_keeps_the_runs_and_happens_whole_or_not_at_all(history, tmp_path, monkeypatch):
    def upgrade(more):
        (folder / "versions" / f"next_{len(more)}.py").write_text(NEXT.format(last=REVISION, more=more))
        try:
            history.database.upgrade()
        finally:
            (folder / "versions" / f"next_{len(more)}.py").unlink()

    def has_the_column():
        with history.database.reading() as connection:
            return "note" in [column["name"] for column in inspect(connection).get_columns("runs")]

    before = history.put(ended(pod("p", gpu=1, on="h"), 0)).tick().runs()
    with monkeypatch.context() as later:
        later.setattr(module, "MIGRATIONS", folder := shutil.copytree(MIGRATIONS, tmp_path / "migrations"))
        later.setattr(module, "REVISION", "9000")
        with pytest.raises(InputError, match="of an earlier release; `gangline serve` upgrades it"):
            history.database.check()
        with pytest.raises(InputError, match="no_such_table"):
            upgrade("op.execute('DELETE FROM no_such_table')")
        assert not has_the_column()
        upgrade("pass")
        assert (has_the_column(), history.runs(), len(before)) == (True, before, 1)
    for use in (history.database.check, history.database.upgrade):
        with pytest.raises(InputError, match="of a later release"):
            use()


def test_a_file_is_for_its_owner_alone_and_a_reader_cannot_change_it(tmp_path):
    with closing(Database(str(path := tmp_path / "a ?#% b.db"), writes=True)) as database:
        database.upgrade()
    assert path.stat().st_mode & 0o077 == 0
    with closing(Database(str(path))) as database, pytest.raises(InputError, match="readonly"):  # noqa: SIM117
        with database.reading() as connection:
            connection.execute(text("DELETE FROM runs"))


def test_another_programs_database_is_left_alone(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "theirs.db")) as theirs:
        theirs.execute("CREATE TABLE runs (id)")
    before = path.read_bytes()
    with closing(Database(str(path), writes=True)) as database, pytest.raises(InputError, match="another program's"):
        database.upgrade()
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("given", "named"),
    [
        ("{folder}/none.db", "there is no such history"),
        ("{folder}", "it is a folder"),
        ("{folder}/notes.txt", "file is not a database"),
        ("mysql://127.0.0.1/history", "begins with postgresql://"),
        (f"postgresql://me:{PASSWORD}@127.0.0.1:{{port}}/history", "onnection"),
        (f"postgresql://me@127.0.0.1:{{port}}/history?password={PASSWORD}", "onnection"),
        (f"postgresql://me:a@{PASSWORD}@127.0.0.1:{{port}}/history", "write that as %40"),
        (f"postgresql://me:{PASSWORD}@127.0.0.1:port/history", "cannot be read"),
        (f"postgresql://me:a@b/{PASSWORD}@127.0.0.1:{{port}}/history", "write that as %40"),
        (f" postgresql://me:{PASSWORD}@127.0.0.1:{{port}}/history\n", "onnection"),
        (f"'postgresql://me:{PASSWORD}@127.0.0.1:{{port}}/history'", "begins with postgresql://"),
        (f"jdbc:postgresql://127.0.0.1:{{port}}/history?password={PASSWORD}", "begins with postgresql://"),
        (f"postgresql:/me:{PASSWORD}@127.0.0.1:{{port}}/history", "begins with postgresql://"),
        (f"host=127.0.0.1 user=me password={PASSWORD}", "begins with postgresql://"),
    ],
)
def test_a_wrong_place_is_named_without_its_password(tmp_path, given, named):
    (tmp_path / "notes.txt").write_text("not a database\n" * 20)
    done = gangline("history", "--database", given.format(folder=tmp_path, port=free_ports(1)[0]))
    assert (done.returncode, named in done.stderr, PASSWORD in done.stderr) == (2, True, False), done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
