import json
import re
import subprocess

import pytest

from gangline.formats.kubernetes.kinds import kinds_for
from gangline.sandbox.binaries import find_binary
from tests.support.builders import node, pod
from tests.support.chart import CHART, account_token, creation_refusal, install_chart, refusal, uninstall_chart
from tests.support.live import QUEUES, Scheduler, eventually, isolated_environment

READ = "list watch"
RIGHTS = {
    **{f"{kind.group}/{kind.plural}": READ for kind in kinds_for() if kind.is_optional},
    "scheduling.volcano.sh/podgroups": f"{READ} patch",
    **{f"{kind.group}/{kind.plural}": f"{READ} get patch" for kind in kinds_for() if kind.group == "kubeflow.org"},
    "ray.io/rayjobs": f"{READ} get patch",
    "sparkoperator.k8s.io/sparkapplications": f"{READ} get",
    "sparkoperator.k8s.io/sparkapplications/status": "patch",
    "scheduling.k8s.io/priorityclasses": READ,
    "pods": f"{READ} get delete",
    "pods/binding": "create",
    "pods/status": "patch",
    "nodes": f"{READ} patch",
    "namespaces": READ,
    "persistentvolumes": f"{READ} get update",
    "persistentvolumeclaims": f"{READ} get update",
    "resource.k8s.io/resourceclaims": f"{READ} get patch create delete",
    "resource.k8s.io/resourceclaims/status": "patch",
    "resource.k8s.io/resourceclaims/binding": "patch",
    "batch/jobs": READ,
    "apps/deployments": READ,
    "apps/statefulsets": READ,
    "policy/poddisruptionbudgets": READ,
    "gangline.dev/queues": f"{READ} get",  # as any user may
    "gangline.dev/reservations": f"{READ} get",
    "gangline.dev/queues/status": "patch",
    "gangline.dev/reservations/status": "patch",
    "gangline.dev/usagesummaries": f"{READ} get create update",
    "gangline.dev/enforcedends": f"{READ} create delete",
    "gangline.dev/moves": f"{READ} create delete",
    "storage.k8s.io/storageclasses": READ,
    "storage.k8s.io/csinodes": READ,
    "storage.k8s.io/csidrivers": READ,
    "storage.k8s.io/csistoragecapacities": READ,
    "storage.k8s.io/volumeattachments": READ,
    "events": READ,
    "configmaps/cluster-autoscaler-status": "list",
    "events.k8s.io/events": "create",
    "admissionregistration.k8s.io/validatingadmissionpolicies": "list",
    "admissionregistration.k8s.io/validatingwebhookconfigurations": "list",
    "admissionregistration.k8s.io/mutatingwebhookconfigurations": "list",
}
LEASES = "coordination.k8s.io/leases"


