"""Required pod affinity.

A pod counts only if it matches all of the terms. The first pod of a set that attracts itself may go to any
node that has the topology keys, and the rest must follow it.
"""

from collections.abc import Iterator
from typing import Self

from gangline.engine.plugins.interface import Awaited, CountingTerm, FilterResult, PodFilter, Subject, awaited_of
from gangline.engine.tables.arrays import room_where
from gangline.engine.tables.summands import PodsMatching
from gangline.engine.tables.terms import SelectorTerm
from gangline.engine.tables.view import View
from gangline.model.pod_spec import PodSpec
from gangline.model.reasons import Cause, CauseKind


class AffinitySummand(SelectorTerm, frozen=True):
    """A summand of required affinity. As a tag, it is left by the pods that it selects."""


class AffinityTerm(CountingTerm, frozen=True):
    """All of a pod's required affinity, as one term."""

    topology_keys: tuple[str, ...]


class PodAffinity(PodFilter, frozen=True):
    """Keeps a pod to the domains that have a pod which its term selects."""

    own: AffinityTerm | None
    selected_by: frozenset[SelectorTerm]

    @classmethod
    def selector_terms(cls, spec: PodSpec) -> list[SelectorTerm]:
        return _term_of(spec).pods.summands if spec.affinity else []

    @classmethod
    def sign(cls, subject: Subject) -> Self | None:
        own = _term_of(subject.spec) if subject.spec.affinity else None
        selected_by = subject.selected_by_any(AffinitySummand)
        return cls(own, selected_by) if own or selected_by else None

    def tags(self) -> frozenset[SelectorTerm]:
        return self.selected_by

    def nominee_tags(self) -> list[Awaited]:
        return self.own.awaited() if self.own and self.own.pods.includes(self.selected_by) else []

    def topology_keys(self) -> tuple[str, ...]:
        return self.own.topology_keys if self.own else ()

    def relies_on(self) -> frozenset[SelectorTerm]:
        return self.selected_by.union(self.own.pods.summands) if self.own else self.selected_by

    def results(self, view: View) -> Iterator[FilterResult]:
        if own := self.own:
            columns = {key: view.nodes.label(key) for key in own.topology_keys}
            counts = {key: own.pods.count_by_domain(view, each.codes, each.size) for key, each in columns.items()}
            first = own.pods.includes(self.selected_by) and not any(by_domain.any() for by_domain in counts.values())
            for key, by_domain in counts.items():
                cause, domains = Cause(CauseKind.POD_AFFINITY, key), columns[key].codes
                room = room_where(domains > 0 if first else (by_domain > 0)[domains])
                yield FilterResult(
                    cause, room, (own, key, first), eased_by=own.pods, first_pod_only=first, joins=domains
                )
        yield from self._guards(view, skip=self.own)

    def guards(self, view: View) -> Iterator[FilterResult]:
        return self._guards(view, skip=None)

    def _guards(self, view: View, skip: AffinityTerm | None) -> Iterator[FilterResult]:
        """Keeps a selected pod to the domain of a nominee that counts on being the first of its set.

        That nomination would be spoilt if another of the set started elsewhere.
        """
        for tag in awaited_of(view, self.selected_by):
            if not isinstance(term := tag.term, AffinityTerm) or term == skip:
                continue
            columns = [view.nodes.label(key) for key in term.topology_keys]
            awaited = [(each, view.count_by_domain(tag, each.codes, each.size)) for each in columns]
            if all(
                (counts == term.pods.count_by_domain(view, each.codes, each.size)).all() for each, counts in awaited
            ):
                for column, counts in awaited:
                    room, keys = room_where((counts > 0)[column.codes]), term.topology_keys
                    yield FilterResult(
                        Cause(CauseKind.HELD), room, eased_by=term.pods, first_pod_only=True, guarded_keys=keys
                    )


def _term_of(spec: PodSpec) -> AffinityTerm:
    pods = PodsMatching.of(tuple(term.pods for term in spec.affinity), AffinitySummand)
    return AffinityTerm(pods, tuple(sorted({term.topology_key for term in spec.affinity})))
