"""Required pod anti-affinity, in both directions: a pod's own terms, and those of pods that select it."""

from collections.abc import Iterator
from typing import Self

import numpy as np
from msgspec import Struct

from gangline.engine.plugins.interface import Blockers, Limit, PodConstraint, Stock, Subject, closed
from gangline.engine.tables.arrays import PLENTY, Ints
from gangline.engine.tables.terms import Probe
from gangline.engine.tables.view import Mark, View
from gangline.model.pod_spec import Needs
from gangline.model.reasons import Cause, CauseKind


class Repulsion(Probe, frozen=True):
    """As a mark, it is left by the pods that it selects."""

    topology_key: str


class Carried(Struct, frozen=True, cache_hash=True):
    """The mark of the pods that have the term."""

    probe: Repulsion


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
        mutual = self.own & self.selected_by
        # The other terms can only close domains, so one limit serves all that have the same key.
        closing: dict[Cause, list[Mark]] = {}
        for probe in self.own - mutual:
            closing.setdefault(Cause(CauseKind.ANTI_AFFINITY, probe.topology_key), []).append(probe)
        for probe in self.selected_by - mutual:
            closing.setdefault(Cause(CauseKind.OTHERS_ANTI_AFFINITY, probe.topology_key), []).append(Carried(probe))
        for cause, marks in closing.items():
            codes, taken, blockers = _taken(view, cause.subject, marks)
            yield closed(cause, (taken > 0)[codes], blockers)
        for probe in mutual:
            cause = Cause(CauseKind.ANTI_AFFINITY, probe.topology_key)
            codes, taken, blockers = _taken(view, probe.topology_key, [probe, Carried(probe)])
            room = 1 - taken
            room[0] = PLENTY
            if blockers.domains is None:
                yield Limit(cause, room[codes], name=probe, exclusive=True, blockers=blockers)
            else:
                yield Stock.of(cause, codes, room, probe, blockers)


def _taken(view: View, key: str, marks: list[Mark]) -> tuple[Ints, Ints, Blockers]:
    """Each node's domain; by domain, 1 where a pod has left any of these marks; and those pods."""
    column = view.nodes.label(key)
    taken = np.zeros(column.size, np.int64)
    taken[column.codes[view.marked(marks)]] = 1
    taken[0] = 0
    return column.codes, taken, Blockers(frozenset(marks), None if view.nodes.is_per_node(key) else column.codes)
