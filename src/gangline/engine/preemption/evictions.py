"""The evictions of a pass: written down, looked at again when more room has come free, and put in order."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import accumulate, islice

import numpy as np
from msgspec.structs import replace

from gangline.engine.cluster.shapes import Shape
from gangline.engine.cluster.transaction import AssignmentKind
from gangline.engine.context.context import Assignment, Draft, requests_by_row
from gangline.engine.placement.fit import allowed_room, filter_results, guard_results, room_under
from gangline.engine.placement.pod_sets import PodSet, Spots, seats_for
from gangline.engine.placement.ranking import Placer
from gangline.engine.preemption.candidates import Victim, Victims
from gangline.engine.preemption.reprieve import prune
from gangline.engine.preemption.victim_set import Toll
from gangline.engine.quota.tree import QuotaNode
from gangline.model.plans import Eviction, EvictionReason, Feedback
from gangline.model.pods import GangId
from gangline.model.resources import add_to


@dataclass(slots=True)
class _Case:
    """The victims of one search, and the members that they make room for."""

    toll: Toll
    seats: list[Assignment]


class Evictions:
    def __init__(self, draft: Draft, victims: Victims) -> None:
        self._draft, self._victims, self._books = draft, victims, draft.books
        self._cases: list[_Case] = []
        self._order: dict[str, tuple[int, int, int]] = {}
        # Rights that were granted rest on these accounts' use staying at or below this.
        self._ceilings: dict[tuple[QuotaNode, str], int] = {}

    def record(self, toll: Toll, seats: list[Assignment]) -> None:
        claim = toll.claim
        for victim in [victim for victim in toll.taken if not victim.evicts]:
            toll.strike(victim)  # the case is about running pods, which alone can be given back
        self.condemn({victim: _reason(toll, victim) for victim in toll.taken}, claim.gang.id)
        if toll.taken:
            self._cases.append(_Case(toll, seats))
        reclaims = any(victim.leaf is not claim.leaf for victim in toll.taken)
        for account in claim.leaf.path if self._books.is_shared and toll.taken else ():
            for r in account.governed:
                allowed = (min if reclaims else max)(account.quota.get(r, 0), account.share.get(r, 0))
                ceiling = max(account.use.get(r, 0), allowed)
                self._ceilings[account, r] = min(ceiling, self._ceilings.get((account, r), ceiling))

    def condemn(self, victims: Mapping[Victim, EvictionReason], taker: GangId) -> None:
        """For victims that are out of the views already."""
        self._draft.charge([seat for victim in victims for seat in _running(victim)], -1)
        for victim, reason in victims.items():
            assert victim.gang
            assert victim.leaf
            if victim.budgets:
                self._victims.disruptions_left.subtract(victim.budgets)
            # A queue is above its quota until its most important and largest victim goes, so that one goes last.
            governed = sum([amount for resource, amount in victim.size if resource in victim.leaf.governed])
            running = _running(victim)
            for seat in running:
                self._draft.evictions[seat.pod.key] = Eviction(
                    seat.pod, taker, reason, victim.harm.work_lost / len(running)
                )
                self._order[seat.pod.key] = len(self._cases), victim.gang.priority, governed

    def in_order(self) -> tuple[Eviction, ...]:
        def place(eviction: Eviction) -> tuple[object, ...]:
            return *self._order[eviction.pod.key], eviction.pod.membership.gang, eviction.pod.key

        return tuple(sorted(self._draft.evictions.values(), key=place))

    def restrained(self, restraints: Feedback) -> Feedback:
        """The same if these evictions may stand; else the stricter ones under which to begin the pass again."""
        if takers := self._in_vain():
            return replace(restraints, takers=restraints.takers | takers)
        if (only := self._within_the_cap(restraints.evicted_lately)) is not None:
            return replace(restraints, only=only)
        # A pod cannot be evicted before its bind has arrived, and no other should be in its place.
        early = [eviction for key, eviction in self._draft.evictions.items() if key in restraints.binding]
        takers, in_the_way = {eviction.preemptor for eviction in early}, {e.pod.membership.gang for e in early}
        return replace(restraints, takers=restraints.takers | takers, in_the_way=restraints.in_the_way | in_the_way)

    def _within_the_cap(self, lately: int) -> frozenset[GangId] | None:
        """None if all takers are. The first in a quiet minute goes whatever its size, or it never would."""
        cap = self._draft.cluster.settings.max_evictions_per_minute
        if cap is None or len(self._draft.evictions) <= cap - lately:
            return None
        counts = Counter(eviction.preemptor for eviction in self.in_order())
        within = max(bisect_right(list(accumulate(counts.values())), cap - lately), not lately)
        return None if within == len(counts) else frozenset(islice(counts, within))

    def takers(self) -> set[GangId]:
        return {case.toll.claim.gang.id for case in self._cases if case.toll.taken}

    def _in_vain(self) -> set[GangId]:
        """The takers that have lost some of their room, or have a victim in nobody's way that cannot be given back."""
        return {
            case.toll.claim.gang.id
            for case in self._cases
            if case.toll.taken and (not self._stands(case) or any(map(self._could_stay, _distinct(case.toll.taken))))
        }

    def reprieve(self) -> list[GangId]:
        """Gives back the victims that room freed since has made needless. Returns their takers."""
        has_room: dict[Shape, bool] = {}
        helped = []
        for case in self._cases:
            if not case.toll.taken or not self._stands(case):
                continue
            for shape in {seat.shape for seat in case.seats} - has_room.keys():
                has_room[shape] = self._has_room(shape)
            could_move = any(has_room[seat.shape] for seat in case.seats)
            if (could_move or any(map(self._may_return, _distinct(case.toll.taken)))) and self._prune(case):
                helped.append(case.toll.claim.gang.id)
                has_room.clear()
        return helped

    def _stands(self, case: _Case) -> bool:
        return all(self._draft.seats.get(seat.pod.key) is seat for seat in case.seats)

    def _has_room(self, shape: Shape) -> bool:
        limits = filter_results(self._draft.transaction, shape, AssignmentKind.NOMINATE)
        return bool(room_under(limits, allowed_room(self._draft.cluster.nodes, shape)).any())

    def _prune(self, case: _Case) -> bool:
        draft, toll = self._draft, case.toll
        by_shape: dict[Shape, list[Assignment]] = {}
        for seat in case.seats:
            by_shape.setdefault(seat.shape, []).append(seat)
        spots: Spots = [
            (PodSet(shape, "", [s.pod for s in seats]), [s.row for s in seats]) for shape, seats in by_shape.items()
        ]
        draft.enter(case.seats, -1)
        placer = Placer(draft.transaction, AssignmentKind.NOMINATE, np.zeros(draft.cluster.nodes.size, np.int64))
        before = len(toll.taken)
        spots = prune(placer, toll, [pod_set for pod_set, _ in spots], spots, self._may_return, self._pardon)
        seats = {seat.pod.key: seat for seat in case.seats}
        draft.forget(case.seats)
        for pod, row in seats_for(spots, {key: seat.row for key, seat in seats.items()}, draft.cluster):
            seats[pod.key].row = row
        draft.restore(case.seats)
        return len(toll.taken) < before

    def _may_return(self, victim: Victim) -> bool:
        """Whether it can be given back, with no harm to a right that was granted since."""
        if len(_running(victim)) < len(victim.seats) or not victim.leaf or not self._could_stay(victim):
            return False
        return all(
            account.use.get(resource, 0) + amount <= self._ceilings.get((account, resource), math.inf)
            for resource, amount in victim.size
            for account in victim.leaf.path
        )

    def _could_stay(self, victim: Victim) -> bool:
        """Whether its running pods are in the way of no nomination and no cap."""
        draft, view, seats = self._draft, self._draft.cluster.later, _running(victim)
        assert victim.leaf
        assert victim.gang
        if victim.is_spare and all(pod.key in draft.evictions for pod in victim.gang.running):
            return False  # the rest of its gang has gone to another taker since
        asked = requests_by_row(seats)
        # A node can be over-committed with nobody waiting for it, as when one of its GPUs has failed.
        lacking = ((row, r) for row, amounts in asked.items() for r in amounts if amounts[r] > view.free(r)[row])
        if any(r in seat.shape.amounts for row, r in lacking for seat in draft.by_row.get(row, {}).values()):
            return False
        size: dict[str, int] = {}
        for amounts in asked.values():
            add_to(size, amounts.items())
        for resource, amount in size.items():
            total = self._books.reservable.get(resource)
            if total is not None and self._books.spoken_for(resource, {victim.leaf: amount}) > total:
                return False
            if any(a.use.get(resource, 0) + amount > a.queue.limit.get(resource, math.inf) for a in victim.leaf.path):
                return False
        with draft.transaction.savepoint():
            for seat in seats:
                guards = guard_results(draft.transaction, seat.shape) if seat.shape.footprint.tags else ()
                if not all(limit.room[seat.row] for limit in guards):
                    return False
                draft.enter([seat])
        return True

    def _pardon(self, victim: Victim) -> None:
        self._draft.charge(victim.seats, +1)
        self._victims.disruptions_left.update(victim.budgets)
        for seat in victim.seats:
            del self._draft.evictions[seat.pod.key]


def _distinct(victims: Iterable[Victim]) -> Iterable[Victim]:
    """One for all the lone pods of one queue and shape on a node, since they are in the way alike."""
    return {
        (v.leaf, v.seats[0].row, v.seats[0].shape) if len(v.seats) == 1 and not v.is_spare else v: v for v in victims
    }.values()


def _reason(toll: Toll, victim: Victim) -> EvictionReason:
    if toll.is_overrun(victim):
        return EvictionReason.OVERRAN
    return EvictionReason.PREEMPTED if victim.leaf is toll.claim.leaf else EvictionReason.RECLAIMED


def _running(victim: Victim) -> list[Assignment]:
    return [seat for seat in victim.seats if seat.kind is AssignmentKind.RUN]
