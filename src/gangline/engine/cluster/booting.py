"""Which nodes are booting, and the GPUs that they are yet to offer.

A node is booting if it registered under ten minutes ago, and has the `not-ready` taint or lacks the GPUs that ready
nodes of its instance type offer. The node table and the views have it as it is, so nothing is bound to it too early.
"""

import math

import numpy as np

from gangline.engine.tables.arrays import Ints
from gangline.engine.tables.nodes import NodeTable
from gangline.model.nodes import Node
from gangline.model.resources import Requests

BOOT_SECONDS = 600.0
NOT_READY = "node.kubernetes.io/not-ready"

_INSTANCE_TYPE = "node.kubernetes.io/instance-type"


class BootingNodes:
    """The booting nodes at one time. They are looked for again only when a node has changed, or one has grown old."""

    def __init__(self, nodes: NodeTable) -> None:
        self.gpus: dict[str, Requests] = {}  # by node: those that it is yet to offer, if any
        self.until = math.inf  # when the first is too old to count
        self._nodes, self._version, self._since = nodes, -1, -math.inf

    def advance(self, now: float) -> bool:
        """Moves the clock. Tells whether other nodes are booting than before."""
        nodes, before = self._nodes, self.gpus
        if nodes.version == self._version and self._since <= now < self.until:
            return False
        young = [node for node in nodes.nodes if node and now < node.created + BOOT_SECONDS]
        if young:
            nodes.label(_INSTANCE_TYPE)  # once it has been read, a change to this label is a change to the node
        lacking = [node for node in young if _INSTANCE_TYPE in node.labels and not self._gpus_of(node)]
        offered = self._offered_by_type() if lacking else {}
        late = {node.name: gpus for node in lacking if (gpus := offered.get(node.labels[_INSTANCE_TYPE]))}
        booting = [node for node in young if node.name in late or _is_not_ready(node)]
        self.gpus = {node.name: late.get(node.name, ()) for node in booting}
        self.until = min((node.created + BOOT_SECONDS for node in booting), default=math.inf)
        self._version, self._since = nodes.version, now
        return self.gpus != before

    def to_come(self, resource: str) -> Ints:
        """How much of a resource each will add to what the schedulable nodes offer."""
        nodes, amounts = self._nodes, np.zeros(self._nodes.size, np.int64)
        for node in filter(None, map(nodes.get, self.gpus)):
            if nodes.in_pool()[nodes.row_of[node.name]] and not node.cordoned:
                late = dict(self.gpus[node.name]).get(resource, 0)
                amounts[nodes.row_of[node.name]] = late + node.allocatable.get(resource, 0) * _is_not_ready(node)
        return amounts

    def unlabelled_of(self, model: str) -> frozenset[str]:
        """Those that have no GPU model yet, and are of an instance type that has this one."""
        nodes = self._nodes
        kinds = nodes.label(_INSTANCE_TYPE)
        theirs = np.unique(kinds.codes[nodes.models().among((model,)) & (kinds.codes > 0)])
        unlabelled = (name for name in self.gpus if not nodes.model_of(nodes.get(name)))
        return frozenset(name for name in unlabelled if kinds.codes[nodes.row_of[name]] in theirs)

    def _offered_by_type(self) -> dict[str, Requests]:
        """The GPUs of each instance type. Where its nodes differ the most counts, since a node may have lost one."""
        offered: dict[str, Requests] = {}
        for node in filter(None, self._nodes.nodes):
            if (kind := node.labels.get(_INSTANCE_TYPE)) is not None and not _is_not_ready(node):
                offered[kind] = max(offered.get(kind, ()), self._gpus_of(node))
        return offered

    def _gpus_of(self, node: Node) -> Requests:
        return tuple((each, amount) for each in self._nodes.gpu_resources if (amount := node.allocatable.get(each)))


def _is_not_ready(node: Node) -> bool:
    return any(taint.key == NOT_READY for taint in node.taints)
