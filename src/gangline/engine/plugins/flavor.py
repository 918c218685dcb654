"""The nodes of one GPU model. No pod asks for this filter: `placement.variants` adds it, to fix a gang's charge."""

from collections.abc import Iterator

from gangline.engine.plugins.interface import NodeFilter
from gangline.engine.tables.arrays import Mask
from gangline.engine.tables.gpus import Flavor, parts_column
from gangline.engine.tables.nodes import NodeTable
from gangline.model.reasons import Cause, CauseKind


class OnFlavor(NodeFilter, frozen=True):
    """Keeps a pod that asks for these GPU resources to the nodes of one flavor."""

    flavor: Flavor
    resources: tuple[str, ...]

    def refusals(self, nodes: NodeTable) -> Iterator[tuple[Cause, Mask]]:
        model, parts = self.flavor.model, self.flavor.parts
        if model is not None:
            yield Cause(CauseKind.MODEL, model or "unlabelled"), nodes.models().where(lambda its: (its or "") != model)
        if parts is not None:
            yield Cause(CauseKind.SLICING), parts_column(nodes, self.resources).where(lambda its: (its or ()) != parts)
