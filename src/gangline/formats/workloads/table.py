"""The table of workloads, applied to a pod."""

from functools import lru_cache
from typing import NamedTuple

from gangline.formats.errors import InputError
from gangline.formats.kubernetes import wire
from gangline.formats.selectors import parse_selector
from gangline.formats.workloads.expressions import as_text, evaluate
from gangline.formats.workloads.rows import Row, rows
from gangline.model.pods import GangId
from gangline.model.selectors import Labels, Operator, matches


class Match(NamedTuple):
    """What a row of the table makes of one pod."""

    gang: GangId
    owner_group: GangId  # the same for every run of that gang
    alias: str
    role: str
    size: int | None
    bundle: str
    attempt: int | None
    parent: str


class Table:
    """Finds the row that a pod matches."""

    def __init__(self, further: str) -> None:
        self.rows = rows(further)
        self._selectors = [(parse_selector(text), row) for row in self.rows for text in row.pods]
        # A pod that has none of these labels matches no row, and most have none.
        needed = [
            next((r.key for r in selector if r.operator in (Operator.IN, Operator.EXISTS)), None)
            for selector, _ in self._selectors
        ]
        self._keys = None if None in needed else frozenset(needed)

    def row_of(self, labels: Labels) -> Row | None:
        if self._keys is not None and self._keys.isdisjoint(labels):
            return None
        return next((row for selector, row in self._selectors if matches(selector, labels)), None)

    def match(self, metadata: wire.Metadata) -> Match | None:
        labels = metadata.labels
        row = self.row_of(labels)
        if row is None:
            return None
        scope = {"labels": labels, "annotations": metadata.annotations}
        owner, gang, role, size, bundle, attempt, parent = (
            evaluate(text, scope)
            for text in (row.owner, row.gang, row.role, row.size, row.bundle, row.attempt, row.parent)
        )
        if size is not None and not (isinstance(size, int) and size > 0):
            raise InputError(f"its {row.name} gives the size {as_text(size)[:40]!r}, which is no whole number above 0")
        namespace = metadata.namespace_or_default
        name, tie = as_text(owner if gang is None else gang), [row.name, *(labels.get(key, "") for key in row.gang_by)]
        return Match(
            GangId(namespace, name, " ".join([*tie, *(labels.get(key, "") for key in row.run_by)])),
            GangId(namespace, name, " ".join(tie)),
            alias(row.name, namespace, as_text(owner)),
            as_text(role).lower(),
            size,
            as_text(bundle),
            attempt if isinstance(attempt, int) else None,
            as_text(parent).lower(),
        )


@lru_cache(maxsize=4)
def table_of(further: str = "[]") -> Table:
    return Table(further)


def alias(row: str, namespace: str, name: str) -> str:
    return f"{row} {namespace}/{name}"
