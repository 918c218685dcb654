"""Makes and deletes placeholders, until those in the cluster are the ones that the last plan asks for."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from http import HTTPStatus
from operator import itemgetter
from typing import Any

from msgspec.structs import replace

from gangline.formats.kubernetes import keys, wire
from gangline.formats.kubernetes.scale_ups import owner_label, placeholder_pods
from gangline.live import clock
from gangline.live.api import Api
from gangline.live.autoscaler_signs import AutoscalerSigns, SeenPlaceholder
from gangline.live.errors import ApiError
from gangline.live.logs import RecurringWarning
from gangline.live.loop import until_set
from gangline.live.outbox.rate_limiter import RateLimiter
from gangline.model.plans import NodeRequest
from gangline.model.reasons import Unschedulable

MAX_PLACEHOLDERS = 2000

_DELETES_AT_ONCE = 16
_AGAIN_SECONDS = 5  # before a write is repeated that has failed, or that the watch has not shown


class PlaceholderWriter:
    """The placeholders of one scheduler, in the namespace of its Lease."""

    def __init__(
        self, api: Api, signs: AutoscalerSigns, lease: str, limiter: RateLimiter, refused: Callable[[NodeRequest], None]
    ) -> None:
        """`refused` is told of each request whose placeholders the server will not take."""
        self._api, self._signs, self._lease, self._limiter, self._refused = api, signs, lease, limiter, refused
        self._namespace, self._name = lease.split("/")
        self._path, self._label = f"/api/v1/namespaces/{self._namespace}/pods", owner_label(lease)
        self._wanted: dict[str, tuple[NodeRequest, dict[str, Any]]] | None = None  # by name; None until the first plan
        self._tried: dict[tuple[str, str], float] = {}  # when each kind of write was last sent for a name
        self._owners: list[object] | None = None
        self._to_make, self._to_delete = asyncio.Event(), asyncio.Event()
        self._making = asyncio.Lock()  # a pod that is being made would outlive `delete_all`
        self._warning = RecurringWarning("cannot write placeholders")

    def want(self, requests: Iterable[NodeRequest]) -> None:
        """Takes whole gangs, as far as `MAX_PLACEHOLDERS` allows. Only the first may be taken in part."""
        wanted: dict[str, tuple[NodeRequest, dict[str, Any]]] = {}
        for request in _taking_turns(requests):
            if wanted and len(wanted) + sum(each.count for each in request.placeholders) > MAX_PLACEHOLDERS:
                continue
            for number, each in enumerate(request.placeholders):
                assert request.scale_up
                attempt = request.pod.uid, int(request.scale_up.since), int(request.scale_up.domain_since), number
                taken = replace(each, count=min(each.count, MAX_PLACEHOLDERS - len(wanted)))
                pods = placeholder_pods(self._lease, str(request.pod.membership.gang), taken, attempt)
                wanted |= {name: (request, manifest) for name, manifest in pods.items()}
        self._wanted = wanted
        self._to_make.set()
        self._to_delete.set()

    def request_behind(self, pod: wire.Metadata) -> NodeRequest | None:
        """The request that this pod is a placeholder for, if it is one and is still wanted."""
        seen = self._signs.placeholders.get(pod.key) if pod.namespace == self._namespace else None
        found = (self._wanted or {}).get(pod.name) if seen and seen.uid == pod.uid else None
        return found[0] if found else None

    async def deliver(self) -> None:
        self._signs.listeners += self._to_make, self._to_delete
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._keep(self._to_delete, self._delete_some))
                tasks.create_task(self._keep(self._to_make, self._make_some))
        finally:
            self._signs.listeners.remove(self._to_make)
            self._signs.listeners.remove(self._to_delete)

    async def delete_all(self) -> None:
        """Deletes them, and makes no more."""
        has_any, self._wanted = self._wanted or self._tried or self._existing(), {}
        if has_any:
            async with self._making:
                await delete_placeholders(self._api, self._lease)

    async def _keep(self, woken: asyncio.Event, work: Callable[[], Awaitable[bool]]) -> None:
        is_unfinished = False
        while True:
            await until_set(woken, _AGAIN_SECONDS if is_unfinished else None)
            woken.clear()
            self._tried = {key: at for key, at in self._tried.items() if clock.monotonic() < at + _AGAIN_SECONDS}
            is_unfinished = self._wanted is not None and await work()

    def _existing(self) -> dict[str, SeenPlaceholder]:
        prefix, seen = f"{self._namespace}/", self._signs.placeholders.items()
        return {
            key.removeprefix(prefix): each for key, each in seen if key.startswith(prefix) and each.owner == self._label
        }

    def _is_due(self, write: str, name: str) -> bool:
        """Whether to send this write now. If so, it counts as sent."""
        is_due = (write, name) not in self._tried
        self._tried.setdefault((write, name), clock.monotonic())
        return is_due

    async def _delete_some(self) -> bool:
        """It is not rate limited: once a gang is bound, each placeholder that is left would buy another node."""
        surplus = [name for name in self._existing() if name not in (self._wanted or ())]
        left = iter(surplus)

        async def delete() -> None:
            for name in left:
                if name not in (self._wanted or ()) and self._is_due("delete", name):
                    await self._send(self._api.delete(f"{self._path}/{name}", {"gracePeriodSeconds": 0}))

        await asyncio.gather(*(delete() for _ in range(min(len(surplus), _DELETES_AT_ONCE))))
        return bool(surplus)

    async def _make_some(self) -> bool:
        existing, refused = self._existing(), set[str]()
        lacking = [name for name in self._wanted or () if not (name in existing and existing[name].is_unschedulable)]
        for name in lacking:
            if not self._is_due("make", name):
                continue
            await self._limiter.wait()
            request, manifest = (self._wanted or {}).get(name, (None, {}))
            if request and request.pod.key not in refused:
                async with self._making:
                    error = await self._send(self._make(name, manifest, name in existing))
                if error and not error.is_transient:
                    refused.add(request.pod.key)
                    self._refused(request)
        return bool(lacking)

    async def _make(self, name: str, manifest: dict[str, Any], exists: bool) -> None:
        if not exists:
            metadata = manifest["metadata"] | {"ownerReferences": await self._owner_references()}
            await self._api.post(self._path, manifest | {"metadata": metadata})
        message = (
            f"it asks for a node for gang {manifest['metadata']['annotations'][keys.PLACEHOLDER_FOR]}, and never runs"
        )
        condition = wire.Condition("PodScheduled", "False", Unschedulable.__name__, message)
        await self._api.patch(f"{self._path}/{name}/status", {"status": {"conditions": [condition]}})

    async def _owner_references(self) -> list[object]:
        """The Deployment that has the Lease's name, if there is one. The placeholders then go when that is deleted."""
        if self._owners is None:
            try:
                found = await self._api.get(f"/apis/apps/v1/namespaces/{self._namespace}/deployments/{self._name}")
                uid = wire.decode_leniently(found).metadata.uid
                self._owners = [{"apiVersion": "apps/v1", "kind": "Deployment", "name": self._name, "uid": uid}]
            except ApiError as error:
                if error.is_transient:
                    raise
                self._owners = []
        return self._owners

    async def _send(self, write: Awaitable[object]) -> ApiError | None:
        """The write's error, unless that only shows that the watch is behind."""
        try:
            await write
        except ApiError as error:
            if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                self._warning.report(str(error), namespace=self._namespace)
                return error
        return None


def _taking_turns(requests: Iterable[NodeRequest]) -> list[NodeRequest]:
    """Those with placeholders, by how many their namespace then has.

    So one that asks for thousands holds up no other.
    """
    so_far, ranked = Counter[str](), list[tuple[int, NodeRequest]]()
    for request in requests:
        if request.placeholders:
            so_far[request.pod.namespace] += sum(each.count for each in request.placeholders)
            ranked.append((so_far[request.pod.namespace], request))
    return [request for _, request in sorted(ranked, key=itemgetter(0))]


async def delete_placeholders(api: Api, lease: str) -> None:
    """Deletes all those of the scheduler that has this Lease, in one request."""
    path = f"/api/v1/namespaces/{lease.partition('/')[0]}/pods?labelSelector={keys.PLACEHOLDER}={owner_label(lease)}"
    await api.delete(path, {"gracePeriodSeconds": 0})
