"""Operators' objects with their pod templates as the pods will be: what KubeRay adds, and what Spark builds.

The table of workloads reads an object after this, since its expressions cannot build anything.
"""

import re
from contextlib import suppress
from typing import Any, TypeVar

import msgspec
from msgspec import field
from msgspec.structs import replace

from gangline.formats.errors import InputError
from gangline.formats.kubernetes import wire

T = TypeVar("T")
Fields = dict[str, Any]

_RAY_CLUSTERS = {"RayCluster": "", "RayJob": "rayClusterSpec", "RayService": "rayClusterConfig"}

_SPARK_SIZE = re.compile(r"([0-9]{1,18})(b|[kmgtp]b?)?")
_LEAST_OVERHEAD_MIB = 384


def with_final_templates(kind: str, whole: Fields) -> Fields:
    """The object, whose `spec` this may change in place."""
    spec = whole.get("spec")
    if isinstance(spec, dict) and kind in _RAY_CLUSTERS:
        cluster = spec.get(_RAY_CLUSTERS[kind]) if _RAY_CLUSTERS[kind] else spec
        if isinstance(cluster, dict):
            _add_ray_containers(cluster, has_submitter=spec.get("submissionMode") == "SidecarMode")
    elif isinstance(spec, dict) and kind == "SparkApplication":
        application = _read(whole, _SparkApplication)
        for role in ("driver", "executor"):
            spec[role] = (spec.get(role) or {}) | {"template": _spark_pod(application, role)}
    return whole


def _read(value: object, kind: type[T]) -> T:
    return wire.decode(msgspec.json.encode(value), kind)


class _Options(wire.Wire):
    resources: wire.Resources | None = None


class _HistoryServer(wire.Wire):
    collector_options: _Options | None = None


class _RayGroup(wire.Wire):
    template: wire.Pod = field(default_factory=wire.Pod)


class _RayCluster(wire.Wire):
    head_group_spec: _RayGroup = field(default_factory=_RayGroup)
    worker_group_specs: list[_RayGroup] = []
    enable_in_tree_autoscaling: bool = False
    autoscaler_options: _Options = field(default_factory=_Options)
    history_server_options: _HistoryServer = field(default_factory=_HistoryServer)


def _container(name: str, cpu: str, memory: str, given: wire.Resources | None = None) -> wire.Container:
    return wire.Container(name, given or wire.Resources({"cpu": cpu, "memory": memory}))


def _add_ray_containers(fields: Fields, has_submitter: bool) -> None:
    cluster = _read(fields, _RayCluster)
    collector = cluster.history_server_options.collector_options
    in_all = [_container("collector", "50m", "64Mi", collector.resources)] if collector else []
    if (head := cluster.head_group_spec.template).spec.containers:
        head.spec.containers += in_all + [_container("ray-job-submitter", "500m", "200Mi")] * has_submitter
        if cluster.enable_in_tree_autoscaling:
            head.spec.containers.append(_container("autoscaler", "500m", "512Mi", cluster.autoscaler_options.resources))
        fields["headGroupSpec"]["template"] = _as_fields(head)
    groups = (each for each in fields.get("workerGroupSpecs") or () if each is not None)
    for given, group in zip(groups, cluster.worker_group_specs, strict=True):
        if (worker := group.template).spec.containers:
            worker.spec.containers += in_all
            worker.spec.init_containers.append(_container("wait-gcs-ready", "200m", "256Mi"))
            given["template"] = _as_fields(worker)


def _as_fields(pod: wire.Pod) -> Fields:
    return msgspec.json.decode(msgspec.json.encode(pod), type=Fields)


class _SparkGpu(wire.Wire):
    name: str = ""
    quantity: int = 0


class _SparkRole(wire.Wire):
    template: wire.Pod = field(default_factory=wire.Pod)
    cores: wire.Count | None = None
    core_request: str | int | float = ""
    memory: str | int = ""
    memory_overhead: str | int = ""
    gpu: _SparkGpu = field(default_factory=_SparkGpu)
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    node_selector: dict[str, str] = {}
    affinity: wire.Affinity | None = None
    tolerations: list[wire.Toleration] = []
    sidecars: list[wire.Container] = []
    init_containers: list[wire.Container] = []
    scheduler_name: str = ""
    priority_class_name: str = ""


