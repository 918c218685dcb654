"""HTTP to the API server. It knows of credentials, errors, `Retry-After` and `Date`, and nothing of pods."""

import asyncio
import math
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from http import HTTPStatus
from typing import NamedTuple

import aiohttp
import msgspec

from gangline.formats.errors import InputError
from gangline.live import clock
from gangline.live.credentials import Credentials, CredentialSource
from gangline.live.errors import NO_ANSWER, ApiError
from gangline.live.logs import RecurringWarning
from gangline.live.retries import Retry
from gangline.model.pods import FIELD_MANAGER

Query = Mapping[str, str | int]

_REQUEST_TIMEOUT = aiohttp.ClientTimeout(total=60, connect=10)
_AS_THE_SERVER_ASKS = Retry(
    backoff=None, attempts=11, on=lambda error: error.is_transient and error.retry_after is not None
)
_MAX_RETRY_AFTER = 30
_MIN_RELOAD_INTERVAL = 2


class Status(msgspec.Struct):
    """The API server's `Status` object, which is the body of an error."""

    code: int = 0
    message: str = ""


class _Request(NamedTuple):
    method: str
    path: str
    query: Query
    data: bytes | None
    timeout: aiohttp.ClientTimeout

    @property
    def content_type(self) -> str:
        if self.method != "PATCH":
            return "application/json"
        if self.data and self.data.startswith(b"["):
            return "application/json-patch+json"
        is_strategic = self.path.startswith(("/api/", "/apis/resource.k8s.io/"))
        return f"application/{'strategic-merge-patch' if is_strategic else 'merge-patch'}+json"


