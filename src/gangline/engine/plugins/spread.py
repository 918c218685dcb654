"""Topology spread that is required (`DoNotSchedule`).

A domain takes a pod if its count, with that pod, stays within `maxSkew` of the emptiest domain's. Only
*eligible* nodes form domains and have their pods counted, and terminating pods never count.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from msgspec.structs import replace

from gangline.engine.plugins.interface import (
    Awaited,
    BlockingPods,
    CountingTerm,
    DomainResult,
    FilterResult,
    NodeFilter,
    PodFilter,
    Subject,
    awaited_of,
    closed,
)
from gangline.engine.plugins.node_affinity import NodeAffinity
from gangline.engine.plugins.taints import Taints
from gangline.engine.tables.arrays import PLENTY, Ints, Mask, room_where
from gangline.engine.tables.nodes import NodeTable
from gangline.engine.tables.summands import PodsMatching
from gangline.engine.tables.terms import SelectorTerm
from gangline.engine.tables.view import Tag, View
from gangline.model.pod_spec import PodSpec
from gangline.model.reasons import Cause, CauseKind

_BEAR_ON_DOMAINS = (CauseKind.NODE_SELECTOR, CauseKind.NODE_AFFINITY, CauseKind.TAINT, CauseKind.CORDON)


class SpreadSummand(SelectorTerm, frozen=True):
    """A summand of a required spread constraint. As a tag, it is left by the pods that it selects."""


class SpreadTerm(CountingTerm, frozen=True):
    """One required spread constraint."""

    topology_key: str
    max_skew: int
    min_domains: int
    required_keys: tuple[str, ...]
    eligible_by: tuple[NodeFilter, ...]
    is_empty: bool  # Kubernetes lets the empty selector match the pod itself, but counts no pod for it

    def domains(self, nodes: NodeTable, cured: frozenset[Cause] = frozenset()) -> Ints:
        """Each node's domain, or 0 if the node is not eligible. The `cured` causes rule out no node."""

        def compute() -> Mask:
            eligible = nodes.present.copy()
            for key in self.required_keys:
                eligible &= nodes.label(key).codes > 0
            for constraint in self.eligible_by:
                if not cured:
                    eligible &= constraint.allowed(nodes)
                    continue
                for cause, refused in constraint.refusals(nodes):
                    if cause not in cured:
                        eligible &= ~refused
            return eligible

        key = SpreadTerm, self.required_keys, self.eligible_by, cured
        return nodes.label(self.topology_key).codes * nodes.remember_mask(key, compute)


@dataclass(slots=True, kw_only=True)
class Skew(DomainResult):
    """The result of a spread term that counts the pods being placed, so that each may open or close domains."""

    allowance: int  # how far a domain may be above the emptiest before the pod joins it
    compared: Mask  # by domain: those among which the emptiest is sought; with none, it counts as zero
    bound: Mask  # by domain: those that must stay within the allowance

    def open(self) -> Mask:
        return ~self.bound | (self.excess() <= 0)

    def excess(self) -> Ints:
        """By how many pods each domain is too full to take another."""
        return self.counts - self._emptiest(self.counts) - self.allowance

    def ceilings(self, capacity: Ints) -> Ints:
        most = self._emptiest(self.counts + capacity) + self.allowance + 1 - self.counts
        return np.minimum(capacity, np.where(self.bound, np.maximum(most, 0), PLENTY))

    def _emptiest(self, counts: Ints) -> int:
        compared = counts[self.compared]
        return int(compared.min()) if len(compared) else 0


