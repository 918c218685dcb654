"""The least that making room on each node could cost, by vector operations, so that few nodes are really priced.

It counts resources alone, and takes the policy at its most lenient. A bound only orders the nodes, and rules none out.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gangline.engine.cluster.shapes import Shape
from gangline.engine.context.victim import Victim
from gangline.engine.preemption.possible import PossibleVictims
from gangline.engine.preemption.victim_set import Cost, VictimSet
from gangline.engine.tables.arrays import Floats, Ints, Mask
from gangline.engine.tables.capacity import schedulable
from gangline.model.reasons import OverLimit

_HOPELESS = 10**12  # dearer than any number of disruptions
_FEW, _SEVERAL = 16, 3


class NodeCost(NamedTuple):
    """What making room on one node costs, or costs at the least. Equal ones go by name."""

    cost: Cost
    name_rank: int
    row: int


class CostBounds:
    """The fields of `Cost` as columns, for one gang's possible victims."""

    def __init__(self, victims: VictimSet, possible: PossibleVictims) -> None:
        self._victims, self._view, self.entries = victims, victims.context.cluster.later, possible.entries
        self._possible, columns, ranks = possible, self.entries.columns, victims.ranks
        is_working = columns.is_working > 0
        # The fields that are compared before the GPU-seconds.
        self.tiers: list[Floats] = [
            possible.breaks_a_budget * 1.0,
            columns.is_working,
            columns.is_to_be_spared,
            np.where(possible.is_own & is_working, columns.priority, -math.inf),
            np.zeros(len(self.entries))
            if ranks is None
            else ranks[columns.level.astype(np.int64)] * columns.is_working,
            columns.is_whole_gang,
        ]
        self.work: Floats = self.entries.work_lost + columns.lost_already

    @cached_property
    def deepest_by_node(self) -> Ints:
        """The greatest `depth` of each node's victims, or -1. One that needs no reclaiming counts as the gang's own."""
        possible, deepest = self._possible, np.full(self._view.nodes.size, -1)
        own = len(self._victims.request.leaf.path)
        np.maximum.at(deepest, self.entries.row, np.where(possible.is_reclaimed, possible.depth, own))
        return deepest

    def rows_to_lower(self, excess: OverLimit, only_the_cheapest: bool) -> list[int]:
        """Where the victims are that would bring the gang under a cap: all, or several times as many as it needs."""
        entries = self.entries
        amounts = entries.charged(excess.resource) * self._possible.counts_toward(excess)
        chosen = np.flatnonzero(amounts)
        if only_the_cheapest and len(chosen) > _FEW:
            names = self._view.nodes.name_ranks()[entries.row]
            chosen = chosen[np.lexsort([each[chosen] for each in (amounts, names, self.work, *self.tiers[::-1])])]
            shares = (amounts / entries.columns.spread_over)[chosen].cumsum()
            chosen = chosen[: _FEW + np.searchsorted(shares, _SEVERAL * (excess.excess))]
        rows: list[int] = np.unique(entries.row[chosen]).tolist()
        return rows

    def cheapest_toward(self, excess: OverLimit) -> Iterator[Victim]:
        """The victims that count toward a reserve, by what each loses for as much of the excess as it makes up."""
        entries, by_loss = self.entries, self._victims.goes_by_loss
        amounts = entries.charged(excess.resource) * self._possible.counts_toward(excess)
        chosen = np.flatnonzero(amounts * schedulable(self._view.nodes)[entries.row])  # no other room makes it good
        work = entries.work_lost * self._possible.loss_is_limited if by_loss else self.work
        prices = work[chosen] / np.minimum(amounts[chosen], excess.excess)
        keys = [prices, *(each[chosen] for each in self.tiers[: 1 if by_loss else None][::-1])]
        order = np.lexsort(keys)
        ends = np.flatnonzero(np.any([key[order][1:] != key[order][:-1] for key in keys], axis=0)) + 1
        for tied in pairwise([0, *ends.tolist(), len(order)]):
            found = {entries.table.victims[index] for index in entries.index[chosen[order[slice(*tied)]]].tolist()}
            yield from sorted(found, key=self._victims.sort_key)

    def in_order(self, shape: Shape, nodes: Mask) -> Iterator[NodeCost]:
        """For each of these nodes, a cost that no set of victims undercuts. The lowest come first."""
        entries, rows, by_loss = self.entries, np.flatnonzero(nodes), self._victims.goes_by_loss
        work, chosen = entries.work_lost if by_loss else self.work, np.flatnonzero(nodes[entries.row])
        sums = [each[chosen] for each in (work, entries.columns.pods, entries.time_lost)]
        order = np.lexsort((*sums[::-1], entries.row[chosen]))
        chosen, sums = chosen[order], [each[order] for each in sums]
        lacks = ((resource, amount - self._view.free(resource)[rows]) for resource, amount in shape.requests)
        needs = [(lack, entries.requested(resource)[chosen]) for resource, lack in lacks if (lack > 0).any()]
        left = _Shortlist(len(rows), (nodes.cumsum() - 1)[entries.row[chosen]], needs)
        is_hopeless = ~left.suffice(left.entries)
        tiers = [
            np.maximum(left.narrow(values[chosen]), least) if not by_loss or not number else np.full(len(rows), least)
            for number, (values, least) in enumerate(zip(self.tiers, Cost(), strict=False))
        ]
        tiers[0] += _HOPELESS * is_hopeless
        fewest = left.fewest()
        totals = [left.total(each * fewest) for each in sums]
        if not by_loss:
            totals[0] += self._victims.policy.gpus * left.least(entries.columns.grace[chosen])
        return _sorted([*tiers, *totals, self._view.nodes.name_ranks()[rows]], rows)


