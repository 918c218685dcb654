"""The loop that brings the statuses of Queues and of PodGroups up to date."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Mapping
from typing import Generic, NamedTuple, TypeVar

from gangline.formats.errors import InputError
from gangline.live import clock
from gangline.live.backoff import Backoff, KeyedBackoff
from gangline.live.errors import ApiError
from gangline.live.logs import RecurringWarning
from gangline.live.outbox.rate_limiter import RateLimiter

Status = TypeVar("Status")

_AFTER_A_FAILURE = Backoff(2, 15)


class Target(NamedTuple):
    """An object whose status is written. One that is made again under the same name is another."""

    key: str
    uid: str


class StatusWriter(Generic[Status]):
    """Writes each object's wanted status, unless that is what it last wrote. One that fails backs off alone."""

    def __init__(
        self,
        limiter: RateLimiter,
        write: Callable[[Target, Status], Awaitable[object]],
        warning: str,
        log_key: str,
        between_rounds: float = 0,
        repeat_after: float = math.inf,
    ) -> None:
        """A status that is still wanted `repeat_after` seconds after it was written is written again."""
        self._limiter, self._write = limiter, write
        self._warning, self._log_key = RecurringWarning(warning), log_key
        self._between_rounds, self._repeat_after = between_rounds, repeat_after
        self._wanted: Mapping[Target, Status] = {}
        self._written: dict[Target, tuple[Status, float]] = {}  # and when
        self._woken = asyncio.Event()
        self._failing = KeyedBackoff[Target](_AFTER_A_FAILURE, self._woken.set)

    def want(self, statuses: Mapping[Target, Status]) -> None:
        """Replaces all that is to be written."""
        self._wanted = statuses
        self._written = {target: written for target, written in self._written.items() if target in statuses}
        self._woken.set()

    async def deliver(self) -> None:
        while True:
            await self._woken.wait()
            self._woken.clear()
            failing = self._failing.current(self._wanted)
            due = [target for target in self._wanted if target not in failing and self._is_due(target)]
            for target in due:
                await self._limiter.wait()
                if self._is_due(target):  # a later `want` may have come meanwhile
                    await self._send(target, self._wanted[target])
            if due:
                await asyncio.sleep(self._between_rounds)

    def _is_due(self, target: Target) -> bool:
        if target not in self._wanted:
            return False
        last, at = self._written.get(target, (None, 0))
        return last != self._wanted[target] or clock.monotonic() >= at + self._repeat_after

    async def _send(self, target: Target, status: Status) -> None:
        try:
            await self._write(target, status)
        except (ApiError, InputError) as error:
            self._written.pop(target, None)  # a write whose answer was lost may have landed
            self._failing.add(target)
            if target in self._wanted:
                self._warning.report(str(error), **{self._log_key: target.key})
        else:
            self._written[target] = status, clock.monotonic()
            if not self._failing.current(self._wanted):
                self._warning.clear()
