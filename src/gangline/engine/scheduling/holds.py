"""Room that is held for a gang with no nomination written, and for which nobody is evicted.

An autoscaler adds no node for a nominated pod. So nothing is written where a new node could well be quicker: while
`evictionDelay` runs, or behind a pod that has long to stop. Nor is it for booting nodes, which the pod does not fit
yet.
"""

from collections import Counter
from itertools import chain

import numpy as np

from gangline.engine.cluster.request import GangRequest, PodSet, charge_of, count_of
from gangline.engine.cluster.reserved import ReservedCapacity
from gangline.engine.cluster.slow_pods import LONG_TO_STOP
from gangline.engine.cluster.transaction import AssignmentKind
from gangline.engine.context.context import PassContext
from gangline.engine.context.gang_state import GangState
from gangline.engine.placement.once_booted import could_use_booting_nodes, gpus_offered, once_booted
from gangline.engine.placement.pod_sets import NodeChoices, selections_of
from gangline.engine.placement.progress import Budget
from gangline.engine.placement.ranking import Placer
from gangline.engine.placement.search import Search, SearchResult
from gangline.engine.placement.variants import variants_of
from gangline.engine.quota.limits import QuotaRequest
from gangline.engine.scheduling.dated_search import DatedSearch
from gangline.engine.scheduling.room import Allocation, NominatedRows
from gangline.model.gangs import Minimum
from gangline.model.pods import HELD, Pod
from gangline.model.reasons import Denial, DenialKind, Hold, HoldKind

_WAIT_FOR_BOOTING = 900.0
_MOST_TRIED = 16  # of the victims that booting nodes might spare, from the smallest

_Respected = tuple[ReservedCapacity, ...]


