"""Puts the pods of each bond into the domain that suits them best: the gang first, then each of its parts inside that.

`sites` ranks the domains by sums, which are exact for like members. Only the best few are really tried, and if none
of those will do, the search goes on without a preference.
"""

from collections.abc import Sequence
from itertools import islice

from gangline.engine.placement.domain_ranking import DomainRanking, Site
from gangline.engine.placement.pod_sets import PodSet
from gangline.engine.placement.progress import Progress
from gangline.engine.plugins.topology import tag_of
from gangline.engine.tables.arrays import room_where
from gangline.model.topologies import TopologyConstraint

_MAX_TRIES = 16


def site(progress: Progress, pod_sets: Sequence[PodSet]) -> bool:
    """Tells whether the minimum is met. If it is not, nothing has been placed."""
    if not any(pod_set.shape.topology_constraints for pod_set in pod_sets):
        return False
    depth = len(progress.moves)
    _fill(progress, pod_sets, 0, [progress.placer.transaction.cluster.nodes.present])
    if not progress.is_met:
        progress.undo(depth)
    return progress.is_met


def _fill(progress: Progress, pod_sets: Sequence[PodSet], level: int, where: Site) -> None:
    """For groups that share their first `level` bonds."""
    parts: dict[TopologyConstraint | None, list[PodSet]] = {}
    for pod_set in pod_sets:
        parts.setdefault(
            pod_set.shape.topology_constraints[level] if level < len(pod_set.shape.topology_constraints) else None, []
        ).append(pod_set)
    free, tags = parts.pop(None, []), progress.placer.transaction.cluster.later.tags
    # A part that has begun has no choice of domain, so it goes before those that have.
    for constraint in sorted(filter(None, parts), key=lambda constraint: tag_of(constraint) not in tags):
        if not _settle(progress, parts[constraint], constraint, level, where):
            return
    for nodes in where if free else ():
        progress.sweep(free, dict.fromkeys(free, room_where(nodes)))


def _settle(
    progress: Progress, pod_sets: Sequence[PodSet], constraint: TopologyConstraint, level: int, where: Site
) -> bool:
    depth, shares = len(progress.moves), progress.shares(pod_sets)
    goal = progress.missing - sum(shares.values())
    if progress.missing == goal:
        return True
    sites = DomainRanking(progress, shares, constraint, level)
    for site in islice((site for nodes in where for site in sites.among(nodes)), _MAX_TRIES):
        _fill(progress, pod_sets, level + 1, site)
        if progress.missing <= goal:
            return True
        progress.undo(depth)
        if progress.budget.steps <= 0:
            break
    return False
