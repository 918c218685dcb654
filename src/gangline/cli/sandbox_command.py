"""`gangline sandbox`."""

import asyncio
import os
import shlex
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path

from gangline.formats.errors import InputError
from gangline.formats.messages import counted
from gangline.live.loop import run_until_signalled
from gangline.model.settings import Settings
from gangline.sandbox.binaries import find_binary
from gangline.sandbox.cluster import simulated_cluster
from gangline.sandbox.control_plane import ControlPlane, control_plane

_INTERRUPTED = 130


def run(nodes: int, gpus: int, settings: Settings | None, command: list[str] | None) -> int:
    """Returns the exit status."""
    # Until the event loop takes the signals over, each unwinds the stack, which stops what has been started.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.default_int_handler)
    try:
        kubectl = find_binary("kubectl")
        print("Starting etcd, kube-apiserver and kube-controller-manager on 127.0.0.1 ...", file=sys.stderr)
        with control_plane() as plane:

            async def serve(stop: asyncio.Event) -> int:
                async with simulated_cluster(plane, nodes, gpus, settings):
                    if command:
                        return await _run_command(command, plane, kubectl, stop)
                    _announce(plane, kubectl, f"{counted(nodes, 'node')} of {counted(gpus, 'GPU')}")
                    await stop.wait()
                    return 0

            return run_until_signalled(serve)
    except KeyboardInterrupt:
        return _INTERRUPTED


def _announce(plane: ControlPlane, kubectl: Path, size: str) -> None:
    print(f"The sandbox is up, with {size}. Ctrl-C removes it. In another terminal:\n", file=sys.stderr)
    print(f"export KUBECONFIG={shlex.quote(str(plane.kubeconfig))}")
    if shutil.which("kubectl") is None:
        print(f'export PATH="$PATH":{shlex.quote(str(kubectl.parent))}')
    sys.stdout.flush()
    print(file=sys.stderr)


async def _run_command(command: list[str], plane: ControlPlane, kubectl: Path, stop: asyncio.Event) -> int:
    path = os.pathsep.join([os.environ.get("PATH", os.defpath), str(kubectl.parent)])
    environment = os.environ | {"KUBECONFIG": str(plane.kubeconfig), "PATH": path}
    try:
        child = await asyncio.create_subprocess_exec(*command, env=environment)
    except OSError as error:
        raise InputError(f"cannot run {command[0]}: {error.strerror}") from None
    exited, stopped = asyncio.create_task(child.wait()), asyncio.create_task(stop.wait())
    try:
        await asyncio.wait([exited, stopped], return_when=asyncio.FIRST_COMPLETED)
    finally:
        stopped.cancel()
        with suppress(ProcessLookupError):
            child.terminate()
    if stop.is_set():
        return _INTERRUPTED
    return exited.result() if exited.result() >= 0 else 128 - exited.result()
