"""Keeps the nodes that are held for a gang from scale-down, by the annotations that both autoscalers honour.

A further annotation names our Lease and the marks that we have added. So only those are ever removed, and any later
leader can do that.
"""

import asyncio
import math
from collections.abc import Mapping
from http import HTTPStatus

from gangline.formats.kubernetes import keys
from gangline.formats.kubernetes.kinds import NODE
from gangline.live import clock
from gangline.live.api import Api
from gangline.live.autoscaler_signs import AutoscalerSigns
from gangline.live.errors import ApiError
from gangline.live.logs import RecurringWarning
from gangline.live.loop import until_set
from gangline.live.outbox.rate_limiter import RateLimiter

_LINGER_SECONDS = 3  # for the gang's binds to arrive, and so that a hold which comes and goes costs few writes
_AGAIN_SECONDS = 5  # before a write is repeated that has failed, or that the watch has not shown


class NodeMarks:
    """Marks and unmarks nodes, until those that we have marked are the ones that the last plan holds."""

    def __init__(self, api: Api, signs: AutoscalerSigns, lease: str, limiter: RateLimiter) -> None:
        self._api, self._signs, self._lease, self._limiter = api, signs, lease, limiter
        self._wanted: frozenset[str] | None = None  # None until the first plan
        self._not_before: dict[str, float] = {}  # when each node may next be written to
        self._sent: dict[str, dict[str, str]] = {}  # the marks that the watch may not have shown yet
        self._writing = asyncio.Lock()  # a mark that is being written would outlive `remove_all`
        self._woken = asyncio.Event()
        self._warning = RecurringWarning("cannot mark nodes against scale-down")

    def want(self, nodes: frozenset[str]) -> None:
        if nodes != self._wanted:
            self._not_before |= dict.fromkeys((self._wanted or nodes) - nodes, clock.monotonic() + _LINGER_SECONDS)
            self._wanted = nodes
            self._woken.set()

    async def deliver(self) -> None:
        self._signs.listeners.append(self._woken)
        try:
            while True:
                self._woken.clear()
                now = clock.monotonic()
                self._not_before = {node: time for node, time in self._not_before.items() if time > now}
                self._sent = {node: marks for node, marks in self._sent.items() if node in self._not_before}
                for node in sorted({*self._wanted, *self._signs.node_marks} if self._wanted is not None else ()):
                    if node not in self._not_before and self._patch_for(node):
                        await self._limiter.wait()
                        await self._write(node)
                due = min(self._not_before.values(), default=math.inf)
                await until_set(self._woken, due - clock.monotonic() if due < math.inf else None)
        finally:
            self._signs.listeners.remove(self._woken)

    async def remove_all(self) -> None:
        """Removes our marks, and adds no more."""
        self._wanted = None
        async with self._writing:
            await unmark_nodes(self._api, self._lease, self._signs.node_marks | self._sent)

    def _patch_for(self, node: str) -> Mapping[str, str | None]:
        """The annotations to change on a node, if any."""
        marks = self._signs.node_marks.get(node, {})
        if self._wanted is None or node not in self._wanted:
            return _unmarking(self._lease, marks)
        added = {key: value for key, value in keys.NODE_MARKS.items() if key not in marks}
        return added | {keys.HELD_BY: " ".join([self._lease, *added])} if added and keys.HELD_BY not in marks else {}

    async def _write(self, node: str) -> None:
        if patch := self._patch_for(node):
            self._not_before[node] = clock.monotonic() + _AGAIN_SECONDS
            self._sent[node] = {key: value for key, value in patch.items() if value}
            try:
                async with self._writing:
                    await _annotate(self._api, node, patch)
            except ApiError as error:
                self._warning.report(str(error), node=node)


async def unmark_nodes(api: Api, lease: str, marks: Mapping[str, Mapping[str, str]]) -> None:
    """Removes what the scheduler with this Lease has added to the nodes, of which these are the annotations."""
    patches = iter([(node, patch) for node, theirs in marks.items() if (patch := _unmarking(lease, theirs))])

    async def unmark_some() -> None:
        for node, patch in patches:
            await _annotate(api, node, patch)

    await asyncio.gather(*(unmark_some() for _ in range(16)))


def _unmarking(lease: str, marks: Mapping[str, str]) -> dict[str, None]:
    holder, *added = marks.get(keys.HELD_BY, "").split(" ")
    return dict.fromkeys([keys.HELD_BY, *keys.NODE_MARKS.keys() & added]) if holder == lease else {}


async def _annotate(api: Api, node: str, annotations: Mapping[str, str | None]) -> None:
    try:
        await api.patch(NODE.path_of(node), {"metadata": {"annotations": annotations}})
    except ApiError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
