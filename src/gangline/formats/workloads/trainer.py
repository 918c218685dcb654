"""Kubeflow Trainer's runtimes, and the JobSet that it would make of one for a TrainJob."""

from typing import Any

import msgspec
from msgspec import field

from gangline.formats.dialects import volcano
from gangline.formats.kubernetes import wire
from gangline.formats.kubernetes.topology_requests import VOLCANO_MODE, VOLCANO_TIER
from gangline.model.owners import TrainingRuntime

API_VERSION = "trainer.kubeflow.org/v1alpha1"
CLUSTER_RUNTIME, RUNTIME = "ClusterTrainingRuntime", "TrainingRuntime"

_STEP = "trainer.kubeflow.org/trainjob-ancestor-step"
_NODE = "node"  # the name of the container that trains, and under MPI of the workers' Job


class _JobSpec(wire.Wire):
    parallelism: wire.Count = 1
    template: wire.Pod = field(default_factory=wire.Pod)


class _JobTemplate(wire.Object):
    spec: _JobSpec = field(default_factory=_JobSpec)


class _Dependency(wire.Named):
    status: str = ""


class _ReplicatedJob(wire.Named):
    replicas: wire.Count = 1
    depends_on: list[_Dependency] = []
    template: _JobTemplate = field(default_factory=_JobTemplate)


class _StartupPolicy(wire.Wire):
    startup_policy_order: str = ""


class _JobSetSpec(wire.Wire):
    replicated_jobs: list[_ReplicatedJob] = []
    startup_policy: _StartupPolicy | None = None


class _JobSet(wire.Object):
    spec: _JobSetSpec = field(default_factory=_JobSetSpec)


class _Mpi(wire.Wire):
    run_launcher_as_node: bool = False


class _MlPolicy(wire.Wire):
    num_nodes: wire.Count = 1
    mpi: _Mpi | None = None


class _VolcanoPolicy(wire.Wire):
    network_topology: volcano.Network | None = None


class _GroupPolicy(wire.Wire):
    volcano: _VolcanoPolicy | None = None


class _RuntimeSpec(wire.Wire):
    pod_group_policy: _GroupPolicy | None = None
    ml_policy: _MlPolicy | None = None
    template: _JobSet = field(default_factory=_JobSet)


class Runtime(wire.Object):
    """A TrainingRuntime or a ClusterTrainingRuntime."""

    spec: _RuntimeSpec = field(default_factory=_RuntimeSpec)


class _RuntimeReference(wire.Named):
    kind: str = CLUSTER_RUNTIME


class _Trainer(wire.Wire):
    num_nodes: wire.Count | None = None
    resources_per_node: wire.Resources = field(default_factory=wire.Resources)


class _RuntimePatch(wire.Wire):
    training_runtime_spec: dict[str, Any] = {}


class _TrainJobSpec(wire.Wire):
    runtime_ref: _RuntimeReference = field(default_factory=_RuntimeReference)
    trainer: _Trainer = field(default_factory=_Trainer)
    runtime_patches: list[_RuntimePatch] = []


class TrainJob(wire.Object):
    """The fields of a TrainJob that decide its pods."""

    spec: _TrainJobSpec = field(default_factory=_TrainJobSpec)

    @property
    def runtime_key(self) -> str:
        return _key(self.spec.runtime_ref.kind, self.metadata.namespace_or_default, self.spec.runtime_ref.name)


def read_runtime(kind: str, runtime: Runtime) -> TrainingRuntime:
    key = _key(kind, runtime.metadata.namespace_or_default, runtime.metadata.name)
    return TrainingRuntime(key, msgspec.json.encode(runtime.spec))


def _key(kind: str, namespace: str, name: str) -> str:
    return f"{kind} {name}" if kind == CLUSTER_RUNTIME else f"{kind} {namespace}/{name}"


def job_set_of(job: TrainJob, runtime: TrainingRuntime) -> bytes:
    """The JobSet, as JSON."""
    fields = msgspec.json.decode(runtime.spec)
    for patch in job.spec.runtime_patches:
        fields = _patched(fields, patch.training_runtime_spec)
    spec, own = wire.decode(msgspec.json.encode(fields), _RuntimeSpec), job.metadata
    made = spec.template
    made.metadata = wire.Metadata(
        own.name,
        own.namespace,
        creation_timestamp=own.creation_timestamp,
        labels=made.metadata.labels,
        annotations=made.metadata.annotations | _network_of(spec.pod_group_policy),
        owner_references=[wire.OwnerReference("TrainJob", own.name, own.uid, controller=True)],
    )
    for each in made.spec.replicated_jobs:
        _resize(each, job.spec.trainer, spec.ml_policy)
    return msgspec.json.encode(made)


def _network_of(policy: _GroupPolicy | None) -> dict[str, str]:
    """The topology of the PodGroup that Trainer would make for Volcano, as annotations that ask for the same."""
    network = policy.volcano.network_topology if policy and policy.volcano else None
    return {VOLCANO_MODE: network.mode, VOLCANO_TIER: str(network.highest_tier_allowed)} if network else {}


def _resize(job: _ReplicatedJob, trainer: _Trainer, policy: _MlPolicy | None) -> None:
    """Gives one of the runtime's Jobs the TrainJob's number of nodes and their resources, where those apply to it."""
    step, spec, mpi = job.template.metadata.labels.get(_STEP), job.template.spec, policy and policy.mpi
    trains, launcher_is_a_node = step == "trainer", bool(mpi and mpi.run_launcher_as_node)
    if step:
        job.replicas = 1
    if trains and policy:
        spec.parallelism = policy.num_nodes
    if trainer.num_nodes is not None and (job.name == _NODE if mpi else trains):
        spec.parallelism = max(trainer.num_nodes - 1, 1) if launcher_is_a_node else trainer.num_nodes
    if (trains and policy) or (launcher_is_a_node and job.name == _NODE):
        for container in spec.template.spec.containers:
            if container.name == _NODE:
                own, given = container.resources, trainer.resources_per_node
                container.resources = wire.Resources(own.requests | given.requests, own.limits | given.limits)


def _patched(value: Any, patch: Any) -> Any:
    """A strategic merge: maps are merged by key, and lists of named entries by name. Anything else is replaced."""
    if isinstance(value, dict) and isinstance(patch, dict):
        return value | {key: _patched(value.get(key), each) for key, each in patch.items() if each is not None}
    if _is_named(value) and _is_named(patch):
        return list(_patched(*({each["name"]: each for each in items} for items in (value, patch))).values())
    return patch


def _is_named(items: Any) -> bool:
    return isinstance(items, list) and all(
        isinstance(each, dict) and isinstance(each.get("name"), str) for each in items
    )
