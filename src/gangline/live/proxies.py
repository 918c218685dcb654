"""Which proxy leads to the API server, by kubectl's rules. Python's own reading of NO_PROXY knows no address ranges."""

import os
from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import SplitResult, urlsplit

from gangline.formats.errors import InputError


def split_url(url: str, what: str) -> SplitResult:
    """The parts of an HTTP or HTTPS address. An error does not repeat it, as it may hold a password."""
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and " " not in url:
            parts.hostname.encode("idna")
            return parts
    raise InputError(f"{what} is not an address such as https://HOST:PORT")


def is_loopback(server: SplitResult) -> bool:
    with suppress(ValueError):
        return ip_address(server.hostname or "").is_loopback
    return server.hostname == "localhost"


def proxy_for(server: SplitResult, proxy_url: str) -> str | None:
    """The cluster's `proxy-url`, or else the environment's proxy for this server, if it has one."""
    what = "its proxy-url"
    if not proxy_url:
        what = f"{server.scheme.upper()}_PROXY"
        proxy_url = _variable(what)
        exceptions = _variable("NO_PROXY").lower().split(",")
        if not proxy_url or is_loopback(server) or any(_covers(each.strip(), server) for each in exceptions):
            return None
        proxy_url = proxy_url if "://" in proxy_url else f"http://{proxy_url}"
    if proxy_url.lower().startswith("socks"):
        raise InputError(
            f"{what} is a SOCKS proxy, which gangline does not support; "
            "use an HTTP proxy, or forward a port with `ssh -L` and set tls-server-name"
        )
    split_url(proxy_url, what)
    return proxy_url


def _variable(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.lower(), "")


def _covers(entry: str, server: SplitResult) -> bool:
    """Whether an entry of NO_PROXY covers the server: `*`, a range, or an address or domain with an optional port."""
    host, port = server.hostname or "", server.port or (443 if server.scheme == "https" else 80)
    name = entry.removesuffix(f":{port}") if entry.count(":") == 1 or "]:" in entry else entry
    try:
        address = ip_address(host)
    except ValueError:
        domain = name.removeprefix("*") if name.startswith("*.") else name
        return entry == "*" or (bool(domain) and (host == domain or host.endswith(f".{domain.removeprefix('.')}")))
    with suppress(ValueError):
        return address in ip_network(name.strip("[]"), strict=False)
    return entry == "*"
