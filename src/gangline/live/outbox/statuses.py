"""Keeps each waiting pod's `PodScheduled` condition and nomination up to date, writing only what has changed."""

import asyncio
import heapq
import math
from http import HTTPStatus
from typing import Any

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
from gangline.live.outbox.rate_limiter import RateLimiter
from gangline.model.plans import Plan
from gangline.model.pods import FIELD_MANAGER
from gangline.model.reasons import Invalid, Reason, SchedulingGated, Unschedulable, WaitingForMembers
from gangline.render.messages import waiting_message

WAITING_FOR_VOLUMES = "WaitingForVolumes"

_MAX_MESSAGE_BYTES = 1024
_GATHERING_SECONDS = 1  # a controller makes a gang's pods one by one; most are complete by then
# In a busy cluster a message's numbers change with every pass. The wait between such writes doubles.
_NEW_NUMBERS_BACKOFF = Backoff(10, 300)
_SOON_OVER = (WaitingForMembers.__name__, Invalid.__name__)  # a pod may also be seen just before its owner
_RETRY_SECONDS = 1
_RETRY_REFUSED_SECONDS = 60


class Statuses:
    """A queue of pod status patches, ordered by when each is due. Nominations go first."""

    def __init__(self, api: Api, cache: Cache, events: Events, limiter: RateLimiter) -> None:
        self._api, self._cache, self._events, self._limiter = api, cache, events, limiter
        self._due: dict[str, float] = {}
        self._heap: list[tuple[float, str]] = []  # an entry counts only while `_due` agrees with it
        self._woken = asyncio.Event()
        self._warning = RecurringWarning("cannot write pod statuses")
        self._delays = REQUEST_BACKOFF.delays()

    def submit(self, plan: Plan) -> None:
        nominations = {nomination.pod.key: nomination.node for nomination in plan.nominations}
        is_outside = self._cache.engine.is_outside_the_pool
        for entry in plan.changed:
            text = cut_to_bytes(waiting_message(entry), _MAX_MESSAGE_BYTES)
            # The API server reports gates itself.
            reason = "" if isinstance(entry.reason, SchedulingGated) else condition_reason(entry.reason)
            for pod in entry.pods:
                # A nomination to a node outside the pool is some other instance's.
                node = nominations.get(pod.key) or pod.nominated * is_outside(pod.nominated)
                self._want(self._cache.waiting[pod.key], SchedulingStatus(reason, text, node))

    def report(self, waiting: WaitingPod, reason: str, text: str, node: str) -> None:
        self._want(waiting, SchedulingStatus(reason, cut_to_bytes(text, _MAX_MESSAGE_BYTES), node))

    async def write_nomination(self, waiting: WaitingPod) -> bool:
        """Writes the pod's nomination at once, outside the rate limit. Returns whether the pod now has it."""
        if "nominatedNodeName" in _changes(waiting):
            await self._write(waiting)
        return "nominatedNodeName" not in _changes(waiting)

    async def deliver(self) -> None:
        while True:
            wait = self._heap[0][0] - clock.monotonic() if self._heap else None
            if wait is None or wait > 0:
                self._woken.clear()
                await until_set(self._woken, wait)
                continue
            due, key = heapq.heappop(self._heap)
            if self._due.get(key) == due:
                del self._due[key]
                waiting = self._cache.waiting.get(key)
                if waiting and _changes(waiting):
                    await self._limiter.wait()
                    await self._write(waiting)

    def _want(self, waiting: WaitingPod, report: SchedulingStatus) -> None:
        self._cache.want(waiting, report)
        changes = _changes(waiting)
        if not changes:
            return
        now = clock.monotonic()
        if "nominatedNodeName" in changes:
            due = 0.0  # ahead of everything else: it is the only record of the room that is held
        elif waiting.reported.reason == report.reason:
            due = max(now, waiting.status_written + _NEW_NUMBERS_BACKOFF.delay(waiting.status_rewrites))
        else:
            due = now + (_GATHERING_SECONDS if report.reason in _SOON_OVER else 0)
        self._schedule(waiting.pod.key, max(due, waiting.status_retry_at))

    def _schedule(self, key: str, due: float) -> None:
        if due < self._due.get(key, math.inf):
            self._due[key] = due
            heapq.heappush(self._heap, (due, key))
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
        if waiting.reported is before:  # else the watch has been quicker
            waiting.reported = report
        if report.reason not in ("", before.reason) and not waiting.assumed_on:
            self._events.failed_scheduling(waiting.pod, report.message)
        if waiting.wanted and self._cache.is_current(waiting):  # it may have changed while the patch was on its way
            self._due.pop(waiting.pod.key, None)  # that time was counted from the write before this one
            self._want(waiting, waiting.wanted)

    async def _retry(self, waiting: WaitingPod, error: ApiError) -> None:
        outdated = error.status in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND) or "metadata.uid" in str(error)
        if not outdated:
            self._warning.report(str(error), pod=waiting.pod.key)
        wait = _RETRY_SECONDS if outdated or error.is_transient else _RETRY_REFUSED_SECONDS
        waiting.status_retry_at = clock.monotonic() + wait
        self._schedule(waiting.pod.key, waiting.status_retry_at)
        if error.is_transient:  # the next pod's would fare no better
            await asyncio.sleep(next(self._delays))


def condition_reason(reason: Reason) -> str:
    """The reason for the `PodScheduled` condition. It is not `Unschedulable` if a claim blocks the pod.

    That reason makes autoscalers add nodes, and none would help.
    """
    return WAITING_FOR_VOLUMES if isinstance(reason, Unschedulable) and reason.blocked else reason.code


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
    if wanted.nominated != reported.nominated and (wanted.nominated or waiting.pod.nominated_by == FIELD_MANAGER):
        changes["nominatedNodeName"] = wanted.nominated or None
    return changes
