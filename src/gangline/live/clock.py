"""The only place in `live` that reads the time.

Callers write `clock.now()` and `clock.monotonic()`, so that a test can run hours of backoffs on a virtual clock.
"""

import asyncio
import time


def now() -> float:
    """Seconds since the epoch. It can jump, so use it only for times that the API server also sees."""
    return time.time()


def now_ns() -> int:
    """Nanoseconds since the epoch, for names that must differ from one call to the next."""
    return time.time_ns()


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
