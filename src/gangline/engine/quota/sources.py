"""From which queues at most a gang's victims can come, by the queues' sums alone.

These are bounds on the rules in `reclaim`, and must never be stricter than those. Every shortcut that rules victims
out without judging them asks here.
"""

import operator
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

from gangline.engine.quota.freed import NOTHING_FREED, FreedUsage
from gangline.engine.quota.reclaim import Branches, ReclaimRules, ReclaimStrategy
from gangline.engine.quota.tree import QuotaNode
from gangline.model.queues import Amounts
from gangline.model.resources import PODS, Requests


class Sources:
    """The queues and priorities that one gang could take something from."""

    def __init__(self, rules: ReclaimRules) -> None:
        self.rules, self.leaf = rules, rules.leaf
        self._quota, self._priority = rules.request.quota, rules.request.gang.priority

    def queues(self) -> Iterator[QuotaNode]:
        """The leaves that could lose anything to the gang."""
        rules = self.rules
        if self.could_lose(self.leaf):
            yield self.leaf
        for level in self._levels:
            # The strategy is the same against all on one level, so having none saves the look at each.
            strategy = rules.strategy(level, NOTHING_FREED, optimistic=True)
            if strategy is ReclaimStrategy.WITHIN_QUOTA:  # then any work may go that uses nothing governed
                siblings = self._quota.hierarchy.siblings_of(level.preemptor)
                yield from _with_reclaimable_work(queue for queue in siblings if queue is not level.preemptor)
            elif strategy:
                for leaf in list(self._quota.borrowers):
                    is_on_this_level = leaf is not self.leaf and rules.branches(leaf).preemptor is level.preemptor
                    if is_on_this_level and self.could_lose(leaf):
                        yield leaf

    @cached_property
    def of_governed(self) -> frozenset[QuotaNode]:
        """The leaves that could lose a resource in `governed`: some borrowers, and perhaps the gang's own."""
        return frozenset(filter(self.could_lose, {self.leaf, *self._quota.borrowers}))

    @property
    def governed(self) -> list[str]:
        """The resources of the gang's charge that it can reclaim from no queue that is within its quota."""
        return [r for r in self.rules.request.charge if all(r in level.compared for level in self._levels)]

    def includes_priority(self, leaf: QuotaNode, priority: int) -> bool:
        """Whether work of this priority in this leaf could go. Across queues, priorities are not compared."""
        return leaf is not self.leaf or priority < self._priority

    def could_lose(self, leaf: QuotaNode) -> bool:
        """Whether the smallest conceivable victim in this leaf could go."""
        return any(
            not self.rules.denies(FreedUsage.of_one(leaf, priority, _least(use)), optimistic=True, final=False)
            for priority, use in leaf.use_by_priority.items()
            if use.get(PODS) and self.includes_priority(leaf, priority)
        )

    @property
    def is_above_its_due(self) -> bool:
        """Whether the figures of the gang's own leaf show that it can reclaim nothing."""
        leaf = self.leaf
        return not any(
            self.rules.stays_within(leaf, due, level.compared, NOTHING_FREED, optimistic=True)
            for level in self._levels
            for due in (leaf.quota, leaf.share)
        )

    def most_freed(self, leaf: QuotaNode | None, resource: str, victims: Mapping[Requests, int]) -> int:
        """The most of a resource that a leaf may lose, if it has so many victims of each charge."""
        amounts = [dict(charge).get(resource, 0) for charge in victims]
        most: int = sum(map(operator.mul, amounts, victims.values()))
        if leaf is None or leaf is self.leaf:
            return most
        branches = self.rules.branches(leaf)
        others = (other for other in branches.compared if other != resource)
        if resource not in branches.compared or any(leaf.use.get(r, 0) > leaf.quota.get(r, 0) for r in others):
            return most
        # It is above its quota on this resource alone, and must still be so before its last victim goes.
        use = leaf.use.get(resource, 0)
        most = min(most, max(use - leaf.quota.get(resource, 0) - 1, 0) + max(amounts))
        strategy = self.rules.strategy(branches, NOTHING_FREED, optimistic=True)
        if len(branches.compared) == 1 and strategy is not ReclaimStrategy.WITHIN_QUOTA:
            most = min(most, max(use - leaf.share.get(resource, 0), 0))
        return most

    @cached_property
    def _levels(self) -> list[Branches]:
        """Each level of the tree at which the gang's branch has a sibling to be compared with, and any one of those."""
        levels = []
        for queue in self.leaf.path:
            sibling = next((other for other in self._quota.hierarchy.siblings_of(queue) if other is not queue), None)
            if sibling and (level := self.rules.between(queue, sibling)).compared:
                levels.append(level)
        return levels


def _with_reclaimable_work(queues: Iterable[QuotaNode]) -> Iterator[QuotaNode]:
    for queue in queues:
        if queue.spec.reclaimable and queue.use.get(PODS):
            yield from _with_reclaimable_work(queue.children) if queue.children else [queue]


def _least(use: Amounts) -> Requests:
    """A charge that is no larger than that of any victim with the same resources, and so at least as likely to go."""
    return tuple(sorted((resource, 1) for resource, amount in use.items() if amount))
