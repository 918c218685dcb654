"""Carries out one gang's turn: searches for room, and writes down what was found."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from contextlib import nullcontext

from msgspec.structs import replace

from gangline.engine.cluster.request import GangRequest, Members, PodSet, count_of
from gangline.engine.cluster.reserved import ReservedCapacity
from gangline.engine.cluster.shapes import Shape
from gangline.engine.cluster.transaction import AssignmentKind
from gangline.engine.context import nominations
from gangline.engine.context.context import Assignment, PassContext
from gangline.engine.context.gang_state import GangState, waits_since, without
from gangline.engine.pending.gangs import PendingGangs
from gangline.engine.placement.contention import Contention
from gangline.engine.placement.pod_sets import match_pods
from gangline.engine.placement.search import SearchResult
from gangline.engine.placement.variants import least_charge, variants_of
from gangline.engine.preemption.evictions import Evictions
from gangline.engine.preemption.grounds import Grounds
from gangline.engine.preemption.refusals import Refusals
from gangline.engine.reservation.reservations import Reservations
from gangline.engine.scheduling.cached_search import CachedSearch
from gangline.engine.scheduling.dated_search import DatedSearch
from gangline.engine.scheduling.declared_ends import DeclaredEnds
from gangline.engine.scheduling.displace import displace
from gangline.engine.scheduling.holds import HoldingSearch
from gangline.engine.scheduling.model_search import ModelSearch
from gangline.engine.scheduling.moves import Moves
from gangline.engine.scheduling.order import ActiveQueue
from gangline.engine.scheduling.room import Allocation, NominatedRows
from gangline.engine.scheduling.second_node import SecondNode
from gangline.engine.tables.view import Tag
from gangline.model.gangs import Minimum
from gangline.model.pods import FIELD_MANAGER, GangId, Pod
from gangline.model.reasons import Denial, DenialKind, OverLimit

_RequestOf = Callable[[GangState, Members], GangRequest]
_NOTHING_TO_LIFT = nullcontext()


class PreemptorsInTheWayError(Exception):
    """Ends a turn whose victims include gangs that this pass has evicted for. The turn has changed nothing."""

    def __init__(self, preemptors: set[GangId]) -> None:
        self.preemptors = preemptors


class Allocator:
    """Places gangs' members, with the evictions that takes."""

    def __init__(
        self,
        context: PassContext,
        queue: ActiveQueue,
        refusals: Refusals,
        evictions: Evictions,
        reservations: Reservations,
        pending: PendingGangs,
    ) -> None:
        self._context, self._queue, self._evictions, self._reservations = context, queue, evictions, reservations
        waiting = {gang: (state.pod_sets, state.gang.missing) for gang, state in queue.gangs.items()}
        wanted_keys = pending.classes.topology_keys if len(pending.classes.of) > 1 else Counter[str]()
        self._contention = Contention(context.transaction, waiting, wanted_keys)
        self._search = CachedSearch(context, refusals, self._contention, pending.failures)
        self._models = ModelSearch(context, self._search, self._contention)
        self._dated = DatedSearch(context, refusals.table, self._search, self._models)
        self._holding = HoldingSearch(context, self._dated)
        self._declared_ends = DeclaredEnds(context)
        self._second_node = SecondNode(context, self._contention.bias)
        self._waiting_for_pods: dict[Tag, dict[GangState, None]] = {}  # refused gangs, by a tag that could help them

    def place_minimum(self, state: GangState) -> bool:
        """Binds or nominates the gang's minimum, whole or not at all. Tells whether it has just tried, and failed."""
        gang = state.gang.id
        if (
            state.minimum_is is AssignmentKind.BIND
            or not state.members
            or self._evictions.is_preemptor(gang)  # it stays where room is being freed for it
            or state.minimum_tried_at == self._circumstances(state)
        ):
            return False
        state.nominated = set()
        if self._keeps_its_nominations(state):
            state.result = SearchResult.PLACED
        else:
            state.result = self._try_minimum(state).result
        if state.result is SearchResult.PLACED:
            self._reservations.end(gang)
            self._queue.push_elastic(state)
        elif state.gang.facts.may_have_grown and state.gang.running and not state.gang.awaits:
            state.minimum_is, state.grows = AssignmentKind.BIND, True
            self._queue.push_elastic(state)
        else:
            state.minimum_is = None
            self._contention.forget(state.gang.id)
            for tag in (tag for pod_set in state.members for tag in pod_set.shape.relies_on):
                self._waiting_for_pods.setdefault(tag, {})[state] = None
        state.minimum_tried_at, state.elastic_tried_at = self._circumstances(state), None
        return state.minimum_is is None

    def place_elastic(self, state: GangState) -> bool:
        """Places members above the minimum. Tells whether it has just tried, and placed none.

        While other queues wait too, it places one and goes back in line.
        """
        if state.minimum_is is None or state.leaf.suspended_by or state.gang.awaits:
            return False
        if state.elastic_tried_at == self._circumstances(state):
            return False
        if self._place_singles(state) or (state.minimum_is is AssignmentKind.BIND and self._place_subgroups(state)):
            self._reservations.end(state.gang.id)
            self._queue.push_elastic(state)
            return False
        state.elastic_tried_at = self._circumstances(state)
        return True

    def is_worth_moving(self, moves: Moves) -> bool:
        """False if work is about to end where the gang needs it to, or if its nodes are about to close to it."""
        allocation, gang = moves.allocation, moves.state.gang.id
        assert allocation.victims
        bias = self._contention.bias()
        end = self._declared_ends.worth_waiting_for(gang, moves.request, allocation.victims, allocation.choices, bias)
        self._context.wake_at(math.inf if end is None else end + 1)
        return end is None and not self._dated.closes_too_soon(gang, allocation, allocation.victims)

    def accept_moves(self, state: GangState, allocation: Allocation) -> None:
        """Nominates a gang's minimum to the room that moves make for it."""
        self._accept(state, allocation, _chosen(state.members, allocation, {}), {}, is_elastic=False)
        state.result = SearchResult.PLACED
        self._reservations.end(state.gang.id)

    def _place_singles(self, state: GangState) -> bool:
        """Places the elastic pods of one set that are in no subgroup. Tells whether it placed any."""
        self._contention.forget(state.gang.id)
        for pod_set, pods in state.elastic_singles().items():
            if self._queue.has_others_than(state.leaf) or self._reservations.limits.bear_on(state):
                pods = [next((pod for pod in pods if pod.key in self._context.assignments), pods[0])]
            members = {pod_set.of_size(len(pods)): pods}
            if self._try(state, members, _elastic_request, is_elastic=True).result is SearchResult.PLACED:
                return True
        return False

    def _keeps_its_nominations(self, state: GangState) -> bool:
        """Confirms the room that the gang's members hold, if they are its minimum and cannot be bound yet."""
        context, gang = self._context, state.gang
        held = context.by_gang.get(gang.id)
        if not held or gang.choices or gang.awaits or not len(held) == gang.missing.total == count_of(state.members):
            return False
        if any(pod.key not in held for pods in state.members.values() for pod in pods) or self._holding.must_judge(
            state
        ):
            return False
        if nominations.could_be_bound(context, state.pod_sets, [each.row for each in held.values()]):
            return False
        if not self._models.keeps_to_a_variant(state, held.values()):
            return False
        self._reservations.note_turn(state)
        for each in held.values():
            each.planned = True
        state.minimum_is, state.nominated, state.postponed = AssignmentKind.NOMINATE, set(held), None
        return True

    def _try_minimum(self, state: GangState) -> Allocation:
        """Tries each choice of subgroups, all without evictions first. If none fits, the preferred one stands."""
        choices = state.gang.choices
        for request_of in (_sparing_request, _minimum_request) if choices else ():
            for choice in choices:
                state.choose(choice)
                if (
                    found := self._try(state, state.members, request_of, is_elastic=False)
                ).result is SearchResult.PLACED:
                    return found
        if choices:
            state.choose(choices[0])
        return self._try(state, state.members, _minimum_request, is_elastic=False)

    def _place_subgroups(self, state: GangState) -> bool:
        """Places elastic subgroups, each whole: one, while other queues wait too. Tells whether it placed any."""
        refused, any_placed = set[tuple[PodSet, ...]](), False
        for members in state.elastic_subgroups():
            is_nominated = any(pod.key in self._context.assignments for pods in members.values() for pod in pods)
            if tuple(members) in refused and not is_nominated:
                continue
            if self._try(state, members, GangState.request_for, is_elastic=True).result is not SearchResult.PLACED:
                refused.add(tuple(members))
                continue
            any_placed = True
            if self._queue.has_others_than(state.leaf):
                break
        return any_placed

    def _circumstances(self, state: GangState) -> Hashable:
        """A value that changes whenever the pass does something that could help a gang that it has tried.

        Freed room helps anyone, and a placed pod helps a gang that has affinity or spread. Rights to evict move with
        every placement, so for their sake a gang is tried again only once a round.
        """
        context = self._context
        may_gain_rights = context.quota.is_shared or context.evictions
        return (
            context.freed.releases,
            context.placements if state.depends_on_pods else None,
            self._queue.round if may_gain_rights else None,
        )

    def _try(self, state: GangState, members: Members, request_of: _RequestOf, is_elastic: bool) -> Allocation:
        """Searches for room for these members, with their own nominations out of the way, and takes what it finds."""
        context, pods = self._context, [pod for theirs in members.values() for pod in theirs]
        own = [context.assignments[pod.key] for pod in pods if pod.key in context.assignments]
        state.kept_out = None if own else self._reserved_limit_against(state, request_of, members)
        if state.kept_out:
            return Allocation(SearchResult.REFUSED)
        nominated = self._nominated_rows(pods, own)
        rows: dict[tuple[Shape, str], list[int]] = {}
        if nominated:
            rows = {(s.shape, s.role): [nominated[p.key] for p in members[s] if p.key in nominated] for s in members}
        respected = self._reservations.to_respect(state, tuple(members), own, is_elastic)
        with context.lifting(own) if own else _NOTHING_TO_LIFT:
            since = waits_since(members) if is_elastic else state.gang.waits_since
            request = replace(request_of(state, members), waits_since=since)
            allocation, in_the_way = self._search_for(state, request, rows, respected)
            if in_the_way:
                context.assign(own)
            elif allocation.result is SearchResult.PLACED:
                chosen = _chosen(members, allocation, nominated)
                if not nominated and not allocation.hold:  # else victims may have gone for the very room that it has
                    self._second_node.spread(allocation, chosen, respected)
                placed = self._accept(state, allocation, chosen, nominated, is_elastic)
                nominations.honour(context, [each for each in own if each.pod.key not in placed])
            else:
                state.wake_when_it_may_evict()
                if own:
                    self._keep_others_nominations(state, own)
        if in_the_way:
            raise PreemptorsInTheWayError(in_the_way)
        return allocation

    def _reserved_limit_against(self, state: GangState, request_of: _RequestOf, members: Members) -> OverLimit | None:
        if not self._reservations.limits.bear_on(state):
            return None
        request = request_of(state, members)
        charges = list(map(least_charge, variants_of(self._context.cluster, request)))
        return self._reservations.limits.against(state, request, charges)

    def _search_for(
        self, state: GangState, request: GangRequest, nominated: NominatedRows, respected: tuple[ReservedCapacity, ...]
    ) -> tuple[Allocation, set[GangId]]:
        """The search's result, unless work is about to end where its victims are; or the preemptors in its way."""
        transaction, gang, state.postponed = self._context.transaction, state.gang.id, None
        with transaction.savepoint() as savepoint:
            allocation, end = self._holding.run(state, request, nominated, respected), None
            if allocation.victims:
                with transaction.respecting(respected):
                    bias = self._contention.bias()
                    end = self._declared_ends.worth_waiting_for(
                        gang, request, allocation.victims, allocation.choices, bias
                    )
                if end is None and (in_the_way := self._evictions.preemptors_among(allocation.victims.victims)):
                    return Allocation(SearchResult.REFUSED), in_the_way
            if end is None:
                savepoint.keep()
                return allocation, set()
        state.postponed = Denial(DenialKind.ENDS_SOON, until=end)
        self._context.wake_at(end + 1)
        return Allocation(SearchResult.REFUSED), set()

    def _accept(
        self, state: GangState, allocation: Allocation, members: Members, nominated: dict[str, int], is_elastic: bool
    ) -> set[str]:
        """Writes a search's result into the context. Returns the keys of the pods that it placed."""
        context, kind = self._context, allocation.kind
        grounds = allocation.victims and Grounds(allocation.victims)
        matches = match_pods(context.transaction, allocation.choices, members, nominated)
        if context.cluster.dated.holders_on:
            reserved, names = context.cluster.as_reserved_on, context.nodes.names
            matches = [(pod, reserved(pod, shape, names[row]), row) for pod, shape, row in matches]
        assignments = [Assignment(pod, shape, row, kind, True, allocation.hold) for pod, shape, row in matches]
        if state.gang.awaits and kind is AssignmentKind.BIND:  # it has the room, but not yet the members
            context.remove_from_views(assignments)
            kind = AssignmentKind.NOMINATE
            assignments = [replace(each, kind=kind) for each in assignments]
            context.add_to_views(assignments)
        pod_sets = [pod_set.of_size(len(rows)) for pod_set, rows in allocation.choices]
        context.assign(assignments, in_views=True, backfills=self._reservations.backfilled_by(state, pod_sets))
        self._second_node.note(assignments)
        placed = {each.pod.key for each in assignments}
        if not is_elastic:
            state.minimum_is = kind
        if kind is AssignmentKind.BIND:
            state.members = without(state.members, placed)
        else:
            state.nominated |= placed
        if allocation.victims and grounds:
            victims = list(allocation.victims.victims)
            self._evictions.add(state.gang.id, allocation.victims, grounds, assignments)
            displace(context, self._queue, self._reservations, victims)
            self._search.room.keep_node_order(allocation, victims)
        if self._waiting_for_pods:
            for tag in {tag for each in pod_sets for tag in each.shape.footprint.tags}:
                for helped in self._waiting_for_pods.pop(tag, ()):
                    self._queue.push_minimum(helped)
        if not state.members:
            self._contention.forget(state.gang.id)
        return placed

    def _keep_others_nominations(self, state: GangState, own: list[Assignment]) -> None:
        """Puts back the nominations of a refused gang that we did not write. They may be a plan that we cannot see.

        A file from kubectl does not name the writer. There, they end if we ourselves have broken up that plan.
        """
        ours = (FIELD_MANAGER, "") if state.was_displaced else (FIELD_MANAGER,)
        self._context.assign([each for each in own if not each.planned and each.pod.nominated_by not in ours])

    def _nominated_rows(self, pods: Iterable[Pod], own: list[Assignment]) -> dict[str, int]:
        """Where each of these pods is nominated to, whether or not it fits there."""
        if not own and not self._context.cluster.nominees:
            return {}
        named = (pod for pod in pods if pod.nominated)
        rows = {pod.key: row for pod in named if (row := nominations.nominated_row(self._context, pod)) is not None}
        return rows | {each.pod.key: each.row for each in own}


def _minimum_request(state: GangState, members: Members) -> GangRequest:
    return replace(state.request(), overrun_right=state.overrun_right) if state.overrun_right else state.request()


def _sparing_request(state: GangState, members: Members) -> GangRequest:
    return replace(state.request(), is_paused=True)


def _elastic_request(state: GangState, members: Members) -> GangRequest:
    """The request for some pods of one set. It has the whole set, since the first to be placed picks the domain."""
    (wanted,) = members
    whole = next(each for each in state.members if each.shape is wanted.shape and each.role == wanted.role)
    return replace(state.request(), pod_sets=(whole,), missing=Minimum(wanted.count), minimum_is=state.minimum_is)


def _chosen(members: Members, allocation: Allocation, nominated: dict[str, int]) -> Members:
    """The pods behind each pod set that the search has chosen nodes for."""
    alike = {(pod_set.shape, pod_set.role): pods for pod_set, pods in members.items()}
    chosen = {pod_set: alike[pod_set.shape.base, pod_set.role] for pod_set, _ in allocation.choices}
    if allocation.is_selection:
        return {
            each: sorted(pods, key=lambda pod: pod.key not in nominated)[: each.count] for each, pods in chosen.items()
        }
    return chosen
