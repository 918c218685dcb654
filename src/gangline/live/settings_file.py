"""Reloads the settings file when it changes. An invalid file changes nothing."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import asdict

from gangline.formats.errors import InputError
from gangline.formats.settings import parse_settings, read_contents
from gangline.live.logs import log
from gangline.live.metrics import SETTINGS_VALID
from gangline.model.settings import Settings

_POLL_SECONDS = 0.5


async def follow_settings(path: Path, settings: Settings, apply: Callable[[Settings], None]) -> None:
    """Calls `apply` with each valid change to the file.

    It polls, which also sees a ConfigMap's swap of symbolic links. A pipe cannot be read twice, and is left alone.
    """
    before = parsed = None
    is_a_file = path.is_file()
    while is_a_file:
        await asyncio.sleep(_POLL_SECONDS)
        data = await asyncio.to_thread(_read, path)
        # A file that is being written must not end a pause on evictions.
        if data == before and data != parsed:
            parsed, is_first = data, parsed is None
            try:
                if isinstance(data, str):
                    raise InputError(data)
                if not data.strip() and settings != parse_settings(data, settings):
                    raise InputError("it is empty; for the defaults, write {}")
                read = parse_settings(data, settings)
            except InputError as error:
                SETTINGS_VALID.set(0)
                log.error("keeping the settings as they were", file=str(path), problem=str(error))
            else:
                SETTINGS_VALID.set(1)
                changed = {name: str(value) for name, value in asdict(read).items() if value != getattr(settings, name)}
                if changed or not is_first:
                    log.info("settings read", file=str(path), changed=" ".join(f"{k}={v}" for k, v in changed.items()))
                if changed:
                    apply(settings := read)
        before = data


def _read(path: Path) -> bytes | str:
    """The file's contents as bytes, or the error as text."""
    try:
        return read_contents(path)
    except InputError as error:
        return str(error)
