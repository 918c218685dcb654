"""Kubernetes objects into the model. Files and watches both come through here."""

import math
import sys

from msgspec.structs import replace

from gangline.formats import dialects
from gangline.formats.dialects import peer_keys, volcano
from gangline.formats.errors import concerning
from gangline.formats.kubernetes import keys, pod_times, volumes, wire
from gangline.formats.kubernetes.devices import read_pod_claims
from gangline.formats.kubernetes.membership import read_membership
from gangline.formats.kubernetes.owner_keys import ignored_on_owner, read_gang_keys
from gangline.formats.kubernetes.pod_policy import read_policy
from gangline.formats.kubernetes.pod_spec import read_pod_spec, read_selector
from gangline.formats.kubernetes.ranks import read_rank
from gangline.formats.kubernetes.rejections import is_rejected
from gangline.formats.kubernetes.requests import amounts
from gangline.formats.kubernetes.scale_ups import read_scale_up
from gangline.formats.kubernetes.unsupported import find_unsupported
from gangline.formats.quantities import parse_duration, parse_time
from gangline.formats.workloads.table import table_of
from gangline.model.cluster import NAMESPACE_NAME_LABEL, DeletedPod, DisruptionBudget, Namespace
from gangline.model.nodes import Node, Taint
from gangline.model.owners import Job, PriorityClass, Replicated
from gangline.model.pod_spec import PodSpec
from gangline.model.pods import EVICTION_SIGNATURE, Phase, Pod, PodPolicy, Protection
from gangline.model.queues import Queue
from gangline.model.reasons import Invalid, OutOfTime
from gangline.model.resources import MAX_AMOUNT, PODS
from gangline.model.settings import ReaderSettings
from gangline.model.topologies import Topology, TopologyRequest

JOB_ENDS = ("SuccessCriteriaMet", "Complete", "FailureTarget", "Failed")

_CLEANUP_SECONDS = 30  # the most that a kubelet is taken to need to remove a pod that has stopped
_USUAL = ReaderSettings()
_PHASES = {"Succeeded": Phase.SUCCEEDED, "Failed": Phase.FAILED}


def read_pod(pod: wire.Pod, settings: ReaderSettings = _USUAL) -> Pod:
    metadata, spec, status = pod.metadata, pod.spec, pod.status
    owner, foreign = metadata.controller, dialects.read_pod_fields(pod)
    gates = tuple(gate.name for gate in spec.scheduling_gates)
    asked = peer_keys.unhonoured(metadata, gates)
    membership, link, invalid = read_membership(metadata, foreign, table_of(settings.workloads), asked.ignored)
    pod_spec, disruption = read_pod_spec(pod), status.condition("DisruptionTarget")
    policy, bad_policy = read_policy(pod, owner, settings.user_keys)
    mounts, inline_volumes, disks = volumes.read_pod_volumes(pod) or ((), (), ())
    is_disrupted = disruption is not None and disruption.status == "True"
    phase, created = _PHASES.get(status.phase, Phase.ACTIVE), metadata.created
    started = _started(pod) if spec.node_name else math.inf
    ended = math.inf if phase is Phase.ACTIVE else pod_times.ended_at(status, started)
    deleted = parse_time(metadata.deletion_timestamp) if metadata.deletion_timestamp else None
    grace = max(metadata.deletion_grace_period_seconds, 0)
    # One that exits 0 when it is told to stop has not finished its work. Only a Job counts it as if it had.
    # The kubelet's own last delete has no grace period, and overwrites the time of the first.
    was_told_to_stop = deleted is not None and deleted - (grace or _CLEANUP_SECONDS) <= ended < math.inf
    if was_told_to_stop and owner and owner.kind != "Job":
        phase = Phase.FAILED
    runs, is_alone = (
        bool(spec.node_name) and phase is Phase.ACTIVE,
        membership.gang.is_lone and (not link or policy.is_service),
    )
    return Pod(
        metadata.key,
        sys.intern(metadata.namespace_or_default),
        metadata.name,
        metadata.uid,
        metadata.labels,
        replace(pod_spec, disks=disks) if disks else pod_spec,
        membership,
        scheduler=sys.intern(spec.scheduler_name or "default-scheduler"),
        policy=policy,
        priority=spec.priority or 0,
        created=created,
        controller=metadata.controller_uid,
        node=spec.node_name,
        started=started,
        phase=phase,
        ready=pod_times.ready_since(status, started) if runs and link and (link.workload or link.group) else math.inf,
        stalled=pod_times.stalled_since(status, started) if runs else math.inf,
        ended=ended,
        ungated=-math.inf if spec.node_name or is_alone else pod_times.ungated_at(pod, created),
        deleted=deleted,
        deletion_grace=grace,
        is_rejected=is_rejected(pod),
        disrupted=is_disrupted,
        evicted_by_us=bool(is_disrupted and disruption and disruption.message.startswith(EVICTION_SIGNATURE)),
        gates=gates,
        # Before Kubernetes 1.35 a nomination stays on the pod after it is bound.
        nominated="" if spec.node_name else status.nominated_node_name,
        nominated_by=metadata.nominator if status.nominated_node_name and not spec.node_name else "",
        blocker=invalid or bad_policy or _out_of_time(pod) or find_unsupported(pod, pod_spec, foreign, asked),
        link=link,
        rank=read_rank(metadata),
        trouble="" if spec.node_name else _trouble(status),
        scale_up=None if spec.node_name else read_scale_up(status),
        mounts=mounts,
        inline_volumes=inline_volumes,
        claims=read_pod_claims(pod) if spec.resource_claims or status.extended_resource_claim_status else (),
    )


