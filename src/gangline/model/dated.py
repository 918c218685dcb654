"""Dated reservations: nodes that are set aside from one time to another, for some queues or for maintenance."""

import math
from enum import StrEnum

from msgspec import Struct

from gangline.model.selectors import Selector


class DatedReservation(Struct, frozen=True):
    """A Reservation, as declared."""

    name: str
    start: float
    end: float
    selector: Selector = ()
    gpus: int | None = None  # None takes every node that is selected
    queues: frozenset[str] = frozenset()  # none: maintenance
    nodes: frozenset[str] = frozenset()  # those that its status records, if it has a choice
    created: float = math.inf
    uid: str = ""

    @property
    def key(self) -> str:
        return self.name

    @property
    def is_maintenance(self) -> bool:
        return not self.queues

    def overlaps(self, other: "DatedReservation") -> bool:
        return self.start < other.end and other.start < self.end


class Bearing(Struct, frozen=True):
    """What one reservation means for the start of one waiting gang."""

    reservation: DatedReservation
    nodes: int  # of its nodes, those that suit the gang
    closes_at: float = math.inf  # the last time at which the gang may start there before it; never, for its own queue

    @property
    def is_for_its_queue(self) -> bool:
        return self.closes_at == math.inf


class ReservationPhase(StrEnum):
    """Where the time stands in a reservation. The values are public."""

    UPCOMING = "Upcoming"
    ACTIVE = "Active"
    ENDED = "Ended"


class StillRunning(Struct, frozen=True):
    """Others' work on a reservation's nodes that is not declared to end by its start."""

    name: str  # of the gang, or of another scheduler's pod
    queue: str  # empty for another scheduler's
    pods: int
    gpus: int  # on those nodes
    ends: float | None  # as declared
    is_evictable: bool  # for the reservation's own work


class ReservationStatus(Struct, frozen=True):
    """How one reservation stands."""

    reservation: DatedReservation
    phase: ReservationPhase
    nodes: tuple[str, ...] = ()
    gpus: int = 0  # on those of its nodes that have not failed
    gpus_in_use: int = 0  # by its own queues
    still_running: tuple[StillRunning, ...] = ()  # what cannot be evicted first, and then the largest
    selected: int = 0  # how many nodes of the pool it selects
    failed: tuple[str, ...] = ()  # of its nodes, those that take no pod and have not been replaced
    conflicts: tuple[str, ...] = ()  # the reservations that have nodes which it needs, for some of its time
    unknown_queues: tuple[str, ...] = ()

    @property
    def is_short(self) -> bool:
        """Whether it has fewer working nodes than it asks for."""
        asked = self.reservation.gpus
        return not self.nodes or (bool(self.failed) if asked is None else self.gpus < asked)

    @property
    def in_the_way(self) -> list[StillRunning]:
        """What keeps it from being met. Work without GPUs is only in the way of maintenance."""
        is_maintenance = self.reservation.is_maintenance
        return [each for each in self.still_running if is_maintenance or (each.gpus and not each.is_evictable)]

    @property
    def is_met(self) -> bool:
        """Whether all that it asks for will be there at its start, as things stand."""
        if self.phase is ReservationPhase.ENDED:
            return True
        return not (self.is_short or self.in_the_way or self.conflicts or self.unknown_queues)
