"""Lists and watches, from a stand-in for the server that lets a test choose what comes when."""

import asyncio
import json
from unittest.mock import Mock

import pytest

from gangline.live.errors import ApiError
from gangline.live.watch import follow, list_into
from tests.support.virtual import on_virtual_time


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


@on_virtual_time
async def test_a_watch_counts_only_once_it_has_replayed_what_was_missed():
    watching = asyncio.Event()
    follower = Mock(**{"set_watching.side_effect": lambda _: watching.set()})

    async def stream(*_):
        yield []
        await asyncio.sleep(0)
        yield [b'{"type": "ADDED", "object": {"metadata": {"resourceVersion": "8"}}}']
        await asyncio.Future()

    task = asyncio.create_task(follow(Mock(stream=stream), "/apis/things", follower, "7"))
    await watching.wait()
    task.cancel()
    assert [name for name, *_ in follower.mock_calls] == ["put", "set_watching"]
