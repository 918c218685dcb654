"""How much is free: on the nodes that take new pods, or once some pods have gone."""

import numpy as np

from gangline.engine.tables.arrays import Floats, Ints, Mask
from gangline.engine.tables.nodes import NodeTable
from gangline.engine.tables.view import View

_DOWN = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
_EXACT = 2**53  # sums of floats are, up to here


def schedulable(nodes: NodeTable) -> Mask:
    """The nodes in the pool that are not cordoned, down or resting."""

    def compute() -> Mask:
        return nodes.in_pool() & (nodes.cordons().codes < 1) & ~is_down(nodes) & ~nodes.named(nodes.resting)

    return nodes.remember("schedulable", compute)


def is_down(nodes: NodeTable) -> Mask:
    """The rows whose node is not ready, cannot be reached or is gone."""

    def compute() -> Mask:
        return ~nodes.present | nodes.taints().where(lambda taints: any(taint.key in _DOWN for taint in taints or ()))

    return nodes.remember("down", compute)


def free_after(view: View, resource: str, freed: Floats) -> Ints:
    """At least what each node would have free, if so much of a resource were freed there."""
    free = view.free(resource)
    in_use = view.nodes.allocatable.get(resource, free) - free
    amounts = np.minimum(freed, _EXACT).astype(np.int64)
    return free + np.where(amounts < _EXACT, np.minimum(amounts, in_use), in_use)
