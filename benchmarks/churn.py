"""A long-lived engine on a busy cluster, in simulated time, as jobs end and arrive and teams' appetites shift.

Victims take their grace period to stop, and come back as new pods. A job that loses its minimum begins again from
nothing. A pass follows every change, as in `gangline run`.
"""

import heapq
import math
import time
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain, count
from typing import NamedTuple

import numpy as np

from benchmarks import clusters, figures
from benchmarks.busy import MEAN_GPU_SECONDS, BusyCluster, Job, member_of
from benchmarks.busy_checks import Placed, check_gangs, check_room
from benchmarks.checks import require
from benchmarks.clusters import GPU
from benchmarks.figures import duration
from benchmarks.lost_room import Pass, Preemptors, Verdict
from benchmarks.new_pod import read
from gangline.cli.run_command import collect_seldom
from gangline.engine.api import Engine, Reasons
from gangline.model.cluster import ClusterObject
from gangline.model.plans import Plan
from gangline.model.pods import DEFAULT_GRACE, GangId, Pod
from gangline.model.settings import Settings

_EPOCH = clusters.NOW.timestamp()
_APPETITE_LASTS = 4 * 3600  # seconds, on average
_MAX_PASSES_AT_ONCE = 100  # with no time between them


class Case(NamedTuple):
    nodes: int
    arrivals: int
    warm_up: int  # grace periods
    follows_preemptors: bool  # judging one that lost its room takes a minute on a large cluster


# Many hours on a small cluster give enough preemptors. The large one is for the time of a pass.
_CASES = {"small": Case(80, 1500, 0, True), "large": Case(2000, 100, 8, False)}


