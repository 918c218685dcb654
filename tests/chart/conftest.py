"""A control plane of these tests' own, so that the chart's policies touch no other test."""

import pytest

from gangline.sandbox.control_plane import control_plane
from tests.support.builders import pod
from tests.support.chart import creation_refusal, install_chart
from tests.support.live import driving, eventually


@pytest.fixture(scope="session")
def cluster():
    with control_plane() as plane, driving(plane) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def release(cluster):
    """The default release, which also requires its scheduler for GPUs outside the namespace `default`."""
    required = {"enabled": True, "exemptNamespaces": ["default"], "otherSchedulerNames": ["friend"]}
    release = install_chart(cluster, admission={"requireScheduler": required})
    cluster.create({"kind": "Namespace", "metadata": {"name": "tenant"}})
    eventually(lambda: "protect-pods" in creation_refusal(cluster, pod("p", priorityClassName="system-node-critical")))
    eventually(lambda: "require-scheduler" in creation_refusal(cluster, pod("p", gpu=1, ns="tenant", on="n0")))
    return release
