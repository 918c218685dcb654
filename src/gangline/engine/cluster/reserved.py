"""The room that a reservation keeps from the work behind it in line."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from gangline.engine.cluster.shapes import Shape
from gangline.engine.plugins.interface import FilterResult
from gangline.engine.tables.arrays import PLENTY, Ints, Mask, Rows
from gangline.engine.tables.view import Counts, View
from gangline.model.reasons import Cause
from gangline.model.resources import Requests


@dataclass(slots=True, eq=False)
class ReservedCapacity:
    """Resources on some nodes that must stay free for one gang. To other gangs it acts as one more filter."""

    cause: Cause
    nodes: Mask
    # What must stay free in the later view: the gang's requests, less what will have ended. So it can be negative.
    withheld: dict[str, Ints]
    members: View  # the tags of the gang alone, on its nodes
    backfilled: set[tuple[str, int]]  # the pods, each with its row, that are planned there and will be gone in time
    nominated_rows: list[int] = field(default_factory=list)  # where the gang that must respect it is nominated
    _rows: list[int] = field(init=False)  # of its nodes
    _terms: Hashable = field(init=False, default=None)
    _closed: dict[Shape, Mask | None] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        self._rows = np.flatnonzero(self.nodes).tolist()

    @property
    def terms(self) -> Hashable:
        """A value that is equal for reservations that keep the same from others, in whichever pass."""
        if self._terms is None:
            amounts = ((resource, amounts[self._rows].tobytes()) for resource, amounts in self.withheld.items())
            tags = frozenset((tag, *counts.items()) for tag, counts in self.members.tags.items())
            self._terms = frozenset([tuple(self._rows), tags, *amounts])  # which keeps its hash
        return self._terms

    def apart_from(self, later: View, rows: list[int]) -> "ReservedCapacity":
        """A copy for a gang whose nominations on these rows are about to be lifted. It may have that room back."""
        withheld = {resource: amounts.copy() for resource, amounts in self.withheld.items()}
        for resource, amounts in withheld.items():
            amounts[rows] = np.minimum(amounts[rows], later.free(resource)[rows])
        return replace(self, withheld=withheld, nominated_rows=rows)

    def result(self, later: View, shape: Shape) -> FilterResult:
        """How many such pods each node takes without delaying the gang."""
        room = self.room(later, shape.requests)
        closed = self._closed_to(shape) if self.members.tags and shape.tag_filters else None
        return FilterResult(self.cause, room if closed is None else np.where(closed, 0, room))

    def room(self, later: View, requests: Requests) -> Ints:
        """As `result`, by the resources alone."""
        asked = [(later.free(r), self.withheld[r], amount) for r, amount in requests if r in self.withheld]

        def room_on(rows: Rows) -> Ints:
            rows = np.arange(len(self.nodes))[rows]
            room, ours = np.full(len(rows), PLENTY), np.flatnonzero(self.nodes[rows])
            for free, kept, amount in asked if len(ours) else ():
                room[ours] = np.minimum(room[ours], np.maximum(free[rows[ours]] - kept[rows[ours]], 0) // amount)
            return room

        def room_on_one(row: int) -> int:
            amounts = ((free.item(row) - kept.item(row)) // amount for free, kept, amount in asked)
            return max(min(PLENTY, *amounts), 0) if asked and self.nodes[row] else PLENTY

        return later.derive((self.terms, requests), room_on, room_on_one)

    def _closed_to(self, shape: Shape) -> Mask | None:
        """The nodes where such a pod would repel the gang, or be repelled by it. None if there are none."""
        if shape not in self._closed:
            results = (result for plugin in shape.tag_filters for result in plugin.guards(self.members))
            closed = np.zeros(len(self.nodes), bool)
            for result in (x for x in results if x.blocking and x.blocking.tags and not x.can_be_eased):
                closed |= result.room == 0
            for plugin in shape.tag_filters:
                if (competes := plugin.competes(self.members)) is not None:
                    closed |= competes
            closed[self.nominated_rows] = False
            self._closed[shape] = closed if closed.any() else None
        return self._closed[shape]

    def disregard(self, shape: Shape, counts: Counts, times: int) -> None:
        """Keeps the room for others as it was, though these pods have entered the later view (1), or left it (-1)."""
        for row, count in counts.items():
            if self.nodes[row]:
                self._terms = None
                for resource, amount in shape.requests:
                    if resource in self.withheld:
                        self.withheld[resource][row] -= times * min(amount * count, 2**62)


def unreserved(later: View, reserved: Iterable[ReservedCapacity], resource: str) -> Ints:
    """How much of a resource each node has free that none of these keeps."""
    free = least = later.free(resource)
    for each in reserved:
        if resource in each.withheld:
            least = np.minimum(least, np.maximum(free - each.withheld[resource] * each.nodes, 0))
    return least
