"""The snapshot as JSON: a heading, and an item on each line.

Fields may be added within a version, so readers skip those that they do not know. The version goes up only when
skipping something would mislead.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta, field

from gangline.formats.errors import InputError
from gangline.formats.kubernetes import wire
from gangline.formats.kubernetes.pod_spec import read_selector
from gangline.formats.quantities import format_microseconds, parse_time
from gangline.formats.settings import from_fields, to_fields
from gangline.formats.snapshots.memory import Memory
from gangline.formats.snapshots.records import Record
from gangline.formats.sources import Item
from gangline.model.settings import DEFAULT_SCHEDULER_NAME, Settings

API_VERSION, KIND, VERSION = "gangline.dev/v1", "Snapshot", 1

_ITEMS_IN_A_CHUNK = 1000


class Heading(NamedTuple):
    """What a snapshot holds besides objects: its time, its settings and the scheduler's memory."""

    captured: float
    settings: Settings
    memory: Memory


class Snapshot(NamedTuple):
    """A heading and the objects."""

    heading: Heading
    records: Sequence[Record]


class _Version(wire.Wire):
    version: Annotated[int, Meta(ge=1)]


class _Fields(wire.Wire):
    captured_at: str
    settings: dict[str, Any] = {}
    memory: Memory = field(default_factory=Memory)


class _Flags(wire.Wire):
    scheduler_names: list[str] = []
    pool: list[wire.Expression] = []


def is_heading(item: Item) -> bool:
    return item.kind == KIND and item.api_version.startswith("gangline.dev/")


def read_heading(item: Item, warn: Callable[[str], None]) -> Heading:
    version = wire.decode(item.raw, _Version).version
    if version > VERSION or item.api_version != API_VERSION:
        raise InputError(
            f"it is of version {version} ({item.api_version}), and this gangline reads up to version {VERSION}"
            f" ({API_VERSION}); upgrade gangline"
        )
    fields = wire.decode(item.raw, _Fields)
    settings, others = read_settings(fields.settings)
    if unknown := ", ".join(others):
        warn(f"{item.file}: this gangline lacks the snapshot's settings {unknown[:200]}, so its plan may differ")
    return Heading(parse_time(fields.captured_at), settings, fields.memory)


def read_settings(document: dict[str, Any]) -> tuple[Settings, list[str]]:
    """The settings that `settings_document` wrote, and the keys that this release lacks."""
    flags = wire.decode(msgspec.json.encode(document), _Flags)
    names, pool = flags.scheduler_names or [DEFAULT_SCHEDULER_NAME], read_selector(wire.LabelSelector({}, flags.pool))
    settings, others = from_fields(document, Settings(frozenset(names), pool))
    return settings, [key for key in others if key not in _Flags.__struct_encode_fields__]


def settings_document(settings: Settings) -> dict[str, object]:
    """The settings as their file would give them, with the scheduler names and the pool."""
    pool = [wire.Expression(each.key, each.operator, list(each.values)) for each in settings.pool]
    return {"schedulerNames": sorted(settings.scheduler_names), "pool": pool, **to_fields(settings)}


def encoded(snapshot: Snapshot) -> Iterator[bytes]:
    (captured, settings, memory), records = snapshot
    heading = {
        "apiVersion": API_VERSION,
        "kind": KIND,
        "version": VERSION,
        "capturedAt": format_microseconds(captured),
        "settings": settings_document(settings),
        "memory": memory,
    }
    yield msgspec.json.encode(heading)[:-1] + b',"items":['
    for start in range(0, len(records), _ITEMS_IN_A_CHUNK):
        lines = (record.as_json() for record in records[start : start + _ITEMS_IN_A_CHUNK])
        yield (b",\n" if start else b"\n") + b",\n".join(lines)
    yield b"\n]}\n"
