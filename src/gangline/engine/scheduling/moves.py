"""Starts one gang for which the idle room is enough but scattered, by moving others out of its way.

It is the last step of a pass that has evicted nobody, so the gang is known to have no other way to start, and nothing
in the same plan can take the room again.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import NamedTuple
from zlib import crc32

import numpy as np
from msgspec.structs import replace

from gangline.engine.cluster.request import GangRequest, charge_of, count_of
from gangline.engine.cluster.shapes import Shape
from gangline.engine.cluster.transaction import AssignmentKind
from gangline.engine.context.context import PassContext
from gangline.engine.context.gang_state import GangState
from gangline.engine.context.policy import policy_for
from gangline.engine.pending.classes import EquivalenceClass
from gangline.engine.pending.gangs import PendingGangs
from gangline.engine.pending.precheck import ParkKind
from gangline.engine.placement.pod_sets import Selection, selections_of
from gangline.engine.placement.progress import Budget
from gangline.engine.placement.ranking import Placer
from gangline.engine.placement.search import SearchResult
from gangline.engine.placement.variants import variants_of
from gangline.engine.preemption.moves import MovableVictims, MoveSearch
from gangline.engine.preemption.victim_table import VictimTable
from gangline.engine.quota.limits import QuotaRequest
from gangline.engine.quota.within import is_within_quota
from gangline.engine.reservation.reservations import Reservations
from gangline.engine.scheduling.movable_room import MovableRoom
from gangline.engine.scheduling.room import Allocation
from gangline.model.gangs import Gang
from gangline.model.moves import Move, MovedPod
from gangline.model.plans import Eviction
from gangline.model.pods import GangId, Pod
from gangline.model.queues import Amounts

# These bound a pass.
_GANGS = 4  # that are searched for
_TRIES = 3  # for each, with ever smaller victims
_STEPS = 500  # in each


class Moves(NamedTuple):
    """A way to start a gang. Its members are in the later view and the victims out of it, as after any search."""

    state: GangState
    request: GangRequest
    allocation: Allocation
    destinations: list[tuple[Pod, Shape, int]]


class Mover:
    """The search for moves in one pass."""

    def __init__(
        self,
        context: PassContext,
        pending: PendingGangs,
        gangs: Mapping[GangId, GangState],
        reservations: Reservations,
        table: VictimTable,
    ) -> None:
        self._context, self._pending, self._gangs = context, pending, gangs
        self._reservations, self._table, self._room = reservations, table, MovableRoom(context)

    def find(self, is_worth_it: Callable[[Moves], bool]) -> Moves | None:
        """The way for the gang that has waited longest, of those that have one."""
        for state in islice(self._candidates(), _GANGS):
            request = replace(state.request(), moves_others=True, waits_since=state.gang.waits_since)
            for variant in variants_of(self._context.cluster, request):
                selection = next(selections_of(variant))
                may_move = self._may_move(variant, charge_of(selection))
                if may_move and self._room.could_hold(selection, count_of(selection)):
                    with self._context.transaction.savepoint() as savepoint:
                        found = self._search(state, variant, selection)
                        if found and is_worth_it(found):
                            savepoint.keep()
                            return found
        return None

    def _candidates(self) -> Iterator[GangState]:
        """One gang of each class that may move others, and for which the sums leave room."""
        context, found = self._context, list[tuple[float, GangId, Gang]]()
        for alike in self._pending.classes.by_key.values():
            key = alike.key
            if not (key.is_schedulable and key.request.missing.total and key.request.may_preempt):
                continue
            variants = [
                each for each in key.variants(context.cluster) if self._may_move(each.request, each.least_charge)
            ]
            if not variants or key.refusal(context.quota):
                continue
            if (due := alike.waits_since + context.settings.reserve_after) > context.now:
                context.wake_at(due)
                continue
            context.wake_at(self._room.next_to_settle)
            if any(self._room.could_hold(each.request.pod_sets, each.request.missing.total) for each in variants):
                found += islice(((gang.waits_since, gang.id, gang) for gang in self._refused_in(alike)), 1)
        for _, name, gang in sorted(found, key=lambda each: each[:2]):
            state = self._gangs.get(name) or GangState(context, gang)
            state.wake_when_it_may_evict()
            if state.may_evict and state.members:
                yield state

    def _may_move(self, request: GangRequest, charge: Amounts) -> bool:
        charged = QuotaRequest(self._context.quota, request, charge)
        return is_within_quota(charged) and not any(charged.limits_exceeded())

    def _refused_in(self, alike: EquivalenceClass) -> Iterator[Gang]:
        """Its gangs that have waited long enough, and are known to have no other way to start."""
        context, reason = self._context, self._pending.parked.get(alike)
        is_parked = reason and reason.kind is not ParkKind.UNCHECKED and alike not in self._pending.woken
        for gang in alike.in_order:
            if (due := gang.waits_since + context.settings.reserve_after) > context.now:
                context.wake_at(due)
            elif not (gang.running or gang.awaits or context.by_gang.get(gang.id)):
                state = self._gangs.get(gang.id)
                if is_parked if state is None else _is_refused(state):
                    yield gang

    def _search(self, state: GangState, request: GangRequest, selection: Selection) -> Moves | None:
        context, transaction, fewer_gpus_than = self._context, self._context.transaction, math.inf
        others = (each.capacity for gang, each in self._reservations.made.items() if gang != state.gang.id)
        placer = Placer(transaction, AssignmentKind.NOMINATE, np.zeros(context.nodes.size, np.int64))
        with transaction.respecting((*others, *context.slow_pods.room)):
            for _ in range(_TRIES):
                context.effort.move_searches += 1
                policy = policy_for(context, QuotaRequest(context.quota, request, charge_of(selection)))
                victims = MovableVictims(self._table, policy, self._room.nodes_for(selection), fewer_gpus_than)
                search = MoveSearch(placer, victims, selection, Budget(_STEPS), self._table)
                if (result := search.run({})) is SearchResult.PLACED:
                    break
                if result is not SearchResult.BUDGET_SPENT or search.largest_left_over <= 1:
                    return None
                fewer_gpus_than = search.largest_left_over
            else:
                return None
        for pod_set, rows in search.choices:
            transaction.add(pod_set.shape, Counter(rows), AssignmentKind.NOMINATE)
        is_selection = count_of(selection) < count_of(request.pod_sets)
        allocation = Allocation(result, AssignmentKind.NOMINATE, search.choices, is_selection, victims)
        return Moves(state, request, allocation, search.destinations)


def note_destinations(context: PassContext, moves: Moves) -> None:
    """Holds the victims' new room for the rest of the pass, once their evictions have been planned."""
    for pod, shape, row in moves.destinations:
        context.transaction.add(shape, {row: 1}, AssignmentKind.NOMINATE)
        eviction = replace(context.evictions[pod.key], moves_to=context.nodes.names[row])
        context.evictions[pod.key] = context.evictions_for[eviction.preemptor][pod.key] = eviction


