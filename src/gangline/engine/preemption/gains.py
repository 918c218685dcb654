"""What has changed between two states of the cluster that could give a refused gang room, node by node.

A node *gains* when its pods change, or when the queue of one of them comes to borrow more. Nothing else can let a
member go there, but for the gang's own rights, which its caller watches.
"""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np

from gangline.engine.cluster.shapes import Shape
from gangline.engine.preemption.possible import VictimSide, victim_side
from gangline.engine.preemption.queue_columns import NO_QUEUE
from gangline.engine.preemption.victim_table import Entries, VictimTable
from gangline.engine.quota.reclaim import Branches, ReclaimStrategy
from gangline.engine.quota.tree import QuotaNode
from gangline.engine.tables.arrays import Floats, Ints, Mask
from gangline.model.resources import is_device

_MAX_CONTENTS = 4  # that are remembered of one node


class _Borrowed(NamedTuple):
    """One resource, as `Figures` has it."""

    above_quota: Floats
    above_share: Floats
    below: Floats


class NodeContents:
    """A number for what is on each node. It is the same again once a pass has undone what it planned there."""

    def __init__(self, table: VictimTable) -> None:
        self._table, self._listings, self._count = table, 0, 0
        self._numbers = np.zeros(table.candidates.context.nodes.size, np.int64)
        self._known: dict[int, dict[Hashable, int]] = {}  # by row

    def forget(self, rows: Iterable[int]) -> None:
        """Takes note that pods have left these nodes. They need not have been victims."""
        for row in rows:
            self._known.pop(row, None)

    def numbers(self) -> Ints:
        """Do not write to them."""
        table = self._table
        table.list_on(table.candidates.context.nodes.present)
        if table.listings != self._listings:
            self._numbers = self._numbers.copy()
            for row in np.flatnonzero(table.listed_at > self._listings).tolist():
                self._numbers[row] = self._number_for(row)
            self._listings = table.listings
        return self._numbers

    def _number_for(self, row: int) -> int:
        context, known = self._table.candidates.context, self._known.setdefault(row, {})
        allowed = context.cluster.budgets.allowed
        victims = frozenset(
            (
                victim.leaf,
                victim.gang and victim.gang.priority,
                *[(each.pod.key, each.shape, each.row, each.kind) for each in victim.assignments if each.row == row],
                *victim.charge,
                *victim.disruption,
                victim.protected_by,
                victim.gives_way,
                *[(key, allowed[key]) for key in victim.budgets],
            )
            for victim in self._table.candidates.at(row)
        )
        if victims not in known:
            if len(known) >= _MAX_CONTENTS:
                known.clear()
            known[victims] = self._count = self._count + 1
        return known[victims]


class Moment:
    """The victims and the queues' figures in one state. It stays as it is when they move on."""

    def __init__(self, table: VictimTable, contents: NodeContents) -> None:
        self.contents, self.disruptions = contents.numbers(), +table.candidates.context.disruptions
        figures = {resource: table.queues.figures(resource) for resource in table.queues.governed}
        self.borrowed = {r: _Borrowed(x.use - x.quota, x.use - x.share, x.below.copy()) for r, x in figures.items()}


class Rights(NamedTuple):
    """The most that a gang may take, for as long as its own queues come no nearer to their dues."""

    leaf: QuotaNode
    priority: int
    levels: tuple[tuple[Branches, ReclaimStrategy | None], ...]  # from the leaf up, each with no other victim gone
    is_patient: bool
    # Victims in its own branch earn it rights higher up. This is the greatest depth of any that it had elsewhere.
    earned_at: int


class Takeable(NamedTuple):
    """Which entries some rights may cover."""

    at_any_loss: Mask
    within_budget: Mask
    are_new: Mask  # it could be the gain itself
    could_earn: Mask  # a right against others


