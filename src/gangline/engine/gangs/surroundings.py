"""What grouping reads beside pods and their owners: queues, nodes and the time."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from gangline.model.pod_spec import PodSpec
from gangline.model.pods import Pod


class Surroundings(NamedTuple):
    """The cluster's answers to the questions that grouping has."""

    repair_timeout: Callable[[Pod], float]  # of its queue
    has_gpus: Callable[[Pod], bool]
    fit_the_empty_cluster: Callable[[Iterable[tuple[PodSpec, int]]], bool]  # so many pods of each spec


class Clock:
    """The time, which notes what it is compared with. The answers hold from `since` until `until`."""

    def __init__(self, now: float) -> None:
        self.since, self.until = -math.inf, math.inf
        self.was_read = False
        self._now = now

    def is_before(self, time: float) -> bool:
        self.was_read = True
        if self._now < time:
            self.until = min(self.until, time)
        else:
            self.since = max(self.since, time)
        return self._now < time
