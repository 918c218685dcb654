"""Kubernetes objects as JSON has them, cut down to the fields that we read. The decoder skips the rest."""

import math
import re
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Raw, Struct, field

from gangline.formats.errors import InputError
from gangline.formats.quantities import parse_time
from gangline.model.nodes import Effect
from gangline.model.selectors import Operator

T = TypeVar("T")
Json = bytes | Raw
Quantities = dict[str, str | int | float]
Count = Annotated[int, Meta(ge=0)]

NOMINATION_FIELD = b'"f:nominatedNodeName"'


def decode(data: Json, kind: type[T]) -> T:
    try:
        try:
            return msgspec.json.decode(data, type=kind, strict=False)
        except msgspec.ValidationError:
            # To Kubernetes, null is the same as absent. It is rare, so it is kept off the fast path.
            return msgspec.convert(_without_nulls(msgspec.json.decode(data)), kind, strict=False)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        hint = "; put the value in quotes" if re.match("Expected `str`, got `(int|float|bool)`", str(error)) else ""
        hint = "; write true or false" if str(error).startswith("Expected `bool") else hint
        raise InputError(str(error).replace("`$.", "`") + hint) from None
    except RecursionError:
        raise InputError("it is nested too deeply") from None


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value if item is not None] if isinstance(value, list) else value


class Wire(Struct, rename="camel", omit_defaults=True, gc=False):
    """The base of every JSON shape: keys in camel case, and defaults left out when it is written."""


class Present(Wire):
    """An object of which only its presence matters."""


class OwnerReference(Wire):
    """An entry of `metadata.ownerReferences`."""

    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class ManagedFields(Wire):
    """An entry of `metadata.managedFields`: the fields that one manager has written."""

    manager: str = ""
    subresource: str = ""
    time: str | None = None
    fields_v1: Raw = Raw(b"{}")


class Metadata(Wire):
    """An object's `metadata`."""

    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    deletion_grace_period_seconds: Annotated[int, Meta(ge=-(2**62), le=2**63 - 1)] = 0
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: list[OwnerReference] = []
    managed_fields: list[ManagedFields] = []

    @property
    def namespace_or_default(self) -> str:
        return self.namespace or "default"

    @property
    def key(self) -> str:
        return f"{self.namespace_or_default}/{self.name}"

    @property
    def created(self) -> float:
        """The time of creation. A manifest that was never submitted is the newest."""
        return parse_time(self.creation_timestamp) if self.creation_timestamp else math.inf

    @property
    def controller(self) -> OwnerReference | None:
        for owner in self.owner_references:
            if owner.controller:
                return owner
        return None

    @property
    def controller_uid(self) -> str:
        """The controller's UID, or its kind and name in a manifest that was written by hand and has none."""
        owner = self.controller
        return (owner.uid or f"{owner.kind} {self.namespace_or_default}/{owner.name}") if owner else ""

    @property
    def status_written(self) -> str | None:
        """When the object's status last changed. Nothing else dates the loss of a pod that is gone."""
        return max(
            (each.time for each in self.managed_fields if each.subresource == "status" and each.time), default=None
        )

    @property
    def edited(self) -> str | None:
        """When anything but the object's status last changed."""
        return max((each.time for each in self.managed_fields if not each.subresource and each.time), default=None)

    @property
    def nominator(self) -> str:
        """The manager that wrote a pod's nomination."""
        return next((entry.manager for entry in self.managed_fields if NOMINATION_FIELD in bytes(entry.fields_v1)), "")


class Object(Wire):
    """Any object of the API. A kind adds its `spec` and `status`."""

    metadata: Metadata = field(default_factory=Metadata)


class Expression(Wire):
    """One requirement of a selector, on a label or a field."""

    key: str
    operator: Operator
    values: list[str] = []


class LabelSelector(Wire):
    """A selector of objects by label. All of its parts must match."""

    match_labels: dict[str, str] = {}
    match_expressions: list[Expression] = []


class NodeSelectorTerm(Wire):
    """Requirements on a node's labels and fields, which must all hold."""

    match_expressions: list[Expression] = []
    match_fields: list[Expression] = []


class NodeSelector(Wire):
    """Terms of which a node must match one."""

    node_selector_terms: list[NodeSelectorTerm] = []