class _SparkSpec(wire.Wire):
    type: str = ""
    driver: _SparkRole = field(default_factory=_SparkRole)
    executor: _SparkRole = field(default_factory=_SparkRole)
    spark_conf: dict[str, str | int | float | bool] = {}
    node_selector: dict[str, str] = {}
    memory_overhead_factor: str | float = ""
    batch_scheduler: str = ""


class _SparkApplication(wire.Object):
    spec: _SparkSpec = field(default_factory=_SparkSpec)


def _spark_pod(application: _SparkApplication, role: str) -> Fields:
    """The driver's or an executor's pod.

    The application's fields come before `sparkConf`, and that before templates.
    """
    spec = application.spec
    own, conf = spec.driver if role == "driver" else spec.executor, {k: str(v) for k, v in spec.spark_conf.items()}

    def under(prefix: str) -> dict[str, str]:
        prefix = f"spark.kubernetes.{prefix}."
        return {key.removeprefix(prefix): value for key, value in conf.items() if key.startswith(prefix)}

    metadata, pod = own.template.metadata, own.template.spec
    main, *others = pod.containers or [wire.Container(role)]
    requests = main.resources.requests | _spark_requests(spec, own, conf, role)
    schedulers = (conf.get(f"spark.kubernetes.{each}scheduler.name") for each in (f"{role}.", ""))
    selectors = under("node.selector") | spec.node_selector | under(f"{role}.node.selector") | own.node_selector
    pod = replace(
        pod,
        containers=[replace(main, resources=replace(main.resources, requests=requests)), *others, *own.sidecars],
        init_containers=pod.init_containers + own.init_containers,
        node_selector=pod.node_selector | selectors,
        affinity=own.affinity or pod.affinity,
        tolerations=pod.tolerations + own.tolerations,
        scheduler_name=next(filter(None, (spec.batch_scheduler, own.scheduler_name, *schedulers)), pod.scheduler_name),
        priority_class_name=own.priority_class_name or pod.priority_class_name,
    )
    metadata = wire.Metadata(
        labels=metadata.labels | under(f"{role}.label") | application.metadata.labels | own.labels,
        annotations=metadata.annotations | under(f"{role}.annotation") | own.annotations,
    )
    return _as_fields(wire.Pod(metadata, pod))


def _spark_requests(spec: _SparkSpec, own: _SparkRole, conf: dict[str, str], role: str) -> wire.Quantities:
    cpu = own.core_request or conf.get(f"spark.kubernetes.{role}.request.cores") or own.cores
    heap = _mebibytes(own.memory or conf.get(f"spark.{role}.memory", "1g"))
    if overhead := own.memory_overhead or conf.get(f"spark.{role}.memoryOverhead"):
        memory = heap + _mebibytes(overhead)
    else:
        factor = (
            conf.get(f"spark.{role}.memoryOverheadFactor")
            or spec.memory_overhead_factor
            or conf.get("spark.kubernetes.memoryOverheadFactor", 0.4 if spec.type in ("Python", "R") else 0.1)
        )
        memory = heap + max(int(heap * _factor(factor)), _LEAST_OVERHEAD_MIB)
    if role == "executor" and spec.type == "Python":
        memory += _mebibytes(conf.get("spark.executor.pyspark.memory", 0))
    if role == "executor" and conf.get("spark.memory.offHeap.enabled", "").lower() == "true":
        memory += _mebibytes(conf.get("spark.memory.offHeap.size", 0), "b")
    requests: wire.Quantities = {"cpu": cpu or conf.get(f"spark.{role}.cores", 1), "memory": f"{memory}Mi"}
    if vendor := conf.get(f"spark.{role}.resource.gpu.vendor"):
        requests[f"{vendor}/gpu"] = conf.get(f"spark.{role}.resource.gpu.amount", 0)
    if own.gpu.name and own.gpu.quantity > 0:
        requests[own.gpu.name] = own.gpu.quantity
    return requests


def _factor(given: str | float) -> float:
    with suppress(ValueError):
        if 0 <= (factor := float(given)) <= 1000:
            return factor
    raise InputError(f"{str(given)[:40]!r} is not a memory overhead factor, such as 0.1")


def _mebibytes(size: str | int, unit: str = "m") -> int:
    """A size as the JVM writes it, in which `m` is a mebibyte. `unit` is that of a bare number."""
    found = _SPARK_SIZE.fullmatch(str(size).strip().lower())
    if found is None:
        raise InputError(f"{str(size)[:40]!r} is not a size that Spark reads, such as 512m or 4g")
    return int(found[1]) << 10 * "bkmgtp".index((found[2] or unit)[0]) >> 20
