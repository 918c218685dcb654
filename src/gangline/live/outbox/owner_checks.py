"""An owner as it is on the API server just before an eviction writes to it."""

from http import HTTPStatus
from typing import Any

import msgspec

from gangline.formats.errors import InputError
from gangline.formats.workloads.expressions import evaluate
from gangline.live.api import Api
from gangline.live.errors import ApiError
from gangline.live.logs import log
from gangline.live.owners import Owner

Json = dict[str, Any]


async def current(api: Api, owner: Owner) -> Json | None:
    """The object, unless it has gone, or another has taken its name."""
    try:
        found = msgspec.json.decode(await api.get(owner.path), type=Json)
    except ApiError as error:
        if error.status == HTTPStatus.NOT_FOUND:
            return None
        raise
    return found if found["metadata"]["uid"] == owner.reference.uid else None


def holds(when: str, owner: Json) -> bool:
    """Whether the `when` of a row's eviction holds of the object."""
    try:
        return bool(evaluate(when, owner))
    except InputError as error:
        log.warning("cannot evaluate a row's `when`", job=owner["metadata"]["name"], problem=str(error))
        return False
