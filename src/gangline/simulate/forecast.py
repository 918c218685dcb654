"""When each waiting gang is expected to start, from running the engine forward with nothing new arriving.

Pods end when their runtimes say, victims stop and wait again, and a pass follows each change. That is exact as long as
the runtimes are. On a busy cluster it would take thousands of passes, so once half of the allowed time is spent, each
pass follows many ends together, and the gangs that it starts are spread over the times of those ends.
"""

import heapq
import math
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple

from msgspec.structs import replace

from gangline.engine.api import EndedRuns, Engine, Reasons
from gangline.model.plans import EvictionReason, Feedback, Plan
from gangline.model.pods import GangId, Phase, Pod, Protection

_MINUTE = 60
_EXACT_PART = 0.5  # of the allowed time
_MAX_IDLE_PASSES = 20  # in a row that change nothing, with no end left to wait for


class Forecast(NamedTuple):
    """The expected starts. A gang that has none in sight is left out."""

    starts: dict[GangId, float]
    rough_from: float | None = None  # later starts are from passes that each followed many ends
    is_cut_short: bool = False  # the time was spent while ends were still to come


class _End(NamedTuple):
    time: float
    pod: str
    run: int  # tells a victim's next run from the one that was cut short


def forecast(engine: Engine, plan: Plan, now: float, seconds: float, meter: Callable[[], float]) -> Forecast:
    """Carries out `plan`, which is the engine's for `now`, and goes on for about so many `seconds` of the `meter`.

    This uses the engine up: its objects are left as they will be then.
    """
    return _Future(engine, now).run(plan, seconds, meter)


