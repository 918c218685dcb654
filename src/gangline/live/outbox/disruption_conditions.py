"""The `DisruptionTarget` condition, which tells a Job not to count an evicted pod as a failure.

After a crash, or an eviction that was called off, we withdraw the conditions that we set. A pod that succeeded with one
would not count toward its gang's minimum.
"""

import asyncio
from http import HTTPStatus

from gangline.formats.kubernetes.kinds import pod_path
from gangline.formats.quantities import format_time
from gangline.live import clock
from gangline.live.api import Api
from gangline.live.backoff import REQUEST_BACKOFF
from gangline.live.cache import Cache
from gangline.live.errors import ApiError
from gangline.live.logs import RecurringWarning
from gangline.model.plans import Eviction
from gangline.model.pods import EVICTION_SIGNATURE, Pod
from gangline.render.queue_messages import eviction_in_words

_LAST_SECONDS = 2
_WATCH_LAG_SECONDS = 0.2


class DisruptionConditions:
    """Sets the condition on victims, and withdraws it from pods that are no longer victims."""

    def __init__(self, api: Api, cache: Cache) -> None:
        self._api, self._cache = api, cache
        self._due = asyncio.Event()
        self._withdrawing = asyncio.Lock()
        self._has_set = False

    async def add(self, eviction: Eviction) -> None:
        async with self._withdrawing:  # a withdrawal that is on its way must land first
            self._has_set = True
        await self._write(eviction.pod, {}, "True", eviction_in_words(eviction))

    def withdraw_stale(self) -> None:
        """Starts a withdrawal. Call it after a pass, which may choose the pods that have the condition as victims."""
        self._due.set()

    async def deliver(self) -> None:
        warning, delays = RecurringWarning("cannot withdraw a DisruptionTarget mark"), REQUEST_BACKOFF.delays()
        while True:
            await self._due.wait()
            self._due.clear()
            try:
                await self._withdraw()
            except ApiError as error:
                warning.report(str(error))
                await asyncio.sleep(next(delays))
                self._due.set()
            else:
                warning.clear()
                delays = REQUEST_BACKOFF.delays()

    async def finish(self) -> None:
        for _ in range(int(_LAST_SECONDS / _WATCH_LAG_SECONDS)) if self._has_set else ():
            self._due.set()
            await asyncio.sleep(_WATCH_LAG_SECONDS)
            if not self._cache.disruption_targets:
                return

    async def _withdraw(self) -> None:
        for key in list(self._cache.disruption_targets):
            async with self._withdrawing:
                pod, version = self._cache.engine.pod_as_given(key), self._cache.disruption_targets.get(key)
                if pod is None or version is None or self._cache.is_assumed_deleted(pod):
                    continue
                try:
                    # With the version, it cannot erase a condition that someone else has set since.
                    await self._write(pod, {"resourceVersion": version}, "False", "it is no longer needed")
                except ApiError as error:
                    if error.status not in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                        raise

    async def _write(self, pod: Pod, preconditions: dict[str, str], status: str, why: str) -> None:
        condition = {
            "type": "DisruptionTarget",
            "status": status,
            "reason": "PreemptionByScheduler",
            "message": EVICTION_SIGNATURE + why,
            "lastTransitionTime": format_time(clock.now()),
        }
        patch = {"metadata": {"uid": pod.uid, **preconditions}, "status": {"conditions": [condition]}}
        await self._api.patch(f"{pod_path(pod)}/status", patch)
