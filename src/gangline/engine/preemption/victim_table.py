"""The unprotected victims as columns. An entry is one victim on one of its nodes."""

import math
from collections.abc import Callable, Hashable
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from gangline.engine.context.context import PassContext, requests_by_row
from gangline.engine.context.victim import Victim
from gangline.engine.preemption.candidates import Candidates
from gangline.engine.preemption.queue_columns import NO_QUEUE, QueueColumns
from gangline.engine.tables.arrays import Floats, Ints, Mask, grown

_UNLISTED = -1
_LEAST_TO_TIDY = 4096  # outdated entries


class Columns(NamedTuple):
    """A value for each entry. The fields of `Disruption` come last."""

    identity: Floats  # the same for all entries of one victim
    level: Floats
    priority: Floats
    is_running: Floats
    is_nominee: Floats
    spread_over: Floats  # how many nodes the victim is in the way on
    to_whole: Floats  # how far away the entry is of a larger victim that includes it, or 0
    budget: Floats  # the number of one of its disruption budgets, or 0
    disruptions: Floats  # of that one
    is_working: Floats
    is_to_be_spared: Floats
    is_whole_gang: Floats
    pods: Floats
    grace: Floats
    gpus: Floats
    starts_by_gpu: Floats
    begun: Floats
    starts: Floats
    lost_already: Floats


