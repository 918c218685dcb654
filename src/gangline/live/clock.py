"""The only place in `live` that reads the time.

Callers write `clock.now()` and `clock.monotonic()`, so that a test can run hours of backoffs on a virtual clock. A
process talks to one cluster, so the server's time is kept here, for all threads.
"""

import asyncio
import itertools
import time
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from functools import lru_cache

from gangline.live.server_time import ServerTime

_server = ServerTime(time.time() - time.monotonic())
_calls = itertools.count()


def now() -> float:
    """Seconds since the epoch by the API server's clock, for times that the server also sees.

    It steps if the server's clock does. Until the server has answered, it is this machine's time.
    """
    return _server.at(time.monotonic())


def now_ns() -> int:
    """`now` in nanoseconds, for names that must differ from one call to the next."""
    return int(now() * 1e6) * 1000 + next(_calls) % 1000


def local() -> float:
    """Seconds since the epoch by this machine's clock."""
    return time.time()


def cpu() -> float:
    """Seconds that this thread has computed. Other programs on the machine add nothing to it."""
    return time.thread_time()


def skew() -> float:
    """The seconds by which this machine's clock is ahead of the API server's."""
    return local() - _server.at(time.monotonic()) if _server.is_known else 0.0


def observe(date: str, sent: float) -> None:
    """Takes in the `Date` header that has just arrived, in answer to a request sent at this `monotonic` time."""
    if (seconds := _parsed(date)) is not None:
        _server.observe(seconds, sent, time.monotonic())


@lru_cache(maxsize=4)  # a second's answers all have the same
def _parsed(date: str) -> int | None:
    with suppress(ValueError, OverflowError):
        return mktime_tz(parts) if (parts := parsedate_tz(date)) else None
    return None


def monotonic() -> float:
    """Seconds from an arbitrary start, for delays and deadlines.

    This is the running loop's time if the loop is asyncio's own, which reads the system's clock on each call unless a
    test has made it virtual. uvloop's time stands still during a pass, so there, and on threads with no loop, the
    system's clock is read directly. Outside tests, readings from all threads can therefore be compared.
    """
    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:
        return time.monotonic()
    return loop.time() if isinstance(loop, asyncio.BaseEventLoop) else time.monotonic()
