"""The log: one `key=value` line per event, on standard error."""

import sys

import structlog
from structlog.typing import EventDict, FilteringBoundLogger

from gangline.formats.text import printable


def _as_text(_logger: object, _level: str, event: EventDict) -> EventDict:
    return {key: printable(value) if isinstance(value, str) else value for key, value in event.items()}


log: FilteringBoundLogger = structlog.wrap_logger(
    structlog.PrintLogger(sys.stderr),
    processors=[
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="%Y-%m-%dT%H:%M:%SZ", key="time"),
        _as_text,
        structlog.processors.LogfmtRenderer(key_order=["time", "level", "event"]),
    ],
)
