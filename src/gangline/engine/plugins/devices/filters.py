"""The filters and the scorer for pods with resource claims."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from typing import Self

import numpy as np
from msgspec.structs import replace

from gangline.engine.plugins.devices.allocator import Candidates
from gangline.engine.plugins.devices.like_rows import answers_on, with_devices
from gangline.engine.plugins.devices.needs import DEVICES, Needs, Nominated, Wants
from gangline.engine.plugins.devices.rooms import MAX_ROOM, Rooms, Situation
from gangline.engine.plugins.devices.shortages import cause_in
from gangline.engine.plugins.interface import (
    BlockingPods,
    DomainScore,
    FilterResult,
    NodeFilter,
    PodFilter,
    Scorer,
    Subject,
)
from gangline.engine.tables.arrays import EVERY_ROW, PLENTY, Ints, Mask, Rows, room_where
from gangline.engine.tables.nodes import NodeTable
from gangline.engine.tables.view import PooledTag, Tag, View
from gangline.model.reasons import Cause, CauseKind
from gangline.model.resources import GPU
from gangline.model.selectors import NodeTerm

_TAKEN = Cause(CauseKind.DEVICES_TAKEN)
_MAX_CAUSES = 6  # with their figures; the other nodes share one without
_HOSTNAME = "kubernetes.io/hostname"


def needs_of(subject: Subject) -> Needs | None:
    needs = subject.spec.devices
    return needs if isinstance(needs, Needs) else None


class AllocatedClaims(NodeFilter, frozen=True):
    """Keeps a pod to the nodes that its allocated claims reach, and off all while one of its claims is unusable."""

    reaches: tuple[tuple[NodeTerm, ...], ...]
    is_blocked: bool

    @classmethod
    def sign(cls, subject: Subject) -> Self | None:
        needs = needs_of(subject)
        return cls(needs.reaches, needs.is_blocked) if needs and (needs.reaches or needs.is_blocked) else None

    def refusals(self, nodes: NodeTable) -> Iterator[tuple[Cause, Mask]]:
        if self.is_blocked:
            yield Cause(CauseKind.RESOURCE_CLAIM), nodes.present
        for terms in self.reaches:
            yield Cause(CauseKind.ALLOCATED_ELSEWHERE), ~np.any([~nodes.present, *map(nodes.matching, terms)], axis=0)


class OfferedDevices(NodeFilter, frozen=True):
    """Keeps a pod to the nodes whose devices could meet its claims, if no other pod had any."""

    wants: tuple[Wants, ...]

    @classmethod
    def sign(cls, subject: Subject) -> Self | None:
        needs = needs_of(subject)
        return cls(_unnamed(needs.wants)) if needs and needs.wants else None

    def allowed(self, nodes: NodeTable) -> Mask:
        def compute() -> Mask:
            rooms, needs, allowed = Rooms(View(nodes, nodes.batching)), Needs(self.wants), nodes.present.copy()
            rows = np.flatnonzero(nodes.present)
            allowed[rows] = answers_on(rows, rooms, needs, lambda row: rooms.room(row, needs, False, 1)) > 0
            return allowed

        return nodes.remember_mask(self, compute)

    def refusals(self, nodes: NodeTable) -> Iterator[tuple[Cause, Mask]]:
        rooms = Rooms(View(nodes, nodes.batching))
        return _by_cause(rooms, Needs(self.wants), nodes.present & ~self.allowed(nodes), CauseKind.NO_DEVICES)


class FreeDevices(PodFilter, frozen=True):
    """Keeps a pod to the nodes where devices are left for its claims, beside those of the pods placed."""

    needs: Needs

    @classmethod
    def sign(cls, subject: Subject) -> Self | None:
        needs = needs_of(subject)
        return cls(replace(needs, reaches=(), is_blocked=False)) if needs else None

    def tags(self) -> Iterator[Tag]:
        return self.needs.tags()

    def nominee_tags(self) -> list[Tag]:
        return [Nominated(DEVICES, each) for each in self.needs.wants]

    def topology_keys(self) -> list[str]:
        is_coupled = self.needs.is_wide or any(each.shared_as for each in self.needs.wants)
        return (
            [_HOSTNAME] if is_coupled else []
        )  # the first pod's node matters to the others, so the search may go back

    def results(self, view: View) -> Iterator[FilterResult]:
        return self._results(view, binds=False)

    def guards(self, view: View) -> Iterator[FilterResult]:
        return self._results(view, binds=True)

    def guards_on(self, view: View, row: int) -> Iterator[FilterResult]:
        """Running pods have as many shapes as there are sets of devices, so asking on every node would be dear."""
        rooms = self._rooms(view)
        if self.needs.wants:
            yield from self.guards(view)
        elif self.needs.holds and not rooms.room(row, self.needs, True, 1):
            yield FilterResult(_TAKEN, room_where(np.arange(view.nodes.size) != row), blocking=self._blocking(rooms))

    def itemised(self, view: View) -> Iterator[FilterResult]:
        if not self.needs.wants and not self.needs.holds:
            return
        results, offered = list(self.results(view)), OfferedDevices(_unnamed(self.needs.wants)).allowed(view.nodes)
        room = np.min([each.room for each in results if each.cause == _TAKEN], axis=0)
        causes = _by_cause(self._rooms(view), self.needs, offered & (room == 0), CauseKind.DEVICES_TAKEN)
        yield from (FilterResult(cause, room_where(~refused)) for cause, refused in causes)
        yield FilterResult(_TAKEN, np.where(room > 0, room, PLENTY))
        yield from (each for each in results if each.cause != _TAKEN)

    def competes(self, members: View) -> Mask | None:
        """A reservation keeps resources. Where those do not tell the whole, any device that both could use is kept."""
        rooms, closed = Rooms(members), np.zeros(members.nodes.size, bool)
        for row in members.pools.get(DEVICES, {}):
            theirs = {each.want.candidates for each in rooms.placed_on([row], False)}
            asked = rooms.asked(row, Needs(self.needs.wants), False)
            closed[row] = asked is None or _could_clash(theirs, {each.candidates for each in asked[1] + asked[2]})
        return closed

    def _rooms(self, view: View) -> Rooms:
        return Rooms(view, joining=self.needs.holds)

    def _results(self, view: View, binds: bool) -> Iterator[FilterResult]:
        needs, rooms = self.needs, self._rooms(view)
        if not needs.wants and not needs.holds:
            return
        blocking = self._blocking(rooms)
        is_coupled = blocking.domains is not None
        # Counting exactly is too dear where pods take parts of cards, and impossible where they draw on other nodes'.
        is_one_by_one = is_coupled or needs.has_choices or any(each.shared_as for each in needs.wants)
        most = 1 if is_one_by_one else MAX_ROOM
        room = _by_row(rooms, needs, (binds, most), partial(rooms.room, binds=binds, most=most))
        if not is_one_by_one:
            yield FilterResult(_TAKEN, room, blocking=blocking, traits=_traits(view))
            return
        yield FilterResult(_TAKEN, room_where(room > 0), first_pod_only=True, blocking=blocking, traits=_traits(view))
        bound = _by_row(rooms, needs, "bound", rooms.bound)
        yield FilterResult(_TAKEN, bound, blocking=blocking)
        for tag in (each for each in needs.wants if each.shared_as and not each.is_wide):
            is_first, each_node = tag not in view.tags, np.arange(1, view.nodes.size + 1)
            room = room_where(view.nodes.present if is_first else view.tagged([tag]))
            cause = Cause(CauseKind.SHARED_CLAIM, tag.shared_as)
            yield FilterResult(cause, room, (tag, is_first), first_pod_only=is_first, joins=each_node)

    def _blocking(self, rooms: Rooms) -> BlockingPods:
        everywhere = rooms.view.nodes.present.astype(np.int64) if self.needs.is_wide or rooms.wide_rows else None
        return BlockingPods(frozenset(), everywhere, pool=DEVICES, opens=partial(self._opens, rooms.view))

    def _opens(self, view: View, row: int, gone: Iterable[tuple[int, frozenset[Tag]]]) -> bool:
        """Whether the node would take one such pod, were pods with these tags gone from these rows."""
        changed: dict[int, Counter[PooledTag]] = {}
        for other, tags in gone:
            if other not in changed:
                changed[other] = Counter(view.pools.get(DEVICES, {}).get(other, {}))
            changed[other].subtract(tag for tag in tags if isinstance(tag, PooledTag) and tag.pool == DEVICES)
        rooms = Rooms(view, {other: +tags for other, tags in changed.items()}, self.needs.holds)
        return rooms.room(row, self.needs, False, 1) > 0


class DevicePreferences(Scorer, frozen=True):
    """Prefers the nodes that meet a pod's earlier subrequests, and then those where it begins no further card."""

    needs: Needs

    @classmethod
    def sign(cls, subject: Subject) -> Self | None:
        needs = needs_of(subject)
        return cls(Needs(needs.wants, cards=needs.cards)) if needs and needs.has_choices else None

    def domain_scores(self, view: View) -> Iterator[DomainScore]:
        rooms = Rooms(view)
        points = _by_row(rooms, self.needs, "points", rooms.points)
        yield DomainScore(1, np.arange(view.nodes.size), points, own=False)


