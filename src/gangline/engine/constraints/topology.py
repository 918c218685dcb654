"""A required topology: the first member may go to any domain, and the rest must join it."""

from collections.abc import Iterator
from typing import Self

from gangline.engine.rules import Limit, PodConstraint, Subject, closed
from gangline.engine.state.arrays import room_where
from gangline.engine.state.view import Mark, View
from gangline.model.reasons import Cause, CauseKind


class OneDomain(PodConstraint, frozen=True):
    gang: str
    key: str

    @classmethod
    def sign(cls, subject: Subject) -> Self | None:
        return cls(*subject.needs.together) if subject.needs.together and not subject.terminating else None

    def marks(self) -> list[Mark]:
        return [self]

    def topology_keys(self) -> list[str]:
        return [self.key]

    def limits(self, view: View) -> Iterator[Limit]:
        column = view.nodes.label(self.key)
        yield closed(Cause(CauseKind.MISSING_LABEL, self.key), column.codes == 0)
        members = view.count_by_domain(self, column.codes, column.size)
        is_first = not members.any()
        room = room_where(column.codes > 0 if is_first else (members > 0)[column.codes])
        yield Limit(
            Cause(CauseKind.TOPOLOGY, self.key), room, (self, is_first), first_pod_only=is_first, joins=column.codes
        )
