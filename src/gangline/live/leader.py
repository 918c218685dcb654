"""One term as the leader: a pass whenever the cluster has changed. A dry run has one term, and no outbox."""

import math

from msgspec.structs import replace

from gangline.engine.api.ignored_fields import unheeded
from gangline.engine.api.reports import survey
from gangline.engine.api.verify import differences
from gangline.engine.pending.parked import Parking
from gangline.engine.scheduling.schedule import decide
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
        self._parking = Parking(cache.ledger, lasting=True)
        self._decisions, self._gauges = DecisionLog(dry_run=outbox is None), gauges.Gauges()
        self._comparison = None if outbox else Comparison(cache, self._decisions, self._pass)
        cache.before_pod = self._comparison.before_pod if self._comparison else None
        self._resynced = clock.monotonic()
        self._report_at = self._report_by = 0.0
        self._has_news = False
        self._queues = set(cache.ledger.queues)  # at the last report

    def step(self) -> None:
        """Runs a resync or a pass if one is due, and then a report if that is."""
        if clock.monotonic() - self._resynced >= self._cache.ledger.settings.resync_every:
            self._resync()
        elif self._cache.changed.is_set() or clock.now() >= self.expires:
            self._pass()
        if clock.monotonic() >= (self._report_at if self._has_news else self._report_by):
            self._report()
        if self._comparison:
            self._comparison.review()

    def end(self) -> None:
        self._gauges.count_gpu_seconds(self._cache.ledger)
        for table in metrics.OF_THE_LEADER:
            table.samples = {}
        if self._comparison:
            self._comparison.log_totals()

    def _pass(self) -> None:
        ledger, now = self._cache.ledger, clock.now()
        if self._parking.cluster is not ledger:  # the settings have changed
            self._parking = Parking(ledger, lasting=True)
        self._cache.changed.clear()
        with metrics.PASS_SECONDS.time():
            restraints = self._restraints(now)
            plan = decide(ledger, now, restraints, parking=self._parking)
        self._act_on(plan, now, restraints)

    def _resync(self) -> None:
        """Rebuilds the engine's state from the cache, and runs a pass. Any difference is counted as a repair."""
        cache, now = self._cache, clock.now()
        kept, restraints = cache.ledger, self._restraints(now)
        cache.changed.clear()
        before = decide(kept, now, restraints, parking=self._parking if self._parking.cluster is kept else None)
        cache.ledger = cache.rebuilt(kept.settings)
        self._parking = Parking(cache.ledger, lasting=True)
        plan = decide(cache.ledger, now, restraints, parking=self._parking)
        if parts := list(differences(kept, cache.ledger, now)):
            metrics.REPAIRS.labels("ledger").inc()
            log.error("repaired the ledger", parts=",".join(parts))
        elif plan.deeds != before.deeds:
            metrics.REPAIRS.labels("wakeup").inc()
            log.error("woke gangs that should not have been parked", binds=len(plan.binds) - len(before.binds))
        self._act_on(plan, now, restraints)
        self._resynced = clock.monotonic()

    def _restraints(self, now: float) -> Feedback:
        restraints = self.outbox.restraints() if self.outbox else Feedback()
        return replace(restraints, nodes=self._cache.kubelets.failing_nodes(now))

    def _act_on(self, plan: Plan, now: float, restraints: Feedback) -> None:
        self.expires, self._has_news = plan.expires or math.inf, True
        metrics.PARKED_GANGS.set(plan.parked)
        self._decisions.record(plan)
        if self.outbox:
            recorder = self._recorder if plan.evictions else None
            self.outbox.submit(plan, recorder.capture(self._cache, now, restraints, plan) if recorder else None)
        elif self._comparison:
            self._cache.forget_node_changes()
            self._comparison.record(plan)

    def _report(self) -> None:
        """Updates the metrics and the statuses of Queues. Reports are spaced to take at most a tenth of the time."""
        ledger, kubelets, started, now = self._cache.ledger, self._cache.kubelets, clock.monotonic(), clock.now()
        statuses, _ = survey(ledger, now, self._parking)
        self._decisions.forget_all_but(ledger.gang_index.waiting)
        self._decisions.record_faults({fault for status in statuses for fault in status.faults})
        self._gauges.count_gpu_seconds(ledger)
        if deleted := self._queues - ledger.queues.keys() - {DEFAULT_QUEUE}:
            metrics.forget_queues(deleted)
        self._queues = set(ledger.queues)
        gauges.show_queues(statuses)
        gauges.show_stalled(ledger, kubelets.unstarted, now)
        waiting_pods = gauges.show_waits(
            ledger, self._decisions.waiting, self.outbox.waiting_for_volumes() if self.outbox else (), now
        )
        metrics.SHUNNED_NODES.set(len(kubelets.failing_nodes(now)))
        self._decisions.record_ignored(unheeded(ledger))
        if self.outbox:
            self.outbox.group_statuses.submit(ledger.owners)
            self.outbox.queue_statuses.submit(statuses, waiting_pods, ",".join(sorted(ledger.settings.scheduler_names)))
        done = clock.monotonic()
        self._report_at = done + max(_MIN_REPORT_SECONDS, 10 * (done - started))
        self._report_by, self._has_news = max(done + _MAX_REPORT_SECONDS, self._report_at), False