class PreferredNodeTerm(Wire):
    """A term of preferred node affinity, with its weight."""

    weight: Annotated[int, Meta(ge=1, le=100)]
    preference: NodeSelectorTerm


class PodAffinityTerm(Wire):
    """Which pods to be near or far from, and the label that says what is near."""

    topology_key: str
    label_selector: LabelSelector | None = None
    namespaces: list[str] = []
    namespace_selector: LabelSelector | None = None
    match_label_keys: list[str] = []
    mismatch_label_keys: list[str] = []


class PreferredPodTerm(Wire):
    """A term of preferred pod affinity or anti-affinity, with its weight."""

    weight: Annotated[int, Meta(ge=1, le=100)]
    pod_affinity_term: PodAffinityTerm


REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class NodeAffinity(Wire):
    """A pod's `affinity.nodeAffinity`."""

    required: NodeSelector | None = field(default=None, name=REQUIRED)
    preferred: list[PreferredNodeTerm] = field(default_factory=list, name=PREFERRED)


class PodAffinity(Wire):
    """A pod's `affinity.podAffinity` or `affinity.podAntiAffinity`, which have the same fields."""

    required: list[PodAffinityTerm] = field(default_factory=list, name=REQUIRED)
    preferred: list[PreferredPodTerm] = field(default_factory=list, name=PREFERRED)

    def terms(self) -> list[PodAffinityTerm]:
        return self.required + [preferred.pod_affinity_term for preferred in self.preferred]


class Affinity(Wire):
    """A pod's `spec.affinity`."""

    node_affinity: NodeAffinity = field(default_factory=NodeAffinity)
    pod_affinity: PodAffinity = field(default_factory=PodAffinity)
    pod_anti_affinity: PodAffinity = field(default_factory=PodAffinity)


class SpreadConstraint(Wire):
    """An entry of a pod's `topologySpreadConstraints`."""

    max_skew: Annotated[int, Meta(ge=1, le=2**31)]
    topology_key: str
    when_unsatisfiable: Literal["DoNotSchedule", "ScheduleAnyway"] = "DoNotSchedule"
    label_selector: LabelSelector | None = None
    min_domains: Annotated[int, Meta(ge=1, le=2**31)] = 1
    node_affinity_policy: Literal["Honor", "Ignore"] = "Honor"
    node_taints_policy: Literal["Honor", "Ignore"] = "Ignore"
    match_label_keys: list[str] = []


class Toleration(Wire):
    """An entry of a pod's `tolerations`."""

    key: str = ""
    operator: Literal["", "Equal", "Exists", "Gt", "Lt"] = ""
    value: str = ""
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] = ""


class Resources(Wire):
    """The requests and limits of a container, or of a whole pod."""

    requests: Quantities = {}
    limits: Quantities = {}


class Port(Wire):
    """An entry of a container's `ports`."""

    container_port: int = 0
    host_port: int = 0
    protocol: str = ""
    host_ip: str = field(default="", name="hostIP")


class RestartRule(Wire):
    """An entry of a container's `restartPolicyRules`."""

    action: str = ""


class VolumeMount(Wire):
    """An entry of a container's `volumeMounts`."""

    bind_mount_options: list[str] = []


class Container(Wire):
    """A container or an init container."""

    name: str = ""
    resources: Resources = field(default_factory=Resources)
    ports: list[Port] = []
    restart_policy: str = ""
    restart_policy_rules: list[RestartRule] = []
    volume_mounts: list[VolumeMount] = []

    @property
    def is_sidecar(self) -> bool:
        """Whether this init container keeps running beside the others."""
        return self.restart_policy == "Always"


class Named(Wire):
    """Any entry of which only the name is read."""

    name: str = ""


class SchedulingGroup(Wire):
    """A pod's link to one of Kubernetes' own PodGroups."""

    pod_group_name: str = ""


