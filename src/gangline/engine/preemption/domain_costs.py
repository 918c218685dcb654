"""Which domain a bond's victims should come from.

The cheapest node can lie in the dearest rack, so whole domains are compared. This is an estimate from sums over all
who may be asked: the lowest grade of victim that must go for the pods to fit, and then the work that would be lost.
A grade is the start of a price: whether the victim breaks a disruption budget, is preempted, and its priority.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from gangline.engine.placement.domains import Domains, domains_of, paths_of
from gangline.engine.placement.pod_sets import PodSet, all_of
from gangline.engine.plugins.topology import tag_of
from gangline.engine.preemption.candidates import Victim
from gangline.engine.preemption.victim_set import Toll
from gangline.engine.tables.arrays import Floats, Ints, Mask
from gangline.model.topologies import TopologyConstraint

_MAX_GRADES = 16
_NODES_TO_COMPARE = 256  # about so many are priced in search of the cheapest domain of one level


class Districts:
    def __init__(self, toll: Toll, askable: list[Victim]) -> None:
        self._toll, self._view = toll, toll.victims.draft.cluster.later
        # A pod that could go as a spare counts as one.
        by_pod = {s.pod.key: (s, v) for v in sorted(askable, key=lambda v: v.harm, reverse=True) for s in v.seats}
        self._keys = {key: index for index, key in enumerate(sorted(by_pod))}
        self._seats = [by_pod[key][0] for key in self._keys]
        self._rows = np.array([seat.row for seat in self._seats], np.int64)
        self._amounts: dict[str, Floats] = {}
        harms = [by_pod[key][1].harm for key in self._keys]
        grades = {victim: _grade(toll, victim) for victim in askable}
        numbers = {grade: number for number, grade in enumerate(sorted(set(grades.values())))}
        self._grades = np.array([numbers[grades[by_pod[key][1]]] for key in self._keys], np.int64)
        self._thresholds = [-1, *reversed(range(len(numbers) - 1, -1, -1 - len(numbers) // _MAX_GRADES))]
        self._work = np.array([harm.work_lost for harm in harms], float)
        self._shares = np.array([1 / max(harm.pods, 1) for harm in harms])

    def confinements(self, pod_sets: Sequence[PodSet], viable: dict[PodSet, Mask]) -> Iterator[dict[PodSet, Mask]]:
        """The sets of nodes that are worth pricing, for the bond that most members have. The narrowest come first."""
        members = Counter[TopologyConstraint]()
        for pod_set in pod_sets:
            members.update(dict.fromkeys(pod_set.shape.topology_constraints[:1], len(pod_set.members)))
        (constraint, count), in_all = members.most_common(1)[0], all_of(pod_sets).total
        if 2 * count <= in_all:  # segments, each of which chooses as its turn comes
            return
        wanted = {
            pod_set: len(pod_set.members) for pod_set in pod_sets if constraint in pod_set.shape.topology_constraints
        }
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
        """Where its next member may go. The first of a bond picks the domain for all, inside any wider bond's."""
        nodes = viable[pod_set]
        for constraint in pod_set.shape.topology_constraints if left[pod_set] else ():
            if not constraint.required:
                continue
            domains, placed = (
                domains_of(self._view.nodes, (constraint.required,)),
                self._view.tagged([tag_of(constraint)]),
            )
            if placed.any():
                nodes = nodes & domains.holding(placed)
                continue
            wanted = {
                other: count
                for other, count in left.items()
                if count and constraint in other.shape.topology_constraints
            }
            if cheapest := self._cheapest(domains, wanted, viable | {pod_set: nodes}):
                nodes = nodes & (domains.of == cheapest[0])
        return nodes

    def _cheapest(self, domains: Domains, wanted: Mapping[PodSet, int], viable: Mapping[PodSet, Mask]) -> list[int]:
        """The domains that could be made to take so many of each group, the most promising first."""
        stays = np.ones(len(self._keys), bool)
        stays[[self._keys[key] for key in self._toll.gone if key in self._keys]] = False
        main, needed = max(wanted.items(), key=lambda pair: pair[1])
        idle = domains.total(self._room(main, viable[main], stays & False))
        lacking = np.maximum(needed - idle, 0)
        steps, work = np.full(domains.size, np.inf), np.zeros(domains.size)
        for step, grade in enumerate(self._thresholds):
            goes = stays & (self._grades <= grade)
            rooms = {pod_set: domains.total(self._room(pod_set, viable[pod_set], goes)) for pod_set in wanted}
            is_new = np.all([rooms[pod_set] >= count for pod_set, count in wanted.items()], axis=0) & (steps == np.inf)
            # Only a part of them need go, but a gang that is touched is lost whole.
            theirs, work_of = domains.of[self._rows[goes]], self._work[goes]
            in_all, least = (
                np.bincount(theirs, work_of * self._shares[goes], domains.size),
                np.full(domains.size, np.inf),
            )
            np.minimum.at(least, theirs, work_of)
            part = np.maximum(in_all * lacking / np.maximum(rooms[main] - idle, 1), np.where(lacking, least, 0))
            steps[is_new], work[is_new] = step, part[is_new]
        fitting = np.flatnonzero(steps < np.inf)
        order: list[int] = fitting[
            np.lexsort((idle[fitting], lacking[fitting], work[fitting], steps[fitting]))
        ].tolist()
        return order

    def _room(self, pod_set: PodSet, viable: Mask, goes: Mask) -> Ints:
        room = np.where(viable, float(len(pod_set.members)), 0)
        for resource, amount in pod_set.shape.requests:
            if resource not in self._amounts:
                self._amounts[resource] = np.array([s.shape.amounts.get(resource, 0) for s in self._seats], float)
            freed = np.bincount(self._rows[goes], self._amounts[resource][goes], len(room))
            room = np.minimum(room, (self._view.free(resource) + freed) // amount)
        return room.astype(np.int64)


def _grade(toll: Toll, victim: Victim) -> tuple[bool, bool, float]:
    beyond, preempts, harm, *_ = toll.rank(victim)
    return beyond > 0, preempts, harm.priority
