"""The cluster on which a trace is replayed, and the pods that stand for a job on it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, lru_cache
from itertools import accumulate, repeat
from typing import NamedTuple

from msgspec.structs import replace

from gangline.engine.api import Engine
from gangline.formats.errors import InputError
from gangline.model.gpus import AT, model_of
from gangline.model.names import nearest
from gangline.model.nodes import Node
from gangline.model.pod_spec import PodSpec
from gangline.model.pods import GangId, Membership, Pod, PodPolicy, Protection
from gangline.model.queues import DEFAULT_QUEUE, Queue
from gangline.model.resources import PODS
from gangline.model.selectors import NodeTerm, Operator, Requirement, matches
from gangline.model.settings import Settings
from gangline.model.traces import TraceJob
from gangline.render.messages import counted
from gangline.simulate.models import labels_meant

MAX_PODS = 100_000  # of one job

_USUAL_GPU = "nvidia.com/gpu"
_NAMESPACE = "trace"


class _OpenNodes(NamedTuple):
    """The nodes that take a job that asks for some models."""

    labels: tuple[str, ...]  # their values of the model label; none for any
    sizes: Counter[int]  # how many of them have so many GPUs


class Machine:
    """Some nodes or, with none, one pool of GPUs in which a job is a single pod and nothing is fragmented."""

    def __init__(
        self, nodes: Sequence[Node], queues: Mapping[str, Queue], resource: str, is_pool: bool, settings: Settings
    ) -> None:
        self.nodes, self.resource, self.is_pool = nodes, resource, is_pool
        self.queues = {name: replace(queue, namespaces=None) for name, queue in queues.items()}  # traces have none
        self.gpus = sum(node.allocatable[resource] for node in nodes)
        self.model_of = {node.name: model_of(node, settings) for node in nodes}
        self._label = label = settings.gpu_model_label
        self.models = {n.labels[label]: self.model_of[n.name] for n in nodes if self.model_of[n.name]}  # by the label
        self._open_to = cache(self._find_open_to)

    @classmethod
    def pool(cls, gpus: int, engine: Engine) -> "Machine":
        if any(
            AT in r
            for queue in engine.queues.values()
            for r in (*queue.quota, *queue.limit, *queue.reserve, *(queue.user_limit or ()))
        ):
            raise InputError("-f: the queues name GPU models, which one pool does not have; give nodes too")
        named = Counter(r for q in engine.queues.values() for r in (*q.quota, *q.limit) if engine.is_gpu(r))
        resource = max(sorted(named), key=named.__getitem__, default=_USUAL_GPU)
        return cls([Node("pool", {}, {resource: gpus, PODS: gpus})], engine.queues, resource, True, engine.settings)

    @classmethod
    def of_nodes(cls, engine: Engine) -> "Machine":
        """A machine of the engine's nodes, with the kind of GPU that they have most of.

        A trace tells nothing of tolerations, so taints are dropped. Jobs select a model by its label, so a node
        whose devices alone name one is given that label.
        """
        nodes = [n for n in engine.nodes() if not n.cordoned and matches(engine.settings.pool, n.labels)]
        kinds = sorted({resource for node in nodes for resource in node.allocatable if engine.is_gpu(resource)})
        offered = {r: sum(node.allocatable.get(r, 0) for node in nodes) for r in kinds}
        if not any(offered.values()):
            raise InputError("-f: no node that takes pods has a GPU in status.allocatable")
        resource = max(offered, key=offered.__getitem__)
        label = engine.settings.gpu_model_label
        with_gpus = [
            replace(node, taints=(), labels={label: node.device_model, **node.labels})
            if node.device_model
            else replace(node, taints=())
            for node in nodes
            if node.allocatable.get(resource)
        ]
        return cls(with_gpus, engine.queues, resource, False, engine.settings)

    def queue_of(self, job: TraceJob) -> str:
        return job.queue if job.queue in self.queues else DEFAULT_QUEUE

    def why_unfit(self, job: TraceJob) -> str:
        if job.gpus > self.gpus:
            return f"larger than the machine's {counted(self.gpus, 'GPU')}"
        for model in job.component_models or (job.model,):
            if not self._open_to(model).sizes:
                near = nearest(model, self.models.values())
                return f"no node has the model {model[:60]}" + (f"; the nearest is {near}" if near else "")
        sizes = self._split(job)
        for gpus, model in sizes:
            if gpus > (largest := max(self._open_to(model).sizes)):
                return f"a pod larger than any node's {counted(largest, 'GPU')}" + f" of {model[:60]}" * bool(model)
        return f"more than {MAX_PODS:,} pods" if sizes.total() > MAX_PODS else ""

    def pods_for(self, job: TraceJob, name: str, scheduler: str, now: float, grace: float) -> list[Pod]:
        """The pods of a job's gang. That is as old as the job, so an eviction does not cost it its place in line."""
        sizes = self._split(job)
        membership = Membership(GangId(_NAMESPACE, name, "trace"), sizes.total(), created=job.submit)
        protection = Protection.NONE if job.preemptible else Protection.NOT_PREEMPTIBLE
        policy = PodPolicy(self.queue_of(job), protection, runtime=job.declared, grace=grace, user=job.user)
        return [
            Pod(
                key=f"{_NAMESPACE}/{name}-{rank}",
                namespace=_NAMESPACE,
                name=f"{name}-{rank}",
                uid=f"{name}-{rank}",
                labels={},
                spec=_spec(self.resource, gpus, self._label, self._open_to(model).labels),
                membership=membership,
                scheduler=scheduler,
                policy=policy,
                priority=job.priority,
                created=now,
            )
            for rank, (gpus, model) in enumerate(sizes.elements())
        ]

    def _split(self, job: TraceJob) -> Counter[tuple[int, str]]:
        """How many pods a job has of each size and model. Where it does not say, the fewest that the nodes can take."""
        if self.is_pool:
            return Counter({(job.gpus, ""): 1})
        components, pods = job.components or [(job.gpus, job.pods)], Counter[tuple[int, str]]()
        for (gpus, given), model in zip(components, job.component_models or repeat(job.model), strict=False):
            sizes = _split_evenly(gpus, given, self._open_to(model).sizes)
            pods.update({(size, model): count for size, count in sizes.items()})
        return pods

    def _find_open_to(self, model: str) -> _OpenNodes:
        """Where no node has a model, a job's is left aside."""
        if not model or not self.models:
            return _OpenNodes((), Counter(node.allocatable[self.resource] for node in self.nodes))
        labels = labels_meant(model, self.models)
        theirs = (node for node in self.nodes if node.labels.get(self._label) in labels)
        return _OpenNodes(tuple(sorted(labels)), Counter(node.allocatable[self.resource] for node in theirs))


def _split_evenly(gpus: int, given: int, sizes: Counter[int]) -> Counter[int]:
    for pods in [given] if given else (-(-gpus // size) for size in sorted(sizes, reverse=True)):
        each, larger = divmod(gpus, pods)
        if given or sum(size // (each + bool(larger)) * count for size, count in sizes.items()) >= pods:
            return +Counter({each + 1: larger, each: pods - larger})
    return Counter({1: gpus})


def recorded_peak(jobs: Iterable[TraceJob]) -> int | None:
    """The most GPUs that were in use at once when the jobs really ran."""
    changes: list[tuple[float, int]] = []
    for job in jobs:
        if job.recorded_start is not None:
            changes += (job.recorded_start, job.gpus), (job.recorded_start + max(job.runtime, 0.001), -job.gpus)
    return max(accumulate(change for _, change in sorted(changes)), default=None)


@lru_cache(maxsize=4096)
def _spec(resource: str, gpus: int, label: str, values: tuple[str, ...]) -> PodSpec:
    terms = (NodeTerm((Requirement(label, Operator.IN, values),)),) if values else None
    return PodSpec(tuple(sorted({resource: gpus, PODS: 1}.items())), node_terms=terms)
