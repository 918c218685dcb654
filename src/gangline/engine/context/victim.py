"""The unit of eviction, and what evicting it would cost."""

import math
from typing import NamedTuple

from msgspec import Struct

from gangline.engine.cluster.transaction import AssignmentKind
from gangline.engine.context.context import Assignment
from gangline.engine.quota.tree import QuotaNode
from gangline.model.gangs import Gang
from gangline.model.reasons import Denial
from gangline.model.resources import Requests


class Disruption(NamedTuple):
    """What some victims lose. Fields are compared in this order, and the lowest makes the best victim."""

    priority: float = -math.inf  # the highest among them
    is_whole_gang: bool = False  # false for elastic pods
    work_lost: float = 0  # GPU-seconds since their start or checkpoint
    pods: int = 0
    time_lost: float = 0  # pod-seconds, which tells work without GPUs apart


NO_DISRUPTION = Disruption()


class Victim(Struct, eq=False):
    """One elastic pod, one nominee, or a whole gang.

    It may include pods that this pass has only planned to bind or nominate. Those are withdrawn, not evicted, which
    costs nothing.
    """

    assignments: tuple[Assignment, ...]  # running pods first, nominated ones last
    charge: Requests
    gang: Gang | None  # None for another scheduler's nominee
    leaf: QuotaNode | None
    is_elastic: bool
    disruption: Disruption
    protected_by: Denial | None
    budgets: tuple[str, ...]  # a disruption budget, once for each of its pods that would be evicted
    # From its first pod:
    name: str = ""
    is_running: bool = False
    is_nominee: bool = False

    def __post_init__(self) -> None:
        first = self.assignments[0]
        self.name = first.pod.key
        self.is_running, self.is_nominee = first.kind is AssignmentKind.RUN, first.kind is AssignmentKind.NOMINATE

    def running(self) -> list[Assignment]:
        return [each for each in self.assignments if each.kind is AssignmentKind.RUN]

    def planned(self) -> list[Assignment]:
        return [each for each in self.assignments if each.kind is not AssignmentKind.RUN]
