"""Nodes as rows of columns.

A row belongs to a node's name, for as long as the node exists or a pod is bound to that name. Row numbers
and value codes depend on the order of events, so nothing may break a tie by them: use `name_ranks`.
"""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from fnmatch import fnmatchcase
from fractions import Fraction
from functools import lru_cache, partial
from typing import Any, Generic, TypeVar, cast

import numpy as np
from msgspec.structs import replace

from gangline.engine.tables.arrays import Ints, Mask, grown
from gangline.engine.tables.hypernodes import domains_at
from gangline.engine.tables.memo import Memo
from gangline.model.gpus import AT, model_of, slices_on
from gangline.model.nodes import Node, Taint
from gangline.model.selectors import NodeTerm, Operator, Requirement, Selector, as_number
from gangline.model.settings import Settings
from gangline.model.topologies import EVERY_TIER, HYPERNODE_TIER, WITHIN, HyperNode

T = TypeVar("T")
Value = TypeVar("Value", bound=Hashable)

_MAX_COLUMNS = 256
_MAX_MASKS = 2**15
_MAX_READ_LABELS = 10_000  # beyond so many, every label counts as read
_MANY_RESOURCES = 64  # beyond so many, those that no node offers lose their columns


class Column(Generic[Value]):
    """One property of every node, as a code per row. Code 0 stands for no value, or no node."""

    def __init__(self, read: Callable[[Node], Value | None], nodes: list[Node | None]) -> None:
        self._read = read
        self.code_of: dict[Value | None, int] = {None: 0}
        self.codes: Ints = np.array([self._code(node) for node in nodes], np.int64)

    @property
    def size(self) -> int:
        return len(self.code_of)

    def where(self, accepts: Callable[[Value | None], bool]) -> Mask:
        """The nodes whose value is accepted. It asks once for each distinct value, and not for each node."""
        return np.array([accepts(value) for value in self.code_of], bool)[self.codes]

    def values_in_use(self) -> list[Value]:
        in_use = np.bincount(self.codes, minlength=self.size)
        return [value for value, code in self.code_of.items() if value is not None and in_use[code]]

    def among(self, values: tuple[Value, ...]) -> Mask:
        """The nodes that have one of these values."""
        wanted = np.zeros(self.size, bool)
        wanted[[self.code_of[value] for value in values if value in self.code_of]] = True
        return wanted[self.codes]

    def set(self, row: int, node: Node | None) -> None:
        self.codes[row] = self._code(node)

    def _code(self, node: Node | None) -> int:
        return self.code_of.setdefault(self._read(node), len(self.code_of)) if node else 0