def read_deleted_pod(pod: wire.DeletedPod, settings: ReaderSettings) -> DeletedPod:
    return DeletedPod(read_pod(pod, settings), parse_time(pod.time))


def unreadable_pod(outline: wire.Pod, problem: str) -> Pod:
    """A pod of a live cluster that we cannot read. On a node it takes every slot, since it might need anything."""
    pod = replace(read_pod(outline), link=None)
    pod_spec = PodSpec(((PODS, MAX_AMOUNT if pod.node else 1),))
    return replace(
        pod,
        spec=pod_spec,
        policy=PodPolicy(protection=Protection.SYSTEM),
        blocker=Invalid(f"the pod cannot be read: {problem}"),
    )


def read_node(node: wire.Node) -> Node:
    # The server copies the capacity to a missing allocatable. A manifest has not been through that.
    quantities = node.status.capacity if node.status.allocatable is None else node.status.allocatable
    return Node(
        node.metadata.name,
        {sys.intern(key): sys.intern(value) for key, value in node.metadata.labels.items()},
        amounts(quantities, "allocatable"),
        tuple(sorted(Taint(taint.key, taint.effect, taint.value) for taint in node.spec.taints)),
        node.spec.unschedulable,
        frozenset(node.status.declared_features),
        node.metadata.created if node.metadata.creation_timestamp else -math.inf,
    )


def read_namespace(namespace: wire.Object) -> Namespace:
    metadata = namespace.metadata
    labels = metadata.labels | {NAMESPACE_NAME_LABEL: metadata.name}
    return Namespace(metadata.name, labels, metadata.annotations.get(volcano.QUEUE_NAME, ""))


def read_job(job: wire.Job) -> Job:
    metadata = job.metadata
    minimum, topology, problem = read_gang_keys(metadata, job.spec.size, is_strict=True)
    if gang := job.spec.scheduling.scheduling_policy.gang:
        minimum = minimum or min(gang.min_count or job.spec.size, job.spec.size) or None
    if levels := job.spec.scheduling.scheduling_constraints.topology:
        topology = topology or TopologyRequest(Topology(levels[0].key))
    finished, wanted = _job_finished(job), _pods_wanted(job)
    written = metadata.status_written if job.status.active < wanted else None
    return Job(
        metadata.key,
        metadata.uid or f"Job {metadata.key}",
        metadata.created,
        metadata.controller_uid,
        job.spec.size,
        job.status.succeeded,
        minimum,
        dialects.queue_of_owner(metadata),
        protection=dialects.protection_of_owner(metadata),
        priority_class=dialects.class_of_owner(metadata),
        topology_request=topology,
        problem=problem,
        generation=metadata.generation,
        wanted=wanted if finished is None else 0,
        active=job.status.active,
        failed=job.status.failed,
        changed=parse_time(written) if written else -math.inf,
        finished=finished,
        is_deleted=bool(metadata.deletion_timestamp),
        ignored=ignored_on_owner(metadata),
        kueue_queue=metadata.labels.get(keys.KUEUE_QUEUE, "") if job.spec.suspend else "",
        deadline=job.spec.active_deadline_seconds or math.inf,
        started=parse_time(job.status.start_time) if job.status.start_time and not job.spec.suspend else math.inf,
    )