def move_of(context: PassContext, evictions: tuple[Eviction, ...]) -> Move | None:
    """The record of these evictions, if they are moves."""
    if not evictions or not evictions[0].moves_to:
        return None
    cluster, time, pods, longest = context.cluster, math.floor(context.now), [], 0.0
    for each in evictions:
        pod, gang = each.pod, cluster.gang_index.gangs[each.pod.membership.gang]
        name = "" if gang.id.is_lone else gang.id.name
        pods.append(
            MovedPod(
                pod.namespace,
                pod.name,
                pod.controller,
                name,
                gang.queue,
                gang.priority,
                pod.spec.requests,
                each.moves_to,
            )
        )
        to_come_back = max(cluster.queue_sources.repair_timeout_of(pod), context.settings.repair_timeout)
        longest = max(longest, each.grace_period + to_come_back)
    preemptor = str(evictions[0].preemptor)
    return Move(f"move-{time}-{crc32(preemptor.encode()):08x}", time, time + math.ceil(longest), tuple(pods), preemptor)


def _is_refused(state: GangState) -> bool:
    """A search that gave up has not shown that there is no other way."""
    has_failed = state.result in (SearchResult.REFUSED, SearchResult.EXHAUSTED)
    return has_failed and state.minimum_is is None and not (state.is_skipped or state.postponed or state.kept_out)
