"""Simulated nodes: objects in the API server with nothing behind them."""

import asyncio
from collections.abc import Iterable
from typing import Any

import msgspec

from gangline.formats.kubernetes import wire
from gangline.live.api import Api

ZONE, ZONES = "topology.kubernetes.io/zone", "abc"
_NODES_PER_RACK = 4
_AT_ONCE = 16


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
