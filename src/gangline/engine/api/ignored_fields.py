"""What objects ask for that makes no difference, and keeps no pod waiting, so that no reason would tell of it."""

from collections.abc import Iterator

from gangline.engine.cluster.state import ClusterState
from gangline.model.topologies import narrowest_label


def ignored_fields(cluster: ClusterState) -> set[tuple[str, str]]:
    """Each such field, with the object that has it."""
    return {*cluster.owners.ignored_fields(), *cluster.queue_sources.ignored_fields(), *_topologies_in_vain(cluster)}


def _topologies_in_vain(cluster: ClusterState) -> Iterator[tuple[str, str]]:
    nodes = cluster.nodes
    preferences: set[tuple[str, tuple[str, ...]]] = set()
    for pod in cluster.pods.values():
        if pod.spec.topology_constraints and pod.link and (pod.waits or pod.occupies) and cluster.is_ours(pod):
            whose = f"gang {pod.link.owner_group}"
            preferences.update((whose, constraint.preferred) for constraint in pod.spec.topology_constraints)
            if pod.membership.gang.is_lone and pod.controller:
                yield f"pod {pod.key}", "a topology among pods that are no gang (add gangline.dev/min-members)"
    for whose, keys in preferences:
        for key in nodes.levels(keys) or keys:  # with no HyperNodes, their tiers spell out to none
            if not nodes.label(key).codes.any():
                yield whose, f"the preferred topology {narrowest_label(key)}, which no node has"
