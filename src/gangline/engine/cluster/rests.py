"""Which nodes rest, because their kubelets keep rejecting our pods.

A rejected pod is made again at once and packing would send it to the same node, so one broken device plugin could use
up every retry of a Job within seconds.
"""

import math
from collections.abc import Iterable

from gangline.model.cluster import PastRejections
from gangline.model.pods import Pod

_REJECTIONS = 3
_WINDOW = 1800.0
_FIRST_REST, _LONGEST_REST = 600.0, 4 * 3600.0
_FORGIVEN_AFTER = 3600.0  # from the end of a rest, with no further one
# No rejection bears on a rest once this long has passed since the node's last.
REJECTIONS_MATTER_FOR = _LONGEST_REST + _FORGIVEN_AFTER


def end_of_rest(rejections: Iterable[float]) -> float:
    """When the last rest ends that rejections at these times lead to.

    Each rest is twice as long as the one before. Pods that were on their way when it began make it start again, but
    no longer.
    """
    times, length, end = sorted(rejections), 0.0, -math.inf
    for earlier, time in zip(times, times[_REJECTIONS - 1 :], strict=False):
        if time - earlier > _WINDOW:
            continue
        if time >= end:
            length = min(2 * length, _LONGEST_REST) if time < end + _FORGIVEN_AFTER else _FIRST_REST
        end = time + length
    return end


class Rests:
    """The rejections on each node, from the pods that show them and from those that are remembered."""

    def __init__(self) -> None:
        self._shown: dict[str, dict[str, float]] = {}  # by node, then by pod
        self._past: dict[str, tuple[float, ...]] = {}
        self._ends: dict[str, float] = {}
        self._outdated: set[str] = set()

    def add_pod(self, pod: Pod) -> None:
        if pod.is_rejected and math.isfinite(pod.started):
            self._shown.setdefault(pod.node, {})[pod.key] = pod.started
            self._outdated.add(pod.node)

    def remove_pod(self, pod: Pod) -> None:
        if pod.is_rejected and self._shown.get(pod.node, {}).pop(pod.key, None) is not None:
            if not self._shown[pod.node]:
                del self._shown[pod.node]
            self._outdated.add(pod.node)

    def set_past(self, node: str, past: PastRejections | None) -> None:
        self._past.pop(node, None)
        if past:
            self._past[node] = past.times
        self._outdated.add(node)

    def at(self, now: float) -> dict[str, float]:
        """The nodes that rest at this time, and until when."""
        while self._outdated:
            node = self._outdated.pop()
            self._ends.pop(node, None)
            end = end_of_rest([*self._shown.get(node, {}).values(), *self._past.get(node, ())])
            if end > -math.inf:
                self._ends[node] = end
        return {node: end for node, end in self._ends.items() if end > now}
