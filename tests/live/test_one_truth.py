"""The other commands go by what the running scheduler has published, and a tenant's by what it wrote on the pods."""

import asyncio
import json
from unittest.mock import AsyncMock

import pytest

from gangline.live.publication import Published, running_for
from gangline.model.selectors import Operator, Requirement
from gangline.model.settings import Settings
from gangline.serve.settings_in_force import SettingsInForce
from tests.support.builders import gang, namespace, node, pod, queue
from tests.support.live import PODS, eventually, gangline

RBAC = "/apis/rbac.authorization.k8s.io/v1/namespaces/default"


def ask(kubeconfig, *arguments):
    done = gangline(*arguments, f"--kubeconfig={kubeconfig}", "-o", "json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def tenant(shared_cluster):
    """The kubeconfig of a user who may list the pods of one namespace, and has nothing but what the chart gives."""
    rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]}]
    binding = {"roleRef": {"kind": "Role", "name": "tenant"}, "subjects": [{"kind": "User", "name": "tenant"}]}
    for plural, body in (("roles", {"rules": rules}), ("rolebindings", binding)):
        shared_cluster.call(shared_cluster.api.post(f"{RBAC}/{plural}", {"metadata": {"name": "tenant"}} | body))
    config = json.loads(shared_cluster.plane.kubeconfig.read_text())
    config["users"][0]["user"]["as"] = "tenant"
    (path := shared_cluster.plane.folder / "tenant").write_text(json.dumps(config))
    return path


def test_commands_take_the_settings_names_and_pool_of_the_scheduler_while_it_runs(cluster, run, tmp_path):
    admin, ours = cluster.plane.kubeconfig, {"schedulerName": "batch"}
    (settings := tmp_path / "settings.yaml").write_text("pauseEvictions: true\n")
    cluster.create(node("in", gpu=8, pool="a"), node("out", gpu=8), pod("low", gpu=8, **ours))
    scheduler = run("--config", settings, "--scheduler-name", "batch", "--node-selector", "pool=a")
    eventually(lambda: "low" in cluster.running())
    cluster.create(pod("high", gpu=8, priority=10, **ours))
    told = eventually(lambda: (answer := ask(admin, "explain"))["schedulerRuns"] and answer)
    assert (told["evictions"], "pauseEvictions" in told["pods"][0]["message"]) == ([], True)

    (unpaused := tmp_path / "unpaused.yaml").write_text("pauseEvictions: false\n")
    assert [each["pod"] for each in ask(admin, "plan", "--config", unpaused)["evictions"]] == ["default/low"]

    scheduler.stop()
    done = gangline("explain", "--scheduler-name=batch", f"--kubeconfig={admin}")
    assert done.stdout.startswith("No scheduler is running in this cluster")
    assert "would start if a scheduler ran, on out" in done.stdout


def test_changed_settings_are_published_and_so_is_a_scheduler_without_a_lease(cluster, run, tmp_path):
    admin = cluster.plane.kubeconfig
    (settings := tmp_path / "settings.yaml").write_text("searchBudget: 77\n")
    scheduler = run("--config", settings, "--no-lease", kubeconfig=admin)

    def published():
        return json.loads(gangline("snapshot", "-", f"--kubeconfig={admin}").stdout)["settings"]["searchBudget"]

    eventually(lambda: published() == 77)
    settings.write_text("searchBudget: 78\n")
    eventually(lambda: published() == 78)
    scheduler.stop()
    assert ask(admin, "explain")["schedulerRuns"] is False


def test_a_tenant_learns_the_cause_and_the_place_in_line(cluster, run, tenant):
    cluster.create(
        namespace("neighbours"), queue("vision", 8), queue("speech", 8), node("n0", gpu=8), node("n1", gpu=8)
    )
    cluster.create(
        pod("ours", gpu=8, queue="vision", priority=10), pod("secret", gpu=8, queue="speech", ns="neighbours")
    )
    run()
    eventually(lambda: "ours" in cluster.running())
    cluster.create(pod("secret-too", gpu=8, queue="vision", ns="neighbours", priority=10))
    cluster.create(gang("train", 2, gpu=4, queue="vision"))

    def rows():
        return {row["gang"]: row for row in ask(tenant, "jobs")["jobs"]}

    eventually(lambda: "number 2 in line" in cluster.condition("train-0").get("message", ""))
    told = rows()
    assert {gang: (row["state"], row["position"], row["gpus"]) for gang, row in told.items()} == {
        "default/ours": ("Running", None, 8),
        "default/train": ("Waiting", 2, 8),
    }
    done = gangline("explain", "train", f"--kubeconfig={tenant}")
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("default/train: 2 pods waiting, Unschedulable\n  Queue vision is above its share")
    assert "It is number 2 in line in queue vision." in done.stdout
    assert "secret" not in done.stdout + json.dumps(told)
    assert ask(tenant, "explain", "default/train")["schedulerRuns"] is True

    cluster.delete("/api/v1/namespaces/neighbours/pods/secret-too")
    eventually(lambda: "number 1 in line" in cluster.condition("train-0")["message"])


def test_a_tenant_is_told_where_it_has_no_rights(cluster, tenant):
    done = gangline("jobs", "-n", "kube-system", f"--kubeconfig={tenant}")
    assert done.returncode == 2, done.stderr
    assert "nor of the namespace kube-system; give yours with --namespace" in done.stderr


def test_an_eviction_tells_neither_side_a_name_of_the_others_namespace(cluster, run):
    cluster.create(namespace("rivals"), node("n0", gpu=8), pod("victim", gpu=8, on="n0"))
    cluster.patch(f"{PODS}/victim", {"metadata": {"annotations": {"sandbox.gangline.dev/stop-in": "30s"}}})
    eventually(cluster.running)
    cluster.create(pod("secret", gpu=8, ns="rivals", priority=10))
    run()

    def events(of, reason):
        found = cluster.get(f"/apis/events.k8s.io/v1/namespaces/{of}/events")["items"]
        return [each for each in found if each["reason"] == reason]

    def told():
        return [each for each in cluster.events("victim") if each["reason"] == "Preempted"]

    ours = json.dumps([eventually(told), cluster.pods()["victim"]])
    theirs = json.dumps(eventually(lambda: events("rivals", "Evicting")))
    assert ("secret" in ours, "rivals" in ours, "default/victim" in theirs) == (False, False, False)
    uid = cluster.get("/api/v1/namespaces/rivals/pods/secret")["metadata"]["uid"]
    assert ours.count(f"preempted for another namespace's pod {uid} of queue default") == 2
    assert "evicting 1 gang of another namespace to make room" in theirs


def test_one_pools_scheduler_does_not_stand_in_for_anothers_that_has_stopped():
    a, b = (Settings(pool=(Requirement("pool", Operator.IN, (name,)),)) for name in "ab")
    published = [Published("x/a", a, (), runs=False), Published("x/b", b, (), runs=True)]
    assert running_for(published, {"pool": a.pool}) == []
    assert running_for(published, {"pool": b.pool}) == running_for(published, {}) == published[1:]


def test_serve_keeps_to_its_scheduler_while_that_restarts_beside_another(monkeypatch):
    ours, other = Settings(), Settings(scheduler_names=frozenset({"batch"}))
    in_force = SettingsInForce(None, dict)
    for runs in (True, False, True):
        published = [Published("x/ours", ours, (), runs), Published("x/other", other, (), True)]
        monkeypatch.setattr("gangline.serve.settings_in_force.read_published", AsyncMock(return_value=published))
        assert (asyncio.run(in_force.look()), in_force.scheduler_runs) == (ours, runs)
