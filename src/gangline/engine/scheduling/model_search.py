"""Chooses a gang's GPU models, by searching for each of its variants.

Free room comes first: within quota, and then by borrowing. Only if no model has any are victims sought, on every
model, and the cheapest go.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from gangline.engine.cluster.request import GangRequest, PodSet, count_of
from gangline.engine.cluster.reserved import ReservedCapacity
from gangline.engine.cluster.transaction import AssignmentKind
from gangline.engine.context.context import Assignment, PassContext
from gangline.engine.context.gang_state import GangState
from gangline.engine.context.victim import Victim
from gangline.engine.placement.contention import Contention
from gangline.engine.placement.fit import allowed_nodes, count_room, lack_resources
from gangline.engine.placement.ranking import Placer
from gangline.engine.placement.search import SearchResult
from gangline.engine.placement.variants import least_charge, variants_of
from gangline.engine.preemption.victim_set import Cost
from gangline.engine.quota.order import Tiers, tiers_of
from gangline.engine.scheduling.cached_search import CachedSearch
from gangline.engine.scheduling.room import Allocation, NominatedRows
from gangline.engine.tables.arrays import Mask, room_where
from gangline.model.pods import GangId


class _Price(NamedTuple):
    """What one variant's victims cost. The lowest wins."""

    beyond_budgets: int
    is_working: bool
    is_to_be_spared: bool
    tiers: Tiers
    cost: Cost


class _Preference(NamedTuple):
    """Which variant takes free room. The lowest wins."""

    tiers: Tiers  # one that is nominated keeps its model, since victims may have gone for it
    must_wait: bool
    is_elsewhere: bool  # than its nominations
    negated_members: int  # that fit, since elastic pods will follow the minimum's model


