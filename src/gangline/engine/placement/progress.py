"""How far a search has got with a gang's minimum, and the way back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gangline.engine.cluster.transaction import Savepoint
from gangline.engine.placement.pod_sets import PodSet
from gangline.engine.placement.ranking import Placer
from gangline.engine.tables.arrays import Ints
from gangline.model.gangs import Minimum

# A step stands for roughly equal time, whatever the size of the cluster or of a batch.
_NODES_PER_STEP = 2500
_PODS_PER_STEP = 8


@dataclass(slots=True)
class Budget:
    """Steps left. They count the same with and without batching."""

    steps: int


@dataclass(slots=True)
class Move:
    pod_set: PodSet
    rows: list[int]
    before: Savepoint


class Progress:
    def __init__(self, placer: Placer, pod_sets: Sequence[PodSet], minimum: Minimum, budget: Budget) -> None:
        self.placer, self.budget = placer, budget
        self.moves: list[Move] = []
        self.left = {pod_set: len(pod_set.members) for pod_set in pod_sets}
        self.missing, self.missing_by_role = minimum.total, dict(minimum.roles)
        self._step_cost = 1 + placer.transaction.cluster.nodes.count // _NODES_PER_STEP

    @property
    def is_met(self) -> bool:
        return self.missing <= 0 and all(missing <= 0 for missing in self.missing_by_role.values())

    def wanted(self, pod_set: PodSet) -> int:
        """How many more of this group bring the minimum nearer, leaving the other roles their places."""
        others = sum(max(missing, 0) for role, missing in self.missing_by_role.items() if role != pod_set.role)
        return max(0, min(self.left[pod_set], max(self.missing - others, self.missing_by_role.get(pod_set.role, 0))))

    def shares(self, pod_sets: Sequence[PodSet]) -> dict[PodSet, int]:
        """How many of each a sweep would place, given room."""
        shares = {}
        for pod_set in pod_sets:
            shares[pod_set] = self.wanted(pod_set)
            self._count(pod_set, shares[pod_set])
        for pod_set, count in shares.items():
            self._count(pod_set, -count)
        return shares

    def sweep(self, order: Sequence[PodSet], within: Mapping[PodSet, Ints]) -> None:
        """Fills each group in turn, and again for as long as one group's members may have made room for another's."""
        room = dict(within)
        while True:
            depth = len(self.moves)
            for pod_set in order:
                if count := self.wanted(pod_set):
                    before = self.placer.transaction.savepoint()
                    rows = self.placer.fill(pod_set.shape, count, room.get(pod_set))
                    self.spend(1 + len(rows) // _PODS_PER_STEP)
                    self._record(Move(pod_set, rows, before))
                    if pod_set in room and rows and pod_set.shape.depends_on_pods:
                        room[pod_set] = room[pod_set] - np.bincount(rows, minlength=len(room[pod_set]))
            order = [pod_set for pod_set in order if pod_set.shape.depends_on_pods]
            if len(self.moves) == depth or len(self.left) == 1 or not order:
                return

    def place_one(self, pod_set: PodSet, row: int) -> None:
        before = self.placer.transaction.savepoint()
        self.placer.transaction.add(pod_set.shape, {row: 1}, self.placer.kind)
        self._record(Move(pod_set, [row], before))

    def undo(self, depth: int) -> None:
        while len(self.moves) > depth:
            move = self.moves.pop()
            move.before.roll_back()
            self._count(move.pod_set, -len(move.rows))

    def spend(self, steps: int) -> None:
        self.budget.steps -= steps * self._step_cost

    def _record(self, move: Move) -> None:
        if move.rows:
            self.moves.append(move)
            self._count(move.pod_set, len(move.rows))

    def _count(self, pod_set: PodSet, placed: int) -> None:
        self.left[pod_set] -= placed
        self.missing -= placed
        if pod_set.role in self.missing_by_role:
            self.missing_by_role[pod_set.role] -= placed
