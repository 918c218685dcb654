"""Nodes for a batch of like pods: exactly those that placing them one by one, each on the best node, would give.

Two facts make that possible without asking the filters again for each pod.

While a pod changes only its own node, each node has a fixed series of costs for its first, second and further
pod. Always taking the cheapest next step visits the steps in the order of each series' running maximum, so one
sort gives the whole batch.

Where a pod moves a whole domain (spread, anti-affinity across a zone), nodes that agree on all such domains form
a *cell*. Inside a cell the order is still fixed, so each pod has only to choose among the cells.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gangline.engine.cluster.shapes import Shape
from gangline.engine.cluster.transaction import AssignmentKind, Transaction
from gangline.engine.placement.fit import (
    allowed_room,
    domain_scores,
    filter_results,
    node_points,
    open_nodes,
    points_on_nodes,
    room_under,
)
from gangline.engine.plugins import packing
from gangline.engine.plugins.interface import DomainResult, DomainScore, FilterResult
from gangline.engine.tables.arrays import Ints

_WORST = np.iinfo(np.int64).max


@dataclass(slots=True)
class Placer:
    """Puts pods into a transaction, all as binds or all as nominations, with one bias on the packing cost."""

    transaction: Transaction
    kind: AssignmentKind
    bias: Ints

    def fill(self, shape: Shape, count: int, within: Ints | None = None) -> list[int]:
        """Adds up to `count` pods, at most `within[row]` on each node, and returns their rows in order."""
        if count == 1 and self.transaction.settings.batching:
            return self._place_one(shape, within)
        placed: list[int] = []
        while len(placed) < count:
            results = filter_results(self.transaction, shape, self.kind)
            singly = not self.transaction.settings.batching or any(result.first_pod_only for result in results)
            batch = 1 if singly else count - len(placed)
            rows = _Ranking(self, shape, results, within, batch).best()
            if rows:
                self.transaction.add(shape, Counter(rows), self.kind)
            placed += rows
            if len(rows) < batch:
                break
            if within is not None and len(placed) < count:
                within = within - np.bincount(rows, minlength=len(within))
        return placed

    def in_order(self, shape: Shape, results: list[FilterResult], within: Ints) -> Ints:
        """Every node that takes one more pod, best first."""
        return _Ranking(self, shape, results, within, 1).everything()

    def _place_one(self, shape: Shape, within: Ints | None) -> list[int]:
        """As `fill`, with no ranking. Pods that are like no other share no work, so each must take little."""
        transaction = self.transaction
        among = open_nodes(transaction, shape, self.kind)
        if within is not None:
            among &= within > 0
        if not np.count_nonzero(among):
            return []
        if (points := points_on_nodes(transaction, shape)) is not None:
            among &= points == points[among].max()
        row = packing.cheapest(transaction.later, shape.packed, among, self.bias)
        transaction.add(shape, {row: 1}, self.kind)
        return [row]


class _Ranking:
    """The nodes that take a batch of one shape, with their costs and points."""

    def __init__(
        self, placer: Placer, shape: Shape, results: list[FilterResult], within: Ints | None, count: int
    ) -> None:
        transaction = placer.transaction
        self._view, self._shape, self._bias, self._count = transaction.later, shape, placer.bias, count
        # What the batch's own pods will move is followed cell by cell; all else is folded into room and points.
        self._moving = [result for result in results if isinstance(result, DomainResult)] if count > 1 else []
        self._scores: list[DomainScore] = []
        fixed = [result for result in results if count == 1 or not isinstance(result, DomainResult)]
        self._room = room_under(fixed, allowed_room(transaction.nodes, shape))
        if within is not None:
            self._room = np.minimum(self._room, within)
        self._rows = (self._room > 0).nonzero()[0]
        if not len(self._rows):
            return
        self._cost = packing.cost(self._view, shape.packed) + self._bias
        self._points = node_points(transaction.nodes, shape)
        for score in domain_scores(transaction, shape):
            if score.own and count > 1:
                self._scores.append(score)
            else:
                points = score.points * score.counts[score.domains]
                self._points = points if self._points is None else self._points + points

    def best(self) -> list[int]:
        if not len(self._rows):
            return []
        if self._moving or self._scores:
            return list(self._by_cells())
        return self._steps_among(self._rows)[0]

    def everything(self) -> Ints:
        return self._rows[self._order(self._rows, self._cost[self._rows])] if len(self._rows) else self._rows

    def _steps_among(self, rows: Ints) -> tuple[list[int], list[int]]:
        """The batch's steps among these nodes, in order: each one's row, and its cost."""
        rows = _best_few(rows, self._points, self._cost, self._count)
        depth = min(self._count, int(self._room[rows].max())) if self._count > 1 else 1
        if depth == 1:
            costs = peaks = self._cost[rows]
        else:
            grid, earlier = rows[:, None], np.arange(depth)
            series = packing.cost_after(self._view, self._shape.packed, grid, earlier) + self._bias[grid]
            fits = earlier < self._room[grid]
            costs, peaks = series[fits], np.maximum.accumulate(series, axis=1)[fits]
            rows = np.broadcast_to(grid, fits.shape)[fits]
        order = self._order(rows, peaks)[: self._count]
        return rows[order].tolist(), costs[order].tolist()

    def _order(self, rows: Ints, costs: Ints) -> Ints:
        return costs.argsort(kind="stable") if self._points is None else np.lexsort((costs, -self._points[rows]))

    def _by_cells(self) -> Iterator[int]:
        rows, starts = self._sort_into_cells()
        heads = rows[starts[:-1]]  # the next node of each cell
        costs = self._cost[heads]
        points = np.zeros(len(heads), np.int64) if self._points is None else self._points[heads]
        has_room = np.ones(len(heads), bool)
        results = [(result, result.domains[heads]) for result in self._moving]
        scores = [(score, score.domains[heads]) for score in self._scores]
        tallies = [(tally.counts, tally.domains[heads]) for tally in self._tallies()]
        steps: dict[int, Iterator[tuple[int, int]]] = {}
        for _ in range(self._count):
            candidates = has_room
            for result, domains in results:
                candidates = candidates & result.open()[domains]
            if scores or self._points is not None:
                total = points + sum(score.points * score.counts[domains] for score, domains in scores)
                candidates = candidates & (total == np.where(candidates, total, -_WORST).max())
            cell = int(np.where(candidates, costs, _WORST).argmin())
            if not candidates[cell]:
                return
            yield int(heads[cell])
            for counts, domains in tallies:
                counts[domains[cell]] += domains[cell] > 0
            if cell not in steps:
                steps[cell] = zip(*self._steps_among(rows[starts[cell] : starts[cell + 1]]), strict=True)
                next(steps[cell])
            step = next(steps[cell], None)
            if step is None:
                has_room[cell] = False
            else:
                heads[cell], costs[cell] = step
                points[cell] = 0 if self._points is None else self._points[step[0]]

    def _tallies(self) -> list[DomainResult | DomainScore]:
        return [*self._moving, *self._scores]

    def _sort_into_cells(self) -> tuple[Ints, Ints]:
        """The usable rows by cell, best first within each, and the positions at which the cells start and end."""
        rows = self.everything()
        domains = np.array([tally.domains[rows] for tally in self._tallies()])
        order = np.lexsort(domains)
        changes = np.flatnonzero((np.diff(domains[:, order]) != 0).any(axis=0)) + 1
        return rows[order], np.concatenate([[0], changes, [len(rows)]])


def _best_few(rows: Ints, points: Ints | None, cost: Ints, count: int) -> Ints:
    """The `count` best of these nodes, in no order. A batch of that size can reach no other."""
    if len(rows) <= count:
        return rows
    if points is not None:
        theirs = points[rows]
        edge = theirs.max() if count == 1 else np.partition(theirs, -count)[-count]
        better = rows[theirs > edge]
        return np.concatenate([better, _best_few(rows[theirs == edge], None, cost, count - len(better))])
    if count == 1:
        best = cost[rows].argmin()
        return rows[best : best + 1]
    return rows[np.argpartition(cost[rows], count - 1)[:count]]
