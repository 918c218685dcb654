"""The log: one `key=value` line per event, on standard error."""

import math
import os
from contextlib import suppress

import structlog
from structlog.typing import EventDict, FilteringBoundLogger

from gangline.formats.text import printable
from gangline.live import clock


def _as_text(_logger: object, _level: str, event: EventDict) -> EventDict:
    return {key: printable(value) if isinstance(value, str) else value for key, value in event.items()}


class _StandardError:
    """A log sink that ignores write errors. A closed terminal or pipe must not stop a scheduler in mid-gang."""

    def info(self, line: str) -> None:
        with suppress(OSError):
            os.write(2, f"{line}\n".encode())

    warning = error = info


log: FilteringBoundLogger = structlog.wrap_logger(
    _StandardError(),
    processors=[
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="%Y-%m-%dT%H:%M:%SZ", key="time"),
        _as_text,
        structlog.processors.LogfmtRenderer(key_order=["time", "level", "event"]),
    ],
)


class RecurringWarning:
    """Logs a lasting problem when it begins and once a minute after that, however often it is met."""

    def __init__(self, event: str) -> None:
        self._event = event
        self._logged = -math.inf
        self._ongoing = False

    def report(self, problem: str, **fields: str) -> None:
        if clock.monotonic() - self._logged >= (60 if self._ongoing else 5):
            self._logged = clock.monotonic()
            log.warning(self._event, **fields, problem=problem)
        self._ongoing = True

    def clear(self) -> None:
        self._ongoing = False
