"""The pods that Spark builds for a SparkApplication."""

import re
from contextlib import suppress

from msgspec import field
from msgspec.structs import replace

from gangline.formats.errors import InputError
from gangline.formats.kubernetes import wire

_SIZE = re.compile(r"([0-9]{1,18})(b|[kmgtp]b?)?")
_LEAST_OVERHEAD = "384m"


class _Gpu(wire.Wire):
    name: str = ""
    quantity: int = 0


class _Role(wire.Wire):
    template: wire.Pod = field(default_factory=wire.Pod)
    cores: wire.Count | None = None
    core_request: str | int | float = ""
    memory: str | int = ""
    memory_overhead: str | int = ""
    gpu: _Gpu = field(default_factory=_Gpu)
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    node_selector: dict[str, str] = {}
    affinity: wire.Affinity | None = None
    tolerations: list[wire.Toleration] = []
    sidecars: list[wire.Container] = []
    init_containers: list[wire.Container] = []
    scheduler_name: str = ""
    priority_class_name: str = ""


class _Spec(wire.Wire):
    type: str = ""
    driver: _Role = field(default_factory=_Role)
    executor: _Role = field(default_factory=_Role)
    spark_conf: dict[str, str | int | float | bool] = {}
    node_selector: dict[str, str] = {}
    memory_overhead_factor: str | float = ""
    batch_scheduler: str = ""


class Application(wire.Object):
    """The fields of a SparkApplication that decide its pods."""

    spec: _Spec = field(default_factory=_Spec)


def pod_of(application: Application, role: str) -> wire.Pod:
    """The driver's or an executor's pod.

    The application's fields come before `sparkConf`, and that before templates.
    """
    spec = application.spec
    own, conf = spec.driver if role == "driver" else spec.executor, {k: str(v) for k, v in spec.spark_conf.items()}

    def under(prefix: str) -> dict[str, str]:
        prefix = f"spark.kubernetes.{prefix}."
        return {key.removeprefix(prefix): value for key, value in conf.items() if key.startswith(prefix)}

    metadata, pod = own.template.metadata, own.template.spec
    # Spark runs in the container of this name, and failing that in the first.
    main, *others = sorted(pod.containers, key=lambda each: each.name != f"spark-kubernetes-{role}") or [
        wire.Container(role)
    ]
    requests = main.resources.requests | _requests(spec, own, conf, role)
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
    return wire.Pod(metadata, pod)


def _requests(spec: _Spec, own: _Role, conf: dict[str, str], role: str) -> wire.Quantities:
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
        least = _mebibytes(conf.get(f"spark.{role}.minMemoryOverhead", _LEAST_OVERHEAD))
        memory = heap + max(int(heap * _factor(factor)), least)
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
    found = _SIZE.fullmatch(str(size).strip().lower())
    if found is None:
        raise InputError(f"{str(size)[:40]!r} is not a size that Spark reads, such as 512m or 4g")
    return int(found[1]) << 10 * "bkmgtp".index((found[2] or unit)[0]) >> 20
