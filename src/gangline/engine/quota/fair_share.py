"""Demand summed up the tree and fair shares divided down it, worked out again only where a demand has moved."""

from collections.abc import Iterator, Mapping, Sequence

from gangline.engine.quota.shares import ShareInput, divide
from gangline.engine.quota.tree import QueueHierarchy, QuotaNode
from gangline.model.gpus import AT, without_model
from gangline.model.resources import add_to


class _SiblingShares:
    """One resource among one set of siblings, as it was last divided."""

    def __init__(self, siblings: Sequence[QuotaNode], resource: str) -> None:
        self._siblings, self._resource = siblings, resource
        self._indexes = {queue: index for index, queue in enumerate(siblings)}
        self._inputs = [ShareInput(0, _promised(q, resource), q.spec.weight, q.spec.priority) for q in siblings]
        self._total: int | None = None  # None once a demand has moved
        self._shares = [-1] * len(siblings)

    def set_wanted(self, queue: QuotaNode, wanted: int) -> None:
        index = self._indexes[queue]
        if wanted != self._inputs[index].wanted:
            self._inputs[index], self._total = self._inputs[index]._replace(wanted=wanted), None

    def divide(self, total: int) -> list[QuotaNode]:
        """Sets the siblings' shares of this total. Returns those whose share has moved."""
        if total == self._total:
            return []
        before, self._shares, self._total = self._shares, divide(total, self._inputs), total
        moved = [(q, new) for q, old, new in zip(self._siblings, before, self._shares, strict=True) if old != new]
        for queue, share in moved:
            queue.share[self._resource] = share
        return [queue for queue, _ in moved]


class FairShare:
    """Keeps the `demand` and `share` of every queue in a hierarchy."""

    def __init__(self, hierarchy: QueueHierarchy, resources: Sequence[str]) -> None:
        children = {None: hierarchy.roots} | {queue: queue.children for queue in hierarchy.walk() if queue.children}
        self._below: dict[QuotaNode | None, dict[str, _SiblingShares]] = {  # by parent, from the top
            parent: {resource: _SiblingShares(siblings, resource) for resource in resources}
            for parent, siblings in children.items()
        }

    def set_demand(self, leaf: QuotaNode, demand: dict[str, int]) -> None:
        leaf.work = demand
        for queue in leaf.path:
            parent, before = queue.parent, _wanted(queue)
            queue.demand = queue.work | {r: max(queue.work.get(r, 0), amount) for r, amount in queue.reserve.items()}
            wanted = _wanted(queue)
            for resource, shares in self._below[parent].items():
                shares.set_wanted(queue, wanted.get(resource, 0))
            if parent:
                add_to(parent.work, before.items(), -1)
                add_to(parent.work, wanted.items())

    def divide(self, capacity: Mapping[str, int]) -> Iterator[QuotaNode]:
        """Sets every queue's share. Yields those whose share has moved."""
        for parent, by_resource in self._below.items():
            for resource, shares in by_resource.items():
                yield from shares.divide((parent.share if parent else capacity)[resource])


def _promised(queue: QuotaNode, resource: str) -> int:
    """A queue's quota. Where that names only models, they add up to its quota of the total."""
    if resource in queue.quota or AT in resource:
        return queue.quota.get(resource, 0)
    return sum([amount for named, amount in queue.quota.items() if without_model(named) == resource])


def _wanted(queue: QuotaNode) -> dict[str, int]:
    """A queue's demand, up to its limit."""
    return {resource: min(amount, queue.spec.limit.get(resource, amount)) for resource, amount in queue.demand.items()}
