"""Alembic's entry point. `database.upgrade` hands it a connection whose transaction has begun."""

from alembic import context

from gangline.history.schema import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE, render_as_batch=True)
context.run_migrations()
