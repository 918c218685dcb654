"""The virtual clock. Between passes it does what controllers and kubelets would: pods arrive, end and are evicted."""

import heapq
import math
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from gangline.engine.api import Engine, Reasons
from gangline.formats.traces.rows import Skips
from gangline.model.past_use import EndedRun, PastUse
from gangline.model.plans import EvictionReason, Feedback, Plan
from gangline.model.pods import Pod
from gangline.model.settings import Settings
from gangline.model.traces import TraceJob
from gangline.render.messages import message
from gangline.simulate.history import History, Life, LostRun
from gangline.simulate.machine import Machine

_MINUTE = 60
# A job that is evicted so often, while no other arrives or finishes, is in a loop that would never end.
_MAX_EVICTIONS_IN_A_ROW = 100


@dataclass(slots=True)
class _Active:
    """A job from its arrival until it has finished."""

    job: TraceJob
    pods: list[str] = field(default_factory=list)
    start: float | None = None
    leaves: float = math.inf
    evicted_as: EvictionReason | None = None
    lost: list[LostRun] = field(default_factory=list)
    model: str = ""
    kept: float = 0  # of this run's work, up to its last checkpoint

    @property
    def left(self) -> float:
        """The work that it had yet to do when this run began."""
        return self.job.runtime - sum(run.kept for run in self.lost)


