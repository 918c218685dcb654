"""`gangline sandbox`."""

import asyncio
import os
import shlex
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path

from gangline.formats.errors import InputError, concerning
from gangline.formats.quantities import parse_duration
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


def pool_of(nodes: int, max_nodes: int | None, gpus: int, boot_time: str, scale_down_after: str) -> Pool | None:
    """The nodes that the sandbox may add, as the flags give them."""
    with concerning("--boot-time"):
        boot_seconds = parse_duration(boot_time)
    with concerning("--scale-down-after"):
        idle_seconds = parse_duration(scale_down_after)
    if max_nodes is not None and max_nodes < nodes:
        raise InputError(f"--max-nodes is {max_nodes}, but must be at least --nodes, which is {nodes}")
    return None if max_nodes is None else Pool(max_nodes - nodes, gpus, boot_seconds, idle_seconds)


def run(contents: Contents, settings: Settings | None, command: list[str] | None, pool: Pool | None) -> int:
    """Returns the exit status."""
    # Until the event loop takes the signals over, each unwinds the stack, which stops what has been started.
    for number in stop_signals():
        signal.signal(number, signal.default_int_handler)
    try:
        kubectl = find_binary("kubectl")
        print("Starting etcd, kube-apiserver and kube-controller-manager on 127.0.0.1 ...", file=sys.stderr)
        with control_plane() as plane:

            async def serve() -> int:
                async with simulated_cluster(plane, contents, settings, pool):
                    if command:
                        return await _run_command(command, plane, kubectl)
                    _announce(
                        plane, kubectl, f"{counted(len(contents.nodes), 'node')} and {counted(contents.gpus, 'GPU')}"
                    )
                    return await asyncio.Future[int]()  # until a signal

            status = run_until_signalled(serve())
            return status if status is not None else _INTERRUPTED if command else 0
    except KeyboardInterrupt:
        return _INTERRUPTED


def _announce(plane: ControlPlane, kubectl: Path, size: str) -> None:
    print(f"The sandbox is up, with {size}. Ctrl-C removes it.\nIn another terminal:\n", file=sys.stderr)
    print(f"export KUBECONFIG={shlex.quote(str(plane.kubeconfig))}")
    if shutil.which("kubectl") is None:
        print(f'export PATH="$PATH":{shlex.quote(str(kubectl.parent))}')
    sys.stdout.flush()
    print(file=sys.stderr)


async def _run_command(command: list[str], plane: ControlPlane, kubectl: Path) -> int:
    path = os.pathsep.join([os.environ.get("PATH", os.defpath), str(kubectl.parent)])
    environment = os.environ | {"KUBECONFIG": str(plane.kubeconfig), "PATH": path}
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
