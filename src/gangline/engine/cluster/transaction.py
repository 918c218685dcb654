"""The undo log through which a pass changes the views. All that it does is undone when the pass ends."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum, auto
from types import TracebackType
from typing import Self

from gangline.engine.cluster.reserved import ReservedCapacity
from gangline.engine.cluster.shapes import Shape
from gangline.engine.cluster.state import ClusterState
from gangline.engine.tables.view import Counts, View


class AssignmentKind(IntEnum):
    """How a pod comes to be on a node. It is an IntEnum because those hash and compare fastest."""

    BIND = auto()  # the pod enters both views
    NOMINATE = auto()  # the pod enters the later view only
    RUN = auto()  # the pod is on its node already; as a victim it leaves the later view only


_Entry = tuple[Shape, Counts, AssignmentKind, int]  # the last is 1 for pods added, and -1 for pods removed


class Transaction:
    """Tentative changes to the two views. It is all that the searches for nodes are given of the cluster."""

    def __init__(self, cluster: ClusterState, view: View | None = None) -> None:
        """Begins with no changes. With `view`, pods are placed in that one, as if it were both of the cluster's."""
        self.nodes, self.settings = cluster.nodes, cluster.settings
        self.now, self.later = view or cluster.now, view or cluster.later
        self.nominees = 0  # pods that have entered the later view only
        self.victims = 0  # pods that have left it
        self.reserved: list[ReservedCapacity] = []
        self.respected: Sequence[ReservedCapacity] = ()  # those that the gang being placed must leave free
        self._log: list[_Entry | Callable[[], object]] = []

    def view_for(self, kind: AssignmentKind) -> View:
        """The view in which such an assignment must be valid."""
        return self.now if kind is AssignmentKind.BIND else self.later

    def add(self, shape: Shape, counts: Counts, kind: AssignmentKind) -> None:
        self._log.append((shape, counts, kind, +1))
        self._apply(shape, counts, kind, +1)

    def remove(self, shape: Shape, counts: Counts, kind: AssignmentKind) -> None:
        self._log.append((shape, counts, kind, -1))
        self._apply(shape, counts, kind, -1)

    def on_rollback(self, undo: Callable[[], object]) -> None:
        """Lets a change outside the views be rolled back with them."""
        self._log.append(undo)

    @contextmanager
    def respecting(self, reserved: Sequence[ReservedCapacity]) -> Iterator[None]:
        """A block within which the filters keep pods out of this reserved capacity."""
        self.respected = reserved
        try:
            yield
        finally:
            self.respected = ()

    def savepoint(self) -> "Savepoint":
        return Savepoint(self, len(self._log))

    def undo_to(self, length: int) -> None:
        """Undoes the log's end. The views are set back by the net counts: most of what a search does cancels out."""
        net: dict[tuple[Shape, AssignmentKind], dict[int, int]] = {}
        while len(self._log) > length:
            entry = self._log.pop()
            if not isinstance(entry, tuple):
                entry()
                continue
            shape, counts, kind, times = entry
            totals = net.setdefault((shape, kind), {})
            for row, count in counts.items():
                totals[row] = totals.get(row, 0) + times * count
        for (shape, kind), totals in net.items():
            if left := {row: count for row, count in totals.items() if count}:
                self._apply(shape, left, kind, -1)

    def _apply(self, shape: Shape, counts: Counts, kind: AssignmentKind, times: int) -> None:
        if kind is AssignmentKind.BIND:
            self.now.add(shape.footprint, counts, times)
            self.later.add(shape.footprint, counts, times)
        elif kind is AssignmentKind.RUN:
            self.later.add(shape.footprint, counts, times)
            self.victims -= times * sum(counts.values())
            for reserved in self.reserved:  # a victim's room may be the very room that is reserved
                reserved.disregard(shape, counts, times)
        else:
            self.later.add(shape.nominee_footprint, counts, times)
            self.nominees += times * sum(counts.values())


class Savepoint:
    """A point in the undo log. As a context manager, it rolls back to there unless `keep` was called."""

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
