"""Binds gangs, many pods at a time, and repairs what fails.

A pod is assumed onto its node from when it is planned until the watch shows it bound. Kubernetes binds one pod at a
time and cannot unbind, so a gang is checked just before its first bind and then seen through. A later plan may rely on
an earlier one, so whenever a bind fails, everything still queued is planned again.
"""

import asyncio
from collections import deque
from collections.abc import Iterable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from http import HTTPStatus

from gangline.formats.kubernetes import wire
from gangline.live import clock
from gangline.live.api import Api
from gangline.live.cache import Cache, WaitingPod
from gangline.live.errors import NO_ANSWER, ApiError, error_of
from gangline.live.logs import log
from gangline.live.loop import until_set, until_true
from gangline.live.metrics import BINDS, WAIT_SECONDS, queue_label
from gangline.live.outbox.bind_backoff import BindBackoff, Problems
from gangline.live.outbox.dry_run_binds import BIND_RETRY, DryRunBinds, post_binding
from gangline.live.outbox.events import Events
from gangline.live.retries import Retry
from gangline.model.plans import Placement
from gangline.model.pods import GangId, Pod

_IN_FLIGHT = 32
# Dry runs double a bind's cost. With more pods than this queued, they are made only if there is cause.
_LONG_QUEUE = 1000
_DRY_RUN_PATIENCE_SECONDS = 2
_LAST_REPAIR_SECONDS = 5
# Time for `_conclude` to withdraw the queue. If the batch's other binds take longer, the queue goes on without them.
_AFTER_A_FAILURE_SECONDS = 0.02


@dataclass(slots=True)
class _Bind:
    waiting: WaitingPod
    node: str
    bound: bool = False
    problem: str = ""  # a bind that is neither bound nor has a problem was never sent


@dataclass(slots=True, eq=False)
class _Batch:
    """The binds that one pass planned for one gang."""

    gang: GangId
    binds: list[_Bind]
    planned_at: int  # the cache's `generation` then
    dry_run: asyncio.Task[Problems] | None = None
    overtaken_at: float = field(default_factory=lambda: clock.monotonic() + _DRY_RUN_PATIENCE_SECONDS)
    any_bound: bool = False
    problem: str = ""
    is_refused: bool = False

    @property
    def is_dry_run_done(self) -> bool:
        return self.dry_run is None or self.dry_run.done()

    @property
    def depends_on_pods(self) -> bool:
        return any(bind.waiting.pod.spec.affinity or bind.waiting.pod.spec.spread for bind in self.binds)

    def targets(self) -> dict[WaitingPod, str]:
        """The planned node of each pod that is not bound yet."""
        return {bind.waiting: bind.node for bind in self.binds if not bind.bound}


