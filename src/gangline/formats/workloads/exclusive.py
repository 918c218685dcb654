"""What JobSet and LeaderWorkerSet add to each pod for exclusive topology.

A manifest's pods have not been through that.
"""

from collections.abc import Callable
from functools import partial

from msgspec import field
from msgspec.structs import replace

from gangline.formats.kubernetes import keys, wire
from gangline.model.selectors import Operator

# Of a pod, its index among those of its role, and its priority.
Mutation = Callable[[wire.Pod, int, int], wire.Pod]

JOBSET_TOPOLOGY = "alpha.jobset.sigs.k8s.io/exclusive-topology"
JOBSET_NODE_SELECTOR = "alpha.jobset.sigs.k8s.io/node-selector"
_JOB_KEY, _PRIORITY = "jobset.sigs.k8s.io/job-key", "jobset.sigs.k8s.io/priority"
_JOBS_NODES, _JOBS_TAINT = "alpha.jobset.sigs.k8s.io/namespaced-job", "alpha.jobset.sigs.k8s.io/no-schedule"
_LWS = "leaderworkerset.sigs.k8s.io/"


class _JobTemplate(wire.Object):
    spec: wire.JobSpec = field(default_factory=wire.JobSpec)


class _ReplicatedJob(wire.Named):
    template: _JobTemplate = field(default_factory=_JobTemplate)


class _SubgroupPolicy(wire.Wire):
    sub_group_size: wire.Count = 0
    sub_group_policy_type: str = ""


class _Group(wire.Wire):
    size: wire.Count = 1
    sub_group_policy: _SubgroupPolicy = field(default_factory=_SubgroupPolicy)


class _Spec(wire.Wire):
    replicated_jobs: list[_ReplicatedJob] = []
    leader_worker_template: _Group = field(default_factory=_Group)


class _Owner(wire.Object):
    spec: _Spec = field(default_factory=_Spec)


def mutations_of(kind: str, data: wire.Json) -> dict[str, Mutation]:
    """What would be done to this object's pods, by role."""
    if kind not in ("JobSet", "LeaderWorkerSet"):
        return {}
    owner = wire.decode(data, _Owner)
    if kind == "JobSet":
        return {job.name.lower(): partial(_of_job_set, owner.metadata, job) for job in owner.spec.replicated_jobs}
    return {"leader": partial(_of_group, owner, 0), "worker": partial(_of_group, owner, 1)}


def _of_job_set(owner: wire.Metadata, job: _ReplicatedJob, pod: wire.Pod, index: int, priority: int) -> wire.Pod:
    """Every pod gets the terms that JobSet gives a Job's first. Its others follow that one, which comes to the same."""
    replica, rank = divmod(index, max(job.template.spec.size, 1))
    name, notes = f"{owner.name}-{job.name}-{replica}", owner.annotations | job.template.metadata.annotations
    key = f"{owner.namespace_or_default}_{name}"
    pod.metadata.labels |= {keys.JOB_NAME: name, keys.COMPLETION_INDEX: str(rank), _JOB_KEY: key}
    topology = notes.get(JOBSET_TOPOLOGY)
    if topology and JOBSET_NODE_SELECTOR in notes:
        selector = pod.spec.node_selector | {_JOBS_NODES: key}
        tolerations = [*pod.spec.tolerations, wire.Toleration(_JOBS_TAINT, "Exists", effect="NoSchedule")]
        return replace(pod, spec=replace(pod.spec, node_selector=selector, tolerations=tolerations))
    pod.metadata.labels[_PRIORITY] = str(priority)
    return _alone(pod, topology, _JOB_KEY, wire.LabelSelector(), {_PRIORITY: str(priority)}) if topology else pod


def _of_group(owner: _Owner, first: int, pod: wire.Pod, index: int, _: int) -> wire.Pod:
    notes, group, rank = owner.metadata.annotations, owner.spec.leader_worker_template, first + index
    if rank == 0 and (topology := notes.get(_LWS + "exclusive-topology")):
        pod = _alone(pod, topology, _LWS + "group-key", None, {})
    size, topology = group.sub_group_policy.sub_group_size, notes.get(_LWS + "subgroup-exclusive-topology")
    if not size or not topology or (rank == 0 and group.sub_group_policy.sub_group_policy_type == "LeaderExcluded"):
        return pod
    leader_is_extra = (group.size - 1) % size == 0 and group.size % size != 0
    subgroup = max(rank - leader_is_extra, 0) // size
    pod.metadata.labels[_LWS + "subgroup-key"] = f"{pod.metadata.labels.get(_LWS + 'group-key')}-{subgroup}"
    return _alone(pod, topology, _LWS + "subgroup-key", None, {})


def _alone(
    pod: wire.Pod, topology: str, label: str, namespaces: wire.LabelSelector | None, rivals: dict[str, str]
) -> wire.Pod:
    """The pod in one domain with those that share its `label`, and away from all others that have it and `rivals`."""
    own, given = pod.metadata.labels.get(label, ""), pod.spec.affinity or wire.Affinity()
    others = [wire.Expression(label, Operator.EXISTS), wire.Expression(label, Operator.NOT_IN, [own])]

    def with_term(terms: wire.PodAffinity, pods: wire.LabelSelector) -> wire.PodAffinity:
        term = wire.PodAffinityTerm(topology, pods, namespace_selector=namespaces)
        return replace(terms, required=[*terms.required, term])

    affinity = replace(
        given,
        pod_affinity=with_term(given.pod_affinity, wire.LabelSelector({label: own})),
        pod_anti_affinity=with_term(given.pod_anti_affinity, wire.LabelSelector(rivals, others)),
    )
    return replace(pod, spec=replace(pod.spec, affinity=affinity))
