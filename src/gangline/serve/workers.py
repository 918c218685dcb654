"""A process that holds a copy of the cluster's objects, and answers questions about them with an engine of its own.

A pass on a busy cluster takes seconds, and on a thread it would slow every request. Calls and answers are pickled over
the child's standard input and output. It does not outlive a parent that was killed.
"""

import asyncio
import gc
import os
import pickle
import struct
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Concatenate, ParamSpec, TypeVar

from gangline.engine.api import Engine
from gangline.formats.settings import with_growth_inferred
from gangline.formats.snapshots.memory import Memory
from gangline.model.cluster import ClusterObject
from gangline.model.plans import Plan
from gangline.model.pods import GangId
from gangline.model.settings import Settings
from gangline.serve.findings import Explanations, Listing, explanations_of, listing_of
from gangline.simulate.forecast import Forecast, forecast

Key = tuple[type, str]
Answer = TypeVar("Answer")
Arguments = ParamSpec("Arguments")

_LENGTH = struct.Struct("!Q")
_OBJECTS_PER_CALL = 1000
_ALL_ARE_EXPLAINED_UP_TO = 100  # waiting gangs; among more, only those that somebody looks at
_NICENESS = 10
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


class Copy:
    """The child's side: the objects, and the calls that can be made on them."""

    def __init__(self) -> None:
        self._objects: dict[Key, ClusterObject] = {}
        self._engine: Engine | None = None  # for listings, which follows each change
        self._planned: tuple[Engine, Plan, float] | None = None

    def change(self, changes: list[tuple[Key, ClusterObject | None]]) -> None:
        for key, item in changes:
            if item is None:
                self._objects.pop(key, None)
            else:
                self._objects[key] = item
            if self._engine:
                self._engine.remove(*key) if item is None else self._engine.put(item)

    def listing(self, settings: Settings, now: float) -> Listing:
        if self._engine is None or self._engine.settings != settings:
            self._engine = Engine(settings, self._objects.values())
        return listing_of(self._engine, now)

    def explanations(self, settings: Settings, now: float, memory: Memory, asked: frozenset[GangId]) -> Explanations:
        """Plans with a new engine, which `forecast` may then use up."""
        self._planned, objects = None, self._objects.values()
        engine = Engine(with_growth_inferred(settings, objects), objects)
        engine.advance(now)
        explained = set(engine.waiting_gangs) if len(engine.waiting_gangs) <= _ALL_ARE_EXPLAINED_UP_TO else asked
        plan = engine.schedule(now, memory.feedback(engine.pods), explain=explained)
        self._planned = engine, plan, now
        return explanations_of(engine, plan, now)

    def forecast(self, seconds: float) -> Forecast:
        assert self._planned
        planned, self._planned = self._planned, None
        return forecast(*planned, seconds, time.process_time)


class WorkerError(Exception):
    """The child has died, as when memory ran out."""


class Worker:
    """The parent's side. Add to `stale` the key of each object that changes."""

    def __init__(self, objects: Mapping[Key, ClusterObject]) -> None:
        self.stale: set[Key] = set()
        self._objects = objects
        self._child: asyncio.subprocess.Process | None = None

    async def catch_up(self) -> None:
        """Gives the child the objects as they are at this moment. Starts one if there is none."""
        if self._child is None:
            pipe, program = asyncio.subprocess.PIPE, f"from {__name__} import main; main()"
            self._child = await asyncio.create_subprocess_exec(
                sys.executable, "-P", "-c", program, stdin=pipe, stdout=pipe, start_new_session=True, limit=2**22
            )
            self.stale = set(self._objects)
        changes, self.stale = [(key, self._objects.get(key)) for key in self.stale], set()
        for first in range(0, len(changes), _OBJECTS_PER_CALL):
            await self.call(Copy.change, changes[first : first + _OBJECTS_PER_CALL])

    async def call(
        self,
        method: Callable[Concatenate[Copy, Arguments], Answer],
        *arguments: Arguments.args,
        **keywords: Arguments.kwargs,
    ) -> Answer:
        child = self._child
        assert child
        assert child.stdin
        assert child.stdout
        try:
            child.stdin.write(_framed((method, arguments, keywords)))
            await child.stdin.drain()
            (length,) = _LENGTH.unpack(await child.stdout.readexactly(_LENGTH.size))
            answer: Answer = pickle.loads(await child.stdout.readexactly(length))
        except (OSError, RuntimeError, asyncio.IncompleteReadError):  # uvloop has a RuntimeError for a closed pipe
            await self.stop()
            raise WorkerError(f"it ended with status {child.returncode}") from None
        return answer

    async def stop(self) -> None:
        child, self._child = self._child, None
        if child:
            with suppress(ProcessLookupError):
                child.kill()
            await child.wait()


def _framed(value: object) -> bytes:
    data = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    return _LENGTH.pack(len(data)) + data


def _end_with(parent: int) -> None:
    """A call can take minutes, and only then would the closed input show."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(0)


def main() -> None:
    """The child's program."""
    os.nice(_NICENESS)  # requests, and a scheduler on the same machine, come first
    threading.Thread(target=_end_with, args=[os.getppid()], daemon=True).start()
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    copy, source = Copy(), sys.stdin.buffer
    with suppress(BrokenPipeError), open(sys.stdout.fileno(), "wb", closefd=False) as sink:
        while len(head := source.read(_LENGTH.size)) == _LENGTH.size:
            (length,) = _LENGTH.unpack(head)
            if len(data := source.read(length)) < length:
                break
            call: tuple[Any, Any, Any] = pickle.loads(data)
            sink.write(_framed(call[0](copy, *call[1], **call[2])))
            sink.flush()
