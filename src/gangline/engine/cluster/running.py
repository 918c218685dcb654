"""The running pods as columns, for asking what will have ended by some time.

Slots depend on the order of events, so nothing may break a tie by them.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gangline.engine.cluster.learnt import Learnt, UserAndSize
from gangline.engine.cluster.shapes import Shape
from gangline.engine.tables.arrays import Floats, Mask, grown
from gangline.engine.tables.view import Footprint
from gangline.model.gangs import Gang
from gangline.model.resources import Requests

_COLUMNS = {
    "used": bool,
    "row": np.int64,
    "created": np.float64,
    "retried": bool,
    "started": np.float64,
    "runtime": np.float64,
    "endless": bool,
    "evictable": bool,
    "can_overrun": bool,
    "queue": np.int64,
    "priority": np.float64,
    "kind": np.int64,
}


class RunningPod(NamedTuple):
    """One pod on its node."""

    shape: Shape
    row: int
    created: float  # its gang
    retried: bool  # it may replace a pod that overran
    started: float
    runtime: float  # as declared
    endless: bool  # for want of that, it is guessed never to end
    evictable: bool
    can_overrun: bool  # it is evictable, and any runtime is its own
    queue: str | None  # None if no queue is charged for it
    priority: int
    kind: UserAndSize | None = None  # what its runtime is guessed by


class RunningPods:
    """A column for each field of `RunningPod`, and for each resource, with one slot for each pod."""

    def __init__(self) -> None:
        self.columns: dict[str, NDArray[Any]] = {name: np.zeros(0, kind) for name, kind in _COLUMNS.items()}
        self.requests: dict[str, Floats] = {}
        self.charges: dict[str, Floats] = {}
        self.footprints: list[Footprint | None] = []
        self.queues: list[str | None] = [None]  # by the code in that column, so never empty. Those gone stay.
        self.slot_of: dict[str, int] = {}
        self._queue_codes: dict[str | None, int] = {None: 0}
        self.kinds: dict[UserAndSize | None, int] = {}  # the codes in that column. Those gone stay.
        self._guesses: tuple[Learnt | None, Floats] = None, np.zeros(0)  # by that code
        self._unused: list[int] = []

    def set(self, key: str, pod: RunningPod | None) -> None:
        """Adds, replaces or, with None, removes a pod."""
        if (slot := self.slot_of.pop(key, None)) is not None:
            self._unused.append(slot)
            self.columns["used"][slot], self.footprints[slot] = False, None
            for amounts in (*self.requests.values(), *self.charges.values()):
                amounts[slot] = 0
        if pod is None:
            return
        if not self._unused:
            self._grow()
        slot = self.slot_of[key] = self._unused.pop()
        if (queue := self._queue_codes.setdefault(pod.queue, len(self.queues))) == len(self.queues):
            self.queues.append(pod.queue)
        kind = self.kinds.setdefault(pod.kind, len(self.kinds))
        for column, value in zip(self.columns.values(), (True, *pod[1:-3], queue, pod.priority, kind), strict=True):
            column[slot] = value
        self.footprints[slot] = pod.shape.footprint
        self._fill(self.requests, slot, pod.shape.requests)
        self._fill(self.charges, slot, pod.shape.charge)

    def slots(self, keys: Iterable[str]) -> list[int]:
        return [self.slot_of[key] for key in keys if key in self.slot_of]

    def guessed_runtimes(self, learnt: Learnt) -> Floats:
        """By slot."""
        if self._guesses[0] is not learnt or len(self._guesses[1]) != len(self.kinds):
            self._guesses = learnt, np.array(list(map(learnt.guess_for, self.kinds)), float)
        guesses: Floats = self._guesses[1][self.columns["kind"]]
        return guesses

    def first_declared_end(self) -> float:
        """Of the pods that may be evicted for passing it."""
        columns = self.columns
        ends = columns["started"] + columns["runtime"]
        return float(ends.min(where=columns["used"] & columns["can_overrun"], initial=math.inf))

    def _fill(self, columns: dict[str, Floats], slot: int, amounts: Requests) -> None:
        for resource, amount in amounts:
            if resource not in columns:
                for unused in [name for name, column in columns.items() if not column.any()]:
                    del columns[unused]
                columns[resource] = np.zeros(len(self.footprints))
            columns[resource][slot] = amount

    def _grow(self) -> None:
        old, new = len(self.footprints), len(self.footprints) * 5 // 4 + 8
        for columns in (self.columns, self.requests, self.charges):
            columns.update({name: grown(column, new) for name, column in columns.items()})
        self.footprints += [None] * (new - old)
        self._unused += range(new - 1, old - 1, -1)


class OverrunRight(NamedTuple):
    """Which pods a gang may evict for passing their declared runtime."""

    started_from: float
    created_from: float

    def covers(
        self,
        started: float | Floats,
        created: float | Floats,
        is_retry: bool | Mask,
        is_own: bool | Mask,
        outranks: bool | Mask,
    ) -> Mask:
        """Whether such a pod may go, whatever the quotas. It takes the facts of one pod, or columns of them.

        The pod must have started after the gang began to wait, and must not have a higher priority in the gang's own
        queue. One that is a retry already goes only for an older gang of its own queue. Otherwise two queues could
        evict each other for ever.
        """
        may_go_again = np.logical_not(is_retry) | (is_own & (created >= self.created_from))
        covered: Mask = (started >= self.started_from) & may_go_again & np.logical_not(is_own & outranks)
        return covered


class Overruns:
    """The start and creation times of the pods that are past their declared runtime."""

    def __init__(self, running: RunningPods, now: float) -> None:
        columns = running.columns
        late = np.flatnonzero(columns["started"] + columns["runtime"] < now)
        late = late[columns["used"][late] & columns["can_overrun"][late]]
        self.exist = bool(len(late))
        self.times = sorted(set(columns["started"][late].tolist())), sorted(set(columns["created"][late].tolist()))

    def right_of(self, gang: Gang) -> OverrunRight | None:
        """The gang's two ages, rounded up to those of the pods, so that gangs with the same victims are equal."""
        starts, creations = self.times
        first, younger = bisect_left(starts, gang.waits_since), bisect_right(creations, gang.created)
        if first == len(starts):
            return None
        return OverrunRight(starts[first], creations[younger] if younger < len(creations) else math.inf)
