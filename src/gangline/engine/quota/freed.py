"""What a set of victims would free, summed so that the reclaim rules need not visit each victim."""

from typing import Self

from gangline.engine.quota.tree import QuotaNode
from gangline.model.resources import Requests, add_to

QueuePriority = tuple[QuotaNode, int]  # a leaf, and a priority in it


class FreedUsage:
    """The charges of some victims, by queue and priority."""

    def __init__(self) -> None:
        # Of the victims that the reclaim rules must allow:
        self.charges: dict[QueuePriority, dict[Requests, int]] = {}  # how many there are of each charge
        self.totals: dict[QueuePriority, dict[str, int]] = {}
        # Of all, for each leaf and every queue above it:
        self._by_queue: dict[QuotaNode, dict[str, int]] = {}

    @classmethod
    def of_one(cls, leaf: QuotaNode, priority: int, charge: Requests) -> Self:
        freed = cls()
        freed.add(leaf, priority, charge, 1)
        return freed

    def add(self, leaf: QuotaNode, priority: int, charge: Requests, times: int, is_exempt: bool = False) -> None:
        """Counts so many like victims, or takes them off again. Exempt ones go whatever the reclaim rules say."""
        for queue in leaf.path:
            add_to(self._by_queue.setdefault(queue, {}), charge, times)
        if is_exempt:
            return
        key = leaf, priority
        if key not in self.charges:
            self.charges[key], self.totals[key] = {}, {}
        charges = self.charges[key]
        charges[charge] = charges.get(charge, 0) + times
        add_to(self.totals[key], charge, times)
        if not charges[charge]:
            del charges[charge]
        if not charges:
            del self.charges[key], self.totals[key]

    def leaves(self) -> list[QuotaNode]:
        return [queue for queue in self._by_queue if not queue.children]

    def of(self, queue: QuotaNode, resource: str) -> int:
        """How much of a resource is freed in this queue and below it."""
        return self._by_queue[queue].get(resource, 0) if queue in self._by_queue else 0


NOTHING_FREED = FreedUsage()
