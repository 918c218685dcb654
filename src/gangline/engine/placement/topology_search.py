"""Puts the pods of each bond into the domain that suits them best: the gang first, then each of its parts inside that.

`sites` ranks the domains by sums, which are exact for like members. Only the best few are really tried, and if none
of those will do, the search goes on without a preference.
"""

from collections.abc import Sequence
from itertools import islice

from gangline.engine.placement.domain_ranking import Site, Sites
from gangline.engine.placement.pod_sets import Group
from gangline.engine.placement.progress import Progress
from gangline.engine.plugins.topology import mark_of
from gangline.engine.tables.arrays import room_where
from gangline.model.topologies import Bond

_MAX_TRIES = 16


def site(progress: Progress, groups: Sequence[Group]) -> bool:
    """Tells whether the minimum is met. If it is not, nothing has been placed."""
    if not any(group.shape.bonds for group in groups):
        return False
    depth = len(progress.moves)
    _fill(progress, groups, 0, [progress.placer.transaction.ledger.nodes.present])
    if not progress.is_met:
        progress.undo(depth)
    return progress.is_met


def _fill(progress: Progress, groups: Sequence[Group], level: int, where: Site) -> None:
    """For groups that share their first `level` bonds."""
    parts: dict[Bond | None, list[Group]] = {}
    for group in groups:
        parts.setdefault(group.shape.bonds[level] if level < len(group.shape.bonds) else None, []).append(group)
    free, marks = parts.pop(None, []), progress.placer.transaction.ledger.later.marks
    # A part that has begun has no choice of domain, so it goes before those that have.
    for bond in sorted(filter(None, parts), key=lambda bond: mark_of(bond) not in marks):
        if not _settle(progress, parts[bond], bond, level, where):
            return
    for nodes in where if free else ():
        progress.sweep(free, dict.fromkeys(free, room_where(nodes)))


def _settle(progress: Progress, groups: Sequence[Group], bond: Bond, level: int, where: Site) -> bool:
    depth, shares = len(progress.moves), progress.shares(groups)
    goal = progress.missing - sum(shares.values())
    if progress.missing == goal:
        return True
    sites = Sites(progress, shares, bond, level)
    for site in islice((site for nodes in where for site in sites.among(nodes)), _MAX_TRIES):
        _fill(progress, groups, level + 1, site)
        if progress.missing <= goal:
            return True
        progress.undo(depth)
        if progress.budget.steps <= 0:
            break
    return False
