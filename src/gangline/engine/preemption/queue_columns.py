"""The queues' figures as columns, for judging all victims at once."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gangline.engine.quota.freed import QueuePriority
from gangline.engine.quota.tree import QuotaNode
from gangline.engine.quota.usage import QuotaTree
from gangline.engine.tables.arrays import Floats, Ints, Mask, grown
from gangline.engine.tables.memo import Memo

NO_QUEUE = 0  # the number for another scheduler's nominee, and of its level


class Figures(NamedTuple):
    """One resource, by each queue's number."""

    use: Floats
    quota: Floats
    share: Floats
    below: Floats  # by level: what its leaf uses at lower priorities


class Parting(NamedTuple):
    """Where the path to each queue parts from that to one leaf."""

    depth: Ints  # from 0 at the top; for the leaf itself, the length of its path
    branch: Ints  # the queue at which it does
    is_reclaimable: Mask  # all the way up to there


class QueueColumns:
    """Numbers for the queues, and for each level: a leaf and a priority in it. They last as long as the tree."""

    def __init__(self, quota: QuotaTree) -> None:
        self._quota, self._queues = quota, list(quota.hierarchy.walk())
        self.number = {queue: number for number, queue in enumerate(self._queues, 1)}
        self.size = len(self._queues) + 1
        self.governed = sorted({resource for queue in self._queues for resource in queue.governed})
        self._ancestors = np.full((max(len(queue.path) for queue in self._queues), self.size), -1)
        self._last_unreclaimable = np.full(self.size, -1)
        for queue, number in self.number.items():
            for depth, ancestor in enumerate(reversed(queue.path)):
                self._ancestors[depth, number] = self.number[ancestor]
                if not ancestor.spec.reclaimable:
                    self._last_unreclaimable[number] = depth
        self._partings = Memo(enabled=True)
        self.levels: dict[QueuePriority, int] = {}
        self._priorities: dict[QuotaNode, set[int]] = {}
        self._with_new_levels: set[QuotaNode] = set()
        self.begin_pass()

    def begin_pass(self) -> None:
        self._figures: dict[str, Figures] = {}
        self._changes = self._quota.changes.reader()

    def level_of(self, leaf: QuotaNode, priority: int) -> int:
        if (level := self.levels.get((leaf, priority))) is None:
            level = self.levels[leaf, priority] = len(self.levels) + 1
            self._priorities.setdefault(leaf, set()).add(priority)
            self._with_new_levels.add(leaf)
        return level

    def figures(self, resource: str) -> Figures:
        """As things stand. Do not write to them."""
        if changed := {*self._changes.take(), *self._with_new_levels}:
            self._with_new_levels.clear()
            for each in self._figures:
                self._write(each, changed)
        if resource not in self._figures:
            self._figures[resource] = Figures._make(np.zeros(size) for size in (self.size, self.size, self.size, 1))
            self._write(resource, self._queues)
        return self._figures[resource]

    def ancestors_at(self, depth: int) -> Ints:
        """For each queue, the one at this depth on its path. It means nothing for those that are higher up."""
        ancestors: Ints = self._ancestors[depth]
        return ancestors

    def at_or_below(self, chosen: Mask) -> Mask:
        """These queues, and all that are below them."""
        return np.asarray((chosen[self._ancestors] & (self._ancestors >= 0)).any(axis=0))

    def parting_from(self, leaf: QuotaNode) -> Parting:
        """Do not write to it."""
        return self._partings.remember(leaf, lambda: self._parting_from(leaf), self.size)

    def _parting_from(self, leaf: QuotaNode) -> Parting:
        depths, branches, together = np.full(self.size, len(leaf.path)), np.arange(self.size), np.ones(self.size, bool)
        for depth, ours in enumerate(reversed(leaf.path)):
            parts = together & (self._ancestors[depth] != self.number[ours])
            depths[parts], branches[parts] = depth, self._ancestors[depth][parts]
            together &= ~parts
        depths[NO_QUEUE], branches[NO_QUEUE] = -1, NO_QUEUE
        return Parting(depths, branches, self._last_unreclaimable < depths)

    def _write(self, resource: str, queues: Iterable[QuotaNode]) -> None:
        figures = self._figures[resource]
        if len(figures.below) <= len(self.levels):
            figures = self._figures[resource] = figures._replace(below=grown(figures.below, 2 * len(self.levels) + 1))
        for queue in queues:
            number, lower = self.number[queue], 0
            figures.use[number], figures.quota[number] = queue.use.get(resource, 0), queue.quota.get(resource, 0)
            figures.share[number] = queue.least_share(resource)
            listed, uses = self._priorities.get(queue), queue.use_by_priority
            for priority in sorted({*listed, *uses}) if listed else ():
                if level := self.levels.get((queue, priority)):
                    figures.below[level] = lower
                lower += uses[priority].get(resource, 0) if priority in uses else 0
