"""Claims that wait for their first pod: no two may take one volume, and pods that share one must all reach it.

No volume is picked here. A placement is valid as long as some matching of claims to volumes exists, which does not
depend on the order of placing, and still holds when a pod is withdrawn. `choices` picks one at the end.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Self

import numpy as np

from gangline.engine.plugins.interface import BlockingPods, DomainCapacity, FilterResult, PodFilter, Subject
from gangline.engine.plugins.volumes.free_volumes import FreeVolumes, Need, claims_by_class, free_volumes_of
from gangline.engine.plugins.volumes.mounts import ZONE, UnboundClaim, mounts_of
from gangline.engine.tables.arrays import PLENTY, Ints, Rows, room_where
from gangline.engine.tables.nodes import NodeTable
from gangline.engine.tables.view import PooledTag, View
from gangline.model.reasons import Cause, CauseKind
from gangline.model.volumes import MANY_NODES


class ClaimTag(PooledTag, frozen=True):
    """The tag of a pod's own unbound claims of one class, or of one claim that it shares."""

    claims: tuple[UnboundClaim, ...]

    @property
    def shared_as(self) -> str:
        return self.claims[0].shared_as


class VolumeBinding(PodFilter, frozen=True):
    """Keeps a pod to the nodes where volumes are left for its unbound claims, beside those of the pods placed."""

    claims: tuple[UnboundClaim, ...]

    @classmethod
    def sign(cls, subject: Subject) -> Self | None:
        claims = mounts_of(subject).unbound
        return cls(claims) if claims else None

    def tags(self) -> Iterator[ClaimTag]:
        for name, claims in claims_by_class(self.claims).items():
            yield from (ClaimTag((ClaimTag, name), (claim,)) for claim in claims if claim.shared_as)
            if own := tuple(claim for claim in claims if not claim.shared_as):
                yield ClaimTag((ClaimTag, name), own)

    def topology_keys(self) -> list[str]:
        return [ZONE for claim in self.claims if claim.shared_as]

    def results(self, view: View) -> Iterator[FilterResult]:
        for tag in self.tags():
            if tag.shared_as:
                yield from _together(view, tag)
        for name, claims in claims_by_class(self.claims).items():
            free = free_volumes_of(view.nodes, name)
            if ((free.cells > 0) & (free.largest < claims[-1].request.size)).any():
                yield from _RoomForClaims(view, free, name, claims).results()


