"""The taints that nodes have, filed so that a toleration finds its own without a look at the others.

Pods may each have other tolerations, and some controllers give each node's taint a value of its own.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from gangline.engine.tables.arrays import Ints, Mask
from gangline.engine.tables.nodes import NodeTable
from gangline.model.nodes import Effect, Taint, Toleration


class TaintIndex:
    """The taints that forbid, or those that only deter, as of one version of the nodes."""

    def __init__(self, nodes: NodeTable, are_soft: bool) -> None:
        self._nodes, self._column = nodes, nodes.taints()
        # An entry for each taint of each distinct list of taints, with that list's code.
        entries = [
            (taint, self._column.code_of[taints])
            for taints in self._column.values_in_use()
            for taint in taints
            if (taint.effect is Effect.PREFER_NO_SCHEDULE) == are_soft
        ]
        self._taints = [taint for taint, _ in entries]
        self._codes = np.array([code for _, code in entries], np.int64)
        self._filed: dict[tuple[str, str | None], list[int]] = {}  # by the key and value that a toleration may give
        for entry, taint in enumerate(self._taints):
            for key in {taint.key, ""}:
                for value in (taint.value, None):
                    self._filed.setdefault((key, value), []).append(entry)
        self._tolerated: dict[Toleration, Ints] = {}

    @classmethod
    def of(cls, nodes: NodeTable, are_soft: bool = False) -> "TaintIndex":
        return nodes.remember(("taints", are_soft), lambda: cls(nodes, are_soft))

    def __bool__(self) -> bool:
        return bool(self._taints)

    def count_untolerated(self, tolerations: Iterable[Toleration]) -> Ints:
        """How many of each node's taints none of these tolerates."""
        of_use = frozenset(self._of_use(tolerations))
        return self._nodes.remember((self, of_use), lambda: self._count(self._untolerated(of_use)))

    def untolerated_by_key(self, tolerations: Iterable[Toleration]) -> Iterator[tuple[set[Taint], Mask]]:
        """For each key, the taints that none of these tolerates, and the nodes that have one."""
        by_key: dict[str, list[int]] = {}
        for entry in self._untolerated(self._of_use(tolerations)).tolist():
            by_key.setdefault(self._taints[entry].key, []).append(entry)
        for entries in by_key.values():
            yield {self._taints[entry] for entry in entries}, self._count(np.array(entries)) > 0

    def _of_use(self, tolerations: Iterable[Toleration]) -> list[Toleration]:
        return [each for each in tolerations if _filed_under(each) in self._filed]

    def _untolerated(self, tolerations: Iterable[Toleration]) -> Ints:
        is_left = np.ones(len(self._taints), bool)
        for each in tolerations:
            if each not in self._tolerated:
                entries = [entry for entry in self._filed[_filed_under(each)] if each.tolerates(self._taints[entry])]
                self._tolerated[each] = np.array(entries, np.int64)
            is_left[self._tolerated[each]] = False
        return np.flatnonzero(is_left)

    def _count(self, entries: Ints) -> Ints:
        return np.bincount(self._codes[entries], minlength=self._column.size)[self._column.codes]


def _filed_under(toleration: Toleration) -> tuple[str, str | None]:
    return toleration.key, toleration.value if toleration.operator in ("", "Equal") else None
