import json
import re
import tomllib
from importlib.resources import files

import pytest
import yaml

from gangline.formats.errors import InputError
from gangline.formats.settings import parse_settings, read_changes
from gangline.model.settings import Settings
from tests.support.chart import CHART, HelmError, helm, render

ON = {"enabled": True}
EVERYTHING = {"serviceMonitor": ON, "prometheusRule": ON, "dashboard": ON, "admission": {"requireScheduler": ON}}


def settings_file(manifests):
    return only([each for each in manifests if "data" in each], "ConfigMap")["data"]["settings.yaml"]


def only(manifests, kind):
    [found] = [manifest for manifest in manifests if manifest["kind"] == kind]
    return found


def pod_spec(manifests):
    return only(manifests, "Deployment")["spec"]["template"]["spec"]


@pytest.fixture(scope="module")
def default():
    return render()


@pytest.fixture(scope="module")
def everything():
    return render(**EVERYTHING)


@pytest.mark.parametrize("values", [{}, EVERYTHING, EVERYTHING | {"dryRun": True}])
def test_helm_finds_no_fault(values):
    helm("lint", "--strict", CHART, values=values)


def test_the_chart_keeps_in_step_with_the_package():
    version = tomllib.loads((CHART.parents[1] / "pyproject.toml").read_text())["project"]["version"]
    values = yaml.safe_load((CHART / "values.yaml").read_text())
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version
    assert tuple(values["admission"]["requireScheduler"]["resources"]) == Settings().gpu_resources


def test_by_default_two_replicas_share_a_lease(default):
    assert only(default, "Deployment")["spec"]["replicas"] == 2
    assert only(default, "PodDisruptionBudget")["spec"]["maxUnavailable"] == 1
    policies = [each["metadata"]["name"] for each in default if each["kind"] == "ValidatingAdmissionPolicy"]
    assert sorted(name.rpartition(".")[2] for name in policies) == [
        "limit-account",
        "limit-claims",
        "limit-scale-up",
        "protect-pods",
    ]
    assert pod_spec(default)["containers"][0]["args"] == [
        "run",
        "--listen=:8080",
        "--config=/etc/gangline/settings.yaml",
        "--lease=gangline/gangline",
        "--scheduler-name=gangline",
    ]


def test_values_reach_the_pod():
    pool, digest = "pool in (a, b),example.com/tier!=spot", "sha256:" + "0" * 64
    placing = {"nodeSelector": {"role": "system"}, "tolerations": [{"operator": "Exists"}], "priorityClassName": "own"}
    image = {"repository": "example.com/gangline", "digest": digest, "pullSecrets": ["key"]}
    manifests = render(schedulerNames=["a", "b"], pool=pool, image=image, affinity={"nodeAffinity": {}}, **placing)
    spec = pod_spec(manifests)
    assert spec["containers"][0]["args"][-3:] == ["--scheduler-name=a", "--scheduler-name=b", f"--node-selector={pool}"]
    assert spec["containers"][0]["image"] == f"example.com/gangline@{digest}"
    assert spec["imagePullSecrets"] == [{"name": "key"}]
    assert {key: spec[key] for key in placing} == placing
    assert set(spec["affinity"]) == {"nodeAffinity", "podAntiAffinity"}
    assert "PriorityClass" not in {manifest["kind"] for manifest in manifests}


def test_settings_reach_gangline_without_a_restart(default, tmp_path):
    def settings_of(manifests):
        (tmp_path / "settings.yaml").write_text(settings_file(manifests))
        return Settings(**read_changes(tmp_path / "settings.yaml"))

    changed = render(settings={"searchBudget": 20_000_000, "gpuResources": ["*/tpu"]})
    assert settings_of(default) == Settings()
    assert settings_of(changed) == Settings(search_budget=20_000_000, gpu_resources=("*/tpu",))
    assert only(changed, "Deployment") == only(default, "Deployment")
    assert "subPath" not in json.dumps(pod_spec(default))


def test_helm_takes_the_settings_that_gangline_does(tmp_path):
    example = yaml.safe_load((CHART.parents[1] / "examples" / "settings.yaml").read_text())
    built_in = yaml.safe_load(files("gangline.formats.workloads").joinpath("table.yaml").read_text())
    spellings = {"budgetGrace": 0, "searchBudget": "9", "pauseEvictions": "true", "maxEvictionsPerMinute": None}
    manifests = render(settings=example | spellings | {"workloads": built_in, "reserveHorizon": "1d1.5h"})
    (tmp_path / "settings.yaml").write_text(settings_file(manifests))
    read = Settings(**read_changes(tmp_path / "settings.yaml"))
    assert (read.budget_grace, read.search_budget, read.pause_evictions, read.reserve_horizon) == (0, 9, True, 91800)


