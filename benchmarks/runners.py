"""The processes that bind pods in a live benchmark, and what can be read of them from outside."""

import asyncio
import json
import os
import re
import ssl
import sys
from collections.abc import Coroutine
from pathlib import Path
from typing import Any, Self, TypeVar

import aiohttp

from benchmarks.clusters import Manifest
from gangline.sandbox.binaries import find_binary
from gangline.sandbox.control_plane import ControlPlane
from gangline.sandbox.processes import Child, free_ports

T = TypeVar("T")


class Runner(Child):
    def __init__(self, plane: ControlPlane, command: list[str | Path], url: str = "") -> None:
        super().__init__(command, plane.folder / f"runner-{len(list(plane.folder.glob('runner-*')))}.log")
        self._url, self._tls = url, ssl.create_default_context(cafile=plane.certificate)
        self._proc = Path(f"/proc/{self.process.pid}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    async def during(self, job: Coroutine[Any, Any, T]) -> T:
        """Fails at once if the process ends first."""
        task = asyncio.create_task(job)
        while not (await asyncio.wait([task], timeout=1))[0]:
            self.check()
        return task.result()

    def peak_mib(self) -> float:
        return self._mib("VmHWM:")

    def resident_mib(self) -> float:
        return self._mib("VmRSS:")

    def _mib(self, label: str) -> float:
        return int((self._proc / "status").read_text().partition(label)[2].split()[0]) / 1024

    def cpu_seconds(self) -> float:
        return sum(map(int, (self._proc / "stat").read_text().rpartition(")")[2].split()[11:13])) / os.sysconf(
            "SC_CLK_TCK"
        )

    async def get(self, path: str) -> str:
        async with aiohttp.request("GET", self._url + path, ssl=self._tls, raise_for_status=True) as response:
            return await response.text()

    async def metrics(self) -> dict[str, float]:
        """By series, with its labels as they are written."""
        series = re.findall(r"^([^#].*) (\S+)$", await self.get("/metrics"), re.MULTILINE)
        return {name: float(value) for name, value in series}


def gangline(plane: ControlPlane, *more: str) -> Runner:
    address = f"127.0.0.1:{free_ports(1)[0]}"
    flags = [f"--kubeconfig={plane.kubeconfig}", f"--listen={address}", *more]
    return Runner(plane, [sys.executable, "-m", "gangline", "run", *flags], f"http://{address}")


def kube_scheduler(plane: ControlPlane, *plugin_config: Manifest) -> Runner:
    """With its rate limit lifted, and no leader election."""
    config, port = plane.folder / "kube-scheduler.json", free_ports(1)[0]
    settings = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(plane.kubeconfig), "qps": 100_000, "burst": 100_000},
        "leaderElection": {"leaderElect": False},
        "profiles": [{"schedulerName": "gangline", "pluginConfig": plugin_config}],
    }
    config.write_text(json.dumps(settings))
    flags = [
        f"--config={config}",
        "--bind-address=127.0.0.1",
        f"--secure-port={port}",
        f"--tls-cert-file={plane.certificate}",
        f"--tls-private-key-file={plane.certificate.with_suffix('.key')}",
        "--authorization-always-allow-paths=/metrics",
    ]
    return Runner(plane, [find_binary("kube-scheduler"), *flags], f"https://127.0.0.1:{port}")


def bare_client(plane: ControlPlane, pods: int, with_claims: bool = False) -> Runner:
    arguments = [plane.kubeconfig, str(pods), *["claims"] * with_claims]
    return Runner(plane, [sys.executable, "-m", "benchmarks.bare_client", *arguments])
