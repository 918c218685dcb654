"""Who may be evicted for whom, clause by clause, trying every order of the victims."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import permutations

from gangline.model.pods import Pod
from gangline.model.queues import Amounts, Queue

Victim = Sequence[Pod]  # one elastic pod, or a whole gang


class EvictionRights:
    """For sound trees. The fair shares are given, and a gang's members must agree on queue and priority."""

    def __init__(
        self, queues: Iterable[Queue], shares: Mapping[str, Amounts], charged: Sequence[Pod], basics: set[str]
    ) -> None:
        self._queues = {"default": Queue("default")} | {queue.name: queue for queue in queues}
        self._shares, self._charged, self._basics = shares, charged, basics

    def within_limits(self, preemptors: Sequence[Pod], victims: Sequence[Victim]) -> bool:
        after = self._after(preemptors, victims)
        return all(
            self._use(name, resource, after) <= limit
            for name in self._path(preemptors[0])
            for resource, limit in self._queues[name].limit.items()
            if self._use(name, resource, preemptors)
        )

    def allows(self, preemptors: Sequence[Pod], victims: Sequence[Victim]) -> bool:
        own = [victim for victim in victims if self._path(victim[0]) == self._path(preemptors[0])]
        others = [victim for victim in victims if victim not in own]
        after = self._after(preemptors, victims)
        if any(victim[0].priority >= preemptors[0].priority for victim in own) or (
            own and self._raises(preemptors, after)
        ):
            return False
        return any(
            all(self._may_reclaim(preemptors, victim, order[:index], after) for index, victim in enumerate(order))
            for order in permutations(others)
        )

    def _raises(self, preemptors: Sequence[Pod], after: list[Pod]) -> bool:
        return len(self._queues) > 1 and any(
            self._use(name, r, after)
            > max(self._use(name, r, self._charged), self._quota(name, r), self._share(name, r))
            for name in self._path(preemptors[0])
            for r in self._governed(name)
        )

    def _may_reclaim(
        self, preemptors: Sequence[Pod], victim: Victim, earlier: Sequence[Victim], after: list[Pod]
    ) -> bool:
        ours, theirs = self._path(preemptors[0]), self._path(victim[0])
        side, victim_queue = (
            [name for name in path if name not in other][-1] for path, other in ((ours, theirs), (theirs, ours))
        )
        compared = [r for r in self._governed(side) if self._use(side, r, preemptors)]
        if not compared or not all(self._queues[name].reclaimable for name in theirs if name not in ours):
            return False

        def important(pods: Iterable[Pod]) -> list[Pod]:
            return [p for p in pods if self._path(p) != theirs or p.priority >= victim[0].priority]

        def in_quota(name: str, pods: list[Pod]) -> bool:
            return all(self._use(name, r, pods) <= self._quota(name, r) for r in compared)

        def in_share(name: str) -> bool:
            return all(self._use(name, r, after) <= self._share(name, r) for r in compared)

        before = important(self._after([], earlier))
        used = [r for r in compared if self._use(victim_queue, r, victim)]
        was_above = bool(used) and not in_quota(victim_queue, before) and not in_quota(theirs[0], before)
        if in_quota(side, after) and (in_quota(ours[0], after) or in_share(ours[0])):
            return was_above or not any(self._use(victim_queue, r, victim) for r in self._governed(side))
        keeps_share = all(
            any(self._use(name, r, important(after)) >= self._share(name, r) for r in used)
            for name in (victim_queue, theirs[0])
        )
        return was_above and in_share(side) and in_share(ours[0]) and keeps_share

    def _after(self, preemptors: Sequence[Pod], victims: Sequence[Victim]) -> list[Pod]:
        gone = {pod.key for victim in victims for pod in victim}
        return [pod for pod in self._charged if pod.key not in gone] + list(preemptors)

    def _path(self, pod: Pod) -> list[str]:
        path = [pod.policy.queue or "default"]
        while self._queues[path[-1]].parent:
            path.append(self._queues[path[-1]].parent)
        return path

    def _use(self, name: str, resource: str, pods: Iterable[Pod]) -> int:
        return sum(dict(pod.spec.requests).get(resource, 0) for pod in pods if name in self._path(pod))

    def _quota(self, name: str, resource: str) -> int:
        quota = self._queues[name].quota.get(resource, 0)
        return min(quota, self._queues[name].limit.get(resource, quota))

    def _share(self, name: str, resource: str) -> int:
        return self._shares[name].get(resource, 0)

    def _governed(self, name: str) -> set[str]:
        siblings = [queue for queue in self._queues.values() if queue.parent == self._queues[name].parent]
        return {resource for queue in siblings for resource in queue.quota} or self._basics
