"""What the cluster has to share out, and what waiting work asks of it."""

from collections.abc import Sequence

import numpy as np

from gangline.engine.cluster.state import Ledger
from gangline.engine.placement.bounds import Want, targets_for, viable_nodes
from gangline.engine.placement.fit import allowed_room
from gangline.engine.placement.pod_sets import Group, outline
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


def waiting_demand(ledger: Ledger, groups: Sequence[Group], missing: Minimum) -> dict[str, int]:
    """Leaves out what could not fit even the empty cluster."""

    def compute() -> dict[str, int]:
        wants = {group: _on_the_empty_cluster(ledger, group) for group in groups}
        targets = targets_for(wants, missing.total, missing.roles)
        # Members that are yet to be created cannot be judged, so those that exist stand for them.
        for target in targets:
            target.count = min(target.count, sum(want.count for want in target.wants))
        viable = viable_nodes(ledger.empty, list(wants.values()), targets)
        demand: dict[str, int] = {}
        for group, want in wants.items():
            if viable and viable[want].any():
                add_to(demand, group.shape.requests, len(group.members))
        return demand

    return ledger.nodes.remember(("demand", outline(groups), missing), compute) if groups and ledger.nodes.count else {}


def _on_the_empty_cluster(ledger: Ledger, group: Group) -> Want:
    limits = [limit for rule in group.shape.pod_constraints for limit in rule.limits(ledger.empty)]
    # The company that a pod asks for may well be running, though the empty cluster lacks it.
    limits = [limit for limit in limits if limit.joins is None or limit.first_pod_only]
    return Want(group.shape, len(group.members), allowed_room(ledger.nodes, group.shape), limits)


def schedulable(nodes: NodeTable) -> Mask:
    def compute() -> Mask:
        is_down = nodes.taints().where(lambda taints: any(taint.key in _DOWN for taint in taints or ()))
        return nodes.in_pool() & (nodes.cordons().codes < 1) & ~is_down

    return nodes.remember("schedulable", compute)
