"""Required pod anti-affinity, in both directions: a pod's own terms, and those of pods that select it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from msgspec import Struct

from gangline.engine.rules import DomainLimit, Limit, PodConstraint, Subject, closed
from gangline.engine.state.arrays import PLENTY, Ints, Mask
from gangline.engine.state.probes import Probe
from gangline.engine.state.view import Mark, View
from gangline.model.needs import Needs
from gangline.model.reasons import Cause, CauseKind


class Repulsion(Probe, frozen=True):
    """As a mark, it is left by the pods that it selects."""

    topology_key: str


class Carried(Struct, frozen=True, cache_hash=True):
    """The mark of the pods that have the term."""

    probe: Repulsion


@dataclass(slots=True, kw_only=True)
class OnePerDomain(DomainLimit):
    def open(self) -> Mask:
        empty: Mask = self.counts == 0
        empty[0] = True
        return empty

    def ceilings(self, capacity: Ints) -> Ints:
        ceilings: Ints = np.minimum(capacity, self.counts == 0)
        ceilings[0] = capacity[0]
        return ceilings


class AntiAffinity(PodConstraint, frozen=True):
    own: frozenset[Repulsion]
    selected_by: frozenset[Repulsion]

    @classmethod
    def probes(cls, needs: Needs) -> list[Repulsion]:
        return [Repulsion((term.pods,), term.topology_key) for term in needs.anti_affinity]

    @classmethod
    def sign(cls, subject: Subject) -> Self | None:
        own = frozenset(cls.probes(subject.needs))
        selected_by = frozenset(probe for probe in subject.selected_by if isinstance(probe, Repulsion))
        return cls(own, selected_by) if own or selected_by else None

    def marks(self) -> Iterator[Mark]:
        yield from self.selected_by
        yield from map(Carried, self.own)

    def topology_keys(self) -> set[str]:
        return {probe.topology_key for probe in self.own | self.selected_by}

    def limits(self, view: View) -> Iterator[Limit]:
        for probe in self.own | self.selected_by:
            key = probe.topology_key
            column = view.nodes.label(key)
            counts = np.zeros(column.size, np.int64)
            if probe in self.own:
                counts += view.count_by_domain(probe, column.codes, column.size)
            if probe in self.selected_by:
                counts += view.count_by_domain(Carried(probe), column.codes, column.size)
            cause = Cause(CauseKind.ANTI_AFFINITY if probe in self.own else CauseKind.OTHERS_ANTI_AFFINITY, key)
            if probe not in self.own or probe not in self.selected_by:
                yield closed(cause, (counts > 0)[column.codes])
                continue
            # Such pods repel each other.
            room = (counts == 0).astype(np.int64)
            room[0] = PLENTY
            if view.nodes.is_per_node(key):
                yield Limit(cause, room[column.codes], name=probe, exclusive=True)
            else:
                yield OnePerDomain(cause, room[column.codes], name=probe, domains=column.codes, counts=counts)