class _Shortlist:
    """The entries that could still be in their node's cheapest set, as the fields of the cost are settled in turn."""

    def __init__(self, size: int, on_node: Ints, needs: list[tuple[Ints, Floats]]) -> None:
        """`on_node` has each entry's node. A need is what each node lacks of one resource, and what each entry has."""
        self._size, self._on_node, self._needs = size, on_node, needs
        self.entries = np.ones(len(on_node), bool)
        self._lacks_any = ~self.suffice(~self.entries)

    def suffice(self, chosen: Mask) -> Mask:
        """For each node, whether these entries free enough."""
        enough = np.ones(self._size, bool)
        for lack, amounts in self._needs:
            enough &= self.total(amounts * chosen) >= lack
        return enough

    def narrow(self, values: Floats) -> Floats:
        """For each node, the lowest value that its highest victim can have. Entries above that drop out."""
        if not len(values) or values.min() == values.max():
            return np.where(self._lacks_any, values[0] if len(values) else -math.inf, -math.inf)
        steps = np.append(-math.inf, np.unique(values))
        low = self._lacks_any.astype(np.int64)
        high = low * (len(steps) - 1)
        while (low < high).any():
            middle = (low + high) // 2
            enough = self.suffice(self.entries & (values <= steps[middle][self._on_node]))
            low, high = np.where(enough, low, middle + 1), np.where(enough, middle, high)
        self.entries &= values <= steps[high][self._on_node]
        return steps[high]

    def fewest(self) -> Mask:
        """The entries that a node cannot do without, and the first so many of the others as must go at the least."""
        needed = np.zeros_like(self.entries)
        for lack, amounts in self._needs:
            needed |= self.entries & (amounts > (self.total(amounts * self.entries) - lack)[self._on_node])
        others, more = self.entries & ~needed, np.zeros(self._size)
        for lack, amounts in self._needs:
            largest = np.ones(self._size)
            np.maximum.at(largest, self._on_node, amounts * others)
            more = np.maximum(more, (lack - self.total(amounts * needed)) / largest)
        counts = self.total(others)
        position = others.cumsum() - 1 - (counts.cumsum() - counts)[self._on_node]
        needed |= others & (position < more[self._on_node])
        return needed

    def least(self, values: Floats) -> Floats:
        """For each node, the lowest of its entries' values. It is 0 where none need go."""
        lowest = np.full(self._size, math.inf)
        np.minimum.at(lowest, self._on_node[self.entries], values[self.entries])
        return np.where(self._lacks_any & (lowest < math.inf), lowest, 0)

    def total(self, values: Floats | Mask) -> Floats:
        return np.bincount(self._on_node, values, self._size).astype(float, copy=False)


def _sorted(keys: list[NDArray[Any]], rows: Ints) -> Iterator[NodeCost]:
    varying = [key for key in keys[:-1] if len(key) and key.min() != key.max()]
    for index in np.lexsort([keys[-1], *varying[::-1]]):
        *cost, name = (key.item(index) for key in keys)
        yield NodeCost(Cost(*cost), name, rows.item(index))
