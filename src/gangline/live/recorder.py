"""`run --snapshots`: keeps what a pass saw, and saves it before the first of that pass's victims is deleted."""

import asyncio
import errno
import functools
import os
import re
import threading
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

from gangline.formats.errors import InputError
from gangline.formats.quantities import format_microseconds
from gangline.formats.snapshots.document import Heading, Snapshot, encoded
from gangline.formats.snapshots.memory import Memory
from gangline.formats.snapshots.records import overlaid
from gangline.formats.snapshots.saving import save
from gangline.live.cache import Cache
from gangline.live.logs import log
from gangline.model.plans import Feedback, Plan, Skipped
from gangline.model.pods import GangId
from gangline.model.reasons import WaitingForGroup

_PATIENCE_SECONDS = 3
_MAX_UNWRITTEN = 4  # a disk that hangs must not fill the memory
_PREEMPTORS_NAMED = 10
_NAME = r"eviction-\d{8}T\d{6}\.\d{6}Z\.json\.gz"
_SAVED, _ABANDONED = re.compile(_NAME), re.compile(rf"\.{_NAME}\.\w+\.tmp")


class Recorder:
    """Saves snapshots to a folder on background threads, and keeps only the newest."""

    def __init__(self, folder: Path, keep: int) -> None:
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
        except OSError as error:
            problem = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
            raise InputError(f"--snapshots: {folder}: {problem}") from None
        if not os.access(folder, os.W_OK | os.X_OK):
            raise InputError(f"--snapshots: {folder}: it cannot be written to")
        self._folder, self._keep = folder, keep
        self._slots, self._writing = threading.Semaphore(_MAX_UNWRITTEN), threading.Lock()

    def capture(self, cache: Cache, now: float, feedback: Feedback, plan: Plan) -> Callable[[], Awaitable[None]]:
        """A function that saves what this pass saw. Call `capture` before the plan has changed the cache.

        Nothing is written until the function is called, so an eviction that is called off displaces no snapshot.
        """
        assert cache.records is not None
        heading = Heading(now, cache.engine.settings, _memory(cache, feedback, plan.skipped))
        records, overlays = dict(cache.records), list(cache.overlays())
        preemptors = list(dict.fromkeys(str(eviction.preemptor) for eviction in plan.evictions))
        named = ",".join(preemptors[:_PREEMPTORS_NAMED]) + ",..." * (len(preemptors) > _PREEMPTORS_NAMED)

        def snapshot() -> Snapshot:
            for key, seen, planned in overlays:
                records[key] = overlaid(records.get(key), seen, planned)
            return Snapshot(heading, list(records.values()))

        begin = functools.cache(lambda: asyncio.wrap_future(self._begin(snapshot, named)))

        async def saved() -> None:
            _, pending = await asyncio.wait([begin()], timeout=_PATIENCE_SECONDS)
            if pending:
                log.warning("evicting before the snapshot is saved", takers=named)

        return saved

    def _begin(self, snapshot: Callable[[], Snapshot], preemptors: str) -> Future[None]:
        done = Future[None]()

        def work() -> None:
            try:
                with self._writing:
                    self._save(snapshot(), preemptors)
            finally:
                self._slots.release()
                done.set_result(None)

        if self._slots.acquire(blocking=False):
            threading.Thread(target=work, daemon=True).start()  # nor may that disk keep us from stopping
        else:
            log.error("cannot save a snapshot", takers=preemptors, problem="earlier ones are still being written")
            done.set_result(None)
        return done

    def _save(self, snapshot: Snapshot, preemptors: str) -> None:
        stamp = re.sub("[-:]", "", format_microseconds(snapshot.heading.captured))
        path = self._folder / f"eviction-{stamp}.json.gz"
        try:
            self._write(path, snapshot)
        except OSError as error:
            log.error("cannot save a snapshot", file=str(path), takers=preemptors, problem=error.strerror or str(error))
            return
        log.info("saved a snapshot", file=str(path), takers=preemptors)
        self._prune(path)

    def _write(self, path: Path, snapshot: Snapshot) -> None:
        try:
            save(path, encoded(snapshot))
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            self._prune(path)  # else a disk that is full of old ones would never take a new one
            save(path, encoded(snapshot))

    def _prune(self, newest: Path) -> None:
        with suppress(OSError):  # the next one tries again
            others = sorted(set(self._folder.iterdir()) - {newest}, reverse=True)
            old = [each for each in others if _SAVED.fullmatch(each.name)][self._keep - 1 :]
            for each in old + [each for each in others if _ABANDONED.fullmatch(each.name)]:
                each.unlink(missing_ok=True)


def _memory(cache: Cache, feedback: Feedback, skipped: Skipped) -> Memory:
    """What the scheduler knows and the cluster's objects do not show, in the form that a snapshot stores."""
    gangs, waiting = cache.engine.gangs, cache.waiting

    def a_member_of_each(keys: Iterable[GangId]) -> list[str]:
        members = ([*gangs[key].waiting(), *gangs[key].running] for key in keys if key in gangs)
        return sorted(key for pods in members for key in [pod.key for pod in pods if not pod.is_placeholder][:1])

    blocked = {key: isinstance(each.blocker, WaitingForGroup) for key, each in waiting.items() if each.blocker}
    return Memory(
        a_member_of_each(feedback.barred_preemptors),
        sorted(feedback.undeletable),
        sorted(feedback.failing_nodes),
        [key for key, each in waiting.items() if each.assumed_on],
        feedback.evicted_lately,
        [key for key, awaits_group in blocked.items() if not awaits_group],
        [key for key, awaits_group in blocked.items() if awaits_group],
        {key: list(each.refused_on) for key, each in waiting.items() if each.refused_on},
        {node: list(map(format_microseconds, past.times)) for node, past in cache.kubelets.past.items()},
        {node: list(past.namespaces) for node, past in cache.kubelets.past.items()},
        a_member_of_each(skipped.left_out),
        {key: count for gang, count in skipped.turns for key in a_member_of_each([gang])},
        a_member_of_each(skipped.not_reserving),
        a_member_of_each(skipped.withheld),
    )
