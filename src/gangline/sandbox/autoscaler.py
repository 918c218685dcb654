"""A stand-in for a cloud's autoscaler, with the rules that cluster-autoscaler and Karpenter share.

It adds a node for a pod that is `Unschedulable`, has no nomination, and fits no node that exists or is booting. It
removes a node that has been empty for a while, or whose pods would fit elsewhere, unless an annotation forbids that.
It knows nothing of gangs, queues or gangline's topology, and of the constraints only resources and what selects nodes.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from msgspec import Raw, json

from gangline.formats.errors import InputError
from gangline.formats.kubernetes import devices, keys, wire
from gangline.formats.kubernetes.kinds import NODE, POD, RESOURCE_CLAIM, RESOURCE_SLICE, pod_path
from gangline.formats.kubernetes.objects import read_node, read_pod
from gangline.formats.quantities import format_time
from gangline.live.api import Api
from gangline.live.autoscalers import GRANTS, REFUSALS, STATUS_MAP, STATUS_MAPS
from gangline.live.errors import ApiError
from gangline.live.logs import log
from gangline.model.nodes import Node
from gangline.model.pods import Pod
from gangline.model.resources import GPU
from gangline.model.selectors import matches
from gangline.sandbox.claimed_gpus import with_cards, with_claims
from gangline.sandbox.nodes import ZONE, ZONES, gpu_node, gpu_slice

_SCAN_SECONDS = 0.5
_GROWN = "sandbox.gangline.dev/grown"  # the label of the nodes that it has added, and may remove
_NOT_READY = {"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}


class Pool(NamedTuple):
    """The nodes that may be added. Times are in seconds."""

    most: int
    gpus: int
    boot_time: float = 5
    scale_down_after: float = 30
    as_devices: bool = False  # their GPUs are published in ResourceSlices
    zones: str = ZONES


class _List(wire.Wire):
    items: list[Raw] = []


@dataclass(slots=True)
class _Room:
    """A node as one scan sees it."""

    node: Node
    free: Counter[str]
    is_kept: bool = False  # an annotation keeps it, or a waiting pod would fit there
    pods: list[Pod] = field(default_factory=list)

    def fits(self, pod: Pod) -> bool:
        spec, labels = pod.spec, self.node.labels
        taints = (taint for taint in self.node.taints if taint.key != _NOT_READY["key"])
        return (
            all(amount <= self.free[resource] for resource, amount in spec.requests)
            and matches(spec.node_selector, labels)
            and (spec.node_terms is None or any(matches(term.labels, labels) for term in spec.node_terms))
            and all(any(each.tolerates(taint) for each in spec.tolerations) for taint in taints)
        )

    def take(self, pod: Pod) -> None:
        self.free.subtract(dict(pod.spec.requests))


class Autoscaler:
    """Adds and removes simulated nodes."""

    def __init__(self, api: Api, pool: Pool, first_index: int = 0) -> None:
        self.added = self.removed = 0
        self._api, self._pool, self._first_index = api, pool, first_index
        self._booting: dict[str, float] = {}  # when each is ready
        self._unneeded: dict[str, float] = {}  # since when
        self._refused: set[str] = set()  # the UIDs of the pods that have been told

    async def announce(self) -> None:
        """Makes the ConfigMap by which cluster-autoscaler is known."""
        await self._api.post(STATUS_MAPS, {"metadata": {"name": STATUS_MAP}})

    async def run(self) -> None:
        while True:
            with suppress(ApiError, InputError):  # the next scan begins afresh
                await self._scan()
            await asyncio.sleep(_SCAN_SECONDS)

    async def _scan(self) -> None:
        for name in [name for name, ready in self._booting.items() if ready <= time.time()]:
            del self._booting[name]
            await self._api.patch(NODE.path_of(name), {"spec": {"taints": None}})
        rooms, pending = await self._read()
        refused = [pod for pod in pending if not await self._find_room(pod, rooms)]
        for pod in refused:
            if pod.uid not in self._refused:
                await self._tell(pod, *REFUSALS[0], "the pool is at its maximum, or has no node that suits the pod")
        self._refused = {pod.uid for pod in refused}
        await self._scale_down(rooms)

    async def _read(self) -> tuple[dict[str, _Room], list[Pod]]:
        """The nodes, and the pods to find room for."""
        rooms, pending = dict[str, _Room](), list[Pod]()
        published = await self._list(RESOURCE_SLICE.path) if self._pool.as_devices else []
        slices = [devices.read_slice(wire.decode(item, devices.ResourceSlice)) for item in published]
        for item in await self._list(NODE.path):
            source = wire.decode(item, wire.Node)
            node, is_kept = read_node(source), bool(keys.NODE_MARKS.items() & source.metadata.annotations.items())
            node = with_cards(node, slices) if self._pool.as_devices else node
            rooms[node.name] = _Room(node, Counter(node.allocatable), is_kept)
        sources = [wire.decode(item, wire.Pod) for item in await self._list(POD.path)]
        pods = list(map(read_pod, sources))
        if self._pool.as_devices:
            claims = (wire.decode(item, devices.ResourceClaim) for item in await self._list(RESOURCE_CLAIM.path))
            pods = with_claims(pods, map(devices.read_claim, claims))
        for wired, pod in zip(sources, pods, strict=True):
            condition = wired.status.condition("PodScheduled")
            if pod.occupies and (room := rooms.get(pod.node)):
                room.take(pod)
                room.pods.append(pod)
                room.is_kept |= bool(keys.POD_MARKS.items() & wired.metadata.annotations.items() or pod.deleted)
            elif pod.waits and not pod.nominated and condition and condition.reason == "Unschedulable":
                pending.append(pod)
        return rooms, pending

    async def _list(self, path: str) -> list[Raw]:
        return wire.decode(await self._api.get(path), _List).items

    async def _find_room(self, pod: Pod, rooms: dict[str, _Room]) -> bool:
        """Counts the pod onto a node, which is added if need be. Tells whether there is one."""
        room = next((each for each in rooms.values() if each.fits(pod)), None) or await self._add_for(pod, rooms)
        if room:
            room.take(pod)
            room.is_kept = True
        return room is not None

    async def _add_for(self, pod: Pod, rooms: dict[str, _Room]) -> _Room | None:
        """Adds a node in the zone that has the fewest, of those that suit the pod."""
        grown = Counter(each.node.labels.get(ZONE) for each in rooms.values() if _GROWN in each.node.labels)
        for zone in sorted(self._pool.zones, key=grown.__getitem__) if grown.total() < self._pool.most else ():
            manifest = gpu_node(self._first_index + self.added, self._pool.gpus)
            manifest["spec"] = {"taints": [_NOT_READY]}
            manifest["metadata"]["labels"] |= {ZONE: zone, _GROWN: "true"}
            node = read_node(wire.decode(json.encode(manifest), wire.Node))
            node = with_cards(node, ()) if self._pool.as_devices else node
            if (room := _Room(node, Counter(node.allocatable))).fits(pod):
                if self._pool.as_devices:
                    await self._publish(manifest)
                await self._api.post(NODE.path, manifest)
                log.info("added a node", node=node.name, zone=zone, pod=pod.key)
                self._booting[node.name], rooms[node.name] = time.time() + self._pool.boot_time, room
                self.added += 1
                await self._tell(pod, *GRANTS[0], f"added {node.name}")
                return room
        return None

    async def _publish(self, node: dict[str, Any]) -> None:
        """Moves a new node's GPUs from its manifest into a ResourceSlice."""
        name = node["metadata"]["name"]
        node["status"] = gpu_node(0, 0)["status"]
        await self._api.post(
            RESOURCE_SLICE.path, {"metadata": {"name": name}, "spec": gpu_slice(name, self._pool.gpus)}
        )

    async def _tell(self, pod: Pod, source: str, reason: str, message: str) -> None:
        event = {
            "metadata": {"generateName": "autoscaler-"},
            "involvedObject": {"kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid},
            "source": {"component": source},
            "reason": reason,
            "message": message,
            "lastTimestamp": format_time(time.time()),
        }
        await self._api.post(f"/api/v1/namespaces/{pod.namespace}/events", event)

    async def _scale_down(self, rooms: dict[str, _Room]) -> None:
        now = time.time()
        self._unneeded = {name: self._unneeded.get(name, now) for name in self._unneeded_among(rooms)}
        for name, since in self._unneeded.items():
            if now - since >= self._pool.scale_down_after:
                await self._api.delete(NODE.path_of(name), {})
                if self._pool.as_devices:
                    await self._api.delete(RESOURCE_SLICE.path_of(name), {})
                for pod in rooms[name].pods:
                    await self._api.delete(pod_path(pod), {"gracePeriodSeconds": 0})
                log.info("removed a node", node=name, pods=len(rooms[name].pods))
                self.removed += 1

    def _unneeded_among(self, rooms: dict[str, _Room]) -> Iterator[str]:
        """The added nodes that use under half their GPUs, and whose pods all fit nodes that stay."""
        staying = dict(rooms)
        for name, room in rooms.items():
            is_busy = 2 * room.free[GPU] <= room.node.allocatable.get(GPU, 0) and room.pods
            if _GROWN not in room.node.labels or name in self._booting or room.is_kept or is_busy:
                continue
            for pod in room.pods:
                other = next((each for each in staying.values() if each is not room and each.fits(pod)), None)
                if other is None:
                    break
                other.take(pod)
                other.is_kept = True
            else:
                del staying[name]
                yield name
