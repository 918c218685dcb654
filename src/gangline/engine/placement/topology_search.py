"""Puts a gang into the topology domain that suits it best, and then each of its parts into a domain inside that.

`domain_ranking` orders the domains by sums, which are exact for like members. Only the best few are really tried, and
if none of those will do, the general search goes on without a preference.
"""

from collections.abc import Sequence
from itertools import islice

from gangline.engine.cluster.request import PodSet
from gangline.engine.placement.domain_ranking import DomainRanking, NestedNodes
from gangline.engine.placement.progress import Progress
from gangline.engine.plugins.topology import tag_of
from gangline.engine.tables.arrays import room_where
from gangline.model.topologies import TopologyConstraint

_MAX_TRIES = 16


def place_by_topology(progress: Progress, pod_sets: Sequence[PodSet]) -> bool:
    """Places the minimum and returns true, or places nothing."""
    if not any(pod_set.shape.topology_constraints for pod_set in pod_sets):
        return False
    depth = len(progress.steps)
    _fill(progress, pod_sets, 0, [progress.transaction.nodes.present])
    if not progress.is_met:
        progress.undo(depth)
    return progress.is_met


def _fill(progress: Progress, pod_sets: Sequence[PodSet], level: int, where: NestedNodes) -> None:
    """Places pod sets that share their first `level` constraints."""
    parts: dict[TopologyConstraint, list[PodSet]] = {}
    unconstrained = []
    for pod_set in pod_sets:
        if level < len(constraints := pod_set.shape.topology_constraints):
            parts.setdefault(constraints[level], []).append(pod_set)
        else:
            unconstrained.append(pod_set)
    # A part that has begun has no choice of domain, so it goes before those that have.
    tags = progress.transaction.later.tags
    for constraint in sorted(parts, key=lambda constraint: tag_of(constraint) not in tags):
        if not _place_part(progress, parts[constraint], constraint, level, where):
            return
    if unconstrained:
        for nodes in where:
            progress.sweep(unconstrained, dict.fromkeys(unconstrained, room_where(nodes)))


def _place_part(
    progress: Progress, pod_sets: Sequence[PodSet], constraint: TopologyConstraint, level: int, where: NestedNodes
) -> bool:
    depth, counts = len(progress.steps), progress.wanted_of_each(pod_sets)
    goal = progress.missing - sum(counts.values())
    if progress.missing == goal:
        return True
    ranking = DomainRanking(progress, counts, constraint, level)
    for inside in islice((inside for nodes in where for inside in ranking.among(nodes)), _MAX_TRIES):
        _fill(progress, pod_sets, level + 1, inside)
        if progress.missing <= goal:
            return True
        progress.undo(depth)
        if progress.budget.steps <= 0:
            break
    return False