class _Future:
    """Plays the part of kubelets and controllers between passes."""

    def __init__(self, engine: Engine, now: float) -> None:
        self._engine, self._now = engine, now
        self._awaited = {key for key, gang in engine.waiting_gangs.items() if gang.schedulable and gang.missing.total}
        self._starts: dict[GangId, float] = {}
        self._ends: list[_End] = []  # a heap
        self._ending = EndedRuns()
        self._runs: dict[str, int] = {}
        self._victims: set[str] = set()
        self._evicted_at: deque[float] = deque()  # for each pod of the last minute
        for pod in list(engine.pods.values()) if self._awaited else ():
            if pod.occupies and pod.deleted is None:
                self._await_end(pod, self._expected_end(pod, pod.started))
            elif pod.occupies and pod.deleted is not None and now < pod.deleted + engine.settings.stuck_after:
                self._await_end(pod, max(pod.deleted, now))

    def run(self, plan: Plan, seconds: float, meter: Callable[[], float]) -> Forecast:
        began, rough_from, passes, idle_passes = meter(), None, 0, 0
        self._carry_out(plan, [])
        while self._awaited and idle_passes < _MAX_IDLE_PASSES:
            due = self._next_pass(plan)
            if due == math.inf and not self._ends:
                break
            if (spent := meter() - began) >= seconds:
                return Forecast(self._starts, rough_from, bool(self._ends))
            if spent < seconds * _EXACT_PART or not self._ends:
                freed = self._go_to(min(due, self._ends[0].time) if self._ends else due)
                freed.clear()
            else:
                if rough_from is None:
                    rough_from = self._now
                freed = self._skip_ahead(passes_left=int((seconds - spent) / spent * passes / 2) + 1)
            feedback = Feedback(evicted_lately=len(self._evicted_at))
            plan, passes = self._engine.schedule(self._now, feedback, reasons=Reasons.NONE), passes + 1
            self._carry_out(plan, freed)
            idle_passes = 0 if self._ends else idle_passes + 1
        return Forecast(self._starts, rough_from)

    def _next_pass(self, plan: Plan) -> float:
        """When a pass could differ from this one although no pod has ended."""
        if plan.binds or plan.evictions:
            return self._now
        is_rationed = self._evicted_at and self._engine.settings.max_evictions_per_minute
        due = min(plan.expires or math.inf, self._evicted_at[0] + _MINUTE if is_rationed else math.inf)
        return due if due > self._now else self._now + 1

    def _skip_ahead(self, passes_left: int) -> list[tuple[float, float]]:
        """Goes past as many ends as each of the remaining passes must, if every awaited gang is to start in them."""
        gangs = self._engine.waiting_gangs
        to_come = sum(len(gangs[key].schedulable) for key in self._awaited if key in gangs)
        count = min(-(-2 * to_come // passes_left), -(-len(self._ends) // min(passes_left, 4)))
        return self._go_to(heapq.nsmallest(max(count, 1), self._ends)[-1].time)

    def _go_to(self, time: float) -> list[tuple[float, float]]:
        """Moves the clock, and ends the pods that are due. Returns the time and the GPUs of each."""
        engine, self._now, due = self._engine, max(time, self._now), []
        while self._evicted_at and self._evicted_at[0] + _MINUTE <= self._now:
            self._evicted_at.popleft()
        while self._ends and self._ends[0].time <= self._now:
            end = heapq.heappop(self._ends)
            if end.run == self._runs[end.pod] and (pod := engine.pod_as_given(end.pod)):
                due.append((end.time, pod))
                if pod.deleted is None:
                    self._ending.note_end(engine, pod, end.time, is_cut_short=False)
        freed = [(at, engine.gpus_of([engine.pods[pod.key] if pod.claims else pod])) for at, pod in due]
        for claim in engine.claims_without(pod.key for _, pod in due):
            engine.put(claim)
        for at, pod in due:
            self._end(pod, at)
        if runs := self._ending.take(engine, self._now):
            engine.put(engine.past_use.after(runs))
        return freed

    def _end(self, pod: Pod, time: float) -> None:
        if pod.deleted is None:
            self._engine.put(replace(pod, phase=Phase.SUCCEEDED, ended=time))
        elif pod.key in self._victims and pod.policy.comes_back:
            waiting = replace(pod, node="", created=time, started=math.inf, ready=math.inf, stalled=math.inf)
            self._engine.put(replace(waiting, deleted=None, disrupted=False, evicted_by_us=False))
        else:
            self._engine.remove(Pod, pod.key)

    def _carry_out(self, plan: Plan, freed: Sequence[tuple[float, float]]) -> None:
        """`freed` are the ends that this pass followed together, if it did."""
        engine, now = self._engine, self._now
        started = _spread(plan, engine, freed, now)
        for eviction in plan.evictions:
            self._ending.note_end(engine, eviction.pod, now + eviction.grace_period, is_cut_short=True)
        engine.assume(plan, now)
        for eviction in plan.evictions:
            gone = now + eviction.grace_period
            if victim := engine.pod_as_given(eviction.pod.key):
                engine.put(replace(victim, deleted=gone))
                if eviction.reason is EvictionReason.OUT_OF_TIME:
                    self._victims.discard(victim.key)
                else:
                    self._victims.add(victim.key)
                self._await_end(victim, gone)
            self._evicted_at.append(now)
        for bind in plan.binds:
            gang, pod = bind.pod.membership.gang, engine.pod_as_given(bind.pod.key)
            if pod and bind.pod.link and (bind.pod.link.workload or bind.pod.link.group):
                engine.put(replace(pod, ready=now))  # a later stage may wait for that
            self._await_end(bind.pod, self._expected_end(bind.pod, started[gang]))
            if gang in self._awaited:
                self._awaited.remove(gang)
                self._starts[gang] = started[gang]

    def _await_end(self, pod: Pod, time: float) -> None:
        run = self._runs[pod.key] = self._runs.get(pod.key, 0) + 1
        if time < math.inf:
            heapq.heappush(self._ends, _End(time, pod.key, run))

    def _expected_end(self, pod: Pod, started: float) -> float:
        """As declared. With no runtime, or past it, a pod lasts as long as is learnt, and at least as long again."""
        started = min(started, self._now)
        if self._now <= started + pod.policy.runtime < math.inf:
            return started + pod.policy.runtime
        is_endless = pod.policy.is_service or pod.policy.protection > Protection.OUTSIDE
        if not pod.node and pod.policy.runtime < math.inf:
            return self._now
        if is_endless or self._now - started > self._engine.settings.reserve_horizon:
            return math.inf
        learnt = started + self._engine.guessed_runtime(pod.membership.gang)
        if not pod.node:
            return max(learnt, self._now)
        return max(self._now + max(self._now - started, _MINUTE), learnt if learnt < math.inf else 0)


def _spread(plan: Plan, engine: Engine, freed: Sequence[tuple[float, float]], now: float) -> dict[GangId, float]:
    """A start for each gang that is bound: when the ends had freed its part of their GPUs, in the plan's order."""
    taken: dict[GangId, float] = {}
    for bind in plan.binds:
        taken[bind.pod.membership.gang] = taken.get(bind.pod.membership.gang, 0) + engine.gpus_of([bind.pod])
    totals = list(accumulate(gpus for _, gpus in freed))
    if not totals or not totals[-1] or not (in_all := sum(taken.values())):
        return dict.fromkeys(taken, now)
    return {
        gang: freed[min(bisect_left(totals, so_far * totals[-1] / in_all), len(freed) - 1)][0]
        for gang, so_far in zip(taken, accumulate(taken.values()), strict=True)
    }
