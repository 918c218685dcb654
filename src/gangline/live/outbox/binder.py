"""Binds gangs, many pods at a time, and repairs what fails.

A pod holds its room from the moment that it is planned until the watch shows it bound. Kubernetes binds one pod
at a time and cannot unbind, so a gang is checked just before its first bind and then seen through. What is planned
later may count on what was planned before, so whenever something falls through, the whole line is planned again.
"""

import asyncio
import time
from collections import deque
from collections.abc import Iterable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from http import HTTPStatus

from gangline.formats.kubernetes import wire
from gangline.live.api import Api, ApiError, growing_delays
from gangline.live.cache import Cache, WaitingPod
from gangline.live.logs import log
from gangline.live.loop import until_set
from gangline.live.metrics import BINDS, WAIT_SECONDS, queue_label
from gangline.live.outbox.bind_backoff import BindBackoff, Problems
from gangline.live.outbox.dry_run_binds import RETRY_DELAYS, DryRunBinds, post_binding
from gangline.live.outbox.events import Events
from gangline.model.plans import Placement
from gangline.model.pods import GangId, Pod

_IN_FLIGHT = 32
# Trials double a bind's cost. With more pods than this in line they are made only if there is cause.
_LONG_QUEUE = 1000
_DRY_RUN_PATIENCE_SECONDS = 2
_LAST_REPAIR_SECONDS = 5
_POLL_SECONDS = 0.02


@dataclass(slots=True)
class _Bind:
    waiting: WaitingPod
    node: str
    bound: bool = False
    problem: str = ""  # a bind that is neither bound nor has a problem was never sent


@dataclass(slots=True, eq=False)
class _Batch:
    gang: GangId
    binds: list[_Bind]
    planned_at: int  # on the cache's count of disturbances
    dry_run: asyncio.Task[Problems] | None = None
    since: float = field(default_factory=time.monotonic)
    any_bound: bool = False
    problem: str = ""
    is_refused: bool = False

    @property
    def depends_on_pods(self) -> bool:
        return any(bind.waiting.pod.spec.affinity or bind.waiting.pod.spec.spread for bind in self.binds)

    def targets(self) -> dict[WaitingPod, str]:
        """Of the pods that are not bound."""
        return {bind.waiting: bind.node for bind in self.binds if not bind.bound}


