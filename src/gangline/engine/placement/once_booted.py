"""Questions about room as it will be once the booting nodes are ready."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from gangline.engine.cluster.booting import NOT_READY
from gangline.engine.cluster.request import PodSet
from gangline.engine.cluster.shapes import Shape
from gangline.engine.cluster.state import ClusterState
from gangline.engine.placement.fit import allowed_nodes, lack_resources
from gangline.engine.plugins.flavor import OnFlavor
from gangline.engine.plugins.interface import NodeFilter
from gangline.engine.plugins.taints import Taints
from gangline.engine.tables.arrays import Mask
from gangline.engine.tables.nodes import NodeTable
from gangline.engine.tables.view import Footprint
from gangline.model.nodes import Effect, Node, Taint, Toleration

# Kubernetes, the autoscalers and network plugins lift these as a node comes up.
_STARTUP_TAINTS = (
    NOT_READY,
    "node.kubernetes.io/network-unavailable",
    "node.cloudprovider.kubernetes.io/uninitialized",
    "karpenter.sh/unregistered",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
    "node.cilium.io/agent-not-ready",
)


class _TaintsOnceBooted(NodeFilter, frozen=True):
    """As `Taints`, without the startup taints of the booting nodes."""

    taints: Taints
    booting: frozenset[str]

    def allowed(self, nodes: NodeTable) -> Mask:
        booting = filter(None, map(nodes.get, self.booting))
        opened = nodes.named(node.name for node in booting if _will_admit(node, self.taints.tolerations))
        return self.taints.allowed(nodes) | opened


class _FlavorOnceBooted(NodeFilter, frozen=True):
    """As `OnFlavor`, with the booting nodes that are yet to be labelled with its model."""

    flavor: NodeFilter
    unlabelled: frozenset[str]

    def allowed(self, nodes: NodeTable) -> Mask:
        return self.flavor.allowed(nodes) | nodes.named(self.unlabelled)


def _will_admit(node: Node, tolerations: Sequence[Toleration]) -> bool:
    def is_in_the_way(taint: Taint) -> bool:
        lasts = taint.effect is not Effect.PREFER_NO_SCHEDULE and not taint.key.startswith(_STARTUP_TAINTS)
        return lasts and not any(each.tolerates(taint) for each in tolerations)

    return not any(map(is_in_the_way, node.taints))


def once_booted(cluster: ClusterState, pod_set: PodSet) -> PodSet:
    """The set, with a shape that the booting nodes' startup taints do not keep out. Use it within `gpus_offered`."""
    booting = cluster.booting.gpus

    def with_models_to_come(each: NodeFilter) -> NodeFilter:
        model = isinstance(each, OnFlavor) and each.flavor.model
        return _FlavorOnceBooted(each, cluster.booting.unlabelled_of(model)) if model else each

    def compute() -> Shape:
        shape, names = copy.copy(pod_set.shape), frozenset(booting)
        filters = (_TaintsOnceBooted(each, names) if isinstance(each, Taints) else each for each in shape.node_filters)
        shape.node_filters = tuple(map(with_models_to_come, filters))
        return shape

    if not booting:
        return pod_set
    shape = cluster.nodes.remember(("once booted", pod_set.shape, cluster.booting.until), compute)
    return PodSet(shape, pod_set.role, pod_set.count)


@contextmanager
def gpus_offered(cluster: ClusterState) -> Iterator[None]:
    """A block in which the later view has the GPUs that booting nodes are yet to offer."""
    late = [
        (Footprint(gpus, frozenset()), {cluster.nodes.row_of[name]: 1})
        for name, gpus in cluster.booting.gpus.items()
        if gpus
    ]
    for footprint, counts in late:
        cluster.later.add(footprint, counts, sign=-1)
    try:
        yield
    finally:
        for footprint, counts in late:
            cluster.later.add(footprint, counts)


def could_use_booting_nodes(cluster: ClusterState, pod_sets: Sequence[PodSet]) -> bool:
    """Whether some booting node will be open to one of these members, and large enough."""
    nodes, booting = cluster.nodes, cluster.booting.gpus

    def could_use(pod_set: PodSet) -> bool:
        is_allowed = allowed_nodes(nodes, once_booted(cluster, pod_set).shape.node_filters)
        for node in filter(None, map(nodes.get, booting)):
            offered = {**node.allocatable, **dict(booting[node.name])}
            if is_allowed[nodes.row_of[node.name]] and all(offered.get(r, 0) >= n for r, n in pod_set.shape.requests):
                return True
        return False

    return bool(booting) and any(
        nodes.remember(("could use booting", each.shape, cluster.booting.until), partial(could_use, each))
        for each in pod_sets
    )


def may_fit_once_booted(cluster: ClusterState, pod_sets: Sequence[PodSet], needed: int) -> bool:
    """False if so many of these members are sure to lack the resources even then."""
    with gpus_offered(cluster):
        return not lack_resources(cluster.later, [once_booted(cluster, each) for each in pod_sets], needed)
