"""A request as kept to the nodes that a dated reservation gives to its queue, where it is charged nothing."""

from collections.abc import Sequence

from msgspec.structs import replace

from gangline.engine.cluster.request import GangRequest, PodSet
from gangline.engine.cluster.state import ClusterState
from gangline.engine.placement.fit import big_enough
from gangline.engine.placement.variants import variants_of


def on_its_reservations(cluster: ClusterState, request: GangRequest) -> GangRequest | None:
    """None if no member could use such a node. One that could not, such as a launcher, goes elsewhere as usual."""
    if not cluster.dated.holders_on:
        return None
    pod_sets = tuple(_kept(cluster, each) for each in request.pod_sets)
    own = {
        name for each in pod_sets if each.shape.flavor.is_reserved and each.shape.dated for name in each.shape.dated.own
    }
    with_others = tuple(name for name in sorted(own) if cluster.dated.current[name].has_others_on_it)
    return replace(request, pod_sets=pod_sets, reservations=with_others) if own else None


def ways_to_start(cluster: ClusterState, request: GangRequest) -> Sequence[GangRequest]:
    """Its variants on the nodes that are reserved for it, and then its ordinary ones."""
    reserved, ordinary = on_its_reservations(cluster, request), variants_of(cluster, request)
    return [*variants_of(cluster, reserved), *ordinary] if reserved else ordinary


def _kept(cluster: ClusterState, pod_set: PodSet) -> PodSet:
    if not (pod_set.shape.dated and pod_set.shape.dated.own):
        return pod_set
    shape = cluster.reserved(pod_set.shape)
    return replace(pod_set, shape=shape) if big_enough(cluster.nodes, shape).any() else pod_set
