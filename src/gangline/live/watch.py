"""List and watch, as client-go's reflector does: reads a kind page by page, then follows its changes."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from contextlib import aclosing, closing
from http import HTTPStatus
from typing import Protocol

import msgspec
from msgspec import Raw

from gangline.formats.errors import InputError
from gangline.formats.kubernetes import wire
from gangline.live import clock
from gangline.live.api import Api, Query, Status
from gangline.live.backoff import REQUEST_BACKOFF
from gangline.live.errors import NO_ANSWER, ApiError
from gangline.live.logs import RecurringWarning
from gangline.live.slices import in_slices

_PAGE_SIZE = 500
_WATCH = {"watch": "true", "allowWatchBookmarks": "true"}
_ABSENT_KIND_SECONDS = 5
_PAUSE_SECONDS, _MAX_CATCH_UP_SECONDS = 0.25, 2  # a busy watch may never pause
_HEALTHY_SECONDS = 2  # a watch that lasted this long starts the backoff afresh


class Follower(Protocol):
    """The receiver of one kind's lists and watch events."""

    def begin_list(self) -> None: ...

    def end_list(self) -> None:
        """Ends a list. Whatever was not put since `begin_list` has been deleted."""

    def set_watching(self, watching: bool) -> None: ...

    def put(self, item: Raw) -> None: ...

    def delete(self, item: Raw) -> None: ...


class Listener:
    """The base of a `Follower` that cares only for the objects that are put."""

    def begin_list(self) -> None:
        pass

    def end_list(self) -> None:
        pass

    def set_watching(self, watching: bool) -> None:
        pass

    def delete(self, item: Raw) -> None:
        pass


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


class _CatchUp:
    """Tells the follower when a new watch has caught up.

    The server accepts a watch before it has replayed what was missed, and only a pause marks the end of the replay.
    """

    def __init__(self, follower: Follower) -> None:
        self._follower = follower
        self._deadline: float | None = None
        self._timer: asyncio.TimerHandle | None = None

    def note_batch(self) -> None:
        self.close()
        self._deadline = self._deadline or clock.monotonic() + _MAX_CATCH_UP_SECONDS
        if clock.monotonic() < self._deadline:
            self._timer = asyncio.get_running_loop().call_later(_PAUSE_SECONDS, self._follower.set_watching, True)
        else:
            self._follower.set_watching(True)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()


async def list_into(api: Api, path: str, follower: Follower) -> str | None:
    """Lists a kind into the follower. Returns the version to watch from, or None if the server has no such kind."""
    try:
        page = await _get_page(api, path, "")
    except ApiError as error:
        if error.status != HTTPStatus.NOT_FOUND or not path.startswith("/apis/"):
            raise
        follower.begin_list()
        follower.end_list()
        return None
    follower.begin_list()
    while page.metadata.next_page:
        try:  # the server prepares the next page while we read this one
            page, _ = await asyncio.gather(_get_page(api, path, page.metadata.next_page), _put_page(page, follower))
        except ApiError as error:
            if error.status not in (HTTPStatus.GONE, HTTPStatus.NOT_FOUND):  # the list outlived its snapshot or kind
                raise
            return await list_into(api, path, follower)
    await _put_page(page, follower)
    follower.end_list()
    return page.metadata.resource_version


async def _get_page(api: Api, path: str, token: str) -> _Page:
    return _decode(await api.get(path, {"limit": _PAGE_SIZE, "continue": token}), _Page)


async def _put_page(page: _Page, follower: Follower) -> None:
    await in_slices(follower.put, page.items or ())


async def follow(
    api: Api,
    path: str,
    follower: Follower,
    version: str | None,
    until_served: Callable[[], Awaitable[None]] | None = None,
) -> None:
    """Watches a kind until it is cancelled, reconnecting after errors. With no version it lists first."""
    delays, warning = REQUEST_BACKOFF.delays(), RecurringWarning("the watch is broken")
    while True:
        began = clock.monotonic()
        try:
            version = version or await list_into(api, path, follower)
            if version is None:
                await (until_served() if until_served else asyncio.sleep(_ABSENT_KIND_SECONDS))
                continue
            # A short watch bounds the time for which a dead connection can go unnoticed.
            seconds = random.randint(45, 75)
            query: Query = {**_WATCH, "resourceVersion": version, "timeoutSeconds": seconds}
            async with aclosing(api.stream(path, query, seconds + 15)) as batches:
                with closing(_CatchUp(follower)) as catch_up:
                    async for lines in batches:
                        for line in filter(None, lines):
                            version = _apply(_decode(line, _Event), follower)
                        catch_up.note_batch()
        except ApiError as error:
            follower.set_watching(False)
            if error.status in (HTTPStatus.GONE, HTTPStatus.NOT_FOUND) or "Too large resource version" in str(error):
                version = None
            warning.report(str(error), path=path)
        if clock.monotonic() - began > _HEALTHY_SECONDS:
            delays = REQUEST_BACKOFF.delays()
            warning.clear()
        await asyncio.sleep(next(delays))


def _apply(event: _Event, follower: Follower) -> str:
    """Passes a watch event to the follower, and returns its resource version."""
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