class Gains:
    """The nodes that have gained since one moment, with all the victims on them. It is good for the present state."""

    def __init__(self, table: VictimTable, then: Moment, now: Moment, also: Mask | None = None) -> None:
        """The nodes in `also` count as changed."""
        self._table, self._context = table, table.candidates.context
        changed, current = now.contents != then.contents, table.is_current
        if also is not None:
            changed |= also
        self._borrows_more = np.zeros(table.queues.size, bool)
        self._counts_more = np.zeros(len(table.queues.levels) + 1, bool)  # less of its leaf is below that level
        is_borrower = np.zeros(table.queues.size, bool)
        for resource, after in now.borrowed.items():
            before, levels = then.borrowed[resource], min(len(then.borrowed[resource].below), len(self._counts_more))
            has_risen = (after.above_quota > before.above_quota) | (after.above_share > before.above_share)
            self._borrows_more |= has_risen & (after.above_quota > 0)
            self._counts_more[:levels] |= after.below[:levels] < before.below[:levels]
            is_borrower |= after.above_quota > 0
        if then.disruptions - now.disruptions:
            changed[table.row[current & table.under_a_budget()]] = True
        has_moved = table.queues.at_or_below(self._borrows_more)[table.leaf] | self._counts_more[table.level]
        gained = changed.copy()
        gained[table.row[current & has_moved & is_borrower[table.leaf]]] = True
        self.rows = np.flatnonzero(gained)
        self.entries = Entries(table, np.flatnonzero(current & gained[table.row]), self._context.now)
        self._on_node, self._has_changed = (gained.cumsum() - 1)[self.entries.row], changed[self.rows]
        self._sides: dict[Hashable, tuple[VictimSide, Mask]] = {}
        self._takeable: dict[Rights, Takeable] = {}

    def takeable(self, rights: Rights) -> Takeable:
        if rights not in self._takeable:
            self._takeable[rights] = self._judge(rights)
        return self._takeable[rights]

    def nodes_with(self, chosen: Mask) -> Mask:
        """Of the nodes that have gained, those with any of these entries."""
        return np.bincount(self._on_node[chosen], minlength=len(self.rows)) > 0

    def gained_for(self, takeable: Takeable, possible: Mask) -> Mask:
        """Of the nodes that have gained, those that have for a gang with these possible victims."""
        gained: Mask = self._has_changed | self.nodes_with(possible & takeable.are_new)
        return gained

    def with_room(self, shape: Shape, possible: Mask, among: Mask) -> Mask:
        """Of these, the nodes that would have the resources for such a pod if the possible victims were gone."""
        later = self._context.cluster.later
        for resource, amount in sorted(shape.requests, key=lambda request: not is_device(request[0])):
            if not among.any():
                break
            freed = np.bincount(self._on_node, self.entries.requested(resource) * possible, len(self.rows))
            among = among & (later.free(resource)[self.rows] + freed >= amount)
        return among

    def _judge(self, rights: Rights) -> Takeable:
        table, entries, leaf = self._table, self.entries, rights.leaf
        parting = table.queues.parting_from(leaf)
        depths = parting.depth[entries.leaf]
        preempted = (depths == len(leaf.path)) & (entries.columns.priority < rights.priority)
        at_any_loss = preempted | (entries.leaf == NO_QUEUE) | (table.due[entries.index] == -np.inf)
        within_budget, are_new = np.zeros((2, len(entries)), bool)
        for level, strategy in rights.levels:
            depth = len(level.preemptor.path) - 1
            if rights.earned_at > depth or ((at_any_loss | within_budget) & (depths > depth)).any():
                strategy = ReclaimStrategy.WITHIN_QUOTA
            if strategy is None:
                continue
            (by_quota, by_share), has_moved = self._side(level, depth)
            among = (depths == depth) & parting.is_reclaimable[entries.leaf]
            are_new |= among & has_moved
            if strategy is ReclaimStrategy.WITHIN_SHARE:
                within_budget |= among & by_share
            elif rights.is_patient:
                within_budget |= among & by_quota
            else:
                at_any_loss |= among & by_quota
        return Takeable(at_any_loss, within_budget, are_new, depths > 0)

    def _side(self, level: Branches, depth: int) -> tuple[VictimSide, Mask]:
        """Whom a gang could reclaim that parts from them at this depth, and whose queues there borrow more."""
        key = depth, level.compared, level.preemptor.governed
        if key not in self._sides:
            entries, more = self.entries, self._borrows_more
            branch = self._table.queues.ancestors_at(depth)[entries.leaf]
            has_moved = more[entries.leaf] | more[branch] | self._counts_more[self._table.level[entries.index]]
            self._sides[key] = victim_side(entries, level, branch, np.ones(len(entries), bool)), has_moved
        return self._sides[key]
