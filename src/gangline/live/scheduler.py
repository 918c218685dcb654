"""The live scheduler: it watches the cluster all the time, and schedules while it leads."""

import asyncio
import math
from pathlib import Path

from msgspec.structs import replace

from gangline.engine.api import Engine
from gangline.live import clock, metrics
from gangline.live.api import Api
from gangline.live.autoscalers import AutoscalerSearch
from gangline.live.backoff import Backoff
from gangline.live.cache import Cache
from gangline.live.informers import Informers
from gangline.live.intake import Intake
from gangline.live.leader import Leader
from gangline.live.lease import Lease, default_lease
from gangline.live.logs import log
from gangline.live.loop import until_set
from gangline.live.outbox import Outbox
from gangline.live.publication import publish
from gangline.live.recorder import Recorder
from gangline.live.settings_file import follow_settings
from gangline.live.skew import log_skew
from gangline.model.settings import Settings

_MIN_REST_SECONDS = 0.01  # changes come in bursts
_REST_BEHIND_BINDS_SECONDS = 0.2  # nearly every change is then one of our own binds
_MAX_REST_SECONDS = 0.5
_AUTOSCALER_POLL_SECONDS = 30
_LEAST_PART_OF_A_REST = 0.25
_STANDBY_POLLS = Backoff(0.002, 0.05, factor=1.2)  # a lease that is free is had in milliseconds


