"""The parts of the packing cost that look beyond one node. They stay fixed while one gang is placed."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gangline.engine.cluster.shapes import Shape
from gangline.engine.cluster.state import ClusterState
from gangline.engine.placement.fit import allowed_room
from gangline.engine.placement.pod_sets import PodSet
from gangline.engine.plugins import packing
from gangline.engine.tables.arrays import Ints, sum_by
from gangline.engine.tables.nodes import NodeTable
from gangline.model.gangs import Minimum

# Work that wants all the GPUs that it could use presses this hard on its nodes, and none presses over 4 times that.
_FULL_PRESSURE = 16
_MAX_PRESSURE = 4 * _FULL_PRESSURE
# Only the niches of the first gangs in line are followed, which bounds the work of a pass.
_MAX_NICHES = 256


@dataclass(slots=True)
class _Niche:
    """The nodes, fewer than all that have a free GPU, on which some waiting work fits."""

    rows: Ints
    free_gpus: int
    wanted_gpus: int = 0

    @property
    def pressure(self) -> int:
        return min(-(-_FULL_PRESSURE * self.wanted_gpus // max(self.free_gpus, 1)), _MAX_PRESSURE)


class Contention:
    def __init__(self, cluster: ClusterState, waiting: Mapping[Hashable, tuple[list[PodSet], Minimum]]) -> None:
        self._cluster = cluster
        self._niches: dict[bytes, _Niche] = {}
        self._claims: dict[Hashable, list[tuple[_Niche, int]]] = {}
        self._pressure = np.zeros(cluster.nodes.size, np.int64)
        self._contention: Ints | None = None
        self.version = 0
        prospects: dict[Shape, tuple[int, _Niche | None]] = {}
        for gang, (pod_sets, minimum) in waiting.items() if len(waiting) > 1 else ():
            for pod_set in pod_sets:
                if pod_set.shape not in prospects:
                    prospects[pod_set.shape] = self._prospect(pod_set.shape)
            fitting = {pod_set: min(prospects[pod_set.shape][0], len(pod_set.members)) for pod_set in pod_sets}
            if sum(fitting.values()) < minimum.total:  # work that cannot start must steer nobody
                continue
            for pod_set, count in fitting.items():
                if niche := prospects[pod_set.shape][1]:
                    gpus = count * packing.gpus_in(pod_set.shape.requests, cluster.nodes)
                    self._claims.setdefault(gang, []).append((niche, gpus))
                    niche.wanted_gpus += gpus
        for niche in self._niches.values():
            self._pressure[niche.rows] += niche.pressure

    def forget(self, gang: Hashable) -> None:
        """This gang has had its turn."""
        for niche, gpus in self._claims.pop(gang, ()):
            before = niche.pressure
            niche.wanted_gpus -= gpus
            if niche.pressure != before:
                self._pressure[niche.rows] += niche.pressure - before
                self._contention, self.version = None, self.version + 1

    def bias(self) -> Ints:
        """What to add to each node's packing cost."""
        if self._contention is None:
            self._contention = packing.CONTENTION.holding(self._pressure)
        if not self._cluster.settings.topology:
            return self._contention
        return self._contention + packing.DOMAIN.holding(self._fullest_domain_first())

    def _prospect(self, shape: Shape) -> tuple[int, _Niche | None]:
        """How many such pods the free resources would take, and their niche if they have one."""
        nodes, view = self._cluster.nodes, self._cluster.later
        room = np.minimum(shape.resources.room(view), allowed_room(nodes, shape))
        usable = room > 0
        is_choosy = packing.gpus_in(shape.requests, nodes) and 0 < np.count_nonzero(usable) < self._nodes_with_free_gpus
        key = np.packbits(usable).tobytes() if is_choosy else b""
        if key and key not in self._niches and len(self._niches) < _MAX_NICHES:
            rows = np.flatnonzero(usable)
            self._niches[key] = _Niche(rows, int(packing.free_gpus(view, rows).sum()))
        return int(room.sum()), self._niches.get(key)

    @cached_property
    def _nodes_with_free_gpus(self) -> int:
        return int(np.count_nonzero(packing.free_gpus(self._cluster.later)))

    def _fullest_domain_first(self) -> Ints:
        """Ranks nodes by the free GPUs of their domain at each level, narrowest first. Equal ones go by name."""
        nodes = self._cluster.nodes
        cells, rows = nodes.remember("topology cells", lambda: _cells(nodes, self._cluster.settings.topology))
        free_gpus = packing.free_gpus(self._cluster.later)
        levels = []
        for key in self._cluster.settings.topology:
            column = nodes.label(key)
            free = sum_by(column.codes, free_gpus, column.size)
            free[0] = np.iinfo(np.int64).max  # a node outside every domain comes last
            levels.append(free[column.codes[rows]])
        ranks = np.empty(len(rows), np.int64)
        ranks[np.lexsort(levels[::-1])] = np.arange(len(rows))
        return ranks[cells]


def _cells(nodes: NodeTable, keys: tuple[str, ...]) -> tuple[Ints, Ints]:
    """Numbers the distinct combinations of these labels by name. Gives each node's number, and one node for each."""
    combined = np.zeros(nodes.size, np.int64)
    for key in reversed(keys):
        column = nodes.label(key)
        by_name = np.full(column.size, column.size, np.int64)
        by_name[[column.code_of[value] for value in sorted(column.values_in_use())]] = range(
            len(column.values_in_use())
        )
        combined = np.unique(combined * (column.size + 1) + by_name[column.codes], return_inverse=True)[1]
    _, rows, cells = np.unique(combined, return_index=True, return_inverse=True)
    return cells, rows
