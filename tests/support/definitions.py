"""Definitions of other projects' kinds: minimal ones of our own, or with REAL_CRDS=FOLDER the real ones in there."""

import os
from pathlib import Path

import yaml

from gangline.live.discovery import Discovery
from tests.support.chart import refusal
from tests.support.live import eventually

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


def definition(kind):
    real = Path(os.environ.get("REAL_CRDS", os.devnull)) / f"{kind.group}_{kind.plural}.yaml"
    if real.exists():
        return next(filter(None, yaml.safe_load_all(real.read_text())))
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": kind.group,
        "scope": "Namespaced" if kind.namespaced else "Cluster",
        "names": {"kind": kind.name, "plural": kind.plural},
        "versions": [{"name": kind.api_version.split("/")[1], "served": True, "storage": True, "schema": schema}],
    }
    if kind.name == "SparkApplication":  # an eviction writes its status
        spec["versions"][0]["subresources"] = {"status": {}}
    notes = {"api-approved.kubernetes.io": "unapproved, for a test"}
    return {"metadata": {"name": f"{kind.plural}.{kind.group}", "annotations": notes}, "spec": spec}


def define(cluster, kind):
    cluster.call(cluster.api.post(CRDS, definition(kind)))
    until_served(cluster, kind)


def until_served(cluster, kind):
    """Returns once the definition is established, its kind is served, and discovery, which can lag behind, says so."""

    def is_established():  # the kind alone may still be served by an earlier test's definition
        conditions = cluster.get(f"{CRDS}/{kind.plural}.{kind.group}")["status"].get("conditions") or []
        return any((each["type"], each["status"]) == ("Established", "True") for each in conditions)

    eventually(is_established)
    eventually(lambda: not refusal(cluster, cluster.api.get(kind.path)))
    eventually(lambda: cluster.call(Discovery(cluster.api).served([kind])))
