"""The gangs that have waited long enough to reserve, and have yet to get their turn."""

import heapq
import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

from gangline.engine.draft import Draft
from gangline.engine.parking.parked import Parking
from gangline.engine.parking.screening import Screening
from gangline.engine.placement.groups import Group
from gangline.engine.queues.tree import Account
from gangline.engine.turns import Turn
from gangline.model.gangs import Gang, Place, place_in_line

_SINCE = attrgetter("since")


class Hopeful(NamedTuple):
    place: Place
    gang: Gang
    groups: Sequence[Group]
    since: float


class Hopefuls:
    def __init__(self, draft: Draft, turns: Iterable[Turn], parking: Parking, now: float) -> None:
        self._young: list[Hopeful] = []  # those that have not waited so long yet
        self._by_leaf: dict[Account, list[Hopeful]] = {}  # the first in line is the last
        self._books, self._cutoff = draft.books, now - draft.ledger.settings.reserve_after
        for turn in turns:
            if turn.groups and turn.gang.missing.total:
                self._add(turn.gang, turn.groups, turn.gang.waits_since)
        parked = parking.by_age()
        of_age, screening = bisect_right(parked, self._cutoff, key=lambda lot: lot.waits_since), Screening(draft)
        self._young_lots = islice(parked, of_age, None)
        for lot in (lot for lot in parked[:of_age] if not parking.is_capped(lot) or screening.lack_of_room(lot)):
            for gang in lot.in_order:  # the rest of a lot could do nothing that its first cannot
                self._add(gang, lot.groups, gang.waits_since)
                if gang.waits_since <= self._cutoff:
                    break
        for hopefuls in self._by_leaf.values():
            hopefuls.sort(key=lambda hopeful: hopeful.place, reverse=True)

    def __bool__(self) -> bool:
        return bool(self._by_leaf)

    def young(self) -> Iterator[Hopeful]:
        """In the order in which they come of age."""
        parked = (
            Hopeful(place_in_line(lot.in_order[0]), lot.in_order[0], lot.groups, lot.waits_since)
            for lot in self._young_lots
        )
        return heapq.merge(sorted(self._young, key=_SINCE), parked, key=_SINCE)

    def leaves(self) -> list[Account]:
        return list(self._by_leaf)

    def first_in(self, leaf: Account) -> Gang | None:
        return self._by_leaf[leaf][-1].gang if leaf in self._by_leaf else None

    def take(self, turn: Turn) -> bool:
        """Whether this is one's turn. Each has just one."""
        hopefuls = self._by_leaf.get(turn.leaf)
        if not hopefuls or hopefuls[-1].place != turn.place:
            return False
        hopefuls.pop()
        if not hopefuls:
            del self._by_leaf[turn.leaf]
        return True

    def drop(self, is_out: Callable[[Sequence[Group]], bool]) -> None:
        rest = {leaf: [each for each in theirs if not is_out(each.groups)] for leaf, theirs in self._by_leaf.items()}
        self._by_leaf = {leaf: theirs for leaf, theirs in rest.items() if theirs}

    def _add(self, gang: Gang, groups: Sequence[Group], since: float) -> None:
        hopeful = Hopeful(place_in_line(gang), gang, groups, since)
        if since <= self._cutoff:
            self._by_leaf.setdefault(self._books.leaf_of(gang.queue), []).append(hopeful)
        elif since < math.inf:
            self._young.append(hopeful)
