"""The live scheduler: a pass whenever the cluster has changed."""

import asyncio
import time
from contextlib import suppress

from gangline.engine.ledger import Ledger
from gangline.engine.scheduling_pass import decide
from gangline.live.api import Api
from gangline.live.feeds import read_cluster
from gangline.live.journal import Journal
from gangline.live.logs import log
from gangline.live.metrics import PASS_SECONDS
from gangline.live.mirror import Mirror
from gangline.live.outbox import Outbox
from gangline.live.watch import follow
from gangline.model.settings import Settings

# Changes come in bursts. Resting at least as long as the last pass took leaves half the time to watches and writes.
_MIN_REST_SECONDS = 0.01


class Scheduler:
    def __init__(self, api: Api, settings: Settings, dry_run: bool = False) -> None:
        self._api = api
        self._mirror = Mirror(Ledger(settings))
        self._outbox = None if dry_run else Outbox(api, self._mirror)
        self._journal = Journal(dry_run)
        self._has_read = False

    def is_ready(self) -> bool:
        return self._has_read and not self._mirror.listing

    async def run(self, stop: asyncio.Event) -> None:
        """Schedules until `stop` is set. A cluster that cannot be read at the start is an error; later, we wait."""
        async with asyncio.TaskGroup() as tasks:
            background = [tasks.create_task(self._outbox.deliver())] if self._outbox else []
            background.append(tasks.create_task(self._watch_and_decide(stop)))
            await stop.wait()
            log.info("stopping")
            if self._outbox:
                await self._outbox.finish()
            for task in background:
                task.cancel()

    async def _watch_and_decide(self, stop: asyncio.Event) -> None:
        ledger = self._mirror.ledger
        versions = await read_cluster(self._api, self._mirror)
        self._has_read = True
        names = ",".join(sorted(ledger.settings.scheduler_names))
        log.info("scheduling", server=self._api.server, names=names, nodes=ledger.nodes.count, pods=len(ledger.pods))
        async with asyncio.TaskGroup() as tasks:
            for feed, version in versions.items():
                tasks.create_task(follow(self._api, feed.kind.path, feed, version))
            expires = None
            while not stop.is_set():
                self._mirror.changed.clear()
                started = time.monotonic()
                if not self._mirror.listing:
                    expires = self._pass()
                await asyncio.sleep(max(_MIN_REST_SECONDS, time.monotonic() - started))
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._mirror.changed.wait(), expires and expires - time.time())

    def _pass(self) -> float | None:
        with PASS_SECONDS.time():
            plan = decide(self._mirror.ledger, time.time())
        self._journal.record(plan)
        if self._outbox:
            self._outbox.submit(plan)
        return plan.expires
