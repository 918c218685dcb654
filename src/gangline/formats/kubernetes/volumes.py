"""Claims, volumes and the other storage objects into the model, and what a pod's volumes mean to a scheduler."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Annotated, NamedTuple

from msgspec import Meta, Raw, field

from gangline.formats.kubernetes import wire
from gangline.formats.kubernetes.pod_spec import read_selector
from gangline.formats.kubernetes.requests import read_quantities
from gangline.formats.quantities import to_amount
from gangline.model import volumes
from gangline.model.selectors import Operator
from gangline.model.volumes import EVERYWHERE, AttachedVolume, Disk, Mount, Reach

SELECTED_NODE = "volume.kubernetes.io/selected-node"
DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"
BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
OLD_CLASS = "volume.beta.kubernetes.io/storage-class"  # it wins over the field
_NO_PROVISIONER = "kubernetes.io/no-provisioner"


class _Plugin(NamedTuple):
    name: str
    driver: str


# Volumes of these built-in kinds are served by a CSI driver now, and count toward its limit.
_MIGRATED = {
    "awsElasticBlockStore": _Plugin("kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    "azureDisk": _Plugin("kubernetes.io/azure-disk", "disk.csi.azure.com"),
    "cinder": _Plugin("kubernetes.io/cinder", "cinder.csi.openstack.org"),
    "gcePersistentDisk": _Plugin("kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    "portworxVolume": _Plugin("kubernetes.io/portworx-volume", "pxd.portworx.com"),
}
_DRIVERS = dict(_MIGRATED.values()) | {_NO_PROVISIONER: ""}
_READ_BY_FILTERS = frozenset({"persistentVolumeClaim", "ephemeral", "iscsi", "rbd", *_MIGRATED})

_shared_request = lru_cache(maxsize=1024)(volumes.VolumeRequest)


class _Source(wire.Wire):
    """The fields, of all kinds of volume, that tell which one it is."""

    claim_name: str = ""
    driver: str = ""
    volume_handle: str = ""
    volume_id: str = field(default="", name="volumeID")
    disk_uri: str = field(default="", name="diskURI")
    pd_name: str = ""
    iqn: str = ""
    monitors: list[str] = []
    pool: str = "rbd"
    image: str = ""
    read_only: bool = False

    @property
    def handle(self) -> str:
        return self.volume_handle or self.volume_id or self.disk_uri or self.pd_name


class _Common(wire.Wire):
    storage_class_name: str | None = None
    access_modes: list[str] = []
    volume_mode: str = ""
    volume_attributes_class_name: str = ""


class _ClaimSpec(_Common):
    resources: wire.Resources = field(default_factory=wire.Resources)
    selector: wire.LabelSelector = field(default_factory=wire.LabelSelector)
    volume_name: str = ""


class _Status(wire.Wire):
    phase: str = ""


class VolumeClaim(wire.Object):
    """A PersistentVolumeClaim."""

    spec: _ClaimSpec = field(default_factory=_ClaimSpec)
    status: _Status = field(default_factory=_Status)

    @property
    def takes_default_class(self) -> bool:
        """Whether the server would give it the default class. A manifest has not been through that."""
        return (
            self.spec.storage_class_name is None
            and OLD_CLASS not in self.metadata.annotations
            and not self.spec.volume_name
        )


class _VolumeAffinity(wire.Wire):
    required: wire.NodeSelector | None = None


class _VolumeSpec(_Common):
    capacity: wire.Quantities = {}
    claim_ref: wire.Metadata | None = None
    node_affinity: _VolumeAffinity = field(default_factory=_VolumeAffinity)
    csi: _Source | None = None
    aws_elastic_block_store: _Source | None = None
    azure_disk: _Source | None = None
    cinder: _Source | None = None
    gce_persistent_disk: _Source | None = None
    portworx_volume: _Source | None = None


class Volume(wire.Object):
    """A PersistentVolume."""

    spec: _VolumeSpec = field(default_factory=_VolumeSpec)
    status: _Status = field(default_factory=_Status)


class _TopologyLabel(wire.Wire):
    key: str
    values: list[str] = []


class _Topology(wire.Wire):
    match_label_expressions: list[_TopologyLabel] = []


class StorageClass(wire.Object):
    """A StorageClass: who provisions its volumes, when, and where."""

    provisioner: str = ""
    volume_binding_mode: str = ""
    allowed_topologies: list[_Topology] = []


class _DriverSpec(wire.Wire):
    storage_capacity: bool = False
    prevent_pod_scheduling_if_missing: bool = False


class StorageDriver(wire.Object):
    """A CSIDriver."""

    spec: _DriverSpec = field(default_factory=_DriverSpec)


class StorageCapacity(wire.Object):
    """A CSIStorageCapacity: what a class can still provision for some nodes."""

    storage_class_name: str = ""
    node_topology: wire.LabelSelector | None = None
    capacity: str | int | float | None = None
    maximum_volume_size: str | int | float | None = None


class _Allocatable(wire.Wire):
    count: Annotated[int, Meta(ge=0, lt=2**31)] | None = None


class _NodeDriver(wire.Wire):
    name: str = ""
    allocatable: _Allocatable = field(default_factory=_Allocatable)


class _NodeDrivers(wire.Wire):
    drivers: list[_NodeDriver] = []


class VolumeLimits(wire.Object):
    """A CSINode: how many volumes each driver can attach to a node."""

    spec: _NodeDrivers = field(default_factory=_NodeDrivers)


class _Attached(wire.Wire):
    persistent_volume_name: str = ""


class _AttachmentSpec(wire.Wire):
    attacher: str = ""
    node_name: str = ""
    source: _Attached = field(default_factory=_Attached)


class _AttachmentStatus(wire.Wire):
    detach_error: wire.Present | None = None


class Attachment(wire.Object):
    """A VolumeAttachment."""

    spec: _AttachmentSpec = field(default_factory=_AttachmentSpec)
    status: _AttachmentStatus = field(default_factory=_AttachmentStatus)


class PodVolumes(NamedTuple):
    """A pod's volumes that matter to a scheduler: its claims, and those that it names with no claim."""

    mounts: tuple[Mount, ...] = ()
    inline_volumes: tuple[AttachedVolume, ...] = ()
    disks: tuple[Disk, ...] = ()


