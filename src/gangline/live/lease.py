"""Leader election by a Lease.

A bind cannot be fenced at the server, so a leader stops writing well before a standby may begin: when two thirds of
the lease have passed since it *sent* its last renewal. A standby times the whole lease from when it *saw* the last
change. Neither reads the other's clock.
"""

import asyncio
import hashlib
import math
import socket
import uuid
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from typing import Any

import msgspec

from gangline.formats.errors import InputError
from gangline.formats.quantities import format_microseconds
from gangline.live import clock
from gangline.live.api import Api
from gangline.live.errors import ApiError
from gangline.live.logs import RecurringWarning, log
from gangline.model.settings import Settings

_RELEASE_SECONDS = 2
_READY_POLL_SECONDS = 0.01


def default_lease(settings: Settings) -> str:
    """The Lease's namespace and name. Processes that schedule the same pods onto the same nodes get the same."""
    if (settings.scheduler_names, settings.pool) == (Settings().scheduler_names, ()):
        return "kube-system/gangline"
    scope = msgspec.json.encode([sorted(settings.scheduler_names), settings.pool])
    return f"kube-system/gangline-{hashlib.sha256(scope).hexdigest()[:10]}"


class Lease:
    """One replica's part in the election. `keep` runs on a thread of its own, and other threads only read `term`."""

    def __init__(self, key: str, seconds: int) -> None:
        self.key, self.identity = key, f"{socket.gethostname()}_{uuid.uuid4()}"
        self._namespace, self._name = key.split("/")
        self._path = f"/apis/coordination.k8s.io/v1/namespaces/{self._namespace}/leases"
        self._seconds = seconds
        self._held = 0, -math.inf  # the number of the term, and when it ends
        self._record: dict[str, Any] | None = None
        self._seen_at = 0.0  # when that was first seen as it is
        self._holder = self._logged_holder = ""
        self.others_led_until = -math.inf  # the last time at which another process may have held it

    @property
    def term(self) -> int:
        """The number of our current term, or 0 if we do not lead. It grows after any break, as another may have led."""
        term, until = self._held
        return term if clock.monotonic() < until else 0

    async def keep(self, api: Api, is_ready: Callable[[], bool], is_alive: Callable[[], bool]) -> None:
        """Acquires the lease once we are ready, and renews it while we are alive. When cancelled, it releases it."""
        warning, has_answered = RecurringWarning("cannot take or renew the lease"), False
        try:
            if not is_ready():  # if it is free from before the pods are listed, they need not be listed again
                with suppress(ApiError, TimeoutError):
                    async with asyncio.timeout(self._seconds / 3):
                        await self._read(api)
            while True:
                try:
                    if is_alive() and (self.term or is_ready()):
                        async with asyncio.timeout(self._seconds / 3):
                            await self._try(api)
                        has_answered = True
                        warning.clear()
                except (ApiError, TimeoutError) as error:
                    if isinstance(error, ApiError) and not error.is_transient and not has_answered:
                        raise InputError(
                            f"cannot use the lease {self.key} (see --lease and --no-lease): {error}"
                        ) from None
                    warning.report(str(error) or "no answer in time", lease=self.key)
                await asyncio.sleep(self._rest(is_ready()))
        finally:
            await self._release(api)

    def _rest(self, is_ready: bool) -> float:
        """The seconds until the next try. With the default lease that is 2 for a leader and 0.5 for a standby."""
        return self._seconds / 7.5 if self.term else self._seconds / 30 if is_ready else _READY_POLL_SECONDS

    async def _try(self, api: Api) -> None:
        try:
            if not self.term:
                await self._read(api)
            if self._holder in ("", self.identity) or self._has_run_out():
                await self._write(api)
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT and not (error.status == HTTPStatus.NOT_FOUND and self._record):
                raise
            await self._read(api)
        if self._holder not in ("", self.identity, self._logged_holder):
            log.info("standing by", lease=self.key, leader=self._holder)
        self._logged_holder = self._holder

    async def _read(self, api: Api) -> None:
        try:
            record = msgspec.json.decode(await api.get(f"{self._path}/{self._name}"))
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            # If it has been deleted, whoever held it may be writing still.
            self._record = None
            return
        if record != self._record:
            self._record, self._seen_at = record, clock.monotonic()
        holder = record["spec"].get("holderIdentity") or ""
        if holder != self.identity:
            self.others_led_until = clock.monotonic() if holder else self._seen_at
            self._held = self._held[0], -math.inf
        self._holder = holder

    def _has_run_out(self) -> bool:
        seconds: int = (self._record or {}).get("spec", {}).get("leaseDurationSeconds") or self._seconds
        return clock.monotonic() > self._seen_at + seconds

    async def _write(self, api: Api) -> None:
        sent, now = clock.monotonic(), format_microseconds(clock.now())
        record = self._record or {"metadata": {"name": self._name}, "spec": {}}
        spec = record["spec"] | {
            "holderIdentity": self.identity,
            "leaseDurationSeconds": self._seconds,
            "renewTime": now,
        }
        if self._holder != self.identity:
            spec |= {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        body = record | {"spec": spec}
        answer = await (api.put(f"{self._path}/{self._name}", body) if self._record else api.post(self._path, body))
        self._record, self._holder = msgspec.json.decode(answer), self.identity
        self._held = self.term or self._held[0] + 1, sent + self._seconds * 2 / 3

    async def _release(self, api: Api) -> None:
        was_held, self._held = self.term, (self._held[0], -math.inf)
        with suppress(ApiError, TimeoutError):
            async with asyncio.timeout(_RELEASE_SECONDS):
                if was_held:
                    await self._read(api)  # a renewal may have been on its way
                if was_held and self._record and self._holder == self.identity:
                    spec = self._record["spec"] | {"holderIdentity": ""}
                    await api.put(f"{self._path}/{self._name}", self._record | {"spec": spec})
