"""The one place where a pass changes the ledger. Everything that it does is undone when the pass ends."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum, auto
from types import TracebackType
from typing import Self

from gangline.engine.cluster.reserved import ReservedCapacity
from gangline.engine.cluster.shapes import Shape
from gangline.engine.cluster.state import ClusterState
from gangline.engine.tables.view import Counts


class AssignmentKind(IntEnum):  # which hashes and compares at the speed of a number
    BIND = auto()  # the pod enters both views
    NOMINATE = auto()  # the pod enters the later view only
    RUN = auto()  # the pod is on its node already; as a victim it leaves the later view only


_Entry = tuple[Shape, Counts, AssignmentKind, int]


class Transaction:
    def __init__(self, cluster: ClusterState) -> None:
        self.cluster = cluster
        self.nominees = 0
        self.victims = 0
        self.fences: list[ReservedCapacity] = []
        self.behind: Sequence[ReservedCapacity] = ()  # those that hold for the gang that is being placed
        self._log: list[_Entry | Callable[[], object]] = []

    def add(self, shape: Shape, counts: Counts, kind: AssignmentKind) -> None:
        self._log.append((shape, counts, kind, +1))
        self._apply(shape, counts, kind, +1)

    def remove(self, shape: Shape, counts: Counts, kind: AssignmentKind) -> None:
        self._log.append((shape, counts, kind, -1))
        self._apply(shape, counts, kind, -1)

    def on_rollback(self, undo: Callable[[], object]) -> None:
        self._log.append(undo)

    @contextmanager
    def kept_behind(self, fences: Sequence[ReservedCapacity]) -> Iterator[None]:
        self.behind = fences
        try:
            yield
        finally:
            self.behind = ()

    def savepoint(self) -> "Savepoint":
        return Savepoint(self, len(self._log))

    def undo_to(self, length: int) -> None:
        """The views are set back last, and by the net counts: most of what a search does cancels out."""
        net: dict[tuple[Shape, AssignmentKind], dict[int, int]] = {}
        while len(self._log) > length:
            entry = self._log.pop()
            if not isinstance(entry, tuple):
                entry()
                continue
            shape, counts, kind, sign = entry
            totals = net.setdefault((shape, kind), {})
            for row, count in counts.items():
                totals[row] = totals.get(row, 0) + sign * count
        for (shape, kind), totals in net.items():
            if left := {row: count for row, count in totals.items() if count}:
                self._apply(shape, left, kind, -1)

    def _apply(self, shape: Shape, counts: Counts, kind: AssignmentKind, sign: int) -> None:
        if kind is AssignmentKind.BIND:
            self.cluster.now.add(shape.footprint, counts, sign)
            self.cluster.later.add(shape.footprint, counts, sign)
        elif kind is AssignmentKind.RUN:
            self.cluster.later.add(shape.footprint, counts, sign)
            self.victims -= sign * sum(counts.values())
            for fence in self.fences:  # a victim's room may be the very room that is reserved
                fence.discount(shape, counts, sign)
        else:
            self.cluster.later.add(shape.nominee_footprint, counts, sign)
            self.nominees += sign * sum(counts.values())


class Savepoint:
    """As a context manager, it rolls back unless `keep` was called."""

    def __init__(self, transaction: Transaction, length: int) -> None:
        self._transaction, self._length, self._kept = transaction, length, False

    def keep(self) -> None:
        self._kept = True

    def roll_back(self) -> None:
        self._transaction.undo_to(self._length)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        if not self._kept:
            self.roll_back()
