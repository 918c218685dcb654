"""The least that opening each node could cost, by vector operations, so that only the promising are really priced.

It counts resources alone, and takes the law at its most lenient. A floor only orders the nodes, and rules none out.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gangline.engine.cluster.shapes import Shape
from gangline.engine.context.context import requests_by_row
from gangline.engine.preemption.candidates import Harm, Victim, Victims
from gangline.engine.preemption.victim_set import Price, Toll
from gangline.engine.quota.tree import QuotaNode
from gangline.engine.tables.arrays import Floats, Ints, Mask

Quote = tuple[Price, int, int]  # a node's price, its name's rank, and its row
_UNCOUNTED = -1
_HOPELESS = 10**12  # dearer than any number of disruptions


class _Facts(NamedTuple):
    """The columns, for so many entries. An entry is one victim on one of its nodes. `Harm`'s fields come last."""

    leaf: Floats
    gang_priority: Floats
    evicts: Floats
    priority: Floats
    is_whole: Floats
    work_lost: Floats
    pods: Floats
    time_lost: Floats


class Census:
    """The unprotected victims as columns. A node's entries are adjacent, those that lose least first."""

    def __init__(self, victims: Victims) -> None:
        self._victims, self._view = victims, victims.draft.cluster.later
        self._starts = np.zeros(self._view.nodes.size, np.int64)
        self._counts = np.full(self._view.nodes.size, _UNCOUNTED)
        self._leaves: dict[QuotaNode | None, int] = {
            None: 0
        }  # another scheduler's nominee has none, and is always asked
        self._facts = _Facts._make(np.zeros(0) for _ in _Facts._fields)
        self._requests: list[Mapping[str, int]] = []  # on the entry's node
        self._amounts: dict[str, Floats] = {}

    def floors(self, toll: Toll, shape: Shape, nodes: Mask) -> Iterator[Quote]:
        """For each of these nodes, a price that no set of victims undercuts. The lowest come first."""
        rows = np.flatnonzero(nodes)
        self._count(rows)
        counts = self._counts[rows]
        homes = np.repeat(np.arange(len(rows)), counts)
        entries = np.arange(len(homes)) + (self._starts[rows] - (counts.cumsum() - counts))[homes]
        askable = self._askable(toll, entries)
        homes, entries = homes[askable], entries[askable]
        facts = _Facts._make(column[entries] for column in self._facts)
        lacks = ((resource, amount - self._view.free(resource)[rows]) for resource, amount in shape.requests)
        field = _Field(len(rows), homes, [(lack, self._of(r)[entries]) for r, lack in lacks if (lack > 0).any()])
        is_own = facts.leaf == self._leaves.get(toll.claim.leaf, -1)
        is_hopeless = ~field.suffices(field.left)
        preempts = field.narrow(facts.evicts * is_own * toll.claim.is_within_quota) > 0
        priority, is_whole = field.narrow(facts.priority), field.narrow(facts.is_whole) > 0
        fewest = field.fewest()
        sums = [field.total(each * fewest) for each in (facts.work_lost, facts.pods, facts.time_lost)]
        ranks = self._view.nodes.name_ranks()[rows]
        return _in_order([is_hopeless, preempts, priority, is_whole, *sums, ranks], rows)

    def _askable(self, toll: Toll, entries: Ints) -> Mask:
        """By the books alone: what is governed comes only from lenders, and the rest from any giver."""
        claim = toll.claim
        if toll.takes_overruns:
            return np.ones(len(entries), bool)
        leaves, priorities = self._facts.leaf[entries].astype(np.int64), self._facts.gang_priority[entries]

        def among(accounts: Iterable[QuotaNode]) -> Mask:
            chosen = np.zeros(len(self._leaves), bool)
            chosen[[0, *(self._leaves.get(account, 0) for account in accounts)]] = True
            return chosen[leaves]

        askable = among(claim.lenders)
        is_ungoverned = ~askable
        for resource in claim.only_from_borrowers:
            is_ungoverned &= self._of(resource)[entries] == 0
        if is_ungoverned.any():
            askable |= is_ungoverned & among(claim.givers())
        is_lower: Mask = (leaves != self._leaves.get(claim.leaf, -1)) | (priorities < claim.gang.priority)
        return askable & is_lower

    def _count(self, rows: Ints) -> None:
        self._counts[self._victims.take_changed_rows()] = _UNCOUNTED
        by_row, facts = cache(lambda victim: requests_by_row(victim.seats)), []
        for row in rows[self._counts[rows] == _UNCOUNTED].tolist():
            present = sorted([victim for victim in self._victims.at(row) if not victim.protected_by], key=_loss)
            self._starts[row], self._counts[row] = len(self._requests), len(present)
            for victim in present:
                seats, leaf = victim.seats, self._leaves.setdefault(victim.leaf, len(self._leaves))
                self._requests.append(seats[0].shape.amounts if len(seats) == 1 else by_row(victim)[row])
                facts.append((leaf, victim.gang.priority if victim.gang else 0, victim.evicts, *victim.harm))
        if facts:
            self._facts = _Facts._make(map(np.append, self._facts, np.array(facts).T))

    def _of(self, resource: str) -> Floats:
        known = self._amounts.get(resource, np.zeros(0))
        if new := self._requests[len(known) :]:
            known = self._amounts[resource] = np.append(known, [requests.get(resource, 0) for requests in new])
        return known


