"""Cordons, and the taints that forbid."""

from collections.abc import Iterator
from typing import Self

from gangline.engine.plugins.interface import NodeFilter, Subject
from gangline.engine.tables.arrays import Mask
from gangline.engine.tables.nodes import NodeTable
from gangline.engine.tables.taints import TaintIndex
from gangline.model.nodes import Effect, Taint, Toleration
from gangline.model.reasons import Cause, CauseKind

_CORDON_TAINT = Taint("node.kubernetes.io/unschedulable", Effect.NO_SCHEDULE)


class Cordon(NodeFilter, frozen=True):
    """Keeps a pod off cordoned nodes, unless it tolerates that."""

    @classmethod
    def sign(cls, subject: Subject) -> Self | None:
        return None if any(t.tolerates(_CORDON_TAINT) for t in subject.spec.tolerations) else cls()

    def refusals(self, nodes: NodeTable) -> Iterator[tuple[Cause, Mask]]:
        yield Cause(CauseKind.CORDON), nodes.cordons().codes > 0


class Taints(NodeFilter, frozen=True):
    """Keeps a pod off the nodes with a `NoSchedule` or `NoExecute` taint that it does not tolerate."""

    tolerations: tuple[Toleration, ...]

    @classmethod
    def sign(cls, subject: Subject) -> Self:
        return cls(subject.spec.tolerations)

    def refusals(self, nodes: NodeTable) -> Iterator[tuple[Cause, Mask]]:
        # By key, since some controllers give each node's taint a value of its own.
        for (taint, *others), refused in TaintIndex.of(nodes).untolerated_by_key(self.tolerations):
            if taint.key == _CORDON_TAINT.key:  # the control plane's echo of a cordon is no second obstacle
                yield Cause(CauseKind.CORDON), refused
            else:
                yield Cause(CauseKind.TAINT, taint.key if others else _name(taint)), refused

    def allowed(self, nodes: NodeTable) -> Mask:
        taints = TaintIndex.of(nodes)
        return nodes.present & (taints.count_untolerated(self.tolerations) < 1) if taints else nodes.present


def _name(taint: Taint) -> str:
    return f"{taint.key}={taint.value}:{taint.effect}" if taint.value else f"{taint.key}:{taint.effect}"
