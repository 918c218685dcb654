"""The gangs that have waited longer than `reserveAfter`, and so may reserve room."""

import heapq
import math
from bisect import bisect_left
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

from gangline.engine.cluster.request import PodSet
from gangline.engine.cluster.running import OverrunRight, Overruns
from gangline.engine.context.context import PassContext
from gangline.engine.context.gang_state import GangState
from gangline.engine.pending.classes import EquivalenceClass
from gangline.engine.pending.precheck import Precheck
from gangline.engine.quota.order import Head, QueueOrder, order_key
from gangline.engine.quota.tree import QuotaNode
from gangline.engine.quota.usage import QuotaTree
from gangline.engine.tables.log import ChangeLog
from gangline.model.gangs import Gang, GangOrder, order_of
from gangline.model.queues import Amounts

_BY_WAIT, _BY_ORDER = attrgetter("waits_since"), attrgetter("order")


class ReservationCandidate(NamedTuple):
    """A gang that may reserve once it has waited long enough."""

    order: GangOrder
    gang: Gang
    pod_sets: Sequence[PodSet]
    charges: Sequence[Amounts]  # of each variant
    waits_since: float
    like_gangs: Sequence[Gang] = ()  # in the order of the line, and with itself
    position: int = 0  # among those

    @property
    def head(self) -> Head:
        return order_key(self.order), self.charges


class StarvingGangs:
    """The parked gangs that have waited since the cutoff, in order for each queue.

    They cannot start now, but still get a turn so that they can reserve. This is kept between passes, and built anew
    when a class is parked, unparked or changed, or another gang reaches `reserveAfter`.
    """

    def __init__(
        self,
        quota: QuotaTree,
        classes: Iterable[EquivalenceClass],
        over_limit: Container[EquivalenceClass],
        cutoff: float,
        overruns: Overruns | None,
    ) -> None:
        self._cutoff, self.overruns, self._cluster = cutoff, overruns, quota.cluster
        self._hierarchy, self._learnt = quota.hierarchy, quota.cluster.learnt
        self.by_leaf: dict[QuotaNode, list[ReservationCandidate]] = {}
        # These had room when they were parked, so each pass must look whether they lack it.
        self.over_limit: list[EquivalenceClass] = []
        self._young: list[ReservationCandidate] = []  # in classes where another gang has waited long enough
        self._young_classes: list[EquivalenceClass] = []
        for each in sorted(classes, key=_BY_WAIT):
            if each.waits_since > cutoff:
                self._young_classes.append(each)
            elif each in over_limit:
                self.over_limit.append(each)
            else:
                for candidate in self.candidates_in(each, cutoff):
                    if candidate.waits_since > cutoff:
                        self._young.append(candidate)
                    else:
                        self.by_leaf.setdefault(quota.leaf_of(candidate.gang.queue), []).append(candidate)
        self._young.sort(key=_BY_WAIT)
        for theirs in self.by_leaf.values():
            theirs.sort()
        self._order = QueueOrder(quota.hierarchy, self._learnt)
        self._moved = {queue for leaf in self.by_leaf for queue in leaf.path}  # since the order was last revised
        self._next_cutoff = next((each.waits_since for each in self.young()), math.inf)

    @classmethod
    def none(cls, quota: QuotaTree) -> "StarvingGangs":
        return cls(quota, (), (), -math.inf, None)

    def candidates_in(self, alike: EquivalenceClass, cutoff: float) -> Iterator[ReservationCandidate]:
        """A class's gangs up to the first that has waited long enough. The rest could do nothing that it cannot.

        Each user has their own first, and so do gangs that may evict different overruns.
        """
        lines: Iterable[list[Gang]] = alike.by_user.values()
        if self.overruns and self.overruns.exist:
            by_right: dict[tuple[str, OverrunRight | None], list[Gang]] = {}
            for gang in alike.in_order:
                by_right.setdefault((gang.user, self.overruns.right_of(gang)), []).append(gang)
            lines = by_right.values()
        pod_sets, charges = alike.key.request.pod_sets, [x.least_charge for x in alike.key.variants(self._cluster)]
        for gangs in lines:
            for position, gang in enumerate(gangs):
                yield ReservationCandidate(order_of(gang), gang, pod_sets, charges, gang.waits_since, gangs, position)
                if gang.waits_since <= cutoff:
                    break

    def holds_at(self, cutoff: float) -> bool:
        return self._cutoff <= cutoff < self._next_cutoff

    def young(self) -> Iterator[ReservationCandidate]:
        """The parked gangs that have not waited long enough, in the order in which they will have."""
        firsts = (
            ReservationCandidate(order_of(c.in_order[0]), c.in_order[0], c.key.request.pod_sets, (), c.waits_since)
            for c in self._young_classes
        )
        return heapq.merge(self._young, firsts, key=_BY_WAIT)

    def note_moved(self, queues: Iterable[QuotaNode]) -> None:
        self._moved.update(queues)

    def queue_order(self) -> QueueOrder:
        """The order of the queues if nobody else were in line. It is the caller's to change."""
        if self._learnt is not self._cluster.learnt:
            self._learnt = self._cluster.learnt
            self._order = QueueOrder(self._hierarchy, self._learnt)
            self._moved = {queue for leaf in self.by_leaf for queue in leaf.path}
        self._order.revise(self._moved, lambda leaf: self.by_leaf[leaf][0].head if leaf in self.by_leaf else None)
        self._moved.clear()
        return self._order.copy()

    @cached_property
    def by_user(self) -> dict[tuple[str, str], list[ReservationCandidate]]:
        """By queue and user, each in order."""
        return _by_user(each for theirs in self.by_leaf.values() for each in theirs)

    @cached_property
    def samples(self) -> list[Sequence[PodSet]]:
        """The pod sets of one gang, for all that could use the same nodes."""
        pod_sets = (each.pod_sets for theirs in self.by_leaf.values() for each in theirs)
        return list({tuple((s.shape.node_filters, s.shape.requests) for s in its): its for its in pod_sets}.values())


