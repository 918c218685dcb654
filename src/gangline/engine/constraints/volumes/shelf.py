"""The free volumes of one storage class, and where more can be provisioned.

Nodes that reach the same volumes, and can provision the same, form a *cell*. Cell 0 reaches no volume.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gangline.engine.constraints.volumes.matching import match
from gangline.engine.state.arrays import PLENTY, Ints, Mask
from gangline.engine.state.nodes import NodeTable
from gangline.engine.state.storage import Want, holds
from gangline.model.resources import MAX_AMOUNT
from gangline.model.selectors import Operator, matches
from gangline.model.volumes import Reach, Volume, VolumeRequest

_MAX_COUNTS = 256

Need = tuple[int, VolumeRequest]  # a claim in a cell that cannot provision it


class _Cell(NamedTuple):
    reaches: tuple[int, ...]
    largest: int


class Shelf:
    def __init__(self, nodes: NodeTable, storage_class: str) -> None:
        self.largest = provisionable(nodes, storage_class)
        by_reach: dict[Reach, list[Volume]] = {}
        for volume in sorted(nodes.supply.free_volumes.get(storage_class, {}).values(), key=smallest_first):
            by_reach.setdefault(volume.reach, []).append(volume)
        self._volumes = list(by_reach.values())
        reaches: dict[int, list[int]] = {}
        for index, reach in enumerate(by_reach):
            for row in _rows_within(nodes, reach):
                reaches.setdefault(row, []).append(index)

        numbers = {_Cell((), -1): 0}
        self.cells: Ints = np.zeros(nodes.size, np.int64)
        for row, theirs in reaches.items():
            self.cells[row] = numbers.setdefault(_Cell(tuple(theirs), int(self.largest[row])), len(numbers))
        self._cells, self.size = list(numbers), len(numbers)
        self._cells_reaching = Counter(reach for cell in numbers for reach in cell.reaches)
        self.overlaps = any(count > 1 for count in self._cells_reaching.values())  # cells compete for volumes
        self.is_per_node = len(reaches) == self.size - 1 and not self.overlaps
        self._suiting: dict[tuple[int, VolumeRequest], list[Volume]] = {}
        self._counts: dict[frozenset[Need], list[tuple[frozenset[Need], int]]] = {}

    def volumes_for(self, cell: int, request: VolumeRequest) -> list[Volume]:
        """The smallest first."""
        if (cell, request) not in self._suiting:
            reached = (volume for reach in self._cells[cell].reaches for volume in self._volumes[reach])
            self._suiting[cell, request] = sorted((v for v in reached if _suits(v, request)), key=smallest_first)
        return self._suiting[cell, request]

    def needs(self, cell: int, wants: Iterable[Want]) -> Counter[Need]:
        return Counter((cell, w.request) for w in wants if cell and w.request.size > self._cells[cell].largest)

    def serves_alone(self, wants: Sequence[Want]) -> Mask:
        """As kube-scheduler judges one pod: the smallest claim takes the smallest volume, or else is provisioned."""

        def largest_unserved(cell: int) -> int:
            taken, largest = set(), -1
            for want in wants:
                if volume := next((v for v in self.volumes_for(cell, want.request) if v.key not in taken), None):
                    taken.add(volume.key)
                else:
                    largest = want.request.size
            return largest

        return np.fromiter(map(largest_unserved, range(self.size)), np.int64)[self.cells] <= self.largest

    def stock(self, needs: Iterable[Need]) -> dict[frozenset[Need], list[Volume]]:
        """Volumes by the needs that they could serve, the smallest first."""
        serving: dict[str, tuple[Volume, list[Need]]] = {}
        for need in needs:
            for volume in self.volumes_for(*need):
                serving.setdefault(volume.key, (volume, []))[1].append(need)
        kinds: dict[frozenset[Need], list[Volume]] = {}
        for volume, theirs in sorted(serving.values(), key=lambda pair: smallest_first(pair[0])):
            kinds.setdefault(frozenset(theirs), []).append(volume)
        return kinds

    def room(self, once: Mapping[Need, int], each: Mapping[Need, int]) -> int:
        """For how many pods that need `each` there are volumes, beside those needed `once`."""
        needs = frozenset({*once, *each})
        if needs not in self._counts:
            if len(self._counts) > 2 * self.size + _MAX_COUNTS:
                self._counts.clear()
            self._counts[needs] = [(kind, len(volumes)) for kind, volumes in self.stock(needs).items()]
        stock = self._counts[needs]

        def is_too_many(pods: int) -> bool:
            return match(stock, {need: once.get(need, 0) + pods * each.get(need, 0) for need in needs}) is None

        if not each:
            return 0 if is_too_many(0) else PLENTY
        return bisect_left(range(1, sum(count for _, count in stock) + 1), True, key=is_too_many)

    def likeness(self, cell: int, wants: Sequence[Want]) -> Hashable:
        """Equal for cells that have the same room for such pods, as long as neither has a pod that needs a volume."""
        reaches, largest = self._cells[cell]
        own = [volume for reach in reaches if self._cells_reaching[reach] == 1 for volume in self._volumes[reach]]
        suited = tuple(tuple(_suits(volume, want.request) for want in wants) for volume in own)
        return largest, tuple(reach for reach in reaches if self._cells_reaching[reach] > 1), suited


def shelf_of(nodes: NodeTable, storage_class: str) -> Shelf:
    return nodes.remember(("shelf", storage_class), lambda: Shelf(nodes, storage_class))


def provisionable(nodes: NodeTable, storage_class: str) -> Ints:
    """The largest volume that can be made for each node; -1 where none can."""

    def compute() -> Ints:
        supply, largest = nodes.supply, np.full(nodes.size, -1)
        found = supply.classes[storage_class]
        driver = supply.drivers.get(found.provisioner)
        if driver and driver.reports_capacity:
            for capacity in supply.capacities.get(storage_class, {}).values():
                rows = _rows_within(nodes, capacity.reach)
                largest[rows] = np.maximum(largest[rows], capacity.largest)
        elif found.provisioner:
            largest[:] = MAX_AMOUNT
        return np.where(nodes.within(found.reach), largest, -1)

    return nodes.remember(("provisionable", storage_class), compute)


def wants_by_class(wants: Iterable[Want]) -> dict[str, list[Want]]:
    by_class: dict[str, list[Want]] = {}
    for want in wants:
        by_class.setdefault(want.request.storage_class, []).append(want)
    return by_class


def smallest_first(volume: Volume) -> tuple[int, str]:
    return volume.size, volume.key


def _suits(volume: Volume, request: VolumeRequest) -> bool:
    return holds(volume, request) and request.modes <= volume.modes and matches(request.selector, volume.labels)


def _rows_within(nodes: NodeTable, reach: Reach) -> list[int]:
    """Every node may have local volumes of its own, so a selector for one label's values is looked up, not tested."""
    if len(reach) != 1 or len(reach[0]) != 1 or reach[0][0].operator is not Operator.IN:
        rows: list[int] = np.flatnonzero(nodes.within(reach)).tolist()
        return rows
    key, values = reach[0][0].key, reach[0][0].values

    def index() -> dict[str | None, list[int]]:
        by_value: dict[str | None, list[int]] = {}
        for row, node in enumerate(nodes.nodes):
            by_value.setdefault(node.labels.get(key) if node else None, []).append(row)
        return by_value

    by_value = nodes.remember(("rows by label", key), index)
    return [row for value in values for row in by_value.get(value, ())]
