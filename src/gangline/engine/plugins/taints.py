"""Cordons, and the taints that forbid."""

from collections.abc import Iterator
from typing import Self

from gangline.engine.plugins.interface import NodeFilter, Subject
from gangline.engine.tables.arrays import Mask
from gangline.engine.tables.nodes import NodeTable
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
        column = nodes.taints()
        # By key, since some controllers give each node's taint a value of its own.
        by_key: dict[str, list[tuple[Taint, tuple[Taint, ...]]]] = {}
        for taints in column.values_in_use():
            for taint in taints:
                if self._forbids(taint):
                    by_key.setdefault(taint.key, []).append((taint, taints))
        for key, found in by_key.items():
            names = {_name(taint) for taint, _ in found}
            cause = Cause(CauseKind.TAINT, names.pop() if len(names) == 1 else key)
            if key == _CORDON_TAINT.key:  # the control plane's echo of a cordon is no second obstacle
                cause = Cause(CauseKind.CORDON)
            yield cause, column.among(tuple(taints for _, taints in found))

    def _forbids(self, taint: Taint) -> bool:
        return taint.effect is not Effect.PREFER_NO_SCHEDULE and not any(t.tolerates(taint) for t in self.tolerations)


def _name(taint: Taint) -> str:
    return f"{taint.key}={taint.value}:{taint.effect}" if taint.value else f"{taint.key}:{taint.effect}"
