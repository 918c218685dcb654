"""Whose turn is next.

Gangs that are bound in part, or restarting, go first. Then `quota/order.py` picks a queue. In a queue, gangs go by
priority and age, and every minimum comes before any elastic pod. Behind a reservation, short work may go first.
"""

import heapq
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from gangline.engine.cluster.request import charge_of, count_of
from gangline.engine.cluster.transaction import AssignmentKind
from gangline.engine.context.context import PassContext
from gangline.engine.context.gang_state import GangState
from gangline.engine.pending.starving import ReservationCandidates
from gangline.engine.placement.pod_sets import selections
from gangline.engine.placement.variants import confined
from gangline.engine.quota.order import Head, OrderKey, QueueOrder, order_key
from gangline.engine.quota.tree import QuotaNode
from gangline.model.gangs import GangOrder, Minimum
from gangline.model.pods import GangId, Pod
from gangline.model.queues import Amounts
from gangline.model.resources import add_to


class Turn(NamedTuple):
    """One gang's chance to place its minimum, or some of its elastic pods."""

    state: GangState
    is_elastic: bool


class ActiveQueue:
    """The gangs of one pass, and the turns that are due. A gang that is pushed again keeps its place."""

    def __init__(self, context: PassContext, gangs: dict[GangId, GangState], candidates: ReservationCandidates) -> None:
        self.gangs = gangs  # those that may be placed; parked gangs get turns only to reserve
        self.round = -1
        self._context, self._candidates = context, candidates
        self._states: dict[GangOrder, GangState] = {}
        self._part_bound: list[GangOrder] = []  # a heap
        self._due: dict[QuotaNode, list[OrderKey]] = {}  # heaps
        self._pushed: set[tuple[bool, GangOrder]] = set()
        self._backfilling: set[GangOrder] = set()
        self._queues: QueueOrder | None = None  # until two leaves compete
        # The queues that the order has yet to judge again:
        self._changed: set[QuotaNode] = set()
        self._logs = context.quota.changes.reader(), candidates.changes.reader(from_the_start=True)

    def begin_round(self) -> None:
        """Gives a turn to every gang that has members left to place."""
        self.round += 1
        for state in self.gangs.values():
            self.push(state)

    def push(self, state: GangState) -> None:
        """Gives a gang turns for whatever it has left to place."""
        if state.members and state.minimum_is is not AssignmentKind.BIND:
            self.push_minimum(state)
        self.push_elastic(state)

    def push_minimum(self, state: GangState) -> None:
        self._push(state, is_elastic=False)

    def push_elastic(self, state: GangState) -> None:
        if state.members and state.minimum_is and count_of(state.members) > len(state.nominated):
            self._push(state, is_elastic=True)

    def pop(self) -> Turn | None:
        """The next turn. None once the round is over."""
        if not self._pushed and not self._candidates.parked:
            return None
        if self._part_bound:
            is_elastic, order = False, heapq.heappop(self._part_bound)
        else:
            leaf = self._next_leaf()
            if self._is_headed_by_a_parked_gang(leaf):
                candidate = self._candidates.call_first(leaf)
                # The pass may have woken it since.
                self.push_minimum(self._states.get(candidate.order) or GangState(self._context, candidate.gang))
            key = heapq.heappop(self._due[leaf])
            is_elastic, order = key.is_elastic, key.gang
            self._changed.update(leaf.path)
            if not self._due[leaf]:
                del self._due[leaf]
        self._pushed.remove((is_elastic, order))
        return Turn(self._states[order], is_elastic)

    def state_of(self, pod: Pod) -> GangState | None:
        """The state of a nominee's gang. None for another scheduler's pod."""
        return self.gangs[pod.membership.gang] if self._context.cluster.is_ours(pod) else None

    def has_others_than(self, leaf: QuotaNode) -> bool:
        """Whether any other queue has a turn due."""
        parked = self._candidates.parked
        return len(self._due) > (leaf in self._due) or len(parked) > (leaf in parked)

    def put_backfill_first(self, states: Iterable[GangState]) -> None:
        """Lets these go first within their priority: the shortest, and of those the largest."""
        self._backfilling = {state.order for state in states}
        for leaf in {self._states[order].leaf for order in self._backfilling} & self._due.keys():
            self._due[leaf] = sorted(self._key(key.gang, key.is_elastic) for key in self._due[leaf])
            self._changed.update(leaf.path)

    def reorder(self) -> None:
        """Orders the queues afresh. It is cheaper than revising the order after many candidates have been dropped."""
        self._queues = QueueOrder(self._context.quota.hierarchy)
        self._changed.update(queue for leaf in (*self._due, *self._candidates.parked) for queue in leaf.path)

    def _push(self, state: GangState, is_elastic: bool) -> None:
        self._states[state.order] = state
        if (is_elastic, state.order) in self._pushed:
            return
        self._pushed.add((is_elastic, state.order))
        if state.gang.goes_first and not is_elastic:
            heapq.heappush(self._part_bound, state.order)
        else:
            heapq.heappush(self._due.setdefault(state.leaf, []), self._key(state.order, is_elastic))
            self._changed.update(state.leaf.path)

    def _key(self, order: GangOrder, is_elastic: bool) -> OrderKey:
        if order not in self._backfilling:
            return order_key(order, is_elastic)
        state = self._states[order]
        least = next(selections(state.pod_sets, state.gang.missing), ())
        return order_key(
            order, is_elastic, state.gang.policy.runtime, sum(each.shape.gpus * each.count for each in least)
        )

    def _next_leaf(self) -> QuotaNode:
        leaf: QuotaNode | None = next(iter(self._due or self._candidates.parked))
        if leaf and self.has_others_than(leaf):
            self._queues = self._queues or self._candidates.starving.queue_order()
            self._changed.update(*(log.take() for log in self._logs))
            self._queues.revise(self._changed, self._head_of)
            self._changed.clear()
            leaf = self._queues.first()
        assert leaf
        return leaf

    def _is_headed_by_a_parked_gang(self, leaf: QuotaNode) -> bool:
        parked, due = self._candidates.parked.get(leaf), self._due.get(leaf)
        return parked is not None and (due is None or order_key(parked[0].order) <= due[0])

    def _head_of(self, leaf: QuotaNode) -> Head | None:
        if self._is_headed_by_a_parked_gang(leaf):
            return self._candidates.parked[leaf][0].head
        key = self._due[leaf][0] if leaf in self._due else None
        return key and (key, self._charges_of(self._states[key.gang], key.is_elastic))

    def _charges_of(self, state: GangState, is_elastic: bool) -> Sequence[Amounts]:
        """What a turn would add to its queue's use, on each choice of models."""
        cluster = self._context.cluster
        if is_elastic:
            first = tuple(pod_set.of_size(1) for pod_set in islice(state.elastic_members(), 1))
            if not cluster.charging.varies:
                return [charge_of(first)]
            return list(map(charge_of, confined(cluster, first, Minimum(1), state.request().models_in_use)))
        if not state.members or state.minimum_is:
            return [{}]
        if not (nominations := self._context.nominations_of(state.gang.id)):
            return state.least_charges
        charges = list(map(dict, state.least_charges))
        for nomination in nominations:  # those are charged already
            for charge in charges:
                add_to(charge, nomination.shape.charge, -1)
        return charges
