"""The unit of eviction, and what evicting it would lose."""

import math
from typing import NamedTuple

from msgspec import Struct

from gangline.engine.cluster.transaction import AssignmentKind
from gangline.engine.context.context import Assignment
from gangline.engine.quota.freed import VictimCharge
from gangline.engine.quota.tree import QuotaNode
from gangline.model.gangs import Gang
from gangline.model.reasons import Denial


class Disruption(NamedTuple):
    """What one victim loses. The time is no part of it, so it can be kept from pass to pass."""

    is_working: bool = False  # false for what a finished or stalled job has left, and for room that nobody went for
    is_to_be_spared: bool = False  # it would not come back, or its user has marked it
    is_whole_gang: bool = False  # false for elastic pods
    pods: int = 0
    grace: float = 0  # the longest that any of them may take to stop
    # Of the pods that have begun, with the time of each one's start or checkpoint:
    gpus: float = 0
    starts_by_gpu: float = 0
    begun: int = 0
    starts: float = 0
    lost_already: int = 0  # for room that is held: the GPU-seconds that were lost to free it

    def work_lost(self, now: float) -> int:
        """In GPU-seconds."""
        return math.floor(now * self.gpus - self.starts_by_gpu)

    def time_lost(self, now: float) -> int:
        """In pod-seconds, which tells work without GPUs apart."""
        return math.floor(now * self.begun - self.starts)


NO_DISRUPTION = Disruption()


class Victim(Struct, eq=False):
    """A whole gang, what is planned toward its minimum, or a part that it can do without.

    It may include pods that this pass has only planned to bind or nominate. Those are withdrawn, not evicted.
    """

    assignments: tuple[Assignment, ...]  # running pods first, nominated ones last
    charge: VictimCharge
    gang: Gang | None  # None for another scheduler's nominee
    leaf: QuotaNode | None
    is_part: bool  # one pod or one subgroup, which goes without the others
    disruption: Disruption
    protected_by: Denial | None = None
    budgets: tuple[str, ...] = ()  # a disruption budget, once for each of its pods that would be evicted
    gives_way: bool = False  # to any waiting gang, since its own is finished or stalled
    # From its first pod:
    name: str = ""
    is_running: bool = False
    is_nominee: bool = False
    is_elastic: bool = False  # a part that runs or is bound, and so may go only while the rest keep the minimum

    def __post_init__(self) -> None:
        first = self.assignments[0]
        self.name = first.pod.key
        self.is_running, self.is_nominee = first.kind is AssignmentKind.RUN, first.kind is AssignmentKind.NOMINATE
        self.is_elastic = self.is_part and not self.is_nominee

    @property
    def is_on_a_reservation(self) -> bool:
        """Whether it has pods on nodes that are reserved for its queue, and no GPUs elsewhere."""
        shapes = [each.shape for each in self.assignments]
        return any(x.flavor.is_reserved for x in shapes) and all(x.flavor.is_reserved or not x.gpus for x in shapes)

    def running(self) -> list[Assignment]:
        return [each for each in self.assignments if each.kind is AssignmentKind.RUN]

    def planned(self) -> list[Assignment]:
        return [each for each in self.assignments if each.kind is not AssignmentKind.RUN]
