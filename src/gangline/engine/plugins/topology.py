"""A required topology: the first pod under a constraint may go to any domain, and the rest must join it."""

from collections.abc import Iterator
from typing import Self

from gangline.engine.plugins.interface import FilterResult, PodFilter, Subject, closed
from gangline.engine.tables.arrays import room_where
from gangline.engine.tables.view import Tag, View
from gangline.model.reasons import Cause, CauseKind
from gangline.model.topologies import TopologyConstraint, narrowest_label


class OneDomain(PodFilter, frozen=True):
    """Keeps the pods under each required constraint in one domain.

    It carries the preferred topologies too, which only the topology search reads.
    """

    topology_constraints: tuple[TopologyConstraint, ...]

    @classmethod
    def sign(cls, subject: Subject) -> Self | None:
        constraints = subject.spec.topology_constraints
        return cls(constraints) if constraints and not subject.terminating else None

    def tags(self) -> list[Tag]:
        return [tag_of(constraint) for constraint in self.topology_constraints]

    def topology_keys(self) -> list[str]:
        return [constraint.required for constraint in self.topology_constraints if constraint.required]

    def results(self, view: View) -> Iterator[FilterResult]:
        for constraint in self.topology_constraints:
            if constraint.required:
                yield from _results(view, constraint.required, tag_of(constraint))


def tag_of(constraint: TopologyConstraint) -> Tag:
    """The tag of the pods under a constraint. Those that require the same share it, whatever else each prefers."""
    return TopologyConstraint(constraint.name, constraint.required, ())


def _results(view: View, key: str, tag: Tag) -> Iterator[FilterResult]:
    column, label = view.nodes.label(key), narrowest_label(key)
    labelled = view.nodes.remember(
        ("labelled", key), lambda: closed(Cause(CauseKind.MISSING_LABEL, label), column.codes == 0)
    )
    yield labelled
    members = view.count_by_domain(tag, column.codes, column.size)
    is_first = not members.any()
    room = labelled.room if is_first else room_where(members > 0)[column.codes]
    yield FilterResult(
        Cause(CauseKind.TOPOLOGY, label), room, (tag, is_first), first_pod_only=is_first, joins=column.codes
    )
