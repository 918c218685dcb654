"""The gangs that have waited long enough to reserve, and have yet to get their turn."""

import heapq
import math
from collections.abc import Callable, Iterable, Iterator, Sequence

from gangline.engine.context.context import Draft
from gangline.engine.context.gang_state import Turn
from gangline.engine.pending.parked import Parking
from gangline.engine.pending.precheck import Screening
from gangline.engine.pending.starving import BY_AGE, Hopeful, hopefuls_in
from gangline.engine.placement.pod_sets import PodSet
from gangline.engine.quota.tree import QuotaNode
from gangline.model.gangs import GangOrder, order_of


class Hopefuls:
    def __init__(self, draft: Draft, turns: Iterable[Turn], parking: Parking, now: float) -> None:
        self._books, cutoff = draft.books, now - draft.cluster.settings.reserve_after
        self.elders = parking.elders(draft.books, cutoff, now)
        self._cutoff = cutoff
        self._stepped: dict[GangOrder, Hopeful] = {}
        self.parked = dict(self.elders.by_leaf)  # in line only to reserve. The lists are the elders' own.
        self._in_line: dict[GangOrder, Sequence[PodSet]] = {}  # the others
        self._young: list[Hopeful] = []
        self._samples: list[Sequence[PodSet]] = []  # of the parked ones that are not among the elders
        for turn in (turn for turn in turns if turn.pod_sets and turn.gang.missing.total):
            if turn.gang.waits_since <= cutoff:
                self._in_line[turn.place] = turn.pod_sets
            elif turn.gang.waits_since < math.inf:
                self._young.append(Hopeful(turn.place, turn.gang, turn.pod_sets, {}, turn.gang.waits_since))
        for lot in filter(Screening(draft).lack_of_room, self.elders.capped):
            for hopeful in hopefuls_in(lot, cutoff, self.elders.overruns):
                self._young.append(hopeful) if hopeful.waits_since > cutoff else self._add(hopeful)
            self._samples.append(lot.pod_sets)

    def __bool__(self) -> bool:
        return bool(self.parked or self._in_line)

    def young(self) -> Iterator[Hopeful]:
        """In the order in which they come of age."""
        return heapq.merge(sorted(self._young, key=BY_AGE), self.elders.young(), key=BY_AGE)

    def step_forward(self, leaf: QuotaNode) -> Hopeful:
        """The first that is parked in this leaf, whose turn has come."""
        first, *rest = self.parked[leaf]
        self._set(leaf, rest)
        self._in_line[first.place], self._stepped[first.place] = first.pod_sets, first
        return first

    def succeed(self, place: GangOrder) -> None:
        """This one has started, so the next like gang that is of age joins the line."""
        if started := self._stepped.pop(place, None):
            for position in range(started.position + 1, len(started.like_gangs)):
                if (gang := started.like_gangs[position]).waits_since <= self._cutoff:
                    fields = order_of(gang), gang, started.pod_sets, started.ask, gang.waits_since
                    self._add(Hopeful(*fields, started.like_gangs, position))
                    return

    def _add(self, hopeful: Hopeful) -> None:
        leaf = self._books.leaf_of(hopeful.gang.queue)
        self._set(leaf, sorted([*self.parked.get(leaf, ()), hopeful]))

    def take(self, turn: Turn) -> bool:
        """Whether this is one's turn. Each has just one."""
        return self._in_line.pop(turn.place, None) is not None

    def drop(self, is_out: Callable[[Sequence[PodSet]], bool]) -> None:
        self._in_line = {place: pod_sets for place, pod_sets in self._in_line.items() if not is_out(pod_sets)}
        if all(map(is_out, (*self.elders.samples, *self._samples))):
            self.parked.clear()
        for leaf, theirs in list(self.parked.items()):
            self._set(leaf, [each for each in theirs if not is_out(each.pod_sets)])

    def _set(self, leaf: QuotaNode, parked: list[Hopeful]) -> None:
        self.parked[leaf] = parked
        if not parked:
            del self.parked[leaf]
        self._books.touched.update(leaf.path)
