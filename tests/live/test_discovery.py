"""API discovery, while a definition comes or goes."""

import asyncio
import json

import pytest

from gangline.formats.kubernetes.kinds import kinds_for
from gangline.live.discovery import Discovery
from gangline.live.errors import ApiError
from gangline.model.settings import Settings

QUEUE = next(kind for kind in kinds_for(Settings().for_readers) if kind.api_version == "gangline.dev/v1alpha1")


class ListsButDoesNotServe:
    def __init__(self, status):
        self._status = status

    async def get(self, path):
        if path == "/apis":
            return json.dumps({"groups": [{"versions": [{"groupVersion": QUEUE.api_version}]}]}).encode()
        raise ApiError(self._status, "no")


def test_a_version_that_is_listed_but_not_found_is_not_served():
    assert asyncio.run(Discovery(ListsButDoesNotServe(404)).served([QUEUE])) == set()


def test_an_outage_is_not_taken_for_a_missing_kind():
    with pytest.raises(ApiError):
        asyncio.run(Discovery(ListsButDoesNotServe(503)).served([QUEUE]))
