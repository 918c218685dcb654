"""One term as the leader: a pass whenever the cluster has changed. A dry run has one term, and no outbox."""

import asyncio
import math

from msgspec.structs import replace

from gangline.engine.api import Engine, PassBudget, Reasons
from gangline.live import clock, metrics
from gangline.live.cache import Cache
from gangline.live.comparison import Comparison
from gangline.live.decision_log import DecisionLog
from gangline.live.long_passes import LongPasses
from gangline.live.outbox import Outbox
from gangline.live.recorder import Recorder
from gangline.live.reports import Reports
from gangline.live.resync import Resync
from gangline.model.plans import Feedback, Plan


class Leader:
    """Runs passes during one term, and hands each plan to the outbox."""

    def __init__(self, cache: Cache, outbox: Outbox | None, recorder: Recorder | None = None) -> None:
        self.outbox = outbox
        self.expires = 0.0  # when a pass is due though nothing has changed
        self._cache, self._recorder = cache, recorder
        cache.engine.forget_passes()  # what it has told an earlier leader is lost with that
        # A dry run delays nobody, and its plans change nothing, so it could not go on where the last one stopped.
        self._budget, self._long_passes = PassBudget(clock.cpu) if outbox else None, LongPasses()
        self._decisions = DecisionLog(dry_run=outbox is None)
        self._reports = Reports(cache, self._decisions, outbox)
        self._resync = Resync(cache, self._plan_with, self._replace_engine)
        self._comparison = None if outbox else Comparison(cache, self._decisions, self._pass)
        cache.before_pod = self._comparison.before_pod if self._comparison else None
        self._planned_at = -math.inf

    async def keep(self) -> None:
        """Does all that goes on beside the passes, until it is cancelled."""
        async with asyncio.TaskGroup() as tasks:
            if self.outbox:
                tasks.create_task(self.outbox.deliver())
            tasks.create_task(self._reports.keep())
            tasks.create_task(self._resync.keep())

    def step(self) -> None:
        """Runs a pass, if one is due."""
        if clock.now() < self._planned_at:  # the server's clock stepped back, and what the engine has kept assumes not
            self._replace_engine(self._cache.rebuilt(self._cache.engine.settings))
        if self._cache.changed.is_set() or clock.now() >= self.expires:
            self._pass()
        if self._comparison:
            self._comparison.review()

    def end(self) -> None:
        self._reports.end()
        if self._comparison:
            self._comparison.log_totals()

    def _pass(self) -> None:
        now, began = clock.now(), clock.monotonic()
        self._cache.changed.clear()
        with metrics.PASS_SECONDS.time():
            feedback = self._feedback(now)
            plan = self._cache.engine.schedule(now, feedback, reasons=Reasons.CHANGED, budget=self._budget)
        if self._budget:
            self._long_passes.record(clock.monotonic() - began, self._budget, plan.skipped.withheld)
        if self._resync.compare(plan, now):
            self._act_on(plan, now, feedback)

    def _plan_with(self, engine: Engine, now: float, budget: PassBudget) -> Plan:
        return engine.schedule(now, self._feedback(now), reasons=Reasons.NONE, budget=budget)

    def _replace_engine(self, engine: Engine) -> None:
        self._cache.engine = engine
        self._cache.changed.set()

    def _feedback(self, now: float) -> Feedback:
        feedback = self.outbox.feedback() if self.outbox else Feedback()
        return replace(feedback, failing_nodes=self._cache.kubelets.failing_nodes(now))

    def _act_on(self, plan: Plan, now: float, feedback: Feedback) -> None:
        self.expires, self._planned_at = plan.expires or math.inf, now
        metrics.PARKED_GANGS.set(plan.parked)
        self._reports.note_pass(plan)
        self._decisions.record(plan)
        self._decisions.record_rests(self._cache.engine.resting_nodes)
        if self.outbox:
            recorder = self._recorder if plan.evictions else None
            self.outbox.submit(plan, recorder.capture(self._cache, now, feedback, plan) if recorder else None)
        elif self._comparison:
            self._cache.forget_node_changes()
            self._comparison.record(plan)
