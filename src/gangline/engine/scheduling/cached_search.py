"""Runs the search for room, unless it is known to fail."""

from collections.abc import Callable

from gangline.engine.cluster.request import GangRequest
from gangline.engine.cluster.reserved import ReservedCapacity
from gangline.engine.context.context import PassContext
from gangline.engine.pending.failures import FailedSearches, SearchKey, possible_victim_queues
from gangline.engine.placement.contention import Contention
from gangline.engine.placement.search import SearchResult
from gangline.engine.preemption.candidates import Candidates
from gangline.engine.scheduling.room import Allocation, NominatedRows, RoomSearch
from gangline.model.pods import GangId


class CachedSearch:
    """A `RoomSearch` behind the memory of failed searches."""

    def __init__(
        self, context: PassContext, candidates: Candidates, contention: Contention, failures: FailedSearches
    ) -> None:
        self.room = RoomSearch(context, candidates)
        self._context, self._candidates, self._contention, self._failures = context, candidates, contention, failures
        self._pass = object()

    def run(
        self, gang: GangId, request: GangRequest, nominated: NominatedRows, respected: tuple[ReservedCapacity, ...]
    ) -> Allocation:
        """Room for the request, outside the reserved capacity that it must respect."""
        context = self._context
        # A failure's record covers neither the gang's own nominations nor who has overrun.
        may_be_known = not nominated and not request.overrun_right

        def anywhere() -> Allocation:
            return self.room.run(request, nominated, self._contention.bias())

        def outside_reservations() -> Allocation:
            # Reservations move from pass to pass, so a costly failure can be kept only if it would stand without them.
            if may_be_known and (len(request.pod_sets) > 1 or any(possible_victim_queues(context, request))):
                with context.transaction.savepoint():
                    allocation = self._unless_known(gang, SearchKey(request, ()), anywhere)
                if allocation.result is not SearchResult.PLACED:
                    return allocation
            with context.transaction.respecting(respected):
                return anywhere()

        search = outside_reservations if respected else anywhere
        return self._unless_known(gang, SearchKey(request, respected), search) if may_be_known else search()

    def _unless_known(self, gang: GangId, shared: SearchKey, search: Callable[[], Allocation]) -> Allocation:
        context, failures, shares = self._context, self._failures, self._context.settings.batching
        own = SearchKey(shared.request, shared.respected, gang)
        version = self._pass, len(context.changes), self._contention.version
        if known := failures.recall(context, own, version):
            return Allocation(known)
        known = failures.recall(context, shared, version) if shares else None
        allocation = Allocation(known) if known else search()
        if allocation.result is not SearchResult.PLACED and shares and not known:
            failures.remember(context, shared, version, allocation.result, self._candidates.protection_ends)
        if allocation.result is SearchResult.BUDGET_SPENT:
            failures.remember(context, own, version, allocation.result, self._candidates.protection_ends)
        return allocation
