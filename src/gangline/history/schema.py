"""The tables, as the last migration leaves them."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, MetaData, Table, Text

VERSION_TABLE = "gangline_version"

metadata = MetaData()


def _texts(*names: str, primary_key: bool = False) -> list[Column[str]]:
    return [Column(name, Text, nullable=False, primary_key=primary_key) for name in names]


def _numbers(*names: str, nullable: bool = False) -> list[Column[float]]:
    return [Column(name, Double, nullable=nullable) for name in names]


_ENDING = "outcome", "detail", "for_namespace", "for_gang", "for_queue"

recording = Table(
    "recording",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),  # there is one row
    *_texts("cluster", "writer"),
    Column("batch", BigInteger, nullable=False),
    *_numbers("began", "until", "retention", "kept_since"),
    Column("last_run", BigInteger, nullable=False),
)
runs = Table(
    "runs",
    metadata,
    # SQLite keeps its rows in the order of a key only if that is an INTEGER, which has 64 bits there.
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True, autoincrement=False),
    *_texts("namespace", "gang", "tie", "job", "queue", "user"),
    Column("priority", BigInteger, nullable=False),
    Column("is_preemptible", Boolean, nullable=False),
    *_numbers("declared", nullable=True),
    *_numbers("submitted", "started"),
    *_texts("model"),
    *_numbers("gpus"),
    Column("pods", Integer, nullable=False),
    *_numbers("gpu_seconds"),
    *_numbers("checkpointed", "stopped", "last_end", "ended", "outcome_at", nullable=True),
    *_texts(*_ENDING),
    # It has every column that can be filtered by, so that no search reads a row that it does not return.
    Index("runs_by_end", "ended", "id", "namespace", "queue", "user", "model", "outcome", "gang"),
    Index("runs_by_gang", "gang"),
    Index("runs_by_job", "job"),
)
members = Table(
    "members",
    metadata,
    *_texts("uid", primary_key=True),
    Column("run", BigInteger, nullable=False),
    *_texts("model"),
    *_numbers("gpus", "started"),
    *_numbers("stopped", "due", "ended", nullable=True),
)
evictions = Table(
    "evictions",
    metadata,
    Column("run", BigInteger, nullable=False, index=True),
    *_numbers("time"),
    *_texts(*_ENDING),
    Column("pods", Integer, nullable=False),
    *_numbers("gpus"),
)
usage = Table(
    "usage",
    metadata,
    Column("length", Integer, primary_key=True),  # of the period: an hour, a day or a week
    Column("start", BigInteger, primary_key=True),
    *_texts("queue", "namespace", "user", "model", primary_key=True),
    *_numbers("gpu_seconds"),
    sqlite_with_rowid=False,
)
gaps = Table("gaps", metadata, *_numbers("since", "until"))
