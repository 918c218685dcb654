"""The plan while it is being made: who has been given a seat, who is to be evicted, and the books that follow."""

from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np
from msgspec import Struct

from gangline.engine.cluster.shapes import Shape
from gangline.engine.cluster.transaction import AssignmentKind, Transaction
from gangline.engine.quota.usage import QuotaTree
from gangline.engine.tables.arrays import Floats, Ints
from gangline.model.plans import Eviction, Placement
from gangline.model.pods import GangId, Pod, Protection
from gangline.model.resources import add_to

_EXACT = 2**53  # sums of floats are, up to here


class Assignment(Struct, eq=False):
    """A pod on a node in the later view: running there, bound by this pass, or nominated."""

    pod: Pod
    shape: Shape
    row: int
    kind: AssignmentKind
    planned: bool = False  # this pass chose or confirmed it


def requests_by_row(seats: Iterable[Assignment]) -> dict[int, dict[str, int]]:
    asked: dict[int, dict[str, int]] = {}
    for seat in seats:
        add_to(asked.setdefault(seat.row, {}), seat.shape.requests)
    return asked


class Draft:
    def __init__(self, transaction: Transaction, books: QuotaTree) -> None:
        self.transaction, self.cluster, self.books = transaction, transaction.cluster, books
        self.seats: dict[str, Assignment] = {}  # binds and holds, in the order in which they were made
        self.evictions: dict[str, Eviction] = {}
        self.by_row: dict[int, dict[str, Assignment]] = {}
        self.by_gang: dict[GangId, dict[str, Assignment]] = {}  # our own only
        # Since the victims were last listed:
        self.edited_gangs: set[GangId] = set()
        self.edited_rows: set[int] = set()
        self.foreign_holds = 0
        self.version = 0  # moves with every seat and eviction
        self._seated: dict[str, Floats] = {}  # by resource, as long as the seats stay the same

    def enter(self, seats: Iterable[Assignment], sign: int = 1) -> None:
        """Puts pods into the views or, with a negative sign, takes them out. It writes nothing down."""
        alike: dict[tuple[Shape, AssignmentKind], dict[int, int]] = {}
        for seat in seats:
            counts = alike.setdefault((seat.shape, seat.kind), {})
            counts[seat.row] = counts.get(seat.row, 0) + 1
        for (shape, kind), counts in alike.items():
            (self.transaction.add if sign > 0 else self.transaction.remove)(shape, counts, kind)

    def record(self, seats: list[Assignment]) -> None:
        """Writes down binds and holds whose pods are in the views already."""
        for seat in seats:
            key = seat.pod.key
            self.seats[key] = self.by_row.setdefault(seat.row, {})[key] = seat
            if self.cluster.is_ours(seat.pod):
                self.by_gang.setdefault(seat.pod.membership.gang, {})[key] = seat
        self._follow(seats, +1)

    def forget(self, seats: list[Assignment]) -> None:
        for seat in seats:
            key = seat.pod.key
            del self.seats[key], self.by_row[seat.row][key]
            if self.cluster.is_ours(seat.pod):
                del self.by_gang[seat.pod.membership.gang][key]
        self._follow(seats, -1)

    def release(self, seats: list[Assignment]) -> None:
        self.enter(seats, -1)
        self.forget(seats)

    def restore(self, seats: list[Assignment]) -> None:
        self.enter(seats)
        self.record(seats)

    def charge(self, seats: Iterable[Assignment], sign: int) -> None:
        alike: dict[tuple[str, int, Protection, Shape], int] = {}
        for seat in seats:
            self.edited_rows.add(seat.row)
            self.version += 1
            if not self.cluster.is_ours(seat.pod):
                self.foreign_holds += sign
                continue
            gang = self.cluster.gang_index.gangs[seat.pod.membership.gang]
            key = (
                gang.queue,
                gang.priority,
                gang.protection if seat.kind is AssignmentKind.RUN else gang.policy.protection,
                seat.shape,
            )
            alike[key] = alike.get(key, 0) + sign
            self.edited_gangs.add(gang.id)
        for (queue, priority, protection, shape), times in alike.items():
            self.books.charge(self.books.leaf_of(queue), priority, protection, shape.requests, times)

    def free_without(self, by_node: Sequence[dict[str, int]], resource: str) -> Ints:
        """No less than would be free later, if so much were freed on these nodes, and all seats withdrawn."""
        nodes, free = self.cluster.nodes, self.cluster.later.free(resource)
        if resource not in self._seated:
            rows = np.array([seat.row for seat in self.seats.values()], np.int64)
            amounts = np.array([seat.shape.amounts.get(resource, 0) for seat in self.seats.values()], float)
            self._seated[resource] = np.bincount(rows, amounts, nodes.size).astype(float)
        rows = np.fromiter(map(nodes.row_of.__getitem__, chain.from_iterable(by_node)), np.int64)
        amounts = np.fromiter(chain.from_iterable(map(dict.values, by_node)), float)
        freed = np.minimum(self._seated[resource] + np.bincount(rows, amounts, nodes.size), _EXACT).astype(np.int64)
        in_use = nodes.allocatable.get(resource, free) - free
        return free + np.where(freed < _EXACT, np.minimum(freed, in_use), in_use)

    def holds_of(self, gang: GangId) -> list[Assignment]:
        return [seat for seat in self.by_gang.get(gang, {}).values() if seat.kind is AssignmentKind.NOMINATE]

    def binds(self) -> tuple[Placement, ...]:
        return self._placements(seat for seat in self._real() if seat.kind is AssignmentKind.BIND)

    def nominations(self, ours: bool) -> tuple[Placement, ...]:
        holds = (s for s in self._real() if s.kind is AssignmentKind.NOMINATE and self.cluster.is_ours(s.pod) == ours)
        return self._placements(sorted(holds, key=lambda seat: seat.pod.key))

    def expected(self) -> tuple[Placement, ...]:
        return self._placements(seat for seat in self.seats.values() if seat.pod.is_placeholder)

    def _follow(self, seats: list[Assignment], sign: int) -> None:
        self._seated.clear()
        self.charge(seats, sign)
        for fence in self.transaction.fences:
            for seat in seats:
                if (seat.pod.key, seat.row) in fence.passing:
                    fence.discount(seat.shape, {seat.row: 1}, sign)

    def _real(self) -> Iterable[Assignment]:
        return (seat for seat in self.seats.values() if not seat.pod.is_placeholder)

    def _placements(self, seats: Iterable[Assignment]) -> tuple[Placement, ...]:
        return tuple(Placement(seat.pod, self.cluster.nodes.names[seat.row]) for seat in seats)
