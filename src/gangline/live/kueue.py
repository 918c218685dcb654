"""Reads Kueue's quotas from a cluster, for `gangline convert`."""

from http import HTTPStatus

from msgspec import Raw

from gangline.formats.errors import InputError, concerning
from gangline.formats.kubernetes import wire
from gangline.formats.kueue.objects import GROUP, PLURALS, VERSIONS, KueueObjects
from gangline.live.api import Api
from gangline.live.errors import ApiError


class _List(wire.Wire):
    items: list[Raw] = []


async def read_kueue(api: Api, objects: KueueObjects) -> None:
    """Adds each kind in the newest version that is served. Without Kueue, there are none."""
    for kind, plural in PLURALS.items():
        for version in VERSIONS:
            try:
                listed = await api.get(f"/apis/{GROUP}/{version}/{plural}")
            except ApiError as error:
                if error.status == HTTPStatus.NOT_FOUND:
                    continue
                raise InputError(f"cannot list Kueue's {plural}: {error}") from None
            with concerning(f"Kueue's {plural}"):
                for item in wire.decode(listed, _List).items:
                    objects.take(kind, GROUP, item)
            break
