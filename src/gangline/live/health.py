"""The HTTP server of `--listen`: /metrics, /healthz and /readyz."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from gangline.formats.errors import InputError
from gangline.live.logs import log


@asynccontextmanager
async def serve_health(
    host: str, port: int, is_ready: Callable[[], bool], is_alive: Callable[[], bool]
) -> AsyncIterator[None]:
    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def alive(_: web.Request) -> web.Response:
        return web.Response(text="ok\n") if is_alive() else web.Response(text="passes have stalled\n", status=503)

    async def ready(_: web.Request) -> web.Response:
        return web.Response(text="ok\n") if is_ready() else web.Response(text="reading the cluster\n", status=503)

    application = web.Application()
    application.add_routes([web.get("/metrics", metrics), web.get("/healthz", alive), web.get("/readyz", ready)])
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host or None, port).start()
        except OSError as error:
            raise InputError(f"cannot listen on {host}:{port}: {error.strerror}") from None
        for address, bound_port, *_ in runner.addresses:
            shown = f"[{address}]" if ":" in address else address
            log.info("serving metrics and health", address=f"{shown}:{bound_port}")
        yield
    finally:
        await runner.cleanup()