class TopologySpread(PodFilter, frozen=True):
    """Keeps a pod out of the domains where it would break one of its own spread constraints, or a nominee's."""

    own: tuple[SpreadTerm, ...]
    selected_by: frozenset[SelectorTerm]
    cured: frozenset[Cause] = frozenset()  # only while a cure is tried out

    @classmethod
    def selector_terms(cls, spec: PodSpec) -> list[SelectorTerm]:
        return [summand for term in _terms_of(spec) for summand in term.pods.summands]

    @classmethod
    def sign(cls, subject: Subject) -> Self | None:
        if subject.terminating:
            return None
        own, selected_by = _terms_of(subject.spec), subject.selected_by_any(SpreadSummand)
        return cls(own, selected_by) if own or selected_by else None

    def tags(self) -> frozenset[SelectorTerm]:
        return self.selected_by

    def nominee_tags(self) -> list[Awaited]:
        return [tag for term in self.own for tag in term.awaited()]

    def without(self, causes: frozenset[Cause]) -> Self:
        """Nodes that a cure opens come to count as domains, and an empty one holds back all the others."""
        cured = frozenset(cause for cause in causes if cause.kind in _BEAR_ON_DOMAINS)
        return replace(self, cured=cured) if cured and self.own else self

    def topology_keys(self) -> set[str]:
        return {term.topology_key for term in self.own}

    def relies_on(self) -> frozenset[SelectorTerm]:
        return self.selected_by.union(*(term.pods.summands for term in self.own))

    def results(self, view: View) -> Iterator[FilterResult]:
        for term in self.own:
            key = term.topology_key
            yield closed(Cause(CauseKind.MISSING_LABEL, key), view.nodes.label(key).codes == 0)
            yield self._skew(view, term, Cause(CauseKind.SPREAD, key))
        yield from self._guards(view, skip=self.own)

    def guards(self, view: View) -> Iterator[FilterResult]:
        return self._guards(view, skip=())

    def _guards(self, view: View, skip: tuple[SpreadTerm, ...]) -> Iterator[FilterResult]:
        """Keeps a selected pod from pushing a nominee's domain too high.

        Spread is not symmetric, so a pod with no constraint of its own could do that.
        """
        for tag in awaited_of(view, self.selected_by):
            if isinstance(tag.term, SpreadTerm) and tag.term not in skip:
                yield self._skew(view, tag.term, Cause(CauseKind.HELD), tag)

    def _skew(self, view: View, term: SpreadTerm, cause: Cause, nominees: Awaited | None = None) -> FilterResult:
        """The skew binds in the domains of the `nominees`, or else everywhere."""
        domains = term.domains(view.nodes, frozenset() if nominees else self.cured)
        size = view.nodes.label(term.topology_key).size
        exists = np.bincount(domains, minlength=size) > 0
        exists[0] = False
        is_counted, keys = term.pods.includes(self.selected_by), term.required_keys if nominees else ()
        skew = Skew(
            cause,
            np.empty(0, np.int64),
            name=(term, nominees is None),
            eased_by=term.pods,
            guarded_keys=keys,
            domains=domains,
            counts=term.pods.count_by_domain(view, domains, size),
            allowance=term.max_skew - (is_counted or term.is_empty),
            compared=exists & (np.count_nonzero(exists) >= term.min_domains),
            bound=view.count_by_domain(nominees, domains, size) > 0 if nominees else exists,
        )
        skew.room = room_where(skew.open()[domains])
        weights: dict[Tag, int] = dict(term.pods.signs)
        skew.blocking = BlockingPods(frozenset(weights), domains, skew.excess(), weights=weights)
        skew.traits = np.where(domains > 0, (2 * skew.counts + skew.bound)[domains], -1)
        if is_counted:
            return skew
        return FilterResult(cause, skew.room, eased_by=term.pods, blocking=skew.blocking, traits=skew.traits)


def _terms_of(spec: PodSpec) -> tuple[SpreadTerm, ...]:
    if not (required := [spread for spread in spec.spread if spread.required]):
        return ()
    keys = tuple(sorted({spread.topology_key for spread in required}))
    affinity, taints = NodeAffinity(spec.node_selector, spec.node_terms), Taints(spec.tolerations)
    return tuple(
        SpreadTerm(
            PodsMatching.of((spread.pods,), SpreadSummand) if spread.pods.labels else PodsMatching(),
            spread.topology_key,
            spread.max_skew,
            spread.min_domains,
            keys,
            (affinity,) * spread.honours_affinity + (taints,) * spread.honours_taints,
            is_empty=spread.pods.labels == (),
        )
        for spread in required
    )
