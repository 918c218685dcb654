"""Real control planes that start from a saved cluster, so that every runner meets the very same one."""

import asyncio
import json
import re
import shutil
import tempfile
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import AbstractAsyncContextManager, ExitStack, aclosing, contextmanager
from itertools import groupby
from pathlib import Path

from benchmarks.clusters import Manifest
from gangline.live import loop
from gangline.live.api import Api, connect
from gangline.live.credentials import CredentialSource
from gangline.sandbox.cluster import install_our_kinds
from gangline.sandbox.control_plane import ControlPlane, control_plane
from gangline.sandbox.nodes import post_all

PODS = "/api/v1/namespaces/default/pods"
TIME_LIMIT = 1200
CLAIMS = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims"
_PATHS = {
    "Node": "/api/v1/nodes",
    "Queue": "/apis/gangline.dev/v1alpha1/queues",
    "DeviceClass": "/apis/resource.k8s.io/v1/deviceclasses",
    "ResourceSlice": "/apis/resource.k8s.io/v1/resourceslices",
    "Namespace": "/api/v1/namespaces",
    "Pod": PODS,
    "ResourceClaim": CLAIMS,
}
_SETTLE_SECONDS = 2
_VERSION = re.compile(rb'"resourceVersion":"(\d+)"')


def api_of(plane: ControlPlane) -> AbstractAsyncContextManager[Api]:
    return connect(CredentialSource(plane.kubeconfig, None))


async def create(api: Api, manifests: Iterable[Manifest]) -> None:
    for kind, like in groupby(manifests, lambda manifest: manifest["kind"]):
        await post_all(api, ((_path(kind, manifest), manifest) for manifest in like), at_once=32)


def _path(kind: str, manifest: Manifest) -> str:
    return _PATHS[kind].replace("/default/", f"/{manifest['metadata'].get('namespace')}/")


def saved(data: Path, manifests: Iterable[Manifest]) -> Path:
    """Makes `data` an etcd folder that holds these objects, unless it is there already."""

    async def fill(plane: ControlPlane) -> None:
        async with api_of(plane) as api:
            await install_our_kinds(api)
            await create(api, manifests)

    if not data.exists():
        with control_plane(controllers=False) as plane:
            loop.run(fill(plane))
            plane.stop_api_server()
            shutil.copytree(plane.folder / "etcd", data)
    return data


@contextmanager
def restored(data: Path) -> Iterator[ControlPlane]:
    with ExitStack() as cleanup:
        plane = ControlPlane(Path(cleanup.enter_context(tempfile.TemporaryDirectory())), cleanup)
        shutil.copytree(data, plane.folder / "etcd")
        plane.start_etcd()
        plane.start_api_server()
        yield plane


async def settled_version(api: Api) -> str:
    """The version to watch pods from, once a server that has just started has filled its caches."""
    for path in (_PATHS["Node"], _PATHS["ResourceSlice"], CLAIMS, PODS):
        await api.get(path, {"resourceVersion": 0, "labelSelector": "nothing=matches"})
    await asyncio.sleep(_SETTLE_SECONDS)
    return str(json.loads(await api.get(PODS, {"limit": 1}))["metadata"]["resourceVersion"])


async def events(api: Api, path: str, version: str, **selectors: str) -> AsyncIterator[bytes]:
    """Undecoded, since the benchmark shares its cores with what it measures."""
    while True:  # the server ends a watch that falls behind
        query = {"watch": "true", "resourceVersion": version, **selectors}
        async with aclosing(api.stream(path, query, TIME_LIMIT)) as batches:
            async for lines in batches:
                for line in filter(None, lines):
                    if not (match := _VERSION.search(line)):
                        raise RuntimeError(f"the watch of {path} failed: {line.decode()}")
                    version = match[1].decode()
                    yield line
