"""What a leader says of the cluster as a whole: gauges, the statuses of objects other than pods, and warnings.

A report costs as much as the cluster is large, however little has changed. So each is made apart from the passes, and
as seldom as its cost demands.
"""

import asyncio
from collections.abc import Awaitable, Callable

from gangline.live import clock, gauges, metrics
from gangline.live.cache import Cache
from gangline.live.decision_log import DecisionLog
from gangline.live.loop import until_set
from gangline.live.outbox import Outbox
from gangline.model.plans import Plan
from gangline.model.queues import DEFAULT_QUEUE

_MIN_REST_SECONDS, _MAX_REST_SECONDS = 0.5, 15
_REST_FOR_A_SECOND_OF_WORK = 100


class Reports:
    """Makes each report after a pass, and every 15 seconds without one."""

    def __init__(self, cache: Cache, decisions: DecisionLog, outbox: Outbox | None) -> None:
        self._cache, self._decisions, self._outbox = cache, decisions, outbox
        self._gauges = gauges.Gauges()
        self._queues = set(cache.engine.queues)  # at the last report
        self._held_nodes: frozenset[str] = frozenset()  # by the last plan
        reports = (
            self._report_dated,
            self._report_queues,
            self._report_stalled,
            self._report_groups,
            self._report_ignored,
            self._report_places,
        )
        self._has_news = {report: asyncio.Event() for report in reports}

    def note_pass(self, plan: Plan) -> None:
        self._held_nodes = plan.held_nodes
        for has_news in self._has_news.values():
            has_news.set()

    async def keep(self) -> None:
        """Reports until it is cancelled."""
        async with asyncio.TaskGroup() as tasks:
            for place, (report, has_news) in enumerate(self._has_news.items()):
                tasks.create_task(self._repeat(report, has_news, place))

    def end(self) -> None:
        self._gauges.count_gpu_seconds(self._cache.engine)
        for table in metrics.OF_THE_LEADER:
            table.samples = {}

    async def _repeat(self, report: Callable[[], Awaitable[None]], has_news: asyncio.Event, place: int) -> None:
        await has_news.wait()
        await asyncio.sleep(_MIN_REST_SECONDS * (place + 1) / len(self._has_news))  # after the first binds, and apart
        while True:
            has_news.clear()
            started = clock.monotonic()
            if not self._cache.out_of_sync:
                await report()
            rest = max(_REST_FOR_A_SECOND_OF_WORK * (clock.monotonic() - started), _MIN_REST_SECONDS)
            await asyncio.sleep(min(rest, _MAX_REST_SECONDS))
            await until_set(has_news, _MAX_REST_SECONDS - rest)

    async def _report_queues(self) -> None:
        engine, outbox, now = self._cache.engine, self._outbox, clock.now()
        statuses = engine.report(now).queues
        self._decisions.forget_all_but(engine.waiting_gangs)
        self._decisions.record_faults({fault for status in statuses for fault in status.faults})
        self._gauges.count_gpu_seconds(engine)
        if deleted := self._queues - engine.queues.keys() - {DEFAULT_QUEUE}:
            metrics.forget_queues(deleted)
        self._queues = set(engine.queues)
        gauges.show_queues(statuses)
        for_volumes = outbox.waiting_for_volumes() if outbox else ()
        waiting_pods = await gauges.show_waits(engine, self._decisions.waiting, for_volumes, now)
        await gauges.show_requests(engine, self._decisions.waiting, self._held_nodes)
        if outbox:
            outbox.queue_statuses.submit(statuses, waiting_pods, ",".join(sorted(engine.settings.scheduler_names)))

    async def _report_dated(self) -> None:
        engine = self._cache.engine
        statuses = engine.reservations(clock.now())
        metrics.UNMET_RESERVATIONS.set(sum(not each.is_met for each in statuses if each.reservation.queues))
        if self._outbox:
            self._outbox.reservation_statuses.submit(statuses, bool(engine.settings.pool))
            self._outbox.moves.delete(engine.spent_moves(clock.now()))

    async def _report_stalled(self) -> None:
        engine, kubelets, now = self._cache.engine, self._cache.kubelets, clock.now()
        gauges.show_stalled(engine, kubelets.unstarted, now)
        metrics.SHUNNED_NODES.set(len(kubelets.failing_nodes(now).union(engine.resting_nodes)))

    async def _report_groups(self) -> None:
        if self._outbox:
            self._outbox.group_statuses.submit(self._cache.engine)

    async def _report_places(self) -> None:
        if self._outbox:
            await self._outbox.follow_the_line()

    async def _report_ignored(self) -> None:
        self._decisions.record_ignored(self._cache.engine.ignored_fields())
