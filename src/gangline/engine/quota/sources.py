"""From which queues at most a gang's victims can come, by the queues' sums alone.

These are bounds on the rules in `reclaim`, and must never be stricter than those.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from gangline.engine.quota.freed import NOTHING_FREED
from gangline.engine.quota.reclaim import Branches, ReclaimRules, ReclaimStrategy
from gangline.engine.quota.tree import QuotaNode
from gangline.model.resources import PODS


class _OwnSide:
    """What the figures of a gang's own queues allow it. Gangs of one leaf, priority and charge share this."""

    def __init__(self, rules: ReclaimRules) -> None:
        self._rules, self._leaf = rules, rules.leaf
        priority, by_priority = rules.request.gang.priority, rules.leaf.use_by_priority
        self.outranks_any = any(theirs < priority and use.get(PODS) for theirs, use in by_priority.items())

    @cached_property
    def levels(self) -> list[Branches]:
        levels, hierarchy = [], self._rules.request.quota.hierarchy
        for queue in self._leaf.path:
            sibling = next((other for other in hierarchy.siblings_of(queue) if other is not queue), None)
            if sibling and (level := self._rules.between(queue, sibling)).compared:
                levels.append(level)
        return levels

    @cached_property
    def strategies(self) -> dict[QuotaNode, ReclaimStrategy]:
        levels = () if self.is_above_its_due else self.levels
        best = ((each.preemptor, self._rules.strategy(each, NOTHING_FREED, optimistic=True)) for each in levels)
        return {branch: strategy for branch, strategy in best if strategy}

    @cached_property
    def is_above_its_due(self) -> bool:
        leaf = self._leaf
        return not any(
            self._rules.stays_within(leaf, due, compared, NOTHING_FREED, optimistic=True)
            for compared in {level.compared for level in self.levels}
            for due in (leaf.quota, leaf.share)
        )

    @cached_property
    def may_preempt(self) -> bool:
        return self.outranks_any and not self._rules.denies_growing(NOTHING_FREED, final=False)


class Sources:
    """The queues and priorities that one gang could take something from."""

    def __init__(self, rules: ReclaimRules) -> None:
        request = rules.request
        self.rules, self.leaf, self._quota = rules, rules.leaf, request.quota
        key = _OwnSide, request.gang.priority, *request.charge.items()
        self._own = self._quota.remember(self.leaf, key, lambda: _OwnSide(rules))

    def queues(self) -> Iterator[QuotaNode]:
        """The leaves that could lose anything to the gang. Some may come twice."""
        if self.could_lose(self.leaf):
            yield self.leaf
        for branch, strategy in self.strategies.items():
            if strategy is ReclaimStrategy.WITHIN_QUOTA:  # then any work may go that uses nothing governed
                siblings = self._quota.hierarchy.siblings_of(branch)
                yield from _with_reclaimable_work(queue for queue in siblings if queue is not branch)
        if ReclaimStrategy.WITHIN_SHARE in self.strategies.values():
            yield from (leaf for leaf in list(self._quota.borrowers) if leaf is not self.leaf and self.could_lose(leaf))

    @property
    def strategies(self) -> Mapping[QuotaNode, ReclaimStrategy]:
        """The best clause that the gang could invoke against the siblings of each queue on its path, if any."""
        return self._own.strategies

    @cached_property
    def of_governed(self) -> frozenset[QuotaNode]:
        """The leaves that could lose a resource in `governed`: some borrowers, and perhaps the gang's own."""
        return frozenset(filter(self.could_lose, {self.leaf, *self._quota.borrowers}))

    @cached_property
    def governed(self) -> list[str]:
        """The resources of the gang's charge that it can reclaim from no queue that is within its quota."""
        return [r for r in self.rules.request.charge if all(r in level.compared for level in self.levels)]

    @property
    def governed_on_nodes(self) -> list[str]:
        """As `governed`, on the nodes that the gang may use. There, a quota of its model governs the total too."""
        request = self.rules.request
        names = {r: {r, request.on_one_model(r)} for r in request.charge}
        return [r for r in names if not any(names[r].isdisjoint(level.compared) for level in self.levels)]

    def could_lose(self, leaf: QuotaNode) -> bool:
        """Whether the smallest conceivable victim in the gang's own leaf, or in a borrower, could go."""
        if leaf is self.leaf:
            return self._own.may_preempt
        branches = self.rules.branches(leaf)
        strategy, theirs = self.strategies.get(branches.preemptor), (leaf, branches.victim)
        if not strategy or not all(q.spec.reclaimable for q in leaf.path[: leaf.path.index(branches.victim) + 1]):
            return False
        if not all(any(queue.use.get(r, 0) > queue.quota.get(r, 0) for r in branches.compared) for queue in theirs):
            return False
        return strategy is ReclaimStrategy.WITHIN_QUOTA or all(
            any(queue.use.get(r, 0) > queue.least_share(r) for r in branches.compared) for queue in theirs
        )

    @property
    def outranks_any(self) -> bool:
        """Whether its own leaf has work of a lower priority."""
        return self._own.outranks_any

    @property
    def is_above_its_due(self) -> bool:
        """Whether the figures of the gang's own leaf show that it can reclaim nothing."""
        return self._own.is_above_its_due

    @property
    def levels(self) -> Sequence[Branches]:
        """Each level of the tree at which the gang's branch has a sibling to be compared with, and any one of those."""
        return self._own.levels


def _with_reclaimable_work(queues: Iterable[QuotaNode]) -> Iterator[QuotaNode]:
    for queue in queues:
        if queue.spec.reclaimable and queue.use.get(PODS):
            yield from _with_reclaimable_work(queue.children) if queue.children else [queue]
