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
        self._inputs = [ShareInput(0, q.promised(resource), q.spec.weight, q.spec.priority) for q in siblings]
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
            queue.demand = _demand_with_reserves(queue)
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


def _demand_with_reserves(queue: QuotaNode) -> dict[str, int]:
    """Its work, or its reserve if that is more. A model's idle reserve is demand for the total too."""
    demand = dict(queue.work)
    for resource, amount in sorted(queue.reserve.items(), reverse=True):  # models before their total
        if (idle := amount - demand.get(resource, 0)) > 0:
            add_to(demand, [(each, idle) for each in {resource, without_model(resource)}])
    return demand


def _wanted(queue: QuotaNode) -> dict[str, int]:
    """A queue's demand, up to its limits. That of a total bounds each model, and those of models bound the total."""
    demand, limit = queue.demand, queue.spec.limit
    if not limit:
        return demand
    wanted = {r: min(amount, limit.get(r, amount), limit.get(without_model(r), amount)) for r, amount in demand.items()}
    for total in {without_model(r) for r in limit if AT in r} & demand.keys():
        models = [r for r in demand if AT in r and without_model(r) == total]
        barred = sum([max(demand[r] - limit[r], 0) for r in models if r in limit])
        wanted[total] = min(wanted[total], max([demand[total] - barred, 0, *map(wanted.__getitem__, models)]))
    return wanted