class _Field:
    """The entries that are left in the running for each node's cheapest set."""

    def __init__(self, size: int, homes: Ints, spec: list[tuple[Ints, Floats]]) -> None:
        """`homes` has each entry's node. A need is what each node lacks of one resource, and what each entry has."""
        self._size, self._homes, self._needs = size, homes, spec
        self.left = np.ones(len(homes), bool)

    def suffices(self, chosen: Mask) -> Mask:
        enough = np.ones(self._size, bool)
        for lack, amounts in self._needs:
            enough &= self.total(amounts * chosen) >= lack
        return enough

    def narrow(self, grades: Floats) -> Floats:
        """For each node, the lowest grade that its highest victim can have. Those above it drop out."""
        is_level = not len(grades) or grades.min() == grades.max()
        steps = np.append(-math.inf, grades[:1] if is_level else np.unique(grades))
        low = (~self.suffices(np.zeros_like(self.left))).astype(np.int64)
        high = low * (len(steps) - 1)
        while (low < high).any():
            middle = (low + high) // 2
            enough = self.suffices(self.left & (grades <= steps[middle][self._homes]))
            low, high = np.where(enough, low, middle + 1), np.where(enough, middle, high)
        self.left &= grades <= steps[high][self._homes]
        return steps[high]

    def fewest(self) -> Mask:
        """Those that a node cannot do without, and the first so many of the others as must go at the least."""
        needed = np.zeros_like(self.left)
        for lack, amounts in self._needs:
            needed |= self.left & (amounts > (self.total(amounts * self.left) - lack)[self._homes])
        others, more = self.left & ~needed, np.zeros(self._size)
        for lack, amounts in self._needs:
            largest = np.ones(self._size)
            np.maximum.at(largest, self._homes, amounts * others)
            more = np.maximum(more, (lack - self.total(amounts * needed)) / largest)
        counts = self.total(others)
        place = others.cumsum() - 1 - (counts.cumsum() - counts)[self._homes]
        needed |= others & (place < more[self._homes])
        return needed

    def total(self, values: Floats | Mask) -> Floats:
        return np.bincount(self._homes, values, self._size).astype(float)


def _loss(victim: Victim) -> tuple[float, ...]:
    return victim.harm[2:]


def _in_order(keys: list[NDArray[Any]], rows: Ints) -> Iterator[Quote]:
    for index in np.lexsort(keys[::-1]):
        is_hopeless, preempts, *harm, rank = (key.item(index) for key in keys)
        yield (_HOPELESS * is_hopeless, preempts, Harm(*harm)), rank, rows.item(index)
