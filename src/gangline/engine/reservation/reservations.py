"""Who has reserved what in this pass, and whom that keeps out."""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from gangline.engine.cluster.reserved import ReservedCapacity
from gangline.engine.cluster.running import Overruns
from gangline.engine.context.context import Assignment
from gangline.engine.context.gang_state import Turn
from gangline.engine.pending.proofs import cannot_fit
from gangline.engine.pending.starving import Hopeful
from gangline.engine.placement.pod_sets import PodSet, outline, total_of
from gangline.engine.preemption.candidates import Victims
from gangline.engine.preemption.precheck import big_enough
from gangline.engine.quota.freed import FreedUsage
from gangline.engine.quota.reclaim import Claim, is_beyond_help
from gangline.engine.reservation.earliest_start import Opening, Openings
from gangline.engine.reservation.expected_ends import Departures, PlannedPods
from gangline.model.plans import Reserved
from gangline.model.pods import GangId
from gangline.model.reasons import Cause, CauseKind

# A gang that has waited so many times `reserveAfter` has seen the guesses fail.
_DISTRUST_AFTER = 6


@dataclass(slots=True, eq=False)
class Reservation:
    turn: Turn
    claim: Claim
    start: float
    is_known: bool
    fence: ReservedCapacity
    number: int
    awaits_overruns: bool  # and nothing else


