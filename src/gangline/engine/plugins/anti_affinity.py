"""Required pod anti-affinity, in both directions: a pod's own terms, and those of pods that select it."""

from collections.abc import Iterator
from typing import Self

import numpy as np
from msgspec import Struct

from gangline.engine.plugins.interface import BlockingPods, DomainCapacity, FilterResult, PodFilter, Subject, closed
from gangline.engine.tables.arrays import PLENTY, Ints
from gangline.engine.tables.terms import SelectorTerm
from gangline.engine.tables.view import Tag, View
from gangline.model.pod_spec import PodSpec
from gangline.model.reasons import Cause, CauseKind


class AntiAffinityTerm(SelectorTerm, frozen=True):
    """One term of required anti-affinity. As a tag, it is left by the pods that it selects."""

    topology_key: str


class Carried(Struct, frozen=True, cache_hash=True):
    """The tag of the pods that have the term."""

    term: AntiAffinityTerm


class AntiAffinity(PodFilter, frozen=True):
    """Keeps a pod out of the domains of the pods that its terms select, and of those whose terms select it."""

    own: frozenset[AntiAffinityTerm]
    selected_by: frozenset[AntiAffinityTerm]

    @classmethod
    def selector_terms(cls, spec: PodSpec) -> list[AntiAffinityTerm]:
        return [AntiAffinityTerm((term.pods,), term.topology_key) for term in spec.anti_affinity]

    @classmethod
    def sign(cls, subject: Subject) -> Self | None:
        own = frozenset(cls.selector_terms(subject.spec))
        selected_by = frozenset(term for term in subject.selected_by if isinstance(term, AntiAffinityTerm))
        return cls(own, selected_by) if own or selected_by else None

    def tags(self) -> Iterator[Tag]:
        yield from self.selected_by
        yield from map(Carried, self.own)

    def topology_keys(self) -> set[str]:
        return {term.topology_key for term in self.own | self.selected_by}

    def without(self, causes: frozenset[Cause]) -> Self:
        """A pod that gives up a term is still repelled by the other pods that have it."""
        kept = frozenset(term for term in self.own if Cause(CauseKind.ANTI_AFFINITY, term.topology_key) not in causes)
        return self if kept == self.own else type(self)(kept, self.selected_by)

    def results(self, view: View) -> Iterator[FilterResult]:
        mutual = self.own & self.selected_by
        # The other terms can only close domains, so one result serves all that have the same key.
        closing: dict[Cause, list[Tag]] = {}
        for term in self.own - mutual:
            closing.setdefault(Cause(CauseKind.ANTI_AFFINITY, term.topology_key), []).append(term)
        for term in self.selected_by - mutual:
            closing.setdefault(Cause(CauseKind.OTHERS_ANTI_AFFINITY, term.topology_key), []).append(Carried(term))
        for cause, tags in closing.items():
            codes, taken, blocking = _taken(view, cause.subject, tags)
            yield closed(cause, (taken > 0)[codes], blocking)
        for term in mutual:
            cause = Cause(CauseKind.ANTI_AFFINITY, term.topology_key)
            codes, taken, blocking = _taken(view, term.topology_key, [term, Carried(term)])
            room = 1 - taken
            room[0] = PLENTY
            if blocking.domains is None:
                yield FilterResult(cause, room[codes], name=term, exclusive=True, blocking=blocking)
            else:
                yield DomainCapacity.of(cause, codes, room, term, blocking)


def _taken(view: View, key: str, tags: list[Tag]) -> tuple[Ints, Ints, BlockingPods]:
    """Returns each node's domain; by domain, 1 where a pod has left any of these tags; and those pods."""
    column = view.nodes.label(key)
    taken = np.zeros(column.size, np.int64)
    taken[column.codes[view.tagged(tags)]] = 1
    taken[0] = 0
    return column.codes, taken, BlockingPods(frozenset(tags), None if view.nodes.is_per_node(key) else column.codes)
