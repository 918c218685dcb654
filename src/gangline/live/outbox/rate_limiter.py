"""The rate limit that statuses and events share."""

import asyncio
from collections.abc import Callable

from gangline.live import clock

_WRITES_PER_SECOND = 200
_WRITES_PER_SECOND_BESIDE_BINDS = 10


class RateLimiter:
    """Spaces writes evenly, and more widely while binds wait."""

    def __init__(self, binds_are_waiting: Callable[[], bool]) -> None:
        self._binds_are_waiting = binds_are_waiting
        self._next = 0.0

    async def wait(self) -> None:
        now = clock.monotonic()
        turn = max(self._next, now)
        self._next = turn + 1 / (_WRITES_PER_SECOND_BESIDE_BINDS if self._binds_are_waiting() else _WRITES_PER_SECOND)
        await asyncio.sleep(turn - now)
