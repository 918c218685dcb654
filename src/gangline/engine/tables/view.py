"""What the pods on each node occupy, at one point in time.

A pod occupies resources and leaves *tags*: a port that it holds, a selector that it matches, an anti-affinity that it
carries. The view counts tags without knowing what they mean, so a pod always enters and leaves as a whole.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np
from msgspec import Struct

from gangline.engine.tables.arrays import EVERY_ROW, Ints, Mask, Rows, grown, sum_by
from gangline.engine.tables.memo import Memo
from gangline.engine.tables.nodes import NodeTable
from gangline.model.resources import MAX_AMOUNT, Requests

Key = TypeVar("Key")
Part = TypeVar("Part")
Value = TypeVar("Value")
Tag = Hashable
Counts = Mapping[int, int]  # pods by node row

_FEW_ROWS = 12
_MAX_ANSWERS = 16384


class PooledTag(Struct, frozen=True, cache_hash=True):
    """A tag that is also filed by node, with the others of its pool.

    It is for a plugin that must ask which of them a node has, and cannot name them beforehand.
    """

    pool: Hashable


class Footprint(Struct, frozen=True):
    """All that one pod occupies on its node."""

    requests: Requests
    tags: frozenset[Tag]


class View:
    """The resources in use and the tags on every node, for one set of pods.

    It also caches values that are derived from those, node by node.
    """

    def __init__(self, nodes: NodeTable, batching: bool) -> None:
        self.nodes = nodes
        # Sparse, and in Python integers: exact however far a node is over-committed.
        self.used: dict[str, dict[int, int]] = {}
        self.tags: dict[Tag, dict[int, int]] = {}
        self.pools: dict[Hashable, dict[int, dict[PooledTag, int]]] = {}  # then by row
        self.unowned_slots: dict[Hashable, dict[str, int]] = {}  # taken by no pod; by pool, then by node name
        self.of_stores: dict[Hashable, Any] = {}  # what else it holds; whoever changes that must call `touch`
        self._free: dict[str, Ints] = {}
        self.batching = batching
        self._least_free: dict[str, int] = {}  # no node has less; some may have had so little only for a time
        self._is_open = False
        self._loaded: dict[Requests, dict[int, int]] = {}  # until then, like pods are only counted
        self._touched: list[int] = []
        self._derived = Memo(batching)
        self._remembered = Memo(batching)
        self._answers = Memo(batching, _MAX_ANSWERS)
        self._remembered_at = -1, -1  # the length of `_touched`, and the version of the nodes

    def add(self, footprint: Footprint, counts: Counts, sign: int = 1) -> None:
        """Puts like pods on nodes or, with a negative sign, takes them off."""
        if self._is_open:
            self._use(footprint.requests, counts, sign)
        elif footprint.requests:
            _tally(self._loaded, footprint.requests, counts, sign)
        for tag in footprint.tags:
            _tally(self.tags, tag, counts, sign)
            if isinstance(tag, PooledTag):
                self._pool(tag, counts, sign)
        self._touched += counts
        if len(self._touched) > 4 * self.nodes.size + 1024:
            self._forget_derived()

    def touch(self, rows: Iterable[int]) -> None:
        """Has what is derived for these nodes worked out again."""
        self.add(Footprint((), frozenset()), dict.fromkeys(rows, 0))

    def open(self) -> None:
        """Ends the first load, during which what is free is not worked out pod by pod."""
        self._is_open = True
        while self._loaded:
            requests, counts = self._loaded.popitem()
            for resource, amount in requests:
                _tally(self.used, resource, counts, amount)
        for resource, allocatable in self.nodes.allocatable.items():
            self._free[resource] = allocatable.copy()
            self._use(((resource, 0),), dict(self.used.get(resource, {})), 0)

    def node_changed(self, row: int) -> None:
        """Brings a row up to date with the node table. Call it too for a new row, since the table may have grown."""
        for resource in self._free.keys() - self.nodes.allocatable.keys():
            del self._free[resource]
        if self._is_open:
            for resource in self.nodes.allocatable:
                free = self._free.get(resource, np.zeros(0, np.int64))
                self._free[resource] = free if len(free) == self.nodes.size else grown(free, self.nodes.size)
                self._use(((resource, 0),), {row: 0}, 0)
        self._forget_derived()

    def set_unowned_slots(self, node: str, counts: Mapping[Any, int]) -> bool:
        """Sets how many slots of each pool are taken on a node by no pod, and tells whether some have come free."""
        before = {pool: by_node.pop(node) for pool, by_node in self.unowned_slots.items() if node in by_node}
        for pool, count in counts.items():
            self.unowned_slots.setdefault(pool, {})[node] = count
        self._remembered_at = -1, -1
        return any(counts.get(pool, 0) < count for pool, count in before.items())

    def free(self, resource: str) -> Ints:
        """How much of the resource each node has left, which is never negative. Do not write to it."""
        return self._free[resource] if resource in self._free else np.zeros(self.nodes.size, np.int64)

    def with_room(self, requests: Requests) -> Mask:
        """The nodes that have these requests free. Do not write to it."""
        fits, least = self.nodes.present, self._least_free
        for resource, amount in requests:
            if resource not in least and resource in self._free and self.batching:
                least[resource] = int(self._free[resource].min(where=self.nodes.present, initial=MAX_AMOUNT))
            if amount > least.get(resource, 0):
                fits = fits & (self.free(resource) >= amount)
        return fits

    def tagged(self, tags: Iterable[Tag]) -> Mask:
        """The nodes where a pod has left any of these tags."""
        mask = np.zeros(self.nodes.size, bool)
        for tag in tags:
            if rows := self.tags.get(tag):
                mask[np.fromiter(rows, np.int64, len(rows))] = True
        return mask

    def copy_of(self, tag: Tag) -> Counts:
        """A tag's counts as they are now. Those who ask while nothing changes share the copy."""
        return self.remember(("copy", tag), lambda: dict(self.tags.get(tag, {})))

    def count_by_node(self, weights: Mapping[Tag, int]) -> Ints:
        """On each node, the sum of the weights of the tags that its pods have left."""
        totals = np.zeros(self.nodes.size, np.int64)
        for tag, weight in weights.items():
            counts = self.tags.get(tag, {})
            if len(counts) > _FEW_ROWS:
                totals += weight * self._column_of(tag, counts)
            else:
                for row, count in counts.items():
                    totals[row] += weight * count
        return totals

    def count_by_domain(self, tag: Tag, domains: Ints, size: int) -> Ints:
        """How many pods have left this tag in each domain. Domain 0, the nodes outside all, counts none."""
        counts = self.tags.get(tag, {})
        if len(counts) > max(self.nodes.size // 8, _FEW_ROWS):
            totals = sum_by(domains, self._column_of(tag, counts), size)
        elif len(counts) > _FEW_ROWS:
            totals = sum_by(domains[np.fromiter(counts, np.int64)], np.fromiter(counts.values(), np.int64), size)
        else:
            totals = np.zeros(size, np.int64)
            for row, count in counts.items():
                totals[domains[row]] += count
        totals[0] = 0
        return totals

    def derive(
        self, key: Hashable, compute: Callable[[Rows], Ints], for_one: Callable[[int], int] | None = None
    ) -> Ints:
        """A value per node that depends on that node alone. Only nodes touched since the last call are redone.

        The array is reused: it is good until the view next changes, and must not be written to.
        `for_one` gives the same for a single row, which is quicker than a vector operation on a few.
        """
        kept: tuple[Ints, int] | None = self._derived.get(key)
        if kept:
            values, seen = kept
            behind = len(self._touched) - seen
            if not behind:
                return values
            if behind > self.nodes.size // 8 + 8:
                values = compute(EVERY_ROW)
            elif for_one and behind <= _FEW_ROWS:
                for row in set(self._touched[seen:]):
                    values[row] = for_one(row)
            else:
                rows = np.array(self._touched[seen:], np.int64)
                values[rows] = compute(rows)
        else:
            values = compute(EVERY_ROW)
        self._derived.put(key, (values, len(self._touched)), self.nodes.size)
        return values

    def derive_by_row(self, key: Hashable, compute: Callable[[int], int]) -> Ints:
        """As `derive`, for what no vector operation gives."""
        every = np.arange(self.nodes.size)
        return self.derive(key, lambda rows: np.fromiter(map(compute, every[rows].tolist()), np.int64))

    def remember(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """A value that is kept until a pod or a node changes, as none does while many gangs are refused in a row.

        Do not write to it.
        """
        self._forget_if_changed()
        return self._remembered.remember(key, compute, self.nodes.size)

    @property
    def answers(self) -> Memo:
        """As `remember`, for values so small that one can be kept for every waiting gang."""
        self._forget_if_changed()
        return self._answers

    def _forget_if_changed(self) -> None:
        if self._remembered_at != (now := (len(self._touched), self.nodes.version)):
            self._remembered.clear()
            self._answers.clear()
            self._remembered_at = now

    def _column_of(self, tag: Tag, counts: Counts) -> Ints:
        """A tag's counts as an array. It is kept, since a tag that is on every node may be asked for by every gang."""

        def compute(rows: Rows) -> Ints:
            column = np.zeros(self.nodes.size, np.int64)
            column[np.fromiter(counts, np.int64)] = np.fromiter(counts.values(), np.int64)
            return column[rows]

        return self.derive(("tag", tag), compute, lambda row: counts.get(row, 0))

    def _pool(self, tag: PooledTag, counts: Counts, sign: int) -> None:
        by_row = self.pools.setdefault(tag.pool, {})
        for row, count in counts.items():
            _tally(by_row, row, {tag: count}, sign)
        if not by_row:
            del self.pools[tag.pool]

    def _use(self, requests: Requests, counts: Counts, sign: int) -> None:
        """Adds to the use of resources, and updates what is free on those nodes.

        It repeats `_tally` for speed, since every pod passes through here.
        """
        tallies, columns, least, nodes = self.used, self._free, self._least_free, self.nodes.nodes
        for row, count in counts.items():
            allocatable, times = node.allocatable if (node := nodes[row]) else {}, sign * count
            for resource, amount in requests:
                used = tallies.get(resource) or tallies.setdefault(resource, {})
                total = used[row] = used.get(row, 0) + times * amount
                if not total:
                    del used[row]
                    if not used:
                        del tallies[resource]
                if resource in columns:
                    left = allocatable.get(resource, 0) - total
                    columns[resource][row] = left if left > 0 else 0
                    if left < least.get(resource, left):
                        least[resource] = left

    def _forget_derived(self) -> None:
        self._touched.clear()
        self._least_free.clear()
        self._derived.clear()
        self._remembered_at = -1, -1


def _tally(tallies: dict[Key, dict[Part, int]], key: Key, counts: Mapping[Part, int], each: int) -> None:
    """Adds `each` times the counts to one tally. It keeps no zeros, so that taking a pod off leaves no trace of it."""
    tally = tallies.setdefault(key, {})
    for row, count in counts.items():
        total = tally.get(row, 0) + count * each
        if total:
            tally[row] = total
        else:
            del tally[row]
    if not tally:
        del tallies[key]
