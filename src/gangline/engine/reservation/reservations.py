"""Who has reserved what in this pass, and which gangs must leave that room free."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from gangline.engine.cluster.request import GangRequest, PodSet, charge_of
from gangline.engine.cluster.reserved import ReservedCapacity
from gangline.engine.cluster.running import Overruns
from gangline.engine.context.context import Assignment, PassContext
from gangline.engine.context.gang_state import GangState, waits_since
from gangline.engine.context.policy import VictimPolicy, policy_for
from gangline.engine.placement.bounds import cannot_fit
from gangline.engine.placement.dated import ways_to_start
from gangline.engine.placement.fit import big_enough
from gangline.engine.placement.variants import confined, least_charge
from gangline.engine.quota.freed import FreedUsage, VictimCharge
from gangline.engine.quota.limits import QuotaRequest
from gangline.engine.quota.order import Tiers, stays_within_quota, tiers_of
from gangline.engine.quota.reclaim import ReclaimRules
from gangline.engine.quota.tree import QuotaNode
from gangline.engine.quota.wait import Wait
from gangline.engine.reservation.earliest_start import EarliestStart, StartSearch
from gangline.engine.reservation.expected_ends import ExpectedEnds, PlannedPods, ends_in_time, horizon_for
from gangline.engine.reservation.limits import LongWaiting, ReservedLimits
from gangline.model.gangs import Gang, GangOrder, Minimum
from gangline.model.plans import Reserved
from gangline.model.pods import GangId, Protection
from gangline.model.queues import Amounts
from gangline.model.reasons import Cause, CauseKind

# A gang that has waited so many times `reserveAfter` has seen the guesses fail.
_DISTRUST_AFTER = 6


@dataclass(slots=True)
class _Offer:
    """The start that a request could reserve."""

    request: QuotaRequest
    start: EarliestStart
    ends: ExpectedEnds
    awaits_overruns: bool


@dataclass(slots=True, eq=False)
class Reservation:
    """One gang's expected start, and the room that is kept for it until then."""

    state: GangState
    request: QuotaRequest
    start: float
    is_known: bool  # the start needs no guess
    capacity: ReservedCapacity
    awaits_overruns: bool  # and nothing else: it could start now, by evicting them
    number: int  # how many were made before it
    waits_since: float

    def is_ahead_of(self, order: GangOrder, user: str) -> bool:
        """Whether it comes before the minimum of a gang of its own queue, as one for elastic pods never does."""
        own = self.state.order
        is_ahead = own < order if user == self.state.gang.user else own[:2] <= order[:2]
        return is_ahead and not self.request.gang.is_growth

    def stays_ahead_of(self, gang: Gang, order: GangOrder) -> bool:
        """Whether it would do so however long that gang waited."""
        state = self.state
        is_firm = (
            gang.user == state.gang.user or state.order[:2] < order[:2] or state.waited_longest_since < gang.waits_since
        )
        return is_firm and self.is_ahead_of(order, gang.user)


