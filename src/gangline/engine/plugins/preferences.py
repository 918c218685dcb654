"""The pod's own preferences, in points on the scale of an affinity term's weight (1 to 100).

kube-scheduler scales each score by its range over the feasible nodes. We do not: a node's points then depend on that
node and its domains alone, which is what lets a batch be placed without scoring again.
"""

from collections.abc import Iterator
from typing import Self

import numpy as np

from gangline.engine.plugins.interface import DomainScore, Scorer, Subject
from gangline.engine.tables.arrays import Ints
from gangline.engine.tables.nodes import NodeTable
from gangline.engine.tables.summands import PodsMatching
from gangline.engine.tables.taints import TaintIndex
from gangline.engine.tables.terms import SelectorTerm
from gangline.engine.tables.view import View
from gangline.model.nodes import Toleration
from gangline.model.pod_spec import PodSpec
from gangline.model.selectors import NodeTerm

# kube-scheduler weighs taints against affinity and spread as 3 to 2.
_TAINT_POINTS = 150
_SPREAD_POINTS = 100
# A node outside every domain would otherwise always look the emptiest.
_OUTSIDE_SPREAD_POINTS = 10**9
_AVOIDED_POINTS = 10**12

_Term = tuple[int, PodsMatching, str]  # the points for each of these pods, and the topology key


class Rejections(Scorer, frozen=True):
    """Puts last the nodes whose kubelet keeps failing pods. No preference of a pod's outweighs that."""

    @classmethod
    def sign(cls, subject: Subject) -> Self:
        return cls()

    def points(self, nodes: NodeTable) -> Ints | None:
        return nodes.named(nodes.avoided) * np.int64(-_AVOIDED_POINTS) if nodes.avoided else None


class SoftTaints(Scorer, frozen=True):
    """Takes points off for each `PreferNoSchedule` taint that the pod does not tolerate."""

    tolerations: tuple[Toleration, ...]

    @classmethod
    def sign(cls, subject: Subject) -> Self:
        return cls(subject.spec.tolerations)

    def points(self, nodes: NodeTable) -> Ints | None:
        taints = TaintIndex.of(nodes, are_soft=True)
        return -_TAINT_POINTS * taints.count_untolerated(self.tolerations) if taints else None


class PreferredNodes(Scorer, frozen=True):
    """Preferred node affinity: a node gains the weight of each term that it matches."""

    terms: tuple[tuple[int, NodeTerm], ...]

    @classmethod
    def sign(cls, subject: Subject) -> Self | None:
        return cls(subject.spec.preferred_nodes) if subject.spec.preferred_nodes else None

    def points(self, nodes: NodeTable) -> Ints:
        points = np.zeros(nodes.size, np.int64)
        for weight, term in self.terms:
            points += weight * nodes.matching(term)
        return points


class PreferredSummand(SelectorTerm, frozen=True):
    """A summand for pods that another would like to be near or far from. As a tag, it is left by those pods."""


class SoftSpreadSummand(SelectorTerm, frozen=True):
    """A summand for pods that another would like to see spread. As a tag, it is left by those not terminating."""


class _ByNeighbours(Scorer, frozen=True):
    """A scorer that gives a node points for each selected pod in its domain."""

    terms: tuple[_Term, ...]
    selected_by: frozenset[SelectorTerm]

    @classmethod
    def terms_of(cls, spec: PodSpec) -> list[_Term]:
        raise NotImplementedError

    @classmethod
    def selector_terms(cls, spec: PodSpec) -> list[SelectorTerm]:
        return [summand for _, pods, _ in cls.terms_of(spec) for summand in pods.summands]

    def tags(self) -> frozenset[SelectorTerm]:
        return self.selected_by

    def domain_scores(self, view: View) -> Iterator[DomainScore]:
        for points, pods, key in self.terms:
            column = view.nodes.label(key)
            counts = pods.count_by_domain(view, column.codes, column.size)
            yield DomainScore(points, column.codes, counts, own=pods.includes(self.selected_by))


class PreferredPods(_ByNeighbours, frozen=True):
    """Preferred pod affinity and anti-affinity."""

    @classmethod
    def terms_of(cls, spec: PodSpec) -> list[_Term]:
        return [
            (weight, PodsMatching.of((term.pods,), PreferredSummand), term.topology_key)
            for weight, term in spec.preferred_pods
        ]

    @classmethod
    def sign(cls, subject: Subject) -> Self | None:
        terms, selected_by = cls.terms_of(subject.spec), subject.selected_by_any(PreferredSummand)
        return cls(tuple(terms), selected_by) if terms or selected_by else None


class SoftSpread(_ByNeighbours, frozen=True):
    """Topology spread that is only preferred (`ScheduleAnyway`)."""

    @classmethod
    def terms_of(cls, spec: PodSpec) -> list[_Term]:
        return [
            (
                -max(1, _SPREAD_POINTS // spread.max_skew),
                PodsMatching.of((spread.pods,), SoftSpreadSummand) if spread.pods.labels else PodsMatching(),
                spread.topology_key,
            )
            for spread in spec.spread
            if not spread.required
        ]

    @classmethod
    def sign(cls, subject: Subject) -> Self | None:
        terms, selected_by = cls.terms_of(subject.spec), subject.selected_by_any(SoftSpreadSummand)
        return cls(tuple(terms), selected_by) if (terms or selected_by) and not subject.terminating else None

    def points(self, nodes: NodeTable) -> Ints:
        outside = np.zeros(nodes.size, bool)
        for _, _, key in self.terms:
            outside |= nodes.label(key).codes == 0
        return outside * np.int64(-_OUTSIDE_SPREAD_POINTS)
