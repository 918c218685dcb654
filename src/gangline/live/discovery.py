"""API discovery: which kinds the server has.

A cluster lacks most of the kinds that we can read, and one request finds that out.
"""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from http import HTTPStatus
from typing import Any

from gangline.formats.errors import InputError
from gangline.formats.kubernetes import wire
from gangline.formats.kubernetes.kinds import Kind
from gangline.live.api import Api
from gangline.live.errors import NO_ANSWER, ApiError

_POLL_SECONDS = 3


class _Version(wire.Wire):
    group_version: str = ""


class _Group(wire.Wire):
    versions: list[_Version] = []


class _Listing(wire.Wire):
    groups: list[_Group] = []
    resources: list[wire.Named] = []


class Discovery:
    """Asks which kinds are served, and notices when a missing one is installed."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._awaited: dict[Kind[Any], asyncio.Event] = {}

    async def served(self, kinds: Iterable[Kind[Any]]) -> set[Kind[Any]]:
        versions = {version.group_version for group in (await self._get("/apis")).groups for version in group.versions}
        candidates = [kind for kind in kinds if kind.api_version in versions]
        asked = list({kind.api_version for kind in candidates})
        plurals = dict(zip(asked, await asyncio.gather(*map(self._plurals, asked)), strict=True))
        return {kind for kind in candidates if kind.plural in plurals[kind.api_version]}

    async def until_served(self, kind: Kind[Any]) -> None:
        await self._awaited.setdefault(kind, asyncio.Event()).wait()

    async def keep(self) -> None:
        """Polls for the awaited kinds, until it is cancelled."""
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            with suppress(ApiError):  # the watches report an outage
                for kind in await self.served(list(self._awaited)):
                    self._awaited.pop(kind).set()

    async def _plurals(self, version: str) -> set[str]:
        try:
            return {resource.name for resource in (await self._get(f"/apis/{version}")).resources}
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:  # /apis is a moment ahead or behind as a definition comes or goes
                return set()
            raise

    async def _get(self, path: str) -> _Listing:
        try:
            return wire.decode(await self._api.get(path), _Listing)
        except InputError as error:
            raise ApiError(NO_ANSWER, f"its answer is not that of a Kubernetes API server: {error}") from None
