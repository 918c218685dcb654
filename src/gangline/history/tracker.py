"""Turns what the cluster shows of pods into runs. It has no clock, and does no I/O.

Times are the pods' own wherever they have one, so a tracker that sees a finished pod for the first time records the
same as one that had watched it all along.
"""

import math
from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from gangline.formats.text import cut_to_bytes, printable
from gangline.history.hours import Meter
from gangline.history.records import Account, Batch, Ending, Evicted, Gap, Member, Outcome, Recording, Run, is_eviction
from gangline.model.pods import Phase, Pod

# Pods that stop so soon after one another are taken to have stopped for one cause.
_TOGETHER_SECONDS = 60
_MAX_NAME_BYTES, _MAX_DETAIL_BYTES = 320, 1000  # six names must fit one entry of a PostgreSQL index
# Which of such ends names the cause. An eviction is above all of these.
_RANKS: dict[str, int] = {Outcome.UNKNOWN: 0, Outcome.DELETED: 1, Outcome.COMPLETED: 2, Outcome.FAILED: 3}


class Sighting(NamedTuple):
    """A pod that is seen on a node for the first time, with what only the engine knows of it."""

    pod: Pod  # as grouped
    queue: str
    user: str
    priority: int
    is_preemptible: bool
    model: str
    gpus: float
    disruption: Ending | None  # what its DisruptionTarget condition says
    first_stop: Pod | None = None  # as it first showed an end or a deletion; later states may hide which came first


@dataclass(slots=True)
class _Tracked:
    """A run of which the cluster shows a pod."""

    run: Run
    members: dict[str, Member] = field(default_factory=dict)
    working: int = 0  # members that have not been told to stop
    on_nodes: int = 0

    @property
    def gang(self) -> tuple[str, str, str]:
        return self.run.namespace, self.run.gang, self.run.tie

    def add(self, member: Member) -> None:
        self.members[member.uid] = member
        self.working += member.stopped is None
        self.on_nodes += member.ended is None

    def account_of(self, member: Member) -> Account:
        return Account(self.run.queue, self.run.namespace, self.run.user, member.model)

    def takes(self, pod: Pod, started: float) -> bool:
        """Whether a pod of its gang belongs to this run, and not to the next."""
        if self.working or self.run.stopped is None or started < self.run.stopped:
            return True
        if min(pod.ended, _told_to_stop(pod)) <= self.run.stopped:  # its whole life was in the run's last second
            return True
        return pod.created < self.run.started and started <= self.run.stopped + _TOGETHER_SECONDS


