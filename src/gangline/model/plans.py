"""What a pass decides."""

from enum import StrEnum

from msgspec import Struct

from gangline.model.pods import GangId, Pod
from gangline.model.reasons import Objection, Reason


class Placement(Struct, frozen=True, gc=False):
    pod: Pod
    node: str


class Waiting(Struct, frozen=True):
    gang: GangId
    pods: tuple[Pod, ...]
    reason: Reason
    # Why running pods are not evicted for it, with how many each objection covers. Worked out only on request.
    objections: tuple[tuple[Objection, int], ...] = ()


class EvictionReason(StrEnum):
    PREEMPTED = "Preempted"
    RECLAIMED = "Reclaimed"
    GANG_INCOMPLETE = "GangIncomplete"


class Eviction(Struct, frozen=True):
    pod: Pod
    taker: GangId  # for an incomplete gang, itself
    reason: EvictionReason


class Incomplete(Struct, frozen=True):
    """A gang that the plan leaves running below its minimum."""

    gang: GangId
    running: int
    missing: int
    evicted_at: float | None  # None if it is protected, or may just be finishing


class Restraints(Struct, frozen=True):
    """What a live scheduler has learnt that no object shows."""

    takers: frozenset[GangId] = frozenset()  # gangs for which nobody is to be evicted
    victims: frozenset[str] = frozenset()  # pods whose deletion the server refuses


class Plan(Struct, frozen=True):
    binds: tuple[Placement, ...]  # each is valid after those before it
    nominations: tuple[Placement, ...]
    foreign_nominations: tuple[Placement, ...]  # other schedulers' pods whose room was respected
    waiting: tuple[Waiting, ...]
    evictions: tuple[Eviction, ...] = ()  # if they are carried out in this order, each is lawful when its time comes
    incomplete: tuple[Incomplete, ...] = ()
    shapes: int = 0
    expires: float | None = None  # when the plan could differ although no object has changed
