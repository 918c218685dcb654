"""Cheap proofs that a gang cannot start. Placing more pods can end none of those about room."""

from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from gangline.engine.cluster.shapes import Shape
from gangline.engine.placement.bounds import Want, targets_for, viable_nodes
from gangline.engine.placement.domains import domains_of
from gangline.engine.placement.fit import allowed_by, allowed_room, room_under
from gangline.engine.placement.pod_sets import PodSet, all_of
from gangline.engine.plugins.interface import NodeFilter
from gangline.engine.tables.arrays import Ints
from gangline.engine.tables.nodes import NodeTable
from gangline.engine.tables.view import View
from gangline.model.gangs import Minimum
from gangline.model.reasons import CauseKind
from gangline.model.resources import Requests


def cannot_fit(view: View, pod_sets: Sequence[PodSet], minimum: Minimum) -> bool:
    wants = {pod_set: _want(view, pod_set) for pod_set in pod_sets}
    room = {pod_set: int(room_under(want.results, want.allowed).sum()) for pod_set, want in wants.items()}
    if sum(min(room[pod_set], len(pod_set.members)) for pod_set in pod_sets) < minimum.total:
        return True
    if len(pod_sets) == 1 and (minimum.total == 1 or not pod_sets[0].shape.footprint.tags):
        return False  # that sum was exact
    return viable_nodes(view, list(wants.values()), targets_for(wants, minimum.total, minimum.roles)) is None


@dataclass(frozen=True)
class Shortage:
    """Too few nodes have the resources, whatever other rules say. Gangs of many shapes share one."""

    asks: tuple[tuple[tuple[NodeFilter, ...], Requests, int], ...]  # where, the least that each asks, and how many
    needed: int
    key: str  # all must share a domain of this, unless it is empty
    counts_borrowed: bool = False  # as free

    @classmethod
    def of(cls, pod_sets: Sequence[PodSet], needed: int) -> Self:
        alike: dict[tuple[NodeFilter, ...], list[PodSet]] = {}
        for pod_set in pod_sets:
            alike.setdefault(pod_set.shape.node_filters, []).append(pod_set)
        asks = tuple((where, _least_of(theirs), all_of(theirs).total) for where, theirs in alike.items())
        shared = (
            constraint.required
            for constraint in pod_sets[0].shape.topology_constraints
            if all(constraint in g.shape.topology_constraints for g in pod_sets)
        )
        return cls(asks, needed, next(filter(None, shared), ""))

    def despite_borrowers(self, resources: Container[str]) -> "Shortage":
        asks = tuple((where, tuple(r for r in least if r[0] in resources), count) for where, least, count in self.asks)
        return Shortage(asks, self.needed, self.key, counts_borrowed=True)

    def holds(self, nodes: NodeTable, free: Callable[[str], Ints]) -> bool:
        domains = domains_of(nodes, (self.key,)) if self.key else None
        places = np.zeros(domains.size if domains else 1, np.int64)
        for where, least, count in self.asks:
            room = allowed_by(nodes, where)
            for resource, amount in least:
                room = np.minimum(room, free(resource) // amount)
            places += np.minimum(domains.total(room) if domains else room.sum(), count)
        return int(places.max()) < self.needed

    def could_use(self, nodes: NodeTable, freed: Ints) -> bool:
        return any(allowed_by(nodes, where)[freed].any() for where, _, _ in self.asks)


@dataclass(frozen=True)
class Misfit:
    """The bounds refuse these very shapes."""

    outline: Hashable
    minimum: Minimum
    pod_sets: Sequence[PodSet] = field(compare=False)
    is_for_good: bool = False  # even with all our pods gone

    def could_use(self, nodes: NodeTable, freed: Ints) -> bool:
        return could_use(nodes, (pod_set.shape for pod_set in self.pod_sets), freed)


Proof = Shortage | Misfit


def could_use(nodes: NodeTable, shapes: Iterable[Shape], freed: Ints) -> bool:
    """Whether it could matter to such pods that others have left these rows."""
    return bool(len(freed)) and any(
        shape.footprint.tags or shape.topology_keys or np.any(allowed_room(nodes, shape)[freed]) for shape in shapes
    )


def _least_of(pod_sets: Sequence[PodSet]) -> Requests:
    least = ((r, min(pod_set.shape.amounts.get(r, 0) for pod_set in pod_sets)) for r, _ in pod_sets[0].shape.requests)
    return tuple(request for request in least if request[1])


def _want(view: View, pod_set: PodSet) -> Want:
    limits = [limit for rule in pod_set.shape.pod_filters for limit in rule.results(view)]
    lasting = [
        x
        for x in limits
        if x.cause.kind is CauseKind.TOPOLOGY or (x.eased_by is None and x.joins is None and not x.first_pod_only)
    ]
    return Want(pod_set.shape, len(pod_set.members), allowed_room(view.nodes, pod_set.shape), lasting)