def _by_row(rooms: Rooms, needs: Needs, question: Hashable, answer: Callable[[int, Needs], int]) -> Ints:
    """A value for each node. Where that depends on the node alone, it is worked out again only after a change there.

    It is zero where too few cards are free, as on most nodes of a busy cluster.
    """
    view, nodes = rooms.view, rooms.view.nodes

    def is_worth_asking(rows: Rows | int) -> Mask:
        lacks_cards = needs.cards and with_devices(nodes)[rows] & (view.free(GPU)[rows] < needs.cards)
        worth: Mask = nodes.present[rows] & np.logical_not(lacks_cards)
        return worth

    def on(asked: Needs, rows: Rows) -> Ints:
        worth = is_worth_asking(rows)
        values = np.zeros(len(worth), np.int64)
        values[worth] = answers_on(np.arange(nodes.size)[rows][worth], rooms, asked, lambda row: answer(row, asked))
        return values

    if needs.is_wide:
        return view.remember((needs, question, rooms.catalog.version), partial(on, needs, EVERY_ROW))
    # A shared claim's name matters only where its pods are, so like claims share the work for all other nodes.
    alike = replace(needs, wants=_unnamed(needs.wants)) if any(each.shared_as for each in needs.wants) else needs
    key = alike, question, rooms.catalog.version
    values = view.derive(key, partial(on, alike), lambda row: answer(row, alike) if is_worth_asking(row) else 0)
    if apart := [*rooms.wide_rows, *(row for x in needs.wants if x.shared_as for row in view.tags.get(x, ()))]:
        values = values.copy()
        values[apart] = on(needs, np.array(apart))
    return values


