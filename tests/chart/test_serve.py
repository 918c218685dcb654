"""The page's Deployment, account and volume."""

import pytest
import yaml

from tests.support.chart import HelmError, render

TOKEN_AND_ACCESS_REVIEWS = {"tokenreviews", "subjectaccessreviews"}


def of_the_page(serve=None, **values):
    """Its objects by kind."""
    manifests = render(serve=serve or {}, **values)
    return {each["kind"]: each for each in manifests if each["metadata"]["name"].endswith("serve")}


def container_of(objects):
    return objects["Deployment"]["spec"]["template"]["spec"]["containers"][0]


def test_by_default_it_has_a_volume_that_outlives_the_release_and_asks_for_tokens():
    objects = of_the_page(pool="a=b")
    assert objects["PersistentVolumeClaim"]["metadata"]["annotations"] == {"helm.sh/resource-policy": "keep"}
    assert objects["Deployment"]["spec"]["strategy"] == {"type": "Recreate"}
    assert container_of(objects)["args"] == [
        *("serve", "--listen=:8421", "--auth=kubernetes", "--retention=400d", "--config=/etc/gangline/settings.yaml"),
        *("--scheduler-name=gangline", "--node-selector=a=b"),
    ]
    assert of_the_page({"enabled": False}) == of_the_page(dryRun=True) == {}


def test_no_selector_of_the_schedulers_takes_its_pod():
    manifests = render(serve={})
    labels = of_the_page()["Deployment"]["spec"]["template"]["metadata"]["labels"].items()
    selectors = {
        (each["kind"], each["metadata"]["name"]): selector.get("matchLabels", selector)
        for each in manifests
        if (selector := each.get("spec", {}).get("selector"))
    }
    assert {name for (_, name), selector in selectors.items() if selector.items() <= labels} == {"gangline-serve"}


def test_its_account_reads_further_kinds_and_never_writes_them():
    extra = {"apiGroups": ["example.com"], "resources": ["trainings"], "verbs": ["list", "watch", "patch"]}
    rules = of_the_page(rbac={"extraRules": [extra]})["ClusterRole"]["rules"]
    assert extra | {"verbs": ["list", "watch"]} in rules
    written = {name for rule in rules if set(rule["verbs"]) - {"list", "watch"} for name in rule["resources"]}
    assert written == TOKEN_AND_ACCESS_REVIEWS


def test_with_postgres_it_has_no_volume_and_the_url_stays_in_its_secret():
    objects = of_the_page({"databaseSecret": "db", "tlsSecret": "tls", "trustedProxies": ["::1"], "retention": 0})
    container = container_of(objects)
    assert "PersistentVolumeClaim" not in objects
    assert container["env"] == [
        {"name": "GANGLINE_DATABASE", "valueFrom": {"secretKeyRef": {"name": "db", "key": "url"}}}
    ]
    assert {"--trusted-proxy=::1", "--tls-cert=/etc/gangline-tls/tls.crt", "--retention=0"} <= set(container["args"])
    assert container["readinessProbe"]["httpGet"]["scheme"] == "HTTPS"


@pytest.mark.parametrize("serve", [{}, {"databaseSecret": "db", "tlsSecret": "tls"}])
def test_the_api_server_takes_its_objects(cluster, release, serve):
    text = yaml.safe_dump_all(of_the_page(serve, name="x" * 53).values())
    assert "deployment.apps" in cluster.kubectl("create", "--dry-run=server", "-f", "-", stdin=text)


@pytest.mark.parametrize("serve", [{"retention": "12m"}, {"retention": 30}, {"replicas": 2}])
def test_bad_values_are_named(serve):
    with pytest.raises(HelmError, match=next(iter(serve))):
        render(serve=serve)
