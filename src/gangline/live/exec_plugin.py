"""Runs a kubeconfig's exec plugin, the program that gives a token or a client certificate."""

import asyncio
import math
import os
import shutil
import subprocess
import threading
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec
from msgspec import Struct

from gangline.formats.errors import InputError, concerning
from gangline.formats.kubernetes import wire
from gangline.formats.quantities import parse_time
from gangline.live import clock
from gangline.live.kubeconfig import Cluster, Exec

_VERSIONS = ("client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1")
_CLUSTER_EXTENSION = "client.authentication.k8s.io/exec"
_EXPIRY_MARGIN_SECONDS = 10
_MIN_KEPT_SECONDS = 5  # to a fast clock, all that a plugin gives may seem to have expired
_RENEWAL_SECONDS = 60
_LOCK_POLL_SECONDS = 0.05


class _Status(Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: str = ""


class _ExecCredential(Struct, rename="camel"):
    api_version: str = ""
    status: _Status = msgspec.field(default_factory=_Status)


@dataclass(frozen=True)
class Issued:
    """What a plugin gave, to be used until `good_until` on the monotonic clock."""

    token: str = field(repr=False)
    certificate: bytes
    key: bytes = field(repr=False)
    good_until: float


class ExecPlugin:
    """Keeps a plugin's answer until it expires or is refused. Threads share it, so that nobody is prompted twice."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._asked: tuple[Exec, dict[str, object]] | None = None
        self._issued: Issued | None = None

    async def issue(self, config: Exec, cluster: Cluster, authority: bytes, refused: Issued | None) -> Issued:
        spec: dict[str, object] = {"cluster": _cluster_info(cluster, authority)} if config.provide_cluster_info else {}
        while not self._lock.acquire(blocking=False):  # to block would stop this thread's event loop
            await asyncio.sleep(_LOCK_POLL_SECONDS)
        try:
            kept = self._issued if self._asked == (config, spec) else None
            if kept and kept is not refused and clock.monotonic() < kept.good_until:
                return kept
            if not config.command:
                raise InputError("its exec plugin has no `command`")
            # A login takes as long as its user does. But a renewal that nobody is watching must not hang for ever.
            limit = _RENEWAL_SECONDS if self._issued and not os.isatty(2) else None
            with concerning(f"its exec plugin {config.command}"):
                self._issued = _read_answer(config, await _run(config, spec, limit))
            self._asked = config, spec
            return self._issued
        finally:
            self._lock.release()


def _cluster_info(cluster: Cluster, authority: bytes) -> dict[str, object]:
    info = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": authority,
        "proxy-url": cluster.proxy_url,
        "disable-compression": cluster.disable_compression,
    }
    config = next((each.extension for each in cluster.extensions if each.name == _CLUSTER_EXTENSION), None)
    return {key: value for key, value in info.items() if value} | {"config": config}


def _is_interactive(mode: str) -> bool:
    if mode not in ("Never", "IfAvailable", "Always", ""):
        raise InputError(f"interactiveMode is {mode!r}, but must be Never, IfAvailable or Always")
    if mode == "Always" and not os.isatty(0):
        raise InputError("its interactiveMode is Always, but standard input is not a terminal")
    return mode != "Never" and os.isatty(0)


async def _run(config: Exec, spec: dict[str, object], seconds: float | None) -> bytes:
    """The plugin's output. It writes to our standard error, where its prompts are seen at once."""
    if config.api_version not in _VERSIONS:
        raise InputError(f"apiVersion is {config.api_version!r}, but must be {' or '.join(_VERSIONS)}")
    interactive = _is_interactive(config.interactive_mode)
    info = {"kind": "ExecCredential", "apiVersion": config.api_version, "spec": spec | {"interactive": interactive}}
    environment = os.environ | {variable.name: variable.value for variable in config.env}
    environment["KUBERNETES_EXEC_INFO"] = msgspec.json.encode(info).decode()
    try:
        program = config.command if os.sep in config.command else shutil.which(config.command)
        if not program or not os.access(program, os.F_OK):
            raise InputError(" ".join(["it is not installed.", *config.install_hint.split()]).removesuffix("."))
        process = await asyncio.create_subprocess_exec(
            program,
            *config.args,
            env=environment,
            stdin=None if interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
        )
    except (OSError, ValueError) as error:
        raise InputError(f"it cannot be run: {getattr(error, 'strerror', None) or error}") from None
    try:
        async with asyncio.timeout(seconds):
            output, _ = await process.communicate()
    except TimeoutError:
        raise InputError(f"it did not answer in {seconds} seconds") from None
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError, TimeoutError):
                process.kill()
                async with asyncio.timeout(1):  # a child of its own may hold the pipe open
                    await process.wait()
    if process.returncode:
        raise InputError(f"it failed with exit code {process.returncode}")
    return output


def _read_answer(config: Exec, output: bytes) -> Issued:
    with concerning("it printed no ExecCredential"):
        answer = wire.decode(output, _ExecCredential)
    status = answer.status
    if answer.api_version != config.api_version:
        raise InputError(f"it answered with apiVersion {answer.api_version!r}, and not {config.api_version}")
    if bool(status.client_certificate_data) != bool(status.client_key_data):
        raise InputError("it gave a certificate or a key, but not both")
    if not status.token and not status.client_key_data:
        raise InputError("it gave neither a token nor a certificate")
    # The plugin runs on this machine, and judges by this machine's clock whether its own cache has expired.
    left = parse_time(status.expiration_timestamp) - clock.local() if status.expiration_timestamp else math.inf
    good_until = clock.monotonic() + max(left - _EXPIRY_MARGIN_SECONDS, _MIN_KEPT_SECONDS)
    return Issued(status.token, status.client_certificate_data.encode(), status.client_key_data.encode(), good_until)
