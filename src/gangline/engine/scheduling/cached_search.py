"""Runs the search for room, unless it is known to fail."""

import math

from msgspec.structs import replace

from gangline.engine.cluster.request import GangRequest
from gangline.engine.cluster.reserved import ReservedCapacity
from gangline.engine.cluster.transaction import AssignmentKind
from gangline.engine.context.context import PassContext
from gangline.engine.pending.failures import FailedSearches, Failure, SearchKey
from gangline.engine.placement.contention import Contention
from gangline.engine.placement.search import SearchResult
from gangline.engine.preemption.refusals import Refusals
from gangline.engine.scheduling.room import Allocation, NominatedRows, RoomSearch
from gangline.model.pods import GangId


class CachedSearch:
    """A `RoomSearch` behind the memory of failed searches."""

    def __init__(
        self, context: PassContext, refusals: Refusals, contention: Contention, failures: FailedSearches
    ) -> None:
        self.room = RoomSearch(context, refusals.table)
        self._context, self._refusals, self._contention, self._failures = context, refusals, contention, failures
        self._pass = object()

    def run(
        self, gang: GangId, request: GangRequest, nominated: NominatedRows, respected: tuple[ReservedCapacity, ...]
    ) -> Allocation:
        """Room for the request, outside the reserved capacity that it must respect."""
        found: Allocation | Failure
        if nominated or request.overrun_right or request.reservations:  # a failure's record covers none of these
            found = self._search(request, nominated, respected)
            found = found if found.result is SearchResult.PLACED else self._failure(found, request)
        else:
            found = self._unless_known(gang, request, respected)
        if isinstance(found, Allocation):
            return found
        self._context.wake_at(found.retry_at)
        return Allocation(found.result)

    def _unless_known(
        self, gang: GangId, request: GangRequest, respected: tuple[ReservedCapacity, ...]
    ) -> Allocation | Failure:
        context, failures, shares = self._context, self._failures, self._context.settings.batching
        shared = SearchKey(replace(request, waits_since=-math.inf), tuple([each.terms for each in respected]))
        if shares and (retry_at := self._refusals.recall(shared.request, request.waits_since, respected)) is not None:
            return Failure(SearchResult.REFUSED, request.waits_since, True, retry_at, retry_at)
        own = SearchKey(shared.request, shared.respected, gang)
        version = self._pass, len(context.changes), self._contention.version
        if known := failures.recall(context, own, version, request.waits_since):
            return known
        known = failures.recall(context, shared, version, request.waits_since) if shares else None
        if known is None:
            found = self._search(request, {}, respected)
            if found.result is SearchResult.PLACED:
                return found
            known = self._failure(found, request)
            if shares and found.shortfall and request.minimum_is is not AssignmentKind.NOMINATE:
                self._refusals.remember(shared.request, found.shortfall, respected)
            elif shares:
                failures.remember(context, shared, version, known)
        if known.result is SearchResult.BUDGET_SPENT:
            failures.remember(context, own, version, known)
        return known

    def _search(
        self, request: GangRequest, nominated: NominatedRows, respected: tuple[ReservedCapacity, ...]
    ) -> Allocation:
        with self._context.transaction.respecting(respected):
            return self.room.run(request, nominated, self._contention.bias())

    def _failure(self, allocation: Allocation, request: GangRequest) -> Failure:
        """How the last search has failed."""
        wait, ends = self.room.wait, self._refusals.table.protection_ends
        until, retry_at = min(wait.helps_at, ends), min(wait.retry_at, ends)
        return Failure(allocation.result, request.waits_since, wait.has_mattered, until, retry_at)
