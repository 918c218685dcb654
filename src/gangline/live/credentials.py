"""Where the API server is and how to prove who we are: from a kubeconfig, or from inside a pod."""

import asyncio
import logging
import os
import re
import ssl
from dataclasses import dataclass
from pathlib import Path

from kubernetes_asyncio import config
from kubernetes_asyncio.client.configuration import Configuration

from gangline.formats.errors import InputError
from gangline.live import clock

_REREAD_SECONDS = 60  # the kubelet rotates a token well before it expires
_EXPIRY_MARGIN = 10
_PLUGIN_SECONDS = 60
_PLAINER_WORDS = (
    (r".*Expected object with name (\S+) in .*/(context|cluster|user)s list", r"it has no \2 named \1"),
    (r"File does not exists: (.*)", r"it names the file \1, which does not exist"),
)

# The loader logs what it then raises.
logging.getLogger("kubernetes_asyncio").setLevel(logging.CRITICAL)


@dataclass(frozen=True)
class Credentials:
    """What a request needs to reach the API server and authenticate, valid until `good_until`."""

    server: str
    authorization: str | None
    tls: ssl.SSLContext
    server_name: str | None
    proxy: str | None
    good_until: float


class CredentialSource:
    """Loads credentials from where kubectl looks: the file given, $KUBECONFIG, ~/.kube/config, the pod's account."""

    def __init__(self, kubeconfig: Path | None, context: str | None) -> None:
        default = Path.home() / ".kube" / "config"
        self._files = str(kubeconfig or os.environ.get("KUBECONFIG") or (default if default.exists() else ""))
        self._context = context
        self._tls: tuple[object, ssl.SSLContext] | None = None

    async def load(self) -> Credentials:
        if not self._files and "KUBERNETES_SERVICE_HOST" not in os.environ:
            raise InputError("no cluster to read: pass --kubeconfig, set KUBECONFIG, or give files with -f")
        if self._files and not any(Path(file).expanduser().exists() for file in self._files.split(os.pathsep) if file):
            raise InputError(f"kubeconfig {self._files}: No such file or directory")
        try:
            async with asyncio.timeout(_PLUGIN_SECONDS):
                return await self._load()
        except TimeoutError:
            problem = f"its credential plugin did not answer in {_PLUGIN_SECONDS} seconds"
        except Exception as error:  # on a malformed file the loader raises whatever its indexing happens to
            problem = " ".join(str(error).split())
            for theirs, ours in _PLAINER_WORDS:
                problem = re.sub(theirs, ours, problem)
        source = f"kubeconfig {self._files}" if self._files else "the pod's service account"
        raise InputError(f"{source} cannot be used: {problem}")

    async def _load(self) -> Credentials:
        loaded = Configuration()
        good_until = clock.now() + _REREAD_SECONDS
        if self._files:
            loader = await config.load_kube_config(self._files, self._context, loaded, persist_config=False)
            if not hasattr(loader, "host"):
                raise ValueError("its cluster has no server")
            if any(key in (loader._user or ()) for key in ("as", "as-uid", "as-groups")):
                raise ValueError("its user impersonates another (`as`), which gangline does not support")
            # A later `kubectl config use-context` must not move a running scheduler to another cluster.
            self._context = loader.current_context["name"] if loader.current_context else None
            if expiry := getattr(loader, "exec_plugin_expiry", None):
                good_until = max(expiry.timestamp() - _EXPIRY_MARGIN, clock.now() + 1)
        else:
            config.load_incluster_config(loaded, try_refresh_token=False)
        authorization = loaded.api_key.get("BearerToken", "").strip() or None
        tls = self._tls_context(loaded)
        return Credentials(str(loaded.host), authorization, tls, loaded.tls_server_name, loaded.proxy, good_until)

    def _tls_context(self, loaded: Configuration) -> ssl.SSLContext:
        """The TLS context for these certificates. Connections are pooled by context, so it is reused if possible."""
        files = (loaded.ssl_ca_cert, loaded.cert_file, loaded.key_file)
        material = loaded.verify_ssl, [Path(file).read_bytes() if file else None for file in files]
        if self._tls is None or self._tls[0] != material:
            context = ssl.create_default_context(cafile=loaded.ssl_ca_cert)
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # kubectl accepts the older clusters' certificates
            if loaded.cert_file:
                context.load_cert_chain(loaded.cert_file, loaded.key_file)
            if not loaded.verify_ssl:
                context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            self._tls = material, context
        return self._tls[1]
