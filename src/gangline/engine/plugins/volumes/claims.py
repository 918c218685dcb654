"""Each pod's claims, looked up and kept up to date as claims, volumes and classes change."""

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import TypeVar, cast

from gangline.engine.plugins.volumes.mounts import ZONE_LABELS, Mounts, PromisedClaim, UnboundClaim
from gangline.engine.plugins.volumes.supply import Supply
from gangline.model.pods import FIELD_MANAGER, Pod
from gangline.model.reasons import BlockedClaim, ClaimTrouble
from gangline.model.volumes import (
    ONE_POD,
    AttachedVolume,
    Mount,
    StorageCapacity,
    StorageClass,
    StorageDriver,
    StorageObject,
    Volume,
    VolumeClaim,
    VolumeLimits,
    VolumeRequest,
)

Item = TypeVar("Item", bound=StorageObject)


@dataclass(slots=True)
class PodClaims:
    """A pod's claims, with the volumes and classes that they name looked up."""

    pod: Pod
    read: set[Hashable] = field(default_factory=set)  # the objects that this depends on
    required_drivers: list[str] = field(default_factory=list)
    blocked: BlockedClaim | None = None
    claims: list[VolumeClaim] = field(default_factory=list)
    volumes: list[tuple[Mount, Volume]] = field(default_factory=list)  # of the bound claims
    unbound: list[tuple[VolumeClaim, Volume | None]] = field(default_factory=list)  # each with any promised volume
    attached: set[AttachedVolume] = field(default_factory=set)

    @property
    def uses(self) -> list[Hashable]:
        """The attached volumes and the claims that it could share with another pod."""
        return [*self.attached, *(claim.key for claim in self.claims)]

    @property
    def open_claims(self) -> list[VolumeClaim]:
        """The unbound claims for which nothing has been chosen yet."""
        return [claim for claim, promised in self.unbound if not promised and not claim.selected_node]


