"""Things that are left alone for a while after a refusal, and for longer after each further one."""

import asyncio
import time
from collections.abc import Callable, Container
from typing import Generic, TypeVar

Key = TypeVar("Key")

_FIRST_SECONDS, _MAX_SECONDS = 2, 300


class Backoffs(Generic[Key]):
    def __init__(self, on_expiry: Callable[[], None]) -> None:
        self._on_expiry = on_expiry
        self._entries: dict[Key, tuple[int, float]] = {}  # how often, and until when

    def add(self, key: Key) -> None:
        times = self._entries.get(key, (0, 0))[0]
        seconds = min(_FIRST_SECONDS * 2 ** min(times, 10), _MAX_SECONDS)
        self._entries[key] = times + 1, time.monotonic() + seconds
        asyncio.get_running_loop().call_later(seconds + 0.05, self._on_expiry)

    def current(self, existing: Container[Key]) -> frozenset[Key]:
        now = time.monotonic()
        self._entries = {k: e for k, e in self._entries.items() if k in existing and e[1] > now - _MAX_SECONDS}
        return frozenset(key for key, (_, until) in self._entries.items() if until > now)