class Reservations:
    def __init__(self, victims: Victims) -> None:
        self.made: dict[GangId, Reservation] = {}
        self.expires = math.inf
        self._victims, self._draft, self._now = victims, victims.draft, victims.now
        self._planned, self._count = PlannedPods(self._draft, self._now), 0
        self._made_before: dict[tuple[GangId, bool], int] = {}  # each gang's first turn, and its spares'
        self._failed: dict[Hashable, int] = {}  # with the draft's version
        self._reaches: dict[Hashable, bool] = {}

    def make(self, turn: Turn, counts_evictions: bool = True) -> Reservation | None:
        """For a gang that has been refused."""
        gang, cluster = turn.gang, self._draft.cluster
        claim = Claim(self._draft.books, gang, turn.least_ask)
        self._victims.note_refusal(gang)
        may_evict = counts_evictions and self._may_evict(turn)
        own = gang.id if gang.running else None
        rights = turn.leaf, gang.priority, gang.policy, may_evict, self._overruns.right_of(gang)
        like_gangs = outline(turn.pod_sets), gang.missing, rights, own
        is_known = cluster.settings.batching and self._failed.get(like_gangs) == self._draft.version
        if is_known or any(map(is_beyond_help, claim.excesses())):
            return None
        self._failed[like_gangs] = self._draft.version
        if any(claim.excesses()) and not cannot_fit(cluster.later, turn.pod_sets, gang.missing):
            return None  # it waits for a cap, not for room
        shapes, timetable = [pod_set.shape for pod_set in turn.pod_sets], self._planned.timetable()
        departures = Departures(self._draft, timetable, claim, shapes, self._now)
        evicts = may_evict and departures.count_evictions()
        self.expires = min(self.expires, departures.next_overrun)
        distrusts_at = gang.waits_since + _DISTRUST_AFTER * cluster.settings.reserve_after
        distrusts = self._now >= distrusts_at
        opening = Openings(cluster, departures, turn.pod_sets, gang.missing).first(distrusts)
        if opening is None or not self._is_entitled(claim, departures, opening):
            return None
        is_due = evicts and opening.is_known and opening.start <= self._now
        if is_due and not departures.has_overruns:  # the victim search has just said otherwise
            if reservation := self.make(turn, counts_evictions=False):
                del self._failed[like_gangs]
            return reservation
        del self._failed[like_gangs]
        passing = {(key, seat.row) for key, seat in self._draft.seats.items() if opening.gone[timetable.slot_of[key]]}
        cause = Cause(CauseKind.RESERVED, str(gang.id))
        fence = ReservedCapacity(cause, opening.nodes, opening.withheld, opening.members, passing)
        self._draft.transaction.fences.append(fence)
        self.made[gang.id] = Reservation(turn, claim, opening.start, opening.is_known, fence, self._count, is_due)
        if not opening.is_known:
            moves_at = departures.next_change_of_guess(opening.start)
            self.expires = min(self.expires, moves_at, math.inf if distrusts else distrusts_at)
        self._count += 1
        return self.made[gang.id]

    @cached_property
    def _overruns(self) -> Overruns:
        return Overruns(self._draft.cluster.running_pods(), self._now)

    def end(self, gang: GangId) -> bool:
        if reservation := self.made.pop(gang, None):
            self._draft.transaction.fences.remove(reservation.fence)
        return reservation is not None

    def touch(self, pod_sets: Sequence[PodSet]) -> bool:
        """Whether these could use any node that is reserved."""
        return any(self._reach(pod_sets, reservation) for reservation in self.made.values())

    def fences_for(
        self, turn: Turn, pod_sets: Sequence[PodSet], holds: list[Assignment], are_spares: bool = False
    ) -> tuple[ReservedCapacity, ...]:
        """Of the gangs ahead of it, for which it would be in the way. Room held by a nomination is never taken."""
        ahead = self._made_before.setdefault((turn.gang.id, are_spares), self._count)
        if not ahead:
            return ()
        barring = [
            reservation
            for reservation in self.made.values()
            if reservation.number < ahead
            and (are_spares or turn.leaf is not reservation.turn.leaf or turn.place > reservation.turn.place)
            and (reservation.fence.members.tags or self._reach(pod_sets, reservation))
            and not self._makes_way(turn, pod_sets, reservation)
        ]
        for reservation in barring:
            if not reservation.is_known:
                self.expires = min(self.expires, self._gap_opens(turn, reservation))
        later, rows = self._draft.cluster.later, [hold.row for hold in holds]
        return tuple(each.fence.around(later, rows) if rows else each.fence for each in barring)

    def admit(self, turn: Turn, pod_sets: Sequence[PodSet], seats: list[Assignment]) -> None:
        """Call it before these are recorded. Work that will be gone in time uses up none of the room beside a gang."""
        for reservation in self.made.values():
            if self._makes_way(turn, pod_sets, reservation):
                reservation.fence.passing.update((seat.pod.key, seat.row) for seat in seats)

    def next_to_come_of_age(self, young: Iterable[Hopeful]) -> float:
        def is_ruled_out(hopeful: Hopeful) -> bool:
            leaf = self._draft.books.leaf_of(hopeful.gang.queue)
            ahead = (r for r in self.made.values() if r.turn.leaf is leaf and r.turn.place < hopeful.place)
            return bool(self._draft.by_gang.get(hopeful.gang.id)) or any(
                self._reach(hopeful.pod_sets, r) for r in ahead
            )

        since = next((hopeful.waits_since for hopeful in young if not is_ruled_out(hopeful)), math.inf)
        return since + self._draft.cluster.settings.reserve_after

    def told(self) -> dict[GangId, Reserved]:
        return {
            gang: Reserved(int(each.fence.nodes.sum()), each.start if each.is_known else None)
            for gang, each in self.made.items()
        }

    def _gap_opens(self, turn: Turn, reservation: Reservation) -> float:
        """The gap before a guessed start grows by a second in each, until this gang would end or lose its shelter."""
        gap, spec = reservation.start - self._now, (turn.gang.policy.runtime, turn.leaf.min_runtime)
        return self._now + min((max(need - gap, 1) for need in spec if need > gap), default=math.inf)

    def _is_entitled(self, claim: Claim, departures: Departures, opening: Opening) -> bool:
        """Then within its limits; and then within its fair share, or below it now."""
        if not self._draft.books.is_shared:
            return True
        losses = departures.losses(opening.gone)
        for account in claim.leaf.path:
            shares = {r: account.share.get(r, 0) for r in account.governed if claim.ask.get(r)}
            is_below = all(account.use.get(r, 0) < share for r, share in shares.items())
            if not is_below and any(claim.ends_at(account, r, losses) > share for r, share in shares.items()):
                return False
        return not any(claim.excesses(losses))

    def _reach(self, pod_sets: Sequence[PodSet], reservation: Reservation) -> bool:
        for pod_set in pod_sets:
            key = pod_set.shape.node_filters, pod_set.shape.requests, reservation
            if key not in self._reaches:
                self._reaches[key] = bool(
                    (big_enough(self._draft.cluster, pod_set.shape) & reservation.fence.nodes).any()
                )
            if self._reaches[key]:
                return True
        return False

    def _may_evict(self, turn: Turn) -> bool:
        return turn.gang.policy.may_evict and not self._victims.bar_on(turn.gang)

    def _makes_way(self, turn: Turn, pod_sets: Sequence[PodSet], reservation: Reservation) -> bool:
        """Whether it will have ended by the start, or could be evicted then."""
        gang, books, taker = turn.gang, self._draft.books, reservation.claim
        if self._now + gang.policy.runtime <= reservation.start:
            return True
        if turn.leaf is taker.leaf and gang.priority >= taker.gang.priority:
            return False
        is_sheltered = gang.policy.protection or self._now + turn.leaf.min_runtime > reservation.start
        if is_sheltered or not self._may_evict(reservation.turn):
            return False
        size = tuple(total_of(pod_sets).items())
        losses = FreedUsage.of_one(turn.leaf, gang.priority, size)
        books.charge(turn.leaf, gang.priority, gang.policy.protection, size)
        objection = Claim(books, taker.gang, taker.ask).objection_to(losses)
        books.charge(turn.leaf, gang.priority, gang.policy.protection, size, -1)
        return objection is None