class PodClaim(Named):
    """An entry of a pod's `resourceClaims`, or of its status of them."""

    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class PodSpec(Wire):
    """A pod's `spec`."""

    containers: list[Container] = []
    init_containers: list[Container] = []
    resources: Resources | None = None
    overhead: Quantities = {}
    host_network: bool = False
    tolerations: list[Toleration] = []
    node_selector: dict[str, str] = {}
    affinity: Affinity | None = None
    topology_spread_constraints: list[SpreadConstraint] = []
    host_users: bool = True
    # The fields above make up the pod's `PodSpec`.
    node_name: str = ""
    scheduler_name: str = ""
    priority: int | None = None
    priority_class_name: str = ""
    preemption_policy: str = ""
    active_deadline_seconds: Annotated[int, Meta(ge=0, le=2**62)] | None = None
    termination_grace_period_seconds: Annotated[int, Meta(ge=-(2**62), le=2**63 - 1)] | None = None
    scheduling_gates: list[Named] = []
    volumes: list[dict[str, Raw]] = []
    resource_claims: list[PodClaim] = []
    scheduling_group: SchedulingGroup | None = None
    workload_ref: Present | None = None


class Condition(Wire):
    """An entry of `status.conditions`."""

    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: str | None = None


class ContainerWaiting(Wire):
    """Why a container has not started."""

    reason: str = ""


class ContainerTerminated(Wire):
    """When a container ended."""

    finished_at: str | None = None


class ContainerState(Wire):
    """A container's `state`: whether it waits or has ended."""

    waiting: ContainerWaiting | None = None
    terminated: ContainerTerminated | None = None


class ContainerStatus(Wire):
    """A container's state, and the resources that it really has, which differ from its spec during a resize."""

    name: str = ""
    state: ContainerState | None = None
    resources: Resources | None = None
    allocated_resources: Quantities = {}


class ClaimedResource(Named):
    """An amount of one of the node's own resources, such as cpu, that comes with a claim's devices."""

    quantity: str | int | float = 0
    per_pod: str | int | float = 0
    per_container: str | int | float = 0


class ClaimStatus(Wire):
    """What one of a pod's resource claims takes of the node's own resources."""

    containers: list[str] = []
    resources: Quantities = {}  # 1.37 has `mapping` and `overhead` in its place
    mapping: list[ClaimedResource] = []
    overhead: list[ClaimedResource] = []


class PodStatus(Wire):
    """A pod's `status`."""

    container_statuses: list[ContainerStatus] = []
    init_container_statuses: list[ContainerStatus] = []
    resources: Resources | None = None
    allocated_resources: Quantities = {}
    node_allocatable_resource_claim_statuses: list[ClaimStatus] = []
    phase: str = ""
    reason: str = ""
    message: str = ""
    conditions: list[Condition] = []
    nominated_node_name: str = ""
    start_time: str | None = None
    resource_claim_statuses: list[PodClaim] = []
    extended_resource_claim_status: PodClaim | None = None

    def condition(self, kind: str) -> Condition | None:
        for condition in self.conditions:
            if condition.type == kind:
                return condition
        return None


class Pod(Object):
    """A Pod as the API sends it. `objects` makes the model's Pod of it."""

    spec: PodSpec = field(default_factory=PodSpec)
    status: PodStatus = field(default_factory=PodStatus)


class Taint(Wire):
    """An entry of a node's `taints`."""

    key: str
    effect: Effect
    value: str = ""


class NodeSpec(Wire):
    """A node's `spec`."""

    taints: list[Taint] = []
    unschedulable: bool = False


class NodeStatus(Wire):
    """The resources and features in a node's `status`."""

    allocatable: Quantities | None = None
    capacity: Quantities = {}
    declared_features: list[str] = []


class Node(Object):
    """A Node as the API sends it. `objects` makes the model's Node of it."""

    spec: NodeSpec = field(default_factory=NodeSpec)
    status: NodeStatus = field(default_factory=NodeStatus)


class PriorityClass(Object):
    """A PriorityClass."""

    value: int = 0
    global_default: bool = False
    preemption_policy: str = ""


class DeletedPod(Pod):
    """What a snapshot keeps of a pod that is gone."""

    time: str = ""


class JobGang(Wire):
    """A Job's gang policy. With no count it is all that the Job runs at once."""

    min_count: Count = 0


class JobSchedulingPolicy(Wire):
    """Whether a Job's pods are a gang."""

    gang: JobGang | None = None


class TopologyLevel(Wire):
    """A node label on which a group's pods must agree."""

    key: str