class Tracker:
    """The runs of the pods that the cluster shows, and what has changed of them since the last batch."""

    def __init__(self, recording: Recording, runs: Iterable[Run], members: Iterable[Member]) -> None:
        """Goes on from what an earlier tracker has stored."""
        self.kept_since = recording.kept_since
        self._last_run, self._meter = recording.last_run, Meter(recording.until)
        self._runs = {run.id: _Tracked(run) for run in sorted(runs, key=lambda run: run.id)}
        self._latest = {each.gang: each for each in self._runs.values()}
        self._members = {member.uid: member for member in members}
        for member in self._members.values():
            if tracked := self._runs.get(member.run):  # else it has ended, and is past the retention
                tracked.add(member)
                self._meter.change(tracked.account_of(member), recording.until, member.gpus * (member.ended is None))
        self._changed: set[str] = set()
        self._gone: dict[str, Member] = {}
        self._changed_runs: set[int] = set()
        self._grown_runs: set[int] = set()
        self._evictions: dict[tuple[int, Ending], Evicted] = {}
        self._gaps: list[Gap] = []

    @property
    def uids(self) -> Iterable[str]:
        return self._members.keys()

    @property
    def has_news(self) -> bool:
        return bool(self._changed or self._gone or self._gaps)

    def knows(self, pod: Pod) -> bool:
        return pod.uid in self._members

    def add(self, sightings: Iterable[Sighting], now: float) -> None:
        """Takes in new pods. Tell it first what has become of the known ones, which decides whose run they join."""
        for each in sorted(sightings, key=lambda each: (each.pod.started, each.pod.key)):
            pod = each.pod
            if pod.ended < self.kept_since or self.knows(pod):
                continue
            started = min(max(pod.started, pod.created), now)  # a kubelet's clock may be wrong
            tracked = self._run_for(each, started)
            model = _name(each.model) if each.gpus else ""
            member = self._members[pod.uid] = Member(pod.uid, tracked.run.id, model, round(each.gpus, 6), started)
            tracked.add(member)
            run = tracked.run
            run.started, run.submitted, run.ended = min(run.started, started), min(run.submitted, pod.created), None
            run.model = _name("+".join(sorted({*run.model.split("+"), model} - {""})))
            self._meter.change(tracked.account_of(member), started, member.gpus)
            self._grown_runs.add(run.id)
            self._note(member)
            if each.first_stop:
                self.update(each.first_stop, each.disruption, now)
            self.update(pod, each.disruption, now)

    def update(self, pod: Pod, disruption: Ending | None, now: float) -> None:
        """Takes in a later state of a known pod."""
        member = self._members[pod.uid]
        if member.ended is not None:
            return
        ended = math.inf if pod.phase is Phase.ACTIVE else min(max(pod.ended, member.started), now)
        told = math.inf if pod.deleted is None else min(max(_told_to_stop(pod), member.started), now)
        if member.stopped is None and min(told, ended) < math.inf:
            member.due = pod.deleted
            run = self._runs[member.run].run
            if run.started < pod.policy.checkpointed <= now:
                run.checkpointed = max(pod.policy.checkpointed, run.checkpointed or 0)
            self._stop(member, min(told, ended), _ending_of(pod, disruption, _was_told(pod, told, ended)))
        if ended < math.inf:
            self._end(member, ended)

    def remove(self, uid: str, disruption: Ending | None, now: float, last_seen: float | None = None) -> None:
        """The pod has gone: just now, or else at some time since it was `last_seen`."""
        if (member := self._members.pop(uid, None)) is None:
            return
        if member.ended is None:
            ended = max(now if last_seen is None else min(max(last_seen, member.due or 0), now), member.started)
            if member.stopped is None:
                self._stop(
                    member, ended, disruption or Ending(Outcome.DELETED if last_seen is None else Outcome.UNKNOWN)
                )
            self._end(member, ended)
        self._changed.discard(uid)
        self._gone[uid] = member

    def note_gap(self, since: float, until: float) -> None:
        self._gaps += [Gap(since, until)] * (since < until)

    def take_batch(self, now: float) -> Batch:
        for run in self._grown_runs:
            _count_size(self._runs[run])
        use = self._meter.take(now, self.kept_since)
        batch = Batch(
            self._meter.until,
            [copy(self._runs[run].run) for run in sorted(self._changed_runs)],
            [copy(self._members[uid]) for uid in self._changed],
            list(self._gone),
            list(self._evictions.values()),
            use,
            self._gaps,
        )
        for member in self._gone.values():
            self._forget(member)
        self._changed, self._gone, self._changed_runs, self._grown_runs = set(), {}, set(), set()
        self._evictions, self._gaps = {}, []
        return batch

    def _run_for(self, seen: Sighting, started: float) -> _Tracked:
        pod, gang = seen.pod, seen.pod.membership.gang
        key = _name(gang.namespace), _name(gang.name), _name(gang.tie)
        if (latest := self._latest.get(key)) and latest.takes(pod, started):
            return latest
        self._last_run += 1
        names = _name(pod.job_key), _name(seen.queue), _name(seen.user)
        declared = pod.policy.runtime if pod.policy.runtime < math.inf else None
        run = Run(self._last_run, *key, *names, seen.priority, seen.is_preemptible, declared, started, started)
        tracked = self._runs[run.id] = self._latest[key] = _Tracked(run)
        return tracked

    def _stop(self, member: Member, time: float, ending: Ending) -> None:
        tracked = self._runs[member.run]
        detail = cut_to_bytes(printable(ending.detail), _MAX_DETAIL_BYTES)
        run, ending = tracked.run, Ending(ending.outcome, detail, *map(_name, ending[2:]))
        member.stopped, run.stopped = time, max(time, run.stopped or time)
        tracked.working -= 1
        if _decides(ending.outcome, member, time, run):
            run.outcome_at = time
            run.outcome, run.detail, run.for_namespace, run.for_gang, run.for_queue = ending
        if is_eviction(ending.outcome):
            evicted = self._evictions.setdefault((run.id, ending), Evicted(run.id, time, *ending))
            evicted.pods, evicted.gpus = evicted.pods + 1, evicted.gpus + member.gpus
        self._note(member)

    def _end(self, member: Member, time: float) -> None:
        tracked = self._runs[member.run]
        run, member.ended = tracked.run, time
        run.gpu_seconds += member.gpus * (time - member.started)
        run.last_end = max(time, run.last_end or time)
        tracked.on_nodes -= 1
        run.ended = None if tracked.on_nodes else run.last_end
        self._meter.change(tracked.account_of(member), time, -member.gpus)
        self._note(member)

    def _note(self, member: Member) -> None:
        self._changed.add(member.uid)
        self._changed_runs.add(member.run)

    def _forget(self, member: Member) -> None:
        if tracked := self._runs.get(member.run):
            del tracked.members[member.uid]
            if not tracked.members:
                del self._runs[member.run]
                if self._latest.get(tracked.gang) is tracked:
                    del self._latest[tracked.gang]


