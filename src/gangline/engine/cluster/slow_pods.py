"""Terminating pods that we did not evict, and that have long left to stop. No eviction may count on their room."""

from functools import cached_property

import numpy as np

from gangline.engine.cluster.reserved import ReservedCapacity
from gangline.engine.cluster.shapes import Shape
from gangline.engine.cluster.state import ClusterState
from gangline.engine.tables.view import View
from gangline.model.pods import Pod
from gangline.model.reasons import Cause, CauseKind
from gangline.model.resources import add_to

LONG_TO_STOP = 600.0


class SlowPods:
    """Those of one pass that have left the later view."""

    def __init__(self, cluster: ClusterState, now: float) -> None:
        self._cluster, self.by_row = cluster, dict[int, list[Pod]]()
        for key, due in cluster.terminating.items():
            pod = cluster.pods[key] if due > now + LONG_TO_STOP else None
            if pod and not pod.evicted_by_us and not cluster.is_stuck(key):
                self.by_row.setdefault(cluster.nodes.row_of[pod.node], []).append(pod)

    def in_the_way_of(self, shape: Shape, rows: list[int]) -> list[Pod]:
        """Those that must go first, for pods of this shape that have just been put on these rows of the later view."""
        cluster, in_the_way = self._cluster, list[Pod]()
        for row in self.by_row.keys() & rows:
            theirs = [cluster.shape_of(pod) for pod in self.by_row[row]]
            if (shape.tag_filters and any(each.footprint.tags for each in theirs)) or any(
                sum(each.amounts.get(resource, 0) for each in theirs) > cluster.later.free(resource)[row]
                for resource in shape.amounts
            ):
                in_the_way += self.by_row[row]
        return in_the_way

    @cached_property
    def room(self) -> tuple[ReservedCapacity, ...]:
        """What they use, for a search to respect."""
        if not self.by_row:
            return ()
        nodes = self._cluster.nodes
        mask, withheld = np.zeros(nodes.size, bool), {r: np.zeros(nodes.size, np.int64) for r in nodes.allocatable}
        for row, pods in self.by_row.items():
            mask[row], used = True, dict[str, int]()
            add_to(used, (request for pod in pods for request in pod.spec.requests))
            for resource in used.keys() & withheld.keys():
                withheld[resource][row] = min(used[resource], int(nodes.allocatable[resource][row]))
        return (ReservedCapacity(Cause(CauseKind.IN_USE), mask, withheld, View(nodes, batching=False), set()),)
