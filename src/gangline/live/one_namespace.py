"""What a user with rights in one namespace can read of the cluster: its pods and their owners, and the Queues."""

import asyncio
from contextlib import suppress
from http import HTTPStatus
from typing import Any

from msgspec import Raw

from gangline.formats.errors import InputError
from gangline.formats.kubernetes.kinds import NAMESPACE, QUEUE, STORAGE_KINDS, Kind, kinds_for
from gangline.live.api import Api
from gangline.live.cache import Cache
from gangline.live.errors import ApiError
from gangline.live.informers import Informer
from gangline.live.watch import list_into
from gangline.model.nodes import Node


async def read_namespace(api: Api, cache: Cache, namespace: str) -> None:
    """Fills the cache. Only the pods must be readable. Each node that one of them names gets an empty stand-in."""
    *others, pods = kinds_for(cache.engine.settings.for_readers)

    async def list_if_allowed(kind: Kind[Any]) -> None:
        with suppress(ApiError):
            await list_into(api, kind.path_in(namespace), Informer(kind, cache))

    kinds = (kind for kind in others if kind is QUEUE or (kind.namespaced and kind not in STORAGE_KINDS))
    await asyncio.gather(*map(list_if_allowed, kinds))
    with suppress(ApiError):
        Informer(NAMESPACE, cache).put(Raw(await api.get(NAMESPACE.path_of(namespace))))
    try:
        await list_into(api, pods.path_in(namespace), Informer(pods, cache))
    except ApiError as error:
        advice = "; give yours with --namespace" * (error.status == HTTPStatus.FORBIDDEN)
        raise InputError(
            f"cannot list the pods of the cluster, nor of the namespace {namespace}{advice}: {error}"
        ) from None
    for name in {pod.node for pod in cache.engine.pods.values()} - {""}:
        cache.put(Node(name, {}, {}))
