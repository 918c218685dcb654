"""The policy that holds gangline's own account to the fields of an eviction. Changes are tried as dry runs."""

import json

import pytest
import yaml

from gangline.formats.kubernetes import keys
from gangline.formats.kubernetes.claim_writes import extended_claim
from gangline.formats.kubernetes.devices import FINALIZER
from gangline.formats.kubernetes.scale_ups import placeholder_pods
from gangline.formats.workloads.rows import rows
from gangline.live.api import connect
from gangline.live.credentials import CredentialSource
from gangline.model.devices import Consumer
from gangline.model.pod_spec import PodSpec
from gangline.model.scale_ups import Placeholders
from tests.support.builders import kind_of, node, pod
from tests.support.chart import CHART, account_token, refusal, render
from tests.support.definitions import define
from tests.support.devices import claim, request
from tests.support.live import eventually, path_of
from tests.support.operators import custom

NOTED = {"annotations": {keys.SUSPENDED: "{}"}}
LISTED_BY = "training.kubeflow.org/operator-name"
(PLACEHOLDER,) = placeholder_pods("a/b", "ml/g", Placeholders(PodSpec((("cpu", 1),)), 1), 0).values()


def placeholder_with(**spec):
    return PLACEHOLDER | {"spec": PLACEHOLDER["spec"] | spec}