def _told_to_stop(pod: Pod) -> float:
    return math.inf if pod.deleted is None else pod.deleted - pod.deletion_grace


def _was_told(pod: Pod, told: float, ended: float) -> bool:
    """Whether its deletion came before its end. Pods' times are whole seconds, so the two may be equal.

    Only a pod that still runs is given a grace period, but its kubelet's own last delete takes that away again. A
    pod with none is taken to have failed of the deletion, since an owner seldom answers a failure within its second.
    """
    if told != ended:
        return told < ended
    return pod.deletion_grace > 0 or (pod.phase is Phase.FAILED and not pod.is_rejected)


def _ending_of(pod: Pod, disruption: Ending | None, was_told: bool) -> Ending:
    """A victim that finishes between its mark and its deletion has done its work."""
    if disruption and (pod.deleted is not None or pod.phase is Phase.FAILED):
        return disruption
    if was_told:
        return Ending(Outcome.DELETED)
    if pod.phase is Phase.SUCCEEDED:
        return Ending(Outcome.COMPLETED)
    return Ending(Outcome.FAILED, "its node's kubelet rejected a pod" if pod.is_rejected else "")


def _decides(outcome: str, member: Member, time: float, run: Run) -> bool:
    """Whether this pod's end, rather than that of another, says how the run ended."""
    if run.outcome_at is None or time > run.outcome_at + _TOGETHER_SECONDS or member.started > run.outcome_at:
        return True
    if time < run.outcome_at - _TOGETHER_SECONDS:
        return False
    if {outcome, run.outcome} & {Outcome.COMPLETED} and is_eviction(outcome) != is_eviction(run.outcome):
        # What finishes after an eviction had lost only elastic pods.
        return time > run.outcome_at or (time == run.outcome_at and is_eviction(outcome))
    return _RANKS.get(outcome, len(_RANKS)) > _RANKS.get(run.outcome, len(_RANKS))


def _count_size(tracked: _Tracked) -> None:
    """Raises the run's size to the most that its members have had at once."""
    steps: list[tuple[float, int, float]] = []
    for member in (each for each in tracked.members.values() if each.gpus):
        stopped = math.inf if member.stopped is None else max(member.stopped, member.started + 1)
        steps += (member.started, 1, member.gpus), (stopped, -1, -member.gpus)
    steps.sort()
    run = tracked.run
    run.pods = max([run.pods, *accumulate(pods for _, pods, _ in steps)])
    run.gpus = round(max([run.gpus, *accumulate(gpus for _, _, gpus in steps)]), 6)


def _name(text: str) -> str:
    """A user's text as any database takes it. One with a NUL, or too long to index, would stop all recording."""
    return cut_to_bytes(printable(text), _MAX_NAME_BYTES)