class Api:
    """A client of the API server that sends JSON and returns bytes. Every failure is raised as an `ApiError`."""

    def __init__(self, session: aiohttp.ClientSession, source: CredentialSource, credentials: Credentials) -> None:
        self.server = credentials.server
        self.may_write: Callable[[], bool] = lambda: True  # asked before every try of every write
        self._session, self._source, self._credentials = session, source, credentials
        self._reloading: asyncio.Task[None] | None = None
        self._reloaded = -math.inf
        self._warning = RecurringWarning("cannot reload credentials")

    async def get(self, path: str, query: Query | None = None) -> bytes:
        return await self._request("GET", path, query or {}, None)

    async def post(self, path: str, body: object, dry_run: bool = False) -> bytes:
        return await self._request(
            "POST", path, {"dryRun": "All"} if dry_run else {"fieldManager": FIELD_MANAGER}, body
        )

    async def put(self, path: str, body: object) -> bytes:
        return await self._request("PUT", path, {"fieldManager": FIELD_MANAGER}, body)

    async def patch(self, path: str, body: object, manager: str = FIELD_MANAGER, dry_run: bool = False) -> bytes:
        """Sends a JSON patch if the body is a list, and otherwise a merge patch.

        Core objects and claims get a strategic merge, which keeps the entries of a list that the patch does not name.
        """
        return await self._request("PATCH", path, {"dryRun": "All"} if dry_run else {"fieldManager": manager}, body)

    async def delete(self, path: str, body: object) -> bytes:
        return await self._request("DELETE", path, {}, body)

    async def stream(self, path: str, query: Query, seconds: float) -> AsyncGenerator[list[bytes], None]:
        """The lines of a long response, in batches as they arrive.

        The first batch is empty: the server has accepted.
        """
        timeout = aiohttp.ClientTimeout(total=seconds, connect=10)
        async with self._open(_Request("GET", path, query, None, timeout)) as response:
            yield []
            unfinished = b""
            async for chunk in response.content.iter_any():
                *lines, unfinished = (unfinished + chunk).split(b"\n")
                yield lines

    async def close(self) -> None:
        """Ends a renewal of the credentials, so that no exec plugin outlives us."""
        if reloading := self._reloading:
            reloading.cancel()
            await asyncio.wait([reloading])

    async def _request(self, method: str, path: str, query: Query, body: object) -> bytes:
        data = None if body is None else msgspec.json.encode(body)
        async with self._open(_Request(method, path, query, data, _REQUEST_TIMEOUT)) as response:
            return await response.read()

    @asynccontextmanager
    async def _open(self, request: _Request) -> AsyncIterator[aiohttp.ClientResponse]:
        try:
            async with await _AS_THE_SERVER_ASKS.call(lambda: self._send_authorized(request)) as response:
                yield response
        except (aiohttp.ClientError, OSError, TimeoutError) as error:
            raise ApiError(NO_ANSWER, _cause(error)) from None

    async def _send_authorized(self, request: _Request) -> aiohttp.ClientResponse:
        """The response. If the server refuses our credentials, the request is sent once more with fresh ones."""
        credentials = await self._current(refused=None)
        try:
            return await self._send(request, credentials)
        except ApiError as error:
            if error.status != HTTPStatus.UNAUTHORIZED:
                raise
        return await self._send(request, await self._current(refused=credentials))

    async def _send(self, request: _Request, credentials: Credentials) -> aiohttp.ClientResponse:
        if request.method != "GET" and not self.may_write():
            raise ApiError(NO_ANSWER, "not sent: the lease has run out")
        headers = [("Content-Type", request.content_type), *credentials.impersonation]
        headers += [("Authorization", credentials.authorization)] if credentials.authorization else []
        sent = clock.monotonic()
        response = await self._session.request(
            request.method,
            self.server + request.path,
            params=request.query,
            data=request.data,
            headers=headers,
            ssl=credentials.tls,
            server_hostname=credentials.server_name,
            proxy=credentials.proxy,
            timeout=request.timeout,
            allow_redirects=False,
        )
        if response.status < HTTPStatus.MULTIPLE_CHOICES:
            clock.observe(response.headers.get("Date", ""), sent)  # an error may be a load balancer's, with its time
            return response
        wait = response.headers.get("Retry-After", "")
        retry_after = min(int(wait), _MAX_RETRY_AFTER) if wait.isdecimal() else None
        message = _message(response, await response.read())
        if response.status == HTTPStatus.UNAUTHORIZED and credentials.advice:
            message += f" ({credentials.advice})"
        raise ApiError(response.status, message, retry_after)

    async def _current(self, refused: Credentials | None) -> Credentials:
        """The credentials to send. They are renewed in the background, and only a refused request waits for that."""
        is_refused = self._credentials is refused
        is_due = is_refused or clock.monotonic() >= self._credentials.good_until
        if is_due and not self._reloading and clock.monotonic() - self._reloaded >= _MIN_RELOAD_INTERVAL:
            self._reloading = asyncio.create_task(self._reload(refused if is_refused else None))
        if is_refused and self._reloading:
            await asyncio.shield(self._reloading)
        return self._credentials

    async def _reload(self, refused: Credentials | None) -> None:
        """Loads the credentials again. On failure the old ones stay, since the file may be half rewritten."""
        try:
            credentials = await self._source.load(refused)
            if credentials.server != self.server:
                raise InputError(f"the kubeconfig now names another server, {credentials.server}")
            if (
                self._credentials.authorization
                and not credentials.authorization
                and credentials.tls is self._credentials.tls
            ):
                raise InputError("the token is empty")
            self._credentials = credentials
            self._warning.clear()
        except InputError as error:
            self._warning.report(str(error))
        finally:
            self._reloading, self._reloaded = None, clock.monotonic()


@asynccontextmanager
async def connect(source: CredentialSource, compressed: bool = True) -> AsyncIterator[Api]:
    """An `Api` for the duration of the block.

    Compression pays over a slow network. Inside the cluster it costs more than it saves, so kube-scheduler turns it off
    too.
    """
    credentials = await source.load()
    headers = {"Accept": "application/json", "User-Agent": "gangline"}
    headers |= {} if compressed and credentials.compressed else {"Accept-Encoding": "identity"}
    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(
        connector=connector, headers=headers, cookie_jar=aiohttp.DummyCookieJar()
    ) as session:
        api = Api(session, source, credentials)
        try:
            yield api
        finally:
            await api.close()


def _message(response: aiohttp.ClientResponse, body: bytes) -> str:
    try:
        message = msgspec.json.decode(body, type=Status).message
    except (msgspec.DecodeError, UnicodeDecodeError):
        message = ""
    return message or f"{response.status} {response.reason}"


def _cause(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientPayloadError):
        return "the connection was closed"
    if isinstance(error, aiohttp.ClientHttpProxyError):  # its own text has the proxy's address, with any password
        return f"the proxy answered {error.status} {error.message}"
    if isinstance(error, aiohttp.ClientProxyConnectionError):
        return f"the proxy {error.host}:{error.port}: {error.os_error}"
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return str(error.certificate_error)
    return str(error.os_error if isinstance(error, aiohttp.ClientConnectorError) else error) or "no answer in time"
