"""What dated reservations mean for one waiting pod. `cluster.dated` works that out."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from gangline.engine.plugins.interface import NodeFilter, Scorer, Subject
from gangline.engine.tables.arrays import Ints, Mask
from gangline.engine.tables.nodes import NodeTable
from gangline.model.reasons import Cause, CauseKind

_LAST_CHOICE_POINTS = 10**11  # more than any preference of a pod's, and less than a node that rejects pods


@dataclass
class ReservedNodes:
    """The nodes of each reservation that has not ended, as a `NodeTable` offers them."""

    of: dict[str, frozenset[str]] = field(default_factory=dict)


def reserved_nodes(nodes: NodeTable, reservations: tuple[str, ...]) -> Mask:
    """The nodes of any of these reservations. Do not write to it."""
    of = nodes.offer(ReservedNodes).of
    return nodes.remember_mask(
        (ReservedNodes, reservations), lambda: nodes.named(node for name in reservations for node in of.get(name, ()))
    )


class Dated(NodeFilter, frozen=True):
    """Keeps a pod off the nodes that are reserved for others, or will be before it ends. The fields name them."""

    active: tuple[str, ...] = ()
    soon: tuple[tuple[str, tuple[str, ...]], ...] = ()  # each with those of its own that come first, and stay open
    own: tuple[str, ...] = ()  # those that are active, and list its queue
    keeps_to_its_own: bool = False  # no pod asks for this: `placement.dated` sets it, to fix a gang's charge

    @classmethod
    def sign(cls, subject: Subject) -> Self | None:
        return subject.fact(cls)

    def refusals(self, nodes: NodeTable) -> Iterator[tuple[Cause, Mask]]:
        for name in self.active:
            yield Cause(CauseKind.DATED, name), reserved_nodes(nodes, (name,))
        for name, own in self.soon:
            yield Cause(CauseKind.DATED_SOON, name), reserved_nodes(nodes, (name,)) & ~reserved_nodes(nodes, own)
        if self.keeps_to_its_own:
            yield Cause(CauseKind.NOT_RESERVED, self.own[0]), ~reserved_nodes(nodes, self.own)


class LastChoice(Scorer, frozen=True):
    """Puts last the nodes that are reserved for later, for a pod that does not say when it ends."""

    reservations: tuple[str, ...]

    @classmethod
    def sign(cls, subject: Subject) -> Self | None:
        return subject.fact(cls)

    def points(self, nodes: NodeTable) -> Ints:
        return reserved_nodes(nodes, self.reservations) * np.int64(-_LAST_CHOICE_POINTS)
