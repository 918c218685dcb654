"""The loop of one pass. Start reading the engine here."""

import math
from collections.abc import Iterable

from gangline.engine.cluster.transaction import AssignmentKind
from gangline.engine.context import nominations
from gangline.engine.context.context import Assignment, PassContext
from gangline.engine.context.gang_state import GangState
from gangline.engine.pending.gangs import PendingGangs
from gangline.engine.pending.limit import PassLimit
from gangline.engine.pending.starving import ReservationCandidates, StarvingGangs
from gangline.engine.placement.dated import ways_to_start
from gangline.engine.placement.search import SearchResult
from gangline.engine.preemption.evictions import Evictions
from gangline.engine.preemption.later_reprieves import LaterReprieves
from gangline.engine.preemption.refusals import Refusals
from gangline.engine.preemption.victim_table import VictimTable
from gangline.engine.reservation.reservations import Reservation, Reservations
from gangline.engine.scheduling.allocate import Allocator
from gangline.engine.scheduling.awaiting_boot import AwaitingBoot
from gangline.engine.scheduling.call_off import call_off
from gangline.engine.scheduling.displace import displace, note_lost_nominations
from gangline.engine.scheduling.moves import Mover, note_destinations
from gangline.engine.scheduling.order import ActiveQueue, Turn
from gangline.engine.scheduling.out_of_time import out_of_time
from gangline.engine.scheduling.repair import left_incomplete, past_repair
from gangline.engine.scheduling.rivals import Rivals
from gangline.engine.scheduling.room import RoomSearch
from gangline.model.gangs import Gang
from gangline.model.pods import FIELD_MANAGER, GangId, Pod
from gangline.model.reasons import OutOfTime

# Only a chain of gangs, each helped by one behind it in line, takes many. The next pass goes on with it.
_MAX_ROUNDS = 64


def run_pass(
    context: PassContext,
    pending: PendingGangs,
    refusals: Refusals,
    limit: PassLimit,
    awaiting_boot: AwaitingBoot,
    is_explained: bool,
) -> "PassLoop":
    """Makes one pass. What it has decided is then in the context, whose transaction the caller rolls back."""
    # 1. Pods that are nominated to a node keep their room there, so that everything else is placed around them.
    unfit = nominations.honour_nominations(context, context.cluster.nominees.values())
    # 2. Gangs that provably cannot start are left out.
    admitted = pending.admit(context, lambda gang: _can_start(context, gang), limit)
    # With nobody to keep room from and nobody to tell, a reservation matters only as a right to evict overruns.
    starving = (
        pending.starving(context)
        if is_explained or admitted or context.cluster.gang_index.incomplete or _could_evict_overruns(context)
        else None
    )
    loop = PassLoop(context, pending, refusals, limit, admitted, unfit, starving or StarvingGangs.none(context.quota))
    loop.admit(awaiting_boot.wake(context))
    loop.run()
    return loop