class HoldingSearch:
    """A `DatedSearch` that counts on booting nodes before it evicts, and says which room is only to be held."""

    def __init__(self, context: PassContext, search: DatedSearch) -> None:
        self._context, self._search = context, search

    def run(
        self, state: GangState, request: GangRequest, nominated: NominatedRows, respected: _Respected
    ) -> Allocation:
        transaction, gang = self._context.transaction, state.gang.id
        until = self._waits_for_booting_until(request) if self._context.cluster.booting.gpus else None
        booting = None if until is None else self._on_booting_nodes(request, respected, until)
        if until is None and not self._context.slow_pods.by_row:
            return self._noting_a_hold(state, self._search.run(gang, request, nominated, respected))
        with transaction.savepoint() as savepoint:
            found = self._search.run(gang, request, nominated, respected)
            if slow := self._slow_pods_counted_on(state, found):
                savepoint.roll_back()
                found = self._around_slow_pods(state, found, slow, request, respected)
            if until is not None and not booting and self._booting_nodes_spare_a_victim(state, found, respected):
                state.postponed = Denial(DenialKind.NODES_BOOT, until=until)
                self._context.wake_at(min(until, self._context.cluster.booting.until))
                return Allocation(SearchResult.REFUSED)
            if not booting or (found.result is SearchResult.PLACED and not _evicts(found) and not found.hold):
                savepoint.keep()
                return self._noting_a_hold(state, found)
        return self._noting_a_hold(state, self._take(booting))

    def must_judge(self, state: GangState) -> bool:
        """Whether room that is held for a lost member's replacement needs a search, to tell if it may be written."""
        return (
            bool(state.pause or self._context.slow_pods.by_row)
            and not _is_nominated(state)
            and any(
                each.pod.nominated_by == HELD and not each.planned
                for each in self._context.nominations_of(state.gang.id)
            )
        )

    def _noting_a_hold(self, state: GangState, found: Allocation) -> Allocation:
        context = self._context
        if found.kind is AssignmentKind.BIND or found.result is not SearchResult.PLACED:
            return found
        if not found.hold and state.minimum_is is AssignmentKind.NOMINATE:  # elastic pods are as their minimum is
            found.hold = next((each.hold for each in context.by_gang.get(state.gang.id, {}).values()), None)
        if not found.hold and state.pause and state.pause.kind is DenialKind.DELAYED and not _is_nominated(state):
            found.hold = Hold(HoldKind.DELAY, state.pause.until)
        if found.hold:
            context.wake_at(found.hold.until)
        return found

    def _take(self, found: Allocation) -> Allocation:
        """Puts the members of an allocation that has been rolled back in the later view again."""
        for pod_set, rows in found.choices:
            self._context.transaction.add(pod_set.shape, Counter(rows), AssignmentKind.NOMINATE)
        return found

    def _waits_for_booting_until(self, request: GangRequest) -> float | None:
        """None if it has waited long enough, or could use none of the booting nodes."""
        context, until = self._context, end_of_wait_for_booting(self._context, request.queue, request.waits_since)
        return until if context.now < until and could_use_booting_nodes(context.cluster, request.pod_sets) else None

    def _booting_nodes_spare_a_victim(self, state: GangState, found: Allocation, respected: _Respected) -> bool:
        """Whether one of the victims that a search has just taken out could stay, once the booting nodes are ready.

        A gang below its minimum does not wait for that, since it holds no room meanwhile and its repair clock runs.
        """
        context, transaction = self._context, self._context.transaction
        if not found.victims or (state.gang.running and state.minimum_is is None):
            return False
        working = [each for each in found.victims.victims if each.is_running and each.disruption.is_working]
        if not working or any(found.victims.request.limits_exceeded()):
            return False
        selection = tuple(pod_set.of_size(len(rows)) for pod_set, rows in found.choices)
        budget = Budget(context.settings.search_budget)
        with transaction.savepoint():
            for pod_set, rows in found.choices:
                transaction.remove(pod_set.shape, Counter(rows), AssignmentKind.NOMINATE)
            for victim in sorted(working, key=lambda each: (each.disruption.gpus, each.name))[:_MOST_TRIED]:
                with transaction.savepoint():
                    for each in victim.running():
                        transaction.add(each.shape, {each.row: 1}, AssignmentKind.RUN)
                    if self._uses_booting_nodes(self._search_once_booted(selection, respected, budget)):
                        return True
        return False

    def _uses_booting_nodes(self, choices: NodeChoices) -> bool:
        names, booting = self._context.nodes.names, self._context.cluster.booting.gpus
        return any(names[row] in booting for _, rows in choices for row in rows)

    def _on_booting_nodes(self, request: GangRequest, respected: _Respected, until: float) -> Allocation | None:
        """Where the members would fit with no eviction, once the booting nodes are ready. It changes nothing."""
        context = self._context
        budget = Budget(context.settings.search_budget)
        variants = variants_of(context.cluster, request, with_booting_nodes=True)
        for selection in chain.from_iterable(map(selections_of, variants)):
            choices = self._keeps_its_caps(request, selection) and self._search_once_booted(
                selection, respected, budget
            )
            if choices and self._uses_booting_nodes(choices):
                is_selection = count_of(selection) < count_of(request.pod_sets)
                hold = Hold(HoldKind.BOOTING, until)
                return Allocation(SearchResult.PLACED, AssignmentKind.NOMINATE, choices, is_selection, hold=hold)
        return None

    def _keeps_its_caps(self, request: GangRequest, selection: tuple[PodSet, ...]) -> bool:
        quota = self._context.quota
        return not (quota.is_shared and any(QuotaRequest(quota, request, charge_of(selection)).limits_exceeded()))

    def _search_once_booted(self, selection: tuple[PodSet, ...], respected: _Respected, budget: Budget) -> NodeChoices:
        context, transaction = self._context, self._context.transaction
        originals = {once_booted(context.cluster, each): each for each in selection}
        with gpus_offered(context.cluster), transaction.respecting(respected), transaction.savepoint():
            placer = Placer(transaction, AssignmentKind.NOMINATE, np.zeros(context.nodes.size, np.int64))
            search = Search(placer, list(originals), Minimum(count_of(selection)), budget)
            is_placed = search.run({}) is SearchResult.PLACED
            return [(originals[each], rows) for each, rows in search.choices()] if is_placed else []

    def _slow_pods_counted_on(self, state: GangState, found: Allocation) -> list[Pod]:
        """Those that must go before the members fit where a search has just put them.

        A nomination that is written already may stay as it is, since victims may have gone for it.
        """
        if found.kind is AssignmentKind.BIND or (_is_nominated(state) and not _evicts(found)):
            return []
        in_the_way_of = self._context.slow_pods.in_the_way_of
        return [pod for pod_set, rows in found.choices for pod in in_the_way_of(pod_set.shape, rows)]

    def _around_slow_pods(
        self, state: GangState, first: Allocation, slow: list[Pod], request: GangRequest, respected: _Respected
    ) -> Allocation:
        """Room that counts on no such pod, if there is some.

        Else the room first found is held, unless it has victims.
        """
        transaction, until = self._context.transaction, max(pod.deleted or 0 for pod in slow) - LONG_TO_STOP
        self._context.wake_at(until)
        with transaction.savepoint() as savepoint:
            found = self._search.run(state.gang.id, request, {}, (*respected, *self._context.slow_pods.room))
            is_placed = found.result is SearchResult.PLACED and not self._slow_pods_counted_on(state, found)
            if is_placed and (first.victims or not _evicts(found)):
                savepoint.keep()
                return found
        if first.victims:
            return Allocation(SearchResult.REFUSED)
        first.hold = Hold(HoldKind.SLOW_POD, until)
        return self._take(first)


def end_of_wait_for_booting(context: PassContext, queue: str, waits_since: float) -> float:
    """When a gang stops counting on booting nodes. The time runs from when it may claim its quota at any cost."""
    patience = context.quota.leaf_of(queue).patience
    patience = context.settings.reclaim_patience if patience is None else patience
    return min(waits_since, context.now) + patience + _WAIT_FOR_BOOTING


def _evicts(found: Allocation) -> bool:
    return found.victims is not None and any(victim.is_running for victim in found.victims.victims)


def _is_nominated(state: GangState) -> bool:
    return any(pod.nominated and pod.nominated_by != HELD for pod in state.gang.schedulable)
