"""The nodes in order of what they were last known to cost."""

import heapq
from collections.abc import Iterator

from gangline.engine.context.victim import Victim
from gangline.engine.preemption.cost_bounds import NodeCost
from gangline.engine.preemption.node_victims import Victims


class NodeOrder:
    """A priority queue of nodes. One that has not been priced yet stands at its lower bound.

    It can be kept from one lone pod to the next like one, since every cost is worked out again on use.
    """

    def __init__(self, lower_bounds: Iterator[NodeCost]) -> None:
        self.cheapest: dict[int, tuple[frozenset[Victim], Victims]] = {}  # by row: who was there, and who should go
        self._bounds, self._bound = lower_bounds, next(lower_bounds, None)
        self._heap: list[NodeCost] = []

    def push(self, node: NodeCost) -> None:
        heapq.heappush(self._heap, node)

    def pop(self) -> NodeCost | None:
        if self._heap and (self._bound is None or self._heap[0] < self._bound):
            return heapq.heappop(self._heap)
        node, self._bound = self._bound, next(self._bounds, None)
        return node

    def could_be_cheaper_than(self, node: NodeCost) -> bool:
        return bool(self._heap and self._heap[0] < node) or (self._bound is not None and self._bound < node)
