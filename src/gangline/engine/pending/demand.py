"""What the cluster has to share out, and what waiting work asks of it."""

from collections.abc import Sequence

import numpy as np

from gangline.engine.cluster.state import ClusterState
from gangline.engine.placement.bounds import Want, targets_for, viable_nodes
from gangline.engine.placement.fit import allowed_room
from gangline.engine.placement.pod_sets import PodSet, outline
from gangline.engine.tables.arrays import Mask
from gangline.engine.tables.nodes import NodeTable
from gangline.engine.tables.view import View
from gangline.model.gangs import Minimum
from gangline.model.resources import add_to

_DOWN = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
_MAX_PER_NODE = 2**43  # keeps a sum over all nodes inside 64 bits


def free_in(view: View, resource: str) -> int:
    """On the nodes that take new pods."""
    return int(np.minimum(view.free(resource)[schedulable(view.nodes)], _MAX_PER_NODE).sum())


def waiting_demand(cluster: ClusterState, pod_sets: Sequence[PodSet], missing: Minimum) -> dict[str, int]:
    """Leaves out what could not fit even the empty cluster."""

    def compute() -> dict[str, int]:
        wants = {pod_set: _on_the_empty_cluster(cluster, pod_set) for pod_set in pod_sets}
        targets = targets_for(wants, missing.total, missing.roles)
        # Members that are yet to be created cannot be judged, so those that exist stand for them.
        for target in targets:
            target.count = min(target.count, sum(want.count for want in target.wants))
        viable = viable_nodes(cluster.empty, list(wants.values()), targets)
        demand: dict[str, int] = {}
        for pod_set, want in wants.items():
            if viable and viable[want].any():
                add_to(demand, pod_set.shape.requests, len(pod_set.members))
        return demand

    return (
        cluster.nodes.remember(("demand", outline(pod_sets), missing), compute)
        if pod_sets and cluster.nodes.count
        else {}
    )


def _on_the_empty_cluster(cluster: ClusterState, pod_set: PodSet) -> Want:
    limits = [limit for rule in pod_set.shape.pod_filters for limit in rule.results(cluster.empty)]
    # The company that a pod asks for may well be running, though the empty cluster lacks it.
    limits = [limit for limit in limits if limit.joins is None or limit.first_pod_only]
    return Want(pod_set.shape, len(pod_set.members), allowed_room(cluster.nodes, pod_set.shape), limits)


def schedulable(nodes: NodeTable) -> Mask:
    def compute() -> Mask:
        is_down = nodes.taints().where(lambda taints: any(taint.key in _DOWN for taint in taints or ()))
        return nodes.in_pool() & (nodes.cordons().codes < 1) & ~is_down

    return nodes.remember("schedulable", compute)
