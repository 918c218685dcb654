"""The first tables. A migration is never edited once it is released."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, Text

revision = "0001"
down_revision = None


def _text(name: str, primary_key: bool = False) -> Column[str]:
    return Column(name, Text, nullable=False, primary_key=primary_key)


def _number(name: str, nullable: bool = False) -> Column[float]:
    return Column(name, Double, nullable=nullable)


def upgrade() -> None:
    ending = "outcome", "detail", "for_namespace", "for_gang", "for_queue"
    op.create_table(
        "recording",
        Column("id", Integer, primary_key=True, autoincrement=False),
        *map(_text, ("cluster", "writer")),
        Column("batch", BigInteger, nullable=False),
        *map(_number, ("began", "until", "retention", "kept_since")),
        Column("last_run", BigInteger, nullable=False),
    )
    op.create_table(
        "runs",
        Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True, autoincrement=False),
        *map(_text, ("namespace", "gang", "tie", "job", "queue", "user", "model", *ending)),
        Column("priority", BigInteger, nullable=False),
        Column("is_preemptible", Boolean, nullable=False),
        Column("pods", Integer, nullable=False),
        *map(_number, ("submitted", "started", "gpus", "gpu_seconds")),
        *(_number(name, True) for name in ("declared", "checkpointed", "stopped", "last_end", "ended", "outcome_at")),
    )
    op.create_index("runs_by_end", "runs", ["ended", "id", "namespace", "queue", "user", "model", "outcome", "gang"])
    op.create_index("runs_by_gang", "runs", ["gang"])
    op.create_index("runs_by_job", "runs", ["job"])
    op.create_table(
        "members",
        _text("uid", True),
        Column("run", BigInteger, nullable=False),
        _text("model"),
        *map(_number, ("gpus", "started")),
        *(_number(name, True) for name in ("stopped", "due", "ended")),
    )
    op.create_table(
        "evictions",
        Column("run", BigInteger, nullable=False, index=True),
        *map(_number, ("time", "gpus")),
        *map(_text, ending),
        Column("pods", Integer, nullable=False),
    )
    op.create_table(
        "usage",
        Column("length", Integer, primary_key=True),
        Column("start", BigInteger, primary_key=True),
        *(_text(name, True) for name in ("queue", "namespace", "user", "model")),
        _number("gpu_seconds"),
        sqlite_with_rowid=False,
    )
    op.create_table("gaps", _number("since"), _number("until"))
