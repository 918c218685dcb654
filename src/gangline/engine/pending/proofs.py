"""Cheap proofs that a gang does not fit. Placing more pods can end none of them."""

from collections.abc import Callable, Container, Iterable, Sequence
from functools import cache
from typing import Self

import numpy as np
from msgspec import Struct

from gangline.engine.cluster.request import PodSet, count_of
from gangline.engine.cluster.shapes import Shape
from gangline.engine.placement.domains import domains_of, required_of_all
from gangline.engine.placement.fit import allowed_by, allowed_nodes, count_room, room_for
from gangline.engine.plugins.interface import NodeFilter
from gangline.engine.plugins.resources import with_room
from gangline.engine.tables.arrays import Ints
from gangline.engine.tables.nodes import NodeTable
from gangline.engine.tables.view import View
from gangline.model.gangs import Minimum
from gangline.model.resources import Requests


class ResourceNoFit(Struct, frozen=True, cache_hash=True):
    """The claim that too few nodes have the resources, whatever other filters say. Gangs of many shapes share one."""

    members: tuple[tuple[tuple[NodeFilter, ...], Requests, int], ...]  # where, the least that each asks, and how many
    needed: int
    topology_key: str  # all must share a domain of this, unless it is empty
    counts_borrowed: bool = False  # as free

    @classmethod
    def of(cls, pod_sets: Sequence[PodSet], needed: int) -> Self:
        alike: dict[tuple[NodeFilter, ...], list[PodSet]] = {}
        for pod_set in pod_sets:
            alike.setdefault(pod_set.shape.node_filters, []).append(pod_set)
        members = tuple((where, _least_of(theirs), count_of(theirs)) for where, theirs in alike.items())
        return cls(members, needed, required_of_all(pod_sets))

    def despite_borrowers(self, resources: Container[str]) -> "ResourceNoFit":
        """The stronger claim that these resources would be lacking even with all borrowers gone."""
        members = tuple((where, tuple(r for r in least if r[0] in resources), n) for where, least, n in self.members)
        return ResourceNoFit(members, self.needed, self.topology_key, counts_borrowed=True)

    def holds(self, nodes: NodeTable, free: Callable[[str], Ints]) -> bool:
        if not self.topology_key:
            usable = [(x, with_room(x, free, allowed_nodes(nodes, where)), count) for where, x, count in self.members]
            return sum([count_room(least, free, theirs, count) for least, theirs, count in usable]) < self.needed
        domains = domains_of(nodes, (self.topology_key,))
        places = np.zeros(domains.size, np.int64)
        for where, least, count in self.members:
            places += np.minimum(domains.total(room_for(least, free, allowed_by(nodes, where))), count)
        return int(places.max()) < self.needed


class FilterNoFit(Struct, frozen=True, cache_hash=True):
    """The claim that the bounds in `placement` refuse these very pod sets."""

    pod_sets: tuple[PodSet, ...]
    minimum: Minimum
    is_for_good: bool = False  # even with all our pods gone


NoFit = ResourceNoFit | FilterNoFit


def is_for_good(proof: NoFit) -> bool:
    return isinstance(proof, FilterNoFit) and proof.is_for_good


def helped_by(later: View, freed: Ints, proofs: Iterable[NoFit]) -> set[NoFit]:
    """The proofs that may have ceased to hold, since pods have left these rows."""
    if not len(freed):
        return set()
    most_free = cache(lambda where, resource: later.free(resource)[rows_in(where)].max(initial=0))
    rows_in = cache(lambda where: freed[allowed_nodes(later.nodes, where)[freed]])

    def is_helped(proof: NoFit) -> bool:
        if isinstance(proof, FilterNoFit):
            return could_use(later.nodes, (pod_set.shape for pod_set in proof.pod_sets), freed)
        return any(
            len(rows_in(where)) and (proof.counts_borrowed or all(most_free(where, r) >= n for r, n in least))
            for where, least, _ in proof.members
        )

    return set(filter(is_helped, proofs))


def could_use(nodes: NodeTable, shapes: Iterable[Shape], freed: Ints) -> bool:
    """Whether it could matter to such pods that others have left these rows."""
    return bool(len(freed)) and any(
        shape.footprint.tags or shape.topology_keys or allowed_nodes(nodes, shape.node_filters)[freed].any()
        for shape in shapes
    )


def _least_of(pod_sets: Sequence[PodSet]) -> Requests:
    if len(pod_sets) == 1:
        return pod_sets[0].shape.requests
    least = ((r, min(pod_set.shape.amounts.get(r, 0) for pod_set in pod_sets)) for r, _ in pod_sets[0].shape.requests)
    return tuple(request for request in least if request[1])
