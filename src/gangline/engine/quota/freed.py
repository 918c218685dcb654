"""What a set of victims would free and lose, summed so that the reclaim rules need not visit each victim."""

from typing import NamedTuple, Self

from gangline.engine.quota.tree import QuotaNode
from gangline.model.resources import Requests, add_to

QueuePriority = tuple[QuotaNode, int]  # a leaf, and a priority in it


class VictimCharge(NamedTuple):
    """What one victim is charged."""

    total: Requests
    minimum: Requests  # what is left of that once its elastic pods have gone, which is when it is judged
    user: str = ""  # set only if its queue has a limit for each


class FreedUsage:
    """The charges of some victims, by queue and priority."""

    def __init__(self) -> None:
        # Of the victims that the reclaim rules must allow:
        self.charges: dict[QueuePriority, dict[VictimCharge, int]] = {}  # how many there are of each charge
        self.losses: dict[QuotaNode, int] = {}  # in GPU-seconds
        self.exempt = 0  # how many others there are
        # Of all:
        self.totals: dict[QueuePriority, dict[str, int]] = {}
        self._by_queue: dict[QuotaNode, dict[str, int]] = {}  # for each leaf and every queue above it
        self.by_user: dict[tuple[QuotaNode, str], dict[str, int]] = {}

    @classmethod
    def of_one(cls, leaf: QuotaNode, priority: int, charge: VictimCharge) -> Self:
        freed = cls()
        freed.add(leaf, priority, charge, 1)
        return freed

    def add(self, leaf: QuotaNode, priority: int, charge: VictimCharge, times: int, is_exempt: bool = False) -> None:
        """Counts so many like victims, or takes them off again. Exempt ones go whatever the reclaim rules say."""
        key = leaf, priority
        for queue in leaf.path:
            add_to(self._by_queue.setdefault(queue, {}), charge.total, times)
        if charge.user:
            add_to(self.by_user.setdefault((leaf, charge.user), {}), charge.total, times)
        totals = self.totals.setdefault(key, {})
        add_to(totals, charge.total, times)
        if times < 0 and not any(totals.values()):
            del self.totals[key]
        if is_exempt:
            self.exempt += times
            return
        charges = self.charges.setdefault(key, {})
        if count := charges.get(charge, 0) + times:
            charges[charge] = count
        elif len(charges) > 1:
            del charges[charge]
        else:
            del self.charges[key]

    def add_loss(self, leaf: QuotaNode, gpu_seconds: int) -> None:
        if total := self.losses.pop(leaf, 0) + gpu_seconds:
            self.losses[leaf] = total

    def leaves(self) -> list[QuotaNode]:
        return [queue for queue in self._by_queue if not queue.children]

    def of(self, queue: QuotaNode, resource: str) -> int:
        """How much of a resource is freed in this queue and below it."""
        return self._by_queue[queue].get(resource, 0) if queue in self._by_queue else 0


NOTHING_FREED = FreedUsage()
