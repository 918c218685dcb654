"""The kinds of object that gangline reads: where the API server has each, and what reads it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, Generic, TypeVar

from gangline.formats.dialects import coscheduling, kai, upstream, volcano
from gangline.formats.kubernetes import dated, devices, enforced_ends, moves, objects, past_use, volumes, wire
from gangline.formats.workloads import trainer
from gangline.formats.workloads.outlines import Outline, outline_of, read_outline
from gangline.formats.workloads.rows import OwnerKind, Row
from gangline.formats.workloads.table import table_of
from gangline.model import devices as dra
from gangline.model import volumes as storage
from gangline.model.cluster import ClusterObject, DeletedPod, DisruptionBudget, Namespace
from gangline.model.dated import DatedReservation
from gangline.model.enforced_ends import EnforcedEnd
from gangline.model.moves import Move
from gangline.model.nodes import Node
from gangline.model.owners import Dialect, Job, PodGroup, PriorityClass, Replicated, TrainingRuntime, Workload
from gangline.model.past_use import PastUse
from gangline.model.pods import Pod
from gangline.model.queues import ForeignQueue, Queue
from gangline.model.settings import ReaderSettings
from gangline.model.topologies import HyperNode, Levels

Wired = TypeVar("Wired", bound=wire.Object)


@dataclass(frozen=True, eq=False)
class Kind(Generic[Wired]):
    """One kind of object: its names on the API server, and how it is decoded and read."""

    name: str
    api_version: str
    plural: str
    namespaced: bool
    schema: type[Wired]
    model: type[ClusterObject]
    read: Callable[[Wired], ClusterObject]
    prefix: str = ""  # of its keys, where several kinds share a model
    reduce: Callable[[wire.Json], Wired] | None = None  # where the schema is not the object's own

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def is_optional(self) -> bool:
        """Whether a cluster may well lack it."""
        return (
            self.group == devices.GROUP
            or self in OUR_KINDS
            or self.model in (ForeignQueue, PodGroup, Workload, HyperNode, Levels, TrainingRuntime)
        )

    def decode(self, data: wire.Json) -> Wired:
        return self.reduce(data) if self.reduce else wire.decode(data, self.schema)

    @property
    def path(self) -> str:
        return f"{self._group_path}/{self.plural}"

    def path_in(self, namespace: str) -> str:
        """Where its objects in one namespace are, or all of them if it has no namespaces."""
        return f"{self._group_path}{f'/namespaces/{namespace}' * self.namespaced}/{self.plural}"

    def path_of(self, key: str) -> str:
        namespace, _, name = key.removeprefix(self.prefix).rpartition("/")
        return f"{self.path_in(namespace)}/{name}"

    def key_of(self, metadata: wire.Metadata) -> str:
        return self.prefix + (metadata.key if self.namespaced else metadata.name)

    @property
    def _group_path(self) -> str:
        return f"/{'apis' if '/' in self.api_version else 'api'}/{self.api_version}"


_USUAL = ReaderSettings()
_CSI = "storage.k8s.io/v1"

# fmt: off
NAMESPACE = Kind("Namespace", "v1", "namespaces", False, wire.Object, Namespace, objects.read_namespace)
NODE = Kind("Node", "v1", "nodes", False, wire.Node, Node, objects.read_node)
JOB = Kind("Job", "batch/v1", "jobs", True, wire.Job, Job, objects.read_job)
REPLICATED_KINDS: tuple[Kind[Any], ...] = tuple(
    Kind(name, "apps/v1", f"{name.lower()}s", True,
         wire.Replicated, Replicated, partial(objects.read_replicated, name), f"{name} ")
    for name in ("Deployment", "StatefulSet")
)
POD = Kind("Pod", "v1", "pods", True, wire.Pod, Pod, objects.read_pod)
QUEUE = Kind("Queue", "gangline.dev/v1alpha1", "queues", False, wire.Queue, Queue, objects.read_queue)
RESERVATION = Kind("Reservation", QUEUE.api_version, "reservations", False,
                   dated.Reservation, DatedReservation, dated.read_reservation)
MOVE = Kind("Move", QUEUE.api_version, "moves", False, moves.Move, Move, moves.read_move)
ENFORCED_END = Kind("EnforcedEnd", QUEUE.api_version, "enforcedends", False,
                    enforced_ends.EnforcedEnd, EnforcedEnd, enforced_ends.read_enforced_end)
USAGE_SUMMARY = Kind("UsageSummary", QUEUE.api_version, "usagesummaries", False,
                     past_use.UsageSummary, PastUse, past_use.read_usage_summary)
OUR_KINDS: tuple[Kind[Any], ...] = QUEUE, RESERVATION, MOVE, ENFORCED_END, USAGE_SUMMARY
BUDGET = Kind("PodDisruptionBudget", "policy/v1", "poddisruptionbudgets", True,
              wire.DisruptionBudget, DisruptionBudget, objects.read_budget)
VOLUME = Kind("PersistentVolume", "v1", "persistentvolumes", False, volumes.Volume, storage.Volume, volumes.read_volume)
CLAIM = Kind("PersistentVolumeClaim", "v1", "persistentvolumeclaims", True,
             volumes.VolumeClaim, storage.VolumeClaim, volumes.read_claim)
STORAGE_KINDS: tuple[Kind[Any], ...] = (
    Kind("StorageClass", _CSI, "storageclasses", False,
         volumes.StorageClass, storage.StorageClass, volumes.read_storage_class),
    Kind("CSIDriver", _CSI, "csidrivers", False, volumes.StorageDriver, storage.StorageDriver, volumes.read_driver),
    Kind("CSINode", _CSI, "csinodes", False, volumes.VolumeLimits, storage.VolumeLimits, volumes.read_limits),
    Kind("CSIStorageCapacity", _CSI, "csistoragecapacities", True,
         volumes.StorageCapacity, storage.StorageCapacity, volumes.read_capacity),
    Kind("VolumeAttachment", _CSI, "volumeattachments", False,
         volumes.Attachment, storage.Attachment, volumes.read_attachment),
    VOLUME,
    CLAIM,
)
RESOURCE_CLAIM = Kind("ResourceClaim", devices.API_VERSION, "resourceclaims", True,
                      devices.ResourceClaim, dra.ResourceClaim, devices.read_claim)
DEVICE_CLASS = Kind("DeviceClass", devices.API_VERSION, "deviceclasses", False,
                    devices.DeviceClass, dra.DeviceClass, devices.read_class)
RESOURCE_SLICE = Kind("ResourceSlice", devices.API_VERSION, "resourceslices", False,
                      devices.ResourceSlice, dra.ResourceSlice, devices.read_slice)
DEVICE_KINDS: tuple[Kind[Any], ...] = (
    RESOURCE_CLAIM,
    Kind("ResourceClaimTemplate", devices.API_VERSION, "resourceclaimtemplates", True,
         devices.ClaimTemplate, dra.ClaimTemplate, devices.read_template),
    DEVICE_CLASS,
    RESOURCE_SLICE,
    *(Kind("DeviceTaintRule", version, "devicetaintrules", False,
           devices.DeviceTaintRule, dra.DeviceTaintRule, devices.read_rule)
      for version in devices.RULE_VERSIONS),
)
PRIORITY_CLASS = Kind("PriorityClass", "scheduling.k8s.io/v1", "priorityclasses", False,
                      wire.PriorityClass, PriorityClass, objects.read_priority_class)
VOLCANO_GROUP = Kind("PodGroup", volcano.API_VERSION, "podgroups", True,
                     volcano.PodGroup, PodGroup, volcano.read_group, f"{Dialect.VOLCANO} PodGroup ")
DIALECT_KINDS: tuple[Kind[Any], ...] = (
    *(Kind("PodGroup", version, "podgroups", True,
           coscheduling.PodGroup, PodGroup, coscheduling.read_group, f"{Dialect.COSCHEDULING} PodGroup ")
      for version in (coscheduling.API_VERSION, coscheduling.OLD_API_VERSION)),
    Kind("ElasticQuota", coscheduling.API_VERSION, "elasticquotas", True,
         coscheduling.ElasticQuota, ForeignQueue, coscheduling.read_quota, coscheduling.QUOTA_PREFIX),
    VOLCANO_GROUP,
    Kind("Queue", volcano.API_VERSION, "queues", False,
         volcano.Queue, ForeignQueue, volcano.read_queue, volcano.QUEUE_PREFIX),
    Kind("HyperNode", volcano.TOPOLOGY_API_VERSION, "hypernodes", False,
         volcano.HyperNode, HyperNode, volcano.read_hypernode),
    Kind("PodGroup", kai.GROUP_API_VERSION, "podgroups", True,
         kai.PodGroup, PodGroup, kai.read_group, f"{Dialect.KAI} PodGroup "),
    Kind("Queue", kai.QUEUE_API_VERSION, "queues", False, kai.Queue, ForeignQueue, kai.read_queue, kai.QUEUE_PREFIX),
    Kind("Topology", kai.TOPOLOGY_API_VERSION, "topologies", False, kai.Topology, Levels, kai.read_topology),
    *(Kind("PodGroup", version, "podgroups", True,
           upstream.PodGroup, PodGroup, upstream.read_group, f"{Dialect.UPSTREAM} PodGroup ")
      for version in upstream.API_VERSIONS),
)
RUNTIME_KINDS: tuple[Kind[Any], ...] = tuple(
    Kind(name, trainer.API_VERSION, f"{name.lower()}s", name == trainer.RUNTIME,
         trainer.Runtime, TrainingRuntime, partial(trainer.read_runtime, name), f"{name} ")
    for name in (trainer.CLUSTER_RUNTIME, trainer.RUNTIME)
)
# What a snapshot keeps of an operator's object.
OUTLINE = Kind("WorkloadOutline", "gangline.dev/v1", "", True, Outline, Workload, read_outline)
# fmt: on


@lru_cache(maxsize=4)
def kinds_for(settings: ReaderSettings = _USUAL) -> tuple[Kind[Any], ...]:
    """Every kind that we read, under these settings.

    Pods come last, after all that they refer to.
    """
    table = table_of(settings.workloads)
    owners = [_owner(kind, row) for row in table.rows for kind in row.kinds]
    first_of_each = {(kind.api_version, kind.name): kind for kind in reversed(owners)}
    pods = replace(POD, read=partial(objects.read_pod, settings=settings))
    own: tuple[Kind[Any], ...] = NAMESPACE, *OUR_KINDS, NODE, JOB, *REPLICATED_KINDS, BUDGET, PRIORITY_CLASS
    return (
        *own,
        *STORAGE_KINDS,
        *DEVICE_KINDS,
        *DIALECT_KINDS,
        *RUNTIME_KINDS,
        *reversed(first_of_each.values()),
        pods,
    )


@lru_cache(maxsize=4)
def deleted_pod_kind(settings: ReaderSettings = _USUAL) -> Kind[wire.DeletedPod]:
    """The kind under which a snapshot keeps a `DeletedPod`."""
    read = partial(objects.read_deleted_pod, settings=settings)
    return Kind("DeletedPod", "gangline.dev/v1", "", True, wire.DeletedPod, DeletedPod, read)


def pod_path(pod: Pod) -> str:
    return f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}"


def _owner(kind: OwnerKind, row: Row) -> Kind[Outline]:
    name, reduce = kind.kind, partial(outline_of, row, kind.kind)
    return replace(
        OUTLINE, name=name, api_version=kind.api_version, plural=kind.plural, prefix=f"{name} ", reduce=reduce
    )
