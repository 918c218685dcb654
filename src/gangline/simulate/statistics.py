"""The figures by which replays are compared. Their names are the keys of `simulate -o json`."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
from msgspec import Struct

from gangline.model.queues import DEFAULT_QUEUE
from gangline.simulate.history import Life

Key = TypeVar("Key", int, str, tuple[bool, int, str])

HOUR = 3600
SLOWDOWN_BOUND = 10  # seconds; without it, the shortest jobs would make up the whole mean


class Waits(Struct, frozen=True):
    """How long some jobs waited, in seconds."""

    mean: float
    median: float
    p95: float
    longest: float
    weighted: float  # the mean, with each job counting for its GPU-hours


class Figures(Struct, frozen=True, rename="camel"):
    """The statistics of some jobs: all of them, one queue's, or those of one size."""

    jobs: int
    gpu_hours: float  # of the runs that finished
    wait_seconds: Waits
    mean_bounded_slowdown: float
    evictions: int
    gpu_hours_lost: float


class Summary(Struct, frozen=True, rename="camel"):
    """The statistics of a whole replay."""

    span_start: float  # the first submission, on the trace's own clock
    span_seconds: float  # from the first submission to the last end
    utilisation: float
    useful_utilisation: float  # without the work that was lost
    overall: Figures
    evictions_by_reason: dict[str, int]
    by_queue: dict[str, Figures]
    by_size: dict[str, Figures]
    by_model: dict[str, Figures]  # on which they finished


def summarise(lives: Sequence[Life], gpus: int) -> Summary:
    overall = figures_of(lives)
    start = min(life.job.submit for life in lives)
    span = max(life.end for life in lives) - start
    offered = gpus * span / HOUR or math.inf
    return Summary(
        start,
        span,
        (overall.gpu_hours + overall.gpu_hours_lost) / offered,
        overall.gpu_hours / offered,
        overall,
        dict(Counter(reason.value for life in lives for reason in life.evictions)),
        {queue: figures_of(theirs) for queue, theirs in by_queue(lives).items()},
        {size: figures_of(theirs) for size, theirs in by_size(lives).items()},
        {model: figures_of(theirs) for model, theirs in _grouped(lives, lambda life: life.model) if model},
    )


def figures_of(lives: Sequence[Life]) -> Figures:
    waits, runtimes, gpus = np.array([(life.wait, life.job.runtime, life.job.gpus) for life in lives], float).T
    weighted = np.average(waits, weights=gpus * runtimes if runtimes.any() else None)
    slowdowns = np.maximum((waits + runtimes) / np.maximum(runtimes, SLOWDOWN_BOUND), 1)
    median, p95, longest = np.percentile(waits, [50, 95, 100]).tolist()
    return Figures(
        len(lives),
        sum(life.job.gpus * life.job.runtime for life in lives) / HOUR,
        Waits(float(waits.mean()), median, p95, longest, float(weighted)),
        float(slowdowns.mean()),
        sum(len(life.evictions) for life in lives),
        sum(life.gpu_seconds_lost for life in lives) / HOUR,
    )


def queue_of(life: Life) -> str:
    """A job's queue as the trace names it, whether or not there is such a Queue."""
    return life.job.queue or DEFAULT_QUEUE


def by_queue(lives: Sequence[Life]) -> dict[str, list[Life]]:
    def numbers_in_order(life: Life) -> tuple[bool, int, str]:
        name = queue_of(life)
        return not name.isdecimal(), len(name) * name.isdecimal(), name

    return {name: theirs for (*_, name), theirs in _grouped(lives, numbers_in_order)}


def by_size(lives: Sequence[Life]) -> dict[str, list[Life]]:
    """The jobs grouped by their GPUs, in ranges that end at powers of two."""
    classes = _grouped(lives, lambda life: 1 << (life.job.gpus - 1).bit_length())
    return {f"{top // 2 + 1}-{top}" if top > 2 else str(top): theirs for top, theirs in classes}


def _grouped(lives: Sequence[Life], key: Callable[[Life], Key]) -> list[tuple[Key, list[Life]]]:
    groups: dict[Key, list[Life]] = {}
    for life in lives:
        groups.setdefault(key(life), []).append(life)
    return [(each, groups[each]) for each in sorted(groups)]
