"""What the filters and scorers say of one shape, at this point of a transaction."""

from collections.abc import Callable, Iterable

import numpy as np

from gangline.engine.cluster.shapes import Shape
from gangline.engine.cluster.transaction import AssignmentKind, Transaction
from gangline.engine.plugins.interface import DomainScore, FilterResult, NodeFilter
from gangline.engine.tables.arrays import Ints, Mask, room_where
from gangline.engine.tables.nodes import NodeTable
from gangline.engine.tables.view import View


def allowed_room(nodes: NodeTable, shape: Shape) -> Ints:
    """Room without a limit on the nodes that pass the shape's node filters, and none elsewhere."""
    return allowed_by(nodes, shape.node_filters)


def allowed_by(nodes: NodeTable, filters: tuple[NodeFilter, ...]) -> Ints:
    def compute() -> Ints:
        allowed = nodes.present.copy()
        for plugin in filters:
            allowed &= plugin.allowed(nodes)
        return room_where(allowed)

    return nodes.remember(("allowed", filters), compute)


def big_enough(nodes: NodeTable, shape: Shape) -> Mask:
    """The nodes that would take such a pod if they were empty."""

    def compute() -> Mask:
        usable: Mask = allowed_room(nodes, shape) > 0
        for resource, amount in shape.requests:
            usable &= nodes.allocatable.get(resource, 0) >= amount
        return usable

    return nodes.remember(("big enough", shape.node_filters, shape.requests), compute)


def room_for(requests: Iterable[tuple[str, int]], free: Callable[[str], Ints], room: Ints) -> Ints:
    """How many pods with these requests each node takes, up to `room`, if it has so much of each resource free."""
    for resource, amount in requests:
        room = np.minimum(room, free(resource) // amount)
    return room


def results_in(view: View, shape: Shape) -> list[FilterResult]:
    """What the shape's pod filters say of one view."""
    return [result for plugin in shape.pod_filters for result in plugin.results(view)]


def filter_results(transaction: Transaction, shape: Shape, kind: AssignmentKind) -> list[FilterResult]:
    """All that limits such a bind or nomination, node filters aside.

    A nomination must be valid later. A bind must be valid now, and spoil no nomination later.
    """
    view = transaction.now if kind is AssignmentKind.BIND else transaction.later
    results = [result for plugin in shape.pod_filters for result in plugin.results(view)]
    if kind is AssignmentKind.BIND:
        results += guard_results(transaction, shape)
    return results + reserved_results(transaction, shape) if transaction.respected else results


def guard_results(transaction: Transaction, shape: Shape) -> list[FilterResult]:
    """What keeps such a pod from spoiling a nomination."""
    if not transaction.nominees:
        return []
    return [result for plugin in shape.pod_filters for result in plugin.guards(transaction.later)]


def reserved_results(transaction: Transaction, shape: Shape) -> list[FilterResult]:
    return [reserved.result(transaction.later, shape) for reserved in transaction.respected]


def room_under(results: list[FilterResult], room: Ints) -> Ints:
    """How many pods each node takes under all these results, up to `room`."""
    for result in results:
        room = np.minimum(room, result.room)
    return room


def room_on_nodes(transaction: Transaction, shape: Shape, kind: AssignmentKind) -> Ints:
    """How many such pods each node takes, by every filter."""
    return room_under(filter_results(transaction, shape, kind), allowed_room(transaction.nodes, shape))


def is_full(view: View, shape: Shape) -> bool:
    """Whether no node has the resources for one such pod. It is the quick answer on a cluster where many evict."""
    return not np.count_nonzero(shape.resources.room(view))


def node_points(nodes: NodeTable, shape: Shape) -> Ints | None:
    """The points that the shape's scorers give each node for what it is. None if they like all nodes equally."""

    def compute() -> Ints | None:
        total = np.zeros(nodes.size, np.int64)
        for scorer in shape.scorers:
            if (points := scorer.points(nodes)) is not None:
                total += points
        return total if total.any() else None

    return nodes.remember(("points", shape.scorers), compute)


def domain_scores(transaction: Transaction, shape: Shape) -> list[DomainScore]:
    """The points that depend on other pods. They come from the later view, which is the one the pod will live in."""
    return [score for scorer in shape.scorers for score in scorer.domain_scores(transaction.later)]


def points_on_nodes(transaction: Transaction, shape: Shape) -> Ints | None:
    """All the points that each node has for the next such pod. None if there are none."""
    points = node_points(transaction.nodes, shape)
    for score in domain_scores(transaction, shape):
        points = score.points * score.counts[score.domains] + (0 if points is None else points)
    return points
