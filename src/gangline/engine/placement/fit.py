"""What the filters and scorers say of one shape, at this point of a transaction."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np

from gangline.engine.cluster.request import PodSet
from gangline.engine.cluster.reserved import unreserved
from gangline.engine.cluster.shapes import Shape
from gangline.engine.cluster.transaction import AssignmentKind, Transaction
from gangline.engine.plugins.interface import DomainScore, FilterResult, NodeFilter
from gangline.engine.plugins.resources import with_room
from gangline.engine.tables.arrays import Ints, Mask, room_where
from gangline.engine.tables.nodes import NodeTable
from gangline.engine.tables.view import View
from gangline.model.resources import Requests


def allowed_room(nodes: NodeTable, shape: Shape) -> Ints:
    """Room without a limit on the nodes that pass the shape's node filters, and none elsewhere."""
    return allowed_by(nodes, shape.node_filters)


def allowed_by(nodes: NodeTable, filters: tuple[NodeFilter, ...]) -> Ints:
    return nodes.remember(("allowed", filters), lambda: room_where(allowed_nodes(nodes, filters)))


def allowed_nodes(nodes: NodeTable, filters: tuple[NodeFilter, ...]) -> Mask:
    """The nodes that pass these filters. Shapes that differ only in the last ones share the work for the first."""
    if not filters:
        return nodes.present
    return nodes.remember_mask(filters, lambda: allowed_nodes(nodes, filters[:-1]) & filters[-1].allowed(nodes))


def big_enough(nodes: NodeTable, shape: Shape) -> Mask:
    """The nodes that would take such a pod if they were empty."""

    def compute() -> Mask:
        return with_room(
            shape.requests, lambda r: nodes.allocatable.get(r, 0), allowed_nodes(nodes, shape.node_filters)
        )

    return nodes.remember_mask((shape.node_filters, shape.requests), compute)


def count_room(requests: Requests, free: Callable[[str], Ints], usable: Mask, most: int) -> int:
    """For how many pods, up to `most`, these nodes have room. Each must have room for one, which often settles it."""
    nodes = int(np.count_nonzero(usable))
    return min(int(room_for(requests, free, room_where(usable)).sum()) if 0 < nodes < most else nodes, most)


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


def open_nodes(transaction: Transaction, shape: Shape, kind: AssignmentKind) -> Mask:
    """The nodes where `room_on_nodes` is above 0, found without counting."""
    view = transaction.view_for(kind)
    results = tag_results(view, shape) + reserved_results(transaction, shape)
    if kind is not AssignmentKind.BIND or not transaction.nominees:
        return open_under(results, view, shape)
    results += [result for plugin in shape.tag_filters for result in plugin.guards(transaction.later)]
    return open_under(results, view, shape) & shape.resources.fits(transaction.later)


def tag_results(view: View, shape: Shape) -> list[FilterResult]:
    """As `results_in`, without that of the resources."""
    return [result for plugin in shape.tag_filters for result in plugin.results(view)]


def open_under(results: Iterable[FilterResult], view: View, shape: Shape) -> Mask:
    """The nodes that pass the shape's node filters, have the resources for one pod, and that no result closes."""
    is_open = allowed_nodes(view.nodes, shape.node_filters) & shape.resources.fits(view)
    for result in results:
        is_open &= result.room > 0
    return is_open


def is_full(view: View, shape: Shape) -> bool:
    """Whether no node has the resources for one such pod. It is the quick answer on a cluster where many evict."""
    return not np.count_nonzero(shape.resources.fits(view))


def lack_resources(view: View, pod_sets: Sequence[PodSet], needed: int) -> bool:
    """Whether the nodes that they may use have the resources for too few of these members, each set on its own."""
    for pod_set in pod_sets:
        shape = pod_set.shape
        usable = shape.resources.fits(view) & allowed_nodes(view.nodes, shape.node_filters)
        needed -= count_room(shape.requests, view.free, usable, pod_set.count)
    return needed > 0


def lack_unreserved_resources(transaction: Transaction, pod_sets: Sequence[PodSet], needed: int) -> bool:
    """As `lack_resources` in the later view, without the reserved room. On a full cluster that is all that is free."""
    later, respected = transaction.later, transaction.respected
    if not respected:
        return lack_resources(later, pod_sets, needed)
    terms = tuple([each.terms for each in respected])

    def free(resource: str) -> Ints:
        return later.remember((terms, resource), lambda: unreserved(later, respected, resource))

    def places(where: tuple[NodeFilter, ...], requests: Requests, most: int) -> int:
        return count_room(requests, free, with_room(requests, free, allowed_nodes(later.nodes, where)), most)

    for each in pod_sets:
        shape = each.shape
        # Few gangs ask for the same cpu and memory, but many for the same devices, and those mostly settle it.
        for_devices = shape.node_filters, shape.reach.devices, 1
        if later.remember((terms, *for_devices), partial(places, *for_devices)):
            needed -= places(shape.node_filters, shape.requests, each.count)
    return needed > 0


def node_points(nodes: NodeTable, shape: Shape) -> Ints | None:
    """The points that the shape's scorers give each node for what it is. None if they like all nodes equally."""

    def compute() -> Ints | None:
        total = None
        for scorer in shape.scorers:
            if (points := scorer.points(nodes)) is not None:
                total = points if total is None else total + points
        return total if total is not None and np.count_nonzero(total) else None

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
