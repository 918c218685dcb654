"""The parts of the packing cost that look beyond one node. They stay fixed while one gang is placed."""

import heapq
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gangline.engine.cluster.request import PodSet
from gangline.engine.cluster.transaction import Transaction
from gangline.engine.placement.fit import allowed_nodes, count_room
from gangline.engine.plugins import packing
from gangline.engine.tables.arrays import Ints, sum_by
from gangline.engine.tables.nodes import NodeTable
from gangline.model.gangs import Minimum
from gangline.model.pods import GangId

# The pressure on some nodes when waiting work wants all their free GPUs. None is counted above four times that.
_FULL_PRESSURE = 16
_MAX_PRESSURE = 4 * _FULL_PRESSURE
# Only the nodes of the first gangs in line are followed, which bounds the work of a pass.
_MAX_NODE_SETS = 256
_MAX_WANTED_KEYS = 3


@dataclass(slots=True)
class _ContendedNodes:
    """The nodes on which some waiting work fits, where those are fewer than all that have a free GPU."""

    rows: Ints
    free_gpus: int
    wanted_gpus: int = 0

    @property
    def pressure(self) -> int:
        return min(-(-_FULL_PRESSURE * self.wanted_gpus // max(self.free_gpus, 1)), _MAX_PRESSURE)


class Contention:
    """Steers each gang away from the nodes that choosier gangs behind it need, and toward the fullest domains."""

    def __init__(
        self,
        transaction: Transaction,
        waiting: Mapping[GangId, tuple[Sequence[PodSet], Minimum]],
        wanted_keys: Mapping[str, int],
    ) -> None:
        """`wanted_keys` are the topology keys of all waiting gangs, each with how much it is asked for."""
        self.version = 0  # moves whenever the pressure does
        self._view, self._nodes, self._topology = transaction.later, transaction.nodes, transaction.settings.topology
        self._node_sets: dict[bytes, _ContendedNodes] = {}
        self._wanted_gpus: dict[GangId, list[tuple[_ContendedNodes, int]]] = {}  # by gang
        self._pressure = np.zeros(self._nodes.size, np.int64)
        self._cost: Ints | None = None
        # Where the settings give no topology, theirs breaks ties. It is as of now, so that no search pays for it.
        keys = _narrowest_first(self._nodes, wanted_keys) if waiting and wanted_keys and not self._topology else ()
        self._by_their_domains = packing.DOMAIN.holding(self._fullest_domain_first(keys)) if keys else None
        if len(waiting) > 1:
            self._add(waiting)

    def forget(self, gang: GangId) -> None:
        """Stops keeping nodes free for a gang that has had its turn."""
        for nodes, gpus in self._wanted_gpus.pop(gang, ()):
            before = nodes.pressure
            nodes.wanted_gpus -= gpus
            if nodes.pressure != before:
                self._pressure[nodes.rows] += nodes.pressure - before
                self._cost, self.version = None, self.version + 1

    def bias(self) -> Ints:
        """What to add to each node's packing cost."""
        if self._cost is None:
            self._cost = packing.CONTENTION.holding(self._pressure)
            if self._by_their_domains is not None:
                self._cost += self._by_their_domains
        if not self._topology:
            return self._cost
        return self._cost + packing.DOMAIN.holding(self._fullest_domain_first(self._topology))

    def _add(self, waiting: Mapping[GangId, tuple[Sequence[PodSet], Minimum]]) -> None:
        known: dict[PodSet, tuple[int, _ContendedNodes | None]] = {}
        for gang, (pod_sets, minimum) in waiting.items():
            for pod_set in pod_sets:
                if pod_set not in known:
                    known[pod_set] = self._room_for(pod_set)
            if (
                sum([known[pod_set][0] for pod_set in pod_sets]) < minimum.total
            ):  # work that cannot start must steer nobody
                continue
            for pod_set in pod_sets:
                count, nodes = known[pod_set]
                if nodes:
                    self._wanted_gpus.setdefault(gang, []).append((nodes, count * pod_set.shape.gpus))
                    nodes.wanted_gpus += count * pod_set.shape.gpus
        for nodes in self._node_sets.values():
            self._pressure[nodes.rows] += nodes.pressure

    def _room_for(self, pod_set: PodSet) -> tuple[int, _ContendedNodes | None]:
        """How many of these pods the free resources would take, and their nodes if they are choosy."""
        shape = pod_set.shape
        usable = self._view.with_room(shape.requests) & allowed_nodes(self._nodes, shape.node_filters)
        is_choosy = shape.gpus and 0 < np.count_nonzero(usable) < self._nodes_with_free_gpus
        key = np.packbits(usable).tobytes() if is_choosy else b""
        if key and key not in self._node_sets and len(self._node_sets) < _MAX_NODE_SETS:
            rows = np.flatnonzero(usable)
            self._node_sets[key] = _ContendedNodes(rows, int(packing.free_gpus(self._view, rows).sum()))
        return count_room(shape.requests, self._view.free, usable, pod_set.count), self._node_sets.get(key)

    @cached_property
    def _nodes_with_free_gpus(self) -> int:
        return int(np.count_nonzero(packing.free_gpus(self._view)))

    def _fullest_domain_first(self, keys: tuple[str, ...]) -> Ints:
        """Each node's place by the free GPUs of its domain at each level, narrowest first. Equal ones go by name."""
        nodes = self._nodes
        numbers, rows = nodes.remember(("topology combinations", keys), lambda: _combinations(nodes, keys))
        free_gpus = packing.free_gpus(self._view)
        levels = []
        for key in keys:
            column = nodes.label(key)
            free = sum_by(column.codes, free_gpus, column.size)
            free[0] = np.iinfo(np.int64).max  # a node outside every domain comes last
            levels.append(free[column.codes[rows]])
        places = np.empty(len(rows), np.int64)
        places[np.lexsort(levels[::-1])] = np.arange(len(rows))
        return places[numbers]


def _narrowest_first(nodes: NodeTable, wanted: Mapping[str, int]) -> tuple[str, ...]:
    """The few keys that are most asked for, of those that divide the nodes into domains of several."""
    most = tuple(heapq.nsmallest(_MAX_WANTED_KEYS, wanted, key=lambda key: (-wanted[key], key)))

    def compute() -> tuple[str, ...]:
        domains = {
            key: len(nodes.label(key).values_in_use()) for key in nodes.levels(most) if not nodes.is_per_node(key)
        }
        return tuple(sorted(domains, key=lambda key: (-domains[key], key)))

    return nodes.remember(("narrowest first", most), compute)


def _combinations(nodes: NodeTable, keys: tuple[str, ...]) -> tuple[Ints, Ints]:
    """Numbers the distinct combinations of these labels by name. Returns each node's number, and a node for each."""
    combined = np.zeros(nodes.size, np.int64)
    for key in reversed(keys):
        column = nodes.label(key)
        values = sorted(column.values_in_use())
        by_name = np.full(column.size, column.size, np.int64)
        by_name[[column.code_of[value] for value in values]] = range(len(values))
        combined = np.unique(combined * (column.size + 1) + by_name[column.codes], return_inverse=True)[1]
    _, rows, numbers = np.unique(combined, return_index=True, return_inverse=True)
    return numbers, rows
