"""Our hard constraints against the real kube-scheduler's, on random clusters.

kube-scheduler passes the nodes that its filters accept to an extender. Ours notes them and accepts none.
ORACLE_SEEDS=100-160 compares on other clusters than the usual four. Odd seeds have volumes, and even ones make a
second cluster, with resource claims.
"""

import json
import os
from random import Random

import pytest
from aiohttp import web

from gangline.sandbox.control_plane import DEVICE_FEATURES, control_plane
from tests.support.builders import namespace, pod
from tests.support.cli import gangline
from tests.support.live import driving, eventually, path_of
from tests.support.random_clusters import RandomCluster
from tests.support.random_devices import RandomDevices
from tests.support.storage import with_random_storage

SEEDS = range(*map(int, os.environ.get("ORACLE_SEEDS", "0-4").split("-")))


class Oracle:
    def __init__(self, cluster):
        self.cluster, self._seen = cluster, {}
        self._runner = cluster.call(self._serve())
        extender = {"urlPrefix": f"http://127.0.0.1:{self._runner.addresses[0][1]}", "filterVerb": "filter"}
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(cluster.plane.kubeconfig), "qps": 1000, "burst": 1000},
            "leaderElection": {"leaderElect": False},
            "profiles": [{"schedulerName": "gangline"}],
            "extenders": [extender | {"nodeCacheCapable": True}],
        }
        self._config = cluster.plane.folder / "kube-scheduler.json"
        self._config.write_text(json.dumps(config))

    def feasible_nodes(self):
        self._seen.clear()
        flags = [f"--config={self._config}", "--secure-port=0", f"--feature-gates={DEVICE_FEATURES}"]
        scheduler = self.cluster.plane.launch("kube-scheduler", flags)
        waiting = eventually(self._all_refused, seconds=90)
        scheduler.stop()
        return {key: self._seen.get(key, []) for key in waiting}

    def close(self):
        self.cluster.call(self._runner.cleanup())

    def _all_refused(self):
        waiting = [pod for pod in self.cluster.get("/api/v1/pods")["items"] if "nodeName" not in pod["spec"]]
        return all(pod["status"].get("conditions") for pod in waiting) and [_key(pod) for pod in waiting]

    async def _serve(self):
        async def note(request):
            asked = await request.json()
            self._seen[_key(asked["Pod"])] = sorted(asked["NodeNames"])
            return web.json_response({"NodeNames": []})

        runner = web.ServerRunner(web.Server(note, access_log=None), shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        return runner


def _key(pod):
    return "{namespace}/{name}".format(**pod["metadata"])


@pytest.fixture(scope="module")
def oracle():
    with control_plane(controllers=False) as plane, driving(plane) as cluster:
        cluster.create(namespace("vision"))
        oracle = Oracle(cluster)
        yield oracle
        oracle.close()


def submit(cluster, manifests):
    for manifest in manifests:
        metadata = manifest["metadata"]
        if manifest["kind"] == "Namespace":
            cluster.patch(f"/api/v1/namespaces/{metadata['name']}", {"metadata": {"labels": metadata["labels"]}})
            continue
        cluster.create(manifest)
        if manifest["kind"] == "PersistentVolume":  # no controller runs here
            cluster.patch(f"{path_of(manifest)}/status", {"status": {"phase": "Available"}})
        if manifest["kind"] == "Pod" and "nodeName" in manifest["spec"]:
            path = path_of(manifest)
            if "deletionTimestamp" in metadata:
                cluster.delete(path)  # with no kubelet, it stays terminating
            cluster.patch(f"{path}/status", {"status": manifest["status"]})


@pytest.mark.parametrize("seed", SEEDS)
def test_feasible_nodes_are_kube_schedulers(oracle, seed):
    rng = Random(seed)
    random = RandomCluster(rng, spice=0.3 if seed % 2 else rng.choice([1, 1.5, 2]))
    manifests = random.namespaces() + random.nodes(rng.choice([6, 20]))
    manifests += [random.running(f"run-{index}") for index in range(rng.choice([8, 30]))]
    for index in range(150):
        labels, scope = random.labels() | {"job": "g"}, rng.choice(["default", "vision"])
        manifests.append(pod(f"wait-{index}", ns=scope, labels=labels, **random.spec("g")))
    manifests = with_random_storage(rng, manifests) if seed % 2 else manifests
    oracle.cluster.clear()
    submit(oracle.cluster, manifests)

    theirs = oracle.feasible_nodes()
    assert any(theirs.values())
    # Both from what the server stored, and from the manifests as they were before its defaults.
    from_server = gangline("explain", "-o", "json", "--kubeconfig", oracle.cluster.plane.kubeconfig)
    from_manifests = gangline("explain", "-o", "json", "-f", "-", stdin=json.dumps(manifests))
    for done in (from_server, from_manifests):
        assert {row["pod"]: row["feasibleNodes"] for row in json.loads(done.stdout)["pods"]} == theirs


def submit_with_claims(cluster, manifests):
    """Claims get their status last, since it names pods by the UIDs that the server gives them."""
    submit(cluster, manifests)
    uids = {name: each["metadata"]["uid"] for name, each in cluster.pods().items()}
    for claim in (each for each in manifests if each["kind"] == "ResourceClaim" and "status" in each):
        consumers = [each | {"uid": uids[each["name"]]} for each in claim["status"]["reservedFor"]]
        cluster.patch(f"{path_of(claim)}/status", {"status": claim["status"] | {"reservedFor": consumers}})


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_feasible_nodes_for_resource_claims_are_kube_schedulers(oracle, seed):
    oracle.cluster.clear()
    submit_with_claims(oracle.cluster, RandomDevices(seed, nodes=8, running=14, gangs=80, portable=True).manifests)
    # First, since kube-scheduler releases the claims of pods that fit nowhere.
    ours = json.loads(gangline("explain", "-o", "json", "--kubeconfig", oracle.cluster.plane.kubeconfig).stdout)
    theirs = oracle.feasible_nodes()
    assert any(theirs.values())
    assert {row["pod"]: row["feasibleNodes"] for row in ours["pods"]} == theirs