class Churn:
    """What controllers and kubelets would do between passes, with books of its own. Times count from `clusters.NOW`."""

    def __init__(self, cluster: BusyCluster, load: float, follows_preemptors: bool = True) -> None:
        self.now, self._follows_preemptors = 0.0, follows_preemptors
        self.pass_seconds: list[float] = []
        self.preemptors = Preemptors(cluster, DEFAULT_GRACE)
        self.evicted_at_once = 0  # pods, within a grace period of their binds
        self.gpu_seconds_lost = self.gpu_seconds_used = 0.0
        self._cluster, self._engine = cluster, Engine(Settings(), map(read, cluster.infrastructure()))
        self._arrivals_a_second = load * cluster.gpus / MEAN_GPU_SECONDS
        self._events: list[tuple[float, int, Callable[[], None]]] = []
        self._serials, self._arrived, self._seconds_on_changes = count(), 0, 0.0
        self._jobs: dict[str, Job] = {}
        self._keys: dict[tuple[Job, int], str] = {}  # of each rank's present pod
        self._ends: dict[Job, float] = {}
        self._running: dict[Placed, float] = {}  # since when
        self._stopping: set[Placed] = set()
        self._nominated: set[Placed] = set()
        for job, nodes in cluster.running.items():
            self._submit(job, nodes)
            self._running |= {Placed(job, *each): job.submitted for each in enumerate(nodes)}
            self._start(job, job.submitted)
        for job in cluster.waiting:
            self._submit(job)
        for team in cluster.department_of:
            self._after(cluster.random.expovariate(1 / _APPETITE_LASTS), partial(self._shift, team))
        self._after(1, self._arrive)

    def run(self, arrivals: int, warm_up: int = 0) -> None:
        """During the `warm_up`, in which the first wave of evictions ends, passes are few and are not timed."""
        expires = self._come_to_rest()
        for _ in range(warm_up):
            until = self.now + DEFAULT_GRACE
            while self._events[0][0] <= until:
                self.now, _, event = heapq.heappop(self._events)
                event()
            self.now = until
            expires, self._arrived = self._come_to_rest(), 0
            del self.pass_seconds[1:]
        while self._arrived < arrivals:
            then, self.now = self.now, min(self._events[0][0], expires)
            self.gpu_seconds_used += (self.now - then) * sum(pod.gpus for pod in chain(self._running, self._stopping))
            while self._events[0][0] <= self.now:
                heapq.heappop(self._events)[2]()
            expires = self._come_to_rest()
        now, engine = _EPOCH + self.now, self._engine
        fresh = Engine(Settings(), engine.objects())
        require(engine.schedule(now).actions == fresh.schedule(now).actions, "a new engine plans otherwise")

    def _come_to_rest(self) -> float:
        """Makes passes until one changes nothing. Returns when that plan expires."""
        for _ in range(_MAX_PASSES_AT_ONCE):
            started = time.perf_counter()
            plan = self._engine.schedule(_EPOCH + self.now, reasons=Reasons.CHANGED)
            self.pass_seconds.append(time.perf_counter() - started + self._seconds_on_changes)
            self._seconds_on_changes = 0
            if not self._carry_out(plan):
                return max(math.ceil(plan.expires - _EPOCH), self.now + 1) if plan.expires else math.inf
        raise SystemExit(f"wrong result: the passes at {self.now:.0f} s do not come to rest")

    def _carry_out(self, plan: Plan) -> bool:
        binds, nominations = (
            {self._placed(each.pod, each.node) for each in part} for part in (plan.binds, plan.nominations)
        )
        if not binds and not plan.evictions and nominations == self._nominated:
            return False
        evictions = {
            self._placed(each.pod, each.pod.node): self._jobs[_job_name(each.preemptor)] for each in plan.evictions
        }
        step = Pass(self.now, self._running, self._nominated, binds, nominations, evictions)
        changed, after = {pod.job for pod in chain(binds, nominations, evictions)}, step.after
        check_room(self._cluster, chain(self._running, self._stopping, binds))
        check_room(self._cluster, after)
        check_gangs(self._cluster, (pod for pod in after if pod.job in changed))
        if self._follows_preemptors:
            self.preemptors.follow(step, self._shares)
        self._change(self._engine.assume, plan, _EPOCH + self.now, DEFAULT_GRACE)
        self._nominated = nominations
        self._running |= dict.fromkeys(binds, self.now)
        for job in sorted({pod.job for pod in binds} - self._ends.keys(), key=lambda job: job.name):
            self._start(job, self.now)
        self._evict(evictions)
        return True

    def _evict(self, victims: Iterable[Placed]) -> None:
        for pod in victims:
            started = self._running.pop(pod)
            self.evicted_at_once += started >= 0 and self.now - started <= DEFAULT_GRACE
            self.gpu_seconds_lost += pod.gpus * (self.now + DEFAULT_GRACE - max(started, 0))
            self._stopping.add(pod)
            self._after(DEFAULT_GRACE, partial(self._replace, pod))
        left = Counter(pod.job for pod in self._running) if victims else Counter()
        for pod in victims:
            if not left[pod.job]:
                self._ends.pop(pod.job, None)

    def _placed(self, pod: Pod, node: str) -> Placed:
        name, rank = member_of(pod.name)
        return Placed(self._jobs[name], rank, node)

    def _shares(self) -> dict[str, int]:
        return {each.queue.name: each.share.get(GPU, 0) for each in self._engine.report(_EPOCH + self.now).queues}

    def _after(self, seconds: float, event: Callable[[], None]) -> None:
        """At a whole second, as Kubernetes' timestamps are."""
        heapq.heappush(self._events, (round(self.now + seconds), next(self._serials), event))

    def _change(self, method: Callable[..., object], *arguments: object) -> None:
        """Tells the engine of a change. The time counts toward the next pass."""
        started = time.perf_counter()
        method(*arguments)
        self._seconds_on_changes += time.perf_counter() - started

    def _arrive(self) -> None:
        self._arrived += 1
        self._submit(self._cluster.new_job(self.now))
        self._after(self._cluster.random.expovariate(self._arrivals_a_second), self._arrive)

    def _shift(self, team: str) -> None:
        self._cluster.shift_appetite(team)
        self._after(self._cluster.random.expovariate(1 / _APPETITE_LASTS), partial(self._shift, team))

    def _submit(self, job: Job, nodes: list[str] | None = None) -> None:
        self._jobs[job.name] = job
        for owner in _owners(job):
            self._change(self._engine.put, owner)
        for rank, node in enumerate(nodes or [""] * job.size):
            self._create(job, rank, job.submitted, node)

    def _create(self, job: Job, rank: int, created: float, node: str = "") -> None:
        pod = read(job.pod(rank, created, node, attempt=next(self._serials)))
        self._keys[job, rank] = pod.key
        self._change(self._engine.put, pod)

    def _replace(self, victim: Placed) -> None:
        if victim in self._stopping:  # else its job has ended without it
            self._stopping.remove(victim)
            self._change(self._engine.remove, Pod, self._keys[victim.job, victim.rank])
            self._create(victim.job, victim.rank, self.now)

    def _start(self, job: Job, started: float) -> None:
        self._ends[job] = started + job.runtime
        self._after(self._ends[job] - self.now, partial(self._end, job))

    def _end(self, job: Job) -> None:
        if self._ends.get(job) != self.now:  # the end of a run that was cut short
            return
        del self._ends[job], self._jobs[job.name]
        self.preemptors.forget(job)
        for pod in [pod for pod in chain(self._running, self._stopping, self._nominated) if pod.job is job]:
            self._running.pop(pod, None)
            self._stopping.discard(pod)
            self._nominated.discard(pod)
        for rank in range(job.size):
            self._change(self._engine.remove, Pod, self._keys.pop((job, rank)))
        for owner in _owners(job):
            self._change(self._engine.remove, type(owner), owner.key)


