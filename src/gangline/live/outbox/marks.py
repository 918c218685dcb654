"""The `DisruptionTarget` condition, which tells a Job not to count an evicted pod as a failure.

A mark of ours that no eviction stands behind, after a crash or a plan that was called off, is withdrawn: a pod that
succeeded with it would not count toward its gang's minimum.
"""

import asyncio
import time
from http import HTTPStatus

from gangline.formats.kinds import pod_path
from gangline.formats.quantities import format_time
from gangline.formats.queue_messages import eviction_in_words
from gangline.live.api import Api, ApiError, growing_delays
from gangline.live.logs import Trouble
from gangline.live.mirror import Mirror
from gangline.model.plans import Eviction
from gangline.model.pods import EVICTION_SIGNATURE, Pod

_LAST_SECONDS = 2
_ECHO_SECONDS = 0.2


class Marks:
    def __init__(self, api: Api, mirror: Mirror) -> None:
        self._api, self._mirror = api, mirror
        self._due = asyncio.Event()
        self._withdrawing = asyncio.Lock()
        self._has_marked = False

    async def mark(self, eviction: Eviction) -> None:
        async with self._withdrawing:  # a withdrawal that is on its way must land first
            self._has_marked = True
        await self._write(eviction.pod, {}, "True", eviction_in_words(eviction))

    def withdraw_stale(self) -> None:
        """Call it after a pass has had the chance to take marked pods as its victims."""
        self._due.set()

    async def deliver(self) -> None:
        trouble, delays = Trouble("cannot withdraw a DisruptionTarget mark"), growing_delays()
        while True:
            await self._due.wait()
            self._due.clear()
            try:
                await self._withdraw()
            except ApiError as error:
                trouble.report(str(error))
                await asyncio.sleep(next(delays))
                self._due.set()
            else:
                trouble.over()
                delays = growing_delays()

    async def finish(self) -> None:
        for _ in range(int(_LAST_SECONDS / _ECHO_SECONDS)) if self._has_marked else ():
            self._due.set()
            await asyncio.sleep(_ECHO_SECONDS)
            if not self._mirror.marked:
                return

    async def _withdraw(self) -> None:
        for key in list(self._mirror.marked):
            async with self._withdrawing:
                pod, version = self._mirror.ledger.pods.get(key), self._mirror.marked.get(key)
                if pod is None or version is None or self._mirror.is_condemned(pod):
                    continue
                try:
                    # With the version, it cannot erase a mark that someone else has set since.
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
            "lastTransitionTime": format_time(time.time()),
        }
        patch = {"metadata": {"uid": pod.uid, **preconditions}, "status": {"conditions": [condition]}}
        await self._api.patch(f"{pod_path(pod)}/status", patch)
