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

from gangline.formats import wire
from gangline.live.api import Api, ApiError, growing_delays
from gangline.live.logs import log
from gangline.live.loop import until_set
from gangline.live.metrics import BINDS, WAIT_SECONDS, queue_label
from gangline.live.mirror import Mirror, WaitingPod
from gangline.live.outbox.events import Events
from gangline.live.outbox.setbacks import Problems, Setbacks
from gangline.live.outbox.trials import RETRY_DELAYS, Trials, post_binding
from gangline.model.plans import Placement
from gangline.model.pods import GangId, Pod

_IN_FLIGHT = 32
# Trials double a bind's cost. With more pods than this in line they are made only if there is cause.
_LONG_LINE = 1000
_TRIAL_PATIENCE_SECONDS = 2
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
    planned_at: int  # on the mirror's count of disturbances
    trial: asyncio.Task[Problems] | None = None
    since: float = field(default_factory=time.monotonic)
    any_bound: bool = False
    problem: str = ""
    is_refused: bool = False

    @property
    def is_sociable(self) -> bool:
        return any(bind.waiting.pod.needs.affinity or bind.waiting.pod.needs.spread for bind in self.binds)

    def seats(self) -> dict[WaitingPod, str]:
        """Of the pods that are not bound."""
        return {bind.waiting: bind.node for bind in self.binds if not bind.bound}


