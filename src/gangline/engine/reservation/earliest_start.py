"""The first moment at which a gang would fit, and the room that it would have then."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gangline.engine.cluster.state import ClusterState
from gangline.engine.cluster.transaction import AssignmentKind, Transaction
from gangline.engine.pending.proofs import cannot_fit
from gangline.engine.placement.pod_sets import PodSet, Spots
from gangline.engine.placement.progress import Budget
from gangline.engine.placement.ranking import Placer
from gangline.engine.placement.search import Outcome, Search
from gangline.engine.plugins import packing
from gangline.engine.reservation.expected_ends import Departures
from gangline.engine.tables.arrays import Floats, Ints, Mask
from gangline.engine.tables.view import Footprint, View
from gangline.model.gangs import Minimum

# This is asked in every pass, so a search gets few steps.
_STEPS = 100
_GALLOP = 4


@dataclass(slots=True)
class Opening:
    start: float
    is_known: bool  # it needs no guess
    gone: Mask  # the departures by then
    nodes: Mask
    withheld: dict[str, Ints]
    members: View


class Openings:
    def __init__(
        self, cluster: ClusterState, departures: Departures, pod_sets: Sequence[PodSet], minimum: Minimum
    ) -> None:
        self._cluster, self._departures, self._pod_sets, self._minimum = cluster, departures, pod_sets, minimum

    def first(self, distrusts_guesses: bool) -> Opening | None:
        departures = self._departures
        times = np.unique(departures.times[departures.times < np.inf])
        index, stride = self._first_within_bounds(times), 1
        while index < len(times):  # the bounds are nearly always exact
            start = float(times[index])
            gone = departures.times <= start
            known = gone & departures.is_known
            if (known == gone).all():
                opening = self._seat(start, gone, True)
            else:
                opening = self._seat(start, known, True) if self._could_fit_without(known) else None
                opening = opening or self._seat(start, gone, False)
            if opening:
                return self._the_emptiest(opening) if distrusts_guesses and not opening.is_known else opening
            index, stride = (min(index + stride, len(times) - 1) if index < len(times) - 1 else len(times)), stride * 2
        return None

    def _first_within_bounds(self, times: Floats) -> int:
        """It is sought from the near end: on a large cluster few of the pods need to go, and those are quick to sum."""

        def could_fit_at(time: float) -> bool:
            return self._could_fit_without(self._departures.times <= time)

        low, high = 0, 0
        while high < len(times) and not could_fit_at(times[high]):
            low, high = high + 1, high * _GALLOP + 1
        return bisect_left(times, True, low, min(high, len(times)), key=could_fit_at)

    def _could_fit_without(self, gone: Mask) -> bool:
        with self._departures.forecast(gone) as view:
            return not cannot_fit(view, self._pod_sets, self._minimum)

    def _seat(self, start: float, gone: Mask, is_known: bool) -> Opening | None:
        """In the room that frees, as far as that goes: what is idle now can then be lent."""
        later = self._cluster.later
        with self._departures.forecast(gone) as view:
            freed = {pod_set: _room(view, pod_set) - _room(later, pod_set) for pod_set in self._pod_sets}
            spots = self._search(view, packing.free_gpus(later), freed)
            return self._opening(start, is_known, gone, spots, view) if spots else None

    def _the_emptiest(self, soonest: Opening) -> Opening:
        """Guesses favour young work, so they leave a node just before it has drained. This stays with it."""
        later, gone = self._cluster.later, self._departures.times < np.inf
        in_use = packing.installed_gpus(later.nodes) - packing.free_gpus(later)
        with self._departures.forecast(gone) as view:
            spots = self._search(view, in_use, {pod_set: _room(later, pod_set) for pod_set in self._pod_sets})
        return self._opening(soonest.start, False, soonest.gone, spots, later) if spots else soonest

    def _search(self, view: View, cost: Ints, hints: dict[PodSet, Ints]) -> Spots:
        transaction = Transaction(self._cluster.seen_through(view))
        with transaction.savepoint():
            placer = Placer(transaction, AssignmentKind.NOMINATE, packing.CONTENTION.holding(cost))
            search = Search(placer, self._pod_sets, self._minimum, Budget(_STEPS))
            return search.spots() if search.run(hints) is Outcome.PLACED else []

    def _opening(self, start: float, is_known: bool, gone: Mask, spots: Spots, then: View) -> Opening:
        later = self._cluster.later
        nodes, members = np.zeros(later.nodes.size, bool), View(later.nodes, batching=False)
        withheld: dict[str, Ints] = {}
        for pod_set, rows in spots:
            nodes[rows] = True
            members.add(Footprint((), pod_set.shape.footprint.tags), Counter(rows))
            for resource, amount in pod_set.shape.requests:
                before = withheld.get(resource, later.free(resource) - then.free(resource))
                withheld[resource] = before + amount * np.bincount(rows, minlength=len(nodes))
        return Opening(start, is_known, gone, nodes, withheld, members)


def _room(view: View, pod_set: PodSet) -> Ints:
    return pod_set.shape.resources.room(view)