class Scheduler:
    """One replica. Its informers always run, so a standby has a warm cache when it acquires the lease."""

    def __init__(
        self,
        api: Api,
        settings: Settings,
        dry_run: bool = False,
        lease: Lease | None = None,
        config: Path | None = None,
        recorder: Recorder | None = None,
    ) -> None:
        self._api, self._dry_run, self._lease, self._config = api, dry_run, lease, config
        self._cache = Cache(Engine(settings), {} if recorder else None)
        self._recorder, self._autoscaler, self._given = recorder, AutoscalerSearch(api), settings
        self._cache.awaits_groups = True
        self._intake = Intake(self._cache)
        self._informers = Informers(api, self._cache, self._intake)
        self._leader: Leader | None = None
        self._heartbeat: float | None = None  # none until the cluster has been read
        self._stopping = False
        self._leads_in = -1  # the lease's term
        if lease or dry_run:
            api.may_write = lambda: not dry_run and self._still_leads()
        metrics.SETTINGS_VALID.set(1)
        metrics.IN_SYNC.set_function(self.is_ready)
        metrics.LEADER.set_function(lambda: self._leader is not None and self._still_leads())
        metrics.CLUSTER_GROWS.set_function(lambda: bool(self._cache.engine.settings.cluster_grows))
        metrics.EVICTIONS_PAUSED.set_function(lambda: self._cache.engine.settings.pause_evictions)

    def is_ready(self) -> bool:
        """Whether the cluster has been read and every watch is in sync."""
        return self._heartbeat is not None and not self._cache.out_of_sync

    def is_alive(self) -> bool:
        """Whether the main loop has run lately. An API outage does not count, since a restart would not end it."""
        return self._heartbeat is None or clock.monotonic() - self._heartbeat < self._cache.engine.settings.stall_after

    async def run(self) -> None:
        """Schedules until it is cancelled. A cluster that cannot be read at the start is an error; later, we wait."""
        work = asyncio.create_task(self._work())
        try:
            await asyncio.shield(work)
        except asyncio.CancelledError:
            log.info("stopping")
            self._stopping = True
            if self._leader and self._leader.outbox:
                await self._leader.outbox.finish()
            raise
        finally:
            work.cancel()
            await asyncio.wait([work])

    async def _work(self) -> None:
        await self._informers.read()
        await self._look_for_an_autoscaler()
        self._heartbeat = clock.monotonic()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._informers.follow())
            tasks.create_task(log_skew())
            tasks.create_task(self._keep_looking())
            if self._config:
                tasks.create_task(follow_settings(self._config, self._given, self._apply))
            while True:
                await self._stand_by()
                await self._lead()

    async def _stand_by(self) -> None:
        polls = _STANDBY_POLLS.delays()
        while self._stopping or not self._lease_term():
            self._heartbeat = clock.monotonic()
            self._intake.take()
            self._cache.engine.advance(clock.now())  # which keeps the gangs assembled
            self._cache.forget_node_changes()
            self._cache.kubelets.forget_old(clock.now())
            self._cache.forget_old_pods()
            await asyncio.sleep(next(polls))
        self._leads_in = self._lease_term()
        if self._lease and (self._lease.others_led_until > self._informers.pods_listed_at or self._leads_in > 1):
            # Our watch may not yet have shown the last leader's binds, and their room would be given away again.
            self._informers.list_pods_again()

    async def _lead(self) -> None:
        cache = self._cache
        self._announce()
        lease = self._lease.key if self._lease else default_lease(self._given)
        leader = self._leader = Leader(
            cache, None if self._dry_run else Outbox(self._api, cache, lease), self._recorder
        )
        try:
            async with asyncio.TaskGroup() as tasks:
                beside = tasks.create_task(leader.keep())
                publishing = tasks.create_task(self._publish(lease))
                await self._run_passes(leader)
                beside.cancel()
                publishing.cancel()
        finally:
            self._leader = None
            leader.end()
        log.error("lost the lease, and stopped writing")
        cache.drop_overlays()
        cache.engine.forget_passes()

    async def _publish(self, lease: str) -> None:
        if not self._dry_run:
            await publish(self._api, lease, self._lease is not None, lambda: self._cache.engine.settings)

    async def _run_passes(self, leader: Leader) -> None:
        """Runs passes until the lease is lost."""
        cache, took_before = self._cache, 0.0
        while self._still_leads():
            started = self._heartbeat = clock.monotonic()
            if cache.out_of_sync:
                cache.changed.clear()  # it is set again when the last watch is back
            else:
                self._intake.take()
                cache.has_arrivals = False
                leader.step()
            took = clock.monotonic() - started
            await self._rest(leader.outbox, took, took_before)
            took_before = took
            due = math.inf if cache.out_of_sync else min(leader.expires - clock.now(), self._intake.seconds_until_due)
            await until_set(cache.changed, min(due, _MAX_REST_SECONDS))

    async def _rest(self, outbox: Outbox | None, took: float, took_before: float) -> None:
        """Leaves watches and writes as much time as passes take. A new pod cuts that short."""
        began, usual = clock.monotonic(), min(took, took_before)

        def seconds() -> float:
            for_binds = min(took, _REST_BEHIND_BINDS_SECONDS) if outbox and outbox.is_binding else 0
            return for_binds if self._cache.has_arrivals else max(usual, for_binds)

        least = _REST_BEHIND_BINDS_SECONDS if outbox and outbox.is_far_behind else _MIN_REST_SECONDS
        await asyncio.sleep(max(least, usual * _LEAST_PART_OF_A_REST))
        while clock.monotonic() < began + seconds():
            await asyncio.sleep(_MIN_REST_SECONDS)

    def _announce(self) -> None:
        engine = self._cache.engine
        names, nodes = ",".join(sorted(engine.settings.scheduler_names)), engine.pool_size()
        activity = "dry run" if self._dry_run else "scheduling"
        log.info(activity, server=self._api.server, names=names, nodes=nodes, pods=len(engine.pods))

    def _still_leads(self) -> bool:
        return self._leads_in == self._lease_term()

    def _lease_term(self) -> int:
        return self._lease.term if self._lease else 1

    async def _keep_looking(self) -> None:
        while True:
            await asyncio.sleep(_AUTOSCALER_POLL_SECONDS)
            await self._look_for_an_autoscaler()

    async def _look_for_an_autoscaler(self) -> None:
        before = self._autoscaler.found
        if self._given.cluster_grows is None and await self._autoscaler.look() != before:
            log.info(
                "found an autoscaler" if self._autoscaler.found else "lost the autoscaler",
                name=before or self._autoscaler.found,
            )
            self._apply(self._given)

    def _apply(self, settings: Settings) -> None:
        self._given = settings
        if settings.cluster_grows is None and self._autoscaler.found:
            settings = replace(settings, cluster_grows=True)
        kept = self._cache.engine.settings.for_readers
        if settings.for_readers != kept:
            log.warning("a change to the setting workloads or userKeys takes effect at the next start")
        self._cache.engine = self._cache.rebuilt(replace(settings, **kept._asdict()))
        self._cache.changed.set()
