"""The first time at which a gang would fit, and the room that it would have then."""

from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass

import numpy as np

from gangline.engine.cluster.request import GangRequest, PodSet
from gangline.engine.cluster.state import ClusterState
from gangline.engine.cluster.transaction import AssignmentKind, Transaction
from gangline.engine.placement.bounds import cannot_fit
from gangline.engine.placement.pod_sets import Hints, NodeChoices
from gangline.engine.placement.progress import Budget
from gangline.engine.placement.ranking import Placer
from gangline.engine.placement.search import Search, SearchResult
from gangline.engine.plugins import packing
from gangline.engine.reservation.expected_ends import ExpectedEnds
from gangline.engine.tables.arrays import Floats, Ints, Mask
from gangline.engine.tables.view import Footprint, View

# This is asked in every pass, so a search gets few steps.
_STEPS = 100
_STRIDE_FACTOR = 4


@dataclass(slots=True)
class EarliestStart:
    """When a gang would fit, and where."""

    time: float
    is_known: bool  # it needs no guess
    gone: Mask  # for each slot of `RunningPods`, whether that pod will have ended
    nodes: Mask
    withheld: dict[str, Ints]  # as in `ReservedCapacity`
    members: View


class StartSearch:
    """Looks for one gang's earliest start, among the times at which pods are expected to end."""

    def __init__(self, cluster: ClusterState, ends: ExpectedEnds, request: GangRequest) -> None:
        self._cluster, self._ends, self._pod_sets, self._minimum = cluster, ends, request.pod_sets, request.missing

    def run(self, distrusts_guesses: bool) -> EarliestStart | None:
        ends = self._ends
        times = np.unique(ends.times[ends.times < np.inf])
        index, stride = self._first_within_bounds(times), 1
        while index < len(times):  # the bounds are nearly always exact
            time = float(times[index])
            gone = ends.times <= time
            known = gone & ends.is_known
            if (known == gone).all():
                start = self._start_at(time, gone, True)
            else:
                start = self._start_at(time, known, True) if self._could_fit_without(known) else None
                start = start or self._start_at(time, gone, False)
            if start:
                return self._on_the_emptiest_nodes(start) if distrusts_guesses and not start.is_known else start
            index, stride = (min(index + stride, len(times) - 1) if index < len(times) - 1 else len(times)), stride * 2
        return None

    def _first_within_bounds(self, times: Floats) -> int:
        """The index of the first time that the bounds allow.

        It is sought from the near end: on a large cluster few of the pods need to go, and those are quick to sum.
        """

        def could_fit_at(time: float) -> bool:
            return self._could_fit_without(self._ends.times <= time)

        low, high = 0, 0
        while high < len(times) and not could_fit_at(times[high]):
            low, high = high + 1, high * _STRIDE_FACTOR + 1
        return bisect_left(times, True, low, min(high, len(times)), key=could_fit_at)

    def _could_fit_without(self, gone: Mask) -> bool:
        with self._ends.forecast(gone) as view:
            return not cannot_fit(view, self._pod_sets, self._minimum)

    def _start_at(self, time: float, gone: Mask, is_known: bool) -> EarliestStart | None:
        """Places the gang in the room that frees, as far as that goes, so that what is idle now can still be used."""
        later = self._cluster.later
        with self._ends.forecast(gone) as view:
            freed = {pod_set: _room(view, pod_set) - _room(later, pod_set) for pod_set in self._pod_sets}
            choices = self._search(view, packing.free_gpus(later), freed)
            return self._start(time, is_known, gone, choices, view) if choices else None

    def _on_the_emptiest_nodes(self, soonest: EarliestStart) -> EarliestStart:
        """The same start on the nodes nearest to empty. Guesses favour young work, and would give those up."""
        later, gone = self._cluster.later, self._ends.times < np.inf
        in_use = packing.installed_gpus(later.nodes) - packing.free_gpus(later)
        with self._ends.forecast(gone) as view:
            choices = self._search(view, in_use, {pod_set: _room(later, pod_set) for pod_set in self._pod_sets})
        emptiest = self._start(soonest.time, False, soonest.gone, choices, later) if choices else soonest
        return soonest if (emptiest.nodes == soonest.nodes).all() else emptiest

    def _search(self, view: View, cost: Ints, hints: Hints) -> NodeChoices:
        transaction = Transaction(self._cluster, view)
        with transaction.savepoint():
            placer = Placer(transaction, AssignmentKind.NOMINATE, packing.CONTENTION.holding(cost))
            search = Search(placer, self._pod_sets, self._minimum, Budget(_STEPS))
            return search.choices() if search.run(hints) is SearchResult.PLACED else []

    def _start(self, time: float, is_known: bool, gone: Mask, choices: NodeChoices, then: View) -> EarliestStart:
        later = self._cluster.later
        nodes, members = np.zeros(later.nodes.size, bool), View(later.nodes, self._cluster.settings.batching)
        withheld: dict[str, Ints] = {}
        for pod_set, rows in choices:
            nodes[rows] = True
            members.add(Footprint((), pod_set.shape.footprint.tags), Counter(rows))
            for resource, amount in pod_set.shape.requests:
                before = withheld.get(resource, later.free(resource) - then.free(resource))
                withheld[resource] = before + amount * np.bincount(rows, minlength=len(nodes))
        return EarliestStart(time, is_known, gone, nodes, withheld, members)


def _room(view: View, pod_set: PodSet) -> Ints:
    return pod_set.shape.resources.room(view)
