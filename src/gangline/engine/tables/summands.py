"""A selector as a sum of plainer ones, which many jobs share or which select few pods.

"Any job but mine" selects nearly every pod, and each job has its own, so pods would each leave a tag for every job. It
is "any job" less "my job": all jobs share the first, and the second selects few.

As a rule, a *summand* asks only that some labels exist or have one value each, in one namespace. So the summands that
can select a pod depend on that pod's labels, and not on how many jobs there are.
"""

from collections.abc import Callable, Container, Iterable, Sequence
from functools import lru_cache
from itertools import chain, groupby, product
from math import prod
from operator import attrgetter
from typing import Self

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from gangline.engine.tables.arrays import Ints
from gangline.engine.tables.terms import SelectorTerm
from gangline.engine.tables.view import Tag, View
from gangline.model.selectors import Operator, PodSelector, Requirement, Selector

Selectors = tuple[PodSelector, ...]  # a pod must match them all
_Sum = list[tuple[Selector, int]]  # each with its sign

# Each label multiplies the summands. A selector may have so many more of them than it has values.
_MAX_EXTRA_SUMMANDS = 32
_OPPOSITE = {Operator.NOT_IN: Operator.IN, Operator.DOES_NOT_EXIST: Operator.EXISTS}


class PodsMatching(Struct, frozen=True, cache_hash=True):
    """The pods that a selector picks, counted by the tags of its summands."""

    signs: tuple[tuple[SelectorTerm, int], ...] = ()

    @classmethod
    def of(cls, selectors: Selectors, tag: Callable[[Selectors], SelectorTerm]) -> Self:
        return cls(tuple([(tag(each), sign) for each, sign in summands_of(selectors)]))

    @property
    def summands(self) -> list[SelectorTerm]:
        return [summand for summand, _ in self.signs]

    def includes(self, tags: Container[Tag]) -> bool:
        """Whether a pod with these tags is one of them."""
        return sum([sign for summand, sign in self.signs if summand in tags]) > 0

    def count_by_domain(self, view: View, domains: Ints, size: int) -> Ints:
        totals = np.zeros(size, np.int64)
        for summand, sign in self.signs:
            if summand in view.tags:
                totals += sign * view.count_by_domain(summand, domains, size)
        return totals


@lru_cache(maxsize=256)
def summands_of(selectors: Selectors) -> list[tuple[Selectors, int]]:
    """Summands with signs. Those of the summands that select a pod add up to 1 if these selectors do, and else to 0."""
    if any(selector.labels is None for selector in selectors):
        return []
    named = [selector.namespaces for selector in selectors if selector.namespace_labels is None]
    by_label = {replace(each, labels=()): None for each in selectors if each.namespace_labels is not None}
    scopes: list[tuple[Selectors, int]] = [(tuple(by_label), 1)]
    if named:
        scopes = [
            ((PodSelector((), frozenset({name})), *by_label), 1) for name in sorted(frozenset.intersection(*named))
        ]
    elif len(selectors) == 1 and not selectors[0].namespaces:
        in_namespaces = _multiplied_out(selectors[0].namespace_labels or (), 1)
        scopes = [((PodSelector((), frozenset(), labels),), sign) for labels, sign in in_namespaces]
    return [
        ((replace(first, labels=labels), *others), sign * scope_sign)
        for labels, sign in _multiplied_out([x for each in selectors for x in each.labels or ()], len(scopes))
        for (first, *others), scope_sign in scopes
    ]


def _multiplied_out(requirements: Sequence[Requirement], size: int) -> _Sum:
    """The product of each label's sum, which is to be taken `size` times."""
    ordered = sorted(set(requirements))
    sums = [_as_sum(tuple(theirs)) for _, theirs in groupby(ordered, attrgetter("key"))]
    if size * prod(map(len, sums)) > size + sum(len(each.values) for each in ordered) + _MAX_EXTRA_SUMMANDS:
        return _less_those_excluded(ordered)
    return [
        (tuple(chain.from_iterable(labels for labels, _ in parts)), prod(sign for _, sign in parts))
        for parts in product(*sums)
    ]


def _less_those_excluded(requirements: Sequence[Requirement]) -> _Sum:
    """A short sum of less plain summands: all that have what is required, less those that each negation excludes."""
    required = tuple(each for each in requirements if each.operator not in _OPPOSITE)
    negations = [each for each in requirements if each.operator in _OPPOSITE]
    # One that several exclude is taken off only by the first.
    return [(required, 1)] + [
        ((replace(each, operator=_OPPOSITE[each.operator]), *required, *negations[:index]), -1)
        for index, each in enumerate(negations)
    ]


def _as_sum(requirements: Selector) -> _Sum:
    """All the requirements on one label."""
    key, operators = requirements[0].key, {each.operator for each in requirements}
    exists = (Requirement(key, Operator.EXISTS),)
    listed = [set(each.values) for each in requirements if each.operator is Operator.IN]
    excluded = {value for each in requirements if each.operator is Operator.NOT_IN for value in each.values}

    def one_by_one(values: Iterable[str], sign: int) -> _Sum:
        return [((Requirement(key, Operator.IN, (value,)),), sign) for value in sorted(values)]

    if operators & {Operator.GREATER, Operator.LESS}:
        return [(requirements, 1)]
    if Operator.DOES_NOT_EXIST in operators:
        return [] if listed or Operator.EXISTS in operators else [((), 1), (exists, -1)]
    if listed:
        return one_by_one(set.intersection(*listed) - excluded, 1)
    return [(exists if Operator.EXISTS in operators else (), 1), *one_by_one(excluded, -1)]
