"""Whose turn is next.

Gangs that are bound in part, or restarting, go first. Then `quota/order.py` picks a queue, but only work within its
quota comes before the gang that has waited longest (`longest_waiting.py`). In a queue, every minimum comes before any
elastic pod, and gangs go by priority, by user (`line.py`) and by age. Work that is guessed to be short goes early,
and once nobody is left to reserve, all gangs go by their runtimes.
"""

import heapq
import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

from gangline.engine.cluster.learnt import SHORT
from gangline.engine.cluster.request import charge_of, count_of
from gangline.engine.cluster.transaction import AssignmentKind
from gangline.engine.context.context import PassContext
from gangline.engine.context.gang_state import GangState
from gangline.engine.pending.starving import ReservationCandidate, ReservationCandidates
from gangline.engine.placement.pod_sets import selections
from gangline.engine.placement.variants import confined
from gangline.engine.quota.order import Head, OrderKey, QueueOrder, order_key, stays_within_quota
from gangline.engine.quota.tree import QuotaNode
from gangline.engine.scheduling.line import Line
from gangline.engine.scheduling.longest_waiting import LongestWaiting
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
        self._due: dict[QuotaNode, Line] = {}
        self._longest = LongestWaiting(context, candidates)
        self._first: ReservationCandidate | None = None  # of those, as the order of the queues knows it
        self._pushed: set[tuple[bool, GangOrder]] = set()
        self._first_yields = False  # to short work
        self._by_guesses = bool(context.cluster.learnt.past.runtimes) and context.settings.order != "age"
        self._backfilling: dict[GangOrder, OrderKey] = {}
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
            first, since = (self._candidates and self._longest.first()) or (None, math.inf)
            leaf = self._leaf_given(first)
            if candidate := self._candidate_at_the_head(leaf):
                self._candidates.call(candidate)
                # The pass may have woken it since.
                self.push_minimum(
                    state := self._states.get(candidate.order) or GangState(self._context, candidate.gang)
                )
                state.waited_longest_since = since if candidate is first else math.inf
                if state.gang.goes_first:
                    return self.pop()
                user, key = state.gang.user, self._key(candidate.order, False)
            else:
                user, key = self._due[leaf].first()
            self._due[leaf].remove(user, key)
            is_elastic, order = key.is_elastic, key.gang
            self._changed.update(leaf.path)
            if not self._due[leaf]:
                del self._due[leaf]
        self._pushed.remove((is_elastic, order))
        return Turn(self._states[order], is_elastic)

    def longest_waiting_to_grow(self) -> GangState | None:
        return self._longest.to_grow(self.gangs.values())

    def state_of(self, pod: Pod) -> GangState | None:
        """The state of a nominee's gang. None for another scheduler's pod."""
        return self.gangs[pod.membership.gang] if self._context.cluster.is_ours(pod) else None

    def has_others_than(self, leaf: QuotaNode) -> bool:
        """Whether any other queue has a turn due."""
        parked = self._candidates.parked
        return len(self._due) > (leaf in self._due) or len(parked) > (leaf in parked)

    def put_backfill_first(self, is_in_a_gap: Callable[[GangState], bool]) -> None:
        """Lets the gangs with a guessed runtime go first within their priority, and those in a gap that declare one.

        The shortest is first, and of those the largest.
        """
        learnt = self._context.cluster.learnt
        for state in self.gangs.values():
            if state.minimum_is or not state.members or state.order in self._backfilling:
                continue
            if learnt.runtime_of(state.gang) < math.inf or (
                state.gang.policy.runtime < math.inf and is_in_a_gap(state)
            ):
                self._go_by_runtime(state)
        for leaf in {self._states[order].leaf for order in self._backfilling} & self._due.keys():
            self._due[leaf].sort_again(lambda key: self._key(key.gang, key.is_elastic))
            self._changed.update(leaf.path)

    def reorder(self) -> None:
        """Orders the queues afresh. It is cheaper than revising the order after many candidates have been dropped."""
        self._queues = QueueOrder(self._context.quota.hierarchy, self._context.cluster.learnt)
        self._changed.update(queue for leaf in (*self._due, *self._candidates.parked) for queue in leaf.path)

    def _push(self, state: GangState, is_elastic: bool) -> None:
        self._states[state.order] = state
        if (is_elastic, state.order) in self._pushed:
            return
        self._pushed.add((is_elastic, state.order))
        if state.gang.goes_first and not is_elastic:
            heapq.heappush(self._part_bound, state.order)
        else:
            if state.leaf not in self._due:
                self._due[state.leaf] = Line(partial(self._context.users.standing_of, state.leaf.name))
            if self._by_guesses and not is_elastic and self._context.cluster.learnt.is_short(state.gang):
                self._go_by_runtime(state)
            self._due[state.leaf].push(state.gang.user, self._key(state.order, is_elastic))
            self._changed.update(state.leaf.path)

    def _go_by_runtime(self, state: GangState) -> None:
        gang, least = state.gang, next(selections(state.pod_sets, state.gang.missing), ())
        learnt, gpus = self._context.cluster.learnt, sum(x.shape.gpus * x.count for x in least)
        self._backfilling[state.order] = order_key(
            state.order, False, learnt.cost_of(gang), gpus, learnt.runtime_of(gang) <= SHORT
        )

    def _key(self, order: GangOrder, is_elastic: bool) -> OrderKey:
        return (not is_elastic and self._backfilling.get(order)) or order_key(order, is_elastic)

    def _leaf_given(self, first: ReservationCandidate | None) -> QuotaNode:
        """The leaf whose turn it is, if this gang has waited longest."""
        leaf_of = self._context.quota.leaf_of
        if first is not self._first:
            self._changed.update(
                queue for each in (first, self._first) if each for queue in leaf_of(each.gang.queue).path
            )
            self._first, self._first_yields = (
                first,
                first is not None and self._context.yields_to_short_work(first.gang),
            )
        if first is None:
            return self._next_leaf()
        own = leaf_of(first.gang.queue)
        if stays_within_quota(own, first.charges) or (leaf := self._next_leaf()) is own:
            return own
        return leaf if self._queues and self._queues.goes_early(leaf, if_short=self._first_yields) else own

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

    def _candidate_at_the_head(self, leaf: QuotaNode) -> ReservationCandidate | None:
        """The gang that has waited longest, or a parked one, if the leaf's next turn is for that."""
        parked, line, first = self._candidates.parked.get(leaf), self._due.get(leaf), self._first
        if first and self._context.quota.leaf_of(first.gang.queue) is leaf:
            others = [order_key(each.order) for each in (parked or ())[:1]] + ([line.first()[1]] if line else [])
            is_short = not self._first_yields or self._context.cluster.learnt.is_short(first.gang)
            if all(order_key(first.order, is_short=is_short).rank <= key.rank for key in others):
                return first
        if parked and line and line.place_of(*line.first()) < line.place_of(parked[0].gang.user, parked[0].head[0]):
            return None
        return parked[0] if parked else None

    def _head_of(self, leaf: QuotaNode) -> Head | None:
        if candidate := self._candidate_at_the_head(leaf):
            return candidate.head
        key = self._due[leaf].first()[1] if leaf in self._due else None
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
