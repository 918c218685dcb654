"""Whether pods that do not exist yet could fit the cluster, if nothing else ran there."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from gangline.engine.cluster.shapes import Shape
from gangline.engine.tables.nodes import NodeTable


def fit_the_empty_cluster(nodes: NodeTable, pods: Sequence[tuple[Shape, int]]) -> bool:
    """Whether so many pods of each shape have nodes that take them, and those nodes enough in all.

    Rules among pods are left aside, so a yes may be wrong and a no is not.
    """
    asked, usable = Counter[str](), np.zeros(nodes.size, bool)
    for shape, count in pods:
        room = nodes.present * count
        for plugin in shape.node_filters:
            room = room * plugin.allowed(nodes)
        for resource, amount in shape.requests:
            room = np.minimum(room, nodes.allocatable.get(resource, 0) // amount)
            asked[resource] += amount * count
        if room.sum(dtype=float) < count:
            return False
        usable |= room > 0
    return all(nodes.allocatable[resource][usable].sum(dtype=float) >= amount for resource, amount in asked.items())
