"""Puts the parts together, for a live cluster or for files."""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from itertools import count
from typing import NamedTuple

from aiohttp import web
from msgspec.structs import replace

from gangline.engine.api import Engine
from gangline.formats.errors import InputError
from gangline.formats.kubernetes import wire
from gangline.formats.snapshots.memory import Memory
from gangline.history.database import Database
from gangline.history.writer import Writer
from gangline.live import clock
from gangline.live.api import Api
from gangline.live.autoscalers import AutoscalerSearch
from gangline.live.errors import ApiError
from gangline.live.informers import Informers
from gangline.live.logs import log
from gangline.model.settings import Settings
from gangline.serve.access import KubernetesAccess, LocalAccess, Network
from gangline.serve.board import Board
from gangline.serve.recorder import Recorder
from gangline.serve.settings_in_force import Choices, SettingsInForce
from gangline.serve.site import Site
from gangline.serve.watched import WatchedCluster

_SETTINGS_SECONDS, _UPKEEP_SECONDS = 3, 60
_SHUTDOWN_SECONDS = 2


class Door(NamedTuple):
    """Where and for whom the page is served."""

    sockets: Sequence[socket.socket]  # bound, so that a port that is taken is found before any work is done
    local: LocalAccess | None  # None has Kubernetes say who asks
    proxies: Sequence[Network] = ()
    tls: ssl.SSLContext | None = None

    @property
    def address(self) -> str:
        """What to open in a browser."""
        host, port = self.sockets[0].getsockname()[:2]
        token = f"?token={self.local.token}" if self.local else ""
        return f"{'https' if self.tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}/{token}"


class _Namespaces(wire.Wire):
    items: list[wire.Object] = []


async def serve_files(
    engine: Engine, now: float, memory: Memory, source: str, database: Database | None, door: Door
) -> None:
    """Runs until it is cancelled."""
    assert door.local
    board = Board({(type(item), item.key): item for item in engine.objects()}, engine.settings, now, memory)
    async with _listening(Site(board, door.local, database, source), door):
        await board.keep_fresh()


async def serve_cluster(
    api: Api,
    choose: Callable[[], Choices],
    database: Database,
    door: Door,
    retention: float | None = None,
    on_ready: Callable[[], object] = lambda: None,
) -> None:
    """Runs until it is cancelled. `on_ready` is called once the cluster has been read and recording has begun."""

    def namespaces() -> frozenset[str]:
        return site.board.listing.namespaces if site.board.listing else frozenset()

    in_force = SettingsInForce(api, choose)
    settings = await in_force.look()
    site: Site = Site(Board({}, settings), door.local or KubernetesAccess(api, door.proxies, namespaces), database, "")
    async with _listening(site, door):
        for rereads in count():
            cluster = WatchedCluster(Engine(settings))
            await (informers := Informers(api, cluster)).read()
            recorder = Recorder(cluster, Writer(database, await _identity(api), retention))
            await recorder.take_over()
            board = site.board = Board(cluster.seen, settings)
            cluster.on_change, board.is_in_sync = board.note_change, cluster.is_in_sync
            async with asyncio.TaskGroup() as tasks:
                jobs = list(map(tasks.create_task, (informers.follow(), recorder.run(), board.keep_fresh())))
                if not rereads:
                    on_ready()
                settings = await _follow_settings(api, in_force, cluster, board)
                for job in jobs:
                    job.cancel()
            log.info("reading the cluster again, for the scheduler's new settings")


async def _follow_settings(api: Api, in_force: SettingsInForce, cluster: WatchedCluster, board: Board) -> Settings:
    """Applies each change, and keeps the cluster tidy. Returns the first settings for which it must be read again."""
    search, first, next_upkeep = AutoscalerSearch(api), cluster.engine.settings, 0.0
    while True:
        if clock.monotonic() >= next_upkeep:
            await search.look()
            cluster.tidy()
            next_upkeep = clock.monotonic() + _UPKEEP_SECONDS
        given = await in_force.look()
        if (given.for_readers, given.scheduler_names) != (first.for_readers, first.scheduler_names):
            return given
        if given != cluster.engine.settings:
            cluster.engine = cluster.rebuilt(given)
        board.scheduler_runs = in_force.scheduler_runs
        board.apply(replace(given, cluster_grows=True) if given.cluster_grows is None and search.found else given)
        await asyncio.sleep(_SETTINGS_SECONDS)


async def _identity(api: Api) -> str:
    """What tells this cluster from any other."""
    try:
        listed = await api.get("/api/v1/namespaces", {"fieldSelector": "metadata.name=kube-system"})
    except ApiError as error:
        raise InputError(f"cannot list namespaces at {api.server}: {error}") from None
    return next((each.metadata.uid for each in wire.decode(listed, _Namespaces).items), "")


@asynccontextmanager
async def _listening(site: Site, door: Door) -> AsyncIterator[None]:
    # No access log: the first address has the token in it.
    runner = web.AppRunner(site.application(), access_log=None, shutdown_timeout=_SHUTDOWN_SECONDS)
    await runner.setup()
    try:
        for each in door.sockets:
            await web.SockSite(runner, each, ssl_context=door.tls).start()
        yield
    finally:
        await runner.cleanup()
