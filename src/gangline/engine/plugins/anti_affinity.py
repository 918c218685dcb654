"""Required pod anti-affinity, in both directions: a pod's own terms, and those of pods that select it.

A term is counted as the sum of its summands (see `summands_of`), so that a pod's tags do not grow with the number of
jobs that keep away from all others.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
from msgspec import Struct

from gangline.engine.plugins.interface import BlockingPods, DomainCapacity, FilterResult, PodFilter, Subject
from gangline.engine.tables.arrays import PLENTY, Ints
from gangline.engine.tables.terms import SelectorTerm, summands_of
from gangline.engine.tables.view import Tag, View
from gangline.model.pod_spec import PodSpec, PodTerm
from gangline.model.reasons import Cause, CauseKind


class Summand(SelectorTerm, frozen=True):
    """One summand of a term of required anti-affinity. As a tag, it is left by the pods that it selects."""

    topology_key: str
    sign: int
    # 0 for a term that is its own only summand. The others count from 1 in each pod: it leaves a tag only once, so
    # where several of its terms have a summand in common, each needs its own copy.
    copy: int


class AntiAffinityTerm(NamedTuple):
    """One term of required anti-affinity, with its summands."""

    whole: PodTerm
    summands: frozenset[Summand]


class Carried(Struct, frozen=True, cache_hash=True):
    """The tag of the pods that have the term, or the summand."""

    term: PodTerm | Summand


class AntiAffinity(PodFilter, frozen=True):
    """Keeps a pod out of the domains of the pods that its terms select, and of those whose terms select it."""

    own: frozenset[AntiAffinityTerm]
    selected_by: frozenset[Summand]

    @classmethod
    def selector_terms(cls, spec: PodSpec) -> list[Summand]:
        return [summand for term in _terms_of(spec.anti_affinity) for summand in term.summands]

    @classmethod
    def sign(cls, subject: Subject) -> Self | None:
        own = _terms_of(subject.spec.anti_affinity)
        selected_by = frozenset(term for term in subject.selected_by if isinstance(term, Summand))
        return cls(own, selected_by) if own or selected_by else None

    def tags(self) -> Iterator[Tag]:
        yield from self.selected_by
        for term in self.own:
            yield from map(Carried, term.summands)
            if len(term.summands) > 1:
                yield Carried(term.whole)

    def topology_keys(self) -> set[str]:
        return {term.whole.topology_key for term in self.own} | {each.topology_key for each in self.selected_by}

    def without(self, causes: frozenset[Cause]) -> Self:
        """A pod that gives up a term is still repelled by the other pods that have it."""
        kept = frozenset(x for x in self.own if Cause(CauseKind.ANTI_AFFINITY, x.whole.topology_key) not in causes)
        return self if kept == self.own else type(self)(kept, self.selected_by)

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
    copies = Counter[object]()
    expanded = []
    for term in dict.fromkeys(terms):
        summands = []
        for selector, sign in summands_of(term.pods):
            key = selector, term.topology_key, sign
            copies[key] += selector != term.pods
            summands.append(Summand((selector,), term.topology_key, sign, 0 if selector == term.pods else copies[key]))
        expanded.append(AntiAffinityTerm(term, frozenset(summands)))
    return frozenset(expanded)


@lru_cache(maxsize=256)
def _rules_of(plugin: AntiAffinity) -> list[_Rule]:
    # Most terms can only close domains, so one rule serves all that have the same key.
    closing: dict[Cause, dict[Tag, int]] = {}
    mutual = []
    for summand in plugin.selected_by:
        closing.setdefault(Cause(CauseKind.OTHERS_ANTI_AFFINITY, summand.topology_key), {})[Carried(summand)] = (
            summand.sign
        )
    for whole, summands in plugin.own:
        cause = Cause(CauseKind.ANTI_AFFINITY, whole.topology_key)
        weights: dict[Tag, int] = {summand: summand.sign for summand in summands}
        if sum(summand.sign for summand in summands & plugin.selected_by):
            carried = Carried(whole if len(summands) > 1 else next(iter(summands)))
            mutual.append(_Rule.of(cause, weights | {carried: 1}, whole))
            # The pods that have the same term count for that rule alone.
            others = closing[Cause(CauseKind.OTHERS_ANTI_AFFINITY, whole.topology_key)]
            if others.pop(carried, None) is None:
                others[carried] = -1
        else:
            closing.setdefault(cause, {}).update(weights)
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
