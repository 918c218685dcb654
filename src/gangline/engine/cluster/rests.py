"""Which nodes rest, because their kubelets keep rejecting our pods.

A rejected pod is made again at once and packing would send it to the same node, so one broken device plugin could use
up every retry of a Job within seconds. A pod can be to blame too, so one namespace alone rests only a few nodes.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from gangline.model.cluster import PastRejections
from gangline.model.nodes import Node
from gangline.model.pods import Pod
from gangline.model.resources import is_device

_REJECTIONS = 3
_WINDOW = 1800.0
_LIKE_NODES_PER_REST = 4  # for the rests that one namespace alone has caused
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
        self._shown: dict[str, dict[str, tuple[float, str]]] = {}  # by node, then by pod
        self._past: dict[str, list[tuple[float, str]]] = {}
        self._ends: dict[str, float] = {}
        self._sole_namespaces: dict[str, str] = {}  # by node, if all its latest rejections are of one
        self._outdated: set[str] = set()

    def add_pod(self, pod: Pod) -> None:
        if pod.is_rejected and math.isfinite(pod.started):
            self._shown.setdefault(pod.node, {})[pod.key] = pod.started, pod.namespace
            self._outdated.add(pod.node)

    def remove_pod(self, pod: Pod) -> None:
        if pod.is_rejected and self._shown.get(pod.node, {}).pop(pod.key, None) is not None:
            if not self._shown[pod.node]:
                del self._shown[pod.node]
            self._outdated.add(pod.node)

    def set_past(self, node: str, past: PastRejections | None) -> None:
        self._past.pop(node, None)
        if past:
            self._past[node] = past.by_time()
        self._outdated.add(node)

    def at(self, now: float, nodes: Sequence[Node | None]) -> dict[str, float]:
        """The nodes that rest at this time, and until when."""
        while self._outdated:
            node = self._outdated.pop()
            self._ends.pop(node, None)
            self._sole_namespaces.pop(node, None)
            rejections = [*self._shown.get(node, {}).values(), *self._past.get(node, ())]
            if (end := end_of_rest(time for time, _ in rejections)) > -math.inf:
                self._ends[node], since = end, max(rejections)[0] - _WINDOW
                if len(namespaces := {namespace for time, namespace in rejections if time >= since}) == 1:
                    self._sole_namespaces[node] = namespaces.pop()
        resting = {node: end for node, end in self._ends.items() if end > now}
        for node in self._beyond_a_namespaces_part(resting, nodes):
            del resting[node]
        return resting

    def _beyond_a_namespaces_part(self, resting: dict[str, float], nodes: Sequence[Node | None]) -> list[str]:
        """The nodes that do not rest after all. Of each namespace's, those rest whose rests end first."""
        doubtful = sorted((end, node) for node, end in resting.items() if node in self._sole_namespaces)
        if len(doubtful) <= 1:
            return []
        devices = {node.name: _devices_of(node) for node in nodes if node}
        alike, rests, beyond = Counter(devices.values()), Counter[tuple[str, frozenset[str]]](), []
        for node in (node for _, node in doubtful if node in devices):
            rests[key := (self._sole_namespaces[node], devices[node])] += 1
            if rests[key] > max(alike[devices[node]] // _LIKE_NODES_PER_REST, 1):
                beyond.append(node)
        return beyond


def _devices_of(node: Node) -> frozenset[str]:
    return frozenset(resource for resource, amount in node.allocatable.items() if amount and is_device(resource))
