"""Whose turn is next."""

import heapq
from collections.abc import Iterator, Sequence

from gangline.engine.turns import Turn


class Line:
    """Every minimum comes before any spare. A gang that is called again keeps its place."""

    def __init__(self, turns: Sequence[Turn]) -> None:
        self._turns = turns
        self._due: list[tuple[bool, int]] = []  # a heap of (for spares, place)

    def call(self, turn: Turn, spares: bool = False) -> None:
        heapq.heappush(self._due, (spares, turn.place))

    def __iter__(self) -> Iterator[tuple[Turn, bool]]:
        while self._due:
            spares, place = heapq.heappop(self._due)
            yield self._turns[place], spares