def _owners(job: Job) -> list[ClusterObject]:
    return [read(manifest) for manifest in job.owners()]


def _job_name(gang: GangId) -> str:
    return member_of(gang.name)[0] if gang.is_lone else gang.name


def figures_of(churn: Churn) -> dict[str, float]:
    """The first pass, which follows the loading of the whole cluster, is left out of the times."""
    preemptors = churn.preemptors
    median, p99 = np.percentile(churn.pass_seconds[1:], [50, 99]).tolist()
    return {
        "preemptors": preemptors.count,
        "lost_room": len(preemptors.losses),
        "percent_lost_room": 100 * len(preemptors.losses) / max(preemptors.count, 1),
        "wrongly": sum(loss.verdict is not Verdict.RIGHTFUL for loss in preemptors.losses),
        "evicted_at_once": churn.evicted_at_once,
        "percent_lost_work": 100 * churn.gpu_seconds_lost / churn.gpu_seconds_used,
        "median": median,
        "p99": p99,
    }


def main() -> None:
    parser = figures.parser_for(__doc__)
    parser.add_argument("--case", choices=_CASES, help="default: both")
    parser.add_argument("--nodes", type=figures.positive, help="in place of the case's")
    parser.add_argument("--arrivals", type=figures.positive, help="it ends once so many jobs have arrived")
    parser.add_argument(
        "--load", type=figures.positive, default=95, help="the percentage of GPU time that they ask for"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--losses", action="store_true", help="list the preemptors that lost their room")
    options = parser.parse_args()
    collect_seldom()
    sizes = "Nodes", "Hours", "Passes", "Preemptors", "Lost their room", "Wrongly", "Bound, then evicted"
    figures.print_heading("Case", *sizes, "GPU-hours lost", "Median pass", "99th percentile")
    losses = []
    for name in [options.case] if options.case else _CASES:
        case, nodes = _CASES[name], options.nodes or _CASES[name].nodes
        cluster = BusyCluster(nodes, max(nodes // 10, 2), nodes, options.seed)
        churn = Churn(cluster, options.load / 100, case.follows_preemptors)
        churn.run(options.arrivals or case.arrivals, case.warm_up)
        result = figures_of(churn)
        sizes = f"{nodes:,}", f"{churn.now / 3600:.1f}", f"{len(churn.pass_seconds):,}"
        followed = (f"{result[key]:,}" * case.follows_preemptors for key in ("preemptors", "lost_room", "wrongly"))
        counts = *followed, f"{result['evicted_at_once']:,}"
        times = duration(result["median"]), duration(result["p99"])
        figures.print_row(name, *sizes, *counts, f"{result['percent_lost_work']:.1f}%", *times)
        figures.save(options.save, f"churn/{name}", **result)
        losses += churn.preemptors.losses
    for loss in losses if options.losses else ():
        takers = ", ".join(job.name for job in loss.takers) or "nobody"
        room = f"room that had cost {loss.cost / 3600:.1f} GPU-hours"
        print(f"At {loss.now:.0f} s, {loss.preemptor.name} lost {room} to {takers}, {loss.verdict}.")


if __name__ == "__main__":
    main()