class Binder:
    """A queue of batches, which are bound in the order planned with up to 32 requests in flight."""

    def __init__(
        self, api: Api, cache: Cache, events: Events, dry_runs: DryRunBinds, bind_backoff: BindBackoff
    ) -> None:
        self._api, self._cache, self._events = api, cache, events
        self._dry_runs, self._bind_backoff = dry_runs, bind_backoff
        self._queue: deque[_Batch] = deque()
        self._woken = asyncio.Event()  # set whenever a batch may have become ready, and when one is concluded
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
                waiting.wanted, waiting.placed = None, placement.pod
                self._cache.assume(waiting, placement.node)
                gangs.setdefault(gang, []).append(_Bind(waiting, placement.node))
        batches = [_Batch(gang, binds, self._cache.generation) for gang, binds in gangs.items()]
        self._queue += batches
        is_long = bool(batches) and self.is_long
        for batch in batches:
            if len(batch.binds) > 1 or batch.binds[0].waiting.bind_failures:
                batch.dry_run = asyncio.create_task(self._dry_run(batch, is_long))
                batch.dry_run.add_done_callback(lambda _: self._woken.set())
        self._woken.set()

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
        """Completes the gangs that are begun, and begins no others. Passes must go on, to mend those bound in part."""
        self._stopping = self._bind_backoff.are_brief = True
        self._withdraw_queue()
        for gang in self._in_part.keys() - self._begun:  # there is no time to wait out a backoff
            self._forget(waiting for waiting in self._in_part[gang] if waiting.blocker)
        await until_true(lambda: not self._begun, self._woken)
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_REPAIR_SECONDS):
                await until_true(lambda: not self._still_in_part(), self._cache.stopped_waiting)
        for gang in self._still_in_part():
            log.warning("stopping with a gang bound in part", gang=str(gang))

    async def _next_with_a_slot(self) -> _Batch:
        """Takes the next valid batch off the queue, holding a slot for its first bind."""
        while True:
            while self._next_to_begin(now := clock.monotonic()) is None:
                self._woken.clear()
                await until_set(self._woken, self._patience_left(now))
            await self._slots.acquire()
            if batch := self._next_to_begin(clock.monotonic()):  # asked again, since waiting for the slot can take long
                if _dry_run_result(batch) == {} and all(self._is_still_valid(batch, bind) for bind in batch.binds):
                    self._queue.remove(batch)
                    return batch
                self._withdraw_queue()
            self._slots.release()

    def _next_to_begin(self, now: float) -> _Batch | None:
        # An outage must not find every gang begun, and an elastic pod must not overtake its gang's minimum.
        batch = None if self._retrying else self._first_ready(now)
        return batch if batch and batch.gang not in self._begun else None

    def _patience_left(self, now: float) -> float | None:
        """The seconds until the next unfinished dry run may be overtaken, if there is one."""
        deadlines = (batch.overtaken_at for batch in self._queue if not batch.is_dry_run_done)
        return next((deadline - now for deadline in deadlines if deadline > now), None)

    def _first_ready(self, now: float) -> _Batch | None:
        """The first batch whose dry run is done, if it may go ahead of those before it.

        A dry run can hang on a dead webhook. After two seconds others overtake it, unless they may depend on its pods.
        """
        passed: set[GangId] = set()
        for batch in self._queue:
            if batch.is_dry_run_done and not (passed and (batch.gang in passed or batch.depends_on_pods)):
                return batch
            if not batch.is_dry_run_done and now < batch.overtaken_at:
                break
            passed.add(batch.gang)
        return None

    def _is_still_valid(self, batch: _Batch, bind: _Bind) -> bool:
        """Whether the pod still waits and its node is as planned.

        A long queue takes seconds, in which a node can be cordoned, or another scheduler can put a pod on it.
        """
        return self._cache.is_current(bind.waiting) and not self._cache.node_changed_since(batch.planned_at, bind.node)

    def _withdraw_queue(self) -> None:
        """Drops every queued batch, so that the next pass plans its pods again."""
        batches, self._queue = self._queue, deque()
        self._forget(bind.waiting for batch in batches for bind in batch.binds)
        for batch in batches:
            if batch.dry_run:
                batch.dry_run.cancel()
            problems = _dry_run_result(batch) or {}
            if problems := {waiting: text for waiting, text in problems.items() if self._cache.is_current(waiting)}:
                self._bind_backoff.back_off(batch.gang, batch.targets(), problems, "refused", is_dry_run=True)

    async def _dry_run(self, batch: _Batch, is_long: bool) -> Problems:
        if is_long and not await self._dry_runs.are_needed():
            return {}
        return await self._dry_runs.problems(batch.targets())

    def _forget(self, pods: Iterable[WaitingPod]) -> None:
        for waiting in pods:
            self._cache.forget(waiting)

    async def _send(self, batch: _Batch, bind: _Bind) -> None:
        """Sends one bind, and releases the caller's slot.

        Holding the slot through retries throttles us in an outage.
        """
        try:
            if batch.problem and not batch.any_bound:  # more binds could only leave the gang in part
                bind.problem = batch.problem
            elif self._is_still_valid(batch, bind):
                await self._bind(batch, bind)
        finally:
            self._slots.release()

    async def _bind(self, batch: _Batch, bind: _Bind) -> None:
        error = await error_of(post_binding(self._api, bind.waiting, bind.node))
        node = await self._resolve_error(batch, bind, error) if error else bind.node
        if node == bind.node:
            BINDS.inc()
            self._count_wait(bind.waiting.pod)
            self._events.scheduled(bind.waiting.pod, node)
        if node:
            bind.bound = batch.any_bound = True
            if error:  # the queue has waited for its retries
                self._woken.set()
            if node != bind.waiting.assumed_on:
                self._cache.assume(bind.waiting, node)
        else:
            bind.problem = batch.problem = f"binding failed: {error}"
            batch.is_refused |= bool(error and not error.is_transient)
            asyncio.get_running_loop().call_later(_AFTER_A_FAILURE_SECONDS, self._woken.set)

    def _count_wait(self, pod: Pod) -> None:
        engine = self._cache.engine
        WAIT_SECONDS.labels(queue_label(engine, engine.queue_of(pod))).observe(max(clock.now() - pod.created, 0))

    async def _resolve_error(self, batch: _Batch, bind: _Bind, error: ApiError) -> str:
        """The node that the pod is on after this error, if any."""
        if not error.is_transient and error.status != HTTPStatus.CONFLICT:
            return ""

        async def post_again() -> None:
            if not self._is_still_valid(batch, bind):
                raise error  # the first request may yet land, so the delays are waited out all the same
            await post_binding(self._api, bind.waiting, bind.node)

        self._retrying += 1
        try:
            await BIND_RETRY.resume(error, post_again)
            return bind.node
        except ApiError:
            # After a lost answer or a conflict, only the pod itself tells whether the room is taken.
            return await self._node_of(bind.waiting)
        finally:
            self._retrying -= 1

    async def _node_of(self, waiting: WaitingPod) -> str:
        """The node that the pod is on, if any. It asks until the server, or the watch, has answered."""
        try:
            return await Retry().call(lambda: self._read_node(waiting))
        except ApiError:
            return ""

    async def _read_node(self, waiting: WaitingPod) -> str:
        if self._cache.is_current(waiting):
            pod = wire.decode_leniently(await self._api.get(waiting.path))
            if not pod.metadata.uid:
                raise ApiError(NO_ANSWER, "its answer is not a pod", succeeded=True)
            return pod.spec.node_name if pod.metadata.uid == waiting.pod.uid else ""
        seen = self._cache.engine.pod_as_given(waiting.pod.key)
        return seen.node if seen and seen.uid == waiting.pod.uid and seen.key not in self._cache.waiting else ""

    async def _conclude(self, batch: _Batch, sending: list[asyncio.Task[None]]) -> None:
        """Waits for a batch's binds, and hands the pods that were not bound back to the next pass."""
        await asyncio.wait(sending)
        self._begun.remove(batch.gang)
        self._woken.set()
        if bound := [bind.node for bind in batch.binds if bind.bound]:
            log.info("bound", gang=str(batch.gang), pods=len(bound), nodes=len(set(bound)))
        if unbound := [bind for bind in batch.binds if not bind.bound]:
            self._withdraw_queue()
            self._forget(bind.waiting for bind in unbound)
            # With those members waiting again, the gang index tells whether the gang can do without them.
            self._still_in_part()
            if batch.gang in self._cache.engine.incomplete_gangs:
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
    """The problems that the batch's dry run found, or None if it has not finished."""
    if batch.dry_run is None:
        return {}
    return batch.dry_run.result() if batch.dry_run.done() and not batch.dry_run.cancelled() else None
