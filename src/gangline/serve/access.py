"""Who asks, and whose names they may see.

On one's own machine that is whoever has the token in the printed address, and they see all. In a cluster it is the user
of a Kubernetes token, or the one that a trusted proxy names, and they see the namespaces in which they may list pods.
"""

import asyncio
import hashlib
import ipaddress
import secrets
from collections.abc import Awaitable, Callable, Collection, Hashable, Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

from aiohttp import web
from msgspec import field

from gangline.formats.kubernetes import wire
from gangline.live import clock
from gangline.live.api import Api

Network = ipaddress.IPv4Network | ipaddress.IPv6Network
T = TypeVar("T")

USER_HEADER, GROUPS_HEADER = "X-Forwarded-User", "X-Forwarded-Groups"
SESSION_SECONDS = 12 * 3600
HIDDEN = "(hidden)"

_TOKEN_REVIEWS = "/apis/authentication.k8s.io/v1/tokenreviews"
_ACCESS_REVIEWS = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
_TRUSTED_FOR_SECONDS = 60  # a token or a right that is withdrawn still works for so long
_MAX_REMEMBERED = 10_000
_MAX_SESSIONS_OF_A_USER = 20
_REVIEWS_IN_FLIGHT = 16


class Viewer(NamedTuple):
    """Whoever has sent a request."""

    name: str  # empty for the holder of the local token
    visible: frozenset[str] | None  # namespaces; None is all

    def sees(self, namespace: str) -> bool:
        return self.visible is None or namespace in self.visible


class Access(Protocol):
    """One way to tell who asks. Its methods raise `ApiError` if they cannot find out."""

    async def holder_of(self, token: str) -> Viewer | None: ...

    async def named_by_a_proxy(self, request: web.Request) -> Viewer | None: ...


class LocalAccess:
    """A token that is made at the start."""

    def __init__(self) -> None:
        self.token = secrets.token_urlsafe(24)

    async def holder_of(self, token: str) -> Viewer | None:
        return Viewer("", None) if secrets.compare_digest(_digest(token), _digest(self.token)) else None

    async def named_by_a_proxy(self, request: web.Request) -> Viewer | None:
        return None


class _User(wire.Wire):
    username: str = ""
    uid: str = ""
    groups: list[str] = []
    extra: dict[str, list[str]] = {}


class _Verdict(wire.Wire):
    authenticated: bool = False
    user: _User = field(default_factory=_User)
    allowed: bool = False


class _Review(wire.Wire):
    status: _Verdict = field(default_factory=_Verdict)


class KubernetesAccess:
    """The API server says whose a token is, and where that user may list pods."""

    def __init__(self, api: Api, proxies: Sequence[Network], namespaces: Callable[[], Collection[str]]) -> None:
        self._api, self._proxies, self._namespaces = api, proxies, namespaces
        self._users, self._rights = _Recent[_User | None](), _Recent[frozenset[str] | None]()
        # Apart, so that a flood of wrong tokens does not hold up those who have signed in.
        self._token_slots, self._right_slots = (asyncio.Semaphore(_REVIEWS_IN_FLIGHT) for _ in range(2))

    async def holder_of(self, token: str) -> Viewer | None:
        if not (token.isascii() and token.isprintable()):
            return None
        user = await self._users.get(_digest(token), lambda: self._review_token(token))
        return await self._viewer(user) if user else None

    async def named_by_a_proxy(self, request: web.Request) -> Viewer | None:
        names = request.headers.getall(USER_HEADER, [])
        if len(names) != 1 or not names[0] or not self._is_a_proxy(request.remote):
            return None
        groups = [each.strip() for line in request.headers.getall(GROUPS_HEADER, []) for each in line.split(",")]
        if not all(text.isprintable() for text in (*names, *groups)):
            return None
        return await self._viewer(_User(names[0], groups=[*filter(None, groups), "system:authenticated"]))

    def _is_a_proxy(self, peer: str | None) -> bool:
        address = ipaddress.ip_address(peer) if peer else None
        address = getattr(address, "ipv4_mapped", None) or address
        return address is not None and any(address in network for network in self._proxies)

    async def _review_token(self, token: str) -> _User | None:
        async with self._token_slots:
            verdict = wire.decode(await self._api.post(_TOKEN_REVIEWS, {"spec": {"token": token}}), _Review).status
        return verdict.user if verdict.authenticated and verdict.user.username != "system:anonymous" else None

    async def _viewer(self, user: _User) -> Viewer:
        return Viewer(user.username, await self._rights.get(repr(user), lambda: self._visible_to(user)))

    async def _visible_to(self, user: _User) -> frozenset[str] | None:
        if await self._may_list_pods(user, ""):
            return None
        namespaces = list(self._namespaces())
        verdicts = await asyncio.gather(*(self._may_list_pods(user, namespace) for namespace in namespaces))
        return frozenset(namespace for namespace, may in zip(namespaces, verdicts, strict=True) if may)

    async def _may_list_pods(self, user: _User, namespace: str) -> bool:
        asked = {"verb": "list", "version": "v1", "resource": "pods", "namespace": namespace}
        spec = {"user": user.username, "uid": user.uid, "groups": user.groups, "extra": user.extra}
        async with self._right_slots:
            answer = await self._api.post(_ACCESS_REVIEWS, {"spec": spec | {"resourceAttributes": asked}})
        return wire.decode(answer, _Review).status.allowed


class _Recent(Generic[T]):
    """Answers of the last minute. Requests that need the same one share its review, and an error is not kept."""

    def __init__(self) -> None:
        self._answers: dict[Hashable, tuple[float, asyncio.Future[T]]] = {}  # the oldest first

    async def get(self, key: Hashable, ask: Callable[[], Awaitable[T]]) -> T:
        now = clock.monotonic()
        while self._answers:
            oldest, (asked, _) = next(iter(self._answers.items()))
            if len(self._answers) < _MAX_REMEMBERED and now < asked + _TRUSTED_FOR_SECONDS:
                break
            del self._answers[oldest]
        if key not in self._answers:
            self._answers[key] = now, asyncio.ensure_future(ask())
        try:
            return await asyncio.shield(self._answers[key][1])
        except Exception:
            self._answers.pop(key, None)
            raise


class Sessions:
    """The tokens of those who have signed in. A browser holds only a session's id, which is of no use anywhere else."""

    def __init__(self) -> None:
        self._sessions: dict[str, tuple[str, str, float]] = {}  # the user, the token and the end; the oldest first

    def open(self, user: str, token: str) -> str:
        theirs = [key for key, (name, _, _) in self._sessions.items() if name == user]
        for key in theirs[: 1 - _MAX_SESSIONS_OF_A_USER] + list(self._sessions)[: 1 - _MAX_REMEMBERED]:
            self.close(key)
        key = secrets.token_urlsafe(24)
        self._sessions[key] = user, token, clock.monotonic() + SESSION_SECONDS
        return key

    def token_of(self, key: str) -> str:
        _, token, ends = self._sessions.get(key, ("", "", 0))
        return token if clock.monotonic() < ends else ""

    def close(self, key: str) -> None:
        self._sessions.pop(key, None)


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()
