"""Keeps a gang from evicting for room that declared runtimes will free before its victims could have stopped."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from operator import itemgetter

from msgspec.structs import replace

from gangline.engine.cluster.request import GangRequest, PodSet, charge_of, count_of
from gangline.engine.cluster.transaction import AssignmentKind
from gangline.engine.context.context import Assignment, PassContext
from gangline.engine.placement.pod_sets import NodeChoices
from gangline.engine.placement.progress import Budget
from gangline.engine.placement.ranking import Placer
from gangline.engine.placement.search import Search, SearchResult
from gangline.engine.placement.variants import variants_of
from gangline.engine.preemption.victim_set import VictimSet
from gangline.engine.quota.freed import FreedUsage, VictimCharge
from gangline.engine.quota.limits import QuotaRequest
from gangline.engine.tables.arrays import Ints
from gangline.model.gangs import Minimum
from gangline.model.pods import GangId, Pod


class DeclaredEnds:
    """The running pods of one pass that have a declared or an enforced end, and which gang waits for each."""

    def __init__(self, context: PassContext) -> None:
        self._context = context
        self._awaited_by: dict[str, GangId] = {}

    def worth_waiting_for(
        self, gang: GangId, request: GangRequest, victims: VictimSet, choices: NodeChoices, bias: Ints
    ) -> float | None:
        """The time by which the gang should have room without these victims, which a search has just taken out."""
        context, working = self._context, [v for v in victims.victims if v.is_running and v.disruption.is_working]
        if not working or not self._ends:
            return None
        for victim in sorted(working, key=lambda victim: victim.name):
            end = max(self._end_of(each.pod) for each in victim.running())
            if end <= context.now + victim.disruption.grace:
                return end
        horizon = context.now + max(victim.disruption.grace for victim in working)
        ending = [
            Assignment(pod, context.cluster.shape_of(pod), context.nodes.row_of[pod.node], AssignmentKind.RUN)
            for _, pod in self._ends[: bisect_right(self._ends, horizon, key=itemgetter(0))]
            if pod.key not in context.evictions and self._awaited_by.get(pod.key, gang) == gang != pod.membership.gang
        ]
        ways = self._on_each_model(request, list({pod_set: None for pod_set, _ in choices})) if ending else ()
        rows = next(filter(None, (self._room_without(ending, victims, choices, way, bias) for way in ways)), None)
        if rows is None:
            return None
        awaited = [each for each in ending if each.row in rows] or ending
        self._awaited_by.update((each.pod.key, gang) for each in awaited)
        return max(self._end_of(each.pod) for each in awaited)

    @cached_property
    def _ends(self) -> list[tuple[float, Pod]]:
        pods = (pod for gang in self._context.cluster.gang_index.gangs.values() for pod in gang.running)
        ends = ((self._end_of(pod), pod) for pod in pods if pod.policy.runtime < math.inf)
        return sorted((each for each in ends if each[0] < math.inf), key=itemgetter(0))

    def _end_of(self, pod: Pod) -> float:
        """The sooner of its own declared end and its gang's enforced one. One that has passed is not counted on."""
        context = self._context
        gang = context.cluster.gang_index.gangs.get(pod.membership.gang)
        ends = pod.started + pod.policy.runtime, gang.out_of_time_at if gang else math.inf
        return min((end for end in ends if context.now <= end), default=math.inf)

    def _on_each_model(self, request: GangRequest, chosen: list[PodSet]) -> Iterator[list[PodSet]]:
        """The members that a search has placed, as they would be in each variant of the request."""
        for variant in variants_of(self._context.cluster, request):
            shapes = {each.shape.base: each.shape for each in variant.pod_sets}
            yield [replace(each, shape=shapes[each.shape.base]) for each in chosen]

    def _room_without(
        self, ending: list[Assignment], victims: VictimSet, choices: NodeChoices, pod_sets: list[PodSet], bias: Ints
    ) -> set[int] | None:
        """The rows where the members would fit if these pods were gone, and the running victims stayed."""
        context, transaction, freed = self._context, self._context.transaction, FreedUsage()
        for each in ending:
            gang = context.cluster.gang_index.gangs[each.pod.membership.gang]
            charge = VictimCharge(each.shape.charge, each.shape.charge, gang.limited_user)
            freed.add(context.quota.leaf_of(gang.queue), 0, charge, 1, is_exempt=True)
        if any(QuotaRequest(context.quota, victims.request.gang, charge_of(pod_sets)).limits_exceeded(freed)):
            return None
        with transaction.savepoint():
            for pod_set, rows in choices:
                transaction.remove(pod_set.shape, Counter(rows), AssignmentKind.NOMINATE)
            context.add_to_views(each for v in victims.victims if v.is_running for each in v.assignments)
            context.remove_from_views(ending)
            placer, budget = Placer(transaction, AssignmentKind.NOMINATE, bias), Budget(context.settings.search_budget)
            search = Search(placer, pod_sets, Minimum(count_of(pod_sets)), budget)
            return (
                {row for _, rows in search.choices() for row in rows} if search.run({}) is SearchResult.PLACED else None
            )
