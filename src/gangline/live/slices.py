"""Long work in time slices, between which the event loop reads watches, runs passes and sends binds."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Coroutine, Hashable, Iterable
from typing import Any, TypeVar

from gangline.live import clock

T = TypeVar("T")

# A bind takes some ten iterations of the loop, and each may have to wait for a slice.
_SLICE_SECONDS = 0.005


async def in_slices(action: Callable[[T], object], items: Iterable[T]) -> None:
    """Acts on each item. Anything may happen between two of them."""
    deadline = clock.monotonic() + _SLICE_SECONDS
    for item in items:
        action(item)
        if clock.monotonic() > deadline:
            await asyncio.sleep(0)
            deadline = clock.monotonic() + _SLICE_SECONDS


async def gather_in_slices(coroutines: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """As `asyncio.gather`, which would begin thousands of tasks in one iteration of the loop."""
    begun: list[asyncio.Task[T]] = []
    async with asyncio.TaskGroup() as tasks:
        await in_slices(lambda coroutine: begun.append(tasks.create_task(coroutine)), coroutines)
    return [task.result() for task in begun]


class Deferred:
    """Jobs that run in order, a slice at a time. A job replaces one with the same key that has not run yet."""

    def __init__(self) -> None:
        self._jobs: OrderedDict[Hashable, Callable[[], None]] = OrderedDict()
        self._is_scheduled = False

    def put(self, key: Hashable, job: Callable[[], None]) -> None:
        self._jobs[key] = job

    def discard(self, key: Hashable) -> None:
        self._jobs.pop(key, None)

    def clear(self) -> None:
        self._jobs.clear()

    def start(self) -> None:
        """Runs the first slice at once, and leaves the others to the loop."""
        deadline = clock.monotonic() + _SLICE_SECONDS
        while self._jobs and clock.monotonic() <= deadline:
            self._jobs.popitem(last=False)[1]()
        if self._jobs and not self._is_scheduled:
            self._is_scheduled = True
            asyncio.get_running_loop().call_soon(self._resume)

    def _resume(self) -> None:
        self._is_scheduled = False
        self.start()
