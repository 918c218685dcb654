"""Tracks whether kubelets start the pods that we bind. This stays outside the engine, so it triggers no pass."""

from gangline.formats.kubernetes import wire
from gangline.live import clock
from gangline.model.pods import Pod

_WINDOW_SECONDS = 1800
_FAILURES_TO_AVOID = 2
_REJECTIONS = ("OutOf", "UnexpectedAdmissionError", "TopologyAffinityError", "NodeAffinity", "NodePorts")


class Kubelets:
    """The bound pods that have not started, and each node's recent failures."""

    def __init__(self) -> None:
        self.unstarted: set[str] = set()  # bound pods that are still pending
        self._failures: dict[str, dict[object, float]] = {}  # by node: when each happened

    def observe(self, pod: Pod, status: wire.PodStatus) -> None:
        self.unstarted.discard(pod.key)
        if pod.node and status.phase == "Pending":
            self.unstarted.add(pod.key)
        is_rejected = status.reason.startswith(_REJECTIONS) or status.message.startswith("Pod was rejected")
        if pod.node and status.phase == "Failed" and is_rejected:
            self.record_failure(pod.node, pod.uid, min(pod.started, clock.now()))

    def record_failure(self, node: str, failure: object, when: float) -> None:
        """Counts a failure against the node. It outlives the failed pod, which a controller deletes at once."""
        failures = self._failures.setdefault(node, {})
        failures.setdefault(failure, when)
        if len(failures) > _FAILURES_TO_AVOID:
            del failures[min(failures, key=failures.__getitem__)]

    def forget_old(self, now: float) -> None:
        since = now - _WINDOW_SECONDS
        self._failures = {node: failures for node, failures in self._failures.items() if max(failures.values()) > since}

    def failing_nodes(self, now: float) -> frozenset[str]:
        """The nodes with two failures in the last 30 minutes. Passes try them last."""
        self.forget_old(now)
        since = now - _WINDOW_SECONDS
        return frozenset(
            node
            for node, failures in self._failures.items()
            if len(failures) == _FAILURES_TO_AVOID and min(failures.values()) > since
        )