class ModelSearch:
    """The search for room, over all the variants of a request."""

    def __init__(self, context: PassContext, search: CachedSearch, contention: Contention) -> None:
        self._context, self._search, self._contention = context, search, contention

    def run(
        self, gang: GangId, request: GangRequest, nominated: NominatedRows, respected: tuple[ReservedCapacity, ...]
    ) -> Allocation:
        """As `CachedSearch.run`. The choices are for the pod sets of the variant that was taken."""
        variants = variants_of(self._context.cluster, request)
        if len(variants) == 1:
            return self._search.run(gang, variants[0], nominated, respected)
        self._asked = gang, nominated, respected
        if not self._context.cluster.charging.varies and count_of(request.pod_sets) == request.missing.total:
            found = None if request.is_elastic else self._unconfined(request, variants)
            if found:
                return found
        is_full = lack_resources(self._context.transaction.later, request.pod_sets, _needed(request))
        for variant in () if is_full else self._with_free_room(variants):
            if (found := self._run(replace(variant, wants_free_room=True))).result is SearchResult.PLACED:
                return found
        return self._by_evicting(variants)

    def keeps_to_a_variant(self, state: GangState, held: Collection[Assignment]) -> bool:
        """Whether these nominations, of all a gang's waiting members, give like members one model."""
        if not self._context.cluster.has_flavors or all(each.planned for each in held):
            return True
        if len(held) == 1 and not state.gang.running:
            return True
        request = state.request()
        for variant in variants_of(self._context.cluster, request):
            allowed = {each.shape.base: self._allowed(each) for each in variant.pod_sets}
            if variant is request or all(allowed[each.shape.base][each.row] for each in held):
                return True
        return False

    def _run(self, request: GangRequest) -> Allocation:
        gang, nominated, respected = self._asked
        return self._search.run(gang, request, nominated, respected)

    def _unconfined(self, request: GangRequest, variants: Sequence[GangRequest]) -> Allocation | None:
        """Where models cost the same, one search does for all, unless it mixes them. Then it returns None."""
        nodes = self._context.nodes
        with self._context.transaction.savepoint() as savepoint:
            found = self._run(request)
            if found.result is not SearchResult.PLACED:
                return found
            for variant in variants:
                shapes = {each.shape.base: each.shape for each in variant.pod_sets}
                choices = [(replace(each, shape=shapes[each.shape]), rows) for each, rows in found.choices]
                if all(allowed_nodes(nodes, each.shape.node_filters)[rows].all() for each, rows in choices):
                    savepoint.keep()
                    found.choices = choices
                    return found
        return None

    def _with_free_room(self, variants: Sequence[GangRequest]) -> list[GangRequest]:
        """Those for which the nodes may have room as they are, the best first."""
        later = self._context.transaction.later
        roomy = [each for each in variants if not lack_resources(later, each.pod_sets, _needed(each))]
        if len(roomy) <= 1:
            return roomy
        preferences = {each: self._preference(each) for each in roomy}
        roomy.sort(key=preferences.__getitem__)
        tied = [each for each in roomy if preferences[each] == preferences[roomy[0]]]
        best = self._with_the_best_node(tied, preferences[roomy[0]].must_wait) if len(tied) > 1 else tied[0]
        return [best, *(each for each in roomy if each is not best)]

    def _preference(self, variant: GangRequest) -> _Preference:
        nominated, now = self._asked[1], self._context.transaction.now
        rows = [(each, theirs) for each in variant.pod_sets if (theirs := nominated.get((each.shape.base, each.role)))]
        is_nominated = bool(rows) and all(self._allowed(each)[theirs].all() for each, theirs in rows)
        members = 0
        for each in variant.pod_sets if count_of(variant.pod_sets) > _needed(variant) else ():
            usable = each.shape.resources.fits(now) & self._allowed(each)
            members += count_room(each.shape.requests, now.free, usable, each.count)
        tiers = self._tiers(variant)
        must_wait = lack_resources(now, variant.pod_sets, _needed(variant))
        return _Preference((0,) * len(tiers) if is_nominated else tiers, must_wait, not is_nominated, -members)

    def _with_the_best_node(self, variants: list[GangRequest], must_wait: bool) -> GangRequest:
        """The variant with the node that a member would take first, by its own preferences and by packing."""
        transaction = self._context.transaction
        ways = next(sets for sets in zip(*(each.pod_sets for each in variants), strict=True) if len(set(sets)) > 1)
        allowed, kind = list(map(self._allowed, ways)), AssignmentKind.NOMINATE if must_wait else AssignmentKind.BIND
        with transaction.savepoint(), transaction.respecting(self._asked[2]):
            placer = Placer(transaction, kind, self._contention.bias())
            rows = placer.fill(ways[0].shape.base, 1, room_where(np.logical_or.reduce(allowed)))
        return next((each for each, mask in zip(variants, allowed, strict=True) if rows and mask[rows[0]]), variants[0])

    def _by_evicting(self, variants: Sequence[GangRequest]) -> Allocation:
        context, failure = self._context, SearchResult.REFUSED
        tiers = {each: self._tiers(each) for each in variants}
        left = sorted(variants, key=tiers.__getitem__)
        best: tuple[_Price, Allocation, list[Victim]] | None = None
        while left:
            variant = left.pop(0)
            with context.transaction.savepoint() as savepoint:
                found = self._run(variant)
                if found.result is not SearchResult.PLACED:
                    failure = max(failure, found.result)
                    continue
                price = _price_of(found, tiers[variant])
                if best and best[0] <= price:
                    continue
                best = price, found, list(found.victims.victims if found.victims else ())
                # The least that the next could cost. Room that is only planned for another gang is not sought further.
                least = (0, not context.giving_way, False, tiers[left[0]]) if left else None
                if not price.beyond_budgets and (least is None or not price.is_working or price[:4] < least):
                    savepoint.keep()
                    return found
        # A budget is broken only if nothing else will do, which a search that gave up has not shown.
        if best is None or (best[0].beyond_budgets and failure is SearchResult.BUDGET_SPENT):
            return Allocation(failure)
        return self._again(*best[1:])

    def _again(self, found: Allocation, victims: list[Victim]) -> Allocation:
        """Does to the views what a search had done, before it was rolled back."""
        if found.victims:
            found.victims.take(victims)
        for pod_set, rows in found.choices:
            self._context.transaction.add(pod_set.shape, Counter(rows), found.kind)
        found.node_order = None
        return found

    def _tiers(self, variant: GangRequest) -> Tiers:
        return tiers_of(self._context.quota.leaf_of(variant.queue), least_charge(variant))

    def _allowed(self, pod_set: PodSet) -> Mask:
        return allowed_nodes(self._context.nodes, pod_set.shape.node_filters)


def _needed(request: GangRequest) -> int:
    return 1 if request.is_elastic else request.missing.total


def _price_of(found: Allocation, tiers: Tiers) -> _Price:
    cost = Cost()
    if found.victims:
        found.victims.price_by(None)  # a search ranks priorities among its own candidates
        cost = found.victims.cost(list(found.victims.victims))
    return _Price(cost.beyond_budgets, cost.is_working, cost.is_to_be_spared, tiers, cost)
