"""Finds nodes for a gang's minimum, or shows that there are none.

Like members are filled in batches, the hardest shape first, in the domains that `topology_search` picks, and nearly
always that is the end of it. If not, bounds may prove that nothing would work. Otherwise the search tries a few other
orders, and then backtracks: it fixes one more member on each distinct node in turn, and tries to finish with batches
from there. Given enough steps that finds a placement whenever one exists.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto

import numpy as np

from gangline.engine.cluster.request import PodSet
from gangline.engine.placement.bounds import Target, Unplaced, can_be_bounded, targets_for, viable_nodes
from gangline.engine.placement.fellows import Fellows
from gangline.engine.placement.fit import allowed_room, filter_results
from gangline.engine.placement.pod_sets import Hints, NodeChoices
from gangline.engine.placement.progress import Budget, Progress
from gangline.engine.placement.ranking import Placer
from gangline.engine.placement.topology_search import place_by_topology
from gangline.engine.tables.arrays import Ints, Mask, room_where
from gangline.model.gangs import Minimum
from gangline.model.resources import MAX_AMOUNT

_MANY_SETS = 256  # with fewer, other orders are tried even if a large gang's first try has spent the budget


class SearchResult(IntEnum):
    """How a search ended. Of two failures, the later one here is the less certain."""

    PLACED = auto()
    REFUSED = auto()  # and it would be again, whatever else is placed
    EXHAUSTED = auto()  # no set of victims is allowed now; but beside one more pod, another set may be needed
    BUDGET_SPENT = auto()


@dataclass(slots=True)
class _Fork:
    """A point that backtracking returns to, with the options that it has yet to try."""

    depth: int
    options: Iterator[tuple[PodSet, int]]


class Search:
    """One search for nodes. On success the members stay in the transaction; otherwise nothing is left of them."""

    def __init__(self, placer: Placer, pod_sets: Sequence[PodSet], minimum: Minimum, budget: Budget) -> None:
        self._placer, self._pod_sets, self._transaction = placer, pod_sets, placer.transaction
        self._progress = Progress(placer, pod_sets, minimum, budget)
        self._steps, self._left = self._progress.steps, self._progress.left

    def run(self, hints: Hints) -> SearchResult:
        """Places the minimum. Members keep the nodes that the hints give them, as long as the rest fit around them."""
        if hints:
            self._progress.sweep([pod_set for pod_set in self._pod_sets if pod_set in hints], hints)
            if self._steps and self._complete() is SearchResult.PLACED:
                return SearchResult.PLACED
            self._progress.undo(0)
        return self._complete()

    def choices(self) -> NodeChoices:
        return [(step.pod_set, step.rows) for step in self._steps]

    def _complete(self) -> SearchResult:
        if (
            self._progress.is_met
            or place_by_topology(self._progress, self._pod_sets)
            or self._finish(self._pod_sets, {})
        ):
            return SearchResult.PLACED
        shape = self._pod_sets[0].shape
        if len(self._pod_sets) == 1 and not shape.topology_keys and not shape.depends_on_pods:
            return SearchResult.REFUSED  # like members that only compete for their own nodes: the batch took all
        if not can_be_bounded(self._transaction.nodes, self._pod_sets):
            return SearchResult.BUDGET_SPENT
        viable = self._viable()
        if viable is None:
            return SearchResult.REFUSED
        if len(viable) > _MANY_SETS and self._progress.budget.steps <= 0:
            return SearchResult.BUDGET_SPENT
        if any(self._finish(order, within) for order, within in self._other_tries(viable)):
            return SearchResult.PLACED
        if len(viable) > 1 and any(self._layer_and_finish(pod_set, viable[pod_set]) for pod_set in list(viable)[:2]):
            return SearchResult.PLACED
        return self._backtrack(viable)

    def _other_tries(self, viable: dict[PodSet, Mask]) -> Iterator[tuple[Sequence[PodSet], dict[PodSet, Ints]]]:
        within = _as_room(viable)
        nodes = {pod_set: max(int(mask.sum()), 1) for pod_set, mask in viable.items()}
        yield self._pod_sets, within
        if len(viable) > 1:
            yield sorted(viable, key=lambda pod_set: nodes[pod_set]), within
            yield sorted(viable, key=lambda pod_set: self._left[pod_set]), within
            yield self._pod_sets[::-1], within
            # Spread thin, each shape leaves a part of every node to the others.
            yield (
                self._pod_sets,
                {each: room_where(mask, -(-self._left[each] // nodes[each])) for each, mask in viable.items()},
            )

    def _layer_and_finish(self, pod_set: PodSet, viable: Mask) -> bool:
        """Lays one shape evenly over its nodes, fills in the others, and leaves its remainder to the last."""
        depth, each = len(self._steps), self._left[pod_set] // max(int(viable.sum()), 1)
        if each:
            self._progress.sweep([pod_set], {pod_set: room_where(viable, each)})
            if self._finish([*(other for other in self._pod_sets if other is not pod_set), pod_set], {}):
                return True
        self._progress.undo(depth)
        return False

    def _backtrack(self, viable: dict[PodSet, Mask]) -> SearchResult:
        start = len(self._steps)
        forks = [_Fork(start, self._options(viable))]
        seen: set[frozenset[tuple[tuple[PodSet, int], int]]] = set()
        while forks and self._progress.budget.steps > 0:
            self._progress.undo(forks[-1].depth)
            option = next(forks[-1].options, None)
            if option is None:
                forks.pop()
                continue
            state = frozenset(
                Counter([option, *((step.pod_set, step.rows[0]) for step in self._steps[start:])]).items()
            )
            if state in seen:  # reached before, in another order
                continue
            seen.add(state)
            self._progress.place_one(*option)
            if (narrowed := self._viable()) is not None:
                if self._finish(self._pod_sets, _as_room(narrowed)):
                    return SearchResult.PLACED
                forks.append(_Fork(len(self._steps), self._options(narrowed)))
        self._progress.undo(start)
        return SearchResult.BUDGET_SPENT if forks else SearchResult.REFUSED

    def _options(self, viable: dict[PodSet, Mask]) -> Iterator[tuple[PodSet, int]]:
        """The next member and its node. Of nodes that no filter of this gang can tell apart, only the best is tried."""
        unplaced = self._unplaced()
        traits = self._traits(unplaced)
        for pod_set in self._sets_to_try(unplaced):
            self._progress.spend(1)
            results = filter_results(self._transaction, pod_set.shape, self._placer.kind)
            rows = self._placer.in_order(pod_set.shape, results, room_where(viable[pod_set]))
            while len(rows):
                yield pod_set, int(rows[0])
                rows = rows[(traits[:, rows] != traits[:, rows[:1]]).any(axis=0)]

    def _sets_to_try(self, unplaced: dict[PodSet, Unplaced]) -> list[PodSet]:
        # The largest set goes last, where one batch settles it.
        pod_sets = sorted(unplaced, key=self._left.__getitem__)
        fellows = Fellows(unplaced.values())
        if any(other is not each for each in unplaced.values() for x in each.results for other in fellows.easing(x)):
            return pod_sets
        needed = set[Unplaced]()
        for target in self._targets(unplaced):
            spare = sum(each.count for each in target.among) - target.count
            needed.update(each for each in target.among if each.count > spare)
        for pod_set in pod_sets:
            if unplaced[pod_set] in needed:
                return [pod_set]  # one of its members is in every placement, so it may as well be the next
        return [pod_set for pod_set in pod_sets if self._progress.wanted(pod_set)]

    def _traits(self, unplaced: dict[PodSet, Unplaced]) -> Ints:
        """A column for each node, holding all that the rest of the search could come to depend on."""
        nodes, asked = self._transaction.nodes, Counter[str]()
        traits = []
        for members in unplaced.values():
            asked.update({resource: amount * members.count for resource, amount in members.shape.requests})
            traits.append(members.allowed)
            for result in members.results:
                traits.append(np.minimum(result.room, members.count))
                traits += [] if result.traits is None else [result.traits]
            for key in members.shape.topology_keys.union(*(result.guarded_keys for result in members.results)):
                codes = nodes.label(key).codes
                traits.append(np.minimum(codes, 1) if nodes.is_per_node(key) else codes)
        for view in (self._transaction.now, self._transaction.later):
            traits += [np.minimum(view.free(name), min(total, MAX_AMOUNT)) for name, total in asked.items()]
        return np.array(traits)

    def _finish(self, order: Sequence[PodSet], within: dict[PodSet, Ints]) -> bool:
        depth = len(self._steps)
        self._progress.sweep(order, within)
        if self._progress.is_met:
            return True
        self._progress.undo(depth)
        return False

    def _viable(self) -> dict[PodSet, Mask] | None:
        unplaced = self._unplaced()
        self._progress.spend(2 * len(unplaced))
        view = self._transaction.view_for(self._placer.kind)
        viable = viable_nodes(view, list(unplaced.values()), self._targets(unplaced))
        return None if viable is None else {pod_set: viable[members] for pod_set, members in unplaced.items()}

    def _unplaced(self) -> dict[PodSet, Unplaced]:
        transaction, kind = self._transaction, self._placer.kind
        return {
            each: Unplaced(
                each.shape,
                left,
                allowed_room(self._transaction.nodes, each.shape),
                filter_results(transaction, each.shape, kind),
            )
            for each, left in self._left.items()
            if left
        }

    def _targets(self, unplaced: dict[PodSet, Unplaced]) -> list[Target]:
        return targets_for(unplaced, self._progress.missing, self._progress.missing_by_role.items())


def _as_room(viable: dict[PodSet, Mask]) -> dict[PodSet, Ints]:
    return {pod_set: room_where(mask) for pod_set, mask in viable.items()}
