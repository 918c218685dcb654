"""When a pod turned ready, stalled, ended or lost its gates, as far as its status tells."""

import math

from gangline.formats.kubernetes import wire
from gangline.formats.quantities import parse_time

GATED = "SchedulingGated"
# A kubelet's reasons for a container that it cannot pull or create.
STALLS = frozenset(
    {
        *("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "ImageInspectError"),
        *("RegistryUnavailable", "SignatureValidationFailed", "CreateContainerConfigError", "CreateContainerError"),
    }
)

_FIRST_REPORT_SECONDS = 2


def ready_since(status: wire.PodStatus, started: float) -> float:
    ready = status.condition("Ready")
    if ready.status == "True" if ready else status.phase == "Running":
        return _changed(ready, started)
    return math.inf


def stalled_since(status: wire.PodStatus, started: float) -> float:
    for each in (*status.init_container_statuses, *status.container_statuses):
        if each.state and each.state.waiting and each.state.waiting.reason in STALLS:
            return _changed(status.condition("Ready"), started)
    return math.inf


def ended_at(status: wire.PodStatus, started: float) -> float:
    """When the last container of a finished pod stopped. A pod that its kubelet rejected had none."""
    states = (each.state for each in (*status.init_container_statuses, *status.container_statuses))
    times = [time for state in states if state and state.terminated and (time := state.terminated.finished_at)]
    return max(started, *map(parse_time, times)) if times else _changed(status.condition("Ready"), started)


def ungated_at(pod: wire.Pod, created: float) -> float:
    """When a waiting pod's last gate was lifted.

    Nothing records that until we replace the reason that the API server gave it. A pod that never had a gate gets its
    first condition as it is made, which is left out so that the pod's value stays the same.
    """
    scheduled = pod.status.condition("PodScheduled")
    if scheduled is None or pod.spec.scheduling_gates:
        return -math.inf
    time = math.inf if scheduled.reason == GATED else _changed(scheduled, created)
    return time if time > created + _FIRST_REPORT_SECONDS else -math.inf


def _changed(condition: wire.Condition | None, earliest: float) -> float:
    time = condition and condition.last_transition_time
    return max(parse_time(time), earliest) if time else earliest
