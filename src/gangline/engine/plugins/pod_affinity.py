"""Required pod affinity.

A pod counts only if it matches all of the terms. The first pod of a set that attracts itself may go to any
node that has the topology keys, and the rest must follow it.
"""

from collections.abc import Iterator
from typing import Self

from gangline.engine.plugins.interface import Awaited, Limit, PodConstraint, Subject
from gangline.engine.tables.arrays import Ints, room_where
from gangline.engine.tables.terms import Probe
from gangline.engine.tables.view import Mark, View
from gangline.model.pod_spec import Needs
from gangline.model.reasons import Cause, CauseKind


class Attraction(Probe, frozen=True):
    """As a mark, it is left by the pods that it selects."""

    topology_keys: tuple[str, ...]


class PodAffinity(PodConstraint, frozen=True):
    own: Attraction | None
    selected_by: frozenset[Attraction]

    @classmethod
    def probes(cls, needs: Needs) -> list[Attraction]:
        keys = tuple(sorted({term.topology_key for term in needs.affinity}))
        return [Attraction(tuple(term.pods for term in needs.affinity), keys)] if keys else []

    @classmethod
    def sign(cls, subject: Subject) -> Self | None:
        own = next(iter(cls.probes(subject.needs)), None)
        selected_by = frozenset(probe for probe in subject.selected_by if isinstance(probe, Attraction))
        return cls(own, selected_by) if own or selected_by else None

    def marks(self) -> frozenset[Attraction]:
        return self.selected_by

    def nominee_marks(self) -> Iterator[Mark]:
        if self.own in self.selected_by:
            yield Awaited(self.own)

    def topology_keys(self) -> set[str]:
        return {key for probe in self.relies_on() for key in probe.topology_keys}

    def relies_on(self) -> frozenset[Attraction]:
        return self.selected_by | {self.own} if self.own else self.selected_by

    def limits(self, view: View) -> Iterator[Limit]:
        if self.own:
            counts = _counts(view, self.own, self.own)
            first = self.own in self.selected_by and not any(by_domain.any() for by_domain in counts.values())
            for key, by_domain in counts.items():
                cause, domains = Cause(CauseKind.POD_AFFINITY, key), view.nodes.label(key).codes
                room = room_where(domains > 0 if first else (by_domain > 0)[domains])
                yield Limit(cause, room, (self.own, key, first), eased_by=self.own, first_pod_only=first, joins=domains)
        yield from self._guards(view, skip=self.own)

    def guards(self, view: View) -> Iterator[Limit]:
        return self._guards(view, skip=None)

    def _guards(self, view: View, skip: Attraction | None) -> Iterator[Limit]:
        """A nominee that counts on being the first of its set is spoiled if another starts elsewhere."""
        for probe in self.selected_by:
            if probe == skip or Awaited(probe) not in view.marks:
                continue
            awaited, selected = _counts(view, probe, Awaited(probe)), _counts(view, probe, probe)
            if all((awaited[key] == selected[key]).all() for key in probe.topology_keys):
                for key, by_domain in awaited.items():
                    room = room_where((by_domain > 0)[view.nodes.label(key).codes])
                    yield Limit(Cause(CauseKind.HELD), room, eased_by=probe, first_pod_only=True)


def _counts(view: View, probe: Attraction, mark: Mark) -> dict[str, Ints]:
    columns = {key: view.nodes.label(key) for key in probe.topology_keys}
    return {key: view.count_by_domain(mark, column.codes, column.size) for key, column in columns.items()}
