"""Informers, which list and watch each kind of object into the cache. An unreadable object never stops one."""

import asyncio
import math
from collections.abc import Awaitable, Collection, Coroutine, Iterable
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from typing import Any

from msgspec import Raw

from gangline.formats.errors import ForbiddenError, InputError
from gangline.formats.kubernetes import wire
from gangline.formats.kubernetes.kinds import (
    ENFORCED_END,
    JOB,
    MOVE,
    PRIORITY_CLASS,
    REPLICATED_KINDS,
    RESERVATION,
    STORAGE_KINDS,
    USAGE_SUMMARY,
    Kind,
    kinds_for,
)
from gangline.formats.kubernetes.unreadable import UNREADABLE, Unreadable, stand_in
from gangline.formats.snapshots.records import live_record_of
from gangline.live import clock
from gangline.live.api import Api
from gangline.live.cache import Cache
from gangline.live.discovery import Discovery
from gangline.live.errors import NO_ANSWER, ApiError
from gangline.live.intake import Intake
from gangline.live.logs import RecurringWarning, log
from gangline.live.retries import Retry
from gangline.live.watch import follow, list_into
from gangline.model.cluster import ClusterObject
from gangline.model.devices import ResourceClaim
from gangline.model.owners import Job, PriorityClass, Replicated, TrainingRuntime, Workload
from gangline.model.past_use import PastUse
from gangline.model.pods import Pod
from gangline.model.queues import Queue

_WITHOUT_ACCESS: dict[Kind[Any], str] = {
    JOB: "a gang's age is that of its oldest waiting member",
    PRIORITY_CLASS: "a PodGroup has its members' priority",
    USAGE_SUMMARY: "no runtimes are guessed",
    RESERVATION: "no nodes are set aside",
    MOVE: "no room is held for pods that were moved before it started",
    ENFORCED_END: "a job that ran out of time may start again after a restart",
    **dict.fromkeys(REPLICATED_KINDS, "their pods get no queue, protection or minimum from them"),
    **dict.fromkeys(STORAGE_KINDS, "every pod with a claim waits as if that did not exist"),
}
_LEADERS_RECORDS = ENFORCED_END, MOVE  # what a leader writes before it evicts, for whoever leads next


