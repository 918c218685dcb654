"""The real scheduler against an API server in memory, on a virtual clock.

Time jumps whenever everything sleeps, so a test can wait for minutes and assert exactly when each write was made.
"""

import asyncio
import copy
import functools
import json
from contextlib import asynccontextmanager
from itertools import pairwise
from typing import NamedTuple
from unittest.mock import patch

import looptime

from gangline.live import clock
from gangline.live.errors import ApiError
from gangline.live.scheduler import Scheduler
from gangline.model.settings import Settings
from tests.support.builders import NOW, flatten, kind_of
from tests.support.live import PODS, path_of


def on_virtual_time(test):
    """Runs an async test. The clock starts at the builders' NOW, passes take no time, and jitter shortens no delay."""

    @functools.wraps(test)
    def run(*arguments, **fixtures):
        with (
            asyncio.Runner(loop_factory=lambda: looptime.new_event_loop(noop_cycles=1)) as runner,
            patch.object(clock, "now", lambda: NOW + clock.monotonic()),
            patch.object(clock, "cpu", clock.monotonic),
            patch("random.uniform", max),
        ):
            runner.run(test(*arguments, **fixtures))

    return run


def gaps(times):
    """The seconds between each time and the next."""
    return [round(later - earlier, 3) for earlier, later in pairwise(times)]


class Request(NamedTuple):
    time: float
    action: str  # such as "bind", "try bind", "nominate", "disrupt", "try delete" or "delete"
    name: str


class Server:
    """The objects, and the watches on them. No kubelet runs: a deleted pod is gone at once."""

    def __init__(self, *manifests):
        self.objects, self._watches, self._history = {}, [], []
        self.lease = None
        self.put(*manifests)

    def put(self, *manifests):
        for manifest in copy.deepcopy(flatten(*manifests)):
            self.objects[path_of(manifest)] = manifest
            self._announce("MODIFIED", manifest)

    def remove(self, path):
        self._announce("DELETED", self.objects.pop(path))

    def write_lease(self, lease):
        version = lease["metadata"].get("resourceVersion", 0)
        if version != (self.lease["metadata"]["resourceVersion"] if self.lease else 0):
            raise ApiError(409, "the lease has changed")
        self.lease = lease | {"metadata": lease["metadata"] | {"resourceVersion": version + 1}}
        return json.dumps(self.lease).encode()

    def pods(self):
        return {item["metadata"]["name"]: item for item in self.objects.values() if item["kind"] == "Pod"}

    def bound(self):
        return {name: pod["spec"]["nodeName"] for name, pod in self.pods().items() if "nodeName" in pod["spec"]}

    def list(self, path):
        items = [item for item in self.objects.values() if kind_of(item).path == path]
        return {"metadata": {"resourceVersion": str(len(self._history))}, "items": items}

    async def watch(self, path, version):
        seen, changed = int(version), asyncio.Event()
        self._watches.append(changed)
        while True:
            changed.clear()
            missed, seen = self._history[seen:], len(self._history)
            yield [line for kind_path, line in missed if kind_path == path]
            await changed.wait()

    def _announce(self, change, manifest):
        manifest["metadata"]["resourceVersion"] = str(len(self._history) + 1)
        self._history.append((kind_of(manifest).path, json.dumps({"type": change, "object": manifest}).encode()))
        for changed in self._watches:
            changed.set()


