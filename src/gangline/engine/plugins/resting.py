"""The nodes that rest because their kubelets keep rejecting pods. `cluster.rests` decides which those are."""

from collections.abc import Iterator
from typing import Self

from gangline.engine.plugins.interface import NodeFilter, Subject
from gangline.engine.tables.arrays import Mask
from gangline.engine.tables.nodes import NodeTable
from gangline.model.reasons import Cause, CauseKind


class Resting(NodeFilter, frozen=True):
    """Keeps every pod off the resting nodes, whatever it tolerates."""

    @classmethod
    def sign(cls, subject: Subject) -> Self:
        return cls()

    def refusals(self, nodes: NodeTable) -> Iterator[tuple[Cause, Mask]]:
        if nodes.resting:
            yield Cause(CauseKind.RESTING), nodes.named(nodes.resting)
