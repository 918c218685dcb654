"""What each pod's claims come to, kept up to date as claims, volumes and classes change.

Rules never see a claim's name unless several pods use it, so like claims do not make like pods differ.
"""

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import TypeVar, cast

from msgspec import Struct

from gangline.engine.plugins.volumes.supply import Supply
from gangline.model.pods import FIELD_MANAGER, Pod
from gangline.model.reasons import BlockedClaim, ClaimTrouble
from gangline.model.volumes import (
    ONE_POD,
    AttachedVolume,
    Attachment,
    Mount,
    Reach,
    StorageCapacity,
    StorageClass,
    StorageObject,
    Volume,
    VolumeClaim,
    VolumeLimits,
    VolumeRequest,
)

Item = TypeVar("Item", bound=StorageObject)

ZONE, REGION = "topology.kubernetes.io/zone", "topology.kubernetes.io/region"
# Each label that places a volume, with the label that stands in for it on a node.
ZONE_LABELS = {
    ZONE: ZONE,
    REGION: REGION,
    "failure-domain.beta.kubernetes.io/zone": ZONE,
    "failure-domain.beta.kubernetes.io/region": REGION,
}


class Want(Struct, frozen=True, cache_hash=True):
    """A claim that waits for its first pod, and is free to take any volume that suits it."""

    request: VolumeRequest
    shared_as: str = ""


class Pledge(Struct, frozen=True):
    """A claim that is not bound yet, but is being provisioned on a node or has a volume promised to it."""

    request: VolumeRequest
    nodes: frozenset[str] = frozenset()
    reach: Reach = ()


class Mounts(Struct, frozen=True):
    """A pod's volumes, as rules see them. Of a pod that is on a node, only what it occupies."""

    is_blocked: bool = False
    reaches: frozenset[Reach] = frozenset()
    zones: frozenset[tuple[str, tuple[str, ...]]] = frozenset()
    pledges: frozenset[Pledge] = frozenset()
    wants: tuple[Want, ...] = ()  # the smallest first
    exclusive_claims: frozenset[str] = frozenset()
    own_devices: tuple[tuple[str, int], ...] = ()  # how many of each driver
    shared_devices: frozenset[AttachedVolume] = frozenset()


@dataclass(slots=True)
class Resolved:
    """A pod's claims, looked up."""

    pod: Pod
    read: set[Hashable] = field(default_factory=set)  # the objects that this depends on
    blocked: BlockedClaim | None = None
    claims: list[VolumeClaim] = field(default_factory=list)
    volumes: list[tuple[Mount, Volume]] = field(default_factory=list)  # of the bound claims
    unbound: list[tuple[VolumeClaim, Volume | None]] = field(default_factory=list)  # each with any promised volume
    devices: set[AttachedVolume] = field(default_factory=set)

    @property
    def uses(self) -> list[Hashable]:
        return [*self.devices, *(claim.key for claim in self.claims)]

    @property
    def open_claims(self) -> list[VolumeClaim]:
        return [claim for claim, promised in self.unbound if not promised and not claim.selected_node]


NO_MOUNTS = Mounts()


