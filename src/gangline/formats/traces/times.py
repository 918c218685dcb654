"""Moments and durations as Slurm and spreadsheets write them. None means that the text is not of that kind."""

import re
from datetime import UTC, datetime

from gangline.formats.errors import InputError

# [days-][hours:]minutes:seconds
_CLOCK = re.compile(r"(?:(\d{1,6})(?:-| days?,? ))?(?:(\d{1,8}):)?(\d{1,4}):(\d\d(?:[.,]\d{1,9})?)", re.A)
_DATE = re.compile(
    r"(\d{1,4})([./-])(\d\d?)\2(\d{1,4})(?:(?:T|,? +)(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d{1,9})?))?\s?([AP]M)?)?",
    re.I,
)


def on_a_clock(text: str) -> float | None:
    if not (clock := _CLOCK.fullmatch(text)):
        return None
    days, hours, minutes, seconds = (float(part.replace(",", ".")) for part in clock.groups("0"))
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def iso_moment(text: str) -> float | None:
    """Seconds since 1970. With no zone it is taken as UTC, so that a replay is the same on every machine."""
    try:
        moment = datetime.fromisoformat(text.removesuffix(" UTC"))
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def local_moment(text: str) -> float | None:
    """As a spreadsheet rewrites a date, where the order of its parts is beyond doubt."""
    if not (date := _DATE.fullmatch(text)):
        return None
    first, separator, month, last, hour, minute, second, half = date.groups("")
    if len(first) != 4 and (separator != "." or len(last) != 4):
        raise InputError(f"{text!r} could have its day or its month first; write dates as 2026-06-01 12:00:00")
    year, day = (first, last) if len(first) == 4 else (last, first)
    hours = int(hour) % 12 + 12 * (half.upper() == "PM") if half else int(hour or 0)
    try:
        moment = datetime(int(year), int(month), int(day), hours, int(minute or 0), tzinfo=UTC)
    except ValueError:
        return None
    return moment.timestamp() + float(second.replace(",", ".") or 0)