class _RoomForClaims:
    """How many more pods with these claims the free volumes of one class can serve."""

    def __init__(self, view: View, free: FreeVolumes, storage_class: str, claims: Sequence[UnboundClaim]) -> None:
        self._view, self._free, self._claims = view, free, tuple(claims)
        self._cause, pool = Cause(CauseKind.VOLUMES_TAKEN, storage_class), (ClaimTag, storage_class)
        self._tags_by_row = view.pools.get(pool, {})
        self._own = [claim for claim in claims if not claim.shared_as]
        self._shared = tuple(claim for claim in claims if claim.shared_as and ClaimTag(pool, (claim,)) not in view.tags)
        regions = np.minimum(free.cells, 1) if free.overlaps else free.cells
        self._blocking = BlockingPods(frozenset(), regions, np.ones(free.size, np.int64), pool)

    def results(self) -> Iterator[FilterResult]:
        free = self._free
        if free.is_per_node:
            room = self._view.derive((free, self._claims, self._shared), self._room_on)
            yield FilterResult(self._cause, room, self._claims, blocking=self._blocking)
            return
        capacity = DomainCapacity.of(self._cause, free.cells, self._room_by_cell(), self._claims, self._blocking)
        capacity.traits = free.cells
        yield capacity
        if free.overlaps:  # a pod in one cell can lower the room in any other
            yield FilterResult(self._cause, room_where(capacity.room > 0), first_pod_only=True, blocking=self._blocking)

    def _room_on(self, rows: Rows) -> Ints:
        free, asked = self._free, np.arange(self._view.nodes.size)[rows].tolist()
        room = free.by_cell(lambda cell: self._room(cell, Counter()), self._claims)
        for cell, needs in self._needs_by_cell(
            {row: self._tags_by_row[row] for row in asked if row in self._tags_by_row}
        ).items():
            room[cell] = self._room(cell, needs)
        return room[free.cells[rows]]

    def _room_by_cell(self) -> Ints:
        free, taken = self._free, self._needs_by_cell(self._tags_by_row)
        # A cell that can serve its pods from volumes of its own is in no other's way.
        drawing = {
            cell: needs for cell, needs in taken.items() if free.overlaps and not free.room(needs, {}, own_only=True)
        }
        others = sum(drawing.values(), Counter[Need]())
        room = free.by_cell(lambda cell: self._room(cell, others), self._claims, but=drawing)
        for cell, needs in taken.items():
            room[cell] = self._room(cell, others if cell in drawing else others + needs)
        return room

    def _room(self, cell: int, taken: Counter[Need]) -> int:
        """For how many more such pods this cell has volumes, beside the claims that are `taken`."""
        once, each = self._free.needs(cell, self._shared), self._free.needs(cell, self._own)
        return self._free.room(taken + once, each) if once or each else PLENTY

    def _needs_by_cell(self, tags_by_row: Mapping[int, Mapping[PooledTag, int]]) -> dict[int, Counter[Need]]:
        """The claims of the pods on these rows that need a free volume, by cell. A shared claim counts once."""
        pods: Counter[tuple[int, ClaimTag]] = Counter()
        shared: dict[ClaimTag, int] = {}
        for row, tags in tags_by_row.items():
            for tag, count in tags.items():
                assert isinstance(tag, ClaimTag)
                if tag.shared_as:
                    shared[tag] = int(self._free.cells[row])
                else:
                    pods[int(self._free.cells[row]), tag] += count
        pods.update((cell, tag) for tag, cell in shared.items())
        needs: dict[int, Counter[Need]] = {}
        for (cell, tag), count in pods.items():
            for need, each in self._free.needs(cell, tag.claims).items():
                needs.setdefault(cell, Counter())[need] += each * count
        return needs


def _together(view: View, tag: ClaimTag) -> Iterator[FilterResult]:
    """Keeps the pods that share a claim on nodes that can reach one volume."""
    domains = view.nodes.remember(("sharing", tag.claims[0].request), lambda: _sharing_domains(view.nodes, tag))
    size, is_first = int(domains.max(initial=0)) + 1, tag not in view.tags
    if size > 2:
        room = room_where(domains > 0 if is_first else (view.count_by_domain(tag, domains, size) > 0)[domains])
        cause = Cause(CauseKind.SHARED_CLAIM, tag.shared_as)
        yield FilterResult(cause, room, (tag, is_first), first_pod_only=is_first, joins=domains, traits=domains)


def _sharing_domains(nodes: NodeTable, tag: ClaimTag) -> Ints:
    """Each node's domain, where the nodes of a domain reach the same volumes.

    A volume that is yet to be made is taken to reach its zone, or every node if its access mode allows many.
    """
    request = tag.claims[0].request
    free = free_volumes_of(nodes, request.storage_class)
    numbers: dict[Hashable, int] = {}
    suiting = (tuple(volume.key for volume in free.volumes_for(cell, request)) for cell in range(free.size))
    by_volumes = np.array([numbers.setdefault(volumes, len(numbers)) for volumes in suiting])[free.cells]
    by_zone = 0 if request.modes & MANY_NODES else nodes.label(ZONE).codes
    sites = np.where(free.largest >= request.size, -1 - by_zone, by_volumes)
    domains = np.zeros(nodes.size, np.int64)
    domains[nodes.present] = np.unique(sites[nodes.present], return_inverse=True)[1] + 1
    return domains
