"""Gives back every victim that the gang can do without, on whichever nodes. The dearest is offered first."""

from collections.abc import Callable, Hashable, Sequence

from gangline.engine.cluster.transaction import AssignmentKind
from gangline.engine.context.context import requests_by_row
from gangline.engine.placement.fit import allowed_room, filter_results, room_under
from gangline.engine.placement.pod_sets import PodSet, Spots, all_of, as_hints
from gangline.engine.placement.progress import Budget
from gangline.engine.placement.ranking import Placer
from gangline.engine.placement.search import Outcome, Search
from gangline.engine.preemption.candidates import Victim
from gangline.engine.preemption.victim_set import Toll
from gangline.engine.tables.arrays import Ints
from gangline.model.reasons import CauseKind
from gangline.model.resources import add_to

_OF_BONDS = (CauseKind.TOPOLOGY, CauseKind.MISSING_LABEL)


def prune(
    placer: Placer,
    toll: Toll,
    pod_sets: Sequence[PodSet],
    spots: Spots,
    may_return: Callable[[Victim], bool],
    on_return: Callable[[Victim], None] = lambda _: None,
) -> Spots:
    """The members must be out of the transaction, and stay out. Returns where they fit beside those given back."""
    transaction, size = placer.transaction, placer.transaction.cluster.nodes.size
    budget = Budget(transaction.cluster.settings.search_budget)
    minimum = all_of(pod_sets)
    gauges = _gauges(placer, pod_sets)
    hints = as_hints(spots, size)
    for victim in sorted(toll.taken, key=toll.rank, reverse=True):
        if any(gauge.would_fall_short(victim) for gauge in gauges):
            continue
        # Past the budget it is enough that it is in the way where the members are now.
        if (budget.steps <= 0 and _overfills(placer, victim, hints)) or not may_return(victim):
            continue
        with transaction.savepoint() as savepoint:
            toll.give_back(victim)
            with transaction.savepoint():
                search = Search(placer, pod_sets, minimum, budget)
                fits = search.run(hints) is Outcome.PLACED
            if fits:
                savepoint.keep()
                on_return(victim)
                spots = search.spots()
                gauges, hints = _gauges(placer, pod_sets), as_hints(spots, size)
    return spots


def _gauges(placer: Placer, pod_sets: Sequence[PodSet]) -> "list[_Gauge]":
    kins: dict[Hashable, list[PodSet]] = {}
    for pod_set in pod_sets:
        kins.setdefault(pod_set.shape.kin, []).append(pod_set)
    return [_Gauge(placer, kin) for kin in kins.values()]


class _Gauge:
    """An upper bound on the room for like members. It settles most victims by a look at their own nodes."""

    def __init__(self, placer: Placer, kin: Sequence[PodSet]) -> None:
        self._view, self._shape = placer.transaction.cluster.later, kin[0].shape
        limits = filter_results(placer.transaction, self._shape, AssignmentKind.NOMINATE)
        firm = [x for x in limits if x.eased_by is None and (len(kin) == 1 or x.cause.kind not in _OF_BONDS)]
        self._room = room_under(firm, allowed_room(self._view.nodes, self._shape))
        self._slack = int(self._room.sum()) - all_of(kin).total
        self._losses: dict[Hashable, int] = {}
        self._blockers = [
            (x.blocking, x.room) for x in firm if x.blocking and x.blocking.domains is None and x.blocking.pool is None
        ]

    def would_fall_short(self, victim: Victim) -> bool:
        places = tuple([(seat.row, seat.shape) for seat in victim.seats])
        if places not in self._losses:
            self._losses[places] = self._room_lost_to(victim)
        return self._losses[places] > self._slack

    def _room_lost_to(self, victim: Victim) -> int:
        closed = {
            seat.row
            for blocking, room in self._blockers
            for seat in victim.seats
            if room[seat.row] == 1 and blocking.tags & seat.shape.footprint.tags
        }
        lost = 0
        for row, amounts in requests_by_row(victim.seats).items():
            left = min((int(self._view.free(r)[row]) - amounts.get(r, 0)) // ask for r, ask in self._shape.requests)
            lost += max(int(self._room[row]) - (0 if row in closed else max(left, 0)), 0)
        return lost


def _overfills(placer: Placer, victim: Victim, hints: dict[PodSet, Ints]) -> bool:
    view = placer.transaction.cluster.later
    for row, returning in requests_by_row(victim.seats).items():
        asked: dict[str, int] = {}
        for pod_set, counts in hints.items():
            add_to(asked, pod_set.shape.requests if counts[row] else (), int(counts[row]))
        if any(amount + returning.get(r, 0) > view.free(r)[row] for r, amount in asked.items()):
            return True
    return False
