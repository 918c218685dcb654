"""`gangline serve`."""

import gc
import ipaddress
import socket
import ssl
import sys
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from gangline.cli import inputs
from gangline.cli.options import DEFAULT_DATABASE, Auth
from gangline.cli.run_command import collect_seldom, parse_address
from gangline.formats.errors import InputError, concerning
from gangline.formats.quantities import parse_duration
from gangline.history.database import Database
from gangline.history.hours import DAY
from gangline.live.api import connect
from gangline.live.logs import log
from gangline.live.loop import run_until_signalled
from gangline.serve.access import LocalAccess, Network
from gangline.serve.service import Door, serve_cluster, serve_files

_USUAL_PORT = 8421


@dataclass(frozen=True)
class Flags:
    """The flags of `gangline serve`, before they are checked."""

    source: inputs.Source
    config: Path | None
    now: str | None
    listen: str | None
    database: str | None
    retention: str | None
    auth: Auth
    trusted_proxies: list[str]
    tls_cert: Path | None
    tls_key: Path | None


def run(flags: Flags, choose: Callable[[], inputs.Choices]) -> None:
    """`choose` reads the settings that the flags give."""
    choices = choose()
    if flags.source.files:
        _files(flags, choices)
    else:
        _cluster(flags, choose if flags.config and flags.config.is_file() else lambda: choices)  # a pipe is read once


def local_door() -> Door:
    """On loopback, at the usual port if that is free."""
    try:
        listening = socket.create_server(("127.0.0.1", _USUAL_PORT))
    except OSError:
        listening = socket.create_server(("127.0.0.1", 0))
    return Door([listening], LocalAccess())


def _files(flags: Flags, choices: inputs.Choices) -> None:
    if flags.auth is Auth.KUBERNETES or flags.retention:
        raise InputError("--auth kubernetes and --retention need a live cluster, not -f")
    door, database = _door(flags), Database(flags.database) if flags.database else None
    if database:
        database.check()
    loaded = inputs.load(flags.source, choices, flags.now)
    source = ", ".join("standard input" if name == "-" else Path(name).name for name in flags.source.files or ())
    _announce(door)
    gc.enable()
    run_until_signalled(serve_files(loaded.engine, loaded.now, loaded.memory, source, database, door))


def _cluster(flags: Flags, choose: Callable[[], inputs.Choices]) -> None:
    if flags.now:
        raise InputError("--now needs -f: a live cluster is shown as it is")
    retention, door = _retention(flags.retention), _door(flags)

    async def serve() -> None:
        async with connect(flags.source.credentials) as api:
            with closing(Database(flags.database or DEFAULT_DATABASE, writes=True)) as database:
                database.upgrade()
                log.info("reading the cluster", server=api.server, database=database.name)
                await serve_cluster(api, choose, database, door, retention, lambda: _announce(door))

    gc.enable()
    collect_seldom()
    run_until_signalled(serve())


def _announce(door: Door) -> None:
    print("The page is at this address, until Ctrl-C:", file=sys.stderr)
    print(door.address, flush=True)


def _retention(text: str | None) -> float | None:
    with concerning("--retention"):
        seconds = None if text is None else parse_duration(text)
        if seconds and seconds < DAY:  # such as 12m, meant as months
            raise InputError("it must be at least 1d, or 0 to keep everything; m is minutes")
    return seconds


def _door(flags: Flags) -> Door:
    if flags.trusted_proxies and flags.auth is not Auth.KUBERNETES:
        raise InputError("--trusted-proxy needs --auth kubernetes")
    proxies, tls = list(map(_network, flags.trusted_proxies)), _tls(flags.tls_cert, flags.tls_key)
    sockets = local_door().sockets if flags.listen is None else [_socket(flags.listen, flags.auth)]
    return Door(sockets, LocalAccess() if flags.auth is Auth.TOKEN else None, proxies, tls)


def _socket(listen: str, auth: Auth) -> socket.socket:
    host, port = parse_address(listen)
    try:
        if host:
            family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if auth is Auth.TOKEN and not (host and ipaddress.ip_address(address[0]).is_loopback):
            raise InputError(
                "--listen: whoever has the token sees every namespace, so that works on loopback only;"
                " for other addresses, add --auth kubernetes"
            )
        if host:
            return socket.create_server(address, family=family)
        has_both = socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if has_both else socket.AF_INET
        return socket.create_server(("", port), family=family, dualstack_ipv6=has_both)
    except (OSError, UnicodeError) as error:
        raise InputError(f"--listen: cannot listen on {listen}: {getattr(error, 'strerror', error)}") from None


def _network(text: str) -> Network:
    try:
        network = ipaddress.ip_network(text.strip())
    except ValueError:
        raise InputError(f"--trusted-proxy: {text[:60]!r} is not an address or a range (such as 10.0.3.0/24)") from None
    if not network.prefixlen:
        raise InputError(f"--trusted-proxy: {network} would let anyone pass as any user")
    return network


def _tls(certificate: Path | None, key: Path | None) -> ssl.SSLContext | None:
    if not (certificate and key):
        if certificate or key:
            raise InputError("give both --tls-cert and --tls-key")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise InputError(f"cannot use --tls-cert {certificate} with --tls-key {key}: {error.strerror}") from None
    return context
