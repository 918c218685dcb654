"""A loopback proxy in front of the test's API server, which records requests and injects faults."""

import asyncio
import json
import ssl
from contextlib import suppress

import aiohttp
from aiohttp import web


def refusal(code, message, **headers):
    return web.json_response({"kind": "Status", "code": code, "message": message}, status=code, headers=headers)


class Proxy:
    def __init__(self, plane, token=None):
        self.requests = []  # (method, path, body); a dry run's path ends in ?dryRun
        # Set to `async def (request, forward)`: it returns a response, its own or that of `await forward()`.
        self.intercept = None
        self._plane, self._token = plane, token or plane.token
        self._watches = set()
        self._lagging = None

    async def start(self):
        tls = ssl.create_default_context(cafile=self._plane.certificate)
        connector, timeout = aiohttp.TCPConnector(ssl=tls, limit=0), aiohttp.ClientTimeout()
        self._session = aiohttp.ClientSession(connector=connector, timeout=timeout)
        self._runner = web.ServerRunner(web.Server(self._handle, access_log=None), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        config = json.loads(self._plane.kubeconfig.read_text())
        config["clusters"][0]["cluster"] = {"server": f"http://127.0.0.1:{self._runner.addresses[0][1]}"}
        config["users"][0]["user"] = {"token": self._token}
        self.kubeconfig = self._plane.folder / f"kubeconfig-through-{self._runner.addresses[0][1]}"
        self.kubeconfig.write_text(json.dumps(config))

    async def stop(self):
        await self.drop_watches()
        await self._runner.cleanup()
        await self._session.close()

    async def drop_watches(self):
        for watch in list(self._watches):
            watch.close()
        await asyncio.sleep(0)

    def lag(self, path):
        """Holds back the events of this kind's watch, until it is called with None."""
        self._lagging = path

    def writes(self, suffix=""):
        """Leaves out the scheduler's own records, which it writes in its own time."""
        own = "/leases", "/kube-public/configmaps", "/usagesummaries"
        written = [(path, body) for method, path, body in self.requests if method != "GET"]
        return [(path, body) for path, body in written if path.endswith(suffix) and not any(x in path for x in own)]

    async def _handle(self, request):
        body = await request.read()
        self.requests.append(
            (request.method, request.path + "?dryRun" * ("dryRun" in request.query), json.loads(body) if body else None)
        )

        async def forward():
            try:
                return await ask()
            except aiohttp.ClientError:
                return refusal(502, "the API server is down")

        async def ask():
            url = f"https://127.0.0.1:{self._plane.port}{request.path_qs}"
            headers = {key: request.headers[key] for key in ("Authorization", "Content-Type")}
            async with self._session.request(request.method, url, data=body, headers=headers) as upstream:
                if "watch" in request.query and upstream.ok:
                    return await self._stream(request, upstream)
                # A kind whose definition is new is refused with this header, until the server's cache of it is ready.
                passed_on = {key: upstream.headers[key] for key in ["Retry-After"] if key in upstream.headers}
                return web.Response(body=await upstream.read(), status=upstream.status, headers=passed_on)

        return await (self.intercept(request, forward) if self.intercept else forward())

    async def _stream(self, request, upstream):
        response = web.StreamResponse()
        self._watches.add(upstream)
        with suppress(aiohttp.ClientError, ConnectionError):
            await response.prepare(request)
            async for chunk in upstream.content.iter_any():
                while self._lagging == request.path:
                    await asyncio.sleep(0.02)
                await response.write(chunk)
        self._watches.discard(upstream)
        return response


def on_binds(proxy, handler, name=""):
    async def intercept(request, forward):
        is_hit = request.path.endswith(f"{name}/binding") and "dryRun" not in request.query
        return await (handler(request, forward) if is_hit else forward())

    proxy.intercept = intercept


def hold_binds(proxy, name=""):
    """Binds hang until the returned coroutine function is called."""
    gate = asyncio.Event()

    async def wait(_, forward):
        await gate.wait()
        return await forward()

    async def release():
        gate.set()

    on_binds(proxy, wait, name)
    return release
