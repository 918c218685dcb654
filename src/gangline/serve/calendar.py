"""The dated reservations, drawn on a line of days."""

from typing import NamedTuple

from msgspec.structs import replace

from gangline.formats.quantities import format_time
from gangline.history.hours import DAY, start_of
from gangline.history.periods import parse_period
from gangline.model.dated import ReservationStatus, StillRunning
from gangline.render.dated import state_in_words
from gangline.serve.access import HIDDEN
from gangline.serve.asking import Asking, Context

_SPANS = "14", "7", "35", "91"  # days
_LABELS = 7
_LEAST_WIDTH = 0.6  # in per cent, so that an hour still shows


class Entry(NamedTuple):
    """A reservation, and where its bar is. That has no width if it is outside the days that are shown."""

    status: ReservationStatus
    state: str
    left: float  # in per cent
    width: float


def calendar(asking: Asking) -> Context:
    """The list has all that are yet to end, and those that ended in the days that are shown."""
    now, days = asking.board.now(), int(asking.choice("days", _SPANS))
    first = start_of(parse_period(asking.get("since"), "", now)[0] or now, DAY)

    def place(time: float) -> float:
        return round(min(max(100 * (time - first) / (days * DAY), 0), 100), 2)

    entries = []
    for status in reservations(asking):
        left, right = place(status.reservation.start), place(status.reservation.end)
        is_inside = status.reservation.end > first and left < 100
        if status.reservation.end > min(first, now):
            entries.append(Entry(status, state_in_words(status), left, max(right - left, _LEAST_WIDTH) * is_inside))
    return {
        "page": asking.page(entries),
        "days": days,
        "labels": range(first, first + days * DAY, days // _LABELS * DAY),
        "today": place(now) if first <= now < first + days * DAY else None,
        "earlier": asking.link(since=format_time(max(first - days * DAY, DAY))[:10], page=""),
        "later": asking.link(since=format_time(first + days * DAY)[:10], page=""),
    }


def reservations(asking: Asking) -> tuple[ReservationStatus, ...]:
    """Without the names of the work on their nodes that the viewer may not see."""

    def as_visible(work: StillRunning) -> StillRunning:
        return work if asking.viewer.sees(work.name.partition("/")[0]) else replace(work, name=HIDDEN)

    statuses = asking.listing.report.reservations
    return tuple(replace(each, still_running=tuple(map(as_visible, each.still_running))) for each in statuses)
