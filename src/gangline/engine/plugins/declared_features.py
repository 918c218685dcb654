"""The features that a pod needs of its kubelet, which nodes declare from Kubernetes 1.36."""

from collections.abc import Iterator
from typing import Self

from gangline.engine.plugins.interface import NodeFilter, Subject
from gangline.engine.tables.arrays import Mask
from gangline.engine.tables.nodes import NodeTable
from gangline.model.reasons import Cause, CauseKind


class DeclaredFeatures(NodeFilter, frozen=True):
    """Keeps a pod off the nodes whose kubelets would fail it for want of a feature."""

    features: tuple[str, ...]

    @classmethod
    def sign(cls, subject: Subject) -> Self | None:
        return cls(subject.spec.features) if subject.spec.features else None

    def refusals(self, nodes: NodeTable) -> Iterator[tuple[Cause, Mask]]:
        for feature in self.features:
            yield Cause(CauseKind.FEATURE, feature), nodes.present & ~nodes.declaring(feature)
