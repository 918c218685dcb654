"""`helm uninstall` after the scheduler has been killed, with the test in the place of the hook's kubelet."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from gangline.formats.kubernetes import keys
from tests.support.builders import gang, node, pod
from tests.support.chart import Release, account_token, helm, install_chart
from tests.support.live import PODS, Scheduler, eventually, gangline, path_of

ZONE, HOME = "topology.kubernetes.io/zone", "/api/v1/namespaces/brief/pods"


def kubeconfig_of(cluster, account, folder):
    config = json.loads(cluster.plane.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": account_token(cluster, account)}
    (path := folder / account.name).write_text(json.dumps(config))
    return path


@pytest.mark.usefixtures("release")
def test_no_placeholder_and_no_mark_is_left(cluster, tmp_path):
    def labelled(label):
        return cluster.get(f"{HOME}?labelSelector={label}")["items"]

    def marks():
        return cluster.get(path_of(held))["metadata"].get("annotations", {})

    release = install_chart(cluster, "brief", "brief", schedulerNames=["brief"], pool="pool=brief")
    held = node("held", gpu=8, pool="brief", **{ZONE: "a"})
    in_one_zone = {"gpu": 8, "notes": {"topology-required": ZONE}, "schedulerName": "brief"}
    leaving = pod("leaving", gpu=8, on="held", labels={"job": "leaving"})
    cluster.create(
        held, leaving, gang("fits", 1, priority=9, gpu=8, schedulerName="brief"), gang("asks", 2, **in_one_zone)
    )
    cluster.delete(path_of(leaving), gracePeriodSeconds=300)
    (settings := tmp_path / "settings").write_text("clusterGrows: true")
    flags = [f"--lease={release.lease}", f"--config={settings}", "--scheduler-name=brief"]
    scheduler = Scheduler(kubeconfig_of(cluster, release, tmp_path), tmp_path / "log", *flags)
    try:
        eventually(lambda: len(labelled(keys.PLACEHOLDER)) == 2 and keys.HELD_BY in marks())
    finally:
        scheduler.kill()

    with ThreadPoolExecutor() as threads:
        uninstall = threads.submit(helm, "uninstall", "brief", "--namespace=brief", kubeconfig=cluster.plane.kubeconfig)
        (hook,) = eventually(lambda: labelled("job-name"))
        eventually(lambda: not labelled(keys.PLACEHOLDER))  # they go with the Deployment, even if the hook fails
        account = kubeconfig_of(cluster, Release(hook["spec"]["serviceAccountName"], "brief"), tmp_path)
        eventually(lambda: gangline(*hook["spec"]["containers"][0]["args"], f"--kubeconfig={account}").returncode == 0)
        cluster.patch(f"{HOME}/{hook['metadata']['name']}/status", {"status": {"phase": "Succeeded"}})
        uninstall.result()
    assert marks() == {}
    assert "brief" not in cluster.kubectl("get", "clusterroles,clusterrolebindings", "-o=name")
    cluster.delete(path_of(held))
    cluster.delete(f"{PODS}?labelSelector=job+in+(fits,asks,leaving)", gracePeriodSeconds=0)
