"""Required pod anti-affinity, in both directions: a pod's own terms, and those of pods that select it.

A term is counted as the sum of its summands (see `tables.summands`), so that a pod's tags do not grow with the number
of jobs that keep away from all others.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
from msgspec import Struct

from gangline.engine.plugins.interface import BlockingPods, DomainCapacity, FilterResult, PodFilter, Subject
from gangline.engine.tables.arrays import PLENTY, Ints
from gangline.engine.tables.summands import Selectors, summands_of
from gangline.engine.tables.terms import SelectorTerm
from gangline.engine.tables.view import Tag, View
from gangline.model.pod_spec import PodSpec, PodTerm
from gangline.model.reasons import Cause, CauseKind


class Summand(SelectorTerm, frozen=True):
    """One summand of a term of required anti-affinity. As a tag, it is left by the pods that it selects."""

    topology_key: str
    # A pod leaves a tag only once. So where several of its terms have a summand in common, this is their signs' sum.
    weight: int
    is_whole: bool  # it is its term's only summand

    @property
    def node_label(self) -> str:
        return self.topology_key


class AntiAffinityTerm(NamedTuple):
    """One term of required anti-affinity, with its summands and their signs."""

    whole: PodTerm
    signs: tuple[tuple[Summand, int], ...]


class Carried(Struct, frozen=True, cache_hash=True):
    """The tag of the pods that have the term, or the summand."""

    term: PodTerm | Summand


class AntiAffinity(PodFilter, frozen=True):
    """Keeps a pod out of the domains of the pods that its terms select, and of those whose terms select it."""

    own: frozenset[AntiAffinityTerm]
    selected_by: frozenset[Summand]

    @classmethod
    def selector_terms(cls, spec: PodSpec) -> list[Summand]:
        return [summand for term in _terms_of(spec.anti_affinity) for summand, _ in term.signs]

    @classmethod
    def sign(cls, subject: Subject) -> Self | None:
        own = _terms_of(subject.spec.anti_affinity)
        selected_by = subject.selected_by_any(Summand)
        return cls(own, selected_by) if own or selected_by else None

    def tags(self) -> Iterator[Tag]:
        yield from self.selected_by
        for whole, signs in self.own:
            yield from [Carried(summand) for summand, _ in signs]
            if len(signs) > 1:
                yield Carried(whole)

    def topology_keys(self) -> set[str]:
        return {term.whole.topology_key for term in self.own} | {each.topology_key for each in self.selected_by}

    def without(self, causes: frozenset[Cause]) -> Self:
        """A pod that gives up a term is still repelled by the other pods that have it."""
        keys = {cause.subject for cause in causes if cause.kind is CauseKind.ANTI_AFFINITY}
        kept = [term for term in self.own if term.whole.topology_key not in keys]
        return self if len(kept) == len(self.own) else type(self)(frozenset(kept), self.selected_by)

    def results(self, view: View) -> Iterator[FilterResult]:
        for cause, tags, weights, mutual in _rules_of(self):
            room, by_domain, domains = _room(view, cause.subject, weights, 1 if mutual else PLENTY)
            blocking = BlockingPods(tags, domains, weights=weights)
            if mutual and domains is not None:
                yield DomainCapacity.of(cause, domains, by_domain.copy(), mutual, blocking)
            else:
                yield FilterResult(cause, room, name=mutual, exclusive=mutual is not None, blocking=blocking)


class _Rule(NamedTuple):
    """The pods that close their domains for one cause: those whose tags' weights add up to more than 0."""

    cause: Cause
    tags: frozenset[Tag]
    weights: Mapping[Tag, int]
    mutual: PodTerm | None  # set for a term that selects the pod that has it

    @classmethod
    def of(cls, cause: Cause, weights: Mapping[Tag, int], mutual: PodTerm | None = None) -> "_Rule":
        return cls(cause, frozenset(weights), weights, mutual)


@lru_cache(maxsize=256)
def _terms_of(terms: tuple[PodTerm, ...]) -> frozenset[AntiAffinityTerm]:
    sums: dict[PodTerm, list[tuple[Selectors, int]]] = {}
    weights = Counter[tuple[Selectors, str]]()
    for term in set(terms):
        summands = summands_of((term.pods,))
        if len(summands) == 1:  # terms that are spelt differently may come to the same
            sums[PodTerm(summands[0][0][0], term.topology_key)] = summands
        else:
            sums[term] = summands
            weights.update({(selectors, term.topology_key): sign for selectors, sign in summands})

    def signs(key: str, summands: list[tuple[Selectors, int]]) -> Iterator[tuple[Summand, int]]:
        for selectors, sign in summands:
            is_whole = len(summands) == 1
            yield Summand(selectors, key, 1 if is_whole else weights[selectors, key], is_whole), sign

    return frozenset(AntiAffinityTerm(term, tuple(signs(term.topology_key, each))) for term, each in sums.items())


@lru_cache(maxsize=256)
def _rules_of(plugin: AntiAffinity) -> list[_Rule]:
    # Most terms can only close domains, so one rule serves all that have the same key.
    closing: dict[Cause, dict[Tag, int]] = {}
    mutual = []
    for summand in plugin.selected_by:
        others = closing.setdefault(Cause(CauseKind.OTHERS_ANTI_AFFINITY, summand.topology_key), {})
        others[Carried(summand)] = summand.weight
    for whole, signs in plugin.own:
        cause = Cause(CauseKind.ANTI_AFFINITY, whole.topology_key)
        if sum([sign for summand, sign in signs if summand in plugin.selected_by]):
            carried = Carried(whole if len(signs) > 1 else signs[0][0])
            mutual.append(_Rule.of(cause, {**dict(signs), carried: 1}, whole))
            # The pods that have the same term count for that rule alone.
            others = closing[Cause(CauseKind.OTHERS_ANTI_AFFINITY, whole.topology_key)]
            if others.pop(carried, None) is None:
                others[carried] = -1
        else:
            weights = closing.setdefault(cause, {})
            for summand, sign in signs:
                weights[summand] = weights.get(summand, 0) + sign
    return [_Rule.of(cause, weights) for cause, weights in closing.items() if weights] + mutual


def _room(view: View, key: str, weights: Mapping[Tag, int], places: int) -> tuple[Ints, Ints, Ints | None]:
    """The room by node and by domain, and each node's domain unless it is its own.

    A domain has so many places, or none if it has a pod that these weights count.
    """
    # Jobs that have no pod on a node yet differ only in tags that are nowhere, so they share the answer.
    present = frozenset([each for each in weights.items() if each[0] in view.tags])

    def compute() -> tuple[Ints, Ints, Ints | None]:
        column = view.nodes.label(key)
        room = np.full(column.size, places, np.int64)
        if present:
            room[column.codes[view.count_by_node(dict(present)) > 0]] = 0
        room[0] = PLENTY
        return room[column.codes], room, None if view.nodes.is_per_node(key) else column.codes

    return view.remember((AntiAffinity, key, present, places), compute)
