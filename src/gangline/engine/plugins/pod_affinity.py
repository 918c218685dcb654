"""Required pod affinity.

A pod counts only if it matches all of the terms. The first pod of a set that attracts itself may go to any
node that has the topology keys, and the rest must follow it.
"""

from collections.abc import Iterator
from typing import Self

from gangline.engine.plugins.interface import Awaited, FilterResult, PodFilter, Subject
from gangline.engine.tables.arrays import Ints, room_where
from gangline.engine.tables.terms import SelectorTerm
from gangline.engine.tables.view import Tag, View
from gangline.model.pod_spec import PodSpec
from gangline.model.reasons import Cause, CauseKind


class AffinityTerm(SelectorTerm, frozen=True):
    """All of a pod's required affinity, as one term. As a tag, it is left by the pods that it selects."""

    topology_keys: tuple[str, ...]


class PodAffinity(PodFilter, frozen=True):
    """Keeps a pod to the domains that have a pod which its term selects."""

    own: AffinityTerm | None
    selected_by: frozenset[AffinityTerm]

    @classmethod
    def selector_terms(cls, spec: PodSpec) -> list[AffinityTerm]:
        keys = tuple(sorted({term.topology_key for term in spec.affinity}))
        return [AffinityTerm(tuple(term.pods for term in spec.affinity), keys)] if keys else []

    @classmethod
    def sign(cls, subject: Subject) -> Self | None:
        own = next(iter(cls.selector_terms(subject.spec)), None)
        selected_by = frozenset(term for term in subject.selected_by if isinstance(term, AffinityTerm))
        return cls(own, selected_by) if own or selected_by else None

    def tags(self) -> frozenset[AffinityTerm]:
        return self.selected_by

    def nominee_tags(self) -> Iterator[Tag]:
        if self.own in self.selected_by:
            yield Awaited(self.own)

    def topology_keys(self) -> set[str]:
        return {key for term in self.relies_on() for key in term.topology_keys}

    def relies_on(self) -> frozenset[AffinityTerm]:
        return self.selected_by | {self.own} if self.own else self.selected_by

    def results(self, view: View) -> Iterator[FilterResult]:
        if self.own:
            counts = _counts(view, self.own, self.own)
            first = self.own in self.selected_by and not any(by_domain.any() for by_domain in counts.values())
            for key, by_domain in counts.items():
                cause, domains = Cause(CauseKind.POD_AFFINITY, key), view.nodes.label(key).codes
                room = room_where(domains > 0 if first else (by_domain > 0)[domains])
                yield FilterResult(
                    cause, room, (self.own, key, first), eased_by=self.own, first_pod_only=first, joins=domains
                )
        yield from self._guards(view, skip=self.own)

    def guards(self, view: View) -> Iterator[FilterResult]:
        return self._guards(view, skip=None)

    def _guards(self, view: View, skip: AffinityTerm | None) -> Iterator[FilterResult]:
        """Keeps a selected pod to the domain of a nominee that counts on being the first of its set.

        That nomination would be spoilt if another of the set started elsewhere.
        """
        for term in self.selected_by:
            if term == skip or Awaited(term) not in view.tags:
                continue
            awaited, selected = _counts(view, term, Awaited(term)), _counts(view, term, term)
            if all((awaited[key] == selected[key]).all() for key in term.topology_keys):
                for key, by_domain in awaited.items():
                    room = room_where((by_domain > 0)[view.nodes.label(key).codes])
                    yield FilterResult(Cause(CauseKind.HELD), room, eased_by=term, first_pod_only=True)


def _counts(view: View, term: AffinityTerm, tag: Tag) -> dict[str, Ints]:
    columns = {key: view.nodes.label(key) for key in term.topology_keys}
    return {key: view.count_by_domain(tag, column.codes, column.size) for key, column in columns.items()}
