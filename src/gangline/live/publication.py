"""The running scheduler's settings, names and pool, in a ConfigMap from which the other commands take them.

It is in kube-public, where a tenant cannot forge one and may be allowed to read it. Whether its scheduler still runs
is told by the Lease that it names or, under --no-lease, by a time that is renewed.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from typing import NamedTuple

import msgspec

from gangline.formats.errors import InputError
from gangline.formats.kubernetes import keys, wire
from gangline.formats.quantities import format_time, parse_time
from gangline.formats.snapshots.document import read_settings, settings_document
from gangline.live import clock
from gangline.live.api import Api
from gangline.live.errors import ApiError
from gangline.live.logs import RecurringWarning
from gangline.model.settings import DEFAULT_SCHEDULER_NAME, Settings

_PATH = "/api/v1/namespaces/kube-public/configmaps"
_LABEL = f"{keys.PREFIX}scheduler"
_POLL_SECONDS, _RETRY_SECONDS, _RENEW_SECONDS, _LAST_WRITE_SECONDS = 0.2, 15, 60, 1
_LASTS_SECONDS = 2.5 * _RENEW_SECONDS


class Published(NamedTuple):
    """What one scheduler has said of itself."""

    lease: str  # its namespace and name, even if none is held
    settings: Settings
    unknown_settings: tuple[str, ...]  # those of a later release
    runs: bool


class _Data(wire.Wire):
    settings: str = ""
    lease: str = ""
    runs_until: str = ""  # without a Lease


class _ConfigMap(wire.Wire):
    data: _Data = msgspec.field(default_factory=_Data)


class _ConfigMaps(wire.Wire):
    items: list[_ConfigMap] | None = None


class _LeaseSpec(wire.Wire):
    holder_identity: str = ""
    renew_time: str = ""
    lease_duration_seconds: int = 0


class _Lease(wire.Wire):
    spec: _LeaseSpec = msgspec.field(default_factory=_LeaseSpec)


async def publish(api: Api, lease: str, is_held: bool, current: Callable[[], Settings]) -> None:
    """Writes the settings whenever they have changed, until it is cancelled."""
    warning, written, due = RecurringWarning("cannot publish the settings"), None, 0.0
    try:
        while True:
            settings = current()
            if settings is not written or (not is_held and clock.monotonic() >= due):
                try:
                    await _write(api, lease, settings, "" if is_held else format_time(clock.now() + _LASTS_SECONDS))
                    written, due = settings, clock.monotonic() + _RENEW_SECONDS
                    warning.clear()
                except ApiError as error:
                    warning.report(str(error))
                    await asyncio.sleep(_RETRY_SECONDS if error.is_transient else _RENEW_SECONDS)
            await asyncio.sleep(_POLL_SECONDS)
    finally:
        if not is_held:
            with suppress(ApiError, TimeoutError):
                async with asyncio.timeout(_LAST_WRITE_SECONDS):
                    await _write(api, lease, current(), format_time(0))


async def _write(api: Api, lease: str, settings: Settings, runs_until: str) -> None:
    name, document = f"gangline.{lease.replace('/', '.')}", msgspec.json.encode(settings_document(settings))
    data = {"settings": document.decode(), "lease": lease, "runsUntil": runs_until}
    body = {"metadata": {"name": name, "labels": {_LABEL: "true"}}, "data": data}
    try:
        await api.patch(f"{_PATH}/{name}", body)
    except ApiError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
        await api.post(_PATH, body)


async def read_published(api: Api) -> list[Published] | None:
    """The schedulers that have run in this cluster. None if we may not know."""
    try:
        found = wire.decode(await api.get(_PATH, {"labelSelector": _LABEL}), _ConfigMaps).items or []
    except (ApiError, InputError):
        return None
    published = []
    for data in (each.data for each in found if each.data.settings):
        with suppress(InputError):
            settings, unknown = read_settings(wire.decode(data.settings.encode(), dict[str, object]))
            published.append(Published(data.lease, settings, tuple(unknown), await _runs(api, data)))
    return published


def running_for(published: list[Published], choices: dict[str, object]) -> list[Published]:
    """The running schedulers that a command's --scheduler-name and --node-selector may mean, the likeliest first."""
    names = choices.get("scheduler_names")
    meant = [each for each in published if not isinstance(names, frozenset) or names & each.settings.scheduler_names]
    meant = [each for each in meant if each.settings.pool == choices.get("pool")] or meant
    running = (each for each in meant if each.runs)
    return sorted(running, key=lambda each: (DEFAULT_SCHEDULER_NAME not in each.settings.scheduler_names, each.lease))


async def _runs(api: Api, data: _Data) -> bool:
    if data.runs_until:
        return clock.now() < parse_time(data.runs_until)
    namespace, _, name = data.lease.partition("/")
    try:
        spec = wire.decode(
            await api.get(f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{name}"), _Lease
        ).spec
    except ApiError as error:
        return error.status != HTTPStatus.NOT_FOUND  # if we may not see it, these are still the best settings to go by
    return bool(spec.holder_identity) and clock.now() < parse_time(spec.renew_time) + spec.lease_duration_seconds
