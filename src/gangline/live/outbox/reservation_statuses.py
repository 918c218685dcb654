"""Keeps each Reservation's status up to date. The nodes in it are also what keeps the choice through a restart."""

from collections.abc import Iterable

from msgspec.structs import replace

from gangline.formats.kubernetes.kinds import RESERVATION
from gangline.live.api import Api
from gangline.live.outbox.rate_limiter import RateLimiter
from gangline.live.outbox.status_writer import StatusWriter, Target
from gangline.model.dated import ReservationStatus
from gangline.render.dated import status_document

_BETWEEN_ROUNDS_SECONDS = 1
_MOST_LISTED = 100  # of the gangs that still run


class ReservationStatuses:
    """Writes a Reservation's status when it differs from the last one that we wrote."""

    def __init__(self, api: Api, limiter: RateLimiter) -> None:
        self._api = api
        self._writer = StatusWriter(
            limiter, self._write, "cannot write reservation statuses", "reservation", _BETWEEN_ROUNDS_SECONDS
        )

    def submit(self, statuses: Iterable[ReservationStatus], has_a_pool: bool) -> None:
        """A scheduler with a pool leaves those that select none of it to the scheduler of another."""
        self._writer.want(
            {
                Target(each.reservation.name, each.reservation.uid): status_document(_unnamed(each), _MOST_LISTED)
                for each in statuses
                if each.selected or not has_a_pool
            }
        )

    async def deliver(self) -> None:
        await self._writer.deliver()

    async def _write(self, reservation: Target, status: object) -> None:
        steps = [
            {"op": "test", "path": "/metadata/uid", "value": reservation.uid},
            {"op": "add", "path": "/status", "value": status},
        ]
        await self._api.patch(f"{RESERVATION.path_of(reservation.key)}/status", steps)


def _unnamed(status: ReservationStatus) -> ReservationStatus:
    """Without the names of the work on its nodes, since every user may read a Reservation."""
    return replace(status, still_running=tuple(replace(each, name="") for each in status.still_running))