class Replay:
    """One trace played through one engine, from the first arrival until nothing more can happen."""

    def __init__(
        self, jobs: Sequence[TraceJob], machine: Machine, settings: Settings, grace: float, checkpoint: float = 0
    ) -> None:
        """`checkpoint` is the seconds between those of the jobs that do not say. With 0 they write none."""
        self._machine, self._grace, self._checkpoint = machine, grace, checkpoint
        self._checkpoints: list[tuple[float, str, float]] = []  # each running job's next, with the start of its run
        self._engine = Engine(replace(settings, pool=()), [*machine.nodes, *machine.queues.values()])
        self._skips, self._past = Skips(), PastUse()
        self._coming: deque[tuple[str, TraceJob]] = deque()
        for index, job in enumerate(jobs):
            if reason := machine.why_unfit(job):
                self._skips.add(job.line, reason)
            else:
                self._coming.append((f"{index:08}", job))  # names break ties, so they sort as the jobs arrived
        self._active: dict[str, _Active] = {}
        self._lives: dict[str, Life] = {}
        self._departures: list[tuple[float, str]] = []
        self._waiting_sizes: Counter[int] = Counter()
        self._idle = machine.gpus
        self._evicted_at: deque[float] = deque()  # for each pod of the last minute
        self._evictions_in_a_row: Counter[str] = Counter()
        self._enforces_runtimes = any(queue.enforce_runtime for queue in machine.queues.values())
        self._could_evict = _could_evict(jobs, machine)
        self._now, self._next_pass, self._passes = 0.0, math.inf, 0

    def run(self, on_progress: Callable[[int], object] = lambda finished: None) -> History:
        while (now := min(self._next_event(), self._next_pass)) < math.inf:
            self._now, self._next_pass = now, math.inf
            while self._departures and self._departures[0][0] <= now:
                self._depart(*heapq.heappop(self._departures))
            while self._coming and self._coming[0][1].submit <= now:
                name, job = self._coming.popleft()
                self._active[name] = _Active(job)
                self._evictions_in_a_row.clear()
                self._submit(name)
            if self._is_worth_a_pass():
                self._pass()
            on_progress(len(self._lives))
        self._explain_the_rest()
        return History(tuple(self._lives[name] for name in sorted(self._lives)), self._skips.all(), self._passes)

    def _next_event(self) -> float:
        arrival = self._coming[0][1].submit if self._coming else math.inf
        return min(arrival, self._departures[0][0]) if self._departures else arrival

    def _is_worth_a_pass(self) -> bool:
        """Whether a pass could change anything. With no eviction, it can only start a job that idle GPUs would hold."""
        if self._enforces_runtimes:
            return True
        return bool(self._waiting_sizes) and (self._could_evict or min(self._waiting_sizes) <= self._idle)

    def _pass(self) -> None:
        while self._evicted_at and self._evicted_at[0] + _MINUTE <= self._now:
            self._evicted_at.popleft()
        self._write_checkpoints()
        feedback = Feedback(evicted_lately=len(self._evicted_at))
        plan = self._engine.schedule(self._now, feedback, reasons=Reasons.NONE)
        self._passes += 1
        self._engine.assume(plan, self._now, self._grace)
        self._note_starts(plan)
        self._note_evictions(plan)
        # As on a cluster, a pass follows what the last one did. With one line and no evictions it would find nothing.
        has_acted = self._could_evict and (plan.binds or plan.evictions)
        self._next_pass = self._now if has_acted else plan.expires or math.inf
        if self._evicted_at and self._engine.settings.max_evictions_per_minute:
            self._next_pass = min(self._next_pass, self._evicted_at[0] + _MINUTE)
        if self._checkpoints and self._waiting_sizes:  # one can bring a victim within the loss budget
            self._next_pass = min(self._next_pass, max(self._checkpoints[0][0], self._now + _MINUTE))

    def _write_checkpoints(self) -> None:
        """Tells the engine of those that are due, as the jobs would by `checkpointed-at`."""
        while self._checkpoints and self._checkpoints[0][0] <= self._now:
            due, name, start = heapq.heappop(self._checkpoints)
            active = self._active.get(name)
            if active is None or active.start != start or active.evicted_as:
                continue
            interval = self._interval(active.job)
            last = due + (self._now - due) // interval * interval
            active.kept = last - start
            for pod in filter(None, map(self._engine.pod_as_given, active.pods)):
                self._engine.put(replace(pod, policy=replace(pod.policy, checkpointed=last)))
            self._await_checkpoint(name, last)

    def _await_checkpoint(self, name: str, last: float) -> None:
        active = self._active[name]
        assert active.start is not None
        if self._could_evict and (due := last + self._interval(active.job)) < active.leaves:
            heapq.heappush(self._checkpoints, (due, name, active.start))

    def _interval(self, job: TraceJob) -> float:
        seconds = self._checkpoint if job.checkpoint is None else job.checkpoint
        return max(seconds, 1) if seconds else math.inf

    def _note_starts(self, plan: Plan) -> None:
        models: dict[str, set[str]] = {}
        for bind in plan.binds:
            models.setdefault(bind.pod.membership.gang.name, set()).add(self._machine.model_of[bind.node])
        for name, theirs in models.items():
            active = self._active[name]
            active.start, active.kept, active.model = self._now, 0, "+".join(sorted(theirs - {""}))
            self._idle -= active.job.gpus
            self._waiting_sizes -= Counter([active.job.gpus])
            self._leave_in(name, active.left)
            self._await_checkpoint(name, self._now)

    def _note_evictions(self, plan: Plan) -> None:
        self._evicted_at += [self._now] * len(plan.evictions)
        for name, reason in {each.pod.membership.gang.name: each.reason for each in plan.evictions}.items():
            self._active[name].evicted_as = reason
            self._leave_in(name, self._grace)

    def _leave_in(self, name: str, seconds: float) -> None:
        self._active[name].leaves = self._now + seconds
        heapq.heappush(self._departures, (self._now + seconds, name))

    def _submit(self, name: str) -> None:
        active = self._active[name]
        pods = self._machine.pods_for(
            active.job, name, min(self._engine.settings.scheduler_names), self._now, self._grace
        )
        active.pods, active.start, active.leaves, active.evicted_as = [pod.key for pod in pods], None, math.inf, None
        self._waiting_sizes[active.job.gpus] += 1
        for pod in pods:
            self._engine.put(pod)

    def _depart(self, when: float, name: str) -> None:
        active = self._active.get(name)
        if active is None or active.leaves != when:  # the end of a run that was cut short
            return
        assert active.start is not None
        self._idle += active.job.gpus
        self._learn_from(active, active.start, when)
        for key in active.pods:
            self._engine.remove(Pod, key)
        if not active.evicted_as:
            self._lives[name] = Life(self._active.pop(name).job, active.start, tuple(active.lost), active.model)
            self._evictions_in_a_row.clear()
        elif active.evicted_as is EvictionReason.OUT_OF_TIME:
            job = replace(active.job, runtime=active.job.runtime - active.left + when - active.start)
            self._lives[name] = Life(job, active.start, tuple(self._active.pop(name).lost), active.model, True)
        elif self._evictions_in_a_row[name] < _MAX_EVICTIONS_IN_A_ROW:
            self._evictions_in_a_row[name] += not active.kept
            active.lost.append(LostRun(active.start, when, active.evicted_as, active.kept))
            self._submit(name)
        else:
            self._skips.add(self._active.pop(name).job.line, "given up, as it was evicted again and again")

    def _learn_from(self, active: _Active, start: float, end: float) -> None:
        job, pod = active.job, self._engine.pod_as_given(active.pods[0])
        assert pod
        run = EndedRun(self._machine.queue_of(job), pod.user, job.gpus, job.submit, start, end, bool(active.evicted_as))
        self._past = self._past.after([run])
        self._engine.put(self._past)

    def _explain_the_rest(self) -> None:
        """Records why the remaining jobs still wait, though the cluster is empty."""
        if not self._active:
            return
        for waiting in self._engine.schedule(self._now).waiting:
            line = self._active[waiting.gang.name].job.line
            self._skips.add(line, f"it could never start, as {waiting.reason.code}", message(waiting.reason))


def _could_evict(jobs: Sequence[TraceJob], machine: Machine) -> bool:
    """Whether this replay could evict at all. That takes queues, priorities that differ, or an overrun."""
    return bool(machine.queues) or any(job.priority != jobs[0].priority or job.runtime > job.declared for job in jobs)
