"""What the cluster offers one shape at this point of the transaction."""

import numpy as np

from gangline.engine.cluster.shapes import Shape
from gangline.engine.cluster.transaction import AssignmentKind, Transaction
from gangline.engine.plugins.interface import DomainScore, FilterResult, NodeFilter
from gangline.engine.tables.arrays import Ints, room_where
from gangline.engine.tables.nodes import NodeTable


def allowed_room(nodes: NodeTable, shape: Shape) -> Ints:
    """Plenty on the nodes that pass every constraint that reads nodes alone, and none elsewhere."""
    return allowed_by(nodes, shape.node_filters)


def allowed_by(nodes: NodeTable, constraints: tuple[NodeFilter, ...]) -> Ints:
    def compute() -> Ints:
        allowed = nodes.present.copy()
        for constraint in constraints:
            allowed &= constraint.allowed(nodes)
        return room_where(allowed)

    return nodes.remember(("allowed", constraints), compute)


def filter_results(transaction: Transaction, shape: Shape, kind: AssignmentKind) -> list[FilterResult]:
    """A nomination must be valid later. A bind must be valid now, and spoil no nomination later."""
    cluster = transaction.cluster
    view = cluster.now if kind is AssignmentKind.BIND else cluster.later
    results = [result for constraint in shape.pod_filters for result in constraint.results(view)]
    if kind is AssignmentKind.BIND:
        results += guard_results(transaction, shape)
    return results + reserved_results(transaction, shape) if transaction.behind else results


def is_full(transaction: Transaction, shape: Shape, kind: AssignmentKind) -> bool:
    """Whether no node has the resources for one such pod. It is the quick answer on a cluster where many evict."""
    view = transaction.cluster.now if kind is AssignmentKind.BIND else transaction.cluster.later
    return not np.count_nonzero(shape.resources.room(view))


def reserved_results(transaction: Transaction, shape: Shape) -> list[FilterResult]:
    return [fence.result(transaction.cluster.later, shape) for fence in transaction.behind]


def guard_results(transaction: Transaction, shape: Shape) -> list[FilterResult]:
    if not transaction.nominees:
        return []
    return [result for constraint in shape.pod_filters for result in constraint.guards(transaction.cluster.later)]


def room_under(results: list[FilterResult], room: Ints) -> Ints:
    for result in results:
        room = np.minimum(room, result.room)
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


def domain_scores(transaction: Transaction, shape: Shape) -> list[DomainScore]:
    """Wishes and packing look at the later view, which is the one that the pod will live in."""
    return [score for preference in shape.preferences for score in preference.domain_scores(transaction.cluster.later)]
