"""Tracks whether kubelets start the pods that we bind. It remembers what their deleted pods no longer show."""

import math

from gangline.engine.api import REJECTIONS_MATTER_FOR
from gangline.formats.kubernetes import wire
from gangline.formats.kubernetes.rejections import has_failed_admission
from gangline.live import clock
from gangline.model.cluster import PastRejections
from gangline.model.pods import Pod

_WINDOW_SECONDS = 1800
_FAILURES_TO_AVOID = 2
_MAX_REMEMBERED = 1000  # rejections on one node


class Kubelets:
    """The bound pods that have not started, and each node's recent failures."""

    def __init__(self) -> None:
        self.unstarted: set[str] = set()  # bound pods that are still pending
        self.past: dict[str, PastRejections] = {}  # by node
        self._failures: dict[str, dict[object, float]] = {}  # by node: when each happened

    def observe(self, pod: Pod, status: wire.PodStatus) -> None:
        self.unstarted.discard(pod.key)
        if pod.node and status.phase == "Pending":
            self.unstarted.add(pod.key)
        if pod.node and has_failed_admission(status):
            self.record_failure(pod.node, pod.uid, min(pod.started, clock.now()))

    def remember_rejection(self, pod: Pod) -> PastRejections | None:
        """Keeps the time of a rejected pod that is gone. Returns its node's record, unless the pod is too old."""
        if not clock.now() - REJECTIONS_MATTER_FOR < pod.started < math.inf:
            return None
        known = self.past[pod.node].by_time() if pod.node in self.past else []
        times, namespaces = zip(*sorted([*known, (pod.started, pod.namespace)])[-_MAX_REMEMBERED:], strict=True)
        self.past[pod.node] = PastRejections(pod.node, times, namespaces)
        return self.past[pod.node]

    def forget_rejections(self, now: float) -> list[str]:
        """Drops the records that can no longer bear on a rest, and returns their nodes."""
        lapsed = [node for node, past in self.past.items() if past.times[-1] < now - REJECTIONS_MATTER_FOR]
        for node in lapsed:
            del self.past[node]
        return lapsed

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
