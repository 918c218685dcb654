"""What a reservation keeps from the work behind it."""

from dataclasses import dataclass, field, replace

import numpy as np

from gangline.engine.cluster.shapes import Shape
from gangline.engine.plugins.interface import FilterResult
from gangline.engine.tables.arrays import PLENTY, Ints, Mask
from gangline.engine.tables.view import Counts, View
from gangline.model.reasons import Cause


@dataclass(slots=True, eq=False)
class ReservedCapacity:
    cause: Cause
    nodes: Mask
    # What must stay free in the later view: the gang's requests, less what will have ended. So it can be negative.
    withheld: dict[str, Ints]
    members: View  # the marks of the gang alone, on its nodes
    passing: set[tuple[str, int]]  # the pods, each with its row, that are planned there and will be gone in time
    held: list[int] = field(default_factory=list)  # rows where the pods that it limits are nominated

    def around(self, later: View, rows: list[int]) -> "ReservedCapacity":
        """For a gang whose holds on these rows are about to be released. It may have that room back, but no more."""
        withheld = {resource: amounts.copy() for resource, amounts in self.withheld.items()}
        for resource, amounts in withheld.items():
            amounts[rows] = np.minimum(amounts[rows], later.free(resource)[rows])
        return replace(self, withheld=withheld, held=rows)

    def result(self, later: View, shape: Shape) -> FilterResult:
        room = np.full(len(self.nodes), PLENTY)
        for resource, amount in shape.requests:
            if resource in self.withheld:
                room = np.minimum(room, np.maximum(later.free(resource) - self.withheld[resource], 0) // amount)
        room[~self.nodes] = PLENTY
        for rule in shape.pod_filters if self.members.tags else ():
            for limit in rule.guards(self.members):
                if limit.blocking and limit.blocking.tags and limit.eased_by is None:
                    is_closed = limit.room == 0
                    is_closed[self.held] = False
                    room[is_closed] = 0
        return FilterResult(self.cause, room)

    def discount(self, shape: Shape, counts: Counts, sign: int) -> None:
        """Leaves the fenced room as it was, though these pods have entered the later view, or left it."""
        for resource, amount in shape.requests:
            for row, count in counts.items() if resource in self.withheld else ():
                self.withheld[resource][row] -= sign * min(amount * count, 2**62)
