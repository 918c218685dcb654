"""Every write to the cluster, except the lease's.

Binds and evictions go out at once. Statuses and events share a rate limit of 200 a second, which drops to 10 while
binds wait. Tenants take turns.
"""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

from gangline.live.api import Api
from gangline.live.cache import Cache
from gangline.live.outbox.bind_backoff import BindBackoff
from gangline.live.outbox.binder import Binder
from gangline.live.outbox.claim_writer import ClaimWriter
from gangline.live.outbox.dry_run_binds import DryRunBinds
from gangline.live.outbox.events import Events
from gangline.live.outbox.evictor import Evictor, Hook
from gangline.live.outbox.group_statuses import GroupStatuses
from gangline.live.outbox.past_use import PastUseWriter
from gangline.live.outbox.queue_statuses import QueueStatuses
from gangline.live.outbox.rate_limiter import RateLimiter
from gangline.live.outbox.reservation_statuses import ReservationStatuses
from gangline.live.outbox.scale_ups import ScaleUps
from gangline.live.outbox.statuses import Statuses
from gangline.live.outbox.tenants import note_tenants
from gangline.live.outbox.volume_binder import VolumeBinder
from gangline.live.outbox.warnings import EndWarnings
from gangline.model.plans import Feedback, Plan
from gangline.model.pods import Pod

# Together these stay inside a pod's default grace period of 30 seconds.
_FINISH_BINDS_SECONDS = 25
_FINISH_EVENTS_SECONDS = 1


class Outbox:
    """Carries out plans. `submit` updates the cache at once, and `deliver` sends the requests in the background."""

    def __init__(self, api: Api, cache: Cache, lease: str) -> None:
        """`lease` is the Lease's namespace and name, even if none is held. Placeholders and marks go by it."""
        limiter = RateLimiter(lambda: self._binder.is_busy)
        self._cache, self._stopping = cache, False
        self._events = Events(api, limiter)
        self._warnings = EndWarnings(cache, self._events)
        self._statuses = Statuses(api, cache, self._events, limiter)
        dry_runs, bind_backoff = DryRunBinds(api), BindBackoff(cache, self._statuses)
        self._evictor = Evictor(api, cache, self._statuses, self._events, dry_runs, bind_backoff)
        self._volume_binder = VolumeBinder(api, cache, self._statuses, dry_runs, bind_backoff)
        self._claim_writer = ClaimWriter(api, cache, self._statuses)
        self._binder: Binder = Binder(api, cache, self._events, dry_runs, bind_backoff, self._claim_writer)
        self._scale_ups = ScaleUps(api, cache, lease, limiter)
        self._past_use = PastUseWriter(api, cache)
        self.queue_statuses, self.group_statuses = QueueStatuses(api, limiter), GroupStatuses(api, limiter)
        self.reservation_statuses, self.moves = ReservationStatuses(api, limiter), self._evictor.moves

    def submit(self, plan: Plan, before_deleting: Hook | None = None) -> None:
        note_tenants(self._cache, (each.pod for each in (*plan.binds, *plan.nominations)))
        self._binder.submit(self._volume_binder.submit(plan, may_begin=not self._stopping), plan.claims)
        self._claim_writer.release_stranded(plan)
        self._binder.give_way(plan.in_the_way)
        if self._stopping:
            self._statuses.drop_deferred()
        else:
            self._statuses.submit(plan)
        self._warnings.submit(plan)
        self._evictor.submit(plan, before_deleting)
        self._scale_ups.submit(plan)

    @property
    def is_binding(self) -> bool:
        return self._binder.is_busy

    @property
    def is_far_behind(self) -> bool:
        """Whether so many binds are queued that a new one would wait for seconds."""
        return self._binder.is_long

    async def follow_the_line(self) -> None:
        if not self._stopping:
            await self._statuses.follow_the_line()

    def waiting_for_volumes(self) -> Iterable[Pod]:
        return self._volume_binder.pods()

    def feedback(self) -> Feedback:
        """What the next pass must know of writes that are in flight or have failed."""
        return self._evictor.feedback()

    async def deliver(self) -> None:
        """Sends whatever is submitted, until it is cancelled."""
        async with asyncio.TaskGroup() as tasks:
            for part in (
                self._binder,
                self._volume_binder,
                self._claim_writer,
                self._evictor,
                self._statuses,
                self._scale_ups,
                self.queue_statuses,
                self.group_statuses,
                self.reservation_statuses,
                self._past_use,
                self._events,
            ):
                tasks.create_task(part.deliver())
            tasks.create_task(self._statuses.repeat_events())

    async def finish(self) -> None:
        """Completes the gangs whose binds or evictions have begun, and begins no others."""
        self._stopping = True
        with suppress(TimeoutError):
            async with asyncio.timeout(_FINISH_BINDS_SECONDS):
                await asyncio.gather(self._binder.finish(), self._evictor.finish(), self._scale_ups.finish())
            async with asyncio.timeout(_FINISH_EVENTS_SECONDS):
                await self._events.sent()
