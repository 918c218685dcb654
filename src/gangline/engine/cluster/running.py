"""The running pods as columns, for asking what will have ended by some time.

Slots depend on the order of events, so nothing may break a tie by them.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gangline.engine.tables.arrays import Floats, grown
from gangline.engine.tables.view import Footprint
from gangline.model.gangs import Gang

_COLUMNS = {
    "used": bool,
    "row": np.int64,
    "created": np.float64,
    "retried": bool,
    "started": np.float64,
    "runtime": np.float64,
    "endless": bool,
    "evictable": bool,
    "queue": np.int64,
    "priority": np.float64,
}


class RunningPod(NamedTuple):
    """One pod on its node."""

    footprint: Footprint
    row: int
    created: float  # its gang
    retried: bool  # it may replace a pod that overran
    started: float
    runtime: float  # as declared
    endless: bool  # for want of that, it is guessed never to end
    evictable: bool
    queue: str | None  # None if no queue is charged for it
    priority: int


class RunningPods:
    def __init__(self) -> None:
        self.columns: dict[str, NDArray[Any]] = {name: np.zeros(0, kind) for name, kind in _COLUMNS.items()}
        self.amounts: dict[str, Floats] = {}
        self.footprints: list[Footprint | None] = []
        self.queues: list[str | None] = [None]  # by the code in that column, so never empty. Those gone stay.
        self._queue_codes: dict[str | None, int] = {None: 0}
        self.slot_of: dict[str, int] = {}
        self._unused: list[int] = []

    def set(self, key: str, stay: RunningPod | None) -> None:
        if (slot := self.slot_of.pop(key, None)) is not None:
            self._unused.append(slot)
            self.columns["used"][slot], self.footprints[slot] = False, None
            for amounts in self.amounts.values():
                amounts[slot] = 0
        if stay is None:
            return
        if not self._unused:
            self._grow()
        slot = self.slot_of[key] = self._unused.pop()
        if (queue := self._queue_codes.setdefault(stay.queue, len(self.queues))) == len(self.queues):
            self.queues.append(stay.queue)
        for column, value in zip(self.columns.values(), (True, *stay[1:-2], queue, stay.priority), strict=True):
            column[slot] = value
        self.footprints[slot] = stay.footprint
        for resource, amount in stay.footprint.requests:
            if resource not in self.amounts:
                self.amounts = {name: amounts for name, amounts in self.amounts.items() if amounts.any()}
                self.amounts[resource] = np.zeros(len(self.footprints))
            self.amounts[resource][slot] = amount

    def slots(self, keys: Iterable[str]) -> list[int]:
        return [self.slot_of[key] for key in keys if key in self.slot_of]

    def _grow(self) -> None:
        old, new = len(self.footprints), len(self.footprints) * 5 // 4 + 8
        self.columns = {name: grown(column, new) for name, column in self.columns.items()}
        self.amounts = {resource: grown(amounts, new) for resource, amounts in self.amounts.items()}
        self.footprints += [None] * (new - old)
        self._unused += range(new - 1, old - 1, -1)


class OverrunRight(NamedTuple):
    """Which pods a gang may evict for passing their declared runtime."""

    started_from: float  # those that started no earlier than this
    created_from: float  # of the retries, only those whose gang was created no earlier than this


class Overruns:
    """The start and creation times of the pods that are past their declared runtime."""

    def __init__(self, timetable: RunningPods, now: float) -> None:
        columns = timetable.columns
        late = np.flatnonzero(columns["started"] + columns["runtime"] < now)
        late = late[columns["used"][late] & columns["evictable"][late]]
        self.times = sorted(set(columns["started"][late].tolist())), sorted(set(columns["created"][late].tolist()))

    def right_of(self, gang: Gang) -> OverrunRight | None:
        """The gang's two ages, rounded up to those of the pods, so that gangs with the same victims are equal."""
        starts, creations = self.times
        first, younger = bisect_left(starts, gang.waits_since), bisect_right(creations, gang.created)
        if first == len(starts):
            return None
        return OverrunRight(starts[first], creations[younger] if younger < len(creations) else math.inf)
