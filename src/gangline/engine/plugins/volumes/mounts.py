"""What the volume filters may know of a pod's volumes.

A claim's name appears only if several pods use it, so that like claims do not make like pods differ.
"""

from msgspec import Struct

from gangline.engine.plugins.interface import Subject
from gangline.model.volumes import AttachedVolume, Reach, VolumeRequest

ZONE, REGION = "topology.kubernetes.io/zone", "topology.kubernetes.io/region"
# Each label that places a volume, with the label that stands in for it on a node.
ZONE_LABELS = {
    ZONE: ZONE,
    REGION: REGION,
    "failure-domain.beta.kubernetes.io/zone": ZONE,
    "failure-domain.beta.kubernetes.io/region": REGION,
}


class UnboundClaim(Struct, frozen=True, cache_hash=True):
    """A claim that waits for its first pod, and is free to take any volume that suits it."""

    request: VolumeRequest
    shared_as: str = ""  # its key, if several pods use it


class PromisedClaim(Struct, frozen=True):
    """A claim that is not bound yet, but is being provisioned on a node or has a volume promised to it."""

    request: VolumeRequest
    nodes: frozenset[str] = frozenset()  # where it is being provisioned
    reach: Reach = ()  # of the promised volume


class Mounts(Struct, frozen=True):
    """The facts that the volume store adds to a pod's `Subject`. A pod on a node has only those that occupy it."""

    is_blocked: bool = False  # a claim is missing or unusable, so no node will do
    reaches: frozenset[Reach] = frozenset()  # of its bound volumes
    zones: frozenset[tuple[str, tuple[str, ...]]] = frozenset()  # their zone labels, each with the values it allows
    promised: frozenset[PromisedClaim] = frozenset()
    unbound: tuple[UnboundClaim, ...] = ()  # the smallest first
    exclusive_claims: frozenset[str] = frozenset()  # ReadWriteOncePod claims that another pod names too
    own_volumes: tuple[tuple[str, int], ...] = ()  # by driver, how many it attaches that no other pod uses
    shared_volumes: frozenset[AttachedVolume] = frozenset()
    required_drivers: frozenset[str] = frozenset()  # those that its node must have


_NO_MOUNTS = Mounts()


def mounts_of(subject: Subject) -> Mounts:
    return subject.fact(Mounts) or _NO_MOUNTS
