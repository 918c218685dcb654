"""A stand-in for every node's kubelet. It starts bound pods, fails those that do not fit and removes deleted ones.

No container runs. A pod runs for ever, unless an annotation gives it a time. The stand-in keeps its own sums, so
that a scheduler which over-commits a node is caught here, as on a real one.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Coroutine
from contextlib import suppress
from typing import Any

from msgspec import Raw

from gangline.formats.errors import InputError
from gangline.formats.kubernetes import wire
from gangline.formats.kubernetes.kinds import NODE, POD, pod_path
from gangline.formats.kubernetes.objects import read_node, read_pod
from gangline.formats.quantities import format_time, parse_duration
from gangline.live.api import Api
from gangline.live.backoff import Backoff
from gangline.live.errors import ApiError
from gangline.live.logs import log
from gangline.live.retries import Retry
from gangline.live.watch import follow
from gangline.model.nodes import Node
from gangline.model.pod_spec import ANY_ADDRESS
from gangline.model.pods import Pod

RUN_FOR = "sandbox.gangline.dev/run-for"
STOP_IN = "sandbox.gangline.dev/stop-in"

_AT_ONCE = 8
_EACH_SECOND = Backoff(1, 1)


class Kubelet:
    """A follower of the pod watch that runs one task for each bound pod, to start or stop it."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._tasks = asyncio.TaskGroup()
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._pod_tasks: dict[str, asyncio.Task[None]] = {}  # by UID: what is next to happen to each bound pod
        self._stopping: set[str] = set()
        self._unconfirmed: set[str] = set()
        self._admitted: dict[str, dict[str, Pod]] = {}  # by node, then by UID

    async def run(self) -> None:
        async with self._tasks:
            await follow(self._api, POD.path, self, None)

    def begin_list(self) -> None:
        self._unconfirmed = set(self._pod_tasks)

    def end_list(self) -> None:
        for uid in self._unconfirmed:
            self._forget(uid)
        for pods in self._admitted.values():
            for uid in self._unconfirmed.intersection(pods):
                del pods[uid]

    def set_watching(self, watching: bool) -> None:
        pass

    def put(self, item: Raw) -> None:
        try:
            source = wire.decode(item, wire.Pod)
            pod = read_pod(source)
        except InputError:
            return
        self._unconfirmed.discard(pod.uid)
        if not pod.node:
            return
        if not pod.occupies:
            self._admitted.get(pod.node, {}).pop(pod.uid, None)
        if pod.deleted is not None and pod.uid not in self._stopping:
            self._stopping.add(pod.uid)
            self._replace_task(pod, self._stop(pod, _seconds(source, STOP_IN) or 0))
        elif pod.occupies and pod.uid not in self._pod_tasks:
            self._replace_task(pod, self._start(pod, source))

    def delete(self, item: Raw) -> None:
        outline = wire.decode_leniently(item)
        self._admitted.get(outline.spec.node_name, {}).pop(outline.metadata.uid, None)
        self._forget(outline.metadata.uid)

    def _forget(self, uid: str) -> None:
        self._stopping.discard(uid)
        if work := self._pod_tasks.pop(uid, None):
            work.cancel()

    def _replace_task(self, pod: Pod, work: Coroutine[Any, Any, None]) -> None:
        if pod.uid in self._pod_tasks:
            self._pod_tasks[pod.uid].cancel()
        self._pod_tasks[pod.uid] = self._tasks.create_task(work)

    async def _start(self, pod: Pod, source: wire.Pod) -> None:
        # A pod may be bound to a node that is yet to be made, so every error is retried.
        found = await Retry(_EACH_SECOND, on=lambda _: True).call(
            lambda: self._with_a_slot(lambda: self._api.get(f"{NODE.path}/{pod.node}"))
        )
        neighbours = self._admitted.setdefault(pod.node, {})
        if refusal := _refusal(pod, read_node(wire.decode(found, wire.Node)), neighbours.values()):
            log.warning("the kubelet rejected a pod", pod=pod.key, node=pod.node, reason=refusal)
            await self._report(pod, "Failed", reason=refusal, message=f"Pod was rejected: {refusal}")
            return
        neighbours[pod.uid] = pod
        now = format_time(time.time())
        running = {
            "ready": True,
            "image": "",
            "imageID": "",
            "restartCount": 0,
            "state": {"running": {"startedAt": now}},
        }
        containers = [running | {"name": container.name} for container in source.spec.containers]
        await self._report(pod, "Running", startTime=now, containerStatuses=containers, nominatedNodeName=None)
        if (run_for := _seconds(source, RUN_FOR)) is not None:
            await asyncio.sleep(run_for)
            await self._report(pod, "Succeeded")

    async def _stop(self, pod: Pod, seconds: float) -> None:
        if pod.occupies:
            await asyncio.sleep(seconds)
            await self._report(pod, "Failed")
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod.uid}}
        await self._write(lambda: self._api.delete(pod_path(pod), options))

    async def _report(self, pod: Pod, phase: str, **more: object) -> None:
        ready = "True" if phase == "Running" else "False"
        conditions = [{"type": kind, "status": ready} for kind in ("Ready", "ContainersReady")]
        status = {"phase": phase, "conditions": conditions, "containerStatuses": None, **more}
        patch = {"metadata": {"uid": pod.uid}, "status": status}
        await self._write(lambda: self._api.patch(f"{pod_path(pod)}/status", patch, manager="kubelet"))

    async def _write(self, request: Callable[[], Awaitable[bytes]]) -> None:
        with suppress(ApiError):  # the server refuses once the pod is gone
            await Retry(_EACH_SECOND).call(lambda: self._with_a_slot(request))

    async def _with_a_slot(self, request: Callable[[], Awaitable[bytes]]) -> bytes:
        async with self._slots:
            return await request()


def _refusal(pod: Pod, node: Node, others: Collection[Pod]) -> str | None:
    for resource, amount in pod.spec.requests:
        used = sum(dict(other.spec.requests).get(resource, 0) for other in others)
        if amount + used > node.allocatable.get(resource, 0):
            return f"OutOf{resource}"
    for port in pod.spec.ports:
        for taken in (taken for other in others for taken in other.spec.ports):
            same_address = port.address == taken.address or ANY_ADDRESS in (port.address, taken.address)
            if same_address and (port.number, port.protocol) == (taken.number, taken.protocol):
                return "NodePorts"
    return None


def _seconds(pod: wire.Pod, annotation: str) -> float | None:
    try:
        return parse_duration(pod.metadata.annotations[annotation]) if annotation in pod.metadata.annotations else None
    except InputError as error:
        log.warning("ignoring an annotation", pod=pod.metadata.key, annotation=annotation, problem=str(error))
        return None