class ClaimIndex:
    """The storage objects, and each pod's claims as they resolve.

    It notes which objects each pod's lookup read, so that a change has only those pods resolved again.
    """

    def __init__(self, supply: Supply) -> None:
        self.resolved: dict[str, PodClaims] = {}  # by pod, as of the last `refresh`
        self.outdated: dict[str, Pod | None] = {}  # the pods that `refresh` must resolve; None drops one
        self._objects: dict[tuple[type, str], StorageObject] = {}
        self._supply = supply
        self._promised: dict[Hashable, set[str]] = {}  # volumes, by the claim that they name
        self._readers: dict[Hashable, set[str]] = {}  # pods, by the objects that they depend on
        self._users: dict[Hashable, set[str]] = {}  # pods, by claim and by attached volume

    def get(self, kind: type[Item], key: str) -> Item | None:
        return cast(Item | None, self._objects.get((kind, key)))

    def set_object(self, old: StorageObject | None, new: StorageObject | None) -> None:
        """Replaces one value of an object by another. Either may be None."""
        if old:
            del self._objects[type(old), old.key]
            self._outdate((type(old), old.key))
            if isinstance(old, Volume) and old.claim:
                discard_from(self._promised, old.claim, old.key)
                self._outdate((VolumeClaim, old.claim))
        if new:
            self._objects[type(new), new.key] = new
            self._outdate((type(new), new.key))
            if isinstance(new, Volume) and new.claim:
                self._promised.setdefault(new.claim, set()).add(new.key)
                self._outdate((VolumeClaim, new.claim))

    def outdate_drivers(self, drivers: Iterable[str]) -> None:
        """Has the pods that use these drivers resolved again, as each has got its first limit or lost its last."""
        for driver in drivers:
            self._outdate((VolumeLimits, "of", driver))

    def could_use(self, item: StorageObject) -> bool:
        """Whether a change to this part of the supply could matter to a pod that there is."""
        return not isinstance(item, Volume | StorageCapacity) or (StorageClass, item.storage_class) in self._readers

    def refresh(self) -> set[str]:
        """Resolves the outdated pods, and returns those whose mounts may have changed."""
        changed = {*self.outdated}
        for key, pod in self.outdated.items():
            if old := self.resolved.pop(key, None):
                changed.update(self._unindex(old))
            if pod:
                self.resolved[key] = self._resolve(pod)
                changed.update(self._index(self.resolved[key]))
        self.outdated.clear()
        return changed

    def mounts_of(self, key: str, as_if_waiting: bool = False) -> Mounts | None:
        """What the filters may know of the pod's volumes, or None if it has none."""
        found = self.resolved.get(key)
        if found is None:
            return None
        limited = {volume for volume in found.attached if self._supply.limited[volume.driver]}
        shared = frozenset(filter(self._is_shared, limited))
        own = tuple(sorted(Counter(volume.driver for volume in limited - shared).items()))
        exclusive = frozenset(c.key for c in found.claims if ONE_POD in c.request.modes and self._is_shared(c.key))
        if found.pod.node and not as_if_waiting:
            return Mounts(exclusive_claims=exclusive, own_volumes=own, shared_volumes=shared)
        if found.blocked:
            return Mounts(is_blocked=True)
        return Mounts(
            False,
            frozenset(volume.reach for _, volume in found.volumes),
            # kube-scheduler reads no zone labels for an ephemeral volume.
            frozenset(zone for mount, volume in found.volumes if not mount.is_ephemeral for zone in _zones(volume)),
            frozenset(
                PromisedClaim(claim.request, self._nodes_for(claim, found.pod), promised.reach if promised else ())
                for claim, promised in found.unbound
                if promised or claim.selected_node
            ),
            tuple(map(self._as_unbound, found.open_claims)),
            exclusive,
            own,
            shared,
            frozenset(found.required_drivers),
        )

    def _nodes_for(self, claim: VolumeClaim, pod: Pod) -> frozenset[str]:
        """The nodes to which a claim that is being provisioned confines this pod.

        Only one sharer's node can be selected, so the others also keep the node that we nominated for them.
        """
        is_planned = claim.selected_node and pod.nominated_by == FIELD_MANAGER and self._is_shared(claim.key)
        return frozenset(filter(None, (claim.selected_node, pod.nominated if is_planned else "")))

    def _as_unbound(self, claim: VolumeClaim) -> UnboundClaim:
        return UnboundClaim(claim.request, claim.key if self._is_shared(claim.key) else "")

    def _outdate(self, subject: Hashable) -> None:
        for key in self._readers.get(subject, ()):
            self.outdated.setdefault(key, self.resolved[key].pod)

    def _is_shared(self, use: Hashable) -> bool:
        return len(self._users[use]) > 1

    def _index(self, found: PodClaims) -> list[str]:
        """Enters a pod, and returns the pods that have just come to share a claim or a volume."""
        for subject in found.read:
            self._readers.setdefault(subject, set()).add(found.pod.key)
        sharers: list[str] = []
        for use in found.uses:
            users = self._users.setdefault(use, set())
            users.add(found.pod.key)
            if len(users) == 2:
                sharers += users
        return sharers

    def _unindex(self, found: PodClaims) -> list[str]:
        """Takes a pod out, and returns the pods that have just ceased to share a claim or a volume."""
        for subject in found.read:
            discard_from(self._readers, subject, found.pod.key)
        sharers: list[str] = []
        for use in found.uses:
            discard_from(self._users, use, found.pod.key)
            if len(users := self._users.get(use, ())) == 1:
                sharers += users
        return sharers

    def _resolve(self, pod: Pod) -> PodClaims:
        found = PodClaims(pod, attached={*pod.inline_volumes})
        for mount in {mount.claim: mount for mount in pod.mounts}.values():
            claim = self._read(found, VolumeClaim, mount.claim)
            trouble = self._add_claim(found, mount, claim) if claim else ClaimTrouble.MISSING
            if trouble and not found.blocked:
                found.blocked = BlockedClaim(mount.claim, trouble)
        found.read.update((VolumeLimits, "of", volume.driver) for volume in found.attached)
        drivers = (self._read(found, StorageDriver, volume.driver) for volume in found.attached)
        found.required_drivers = [driver.key for driver in drivers if driver and driver.must_be_installed]
        found.unbound.sort(key=lambda unbound: unbound[0].request.size)
        return found

    def _add_claim(self, found: PodClaims, mount: Mount, claim: VolumeClaim) -> ClaimTrouble | None:
        """Adds one claim to the pod's, and returns what makes it unusable, if anything."""
        found.claims.append(claim)
        volume = self._read(found, Volume, claim.volume) if claim.volume else None
        storage_class = None if volume else self._read(found, StorageClass, claim.request.storage_class)
        if volume and volume.attaches_as:
            found.attached.add(volume.attaches_as)
        elif storage_class and storage_class.provisioner:
            found.attached.add(AttachedVolume(storage_class.provisioner, f"for claim {claim.key}"))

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
        """The volume that names this claim and can hold it, if there is one."""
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

    def _read(self, found: PodClaims, kind: type[Item], key: str) -> Item | None:
        found.read.add((cast(type, kind), key))
        return self.get(kind, key)


def holds(volume: Volume, request: VolumeRequest) -> bool:
    """Whether the volume has the size, class and volume mode that a claim asks for.

    That is enough for one that names the claim. Any other must suit its access modes and selector too.
    """
    return (
        volume.size >= request.size
        and volume.storage_class == request.storage_class
        and (volume.is_block, volume.attributes_class) == (request.is_block, request.attributes_class)
    )


def _zones(volume: Volume) -> list[tuple[str, tuple[str, ...]]]:
    listed = {key: volume.labels[key].split("__") for key in ZONE_LABELS if key in volume.labels}
    return [(key, tuple(sorted(zones))) for key, zones in listed.items() if all(zones)]


def discard_from(index: dict[Hashable, set[str]], subject: Hashable, key: str) -> None:
    """Takes a key out of an index, which keeps no empty sets."""
    index[subject].remove(key)
    if not index[subject]:
        del index[subject]
