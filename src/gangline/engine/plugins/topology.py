"""A required topology: the first pod of a bond may go to any domain, and the rest must join it."""

from collections.abc import Iterator
from typing import Self

from gangline.engine.plugins.interface import Limit, PodConstraint, Subject, closed
from gangline.engine.tables.arrays import room_where
from gangline.engine.tables.view import Mark, View
from gangline.model.reasons import Cause, CauseKind
from gangline.model.topologies import Bond, narrowest_label


class OneDomain(PodConstraint, frozen=True):
    """It carries the preferred topologies too, which only `placement.siting` reads."""

    bonds: tuple[Bond, ...]

    @classmethod
    def sign(cls, subject: Subject) -> Self | None:
        return cls(subject.needs.bonds) if subject.needs.bonds and not subject.terminating else None

    def marks(self) -> list[Mark]:
        return [mark_of(bond) for bond in self.bonds]

    def topology_keys(self) -> list[str]:
        return [bond.required for bond in self.bonds if bond.required]

    def limits(self, view: View) -> Iterator[Limit]:
        for bond in self.bonds:
            if bond.required:
                yield from _limits(view, bond.required, mark_of(bond))


def mark_of(bond: Bond) -> Mark:
    """Members that agree on what is required are bound together, whatever else each prefers."""
    return Bond(bond.name, bond.required, ())


def _limits(view: View, key: str, mark: Mark) -> Iterator[Limit]:
    column, label = view.nodes.label(key), narrowest_label(key)
    labelled = view.nodes.remember(
        ("labelled", key), lambda: closed(Cause(CauseKind.MISSING_LABEL, label), column.codes == 0)
    )
    yield labelled
    members = view.count_by_domain(mark, column.codes, column.size)
    is_first = not members.any()
    room = labelled.room if is_first else room_where(members > 0)[column.codes]
    yield Limit(Cause(CauseKind.TOPOLOGY, label), room, (mark, is_first), first_pod_only=is_first, joins=column.codes)
