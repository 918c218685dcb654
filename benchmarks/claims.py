"""Clusters whose GPUs come through resource claims, with slices in the shape of NVIDIA's driver."""

import uuid
from collections.abc import Iterator

from benchmarks import clusters
from benchmarks.clusters import GANG, GPU, GPUS_PER_NODE, Manifest, Workload

API, DRIVER = "resource.k8s.io/v1", "gpu.nvidia.com"
_OURS = f"device.attributes['{DRIVER}']"


def cluster(nodes: int, pods: int, are_lone: bool = False, memory: str = "") -> Iterator[Manifest]:
    """`clusters.waiting_pods`, each with a claim of its own name: for one GPU, or so much of its `memory`."""
    selector = {"cel": {"expression": f"device.driver == '{DRIVER}' && {_OURS}.type == 'gpu'"}}
    yield {"apiVersion": API, "kind": "DeviceClass", "metadata": {"name": DRIVER}, "spec": {"selectors": [selector]}}
    for node in clusters.nodes(nodes):
        node["status"]["allocatable"].pop(GPU, None)
        yield node
    yield from (_slice(clusters.node_name(index), bool(memory)) for index in range(nodes))
    yield from (claim(pod["metadata"]["name"], memory) for pod in clusters.waiting_pods(pods, Workload.PLAIN))
    for pod in clusters.waiting_pods(pods, Workload.PLAIN):
        metadata, resources = pod["metadata"], pod["spec"]["containers"][0]["resources"]
        del resources["requests"][GPU]  # the limits are the same object
        resources["claims"] = [{"name": "gpu"}]
        pod["spec"]["resourceClaims"] = [{"name": "gpu", "resourceClaimName": metadata["name"]}]
        if are_lone:
            del metadata["labels"][GANG], metadata["annotations"]
        yield pod


def _slice(node: str, is_shareable: bool) -> Manifest:
    def card(index: int) -> Manifest:
        strings = {
            "type": "gpu",
            "uuid": f"GPU-{uuid.uuid5(uuid.NAMESPACE_DNS, f'{node}.{index}')}",
            "productName": "NVIDIA H100 80GB HBM3",
            "brand": "Nvidia",
            "architecture": "Hopper",
            "resource.kubernetes.io/pcieRoot": f"pci0000:{index // 2:02}",
        }
        versions = {"cudaComputeCapability": "9.0.0", "driverVersion": "580.65.6", "cudaDriverVersion": "13.0.0"}
        attributes = {name: {"string": value} for name, value in strings.items()}
        attributes |= {name: {"version": value} for name, value in versions.items()}
        made = {"name": f"gpu-{index}", "attributes": attributes, "capacity": {"memory": {"value": "80Gi"}}}
        return made | ({"allowMultipleAllocations": True} if is_shareable else {})

    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": DRIVER, "nodeName": node, "pool": pool, "devices": list(map(card, range(GPUS_PER_NODE)))}
    return {"apiVersion": API, "kind": "ResourceSlice", "metadata": {"name": node}, "spec": spec}


def claim(name: str, memory: str) -> Manifest:
    exactly = {"deviceClassName": DRIVER} | ({"capacity": {"requests": {"memory": memory}}} if memory else {})
    spec = {"devices": {"requests": [{"name": "gpu", "exactly": exactly}]}}
    return {
        "apiVersion": API,
        "kind": "ResourceClaim",
        "metadata": {"name": name, "namespace": "default"},
        "spec": spec,
    }
