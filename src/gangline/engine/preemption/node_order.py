"""The nodes in order of what they were last known to cost."""

import heapq
from collections.abc import Iterator

from gangline.engine.preemption.candidates import Victim
from gangline.engine.preemption.cost_bounds import Quote
from gangline.engine.preemption.node_victims import Cover


class PriceList:
    """It is kept from one like gang to the next, and checked on use. A node not yet priced stands at its floor."""

    def __init__(self, floors: Iterator[Quote]) -> None:
        self.covers: dict[int, tuple[frozenset[Victim], Cover]] = {}  # by row: who was there, and the cheapest
        self._floors, self._floor = floors, next(floors, None)
        self._heap: list[Quote] = []

    def push(self, quote: Quote) -> None:
        heapq.heappush(self._heap, quote)

    def pop(self) -> Quote | None:
        if self._heap and (self._floor is None or self._heap[0] < self._floor):
            return heapq.heappop(self._heap)
        quote, self._floor = self._floor, next(self._floors, None)
        return quote

    def undercuts(self, quote: Quote) -> bool:
        return bool(self._heap and self._heap[0] < quote) or (self._floor is not None and self._floor < quote)
