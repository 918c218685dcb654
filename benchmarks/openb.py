"""Alibaba's cluster-trace-gpu-v2023 as manifests. A task that shared a GPU asks for a whole one here."""

import csv
import random
from dataclasses import dataclass
from pathlib import Path

from benchmarks.clusters import GPU, HOST, Manifest, timestamp

NODES_FILE, TASKS_FILE = "openb_node_list_all_node.csv", "openb_pod_list_gpuspec33.csv"
_MODEL = "nvidia.com/gpu.product"

Row = dict[str, str]


@dataclass(frozen=True)
class Trace:
    nodes: list[Row]
    tasks: list[Row]  # in the order of arrival

    def shuffled(self, seed: int, part: float = 1) -> "Trace":
        """So much of the nodes and of the tasks, both in a random order."""
        chance = random.Random(seed)
        return Trace(*(chance.sample(rows, round(len(rows) * part)) for rows in (self.nodes, self.tasks)))

    def manifests(self) -> list[Manifest]:
        """Names follow the order, since an API server sets the creation times itself."""
        nodes = [_node(f"node-{index:05}", row) for index, row in enumerate(self.nodes)]
        return nodes + [_pod(f"task-{index:05}", row) for index, row in enumerate(self.tasks)]


def read_trace(folder: Path) -> Trace:
    try:
        nodes, tasks = (
            list(csv.DictReader((folder / name).read_text().splitlines())) for name in (NODES_FILE, TASKS_FILE)
        )
    except OSError as error:
        raise SystemExit(f"cannot read {error.filename}: {error.strerror}") from None
    return Trace(nodes, sorted(tasks, key=lambda row: int(row["creation_time"])))


def _amounts(row: Row, gpus: str) -> dict[str, str]:
    return {"cpu": f"{row['cpu_milli']}m", "memory": f"{row['memory_mib']}Mi"} | ({GPU: gpus} if int(gpus) else {})


def _node(name: str, row: Row) -> Manifest:
    room = _amounts(row, row["gpu"]) | {"pods": "110"}
    metadata = {"name": name, "labels": {HOST: name} | ({_MODEL: row["model"]} if row["model"] else {})}
    return {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": {"capacity": room, "allocatable": room}}


def _pod(name: str, row: Row) -> Manifest:
    size = _amounts(row, row["num_gpu"])
    container = {"name": "main", "image": "task", "resources": {"requests": size, "limits": size}}
    spec: Manifest = {"schedulerName": "gangline", "containers": [container]}
    if row["gpu_spec"]:
        term = {"matchExpressions": [{"key": _MODEL, "operator": "In", "values": row["gpu_spec"].split("|")}]}
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
        spec["affinity"] = {"nodeAffinity": required}
    metadata = {"name": name, "namespace": "default", "creationTimestamp": timestamp()}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
