"""A stand-in for every node's kubelet. It starts bound pods, fails those that do not fit and removes deleted ones.

No container runs. Annotations say how a pod behaves (`behaviour.py`). The stand-in keeps its own sums, so
that a scheduler which over-commits a node is caught here, as on a real one.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Collection, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec import Raw

from gangline.formats.errors import InputError
from gangline.formats.kubernetes import wire
from gangline.formats.kubernetes.kinds import NODE, POD, RESOURCE_CLAIM, pod_path
from gangline.formats.kubernetes.objects import read_node, read_pod
from gangline.formats.quantities import format_time
from gangline.live.api import Api
from gangline.live.backoff import Backoff
from gangline.live.errors import ApiError
from gangline.live.logs import log
from gangline.live.retries import Retry
from gangline.live.watch import follow
from gangline.model.devices import ClaimSource
from gangline.model.nodes import Node
from gangline.model.pod_spec import ANY_ADDRESS
from gangline.model.pods import Pod
from gangline.sandbox.behaviour import Behaviour, read_behaviour

_AT_ONCE = 8
_EACH_SECOND = Backoff(1, 1)
_KILLED = 137  # 128 + SIGKILL


class Kubelet:
    """A follower of the pod watch that runs one task for each bound pod, to start or stop it."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._tasks = asyncio.TaskGroup()
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._pod_tasks: dict[str, asyncio.Task[None]] = {}  # by UID: what is next to happen to each bound pod
        self._behaviours: dict[str, Behaviour] = {}  # by UID: what that task acts out
        self._started: dict[str, float] = {}
        self._ready: set[str] = set()
        self._signalled: dict[str, float] = {}  # by UID: when each deleted pod got SIGTERM
        self._unconfirmed: set[str] = set()
        self._admitted: dict[str, dict[str, Pod]] = {}  # by node, then by UID

    async def run(self) -> None:
        async with self._tasks:
            await follow(self._api, POD.path, self, None)

    def begin_list(self) -> None:
        self._unconfirmed = set(self._behaviours)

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
        behaviour = read_behaviour(item)
        if behaviour == self._behaviours.get(pod.uid):
            return
        self._behaviours[pod.uid] = behaviour
        if pod.deleted is not None:
            self._replace_task(pod, self._stop(pod, source, behaviour))
        elif pod.occupies:
            self._replace_task(pod, self._run(pod, source, behaviour))

    def delete(self, item: Raw) -> None:
        outline = wire.decode_leniently(item)
        self._admitted.get(outline.spec.node_name, {}).pop(outline.metadata.uid, None)
        self._forget(outline.metadata.uid)

    def _forget(self, uid: str) -> None:
        self._ready.discard(uid)
        for by_uid in (self._behaviours, self._started, self._signalled):
            by_uid.pop(uid, None)
        if work := self._pod_tasks.pop(uid, None):
            work.cancel()

    def _replace_task(self, pod: Pod, work: Coroutine[Any, Any, None]) -> None:
        if pod.uid in self._pod_tasks:
            self._pod_tasks[pod.uid].cancel()
        self._pod_tasks[pod.uid] = self._tasks.create_task(work)

    async def _run(self, pod: Pod, source: wire.Pod, behaviour: Behaviour) -> None:
        """Takes a pod from its bind to its end. It is called again if the pod's behaviour changes on the way."""
        if pod.uid not in self._started:
            if not await self._admit(pod):
                return
            started = time.time()
            await self._report_running(pod, source, started, is_ready=not behaviour.ready_in)
            self._started[pod.uid] = started
        started = self._started[pod.uid]
        if pod.uid not in self._ready and behaviour.ready_in < behaviour.run_for:
            await asyncio.sleep(started + behaviour.ready_in - time.time())
            await self._report_running(pod, source, started, is_ready=True)
        if behaviour.run_for < math.inf:
            await asyncio.sleep(started + behaviour.run_for - time.time())
            await self._report_exit(pod, source, behaviour.exit_code)

    async def _admit(self, pod: Pod) -> bool:
        # A pod may be bound to a node that is yet to be made, so every error is retried.
        found = await Retry(_EACH_SECOND, on=lambda _: True).call(
            lambda: self._with_a_slot(lambda: self._api.get(f"{NODE.path}/{pod.node}"))
        )
        node, are_reserved = read_node(wire.decode(found, wire.Node)), await self._are_claims_reserved(pod)
        neighbours = self._admitted.setdefault(pod.node, {})
        neighbours.pop(pod.uid, None)
        if refusal := _refusal(pod, node, neighbours.values()) if are_reserved else "FailedPrepareDynamicResources":
            log.warning("the kubelet rejected a pod", pod=pod.key, node=pod.node, reason=refusal)
            await self._report(pod, "Failed", reason=refusal, message=f"Pod was rejected: {refusal}")
            return False
        neighbours[pod.uid] = pod
        return True

    async def _are_claims_reserved(self, pod: Pod) -> bool:
        for entry in pod.claims:
            get = partial(self._api.get, RESOURCE_CLAIM.path_of(f"{pod.namespace}/{entry.name}"))
            try:
                claim = RESOURCE_CLAIM.decode(await Retry(_EACH_SECOND).call(partial(self._with_a_slot, get)))
            except ApiError:
                return False
            if not any(each.uid == pod.uid or each.resource != "pods" for each in claim.status.reserved_for):
                return False
        return True

    async def _stop(self, pod: Pod, source: wire.Pod, behaviour: Behaviour) -> None:
        """Ends a deleted pod, and removes it. It is called again if a second delete shortens the grace period."""
        if pod.occupies:
            signalled, grace = self._signalled.setdefault(pod.uid, time.time()), behaviour.grace or 0
            await asyncio.sleep(signalled + min(behaviour.stop_in, grace) - time.time())
            await self._report_exit(pod, source, behaviour.stop_exit_code if behaviour.stop_in <= grace else _KILLED)
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod.uid}}
        await self._write(lambda: self._api.delete(pod_path(pod), options))

    async def _report_running(self, pod: Pod, source: wire.Pod, started: float, is_ready: bool) -> None:
        since = format_time(started)
        containers = _containers(source, {"running": {"startedAt": since}}, is_ready)
        await self._report(
            pod, "Running", is_ready, startTime=since, containerStatuses=containers, nominatedNodeName=None
        )
        if is_ready:
            self._ready.add(pod.uid)

    async def _report_exit(self, pod: Pod, source: wire.Pod, code: int) -> None:
        now = time.time()
        terminated = {
            "exitCode": code,
            "reason": "Error" if code else "Completed",
            "startedAt": format_time(self._started.get(pod.uid, now)),
            "finishedAt": format_time(now),
        }
        containers = _containers(source, {"terminated": terminated}, is_ready=False)
        await self._report(pod, "Failed" if code else "Succeeded", containerStatuses=containers)

    async def _report(self, pod: Pod, phase: str, is_ready: bool = False, **more: object) -> None:
        conditions = [
            {"type": kind, "status": str(is_ready), "lastTransitionTime": format_time(time.time())}
            for kind in ("Ready", "ContainersReady")
        ]
        status = {"phase": phase, "conditions": conditions, **more}
        patch = {"metadata": {"uid": pod.uid}, "status": status}
        await self._write(lambda: self._api.patch(f"{pod_path(pod)}/status", patch, manager="kubelet"))

    async def _write(self, request: Callable[[], Awaitable[bytes]]) -> None:
        with suppress(ApiError):  # the server refuses once the pod is gone
            await Retry(_EACH_SECOND).call(lambda: self._with_a_slot(request))

    async def _with_a_slot(self, request: Callable[[], Awaitable[bytes]]) -> bytes:
        async with self._slots:
            return await request()


def _refusal(pod: Pod, node: Node, others: Collection[Pod]) -> str | None:
    has_a_claim_for_them = any(each.source is ClaimSource.EXTENDED for each in pod.claims)
    for resource, amount in pod.spec.requests:
        if has_a_claim_for_them and "/" in resource and not node.allocatable.get(resource):
            continue
        used = sum(dict(other.spec.requests).get(resource, 0) for other in others)
        if amount + used > node.allocatable.get(resource, 0):
            return f"OutOf{resource}"
    for port in pod.spec.ports:
        for taken in (taken for other in others for taken in other.spec.ports):
            same_address = port.address == taken.address or ANY_ADDRESS in (port.address, taken.address)
            if same_address and (port.number, port.protocol) == (taken.number, taken.protocol):
                return "NodePorts"
    return None


def _containers(pod: wire.Pod, state: object, is_ready: bool) -> list[object]:
    status = {"ready": is_ready, "image": "", "imageID": "", "restartCount": 0, "state": state}
    return [status | {"name": container.name} for container in pod.spec.containers]
