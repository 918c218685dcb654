"""Moments and durations as Slurm and spreadsheets write them. None means that the text is not of that kind."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime

from gangline.formats.errors import InputError

# [days-][hours:]minutes:seconds. PowerShell puts a point after the days.
_CLOCK = re.compile(
    r"(?:(\d{1,6})(?:-| days?,? |\.(?=\d\d:\d\d:)))?(?:(\d{1,8}):)?(\d{1,4}):(\d\d(?:[.,]\d{1,9})?)", re.A
)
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


class LocalDates:
    """Reads one file's dates. A cell such as 6/13/2026 can be read only one way, and so tells how to read 6/1/2026."""

    def __init__(self, cells: Iterable[str]) -> None:
        dates = (date for date in map(_DATE.fullmatch, cells) if date and len(date[1]) < len(date[4]) == 4)
        self._days_at = {at for date in dates for at in (1, 3) if int(date[at]) > 12 >= int(date[4 - at])}

    def read(self, text: str) -> float | None:
        if not (date := _DATE.fullmatch(text)):
            return None
        hour, minute, second, half = date.groups("")[4:]
        hours = int(hour) % 12 + 12 * (half.upper() == "PM") if half else int(hour or 0)
        year, month, day = map(int, self._year_month_day(date))
        try:
            moment = datetime(year, month, day, hours, int(minute or 0), tzinfo=UTC)
        except ValueError:
            return None
        return moment.timestamp() + float(second.replace(",", ".") or 0)

    def _year_month_day(self, date: re.Match[str]) -> tuple[str, str, str]:
        first, separator, middle, last = date.group(1, 2, 3, 4)
        if len(first) == 4:
            return first, middle, last
        if len(last) == 4 and self._days_at == {3}:
            return last, first, middle
        if len(last) == 4 and (self._days_at == {1} or (separator == "." and not self._days_at)):
            return last, middle, first
        doubt = "its day or its month" if len(last) == 4 else "its year or its day"
        raise InputError(f"{date[0]!r} could have {doubt} first; write dates as 2026-06-01 12:00:00")
