"""Each gang's turn in a pass, and what follows from it for the others. A turn can come again."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from gangline.engine.cluster.transaction import AssignmentKind
from gangline.engine.context import nominations as holds
from gangline.engine.context.context import Assignment, Draft
from gangline.engine.context.gang_state import Turn, without
from gangline.engine.pending.candidates import Hopefuls
from gangline.engine.pending.parked import Parking
from gangline.engine.placement.contention import Contention
from gangline.engine.placement.pod_sets import PodSet, seats_for
from gangline.engine.placement.search import Outcome
from gangline.engine.preemption.candidates import Victim, Victims
from gangline.engine.preemption.evictions import Evictions
from gangline.engine.reservation.reservations import Reservation, Reservations
from gangline.engine.scheduling.allocate import Attempts, Finding, Hints
from gangline.engine.scheduling.attempts import Tries
from gangline.engine.scheduling.displace import withdraw_dependants
from gangline.engine.scheduling.order import Line
from gangline.engine.scheduling.repair import give_up_at
from gangline.engine.tables.view import Tag
from gangline.model.gangs import Gang, order_of
from gangline.model.plans import EvictionReason, Feedback
from gangline.model.pods import FIELD_MANAGER, Pod

# Only a chain of gangs, each helped by one behind it in line, takes many. The next pass goes on with it.
_MAX_ROUNDS = 64


class Seating:
    def __init__(self, draft: Draft, now: float, restraints: Feedback, parking: Parking) -> None:
        self.draft, self._cluster, self._now, self._parking = draft, draft.cluster, now, parking
        self._unfit = holds.honour_nominations(draft)
        self.victims = Victims(draft, now, restraints)
        self._attempts = Attempts(draft, self.victims)
        parking.can_start = self._can_start
        self.turns = {gang.id: Turn(draft, gang) for gang in sorted(parking.screen(draft), key=order_of)}
        self.evictions = Evictions(draft, self.victims)
        self.reservations = Reservations(self.victims)
        self._hopefuls = Hopefuls(draft, self.turns.values(), parking, now)
        self._line = Line(draft, self._hopefuls)
        self._outlook = Contention(
            self._cluster, {turn: (turn.pod_sets, turn.gang.missing) for turn in self.turns.values()}
        )
        self._lonely: dict[Tag, dict[Turn, None]] = {}  # refused gangs, by the company that could help them
        self._takers: set[Turn] = set()  # those whose minimum others are to be evicted for
        self._tries = Tries(self.victims, self._outlook, parking.refusals, self._attempts)
        self._freed = 0, 0  # the freeings and evictions that parking has been told of

    def calls(self) -> Iterator[tuple[Turn, bool]]:
        """Each gang, and whether it is its spares' turn. The line is gone through again if anything changed."""
        for self._tries.round in range(_MAX_ROUNDS):
            placings, freeings, evicted = self._tries.placings, self._tries.freeings, len(self.draft.evictions)
            for turn in self.turns.values():
                self._call(turn)
            for due in self._line:
                before = self._tries.freeings
                yield due
                self._note_freeings()
                if self._unfit and before != self._tries.freeings:
                    self._honour_late()
            if (freeings, evicted) != (self._tries.freeings, len(self.draft.evictions)):
                self._reconsider_the_plan()
            elif placings != self._tries.placings:
                self._wake(self._parking.wake(self.draft, self._tries.has_freed))
            elif not self._let_a_broken_gang_go():
                return
            self._note_freeings()

    def start(self, turn: Turn) -> None:
        """Places the gang's minimum, whole or not at all."""
        if (
            turn.kind is AssignmentKind.BIND
            or turn.gang.id not in self.turns  # it is parked, and in line only to reserve
            or not turn.pod_sets
            or turn in self._takers
            or turn.minimum_tried == self._tries.stamp(turn)
        ):
            return
        own = self._holds_of(turn.pod_sets)
        hints, fences = self._hints(turn.pod_sets, own), self.reservations.fences_for(turn, turn.pod_sets, own)
        self.draft.release(own)
        finding = self._tries.for_minimum(turn, hints, fences)
        turn.outcome, turn.nominated = finding.outcome, set()
        if finding.outcome is Outcome.PLACED:
            turn.kind = finding.kind
            self._accept(turn, finding, hints, own)
            if finding.toll and finding.toll.taken:
                self._takers.add(turn)
            self._tries.freeings += self.reservations.end(turn.gang.id)
            self._call(turn, minimum=False)
        else:
            turn.kind = None
            self._refuse(turn, own)
        turn.minimum_tried, turn.spares_tried = self._tries.stamp(turn), None

    def reserve(self, turn: Turn) -> None:
        """If the gang has not started and has waited long, keeps the room that frees soonest from those behind it."""
        if not self._hopefuls.take(turn):
            return
        reservation = self.reservations.make(turn) if turn.kind is None and turn.pod_sets else None
        if reservation and reservation.awaits_overruns:
            reservation = self._evict_overruns(turn.gang)
        if reservation:
            self._hopefuls.drop(self.reservations.touch)
            self._line.close_ranks()
        elif self.turns.get(turn.gang.id, turn).kind:
            self._hopefuls.succeed(turn.place)
        if self.reservations.made and not self._hopefuls:  # no sooner, or short work would overtake a hopeful
            timed = (other for other in self.turns.values() if other.gang.policy.runtime < math.inf)
            self._line.hurry(other for other in timed if other.kind is None and self.reservations.touch(other.pod_sets))

    def expires(self) -> float:
        """When the time alone could next change the plan."""
        reservations = self.reservations
        return min(
            self.victims.expires,
            self.victims.delay_ends,
            reservations.expires,
            reservations.next_to_come_of_age(self._hopefuls.young()),
        )

    def add_spares(self, turn: Turn) -> None:
        """Places members above the minimum. While other queues wait too, it places one and goes back in line."""
        if turn.kind is None or turn.leaf.suspended_by or turn.spares_tried == self._tries.stamp(turn):
            return
        self._outlook.forget(turn)
        for pod_set in turn.spares():
            if self._line.has_others_than(turn.leaf):
                first = next(iter(self._holds_of([pod_set])), None)
                pod_set = PodSet(pod_set.shape, pod_set.role, [first.pod] if first else pod_set.members[:1])
            own = self._holds_of([pod_set])
            hints, fences = self._hints([pod_set], own), self.reservations.fences_for(turn, [pod_set], own, True)
            self.draft.release(own)
            finding = self._tries.for_spares(turn, pod_set, hints, fences)
            if finding.outcome is Outcome.PLACED:
                self._accept(turn, finding, hints, own)
                self._call(turn, minimum=False)
                return
            self._give_up(turn, own)
        turn.spares_tried = self._tries.stamp(turn)

    def _can_start(self, gang: Gang) -> bool:
        turn, expires = Turn(self.draft, gang), self.victims.expires
        with self.draft.transaction.savepoint():
            bias = np.zeros(self._cluster.nodes.size, np.int64)
            starts = bool(turn.pod_sets) and self._attempts.for_minimum(turn, {}, bias).outcome is Outcome.PLACED
        self.victims.expires = expires
        return starts

    def _evict_overruns(self, gang: Gang) -> Reservation | None:
        """Returns what it reserves if that fails."""
        self.reservations.end(gang.id)
        if gang.id not in self.turns:
            self._parking.wake_one(gang)
            self._wake([gang])
        turn = self.turns[gang.id]
        turn.takes_overruns, turn.minimum_tried = True, None
        self.start(turn)
        return None if turn.kind else self.reservations.make(turn, counts_evictions=False)

    def _note_freeings(self) -> None:
        if self._freed != (freed := (self._tries.freeings, len(self.draft.evictions))):
            self._freed, self._tries.has_freed = freed, True
            self._wake(self._parking.wake(self.draft, has_freed=True))

    def _wake(self, gangs: list[Gang]) -> None:
        for gang in gangs:
            turn = self.turns[gang.id] = Turn(self.draft, gang)
            self._call(turn)

    def _call(self, turn: Turn, minimum: bool = True) -> None:
        if turn.pod_sets and minimum and turn.kind is not AssignmentKind.BIND:
            self._line.call(turn)
        if turn.pod_sets and turn.kind and sum(len(pod_set.members) for pod_set in turn.pod_sets) > len(turn.nominated):
            self._line.call(turn, spares=True)

    def _accept(self, turn: Turn, finding: Finding, hints: Hints, own: list[Assignment]) -> None:
        shape_of = self._cluster.shape_of
        seats = [
            Assignment(pod, shape_of(pod), row, finding.kind, planned=True)
            for pod, row in seats_for(finding.spots, hints, self._cluster)
        ]
        self.reservations.admit(
            turn, [PodSet(g.shape, g.role, g.members[: len(rows)]) for g, rows in finding.spots], seats
        )
        self.draft.record(seats)
        seated = {seat.pod.key for seat in seats}
        if finding.kind is AssignmentKind.BIND:
            turn.pod_sets = without(turn.pod_sets, seated)
        else:
            turn.nominated |= seated
        if finding.toll:
            victims = list(finding.toll.taken)
            self.evictions.record(finding.toll, seats)
            self._displace(victims)
            self._attempts.keep_prices(finding, victims)
        self._count_moves(seats, own)
        self._tries.freeings += len(holds.honour(self.draft, [hold for hold in own if hold.pod.key not in seated]))
        if self._lonely:
            self._call_those_helped_by(seats)
        if not turn.pod_sets:
            self._outlook.forget(turn)

    def _count_moves(self, seats: list[Assignment], own: list[Assignment]) -> None:
        """A hold that is confirmed where it was is no news to any other gang."""
        held_at = {hold.pod.key: hold.row for hold in own}
        self._tries.freeings += sum(held_at.get(seat.pod.key, seat.row) != seat.row for seat in seats) if own else 0
        self._tries.placings += sum(seat.kind is AssignmentKind.BIND or seat.pod.key not in held_at for seat in seats)

    def _call_those_helped_by(self, seats: list[Assignment]) -> None:
        for tag in {tag for shape in {seat.shape for seat in seats} for tag in shape.footprint.tags}:
            for turn in self._lonely.pop(tag, ()):
                self._line.call(turn)

    def _displace(self, victims: list[Victim]) -> None:
        """Strikes out what the pass had planned for these victims. They are out of the views already."""
        planned = [seat for victim in victims for seat in victim.seats if seat.kind is not AssignmentKind.RUN]
        withdrawn = [seat for seat in planned if seat.kind is AssignmentKind.BIND]
        self.draft.forget(planned)
        withdrawn += withdraw_dependants(self.draft, withdrawn)
        for victim in victims:
            if victim.evicts and not victim.is_spare and victim.gang and (turn := self.turns.get(victim.gang.id)):
                turn.begin_again()
                self._tries.freeings += self.reservations.end(turn.gang.id)  # it was for the missing members alone
                self._call(turn)
        self._lose([seat for seat in planned if seat.kind is AssignmentKind.NOMINATE])
        for turn in {self.turns[seat.pod.membership.gang] for seat in withdrawn}:
            turn.reconsider()
            if turn.withdrawn_in != self._tries.round:  # once a round, so that a round ends whatever happens
                turn.withdrawn_in = self._tries.round
                self._call(turn)
        self._tries.freeings += len(withdrawn)

    def _refuse(self, turn: Turn, own: list[Assignment]) -> None:
        self._give_up(turn, own)
        self._outlook.forget(turn)
        for pod_set in turn.pod_sets:
            for tag in pod_set.shape.relies_on:
                self._lonely.setdefault(tag, {})[turn] = None

    def _give_up(self, turn: Turn, own: list[Assignment]) -> None:
        """Of these released holds, ends those that we wrote. Someone else's may be a plan that we cannot see.

        A file from kubectl does not name the writer. There, we end them if we ourselves have broken up that plan.
        """
        writers = (FIELD_MANAGER, "") if turn.displaced else (FIELD_MANAGER,)
        kept = [hold for hold in own if not hold.planned and hold.pod.nominated_by not in writers]
        self.draft.restore(kept)
        self._tries.freeings += len(own) - len(kept)

    def _let_a_broken_gang_go(self) -> bool:
        """Only once all else is at rest, and one at a time: room that is freed may mend the next."""
        for key, gang in sorted(self._cluster.gang_index.incomplete.items()):
            if (key in self.turns and self.turns[key].kind) or self.victims.bar_on_all(key):
                continue
            deadline = give_up_at(self.draft, gang)
            victim = self.victims.whole(gang) if deadline is not None and deadline <= self._now else None
            if victim and not self.victims.is_undeletable(victim):
                self.draft.enter(victim.seats, -1)
                self.evictions.condemn({victim: EvictionReason.GANG_INCOMPLETE}, key)
                self._displace([victim])
                self._reconsider_the_plan()
                return True
        return False

    def _reconsider_the_plan(self) -> None:
        """After room has been freed."""
        self._lose(holds.review(self.draft))
        self._tries.freeings += len(self.evictions.reprieve())
        self._takers = {self.turns[gang] for gang in self.evictions.takers()}

    def _lose(self, lost: list[Assignment]) -> None:
        self._tries.freeings += len(lost)
        for hold in lost:
            if turn := self._turn_of(hold.pod):
                turn.displaced = True
                turn.nominated.discard(hold.pod.key)

    def _honour_late(self) -> None:
        """Room that has just been freed goes first to the nominations that it kept from holding."""

        def is_open(pod: Pod) -> bool:
            turn = self._turn_of(pod)
            if turn is None or pod not in turn.gang.schedulable:
                return True
            is_given_up = turn.minimum_tried is not None and (turn.displaced or pod.nominated_by == FIELD_MANAGER)
            return turn.kind is None and not is_given_up

        claims = [claim for claim in self._unfit if claim.pod.key not in self.draft.seats and is_open(claim.pod)]
        self._unfit = holds.honour(self.draft, claims)

    def _holds_of(self, pod_sets: Sequence[PodSet]) -> list[Assignment]:
        seats = self.draft.seats
        return [seats[pod.key] for pod_set in pod_sets for pod in pod_set.members if pod.key in seats]

    def _hints(self, pod_sets: Sequence[PodSet], own: list[Assignment]) -> Hints:
        pods = (
            (pod for pod_set in pod_sets for pod in pod_set.members if pod.nominated) if self._cluster.nominees else ()
        )
        named = {pod.key: row for pod in pods if (row := holds.row_named_by(self.draft, pod)) is not None}
        return named | {hold.pod.key: hold.row for hold in own}

    def _turn_of(self, pod: Pod) -> Turn | None:
        return self.turns[pod.membership.gang] if self._cluster.is_ours(pod) else None
