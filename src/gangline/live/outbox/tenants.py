"""Shares the outbox among tenants, so that one with thousands of pods does not hold up another.

A tenant is a namespace in a queue, as for the budget of a pass.
"""

import asyncio
import sys
from collections import OrderedDict, deque
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

from gangline.live.cache import Cache
from gangline.model.pods import Pod

T = TypeVar("T")


def note_tenants(cache: Cache, pods: Iterable[Pod]) -> None:
    """Sets the tenant of each of a plan's pods that waits."""
    gangs = cache.engine.gangs
    for pod in pods:
        if (waiting := cache.waiting.get(pod.key)) and (gang := gangs.get(pod.membership.gang)):
            waiting.tenant = sys.intern(f"{gang.queue}/{pod.namespace}")


class Slots:
    """A limit on the requests in flight, and a lower one for each tenant, whose requests may be many or may hang."""

    def __init__(self, in_all: int, each: int) -> None:
        self._all, self._each = asyncio.Semaphore(in_all), each
        self._own = WeakValueDictionary[str, asyncio.Semaphore]()

    @asynccontextmanager
    async def of(self, tenant: str) -> AsyncIterator[None]:
        own = self._own.get(tenant) or self._own.setdefault(tenant, asyncio.Semaphore(self._each))
        async with own, self._all:
            yield


class RoundRobin(Generic[T]):
    """A first-in, first-out queue for each tenant. They are served in turn."""

    def __init__(self) -> None:
        self._queues: OrderedDict[str, deque[T]] = OrderedDict()

    def __bool__(self) -> bool:
        return bool(self._queues)

    def put(self, tenant: str, item: T) -> None:
        self._queues.setdefault(tenant, deque()).append(item)

    def take(self) -> T:
        tenant, queue = self._queues.popitem(last=False)
        if len(queue) > 1:
            self._queues[tenant] = queue
        return queue.popleft()
