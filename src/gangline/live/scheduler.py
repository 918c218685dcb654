"""The live scheduler: a pass whenever the cluster has changed."""

import asyncio
import time
from contextlib import suppress

from msgspec.structs import replace

from gangline.engine.ledger import Ledger
from gangline.engine.queues.tree import Tree
from gangline.engine.scheduling_pass import decide
from gangline.live.api import Api
from gangline.live.feeds import read_cluster
from gangline.live.journal import Journal
from gangline.live.logs import log
from gangline.live.metrics import PASS_SECONDS
from gangline.live.mirror import Mirror
from gangline.live.outbox import Outbox
from gangline.live.watch import follow
from gangline.model.plans import Restraints
from gangline.model.settings import Settings

# Changes come in bursts. Resting at least as long as the last pass took leaves half the time to watches and writes.
_MIN_REST_SECONDS = 0.01


class Scheduler:
    def __init__(self, api: Api, settings: Settings, dry_run: bool = False) -> None:
        self._api = api
        self._mirror = Mirror(Ledger(settings))
        self._outbox = None if dry_run else Outbox(api, self._mirror)
        self._journal = Journal(dry_run)
        self._activity = "dry run" if dry_run else "scheduling"
        self._has_read = False

    def is_ready(self) -> bool:
        return self._has_read and not self._mirror.out_of_sync

    async def run(self) -> None:
        """Schedules until it is cancelled. A cluster that cannot be read at the start is an error; later, we wait."""
        work = asyncio.create_task(self._work())
        try:
            await asyncio.shield(work)
        except asyncio.CancelledError:
            log.info("stopping")
            if self._outbox:
                await self._outbox.finish()
            raise
        finally:
            work.cancel()
            await asyncio.wait([work])

    async def _work(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            if self._outbox:
                tasks.create_task(self._outbox.deliver())
            await self._watch_and_decide()

    async def _watch_and_decide(self) -> None:
        ledger = self._mirror.ledger
        versions = await read_cluster(self._api, self._mirror)
        self._has_read = True
        names = ",".join(sorted(ledger.settings.scheduler_names))
        log.info(self._activity, server=self._api.server, names=names, nodes=ledger.nodes.count, pods=len(ledger.pods))
        async with asyncio.TaskGroup() as tasks:
            for feed, version in versions.items():
                tasks.create_task(follow(self._api, feed.kind.path, feed, version))
            while True:
                self._mirror.changed.clear()
                started = time.monotonic()
                expires = None if self._mirror.out_of_sync else self._pass()
                await asyncio.sleep(max(_MIN_REST_SECONDS, time.monotonic() - started))
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._mirror.changed.wait(), expires and expires - time.time())

    def _pass(self) -> float | None:
        ledger, now = self._mirror.ledger, time.time()
        restraints = self._outbox.restraints() if self._outbox else Restraints()
        with PASS_SECONDS.time():
            plan = decide(ledger, now, restraints)
            # A victim whose own bind is still on its way cannot be evicted yet, and no other should be in its place.
            while early := {e.taker for e in plan.evictions if e.pod.key in self._mirror.waiting} - restraints.takers:
                restraints = replace(restraints, takers=restraints.takers | early)
                plan = decide(ledger, now, restraints)
        self._journal.record_faults(set(Tree(ledger.queues, ()).faults()))
        self._journal.record(plan)
        if self._outbox:
            self._outbox.submit(plan)
        return plan.expires
