"""Follows each preemptor from its evictions to its start, and judges whoever takes its room on the way.

The judge counts GPUs by the words of the manual. Only the fair shares are the engine's, and the tests audit those.
Where the order of turns within a pass would matter, the doubt goes to the gang that took the room.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum

from benchmarks.busy import BusyCluster, Job
from benchmarks.busy_checks import Placed, gpus_by_node
from gangline.model.plans import EvictionRight

_LOSS_BUDGET_SECONDS = 600  # beyond the gang's wait


class Verdict(StrEnum):
    RIGHTFUL = "with a right, and no cheaper victim"
    NO_RIGHT = "without a right"
    CHEAPER_VICTIM = "despite a cheaper victim"


@dataclass(frozen=True)
class Pass:
    """One plan, and the pods that it found."""

    now: float
    running: Mapping[Placed, float]  # since when; without those that are stopping
    nominated: set[Placed]  # by the plan before
    binds: set[Placed]
    nominations: set[Placed]
    evictions: Mapping[Placed, Job]  # with each one's preemptor

    @property
    def before(self) -> set[Placed]:
        return self.nominated.union(self.running)

    @property
    def after(self) -> set[Placed]:
        return (self.running.keys() - self.evictions.keys()) | self.binds | self.nominations


@dataclass
class _Freed:
    room: Counter[str]  # GPUs by node, that the preemptor has yet to start on
    cost: float  # in GPU-seconds


@dataclass(frozen=True)
class Loss:
    now: float
    preemptor: Job
    cost: float
    takers: list[Job]
    verdict: Verdict


class Preemptors:
    """Those that wait for their victims to stop, how many there have been, and those that lost their room."""

    def __init__(self, cluster: BusyCluster, grace: float) -> None:
        self.count = 0
        self.losses: list[Loss] = []
        self._cluster, self._grace = cluster, grace
        self._waiting: dict[Job, _Freed] = {}

    def forget(self, job: Job) -> None:
        self._waiting.pop(job, None)

    def follow(self, step: Pass, shares: Callable[[], Mapping[str, int]]) -> None:
        for job, freed in list(self._waiting.items()):
            bound, held = (gpus_by_node(_of(job, pods)) for pods in (step.binds, step.nominations))
            left = freed.room - bound - held
            # Room that it leaves for a start elsewhere is not lost to it.
            if left.total() > (bound - freed.room).total():
                takers = _takers(step, job, left)
                has_moved_freely = (bound + held).total() >= freed.room.total() and job not in step.evictions.values()
                if takers or not has_moved_freely:
                    verdict = _Judge(self._cluster, step, shares(), self._grace).verdict(job, freed.cost, takers, left)
                    self.losses.append(Loss(step.now, job, freed.cost, takers, verdict))
                    held.clear()
                freed.room = +held
            else:
                freed.room &= held
            if not freed.room:
                del self._waiting[job]
        for job in dict.fromkeys(step.evictions.values()):
            victims = [pod for pod, preemptor in step.evictions.items() if preemptor is job]
            nodes, theirs = {pod.node for pod in victims}, _of(job, step.nominations)
            self.count += job not in self._waiting
            freed = self._waiting.setdefault(job, _Freed(Counter(), 0))
            freed.room |= gpus_by_node([pod for pod in theirs if pod.node in nodes and pod.gpus] or theirs)
            freed.cost += sum(pod.gpus * (step.now - step.running[pod]) for pod in victims)


def _of(job: Job, pods: Iterable[Placed]) -> list[Placed]:
    return [pod for pod in pods if pod.job is job]


def _takers(step: Pass, loser: Job, nodes: Iterable[str]) -> list[Job]:
    """Who has more on these nodes than before, or has evicted the gang whose elastic pods were to run there."""
    new = [pod for pod in step.after - step.before if pod.node in nodes and pod.job is not loser]
    jobs = {pod.job for pod in new if _gained(step, pod.job)[pod.node]}
    jobs |= {preemptor for pod, preemptor in step.evictions.items() if pod.job is loser}
    return sorted(jobs, key=lambda job: job.name)


def _gained(step: Pass, job: Job) -> Counter[str]:
    return gpus_by_node(_of(job, step.after)) - gpus_by_node(_of(job, step.before))


class _Judge:
    def __init__(self, cluster: BusyCluster, step: Pass, shares: Mapping[str, int], grace: float) -> None:
        self._cluster, self._step, self._shares, self._grace = cluster, step, shares, grace

    def verdict(self, loser: Job, cost: float, takers: list[Job], nodes: Counter[str]) -> Verdict:
        """One taker with a right is enough: the gang's minimum goes whole, and the rest of its room is then free."""
        step = self._step
        held, everyone = _of(loser, step.before), step.before | {p for p in step.after if p.job is not loser}
        least = min(loser.gpus_each if loser.is_elastic else loser.gpus, sum(pod.gpus for pod in held))
        entitled = [job for job in takers if self._right(job, loser, least, everyone, self._least_use(job))]
        if not entitled:
            return Verdict.NO_RIGHT
        if all(self._had_cheaper_victims(job, loser, cost, nodes) for job in entitled):
            return Verdict.CHEAPER_VICTIM
        return Verdict.RIGHTFUL

    def _least_use(self, taker: Job) -> set[Placed]:
        """The fewest pods that there can have been once the taker had its turn."""
        after = self._step.after
        return (self._step.before & after).union(_of(taker, after))

    def _use(self, queue: str, pods: Iterable[Placed]) -> int:
        return sum(pod.gpus for pod in pods if queue in self._cluster.path(pod.job.queue))

    def _right(self, taker: Job, victim: Job, gpus: int, before: set[Placed], end: set[Placed]) -> EvictionRight | None:
        """The taker's right to so many of the victim's GPUs. Its own queues are judged by `end`."""
        if taker.queue == victim.queue:
            return EvictionRight.PRIORITY if taker.priority > victim.priority else None
        quota, shares = self._cluster.quota, self._shares
        ours, theirs = self._cluster.path(taker.queue), self._cluster.path(victim.queue)
        if ours[-1] == theirs[-1]:
            ours, theirs = ours[:1], theirs[:1]
        counted = [pod for pod in before if pod.job.queue != victim.queue or pod.job.priority >= victim.priority]
        if any(self._use(queue, counted) <= quota[queue] for queue in theirs):
            return None
        leaf, branch = ours[0], ours[-1]
        if self._use(branch, end) <= quota[branch] and self._use(leaf, end) <= max(quota[leaf], shares[leaf]):
            return EvictionRight.WITHIN_QUOTA
        keep_their_share = all(self._use(queue, counted) - gpus >= shares[queue] for queue in theirs)
        is_within_share = all(self._use(queue, end) <= shares[queue] for queue in ours)
        return EvictionRight.WITHIN_SHARE if is_within_share and keep_their_share else None

    def _had_cheaper_victims(self, taker: Job, loser: Job, cost: float, nodes: Counter[str]) -> bool:
        """Whether the taker's pods on the loser's nodes could have had others, for less than was lost for the loser.

        It tries the cheapest node for each pod in turn, and on a node the cheapest whole jobs. Those must be no
        worse by the preferences that come before cost.
        """
        step, cluster = self._step, self._cluster
        own = _of(taker, step.after)
        moving = [pod for pod in own if pod.node in nodes and pod.gpus and pod not in step.before]
        staying = [pod for pod in own if pod not in moving]
        racks = {cluster.nodes[pod.node].rack for pod in staying} if taker.is_in_one_rack else set()
        # What the others hold before or after the plan, so that no room is counted on that may have been taken.
        present = {pod for pod in step.before | step.after if pod.job is not taker and pod not in step.evictions}
        present.update(staying)
        costs = self._costs_of_victims(taker, loser)
        spent = 0.0
        for pod in moving:
            options = [
                (*cleared, node)
                for node in cluster.nodes.values()
                if node.name not in nodes and taker.takes(node) and (not racks or node.rack in racks)
                if not (taker.is_apart and any(each.node == node.name for each in _of(taker, present)))
                if (cleared := self._clear(taker, node.name, present, costs, spent))
            ]
            if not options:
                return False
            spent, present, node = min(options, key=lambda option: option[0])
            present.add(pod._replace(node=node.name))
            racks = {node.rack} if taker.is_in_one_rack else racks
        return bool(moving) and spent + taker.gpus * self._grace < cost

    def _costs_of_victims(self, taker: Job, loser: Job) -> dict[Job, float]:
        costs: dict[Job, float] = defaultdict(float)
        for pod, started in self._step.running.items():
            job = pod.job
            is_preferred = job.queue != taker.queue or loser.queue == taker.queue
            is_less_important = job.queue != loser.queue or job.priority <= loser.priority
            if is_preferred and is_less_important and not job.has_budget and job is not taker:
                costs[job] += pod.gpus * (self._step.now - started)
        return costs

    def _clear(
        self, taker: Job, node: str, present: set[Placed], costs: Mapping[Job, float], spent: float
    ) -> tuple[float, set[Placed]] | None:
        """What has been spent, and who is left, once the node has room for one of the taker's workers."""
        step, present = self._step, set(present)
        most = self._cluster.nodes[node].gpus - taker.gpus_each
        there = {pod.job for pod in present if pod.node == node and pod.gpus and pod.job in costs}
        budget = taker.gpus * (step.now - taker.submitted + _LOSS_BUDGET_SECONDS)
        for job in sorted(there, key=lambda job: (costs[job], job.name)):
            if gpus_by_node(present)[node] <= most:
                break
            theirs = _of(job, present)
            end = {pod for pod in present if pod.job is not taker and pod not in theirs}.union(_of(taker, step.after))
            right = self._right(taker, job, sum(pod.gpus for pod in theirs), present & step.before & step.after, end)
            if right and (right is not EvictionRight.WITHIN_SHARE or spent + costs[job] <= budget):
                spent += costs[job]
                present.difference_update(theirs)
        return (spent, present) if gpus_by_node(present)[node] <= most else None
