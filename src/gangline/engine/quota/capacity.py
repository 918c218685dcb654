"""How much of each resource there is to share, counted over the same nodes as use and demand."""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from itertools import chain

import numpy as np

from gangline.engine.cluster.reach import Filters, open_to
from gangline.engine.cluster.state import ClusterState
from gangline.engine.gangs.usage import Usage
from gangline.engine.tables.arrays import Ints, Mask
from gangline.engine.tables.capacity import schedulable
from gangline.model.gpus import of_model
from gangline.model.pods import Pod
from gangline.model.resources import GPU

_MAX_PER_NODE = 2**43  # keeps a sum over all nodes inside 64 bits


def capacity_of(cluster: ClusterState, resource: str, uncharged: Sequence[Pod]) -> int:
    """What other schedulers' pods leave on the nodes that our pods could use, and what we use on the others.

    The `uncharged` pods are on such others, but count for nobody.
    """

    def on_each(source: str) -> Ints:
        left = cluster.foreign.free(source)
        ours = left - cluster.later.free(source)
        for pod in uncharged:
            row = cluster.nodes.row_of[pod.node]
            ours[row] = max(ours[row] - dict(pod.spec.requests).get(source, 0), 0)
        usable = cluster.usable_nodes(source)
        if cluster.dated.holders_on:
            usable, ours = usable & ~cluster.dated.active_nodes(), np.maximum(ours - _reserved_use(cluster, source), 0)
        return np.where(usable, left, ours * cluster.nodes.in_pool())

    return total_of(cluster, resource, on_each)


def _reserved_use(cluster: ClusterState, resource: str) -> Ints:
    """What the pods in the later view use, uncharged, of nodes that are reserved for their queues."""
    used = np.zeros(cluster.nodes.size, np.int64)
    for row in np.flatnonzero(cluster.dated.active_nodes()).tolist():
        staying = (p for p in cluster.residents.get(row, {}).values() if p.deleted is None or cluster.is_stuck(p.key))
        amounts = (each.amounts.get(resource, 0) for each in map(cluster.shape_of, staying) if each.flavor.is_reserved)
        used[row] = min(sum(amounts), _MAX_PER_NODE)
    return used


def idle(cluster: ClusterState, resource: str) -> int:
    """How much of a resource is free in the later view, on the nodes that take new pods or are booting."""
    takes_pods = schedulable(cluster.nodes)
    if cluster.dated.holders_on:
        takes_pods = takes_pods & ~cluster.dated.active_nodes()
    return total_of(cluster, resource, lambda r: cluster.later.free(r) * takes_pods + cluster.booting.to_come(r))


def offered(cluster: ClusterState, resource: str, among: Mask) -> int:
    """How much of a resource these nodes have in all."""
    return total_of(cluster, resource, lambda source: cluster.empty.free(source) * among)


def models_on_offer(cluster: ClusterState) -> list[str]:
    """Each GPU resource with each model that the pool has of it."""
    nodes, in_pool = cluster.nodes, cluster.nodes.in_pool()
    kinds = {GPU if r in cluster.charging.slices else r for r in nodes.gpu_resources}
    named = sorted(of_model(resource, model) for resource in kinds for model in nodes.gpu_models if model)
    return [resource for resource in named if offered(cluster, resource, in_pool)]


def in_use_on(cluster: ClusterState, resource: str, usages: Sequence[Usage], among: Mask) -> int:
    """How much of a resource some running gangs use on these nodes."""

    def on_each(source: str) -> Ints:
        by_node = [usage.by_node(source) for usage in usages]
        rows = np.fromiter(map(cluster.nodes.row_of.__getitem__, chain.from_iterable(by_node)), np.int64)
        amounts = np.fromiter(chain.from_iterable(map(dict.values, by_node)), float)
        return np.minimum(np.bincount(rows, amounts, cluster.nodes.size), _MAX_PER_NODE).astype(np.int64) * among

    return total_of(cluster, resource, on_each)


def total_of(cluster: ClusterState, resource: str, amounts: Callable[[str], Ints]) -> int:
    """A resource of a quota, summed over the nodes, given so much of each of their own resources."""
    rates = cluster.charging.rates(cluster.nodes, resource)
    return sum([int(np.minimum(amounts(source) * rate, _MAX_PER_NODE).sum()) for source, rate in rates])


class OpenNodes:
    """The nodes that pass any of some sets of filters, as a bound on the demand of the pods that have those."""

    def __init__(self, cluster: ClusterState, filters: frozenset[Filters]) -> None:
        self._cluster, self._filters = cluster, filters
        self._offered: dict[str, int | None] = {}

    def cap(self, resource: str, waiting: int, use: int, running: Iterable[Usage]) -> int:
        """A leaf's waiting demand, up to what these nodes have beside its own pods. All the nodes set no bound."""
        cluster = self._cluster
        if resource not in self._offered:
            here = offered(cluster, resource, self._mask())
            in_all = offered(cluster, resource, schedulable(cluster.nodes))
            self._offered[resource] = here if here < in_all else None
        most = self._offered[resource]
        if most is None or waiting + use <= most:
            return waiting
        return min(waiting, max(most - in_use_on(cluster, resource, list(running), self._mask()), 0))

    def _mask(self) -> Mask:
        return reduce(np.logical_or, [open_to(self._cluster.nodes, each) for each in self._filters])