class Reservations:
    """The reservations of one pass."""

    def __init__(self, context: PassContext, long_waiting: LongWaiting) -> None:
        self.made: dict[GangId, Reservation] = {}
        self._context, self._planned, self._count = context, PlannedPods(context), 0
        self.limits = ReservedLimits(context, self._planned, long_waiting)
        self._made_before: dict[tuple[GangId, bool], int] = {}  # at each gang's first turn, and its elastic pods'
        self._failed: dict[
            tuple[GangRequest, float], int
        ] = {}  # by request and horizon, with the length of the context's change log
        self._overlaps: dict[Hashable, bool] = {}
        self._evictable: dict[Hashable, bool] = {}  # would-be backfill, as judged at one length of the change log
        self._policies: dict[Reservation, VictimPolicy] = {}
        self._judged_at = -1

    def find(self, state: GangState, counts_evictions: bool = True) -> Reservation | None:
        """What a gang that cannot start now could reserve. It holds only once it is passed to `add`."""
        request = replace(state.request(), overrun_right=self._overruns.right_of(state.gang))
        return self._find(state, request, state.gang.waits_since, counts_evictions)

    def find_for_elastic_pods(self, state: GangState) -> Reservation | None:
        """What a running gang could reserve for its next elastic pod or subgroup, if that has waited long enough."""
        context, members = self._context, state.next_elastic()
        if not members or self.overlap(tuple(members)):
            return None
        if (due := waits_since(members) + context.settings.reserve_after) > context.now:
            context.wake_at(due)
            return None
        return self._find(state, state.request_for(members), waits_since(members), True)

    def add(self, reservation: Reservation) -> None:
        self.made[reservation.state.gang.id] = reservation
        self._context.transaction.reserved.append(reservation.capacity)
        self._count += 1

    def end(self, gang: GangId) -> None:
        if reservation := self.made.pop(gang, None):
            self._context.transaction.reserved.remove(reservation.capacity)
            self._context.note_release()

    def overlap(self, pod_sets: Sequence[PodSet]) -> bool:
        """Whether these members could use any node that is reserved."""
        return any(self._could_use(pod_sets, reservation) for reservation in self.made.values())

    def note_turn(self, state: GangState, is_elastic: bool = False) -> int:
        """Returns how many reservations were made before the gang's first turn. Later ones are behind it in line."""
        return self._made_before.setdefault((state.gang.id, is_elastic), self._count)

    def to_respect(
        self, state: GangState, pod_sets: Sequence[PodSet], nominations: list[Assignment], is_elastic: bool = False
    ) -> tuple[ReservedCapacity, ...]:
        """What is reserved for the gangs ahead that these members would delay. Their own nominations stay theirs."""
        ahead = self.note_turn(state, is_elastic)
        if not ahead:
            return ()
        has_the_quota = not state.minimum_is and stays_within_quota(state.leaf, state.least_charges)
        respected = [
            reservation
            for reservation in self.made.values()
            if reservation.number < ahead
            and reservation.state is not state
            and (
                is_elastic
                or state.leaf is not reservation.state.leaf
                or reservation.is_ahead_of(state.order, state.gang.user)
            )
            and (reservation.capacity.members.tags or self._could_use(pod_sets, reservation))
            and not (has_the_quota and _borrows_elsewhere(reservation, state.leaf))
            and not self._may_backfill(state, pod_sets, reservation)
        ]
        for reservation in respected:
            if not reservation.is_known:
                self._context.wake_at(self._when_gap_suffices(state, reservation))
        later, rows = self._context.cluster.later, [each.row for each in nominations]
        return tuple(each.capacity.apart_from(later, rows) if rows else each.capacity for each in respected)

    def backfilled_by(self, state: GangState, pod_sets: Sequence[PodSet]) -> list[ReservedCapacity]:
        """What is reserved for gangs that these members, which are yet to be charged, will not delay."""
        near = (each for each in self.made.values() if self._could_use(pod_sets, each))
        return [each.capacity for each in near if self._may_backfill(state, pod_sets, each)]

    def rule_out(self, gang: Gang, order: GangOrder, pod_sets: Sequence[PodSet]) -> bool:
        """Whether a gang would not reserve however long it waited, since one ahead in its queue has its nodes."""
        leaf = self._context.quota.leaf_of(gang.queue)
        ahead = (each for each in self.made.values() if each.state.leaf is leaf and each.stays_ahead_of(gang, order))
        return any(self._could_use(pod_sets, each) for each in ahead)

    def summary(self) -> dict[GangId, Reserved]:
        """What the plan says of each."""
        return {
            gang: Reserved(int(each.capacity.nodes.sum()), each.start if self._can_be_promised(each) else None)
            for gang, each in self.made.items()
        }

    def _can_be_promised(self, reservation: Reservation) -> bool:
        """Not by a guess, nor while it yields to short work, nor if a dated reservation closes its nodes by then."""
        context, gang, start = self._context, reservation.state.gang, reservation.start
        if not reservation.is_known or context.yields_to_short_work(gang):
            return False
        if not context.cluster.dated.current:
            return True
        nodes = (context.nodes.names[row] for row in reservation.capacity.nodes.nonzero()[0].tolist())
        closures = context.cluster.dated.closures(gang.queue, gang.policy.runtime, nodes)
        return not any(each.closes_at < start < each.reservation.end for each in closures)

    @cached_property
    def _overruns(self) -> Overruns:
        return Overruns(self._context.cluster.running_pods(), self._context.now)

    def _find(self, state: GangState, request: GangRequest, since: float, counts_evictions: bool) -> Reservation | None:
        context = self._context
        state.wake_when_it_may_evict()
        # Of its wait, an estimate reads only whether its queue's patience has run out.
        is_patient = Wait(since, context.now, state.leaf, context.settings).is_patient
        is_paused = not (counts_evictions and state.may_evict)
        request = replace(request, is_paused=is_paused, waits_since=math.inf if is_patient else -math.inf)
        horizon = horizon_for(context, since)
        if context.settings.batching and self._failed.get((request, horizon)) == len(context.changes):
            return None
        distrusts_at = since + _DISTRUST_AFTER * context.settings.reserve_after
        if context.cluster.learnt.past.runtimes:  # those favour no work for its youth
            distrusts_at = math.inf
        variants = (QuotaRequest(context.quota, x, least_charge(x)) for x in ways_to_start(context.cluster, request))
        offers = filter(None, (self._offer(each, horizon, context.now >= distrusts_at) for each in variants))
        offer = min(offers, key=_soonest_first, default=None)
        if offer is None:
            self._failed[request, horizon] = len(context.changes)
            return None
        start, slots = offer.start, context.cluster.running_pods().slot_of
        if not start.is_known:
            context.wake_at(offer.ends.next_change_of_guess(start.time))
            context.wake_at(distrusts_at)
        backfilled = {(key, each.row) for key, each in context.assignments.items() if start.gone[slots[key]]}
        cause = Cause(CauseKind.RESERVED, str(state.gang.id))
        capacity = ReservedCapacity(cause, start.nodes, start.withheld, start.members, backfilled)
        return Reservation(
            state, offer.request, start.time, start.is_known, capacity, offer.awaits_overruns, self._count, since
        )

    def _offer(self, request: QuotaRequest, horizon: float, distrusts_guesses: bool) -> _Offer | None:
        """The earliest start, if the gang is entitled to it. `distrusts_guesses` only changes its nodes."""
        context, gang = self._context, request.gang
        if request.is_beyond_help():
            return None
        if any(request.limits_exceeded()) and not cannot_fit(context.cluster.later, gang.pod_sets, gang.missing):
            return None  # it waits for a cap, not for room
        context.effort.start_searches += 1
        ends = ExpectedEnds(context, self._planned.with_running(), request, horizon)
        evicts = not gang.is_paused and ends.count_evictions()
        context.wake_at(ends.next_overrun)
        start = StartSearch(context.cluster, ends, gang).run(distrusts_guesses)
        if start is None or not self._is_entitled(request, ends, start):
            return None
        is_due = evicts and start.is_known and start.time <= context.now
        if is_due and not ends.has_overruns:  # the estimate is wrong: the victim search has just failed
            return self._offer(
                QuotaRequest(context.quota, replace(gang, is_paused=True), request.charge), horizon, distrusts_guesses
            )
        return _Offer(request, start, ends, is_due)

    def _is_entitled(self, request: QuotaRequest, ends: ExpectedEnds, start: EarliestStart) -> bool:
        """Whether it would start within its caps, and its queues are below their shares or would end within them."""
        if not self._context.quota.is_shared:
            return True
        freed = ends.freed_usage(start.gone)
        for queue in request.leaf.path:
            shares = request.shares_in(queue)
            is_below = all(queue.use.get(r, 0) < share for r, share in shares.items())
            if not is_below and any(request.ends_at(queue, r, freed) > share for r, share in shares.items()):
                return False
        return not any(request.limits_exceeded(freed))

    def _when_gap_suffices(self, state: GangState, reservation: Reservation) -> float:
        """When this gang could be evicted before a guessed start. That gap grows by a second in each."""
        lacking = state.leaf.min_runtime - (reservation.start - self._context.now)
        return self._context.now + max(lacking, 1) if lacking > 0 else math.inf

    def _could_use(self, pod_sets: Sequence[PodSet], reservation: Reservation) -> bool:
        for pod_set in pod_sets:
            shape = pod_set.shape
            key = shape.node_filters, shape.requests, reservation
            if key not in self._overlaps:
                self._overlaps[key] = bool((big_enough(self._context.nodes, shape) & reservation.capacity.nodes).any())
            if self._overlaps[key]:
                return True
        return False

    def _may_backfill(self, state: GangState, pod_sets: Sequence[PodSet], reservation: Reservation) -> bool:
        """Whether these members will have ended by the reserved start, or could be evicted then."""
        context, gang, now, reserver = self._context, state.gang, self._context.now, reservation.request
        if ends_in_time(context, gang, reservation.start, reservation.is_known, reservation.waits_since):
            return True
        if state.leaf is reserver.leaf and gang.priority >= reserver.gang.priority:
            return False
        if state.leaf is not reserver.leaf and context.cluster.learnt.runtime_of(gang) < math.inf:
            return False  # it is expected to be still there, and would only lose its work
        is_protected = gang.policy.protection or now + state.leaf.min_runtime > reservation.start
        if is_protected or not reservation.state.may_evict or state.is_under_a_budget:
            return False
        if self._judged_at != len(context.changes) or not context.settings.batching:
            self._judged_at, self._evictable, self._policies = len(context.changes), {}, {}
        if reservation not in self._policies:
            self._policies[reservation] = policy_for(context, reserver)
        if self._policies[reservation].could_limit_loss(state.leaf):
            return False
        key = reservation, state.leaf, gang.priority, tuple(pod_sets)
        if key not in self._evictable:
            self._evictable[key] = self._could_evict(*key)
        return self._evictable[key]

    def _could_evict(
        self, reservation: Reservation, leaf: QuotaNode, priority: int, pod_sets: Sequence[PodSet]
    ) -> bool:
        """Whether the gang that reserves could evict such members, however much they would lose."""
        cluster = self._context.cluster
        ways = confined(cluster, tuple(pod_sets), Minimum(1)) if cluster.charging.varies else [pod_sets]
        in_its_way = [way for way in ways if self._could_use(way, reservation)] or ways
        return all(self._could_evict_at(reservation, leaf, priority, charge_of(way)) for way in in_its_way)

    def _could_evict_at(self, reservation: Reservation, leaf: QuotaNode, priority: int, amounts: Amounts) -> bool:
        charge = tuple(amounts.items())
        freed = FreedUsage.of_one(leaf, priority, VictimCharge(charge, charge))
        with self._context.quota.assuming(leaf, priority, Protection.NONE, charge):
            return not ReclaimRules(reservation.request).denies(freed)


def _soonest_first(offer: _Offer) -> tuple[float, bool, Tiers]:
    """Orders the offers for a gang's variants."""
    return offer.start.time, not offer.start.is_known, tiers_of(offer.request.leaf, offer.request.charge)


def _borrows_elsewhere(reservation: Reservation, leaf: QuotaNode) -> bool:
    """Whether the gang that reserves is of another queue, and would borrow. It yields to a minimum within quota."""
    theirs = reservation.state.leaf
    return theirs is not leaf and not stays_within_quota(theirs, [reservation.request.charge])
