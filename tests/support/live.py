"""A control plane as the tests drive it: plain calls, with the asynchronous parts on a thread of their own."""

import asyncio
import copy
import json
import math
import os
import re
import signal
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from contextlib import AsyncExitStack, contextmanager, suppress

from gangline.formats.kubernetes.kinds import DEVICE_KINDS, OUR_KINDS, STORAGE_KINDS
from gangline.live.api import connect
from gangline.live.credentials import CredentialSource
from gangline.live.errors import ApiError
from gangline.sandbox.binaries import find_binary
from tests.support.builders import container, flatten, kind_of

GANGLINE = [sys.executable, "-m", "gangline"]
PRIORITY_CLASSES = "/apis/scheduling.k8s.io/v1/priorityclasses"
QUEUES = "/apis/gangline.dev/v1alpha1/queues"
LEASES = "/apis/coordination.k8s.io/v1/namespaces/{}/leases"
PUBLISHED = "/api/v1/namespaces/kube-public/configmaps"
PODS = "/api/v1/namespaces/default/pods"


def isolated_environment(**more):
    """No command of a test may find a cluster of the machine's."""
    kept = {key: value for key, value in os.environ.items() if not key.startswith(("KUBERNETES_", "GANGLINE_"))}
    return kept | {"KUBECONFIG": os.devnull} | more


def gangline(*arguments, stdin=None, **environment):
    command = [*GANGLINE, *map(str, arguments)]
    return subprocess.run(
        command, input=stdin, capture_output=True, text=True, timeout=120, env=isolated_environment(**environment)
    )


def path_of(manifest):
    metadata = manifest["metadata"]
    return kind_of(manifest).path_of(f"{metadata.get('namespace')}/{metadata['name']}")


def behaving(**behaviour):
    """Metadata that tells the sandbox's kubelet how a pod behaves, as in `behaving(stop_exit_code=0)`."""
    return {"annotations": {f"sandbox.gangline.dev/{k.replace('_', '-')}": str(v) for k, v in behaviour.items()}}


def eventually(probe, seconds=60):
    """Polls until the probe returns something true, and returns that. The limit only ends a test that has failed."""
    deadline = time.monotonic() + seconds
    while not (result := probe()):
        assert time.monotonic() < deadline, f"still not so after {seconds} s (line {probe.__code__.co_firstlineno})"
        time.sleep(0.05)
    return result


