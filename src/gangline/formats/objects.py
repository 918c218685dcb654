"""Kubernetes objects into the model. Files and watches both come through here."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from msgspec.structs import replace

from gangline.formats import wire
from gangline.formats.membership import read_membership
from gangline.formats.needs import read_needs
from gangline.formats.quantities import parse_time, to_amount
from gangline.formats.requests import read_quantities
from gangline.formats.unsupported import find_unsupported
from gangline.model.cluster import NAMESPACE_NAME_LABEL, ClusterObject, Job, Namespace
from gangline.model.needs import Needs
from gangline.model.nodes import Node, Taint
from gangline.model.pods import Phase, Pod
from gangline.model.reasons import Invalid
from gangline.model.resources import MAX_AMOUNT, PODS

Wired = TypeVar("Wired", bound=wire.Object)

_PHASES = {"Succeeded": Phase.SUCCEEDED, "Failed": Phase.FAILED}


def read_pod(pod: wire.Pod) -> Pod:
    metadata, spec, status = pod.metadata, pod.spec, pod.status
    owner = next((owner for owner in metadata.owner_references if owner.controller), None)
    membership, invalid = read_membership(metadata, owner)
    needs, disruption = read_needs(pod), status.condition("DisruptionTarget")
    return Pod(
        metadata.key,
        sys.intern(metadata.namespace or "default"),
        metadata.name,
        metadata.uid,
        metadata.labels,
        needs,
        membership,
        scheduler=sys.intern(spec.scheduler_name or "default-scheduler"),
        priority=spec.priority or 0,
        created=_created(metadata),
        controller=(owner.uid or f"{owner.kind} {metadata.namespace}/{owner.name}") if owner else "",
        node=spec.node_name,
        phase=_PHASES.get(status.phase, Phase.ACTIVE),
        deleted=parse_time(metadata.deletion_timestamp) if metadata.deletion_timestamp else None,
        disrupted=disruption is not None and disruption.status == "True",
        gates=tuple(gate.name for gate in spec.scheduling_gates),
        # Before Kubernetes 1.35 a nomination stays on the pod after it is bound.
        nominated="" if spec.node_name else status.nominated_node_name,
        nominated_by=_nominator(metadata) if status.nominated_node_name and not spec.node_name else "",
        flaw=invalid or find_unsupported(pod, needs),
    )


def unreadable_pod(outline: wire.Pod, problem: str) -> Pod:
    """A pod of a live cluster that we cannot read. On a node it takes every slot, since it might need anything."""
    pod = read_pod(outline)
    needs = Needs(((PODS, MAX_AMOUNT if pod.node else 1),))
    return replace(pod, needs=needs, flaw=Invalid(f"the pod cannot be read: {problem}"))


def read_node(node: wire.Node) -> Node:
    # The server copies the capacity to a missing allocatable. A manifest has not been through that.
    quantities = node.status.capacity if node.status.allocatable is None else node.status.allocatable
    amounts = read_quantities(quantities, "allocatable")
    return Node(
        node.metadata.name,
        {sys.intern(key): sys.intern(value) for key, value in node.metadata.labels.items()},
        {sys.intern(resource): to_amount(resource, amount) for resource, amount in amounts.items()},
        tuple(sorted(Taint(taint.key, taint.effect, taint.value) for taint in node.spec.taints)),
        node.spec.unschedulable,
    )


def read_namespace(namespace: wire.Object) -> Namespace:
    name = namespace.metadata.name
    return Namespace(name, namespace.metadata.labels | {NAMESPACE_NAME_LABEL: name})


def read_job(job: wire.Object) -> Job:
    return Job(job.metadata.key, job.metadata.uid or f"Job {job.metadata.key}", _created(job.metadata))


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
        return f"/{'apis' if '/' in self.api_version else 'api'}/{self.api_version}/{self.plural}"

    def key_of(self, metadata: wire.Metadata) -> str:
        return metadata.key if self.namespaced else metadata.name


NAMESPACE = Kind("Namespace", "v1", "namespaces", False, wire.Object, Namespace, read_namespace)
NODE = Kind("Node", "v1", "nodes", False, wire.Node, Node, read_node)
JOB = Kind("Job", "batch/v1", "jobs", True, wire.Object, Job, read_job)
POD = Kind("Pod", "v1", "pods", True, wire.Pod, Pod, read_pod)
KINDS: tuple[Kind[Any], ...] = (NAMESPACE, NODE, JOB, POD)


def pod_path(pod: Pod) -> str:
    return f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}"


def _created(metadata: wire.Metadata) -> float:
    return parse_time(metadata.creation_timestamp) if metadata.creation_timestamp else math.inf


def _nominator(metadata: wire.Metadata) -> str:
    managers = (
        entry.manager for entry in metadata.managed_fields if b'"f:nominatedNodeName"' in bytes(entry.fields_v1)
    )
    return next(managers, "")
