"""The nodes of `--node-selector`. The others stay in the table, since their pods count for affinity and spread."""

from collections.abc import Iterator
from typing import Self

from gangline.engine.plugins.interface import NodeFilter, Subject
from gangline.engine.tables.arrays import Mask
from gangline.engine.tables.nodes import NodeTable
from gangline.model.reasons import Cause, CauseKind


class Pool(NodeFilter, frozen=True):
    """Keeps every pod to the nodes that we manage."""

    @classmethod
    def sign(cls, subject: Subject) -> Self:
        return cls()

    def refusals(self, nodes: NodeTable) -> Iterator[tuple[Cause, Mask]]:
        yield Cause(CauseKind.POOL), ~nodes.in_pool()
