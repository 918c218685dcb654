"""What a pass decides."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from gangline.model.devices import Allocation, Consumer, ResourceClaim
from gangline.model.moves import Move
from gangline.model.pods import GangId, Pod
from gangline.model.reasons import Denial, DenialKind, Reason
from gangline.model.scale_ups import Placeholders, ScaleUp, Shortfall
from gangline.model.volumes import Volume, VolumeClaim


class Placement(Struct, frozen=True, gc=False):
    """A pod, and the node that it is bound or nominated to."""

    pod: Pod
    node: str


class Reserved(Struct, frozen=True):
    """Room that is kept for a gang as it frees."""

    nodes: int
    start: float | None  # None where it rests on a guess


class Waiting(Struct, frozen=True):
    """Members of one gang that wait for the same reason."""

    gang: GangId
    pods: tuple[Pod, ...]
    reason: Reason
    # Why running pods are not evicted for it, with how many each denial covers. Worked out only on request.
    denials: tuple[tuple[Denial, int], ...] = ()
    reserved: Reserved | None = None
    shortfall: Shortfall | None = None
    # The commonest of those denials on a few nodes. A live pass gives them, for users who can read only their pods.
    sampled_denials: tuple[DenialKind, ...] = ()


class EvictionReason(StrEnum):
    """Why a pod is evicted. The values are public."""

    PREEMPTED = "Preempted"
    RECLAIMED = "Reclaimed"
    GANG_INCOMPLETE = "GangIncomplete"
    OVERRAN = "Overran"
    OUT_OF_TIME = "OutOfTime"
    RESERVED = "Reserved"
    MOVED = "Moved"


class EvictionRight(StrEnum):
    """What entitles a preemptor to evict a victim. The values are public."""

    PRIORITY = "Priority"  # it has the higher priority in their queue
    WITHIN_QUOTA = "WithinQuota"
    WITHIN_SHARE = "WithinShare"
    OVERRUN = "Overrun"  # the victim is past its declared runtime
    STALLED = "Stalled"  # the victim is of a finished or dead gang, which gives way to anyone
    RESERVATION = "Reservation"  # the victim is on nodes that are reserved for the preemptor's queue
    MOVABLE = "Movable"  # the victim's queue allows it, and the plan has other room for it


class Eviction(Struct, frozen=True):
    """A running pod that is to go, and for whom."""

    pod: Pod
    preemptor: GangId  # for an incomplete gang, itself
    reason: EvictionReason
    work_lost: float = 0  # its part of its gang's GPU-seconds since their start or checkpoint
    breaks_budget: str = ""  # the PodDisruptionBudget, as namespace/name
    comes_back: bool = True  # something will make the pod again
    queue: str = ""  # the preemptor's
    right: EvictionRight | None = None  # None for a gang that is incomplete or out of time
    grace: float | None = None  # its queue's `maxGracePeriod`, where that is shorter than its own grace period
    moves_to: str = ""  # the node where room is held for it, if it is moved

    @property
    def grace_period(self) -> float:
        """How long the pod gets to stop."""
        return self.pod.policy.grace if self.grace is None else self.grace


class Incomplete(Struct, frozen=True):
    """A gang that the plan leaves running below its minimum."""

    gang: GangId
    running: int
    missing: int
    evicted_at: float | None  # None if it is protected, or may just be finishing


class EndsSoon(Struct, frozen=True):
    """A running gang whose enforced end is near enough for a warning."""

    gang: GangId
    time: float


class NodeRequest(Struct, frozen=True):
    """What an autoscaler is to be shown for one gang, beyond its own pods' reasons."""

    pod: Pod  # the member that is to carry `scale_up`
    scale_up: ScaleUp | None  # None takes it off that pod
    placeholders: tuple[Placeholders, ...] = ()


class VolumeChoice(Struct, frozen=True):
    """How a claim that waits for its first pod is to get a volume."""

    claim: VolumeClaim
    node: str
    volume: Volume | None  # None: one is provisioned for that node


class ClaimChoice(Struct, frozen=True):
    """What one of a pod's resource claims must have before the pod binds."""

    claim: ResourceClaim  # as the pass saw it; one for extended resources has no UID until it is made
    pod: str
    consumer: Consumer
    node: str
    allocation: Allocation | None  # the one that it has or is to get; None if the search for it gave up

    @property
    def is_new(self) -> bool:
        return self.claim.allocation is None and self.allocation is not None


