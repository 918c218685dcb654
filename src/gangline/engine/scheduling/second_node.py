"""Keeps the replicas of a Deployment or StatefulSet from all being on one node, whose failure would stop them all.

Searches pack replicas like any other pods. Where that would leave them on one node, the last to be placed is moved to
the best other. All further ones are packed again, so spreading never opens more than that one node.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain

from gangline.engine.cluster.replicas import is_replica
from gangline.engine.cluster.request import Members
from gangline.engine.cluster.reserved import ReservedCapacity
from gangline.engine.cluster.shapes import Shape
from gangline.engine.cluster.transaction import AssignmentKind
from gangline.engine.context.context import Assignment, PassContext
from gangline.engine.placement.fit import points_on_nodes
from gangline.engine.placement.pod_sets import NodeChoices
from gangline.engine.placement.ranking import Placer
from gangline.engine.scheduling.room import Allocation
from gangline.engine.tables.arrays import Ints, room_where


class SecondNode:
    """Moves replicas during one pass. It must be told of every pod that the pass places."""

    def __init__(self, context: PassContext, bias: Callable[[], Ints]) -> None:
        self._context, self._bias = context, bias
        self._placed: dict[str, list[str]] = {}  # by controller; some may have been taken back since
        self.note(context.assignments.values())

    def note(self, assignments: Iterable[Assignment]) -> None:
        for each in assignments:
            if is_replica(each.pod):
                self._placed.setdefault(each.pod.controller, []).append(each.pod.key)

    def spread(self, allocation: Allocation, members: Members, respected: Sequence[ReservedCapacity]) -> None:
        """Gives the allocation's last pod another node, if it and its fellow replicas would all be on one.

        Only the last can move without making the others invalid. A pod that has victims stays where they make room.
        """
        if allocation.victims or not allocation.choices:
            return
        *earlier, (pod_set, rows) = allocation.choices
        if not rows or not is_replica(pod := members[pod_set][0]):
            return
        if any(constraint.preferred for constraint in pod_set.shape.topology_constraints):
            return
        alike: NodeChoices = [choice for choice in earlier if members[choice[0]][0].controller == pod.controller]
        fellows = chain(rows[:-1], *(theirs for _, theirs in alike), self._rows_of(pod.controller))
        if next(fellows, None) != rows[-1] or any(row != rows[-1] for row in fellows):
            return
        with self._context.transaction.respecting(respected):
            allocation.choices[-1] = pod_set, [*rows[:-1], self._move(pod_set.shape, rows[-1], allocation.kind)]

    def _rows_of(self, controller: str) -> Iterator[int]:
        """Where its replicas are once the plan so far has been carried out."""
        context = self._context
        for key, node in context.cluster.replicas.nodes.get(controller, {}).items():
            if key not in context.evictions:
                yield context.nodes.row_of[node]
        for key in self._placed.get(controller, ()):
            if key in context.assignments:
                yield context.assignments[key].row

    def _move(self, shape: Shape, row: int, kind: AssignmentKind) -> int:
        """Moves a pod off this row, to a node that its own preferences like no less.

        Returns the row that it ends on.
        """
        transaction, bias = self._context.transaction, self._bias()
        with transaction.savepoint() as savepoint:
            transaction.remove(shape, {row: 1}, kind)
            points = points_on_nodes(transaction, shape)
            within = room_where(transaction.nodes.present if points is None else points >= points[row])
            within[row] = 0
            if moved := Placer(transaction, kind, bias).fill(shape, 1, within):
                savepoint.keep()
                return moved[0]
        return row
