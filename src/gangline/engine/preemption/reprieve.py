"""Gives back every victim that the gang can do without, on whichever nodes. The dearest is offered first."""

from collections.abc import Callable, Hashable, Sequence

from gangline.engine.cluster.request import PodSet, count_of
from gangline.engine.cluster.transaction import AssignmentKind, Transaction
from gangline.engine.context.context import requests_by_row
from gangline.engine.context.victim import Victim
from gangline.engine.placement.fit import allowed_room, filter_results, room_under
from gangline.engine.placement.pod_sets import Hints, NodeChoices, as_hints
from gangline.engine.placement.progress import Budget
from gangline.engine.placement.ranking import Placer
from gangline.engine.placement.search import Search, SearchResult
from gangline.engine.preemption.victim_set import VictimSet
from gangline.engine.tables.view import View
from gangline.model.gangs import Minimum
from gangline.model.reasons import CauseKind
from gangline.model.resources import add_to

_OF_TOPOLOGY = (CauseKind.TOPOLOGY, CauseKind.MISSING_LABEL)


def reprieve(
    placer: Placer,
    victims: VictimSet,
    pod_sets: Sequence[PodSet],
    choices: NodeChoices,
    may_return: Callable[[Victim], bool],
    on_return: Callable[[Victim], None] = lambda _: None,
) -> NodeChoices:
    """Returns where the members fit beside the victims given back. They must be out of the views, and stay out."""
    transaction, size = placer.transaction, placer.transaction.nodes.size
    budget, minimum = Budget(transaction.settings.search_budget), Minimum(count_of(pod_sets))
    bounds, hints = _room_bounds(transaction, pod_sets), as_hints(choices, size)
    to_offer, barred = sorted(victims.victims, key=victims.sort_key), list[Victim]()
    has_returned = False  # since the first of those was barred
    while to_offer or (barred and has_returned):
        if not to_offer:  # the right to evict another may have rested on them, and that one has come back
            to_offer, barred, has_returned = barred[::-1], [], False
        victim = to_offer.pop()
        if any(bound.needs_gone(victim) for bound in bounds):
            continue
        # Past the budget it is enough that it is in the way where the members are now.
        if budget.steps <= 0 and _overfills(transaction.later, victim, hints):
            continue
        if not may_return(victim):
            barred.append(victim)
            continue
        with transaction.savepoint() as savepoint:
            victims.give_back(victim)
            with transaction.savepoint():
                search = Search(placer, pod_sets, minimum, budget)
                fits = search.run(hints) is SearchResult.PLACED
            if fits:
                savepoint.keep()
                on_return(victim)
                choices, has_returned = search.choices(), bool(barred)
                bounds, hints = _room_bounds(transaction, pod_sets), as_hints(choices, size)
    return choices


class _RoomBound:
    """An upper bound on the room for like members. It settles most victims by a look at their own nodes."""

    def __init__(self, transaction: Transaction, alike: Sequence[PodSet]) -> None:
        self._view, self._shape = transaction.later, alike[0].shape
        results = filter_results(transaction, self._shape, AssignmentKind.NOMINATE)
        firm = [x for x in results if not x.can_be_eased and (len(alike) == 1 or x.cause.kind not in _OF_TOPOLOGY)]
        self._room = room_under(firm, allowed_room(self._view.nodes, self._shape))
        self._surplus = int(self._room.sum()) - count_of(alike)
        self._lost: dict[Hashable, int] = {}
        self._blockers = [
            (x.blocking, x.room) for x in firm if x.blocking and x.blocking.domains is None and x.blocking.pool is None
        ]

    def needs_gone(self, victim: Victim) -> bool:
        """Whether the members are sure to lack room if this victim stays."""
        places = tuple([(each.row, each.shape) for each in victim.assignments])
        if places not in self._lost:
            self._lost[places] = self._room_lost_to(victim)
        return self._lost[places] > self._surplus

    def _room_lost_to(self, victim: Victim) -> int:
        closed = {
            each.row
            for blocking, room in self._blockers
            for each in victim.assignments
            if room[each.row] == 1 and blocking.times(each.shape.footprint.tags)
        }
        lost = 0
        for row, theirs in requests_by_row(victim.assignments).items():
            left = min(
                (int(self._view.free(r)[row]) - theirs.get(r, 0)) // amount for r, amount in self._shape.requests
            )
            lost += max(int(self._room[row]) - (0 if row in closed else max(left, 0)), 0)
        return lost


def _room_bounds(transaction: Transaction, pod_sets: Sequence[PodSet]) -> list[_RoomBound]:
    alike: dict[Hashable, list[PodSet]] = {}
    for pod_set in pod_sets:
        alike.setdefault(pod_set.shape.without_topology, []).append(pod_set)
    return [_RoomBound(transaction, theirs) for theirs in alike.values()]


def _overfills(view: View, victim: Victim, hints: Hints) -> bool:
    """Whether a victim and the members would together ask too much of one of its nodes."""
    for row, returning in requests_by_row(victim.assignments).items():
        asked: dict[str, int] = {}
        for pod_set, counts in hints.items():
            if counts[row]:
                add_to(asked, pod_set.shape.requests, int(counts[row]))
        if any(amount + returning.get(r, 0) > view.free(r)[row] for r, amount in asked.items()):
            return True
    return False
