"""A fast wrong answer is no result, so every benchmark checks what it timed."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from benchmarks.clusters import GPUS_PER_NODE, RACK, ZONE, ZONES, Workload, labels_of


def require(holds: object, complaint: str) -> None:
    if not holds:
        raise SystemExit(f"wrong result: {complaint}")


def check_workload(node_of: Mapping[str, str], pods: int, workload: Workload) -> None:
    """Given the node of each of `clusters.waiting_pods`, by the pod's name."""
    require(len(node_of) == pods, f"{len(node_of)} of {pods} pods were placed")
    require(max(Counter(node_of.values()).values()) <= GPUS_PER_NODE, "a node was over-committed")
    gangs = defaultdict(list)
    for pod, node in node_of.items():
        gangs[pod.rpartition("-")[0]].append(node)
    for gang, nodes in gangs.items():
        if workload.is_apart:
            require(len(set(nodes)) == len(nodes), f"members of {gang} share a host")
        if workload is Workload.ZONE_SPREAD:
            zones = Counter(labels_of(node)[ZONE] for node in nodes)
            require(max(zones.values()) - min(zones[zone] for zone in ZONES) <= 1, f"{gang} is skewed")
        if workload is Workload.TOPOLOGY:
            require(len({labels_of(node)[RACK] for node in nodes}) == 1, f"{gang} spans racks")
