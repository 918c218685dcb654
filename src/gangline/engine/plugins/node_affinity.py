"""Node selectors and required node affinity."""

from collections.abc import Iterator
from typing import Self

import numpy as np

from gangline.engine.plugins.interface import NodeFilter, Subject
from gangline.engine.tables.arrays import Mask
from gangline.engine.tables.nodes import NodeTable
from gangline.model.reasons import Cause, CauseKind
from gangline.model.selectors import NodeTerm, Operator, Selector


class NodeAffinity(NodeFilter, frozen=True):
    """Keeps a pod to the nodes that match its whole selector and, if it has terms, one of those."""

    selector: Selector
    terms: tuple[NodeTerm, ...] | None

    @classmethod
    def sign(cls, subject: Subject) -> Self | None:
        spec = subject.spec
        return cls(spec.node_selector, spec.node_terms) if spec.node_selector or spec.node_terms is not None else None

    def values_named(self, label: str) -> set[str]:
        """The values of which a node must have one for this label. There are none if it need not."""
        values = set[str]()
        for term in self.terms or (NodeTerm(),):
            required = (each for each in (*self.selector, *term.labels) if each.key == label)
            if not (lists := [set(each.values) for each in required if each.operator is Operator.IN]):
                return set()
            values |= set.intersection(*lists)
        return values

    def refusals(self, nodes: NodeTable) -> Iterator[tuple[Cause, Mask]]:
        for requirement in self.selector:
            cause = Cause(CauseKind.NODE_SELECTOR, f"{requirement.key}={requirement.values[0]}")
            yield cause, ~nodes.matching(NodeTerm((requirement,)))
        if self.terms is not None:
            matched = np.zeros(nodes.size, bool)
            for term in self.terms:
                matched |= nodes.matching(term)
            keys = {requirement.key for term in self.terms for requirement in term.labels + term.names}
            yield Cause(CauseKind.NODE_AFFINITY, ", ".join(sorted(keys))), ~matched
