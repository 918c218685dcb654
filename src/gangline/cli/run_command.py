"""`gangline run`."""

from contextlib import AsyncExitStack
from pathlib import Path

from gangline.formats.errors import InputError
from gangline.live.api import connect
from gangline.live.credentials import CredentialSource
from gangline.live.health import serve_health
from gangline.live.loop import run_until_signalled
from gangline.live.scheduler import Scheduler
from gangline.model.settings import Settings


def run(kubeconfig: Path | None, context: str | None, settings: Settings, listen: str | None, dry_run: bool) -> None:
    address = None if listen is None else _address(listen)

    async def schedule() -> None:
        async with connect(CredentialSource(kubeconfig, context)) as api, AsyncExitStack() as stack:
            scheduler = Scheduler(api, settings, dry_run)
            if address:
                await stack.enter_async_context(serve_health(*address, scheduler.is_ready))
            await scheduler.run()

    run_until_signalled(schedule())


def _address(text: str) -> tuple[str, int]:
    host, colon, port = text.rpartition(":")
    if not (colon and port.isascii() and port.isdigit() and len(port) <= 5 and int(port) < 2**16):
        raise InputError(f"--listen: {text!r} is not HOST:PORT (such as 127.0.0.1:8080, or :8080 for every address)")
    return host.strip("[]"), int(port)
