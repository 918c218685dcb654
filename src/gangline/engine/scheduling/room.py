"""Looks for room for one request: free now, else being freed, else held by victims. It never sees the gang itself."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from gangline.engine.cluster.request import GangRequest, PodSet, charge_of, count_of
from gangline.engine.cluster.shapes import Shape
from gangline.engine.cluster.transaction import AssignmentKind
from gangline.engine.context.context import PassContext
from gangline.engine.context.policy import may_ever_break_budgets, policy_for
from gangline.engine.context.victim import Victim
from gangline.engine.placement.bounds import most_that_fit
from gangline.engine.placement.fit import allowed_room, filter_results, lack_resources, lack_unreserved_resources
from gangline.engine.placement.pod_sets import Hints, NodeChoices, Selection, as_hints, selections_of
from gangline.engine.placement.progress import Budget, Progress
from gangline.engine.placement.ranking import Placer
from gangline.engine.placement.search import Search, SearchResult
from gangline.engine.placement.topology_search import place_by_topology
from gangline.engine.preemption.node_order import NodeOrder
from gangline.engine.preemption.precheck import Shortfall
from gangline.engine.preemption.search import VictimSearch
from gangline.engine.preemption.victim_set import VictimSet
from gangline.engine.preemption.victim_table import VictimTable
from gangline.engine.quota.limits import QuotaRequest, most_within_limits
from gangline.engine.quota.wait import Wait
from gangline.engine.tables.arrays import Ints
from gangline.model.gangs import Minimum
from gangline.model.reasons import Hold

# For each shape and role, the rows that members are nominated to, in order, whether or not they fit there.
NominatedRows = Mapping[tuple[Shape, str], list[int]]


@dataclass(slots=True)
class Allocation:
    """What a search found. If it placed the members, they are in the views and the victims out of them.

    It must then be passed to the context, or rolled back.
    """

    result: SearchResult
    kind: AssignmentKind = AssignmentKind.BIND
    choices: NodeChoices = field(default_factory=list)
    is_selection: bool = False  # the choices are for some of the members, and nominees come first among those
    victims: VictimSet | None = None
    node_order: tuple[Hashable, NodeOrder] | None = None  # for the next like pod, with what that must be like
    hold: Hold | None = None  # set if no nomination is to be written
    shortfall: Shortfall | None = None  # may be set if it was refused


class _KeptOrder(NamedTuple):
    """The order of nodes that one pod's victim search has left for the next."""

    key: Hashable
    changes: int  # the length of the change log
    waits_since: float  # a pod that has waited longer may have more rights
    order: NodeOrder