def read_pod_volumes(pod: wire.Pod) -> PodVolumes | None:
    """The pod's volumes, or None if they fit any node, as tokens and emptyDir do."""
    if all(map(_READ_BY_FILTERS.isdisjoint, pod.spec.volumes)):
        return None
    mounts, inline_volumes, disks = set(), set(), set[Disk]()
    for volume in pod.spec.volumes:
        for kind, source in sources_in(volume).items():
            if kind == "ephemeral":
                name = wire.decode(volume["name"], str) if "name" in volume else ""
                mounts.add(Mount(f"{pod.metadata.key}-{name}", is_ephemeral=True))
            elif kind == "persistentVolumeClaim":
                mounts.add(Mount(f"{pod.metadata.namespace_or_default}/{source.claim_name}"))
            elif kind in _MIGRATED:
                inline_volumes.add(AttachedVolume(_MIGRATED[kind].driver, source.handle))
            disks.update(_disks(kind, source))
    return PodVolumes(tuple(sorted(mounts)), tuple(sorted(inline_volumes)), tuple(sorted(disks)))


def sources_in(volume: dict[str, Raw]) -> dict[str, _Source]:
    """All that a scheduler takes from one of a pod's volumes, but for its name."""
    kinds = (kind for kind in volume if kind in _READ_BY_FILTERS and bytes(volume[kind]) != b"null")
    return {kind: wire.decode(volume[kind], _Source) for kind in kinds}


def read_claim(claim: VolumeClaim) -> volumes.VolumeClaim:
    metadata, spec = claim.metadata, claim.spec
    request = _shared_request(
        metadata.annotations.get(OLD_CLASS, spec.storage_class_name or ""),
        _size(spec.resources.requests, "requests"),
        frozenset(spec.access_modes),
        spec.volume_mode == "Block",
        spec.volume_attributes_class_name,
        read_selector(spec.selector),
    )
    return volumes.VolumeClaim(
        metadata.key,
        metadata.uid,
        request,
        spec.volume_name,
        is_bound=bool(spec.volume_name) and BIND_COMPLETED in metadata.annotations,
        is_lost=claim.status.phase == "Lost",
        is_deleted=metadata.deletion_timestamp is not None,
        controller=metadata.controller.uid if metadata.controller else "",
        selected_node=metadata.annotations.get(SELECTED_NODE, ""),
    )


