"""Which domain a bond's victims should come from.

The cheapest node can lie in the dearest rack, so whole domains are compared. This is an estimate from sums over all
who may be asked: the lowest priority that must go for the pods to fit, and then the work that would be lost.
"""

from collections.abc import Mapping

import numpy as np

from gangline.engine.eviction.toll import Toll
from gangline.engine.eviction.victims import Victim
from gangline.engine.placement.domains import Domains
from gangline.engine.placement.groups import Group
from gangline.engine.state.arrays import Floats, Ints, Mask

_MAX_PRIORITIES = 16


class Districts:
    def __init__(self, toll: Toll, askable: list[Victim]) -> None:
        self._toll, self._view = toll, toll.victims.draft.ledger.later
        # A pod that could go as a spare counts as one.
        by_pod = {s.pod.key: (s, v) for v in sorted(askable, key=lambda v: v.harm, reverse=True) for s in v.seats}
        self._keys = sorted(by_pod)
        self._seats = [by_pod[key][0] for key in self._keys]
        self._rows = np.array([seat.row for seat in self._seats], np.int64)
        self._amounts: dict[str, Floats] = {}
        harms = [by_pod[key][1].harm for key in self._keys]
        self._priorities = np.array([harm.priority for harm in harms], float)
        self._work = np.array([harm.work_lost for harm in harms], float)
        self._shares = np.array([1 / max(harm.pods, 1) for harm in harms])

    def cheapest(self, domains: Domains, wanted: Mapping[Group, int], viable: Mapping[Group, Mask]) -> list[int]:
        """The domains that could be made to take so many of each group, the most promising first."""
        stays = ~np.fromiter(map(self._toll.gone.__contains__, self._keys), bool, len(self._keys))
        main, needed = max(wanted.items(), key=lambda pair: pair[1])
        idle = domains.total(self._room(main, viable[main], stays & False))
        lacking = np.maximum(needed - idle, 0)
        steps, work = np.full(domains.size, np.inf), np.zeros(domains.size)
        for step, priority in enumerate([np.nan, *self._thresholds()]):
            goes = stays & (self._priorities <= priority)
            rooms = {group: domains.total(self._room(group, viable[group], goes)) for group in wanted}
            is_new = np.all([rooms[group] >= count for group, count in wanted.items()], axis=0) & (steps == np.inf)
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

    def _thresholds(self) -> list[float]:
        priorities: list[float] = np.unique(self._priorities).tolist()
        return priorities[::-1][:: -(-len(priorities) // _MAX_PRIORITIES) or 1][::-1]

    def _room(self, group: Group, viable: Mask, goes: Mask) -> Ints:
        room = np.where(viable, float(len(group.members)), 0)
        for resource, amount in group.shape.requests:
            if resource not in self._amounts:
                self._amounts[resource] = np.array([s.shape.amounts.get(resource, 0) for s in self._seats], float)
            freed = np.bincount(self._rows[goes], self._amounts[resource][goes], len(room))
            room = np.minimum(room, (self._view.free(resource) + freed) // amount)
        return room.astype(np.int64)
