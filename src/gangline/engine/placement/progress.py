"""How far a search has got with a gang's minimum, and the way back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gangline.engine.cluster.transaction import Savepoint
from gangline.engine.placement.pod_sets import Group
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
    group: Group
    rows: list[int]
    before: Savepoint


class Progress:
    def __init__(self, placer: Placer, groups: Sequence[Group], minimum: Minimum, budget: Budget) -> None:
        self.placer, self.budget = placer, budget
        self.moves: list[Move] = []
        self.left = {group: len(group.members) for group in groups}
        self.missing, self.missing_by_role = minimum.total, dict(minimum.roles)
        self._step_cost = 1 + placer.transaction.ledger.nodes.count // _NODES_PER_STEP

    @property
    def is_met(self) -> bool:
        return self.missing <= 0 and all(missing <= 0 for missing in self.missing_by_role.values())

    def wanted(self, group: Group) -> int:
        """How many more of this group bring the minimum nearer, leaving the other roles their places."""
        others = sum(max(missing, 0) for role, missing in self.missing_by_role.items() if role != group.role)
        return max(0, min(self.left[group], max(self.missing - others, self.missing_by_role.get(group.role, 0))))

    def shares(self, groups: Sequence[Group]) -> dict[Group, int]:
        """How many of each a sweep would place, given room."""
        shares = {}
        for group in groups:
            shares[group] = self.wanted(group)
            self._count(group, shares[group])
        for group, count in shares.items():
            self._count(group, -count)
        return shares

    def sweep(self, order: Sequence[Group], within: Mapping[Group, Ints]) -> None:
        """Fills each group in turn, and again for as long as one group's members may have made room for another's."""
        room = dict(within)
        while True:
            depth = len(self.moves)
            for group in order:
                if count := self.wanted(group):
                    before = self.placer.transaction.savepoint()
                    rows = self.placer.fill(group.shape, count, room.get(group))
                    self.spend(1 + len(rows) // _PODS_PER_STEP)
                    self._record(Move(group, rows, before))
                    if group in room and rows and group.shape.is_sociable:
                        room[group] = room[group] - np.bincount(rows, minlength=len(room[group]))
            order = [group for group in order if group.shape.is_sociable]
            if len(self.moves) == depth or len(self.left) == 1 or not order:
                return

    def place_one(self, group: Group, row: int) -> None:
        before = self.placer.transaction.savepoint()
        self.placer.transaction.add(group.shape, {row: 1}, self.placer.stage)
        self._record(Move(group, [row], before))

    def undo(self, depth: int) -> None:
        while len(self.moves) > depth:
            move = self.moves.pop()
            move.before.roll_back()
            self._count(move.group, -len(move.rows))

    def spend(self, steps: int) -> None:
        self.budget.steps -= steps * self._step_cost

    def _record(self, move: Move) -> None:
        if move.rows:
            self.moves.append(move)
            self._count(move.group, len(move.rows))

    def _count(self, group: Group, placed: int) -> None:
        self.left[group] -= placed
        self.missing -= placed
        if group.role in self.missing_by_role:
            self.missing_by_role[group.role] -= placed
