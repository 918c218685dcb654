"""Events, for `kubectl describe`. They are best effort: one that cannot be sent is dropped."""

import asyncio
import socket
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gangline.formats.quantities import format_microseconds
from gangline.formats.text import cut_to_bytes
from gangline.live import clock
from gangline.live.api import Api
from gangline.live.errors import ApiError
from gangline.live.logs import RecurringWarning
from gangline.live.outbox.rate_limiter import RateLimiter
from gangline.live.owners import Reference
from gangline.model.plans import Eviction
from gangline.model.pods import Pod
from gangline.render.messages import counted
from gangline.render.others_names import preemptor_for_the_victim
from gangline.render.queue_messages import cost_in_words, eviction_in_words, grounds_in_words

_MAX_QUEUED = 20_000
_MAX_NOTE_BYTES = 1024
_IN_FLIGHT = 8  # one at a time, they fall minutes behind on a busy server


class _Event(NamedTuple):
    namespace: str
    regarding: Reference
    type: str
    reason: str
    action: str
    note: str
    nanoseconds: int
    related: Pod | None


class Events:
    """A bounded queue of events, which are sent under the rate limit."""

    def __init__(self, api: Api, limiter: RateLimiter) -> None:
        self._api, self._limiter = api, limiter
        self._queue: asyncio.Queue[_Event] = asyncio.Queue(_MAX_QUEUED)
        self._instance = cut_to_bytes(f"gangline-{socket.gethostname()}", 128)

    def scheduled(self, pod: Pod, node: str) -> None:
        self._add(pod, "Normal", "Scheduled", "Binding", f"Successfully assigned {pod.key} to {node}")

    def failed_scheduling(self, pod: Pod, note: str) -> None:
        self._add(pod, "Warning", "FailedScheduling", "Scheduling", note)

    def evicted(self, eviction: Eviction, preemptor: Pod | None) -> None:
        for_whom = preemptor_for_the_victim(eviction, preemptor)
        note = f"{eviction_in_words(eviction, for_whom)}; it ran on node {eviction.pod.node}"
        self._add(eviction.pod, "Normal", eviction.reason, "Preempting", note, preemptor)

    def evicted_from(self, owner: Reference, evictions: Sequence[Eviction], preemptor: Pod | None) -> None:
        """Tells a Job or other owner of its evicted pods, which will soon be gone with their own events."""
        first = evictions[0]
        grounds = grounds_in_words(first, preemptor_for_the_victim(first, preemptor))
        note = f"{counted(len(evictions), 'pod')} {grounds}; {cost_in_words(evictions)}"
        event = _Event(
            first.pod.namespace, owner, "Normal", first.reason, "Preempting", note, clock.now_ns(), preemptor
        )
        self._put(event)

    def ends_soon(self, pods: Sequence[Pod], owners: Iterable[Reference], note: str) -> None:
        for regarding in (*owners, *map(_pod_reference, pods)):
            self._put(
                _Event(pods[0].namespace, regarding, "Warning", "TimeRunningOut", "Warning", note, clock.now_ns(), None)
            )

    def evicting(self, preemptor: Pod, note: str) -> None:
        self._add(preemptor, "Normal", "Evicting", "Preempting", note)

    def eviction_loop(self, preemptor: Pod, note: str) -> None:
        self._add(preemptor, "Warning", "EvictionLoop", "Preempting", note)

    async def deliver(self) -> None:
        warning = RecurringWarning("cannot write events")
        async with asyncio.TaskGroup() as tasks:
            for _ in range(_IN_FLIGHT):
                tasks.create_task(self._send_queued(warning))

    async def _send_queued(self, warning: RecurringWarning) -> None:
        while True:
            event = await self._queue.get()
            await self._limiter.wait()
            try:
                await self._api.post(f"/apis/events.k8s.io/v1/namespaces/{event.namespace}/events", self._body(event))
            except ApiError as error:
                warning.report(str(error), regarding=f"{event.namespace}/{event.regarding.name}")
            else:
                warning.clear()
            self._queue.task_done()

    async def sent(self) -> None:
        """Waits until every queued event has been sent or dropped."""
        await self._queue.join()

    def _add(self, pod: Pod, kind: str, reason: str, action: str, note: str, related: Pod | None = None) -> None:
        self._put(_Event(pod.namespace, _pod_reference(pod), kind, reason, action, note, clock.now_ns(), related))

    def _put(self, event: _Event) -> None:
        if not self._queue.full():
            self._queue.put_nowait(event)

    def _body(self, event: _Event) -> object:
        name = event.regarding.name
        related = event.related if event.related and event.related.namespace == event.namespace else None
        return {
            "apiVersion": "events.k8s.io/v1",
            "kind": "Event",
            # A name has at most 253 characters, and each of its parts ends in a letter or digit.
            "metadata": {"name": f"{name[:200].rstrip('.-')}.{event.nanoseconds:x}", "namespace": event.namespace},
            "eventTime": format_microseconds(event.nanoseconds / 1e9),
            "type": event.type,
            "reason": event.reason,
            "action": event.action,
            "note": cut_to_bytes(event.note, _MAX_NOTE_BYTES),
            "regarding": _in_namespace(event.regarding, event.namespace),
            "related": related and _in_namespace(_pod_reference(related), event.namespace),
            "reportingController": "gangline.dev/scheduler",
            "reportingInstance": self._instance,
        }


def _pod_reference(pod: Pod) -> Reference:
    return Reference("v1", "Pod", pod.name, pod.uid)


def _in_namespace(to: Reference, namespace: str) -> object:
    return {"apiVersion": to.api_version, "kind": to.kind, "namespace": namespace, "name": to.name, "uid": to.uid}
