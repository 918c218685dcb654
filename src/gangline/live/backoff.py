"""Delays that grow with each failure. Every such delay in `live` comes from `Backoff`."""

import asyncio
import random
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from itertools import count
from typing import Generic, TypeVar

from gangline.live import clock

Key = TypeVar("Key")

_MAX_EXPONENT = 64  # far beyond every cap, and far from overflowing a float
_TIMER_SLACK_SECONDS = 0.05  # uvloop rounds timers to milliseconds, so one can fire early


@dataclass(frozen=True, slots=True)
class Backoff:
    """An exponential delay with a cap. `Backoff(0.5, 3)` gives 0.5, 1, 2, 3, 3... seconds."""

    first: float
    most: float
    factor: float = 2
    jitter: bool = False  # shortens each delay by up to half, so that clients do not return to a server all at once

    def delay(self, earlier_failures: int) -> float:
        seconds = min(self.first * self.factor ** min(earlier_failures, _MAX_EXPONENT), self.most)
        return seconds * random.uniform(0.5, 1) if self.jitter else seconds

    def delays(self) -> Iterator[float]:
        return map(self.delay, count())


REQUEST_BACKOFF = Backoff(0.2, 10, jitter=True)


class KeyedBackoff(Generic[Key]):
    """A backoff for each of many pods or gangs. A key starts afresh after a rest as long as the longest delay."""

    def __init__(self, backoff: Backoff, on_expiry: Callable[[], None]) -> None:
        self._backoff, self._on_expiry = backoff, on_expiry
        self._entries: dict[Key, tuple[int, float]] = {}  # how many failures, and until when

    def add(self, key: Key) -> None:
        """Counts a failure, unless the key is backing off already."""
        failures, until = self._entries.get(key, (0, 0))
        if until > clock.monotonic():
            return
        seconds = self._backoff.delay(failures)
        self._entries[key] = failures + 1, clock.monotonic() + seconds
        asyncio.get_running_loop().call_later(seconds + _TIMER_SLACK_SECONDS, self._on_expiry)

    def current(self, existing: Container[Key]) -> frozenset[Key]:
        """The keys that are backing off now. Keys that no longer exist are forgotten."""
        now = clock.monotonic()
        self._entries = {
            key: (failures, until)
            for key, (failures, until) in self._entries.items()
            if key in existing and until > now - self._backoff.most
        }
        return frozenset(key for key, (_, until) in self._entries.items() if until > now)
