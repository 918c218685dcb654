"""HTTP to the API server. It knows of credentials, errors and `Retry-After`, and nothing of pods."""

import asyncio
import math
import random
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager
from http import HTTPStatus

import aiohttp
import msgspec

from gangline.formats.errors import InputError
from gangline.live.credentials import Credentials, CredentialSource
from gangline.live.logs import RecurringWarning
from gangline.live.metrics import API_ERRORS
from gangline.model.pods import FIELD_MANAGER

Query = Mapping[str, str | int]

NO_ANSWER = 0
_REQUEST_TIMEOUT = aiohttp.ClientTimeout(total=60, connect=10)
_MAX_POLITE_RETRIES = 10
_MAX_RETRY_AFTER = 30
_MIN_RELOAD_INTERVAL = 2


class ApiError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
        API_ERRORS.labels(status).inc()

    @property
    def is_transient(self) -> bool:
        """The server did not judge the request, and a write may even have been carried out."""
        return self.status in (NO_ANSWER, HTTPStatus.UNAUTHORIZED, HTTPStatus.TOO_MANY_REQUESTS) or self.status >= 500


class Status(msgspec.Struct):
    code: int = 0
    message: str = ""


class Api:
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

    async def patch(self, path: str, body: object, manager: str = FIELD_MANAGER) -> bytes:
        """A list is a JSON patch. Else it is merged: into a core object strategically, which keeps other conditions."""
        return await self._request("PATCH", path, {"fieldManager": manager}, body)

    async def delete(self, path: str, body: object) -> bytes:
        return await self._request("DELETE", path, {}, body)

    async def stream(self, path: str, query: Query, seconds: float) -> AsyncGenerator[list[bytes], None]:
        """The lines of a long response, as many at a time as have arrived; none at first, once it is accepted."""
        async with self._open("GET", path, query, None, aiohttp.ClientTimeout(total=seconds, connect=10)) as response:
            yield []
            unfinished = b""
            async for chunk in response.content.iter_any():
                *lines, unfinished = (unfinished + chunk).split(b"\n")
                yield lines

    async def _request(self, method: str, path: str, query: Query, body: object) -> bytes:
        data = None if body is None else msgspec.json.encode(body)
        async with self._open(method, path, query, data, _REQUEST_TIMEOUT) as response:
            return await response.read()

    @asynccontextmanager
    async def _open(
        self, method: str, path: str, query: Query, data: bytes | None, timeout: aiohttp.ClientTimeout
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        try:
            async with await self._answer(method, path, query, data, timeout) as response:
                yield response
        except (aiohttp.ClientError, OSError, TimeoutError) as error:
            raise ApiError(NO_ANSWER, _cause(error)) from None

    async def _answer(
        self, method: str, path: str, query: Query, data: bytes | None, timeout: aiohttp.ClientTimeout
    ) -> aiohttp.ClientResponse:
        patch_type = (
            "json-patch"
            if data and data.startswith(b"[")
            else "strategic-merge-patch"
            if path.startswith("/api/")
            else "merge-patch"
        )
        content_type = f"application/{patch_type}+json" if method == "PATCH" else "application/json"
        refused: Credentials | None = None
        retries = 0
        while True:
            credentials = await self._current(refused)
            if method != "GET" and not self.may_write():
                raise ApiError(NO_ANSWER, "not sent: the lease has run out")
            headers = {"Content-Type": content_type}
            headers |= {"Authorization": credentials.authorization} if credentials.authorization else {}
            response = await self._session.request(
                method,
                self.server + path,
                params=query,
                data=data,
                headers=headers,
                ssl=credentials.tls,
                server_hostname=credentials.server_name,
                proxy=credentials.proxy,
                timeout=timeout,
                allow_redirects=False,
            )
            if response.status < HTTPStatus.MULTIPLE_CHOICES:
                return response
            error = ApiError(response.status, _message(response, await response.read()))
            wait = response.headers.get("Retry-After", "")
            if response.status == HTTPStatus.UNAUTHORIZED and refused is None:
                refused = credentials
            elif error.is_transient and wait.isdecimal() and retries < _MAX_POLITE_RETRIES:
                retries += 1
                await asyncio.sleep(min(int(wait), _MAX_RETRY_AFTER))
            else:
                raise error

    async def _current(self, refused: Credentials | None) -> Credentials:
        """Credentials are renewed in the background. Only a request that the server has refused waits for that."""
        is_refused = self._credentials is refused
        is_due = is_refused or time.time() >= self._credentials.good_until
        if is_due and not self._reloading and time.monotonic() - self._reloaded >= _MIN_RELOAD_INTERVAL:
            self._reloading = asyncio.create_task(self._reload())
        if is_refused and self._reloading:
            await asyncio.shield(self._reloading)
        return self._credentials

    async def _reload(self) -> None:
        """If it fails the old credentials stay: the file may be in the middle of being rewritten."""
        try:
            credentials = await self._source.load()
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
            self._reloading, self._reloaded = None, time.monotonic()


@asynccontextmanager
async def connect(source: CredentialSource, compressed: bool = True) -> AsyncIterator[Api]:
    """Compression pays from afar. Beside the server it costs more than it saves, so kube-scheduler has it off too."""
    credentials = await source.load()
    headers = {"Accept": "application/json", "User-Agent": "gangline"}
    headers |= {} if compressed else {"Accept-Encoding": "identity"}
    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(
        connector=connector, headers=headers, cookie_jar=aiohttp.DummyCookieJar()
    ) as session:
        yield Api(session, source, credentials)


def _message(response: aiohttp.ClientResponse, body: bytes) -> str:
    try:
        message = msgspec.json.decode(body, type=Status).message
    except (msgspec.DecodeError, UnicodeDecodeError):
        message = ""
    return message or f"{response.status} {response.reason}"


def _cause(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientPayloadError):
        return "the connection was closed"
    return str(error.os_error if isinstance(error, aiohttp.ClientConnectorError) else error) or "no answer in time"


def growing_delays() -> Iterator[float]:
    """Jittered, so that many clients do not return to a restarted server at once."""
    delay = 0.2
    while True:
        yield delay * random.uniform(0.5, 1)
        delay = min(2 * delay, 10)
