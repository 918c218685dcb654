"""Which members of a gang could fit the cluster, if nothing else ran there."""

import numpy as np

from gangline.engine.cluster.request import PodSet
from gangline.engine.placement.bounds import Unplaced, can_be_bounded, targets_for, viable_nodes
from gangline.engine.placement.fit import allowed_room, open_under, results_in, tag_results
from gangline.engine.tables.view import View
from gangline.model.gangs import Minimum


def viable_when_empty(empty: View, pod_sets: tuple[PodSet, ...], missing: Minimum) -> tuple[PodSet, ...]:
    """The sets that have a node, or none if the bounds show that the minimum cannot fit."""
    if (len(pod_sets) == 1 and _has_a_node_each(empty, pod_sets[0])) or not can_be_bounded(empty.nodes, pod_sets):
        return pod_sets

    def compute() -> tuple[PodSet, ...]:
        unplaced = {pod_set: _on_the_empty_cluster(empty, pod_set) for pod_set in pod_sets}
        targets = targets_for(unplaced, missing.total, missing.roles)
        # Members that are yet to be created cannot be judged, so those that exist stand for them.
        for target in targets:
            target.count = min(target.count, sum(each.count for each in target.among))
        viable = viable_nodes(empty, list(unplaced.values()), targets)
        return tuple(pod_set for pod_set, each in unplaced.items() if viable and viable[each].any())

    return empty.nodes.remember(("viable", pod_sets, missing), compute) if pod_sets and empty.nodes.count else ()


def _has_a_node_each(empty: View, pod_set: PodSet) -> bool:
    """It is the quick answer for members that no rule sets against each other."""
    shape = pod_set.shape
    if shape.tag_filters and pod_set.count > 1:
        return False
    return int(np.count_nonzero(open_under(tag_results(empty, shape), empty, shape))) >= pod_set.count


def _on_the_empty_cluster(empty: View, pod_set: PodSet) -> Unplaced:
    # The pods that one has affinity for may well be running, though the empty cluster lacks them.
    results = [result for result in results_in(empty, pod_set.shape) if not result.needs_placed_pods]
    return Unplaced(pod_set.shape, pod_set.count, allowed_room(empty.nodes, pod_set.shape), results)
