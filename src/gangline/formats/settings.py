"""The settings file of `--config`."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from gangline.formats import wire
from gangline.formats.documents import split_documents
from gangline.formats.errors import InputError
from gangline.formats.quantities import parse_duration
from gangline.model.settings import Settings

_DEFAULTS = Settings()


class _SettingsFile(Struct, rename="camel", forbid_unknown_fields=True):
    gpu_resources: tuple[str, ...] = _DEFAULTS.gpu_resources
    topology: Annotated[tuple[str, ...], Meta(max_length=16)] = _DEFAULTS.topology
    search_budget: Annotated[int, Meta(ge=0)] = _DEFAULTS.search_budget
    stuck_after: str | None = None
    repair_timeout: str | None = None
    hard_disruption_budgets: bool = False


def read_settings(path: Path) -> Settings:
    try:
        documents = split_documents(path.read_bytes())
        if len(documents) > 1:
            raise InputError("it holds more than one document")
        file = wire.decode(documents[0], _SettingsFile) if documents else _SettingsFile()
        stuck_after = _DEFAULTS.stuck_after if file.stuck_after is None else parse_duration(file.stuck_after)
        repair = _DEFAULTS.repair_timeout if file.repair_timeout is None else parse_duration(file.repair_timeout)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return Settings(
        gpu_resources=file.gpu_resources,
        topology=file.topology,
        search_budget=file.search_budget,
        stuck_after=stuck_after,
        repair_timeout=repair,
        hard_disruption_budgets=file.hard_disruption_budgets,
    )
