"""The free volumes of one storage class, and where more can be provisioned.

Nodes that reach the same volumes, and can provision the same, form a *cell*. Cell 0 reaches no volume.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gangline.engine.plugins.volumes.claims import holds
from gangline.engine.plugins.volumes.matching import match
from gangline.engine.plugins.volumes.mounts import UnboundClaim
from gangline.engine.plugins.volumes.supply import Supply
from gangline.engine.tables.arrays import PLENTY, Ints, Mask
from gangline.engine.tables.nodes import NodeTable
from gangline.model.resources import MAX_AMOUNT
from gangline.model.selectors import Operator, matches
from gangline.model.volumes import Reach, Volume, VolumeRequest

_MAX_KEPT = 4096

Need = tuple[int, VolumeRequest]  # a claim in a cell that cannot provision it


class _Cell(NamedTuple):
    """What the nodes of one cell have in common: the sets of volumes in reach, and the largest that can be made."""

    reaches: tuple[int, ...]
    largest: int


class FreeVolumes:
    """The free volumes of one class, by cell. It is built again whenever a node or the supply changes."""

    def __init__(self, nodes: NodeTable, storage_class: str) -> None:
        self.largest = provisionable(nodes, storage_class)
        by_reach: dict[Reach, list[Volume]] = {}
        for volume in sorted(nodes.offer(Supply).free_volumes.get(storage_class, {}).values(), key=smallest_first):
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
        self._own = {v.key for reach, cells in self._cells_reaching.items() if cells == 1 for v in self._volumes[reach]}
        self.is_per_node = len(reaches) == self.size - 1 and not self.overlaps
        self._suiting: dict[tuple[int, VolumeRequest], list[Volume]] = {}
        self._rooms: dict[Hashable, int] = {}
        self._twins: dict[bool, tuple[Ints, list[int]]] = {}

    def volumes_for(self, cell: int, request: VolumeRequest) -> list[Volume]:
        """The volumes in a cell's reach that suit this request, the smallest first."""
        if (cell, request) not in self._suiting:
            self._bound(self._suiting)
            reached = (volume for reach in self._cells[cell].reaches for volume in self._volumes[reach])
            self._suiting[cell, request] = sorted((v for v in reached if _suits(v, request)), key=smallest_first)
        return self._suiting[cell, request]

    def needs(self, cell: int, claims: Iterable[UnboundClaim]) -> Counter[Need]:
        """The claims that this cell cannot provision, counted by request."""
        return Counter((cell, c.request) for c in claims if cell and c.request.size > self._cells[cell].largest)

    def serves_alone(self, claims: Sequence[UnboundClaim]) -> Mask:
        """The nodes that could serve these claims if no other pod took a volume.

        As in kube-scheduler, the smallest claim takes the smallest volume, or else is provisioned.
        """

        def largest_unserved(cell: int) -> int:
            taken, largest = set(), -1
            for claim in claims:
                if volume := next((v for v in self.volumes_for(cell, claim.request) if v.key not in taken), None):
                    taken.add(volume.key)
                else:
                    largest = claim.request.size
            return largest

        return self.by_cell(largest_unserved, claims)[self.cells] <= self.largest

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

    def room(self, once: Mapping[Need, int], each: Mapping[Need, int], own_only: bool = False) -> int:
        """For how many pods that need `each` there are volumes, beside those needed `once`."""
        key = frozenset(once.items()), frozenset(each.items()), own_only
        if key not in self._rooms:
            self._bound(self._rooms)
            needs = {*once, *each}
            kinds = self.stock(needs).items()
            stock = [(kind, sum(not own_only or v.key in self._own for v in volumes)) for kind, volumes in kinds]

            def is_too_many(pods: int) -> bool:
                return match(stock, {need: once.get(need, 0) + pods * each.get(need, 0) for need in needs}) is None

            pods = range(1, sum(count for _, count in stock) + 1)
            self._rooms[key] = bisect_left(pods, True, key=is_too_many) if each else 0 if is_too_many(0) else PLENTY
        return self._rooms[key]

    def by_cell(self, judge: Callable[[int], int], claims: Sequence[UnboundClaim], but: Collection[int] = ()) -> Ints:
        """The answer of `judge` for every cell.

        It asks once for all the cells whose own volumes are alike and that reach the same others, and lets none in
        `but` answer for the rest.
        """
        by_labels = any(claim.request.selector for claim in claims)
        if by_labels not in self._twins:
            numbers: dict[Hashable, int] = {}
            kinds = np.array(
                [numbers.setdefault(self._likeness(cell, by_labels), len(numbers)) for cell in self._cells]
            )
            self._twins[by_labels] = kinds, np.unique(kinds, return_index=True)[1].tolist()
        kinds, samples = self._twins[by_labels]
        if not set(samples).isdisjoint(but):
            samples = [
                next((c for c in np.flatnonzero(kinds == kinds[first]).tolist() if c not in but), first)
                for first in samples
            ]
        judged: Ints = np.fromiter(map(judge, samples), np.int64)[kinds]
        return judged

    def _likeness(self, cell: _Cell, by_labels: bool) -> Hashable:
        volumes = [v for reach in cell.reaches if self._cells_reaching[reach] == 1 for v in self._volumes[reach]]
        own = tuple(
            (v.size, v.modes, v.is_block, v.attributes_class, frozenset(v.labels.items()) if by_labels else None)
            for v in sorted(volumes, key=smallest_first)
        )
        return cell.largest, tuple(reach for reach in cell.reaches if self._cells_reaching[reach] > 1), own

    def _bound(self, kept: dict[Any, Any]) -> None:
        if len(kept) > 4 * self.size + _MAX_KEPT:
            kept.clear()


