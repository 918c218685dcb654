"""The room that a reservation keeps from the work behind it in line."""

from dataclasses import dataclass, field, replace

import numpy as np

from gangline.engine.cluster.shapes import Shape
from gangline.engine.plugins.interface import FilterResult
from gangline.engine.tables.arrays import PLENTY, Ints, Mask
from gangline.engine.tables.view import Counts, View
from gangline.model.reasons import Cause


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
    rows: Ints = field(init=False)  # of its nodes

    def __post_init__(self) -> None:
        self.rows = np.flatnonzero(self.nodes)

    def apart_from(self, later: View, rows: list[int]) -> "ReservedCapacity":
        """A copy for a gang whose nominations on these rows are about to be lifted. It may have that room back."""
        withheld = {resource: amounts.copy() for resource, amounts in self.withheld.items()}
        for resource, amounts in withheld.items():
            amounts[rows] = np.minimum(amounts[rows], later.free(resource)[rows])
        return replace(self, withheld=withheld, nominated_rows=rows)

    def result(self, later: View, shape: Shape) -> FilterResult:
        """How many such pods each node takes without delaying the gang."""
        room, rows = np.full(len(self.nodes), PLENTY), self.rows
        fitting = room[rows]
        for resource, amount in shape.requests:
            if resource in self.withheld:
                fitting = np.minimum(fitting, (later.free(resource)[rows] - self.withheld[resource][rows]) // amount)
        room[rows] = np.maximum(fitting, 0)
        if self.members.tags:
            by_tags = (plugin for plugin in shape.pod_filters if plugin is not shape.resources)
            for result in (result for plugin in by_tags for result in plugin.guards(self.members)):
                if result.blocking and result.blocking.tags and not result.can_be_eased:
                    is_closed = result.room == 0
                    is_closed[self.nominated_rows] = False
                    room[is_closed] = 0
        return FilterResult(self.cause, room)

    def disregard(self, shape: Shape, counts: Counts, times: int) -> None:
        """Keeps the room for others as it was, though these pods have entered the later view (1), or left it (-1)."""
        for resource, amount in shape.requests:
            if resource in self.withheld:
                for row, count in counts.items():
                    self.withheld[resource][row] -= times * min(amount * count, 2**62)
