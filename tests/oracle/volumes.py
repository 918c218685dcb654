"""The constraints on volumes, for one pod on one node, and the volumes that a plan picks."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from gangline.model.cluster import ClusterObject
from gangline.model.nodes import Node
from gangline.model.plans import VolumeChoice
from gangline.model.pods import Pod
from gangline.model.selectors import Selector
from gangline.model.volumes import (
    Attachment,
    Reach,
    StorageCapacity,
    StorageClass,
    StorageDriver,
    Volume,
    VolumeClaim,
    VolumeLimits,
)

T = TypeVar("T")

_GA, _BETA = "topology.kubernetes.io/", "failure-domain.beta.kubernetes.io/"
_ZONE_KEYS = [prefix + level for prefix in (_GA, _BETA) for level in ("zone", "region")]


class Volumes:
    def __init__(self, objects: Sequence[ClusterObject], match: Callable[[Selector, Mapping[str, str]], bool]) -> None:
        def of(kind: type[T]) -> dict[str, T]:
            return {item.key: item for item in objects if isinstance(item, kind)}

        self._match = match
        self._claims, self._volumes, self._classes = of(VolumeClaim), of(Volume), of(StorageClass)
        self._drivers, self._capacities, self._limits = of(StorageDriver), of(StorageCapacity), of(VolumeLimits)
        active = [p for p in of(Pod).values() if p.phase.name == "ACTIVE" and (p.node or p.deleted is None)]
        self._users = Counter(claim for pod in active for claim in {mount.claim for mount in pod.mounts})
        on_nodes = {(p.node, d) for p in of(Pod).values() if p.phase.name == "ACTIVE" for d in self._devices(p)}
        self._leftovers = {
            (a.node, (a.driver, volume.attaches_as.handle))
            for a in of(Attachment).values()
            if (volume := self._volumes.get(a.volume)) and volume.attaches_as
        } - on_nodes

    def verdicts(self, pod: Pod, node: Node, placed: Sequence[tuple[Pod, Node]], is_now: bool) -> dict[str, bool]:
        here = [other for other, its_node in placed if its_node is node]
        disks = [disk for other in here for disk in other.spec.disks]
        in_use = {mount.claim for other, _ in placed for mount in other.mounts}
        claims = list(self._claims_of(pod))
        is_ready = all(self._is_ready(pod, mount.claim, mount.is_ephemeral) for mount in pod.mounts)
        return {
            "disks": not any(
                a.name == b.name and not (a.read_only and b.read_only) for a in pod.spec.disks for b in disks
            ),
            "one pod a claim": not any("ReadWriteOncePod" in c.request.modes and c.key in in_use for c in claims),
            "volume limits": self._within_limits(pod, node, here, is_now),
            "drivers": self._has_drivers(pod, node),
            "claims": is_ready,
            "bound volumes": not is_ready or self._reaches_bound(pod, node),
            "unbound claims": not is_ready or self._can_bind(pod, claims, node),
        }

    def faults(self, binds: Iterable[tuple[Pod, Node]], choices: Sequence[VolumeChoice]) -> Iterator[str]:
        chosen = {choice.claim.key: choice for choice in choices}
        taken = [choice.volume.key for choice in choices if choice.volume]
        if len(chosen) < len(choices) or len(set(taken)) < len(taken):
            yield "a claim or a volume is chosen twice"
        for pod, node in binds:
            for claim in self._claims_of(pod):
                if claim.is_bound or claim.selected_node or self._promised(claim):
                    continue
                choice = chosen.get(claim.key)
                if choice is None:
                    yield f"nothing is chosen for claim {claim.key}"
                elif not (self._suits(choice.volume, claim, node) if choice.volume else self._provisions(claim, node)):
                    yield f"what is chosen for claim {claim.key} does not serve {pod.key} on {node.name}"

    def _claims_of(self, pod: Pod) -> Iterator[VolumeClaim]:
        return (self._claims[key] for key in sorted({mount.claim for mount in pod.mounts}) if key in self._claims)

    def _devices(self, pod: Pod) -> set[tuple[str, str]]:
        devices = {(device.driver, device.handle) for device in pod.inline_volumes}
        for claim in self._claims_of(pod):
            volume, its_class = self._volumes.get(claim.volume), self._classes.get(claim.request.storage_class)
            if volume and volume.attaches_as:
                devices.add((volume.attaches_as.driver, volume.attaches_as.handle))
            elif its_class and not volume:
                devices.add((its_class.provisioner, claim.key))
        return devices

    def _has_drivers(self, pod: Pod, node: Node) -> bool:
        installed = self._limits[node.name].drivers if node.name in self._limits else ()
        missing = (driver for driver, _ in self._devices(pod) if driver not in installed)
        return not any(self._drivers[driver].must_be_installed for driver in missing if driver in self._drivers)

    def _within_limits(self, pod: Pod, node: Node, here: list[Pod], is_now: bool) -> bool:
        limits = self._limits[node.name].limits if node.name in self._limits else {}
        attached = {device for other in here for device in self._devices(other)}
        added = self._devices(pod) - attached
        leftovers = [device for name, device in self._leftovers if name == node.name and is_now]
        drivers = [driver for driver, _ in (*attached, *added, *leftovers)]
        return all(drivers.count(driver) <= limits[driver] for driver, _ in added if driver in limits)

    def _is_ready(self, pod: Pod, key: str, is_ephemeral: bool) -> bool:
        claim = self._claims.get(key)
        if claim is None or claim.is_lost or claim.is_deleted or (is_ephemeral and claim.controller != pod.uid):
            return False
        if claim.volume:
            return claim.is_bound and claim.volume in self._volumes
        return any(c.key == claim.request.storage_class and c.waits_for_pod for c in self._classes.values())

    def _reaches_bound(self, pod: Pod, node: Node) -> bool:
        for mount in pod.mounts:
            volume = self._volumes.get(self._claims[mount.claim].volume)
            if volume and not self._reaches(volume.reach, node):
                return False
            is_zoned = volume and not mount.is_ephemeral and any(key in node.labels for key in _ZONE_KEYS)
            for key in _ZONE_KEYS if volume and is_zoned else ():
                zones = volume.labels.get(key, "").split("__") if volume else []
                if all(zones) and node.labels.get(key, node.labels.get(key.replace(_BETA, _GA))) not in zones:
                    return False
        return True

    def _can_bind(self, pod: Pod, claims: list[VolumeClaim], node: Node) -> bool:
        free = sorted(self._volumes.values(), key=lambda volume: (volume.size, volume.key))
        for claim in sorted((claim for claim in claims if not claim.is_bound), key=lambda claim: claim.request.size):
            if claim.selected_node:
                is_kept = (pod.nominated, pod.nominated_by) == (node.name, "gangline") and self._users[claim.key] > 1
                if not (claim.selected_node == node.name or is_kept) or not self._provisions(claim, node):
                    return False
            elif promised := self._promised(claim):
                if not (self._reaches(promised.reach, node) or self._provisions(claim, node)):
                    return False
            elif volume := next((volume for volume in free if self._suits(volume, claim, node)), None):
                free.remove(volume)
            elif not self._provisions(claim, node):
                return False
        return True

    def _promised(self, claim: VolumeClaim) -> Volume | None:
        named = (v for _, v in sorted(self._volumes.items()) if v.claim == claim.key and v.claim_uid in ("", claim.uid))
        return next((volume for volume in named if _is_of_its_kind(volume, claim)), None)

    def _suits(self, volume: Volume, claim: VolumeClaim, node: Node) -> bool:
        request = claim.request
        is_free = volume.is_available and not volume.claim and _is_of_its_kind(volume, claim)
        is_wanted = all(mode in volume.modes for mode in request.modes) and self._match(request.selector, volume.labels)
        return is_free and is_wanted and self._reaches(volume.reach, node)

    def _provisions(self, claim: VolumeClaim, node: Node) -> bool:
        its_class = self._classes[claim.request.storage_class]
        if not its_class.provisioner or not self._reaches(its_class.reach, node):
            return False
        is_counted = any(d.key == its_class.provisioner and d.reports_capacity for d in self._drivers.values())
        return not is_counted or any(
            c.storage_class == its_class.key and c.largest >= claim.request.size and self._reaches(c.reach, node)
            for c in self._capacities.values()
        )

    def _reaches(self, reach: Reach, node: Node) -> bool:
        return any(self._match(selector, node.labels) for selector in reach)


def _is_of_its_kind(volume: Volume, claim: VolumeClaim) -> bool:
    asked = claim.request
    kind = volume.storage_class, volume.is_block, volume.attributes_class
    is_alike = kind == (asked.storage_class, asked.is_block, asked.attributes_class)
    return is_alike and volume.size >= asked.size and not volume.is_deleted