def free_volumes_of(nodes: NodeTable, storage_class: str) -> FreeVolumes:
    return nodes.remember(("free volumes", storage_class), lambda: FreeVolumes(nodes, storage_class))


def provisionable(nodes: NodeTable, storage_class: str) -> Ints:
    """The largest volume that can be made for each node; -1 where none can."""

    def compute() -> Ints:
        supply, largest = nodes.offer(Supply), np.full(nodes.size, -1)
        found = supply.classes[storage_class]
        driver = supply.drivers.get(found.provisioner)
        if driver and driver.reports_capacity:
            for capacity in supply.capacities.get(storage_class, {}).values():
                rows = _rows_within(nodes, capacity.reach)
                largest[rows] = np.maximum(largest[rows], capacity.largest)
        elif found.provisioner:
            largest[:] = MAX_AMOUNT
        return np.where(nodes.matching_any(found.reach), largest, -1)

    return nodes.remember(("provisionable", storage_class), compute)


def claims_by_class(claims: Iterable[UnboundClaim]) -> dict[str, list[UnboundClaim]]:
    by_class: dict[str, list[UnboundClaim]] = {}
    for claim in claims:
        by_class.setdefault(claim.request.storage_class, []).append(claim)
    return by_class


def smallest_first(volume: Volume) -> tuple[int, str]:
    return volume.size, volume.key


def _suits(volume: Volume, request: VolumeRequest) -> bool:
    return holds(volume, request) and request.modes <= volume.modes and matches(request.selector, volume.labels)


def _rows_within(nodes: NodeTable, reach: Reach) -> list[int]:
    """Every node may have local volumes of its own, so a selector for one label's values is looked up, not tested."""
    if len(reach) != 1 or len(reach[0]) != 1 or reach[0][0].operator is not Operator.IN:
        rows: list[int] = np.flatnonzero(nodes.matching_any(reach)).tolist()
        return rows
    key, values = reach[0][0].key, reach[0][0].values
    column = nodes.label(key)

    def index() -> dict[int, list[int]]:
        by_code: dict[int, list[int]] = {}
        for row, code in enumerate(column.codes.tolist()):
            by_code.setdefault(code, []).append(row)
        return by_code

    by_code = nodes.remember(("rows by label", key), index)
    return [row for value in values for row in by_code.get(column.code_of.get(value, -1), ())]