class RoomSearch:
    """The searches of one pass, with the order of nodes that victim searches share."""

    wait: Wait  # of the last search's gang

    def __init__(self, context: PassContext, table: VictimTable) -> None:
        self._context, self._transaction, self._table = context, context.transaction, table
        self._node_order: _KeptOrder | None = None

    def run(self, request: GangRequest, nominated: NominatedRows, bias: Ints) -> Allocation:
        context = self._context
        context.effort.searches += 1
        self.wait = Wait(request.waits_since, context.now, context.quota.leaf_of(request.queue), context.settings)
        if request.is_elastic:
            return self._for_elastic_pods(request, nominated, bias)
        failure, shortfall = SearchResult.REFUSED, None
        for allocation in self._tries_for_minimum(request, nominated, bias):
            if allocation.result is SearchResult.PLACED:
                return allocation
            failure, shortfall = max(failure, allocation.result), allocation.shortfall  # the last has the most victims
        is_proven = failure is SearchResult.REFUSED and len(list(islice(selections_of(request), 2))) == 1
        return Allocation(failure, shortfall=shortfall if is_proven else None)

    @contextmanager
    def dry_run(self, request: GangRequest) -> Iterator[Allocation]:
        """What a search with no hints finds. It is rolled back when the block ends, victims and all."""
        with self._transaction.savepoint():
            yield self.run(request, {}, np.zeros(self._context.nodes.size, np.int64))

    def keep_node_order(self, allocation: Allocation, victims: list[Victim]) -> None:
        """Keeps it for the next like pod, unless these evictions, now planned, could have made another node cheaper."""
        if not allocation.node_order or not allocation.victims:
            return
        request, freed = allocation.victims.request, allocation.victims.freed
        path = request.leaf.path if self._context.quota.is_shared else ()
        widens_its_rights = any(
            freed.of(queue, r) > request.charge.get(r, 0) for queue in path for each in path for r in each.governed
        )
        if not widens_its_rights and all(not victim.is_elastic and not victim.planned() for victim in victims):
            key, order = allocation.node_order
            self._node_order = _KeptOrder(key, len(self._context.changes), request.gang.waits_since, order)

    def _tries_for_minimum(self, request: GangRequest, nominated: NominatedRows, bias: Ints) -> Iterator[Allocation]:
        """Each way to start the gang, from the best. They share one budget."""
        transaction, budget = self._transaction, Budget(self._context.settings.search_budget)
        has_elastic_pods = count_of(request.pod_sets) > request.missing.total
        # If all its members together break no cap, the search may choose among them freely.
        within_caps = [(request.pod_sets, request.missing, False)]
        if self._breaks_a_cap(request, request.pod_sets):
            allowed = (each for each in selections_of(request) if not self._breaks_a_cap(request, each))
            within_caps = [(each, Minimum(count_of(each)), has_elastic_pods) for each in allowed]
        asked = request.pod_sets, request.missing.total
        # What does not fit later does not fit now either, without spoiling a nomination.
        for kind in () if lack_unreserved_resources(transaction, *asked) else self._kinds_for(request):
            if kind is AssignmentKind.BIND and self._views_differ() and lack_resources(transaction.now, *asked):
                continue
            for pod_sets, minimum, is_selection in within_caps:
                search = Search(Placer(transaction, kind, bias), pod_sets, minimum, budget)
                yield Allocation(search.run(self._hints(pod_sets, nominated)), kind, search.choices(), is_selection)
        if request.wants_free_room:
            return
        kept_out, has_given_up = [], False  # by a disruption budget
        for selection in selections_of(request):
            victims = self._no_victims(request, selection)
            yield (found := self._by_evicting(victims, selection, nominated, bias, budget, has_elastic_pods))
            has_given_up |= found.result is SearchResult.BUDGET_SPENT
            if victims.has_met_a_budget:
                kept_out.append(selection)
        # A budget is broken only if nothing else will do, which a search that gave up has not shown.
        if (
            kept_out
            and not has_given_up
            and may_ever_break_budgets(self._context, request)
            and self.wait.is_past_budget_grace()
        ):
            for selection in kept_out:
                victims = self._no_victims(request, selection, may_break_budgets=True)
                yield self._by_evicting(victims, selection, nominated, bias, budget, has_elastic_pods)

    def _for_elastic_pods(self, request: GangRequest, nominated: NominatedRows, bias: Ints) -> Allocation:
        """Binds as many as it can, or else nominates as many.

        Only for want of any does it evict, and then for one.
        """
        context, (pod_set,) = self._context, request.pod_sets
        shape, count = (
            pod_set.shape,
            most_within_limits(context.quota, request, pod_set.shape.charge, request.missing.total),
        )
        kinds = self._kinds_for(request) if count else ()
        for kind in kinds:
            placer = Placer(self._transaction, kind, bias)
            rows = placer.fill(shape, count, self._hints([pod_set], nominated)[pod_set]) if nominated else []
            if shape.topology_constraints:
                rows += self._near_their_gang(placer, pod_set, count - len(rows))
            if rows := rows + placer.fill(shape, count - len(rows)):
                return Allocation(SearchResult.PLACED, kind, [(pod_set, rows)])
        if request.wants_free_room:
            return Allocation(SearchResult.REFUSED)
        one, budget = (pod_set.of_size(1),), Budget(context.settings.search_budget)
        return self._by_evicting(self._no_victims(request, one), one, nominated, bias, budget, is_selection=True)

    def _near_their_gang(self, placer: Placer, pod_set: PodSet, count: int) -> list[int]:
        """Places elastic pods by topology. The first of a segment must choose a domain with room for the others."""
        results = filter_results(self._transaction, pod_set.shape, placer.kind)
        count = min(count, most_that_fit(allowed_room(self._context.nodes, pod_set.shape), results))
        progress = Progress(placer, [pod_set], Minimum(count), Budget(self._context.settings.search_budget))
        return [row for step in progress.steps for row in step.rows] if place_by_topology(progress, [pod_set]) else []

    def _no_victims(self, request: GangRequest, selection: Selection, may_break_budgets: bool = False) -> VictimSet:
        context = self._context
        if not context.settings.batching:
            self._table.forget_all()
        policy = policy_for(context, QuotaRequest(context.quota, request, charge_of(selection)), self.wait)
        return VictimSet(self._table, policy, may_break_budgets)

    def _by_evicting(
        self,
        victims: VictimSet,
        selection: Selection,
        nominated: NominatedRows,
        bias: Ints,
        budget: Budget,
        is_selection: bool,
    ) -> Allocation:
        context, transaction, request = self._context, self._transaction, victims.request.gang
        is_unique = request.own or request.is_elastic or request.overrun_right or transaction.respected or nominated
        shares = context.settings.batching and not is_unique and not victims.may_break_budgets
        key = (replace(request, waits_since=0), selection) if shares else None
        last, self._node_order = self._node_order, None
        is_next = last and (last.key, last.changes) == (key, len(context.changes))
        kept = last.order if last and is_next and last.waits_since <= request.waits_since else None
        if not kept and not victims.could_have_any():
            return Allocation(SearchResult.REFUSED)
        search = VictimSearch(
            Placer(transaction, AssignmentKind.NOMINATE, bias), victims, selection, budget, self._table
        )
        if (result := search.run(self._hints(selection, nominated), kept)) is not SearchResult.PLACED:
            return Allocation(result, shortfall=search.shortfall)
        allocation = self._in_free_room(victims, selection, search.choices, bias, budget)
        if allocation is None:
            for pod_set, rows in search.choices:
                transaction.add(pod_set.shape, Counter(rows), AssignmentKind.NOMINATE)
            order = (key, search.node_order) if key and search.node_order else None
            allocation = Allocation(result, AssignmentKind.NOMINATE, search.choices, victims=victims, node_order=order)
        allocation.is_selection = is_selection
        return allocation

    def _in_free_room(
        self, victims: VictimSet, selection: Selection, choices: NodeChoices, bias: Ints, budget: Budget
    ) -> Allocation | None:
        """Places the members in room that is free now.

        There may be some if the victims are only planned, or go for a cap.
        """
        evicts = any(victim.is_running for victim in victims.victims)
        if evicts and not any(victims.request.limits_exceeded()):
            return None

        def place(kind: AssignmentKind, near: NodeChoices) -> NodeChoices:
            search = Search(Placer(self._transaction, kind, bias), selection, Minimum(count_of(selection)), budget)
            return (
                search.choices() if search.run(as_hints(near, self._context.nodes.size)) is SearchResult.PLACED else []
            )

        may_bind = victims.request.gang.minimum_is is not AssignmentKind.NOMINATE  # not ahead of its minimum
        with self._transaction.savepoint() as savepoint:
            if (now := place(AssignmentKind.BIND, choices)) and not evicts and may_bind:
                savepoint.keep()
                return Allocation(SearchResult.PLACED, AssignmentKind.BIND, now, victims=victims)
        # It waits only for a cap, so it is nominated to where it will bind.
        later = now and place(AssignmentKind.NOMINATE, now)
        return Allocation(SearchResult.PLACED, AssignmentKind.NOMINATE, later, victims=victims) if later else None

    def _kinds_for(self, request: GangRequest) -> Iterator[AssignmentKind]:
        """Binding, and nominating if the later view could have room that the now view lacks."""
        if request.minimum_is is not AssignmentKind.NOMINATE:
            yield AssignmentKind.BIND
            transaction = self._transaction
            could_join_a_nominee = transaction.nominees and any(each.shape.depends_on_pods for each in request.pod_sets)
            if not (self._views_differ() or could_join_a_nominee):
                return
        yield AssignmentKind.NOMINATE

    def _views_differ(self) -> bool:
        """Whether any pod is in the now view alone."""
        return bool(self._context.cluster.leaving or self._transaction.victims)

    def _breaks_a_cap(self, request: GangRequest, pod_sets: Sequence[PodSet]) -> bool:
        quota = self._context.quota
        return quota.is_shared and any(QuotaRequest(quota, request, charge_of(pod_sets)).limits_exceeded())

    def _hints(self, pod_sets: Sequence[PodSet], nominated: NominatedRows) -> Hints:
        if not nominated:
            return {}
        rows = [(each, nominated.get((each.shape.base, each.role), [])[: each.count]) for each in pod_sets]
        return as_hints(rows, self._context.nodes.size)
