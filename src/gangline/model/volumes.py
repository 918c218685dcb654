"""Storage, reduced to what scheduling reads."""

from collections.abc import Mapping

from msgspec import Struct

from gangline.model.selectors import Labels, Selector

ONE_POD = "ReadWriteOncePod"
MANY_NODES = frozenset({"ReadWriteMany", "ReadOnlyMany"})

# Nodes whose labels match any of these selectors.
Reach = tuple[Selector, ...]
EVERYWHERE: Reach = ((),)


class AttachedVolume(Struct, frozen=True, order=True):
    """What a node attaches. Several PersistentVolumes can name the same one."""

    driver: str
    handle: str


class Disk(Struct, frozen=True, order=True):
    """A disk that a pod names itself, with no claim. Two pods on a node share one only if both just read it."""

    name: str
    read_only: bool


class Mount(Struct, frozen=True, order=True):
    """A claim that a pod names."""

    claim: str  # namespace/name
    is_ephemeral: bool = False


class VolumeRequest(Struct, frozen=True, cache_hash=True):
    """What a claim asks for. Like claims share the value."""

    storage_class: str
    size: int
    modes: frozenset[str]
    is_block: bool = False
    attributes_class: str = ""
    selector: Selector = ()


class VolumeClaim(Struct, frozen=True):
    """A PersistentVolumeClaim."""

    key: str
    uid: str
    request: VolumeRequest
    volume: str = ""
    is_bound: bool = False
    is_lost: bool = False
    is_deleted: bool = False
    controller: str = ""  # its UID
    selected_node: str = ""  # where it is being provisioned


class Volume(Struct, frozen=True):
    """A PersistentVolume."""

    key: str
    storage_class: str
    size: int
    modes: frozenset[str]
    labels: Labels
    is_block: bool = False
    attributes_class: str = ""
    reach: Reach = EVERYWHERE
    attaches_as: AttachedVolume | None = None
    claim: str = ""  # the key of the claim that it is bound or promised to
    claim_uid: str = ""
    is_available: bool = True
    is_deleted: bool = False


class StorageClass(Struct, frozen=True):
    """A StorageClass: who provisions its volumes, when and where."""

    key: str
    provisioner: str  # the driver; empty if its volumes are all made by hand
    waits_for_pod: bool
    reach: Reach = EVERYWHERE
    is_default: bool = False


class StorageDriver(Struct, frozen=True):
    """A CSIDriver."""

    key: str
    reports_capacity: bool
    must_be_installed: bool = False  # its volumes' pods go only to nodes that have it


class StorageCapacity(Struct, frozen=True):
    """A CSIStorageCapacity: how large a volume of one class some nodes can get."""

    key: str
    storage_class: str
    reach: Reach
    largest: int  # the largest volume that can be provisioned there


class VolumeLimits(Struct, frozen=True):
    """A CSINode: the drivers that one node has, and how many volumes of each it can attach."""

    key: str
    limits: Mapping[str, int]
    drivers: frozenset[str] = frozenset()  # all that are installed


class Attachment(Struct, frozen=True):
    """A VolumeAttachment: a volume that is attached to a node, whether or not a pod there still uses it."""

    key: str
    node: str
    driver: str
    volume: str
    is_stuck: bool = False  # detaching it has failed


StorageObject = VolumeClaim | Volume | StorageClass | StorageDriver | StorageCapacity | VolumeLimits | Attachment
