"""Every write to the cluster leaves through here: binds, evictions, and at a rate of their own statuses and events."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

from gangline.live.api import Api
from gangline.live.mirror import Mirror
from gangline.live.outbox.binds import Binds
from gangline.live.outbox.events import Events
from gangline.live.outbox.evictions import Evictions, Hook
from gangline.live.outbox.group_statuses import GroupStatuses
from gangline.live.outbox.pacer import Pacer
from gangline.live.outbox.queue_statuses import QueueStatuses
from gangline.live.outbox.setbacks import Setbacks
from gangline.live.outbox.statuses import Statuses
from gangline.live.outbox.trials import Trials
from gangline.live.outbox.volumes import Volumes
from gangline.model.plans import Plan, Restraints
from gangline.model.pods import Pod

# Together these stay inside a pod's default grace period of 30 seconds.
_FINISH_BINDS_SECONDS = 25
_FINISH_EVENTS_SECONDS = 1


class Outbox:
    def __init__(self, api: Api, mirror: Mirror) -> None:
        pacer = Pacer(lambda: self._binds.is_busy)
        self._stopping = False
        self._events = Events(api, pacer)
        self._statuses = Statuses(api, mirror, self._events, pacer)
        trials, setbacks = Trials(api), Setbacks(mirror, self._statuses)
        self._evictions = Evictions(api, mirror, self._statuses, self._events, trials, setbacks)
        self._volumes = Volumes(api, mirror, self._statuses, trials, setbacks)
        self._binds: Binds = Binds(api, mirror, self._events, trials, setbacks)
        self.queue_statuses, self.group_statuses = QueueStatuses(api, pacer), GroupStatuses(api, pacer)

    def submit(self, plan: Plan, before_deleting: Hook | None = None) -> None:
        self._binds.submit(self._volumes.submit(plan, may_begin=not self._stopping))
        if not self._stopping:
            self._statuses.submit(plan)
        self._evictions.submit(plan, before_deleting)

    @property
    def is_far_behind(self) -> bool:
        return self._binds.is_long

    def settling(self) -> Iterable[Pod]:
        return self._volumes.pods()

    def restraints(self) -> Restraints:
        return self._evictions.restraints()

    async def deliver(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for part in (
                self._binds,
                self._volumes,
                self._evictions,
                self._statuses,
                self.queue_statuses,
                self.group_statuses,
                self._events,
            ):
                tasks.create_task(part.deliver())

    async def finish(self) -> None:
        """Completes the gangs whose binds or evictions have begun, and begins no others."""
        self._stopping = True
        with suppress(TimeoutError):
            async with asyncio.timeout(_FINISH_BINDS_SECONDS):
                await asyncio.gather(self._binds.finish(), self._evictions.finish())
            async with asyncio.timeout(_FINISH_EVENTS_SECONDS):
                await self._events.sent()