class SchedulingConstraints(Wire):
    """The `schedulingConstraints` of a Job, or of Kubernetes' own PodGroup."""

    topology: list[TopologyLevel] = []


class JobScheduling(Wire):
    """A Job's `spec.scheduling`, from which Kubernetes 1.37 makes its PodGroup."""

    scheduling_policy: JobSchedulingPolicy = field(default_factory=JobSchedulingPolicy)
    scheduling_constraints: SchedulingConstraints = field(default_factory=SchedulingConstraints)


class JobSpec(Wire):
    """The part of a Job's `spec` that says how many pods it runs."""

    parallelism: Count | None = None
    completions: Count | None = None
    suspend: bool = False
    active_deadline_seconds: Annotated[int, Meta(ge=0, le=2**63 - 1)] | None = None
    scheduling: JobScheduling = field(default_factory=JobScheduling)

    @property
    def size(self) -> int:
        at_once = 1 if self.parallelism is None else self.parallelism
        return at_once if self.completions is None else min(at_once, self.completions)


class JobStatus(Wire):
    """The part of a Job's `status` that says how many pods have succeeded."""

    succeeded: int = 0
    active: int = 0
    failed: int = 0
    start_time: str | None = None
    conditions: list[Condition] = []


class Job(Object):
    """A batch/v1 Job."""

    spec: JobSpec = field(default_factory=JobSpec)
    status: JobStatus = field(default_factory=JobStatus)


class ReplicatedSpec(Wire):
    """The part of a Deployment's or StatefulSet's `spec` that says how many pods it runs."""

    replicas: Count = 1


class Replicated(Object):
    """An apps/v1 Deployment or StatefulSet."""

    spec: ReplicatedSpec = field(default_factory=ReplicatedSpec)


class QueueSpec(Wire, forbid_unknown_fields=True):
    """The `spec` of our Queue. An unknown field is an error, since it is most likely misspelt."""

    parent: str = ""
    quota: Quantities = {}
    limit: Quantities = {}
    reserve: Quantities = {}
    weight: Annotated[int, Meta(ge=0, le=1_000_000)] = 1
    priority: int = 0
    reclaimable: bool = True
    min_runtime: str | None = None
    repair_timeout: str | None = None
    namespaces: list[str] | None = None
    suspend: bool = False
    patience: str | None = None
    max_grace_period: str | None = None
    user_limit: Quantities | None = None
    default_runtime: str | None = None
    max_runtime: str | None = None
    enforce_runtime: bool | None = None
    movable: bool | None = None


class Queue(Object):
    """Our Queue as the API sends it."""

    spec: QueueSpec = field(default_factory=QueueSpec)


class BudgetSpec(Wire):
    """The part of a PodDisruptionBudget's `spec` that selects its pods."""

    selector: LabelSelector | None = None


class BudgetStatus(Wire):
    """How many more disruptions a PodDisruptionBudget allows, and the pods that it has counted already."""

    disruptions_allowed: int = 0
    disrupted_pods: dict[str, str | None] = {}


class DisruptionBudget(Object):
    """A PodDisruptionBudget."""

    spec: BudgetSpec = field(default_factory=BudgetSpec)
    status: BudgetStatus = field(default_factory=BudgetStatus)


def decode_leniently(data: Json) -> Pod:
    """The little that there is to go by when an object cannot be read whole: its identity, and a pod's whereabouts."""
    try:
        whole = msgspec.json.decode(bytes(data).decode(errors="replace"))
    except (msgspec.DecodeError, RecursionError):
        whole = None

    def text(part: str, name: str) -> str:
        value = whole[part].get(name) if isinstance(whole, dict) and isinstance(whole.get(part), dict) else None
        return value if isinstance(value, str) else ""

    name, namespace, uid, version = (text("metadata", key) for key in ("name", "namespace", "uid", "resourceVersion"))
    try:
        conditions = msgspec.convert(whole["status"]["conditions"], list[Condition])
    except (msgspec.ValidationError, KeyError, TypeError):
        conditions = []
    return Pod(
        Metadata(name, namespace, uid, version),
        PodSpec(node_name=text("spec", "nodeName"), scheduler_name=text("spec", "schedulerName")),
        PodStatus(phase=text("status", "phase"), conditions=conditions),
    )
