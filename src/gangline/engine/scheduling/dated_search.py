"""The search for room where there are dated reservations.

A gang whose queue holds one tries these in turn:

1. free room on the reserved nodes;
2. free room anywhere within its quota, from which it will not be reclaimed either;
3. the reserved nodes, with victims;
4. those for as many members as they take, and its usual rights for the rest;
5. its usual rights alone.
"""

from collections.abc import Hashable, Iterator

import numpy as np
from msgspec.structs import replace

from gangline.engine.cluster.request import GangRequest, PodSet, count_of
from gangline.engine.cluster.reserved import ReservedCapacity
from gangline.engine.cluster.transaction import AssignmentKind
from gangline.engine.context.context import Assignment, PassContext
from gangline.engine.context.policy import TO_BIND, policy_for
from gangline.engine.placement.dated import on_its_reservations
from gangline.engine.placement.pod_sets import selections_of
from gangline.engine.placement.ranking import Placer
from gangline.engine.placement.search import SearchResult
from gangline.engine.placement.variants import least_charge, variants_of
from gangline.engine.preemption.victim_set import VictimSet
from gangline.engine.preemption.victim_table import VictimTable
from gangline.engine.quota.limits import QuotaRequest
from gangline.engine.quota.within import is_within_quota
from gangline.engine.scheduling.cached_search import CachedSearch
from gangline.engine.scheduling.model_search import ModelSearch
from gangline.engine.scheduling.room import Allocation, NominatedRows
from gangline.model.gangs import Minimum
from gangline.model.pods import GangId

_Respected = tuple[ReservedCapacity, ...]


class DatedSearch:
    """A `ModelSearch` that also tries the reserved nodes, and evicts nobody from a node that is about to close."""

    def __init__(self, context: PassContext, table: VictimTable, search: CachedSearch, models: ModelSearch) -> None:
        self._context, self._table, self._search, self._models = context, table, search, models
        self._failed: dict[Hashable, tuple[int, SearchResult]] = {}  # with the length of the pass's change log

    def run(self, gang: GangId, request: GangRequest, nominated: NominatedRows, respected: _Respected) -> Allocation:
        context = self._context
        if not context.cluster.dated.current:
            return self._models.run(gang, request, nominated, respected)
        with context.transaction.savepoint() as savepoint:
            found = self._on_its_reservations(gang, request, nominated, respected)
            if found.result is not SearchResult.PLACED:
                failure, found = found.result, self._models.run(gang, request, nominated, respected)
                found.result = found.result if found.result is SearchResult.PLACED else max(failure, found.result)
            if found.victims and self.closes_too_soon(gang, found, found.victims):
                return Allocation(SearchResult.REFUSED)
            savepoint.keep()
            return found

    def _on_its_reservations(
        self, gang: GangId, request: GangRequest, nominated: NominatedRows, respected: _Respected
    ) -> Allocation:
        context, failure = self._context, SearchResult.REFUSED
        if (reserved := on_its_reservations(context.cluster, request)) is None:
            return Allocation(failure)
        key = request, tuple(each.terms for each in respected)
        is_shared = context.settings.batching and not nominated
        if is_shared and (known := self._failed.get(key)) and known[0] == len(context.changes):
            return Allocation(known[1])
        for way in self._ways(request, reserved):
            if (found := self._search.run(gang, way, nominated, respected)).result is SearchResult.PLACED:
                is_split = len({(each.shape.base, each.role) for each in way.pod_sets}) < len(way.pod_sets)
                found.is_selection |= count_of(way.pod_sets) < count_of(request.pod_sets)
                return _with_whole_sets(found) if is_split else found
            failure = max(failure, found.result)
        if is_shared:
            self._failed[key] = len(context.changes), failure
        return Allocation(failure)

    def _ways(self, request: GangRequest, reserved: GangRequest) -> Iterator[GangRequest]:
        context = self._context
        variants = variants_of(context.cluster, reserved)
        yield from (replace(each, wants_free_room=True, reservations=()) for each in variants)
        for each in variants_of(context.cluster, request) if reserved.reservations else ():
            if not each.is_elastic and is_within_quota(QuotaRequest(context.quota, each, least_charge(each))):
                yield replace(each, wants_free_room=True)
        yield from variants
        if not request.is_elastic and request.missing.total > 1:
            for in_part in filter(None, map(self._in_part, variants)):
                yield from variants_of(context.cluster, in_part)  # the other nodes may have further models

    def _in_part(self, reserved: GangRequest) -> GangRequest | None:
        """The request for its minimum, with only as many members kept to the reserved nodes as those could take."""
        context, selection, pod_sets = self._context, next(selections_of(reserved)), list[PodSet]()
        placer = Placer(context.transaction, AssignmentKind.NOMINATE, np.zeros(context.nodes.size, np.int64))
        with context.transaction.savepoint():
            context.remove_from_views(self._evictable(reserved))
            for each in selection:
                there = len(placer.fill(each.shape, each.count)) if each.shape.flavor.is_reserved else 0
                usual = replace(each, shape=context.cluster.unreserved(each.shape), count=each.count - there)
                pod_sets += (part for part in (each.of_size(there), usual) if part.count)
        if len({each.shape.flavor.is_reserved for each in pod_sets}) == 1 or tuple(pod_sets) == selection:
            return None
        return replace(reserved, pod_sets=tuple(pod_sets), missing=Minimum(count_of(pod_sets)))

    def _evictable(self, reserved: GangRequest) -> list[Assignment]:
        """The pods of the victims that its reservations let it evict."""
        context, pods = self._context, dict[str, Assignment]()
        victims = VictimSet(self._table, policy_for(context, QuotaRequest(context.quota, reserved, {})))
        for node in (node for name in reserved.reservations for node in context.cluster.dated.current[name].nodes):
            for victim in victims.candidates.at(context.nodes.row_of[node]):
                if victims.policy.exemption(victim) and not victims.denial_of(victim):
                    pods |= {each.pod.key: each for each in victim.assignments}
        return list(pods.values())

    def closes_too_soon(self, gang: GangId, found: Allocation, victims: VictimSet) -> bool:
        """Whether a reservation would keep the members from their nodes by the time that the victims had gone."""
        context, graces = self._context, [each.disruption.grace for each in victims.victims if each.is_running]
        its, nodes = context.cluster.gang_index.gangs[gang], {row for _, rows in found.choices for row in rows}
        closes = context.cluster.dated.closes_at(
            its.queue, its.policy.runtime, map(context.nodes.names.__getitem__, nodes)
        )
        # If that has passed, it is of another member, which has a longer runtime than these.
        return bool(graces) and context.now <= closes <= context.now + max(graces) + TO_BIND


def _with_whole_sets(found: Allocation) -> Allocation:
    """The same with one pod set for like members, whether or not they are on reserved nodes."""
    counts: dict[tuple[object, str], int] = {}
    for each, rows in found.choices:
        counts[each.shape.base, each.role] = counts.get((each.shape.base, each.role), 0) + len(rows)
    usual = {(each.shape.base, each.role): each for each, _ in found.choices if not each.shape.flavor.is_reserved}
    choices = []
    for each, rows in found.choices:
        key = each.shape.base, each.role
        choices.append((usual.get(key, each).of_size(counts[key]), rows))
    found.choices = choices
    return found