class Binder:
    def __init__(
        self, api: Api, cache: Cache, events: Events, dry_runs: DryRunBinds, bind_backoff: BindBackoff
    ) -> None:
        self._api, self._cache, self._events, self._dry_runs, self._bind_backoff = (
            api,
            cache,
            events,
            dry_runs,
            bind_backoff,
        )
        self._queue: deque[_Batch] = deque()
        self._submitted = asyncio.Event()
        self._slots = asyncio.Semaphore(_IN_FLIGHT)
        self._begun: set[GangId] = set()
        self._retrying = 0  # binds that the server is failing to judge
        self._in_part: dict[GangId, list[WaitingPod]] = {}  # gangs that we left in part, with the members they lack
        self._stopping = False

    @property
    def is_busy(self) -> bool:
        return bool(self._queue) or self._slots.locked()

    @property
    def is_long(self) -> bool:
        return sum(len(batch.binds) for batch in self._queue) > _LONG_QUEUE

    def submit(self, placements: Iterable[Placement]) -> None:
        if not self._queue and not self._begun:
            self._cache.forget_node_changes()
        gangs: dict[GangId, list[_Bind]] = {}
        for placement in placements:
            gang, waiting = placement.pod.membership.gang, self._cache.waiting[placement.pod.key]
            if not self._stopping or gang in self._in_part:
                waiting.wanted = None
                self._cache.assume(waiting, placement.node)
                gangs.setdefault(gang, []).append(_Bind(waiting, placement.node))
        batches = [_Batch(gang, binds, self._cache.generation) for gang, binds in gangs.items()]
        self._queue += batches
        is_long = bool(batches) and self.is_long
        for batch in batches:
            if len(batch.binds) > 1 or batch.binds[0].waiting.bind_failures:
                batch.dry_run = asyncio.create_task(self._dry_run(batch, is_long))
                batch.dry_run.add_done_callback(lambda _: self._submitted.set())
        self._submitted.set()

    async def deliver(self) -> None:
        async with asyncio.TaskGroup() as tasks, AsyncExitStack() as cleanup:
            cleanup.callback(self._withdraw_queue)
            while True:
                batch = await self._next_with_a_slot()
                self._begun.add(batch.gang)
                sending = [tasks.create_task(self._send(batch, batch.binds[0]))]
                for bind in batch.binds[1:]:
                    await self._slots.acquire()
                    sending.append(tasks.create_task(self._send(batch, bind)))
                tasks.create_task(self._conclude(batch, sending))

    async def finish(self) -> None:
        """From now on only gangs that we have begun are bound. Passes must go on, to mend those left in part."""
        self._stopping = self._bind_backoff.are_brief = True
        self._withdraw_queue()
        for gang in self._in_part.keys() - self._begun:  # there is no time to wait out a backoff
            self._forget(waiting for waiting in self._in_part[gang] if waiting.blocker)
        while self._begun:
            await asyncio.sleep(_POLL_SECONDS)
        deadline = time.monotonic() + _LAST_REPAIR_SECONDS
        while self._still_in_part() and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
        for gang in self._still_in_part():
            log.warning("stopping with a gang bound in part", gang=str(gang))

    async def _next_with_a_slot(self) -> _Batch:
        while True:
            while self._first_ready() is None:
                self._submitted.clear()
                await until_set(self._submitted, _DRY_RUN_PATIENCE_SECONDS / 10 if self._queue else None)
            await self._slots.acquire()
            # An outage must not find every gang begun, and a spare must not overtake its minimum.
            if (batch := self._first_ready()) and not self._retrying and batch.gang not in self._begun:
                if _dry_run_result(batch) == {} and all(self._is_still_valid(batch, bind) for bind in batch.binds):
                    self._queue.remove(batch)
                    return batch
                self._withdraw_queue()
            self._slots.release()
            await asyncio.sleep(_POLL_SECONDS)

    def _first_ready(self) -> _Batch | None:
        """A trial can hang on a dead webhook. Those behind it then go ahead, unless they may count on its pods."""
        passed: set[GangId] = set()
        for batch in self._queue:
            is_tried = batch.dry_run is None or batch.dry_run.done()
            if is_tried and not (passed and (batch.gang in passed or batch.depends_on_pods)):
                return batch
            if not is_tried and time.monotonic() - batch.since < _DRY_RUN_PATIENCE_SECONDS:
                break
            passed.add(batch.gang)
        return None

    def _is_still_valid(self, batch: _Batch, bind: _Bind) -> bool:
        """A long line takes seconds, in which a node can be cordoned, or another scheduler can put a pod on it."""
        return self._cache.is_current(bind.waiting) and not self._cache.node_changed_since(batch.planned_at, bind.node)

    def _withdraw_queue(self) -> None:
        batches, self._queue = self._queue, deque()
        self._forget(bind.waiting for batch in batches for bind in batch.binds)
        for batch in batches:
            if batch.dry_run:
                batch.dry_run.cancel()
            problems = _dry_run_result(batch) or {}
            if problems := {waiting: text for waiting, text in problems.items() if self._cache.is_current(waiting)}:
                self._bind_backoff.back_off(batch.gang, batch.targets(), problems, "refused", is_dry_run=True)

    async def _dry_run(self, batch: _Batch, is_long: bool) -> Problems:
        return (
            {} if is_long and not await self._dry_runs.are_needed() else await self._dry_runs.problems(batch.targets())
        )

    def _forget(self, pods: Iterable[WaitingPod]) -> None:
        for waiting in pods:
            self._cache.forget(waiting)

    async def _send(self, batch: _Batch, bind: _Bind) -> None:
        """Starts with a slot, and keeps it through its retries, which is what throttles us in an outage."""
        try:
            if batch.problem and not batch.any_bound:  # more binds could only leave the gang in part
                bind.problem = batch.problem
            elif self._is_still_valid(batch, bind):
                await self._bind(batch, bind)
        finally:
            self._slots.release()

    async def _bind(self, batch: _Batch, bind: _Bind) -> None:
        error = await post_binding(self._api, bind.waiting, bind.node)
        node = await self._resolve_error(batch, bind, error) if error else bind.node
        if node == bind.node:
            BINDS.inc()
            self._count_wait(bind.waiting.pod)
            self._events.scheduled(bind.waiting.pod, node)
        if node:
            bind.bound = batch.any_bound = True
            if node != bind.waiting.assumed_on:
                self._cache.assume(bind.waiting, node)
        else:
            bind.problem = batch.problem = f"binding failed: {error}"
            batch.is_refused |= bool(error and not error.is_transient)

    def _count_wait(self, pod: Pod) -> None:
        ledger = self._cache.ledger
        WAIT_SECONDS.labels(queue_label(ledger, ledger.queue_of(pod))).observe(max(time.time() - pod.created, 0))

    async def _resolve_error(self, batch: _Batch, bind: _Bind, error: ApiError) -> str:
        """The node that the pod is on after this error, if any."""
        if not error.is_transient and error.status != HTTPStatus.CONFLICT:
            return ""
        self._retrying += 1
        try:
            last: ApiError | None = error
            for delay in RETRY_DELAYS:
                if last and last.is_transient:
                    await asyncio.sleep(delay)
                    if self._is_still_valid(batch, bind):
                        last = await post_binding(self._api, bind.waiting, bind.node)
            # After a lost answer or a conflict, only the pod itself tells whether the room is taken.
            return await self._node_of(bind.waiting) if last else bind.node
        finally:
            self._retrying -= 1

    async def _node_of(self, waiting: WaitingPod) -> str:
        """Asks until the server, or the watch, has answered."""
        delays = growing_delays()
        while self._cache.is_current(waiting):
            try:
                pod = wire.decode_leniently(await self._api.get(waiting.path))
            except ApiError as error:
                if not error.is_transient:
                    return ""
            else:
                if pod.metadata.uid:
                    return pod.spec.node_name if pod.metadata.uid == waiting.pod.uid else ""
            await asyncio.sleep(next(delays))
        seen = self._cache.ledger.pods.get(waiting.pod.key)
        return seen.node if seen and seen.uid == waiting.pod.uid and seen.key not in self._cache.waiting else ""

    async def _conclude(self, batch: _Batch, sending: list[asyncio.Task[None]]) -> None:
        await asyncio.wait(sending)
        self._begun.remove(batch.gang)
        if bound := [bind.node for bind in batch.binds if bind.bound]:
            log.info("bound", gang=str(batch.gang), pods=len(bound), nodes=len(set(bound)))
        if unbound := [bind for bind in batch.binds if not bind.bound]:
            self._withdraw_queue()
            self._forget(bind.waiting for bind in unbound)
            # With those members waiting again, the roster tells whether the gang can do without them.
            self._cache.ledger.refresh()
            self._still_in_part()
            if batch.gang in self._cache.ledger.gang_index.incomplete:
                self._in_part[batch.gang] = [bind.waiting for bind in unbound]
            if problems := {b.waiting: b.problem for b in unbound if b.problem and self._cache.is_current(b.waiting)}:
                self._dry_runs.note_refusal()
                self._bind_backoff.back_off(
                    batch.gang, batch.targets(), problems, "refused" if batch.is_refused else "lost"
                )

    def _still_in_part(self) -> list[GangId]:
        self._in_part = {gang: pods for gang, pods in self._in_part.items() if any(map(self._cache.is_current, pods))}
        return list(self._in_part)


def _dry_run_result(batch: _Batch) -> Problems | None:
    """None while it is not known."""
    if batch.dry_run is None:
        return {}
    return batch.dry_run.result() if batch.dry_run.done() and not batch.dry_run.cancelled() else None
