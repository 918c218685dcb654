"""Runs a coroutine as the whole program."""

import asyncio
import signal
import sys
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from gangline.formats.errors import InputError

T = TypeVar("T")

if sys.platform == "win32":
    from asyncio import run as _run
else:
    from uvloop import run as _run


def run(main: Coroutine[Any, Any, T]) -> T:
    """An `InputError` comes out bare, however many task groups it has passed through."""
    try:
        return _run(main)
    except ExceptionGroup as group:
        error: Exception | None = group.subgroup(InputError)
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        raise error or group from None


def run_until_signalled(main: Callable[[asyncio.Event], Coroutine[Any, Any, T]]) -> T:
    """`main` gets an event that SIGTERM, Ctrl-C or a closed terminal sets."""

    async def with_handlers() -> T:
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                asyncio.get_running_loop().add_signal_handler(number, stop.set)
        return await main(stop)

    return run(with_handlers())
