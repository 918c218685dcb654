"""Keeps each waiting pod's `PodScheduled` condition and nomination up to date, writing only what has changed."""

import asyncio
import heapq
import math
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from http import HTTPStatus
from operator import attrgetter
from typing import Any, NamedTuple

from gangline.formats.quantities import format_time
from gangline.formats.text import cut_to_bytes
from gangline.live import clock
from gangline.live.api import Api
from gangline.live.backoff import REQUEST_BACKOFF, Backoff
from gangline.live.cache import Cache, SchedulingStatus, WaitingPod
from gangline.live.errors import ApiError
from gangline.live.logs import RecurringWarning
from gangline.live.loop import until_set
from gangline.live.outbox.events import Events
from gangline.live.outbox.places import Places
from gangline.live.outbox.rate_limiter import RateLimiter
from gangline.live.outbox.tenants import RoundRobin, note_tenants
from gangline.live.slices import Deferred, in_slices
from gangline.model.plans import Plan, Waiting
from gangline.model.pods import FIELD_MANAGER, GangId
from gangline.model.reasons import (
    VOLCANO_GATE,
    Invalid,
    OverLimit,
    QueueSuspended,
    Reason,
    SchedulingGated,
    SearchBudgetSpent,
    Unschedulable,
    WaitingForMembers,
    WaitingForNodes,
    WaitingForRoom,
)
from gangline.render.messages import waiting_message
from gangline.render.places import place_clause, split_place

WAITING_FOR_VOLUMES = "WaitingForVolumes"
WAITING_FOR_DEVICES = "WaitingForDevices"

_MAX_MESSAGE_BYTES = 1024
_PODS_THAT_SHOW_THE_PLACE = 8  # of a gang. The place changes often, and a gang may have thousands.
_IN_LINE = (Unschedulable, OverLimit, SearchBudgetSpent, WaitingForNodes, WaitingForRoom, QueueSuspended)
_GATHERING_SECONDS = 1  # a controller makes a gang's pods one by one; most are complete by then
# In a busy cluster a message's numbers change with every pass. The wait between such writes doubles.
_NEW_NUMBERS_BACKOFF = Backoff(10, 300)
# A pod may also be seen just before its owner, or its claim.
_SOON_OVER = (WaitingForMembers.__name__, Invalid.__name__, WAITING_FOR_DEVICES)
_AT_ONCE = -math.inf
_RETRY_SECONDS = 1
# The API server drops an event after an hour, and `kubectl describe` shows no condition's message.
_EVENT_SECONDS = 1800
_SWEEP_SECONDS, _MAX_EVENTS_IN_A_SWEEP = 60, 1000  # so that other events do not queue behind them
_RETRY_REFUSED_SECONDS = 60


class _Write(NamedTuple):
    due: float
    key: str
    tenant: str