class PassLoop:
    """Gives the gangs their turns, round after round, until a round changes nothing."""

    def __init__(
        self,
        context: PassContext,
        pending: PendingGangs,
        refusals: Refusals,
        limit: PassLimit,
        admitted: list[Gang],
        unfit: list[Assignment],
        starving: StarvingGangs,
    ) -> None:
        self.context, self.pending, self._limit = context, pending, limit
        self.gangs = {gang.id: GangState(context, gang) for gang in admitted}
        self.table, self.evictions = refusals.table, Evictions(context)
        cutoff = context.now - context.settings.reserve_after
        self.reservations = Reservations(
            context, lambda leaf: pending.classes.long_waiting(context.quota, leaf, cutoff)
        )
        self._may_reserve = ReservationCandidates(context, starving, self.gangs.values())
        self._queue = ActiveQueue(context, self.gangs, self._may_reserve)
        self._allocator = Allocator(context, self._queue, refusals, self.evictions, self.reservations, pending)
        self._reprieves = LaterReprieves(context, self.evictions)
        self._rivals = Rivals(context, self._queue, self.evictions)
        self._had_their_chance: set[GangState] = set()  # to reserve for elastic pods
        self._unfit = unfit  # nominations that had no room when the pass began
        self._freed = context.freed  # when parked gangs were last woken

    def run(self) -> None:
        context, queue = self.context, self._queue
        self._evict_what_is_out_of_time()
        if state := queue.longest_waiting_to_grow():
            self._reserve_for_elastic_pods(state, is_early=True)
        for _ in range(_MAX_ROUNDS):
            freed, placements = context.freed, context.placements
            queue.begin_round()
            self._put_backfill_first()
            # 3. Each gang has its turn. A refusal skips that gang and no other.
            while turn := queue.pop():
                # 4. Its minimum is bound, else nominated, else nominated with evictions.
                is_refused = self._search_for(turn)
                # 5. Failing that, a gang that has waited long reserves.
                if not turn.is_elastic:
                    self._reserve(turn.state)
                elif is_refused:
                    self._reserve_for_elastic_pods(turn.state)
                self._reprieves.of_the_dearest()
                self._limit.end_turn(turn.state.gang)
                if context.freed != self._freed:
                    self._share_out_freed_room(to_nominees=context.freed.releases != self._freed.releases)
            # 6. What the round has changed may help a gang that was refused, or make an eviction needless.
            if context.freed != freed:
                self._review_the_plan()
            # 7. Once all else is at rest, evictions in vain are called off. Then a gang that could not be repaired in
            # time is evicted.
            elif context.placements == placements and not (
                self._rivals.call_off_what_is_in_vain() or self._evict_an_incomplete_gang()
            ):
                break
            self._freed = context.freed
            self.admit(self.pending.wake(context))
        else:
            self.withhold(())
        # 8. If nobody is evicted, work may be moved for one gang that has no other way to start.
        if context.quota.has_movable and not context.evictions:
            self._move_others()
        self._wake_when_time_matters()

    def withhold(self, gangs: Iterable[GangId]) -> None:
        """Withdraws all that is planned for these gangs, and whatever is then in vain. Nobody gets a further turn."""
        withdrawn = set(gangs) & self.gangs.keys() or self.evictions.in_vain()
        while withdrawn:
            # Those that would lose their room are refused, with whoever counted on their victims. Others only wait.
            result = SearchResult.REFUSED if any(self.gangs[gang].lost_room for gang in withdrawn) else None
            for state in call_off(self.context, self._queue, self.evictions, withdrawn):
                state.is_skipped, state.result = True, result
            self._review_the_plan()
            withdrawn = self.evictions.in_vain()

    def _search_for(self, turn: Turn) -> bool:
        """Places what a turn is for, and tells whether that was refused."""
        state, context = turn.state, self.context
        if state.gang.id not in self.gangs:  # it is parked, and in line only to reserve
            return True
        if not self._limit.may_search(state.gang):
            state.is_skipped = True
            return False
        place = self._allocator.place_elastic if turn.is_elastic else self._allocator.place_minimum
        placements, evictions = context.placements, context.freed.evictions
        is_refused = self._rivals.around(state, place)
        has_placed, has_evicted = context.placements != placements, context.freed.evictions != evictions
        self._limit.note_outcome(state.gang, is_refused, has_placed, has_evicted)
        return is_refused

    def _reserve(self, state: GangState) -> None:
        """Keeps the room that frees soonest for a gang that has not started, if it has waited long enough."""
        if not self._may_reserve.take_chance(state.order):
            return
        if state.minimum_is is None and not self._limit.may_reserve(state.gang):
            self._may_reserve.drop_parked_in(state.leaf)
            return
        reservation = self.reservations.find(state) if state.minimum_is is None and state.members else None
        if reservation and reservation.awaits_overruns:
            reservation = self._evict_overruns(reservation)
        if reservation:
            self._keep(reservation)
        elif self.gangs.get(state.gang.id, state).minimum_is:
            self._may_reserve.pass_on(state.order)
        self._put_backfill_first()

    def _put_backfill_first(self) -> None:
        """Does so once nobody is left to reserve, and no sooner, or short work would overtake such a gang."""
        context, reservations = self.context, self.reservations
        has_runtimes = reservations.made or context.cluster.learnt.past.runtimes
        if has_runtimes and not self._may_reserve and context.settings.order != "age":
            self._queue.put_backfill_first(lambda state: reservations.overlap(state.pod_sets))

    def _reserve_for_elastic_pods(self, state: GangState, is_early: bool = False) -> None:
        """Gives a running gang its one chance in this pass: once its elastic pods are refused, or before all turns."""
        if state.minimum_is is AssignmentKind.BIND and state.gang.running and state not in self._had_their_chance:
            self._had_their_chance.add(state)
            if reservation := self.reservations.find_for_elastic_pods(state):
                self._keep(reservation)
            if is_early:  # it may yet start that pod, and then reserve for the next
                self._had_their_chance.remove(state)

    def _keep(self, reservation: Reservation) -> None:
        self.reservations.end(reservation.state.gang.id)
        self.reservations.add(reservation)
        self._may_reserve.drop(self.reservations.overlap)
        self._queue.reorder()

    def _evict_overruns(self, reservation: Reservation) -> Reservation | None:
        """Starts a gang whose room is held only by work that has overrun. Returns what it reserves if that fails."""
        gang = reservation.state.gang
        if gang.id not in self.gangs:
            self.pending.wake_alone(gang)
            self.admit([gang])
        state = self.gangs[gang.id]
        state.overrun_right, state.minimum_tried_at = reservation.request.gang.overrun_right, None
        self._search_for(Turn(state, is_elastic=False))
        return None if state.minimum_is else self.reservations.find(state, counts_evictions=False)

    def admit(self, gangs: list[Gang]) -> None:
        for gang in gangs:
            state = self.gangs[gang.id] = GangState(self.context, gang)
            self._queue.push(state)

    def _share_out_freed_room(self, to_nominees: bool) -> None:
        """Wakes the parked gangs that could use it. Before their turns, it goes to nominees that had no room."""
        self._freed = self.context.freed
        self.admit(self.pending.wake_for_freed_room(self.context))
        if to_nominees and self._unfit:
            unassigned = (each for each in self._unfit if each.pod.key not in self.context.assignments)
            self._unfit = nominations.honour(
                self.context, [each for each in unassigned if self._still_awaits(each.pod)]
            )

    def _still_awaits(self, nominee: Pod) -> bool:
        """Whether a nomination still stands: its gang has neither been placed, nor been refused and given it up."""
        state = self._queue.state_of(nominee)
        if state is None or nominee not in state.gang.schedulable:
            return True
        is_ours_to_end = state.was_displaced or nominee.nominated_by == FIELD_MANAGER
        return state.minimum_is is None and not (state.minimum_tried_at is not None and is_ours_to_end)

    def _review_the_plan(self) -> None:
        """Drops the nominations that relied on a pod that is gone, and the evictions that freed room makes needless."""
        note_lost_nominations(self._queue, nominations.review(self.context))
        self._reprieves.of_all()

    def _evict_what_is_out_of_time(self) -> None:
        """Comes before any turn, so that nobody else is evicted for room that this frees."""
        context = self.context
        for victim in out_of_time(context, self.table.candidates):
            assert victim.gang
            assert victim.leaf
            context.remove_from_views(victim.assignments)
            self.evictions.evict({victim: None}, victim.gang.id, victim.leaf, is_out_of_time=True)
            displace(context, self._queue, self.reservations, [victim])
            if state := self.gangs.get(victim.gang.id):
                state.refusal, state.members = OutOfTime(), {}
        if context.evictions:
            self._review_the_plan()
            self._share_out_freed_room(to_nominees=True)

    def _evict_an_incomplete_gang(self) -> bool:
        """Evicts one at most, since the room that it frees may repair the next. Tells whether it did."""
        victim = past_repair(self.context, self.table.candidates, self.gangs)
        if victim is None or victim.gang is None or victim.leaf is None:
            return False
        self.context.remove_from_views(victim.assignments)
        self.evictions.evict({victim: None}, victim.gang.id, victim.leaf)
        displace(self.context, self._queue, self.reservations, [victim])
        self._review_the_plan()
        return True

    def _move_others(self) -> None:
        mover = Mover(self.context, self.pending, self.gangs, self.reservations, self.table)
        if moves := mover.find(self._allocator.is_worth_moving):
            if (gang := moves.state.gang).id not in self.gangs:
                self.pending.wake_alone(gang)
                self.gangs[gang.id] = moves.state
            self._allocator.accept_moves(moves.state, moves.allocation)
            note_destinations(self.context, moves)

    def _wake_when_time_matters(self) -> None:
        """Asks for a pass when an incomplete gang's time is up, or another gang has waited long enough to reserve."""
        context = self.context
        for gang in left_incomplete(context, self.gangs):
            context.wake_at(math.inf if gang.evicted_at is None else gang.evicted_at)
        for each in self._may_reserve.young():
            if not context.by_gang.get(each.gang.id) and not self.reservations.rule_out(
                each.gang, each.order, each.pod_sets
            ):
                context.wake_at(each.waits_since + context.settings.reserve_after)
                return


def _could_evict_overruns(context: PassContext) -> bool:
    """Whether any pod is past its declared runtime. If not, it asks for a pass when one is."""
    cluster = context.cluster
    if not cluster.gang_index.waiting:
        return False
    first_end = cluster.running_pods().first_declared_end()
    context.wake_at(first_end + 1)
    return first_end < context.now


def _can_start(context: PassContext, gang: Gang) -> bool:
    """Whether a search, from scratch, finds room for a gang. The reference mode checks the precheck by it."""
    state = GangState(context, gang)
    if not state.members:
        return False
    for variant in ways_to_start(context.cluster, state.request()):
        with RoomSearch(context, VictimTable(context)).dry_run(variant) as found:
            if found.result is SearchResult.PLACED:
                return True
    return False
