"""The routes, who may use them, and what every answer carries."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

import msgspec
from aiohttp import web

from gangline.formats.errors import InputError
from gangline.history.database import Database, DatabaseError
from gangline.live.errors import ApiError
from gangline.live.logs import RecurringWarning
from gangline.serve import calendar, cluster_views, history_views, node_map
from gangline.serve.access import SESSION_SECONDS, Access, LocalAccess, Sessions, Viewer
from gangline.serve.asking import Asking, Context, NotFoundError, link
from gangline.serve.board import Board
from gangline.serve.rendering import render

View = Callable[[Asking], Any]
Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]

# Each is at the top level, so that the same relative links work from all.
PAGES: dict[str, View] = {
    "": cluster_views.queues,
    "jobs": cluster_views.jobs,
    "job": cluster_views.job,
    "nodes": node_map.nodes,
    "node": node_map.node,
    "history": history_views.history,
    "usage": history_views.usage,
    "calendar": calendar.calendar,
}
DATA: dict[str, View] = {
    "queues.json": cluster_views.queues_json,
    "jobs.json": cluster_views.jobs_json,
    "nodes.json": node_map.nodes_json,
    "history.json": history_views.history_json,
    "usage.json": history_views.usage_json,
    "history.csv": history_views.history_csv,
    "usage.csv": history_views.usage_csv,
}
_HEADERS = {
    # Bars and the map need the `style` attribute, which is only ever given numbers and our own colours.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; style-src-attr 'unsafe-inline'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}
_MAX_BODY = 64 * 1024
_COMPRESSED_FROM = 20_000  # bytes
_BYTE_ORDER_MARK = "\ufeff"  # without it, Excel does not take a CSV for UTF-8


class Site:
    """The web application. Only its style sheet, script and health checks are served to anyone."""

    def __init__(self, board: Board, access: Access, database: Database | None, source: str) -> None:
        """`source` names the files that are shown, and is empty for a live cluster."""
        self.board, self._access, self._database, self._source = board, access, database, source
        self._sessions, self._is_local = Sessions(), isinstance(access, LocalAccess)
        self._warning = RecurringWarning("cannot answer a request")

    def application(self) -> web.Application:
        app = web.Application(client_max_size=_MAX_BODY, middlewares=[self._with_errors])
        for view in (*PAGES, *DATA):
            app.router.add_get(f"/{view}", self._show)
        app.router.add_post("/sign-in", self._sign_in)
        app.router.add_post("/sign-out", self._sign_out)
        app.router.add_get("/healthz", self._health)
        app.router.add_get("/readyz", self._health)
        app.router.add_static("/static", Path(__file__).with_name("static"))
        app.on_response_prepare.append(_add_headers)
        return app

    async def _health(self, request: web.Request) -> web.Response:
        is_well = request.path == "/healthz" or self.board.listing is not None
        return web.Response(text="ok\n" if is_well else "reading the cluster\n", status=200 if is_well else 503)

    async def _show(self, request: web.Request) -> web.StreamResponse:
        view, query = request.path[1:], {name: value for name, value in request.query.items() if name != "token"}
        if self._is_local and "token" in request.query and view in PAGES:  # the printed address
            return await self._open_session(request, request.query["token"], link(view, **query))
        if (listing := self.board.listing) is None:
            return self._not_yet(request)
        if (viewer := await self._viewer_of(request)) is None:
            return self._ask_to_sign_in(request, link(view, **query))
        request["viewer"] = viewer
        asking = Asking(view, query, viewer, self.board, listing, self._database)
        found = (PAGES | DATA)[view](asking)
        if view.endswith(".csv"):
            return await _download(request, view, found)
        found = await found if inspect.isawaitable(found) else found
        if view in DATA:
            return _compressed(web.Response(body=msgspec.json.encode(found), content_type="application/json"))
        return self._page(request, view or "queues", found | {"asking": asking})

    async def _viewer_of(self, request: web.Request) -> Viewer | None:
        if viewer := await self._access.named_by_a_proxy(request):
            return viewer
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            token = self._sessions.token_of(request.cookies.get(_cookie_name(request), ""))
            request["has_session"] = bool(token)
        return await self._access.holder_of(token.strip()) if token.strip() else None

    async def _sign_in(self, request: web.Request) -> web.StreamResponse:
        _refuse_other_sites(request)
        if self.board.listing is None:  # the user's rights would be asked for in no namespace
            return self._not_yet(request)
        form = dict(parse_qsl((await request.read()).decode(errors="replace")))
        view, _, query = form.get("next", "").removeprefix("./").partition("?")
        target = link(view, **dict(parse_qsl(query))) if view in PAGES or view in DATA else link("")
        return await self._open_session(request, form.get("token", "").strip(), target)

    async def _open_session(self, request: web.Request, token: str, target: str) -> web.StreamResponse:
        if (viewer := await self._access.holder_of(token) if token else None) is None:
            return self._ask_to_sign_in(request, target, was_refused=True)
        response = web.Response(status=HTTPStatus.SEE_OTHER, headers={"Location": target})
        response.set_cookie(
            _cookie_name(request),
            self._sessions.open(viewer.name, token),
            max_age=SESSION_SECONDS,
            httponly=True,
            samesite="Lax",  # so that a link from a chat opens
            secure=request.secure or request.headers.get("X-Forwarded-Proto") == "https",
        )
        return response

    async def _sign_out(self, request: web.Request) -> web.Response:
        _refuse_other_sites(request)
        self._sessions.close(request.cookies.get(_cookie_name(request), ""))
        response = web.Response(status=HTTPStatus.SEE_OTHER, headers={"Location": link("")})
        response.del_cookie(_cookie_name(request))
        return response

    def _ask_to_sign_in(self, request: web.Request, target: str, was_refused: bool = False) -> web.Response:
        if request.path[1:] in DATA:
            response = self._problem(request, HTTPStatus.UNAUTHORIZED, "send a valid token as Authorization: Bearer")
        else:
            context: Context = {"target": target, "was_refused": was_refused}
            response = self._page(request, "sign-in", context, HTTPStatus.UNAUTHORIZED)
        response.headers["WWW-Authenticate"] = "Bearer"
        return response

    @web.middleware
    async def _with_errors(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            return await handler(request)
        except (DatabaseError, ApiError) as error:  # their text is for the operator
            self._warning.report(str(error))
            if request.get("is_streaming"):
                raise ConnectionResetError from None
            what = "read the history" if isinstance(error, DatabaseError) else "ask the API server who you are"
            return self._problem(request, HTTPStatus.SERVICE_UNAVAILABLE, f"gangline cannot {what} just now")
        except InputError as error:
            status = HTTPStatus.NOT_FOUND if isinstance(error, NotFoundError) else HTTPStatus.BAD_REQUEST
            return self._problem(request, status, str(error))

    def _not_yet(self, request: web.Request) -> web.Response:
        return self._problem(request, HTTPStatus.SERVICE_UNAVAILABLE, "gangline is still reading the cluster")

    def _problem(self, request: web.Request, status: HTTPStatus, text: str) -> web.Response:
        if request.path[1:] in DATA:
            return web.json_response({"error": text}, status=status)
        return self._page(request, "problem", {"text": text, "status": status}, status)

    def _page(self, request: web.Request, template: str, context: Context, status: int = 200) -> web.Response:
        board, viewer = self.board, request.get("viewer")
        common: Context = {
            "view": request.path[1:],
            "viewer": viewer,
            "is_local": self._is_local,
            "has_session": request.get("has_session", False) and not self._is_local,
            "source": self._source,
            "now": board.now(),
            "as_of": board.listing.now if board.listing else None,
            "scheduler_runs": board.scheduler_runs,
            "is_in_sync": board.is_in_sync(),
        }
        text = render(template, common | context).encode(errors="backslashreplace")
        return _compressed(web.Response(body=text, status=status, content_type="text/html", charset="utf-8"))


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
    response.headers["Cache-Control"] = "no-cache" if request.path.startswith("/static/") else "no-store"


async def _download(request: web.Request, name: str, parts: AsyncIterator[str]) -> web.StreamResponse:
    first = await anext(parts)  # a refusal must come before the headers
    headers = {"Content-Type": "text/csv; charset=utf-8", "Content-Disposition": f'attachment; filename="{name}"'}
    response, request["is_streaming"] = web.StreamResponse(headers=headers), True
    await response.prepare(request)
    await response.write((_BYTE_ORDER_MARK + first).encode())
    async for text in parts:
        await response.write(text.encode())
    return response


def _compressed(response: web.Response) -> web.Response:
    if (response.content_length or 0) >= _COMPRESSED_FROM:
        response.enable_compression()
    return response


def _cookie_name(request: web.Request) -> str:
    """Browsers share a host's cookies among its ports, and several of us may listen on one machine."""
    port = request.host.rpartition(":")[2]
    return f"gangline-{port}" if port.isascii() and port.isdigit() else "gangline"


def _refuse_other_sites(request: web.Request) -> None:
    site, origin = request.headers.get("Sec-Fetch-Site"), request.headers.get("Origin")
    if site not in ("same-origin", "none") if site else origin and origin.partition("://")[2] != request.host:
        raise InputError("that form was sent from another site")