class Binds:
    def __init__(self, api: Api, mirror: Mirror, events: Events, trials: Trials, setbacks: Setbacks) -> None:
        self._api, self._mirror, self._events, self._trials, self._setbacks = api, mirror, events, trials, setbacks
        self._line: deque[_Batch] = deque()
        self._submitted = asyncio.Event()
        self._slots = asyncio.Semaphore(_IN_FLIGHT)
        self._begun: set[GangId] = set()
        self._in_trouble = 0  # binds that the server is failing to judge
        self._in_part: dict[GangId, list[WaitingPod]] = {}  # gangs that we left in part, with the members they lack
        self._stopping = False

    @property
    def is_busy(self) -> bool:
        return bool(self._line) or self._slots.locked()

    @property
    def is_long(self) -> bool:
        return sum(len(batch.binds) for batch in self._line) > _LONG_LINE

    def submit(self, placements: Iterable[Placement]) -> None:
        if not self._line and not self._begun:
            self._mirror.forget_disturbances()
        gangs: dict[GangId, list[_Bind]] = {}
        for placement in placements:
            gang, waiting = placement.pod.membership.gang, self._mirror.waiting[placement.pod.key]
            if not self._stopping or gang in self._in_part:
                waiting.wanted = None
                self._mirror.assume(waiting, placement.node)
                gangs.setdefault(gang, []).append(_Bind(waiting, placement.node))
        batches = [_Batch(gang, binds, self._mirror.disturbances) for gang, binds in gangs.items()]
        self._line += batches
        is_long = bool(batches) and self.is_long
        for batch in batches:
            if len(batch.binds) > 1 or batch.binds[0].waiting.setbacks:
                batch.trial = asyncio.create_task(self._try(batch, is_long))
                batch.trial.add_done_callback(lambda _: self._submitted.set())
        self._submitted.set()

    async def deliver(self) -> None:
        async with asyncio.TaskGroup() as tasks, AsyncExitStack() as cleanup:
            cleanup.callback(self._withdraw_the_line)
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
        self._stopping = self._setbacks.are_brief = True
        self._withdraw_the_line()
        for gang in self._in_part.keys() - self._begun:  # there is no time to wait out a backoff
            self._restore(waiting for waiting in self._in_part[gang] if waiting.setback)
        while self._begun:
            await asyncio.sleep(_POLL_SECONDS)
        deadline = time.monotonic() + _LAST_REPAIR_SECONDS
        while self._still_in_part() and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
        for gang in self._still_in_part():
            log.warning("stopping with a gang bound in part", gang=str(gang))

    async def _next_with_a_slot(self) -> _Batch:
        while True:
            while self._first_that_is_tried() is None:
                self._submitted.clear()
                await until_set(self._submitted, _TRIAL_PATIENCE_SECONDS / 10 if self._line else None)
            await self._slots.acquire()
            # An outage must not find every gang begun, and a spare must not overtake its minimum.
            if (batch := self._first_that_is_tried()) and not self._in_trouble and batch.gang not in self._begun:
                if _trials_verdict(batch) == {} and all(self._still_stands(batch, bind) for bind in batch.binds):
                    self._line.remove(batch)
                    return batch
                self._withdraw_the_line()
            self._slots.release()
            await asyncio.sleep(_POLL_SECONDS)

    def _first_that_is_tried(self) -> _Batch | None:
        """A trial can hang on a dead webhook. Those behind it then go ahead, unless they may count on its pods."""
        passed: set[GangId] = set()
        for batch in self._line:
            is_tried = batch.trial is None or batch.trial.done()
            if is_tried and not (passed and (batch.gang in passed or batch.is_sociable)):
                return batch
            if not is_tried and time.monotonic() - batch.since < _TRIAL_PATIENCE_SECONDS:
                break
            passed.add(batch.gang)
        return None

    def _still_stands(self, batch: _Batch, bind: _Bind) -> bool:
        """A long line takes seconds, in which a node can be cordoned, or another scheduler can put a pod on it."""
        return self._mirror.is_current(bind.waiting) and not self._mirror.disturbed_since(batch.planned_at, bind.node)

    def _withdraw_the_line(self) -> None:
        batches, self._line = self._line, deque()
        self._restore(bind.waiting for batch in batches for bind in batch.binds)
        for batch in batches:
            if batch.trial:
                batch.trial.cancel()
            problems = _trials_verdict(batch) or {}
            if problems := {waiting: text for waiting, text in problems.items() if self._mirror.is_current(waiting)}:
                self._setbacks.impose(batch.gang, batch.seats(), problems, "refused", is_trial=True)

    async def _try(self, batch: _Batch, is_long: bool) -> Problems:
        return {} if is_long and not await self._trials.are_needed() else await self._trials.problems(batch.seats())

    def _restore(self, pods: Iterable[WaitingPod]) -> None:
        for waiting in pods:
            self._mirror.restore(waiting)

    async def _send(self, batch: _Batch, bind: _Bind) -> None:
        """Starts with a slot, and keeps it through its retries, which is what throttles us in an outage."""
        try:
            if batch.problem and not batch.any_bound:  # more binds could only leave the gang in part
                bind.problem = batch.problem
            elif self._still_stands(batch, bind):
                await self._bind(batch, bind)
        finally:
            self._slots.release()

    async def _bind(self, batch: _Batch, bind: _Bind) -> None:
        error = await post_binding(self._api, bind.waiting, bind.node)
        node = await self._settle(batch, bind, error) if error else bind.node
        if node == bind.node:
            BINDS.inc()
            self._count_wait(bind.waiting.pod)
            self._events.scheduled(bind.waiting.pod, node)
        if node:
            bind.bound = batch.any_bound = True
            if node != bind.waiting.assumed_on:
                self._mirror.assume(bind.waiting, node)
        else:
            bind.problem = batch.problem = f"binding failed: {error}"
            batch.is_refused |= bool(error and not error.is_transient)

    def _count_wait(self, pod: Pod) -> None:
        ledger = self._mirror.ledger
        WAIT_SECONDS.labels(queue_label(ledger, ledger.roster.queue_of(pod))).observe(max(time.time() - pod.created, 0))

    async def _settle(self, batch: _Batch, bind: _Bind, error: ApiError) -> str:
        """The node that the pod is on after this error, if any."""
        if not error.is_transient and error.status != HTTPStatus.CONFLICT:
            return ""
        self._in_trouble += 1
        try:
            last: ApiError | None = error
            for delay in RETRY_DELAYS:
                if last and last.is_transient:
                    await asyncio.sleep(delay)
                    if self._still_stands(batch, bind):
                        last = await post_binding(self._api, bind.waiting, bind.node)
            # After a lost answer or a conflict, only the pod itself tells whether the room is taken.
            return await self._node_of(bind.waiting) if last else bind.node
        finally:
            self._in_trouble -= 1

    async def _node_of(self, waiting: WaitingPod) -> str:
        """Asks until the server, or the watch, has answered."""
        delays = growing_delays()
        while self._mirror.is_current(waiting):
            try:
                pod = wire.decode_leniently(await self._api.get(waiting.path))
            except ApiError as error:
                if not error.is_transient:
                    return ""
            else:
                if pod.metadata.uid:
                    return pod.spec.node_name if pod.metadata.uid == waiting.pod.uid else ""
            await asyncio.sleep(next(delays))
        seen = self._mirror.ledger.pods.get(waiting.pod.key)
        return seen.node if seen and seen.uid == waiting.pod.uid and seen.key not in self._mirror.waiting else ""

    async def _conclude(self, batch: _Batch, sending: list[asyncio.Task[None]]) -> None:
        await asyncio.wait(sending)
        self._begun.remove(batch.gang)
        if bound := [bind.node for bind in batch.binds if bind.bound]:
            log.info("bound", gang=str(batch.gang), pods=len(bound), nodes=len(set(bound)))
        if unbound := [bind for bind in batch.binds if not bind.bound]:
            self._withdraw_the_line()
            self._restore(bind.waiting for bind in unbound)
            # With those members waiting again, the roster tells whether the gang can do without them.
            self._mirror.ledger.refresh()
            self._still_in_part()
            if batch.gang in self._mirror.ledger.roster.in_part:
                self._in_part[batch.gang] = [bind.waiting for bind in unbound]
            if problems := {b.waiting: b.problem for b in unbound if b.problem and self._mirror.is_current(b.waiting)}:
                self._trials.note_refusal()
                self._setbacks.impose(batch.gang, batch.seats(), problems, "refused" if batch.is_refused else "lost")

    def _still_in_part(self) -> list[GangId]:
        self._in_part = {gang: pods for gang, pods in self._in_part.items() if any(map(self._mirror.is_current, pods))}
        return list(self._in_part)


def _trials_verdict(batch: _Batch) -> Problems | None:
    """None while it is not known."""
    if batch.trial is None:
        return {}
    return batch.trial.result() if batch.trial.done() and not batch.trial.cancelled() else None
