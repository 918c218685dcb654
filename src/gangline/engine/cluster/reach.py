"""Which nodes our pods could use, whatever runs there. Fair share divides no others."""

from collections import Counter

import numpy as np
from msgspec import Struct

from gangline.engine.plugins.interface import NodeFilter
from gangline.engine.tables.arrays import Ints, Mask
from gangline.engine.tables.capacity import is_down, schedulable
from gangline.engine.tables.nodes import NodeTable
from gangline.model.resources import Requests

Filters = tuple[NodeFilter, ...]


class Reach(Struct, frozen=True, cache_hash=True):
    """What decides which nodes are open to a pod.

    It leaves out cpu, memory and volumes, so that many pods share one.
    """

    filters: Filters
    devices: Requests
    resources: tuple[str, ...]  # all that it asks for

    def nodes(self, nodes: NodeTable) -> Mask:
        mask = open_to(nodes, self.filters)
        for resource, amount in self.devices:
            mask = mask & (nodes.allocatable.get(resource, 0) >= amount)
        return mask


def open_to(nodes: NodeTable, filters: Filters) -> Mask:
    """The nodes that pass these filters, and are not down. Do not write to it."""
    if not filters:
        return nodes.present & ~is_down(nodes)
    return nodes.remember_mask(("open", filters), lambda: open_to(nodes, filters[:-1]) & filters[-1].allowed(nodes))


class UsableNodes:
    """For each resource, the nodes that some running or waiting pod of ours that asks for it could use."""

    def __init__(self, nodes: NodeTable) -> None:
        self._nodes = nodes
        self._pods: Counter[Reach] = Counter()
        self._counts: dict[str, Ints] = {}  # of the reaches that take in each node; only for what has been asked
        self._version = -1  # of the nodes, for which those hold

    def add(self, reach: Reach) -> None:
        count = self._pods[reach] = self._pods.get(reach, 0) + 1
        if count == 1:
            self._count(reach, 1)

    def remove(self, reach: Reach) -> None:
        self._pods[reach] -= 1
        if not self._pods[reach]:
            del self._pods[reach]
            self._count(reach, -1)

    def __call__(self, resource: str) -> Mask:
        """If no pod can use the resource anywhere, it is all the nodes that take new pods."""
        nodes = self._nodes
        if self._version != nodes.version or any(len(counts) != nodes.size for counts in self._counts.values()):
            self._counts, self._version = {}, nodes.version
        if resource not in self._counts:
            counts = self._counts[resource] = np.zeros(nodes.size, np.int64)
            for reach in self._pods:
                if resource in reach.resources:
                    counts += reach.nodes(nodes)
        usable = self._counts[resource] > 0
        return usable if np.count_nonzero(usable) else schedulable(nodes)

    def _count(self, reach: Reach, times: int) -> None:
        if self._version == self._nodes.version:
            for resource in self._counts.keys() & reach.resources:
                self._counts[resource] += times * reach.nodes(self._nodes)
