"""One term as the leader: a pass whenever the cluster has changed. A dry run has one term, and no outbox."""

import math

from msgspec.structs import replace

from gangline.engine.api import Reasons
from gangline.live import clock, gauges, metrics
from gangline.live.cache import Cache
from gangline.live.comparison import Comparison
from gangline.live.decision_log import DecisionLog
from gangline.live.logs import log
from gangline.live.outbox import Outbox
from gangline.live.recorder import Recorder
from gangline.model.plans import Feedback, Plan
from gangline.model.queues import DEFAULT_QUEUE

_MIN_REPORT_SECONDS, _MAX_REPORT_SECONDS = 0.5, 15


class Leader:
    """Runs passes, resyncs and reports during one term, and hands each plan to the outbox."""

    def __init__(self, cache: Cache, outbox: Outbox | None, recorder: Recorder | None = None) -> None:
        self.outbox = outbox
        self.expires = 0.0  # when a pass is due though nothing has changed
        self._cache, self._recorder = cache, recorder
        self._reasons = Reasons.ALL  # what the engine has told an earlier leader is lost with that
        self._decisions, self._gauges = DecisionLog(dry_run=outbox is None), gauges.Gauges()
        self._comparison = None if outbox else Comparison(cache, self._decisions, self._pass)
        cache.before_pod = self._comparison.before_pod if self._comparison else None
        self._resynced = clock.monotonic()
        self._report_at = self._report_by = 0.0
        self._has_news = False
        self._planned_at = -math.inf
        self._queues = set(cache.engine.queues)  # at the last report

    def step(self) -> None:
        """Runs a resync or a pass if one is due, and then a report if that is."""
        if clock.now() < self._planned_at:  # the server's clock stepped back, and what the engine has kept assumes not
            self._cache.engine, self._reasons = self._cache.rebuilt(self._cache.engine.settings), Reasons.ALL
            self._pass()
        elif clock.monotonic() - self._resynced >= self._cache.engine.settings.resync_every:
            self._resync()
        elif self._cache.changed.is_set() or clock.now() >= self.expires:
            self._pass()
        if clock.monotonic() >= (self._report_at if self._has_news else self._report_by):
            self._report()
        if self._comparison:
            self._comparison.review()

    def end(self) -> None:
        self._gauges.count_gpu_seconds(self._cache.engine)
        for table in metrics.OF_THE_LEADER:
            table.samples = {}
        if self._comparison:
            self._comparison.log_totals()

    def _pass(self) -> None:
        engine, now = self._cache.engine, clock.now()
        self._cache.changed.clear()
        with metrics.PASS_SECONDS.time():
            feedback = self._feedback(now)
            plan = engine.schedule(now, feedback, reasons=self._reasons)
            self._reasons = Reasons.CHANGED
        self._act_on(plan, now, feedback)

    def _resync(self) -> None:
        """Rebuilds the engine's state from the cache, and runs a pass. Any difference is counted as a repair."""
        cache, now = self._cache, clock.now()
        cache.forget_old_pods()
        kept, feedback = cache.engine, self._feedback(now)
        cache.changed.clear()
        before = kept.schedule(now, feedback, reasons=Reasons.NONE)
        cache.engine = cache.rebuilt(kept.settings)
        plan = cache.engine.schedule(now, feedback)
        if parts := kept.verify(now, cache.engine):
            metrics.REPAIRS.labels("ledger").inc()
            log.error("repaired the ledger", parts=",".join(parts))
        elif plan.actions != before.actions:
            metrics.REPAIRS.labels("wakeup").inc()
            log.error("woke gangs that should not have been parked", binds=len(plan.binds) - len(before.binds))
        self._act_on(plan, now, feedback)
        self._resynced = clock.monotonic()

    def _feedback(self, now: float) -> Feedback:
        feedback = self.outbox.feedback() if self.outbox else Feedback()
        return replace(feedback, failing_nodes=self._cache.kubelets.failing_nodes(now))

    def _act_on(self, plan: Plan, now: float, feedback: Feedback) -> None:
        self.expires, self._has_news = plan.expires or math.inf, True
        self._planned_at = now
        metrics.PARKED_GANGS.set(plan.parked)
        self._decisions.record(plan)
        self._decisions.record_rests(self._cache.engine.resting_nodes)
        if self.outbox:
            recorder = self._recorder if plan.evictions else None
            self.outbox.submit(plan, recorder.capture(self._cache, now, feedback, plan) if recorder else None)
        elif self._comparison:
            self._cache.forget_node_changes()
            self._comparison.record(plan)

    def _report(self) -> None:
        """Updates the metrics and the statuses of Queues. Reports are spaced to take at most a tenth of the time."""
        engine, kubelets, started, now = self._cache.engine, self._cache.kubelets, clock.monotonic(), clock.now()
        statuses = engine.report(now).queues
        self._decisions.forget_all_but(engine.waiting_gangs)
        self._decisions.record_faults({fault for status in statuses for fault in status.faults})
        self._gauges.count_gpu_seconds(engine)
        if deleted := self._queues - engine.queues.keys() - {DEFAULT_QUEUE}:
            metrics.forget_queues(deleted)
        self._queues = set(engine.queues)
        gauges.show_queues(statuses)
        gauges.show_stalled(engine, kubelets.unstarted, now)
        waiting_pods = gauges.show_waits(
            engine, self._decisions.waiting, self.outbox.waiting_for_volumes() if self.outbox else (), now
        )
        metrics.SHUNNED_NODES.set(len(kubelets.failing_nodes(now).union(engine.resting_nodes)))
        self._decisions.record_ignored(engine.ignored_fields())
        if self.outbox:
            self.outbox.group_statuses.submit(engine)
            self.outbox.queue_statuses.submit(statuses, waiting_pods, ",".join(sorted(engine.settings.scheduler_names)))
        done = clock.monotonic()
        self._report_at = done + max(_MIN_REPORT_SECONDS, 10 * (done - started))
        self._report_by, self._has_news = max(done + _MAX_REPORT_SECONDS, self._report_at), False