class FakeApi:
    """One client's stand-in for `Api`. It records the requests that concern single objects, and injects faults."""

    server = "memory"

    def __init__(self, *manifests, cluster=None):
        self.cluster = cluster or Server(*manifests)
        self.requests = []
        self.may_write = lambda: True
        self._faults = {}

    def fail(self, action, name, status, times=None):
        """Answers such requests with this status, so many times or until `heal`."""
        self._faults[action, name] = [status] * (times or 10_000)

    def hang(self, action, name):
        """Holds such requests until the returned event is set."""
        self._faults[action, name] = asyncio.Event()
        return self._faults[action, name]

    def heal(self):
        self._faults.clear()

    def times(self, action, name=None):
        return [each.time for each in self.requests if each.action == action and name in (None, each.name)]

    def names(self, action):
        return [each.name for each in self.requests if each.action == action]

    async def get(self, path, query=None):
        if path == "/apis":
            return b"{}"  # no optional kind is installed
        if query:
            return json.dumps(self.cluster.list(path)).encode()
        await self._receive("read", path)
        return json.dumps(self._stored(path)).encode()

    def stream(self, path, query, seconds):
        return self.cluster.watch(path, query["resourceVersion"])

    async def post(self, path, body, dry_run=False):
        if path.endswith("/leases"):
            return await self.put(f"{path}/{body['metadata']['name']}", body)
        if path.endswith("/usagesummaries"):
            return b"{}"
        if path.endswith("/events"):
            return await self._receive("event", body["regarding"]["name"])
        path = path.removesuffix("/binding")
        await self._receive("try bind" if dry_run else "bind", path)
        pod = self._stored(path)
        if "nodeName" in pod["spec"]:
            raise ApiError(409, "it is bound already")
        if not dry_run:
            pod["spec"]["nodeName"] = body["target"]["name"]
            self.cluster.put(pod)
        return b"{}"

    async def put(self, path, body):
        await self._receive("update", path)
        if "/leases/" in path:
            return self.cluster.write_lease(body)
        self.cluster.put(body)
        return b"{}"

    async def patch(self, path, body, dry_run=False):
        if path.startswith("/api/v1/namespaces/kube-public/configmaps/"):  # the published settings
            return b"{}"
        path, changes = path.removesuffix("/status"), body["status"]
        await self._receive(_action_of(changes), path)
        pod = self._stored(path)
        conditions = {
            each["type"]: each for each in pod["status"].get("conditions", []) + changes.get("conditions", [])
        }
        status = pod["status"] | changes | {"conditions": list(conditions.values())}
        pod["status"] = {key: value for key, value in status.items() if value is not None}
        if changes.get("nominatedNodeName"):
            owned = {"f:status": {"f:nominatedNodeName": {}}}
            pod["metadata"]["managedFields"] = [{"manager": "gangline", "fieldsV1": owned}]
        self.cluster.put(pod)
        return b"{}"

    async def delete(self, path, body):
        await self._receive("try delete" if "dryRun" in body else "delete", path)
        self._stored(path)
        if "dryRun" not in body:
            self.cluster.remove(path)
        return b"{}"

    def remove_pod(self, name):
        self.cluster.remove(f"{PODS}/{name}")

    def _stored(self, path):
        stored = self.cluster.lease if "/leases/" in path else self.cluster.objects.get(path)
        if stored is None:
            raise ApiError(404, "not found")
        return copy.deepcopy(stored)

    async def _receive(self, action, path):
        if action != "read" and not self.may_write():
            raise ApiError(0, "not sent: the lease has run out")
        name = path.rpartition("/")[2]
        self.requests.append(Request(clock.monotonic(), action, name))
        fault = self._faults.get((action, name))
        await (fault.wait() if isinstance(fault, asyncio.Event) else asyncio.sleep(0))
        if isinstance(fault, list) and fault:
            raise ApiError(fault.pop(), "injected")


def _action_of(status):
    if "nominatedNodeName" in status:
        return "nominate"
    (condition,) = status["conditions"]
    if condition["type"] == "DisruptionTarget":
        return "disrupt" if condition["status"] == "True" else "withdraw"
    return "explain"


@asynccontextmanager
async def scheduling(api, lease=None, **settings):
    """Runs the scheduler during the block, and then stops it as SIGTERM does."""
    scheduler = Scheduler(api, Settings(**settings), lease=lease)
    task = asyncio.create_task(scheduler.run())
    try:
        yield scheduler
    finally:
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled(), task.exception()


async def schedule_for(seconds, api, **settings):
    async with scheduling(api, **settings):
        await asyncio.sleep(seconds)
