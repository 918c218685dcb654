"""Lists a kind of object page by page, then follows its changes for ever."""

import asyncio
import random
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from http import HTTPStatus
from typing import Protocol

import msgspec
from msgspec import Raw

from gangline.formats import wire
from gangline.formats.errors import InputError
from gangline.live.api import NO_ANSWER, Api, ApiError, Query, Status
from gangline.live.logs import log

_PAGE_SIZE = 500


class Follower(Protocol):
    def begin_list(self) -> None: ...

    def end_list(self) -> None:
        """Whatever was not put since `begin_list` is gone."""

    def put(self, item: Raw) -> None: ...

    def delete(self, item: Raw) -> None: ...


class _Version(wire.Wire):
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class _Versioned(wire.Wire):
    metadata: _Version


class _Page(_Versioned):
    items: list[Raw] | None = None


class _Event(wire.Wire):
    type: str
    object: Raw


async def list_into(api: Api, path: str, follower: Follower) -> str:
    """Returns the version to watch from."""
    follower.begin_list()
    page = _Page(_Version())
    while True:
        try:
            body = await api.get(path, {"limit": _PAGE_SIZE, "continue": page.metadata.next_page})
        except ApiError as error:
            if error.status == HTTPStatus.GONE and page.metadata.next_page:  # the list outlived its snapshot
                return await list_into(api, path, follower)
            raise
        page = _decode(body, _Page)
        for item in page.items or ():
            follower.put(item)
        if not page.metadata.next_page:
            follower.end_list()
            return page.metadata.resource_version


async def follow(api: Api, path: str, follower: Follower, version: str | None) -> None:
    """Never returns. With no version it lists first."""
    delays = _delays()
    while True:
        try:
            version = version or await list_into(api, path, follower)
            async with aclosing(_changes(api, path, version)) as changes:
                async for event in changes:
                    version = _apply(event, follower)
                    delays = _delays()
            await asyncio.sleep(0.1)  # a proxy that closes every watch at once must not make us spin
        except ApiError as error:
            if error.status == HTTPStatus.GONE or "Too large resource version" in str(error):
                log.info("the watch has fallen behind; listing again", path=path)
                version = None
            else:
                log.warning("the watch broke", path=path, problem=str(error))
            await asyncio.sleep(next(delays))


async def _changes(api: Api, path: str, version: str) -> AsyncGenerator[_Event, None]:
    seconds = random.randint(300, 600)
    query: Query = {
        "watch": "true",
        "resourceVersion": version,
        "allowWatchBookmarks": "true",
        "timeoutSeconds": seconds,
    }
    async with aclosing(api.stream(path, query, seconds + 30)) as batches:
        async for lines in batches:
            for line in filter(None, lines):
                yield _decode(line, _Event)


def _apply(event: _Event, follower: Follower) -> str:
    if event.type == "ERROR":
        status = _decode(event.object, Status)
        raise ApiError(status.code, status.message)
    if event.type == "DELETED":
        follower.delete(event.object)
    elif event.type != "BOOKMARK":
        follower.put(event.object)
    return _decode(event.object, _Versioned).metadata.resource_version


def _decode(data: wire.Json, kind: type[wire.T]) -> wire.T:
    try:
        return wire.decode(data, kind)
    except InputError as error:
        raise ApiError(NO_ANSWER, f"its answer is not that of a Kubernetes API server: {error}") from None


def _delays() -> Iterator[float]:
    """Jittered, so that many clients do not return to a restarted server at once."""
    delay = 0.2
    while True:
        yield delay * random.uniform(0.5, 1)
        delay = min(2 * delay, 15)
