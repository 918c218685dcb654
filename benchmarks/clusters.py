"""The clusters that the benchmarks share, as manifests: nodes of 8 GPUs in three zones, and pods in gangs."""

import json
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from pathlib import Path
from typing import Any

Manifest = dict[str, Any]

GPU, HOST, ZONE, RACK = "nvidia.com/gpu", "kubernetes.io/hostname", "topology.kubernetes.io/zone", "rack"
GANG = "gangline.dev/gang"
GPUS_PER_NODE, GANG_SIZE = 8, 100
NODES_PER_RACK = 16  # so that a rack holds a gang
ZONES = "abc"
NOW = datetime(2026, 6, 1, 12, tzinfo=UTC)


class Workload(StrEnum):
    """What the waiting one-GPU pods ask for."""

    PLAIN = "plain"
    ANTI_AFFINITY = "anti-affinity"
    UNLIKE = "unlike"
    UNLIKE_ANTI_AFFINITY = "unlike-anti-affinity"
    ZONE_SPREAD = "zone-spread"
    TOPOLOGY = "topology"

    @property
    def is_apart(self) -> bool:
        return self in (Workload.ANTI_AFFINITY, Workload.UNLIKE_ANTI_AFFINITY)

    @property
    def is_unlike(self) -> bool:
        return self in (Workload.UNLIKE, Workload.UNLIKE_ANTI_AFFINITY)


def timestamp(seconds_ago: float = 0) -> str:
    return (NOW - timedelta(seconds=seconds_ago)).strftime("%Y-%m-%dT%H:%M:%SZ")


def node_name(index: int) -> str:
    return f"gpu-{index}"


def labels_of(name: str) -> dict[str, str]:
    rack = int(name.removeprefix("gpu-")) // NODES_PER_RACK
    return {HOST: name, "kubernetes.io/os": "linux", ZONE: ZONES[rack % len(ZONES)], RACK: f"rack-{rack}"}


def nodes(count: int) -> Iterator[Manifest]:
    room = {"cpu": "64", "memory": "512Gi", "ephemeral-storage": "1Ti", "pods": "110", GPU: str(GPUS_PER_NODE)}
    status = {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
    for name in map(node_name, range(count)):
        metadata = {"name": name, "labels": labels_of(name)}
        yield {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status}


def queue(name: str, gpus: int, **spec: Any) -> Manifest:
    spec |= {"quota": {GPU: gpus}}
    return {"apiVersion": "gangline.dev/v1alpha1", "kind": "Queue", "metadata": {"name": name}, "spec": spec}


def pod(
    name: str, gpus: int = 1, *, queue: str = "", node: str = "", age: float = 60, extra_mib: int = 0, **spec: Any
) -> Manifest:
    """As it is after admission, with a token volume of its own. Other keywords go in the spec."""
    share = max(gpus, 1)
    size = {"cpu": str(4 * share), "memory": f"{32 * 1024 * share + extra_mib}Mi"} | ({GPU: str(gpus)} if gpus else {})
    volume = f"kube-api-access-{name}"
    sources = [
        {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
        {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
        {"downwardAPI": {"items": [{"path": "namespace", "fieldRef": {"fieldPath": "metadata.namespace"}}]}},
    ]
    container = {
        "name": "main",
        "image": "trainer",
        "resources": {"requests": size, "limits": size},
        "volumeMounts": [{"name": volume, "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"}],
    }
    spec |= {
        "schedulerName": "gangline",
        "serviceAccountName": "default",
        "containers": [container],
        "volumes": [{"name": volume, "projected": {"sources": sources}}],
    }
    labels = {"gangline.dev/queue": queue} if queue else {}
    metadata = {"name": name, "namespace": "default", "creationTimestamp": timestamp(age), "labels": labels}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata,
        "spec": spec | ({"nodeName": node} if node else {}),
    }


def member(gang: str, rank: int, size: int, gpus: int = 1, **fields: Any) -> Manifest:
    """A pod of an Indexed Job. The keywords are those of `pod`."""
    manifest = pod(f"{gang}-{rank}", gpus, **fields)
    manifest["metadata"]["labels"] |= {GANG: gang, "batch.kubernetes.io/job-completion-index": str(rank)}
    manifest["metadata"]["annotations"] = {"gangline.dev/min-members": str(size)}
    manifest["spec"]["containers"][0]["env"] = [{"name": "RANK", "value": str(rank)}]
    return manifest


def gang(name: str, size: int, gpus: int, **fields: Any) -> Iterator[Manifest]:
    return (member(name, rank, size, gpus, **fields) for rank in range(size))


def apart(gang: str) -> Manifest:
    """The affinity that keeps a gang's members on different hosts."""
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [_term(gang, HOST)]}}


def in_one_rack(member: Manifest) -> Manifest:
    member["metadata"]["annotations"]["gangline.dev/topology-required"] = RACK
    return member


def waiting_pods(count: int, workload: Workload) -> Iterator[Manifest]:
    """job-0-0, job-0-1 and so on, in gangs of 100."""
    for index in range(count):
        name = f"job-{index // GANG_SIZE}"
        fields: Manifest = {"affinity": apart(name)} if workload.is_apart else {}
        if workload.is_unlike:
            fields["extra_mib"] = index
        if workload is Workload.ZONE_SPREAD:
            spread = _term(name, ZONE) | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
            fields["topologySpreadConstraints"] = [spread]
        manifest = member(name, index % GANG_SIZE, GANG_SIZE, **fields)
        yield in_one_rack(manifest) if workload is Workload.TOPOLOGY else manifest


def borrowers(node_count: int, queues: Sequence[str] = ("borrower",)) -> Iterator[Manifest]:
    """One-GPU pods of different ages that fill the nodes, in these queues by turns."""
    for index in range(node_count * GPUS_PER_NODE):
        node, age = node_name(index // GPUS_PER_NODE), 60 * (1 + index * 7 % 59)
        yield pod(f"borrower-{index}", queue=queues[index % len(queues)], node=node, age=age)


def write_list(path: Path, manifests: Iterable[Manifest]) -> None:
    """An object at a time: a child's peak memory starts from that of this process."""
    with path.open("w") as file:
        file.write('{"apiVersion": "v1", "kind": "List", "items": [\n')
        for index, manifest in enumerate(manifests):
            file.write(",\n" * bool(index) + json.dumps(manifest))
        file.write("\n]}\n")


def _term(gang: str, key: str) -> Manifest:
    return {"labelSelector": {"matchLabels": {GANG: gang}}, "topologyKey": key}
