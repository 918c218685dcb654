"""Dated reservations as tables."""

from collections.abc import Sequence

from gangline.cli.gang_tables import section
from gangline.cli.terminal import some_of
from gangline.formats.quantities import format_time
from gangline.model.dated import ReservationStatus
from gangline.render.dated import state_in_words


def reservation_section(statuses: Sequence[ReservationStatus]) -> None:
    section(("RESERVATION", "START", "END", "FOR", "GPUS", "NODES", "STATE"), list(map(_row, statuses)))


def still_running_section(statuses: Sequence[ReservationStatus]) -> None:
    rows = [
        (
            each.name,
            str(each.pods),
            str(each.gpus),
            status.reservation.name,
            "-" if each.ends is None else format_time(each.ends),
            "evicted if its room is needed" if each.is_evictable else "stays",
        )
        for status in statuses
        for each in status.still_running
    ]
    section(("STILL RUNNING", "PODS", "GPUS", "RESERVATION", "DECLARED END", "THEN"), rows)


def _row(status: ReservationStatus) -> tuple[str, ...]:
    reservation = status.reservation
    return (
        reservation.name,
        format_time(reservation.start),
        format_time(reservation.end),
        some_of(sorted(reservation.queues)) if reservation.queues else "maintenance",
        str(status.gpus),
        some_of(list(status.nodes)) if status.nodes else "-",
        state_in_words(status),
    )
