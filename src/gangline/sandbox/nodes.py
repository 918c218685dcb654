"""Simulated nodes: objects in the API server with nothing behind them."""

import asyncio
from collections.abc import Iterable
from typing import Any

import msgspec

from gangline.formats.kubernetes import wire
from gangline.live.api import Api
from gangline.model.devices import NVIDIA_DRIVER
from gangline.model.resources import GPU

ZONE, ZONES = "topology.kubernetes.io/zone", "abc"
_NODES_PER_RACK = 4
_AT_ONCE = 16
MAX_IN_A_SLICE = 128
CARD_GIB = 80
GPU_CLASS = {
    "selectors": [{"cel": {"expression": f"device.driver == '{NVIDIA_DRIVER}'"}}],
    "extendedResourceName": GPU,
}


def gpu_node(index: int, gpus: int) -> dict[str, Any]:
    name, rack = f"gpu-{index}", index // _NODES_PER_RACK
    room = {"cpu": "64", "memory": "512Gi", "ephemeral-storage": "1Ti", "pods": "110", "nvidia.com/gpu": str(gpus)}
    labels = {
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        ZONE: ZONES[rack % len(ZONES)],
        "rack": f"rack-{rack}",
    }
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "status": {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]},
    }


def gpu_slice(node: str, gpus: int) -> dict[str, Any]:
    """The spec of a ResourceSlice of cards that can be shared by their memory, as NVIDIA's driver would publish it."""
    card = {
        "allowMultipleAllocations": True,
        "attributes": {"type": {"string": "gpu"}, "productName": {"string": "NVIDIA H100 80GB HBM3"}},
        "capacity": {"memory": {"value": f"{CARD_GIB}Gi"}},
    }
    pool, devices = {"name": node, "generation": 1, "resourceSliceCount": 1}, range(gpus)
    return {
        "driver": NVIDIA_DRIVER,
        "nodeName": node,
        "pool": pool,
        "devices": [card | {"name": f"gpu-{x}"} for x in devices],
    }


def simulated(node: wire.Node) -> dict[str, Any]:
    """A node from a file as the sandbox creates it: ready, and with nothing that ties it to another cluster."""
    name, room = node.metadata.name, {"pods": "110", **(node.status.allocatable or node.status.capacity)}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, **node.metadata.labels}},
        "spec": msgspec.to_builtins(node.spec),
        "status": {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]},
    }


async def post_all(api: Api, requests: Iterable[tuple[str, object]], at_once: int = _AT_ONCE) -> None:
    """Posts each pair of a path and a body, several at a time."""
    remaining = iter(requests)

    async def post_some() -> None:
        for path, body in remaining:
            await api.post(path, body)

    await asyncio.gather(*(post_some() for _ in range(at_once)))
