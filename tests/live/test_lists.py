"""Paged lists, from a stand-in for the server that can let a list expire."""

import asyncio
import json
from unittest.mock import Mock

import pytest

from gangline.live.api import ApiError
from gangline.live.watch import list_into


def listed(*answers):
    """What the follower is told, and the version. An answer is an item and the next page's token, or a status."""
    remaining, follower = iter(answers), Mock()

    async def get(path, query):
        if isinstance(answer := next(remaining), int):
            raise ApiError(answer, "refused")
        return json.dumps({"metadata": {"resourceVersion": "7", "continue": answer[1]}, "items": [answer[0]]}).encode()

    version = asyncio.run(list_into(Mock(get=get), "/apis/things", follower))
    return [int(bytes(arguments[0])) if arguments else name for name, arguments, _ in follower.mock_calls], version


def test_pages_are_read_in_order():
    assert listed((1, "a"), (2, "b"), (3, "")) == (["begin_list", 1, 2, 3, "end_list"], "7")


def test_a_list_that_expires_begins_again():
    assert listed((1, "a"), 410, (2, "")) == (["begin_list", 1, "begin_list", 2, "end_list"], "7")


def test_a_kind_that_goes_in_mid_list_ends_up_empty():
    assert listed((1, "a"), 404, 404) == (["begin_list", 1, "begin_list", "end_list"], None)


def test_any_other_failure_does_not_pass_for_the_end_of_the_list():
    with pytest.raises(ApiError):
        listed((1, "a"), 500)
