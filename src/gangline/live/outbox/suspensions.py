"""Suspends the owner of a job that is evicted whole, and resumes it once its pods have gone.

The patch that suspends an owner also annotates it. Resuming goes by that annotation alone, so any later leader does it.
"""

import asyncio
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import reduce
from http import HTTPStatus

import msgspec

from gangline.formats.errors import InputError
from gangline.formats.kubernetes import keys, wire
from gangline.live import clock
from gangline.live.api import Api
from gangline.live.backoff import REQUEST_BACKOFF, KeyedBackoff
from gangline.live.cache import Cache
from gangline.live.errors import ApiError
from gangline.live.logs import log
from gangline.live.loop import until_true
from gangline.live.outbox.owner_checks import Json, current, holds
from gangline.live.owners import Owner, value_at
from gangline.model.pods import FIELD_MANAGER, Phase

_POLL_SECONDS = 0.2
_OPERATOR_SECONDS = 60  # for it to delete the pods that we did not


class _Suspension(wire.Wire):
    """Our annotation on a suspended owner."""

    scheduler: str = ""  # its pods', so that another release leaves it alone
    fields: list[str] = []  # those that we set


class Suspensions:
    """Suspends owners on request, and resumes every owner that bears our annotation."""

    def __init__(self, api: Api, cache: Cache) -> None:
        self._api, self._cache = api, cache
        self._kept = Counter[str]()
        self._since: dict[str, float] = {}  # when this leader first saw each suspended
        self._backoff = KeyedBackoff[str](REQUEST_BACKOFF, lambda: None)

    async def suspend(self, owner: Owner, scheduler: str, dry_run: bool = False) -> bool:
        """Whether the owner is now suspended by us. It is not if someone else has done so, or if its row forbids it."""
        assert owner.suspend
        if (found := await current(self._api, owner)) is None:
            return False
        before = _suspension(found["metadata"].get("annotations", {}).get(keys.SUSPENDED, ""))
        if value_at(found, owner.suspend.fields[0]):
            return bool(before.fields)
        if not holds(owner.suspend.when, found):
            return False
        fields = [name for name in owner.suspend.fields if name in before.fields or not value_at(found, name)]
        noted = msgspec.json.encode(_Suspension(scheduler, fields)).decode()
        await self._api.patch(owner.path, _patch(found, dict.fromkeys(fields, True), noted), dry_run=dry_run)
        return True

    @contextmanager
    def kept_on(self, owners: Iterable[Owner]) -> Iterator[None]:
        """Resumes none of these during the block."""
        kept = Counter(owner.key for owner in owners)
        self._kept += kept
        try:
            yield
        finally:
            self._kept -= kept

    async def deliver(self) -> None:
        owners = self._cache.owners
        while True:
            self._since = {key: self._since[key] for key in self._since.keys() & owners.suspended}
            await until_true(lambda: owners.suspended, owners.one_suspended)
            failing = self._backoff.current(owners.suspended)
            due = [owner for owner in owners.suspended.values() if owner.key not in failing and self._is_due(owner)]
            await asyncio.gather(*map(self._try_to_resume, due))
            await asyncio.sleep(_POLL_SECONDS)

    def _is_due(self, owner: Owner) -> bool:
        """Whether someone has resumed it, or no pod is left whose exit the operator could take for the job's end."""
        cache, settings = self._cache, self._cache.engine.settings
        is_ours = _suspension(owner.suspension).scheduler in settings.scheduler_names
        if not is_ours or owner.key in self._kept or cache.out_of_sync:
            return False
        waited = clock.monotonic() - self._since.setdefault(owner.key, clock.monotonic())
        return owner.is_resumed or all(
            clock.now() > pod.deleted + settings.stuck_after
            if pod.deleted is not None
            else pod.phase is not Phase.ACTIVE or waited > _OPERATOR_SECONDS
            for pod in cache.pods_of(owner)
        )

    async def _try_to_resume(self, owner: Owner) -> None:
        try:
            await self._resume(owner)
        except ApiError as error:
            if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                self._backoff.add(owner.key)
                log.warning("cannot resume a job", job=owner.key, problem=str(error))

    async def _resume(self, owner: Owner) -> None:
        assert owner.suspend
        found = await current(self._api, owner)
        noted = found["metadata"].get("annotations", {}).get(keys.SUSPENDED) if found else None
        if found is None or noted is None or owner.key in self._kept:
            return
        fields = [name for name in _suspension(noted).fields if name in owner.suspend.fields]
        # If Kueue or a user has resumed it, and perhaps suspended it again, that stands.
        switch = owner.suspend.fields[0]
        if value_at(found, switch) and _is_managed_by_another(found, switch):
            fields = []
        fields = [name for name in fields if value_at(found, name)]
        await self._api.patch(owner.path, _patch(found, dict.fromkeys(fields, False), None))
        if switch in fields:
            log.info("resumed", job=owner.key)


def _suspension(annotation: str) -> _Suspension:
    with suppress(InputError):
        return wire.decode(annotation.encode(), _Suspension)
    return _Suspension()


def _is_managed_by_another(owner: Json, name: str) -> bool:
    path = ".f:".join(["fieldsV1", *name.split(".")])
    entries = owner["metadata"].get("managedFields", ())
    return any(entry.get("manager") != FIELD_MANAGER and value_at(entry, path) is not None for entry in entries)


def _patch(owner: Json, fields: Mapping[str, bool], annotation: str | None) -> Json:
    """A merge patch that sets these fields and our annotation, unless the owner has changed since it was read."""
    version = owner["metadata"]["resourceVersion"]
    patch: Json = {"metadata": {"resourceVersion": version, "annotations": {keys.SUSPENDED: annotation}}}
    for name, value in fields.items():
        *parents, last = name.split(".")
        reduce(lambda outer, key: outer.setdefault(key, {}), parents, patch)[last] = value
    return patch
