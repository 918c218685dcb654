"""`gangline run`."""

import asyncio
import gc
import re
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

from gangline.formats.errors import InputError
from gangline.live.api import connect
from gangline.live.clean_up import remove_leftovers
from gangline.live.credentials import CredentialSource
from gangline.live.health import serve_health
from gangline.live.lease import Lease, default_lease
from gangline.live.loop import on_own_thread, run_until_signalled
from gangline.live.recorder import Recorder
from gangline.live.scheduler import Scheduler
from gangline.model.settings import Settings

_SNAPSHOTS_KEPT = 5
_OBJECTS_BETWEEN_COLLECTIONS = 10_000
_COLLECTIONS_OF_THE_YOUNGEST, _COLLECTIONS_OF_THE_MIDDLE = 3, 30  # generation, before one of the next
_LEASE = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?/[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?")


@dataclass(frozen=True)
class Flags:
    """The flags of `gangline run`, before they are checked."""

    kubeconfig: Path | None
    context: str | None
    config: Path | None
    listen: str | None
    dry_run: bool
    lease: str | None
    no_lease: bool
    lease_seconds: int
    snapshots: Path | None
    keep_snapshots: int | None


def run(flags: Flags, settings: Settings) -> None:
    address, lease = None if flags.listen is None else parse_address(flags.listen), _lease(flags, settings)
    recorder = _recorder(flags)
    source = CredentialSource(flags.kubeconfig, flags.context)

    async def stand_guard(scheduler: Scheduler) -> None:
        """Health and the lease must answer through the longest pass."""
        async with AsyncExitStack() as stack:
            if address:
                await stack.enter_async_context(serve_health(*address, scheduler.is_ready, scheduler.is_alive))
            if lease:
                await lease.keep(
                    await stack.enter_async_context(connect(source)), scheduler.is_ready, scheduler.is_alive
                )
            await asyncio.Future[None]()

    async def schedule() -> None:
        async with connect(source, compressed=False) as api:
            scheduler = Scheduler(api, settings, flags.dry_run, lease, flags.config, recorder)
            tasks = [asyncio.create_task(job) for job in (scheduler.run(), on_own_thread(stand_guard(scheduler)))]
            try:
                done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                done.pop().result()
            finally:
                for task in tasks:  # in this order: the lease is held until the last write is done
                    task.cancel()
                    await asyncio.wait([task])

    collect_seldom()
    run_until_signalled(schedule())


def collect_seldom() -> None:
    """With its defaults, the collector goes through all modules and pods again and again while the cluster is read."""
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS, _COLLECTIONS_OF_THE_YOUNGEST, _COLLECTIONS_OF_THE_MIDDLE)


def clean_up(flags: Flags, settings: Settings) -> None:
    if flags.dry_run:
        raise InputError("give either --clean-up or --dry-run, not both")
    lease = _lease(flags, settings)

    async def remove() -> None:
        async with connect(CredentialSource(flags.kubeconfig, flags.context)) as api:
            await remove_leftovers(api, lease.key if lease else default_lease(settings))

    run_until_signalled(remove())


def _lease(flags: Flags, settings: Settings) -> Lease | None:
    if flags.lease is not None and flags.no_lease:
        raise InputError("give either --lease or --no-lease, not both")
    if flags.lease is not None and not _LEASE.fullmatch(flags.lease):
        raise InputError(f"--lease: {flags.lease!r} is not NAMESPACE/NAME (such as kube-system/gangline)")
    return (
        None if flags.dry_run or flags.no_lease else Lease(flags.lease or default_lease(settings), flags.lease_seconds)
    )


def _recorder(flags: Flags) -> Recorder | None:
    if flags.keep_snapshots and not flags.snapshots:
        raise InputError("--keep-snapshots needs --snapshots DIR")
    if flags.snapshots and flags.dry_run:
        raise InputError("a dry run evicts nobody, so --snapshots would save nothing; use `gangline snapshot`")
    return Recorder(flags.snapshots, flags.keep_snapshots or _SNAPSHOTS_KEPT) if flags.snapshots else None


def parse_address(text: str) -> tuple[str, int]:
    host, colon, port = text.rpartition(":")
    if not (colon and port.isascii() and port.isdigit() and len(port) <= 5 and int(port) < 2**16):
        raise InputError(f"--listen: {text!r} is not HOST:PORT (such as 127.0.0.1:8080, or :8080 for every address)")
    return host.strip("[]"), int(port)