def read_volume(volume: Volume) -> volumes.Volume:
    metadata, spec = volume.metadata, volume.spec
    return volumes.Volume(
        metadata.name,
        metadata.annotations.get(OLD_CLASS, spec.storage_class_name or ""),
        _size(spec.capacity, "capacity"),
        frozenset(spec.access_modes),
        metadata.labels,
        spec.volume_mode == "Block",
        spec.volume_attributes_class_name,
        _reach(spec.node_affinity.required),
        _device(spec),
        claim=spec.claim_ref.key if spec.claim_ref else "",
        claim_uid=spec.claim_ref.uid if spec.claim_ref else "",
        is_available=volume.status.phase in ("", "Available"),  # a manifest has no phase
        is_deleted=metadata.deletion_timestamp is not None,
    )


def read_storage_class(source: StorageClass) -> volumes.StorageClass:
    terms = [
        [wire.Expression(label.key, Operator.IN, label.values) for label in term.match_label_expressions]
        for term in source.allowed_topologies
    ]
    return volumes.StorageClass(
        source.metadata.name,
        _DRIVERS.get(source.provisioner, source.provisioner),
        source.volume_binding_mode == "WaitForFirstConsumer",
        tuple(read_selector(wire.LabelSelector({}, term)) for term in terms if term) if terms else EVERYWHERE,
        source.metadata.annotations.get(DEFAULT_CLASS) == "true",
    )


def read_driver(driver: StorageDriver) -> volumes.StorageDriver:
    return volumes.StorageDriver(
        driver.metadata.name, driver.spec.storage_capacity, driver.spec.prevent_pod_scheduling_if_missing
    )


def read_capacity(source: StorageCapacity) -> volumes.StorageCapacity:
    largest = source.capacity if source.maximum_volume_size is None else source.maximum_volume_size
    return volumes.StorageCapacity(
        source.metadata.key,
        source.storage_class_name,
        () if source.node_topology is None or largest is None else (read_selector(source.node_topology),),
        _size({"storage": largest or 0}, "capacity"),
    )


def read_limits(node: VolumeLimits) -> volumes.VolumeLimits:
    limits = {d.name: d.allocatable.count for d in node.spec.drivers if d.allocatable.count is not None}
    return volumes.VolumeLimits(node.metadata.name, limits, frozenset(d.name for d in node.spec.drivers))


def read_attachment(source: Attachment) -> volumes.Attachment:
    spec, is_stuck = source.spec, source.status.detach_error is not None
    return volumes.Attachment(
        source.metadata.name, spec.node_name, spec.attacher, spec.source.persistent_volume_name, is_stuck
    )


def _size(quantities: wire.Quantities, where: str) -> int:
    return to_amount("storage", read_quantities(quantities, where).get("storage", 0))


def _reach(affinity: wire.NodeSelector | None) -> Reach:
    """The nodes that a volume's affinity allows. It is shown a node's labels only, so `matchFields` always passes."""
    if affinity is None:
        return EVERYWHERE
    terms = [term for term in affinity.node_selector_terms if term.match_expressions or term.match_fields]
    return tuple(sorted({read_selector(wire.LabelSelector({}, term.match_expressions)) for term in terms}))


def _device(spec: _VolumeSpec) -> AttachedVolume | None:
    if spec.csi:
        return AttachedVolume(spec.csi.driver, spec.csi.volume_handle)
    sources = spec.aws_elastic_block_store, spec.azure_disk, spec.cinder, spec.gce_persistent_disk, spec.portworx_volume
    plugins = zip(_MIGRATED.values(), sources, strict=True)
    return next((AttachedVolume(plugin.driver, source.handle) for plugin, source in plugins if source), None)


def _disks(kind: str, source: _Source) -> Iterator[Disk]:
    if kind == "rbd":  # two are the same image if they have a monitor in common
        yield from (Disk(f"rbd {at}/{source.pool}/{source.image}", source.read_only) for at in source.monitors)
    elif kind in ("gcePersistentDisk", "iscsi"):
        yield Disk(f"{kind} {source.pd_name or source.iqn}", source.read_only)
    elif kind == "awsElasticBlockStore":
        yield Disk(f"{kind} {source.volume_id}", read_only=False)
