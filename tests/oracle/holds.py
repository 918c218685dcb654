"""Booting nodes, and the nominations that may not be written, by docs/guides/autoscalers.md."""

from collections import Counter

from msgspec.structs import replace

from gangline.model.nodes import Node
from gangline.model.plans import Plan
from gangline.model.pods import HELD
from tests.oracle import require
from tests.oracle.cluster import Cluster

_TYPE, _NOT_READY = "node.kubernetes.io/instance-type", "node.kubernetes.io/not-ready"


def once_booted(cluster: Cluster) -> dict[str, Node]:
    """The booting nodes, as they will be."""

    def gpus(node: Node) -> dict[str, int]:
        return {resource: amount for resource, amount in node.allocatable.items() if amount and "gpu" in resource}

    ready = [node for node in cluster.nodes.values() if all(taint.key != _NOT_READY for taint in node.taints)]
    booted = {}
    for node in (node for node in cluster.nodes.values() if cluster.time - node.created < 600):
        alike = [gpus(other) for other in ready if other.labels.get(_TYPE, 0) == node.labels.get(_TYPE)]
        late = {} if gpus(node) else max(alike, key=lambda each: sorted(each.items()), default={})
        if late or node not in ready:
            taints = tuple(taint for taint in node.taints if taint.key != _NOT_READY)
            booted[node.name] = replace(node, allocatable={**node.allocatable, **late}, taints=taints)
    return booted


def check_holds(cluster: Cluster, plan: Plan) -> None:
    for key in {each.pod.membership.gang for each in plan.nominations}:
        gang, theirs = cluster.gangs[key], [each for each in plan.nominations if each.pod.membership.gang == key]
        is_new = not any(pod.nominated and pod.nominated_by != HELD for pod in gang.waiting)
        if is_new:
            waited = max(cluster.time - gang.waits_since(), 0)
            require(waited >= cluster.eviction_delay(gang), f"gang {key} is nominated while evictionDelay runs")
        for each in theirs if is_new else ():
            own = [other.pod for other in theirs if other.node == each.node]
            require(_fit_beside_slow_pods(cluster, plan, own, each.node), f"{each.pod.key} counts on a slow pod")


def _fit_beside_slow_pods(cluster: Cluster, plan: Plan, pods: list, node: str) -> bool:
    evicted, used = {eviction.pod.key for eviction in plan.evictions}, Counter[str]()
    here = [pod for pod, its_node in cluster.now if its_node.name == node and pod.key not in evicted]
    slow = [pod for pod in here if (pod.deleted or 0) > cluster.time + 600 and not pod.evicted_by_us]
    for pod in (*pods, *(pod for pod in here if pod in slow or not cluster.is_leaving(pod))):
        used.update(dict(pod.spec.requests))
    return not slow or all(
        used[r] <= cluster.nodes[node].allocatable.get(r, 0) for pod in pods for r, _ in pod.spec.requests
    )
