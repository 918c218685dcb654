"""The settings file of `--config`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

import yaml
from msgspec import Meta, Raw, Struct, json
from msgspec.structs import asdict, fields, replace

from gangline.formats.errors import InputError, concerning
from gangline.formats.kubernetes import wire
from gangline.formats.quantities import format_decimal, parse_duration
from gangline.formats.sources import limits, split_documents
from gangline.formats.sources.yaml_documents import SEPARATE_THEM
from gangline.formats.workloads.rows import Row
from gangline.model.cluster import ClusterObject
from gangline.model.pods import Pod
from gangline.model.settings import Settings

_DEFAULTS = Settings()
# Each duration, and the least that it may be, in seconds.
_DURATIONS = {
    "stuck_after": 0,
    "repair_timeout": 0,
    "budget_grace": 0,
    "reclaim_patience": 0,
    "eviction_delay": 0,
    "reserve_after": 0,
    "reserve_horizon": 0,
    "volume_timeout": 1,
    "resync_every": 1,
    "stall_after": 5,
}


class SettingsFile(Struct, rename="camel", forbid_unknown_fields=True):
    """The file's keys. `make format` writes the chart's schema from them."""

    gpu_resources: tuple[str, ...] = _DEFAULTS.gpu_resources
    gpu_model_label: Annotated[str, Meta(min_length=1)] = _DEFAULTS.gpu_model_label
    gpu_models: dict[str, Annotated[str, Meta(min_length=1)]] = {}
    topology: Annotated[tuple[str, ...], Meta(max_length=16)] = _DEFAULTS.topology
    search_budget: wire.Count = _DEFAULTS.search_budget
    stuck_after: str | None = None
    repair_timeout: str | None = None
    hard_disruption_budgets: bool = False
    budget_grace: str | None = None
    reclaim_patience: str | None = None
    pause_evictions: bool = False
    max_evictions_per_minute: Annotated[int, Meta(ge=1)] | None = None
    eviction_delay: str | None = None
    cluster_grows: bool | None = None
    order: Literal["learnt", "age"] = _DEFAULTS.order
    reserve_after: str | None = None
    reserve_horizon: str | None = None
    volume_timeout: str | None = None
    resync_every: str | None = None
    stall_after: str | None = None
    workloads: list[Row] = []
    user_keys: Annotated[tuple[str, ...], Meta(max_length=16)] = _DEFAULTS.user_keys


_FIELDS = {field.encode_name: field.name for field in fields(SettingsFile)}
DURATION_KEYS = [key for key, name in _FIELDS.items() if name in _DURATIONS]


def read_changes(path: Path) -> dict[str, object]:
    """The settings that the file gives, by field, and no defaults."""
    with concerning(path):
        data = read_contents(path)
        values, documents = _values_in(data), split_documents(data)
        given = wire.decode(documents[0], dict[str, Raw]) if documents else {}
        return {_FIELDS[key]: values[_FIELDS[key]] for key in given if key in _FIELDS}


def read_contents(path: Path) -> bytes:
    try:
        with path.open("rb") as stream:
            data = stream.read(limits.MAX_SETTINGS_BYTES + 1)
    except OSError as error:
        raise InputError(error.strerror or str(error)) from None
    if len(data) > limits.MAX_SETTINGS_BYTES:
        raise InputError(f"it is longer than {limits.in_words(limits.MAX_SETTINGS_BYTES)}, the limit for settings")
    return data


def parse_settings(data: bytes, flags: Settings) -> Settings:
    return replace(flags, **_values_in(data))


def to_fields(settings: Settings) -> dict[str, object]:
    """The settings as a settings file would give them."""
    values: dict[str, object] = asdict(settings) | {"workloads": Raw(settings.workloads)}
    values["gpu_models"] = dict(settings.gpu_models)
    for name in _DURATIONS:
        if (seconds := getattr(settings, name)) is not None:
            values[name] = format_decimal(min(seconds, 1e11), 9) + "s"
    return {key: values[name] for key, name in _FIELDS.items()}


def from_fields(given: dict[str, object], flags: Settings) -> tuple[Settings, list[str]]:
    """Returns the settings, and the keys that this release lacks, which a later one's snapshot may have."""
    known = {key: value for key, value in given.items() if key in _FIELDS}
    return parse_settings(json.encode(known), flags), [key for key in given if key not in known]


def with_growth_inferred(settings: Settings, objects: Iterable[ClusterObject]) -> Settings:
    """Turns an unset `clusterGrows` on if a pod asks for nodes: the scheduler that wrote that had found it so."""
    if settings.cluster_grows is None and any(isinstance(each, Pod) and each.scale_up for each in objects):
        return replace(settings, cluster_grows=True)
    return settings


def _values_in(data: bytes) -> dict[str, object]:
    try:
        documents = split_documents(data)
    except InputError as error:  # settings are one document, so that advice would mislead
        raise InputError(str(error).removesuffix(SEPARATE_THEM)) from None
    if len(documents) > 1:
        raise InputError("it holds more than one document")
    _check_keys(data)
    values = asdict(wire.decode(documents[0], SettingsFile) if documents else SettingsFile())
    for row in values["workloads"]:
        with concerning(f"workloads, {row.name}"):
            row.check()
    values["gpu_models"] = tuple(sorted(values["gpu_models"].items()))
    values["workloads"] = json.encode(values["workloads"]).decode()
    return values | {name: _duration(key, name, values[name]) for key, name in _FIELDS.items() if name in _DURATIONS}


def _check_keys(data: bytes) -> None:
    """Refuses a key that is given twice or has no value. Either would silently undo a setting, such as a pause."""
    try:
        top = yaml.compose(data, yaml.CSafeLoader)
    except yaml.YAMLError:  # what YAML cannot read has been read as JSON
        return
    if top is None:
        return
    if not isinstance(top, yaml.MappingNode):
        raise InputError("it must be lines of `key: value`, with a space after each colon")
    seen = set()
    for key, value in top.value:
        if str(key.value) in seen or value.value == "":
            problem = "has no value" if value.value == "" else "is given twice"
            raise InputError(f"line {key.start_mark.line + 1}: {str(key.value)[:60]} {problem}")
        seen.add(str(key.value))


def _duration(key: str, name: str, text: str | None) -> float | None:
    with concerning(key):
        seconds: float | None = getattr(_DEFAULTS, name) if text is None else parse_duration(text)
    if seconds is not None and seconds < _DURATIONS[name]:
        raise InputError(f"{key} must be at least {_DURATIONS[name]}s")
    return seconds