def with_choices(claim: ResourceClaim, choices: Sequence[ClaimChoice]) -> ResourceClaim:
    """A claim once it is allocated and reserved."""
    if not choices:
        return claim
    reserved = tuple(dict.fromkeys([*claim.reserved_for, *(each.consumer for each in choices)]))
    return replace(claim, allocation=claim.allocation or choices[0].allocation, reserved_for=reserved)


# A choice that a plugin has made for a pod, which must be written before the pod binds.
Prebind = VolumeChoice


class Skipped(Struct, frozen=True):
    """What a live pass left undone, for want of time."""

    left_out: frozenset[GangId] = frozenset()  # gangs that were not let in
    turns: tuple[tuple[GangId, int], ...] = ()  # gangs that were, but were searched for in only so many turns
    not_reserving: frozenset[GangId] = frozenset()
    withheld: frozenset[GangId] = frozenset()  # gangs that had found room, which one that was not reached might take


class Feedback(Struct, frozen=True):
    """What a live scheduler has learnt that no object shows."""

    barred_preemptors: frozenset[GangId] = frozenset()  # gangs for which nobody is to be evicted
    undeletable: frozenset[str] = frozenset()  # pods whose deletion the server refuses
    failing_nodes: frozenset[str] = frozenset()  # those whose kubelet keeps rejecting pods
    binding: Container[str] = ()  # pods that count as bound, though their binds are still on their way
    evicted_lately: int = 0  # pods, in the last minute
    skipped: Skipped = Skipped()  # to replay a live pass
    # A pass that must begin again sets these itself:
    within_rate: frozenset[GangId] | None = None  # the preemptors that `maxEvictionsPerMinute` leaves; None is all
    in_the_way: frozenset[GangId] = frozenset()  # the gangs, among `binding`, for whose sake preemptors are barred


@dataclass(slots=True)
class Effort:
    """How much work a plan took. It is no part of what the plan says, so any two are equal."""

    prechecks: int = field(default=0, compare=False)  # of classes of waiting gangs
    proofs: int = field(default=0, compare=False)  # that those prechecks worked out
    searches: int = field(default=0, compare=False)  # for room, with or without victims
    nodes_priced: int = field(default=0, compare=False)  # in those searches
    start_searches: int = field(default=0, compare=False)  # for reservations
    move_searches: int = field(default=0, compare=False)
    refusals_kept: int = field(default=0, compare=False)  # searches that were spared, as no node had gained enough


class Plan(Struct, frozen=True):
    """What one pass has decided, and why the other pods wait."""

    binds: tuple[Placement, ...]  # each is valid after those before it
    nominations: tuple[Placement, ...]
    foreign_nominations: tuple[Placement, ...]  # other schedulers' pods whose room was respected
    waiting: tuple[Waiting, ...] = ()  # every pod of ours that is not bound, if that was asked for
    changed: tuple[Waiting, ...] = ()  # of those, at least the ones whose reason is not what the last plan said
    evictions: tuple[Eviction, ...] = ()  # if they are carried out in this order, each is allowed when its time comes
    incomplete: tuple[Incomplete, ...] = ()
    ending_soon: tuple[EndsSoon, ...] = ()
    prebinds: tuple[Prebind, ...] = ()  # to be settled before their pods' gangs bind
    claims: tuple[ClaimChoice, ...] = ()  # likewise
    shapes: int = 0
    placeholders: tuple[Placement, ...] = ()  # room that is held, and written nowhere, as for pods that are yet to come
    in_the_way: frozenset[GangId] = frozenset()  # gangs that would be evicted if their binds had arrived
    parked: int = 0  # gangs that had no turn
    expires: float | None = None  # when the plan could differ although no object has changed
    effort: Effort | None = None
    skipped: Skipped = Skipped()
    move: Move | None = None  # to be recorded before its pods, which are all the plan's victims, are evicted
    # With `clusterGrows`, and only in a plan that gives reasons:
    node_requests: tuple[NodeRequest, ...] = ()  # in the gangs' order
    held_nodes: frozenset[str] = frozenset()  # to be kept from scale-down

    @property
    def actions(self) -> tuple[object, ...]:
        """What it would have done, leaving aside what it says."""
        return self.binds, self.nominations, self.evictions, self.prebinds, self.claims
