"""The parts of the packing cost that look beyond one node. They stay fixed while one gang is placed."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from gangline.engine.ledger import Ledger
from gangline.engine.placement.offer import allowed_room
from gangline.engine.scores import packing
from gangline.engine.shapes import Shape
from gangline.engine.state.arrays import Ints, sum_by
from gangline.engine.state.nodes import NodeTable

# Work that wants all the GPUs that it could use presses this hard on its nodes, and none presses over 4 times that.
_FULL_PRESSURE = 16
_MAX_PRESSURE = 4 * _FULL_PRESSURE
# Only the niches of the first gangs in line are followed, which bounds the work of a pass.
_MAX_NICHES = 256


@dataclass(slots=True)
class _Niche:
    """The GPU nodes, fewer than all, to which some waiting work is confined."""

    rows: Ints
    free_gpus: int
    wanted_gpus: int = 0

    @property
    def pressure(self) -> int:
        return min(-(-_FULL_PRESSURE * self.wanted_gpus // max(self.free_gpus, 1)), _MAX_PRESSURE)


class Outlook:
    def __init__(self, ledger: Ledger, waiting: Iterable[tuple[Shape, int]]) -> None:
        self._ledger = ledger
        self._niches: dict[bytes, _Niche] = {}
        self._niche_of: dict[Shape, _Niche | None] = {}
        self._pressure = np.zeros(ledger.nodes.size, np.int64)
        self._contention: Ints | None = None
        for shape, count in waiting:
            if shape not in self._niche_of:
                self._niche_of[shape] = self._find_niche(shape)
            if niche := self._niche_of[shape]:
                niche.wanted_gpus += count * packing.gpus_in(shape.requests, ledger.nodes)
        for niche in self._niches.values():
            self._pressure[niche.rows] += niche.pressure

    def bound(self, shape: Shape, count: int) -> None:
        """These pods wait no longer."""
        if niche := self._niche_of.get(shape):
            before = niche.pressure
            niche.wanted_gpus -= count * packing.gpus_in(shape.requests, self._ledger.nodes)
            if niche.pressure != before:
                self._pressure[niche.rows] += niche.pressure - before
                self._contention = None

    def bias(self) -> Ints:
        """What to add to each node's packing cost."""
        if self._contention is None:
            self._contention = packing.CONTENTION.holding(self._pressure)
        if not self._ledger.settings.topology:
            return self._contention
        return self._contention + packing.DOMAIN.holding(self._fullest_domain_first())

    def _find_niche(self, shape: Shape) -> _Niche | None:
        nodes = self._ledger.nodes
        if not packing.gpus_in(shape.requests, nodes):
            return None
        usable = allowed_room(nodes, shape) > 0
        for resource, amount in shape.requests:
            usable &= nodes.allocatable[resource] >= amount if resource in nodes.allocatable else False
        if not 0 < np.count_nonzero(usable) < np.count_nonzero(packing.installed_gpus(nodes)):
            return None
        key = np.packbits(usable).tobytes()
        if key not in self._niches and len(self._niches) < _MAX_NICHES:
            rows = np.flatnonzero(usable)
            self._niches[key] = _Niche(rows, int(packing.free_gpus(self._ledger.later, rows).sum()))
        return self._niches.get(key)

    def _fullest_domain_first(self) -> Ints:
        """Ranks nodes by the free GPUs of their domain at each level, narrowest first. Equal ones go by name."""
        nodes = self._ledger.nodes
        cells, rows = nodes.remember("topology cells", lambda: _cells(nodes, self._ledger.settings.topology))
        free_gpus = packing.free_gpus(self._ledger.later)
        levels = []
        for key in self._ledger.settings.topology:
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