class Storage:
    def __init__(self, supply: Supply) -> None:
        self.objects: dict[tuple[type, str], StorageObject] = {}
        self.resolved: dict[str, Resolved] = {}  # by pod, as of the last `refresh`
        self._attached: dict[Hashable, set[str]] = {}  # attachments, by volume
        self._attached_to: dict[Hashable, set[str]] = {}  # and by node
        self._supply = supply
        self._promised: dict[Hashable, set[str]] = {}  # volumes, by the claim that they name
        self._readers: dict[Hashable, set[str]] = {}
        self._users: dict[Hashable, set[str]] = {}  # pods, by claim and by device
        self._outdated: dict[str, Pod | None] = {}

    @property
    def has_attachments(self) -> bool:
        return bool(self._attached)

    def get(self, kind: type[Item], key: str) -> Item | None:
        return cast(Item | None, self.objects.get((kind, key)))

    def store(self, kind: type, key: str, item: StorageObject | None) -> bool:
        """Tells whether the supply has changed."""
        old, limited = self.objects.pop((kind, key), None), {*+self._supply.limited}
        if item:
            self.objects[kind, key] = item
        self._outdate((kind, key))
        is_supply = [self._count(each, sign) for each, sign in ((old, -1), (item, +1)) if each]
        for driver in limited.symmetric_difference(+self._supply.limited):
            self._outdate((VolumeLimits, "of", driver))
        return any(is_supply)

    def is_wanted(self, item: StorageObject) -> bool:
        """Whether a change to this part of the supply could matter to a pod that there is."""
        return not isinstance(item, Volume | StorageCapacity) or (StorageClass, item.storage_class) in self._readers

    def set_pod(self, key: str, pod: Pod | None) -> None:
        if pod and (pod.mounts or pod.devices):
            self._outdated[key] = pod
        elif key in self.resolved or key in self._outdated:
            self._outdated[key] = None

    def refresh(self) -> set[str]:
        """Returns the pods whose mounts may have changed."""
        changed = {*self._outdated}
        for key, pod in self._outdated.items():
            if old := self.resolved.pop(key, None):
                changed.update(self._file(old, -1))
            if pod:
                self.resolved[key] = self._resolve(pod)
                changed.update(self._file(self.resolved[key], +1))
        self._outdated.clear()
        return changed

    def mounts_of(self, key: str) -> Mounts:
        found = self.resolved.get(key)
        if found is None:
            return NO_MOUNTS
        devices = {device for device in found.devices if self._supply.limited[device.driver]}
        shared = frozenset(filter(self._is_shared, devices))
        own = tuple(sorted(Counter(device.driver for device in devices - shared).items()))
        exclusive = frozenset(c.key for c in found.claims if ONE_POD in c.request.modes and self._is_shared(c.key))
        if found.pod.node:
            return Mounts(exclusive_claims=exclusive, own_devices=own, shared_devices=shared)
        if found.blocked:
            return Mounts(is_blocked=True)
        return Mounts(
            False,
            frozenset(volume.reach for _, volume in found.volumes),
            # kube-scheduler reads no zone labels for an ephemeral volume.
            frozenset(zone for mount, volume in found.volumes if not mount.is_ephemeral for zone in _zones(volume)),
            frozenset(
                Pledge(claim.request, self._nodes_for(claim, found.pod), promised.reach if promised else ())
                for claim, promised in found.unbound
                if promised or claim.selected_node
            ),
            tuple(map(self.want_of, found.open_claims)),
            exclusive,
            own,
            shared,
        )

    def _nodes_for(self, claim: VolumeClaim, pod: Pod) -> frozenset[str]:
        """Only one sharer's node can be selected. The others keep the room that we planned for them beside it."""
        is_planned = claim.selected_node and pod.nominated_by == FIELD_MANAGER and self._is_shared(claim.key)
        return frozenset(filter(None, (claim.selected_node, pod.nominated if is_planned else "")))

    def want_of(self, claim: VolumeClaim) -> Want:
        return Want(claim.request, claim.key if self._is_shared(claim.key) else "")

    def leftovers_on(self, node: str, residents: Iterable[str]) -> list[Attachment]:
        """The attachments of devices that no pod on the node uses."""
        used = {device for key in residents if key in self.resolved for device in self.resolved[key].devices}
        by_device = {
            AttachedVolume(attachment.driver, volume.device.handle): attachment
            for name in sorted(self._attached_to.get(node, ()))
            if (attachment := self.get(Attachment, name))
            and (volume := self.get(Volume, attachment.volume))
            and volume.device
        }
        return [attachment for device, attachment in by_device.items() if device not in used]

    def nodes_attaching(self, volume: str) -> list[str]:
        names = self._attached.get(volume, ())
        return [attachment.node for name in names if (attachment := self.get(Attachment, name))]

    def _count(self, item: StorageObject, sign: int) -> bool:
        if isinstance(item, Volume) and item.claim:
            _index(self._promised, item.claim, item.key, sign)
            self._outdate((VolumeClaim, item.claim))
        elif isinstance(item, Attachment):
            _index(self._attached, item.volume, item.key, sign)
            _index(self._attached_to, item.node, item.key, sign)
        return self._supply.count(item, sign)

    def _outdate(self, subject: Hashable) -> None:
        for key in self._readers.get(subject, ()):
            self._outdated.setdefault(key, self.resolved[key].pod)

    def _is_shared(self, use: Hashable) -> bool:
        return len(self._users[use]) > 1

    def _file(self, found: Resolved, sign: int) -> list[str]:
        """Returns the pods that have just come to share something with this one, or ceased to."""
        for subject in found.read:
            _index(self._readers, subject, found.pod.key, sign)
        sharers: list[str] = []
        for use in found.uses:
            _index(self._users, use, found.pod.key, sign)
            if len(users := self._users.get(use, ())) == (2 if sign > 0 else 1):
                sharers += users
        return sharers

    def _resolve(self, pod: Pod) -> Resolved:
        found = Resolved(pod, devices={*pod.devices})
        for mount in {mount.claim: mount for mount in pod.mounts}.values():
            claim = self._read(found, VolumeClaim, mount.claim)
            trouble = self._add_claim(found, mount, claim) if claim else ClaimTrouble.MISSING
            if trouble and not found.blocked:
                found.blocked = BlockedClaim(mount.claim, trouble)
        found.read.update((VolumeLimits, "of", device.driver) for device in found.devices)
        found.unbound.sort(key=lambda unbound: unbound[0].request.size)
        return found

    def _add_claim(self, found: Resolved, mount: Mount, claim: VolumeClaim) -> ClaimTrouble | None:
        found.claims.append(claim)
        volume = self._read(found, Volume, claim.volume) if claim.volume else None
        storage_class = None if volume else self._read(found, StorageClass, claim.request.storage_class)
        if volume and volume.device:
            found.devices.add(volume.device)
        elif storage_class and storage_class.provisioner:
            found.devices.add(AttachedVolume(storage_class.provisioner, f"for claim {claim.key}"))

        if mount.is_ephemeral and claim.controller != found.pod.uid:
            return ClaimTrouble.NOT_ITS_OWN
        if claim.is_deleted:
            return ClaimTrouble.DELETED
        if claim.is_lost or (claim.is_bound and not volume):
            return ClaimTrouble.LOST
        if claim.is_bound and volume:
            found.volumes.append((mount, volume))
        elif claim.volume or not (storage_class and storage_class.waits_for_pod):
            return ClaimTrouble.UNBOUND
        else:
            found.unbound.append((claim, None if claim.selected_node else self._promised_to(claim)))
        return None

    def _promised_to(self, claim: VolumeClaim) -> Volume | None:
        for name in sorted(self._promised.get(claim.key, ())):
            volume = self.get(Volume, name)
            if (
                volume
                and volume.claim_uid in ("", claim.uid)
                and not volume.is_deleted
                and holds(volume, claim.request)
            ):
                return volume
        return None

    def _read(self, found: Resolved, kind: type[Item], key: str) -> Item | None:
        found.read.add((cast(type, kind), key))
        return self.get(kind, key)


def holds(volume: Volume, request: VolumeRequest) -> bool:
    """All that is asked of a volume that names the claim. Any other must suit its modes and selector too."""
    return (
        volume.size >= request.size
        and volume.storage_class == request.storage_class
        and (volume.is_block, volume.attributes_class) == (request.is_block, request.attributes_class)
    )


def _zones(volume: Volume) -> list[tuple[str, tuple[str, ...]]]:
    listed = {key: volume.labels[key].split("__") for key in ZONE_LABELS if key in volume.labels}
    return [(key, tuple(sorted(zones))) for key, zones in listed.items() if all(zones)]


def _index(index: dict[Hashable, set[str]], subject: Hashable, key: str, sign: int) -> None:
    if sign > 0:
        index.setdefault(subject, set()).add(key)
    else:
        index[subject].remove(key)
        if not index[subject]:
            del index[subject]
