"""Which topology domain a gang's victims should come from.

The cheapest node can lie in the dearest rack, so whole domains are compared. This is an estimate from sums over all
evictable pods: the lowest tier of victim that must go for the members to fit, and then the work that would be lost.
A tier is the start of a `Cost`, up to the priorities.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from gangline.engine.cluster.request import PodSet, count_of
from gangline.engine.placement.domains import Domains, domains_of, paths_of
from gangline.engine.plugins.topology import tag_of
from gangline.engine.preemption.cost_bounds import CostBounds
from gangline.engine.preemption.victim_set import VictimSet
from gangline.engine.tables.arrays import Ints, Mask, room_where
from gangline.engine.tables.capacity import free_after
from gangline.model.topologies import TopologyConstraint

_MAX_TIERS = 16
_NODES_TO_COMPARE = 256  # about so many are priced in search of the cheapest domain of one level


class DomainCosts:
    """The estimates of what each domain would cost one gang."""

    def __init__(self, victims: VictimSet, bounds: CostBounds) -> None:
        self._victims, self._view, self._entries = victims, victims.context.cluster.later, bounds.entries
        self._rows, self._work = self._entries.row, bounds.work
        self._parts = 1 / self._entries.columns.spread_over
        combined = np.zeros(len(self._entries), np.int64)
        for values in bounds.tiers[:-1]:
            if len(values) and values.min() != values.max():
                distinct, codes = np.unique(values, return_inverse=True)
                combined = combined * len(distinct) + codes
        tiers, self._tiers = np.unique(combined, return_inverse=True)
        self._thresholds = [-1, *reversed(range(len(tiers) - 1, -1, -1 - len(tiers) // _MAX_TIERS))]

    def worth_pricing(self, pod_sets: Sequence[PodSet], viable: dict[PodSet, Mask]) -> Iterator[dict[PodSet, Mask]]:
        """The viable nodes, confined in turn to each promising domain of the constraint that most members have."""
        members = Counter[TopologyConstraint]()
        for pod_set in pod_sets:
            members.update(dict.fromkeys(pod_set.shape.topology_constraints[:1], pod_set.count))
        (constraint, count), in_all = members.most_common(1)[0], count_of(pod_sets)
        if 2 * count <= in_all:  # segments, each of which chooses as its turn comes
            return
        wanted = {pod_set: pod_set.count for pod_set in pod_sets if constraint in pod_set.shape.topology_constraints}
        placed = self._view.tagged([tag_of(constraint)])
        for path in paths_of(self._view.nodes, constraint):
            domains, effort = domains_of(self._view.nodes, path), 0
            near = domains.reached_by(placed) if placed.any() else np.ones(domains.size, bool)
            for number, domain in enumerate(filter(near.__getitem__, self._cheapest(domains, wanted, viable))):
                if number > 1 and effort > _NODES_TO_COMPARE:
                    break
                inside = domains.of == domain
                effort += int(inside.sum()) + in_all
                yield viable | {pod_set: viable[pod_set] & inside for pod_set in wanted}
        if not constraint.required:
            yield viable

    def nodes_for(self, pod_set: PodSet, left: Mapping[PodSet, int], viable: dict[PodSet, Mask]) -> Mask:
        """Where a set's next member may go. The first under a constraint picks the domain for all."""
        nodes = viable[pod_set]
        if not left[pod_set]:
            return nodes
        for constraint in (each for each in pod_set.shape.topology_constraints if each.required):
            domains, placed = (
                domains_of(self._view.nodes, (constraint.required,)),
                self._view.tagged([tag_of(constraint)]),
            )
            if placed.any():
                nodes = nodes & domains.holding(placed)
                continue
            if np.count_nonzero(domains.reached_by(nodes)) == 1:
                continue
            wanted = {each: n for each, n in left.items() if n and constraint in each.shape.topology_constraints}
            if cheapest := self._cheapest(domains, wanted, viable | {pod_set: nodes}):
                nodes = nodes & (domains.of == cheapest[0])
        return nodes

    def _cheapest(self, domains: Domains, wanted: Mapping[PodSet, int], viable: Mapping[PodSet, Mask]) -> list[int]:
        """The domains that could be made to take so many of each set, the most promising first."""
        stays = np.any([viable[pod_set] for pod_set in wanted], axis=0)[self._rows]
        if taken := self._victims.victims:
            stays &= np.array([victim not in taken for victim in self._entries.victims()], bool)
        main, needed = max(wanted.items(), key=lambda pair: pair[1])
        idle = domains.total(self._room(main, viable[main], stays & False))
        lacking = np.maximum(needed - idle, 0)
        steps, work = np.full(domains.size, np.inf), np.zeros(domains.size)
        for step, tier in enumerate(self._thresholds):
            goes = stays & (self._tiers <= tier)
            rooms = {pod_set: domains.total(self._room(pod_set, viable[pod_set], goes)) for pod_set in wanted}
            is_new = np.all([rooms[pod_set] >= count for pod_set, count in wanted.items()], axis=0) & (steps == np.inf)
            # Only a part of them need go, but a gang that is touched is lost whole.
            theirs, work_of = domains.of[self._rows[goes]], self._work[goes]
            in_all = np.bincount(theirs, np.floor(work_of * self._parts[goes]), domains.size)
            least = np.full(domains.size, np.inf)
            np.minimum.at(least, theirs, work_of)
            lost = np.maximum(in_all * lacking / np.maximum(rooms[main] - idle, 1), np.where(lacking, least, 0))
            steps[is_new], work[is_new] = step, lost[is_new]
        fitting = np.flatnonzero(steps < np.inf)
        order = np.lexsort((idle[fitting], lacking[fitting], work[fitting], steps[fitting]))
        best_first: list[int] = fitting[order].tolist()
        return best_first

    def _room(self, pod_set: PodSet, viable: Mask, goes: Mask) -> Ints:
        room = room_where(viable, pod_set.count)
        for resource, amount in pod_set.shape.requests:
            freed = self._entries.by_node(self._entries.requested(resource) * goes)
            room = np.minimum(room, free_after(self._view, resource, freed) // amount)
        return room