def _unnamed(wants: tuple[Wants, ...]) -> tuple[Wants, ...]:
    return tuple([replace(x, shared_as=str(place)) if x.shared_as else x for place, x in enumerate(wants)])


def _traits(view: View) -> Ints:
    """No two nodes that have devices count as alike: equal room for each shape need not be equal room for a mix."""
    nodes = view.nodes
    return nodes.remember("traits of devices", lambda: with_devices(nodes) * (nodes.name_ranks() + 1))


def _by_cause(rooms: Rooms, needs: Needs, closed: Mask, kind: CauseKind) -> Iterator[tuple[Cause, Mask]]:
    causes: dict[tuple[Situation, object], Cause] = {}

    def cause_on(row: int) -> Cause:
        if not (asked := rooms.asked(row, needs, False)) or not asked[3]:
            return Cause(kind)
        situation, wants = asked[0], asked[1] + asked[2]
        if (situation, wants) not in causes:
            claims = list(zip(rooms.specs_of(row, needs), wants, strict=True))
            causes[situation, wants] = cause_in(situation, claims, kind)
        return causes[situation, wants]

    known = rooms.view.remember((needs, kind, rooms.catalog.version), dict[int, Cause])  # many shapes have like claims
    numbers, by_row = dict[Cause, int](), np.full(len(closed), -1)

    def number_on(row: int) -> int:
        return numbers.setdefault(known.get(row) or known.setdefault(row, cause_on(row)), len(numbers))

    by_row[closed] = answers_on(np.flatnonzero(closed), rooms, needs, number_on)
    sizes = np.bincount(by_row[closed]).tolist()
    for rank, cause in enumerate(sorted(numbers, key=lambda each: (-sizes[numbers[each]], each))):
        yield cause if rank < _MAX_CAUSES else Cause(kind), by_row == numbers[cause]


def _could_clash(theirs: set[Candidates], ours: set[Candidates]) -> bool:
    """Whether some claims compete for cards in a way that a count of those does not show."""

    def cards_of(claims: set[Candidates]) -> set[str]:
        options = (option for each in claims for option in each.options if not option.is_admin)
        return {each.use.card for option in options for each in option.candidates}

    def is_a_count(claim: Candidates) -> bool:
        options = [option for option in claim.options if any(each.use.card in both for each in option.candidates)]
        uses = [each.use for option in options for each in option.candidates]
        are_cards = all(use.is_a_card and use.counted_as and not use.is_wide for use in uses)
        has_no_rule = not claim.are_distinct and len(claim.options) == len(claim.requests)
        return not options or (
            are_cards and has_no_rule and all({x.use.card for x in o.candidates} == both for o in options)
        )

    both = cards_of(theirs) & cards_of(ours)
    return bool(both) and not all(map(is_a_count, theirs | ours))