class Statuses:
    """A queue of pod status patches. Of those that are due, nominations go first, and tenants take turns."""

    def __init__(self, api: Api, cache: Cache, events: Events, limiter: RateLimiter) -> None:
        self._api, self._cache, self._events, self._limiter = api, cache, events, limiter
        self._deferred, self._places = Deferred(), Places(cache)
        self._due: dict[str, float] = {}  # a `_Write` counts only while this agrees with it
        self._heap: list[_Write] = []  # those that are not due yet
        self._nominations, self._conditions = RoundRobin[_Write](), RoundRobin[_Write]()
        self._woken = asyncio.Event()
        self._warning = RecurringWarning("cannot write pod statuses")
        self._delays = REQUEST_BACKOFF.delays()

    def submit(self, plan: Plan) -> None:
        """Nominations take effect at once. Other statuses are put into words later, since there may be thousands."""
        nominations = {nomination.pod.key: nomination.node for nomination in plan.nominations}
        by_gang: dict[GangId, list[Waiting]] = {}
        for entry in plan.changed:
            by_gang.setdefault(entry.gang, []).append(entry)
        if by_gang:
            self._places.count()
        for bind in plan.binds:
            self._deferred.discard(bind.pod.membership.gang)
        for gang, entries in by_gang.items():
            if any(pod.nominated or pod.key in nominations for entry in entries for pod in entry.pods):
                self._deferred.discard(gang)
                self._want_all(entries, nominations)
            else:
                self._deferred.put(gang, partial(self._explain, entries))
        self._deferred.start()

    def drop_deferred(self) -> None:
        """Call it if a plan is not submitted, or no more are to come."""
        self._deferred.clear()

    def report(self, waiting: WaitingPod, reason: str, text: str, node: str) -> None:
        waiting.shows_its_place = False
        self._want(waiting, SchedulingStatus(reason, cut_to_bytes(text, _MAX_MESSAGE_BYTES), node))

    async def follow_the_line(self) -> None:
        """Rewrites the messages whose place in line is out of date."""

        def revise(waiting: WaitingPod) -> None:
            if waiting.shows_its_place and (wanted := waiting.wanted) and not waiting.assumed_on:
                message = self._with_its_place(waiting, split_place(wanted.message)[0])
                if message != wanted.message and self._cache.is_current(waiting):
                    self._want(waiting, wanted._replace(message=message))

        self._places.count()
        await in_slices(revise, list(self._cache.waiting.values()))

    async def write_nomination(self, waiting: WaitingPod) -> bool:
        """Writes the pod's nomination at once, outside the rate limit. Returns whether the pod now has it."""
        if "nominatedNodeName" in _changes(waiting):
            await self._write(waiting)
        return "nominatedNodeName" not in _changes(waiting)

    async def deliver(self) -> None:
        with ExitStack() as cleanup:
            cleanup.callback(self.drop_deferred)
            while True:
                if waiting := self._next_due():
                    await self._limiter.wait(yields_to_binds="nominatedNodeName" not in _changes(waiting))
                    await self._write(waiting)
                else:
                    self._woken.clear()
                    await until_set(self._woken, self._heap[0].due - clock.monotonic() if self._heap else None)

    async def repeat_events(self) -> None:
        """Writes the event of each pod that still waits again before it expires, until it is cancelled."""
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            now = clock.monotonic()
            due = (each for each in self._cache.waiting.values() if each.event_written <= now - _EVENT_SECONDS)
            for waiting in heapq.nsmallest(_MAX_EVENTS_IN_A_SWEEP, due, key=attrgetter("event_written")):
                waiting.event_written = now
                if waiting.wanted and waiting.wanted.reason and not waiting.assumed_on:
                    self._events.failed_scheduling(waiting.pod, waiting.wanted.message)

    def _next_due(self) -> WaitingPod | None:
        now = clock.monotonic()
        while self._heap and self._heap[0].due <= now:
            write = heapq.heappop(self._heap)
            waiting = self._cache.waiting.get(write.key)
            is_nomination = waiting and "nominatedNodeName" in _changes(waiting)
            (self._nominations if is_nomination else self._conditions).put(write.tenant, write)
        while ready := self._nominations or self._conditions:
            due, key, _ = ready.take()
            if self._due.get(key) == due:
                del self._due[key]
                if (waiting := self._cache.waiting.get(key)) and _changes(waiting):
                    return waiting
        return None

    def _explain(self, entries: list[Waiting]) -> None:
        note_tenants(self._cache, (pod for entry in entries for pod in entry.pods))
        self._want_all(entries, {})

    def _want_all(self, entries: list[Waiting], nominations: Mapping[str, str]) -> None:
        is_outside = self._cache.engine.is_outside_the_pool
        for entry in entries:
            is_in_line = isinstance(entry.reason, _IN_LINE)
            text = cut_to_bytes(waiting_message(entry, for_its_namespace=True), _MAX_MESSAGE_BYTES)
            # The API server reports gates itself, but cannot know that nothing will lift Volcano's.
            is_reported = isinstance(entry.reason, SchedulingGated) and VOLCANO_GATE not in entry.reason.gates
            reason = "" if is_reported else condition_reason(entry.reason)
            for number, pod in enumerate(entry.pods):
                if (waiting := self._cache.waiting.get(pod.key)) and waiting.pod.uid == pod.uid:
                    # A nomination to a node outside the pool is some other instance's.
                    node = nominations.get(pod.key) or pod.nominated * is_outside(pod.nominated)
                    waiting.shows_its_place = is_in_line and number < _PODS_THAT_SHOW_THE_PLACE
                    message = self._with_its_place(waiting, text) if waiting.shows_its_place else text
                    self._want(waiting, SchedulingStatus(reason, message, node))

    def _with_its_place(self, waiting: WaitingPod, text: str) -> str:
        shown = split_place(waiting.reported.message)[1]
        clause = place_clause(self._places.to_show(waiting.pod.membership.gang, shown))
        return cut_to_bytes(text, _MAX_MESSAGE_BYTES - len(clause.encode())) + clause

    def _want(self, waiting: WaitingPod, report: SchedulingStatus) -> None:
        self._cache.want(waiting, report)
        changes, now = _changes(waiting), clock.monotonic()
        waiting.event_written = min(waiting.event_written, now)
        if not changes:
            return
        if "nominatedNodeName" in changes:
            due = _AT_ONCE  # ahead of everything else: it is the only record of the room that is held
        elif waiting.reported.reason == report.reason:
            due = max(now, waiting.status_written + _NEW_NUMBERS_BACKOFF.delay(waiting.status_rewrites))
        else:
            due = now + (_GATHERING_SECONDS if report.reason in _SOON_OVER else 0)
        self._schedule(waiting, max(due, waiting.status_retry_at))

    def _schedule(self, waiting: WaitingPod, due: float) -> None:
        if due < self._due.get(key := waiting.pod.key, math.inf):
            self._due[key] = due
            heapq.heappush(self._heap, _Write(due, key, waiting.tenant))
            self._woken.set()

    async def _write(self, waiting: WaitingPod) -> None:
        report, before, changes = waiting.wanted, waiting.reported, _changes(waiting)
        if not (report and changes and self._cache.is_current(waiting)):
            return
        # With the version, a patch that loses the race with a bind fails, instead of marking a bound pod unscheduled.
        patch = {"metadata": {"uid": waiting.pod.uid, "resourceVersion": waiting.version}, "status": changes}
        try:
            await self._api.patch(f"{waiting.path}/status", patch)
        except ApiError as error:
            await self._retry(waiting, error)
            return
        self._warning.clear()
        self._delays = REQUEST_BACKOFF.delays()
        waiting.status_written = clock.monotonic()
        waiting.status_rewrites = waiting.status_rewrites + 1 if report.reason == before.reason else 0
        if "nominatedNodeName" in changes:
            waiting.nomination_written = report.nominated
        if waiting.reported is before:  # else the watch has been quicker
            waiting.reported = report
        is_news = report.reason != before.reason or bool(report.nominated) != bool(before.nominated)
        if report.reason and is_news and not waiting.assumed_on:
            self._events.failed_scheduling(waiting.pod, report.message)
            waiting.event_written = waiting.status_written
        if waiting.wanted and self._cache.is_current(waiting):  # it may have changed while the patch was on its way
            self._due.pop(waiting.pod.key, None)  # that time was counted from the write before this one
            self._want(waiting, waiting.wanted)

    async def _retry(self, waiting: WaitingPod, error: ApiError) -> None:
        outdated = error.status in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND) or "metadata.uid" in str(error)
        if not outdated:
            self._warning.report(str(error), pod=waiting.pod.key)
        wait = _RETRY_SECONDS if outdated or error.is_transient else _RETRY_REFUSED_SECONDS
        waiting.status_retry_at = clock.monotonic() + wait
        self._schedule(waiting, waiting.status_retry_at)
        if error.is_transient:  # the next pod's would fare no better
            await asyncio.sleep(next(self._delays))


