"""`gangline sandbox`."""

import asyncio
import os
import shlex
import shutil
import signal
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from pathlib import Path

from msgspec.structs import asdict

from gangline.formats.errors import InputError, concerning
from gangline.formats.quantities import parse_duration
from gangline.live.api import connect
from gangline.live.credentials import CredentialSource
from gangline.live.loop import run_until_signalled, stop_signals
from gangline.model.settings import Settings
from gangline.render.messages import counted
from gangline.sandbox.autoscaler import Pool
from gangline.sandbox.binaries import find_binary
from gangline.sandbox.cluster import simulated_cluster
from gangline.sandbox.contents import Contents
from gangline.sandbox.control_plane import ControlPlane, control_plane

_INTERRUPTED = 130
_GRACE_SECONDS = 3
_PAGE = "GANGLINE_PAGE"


def pool_of(
    nodes: int, max_nodes: int | None, gpus: int, as_devices: bool, boot_time: str, scale_down_after: str
) -> Pool | None:
    """The nodes that the sandbox may add, as the flags give them."""
    with concerning("--boot-time"):
        boot_seconds = parse_duration(boot_time)
    with concerning("--scale-down-after"):
        idle_seconds = parse_duration(scale_down_after)
    if max_nodes is not None and max_nodes < nodes:
        raise InputError(f"--max-nodes is {max_nodes}, but must be at least --nodes, which is {nodes}")
    return None if max_nodes is None else Pool(max_nodes - nodes, gpus, boot_seconds, idle_seconds, as_devices)


def run(contents: Contents, settings: Settings | None, command: list[str] | None, pool: Pool | None, page: bool) -> int:
    """Returns the exit status."""
    # Until the event loop takes the signals over, each unwinds the stack, which stops what has been started.
    for number in stop_signals():
        signal.signal(number, signal.default_int_handler)
    try:
        kubectl = find_binary("kubectl")
        print("Starting etcd, kube-apiserver and kube-controller-manager on 127.0.0.1 ...", file=sys.stderr)
        with control_plane() as plane:

            async def serve() -> int:
                async with simulated_cluster(plane, contents, settings, pool), AsyncExitStack() as stack:
                    variables = {"KUBECONFIG": str(plane.kubeconfig)}
                    if page:
                        variables |= await stack.enter_async_context(_page(plane, settings))
                    if command:
                        return await _run_command(command, variables, kubectl)
                    size = f"{counted(len(contents.nodes), 'node')} and {counted(contents.gpus, 'GPU')}"
                    _announce(variables, kubectl, size)
                    return await asyncio.Future[int]()  # until a signal

            status = run_until_signalled(serve())
            return status if status is not None else _INTERRUPTED if command else 0
    except KeyboardInterrupt:
        return _INTERRUPTED


@asynccontextmanager
async def _page(plane: ControlPlane, settings: Settings | None) -> AsyncIterator[dict[str, str]]:
    """Records history and serves the page during the block. Gives the variables that say where they are."""
    from gangline.cli.serve_command import local_door
    from gangline.history.database import Database
    from gangline.serve.service import serve_cluster

    door, is_ready, choices = local_door(), asyncio.Event(), asdict(settings) if settings else {}
    with closing(Database(str(plane.folder / "history.db"), writes=True)) as database:
        database.upgrade()
        async with connect(CredentialSource(plane.kubeconfig, None)) as api, asyncio.TaskGroup() as tasks:
            serving = tasks.create_task(serve_cluster(api, lambda: choices, database, door, on_ready=is_ready.set))
            await is_ready.wait()
            yield {"GANGLINE_DATABASE": database.name, _PAGE: door.address}
            serving.cancel()


def _announce(variables: dict[str, str], kubectl: Path, size: str) -> None:
    print(f"The sandbox is up, with {size}. Ctrl-C removes it.\nIn another terminal:\n", file=sys.stderr)
    for name in (name for name in variables if name != _PAGE):
        print(f"export {name}={shlex.quote(variables[name])}")
    if shutil.which("kubectl") is None:
        print(f'export PATH="$PATH":{shlex.quote(str(kubectl.parent))}')
    sys.stdout.flush()
    print(f"\nThe page is at {variables[_PAGE]}\n" if _PAGE in variables else "", file=sys.stderr)


async def _run_command(command: list[str], variables: dict[str, str], kubectl: Path) -> int:
    path = os.pathsep.join([os.environ.get("PATH", os.defpath), str(kubectl.parent)])
    environment = os.environ | variables | {"PATH": path}
    # On a terminal the command shares our process group, so that it can read keys and Ctrl-C reaches all of it.
    has_own_group = not sys.stdin.isatty()
    try:
        child = await asyncio.create_subprocess_exec(*command, env=environment, start_new_session=has_own_group)
    except OSError as error:
        raise InputError(f"cannot run {command[0]}: {error.strerror}") from None
    try:
        status = await child.wait()
    finally:
        for number in (signal.SIGTERM, signal.SIGKILL):
            with suppress(ProcessLookupError, TimeoutError):
                os.killpg(child.pid, number) if has_own_group else child.send_signal(number)
                async with asyncio.timeout(_GRACE_SECONDS):
                    await child.wait()
    return status if status >= 0 else 128 - status
