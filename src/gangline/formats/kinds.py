"""The kinds of object that gangline reads: where the API server has each, and what reads it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from gangline.formats import objects, volumes, wire
from gangline.model import volumes as storage
from gangline.model.cluster import ClusterObject, DisruptionBudget, Job, Namespace
from gangline.model.nodes import Node
from gangline.model.pods import Pod
from gangline.model.queues import Queue

Wired = TypeVar("Wired", bound=wire.Object)


@dataclass(frozen=True)
class Kind(Generic[Wired]):
    name: str
    api_version: str
    plural: str
    namespaced: bool
    schema: type[Wired]
    model: type[ClusterObject]
    read: Callable[[Wired], ClusterObject]

    @property
    def path(self) -> str:
        return f"{self._group_path}/{self.plural}"

    def path_of(self, key: str) -> str:
        namespace, _, name = key.rpartition("/")
        return f"{self._group_path}{f'/namespaces/{namespace}' * self.namespaced}/{self.plural}/{name}"

    def key_of(self, metadata: wire.Metadata) -> str:
        return metadata.key if self.namespaced else metadata.name

    @property
    def _group_path(self) -> str:
        return f"/{'apis' if '/' in self.api_version else 'api'}/{self.api_version}"


_CSI = "storage.k8s.io/v1"

# fmt: off
NAMESPACE = Kind("Namespace", "v1", "namespaces", False, wire.Object, Namespace, objects.read_namespace)
NODE = Kind("Node", "v1", "nodes", False, wire.Node, Node, objects.read_node)
JOB = Kind("Job", "batch/v1", "jobs", True, wire.Object, Job, objects.read_job)
POD = Kind("Pod", "v1", "pods", True, wire.Pod, Pod, objects.read_pod)
QUEUE = Kind("Queue", "gangline.dev/v1alpha1", "queues", False, wire.Queue, Queue, objects.read_queue)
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
# fmt: on

KINDS: tuple[Kind[Any], ...] = (NAMESPACE, QUEUE, NODE, JOB, BUDGET, *STORAGE_KINDS, POD)


def pod_path(pod: Pod) -> str:
    return f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}"
