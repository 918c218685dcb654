"""The rate limit that statuses and events share."""

import asyncio
from collections.abc import Callable

from gangline.live import clock

_WRITES_PER_SECOND = 200
_WRITES_PER_SECOND_BESIDE_BINDS = 10
_POLL_SECONDS = 0.025


class RateLimiter:
    """Spaces writes evenly, and more widely for as long as binds wait."""

    def __init__(self, binds_are_waiting: Callable[[], bool]) -> None:
        self._binds_are_waiting = binds_are_waiting
        self._next = self._next_beside_binds = 0.0

    async def wait(self, yields_to_binds: bool = True) -> None:
        now = clock.monotonic()
        turn = max(self._next, now)
        self._next = turn + 1 / _WRITES_PER_SECOND
        await asyncio.sleep(turn - now)
        if not yields_to_binds:
            return
        turn = max(self._next_beside_binds, turn)
        self._next_beside_binds = turn + 1 / _WRITES_PER_SECOND_BESIDE_BINDS
        # On a busy cluster most passes bind something, in far less time than these turns would take.
        while self._binds_are_waiting():
            if (left := turn - clock.monotonic()) <= _POLL_SECONDS:
                await asyncio.sleep(left)
                return
            await asyncio.sleep(_POLL_SECONDS)
        self._next_beside_binds = 0
