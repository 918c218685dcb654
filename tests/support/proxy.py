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
    def __init__(self, plane):
        self.requests = []  # (method, path, body)
        # Set to `async def (request, forward)`: it returns a response, its own or that of `await forward()`.
        self.intercept = None
        self._plane = plane
        self._watches = set()

    async def start(self):
        tls = ssl.create_default_context(cafile=self._plane.certificate)
        connector, timeout = aiohttp.TCPConnector(ssl=tls, limit=0), aiohttp.ClientTimeout()
        self._session = aiohttp.ClientSession(connector=connector, timeout=timeout)
        self._runner = web.ServerRunner(web.Server(self._handle, access_log=None), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        config = json.loads(self._plane.kubeconfig.read_text())
        config["clusters"][0]["cluster"] = {"server": f"http://127.0.0.1:{self._runner.addresses[0][1]}"}
        self.kubeconfig = self._plane.folder / "kubeconfig-through-proxy"
        self.kubeconfig.write_text(json.dumps(config))

    async def stop(self):
        await self.drop_watches()
        await self._runner.cleanup()
        await self._session.close()

    async def drop_watches(self):
        for watch in list(self._watches):
            watch.close()
        await asyncio.sleep(0)

    def writes(self, suffix=""):
        return [(path, body) for method, path, body in self.requests if method != "GET" and path.endswith(suffix)]

    async def _handle(self, request):
        body = await request.read()
        self.requests.append((request.method, request.path, json.loads(body) if body else None))

        async def forward():
            url = f"https://127.0.0.1:{self._plane.port}{request.path_qs}"
            headers = {key: request.headers[key] for key in ("Authorization", "Content-Type")}
            async with self._session.request(request.method, url, data=body, headers=headers) as upstream:
                if "watch" in request.query and upstream.ok:
                    return await self._stream(request, upstream)
                return web.Response(body=await upstream.read(), status=upstream.status)

        return await (self.intercept(request, forward) if self.intercept else forward())

    async def _stream(self, request, upstream):
        response = web.StreamResponse()
        self._watches.add(upstream)
        with suppress(aiohttp.ClientError, ConnectionError):
            await response.prepare(request)
            async for chunk in upstream.content.iter_any():
                await response.write(chunk)
        self._watches.discard(upstream)
        return response
