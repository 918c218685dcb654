"""A pod's `PodPolicy`: its queue, its protection, its runtime, and whether it may evict."""

import math
from functools import lru_cache

from gangline.formats.errors import InputError
from gangline.formats.kubernetes import keys, wire
from gangline.formats.quantities import parse_duration, parse_time
from gangline.model.pods import DEFAULT_GRACE, PodPolicy, Protection
from gangline.model.queues import QUEUE_LABEL
from gangline.model.reasons import Invalid

SYSTEM_CLASSES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}

_SERVICES = ("ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet")
# Controllers that make a pod once, and fail when it goes: Argo Workflows, Tekton and the kubelet.
_NEVER_REPLACE = ("Workflow", "TaskRun", "Node")
_SYSTEM_PRIORITY = min(SYSTEM_CLASSES.values())

_LONGEST_USER = 253

_shared = lru_cache(maxsize=1024)(PodPolicy)


def read_policy(
    pod: wire.Pod, owner: wire.OwnerReference | None, user_keys: tuple[str, ...] = ()
) -> tuple[PodPolicy, Invalid | None]:
    metadata, spec = pod.metadata, pod.spec
    preemptible = metadata.annotations.get(keys.PREEMPTIBLE, "true").strip().lower()
    invalid = None
    if keys.PREEMPTIBLE in metadata.labels and keys.PREEMPTIBLE not in metadata.annotations:
        invalid = Invalid(f"{keys.PREEMPTIBLE} is a label here, but must be an annotation")
    elif preemptible not in ("true", "false"):
        invalid = Invalid(f"{keys.PREEMPTIBLE} is {preemptible[:40]!r}, but must be 'true' or 'false'")
    is_system = (
        (owner is not None and owner.kind == "DaemonSet")
        or keys.MIRROR in metadata.annotations
        or (spec.priority or 0) >= _SYSTEM_PRIORITY
        or spec.priority_class_name in SYSTEM_CLASSES
    )
    # A running pod whose wish cannot be read is given the benefit of the doubt.
    protection = Protection.NOT_PREEMPTIBLE if invalid or preemptible == "false" else Protection.NONE
    runtime, bad_runtime = _runtime(pod)
    policy = _shared(
        metadata.labels.get(QUEUE_LABEL, ""),
        Protection.SYSTEM if is_system else protection,
        spec.preemption_policy != "Never",
        _checkpoint(metadata.annotations.get(keys.CHECKPOINTED_AT)),
        runtime,
        owner is not None and owner.kind in _SERVICES,
        _comes_back(metadata, owner),
        _asks_not_to_be_disrupted(metadata),
        _grace(spec),
        _user(metadata, user_keys),
        has_unreadable_runtime=bad_runtime is not None,
    )
    return policy, invalid or bad_runtime


def _user(metadata: wire.Metadata, user_keys: tuple[str, ...]) -> str:
    """Who the pod says submitted it. An annotation goes before a label, which may hold the name only escaped."""
    for key in (keys.USER, *user_keys):
        if name := metadata.annotations.get(key, "").strip() or metadata.labels.get(key):
            return name[:_LONGEST_USER]
    return ""


def _comes_back(metadata: wire.Metadata, owner: wire.OwnerReference | None) -> bool:
    """Whether its controller replaces it. The members of Kueue's plain pod groups have none."""
    if owner is None or owner.kind in _NEVER_REPLACE:
        return False
    if owner.kind == "SparkApplication":  # it is restarted, if the table of workloads can find it
        return keys.SPARK_APPLICATION in metadata.labels
    # Spark's driver replaces its executors, but a Job or a StatefulSet must stand behind the driver itself.
    return metadata.labels.get(keys.SPARK_ROLE) != "driver" or owner.kind in ("Job", *_SERVICES)


def _asks_not_to_be_disrupted(metadata: wire.Metadata) -> bool:
    notes = metadata.annotations
    is_marked = notes.get(keys.DO_NOT_DISRUPT) == "true" or notes.get(keys.SAFE_TO_EVICT) == "false"
    return is_marked and keys.MARKED not in notes


def _grace(spec: wire.PodSpec) -> float:
    seconds = spec.termination_grace_period_seconds
    if seconds is None:
        return DEFAULT_GRACE
    return float(seconds if seconds >= 0 else 1)  # as the API server reads a negative one


def _runtime(pod: wire.Pod) -> tuple[float, Invalid | None]:
    """The declared runtime, and what is wrong with it.

    One that cannot be read counts as none, so that a running pod is never evicted for it.
    """
    text = pod.metadata.annotations.get(keys.MAX_RUNTIME)
    if text is None:
        if keys.MAX_RUNTIME in pod.metadata.labels:
            return math.inf, Invalid(f"{keys.MAX_RUNTIME} is a label here, but must be an annotation")
        return pod.spec.active_deadline_seconds or math.inf, None
    try:
        seconds = parse_duration(text.strip())
    except InputError as error:
        return math.inf, Invalid(f"{keys.MAX_RUNTIME}: {error}")
    return (seconds, None) if seconds else (math.inf, Invalid(f"{keys.MAX_RUNTIME} must be more than 0"))


def _checkpoint(text: str | None) -> float:
    """The time of the last checkpoint.

    One that cannot be read counts as none, which only makes the pod a less likely victim.
    """
    try:
        return parse_time(text) if text else -math.inf
    except InputError:
        return -math.inf
