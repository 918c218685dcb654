"""The parked gangs that have waited long enough to reserve, kept in line from pass to pass."""

import heapq
import math
from collections.abc import Container, Iterable, Iterator, Sequence
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

from gangline.engine.cluster.running import Overruns
from gangline.engine.pending.classes import Lot
from gangline.engine.placement.pod_sets import PodSet
from gangline.engine.quota.order import Bids, Head, ticket_for
from gangline.engine.quota.tree import QuotaNode
from gangline.engine.quota.usage import QuotaTree
from gangline.model.gangs import Gang, GangOrder, order_of
from gangline.model.queues import Amounts

BY_AGE = attrgetter("waits_since")


class Hopeful(NamedTuple):
    """A gang that may reserve once it is of age."""

    place: GangOrder
    gang: Gang
    pod_sets: Sequence[PodSet]
    ask: Amounts
    waits_since: float
    like_gangs: Sequence[Gang] = ()  # in the order of the line, and with itself
    position: int = 0  # among those

    @property
    def head(self) -> Head:
        return ticket_for(self.place), self.ask


def hopefuls_in(lot: Lot, cutoff: float, overruns: Overruns | None) -> Iterator[Hopeful]:
    """For each right to evict overruns, up to the first that is of age. The rest could do nothing that it cannot."""
    by_right: dict[object, list[Gang]] = {}
    for gang in lot.in_order if overruns and overruns.times[0] else ():
        by_right.setdefault(overruns and overruns.right_of(gang), []).append(gang)
    for gangs in by_right.values() if by_right else [lot.in_order]:
        for position, gang in enumerate(gangs):
            yield Hopeful(order_of(gang), gang, lot.pod_sets, lot.least_ask, gang.waits_since, gangs, position)
            if gang.waits_since <= cutoff:
                break


class Elders:
    """Those that have waited since the cutoff. Good until a lot is parked, unparked or changed."""

    def __init__(
        self, books: QuotaTree, lots: Iterable[Lot], capped: Container[Lot], cutoff: float, overruns: Overruns | None
    ) -> None:
        self.by_leaf: dict[QuotaNode, list[Hopeful]] = {}  # each in the order of the line
        self.capped: list[Lot] = []  # they had room when they were parked, so each pass must look whether they lack it
        self.moved: set[QuotaNode] = set()  # since the bids were last revised
        self._young: list[Hopeful] = []  # in lots that have an elder
        self._young_lots: list[Lot] = []
        for lot in sorted(lots, key=BY_AGE):
            if lot.waits_since > cutoff:
                self._young_lots.append(lot)
            elif lot in capped:
                self.capped.append(lot)
            else:
                for hopeful in hopefuls_in(lot, cutoff, overruns):
                    if hopeful.waits_since > cutoff:
                        self._young.append(hopeful)
                    else:
                        self.by_leaf.setdefault(books.leaf_of(hopeful.gang.queue), []).append(hopeful)
        self._young.sort(key=BY_AGE)
        for leaf, theirs in self.by_leaf.items():
            theirs.sort()
            self.moved.update(leaf.path)
        self._bids, self._cutoff, self.overruns = Bids(books.tree), cutoff, overruns
        self._next_cutoff = next((each.waits_since for each in self.young()), math.inf)

    def hold_at(self, cutoff: float) -> bool:
        return self._cutoff <= cutoff < self._next_cutoff

    def young(self) -> Iterator[Hopeful]:
        """The parked gangs that are not of age, in the order in which they will be."""
        firsts = (
            Hopeful(order_of(lot.in_order[0]), lot.in_order[0], lot.pod_sets, {}, lot.waits_since)
            for lot in self._young_lots
        )
        return heapq.merge(self._young, firsts, key=BY_AGE)

    def bids(self) -> Bids:
        """As if nobody else were in line. They are the caller's to change."""
        self._bids.revise(self.moved, lambda leaf: self.by_leaf[leaf][0].head if leaf in self.by_leaf else None)
        self.moved.clear()
        return self._bids.copy()

    @cached_property
    def samples(self) -> list[Sequence[PodSet]]:
        """The members of one, for all that could use the same nodes."""
        pod_sets = (each.pod_sets for theirs in self.by_leaf.values() for each in theirs)
        return list({tuple((g.shape.node_filters, g.shape.requests) for g in its): its for its in pod_sets}.values())
