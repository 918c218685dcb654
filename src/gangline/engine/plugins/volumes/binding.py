"""Claims that wait for their first pod: no two may take one volume, and pods that share one must all reach it.

No volume is picked here. A placement is valid as long as some matching of claims to volumes exists, which does not
depend on the order of placing, and still holds when a pod is withdrawn. `volume_choices` picks one at the end.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Self

import numpy as np

from gangline.engine.plugins.interface import Blockers, Limit, PodConstraint, Stock, Subject
from gangline.engine.plugins.volumes.free_volumes import Need, Shelf, shelf_of, wants_by_class
from gangline.engine.plugins.volumes.storage import ZONE, Want
from gangline.engine.tables.arrays import PLENTY, Ints, Rows, room_where
from gangline.engine.tables.nodes import NodeTable
from gangline.engine.tables.view import Pooled, View
from gangline.model.reasons import Cause, CauseKind
from gangline.model.volumes import MANY_NODES


class Takes(Pooled, frozen=True):
    """The mark of a pod's own claims of one class, or of one claim that it shares."""

    wants: tuple[Want, ...]

    @property
    def shared_as(self) -> str:
        return self.wants[0].shared_as


class VolumeBinding(PodConstraint, frozen=True):
    wants: tuple[Want, ...]

    @classmethod
    def sign(cls, subject: Subject) -> Self | None:
        return cls(subject.mounts.wants) if subject.mounts.wants else None

    def marks(self) -> Iterator[Takes]:
        for name, wants in wants_by_class(self.wants).items():
            yield from (Takes((Takes, name), (want,)) for want in wants if want.shared_as)
            if own := tuple(want for want in wants if not want.shared_as):
                yield Takes((Takes, name), own)

    def topology_keys(self) -> list[str]:
        return [ZONE for want in self.wants if want.shared_as]

    def limits(self, view: View) -> Iterator[Limit]:
        for mark in self.marks():
            if mark.shared_as:
                yield from _together(view, mark)
        for name, wants in wants_by_class(self.wants).items():
            shelf = shelf_of(view.nodes, name)
            if ((shelf.cells > 0) & (shelf.largest < wants[-1].request.size)).any():
                yield from _Count(view, shelf, name, wants).limits()


class _Count:
    """How many more pods with these claims the free volumes of one class can serve."""

    def __init__(self, view: View, shelf: Shelf, storage_class: str, wants: Sequence[Want]) -> None:
        self._view, self._shelf, self._wants = view, shelf, tuple(wants)
        self._cause, pool = Cause(CauseKind.VOLUMES_TAKEN, storage_class), (Takes, storage_class)
        self._takers = view.pools.get(pool, {})
        self._own = [want for want in wants if not want.shared_as]
        self._shared = tuple(want for want in wants if want.shared_as and Takes(pool, (want,)) not in view.marks)
        regions = np.minimum(shelf.cells, 1) if shelf.overlaps else shelf.cells
        self._blockers = Blockers(frozenset(), regions, np.ones(shelf.size, np.int64), pool)

    def limits(self) -> Iterator[Limit]:
        shelf = self._shelf
        if shelf.is_per_node:
            room = self._view.derive((shelf, self._wants, self._shared), self._room_on)
            yield Limit(self._cause, room, self._wants, blockers=self._blockers)
            return
        stock = Stock.of(self._cause, shelf.cells, self._room_by_cell(), self._wants, self._blockers)
        stock.traits = shelf.cells
        yield stock
        if shelf.overlaps:  # a pod in one cell can lower the room in any other
            yield Limit(self._cause, room_where(stock.room > 0), first_pod_only=True, blockers=self._blockers)

    def _room_on(self, rows: Rows) -> Ints:
        shelf, asked = self._shelf, np.arange(self._view.nodes.size)[rows].tolist()
        room = shelf.by_cell(lambda cell: self._room(cell, Counter()), self._wants)
        for cell, needs in self._needs_by_cell(
            {row: self._takers[row] for row in asked if row in self._takers}
        ).items():
            room[cell] = self._room(cell, needs)
        return room[shelf.cells[rows]]

    def _room_by_cell(self) -> Ints:
        shelf, taken = self._shelf, self._needs_by_cell(self._takers)
        # A cell that can serve its pods from volumes of its own is in no other's way.
        drawing = {
            cell: needs for cell, needs in taken.items() if shelf.overlaps and not shelf.room(needs, {}, own_only=True)
        }
        others = sum(drawing.values(), Counter[Need]())
        room = shelf.by_cell(lambda cell: self._room(cell, others), self._wants, but=drawing)
        for cell, needs in taken.items():
            room[cell] = self._room(cell, others if cell in drawing else others + needs)
        return room

    def _room(self, cell: int, taken: Counter[Need]) -> int:
        once, each = self._shelf.needs(cell, self._shared), self._shelf.needs(cell, self._own)
        return self._shelf.room(taken + once, each) if once or each else PLENTY

    def _needs_by_cell(self, takers: Mapping[int, Mapping[Pooled, int]]) -> dict[int, Counter[Need]]:
        pods: Counter[tuple[int, Takes]] = Counter()
        shared: dict[Takes, int] = {}
        for row, marks in takers.items():
            for mark, count in marks.items():
                assert isinstance(mark, Takes)
                if mark.shared_as:
                    shared[mark] = int(self._shelf.cells[row])
                else:
                    pods[int(self._shelf.cells[row]), mark] += count
        pods.update((cell, mark) for mark, cell in shared.items())
        needs: dict[int, Counter[Need]] = {}
        for (cell, mark), count in pods.items():
            for need, each in self._shelf.needs(cell, mark.wants).items():
                needs.setdefault(cell, Counter())[need] += each * count
        return needs


def _together(view: View, mark: Takes) -> Iterator[Limit]:
    domains = view.nodes.remember(("sharing", mark.wants[0].request), lambda: _sharing_domains(view.nodes, mark))
    size, is_first = int(domains.max(initial=0)) + 1, mark not in view.marks
    if size > 2:
        room = room_where(domains > 0 if is_first else (view.count_by_domain(mark, domains, size) > 0)[domains])
        cause = Cause(CauseKind.SHARED_CLAIM, mark.shared_as)
        yield Limit(cause, room, (mark, is_first), first_pod_only=is_first, joins=domains, traits=domains)


def _sharing_domains(nodes: NodeTable, mark: Takes) -> Ints:
    """Nodes that reach the same volumes. One that is yet to be made is taken to reach its zone, or all if it may."""
    request = mark.wants[0].request
    shelf = shelf_of(nodes, request.storage_class)
    numbers: dict[Hashable, int] = {}
    suiting = (tuple(volume.key for volume in shelf.volumes_for(cell, request)) for cell in range(shelf.size))
    by_volumes = np.array([numbers.setdefault(volumes, len(numbers)) for volumes in suiting])[shelf.cells]
    by_zone = 0 if request.modes & MANY_NODES else nodes.label(ZONE).codes
    sites = np.where(shelf.largest >= request.size, -1 - by_zone, by_volumes)
    domains = np.zeros(nodes.size, np.int64)
    domains[nodes.present] = np.unique(sites[nodes.present], return_inverse=True)[1] + 1
    return domains
