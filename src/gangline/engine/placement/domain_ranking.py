"""Where the pods of one topology constraint could go, best first.

The narrowest level that fits wins. Among its domains, in order: the pods' own preferences; no GPU nodes for pods
without GPUs; room for the elastic pods too; the fewest narrower domains; the least room; the fewest free GPUs; the
name.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from gangline.engine.cluster.request import PodSet
from gangline.engine.cluster.shapes import Shape
from gangline.engine.placement.bounds import potential_room
from gangline.engine.placement.domains import best_places, domains_of, paths_of
from gangline.engine.placement.fit import allowed_room, filter_results, points_on_nodes
from gangline.engine.placement.progress import Progress
from gangline.engine.plugins import packing
from gangline.engine.plugins.topology import tag_of
from gangline.engine.tables.arrays import Ints, Mask, sum_by
from gangline.model.reasons import CauseKind
from gangline.model.topologies import TopologyConstraint

# Ever wider sets of nodes. Each is used only as far as those before it do not suffice.
NestedNodes = list[Mask]

# A domain can look fitting and not be, so a level gives only so many before the next has its turn.
_MAX_OF_A_PREFERRED_LEVEL = 3


@dataclass(slots=True)
class _LikeMembers:
    """Members that only their narrower topology constraints tell apart."""

    shape: Shape
    room: Ints
    needed: int = 0
    members: int = 0  # with the elastic pods
    segments: Counter[tuple[str, int]] = field(
        default_factory=Counter
    )  # how many sets need one domain of a key, by size


class DomainRanking:
    """Orders the domains for the members that count one topology constraint."""

    def __init__(
        self, progress: Progress, counts: Mapping[PodSet, int], constraint: TopologyConstraint, level: int
    ) -> None:
        self._transaction, self._constraint = progress.transaction, constraint
        self._view, self._nodes = self._transaction.later, self._transaction.nodes
        kinds: dict[Hashable, _LikeMembers] = {}
        for pod_set, count in counts.items():
            shape = pod_set.shape
            if shape.without_topology not in kinds:
                kinds[shape.without_topology] = _LikeMembers(shape, _room_for(progress, shape))
            alike = kinds[shape.without_topology]
            alike.needed, alike.members = alike.needed + count, alike.members + progress.left[pod_set]
            for narrower in shape.topology_constraints[level + 1 :][-1:]:
                if narrower.required and count and tag_of(narrower) not in self._view.tags:
                    alike.segments[narrower.required, count] += 1
        self._kinds = [alike for alike in kinds.values() if alike.needed]
        self._main = max(self._kinds, key=lambda alike: (alike.shape.gpus * alike.needed, alike.needed))
        self._paths = paths_of(self._nodes, constraint)
        self._levels = [domains_of(self._nodes, path) for path in self._paths]

    def among(self, nodes: Mask) -> Iterator[NestedNodes]:
        """The places to try within these nodes, best first."""
        placed = self._view.tagged([tag_of(self._constraint)])
        if placed.any():
            yield self._around(nodes, placed, len(self._levels))
            return
        for index, level in enumerate(self._levels):
            is_required = bool(self._constraint.required) and index == len(self._levels) - 1
            for domain in self._fitting(nodes, index)[: None if is_required else _MAX_OF_A_PREFERRED_LEVEL]:
                yield self._around(nodes & (level.of == domain), placed, index)
        if not self._constraint.required:
            yield self._around(nodes, placed, len(self._levels))

    def _around(self, nodes: Mask, placed: Mask, levels: int) -> NestedNodes:
        """The fewest domains of each of the narrowest so many levels, beginning with those that are in use."""
        nested = [nodes]
        for index in reversed(range(levels)):
            nested.insert(
                0, nested[0] & self._levels[index].fewest(self._usable(nested[0], index), self._main.needed, placed)
            )
        return [*(nodes & level.holding(placed) for level in self._levels[:1]), *nested] if placed.any() else nested

    def _usable(self, nodes: Mask, index: int) -> Ints:
        """The main members' room, less what is left over in domains that only whole segments can use."""
        room = self._main.room * nodes
        for (key, size), _ in self._main.segments.most_common(1):
            narrow = domains_of(self._nodes, (*self._paths[index], key))
            totals = narrow.total(room)
            return best_places(narrow.of, narrow.size, room, room, totals - totals % size)
        return room

    def _fitting(self, nodes: Mask, index: int) -> list[int]:
        level, main = self._levels[index], self._main
        fits = self._fits(nodes, index)
        if not fits.any():
            return []
        room = main.room * nodes
        totals, free_gpus = level.total(room), level.total(packing.free_gpus(self._view))
        order = [free_gpus, totals, self._narrower_used(room, index), -np.minimum(totals, main.members)]
        if not main.shape.gpus:
            order.append(-np.minimum(level.total(room * (packing.installed_gpus(self._nodes) == 0)), main.needed))
        if (points := points_on_nodes(self._transaction, self._main.shape)) is not None:
            places = best_places(level.of, level.size, room, points, main.needed)
            order.append(-np.bincount(level.of, places * points.astype(float), level.size))
        domains = np.flatnonzero(fits)
        best_first: list[int] = domains[np.lexsort([key[domains] for key in order])].tolist()
        return best_first

    def _fits(self, nodes: Mask, index: int) -> Mask:
        level = self._levels[index]
        fits = np.ones(level.size, bool)
        asked: Counter[str] = Counter()
        for alike in self._kinds:
            fits &= level.total(alike.room * nodes) >= alike.needed
            asked.update({resource: amount * alike.needed for resource, amount in alike.shape.requests})
            for (key, size), segments in alike.segments.items():
                narrow = domains_of(self._nodes, (*self._paths[index], key))
                fits &= sum_by(narrow.within(level), narrow.total(alike.room * nodes) // size, level.size) >= segments
        if len(self._kinds) > 1:
            for resource, amount in asked.items():
                fits &= np.bincount(level.of, self._view.free(resource) * nodes, level.size) >= float(amount)
        return fits

    def _narrower_used(self, room: Ints, index: int) -> Ints:
        level = self._levels[index]
        if not index:
            return np.zeros(level.size, np.int64)
        parents, totals = self._levels[0].within(level), self._levels[0].total(room)
        return sum_by(parents, best_places(parents, level.size, totals, totals, self._main.needed) > 0, level.size)


def _room_for(progress: Progress, shape: Shape) -> Ints:
    """A shape's room, leaving aside its topology constraints and the affinity that a fellow member may yet satisfy."""
    placer = progress.placer
    results = [
        result
        for result in filter_results(placer.transaction, shape, placer.kind)
        if result.cause.kind is not CauseKind.TOPOLOGY and (not result.can_be_eased or len(progress.left) == 1)
    ]
    return potential_room(allowed_room(placer.transaction.nodes, shape), results)