def test_helm_names_each_setting_that_gangline_would_refuse():
    row = {"name": "Mine", "pods": ["mine"], "owner": "labels.mine"}
    wrong = {
        "stuckAfter": 300,
        "repairTimeout": "5 minutes",
        "pauseEvictions": "maybe",
        "maxEvictionsPerMinute": 0,
        "searchBudget": "many",
        "topology": "rack",
        "workloads": [row | {"parts": [{"cuont": 1}]}],
    }
    with pytest.raises(HelmError) as refused:
        render(settings=wrong)
    for key, value in wrong.items():
        assert key in str(refused.value)
        with pytest.raises(InputError):
            parse_settings(yaml.safe_dump({key: value}).encode(), Settings())


def test_snapshots_go_to_an_empty_dir(default):
    spec = pod_spec(render(snapshots=ON | {"keep": 3}))
    [container], folder = spec["containers"], "/var/lib/gangline/snapshots"
    assert {f"--snapshots={folder}", "--keep-snapshots=3"} <= set(container["args"])
    assert {"name": "snapshots", "mountPath": folder} in container["volumeMounts"]
    assert {"name": "snapshots", "emptyDir": {}} in spec["volumes"]
    for without in (default, render(snapshots=ON, dryRun=True)):  # a dry run refuses the flag
        assert "snapshots" not in json.dumps(pod_spec(without))


def test_a_dry_run_can_change_nothing():
    manifests = render(dryRun=True, schedulerNames=["default-scheduler"], **EVERYTHING)
    arguments = pod_spec(manifests)["containers"][0]["args"]
    absent = {"Role", "FlowSchema", "PodDisruptionBudget", "ValidatingAdmissionPolicy", "PrometheusRule"}
    assert only(manifests, "Deployment")["spec"]["replicas"] == 1
    assert "--dry-run" in arguments
    assert "--lease" not in " ".join(arguments)
    assert {verb for rule in only(manifests, "ClusterRole")["rules"] for verb in rule["verbs"]} == {"list", "watch"}
    assert not absent & {manifest["kind"] for manifest in manifests}


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"schedulerName": "a"}, "schedulerName"),
        ({"schedulerNames": []}, "schedulerNames"),
        ({"schedulerNames": ["Not A Name"]}, "schedulerNames"),
        ({"schedulerNames": ["default-scheduler"]}, "only with dryRun"),
        ({"settings": {"pauseEviction": True}}, "pauseEviction"),
        ({"dryRun": "false"}, "dryRun"),
        ({"snapshots": ON | {"keep": 0}}, "keep"),
        ({"dryRun": True, "rbac": {"extraRules": [{"verbs": ["list", "*"]}]}}, "only the verbs"),
        ({"prometheusRule": ON | {"without": ["GanglineTypo"]}}, "GanglineTypo"),
    ],
)
def test_bad_values_are_named(values, named):
    with pytest.raises(HelmError, match=named):
        render(**values)


def test_releases_share_no_object(everything):
    def identities(manifests):
        return [(each["kind"], each["metadata"].get("namespace"), each["metadata"]["name"]) for each in manifests]

    others = render(namespace="other", **EVERYTHING) + render(name="1.second", **EVERYTHING)
    assert len(set(identities(everything + others))) == 3 * len(everything)


def test_each_alert_has_its_runbook_and_only_its_releases_series():
    rule = ON | {"runbookUrl": "https://example.com/runbook", "without": ["GanglineLongWait"]}
    [group] = only(render("b", "ml", prometheusRule=rule), "PrometheusRule")["spec"]["groups"]
    declared = yaml.safe_load((CHART / "monitoring" / "alerts.yaml").read_text())
    assert {alert["alert"] for alert in group["rules"]} == set(declared) - {"GanglineLongWait"}
    for alert in group["rules"]:
        assert alert["annotations"]["runbook_url"] == f"https://example.com/runbook#{alert['alert'].lower()}"
        assert set(re.findall(r'gangline_\w+(\{namespace="ml", job="gangline-b")?', alert["expr"])) == {
            '{namespace="ml", job="gangline-b"'
        }


def test_the_dashboards_panels_do_not_overlap(everything):
    [found] = [manifest for manifest in everything if "grafana_dashboard" in manifest["metadata"]["labels"]]
    [text] = found["data"].values()
    panels = json.loads(text)["panels"]
    places = [panel["gridPos"] for panel in panels]
    cells = [(at["x"] + x, at["y"] + y) for at in places for x in range(at["w"]) for y in range(at["h"])]
    assert len(cells) == len(set(cells)) > 0
    assert len({panel["id"] for panel in panels}) == len(panels)
    assert not re.search("RELEASE|QUEUES", text)


def test_a_duration_with_no_unit_is_not_said_to_be_too_large():
    with pytest.raises(HelmError, match="evictionDelay': got number, want string"):
        render(settings={"evictionDelay": 30})
