"""Writes the phase of Volcano's PodGroups. Its controllers create no pods while a group is Pending."""

import asyncio
from collections.abc import Collection

from gangline.engine.api import Engine
from gangline.formats.errors import InputError
from gangline.formats.kubernetes.kinds import VOLCANO_GROUP
from gangline.live import clock
from gangline.live.api import Api
from gangline.live.errors import ApiError
from gangline.live.logs import RecurringWarning
from gangline.live.outbox.rate_limiter import RateLimiter
from gangline.model.owners import Dialect, PodGroup
from gangline.model.pods import Phase, Pod

_WATCH_LAG_SECONDS = 2
_RETRY_SECONDS = 2


class GroupStatuses:
    """Patches each PodGroup whose phase differs from what its pods imply."""

    def __init__(self, api: Api, limiter: RateLimiter) -> None:
        self._api, self._limiter = api, limiter
        self._wanted: dict[str, tuple[str, str]] = {}  # the UID and the phase
        self._written: dict[str, tuple[tuple[str, str], float]] = {}  # and when
        self._woken = asyncio.Event()

    def submit(self, engine: Engine) -> None:
        ours = (g for g in engine.pod_groups.values() if g.gang.tie == Dialect.VOLCANO and engine.is_our_group(g))
        phases = ((group, _phase(group, engine.members_of(group))) for group in ours)
        self._wanted = {group.key: (group.uid, phase) for group, phase in phases if phase != group.phase}
        self._written = {key: written for key, written in self._written.items() if key in self._wanted}
        self._woken.set()

    async def deliver(self) -> None:
        warning = RecurringWarning("cannot write the phase of a PodGroup")
        while True:
            await self._woken.wait()
            self._woken.clear()
            for key in list(self._wanted):
                last, at = self._written.get(key, (None, 0))
                if (wanted := self._wanted.get(key)) is None or (
                    last == wanted and clock.monotonic() < at + _WATCH_LAG_SECONDS
                ):
                    continue
                await self._limiter.wait()
                try:
                    await self._write(key, *wanted)
                    self._written[key] = wanted, clock.monotonic()
                except (ApiError, InputError) as error:
                    warning.report(str(error), group=key)
                    asyncio.get_running_loop().call_later(_RETRY_SECONDS, self._woken.set)
                    self._written[key] = wanted, clock.monotonic() - _WATCH_LAG_SECONDS / 2

    async def _write(self, key: str, uid: str, phase: str) -> None:
        """Patches the phase on the object, and then on its status subresource if that had no effect.

        Volcano's own definition has no such subresource. One that has it drops the status from the first patch.
        """
        path, patch = VOLCANO_GROUP.path_of(key), {"metadata": {"uid": uid}, "status": {"phase": phase}}
        if VOLCANO_GROUP.decode(await self._api.patch(path, patch)).status.phase != phase:
            await self._api.patch(f"{path}/status", patch)


def _phase(group: PodGroup, members: Collection[Pod]) -> str:
    """The phase that the group should have.

    It is never Pending, which would stop pods being replaced, nor Unknown, on which a Job may restart.
    """
    scheduled = [pod for pod in members if pod.node]
    if not scheduled or len(scheduled) < group.minimum:
        return "Completed" if group.phase == "Completed" and not members else "Inqueue"
    return "Running" if any(pod.phase is Phase.ACTIVE for pod in members) else "Completed"
