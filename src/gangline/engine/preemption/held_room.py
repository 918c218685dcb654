"""What was lost to free the room that nominees hold. Whoever takes that room makes the loss vain."""

import math
from collections.abc import Hashable, Iterable
from functools import cached_property

from gangline.engine.cluster.transaction import AssignmentKind
from gangline.engine.context.context import Assignment, PassContext
from gangline.engine.context.victim import NO_DISRUPTION, Disruption
from gangline.model.pods import GangId, Pod


class _Losses:
    """Pods that are on their way out, by gang. A gang is lost whole, on whichever nodes its room was wanted."""

    def __init__(self, context: PassContext, pods: Iterable[tuple[Pod, float]]) -> None:
        self.gangs_on: dict[int, set[Hashable]] = {}
        self.of_gang: dict[Hashable, tuple[int, int, bool]] = {}  # GPU-seconds, pods, and whether it was to be spared
        for pod, gpu_seconds in pods:
            gang = pod.membership.gang if context.cluster.is_ours(pod) else pod.key
            self.gangs_on.setdefault(context.nodes.row_of[pod.node], set()).add(gang)
            work, count, is_to_be_spared = self.of_gang.get(gang, (0, 0, False))
            is_to_be_spared = is_to_be_spared or pod.policy.do_not_disrupt or not pod.policy.comes_back
            self.of_gang[gang] = work + int(gpu_seconds), count + 1, is_to_be_spared

    def on(self, rows: Iterable[int]) -> list[tuple[int, int, bool]]:
        return [self.of_gang[gang] for gang in {gang for row in rows for gang in self.gangs_on.get(row, ())}]


class HeldRoom:
    """The cost of nominees' room in one pass: what the pods lose that earlier passes, or this one, evict there."""

    def __init__(self, context: PassContext) -> None:
        self._context = context
        self._last: tuple[Hashable, _Losses] | None = None

    def cost_of(self, gang: GangId, part: list[Assignment]) -> Disruption:
        rows = {each.row for each in part if each.kind is AssignmentKind.NOMINATE}
        lost = self._terminating.on(rows) + self._planned_for(gang).on(rows)
        if not lost:
            return NO_DISRUPTION
        work, pods, to_be_spared = zip(*lost, strict=True)
        return Disruption(True, any(to_be_spared), True, sum(pods), lost_already=sum(work))

    def is_being_freed(self, part: Iterable[Assignment]) -> bool:
        """Whether an earlier pass has evicted pods where these are."""
        return any(each.row in self._terminating.gangs_on for each in part)

    @cached_property
    def _terminating(self) -> _Losses:
        cluster, now = self._context.cluster, self._context.now
        due = {key: time for key, time in cluster.terminating.items() if not cluster.is_stuck(key)}
        pods = [pod for pod in map(cluster.pods.__getitem__, due) if pod.disrupted]
        idle = {
            pod.membership.gang for pod in pods if pod.stalled < math.inf or pod.membership.facts.finished is not None
        }

        def work_lost(pod: Pod) -> float:
            ran = min(due[pod.key] - pod.deletion_grace, now) - max(pod.started, pod.policy.checkpointed)
            return 0 if pod.membership.gang in idle else max(ran, 0) * cluster.shape_of(pod).cards

        return _Losses(self._context, ((pod, work_lost(pod)) for pod in pods))

    def _planned_for(self, gang: GangId) -> _Losses:
        context = self._context
        if self._last is None or self._last[0] != (gang, context.freed):
            evictions = context.evictions_for.get(gang, {}).values()
            self._last = (gang, context.freed), _Losses(context, ((each.pod, each.work_lost) for each in evictions))
        return self._last[1]