class Informer:
    """Applies one kind's lists and watch events to the cache."""

    def __init__(
        self, kind: Kind[Any], cache: Cache, versions: Collection["Informer"] = (), intake: Intake | None = None
    ) -> None:
        """`versions` are the informers of every version of this kind, which see the same objects."""
        self.kind, self._cache, self._versions, self._intake = kind, cache, versions, intake
        self._keys: set[str] = set()
        self._unconfirmed: set[str] = set()  # while listing: known before, and not seen again yet
        self._unreadable: set[str] = set()

    def begin_list(self) -> None:
        self._unconfirmed = set(self._keys)
        if self._keys:  # an empty kind that is asked for again and again must wake nobody
            self.set_watching(False)

    def end_list(self) -> None:
        for key in list(self._unconfirmed):
            self._remove(key)
        self.set_watching(True)

    def set_watching(self, watching: bool) -> None:
        """Tells the cache whether this kind is in sync. No pass runs while a kind is not.

        Two sorts never hold passes up: owners and past use, which only size and order gangs, and an optional kind
        with no objects, which may be one that we cannot read.
        """
        holds_up = self.kind.model not in (Job, Replicated, Workload, PriorityClass, TrainingRuntime, PastUse) and (
            self._keys or not self.kind.is_optional
        )
        self._cache.set_in_sync(self.kind.path, watching or not holds_up)
        if self.kind.model is ResourceClaim:
            self._cache.sees_claims = watching
        elif self.kind is JOB:
            self._cache.sees_jobs = watching

    def put(self, item: Raw) -> None:
        try:
            wired = self.kind.decode(item)
            value = self.kind.read(wired)
        except InputError as error:
            self._put_unreadable(item, str(error))
            return
        self._seen(value.key)
        if not self._intake:
            self._put_readable(item, wired, value)
        elif self._intake.offer(value, partial(self._put_readable, item, wired, value)) and isinstance(value, Pod):
            self._cache.note_held_pod(value, wired)

    def delete(self, item: Raw) -> None:
        self._remove(self.kind.key_of(wire.decode_leniently(item).metadata))

    def _put_readable(self, item: Raw, wired: Any, value: ClusterObject) -> None:
        self._put(value, self.kind, wired)
        self._cache.owners.put(self.kind, value.key, item, value)

    def _put(self, value: ClusterObject, kind: Kind[Any], wired: Any) -> None:
        cache = self._cache
        if isinstance(value, Pod):
            cache.put_pod(value, wired)
        else:
            cache.put(value)
        if isinstance(wired, wire.Node):
            cache.signs.put_node(wired.metadata)
        if cache.records is not None:
            cache.records[type(value), value.key] = live_record_of(kind, wired, cache.engine.settings.for_readers)

    def _put_unreadable(self, item: Raw, problem: str) -> None:
        partial_object = wire.decode_leniently(item)
        key = self.kind.key_of(partial_object.metadata)
        if key not in self._unreadable:
            log.warning("cannot read an object", kind=self.kind.name, name=key, problem=problem)
        self._seen(key)
        if self._intake:
            self._intake.discard(self.kind.model, key)
        if value := stand_in(self.kind, partial_object, problem):
            saved = Unreadable(
                partial_object.metadata,
                partial_object.spec,
                partial_object.status,
                self.kind.name,
                self.kind.api_version,
            )
            self._put(value, UNREADABLE, saved)
        else:
            self._cache.remove(self.kind.model, key)
        self._unreadable.add(key)
        self._cache.owners.put(self.kind, key, item, None)

    def _seen(self, key: str) -> None:
        self._keys.add(key)
        self._unreadable.discard(key)
        self._unconfirmed.discard(key)

    def _remove(self, key: str) -> None:
        self._keys.discard(key)
        self._unreadable.discard(key)
        self._unconfirmed.discard(key)
        if not any(key in other._keys for other in self._versions):  # else it is only this version that has gone
            if self._intake:
                self._intake.discard(self.kind.model, key)
            self._cache.remove(self.kind.model, key)
            self._cache.owners.remove(self.kind, key)


