"""Finds nodes for a gang's minimum, or shows that there are none.

Like members are filled in batches, the hardest shape first, in the domains that `siting` picks, and nearly always
that is the end of it. If not, bounds may prove that nothing would work. Otherwise the search tries a few other
orders, and then backtracks: it fixes one more member on each distinct node in turn, and tries to finish with batches
from there. Given enough steps that finds a placement whenever one exists.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from gangline.engine.cluster.transaction import Stage
from gangline.engine.placement.bounds import Target, Want, targets_for, viable_nodes
from gangline.engine.placement.fit import allowed_room, limits_on
from gangline.engine.placement.pod_sets import Group, Spots
from gangline.engine.placement.progress import Budget, Progress
from gangline.engine.placement.ranking import Placer
from gangline.engine.placement.topology_search import site
from gangline.engine.tables.arrays import Ints, Mask, room_where
from gangline.model.gangs import Minimum
from gangline.model.resources import MAX_AMOUNT


class Outcome(Enum):
    PLACED = auto()
    REFUSED = auto()
    BUDGET_SPENT = auto()


@dataclass(slots=True)
class _Fork:
    depth: int
    options: Iterator[tuple[Group, int]]


class Search:
    """On success the members stay in the transaction and `spots` says where; otherwise nothing is left of them."""

    def __init__(self, placer: Placer, groups: Sequence[Group], minimum: Minimum, budget: Budget) -> None:
        self._placer, self._groups, self._ledger = placer, groups, placer.transaction.ledger
        self._progress = Progress(placer, groups, minimum, budget)
        self._moves, self._left = self._progress.moves, self._progress.left

    def run(self, hints: dict[Group, Ints]) -> Outcome:
        """Members keep the nodes that they were nominated to, as long as the rest fit around them."""
        if hints:
            self._progress.sweep([group for group in self._groups if group in hints], hints)
            if self._moves and self._complete() is Outcome.PLACED:
                return Outcome.PLACED
            self._progress.undo(0)
        return self._complete()

    def spots(self) -> Spots:
        return [(move.group, move.rows) for move in self._moves]

    def _complete(self) -> Outcome:
        if self._progress.is_met or site(self._progress, self._groups) or self._finish(self._groups, {}):
            return Outcome.PLACED
        if len(self._groups) == 1 and not self._groups[0].shape.topology_keys:
            return Outcome.REFUSED  # like members that only compete for their own nodes: the batch took all there is
        viable = self._viable()
        if viable is None:
            return Outcome.REFUSED
        if any(self._finish(order, within) for order, within in self._other_tries(viable)):
            return Outcome.PLACED
        if len(viable) > 1 and any(self._layer_and_finish(group, viable[group]) for group in list(viable)[:2]):
            return Outcome.PLACED
        return self._backtrack(viable)

    def _other_tries(self, viable: dict[Group, Mask]) -> Iterator[tuple[Sequence[Group], dict[Group, Ints]]]:
        within = _as_room(viable)
        nodes = {group: max(int(mask.sum()), 1) for group, mask in viable.items()}
        yield self._groups, within
        if len(viable) > 1:
            yield sorted(viable, key=lambda group: nodes[group]), within
            yield sorted(viable, key=lambda group: self._left[group]), within
            yield self._groups[::-1], within
            # Spread thin, each shape leaves a part of every node to the others.
            yield self._groups, {g: room_where(mask, -(-self._left[g] // nodes[g])) for g, mask in viable.items()}

    def _layer_and_finish(self, group: Group, viable: Mask) -> bool:
        """Lays one shape evenly over its nodes, fills in the others, and leaves its remainder to the last."""
        depth, each = len(self._moves), self._left[group] // max(int(viable.sum()), 1)
        if each:
            self._progress.sweep([group], {group: room_where(viable, each)})
            if self._finish([*(other for other in self._groups if other is not group), group], {}):
                return True
        self._progress.undo(depth)
        return False

    def _backtrack(self, viable: dict[Group, Mask]) -> Outcome:
        start = len(self._moves)
        forks = [_Fork(start, self._options(viable))]
        seen: set[frozenset[tuple[tuple[Group, int], int]]] = set()
        while forks and self._progress.budget.steps > 0:
            self._progress.undo(forks[-1].depth)
            option = next(forks[-1].options, None)
            if option is None:
                forks.pop()
                continue
            state = frozenset(Counter([option, *((move.group, move.rows[0]) for move in self._moves[start:])]).items())
            if state in seen:  # reached before, in another order
                continue
            seen.add(state)
            self._progress.place_one(*option)
            if (narrowed := self._viable()) is not None:
                if self._finish(self._groups, _as_room(narrowed)):
                    return Outcome.PLACED
                forks.append(_Fork(len(self._moves), self._options(narrowed)))
        self._progress.undo(start)
        return Outcome.BUDGET_SPENT if forks else Outcome.REFUSED

    def _options(self, viable: dict[Group, Mask]) -> Iterator[tuple[Group, int]]:
        """The next member and its node. Of nodes that no rule of this gang can tell apart, only the best is tried."""
        wants = self._wants()
        traits = self._traits(wants)
        for group in self._groups_to_try(wants):
            self._progress.spend(1)
            limits = limits_on(self._placer.transaction, group.shape, self._placer.stage)
            rows = self._placer.in_order(group.shape, limits, room_where(viable[group]))
            while len(rows):
                yield group, int(rows[0])
                rows = rows[(traits[:, rows] != traits[:, rows[:1]]).any(axis=0)]

    def _groups_to_try(self, wants: dict[Group, Want]) -> list[Group]:
        # The largest group goes last, where one batch settles it.
        groups = sorted(wants, key=self._left.__getitem__)
        order_matters = any(
            limit.eased_by in other.shape.footprint.marks
            for group, want in wants.items()
            for limit in want.limits
            for other in groups
            if limit.eased_by is not None and other is not group
        )
        if order_matters:
            return groups
        for group in groups:
            for target in self._targets(wants):
                if (
                    wants[group] in target.wants
                    and sum(w.count for w in target.wants) - self._left[group] < target.count
                ):
                    return [group]  # one of its members is in every placement, so it may as well be the next
        return [group for group in groups if self._progress.wanted(group)]

    def _traits(self, wants: dict[Group, Want]) -> Ints:
        """A column for each node, holding all that the rest of the search could come to depend on."""
        nodes, asked = self._ledger.nodes, Counter[str]()
        traits = []
        for want in wants.values():
            asked.update({resource: amount * want.count for resource, amount in want.shape.requests})
            traits.append(want.allowed)
            for limit in want.limits:
                traits.append(np.minimum(limit.room, want.count))
                traits += [] if limit.traits is None else [limit.traits]
            for key in want.shape.topology_keys:
                codes = nodes.label(key).codes
                traits.append(np.minimum(codes, 1) if nodes.is_per_node(key) else codes)
        for view in (self._ledger.now, self._ledger.later):
            traits += [np.minimum(view.free(name), min(total, MAX_AMOUNT)) for name, total in asked.items()]
        return np.array(traits)

    def _finish(self, order: Sequence[Group], within: dict[Group, Ints]) -> bool:
        depth = len(self._moves)
        self._progress.sweep(order, within)
        if self._progress.is_met:
            return True
        self._progress.undo(depth)
        return False

    def _viable(self) -> dict[Group, Mask] | None:
        wants = self._wants()
        self._progress.spend(2 * len(wants))
        view = self._ledger.now if self._placer.stage is Stage.BIND else self._ledger.later
        viable = viable_nodes(view, list(wants.values()), self._targets(wants))
        return None if viable is None else {group: viable[want] for group, want in wants.items()}

    def _wants(self) -> dict[Group, Want]:
        transaction, stage = self._placer.transaction, self._placer.stage
        return {
            g: Want(g.shape, left, allowed_room(self._ledger.nodes, g.shape), limits_on(transaction, g.shape, stage))
            for g, left in self._left.items()
            if left
        }

    def _targets(self, wants: dict[Group, Want]) -> list[Target]:
        return targets_for(wants, self._progress.missing, self._progress.missing_by_role.items())


def _as_room(viable: dict[Group, Mask]) -> dict[Group, Ints]:
    return {group: room_where(mask) for group, mask in viable.items()}
