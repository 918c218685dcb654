"""Follows the settings file. One that cannot be used changes nothing."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from gangline.formats.errors import InputError
from gangline.formats.settings import parse_settings
from gangline.live.logs import log
from gangline.live.metrics import SETTINGS_VALID
from gangline.model.settings import Settings

_POLL_SECONDS = 0.5


async def follow_settings(path: Path, settings: Settings, apply: Callable[[Settings], None]) -> None:
    """Polling also sees a ConfigMap's swap of links. A pipe cannot be read twice, and is left alone."""
    before = judged = None
    is_a_file = path.is_file()
    while is_a_file:
        await asyncio.sleep(_POLL_SECONDS)
        data = await asyncio.to_thread(_read, path)
        # An editor empties a file before it writes it, and an empty file would end a pause on evictions.
        if data == before and data != judged:
            judged = data
            try:
                if isinstance(data, str):
                    raise InputError(data)
                read = parse_settings(data, settings)
            except InputError as error:
                SETTINGS_VALID.set(0)
                log.error("keeping the settings as they were", file=str(path), problem=str(error))
            else:
                SETTINGS_VALID.set(1)
                if read != settings:
                    log.info("settings changed", file=str(path))
                    apply(settings := read)
        before = data


def _read(path: Path) -> bytes | str:
    """The contents, or the problem."""
    try:
        return path.read_bytes()
    except OSError as error:
        return str(error.strerror)
