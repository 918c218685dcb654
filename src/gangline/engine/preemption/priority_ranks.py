"""How "lower priority first" holds within each borrower's queue, with no comparing of priorities across queues.

In each leaf, the lowest priority whose victims could help to open a node has rank 0, and so do those below it. Each
higher one has the next rank. So every queue offers its least important work, and cost decides among those offers.
"""

import numpy as np

from gangline.engine.cluster.shapes import Shape
from gangline.engine.preemption.possible import PossibleVictims
from gangline.engine.tables.arrays import Floats, Ints, Mask
from gangline.engine.tables.view import View


def ranks_by_level(possible: PossibleVictims, later: View, shape: Shape, viable: Mask) -> Ints | None:
    """The rank of each level of the queue columns. None if no borrower offers two priorities."""
    entries, size = possible.entries, len(possible.entries.table.queues.levels) + 1
    levels, priorities = entries.columns.level.astype(np.int64), entries.columns.priority
    counts = ~possible.is_own & (entries.columns.is_working > 0)
    leaf_of, priority_of = np.zeros(size, np.int64), np.zeros(size)
    leaf_of[levels[counts]], priority_of[levels[counts]] = entries.leaf[counts], priorities[counts]
    offered = np.flatnonzero(leaf_of)
    if not len(offered) or np.bincount(leaf_of[offered]).max() == 1:
        return None
    lowest = np.full(entries.table.queues.size, np.inf)
    helps = counts & viable[entries.row] & _helps(possible, later, shape)
    np.minimum.at(lowest, entries.leaf[helps], priorities[helps])
    above = offered[priority_of[offered] > lowest[leaf_of[offered]]]
    above = above[np.lexsort((priority_of[above], leaf_of[above]))]
    ranks = np.zeros(size, np.int64)
    ranks[above] = np.arange(1, len(above) + 1) - np.searchsorted(leaf_of[above], leaf_of[above])
    return ranks


def _helps(possible: PossibleVictims, later: View, shape: Shape) -> Mask:
    """Whether each entry frees something that its node lacks, and enough could go with none above it in its leaf."""
    entries = possible.entries
    order = np.lexsort((entries.columns.priority, entries.leaf, entries.row))
    pairs = (entries.row * entries.table.queues.size + entries.leaf)[order]
    is_new_level = np.append(True, (np.diff(pairs) != 0) | (np.diff(entries.columns.priority[order]) != 0))
    levels = is_new_level.cumsum()
    end_of_level, end_of_pair = (np.searchsorted(each, each, "right") - 1 for each in (levels, pairs))
    is_useful, is_lacking, is_enough = (
        np.zeros(len(entries), bool),
        np.zeros(len(entries), bool),
        np.ones(len(entries), bool),
    )
    for resource, amount in shape.requests:
        if not ((lack := (amount - later.free(resource))[entries.row]) > 0).any():
            continue
        amounts: Floats = entries.requested(resource) * entries.is_outermost
        sums, higher = amounts[order].cumsum(), np.empty(len(entries))
        higher[order] = sums[end_of_pair] - sums[end_of_level]
        is_enough &= entries.by_node(amounts)[entries.row] - higher >= lack
        is_useful |= (lack > 0) & (amounts > 0)
        is_lacking |= lack > 0
    return is_enough & (is_useful | ~is_lacking)
