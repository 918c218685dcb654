"""The least that making room on each node could cost, by vector operations, so that few nodes are really priced.

It counts resources alone, and takes the policy at its most lenient. A bound only orders the nodes, and rules none out.
"""

import math
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gangline.engine.cluster.shapes import Shape
from gangline.engine.context.context import requests_by_row
from gangline.engine.context.victim import Disruption, Victim
from gangline.engine.preemption.candidates import Candidates
from gangline.engine.preemption.victim_set import Cost, VictimSet
from gangline.engine.quota.tree import QuotaNode
from gangline.engine.tables.arrays import Floats, Ints, Mask
from gangline.engine.tables.view import View

_UNLISTED = -1
_HOPELESS = 10**12  # dearer than any number of disruptions


class NodeCost(NamedTuple):
    """What making room on one node costs, or costs at the least. Equal ones go by name."""

    cost: Cost
    name_rank: int
    row: int


class _Columns(NamedTuple):
    """A value for each entry, which is one victim on one of its nodes. The fields of `Disruption` come last."""

    leaf: Floats
    gang_priority: Floats
    is_running: Floats
    priority: Floats
    is_whole_gang: Floats
    work_lost: Floats
    pods: Floats
    time_lost: Floats


class CostBounds:
    """The unprotected victims as columns. A node's entries are adjacent, those that lose least first."""

    def __init__(self, later: View, candidates: Candidates) -> None:
        self._view, self._candidates, self._changed_rows = later, candidates, candidates.changed_rows.reader()
        self._starts = np.zeros(later.nodes.size, np.int64)
        self._counts = np.full(later.nodes.size, _UNLISTED)
        # Another scheduler's nominee has no leaf, and is never ruled out here.
        self._leaves: dict[QuotaNode | None, int] = {None: 0}
        self._columns = _Columns._make(np.zeros(0) for _ in _Columns._fields)
        self._requests: list[dict[str, int]] = []  # on the entry's node
        self._victims: list[Victim] = []
        self._requested: dict[str, Floats] = {}
        self._is_charged: dict[str, Mask] = {}

    def in_order(self, victims: VictimSet, shape: Shape, nodes: Mask) -> Iterator[NodeCost]:
        """For each of these nodes, a cost that no set of victims undercuts. The lowest come first."""
        rows, request = np.flatnonzero(nodes), victims.request
        self._list(rows)
        counts = self._counts[rows]
        on_node = np.repeat(np.arange(len(rows)), counts)
        entries = np.arange(len(on_node)) + (self._starts[rows] - (counts.cumsum() - counts))[on_node]
        possible = self._possible(victims, entries)
        on_node, entries = on_node[possible], entries[possible]
        columns = _Columns._make(column[entries] for column in self._columns)
        lacks = ((resource, amount - self._view.free(resource)[rows]) for resource, amount in shape.requests)
        needs = [(lack, self._requests_for(resource)[entries]) for resource, lack in lacks if (lack > 0).any()]
        left = _Shortlist(len(rows), on_node, needs)
        is_own = columns.leaf == self._leaves.get(request.leaf, -1)
        is_hopeless = ~left.suffice(left.entries)
        spares_a_borrower = left.narrow(columns.is_running * is_own * request.is_within_quota) > 0
        priority, is_whole = left.narrow(columns.priority), left.narrow(columns.is_whole_gang) > 0
        fewest = left.fewest()
        sums = [left.total(each * fewest) for each in (columns.work_lost, columns.pods, columns.time_lost)]
        names = self._view.nodes.name_ranks()[rows]
        return _sorted([is_hopeless, spares_a_borrower, priority, is_whole, *sums, names], rows)

    def _possible(self, victims: VictimSet, entries: Ints) -> Mask:
        """Which entries the policy's sources leave."""
        sources, request = victims.policy.sources(), victims.request
        if sources is None:
            return np.ones(len(entries), bool)
        leaves, priorities = self._columns.leaf[entries].astype(np.int64), self._columns.gang_priority[entries]

        def among(queues: Iterable[QuotaNode]) -> Mask:
            chosen = np.zeros(len(self._leaves), bool)
            chosen[[0, *(self._leaves.get(queue, 0) for queue in queues)]] = True
            return chosen[leaves]

        possible = among(sources.of_governed)
        is_ungoverned = ~possible
        for resource in sources.governed:
            if is_ungoverned.any():
                is_ungoverned &= ~self._charged_for(resource)[entries]
        if is_ungoverned.any():
            possible |= is_ungoverned & among(sources.queues())
        is_lower: Mask = (leaves != self._leaves.get(request.leaf, -1)) | (priorities < request.gang.priority)
        return possible & is_lower

    def _list(self, rows: Ints) -> None:
        """Appends the entries of those of these nodes that have none yet, or have changed."""
        self._candidates.catch_up()
        self._counts[list(self._changed_rows.take())] = _UNLISTED
        by_row, values = cache(lambda victim: requests_by_row(victim.assignments)), []
        for row in rows[self._counts[rows] == _UNLISTED].tolist():
            present = sorted([victim for victim in self._candidates.at(row) if not victim.protected_by], key=_loss)
            self._starts[row], self._counts[row] = len(self._requests), len(present)
            self._victims += present
            for victim in present:
                pods, leaf = victim.assignments, self._leaves.setdefault(victim.leaf, len(self._leaves))
                self._requests.append(pods[0].shape.amounts if len(pods) == 1 else by_row(victim)[row])
                values.append((leaf, victim.gang.priority if victim.gang else 0, victim.is_running, *victim.disruption))
        if values:
            self._columns = _Columns._make(map(np.append, self._columns, np.array(values).T))

    def _requests_for(self, resource: str) -> Floats:
        known = self._requested.get(resource, np.zeros(0))
        if new := self._requests[len(known) :]:
            known = self._requested[resource] = np.append(known, [requests.get(resource, 0) for requests in new])
        return known

    def _charged_for(self, resource: str) -> Mask:
        known = self._is_charged.get(resource, np.zeros(0, bool))
        if new := self._victims[len(known) :]:
            known = self._is_charged[resource] = np.append(known, [resource in dict(victim.charge) for victim in new])
        return known


