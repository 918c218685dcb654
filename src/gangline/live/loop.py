"""Runs the event loop, and waits on it for signals and events."""

import asyncio
import signal
import sys
from collections.abc import Callable, Coroutine
from contextlib import closing, suppress
from typing import Any, TypeVar

from gangline.formats.errors import InputError

T = TypeVar("T")

_TIMER_RESOLUTION_SECONDS = 0.001  # a shorter timer may fire at once, and its caller would spin

if sys.platform == "win32":
    from asyncio import run as _run
else:
    from uvloop import run as _run


def run(main: Coroutine[Any, Any, T]) -> T:
    """The coroutine's result. An `InputError` is raised unwrapped, however many task groups it has passed through."""

    async def with_the_handler() -> T:
        asyncio.get_running_loop().set_exception_handler(_report_unless_closed)
        return await main

    try:
        return _run(with_the_handler())
    except ExceptionGroup as group:
        error: Exception | None = group.subgroup(InputError)
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        raise error or group from None


def _report_unless_closed(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """uvloop can go on with a TLS connection that we have just closed, and then prints a traceback about nothing."""
    if context["message"] != "Fatal error on SSL protocol" or "handler is closed" not in str(context.get("exception")):
        loop.default_exception_handler(context)


def stop_signals() -> list[signal.Signals]:
    """The signals that stop the program: SIGTERM, SIGINT and, except under nohup, SIGHUP."""
    return [signal.SIGTERM, signal.SIGINT] + [signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN)


def run_until_signalled(main: Coroutine[Any, Any, T]) -> T | None:
    """The result of `main`, or None if a signal cancelled it. Further signals do not cut its clean-up short."""

    async def with_handlers() -> T | None:
        task = asyncio.create_task(main)
        for number in stop_signals():
            asyncio.get_running_loop().add_signal_handler(number, lambda: task.cancelling() or task.cancel())
        await asyncio.wait([task])
        return None if task.cancelled() else task.result()

    return run(with_handlers())


async def on_own_thread(main: Coroutine[Any, Any, None]) -> None:
    """Runs `main` on another thread and loop, where a long pass cannot block it. Cancelling waits for its clean-up."""
    with closing(asyncio.new_event_loop()) as loop:
        task = loop.create_task(main)
        thread = asyncio.create_task(asyncio.to_thread(loop.run_until_complete, asyncio.wait([task])))
        try:
            await asyncio.shield(thread)
        finally:
            loop.call_soon_threadsafe(task.cancel)
            await asyncio.wait([thread])
    task.result()


async def until_set(event: asyncio.Event, seconds: float | None) -> None:
    """Waits for the event, but no longer than so many seconds."""
    with suppress(TimeoutError):
        async with asyncio.timeout(None if seconds is None else max(seconds, _TIMER_RESOLUTION_SECONDS)):
            await event.wait()


async def until_true(condition: Callable[[], object], changed: asyncio.Event) -> None:
    """Waits until the condition holds. Whatever could make it true must set `changed`."""
    while not condition():
        changed.clear()
        await changed.wait()