class Informers:
    """The informers of all kinds. Call `read` once, and then `follow`."""

    def __init__(self, api: Api, cache: Cache, intake: Intake | None = None) -> None:
        """With an `intake`, some objects reach the cache only when that is asked to take them."""
        self.pods_listed_at = -math.inf  # when `read` began to list them, and their claims
        self._api, self._cache, self._intake, self._discovery = api, cache, intake, Discovery(api)
        self._versions: dict[Informer, str | None] = {}  # to watch from
        self._absent: set[Informer] = set()
        self._by_kind: dict[tuple[type, str], list[Informer]] = {}
        self._watches: dict[Informer, asyncio.Task[None]] = {}
        self._tasks = asyncio.TaskGroup()

    async def read(self) -> None:
        """Lists everything once: the pods last, after all that they refer to, and the other kinds side by side."""
        *kinds, pods = kinds_for(self._cache.engine.settings.for_readers)
        self.pods_listed_at = clock.monotonic()
        await self._list(kinds[0])  # alone, so that a server that cannot be used is asked only once
        plain = (kind for kind in kinds[1:] if not kind.is_optional and kind not in STORAGE_KINDS)
        optional = [kind for kind in kinds if kind.is_optional]
        await _all_of([*map(self._list, plain), self._list_storage(), self._list_if_served(optional)])
        await self._list(pods)

    async def follow(self) -> None:
        """Watches every kind from where its list ended, until it is cancelled."""
        async with self._tasks:
            self._tasks.create_task(self._discovery.keep())
            for informer, version in self._versions.items():
                self._watches[informer] = self._tasks.create_task(self._follow(informer, version))

    def list_pods_again(self) -> None:
        """Restarts the informers of pods and their claims with fresh lists. No pass runs until those are complete.

        The last leader's records are listed first, even if there were none, since each pod is judged by them.
        """
        listed = {each: asyncio.Event() for each in self._watches if each.kind in _LEADERS_RECORDS}
        for informer, done in listed.items():
            self._restart(informer, self._follow_records(informer, done))
        for informer in [each for each in self._watches if each.kind.model in (Pod, ResourceClaim)]:
            informer.set_watching(False)
            self._restart(informer, self._follow_after(listed.values() if informer.kind.model is Pod else (), informer))

    def _restart(self, informer: Informer, following: Coroutine[None, None, None]) -> None:
        self._watches[informer].cancel()
        self._watches[informer] = self._tasks.create_task(following)

    async def _follow_records(self, informer: Informer, listed: asyncio.Event) -> None:
        """Sets `listed` once they are, or once the kind turns out to be absent or forbidden."""
        warning, version = RecurringWarning("cannot list, so no pass runs"), None

        def is_worth_repeating(error: ApiError) -> bool:
            if error.status != HTTPStatus.FORBIDDEN:
                warning.report(str(error), path=informer.kind.path)
            return error.status != HTTPStatus.FORBIDDEN

        with suppress(ApiError):
            version = await Retry(on=is_worth_repeating).call(
                lambda: list_into(self._api, informer.kind.path, informer)
            )
        listed.set()
        await self._follow(informer, version)

    async def _follow_after(self, listed: Iterable[asyncio.Event], informer: Informer) -> None:
        for each in listed:
            await each.wait()
        await self._follow(informer, None)

    def _new_informer(self, kind: Kind[Any]) -> Informer:
        versions = self._by_kind.setdefault((kind.model, kind.prefix), [])
        versions.append(Informer(kind, self._cache, versions, self._intake))
        return versions[-1]

    async def _list_storage(self) -> None:
        for kind in STORAGE_KINDS:  # claims come last of these, and must not be judged by half the facts
            if not await self._list(kind):
                return

    async def _list_if_served(self, kinds: list[Kind[Any]]) -> None:
        try:
            served = await self._discovery.served(kinds)
        except ApiError as error:
            raise self._refusal("kinds", error) from None
        self._absent = {self._new_informer(kind) for kind in kinds if kind not in served}
        self._versions |= dict.fromkeys(self._absent)
        await _all_of(self._list(kind) for kind in kinds if kind in served)

    async def _list(self, kind: Kind[Any]) -> bool:
        """Lists one kind. Returns False if that is forbidden and we can do without the kind."""
        informer = self._new_informer(kind)
        try:
            self._versions[informer] = await list_into(self._api, kind.path, informer)
        except ApiError as error:
            is_dispensable = kind in _WITHOUT_ACCESS or (kind.is_optional and kind.model is not Queue)
            if not is_dispensable or error.status != HTTPStatus.FORBIDDEN:
                raise self._refusal(kind.plural, error) from None
            effect = _WITHOUT_ACCESS.get(kind, "pods that need them wait")
            log.warning(f"may not list {kind.plural} of {kind.api_version}, so {effect}")
            self._versions |= {informer: None} if kind.is_optional else {}
            return False
        return True

    async def _follow(self, informer: Informer, version: str | None) -> None:
        until_served = partial(self._discovery.until_served, informer.kind)
        if informer in self._absent and version is None:
            await until_served()
        self._absent.discard(informer)
        await follow(self._api, informer.kind.path, informer, version, until_served)

    def _refusal(self, what: str, error: ApiError) -> InputError:
        if error.status == NO_ANSWER:
            return InputError(f"cannot reach the API server at {self._api.server}: {error}")
        kind = ForbiddenError if error.status == HTTPStatus.FORBIDDEN else InputError
        return kind(f"cannot list {what} at {self._api.server}: {error}")


async def _all_of(lists: Iterable[Awaitable[object]]) -> None:
    """Awaits them side by side. Of several errors it raises the first in this order, so that is always the same."""
    for result in await asyncio.gather(*lists, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
