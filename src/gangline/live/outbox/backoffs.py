"""Things that are left alone for a while after a refusal, and for longer after each further one."""

import asyncio
import time
from collections.abc import Callable, Container
from typing import Generic, TypeVar

Key = TypeVar("Key")


class Backoffs(Generic[Key]):
    def __init__(self, on_expiry: Callable[[], None], first: float = 2, most: float = 300) -> None:
        self._on_expiry, self._first, self._most = on_expiry, first, most
        self._entries: dict[Key, tuple[int, float]] = {}  # how often, and until when

    def add(self, key: Key) -> None:
        times, until = self._entries.get(key, (0, 0))
        if until > time.monotonic():
            return
        seconds = min(self._first * 2 ** min(times, 10), self._most)
        self._entries[key] = times + 1, time.monotonic() + seconds
        asyncio.get_running_loop().call_later(seconds + 0.05, self._on_expiry)

    def current(self, existing: Container[Key]) -> frozenset[Key]:
        now = time.monotonic()
        self._entries = {k: e for k, e in self._entries.items() if k in existing and e[1] > now - self._most}
        return frozenset(key for key, (_, until) in self._entries.items() if until > now)
