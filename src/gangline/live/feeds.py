"""Carries each kind of object from the API server into the mirror. One bad object never stops a feed."""

from http import HTTPStatus
from typing import Any

from msgspec import Raw

from gangline.formats import wire
from gangline.formats.errors import InputError
from gangline.formats.kinds import JOB, KINDS, POD, QUEUE, STORAGE_KINDS, Kind
from gangline.formats.objects import unreadable_pod
from gangline.live.api import NO_ANSWER, Api, ApiError
from gangline.live.logs import log
from gangline.live.mirror import Mirror
from gangline.live.watch import list_into
from gangline.model.pods import Pod
from gangline.model.queues import Queue


class Feed:
    def __init__(self, kind: Kind[Any], mirror: Mirror) -> None:
        self.kind, self._mirror = kind, mirror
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
        if self.kind is not JOB:  # Jobs only order gangs, which is no reason to hold passes up
            self._mirror.set_in_sync(self.kind.name, watching)

    def put(self, item: Raw) -> None:
        try:
            wired = wire.decode(item, self.kind.schema)
            value = self.kind.read(wired)
        except InputError as error:
            self._put_unreadable(item, str(error))
            return
        self._seen(value.key)
        if isinstance(value, Pod):
            self._mirror.put_pod(value, wired)
        else:
            self._mirror.put(value)

    def delete(self, item: Raw) -> None:
        self._remove(self.kind.key_of(wire.decode_outline(item).metadata))

    def _put_unreadable(self, item: Raw, problem: str) -> None:
        outline = wire.decode_outline(item)
        key = self.kind.key_of(outline.metadata)
        if key not in self._unreadable:
            log.warning("cannot read an object", kind=self.kind.name, name=key, problem=problem)
        self._seen(key)
        if self.kind is POD and outline.metadata.name:
            self._mirror.put_pod(unreadable_pod(outline, problem), outline)
        elif self.kind is QUEUE:  # its work must wait, not fall to another queue
            self._mirror.put(Queue(key, unreadable=problem, uid=outline.metadata.uid))
        else:
            self._mirror.remove(self.kind.model, key)
        self._unreadable.add(key)

    def _seen(self, key: str) -> None:
        self._keys.add(key)
        self._unreadable.discard(key)
        self._unconfirmed.discard(key)

    def _remove(self, key: str) -> None:
        self._keys.discard(key)
        self._unreadable.discard(key)
        self._unconfirmed.discard(key)
        self._mirror.remove(self.kind.model, key)


async def read_cluster(api: Api, mirror: Mirror) -> dict[Feed, str | None]:
    """Lists everything once. Returns each feed with the version to watch it from."""
    versions: dict[Feed, str | None] = {}
    skipped: tuple[Kind[Any], ...] = ()
    for kind in KINDS:
        if kind in skipped:  # claims come last of these, and must not be judged by half the facts
            continue
        feed = Feed(kind, mirror)
        try:
            versions[feed] = await list_into(api, kind.path, feed)
        except ApiError as error:
            if error.status == NO_ANSWER:
                raise InputError(f"cannot reach the API server at {api.server}: {error}") from None
            if (kind is not JOB and kind not in STORAGE_KINDS) or error.status != HTTPStatus.FORBIDDEN:
                raise InputError(f"cannot list {kind.plural} at {api.server}: {error}") from None
            if kind is JOB:
                log.warning("may not list jobs, so a gang's age is that of its oldest waiting member")
            else:
                log.warning(f"may not list {kind.plural}, so every pod with a claim waits as if that did not exist")
                skipped = STORAGE_KINDS
    return versions
