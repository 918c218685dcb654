"""What the cluster offers one shape at this point of the transaction."""

import numpy as np

from gangline.engine.cluster.shapes import Shape
from gangline.engine.cluster.transaction import Stage, Transaction
from gangline.engine.plugins.interface import Limit, NodeConstraint, Pull
from gangline.engine.tables.arrays import Ints, room_where
from gangline.engine.tables.nodes import NodeTable


def allowed_room(nodes: NodeTable, shape: Shape) -> Ints:
    """Plenty on the nodes that pass every constraint that reads nodes alone, and none elsewhere."""
    return allowed_by(nodes, shape.node_constraints)


def allowed_by(nodes: NodeTable, constraints: tuple[NodeConstraint, ...]) -> Ints:
    def compute() -> Ints:
        allowed = nodes.present.copy()
        for constraint in constraints:
            allowed &= constraint.allowed(nodes)
        return room_where(allowed)

    return nodes.remember(("allowed", constraints), compute)


def limits_on(transaction: Transaction, shape: Shape, stage: Stage) -> list[Limit]:
    """A nomination must be valid later. A bind must be valid now, and spoil no nomination later."""
    ledger = transaction.ledger
    view = ledger.now if stage is Stage.BIND else ledger.later
    limits = [limit for constraint in shape.pod_constraints for limit in constraint.limits(view)]
    if stage is Stage.BIND:
        limits += guards_on(transaction, shape)
    return limits + fences_on(transaction, shape) if transaction.behind else limits


def is_full(transaction: Transaction, shape: Shape, stage: Stage) -> bool:
    """Whether no node has the resources for one such pod. It is the quick answer on a cluster where many evict."""
    view = transaction.ledger.now if stage is Stage.BIND else transaction.ledger.later
    return not np.count_nonzero(shape.resources.room(view))


def fences_on(transaction: Transaction, shape: Shape) -> list[Limit]:
    return [fence.limit(transaction.ledger.later, shape) for fence in transaction.behind]


def guards_on(transaction: Transaction, shape: Shape) -> list[Limit]:
    if not transaction.nominees:
        return []
    return [limit for constraint in shape.pod_constraints for limit in constraint.guards(transaction.ledger.later)]


def room_under(limits: list[Limit], room: Ints) -> Ints:
    for limit in limits:
        room = np.minimum(room, limit.room)
    return room


def node_points(nodes: NodeTable, shape: Shape) -> Ints | None:
    """None where the shape likes all nodes equally."""

    def compute() -> Ints | None:
        total = np.zeros(nodes.size, np.int64)
        for preference in shape.preferences:
            if (points := preference.points(nodes)) is not None:
                total += points
        return total if total.any() else None

    return nodes.remember(("points", shape.preferences), compute)


def pulls_on(transaction: Transaction, shape: Shape) -> list[Pull]:
    """Wishes and packing look at the later view, which is the one that the pod will live in."""
    return [pull for preference in shape.preferences for pull in preference.pulls(transaction.ledger.later)]
