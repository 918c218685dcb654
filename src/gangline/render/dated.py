"""A dated reservation's status in words, and as JSON."""

from collections.abc import Iterator, Sequence

from gangline.formats.quantities import format_time
from gangline.model.dated import Bearing, ReservationPhase, ReservationStatus, StillRunning
from gangline.render.causes import listed
from gangline.render.messages import counted
from gangline.render.reason_lines import sentence

_NAMED = 3
_MAX_BEARINGS = 4


def reservation_document(status: ReservationStatus) -> dict[str, object]:
    reservation = status.reservation
    return {
        "name": reservation.name,
        "start": format_time(reservation.start),
        "end": format_time(reservation.end),
        "queues": sorted(reservation.queues),
        **status_document(status),
    }


def status_document(status: ReservationStatus, most_listed: int | None = None) -> dict[str, object]:
    """A Reservation's `status`."""
    return {
        "phase": status.phase,
        "met": status.is_met,
        "nodes": status.nodes,
        "gpus": status.gpus,
        "gpusInUse": status.gpus_in_use,
        "stillRunningGpus": sum(each.gpus for each in status.still_running),
        "stillRunning": list(map(_still_running, status.still_running[:most_listed])),
        "problems": list(problems_in_words(status)),
    }


def problems_in_words(status: ReservationStatus) -> Iterator[str]:
    """Why a reservation cannot be met."""
    asked = status.reservation.gpus
    if status.is_met:
        return
    if not status.selected:
        yield "it selects no node of this scheduler's pool"
    elif asked is not None and status.gpus < asked:
        yield f"it asks for {counted(asked, 'GPU')}, and the nodes that it can have offer {status.gpus}"
    if status.failed and status.is_short:
        yield f"no pod can start on {_some_of(status.failed)}"
    if status.conflicts:
        yield f"it needs nodes that Reservation {_some_of(status.conflicts)} has for some of that time"
    if status.unknown_queues:
        yield "there is no queue " + _some_of([name or '""' for name in status.unknown_queues])
    if work := status.in_the_way:
        when = "still on" if status.phase is ReservationPhase.ACTIVE else "not declared to have left"
        why = "maintenance evicts nobody" if status.reservation.is_maintenance else "cannot be evicted"
        names = _some_of([each.name for each in work]) if work[0].name else counted(len(work), "gang")
        yield f"{names} {'is' if len(work) == 1 else 'are'} {when} its nodes, and {why}"


def state_in_words(status: ReservationStatus) -> str:
    """Its problems or, with none, what its work may have to evict."""
    if problems := list(problems_in_words(status)):
        return "; ".join(problems)
    if status.phase is ReservationPhase.ENDED:
        return "it is over"
    gpus = sum(each.gpus for each in status.still_running)
    return f"it can be met, by evicting up to {counted(gpus, 'GPU')}" if gpus else "it can be met"


def bearing_in_words(bearing: Bearing, now: float) -> str:
    """What a reservation means for a gang that waits."""
    reservation, nodes = bearing.reservation, counted(bearing.nodes, "node that suits it", "nodes that suit it")
    name = f"Reservation {reservation.name}{' (maintenance)' * reservation.is_maintenance}"
    start, end = format_time(reservation.start), format_time(reservation.end)
    if bearing.is_for_its_queue:
        return f"{name} gives its queue {nodes} from {start} until {end}; it needs no quota there"
    effect = f"keeps it off {nodes} until {end}"
    if reservation.start <= now:
        return f"{name} {effect}"
    if bearing.closes_at < now:
        return f"{name} begins at {start}, and {effect}"
    return f"{name} begins at {start}; unless the gang starts by {format_time(bearing.closes_at)}, that {effect}"


def bearing_lines(bearings: Sequence[Bearing], now: float) -> Iterator[str]:
    """A sentence for each of the first few, and one for the rest."""
    yield from (sentence(bearing_in_words(each, now)) for each in bearings[:_MAX_BEARINGS])
    if rest := bearings[_MAX_BEARINGS:]:
        yield f"{counted(len(rest), 'later Reservation has', 'later Reservations have')} nodes that suit it too."


def bearing_document(bearing: Bearing, now: float) -> dict[str, object]:
    return {
        "name": bearing.reservation.name,
        "start": format_time(bearing.reservation.start),
        "end": format_time(bearing.reservation.end),
        "nodes": bearing.nodes,
        "closesAt": None if bearing.is_for_its_queue else format_time(max(bearing.closes_at, 0)),
        "message": bearing_in_words(bearing, now),
    }


def _still_running(work: StillRunning) -> dict[str, object]:
    known = {"gang": work.name, "queue": work.queue, "endsAt": None if work.ends is None else format_time(work.ends)}
    figures: dict[str, object] = {"pods": work.pods, "gpus": work.gpus, "evictable": work.is_evictable}
    return {key: value for key, value in known.items() if value} | figures


def _some_of(names: Sequence[str]) -> str:
    return listed([*names[:_NAMED], *[f"{len(names) - _NAMED} more"] * (len(names) > _NAMED)])
