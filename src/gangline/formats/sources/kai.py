"""KAI's snapshot: arrays of ordinary objects under `rawObjects`, which seldom say what kind they are."""

from collections.abc import Callable, Iterator
from typing import Any

from msgspec import Raw, Struct, defstruct, field

from gangline.formats.dialects.kai import GROUP_API_VERSION, QUEUE_API_VERSION, TOPOLOGY_API_VERSION
from gangline.formats.errors import InputError
from gangline.formats.sources.items import ABSENT, Envelope, Item, decode, entries, is_null, put_on_node, typed_item

_STORAGE, _DEVICES = "storage.k8s.io/v1", "resource.k8s.io/v1"
# `configMaps` is left out: nothing in them bears on a plan, and they may hold secrets.
_TYPES = {
    "nodes": ("Node", "v1"),
    "queues": ("Queue", QUEUE_API_VERSION),
    "podGroups": ("PodGroup", GROUP_API_VERSION),
    "topologies": ("Topology", TOPOLOGY_API_VERSION),
    "priorityClasses": ("PriorityClass", "scheduling.k8s.io/v1"),
    "persistentVolumes": ("PersistentVolume", "v1"),
    "persistentVolumeClaims": ("PersistentVolumeClaim", "v1"),
    "storageClasses": ("StorageClass", _STORAGE),
    "csiDrivers": ("CSIDriver", _STORAGE),
    "csiStorageCapacities": ("CSIStorageCapacity", _STORAGE),
    "resourceClaims": ("ResourceClaim", _DEVICES),
    "resourceSlices": ("ResourceSlice", _DEVICES),
    "deviceClasses": ("DeviceClass", _DEVICES),
    "nodeResourceTopologies": ("NodeResourceTopology", "topology.node.k8s.io/v1alpha2"),
    "pods": ("Pod", "v1"),
}
_Arrays: Any = defstruct("_Arrays", [(key, Raw, ABSENT) for key in [*_TYPES, "bindRequests"]])


class _Part(Struct, rename="camel"):
    pass


class _Parameters(_Part):
    scheduler_name: str = ""


class _Metadata(_Part):
    namespace: str = ""


class _BindSpec(_Part):
    pod_name: str = ""
    selected_node: str = ""
    backoff_limit: int | None = None


class _BindStatus(_Part):
    phase: str = ""
    failed_attempts: int = 0


class _BindRequest(_Part):
    metadata: _Metadata = field(default_factory=_Metadata)
    spec: _BindSpec = field(default_factory=_BindSpec)
    status: _BindStatus = field(default_factory=_BindStatus)

    @property
    def is_live(self) -> bool:
        """Whether the request holds its node, as one that failed still does while it has retries left."""
        return self.status.phase != "Failed" or self.status.failed_attempts < (self.spec.backoff_limit or 0)


def is_snapshot(envelope: Envelope) -> bool:
    return not envelope.kind and bool(envelope.raw_objects)


def read_snapshot(file: str, envelope: Envelope, warn: Callable[[str], None]) -> Iterator[Item]:
    key = "rawObjects"
    try:
        arrays = decode(envelope.raw_objects, _Arrays)
        key = "schedulerParams"
        warn(f"{file}: {_advice(envelope, arrays)}")
        key = "bindRequests"
        chosen, nodes = _chosen_nodes(arrays.bindRequests), set()
        for key, (kind, api_version) in _TYPES.items():
            for raw in entries(getattr(arrays, key)):
                item = typed_item(file, kind, api_version, raw)
                if kind == "Node":
                    nodes.add(item.name)
                is_being_bound = kind == "Pod" and chosen.get(item.name) in nodes
                yield put_on_node(item, chosen[item.name]) if is_being_bound else item
    except InputError as error:
        raise InputError(f"KAI's `{key}`: {error}") from None


def _chosen_nodes(bind_requests: Raw) -> dict[str, str]:
    requests = (decode(raw, _BindRequest) for raw in entries(bind_requests))
    return {
        f"{request.metadata.namespace}/{request.spec.pod_name}": request.spec.selected_node
        for request in requests
        if request.is_live
    }


def _advice(envelope: Envelope, arrays: Any) -> str:
    parameters = _Parameters() if is_null(envelope.scheduler_params) else decode(envelope.scheduler_params, _Parameters)
    volumes = "" if arrays.persistentVolumes else "PersistentVolumes, "
    return (
        f"KAI's snapshot has no PodDisruptionBudgets, Namespaces, Jobs, {volumes}CSINodes or capture time, and its "
        f"settings are not read; plan it with --scheduler-name {parameters.scheduler_name or 'kai-scheduler'}"
    )