def rights(cluster, release, namespace):
    """All that the server says the account may do there, beyond the reviews that anybody may ask for."""
    review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectRulesReview"}
    flags = [f"--as={release.user}", "--validate=false", "-o=json"]
    answer = cluster.kubectl("create", "-f-", *flags, stdin=json.dumps(review | {"spec": {"namespace": namespace}}))
    return {
        (verb, "/".join(filter(None, (group, resource, name))))
        for rule in json.loads(answer)["status"]["resourceRules"]
        for verb in rule["verbs"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for name in rule.get("resourceNames", [""])
        if not resource.startswith("selfsubject")
    }


def test_the_account_has_these_rights_and_no_others(cluster, release):
    everywhere = {(verb, resource) for resource, verbs in RIGHTS.items() for verb in verbs.split()}
    at_home = {("create", LEASES), ("get", f"{LEASES}/gangline"), ("update", f"{LEASES}/gangline")}
    at_home |= {("create", "pods"), ("deletecollection", "pods"), ("get", "apps/deployments/gangline")}
    assert rights(cluster, release, "default") == everywhere
    assert rights(cluster, release, release.namespace) == everywhere | at_home


def test_gangline_schedules_with_the_accounts_token(cluster, release, tmp_path):
    config = json.loads(cluster.plane.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": account_token(cluster, release)}
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    cluster.create(node("roomy"), pod("fits"), pod("big", gpu=99))
    deployment = cluster.get(f"/apis/apps/v1/namespaces/{release.namespace}/deployments/{release.account}")
    command, *flags = deployment["spec"]["template"]["spec"]["containers"][0]["args"]
    assert command == "run"
    (tmp_path / "settings.yaml").write_text("{}")
    local = ["--listen=127.0.0.1:0", f"--config={tmp_path / 'settings.yaml'}"]  # the last of a flag holds
    scheduler = Scheduler(tmp_path / "kubeconfig", tmp_path / "log", *flags, *local)
    try:
        eventually(lambda: cluster.events("fits") and cluster.events("big"))
    finally:
        scheduler.stop()
    assert cluster.bound()["fits"] == "roomy"
    assert "forbidden" not in scheduler.log


def test_only_the_accounts_lease_has_the_priority_of_leader_election(cluster, release):
    def priority_level(path):
        """The server names it in a header, which kubectl logs."""
        command = [find_binary("kubectl"), f"--kubeconfig={cluster.plane.kubeconfig}", f"--as={release.user}", "-v=8"]
        done = subprocess.run(
            [*command, "get", "--raw", path], capture_output=True, text=True, timeout=60, env=isolated_environment()
        )
        return levels[re.findall(r"X-Kubernetes-Pf-Prioritylevel-Uid: ([0-9a-f-]+)", done.stderr)[-1]]

    listed = cluster.get("/apis/flowcontrol.apiserver.k8s.io/v1/prioritylevelconfigurations")["items"]
    levels = {each["metadata"]["uid"]: each["metadata"]["name"] for each in listed}
    lease = f"/apis/coordination.k8s.io/v1/namespaces/{release.namespace}/leases/{release.account}"
    eventually(lambda: priority_level(lease) == "leader-election")
    assert priority_level(f"/api/v1/namespaces/{release.namespace}/pods") == "workload-low"


def test_the_restricted_standard_accepts_the_pod(cluster, release):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    cluster.create({"kind": "Namespace", "metadata": {"name": "strict", "labels": labels}})
    template = cluster.get("/apis/apps/v1/namespaces/gangline/deployments/gangline")["spec"]["template"]
    template["metadata"] |= {"name": "scheduler", "namespace": "strict"}
    assert "violates PodSecurity" in creation_refusal(cluster, pod("plain", ns="strict"))
    assert creation_refusal(cluster, template) == ""


@pytest.mark.usefixtures("release")
def test_a_second_release_is_installed_upgraded_and_removed_beside_the_first(cluster):
    def objects():
        kinds = (
            "clusterroles,clusterrolebindings,priorityclasses,flowschemas,validatingadmissionpolicies,deployments,roles"
        )
        return cluster.kubectl("get", kinds, "-A", "-l=app.kubernetes.io/name=gangline", "-o=name").split()

    def is_guarded(scheduler):
        return creation_refusal(cluster, pod("p", schedulerName=scheduler, priorityClassName="system-node-critical"))

    before = objects()
    values = {"schedulerNames": ["second"], "pool": "pool=b"}
    second = install_chart(cluster, "second", dryRun=True, **values)
    cluster.create({"apiVersion": "gangline.dev/v1alpha1", "kind": "Queue", "metadata": {"name": "kept"}})
    assert {verb for verb, _ in rights(cluster, second, "gangline")} == {"get", "list", "watch"}

    cluster.kubectl("apply", "--server-side", "--force-conflicts", "-f", CHART / "crds")
    extra = {"apiGroups": ["example.com"], "resources": ["trainings"], "verbs": ["list"]}
    install_chart(cluster, "second", replicas=2, rbac={"extraRules": [extra]}, **values)
    eventually(lambda: is_guarded("second"))
    eventually(lambda: len(cluster.get("/api/v1/namespaces/gangline/pods")["items"]) == 2)
    granted = rights(cluster, second, "gangline")
    assert {("list", "example.com/trainings"), ("update", f"{LEASES}/gangline-second")} <= granted
    assert ("update", f"{LEASES}/gangline") not in granted

    uninstall_chart(cluster, second)
    eventually(lambda: not is_guarded("second"))
    assert is_guarded("gangline")
    assert objects() == before
    assert refusal(cluster, cluster.api.get(f"{QUEUES}/kept")) == ""
