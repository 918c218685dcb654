"""What we write on a victim before we delete it: the `DisruptionTarget` condition, and its detachment.

After a crash, or an eviction that was called off, both are withdrawn. A pod that succeeded with the condition would not
count toward its gang's minimum, and one that succeeded while detached would be run again.
"""

import asyncio
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any

from gangline.formats.kubernetes.kinds import pod_path
from gangline.formats.quantities import format_time
from gangline.live import clock
from gangline.live.api import Api
from gangline.live.backoff import REQUEST_BACKOFF
from gangline.live.cache import Cache, MarkedPod
from gangline.live.errors import ApiError, error_of
from gangline.live.logs import RecurringWarning
from gangline.live.outbox.detachment import detaching, read_detachment, reattaching
from gangline.live.owners import Metadata, read_metadata
from gangline.model.plans import Eviction
from gangline.model.pods import EVICTION_SIGNATURE, Phase, Pod
from gangline.render.others_names import preemptor_for_the_victim
from gangline.render.queue_messages import eviction_in_words

_LAST_SECONDS = 2
_WATCH_LAG_SECONDS = 0.2
_CONFLICT_TRIES = 5
_OVERTAKEN = (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND)  # the watch will show what has become of the pod


class Marks:
    """Marks and detaches victims, and undoes that for pods that are no longer victims."""

    def __init__(self, api: Api, cache: Cache) -> None:
        self._api, self._cache = api, cache
        self._due = asyncio.Event()
        self._withdrawing = asyncio.Lock()
        self._has_set = False
        self._kept = Counter[str]()

    async def add(self, eviction: Eviction) -> Metadata:
        """Sets the condition, and returns the pod's metadata as it then is."""
        async with self._withdrawing:  # a withdrawal that is on its way must land first
            self._has_set = True
        return read_metadata(await self._write(eviction.pod, {}, "True", self._why(eviction)))

    async def detach(self, eviction: Eviction, metadata: Metadata, dry_run: bool = False) -> None:
        """Detaches the pod, if its controller needs that. `metadata` is the last that we have seen of it.

        The write needs that version. Otherwise we might note a finalizer that the Job controller has removed since, and
        by putting it back have the pod counted twice.
        """
        pod = eviction.pod
        for tries_left in reversed(range(_CONFLICT_TRIES)):
            if metadata.uid != pod.uid or not (changes := detaching(pod, metadata, self._cache.owners)):
                return
            changes |= {} if dry_run else {"resourceVersion": metadata.resource_version}
            try:
                await self._write(pod, changes, "True", self._why(eviction), dry_run)
                return
            except ApiError as error:
                if error.status != HTTPStatus.CONFLICT or not tries_left:
                    raise
            metadata = read_metadata(await self._api.get(pod_path(pod)))

    @contextmanager
    def kept_on(self, pods: Iterable[Pod]) -> Iterator[None]:
        """Withdraws nothing from these pods during the block, even if they end."""
        uids = Counter(pod.uid for pod in pods)
        self._kept += uids
        try:
            yield
        finally:
            self._kept -= uids
            self._cache.changed.set()

    def withdraw_stale(self) -> None:
        """Starts a withdrawal. Call it after a pass, which may choose the pods that are marked as victims."""
        self._due.set()

    async def deliver(self) -> None:
        warning, delays = RecurringWarning("cannot withdraw a DisruptionTarget mark"), REQUEST_BACKOFF.delays()
        while True:
            await self._due.wait()
            self._due.clear()
            errors = [await error_of(self._withdraw(key)) for key in list(self._cache.marked)]
            if error := next((e for e in errors if e and e.status not in _OVERTAKEN), None):
                warning.report(str(error))
                await asyncio.sleep(next(delays))
                self._due.set()
            else:
                warning.clear()
                delays = REQUEST_BACKOFF.delays()

    async def finish(self) -> None:
        if not self._has_set:
            return
        for _ in range(int(_LAST_SECONDS / _WATCH_LAG_SECONDS)):
            self._due.set()
            await asyncio.sleep(_WATCH_LAG_SECONDS)
            if not self._cache.marked:
                return

    def _why(self, eviction: Eviction) -> str:
        gang = self._cache.engine.gangs.get(eviction.preemptor)
        nominee = next(iter(gang.schedulable), None) if gang else None
        return eviction_in_words(eviction, preemptor_for_the_victim(eviction, nominee))

    async def _withdraw(self, key: str) -> None:
        async with self._withdrawing:
            marked = self._cache.marked.get(key)
            if marked and marked.pod.uid not in self._kept and not self._cache.is_assumed_deleted(marked.pod):
                await self._undo(marked)

    async def _undo(self, marked: MarkedPod) -> None:
        """With the version, this cannot erase a condition that someone else has set since."""
        pod, version = marked.pod, {"resourceVersion": marked.version}
        if marked.detachment is None:
            await self._write(pod, version, "False", "it is no longer needed")
            return
        detachment = read_detachment(marked.detachment, self._cache.owners)
        # One that has failed since may have lost a peer to the eviction, and that must not count against its job.
        if detachment.is_final or pod.phase is Phase.FAILED:
            await self._api.delete(pod_path(pod), {"preconditions": {"uid": pod.uid, **version}})
        else:
            await self._write(pod, version | reattaching(detachment), "False", "it is no longer needed")

    async def _write(self, pod: Pod, metadata: dict[str, Any], status: str, why: str, dry_run: bool = False) -> bytes:
        condition = {
            "type": "DisruptionTarget",
            "status": status,
            "reason": "PreemptionByScheduler",
            "message": EVICTION_SIGNATURE + why,
            "lastTransitionTime": format_time(clock.now()),
        }
        patch = {"metadata": {"uid": pod.uid, **metadata}, "status": {"conditions": [condition]}}
        return await self._api.patch(f"{pod_path(pod)}/status", patch, dry_run=dry_run)