class NodeTable:
    """Every node, as a row in arrays of allocatable amounts and of labels.

    A label gets its column when it is first asked for.
    """

    def __init__(self, settings: Settings) -> None:
        self.nodes: list[Node | None] = []
        self.names: list[str] = []
        self.size = 0  # the length of every column, unused rows included
        self.row_of: dict[str, int] = {}
        self.count = 0
        self.version = 0  # it goes up whenever what depends on the nodes must be worked out again
        self.present: Mask = np.zeros(0, bool)
        self.allocatable: dict[str, Ints] = {}
        self.gpu_resources: list[str] = []  # those that have a column
        self.slices: Counter[tuple[str, Fraction]] = Counter()  # how many nodes offer each, with its part of a card
        self.has_parts = False  # a claim could get a part of a card
        self._models: Counter[str] = Counter()  # how many nodes with GPUs have each
        self.avoided: frozenset[str] = frozenset()  # the nodes to try last, because pods keep failing there
        self.resting: Mapping[str, float] = {}  # the nodes that take no pod for now, and until when
        self._offers: dict[type, Any] = {}
        self._hypernodes: dict[str, HyperNode] = {}
        self._pool, self._settings = settings.pool, settings
        self.gpu_patterns, self.topology = settings.gpu_resources, settings.topology
        self._unused_rows: list[int] = []
        self._columns: dict[Hashable, Column[Any]] = {}
        self._read_labels = {requirement.key for requirement in settings.pool}  # all that have ever been asked for
        self._labels: Counter[str] = Counter()  # how many nodes have each
        self._name_ranks: Ints | None = None
        self._memo = Memo(settings.batching)
        self._masks = Memo(settings.batching, _MAX_MASKS)
        self._last_mask: tuple[Hashable, Mask] = None, self.present
        self.batching = settings.batching

    def get(self, name: str) -> Node | None:
        row = self.row_of.get(name)
        return None if row is None else self.nodes[row]

    def is_gpu(self, resource: str) -> bool:
        return is_gpu(resource, self.gpu_patterns)

    def assign_row(self, name: str) -> int:
        """The row of this name, which is given one if it has none. That may grow every column."""
        if name not in self.row_of:
            if not self._unused_rows:
                self._grow()
            row = self.row_of[name] = self._unused_rows.pop()
            self.names[row] = name
            self._name_ranks = None
        return self.row_of[name]

    def release_row(self, row: int) -> None:
        del self.row_of[self.names[row]]
        self._unused_rows.append(row)

    def relabel(self, node: Node) -> bool:
        """Replaces a node, if it differs only in labels that nothing has ever read. Tells whether it did."""
        old = self.get(node.name)
        if old is None or replace(old, labels=node.labels) != node or len(self._read_labels) >= _MAX_READ_LABELS:
            return False
        if any(key in self._read_labels for key, _ in old.labels.items() ^ node.labels.items()):
            return False
        if self.gpus_of(old) != self.gpus_of(node):
            return False
        self._store(self.row_of[node.name], node)
        return True

    def set(self, row: int, node: Node | None) -> None:
        """Writes a node, or its absence, into a row."""
        self.count += (node is not None) - (self.nodes[row] is not None)
        self._count_gpus(self.nodes[row], -1)
        self._count_gpus(node, 1)
        self._store(row, node)
        amounts = node.allocatable if node else {}
        if len(self.allocatable) > _MANY_RESOURCES and amounts.keys() - self.allocatable.keys():
            self.allocatable = {resource: column for resource, column in self.allocatable.items() if column.any()}
            self.gpu_resources = [resource for resource in self.gpu_resources if resource in self.allocatable]
        for resource in amounts.keys() - self.allocatable.keys():
            self.allocatable[resource] = np.zeros(self.size, np.int64)
            if self.is_gpu(resource):
                self.gpu_resources = sorted([*self.gpu_resources, resource])
        for resource, allocatable in self.allocatable.items():
            allocatable[row] = amounts.get(resource, 0)
        for key, column in list(self._columns.items()):
            column.set(row, node)
            if column.size > 2 * self.size + 1:  # most of its values have gone with their nodes
                del self._columns[key]
        self.forget()

    def label(self, key: str) -> Column[str]:
        """The column of a label, or of a topology key that stands for a HyperNode tier or for several labels."""
        return self._columns.get(("label", key)) or self._new_label(key)

    def has_label(self, key: str) -> bool:
        return key in self._labels

    def levels(self, keys: tuple[str, ...]) -> list[str]:
        """These topology keys, with the HyperNodes' tiers spelt out from the lowest."""
        tiers = sorted({hypernode.tier for hypernode in self._hypernodes.values()}) if EVERY_TIER in keys else []
        return [
            level for key in keys for level in ([f"{HYPERNODE_TIER}{n}" for n in tiers] if key == EVERY_TIER else [key])
        ]

    def models(self) -> Column[str]:
        return self.column("models", lambda node: self.model_of(node) or None)

    def model_of(self, node: Node | None) -> str:
        return model_of(node, self._settings) if node else ""

    @property
    def gpu_models(self) -> Collection[str]:
        """The models of the nodes that have GPUs. Those without the label have the empty one."""
        return self._models.keys()

    def gpus_of(self, node: Node | None) -> tuple[str, dict[str, Fraction]]:
        """All that a pod's charge can depend on: the node's model and its slices."""
        return self.model_of(node), slices_on(node) if node else {}

    def taints(self) -> Column[tuple[Taint, ...]]:
        return self.column("taints", lambda node: node.taints or None)

    def cordons(self) -> Column[bool]:
        return self.column("cordons", lambda node: node.cordoned or None)

    def declaring(self, feature: str) -> Mask:
        return self.column("features", lambda node: node.features or None).where(lambda its: feature in (its or ()))

    def matching(self, term: NodeTerm) -> Mask:
        """The nodes that match one term of node affinity."""
        mask = self.present & bool(term.labels or term.names)
        for requirement in term.labels:
            mask &= self._meeting(requirement, self.label(requirement.key))
        for requirement in term.names:
            mask &= self._meeting(requirement, self.column("names", lambda node: node.name))
        return mask

    def named(self, names: Iterable[str]) -> Mask:
        mask = np.zeros(self.size, bool)
        mask[[self.row_of[name] for name in names if name in self.row_of]] = True
        return mask

    def in_pool(self) -> Mask:
        return self.remember("pool", lambda: self.matching_any((self._pool,)))

    def matching_any(self, selectors: Iterable[Selector]) -> Mask:
        """The nodes whose labels match any of these selectors. The empty selector matches all."""
        mask = np.zeros(self.size, bool)
        for selector in selectors:
            mask |= self.matching(NodeTerm(selector)) if selector else self.present
        return mask

    def is_per_node(self, key: str) -> bool:
        """Whether no two nodes share a value of this label, so that its domains are single nodes."""
        return self.remember(("per node", key), lambda: bool((np.bincount(self.label(key).codes)[1:] <= 1).all()))

    def name_ranks(self) -> Ints:
        """Each row's position in the order of names, by which ties are broken."""
        if self._name_ranks is None:
            self._name_ranks = np.empty(self.size, np.int64)
            self._name_ranks[sorted(range(self.size), key=self.names.__getitem__)] = np.arange(self.size)
        return self._name_ranks

    def remember(self, key: Hashable, compute: Callable[[], T]) -> T:
        """A value that depends on the nodes alone, kept until one of them changes. Do not write to it."""
        return self._memo.remember(key, compute, self.size)

    def remember_mask(self, key: Hashable, compute: Callable[[], Mask]) -> Mask:
        """As `remember`, in a bit for each node, so that there is room for one for every waiting shape."""
        if key != self._last_mask[0]:  # one pod's turn asks for the same several times
            bits = self._masks.remember(key, lambda: np.packbits(compute()), self.size // 64)
            self._last_mask = key if self.batching else None, np.unpackbits(bits, count=self.size).view(bool)
        return self._last_mask[1]

    def offer(self, kind: type[T]) -> T:
        """A plugin's own table of what the nodes offer, made on first use. Whoever changes it must call `forget`."""
        if kind not in self._offers:
            self._offers[kind] = kind()
        return cast(T, self._offers[kind])

    def set_hypernode(self, name: str, hypernode: HyperNode | None) -> None:
        self._hypernodes.pop(name, None)
        if hypernode:
            self._hypernodes[name] = hypernode
        self._columns.clear()
        self.forget()

    def avoid(self, names: frozenset[str]) -> None:
        """Sets the nodes to try last."""
        if names != self.avoided:
            self.avoided = names
            self.forget()

    def rest(self, until: Mapping[str, float]) -> None:
        """Sets the nodes that take no pod."""
        self.resting = until
        self.forget()

    def forget(self) -> None:
        """Drops all that `remember` has kept."""
        self._memo.clear()
        self._masks.clear()
        self._last_mask = None, self.present
        self.version += 1

    def _count_gpus(self, node: Node | None, times: int) -> None:
        if node and any(amount and self.is_gpu(resource) for resource, amount in node.allocatable.items()):
            model, slices = self.gpus_of(node)
            _tally(self._models, model, times)
            for each in slices.items():
                _tally(self.slices, each, times)

    def _store(self, row: int, node: Node | None) -> None:
        old, self.nodes[row], self.present[row] = self.nodes[row], node, node is not None
        self._labels.update(node.labels.keys() if node else ())
        for key in old.labels if old else ():
            self._labels[key] -= 1
            if not self._labels[key]:
                del self._labels[key]

    def _meeting(self, requirement: Requirement, column: Column[str]) -> Mask:
        match requirement.operator:
            case Operator.IN:
                return column.among(requirement.values)
            case Operator.NOT_IN:
                return ~column.among(requirement.values)
            case Operator.EXISTS:
                return column.codes > 0
            case Operator.DOES_NOT_EXIST:
                return column.codes < 1
        bound = as_number(requirement.values[0]) if len(requirement.values) == 1 else None
        if bound is None:
            return np.zeros(self.size, bool)
        numbers = self.remember(column, lambda: _numbers(column))
        return numbers > bound if requirement.operator is Operator.GREATER else (numbers >= 0) & (numbers < bound)

    def _new_label(self, key: str) -> Column[str]:
        if key.startswith(HYPERNODE_TIER) and self._hypernodes:
            hypernodes = [*self._hypernodes.values()]
            self._note_read(each.key for one in hypernodes for selector in one.nodes.selectors for each in selector)
            return self.column(("label", key), domains_at(hypernodes, key.removeprefix(HYPERNODE_TIER)))
        self._note_read(keys := key.split(WITHIN))
        if keys[-1] not in self._labels:  # pods can name any number of such keys, so they share a column
            return self.column("no label", lambda node: None)
        return self.column(("label", key), partial(_path, keys) if keys[1:] else lambda node: node.labels.get(key))

    def _note_read(self, labels: Iterable[str]) -> None:
        if len(self._read_labels) < _MAX_READ_LABELS:
            self._read_labels.update(labels)

    def column(self, key: Hashable, read: Callable[[Node], Value | None]) -> Column[Value]:
        """The column of one property, which is made on first use and then follows the nodes."""
        if key not in self._columns:
            if len(self._columns) >= _MAX_COLUMNS:
                del self._columns[next(iter(self._columns))]
                self.forget()  # it may hold that column's codes, which a rebuilt one need not share
            self._columns[key] = Column(read, self.nodes)
        return self._columns[key]

    def _grow(self) -> None:
        # Unused rows slow every vector operation, so grow in small steps.
        old, new = self.size, self.size + self.size // 8 + 4
        self.size = new
        self.nodes += [None] * (new - old)
        self.names += [""] * (new - old)
        self._unused_rows += range(new - 1, old - 1, -1)
        self.present = grown(self.present, new)
        self.allocatable = {resource: grown(amounts, new) for resource, amounts in self.allocatable.items()}
        for column in self._columns.values():
            column.codes = grown(column.codes, new)
        self.forget()


@lru_cache(maxsize=1024)
def is_gpu(resource: str, patterns: tuple[str, ...]) -> bool:
    return AT not in resource and any(fnmatchcase(resource, pattern) for pattern in patterns)


def _tally(counts: Counter[Value], key: Value, times: int) -> None:
    counts[key] += times
    if not counts[key]:
        del counts[key]


def _path(keys: list[str], node: Node) -> str | None:
    return WITHIN.join(node.labels.get(key, "") for key in keys) if keys[-1] in node.labels else None


def _numbers(column: Column[str]) -> Ints:
    """Each node's value as a number, or -1 if it is none."""
    numbers = (as_number(value or "") for value in column.code_of)
    return np.array([-1 if number is None else number for number in numbers], np.int64)[column.codes]
