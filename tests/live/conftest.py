"""One real control plane for these tests, emptied after each. A binary that cannot be had fails them.

The chart is installed in it, and gangline runs under the chart's service account.
"""

from contextlib import ExitStack

import pytest

from gangline.formats.kubernetes.kinds import DEVICE_KINDS, OUR_KINDS
from gangline.sandbox.control_plane import control_plane
from gangline.sandbox.kubelet import Kubelet
from tests.support.builders import kind_of
from tests.support.chart import account_token, install_chart
from tests.support.definitions import CRDS, define
from tests.support.live import Scheduler, driving, eventually
from tests.support.proxy import Proxy


@pytest.fixture(scope="session")
def shared_cluster():
    with control_plane() as plane, driving(plane) as cluster:
        cluster.release = install_chart(cluster)
        cluster.account_token = account_token(cluster, cluster.release)
        cluster.spawn(Kubelet(cluster.api).run())
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    yield shared_cluster
    shared_cluster.clear()


@pytest.fixture
def submit(cluster):
    """Creates objects, with their kinds' definitions. Pods lose their owners, whose UIDs the server chooses."""
    installed = []

    def create(*manifests):
        for manifest in manifests:
            manifest["metadata"].pop("ownerReferences", None)
            if (kind := kind_of(manifest)).is_optional and kind not in (*installed, *DEVICE_KINDS):
                installed.append(kind)
                define(cluster, kind)
            cluster.create(manifest)

    yield create
    for kind in installed:
        cluster.delete(f"{CRDS}/{kind.plural}.{kind.group}")
    eventually(lambda: len(cluster.get(CRDS)["items"]) == len(OUR_KINDS))


@pytest.fixture
def new_proxy(cluster):
    def start():
        proxy = Proxy(cluster.plane, cluster.account_token)
        cluster.call(proxy.start())
        cleanup.callback(lambda: cluster.call(proxy.stop()))
        return proxy

    with ExitStack() as cleanup:
        yield start


@pytest.fixture
def proxy(new_proxy):
    return new_proxy()


@pytest.fixture
def run(cluster, proxy, tmp_path):
    """Starts `gangline run` behind the proxy. It must stop cleanly, and must never have over-committed a node."""
    schedulers = []

    def start(*flags, kubeconfig=proxy.kubeconfig, **options):
        if schedulers and all(scheduler.process.returncode is not None for scheduler in schedulers):
            cluster.end_leases()
        lease = (
            ["--lease", cluster.release.lease] if kubeconfig == proxy.kubeconfig and "--no-lease" not in flags else []
        )
        schedulers.append(Scheduler(kubeconfig, tmp_path / f"log-{len(schedulers)}", *lease, *flags, **options))
        return schedulers[-1]

    yield start
    statuses = [scheduler.stop() for scheduler in schedulers if scheduler.process.returncode is None]
    logs = "".join(scheduler.log for scheduler in schedulers)
    print(logs)
    assert not any(statuses)
    for alarm in ("Traceback", "never retrieved", "repaired the ledger", "should not have been parked", "cannot patch"):
        assert alarm not in logs
    eventually(lambda: not starting(cluster))
    assert [name for name, pod in cluster.pods().items() if pod["status"].get("reason")] == []


def starting(cluster):
    """Pods on which the kubelet stand-in has yet to give its verdict."""
    nodes = {node["metadata"]["name"] for node in cluster.get("/api/v1/nodes")["items"]}
    return [
        p for p in cluster.pods().values() if p["spec"].get("nodeName") in nodes and p["status"]["phase"] == "Pending"
    ]