class Cluster:
    def __init__(self, plane):
        self.plane = plane
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._stack = AsyncExitStack()
        self._background = []
        self.api = self.enter(connect(CredentialSource(plane.kubeconfig, None)))

    def call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(120)

    def enter(self, context):
        return self.call(self._stack.enter_async_context(context))

    def spawn(self, coroutine):
        self._background.append(asyncio.run_coroutine_threadsafe(coroutine, self._loop))

    def close(self):
        for future in self._background:
            assert future.cancel(), future.result()
        self.call(self._stack.aclose())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()

    def get(self, path):
        return json.loads(self.call(self.api.get(path)))

    def patch(self, path, body, manager="test"):
        self.call(self.api.patch(path, body, manager))

    def delete(self, path, **options):
        self.call(self.api.delete(path, options))

    def create(self, *manifests):
        """Takes the builders' manifests, less what only the server may set."""
        for manifest in copy.deepcopy(flatten(*manifests)):
            metadata = manifest["metadata"]
            for field in ("uid", "creationTimestamp", "deletionTimestamp", "managedFields"):
                metadata.pop(field, None)
            if priority := manifest.get("spec", {}).pop("priority", None):
                manifest["spec"]["priorityClassName"] = self.priority_class(priority)
            self.call(self.api.post(path_of(manifest).rpartition("/")[0], manifest))

    def priority_class(self, value):
        """Returns once admission, which reads from a cache, knows it."""
        name = f"p{value}"
        probe = {"metadata": {"name": "probe"}, "spec": {"priorityClassName": name, "containers": [container()]}}
        with suppress(ApiError):  # it exists already
            self.call(self.api.post(PRIORITY_CLASSES, {"metadata": {"name": name}, "value": value}))

        def is_known():
            with suppress(ApiError):
                return self.call(self.api.post(f"{PODS}?dryRun=All", probe))

        eventually(is_known)
        return name

    def kubectl(self, *arguments, stdin=None):
        command = [find_binary("kubectl"), f"--kubeconfig={self.plane.kubeconfig}", *map(str, arguments)]
        command += [f"--cache-dir={self.plane.folder / 'kubectl'}"]
        return subprocess.run(command, input=stdin, check=True, stdout=subprocess.PIPE, text=True, timeout=60).stdout

    def pods(self):
        return {pod["metadata"]["name"]: pod for pod in self.get(PODS)["items"]}

    def bound(self):
        return {name: pod["spec"]["nodeName"] for name, pod in self.pods().items() if "nodeName" in pod["spec"]}

    def running(self):
        return {name for name, pod in self.pods().items() if pod["status"]["phase"] == "Running"}

    def condition(self, name):
        conditions = self.get(f"{PODS}/{name}")["status"].get("conditions", [])
        return next((condition for condition in conditions if condition["type"] == "PodScheduled"), {})

    def nomination(self, name):
        return self.get(f"{PODS}/{name}")["status"].get("nominatedNodeName")

    def events(self, name):
        return self.events_of(self.get(f"{PODS}/{name}")["metadata"]["uid"])

    def events_of(self, uid):
        events = self.get("/apis/events.k8s.io/v1/namespaces/default/events")["items"]
        return [event for event in events if event["regarding"].get("uid") == uid]

    def end_leases(self):
        """So that a test need not wait for a killed leader's to run out."""
        for namespace in ("gangline", "kube-system"):
            self.call(
                self.api.delete(f"{LEASES.format(namespace)}?labelSelector=!apiserver.kubernetes.io/identity", {})
            )

    def clear(self):
        self.end_leases()
        for published in self.get(PUBLISHED)["items"]:  # a scheduler that was killed would count as running
            if "lease" in published.get("data", {}):
                self.patch(f"{PUBLISHED}/{published['metadata']['name']}", {"data": None})
        self.delete("/apis/batch/v1/namespaces/default/jobs", propagationPolicy="Background")
        for plural in ("deployments", "replicasets"):
            self.delete(f"/apis/apps/v1/namespaces/default/{plural}", propagationPolicy="Background")
        for namespace in {pod["metadata"]["namespace"] for pod in self.get("/api/v1/pods")["items"]}:
            self.delete(f"/api/v1/namespaces/{namespace}/pods", gracePeriodSeconds=0)
        self.delete("/api/v1/nodes")
        for kind in OUR_KINDS:
            with suppress(ApiError):  # the kind may not be installed
                self.delete(kind.path)
        eventually(lambda: not self.get("/api/v1/pods")["items"])
        for kind in (*STORAGE_KINDS[::-1], *DEVICE_KINDS[:4], DEVICE_KINDS[-1]):
            for item in self.get(kind.path)["items"]:
                with suppress(ApiError):  # a controller was quicker
                    self.delete(path := path_of(item | {"kind": kind.name, "apiVersion": kind.api_version}))
                    self.patch(path, {"metadata": {"finalizers": None}})


class Scheduler:
    """`gangline run` as a process."""

    def __init__(self, kubeconfig, log, *flags, program=GANGLINE):
        self._log = log
        with log.open("w") as output:
            command = [*program, "run", f"--kubeconfig={kubeconfig}", *flags]
            self.process = subprocess.Popen(command, stderr=output, env=isolated_environment())

    @property
    def log(self):
        return self._log.read_text()

    def logs(self, text):
        """Waits for this in the log. A line follows the server's answer, which can come after what the write caused."""
        eventually(lambda: text in self.log)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def page(self, name):
        """Needs --listen."""
        address = eventually(lambda: re.search(r"address=(\S+)", self.log))[1]
        try:
            return (
                urllib.request.build_opener(urllib.request.ProxyHandler({}))
                .open(f"http://{address}/{name}")
                .read()
                .decode()
            )
        except urllib.error.HTTPError as error:
            return f"{error.code} {error.read().decode()}"

    def metric(self, series):
        """NaN if there is no such series yet, so that every comparison is false and none raises."""
        found = re.search(rf"^gangline_{re.escape(series)} (\S+)$", self.page("metrics"), re.MULTILINE)
        return float(found[1]) if found else math.nan

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(40)


@contextmanager
def driving(plane):
    cluster = Cluster(plane)
    try:
        yield cluster
    finally:
        cluster.close()
