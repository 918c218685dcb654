"""How the cluster stands, and how two plans differ. These values share nothing with the engine that made them."""

from typing import NamedTuple

from msgspec import Struct

from gangline.model.dated import ReservationStatus
from gangline.model.plans import Eviction, Placement
from gangline.model.pods import GangId, Pod
from gangline.model.queues import Fault, Figures, Queue
from gangline.model.reasons import Reason


class QueueStatus(Struct, frozen=True):
    """One queue's figures: a row of `gangline queues`."""

    queue: Queue
    depth: int
    faults: tuple[Fault, ...]
    in_service: bool = True
    governed: tuple[str, ...] = ()
    share: Figures = {}
    use: Figures = {}  # by GPU model too, whether or not a quota names one
    demand: Figures = {}


class Report(Struct, frozen=True):
    """Every queue's figures, and what there is to share."""

    queues: tuple[QueueStatus, ...]  # parents before their children, and those out of service last
    capacity: Figures
    reservations: tuple[ReservationStatus, ...] = ()  # by their start


class IdleGpus(Struct, frozen=True):
    """The idle GPUs of one kind, or of one model of that."""

    count: int
    waiting_pods: int  # that ask for this kind, and have no room held
    unusable: dict[str, int]  # by node: those where none of the waiting pods fits. Empty if nothing waits.


class Wait(NamedTuple):
    """A pod and why it waits, before and after a change. None where it does not."""

    pod: Pod
    before: Reason | None
    after: Reason | None

    @property
    def codes(self) -> tuple[str | None, str | None]:
        return self.before.code if self.before else None, self.after.code if self.after else None


class ShareMove(NamedTuple):
    """A fair share that a change would move."""

    queue: str
    resource: str
    before: float
    after: float


class BrokenGang(NamedTuple):
    """A running gang that a change would leave below its minimum."""

    gang: GangId
    gpus: float  # that it had
    evicted_at: float | None  # None if no eviction of the rest of it is due


class Comparison(NamedTuple):
    """How the plan after a change differs from the one before it."""

    starts: list[Placement]
    no_longer_starts: list[Wait]
    moves: list[tuple[Placement, Placement]]  # it starts either way
    evicted: list[Eviction]
    spared: list[Eviction]
    reasons: list[Wait]
    shares: list[ShareMove]
    reservations: list[ReservationStatus]  # those that are new or stand otherwise, as they would