class _Shortlist:
    """The entries that could still be in their node's cheapest set, as the fields of the cost are settled in turn."""

    def __init__(self, size: int, on_node: Ints, needs: list[tuple[Ints, Floats]]) -> None:
        """`on_node` has each entry's node. A need is what each node lacks of one resource, and what each entry has."""
        self._size, self._on_node, self._needs = size, on_node, needs
        self.entries = np.ones(len(on_node), bool)

    def suffice(self, chosen: Mask) -> Mask:
        """For each node, whether these entries free enough."""
        enough = np.ones(self._size, bool)
        for lack, amounts in self._needs:
            enough &= self.total(amounts * chosen) >= lack
        return enough

    def narrow(self, values: Floats) -> Floats:
        """For each node, the lowest value that its highest victim can have. Entries above that drop out."""
        is_level = not len(values) or values.min() == values.max()
        steps = np.append(-math.inf, values[:1] if is_level else np.unique(values))
        low = (~self.suffice(np.zeros_like(self.entries))).astype(np.int64)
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

    def total(self, values: Floats | Mask) -> Floats:
        return np.bincount(self._on_node, values, self._size).astype(float)


def _loss(victim: Victim) -> tuple[float, int, float]:
    its = victim.disruption
    return its.work_lost, its.pods, its.time_lost


def _sorted(keys: list[NDArray[Any]], rows: Ints) -> Iterator[NodeCost]:
    for index in np.lexsort(keys[::-1]):
        is_hopeless, spares_a_borrower, *disruption, name = (key.item(index) for key in keys)
        yield NodeCost(
            Cost(_HOPELESS * is_hopeless, spares_a_borrower, Disruption(*disruption)), name, rows.item(index)
        )
