"""Which topology domain a gang's victims should come from.

The cheapest node can lie in the dearest rack, so whole domains are compared. This is an estimate from sums over all
evictable pods: the lowest tier of victim that must go for the members to fit, and then the work that would be lost.
A tier is the start of a cost: whether the victim breaks a disruption budget, spares a borrower, and its priority.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from gangline.engine.cluster.request import PodSet, count_of
from gangline.engine.context.victim import Victim
from gangline.engine.placement.domains import Domains, domains_of, paths_of
from gangline.engine.plugins.topology import tag_of
from gangline.engine.preemption.victim_set import Cost, VictimSet
from gangline.engine.tables.arrays import Floats, Ints, Mask
from gangline.model.topologies import TopologyConstraint

_MAX_TIERS = 16
_NODES_TO_COMPARE = 256  # about so many are priced in search of the cheapest domain of one level


class DomainCosts:
    """The evictable pods as columns, for estimating what each domain would cost one gang."""

    def __init__(self, victims: VictimSet, evictable: list[Victim]) -> None:
        self._victims, self._view = victims, victims.context.cluster.later
        # A pod that could go as an elastic one counts as one.
        dearest_first = sorted(evictable, key=lambda victim: victim.disruption, reverse=True)
        by_pod = {each.pod.key: (each, victim) for victim in dearest_first for each in victim.assignments}
        self._indexes = {key: index for index, key in enumerate(sorted(by_pod))}
        self._pods = [by_pod[key][0] for key in self._indexes]
        theirs = [by_pod[key][1] for key in self._indexes]
        self._rows = np.array([each.row for each in self._pods], np.int64)
        self._requests: dict[str, Floats] = {}
        tiers = {victim: _tier(victims.cost_of(victim)) for victim in evictable}
        numbers = {tier: number for number, tier in enumerate(sorted(set(tiers.values())))}
        self._tiers = np.array([numbers[tiers[victim]] for victim in theirs], np.int64)
        self._thresholds = [-1, *reversed(range(len(numbers) - 1, -1, -1 - len(numbers) // _MAX_TIERS))]
        self._work = np.array([victim.disruption.work_lost for victim in theirs], float)
        self._parts = np.array([1 / max(victim.disruption.pods, 1) for victim in theirs])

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
            wanted = {each: n for each, n in left.items() if n and constraint in each.shape.topology_constraints}
            if cheapest := self._cheapest(domains, wanted, viable | {pod_set: nodes}):
                nodes = nodes & (domains.of == cheapest[0])
        return nodes

    def _cheapest(self, domains: Domains, wanted: Mapping[PodSet, int], viable: Mapping[PodSet, Mask]) -> list[int]:
        """The domains that could be made to take so many of each set, the most promising first."""
        stays = np.ones(len(self._indexes), bool)
        stays[[self._indexes[key] for key in self._victims.gone if key in self._indexes]] = False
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
            in_all = np.bincount(theirs, work_of * self._parts[goes], domains.size)
            least = np.full(domains.size, np.inf)
            np.minimum.at(least, theirs, work_of)
            lost = np.maximum(in_all * lacking / np.maximum(rooms[main] - idle, 1), np.where(lacking, least, 0))
            steps[is_new], work[is_new] = step, lost[is_new]
        fitting = np.flatnonzero(steps < np.inf)
        order = np.lexsort((idle[fitting], lacking[fitting], work[fitting], steps[fitting]))
        best_first: list[int] = fitting[order].tolist()
        return best_first

    def _room(self, pod_set: PodSet, viable: Mask, goes: Mask) -> Ints:
        room = np.where(viable, float(pod_set.count), 0)
        for resource, amount in pod_set.shape.requests:
            if resource not in self._requests:
                self._requests[resource] = np.array([each.shape.amounts.get(resource, 0) for each in self._pods], float)
            freed = np.bincount(self._rows[goes], self._requests[resource][goes], len(room))
            room = np.minimum(room, (self._view.free(resource) + freed) // amount)
        return room.astype(np.int64)


def _tier(cost: Cost) -> tuple[bool, bool, float]:
    return cost.beyond_budgets > 0, cost.spares_a_borrower, cost.disruption.priority
