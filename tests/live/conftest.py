"""One real control plane for these tests, emptied after each. A binary that cannot be had fails them."""

import pytest

from gangline.sandbox.cluster import install_queue_kind
from gangline.sandbox.control_plane import control_plane
from gangline.sandbox.kubelet import Kubelet
from tests.support.live import Scheduler, driving, eventually
from tests.support.proxy import Proxy


@pytest.fixture(scope="session")
def shared_cluster():
    with control_plane() as plane, driving(plane) as cluster:
        cluster.call(install_queue_kind(cluster.api))
        cluster.spawn(Kubelet(cluster.api).run())
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    yield shared_cluster
    shared_cluster.clear()


@pytest.fixture
def proxy(cluster):
    proxy = Proxy(cluster.plane)
    cluster.call(proxy.start())
    yield proxy
    cluster.call(proxy.stop())


@pytest.fixture
def run(cluster, proxy, tmp_path):
    """Starts `gangline run` behind the proxy. It must stop cleanly, and must never have over-committed a node."""
    schedulers = []

    def start(*flags, kubeconfig=proxy.kubeconfig):
        schedulers.append(Scheduler(kubeconfig, tmp_path / f"log-{len(schedulers)}", *flags))
        return schedulers[-1]

    yield start
    statuses = [scheduler.stop() for scheduler in schedulers if scheduler.process.returncode is None]
    logs = "".join(scheduler.log for scheduler in schedulers)
    print(logs)
    assert not any(statuses)
    assert "Traceback" not in logs
    eventually(lambda: not starting(cluster))
    assert [name for name, pod in cluster.pods().items() if pod["status"].get("reason")] == []


def starting(cluster):
    """Pods on which the kubelet stand-in has yet to give its verdict."""
    nodes = {node["metadata"]["name"] for node in cluster.get("/api/v1/nodes")["items"]}
    return [
        p for p in cluster.pods().values() if p["spec"].get("nodeName") in nodes and p["status"]["phase"] == "Pending"
    ]
