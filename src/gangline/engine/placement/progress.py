"""How far a search has got with a gang's minimum, and the way back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gangline.engine.cluster.request import PodSet
from gangline.engine.cluster.transaction import Savepoint
from gangline.engine.placement.ranking import Placer
from gangline.engine.tables.arrays import Ints
from gangline.engine.tables.view import Tag
from gangline.model.gangs import Minimum

# A step stands for roughly equal time, whatever the size of the cluster or of a batch.
_NODES_PER_STEP = 2500
_PODS_PER_STEP = 8
# Sets that wait for each other take turns, which is no search. So far they may go on when the budget is spent.
_TRIES_PER_MEMBER = 4


@dataclass(slots=True)
class Budget:
    """The steps that a search has left. They count the same with and without batching."""

    steps: int


@dataclass(slots=True)
class Step:
    """Members of one set that were placed together, and the savepoint that takes them back."""

    pod_set: PodSet
    rows: list[int]
    before: Savepoint


class Progress:
    """The members that a search has placed so far, and what its minimum still lacks."""

    def __init__(self, placer: Placer, pod_sets: Sequence[PodSet], minimum: Minimum, budget: Budget) -> None:
        self.placer, self.transaction, self.budget = placer, placer.transaction, budget
        self.steps: list[Step] = []
        self.left = {pod_set: pod_set.count for pod_set in pod_sets}
        self.missing, self.missing_by_role = minimum.total, dict(minimum.roles)
        self._missing_for_roles = sum([max(missing, 0) for _, missing in minimum.roles])
        self._step_cost = 1 + placer.transaction.nodes.count // _NODES_PER_STEP

    @property
    def is_met(self) -> bool:
        return self.missing <= 0 and not self._missing_for_roles

    def wanted(self, pod_set: PodSet) -> int:
        """How many more of this set bring the minimum nearer, leaving the other roles their places."""
        own = max(self.missing_by_role.get(pod_set.role, 0), 0)
        return min(self.left[pod_set], max(self.missing - self._missing_for_roles + own, own))

    def wanted_of_each(self, pod_sets: Sequence[PodSet]) -> dict[PodSet, int]:
        """How many of each a sweep would place, given room."""
        counts = {}
        for pod_set in pod_sets:
            counts[pod_set] = self.wanted(pod_set)
            self._count(pod_set, counts[pod_set])
        for pod_set, count in counts.items():
            self._count(pod_set, -count)
        return counts

    def sweep(self, order: Sequence[PodSet], within: Mapping[PodSet, Ints]) -> None:
        """Fills each set in turn, and again for as long as one set's members may have made room for another's."""
        room, depth = dict(within), len(self.steps)
        self._fill(order, room)
        if len(self.steps) == depth or len(self.left) == 1 or self.is_met:
            return
        relying: dict[Tag, list[int]] = {}
        for index, pod_set in enumerate(order):
            for tag in pod_set.shape.relies_on if self.left[pod_set] else ():
                relying.setdefault(tag, []).append(index)
        tries = _TRIES_PER_MEMBER * sum(self.left.values())
        while relying and len(self.steps) > depth and (tries > 0 or self.budget.steps > 0):
            tags = {tag for step in self.steps[depth:] for tag in step.pod_set.shape.footprint.tags}
            helped, depth = sorted({index for tag in tags for index in relying.get(tag, ())}), len(self.steps)
            tries -= self._fill([order[index] for index in helped], room)

    def place_one(self, pod_set: PodSet, row: int) -> None:
        before = self.transaction.savepoint()
        self.transaction.add(pod_set.shape, {row: 1}, self.placer.kind)
        self._record(Step(pod_set, [row], before))

    def undo(self, depth: int) -> None:
        while len(self.steps) > depth:
            step = self.steps.pop()
            step.before.roll_back()
            self._count(step.pod_set, -len(step.rows))

    def spend(self, steps: int) -> None:
        self.budget.steps -= steps * self._step_cost

    def _fill(self, order: Sequence[PodSet], room: dict[PodSet, Ints]) -> int:
        """Tries each set that is still wanted, and returns how many those are."""
        tried = 0
        for pod_set in order:
            if count := self.wanted(pod_set):
                before, tried = self.transaction.savepoint(), tried + 1
                rows = self.placer.fill(pod_set.shape, count, room.get(pod_set))
                self.spend(1 + len(rows) // _PODS_PER_STEP)
                self._record(Step(pod_set, rows, before))
                if pod_set in room and rows and pod_set.shape.depends_on_pods:
                    room[pod_set] = room[pod_set] - np.bincount(rows, minlength=len(room[pod_set]))
        return tried

    def _record(self, step: Step) -> None:
        if step.rows:
            self.steps.append(step)
            self._count(step.pod_set, len(step.rows))

    def _count(self, pod_set: PodSet, placed: int) -> None:
        self.left[pod_set] -= placed
        self.missing -= placed
        if pod_set.role in self.missing_by_role:
            before = self.missing_by_role[pod_set.role]
            self.missing_by_role[pod_set.role] = before - placed
            self._missing_for_roles += max(before - placed, 0) - max(before, 0)