def _pods_wanted(job: wire.Job) -> int:
    spec, succeeded = job.spec, job.status.succeeded
    if spec.suspend or job.metadata.deletion_timestamp or (spec.completions is None and succeeded):
        return 0
    return spec.size if spec.completions is None else max(min(spec.size, spec.completions - succeeded), 0)


def _job_finished(job: wire.Job) -> float | None:
    for each in job.status.conditions:
        if each.type in JOB_ENDS and each.status == "True":
            return parse_time(each.last_transition_time) if each.last_transition_time else job.metadata.created
    return None


def read_replicated(kind: str, source: wire.Replicated) -> Replicated:
    metadata = source.metadata
    return Replicated(
        f"{kind} {metadata.key}",
        metadata.created,
        0 if metadata.deletion_timestamp else source.spec.replicas,
        dialects.queue_of_owner(metadata),
        dialects.protection_of_owner(metadata),
        dialects.class_of_owner(metadata),
        ignored_on_owner(metadata),
        *read_gang_keys(metadata, source.spec.replicas, is_strict=False),
        generation=metadata.generation,
    )


def read_priority_class(source: wire.PriorityClass) -> PriorityClass:
    return PriorityClass(source.metadata.name, source.value, source.global_default, source.preemption_policy != "Never")


def read_queue(queue: wire.Queue) -> Queue:
    spec = queue.spec
    return Queue(
        queue.metadata.name,
        spec.parent,
        amounts(spec.quota, "quota"),
        amounts(spec.limit, "limit"),
        amounts(spec.reserve, "reserve"),
        spec.weight,
        spec.priority,
        spec.reclaimable,
        _duration(spec.min_runtime, "minRuntime"),
        _duration(spec.repair_timeout, "repairTimeout"),
        None if spec.namespaces is None else frozenset(spec.namespaces),
        spec.suspend,
        _duration(spec.patience, "patience"),
        _duration(spec.max_grace_period, "maxGracePeriod"),
        user_limit=None if spec.user_limit is None else amounts(spec.user_limit, "userLimit"),
        default_runtime=_duration(spec.default_runtime, "defaultRuntime"),
        max_runtime=_duration(spec.max_runtime, "maxRuntime"),
        enforce_runtime=spec.enforce_runtime,
        uid=queue.metadata.uid,
        movable=spec.movable,
        edited=parse_time(edited) if (edited := queue.metadata.edited) else -math.inf,
    )


def _duration(text: str | None, field: str) -> float | None:
    with concerning(field):
        return None if text is None else parse_duration(text)


def read_budget(budget: wire.DisruptionBudget) -> DisruptionBudget:
    metadata, selector, status = budget.metadata, budget.spec.selector, budget.status
    pods = None if selector is None else read_selector(selector)
    namespace = metadata.namespace_or_default
    return DisruptionBudget(metadata.key, namespace, pods, status.disruptions_allowed, frozenset(status.disrupted_pods))


def _started(pod: wire.Pod) -> float:
    """When the pod started: the kubelet's time, or until it has given one, that of the bind."""
    scheduled = pod.status.condition("PodScheduled")
    time = pod.status.start_time or (scheduled.last_transition_time if scheduled else None)
    return parse_time(time) if time else pod.metadata.created


def _out_of_time(pod: wire.Pod) -> OutOfTime | None:
    """The reason that we gave a pod that replaces one that ran out of time goes on holding it back."""
    scheduled = None if pod.spec.node_name else pod.status.condition("PodScheduled")
    return OutOfTime() if scheduled and scheduled.reason == OutOfTime.__name__ else None


def _trouble(status: wire.PodStatus) -> str:
    scheduled = status.condition("PodScheduled")
    return (
        scheduled.message if scheduled and scheduled.reason == "SchedulerError" and scheduled.status == "False" else ""
    )