@pytest.fixture(scope="module")
def refusal_of(cluster, release):
    """Why the account may not patch the object of that kind in this way, if it may not."""
    victim = pod("object", on="n0", labels={LISTED_BY: "x", "app": "x"})
    victim["metadata"]["finalizers"] = [keys.JOB_TRACKING, "example.com/other"]
    pytorch = custom("kubeflow.org/v1", "PyTorchJob", "object", {"runPolicy": {"backoffLimit": 1}, "image": "a"})
    for owner in (pytorch, ray := custom("ray.io/v1", "RayJob", "object", {"entrypoint": "a"})):
        define(cluster, kind_of(owner))
    cluster.create(victim, pytorch, ray, machine := node("object", cordoned=True))

    config = json.loads(cluster.plane.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": account_token(cluster, release)}
    (kubeconfig := cluster.plane.folder / "account").write_text(json.dumps(config))
    account = cluster.enter(connect(CredentialSource(kubeconfig, None)))
    paths = {"pod": f"{path_of(victim)}/status", "pytorchjob": path_of(pytorch), "rayjob": path_of(ray)}

    paths["node"], paths["claim"] = path_of(machine), path_of(claim("object"))
    cluster.create(claim("object") | {"metadata": {"name": "object", "namespace": "default", "finalizers": ["a.b/c"]}})

    def refusal_of(kind, patch):
        if kind == "new pod":
            return refusal(cluster, account.post(f"/api/v1/namespaces/{release.namespace}/pods", patch, dry_run=True))
        if kind == "new claim":
            return refusal(cluster, account.post(paths["claim"].rpartition("/")[0], patch, dry_run=True))
        if kind == "deleted claim":
            return refusal(cluster, account.delete(paths["claim"], {"dryRun": ["All"]}))
        return refusal(cluster, account.patch(paths[kind], patch, dry_run=True))

    eventually(lambda: "limit-account" in refusal_of("rayjob", {"spec": {"entrypoint": "b"}}))
    eventually(lambda: "limit-scale-up" in refusal_of("node", {"spec": {"unschedulable": False}}))
    eventually(lambda: "limit-claims" in refusal_of("deleted claim", None))
    return refusal_of


@pytest.mark.parametrize(
    ("kind", "patch"),
    [
        ("pod", {"metadata": {"labels": {LISTED_BY: None}, "annotations": {keys.DETACHED: "{}"}}}),
        ("pod", {"metadata": {"$deleteFromPrimitiveList/finalizers": [keys.JOB_TRACKING]}}),
        ("pod", {"metadata": {"annotations": {"volcano.sh/controller-out-of-sync": "true"}}}),
        ("pytorchjob", {"metadata": NOTED, "spec": {"runPolicy": {"suspend": True}}}),
        ("rayjob", {"metadata": NOTED, "spec": {"suspend": True, "shutdownAfterJobFinishes": True}}),
        ("node", {"metadata": {"annotations": keys.NODE_MARKS | {keys.HELD_BY: "a/b"}}}),
        ("new pod", PLACEHOLDER),
        ("claim", {"metadata": {"finalizers": [FINALIZER]}}),
        ("new claim", extended_claim("default/new", Consumer("object", "uid"), [request()])),
    ],
)
def test_it_may_do_what_an_eviction_a_scale_up_or_an_allocation_needs(refusal_of, kind, patch):
    assert refusal_of(kind, patch) == ""


@pytest.mark.parametrize(
    ("kind", "patch"),
    [
        ("pod", {"metadata": {"labels": {"app": None}}}),
        ("pod", {"metadata": {"labels": {"gangline.dev/queue": "other"}}}),
        ("pod", {"metadata": {"annotations": {"other": "x"}}}),
        ("pod", {"metadata": {"$deleteFromPrimitiveList/finalizers": ["example.com/other"]}}),
        ("pytorchjob", {"spec": {"runPolicy": {"suspend": True}}}),
        ("pytorchjob", {"metadata": NOTED, "spec": {"image": "b"}}),
        ("pytorchjob", {"metadata": NOTED, "spec": {"runPolicy": {"backoffLimit": None}}}),
        ("pytorchjob", {"metadata": NOTED, "spec": {"runPolicy": None}}),
        ("pytorchjob", {"metadata": {"labels": {LISTED_BY: "x"}}}),
        ("pytorchjob", {"metadata": {"ownerReferences": [{"apiVersion": "v1", "kind": "A", "name": "a", "uid": "a"}]}}),
        ("rayjob", {"metadata": NOTED, "spec": {"entrypoint": "b"}}),
        ("node", {"metadata": {"labels": {"pool": "other"}}}),
        ("node", {"metadata": {"annotations": {"other": "x"}}}),
        ("node", {"spec": {"taints": [{"key": "a", "effect": "NoSchedule"}]}}),
        ("new pod", placeholder_with(schedulerName="default-scheduler")),
        ("claim", {"metadata": {"finalizers": [FINALIZER], "labels": {"a": "b"}}}),
        ("claim", {"metadata": {"finalizers": None}}),
        ("new claim", claim("new")),
        ("deleted claim", None),
        ("new pod", placeholder_with(nodeName="n0")),
        ("new pod", placeholder_with(containers=[{"name": "main", "image": "app"}])),
        ("new pod", placeholder_with(volumes=[{"name": "data", "emptyDir": {}}])),
    ],
)
def test_it_may_do_nothing_else(refusal_of, kind, patch):
    assert "gangline's account may" in refusal_of(kind, patch)


def test_the_chart_knows_what_the_built_in_table_changes():
    evictions = [row.eviction for row in rows("[]")]
    suspended = {
        (kind.api_version.partition("/")[0], kind.plural, suspend.fields)
        for row in rows("[]")
        for kind in row.kinds
        if (suspend := row.eviction.suspend) and suspend.covers(kind.kind)
    }
    known = yaml.safe_load((CHART / "evictions.yaml").read_text())
    assert set(known["labels"]) == {keys.JOB_UID}.union(*(each.remove_labels for each in evictions))
    assert set(known["annotations"]) == {keys.DETACHED}.union(*(each.add_annotations for each in evictions))
    assert set(known["finalizers"]) == {keys.JOB_TRACKING}.union(*(each.remove_finalizers for each in evictions))
    assert {(each["group"], each["resource"], tuple(each["fields"])) for each in known["suspended"]} == suspended
    assert {(each["group"], each["resource"]) for each in known["restarted"]} == {
        (kind.api_version.split("/")[0], kind.plural)
        for row in rows("[]")
        for kind in row.kinds
        if (restart := row.eviction.restart) and restart.covers(kind.kind)
    }


def test_a_row_of_the_settings_widens_the_role_and_the_policy_by_what_it_names():
    kinds = [{"kind": kind, "apiVersion": "example.com/v1", "plural": f"{kind.lower()}s"} for kind in ("Run", "Pool")]
    eviction = {"removeLabels": ["example.com/seen"], "suspend": {"kinds": ["Run"], "fields": ["spec.a.paused"]}}
    eviction["restart"] = {"kinds": ["Pool"], "status": {"phase": "Again"}}
    row = {"name": "Mine", "pods": ["mine"], "owner": "labels.mine", "kinds": kinds, "eviction": eviction}
    manifests = render(settings={"workloads": [row]}, rbac={"readers": []})
    (role,) = (each for each in manifests if each["kind"] == "ClusterRole")
    assert [rule for rule in role["rules"] if rule["apiGroups"] == ["example.com"]] == [
        {"apiGroups": ["example.com"], "resources": ["runs"], "verbs": ["get", "patch"]},
        {"apiGroups": ["example.com"], "resources": ["pools"], "verbs": ["get"]},
        {"apiGroups": ["example.com"], "resources": ["pools/status"], "verbs": ["patch"]},
    ]
    policy = json.dumps(next(each for each in manifests if each["metadata"]["name"].endswith("limit-account")))
    assert "example.com/seen" in policy
    assert "may change only paused in spec.a" in policy


def test_a_release_that_never_grows_has_no_right_to_and_no_hook():
    text = json.dumps(render(hooks=True, settings={"clusterGrows": False}))
    assert not [word for word in ("deletecollection", "limit-scale-up", "post-delete") if word in text]
