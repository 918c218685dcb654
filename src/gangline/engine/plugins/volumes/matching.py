"""Gives each claim a volume of its own, if there is any way to. Like claims and like volumes go by counts."""

from collections import Counter, deque
from collections.abc import Hashable, Mapping, Sequence
from itertools import pairwise
from typing import TypeVar

Need = TypeVar("Need", bound=Hashable)


def match(stock: Sequence[tuple[frozenset[Need], int]], asked: Mapping[Need, int]) -> list[Counter[Need]] | None:
    """Returns how many volumes of each kind go to each need, or None if some need cannot be met.

    `stock` has the needs that each kind of volume could serve, and how many there are. Earlier kinds go first.
    """
    given: list[Counter[Need]] = [Counter() for _ in stock]
    left = [count for _, count in stock]
    kinds_for: dict[Need, list[int]] = {need: [] for need in asked}
    for kind, (needs, _) in enumerate(stock):
        for need in needs & asked.keys():
            kinds_for[need].append(kind)

    for need, lacking in asked.items():
        while lacking:
            path = _path_to_a_free_volume(need, kinds_for, given, left)
            if path is None:
                return None
            # Each need on the path moves on to its new kind, and leaves the kind before to the need before.
            handovers = [(kind, mover) for (_, kind), (mover, _) in pairwise(path)]
            count = min(lacking, left[path[-1][1]], *(given[kind][mover] for kind, mover in handovers))
            for kind, mover in handovers:
                given[kind][mover] -= count
            for mover, kind in path:
                given[kind][mover] += count
            left[path[-1][1]] -= count
            lacking -= count
    return given


def _path_to_a_free_volume(
    start: Need, kinds_for: Mapping[Need, list[int]], given: list[Counter[Need]], left: list[int]
) -> list[tuple[Need, int]] | None:
    """The shortest chain of needs that would each move to another kind, ending at one with a volume left."""
    frontier: deque[tuple[Need, list[tuple[Need, int]]]] = deque([(start, [])])
    seen = {start}
    while frontier:
        need, path = frontier.popleft()
        for kind in kinds_for[need]:
            if left[kind]:
                return [*path, (need, kind)]
            for holder in +given[kind]:
                if holder not in seen:
                    seen.add(holder)
                    frontier.append((holder, [*path, (need, kind)]))
    return None
