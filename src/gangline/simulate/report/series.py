"""A history as the shapes that charts draw."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gangline.simulate.history import Life


class Spell(NamedTuple):
    """A stretch of time in which a job ran or waited."""

    start: float
    end: float
    life: Life
    is_lost: bool = False


def runs(lives: Iterable[Life]) -> Iterator[Spell]:
    for life in lives:
        for run in life.lost:
            if run.kept:
                yield Spell(run.start, run.start + run.kept, life)
            yield Spell(run.start + run.kept, run.end, life, is_lost=True)
        yield Spell(life.start, life.end, life)


def waits(lives: Iterable[Life]) -> Iterator[Spell]:
    for life in lives:
        since = life.job.submit
        for run in runs([life]):
            yield Spell(since, run.start, life)
            since = run.end


def mean_gpus(spells: Iterable[Spell], edges: NDArray[np.float64]) -> NDArray[np.float64]:
    """The mean number of GPUs in these spells, between each edge and the next."""
    changes = sorted(x for s in spells for x in ((s.start, s.life.job.gpus), (s.end, -s.life.job.gpus)))
    times, steps = np.array([(edges[0], 0), *changes], float).T
    gpu_seconds = np.concatenate([[0], np.cumsum(np.cumsum(steps)[:-1] * np.diff(times))])
    means: NDArray[np.float64] = np.diff(np.interp(edges, times, gpu_seconds)) / np.diff(edges)
    return means


def stacked(lives: Sequence[Life], gpus: int) -> Iterator[tuple[Spell, int, int]]:
    """Gives each run the lowest lanes that are free, as one range or several. There is a lane for each GPU."""
    free = [(0, gpus)]
    taken: list[tuple[float, int, int]] = []
    for spell in sorted((spell for spell in runs(lives) if spell.end > spell.start), key=lambda spell: spell.start):
        while taken and taken[0][0] <= spell.start:
            heapq.heappush(free, heapq.heappop(taken)[1:])
        left = spell.life.job.gpus
        while left:
            low, high = heapq.heappop(free)
            while free and free[0][0] == high:
                high = heapq.heappop(free)[1]
            top = min(high, low + left)
            if top < high:
                heapq.heappush(free, (top, high))
            heapq.heappush(taken, (spell.end, low, top))
            left -= top - low
            yield spell, low, top