class VictimTable:
    """The columns of the candidates on the nodes that have been asked for. It lasts as long as those do.

    Where an entry stands depends on the order of events, so nothing may break a tie by that.
    """

    def __init__(self, context: PassContext) -> None:
        self.candidates, self.queues = Candidates(context), QueueColumns(context.quota)
        self.protection_ends = math.inf  # when the first `minRuntime` that this pass has met runs out
        self.listings = 0  # how often nodes have been listed
        self._clear()

    def _clear(self) -> None:
        size = self.candidates.context.nodes.size
        self._starts, self._counts = np.zeros(size, np.int64), np.full(size, _UNLISTED)
        self.listed_at = np.zeros(size, np.int64)  # `listings` when each node last was
        self._protected_until = np.full(size, math.inf)
        self._budgets: dict[str, int] = {}
        self._by_resource: dict[tuple[str, str], Floats] = {}
        self._outdated = 0
        self._left: tuple[Hashable, Floats] | None = None  # of each budget, and as of when
        # By entry. The first few are what picks entries out, before their other columns are read.
        self.row, self.leaf, self.level = np.zeros((3, 0), np.int64)
        self.due = np.zeros(0)  # when its running pods are declared to have ended; -inf if it gives way to anyone
        self.is_current = np.zeros(0, bool)
        self.victims: list[Victim] = []
        self._requests: list[dict[str, int]] = []
        self.data = np.zeros((0, len(Columns._fields)))  # with room to grow

    def begin_pass(self, context: PassContext) -> None:
        self.candidates.begin_pass(context)
        self.queues.begin_pass()
        self.protection_ends, self._left = math.inf, None

    def forget_all(self) -> None:
        """For the reference mode, which keeps nothing."""
        self.candidates.forget_all()
        self.queues.begin_pass()
        self._clear()

    def list_on(self, nodes: Mask) -> Mask:
        """Brings these nodes' entries up to date. Returns which entries they are."""
        candidates = self.candidates
        candidates.catch_up()
        if len(self._counts) != len(nodes):
            self._clear()
        for row in candidates.changed_rows:
            if row < len(nodes) and (count := self._counts.item(row)) != _UNLISTED:
                start = self._starts.item(row)
                self.is_current[start : start + count] = False
                self._counts[row], self._outdated = _UNLISTED, self._outdated + count
        candidates.changed_rows.clear()
        if self._outdated > max(_LEAST_TO_TIDY, len(self.victims) // 2):
            self._clear()
        self._append(np.flatnonzero(nodes & (self._counts == _UNLISTED)).tolist())
        self.protection_ends = min(
            self.protection_ends, float(self._protected_until.min(where=nodes, initial=math.inf))
        )
        listed: Mask = self.is_current & nodes[self.row]
        return listed

    def under_a_budget(self) -> Mask:
        """The entries whose victims have a disruption budget."""
        return self.data[: len(self.victims), Columns._fields.index("budget")] > 0

    def requested(self, resource: str) -> Floats:
        """What each entry's pods on its own node ask for."""
        return self._column(("requested", resource), lambda start: [r.get(resource, 0) for r in self._requests[start:]])

    def charged(self, resource: str, minimum: bool = False) -> Floats:
        """What each entry's victim is charged, in all or for its minimum."""

        def from_(start: int) -> list[int]:
            return [
                dict(v.charge.minimum if minimum else v.charge.total).get(resource, 0) for v in self.victims[start:]
            ]

        return self._column(("minimum" if minimum else "total", resource), from_)

    def disruptions_left(self) -> Floats:
        """By the number of each budget."""
        context = self.candidates.context
        if self._left is None or self._left[0] != (context.freed, len(self._budgets)):
            left, allowed = np.zeros(len(self._budgets) + 1), context.cluster.budgets.allowed
            left[1:] = [allowed.get(key, 0) for key in self._budgets]
            for key in context.disruptions.keys() & self._budgets.keys():
                left[self._budgets[key]] = context.disruptions_left(key)
            self._left = (context.freed, len(self._budgets)), left
        return self._left[1]

    def _column(self, key: tuple[str, str], compute: Callable[[int], list[int]]) -> Floats:
        known = self._by_resource.get(key)
        if known is None or len(known) < len(self.victims):
            known = np.zeros(0) if known is None else known
            known = self._by_resource[key] = np.concatenate([known, np.array(compute(len(known)), float)])
        return known

    def _append(self, rows: list[int]) -> None:
        if not rows:
            return
        self.listings += 1
        self.listed_at[rows] = self.listings
        first, keys, values = len(self.victims), [], []
        describe, requests_of = cache(self._describe), cache(lambda victim: requests_by_row(victim.assignments))
        for row in rows:
            all_there = self.candidates.at(row)
            present = [victim for victim in all_there if not victim.protected_by]
            ends = (v.protected_by.until for v in all_there if v.protected_by and v.protected_by.until)
            self._protected_until[row] = min(ends, default=math.inf) if len(present) < len(all_there) else math.inf
            self._starts[row], self._counts[row] = len(self.victims), len(present)
            self.victims += present
            whole = 0  # a gang's victims are adjacent, the largest first
            for position, victim in enumerate(present):
                if victim.gang is None or victim.gang is not present[whole].gang or present[whole].is_part:
                    whole = position
                pods = victim.assignments
                leaf, due, start, rest = describe(victim) if len(pods) > 1 else self._describe(victim)
                self._requests.append(requests_of(victim)[row] if len(pods) > 1 else pods[0].shape.amounts)
                keys.append((row, leaf, start[1], due))
                values.append((*start, whole - position, *rest))
        if not values:
            return
        if len(self.victims) > len(self.data):
            self.data = np.concatenate([self.data[:first], np.zeros((len(self.victims), self.data.shape[1]))])
        self.data[first : len(self.victims)] = values
        new_rows, leaves, levels, dues = np.array(keys).T
        self.row, self.leaf = np.append(self.row, new_rows.astype(int)), np.append(self.leaf, leaves.astype(int))
        self.level = np.append(self.level, levels.astype(int))
        self.due, self.is_current = np.append(self.due, dues), grown(self.is_current, len(self.victims))
        self.is_current[first:] = True

    def _describe(self, victim: Victim) -> tuple[int, float, tuple[float, ...], tuple[float, ...]]:
        """A victim's leaf, its `due`, and its columns before and after `to_whole`."""
        leaf, level, priority, budget, disruptions = NO_QUEUE, NO_QUEUE, 0, 0, 0
        if victim.gang and victim.leaf:
            priority = victim.gang.priority
            leaf, level = self.queues.number[victim.leaf], self.queues.level_of(victim.leaf, priority)
        if victim.budgets:
            key = min(victim.budgets)
            budget, disruptions = self._budgets.setdefault(key, len(self._budgets) + 1), victim.budgets.count(key)
        running = victim.running()
        due = max([each.pod.started + each.pod.policy.runtime for each in running], default=math.inf)
        rows = len({each.row for each in running or victim.assignments})
        start = id(victim), level, priority, victim.is_running, victim.is_nominee, rows
        return leaf, -math.inf if victim.gives_way else due, start, (budget, disruptions, *victim.disruption)


class Entries:
    """Some of a table's entries. They are good until the pass changes something."""

    def __init__(self, table: VictimTable, index: Ints, now: float) -> None:
        self.table, self.index, self._now = table, index, now
        self.row, self.leaf = table.row[index], table.leaf[index]
        self._requested: dict[str, Floats] = {}
        self._charged: dict[tuple[str, bool], Floats] = {}

    def __len__(self) -> int:
        return len(self.index)

    def where(self, chosen: Mask) -> "Entries":
        return Entries(self.table, self.index[chosen], self._now)

    def victims(self) -> list[Victim]:
        return list(map(self.table.victims.__getitem__, self.index.tolist()))

    @cached_property
    def columns(self) -> Columns:
        return Columns._make(self.table.data.take(self.index, axis=0).T)

    @cached_property
    def work_lost(self) -> Floats:
        return np.floor(self._now * self.columns.gpus - self.columns.starts_by_gpu)

    @cached_property
    def time_lost(self) -> Floats:
        return np.floor(self._now * self.columns.begun - self.columns.starts)

    @cached_property
    def is_outermost(self) -> Mask:
        """Whether no other of these entries includes it, so that sums over those count no pod twice."""
        return self.is_outermost_among(np.ones(len(self), bool))

    def once_for_each_victim(self, values: Floats) -> float:
        """The sum of these values, of which each victim's entries have one that is not 0."""
        counted = np.flatnonzero(values)
        return float(values[counted[np.unique(self.columns.identity[counted], return_index=True)[1]]].sum())

    def is_outermost_among(self, chosen: Mask) -> Mask:
        to_whole = self.columns.to_whole.astype(np.int64)
        is_here = np.zeros(len(self.table.victims), bool)
        is_here[self.index] = chosen
        outermost: Mask = (to_whole == 0) | ~is_here[self.index + to_whole]
        return outermost

    def requested(self, resource: str) -> Floats:
        if resource not in self._requested:
            self._requested[resource] = self.table.requested(resource)[self.index]
        return self._requested[resource]

    def charged(self, resource: str, minimum: bool = False) -> Floats:
        if (resource, minimum) not in self._charged:
            self._charged[resource, minimum] = self.table.charged(resource, minimum)[self.index]
        return self._charged[resource, minimum]

    def by_node(self, values: Floats) -> Floats:
        """The sum of these values on each node."""
        return np.bincount(self.row, values, self.table.candidates.context.nodes.size).astype(float, copy=False)