class ReservationCandidates:
    """The gangs, parked or not, that have yet to get their one chance to reserve in this pass."""

    def __init__(self, context: PassContext, starving: StarvingGangs, admitted: Iterable[GangState]) -> None:
        self.starving = starving
        self.parked = dict(starving.by_leaf)  # in line only to reserve; the lists are shared, so never written to
        self.changes = ChangeLog[QuotaNode]()  # the leaves whose first parked candidate may be another
        self._quota, self._cutoff = context.quota, context.now - context.settings.reserve_after
        self._in_line: dict[GangOrder, Sequence[PodSet]] = {}  # the others
        self._admitted: dict[tuple[str, str], list[GangState]] = {}  # those in line at first, by queue and user
        self._over_limit: list[ReservationCandidate] = []
        self._called: dict[GangOrder, ReservationCandidate] = {}
        self._young: list[ReservationCandidate] = []
        self._samples: list[Sequence[PodSet]] = []  # of the parked ones that `starving.samples` lacks
        for state in admitted:
            gang = state.gang
            if not state.members or not gang.missing.total:
                continue
            if gang.waits_since <= self._cutoff:
                self._in_line[state.order] = state.pod_sets
                self._admitted.setdefault((gang.queue, gang.user), []).append(state)
            elif gang.waits_since < math.inf:
                self._young.append(ReservationCandidate(state.order, gang, state.pod_sets, (), gang.waits_since))
        precheck = Precheck(context)
        for alike in (each for each in starving.over_limit if precheck.lacks_room_on_a_model(each.key)):
            self._samples.append(alike.key.request.pod_sets)
            for candidate in starving.candidates_in(alike, self._cutoff):
                if candidate.waits_since > self._cutoff:
                    self._young.append(candidate)
                else:
                    self._add(candidate)
                    self._over_limit.append(candidate)

    def __bool__(self) -> bool:
        return bool(self.parked or self._in_line)

    def young(self) -> Iterator[ReservationCandidate]:
        """The gangs that have not waited long enough, in the order in which they will have."""
        return heapq.merge(sorted(self._young, key=_BY_WAIT), self.starving.young(), key=_BY_WAIT)

    def by_user(self) -> Iterator[Iterator[ReservationCandidate]]:
        """Each user's in each queue, in order, as the pass began."""
        parked, over_limit = self.starving.by_user, _by_user(sorted(self._over_limit))
        for key in parked.keys() | over_limit.keys() | self._admitted.keys():
            admitted = (
                ReservationCandidate(x.order, x.gang, x.pod_sets, x.least_charges, x.gang.waits_since)
                for x in self._admitted.get(key, ())
                if x.order in self._in_line and x.members and not x.minimum_is
            )
            yield heapq.merge(parked.get(key, ()), over_limit.get(key, ()), admitted, key=_BY_ORDER)

    def has_a_chance(self, candidate: ReservationCandidate) -> bool:
        return candidate.order in self._in_line or self._position_of(candidate) is not None

    def call(self, candidate: ReservationCandidate) -> None:
        """Moves a candidate into the line if it is parked, since its turn has come."""
        if (position := self._position_of(candidate)) is not None:
            parked = self.parked[leaf := self._quota.leaf_of(candidate.gang.queue)]
            self._set(leaf, parked[:position] + parked[position + 1 :])
            self._in_line[candidate.order], self._called[candidate.order] = candidate.pod_sets, candidate

    def take_chance(self, order: GangOrder) -> bool:
        """Whether this gang may reserve now. It may not again."""
        return self._in_line.pop(order, None) is not None

    def pass_on(self, order: GangOrder) -> None:
        """Gives the chance of a parked gang that has started to the next like gang that has waited long enough."""
        if started := self._called.pop(order, None):
            for position in range(started.position + 1, len(started.like_gangs)):
                if (gang := started.like_gangs[position]).waits_since <= self._cutoff:
                    self._add(
                        started._replace(
                            order=order_of(gang), gang=gang, waits_since=gang.waits_since, position=position
                        )
                    )
                    return

    def drop_parked_in(self, leaf: QuotaNode) -> None:
        if leaf in self.parked:
            self._set(leaf, [])

    def drop(self, is_out: Callable[[Sequence[PodSet]], bool]) -> None:
        """Drops the candidates with such members."""
        self._in_line = {order: pod_sets for order, pod_sets in self._in_line.items() if not is_out(pod_sets)}
        if all(map(is_out, (*self.starving.samples, *self._samples))):
            self.parked.clear()
        for leaf, theirs in list(self.parked.items()):
            self._set(leaf, [each for each in theirs if not is_out(each.pod_sets)])

    def _position_of(self, candidate: ReservationCandidate) -> int | None:
        parked = self.parked.get(self._quota.leaf_of(candidate.gang.queue), ())
        position = bisect_left(parked, candidate.order, key=_BY_ORDER)
        return position if position < len(parked) and parked[position].order == candidate.order else None

    def _add(self, candidate: ReservationCandidate) -> None:
        leaf = self._quota.leaf_of(candidate.gang.queue)
        self._set(leaf, sorted([*self.parked.get(leaf, ()), candidate]))

    def _set(self, leaf: QuotaNode, parked: list[ReservationCandidate]) -> None:
        self.parked[leaf] = parked
        if not parked:
            del self.parked[leaf]
        self.changes += leaf.path


def _by_user(candidates: Iterable[ReservationCandidate]) -> dict[tuple[str, str], list[ReservationCandidate]]:
    found: dict[tuple[str, str], list[ReservationCandidate]] = {}
    for each in candidates:
        found.setdefault((each.gang.queue, each.gang.user), []).append(each)
    return found
