"""Changes to try out. Each rewrites the objects, so the pass that judges it is the one that would really run."""

import math
from collections.abc import Callable, Collection, Container, Iterator
from typing import Any

from msgspec.structs import replace

from gangline.model.cluster import ClusterObject, DisruptionBudget
from gangline.model.devices import DeviceTaintRule, ResourceClaim, ResourceSlice
from gangline.model.nodes import Node
from gangline.model.owners import Job, PodGroup, Workload
from gangline.model.pod_spec import PodSpec
from gangline.model.pods import GangId, Membership, Pod, Protection
from gangline.model.queues import ForeignQueue, Queue
from gangline.model.topologies import Topology, TopologyRequest
from gangline.model.volumes import VolumeLimits

Rewrite = Callable[[ClusterObject], ClusterObject]

_HOSTNAME, _CORDON = "kubernetes.io/hostname", "node.kubernetes.io/unschedulable"


def is_drained(item: ClusterObject, nodes: Container[str]) -> bool:
    is_running_there = isinstance(item, Pod) and item.node in nodes and item.occupies and item.deleted is None
    return is_running_there and isinstance(item, Pod) and item.policy.protection is not Protection.SYSTEM


def drained(objects: Collection[ClusterObject], nodes: Container[str], now: float) -> Iterator[ClusterObject]:
    gone = {item.key for item in objects if is_drained(item, nodes)}
    for item in objects:
        if isinstance(item, Node) and item.name in nodes:
            yield replace(item, cordoned=True)
        elif isinstance(item, ResourceClaim):
            yield item.without(gone)
        elif not is_drained(item, nodes):
            yield item
        elif isinstance(item, Pod) and item.policy.comes_back:
            yield replace(item, node="", created=now, started=math.inf, disrupted=False, evicted_by_us=False)


def copies_of(objects: list[ClusterObject], like: Node, count: int) -> Iterator[ClusterObject]:
    """New nodes, each with the original's volume limits, its devices and its DaemonSets' pods."""
    taken = {item.key for item in objects if isinstance(item, Node)}
    daemons = [item for item in objects if isinstance(item, Pod) and item.node == like.name and _is_daemon(item)]
    limits = [item for item in objects if isinstance(item, VolumeLimits) and item.key == like.name]
    slices = [item for item in objects if isinstance(item, ResourceSlice) and item.node == like.name]
    for index in range(count):
        name = f"{like.name}-new-{index}"
        while name in taken:
            name += "-new"
        labels = {key: name if like.name == value or key == _HOSTNAME else value for key, value in like.labels.items()}
        yield _uncordoned(replace(like, name=name, labels=labels))
        yield from (replace(each, key=name) for each in limits)
        for each in slices:
            devices = tuple([replace(device, reach=name) for device in each.devices])
            pool = name if each.pool == like.name else f"{name}/{each.pool}"
            yield replace(each, key=f"{name} {each.key}", pool=pool, node=name, devices=devices)
        for pod in daemons:
            alone = Membership(GangId(pod.namespace, f"{pod.name}-{name}"), 1)
            yield replace(
                pod, key=str(alone.gang), name=alone.gang.name, node=name, membership=alone, link=None, claims=()
            )


def _is_daemon(pod: Pod) -> bool:
    """A DaemonSet pins each of its pods to a node by name."""
    is_pinned = any(term.names for term in pod.spec.node_terms or ())
    return pod.occupies and pod.deleted is None and pod.policy.protection is Protection.SYSTEM and is_pinned


def _setting(kind: type[Any], **fields: object) -> Rewrite:
    return lambda item: replace(item, **fields) if isinstance(item, kind) else item


def _in_specs(change: Callable[[PodSpec], PodSpec]) -> Rewrite:
    def rewrite(item: ClusterObject) -> ClusterObject:
        if isinstance(item, Workload):
            return replace(item, parts=tuple(replace(part, spec=change(part.spec)) for part in item.parts))
        return replace(item, spec=change(item.spec)) if isinstance(item, Pod) else item

    return rewrite


def _in_queues(**fields: object) -> Rewrite:
    def rewrite(item: ClusterObject) -> ClusterObject:
        if isinstance(item, ForeignQueue) and item.queue:
            return replace(item, queue=replace(item.queue, **fields))
        return replace(item, **fields) if isinstance(item, Queue) else item

    return rewrite


def _uncordoned(item: ClusterObject) -> ClusterObject:
    if not isinstance(item, Node):
        return item
    return replace(item, cordoned=False, taints=tuple(taint for taint in item.taints if taint.key != _CORDON))


def _without_topology(item: ClusterObject) -> ClusterObject:
    if isinstance(item, Pod) and item.link:
        return replace(item, link=replace(item.link, topology_request=TopologyRequest()))
    if isinstance(item, Job | Workload):
        return replace(item, topology_request=TopologyRequest())
    return replace(item, topology=Topology(), subgroups=()) if isinstance(item, PodGroup) else item


def _without_volumes(item: ClusterObject) -> ClusterObject:
    if not isinstance(item, Pod):
        return item
    return replace(item, mounts=(), inline_volumes=(), spec=replace(item.spec, disks=()))


def _without_claims(item: ClusterObject) -> ClusterObject:
    item = _in_specs(lambda spec: replace(spec, claim_templates=()))(item)
    return replace(item, claims=()) if isinstance(item, Pod) and not item.node else item


def _without_device_taints(item: ClusterObject) -> ClusterObject:
    if isinstance(item, ResourceSlice):
        return replace(item, devices=tuple([replace(each, taints=()) for each in item.devices]))
    return replace(item, taint=None) if isinstance(item, DeviceTaintRule) else item


WITHOUT: dict[str, Rewrite] = {
    "taints": _setting(Node, taints=()),
    "cordons": _uncordoned,
    "node-affinity": _in_specs(lambda spec: replace(spec, node_selector=(), node_terms=None)),
    "ports": _in_specs(lambda spec: replace(spec, ports=())),
    "pod-affinity": _in_specs(lambda spec: replace(spec, affinity=())),
    "anti-affinity": _in_specs(lambda spec: replace(spec, anti_affinity=())),
    "spread": _in_specs(lambda spec: replace(spec, spread=tuple(s for s in spec.spread if not s.required))),
    "topology": _without_topology,
    "volumes": _without_volumes,
    "claims": _without_claims,
    "device-taints": _without_device_taints,
    "gates": _setting(Pod, gates=()),
    "disruption-budgets": _setting(DisruptionBudget, pods=None),
    "limits": _in_queues(limit={}),
    "reserves": _in_queues(reserve={}),
    "min-runtime": _in_queues(min_runtime=None),
}