def condition_reason(reason: Reason) -> str:
    """The reason for the `PodScheduled` condition. Autoscalers look only at pods that are `Unschedulable`.

    So a pod is if its search gave up. A nominee is too, or the room that it holds would look free to them.
    """
    is_seen = isinstance(reason, WaitingForRoom) or (isinstance(reason, SearchBudgetSpent) and reason.steps)
    return Unschedulable.__name__ if is_seen else live_reason(reason)


def live_reason(reason: Reason) -> str:
    """The reason's code, but not `Unschedulable` if a claim blocks the pod, since no node would help."""
    if isinstance(reason, Unschedulable) and reason.blocked:
        return WAITING_FOR_DEVICES if reason.blocked.is_for_devices else WAITING_FOR_VOLUMES
    return reason.code


def _changes(waiting: WaitingPod) -> dict[str, Any]:
    """The patch that would make the pod's status say what we want it to."""
    wanted, reported = waiting.wanted, waiting.reported
    changes: dict[str, Any] = {}
    if wanted is None:
        return changes
    if wanted.reason and (wanted.reason, wanted.message) != (reported.reason, reported.message):
        condition = {"type": "PodScheduled", "status": "False", "reason": wanted.reason, "message": wanted.message}
        if reported.reason in ("", SchedulingGated.__name__):  # nothing else records when a gate was lifted
            condition["lastTransitionTime"] = format_time(clock.now())
        changes["conditions"] = [condition]
    # We overwrite any nomination with our own, but clear only those that we wrote.
    is_ours = waiting.pod.nominated_by == FIELD_MANAGER or reported.nominated == waiting.nomination_written
    if wanted.nominated != reported.nominated and (wanted.nominated or is_ours):
        changes["nominatedNodeName"] = wanted.nominated or None
    return changes
