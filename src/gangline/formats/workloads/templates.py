"""Operators' objects with their pod templates as the pods will be: what KubeRay adds, and what Spark builds.

The table of workloads reads an object after this, since its expressions cannot build anything.
"""

from typing import Any, TypeVar

import msgspec

from gangline.formats.kubernetes import wire
from gangline.formats.workloads import ray, spark

T = TypeVar("T")
Fields = dict[str, Any]

_RAY_CLUSTERS = {"RayCluster": "", "RayJob": "rayClusterSpec", "RayService": "rayClusterConfig"}


def with_final_templates(kind: str, whole: Fields) -> Fields:
    """The object, whose `spec` this may change in place."""
    spec = whole.get("spec")
    if isinstance(spec, dict) and kind in _RAY_CLUSTERS:
        cluster = spec.get(_RAY_CLUSTERS[kind]) if _RAY_CLUSTERS[kind] else spec
        if isinstance(cluster, dict):
            _add_ray_containers(cluster, has_submitter=spec.get("submissionMode") == "SidecarMode")
    elif isinstance(spec, dict) and kind == "SparkApplication":
        application = _read(whole, spark.Application)
        for role in ("driver", "executor"):
            spec[role] = (spec.get(role) or {}) | {"template": _as_fields(spark.pod_of(application, role))}
    return whole


def _add_ray_containers(cluster: Fields, has_submitter: bool) -> None:
    templates = ray.templates_of(_read(cluster, ray.Cluster), has_submitter)
    workers = (each for each in cluster.get("workerGroupSpecs") or () if each is not None)
    for group, template in zip([cluster.get("headGroupSpec"), *workers], templates, strict=True):
        if group and template.spec.containers:
            group["template"] = _as_fields(template)


def _read(value: object, kind: type[T]) -> T:
    return wire.decode(msgspec.json.encode(value), kind)


def _as_fields(pod: wire.Pod) -> Fields:
    return msgspec.json.decode(msgspec.json.encode(pod), type=Fields)
