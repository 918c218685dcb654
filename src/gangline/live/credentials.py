"""Where the API server is and how to prove who we are: from a kubeconfig, or from inside a pod."""

import base64
import math
import os
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import SplitResult, quote

from gangline.formats.errors import InputError, concerning
from gangline.live import clock
from gangline.live.exec_plugin import ExecPlugin, Issued
from gangline.live.kubeconfig import Cluster, Kubeconfig, User
from gangline.live.proxies import is_loopback, proxy_for, split_url
from gangline.live.tls import tls_context

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")

_REREAD_SECONDS = 60  # the kubelet rotates a token well before it expires
_OIDC_ADVICE = "gangline does not renew an auth-provider's id-token: run any kubectl command, or use an exec plugin"


@dataclass(frozen=True)
class Credentials:
    """What a request needs to reach the API server and authenticate, until `good_until` on the monotonic clock."""

    server: str
    authorization: str | None = field(repr=False)
    tls: ssl.SSLContext
    server_name: str | None
    proxy: str | None = field(repr=False)
    good_until: float
    impersonation: tuple[tuple[str, str], ...] = ()  # headers
    compressed: bool = True
    issued: Issued | None = None  # what an exec plugin gave
    advice: str = ""  # what to do if the server refuses them


class CredentialSource:
    """Loads credentials from where kubectl looks: a kubeconfig, or if that selects no context, the pod's account.

    The first load fixes the choice. A later `kubectl config use-context`, or a file that is read while it is being
    written, must not move a running scheduler to another cluster.
    """

    def __init__(self, kubeconfig: Path | None, context: str | None) -> None:
        self._kubeconfig, self._context = Kubeconfig(kubeconfig), context
        self._is_in_pod, self._namespace = False, ""
        self._plugin = ExecPlugin()

    @property
    def namespace(self) -> str:
        """The one that kubectl would use, once the credentials have been loaded."""
        if self._is_in_pod:
            return _read("namespace", str(SERVICE_ACCOUNT / "namespace")).decode(errors="replace").strip()
        return self._namespace or "default"

    async def load(self, refused: Credentials | None = None) -> Credentials:
        """Reads the files again. An exec plugin is run again only if its answer has expired, or is the one refused."""
        if not self._is_in_pod and (selection := self._kubeconfig.select(self._context)):
            self._context, self._namespace = selection.context, selection.namespace
            with concerning(f"{self._kubeconfig} cannot be used"):
                return await self._credentials(selection.cluster, selection.user, refused)
        host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT")
        if not (host and port):
            raise InputError(
                f"no cluster to read ({self._kubeconfig.why_nothing_is_selected()}): "
                "pass --kubeconfig or --context, set KUBECONFIG, or give files with -f"
            )
        self._is_in_pod = True
        server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
        cluster = Cluster(server, certificate_authority=str(SERVICE_ACCOUNT / "ca.crt"))
        with concerning("the pod's service account cannot be used"):
            return await self._credentials(cluster, User(token_file=str(SERVICE_ACCOUNT / "token")), refused)

    async def _credentials(self, cluster: Cluster, user: User, refused: Credentials | None) -> Credentials:
        server, impersonation = _server(cluster), _impersonation(user)
        proxy = proxy_for(server, cluster.proxy_url)
        if server.scheme == "http" and (proxy or not is_loopback(server)):
            user = User()  # no secret crosses a network in the clear
        authority = _pem("certificate-authority", cluster.certificate_authority, cluster.certificate_authority_data)
        authorization, (certificate, key), issued = _authorization(user), _client_certificate(user), None
        if user.exec and not (authorization or certificate):
            issued = await self._plugin.issue(user.exec, cluster, authority, refused.issued if refused else None)
            authorization, certificate, key = _bearer(issued.token), issued.certificate, issued.key
        return Credentials(
            server=f"{server.scheme}://{server.netloc}{server.path.rstrip('/')}",
            authorization=authorization,
            tls=tls_context(authority, cluster.insecure_skip_tls_verify, certificate, key),
            server_name=cluster.tls_server_name if cluster.tls_server_name and server.scheme == "https" else None,
            proxy=proxy,
            good_until=min(clock.monotonic() + _REREAD_SECONDS, issued.good_until if issued else math.inf),
            impersonation=impersonation,
            compressed=not cluster.disable_compression,
            issued=issued,
            advice=_OIDC_ADVICE if user.auth_provider else "",
        )


def _server(cluster: Cluster) -> SplitResult:
    if not cluster.server:
        raise InputError("its cluster has no server")
    server = split_url(cluster.server, "its cluster's server")
    if "@" in server.netloc:
        raise InputError("its cluster's server has a user name in it; give that under `users`")
    return server


def _authorization(user: User) -> str | None:
    """The Authorization header, unless it is left to an exec plugin or a certificate."""
    if user.auth_provider and user.exec:
        raise InputError("its user has both an auth-provider and an exec plugin")
    token = user.token
    if user.token_file:
        try:
            token = _read("tokenFile", user.token_file).decode(errors="replace")
        except InputError:
            if not token:
                raise
    if user.username or user.password:
        if token:
            raise InputError("its user has both a token and a username or password")
        return f"Basic {base64.b64encode(f'{user.username}:{user.password}'.encode()).decode()}"
    if (provider := user.auth_provider) and not token:
        if provider.name != "oidc":
            raise InputError(f"its auth-provider {provider.name} is not supported; use an exec plugin")
        if not (token := provider.config.id_token):
            raise InputError(f"its user has no id-token, and {_OIDC_ADVICE}")
    return _bearer(token)


def _bearer(token: str) -> str | None:
    if not (token := token.strip()).isprintable():
        raise InputError("its token has a line break or a control character in it")
    return f"Bearer {token}" if token else None


def _impersonation(user: User) -> tuple[tuple[str, str], ...]:
    headers = [("Impersonate-User", user.as_user), ("Impersonate-Uid", user.as_uid)]
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    headers = [(name, value) for name, value in headers if value]
    if headers and not user.as_user:
        raise InputError("its user has as-uid, as-groups or as-user-extra, but no `as`")
    if not all(value.isprintable() for _, value in headers):
        raise InputError("a name that its user impersonates has a control character in it")
    return tuple(headers)


def _client_certificate(user: User) -> tuple[bytes, bytes]:
    certificate = _pem("client-certificate", user.client_certificate, user.client_certificate_data)
    key = _pem("client-key", user.client_key, user.client_key_data) if certificate else b""
    if certificate and not key:
        raise InputError("its user has a client-certificate, but no client-key")
    return certificate, key


def _pem(name: str, path: str, data: str) -> bytes:
    """The contents of the file that the field `name` gives, or of the field `name`-data."""
    if path and data:
        raise InputError(f"it has both {name} and {name}-data")
    try:
        return _read(name, path) if path else base64.b64decode("".join(data.split()), validate=True)
    except ValueError:
        raise InputError(f"its {name}-data is not base64") from None


def _read(name: str, path: str) -> bytes:
    try:
        contents = Path(path).read_bytes()
    except (OSError, ValueError) as error:
        raise InputError(f"its {name} {path}: {getattr(error, 'strerror', None) or error}") from None
    if not contents.strip():
        raise InputError(f"its {name} {path} is empty")
    return contents
