"""The clock, the backoffs, and the retries that every request gets."""

import asyncio
import math
import time
from itertools import islice
from unittest.mock import AsyncMock, MagicMock, Mock

import pytest

from gangline.live import clock, loop
from gangline.live.api import Api
from gangline.live.backoff import REQUEST_BACKOFF, Backoff, KeyedBackoff
from gangline.live.credentials import Credentials
from gangline.live.errors import ApiError, error_of
from gangline.live.retries import Retry
from tests.support.virtual import gaps, on_virtual_time


def test_under_uvloop_the_clock_does_not_stand_still_during_a_pass():
    async def readings():
        return time.monotonic(), clock.monotonic(), time.monotonic()

    before, reading, after = loop.run(readings())
    assert before <= reading <= after


@pytest.mark.parametrize(("error", "is_shown"), [("unable to write; the handler is closed", False), ("other", True)])
def test_only_an_error_on_a_connection_that_we_have_closed_is_not_shown(error, is_shown, caplog):
    async def fail():
        context = {"message": "Fatal error on SSL protocol", "exception": RuntimeError(error)}
        asyncio.get_running_loop().call_exception_handler(context)

    loop.run(fail())
    assert (error in caplog.text) == is_shown


def test_a_backoff_doubles_to_its_cap_and_stays_there():
    assert list(islice(Backoff(0.5, 3).delays(), 5)) == [0.5, 1, 2, 3, 3]
    assert Backoff(300, 4 * 3600).delay(10**6) == 4 * 3600


def test_jitter_shortens_a_delay_by_up_to_half():
    delays = {REQUEST_BACKOFF.delay(20) for _ in range(100)}
    assert 5 <= min(delays) < max(delays) <= 10


@on_virtual_time
async def test_a_key_backs_off_for_longer_each_time_and_starts_afresh_after_a_rest():
    expired = asyncio.Event()
    backoff = KeyedBackoff(Backoff(2, 8), expired.set)

    async def seconds_held():
        started = clock.monotonic()
        backoff.add("key")
        backoff.add("key")  # failures that come together count once
        assert backoff.current({"key"}) == {"key"}
        expired.clear()
        await expired.wait()
        assert backoff.current({"key"}) == set()
        return round(clock.monotonic() - started)

    assert [await seconds_held() for _ in range(4)] == [2, 4, 8, 8]
    await asyncio.sleep(8)
    assert backoff.current({"key"}) == set()
    assert await seconds_held() == 2


@on_virtual_time
async def test_a_cancellation_ends_a_retry():
    attempts = []

    async def fail_and_then_hang():
        attempts.append(clock.monotonic())
        if len(attempts) == 1:
            raise ApiError(503, "down")
        await asyncio.Future()

    with pytest.raises(TimeoutError):
        async with asyncio.timeout(60):
            await Retry().call(fail_and_then_hang)
    assert attempts == [0, 0.2]


async def answered(*answers):
    """The status that a request ends with, and the waits between its tries. An answer is a status and a Retry-After."""
    remaining, times = iter(answers), []

    async def request(*_, **__):
        times.append(clock.monotonic())
        status, wait = next(remaining)
        headers = {} if wait is None else {"Retry-After": wait}
        return MagicMock(status=status, headers=headers, read=AsyncMock(return_value=b""))

    credentials = Credentials("https://server.invalid", "Bearer token", Mock(), None, None, math.inf)
    api = Api(Mock(request=request), Mock(load=AsyncMock(return_value=credentials)), credentials)
    error = await error_of(api.get("/"))
    return error.status if error else 200, gaps(times)


@pytest.mark.parametrize(
    ("answers", "expected"),
    [
        ([(429, "3"), (503, "900"), (429, "0"), (200, None)], (200, [3, 30, 0])),
        ([(429, "1")] * 20, (429, [1] * 10)),
        ([(503, None)], (503, [])),
        ([(503, "soon")], (503, [])),
        ([(403, "1")], (403, [])),
        ([(401, None), (200, None)], (200, [0])),
        ([(401, None)] * 20, (401, [0])),
    ],
)
@on_virtual_time
async def test_a_request_is_repeated_only_as_the_server_asks_or_once_with_fresh_credentials(answers, expected):
    assert await answered(*answers) == expected
