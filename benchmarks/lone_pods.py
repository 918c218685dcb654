"""Pods that are each a gang of their own, and of which no two are alike, with the check of where they were put."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Flag, auto
from random import Random

from benchmarks import clusters
from benchmarks.checks import require
from benchmarks.clusters import GPU, HOST, NODES_PER_RACK, ZONE, ZONES, Manifest

_RACK_SIZES = ((8, 128, 2048), (8, 96, 1024), (4, 48, 384))  # GPUs, cpus and GiB of a node, by turns
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_TEAMS = 4  # every seventh rack is tainted for one of them


class Differ(Flag):
    """How the pods differ, and whether the nodes do."""

    REQUESTS = auto()
    SELECTORS = auto()  # each selects a zone, and keeps off two hosts
    TOLERATIONS = auto()
    LABELS = auto()  # each has a label of its own, and anti-affinity for that
    PRIORITIES = auto()
    NODES = auto()


LONE_CASES = {
    "requests": Differ.REQUESTS,
    "selectors": Differ.SELECTORS,
    "tolerations": Differ.TOLERATIONS | Differ.NODES,
    "labels": Differ.LABELS,
    "priorities": Differ.PRIORITIES,
    "mixed": Differ.REQUESTS | Differ.NODES,
    "every-way": ~Differ(0),
}


@dataclass(frozen=True)
class LonePods:
    """Two pods for each node. All of them fit."""

    node_count: int
    differ: Differ

    def nodes(self) -> Iterator[Manifest]:
        for index, node in enumerate(clusters.nodes(self.node_count)):
            if Differ.NODES in self.differ:
                rack = index // NODES_PER_RACK
                gpus, cpus, gib = _RACK_SIZES[rack // len(ZONES) % len(_RACK_SIZES)]
                room = {GPU: str(gpus), "cpu": str(cpus), "memory": f"{gib * 1024 - index % 100}Mi", "pods": "110"}
                node["status"] = node["status"] | {"capacity": room, "allocatable": room}
                if rack % 7 == 6:
                    node["spec"] = {"taints": [{"key": "team", "value": str(rack % _TEAMS), "effect": "NoSchedule"}]}
            yield node

    def pods(self) -> Iterator[Manifest]:
        rng = Random(0)
        for index in range(2 * self.node_count):
            pod = clusters.pod(f"lone-{index}")
            spec = pod["spec"]
            if Differ.REQUESTS in self.differ:
                gpus = rng.choice([0, 1, 1, 1, 2, 4])
                size = {"cpu": f"{rng.randrange(500, 16_000)}m", "memory": f"{rng.randrange(1, 96) * 1024 + index}Mi"}
                size |= {GPU: str(gpus)} if gpus else {}
                spec["containers"][0]["resources"] = {"requests": size, "limits": size}
            if Differ.SELECTORS in self.differ:
                hosts = [clusters.node_name(each) for each in rng.sample(range(self.node_count), 2)]
                terms = [{"matchExpressions": [{"key": HOST, "operator": "NotIn", "values": hosts}]}]
                spec["nodeSelector"] = {ZONE: ZONES[index % len(ZONES)]}
                spec["affinity"] = {"nodeAffinity": {_REQUIRED: {"nodeSelectorTerms": terms}}}
            if Differ.TOLERATIONS in self.differ:
                own = {"key": f"lone-{index}", "operator": "Exists"}
                spec["tolerations"] = [own, {"key": "team", "value": str(index % _TEAMS)}]
            if Differ.LABELS in self.differ:
                pod["metadata"]["labels"]["run"] = str(index)
                term = {"labelSelector": {"matchLabels": {"run": str(index)}}, "topologyKey": HOST}
                spec["affinity"] = spec.get("affinity", {}) | {"podAntiAffinity": {_REQUIRED: [term]}}
            if Differ.PRIORITIES in self.differ:
                spec["priority"] = index * 7919 % 1_000_003
            yield pod

    def check(self, node_of: Mapping[str, str]) -> None:
        """Given the node of each pod, by the pod's name."""
        require(len(node_of) == 2 * self.node_count, f"{len(node_of)} of {2 * self.node_count} pods were placed")
        nodes = {node["metadata"]["name"]: node for node in self.nodes()}
        used = Counter[tuple[str, str]]()
        for pod in self.pods():
            name, spec = node_of[pod["metadata"]["name"]], pod["spec"]
            require(_takes(nodes[name], spec), f"{name} does not take {pod['metadata']['name']}")
            for resource, amount in spec["containers"][0]["resources"]["requests"].items():
                used[name, resource] += _thousandths(amount)
        for (name, resource), amount in used.items():
            require(amount <= _thousandths(nodes[name]["status"]["allocatable"][resource]), f"{name} lacks {resource}")


def _takes(node: Manifest, spec: Manifest) -> bool:
    labels, affinity = node["metadata"]["labels"], spec.get("affinity", {}).get("nodeAffinity")
    avoided = affinity[_REQUIRED]["nodeSelectorTerms"][0]["matchExpressions"][0]["values"] if affinity else []
    taints = ({"key": each["key"], "value": each["value"]} for each in node.get("spec", {}).get("taints", []))
    return (
        spec.get("nodeSelector", {}).items() <= labels.items()
        and labels[HOST] not in avoided
        and all(taint in spec.get("tolerations", []) for taint in taints)
    )


def _thousandths(quantity: str) -> int:
    digits = quantity.rstrip("mMGi")
    return int(digits) * {"m": 1, "": 1000, "Mi": 1000 * 2**20, "Gi": 1000 * 2**30}[quantity.removeprefix(digits)]
