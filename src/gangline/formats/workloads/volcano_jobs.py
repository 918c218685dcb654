"""The PodGroup that Volcano's controller would make for a Job's manifest, and how it would link the pods to it."""

from functools import partial

import msgspec
from msgspec import field
from msgspec.structs import replace

from gangline.formats.dialects import volcano
from gangline.formats.kubernetes import wire
from gangline.formats.workloads.exclusive import Mutation

API_VERSION = "batch.volcano.sh/v1alpha1"

_PARTITION = "volcano.sh/partition-id"


class _PartitionPolicy(wire.Wire):
    partition_size: wire.Count = 0
    min_partitions: wire.Count = 0
    network_topology: volcano.Network | None = None


class _Task(wire.Named):
    replicas: wire.Count = 0
    min_available: wire.Count | None = None
    partition_policy: _PartitionPolicy | None = None

    @property
    def minimum(self) -> int:
        """As Volcano's webhook fills it in."""
        if self.min_available is not None:
            return self.min_available
        policy = self.partition_policy
        return policy.min_partitions * policy.partition_size if policy else self.replicas


class _Spec(wire.Wire):
    min_available: wire.Count = 0
    queue: str = ""
    priority_class_name: str = ""
    network_topology: volcano.Network | None = None
    tasks: list[_Task] = []


class Job(wire.Object):
    """The fields of Volcano's Job that go into its PodGroup."""

    spec: _Spec = field(default_factory=_Spec)

    @property
    def tasks(self) -> dict[str, _Task]:
        """By role."""
        return {(task.name or f"default{index}").lower(): task for index, task in enumerate(self.spec.tasks)}


def group_of(job: Job, name: str) -> bytes:
    """The PodGroup, as JSON."""
    spec, minimums = job.spec, {role: task.minimum for role, task in job.tasks.items()}
    policies = [
        {
            "name": role,
            "subGroupSize": policy.partition_size,
            "minSubGroups": policy.min_partitions,
            "labelSelector": {"matchLabels": {volcano.ROLE: role}},
            "matchLabelKeys": [_PARTITION],
            "networkTopology": policy.network_topology,
        }
        for role, task in job.tasks.items()
        if (policy := task.partition_policy)
    ]
    group = {
        "minMember": spec.min_available or sum(minimums.values()),
        "minTaskMember": minimums,
        "queue": spec.queue,
        "priorityClassName": spec.priority_class_name,
        "networkTopology": spec.network_topology,
        "subGroupPolicy": policies,
    }
    owner = wire.OwnerReference("Job", job.metadata.name, job.metadata.uid, controller=True)
    metadata = replace(job.metadata, name=name, uid="", owner_references=[owner])
    return msgspec.json.encode({"metadata": metadata, "spec": group})


def links_to(group: str, job: Job) -> dict[str, Mutation]:
    """What puts each role's pods in that PodGroup, and in their partitions."""
    return {role: partial(_linked, group, task.partition_policy) for role, task in job.tasks.items()}


def _linked(group: str, policy: _PartitionPolicy | None, pod: wire.Pod, index: int, _: int) -> wire.Pod:
    pod.metadata.annotations = pod.metadata.annotations | {volcano.GROUP: group}
    if policy:
        pod.metadata.labels[_PARTITION] = str(index // policy.partition_size if policy.partition_size else 0)
    return pod
