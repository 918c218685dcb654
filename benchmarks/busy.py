"""Shared clusters as they look on a working day: nearly full, of three GPU models, and with jobs of many kinds.

A job is plain data, from which both its manifests and the checks of a plan are made. A seed gives one cluster.
"""

import math
import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, count

from benchmarks import clusters
from benchmarks.clusters import GANG, GPU, GPUS_PER_NODE, HOST, NODES_PER_RACK, RACK, Manifest

MODEL, PRODUCT, JOB = "model", "nvidia.com/gpu.product", "job"  # labels
FULLNESS = 0.97

# GPUs, cores and GiB. No job asks for so much beside its GPUs that a node runs out of anything else first.
_MODELS = {"h100": (8, 128, 2048), "a100": (8, 96, 1024), "l40": (4, 48, 384)}
_RACK_MODELS = ("h100", "h100", "a100", "a100", "l40")
_DAEMONS = ("network", "gpu-metrics", "log-shipper")
# In a thousand jobs, how many have so many workers of so many GPUs.
_SIZES = {
    **{(1, 1): 450, (1, 2): 150, (1, 4): 120, (1, 8): 100},
    **{(2, 4): 25, (4, 4): 25, (2, 8): 56, (4, 8): 37, (8, 8): 19, (16, 8): 18},
}
_PRIORITIES = {0: 6, 100: 3, 1000: 1}
_APPETITES = (0.2, 0.5, 1, 1, 2, 3)  # what a team submits, against its quota
_LOG_OF_MEDIAN_RUNTIME, _SHORTEST, _LONGEST = 8.2, 120, 86_400  # seconds
_MAX_MISFITS = 300  # jobs that find no room, before a cluster counts as full

MEAN_GPU_SECONDS = (
    sum(n * gpus * share for (n, gpus), share in _SIZES.items()) / 1000 * math.exp(_LOG_OF_MEDIAN_RUNTIME + 0.5)
)


@dataclass(frozen=True, slots=True, eq=False)
class Node:
    name: str
    rack: str
    model: str
    gpus: int


@dataclass(frozen=True, slots=True, eq=False)
class Job:
    """A batch Job. Its workers are the ranks from 0, and a launcher without GPUs may follow them."""

    name: str
    queue: str
    priority: int
    workers: int
    gpus_each: int
    cores_each: int
    gib_each: int
    runtime: int
    submitted: float  # in seconds from `clusters.NOW`
    model: str
    has_launcher: bool
    is_elastic: bool
    is_in_one_rack: bool
    is_apart: bool
    has_budget: bool
    declares_runtime: bool

    @property
    def size(self) -> int:
        return self.workers + self.has_launcher

    @property
    def minimum(self) -> int:
        return self.size // 2 if self.is_elastic else self.size

    @property
    def gpus(self) -> int:
        return self.workers * self.gpus_each

    def gpus_of(self, rank: int) -> int:
        return self.gpus_each if rank < self.workers else 0

    def takes(self, node: Node) -> bool:
        return self.model in ("", node.model) and self.gpus_each <= node.gpus

    def owners(self) -> Iterator[Manifest]:
        """The Job, and its disruption budget if it has one."""
        metadata = {"name": self.name, "namespace": "default"}
        yield {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": metadata | {"uid": self.name, "creationTimestamp": clusters.timestamp(-self.submitted)},
            "spec": {"parallelism": self.size, "completions": self.size},
        }
        if self.has_budget:
            yield {
                "apiVersion": "policy/v1",
                "kind": "PodDisruptionBudget",
                "metadata": metadata,
                "spec": {"selector": {"matchLabels": {JOB: self.name}}},
                "status": {"disruptionsAllowed": 0},
            }

    def pod(self, rank: int, created: float, node: str = "", attempt: int = 0) -> Manifest:
        """One that has a node started when it was created."""
        is_worker, name = rank < self.workers, f"{self.name}-{rank}-{attempt}"
        pod = clusters.pod(name, queue=self.queue, node=node, age=-created, priority=self.priority)
        size = {"cpu": str(self.cores_each), "memory": f"{self.gib_each}Gi", GPU: str(self.gpus_each)}
        _resize(pod, size if is_worker else {"cpu": "2", "memory": "4Gi"})
        labels, notes = {JOB: self.name, "part": "worker" if is_worker else "launcher"}, {}
        if is_worker and self.model:
            pod["spec"]["nodeSelector"] = {MODEL: self.model}
        if is_worker and self.is_apart:
            pod["spec"]["affinity"] = _away_from({"matchLabels": dict(labels)})
        if self.size > 1:
            labels[GANG], notes["gangline.dev/min-members"] = self.name, str(self.minimum)
        if self.is_in_one_rack:
            notes["gangline.dev/topology-required"] = RACK
        if self.declares_runtime:
            notes["gangline.dev/max-runtime"] = f"{self.runtime * 3 // 2}s"
        pod["metadata"]["labels"] |= labels
        pod["metadata"] |= {"uid": name, "annotations": notes, "ownerReferences": _owner("batch/v1", "Job", self.name)}
        return pod


def member_of(pod: str) -> tuple[str, int]:
    """The job's name and the rank, from a pod's name or key."""
    job, rank, _ = pod.rpartition("/")[2].rsplit("-", 2)
    return job, int(rank)


class BusyCluster:
    """Nodes, teams in departments, the jobs that fill the nodes, and those that have waited for up to an hour."""

    def __init__(
        self, nodes: int, teams: int, waiting: int, seed: int, has_reserves: bool = False, by_model: bool = False
    ) -> None:
        """With `by_model`, each team's quota is split among the models as the cluster is."""
        self.by_model = by_model
        self.random, self._numbers, self._has_reserves = random.Random(seed), count(), has_reserves
        self.nodes = {node.name: node for node in map(_node, range(nodes))}
        self.gpus = sum(node.gpus for node in self.nodes.values())
        sizes = {f"team-{index}": self.random.uniform(1, 5) for index in range(teams)}
        departments = max(round(math.sqrt(teams)), 2)
        self.department_of = {team: f"department-{index % departments}" for index, team in enumerate(sizes)}
        self.quota: Counter[str] = Counter()  # of teams and of departments
        for team, size in sizes.items():
            self.quota.update(dict.fromkeys(self.path(team), int(self.gpus * size / sum(sizes.values()))))
        self._appetites = dict.fromkeys(sizes, 0.0)
        for team in sizes:
            self.shift_appetite(team)
        self.running = dict(self._fill())  # the node of each rank
        self.waiting = [self.new_job(-self.random.randrange(3600)) for _ in range(waiting)]

    def path(self, team: str) -> tuple[str, str]:
        return team, self.department_of[team]

    def shift_appetite(self, team: str) -> None:
        self._appetites[team] = max(self.quota[team], 1) * self.random.choice(_APPETITES)

    def new_job(self, submitted: float) -> Job:
        def chance(probability: float) -> bool:
            return self.random.random() < probability

        def pick(weights: dict):
            return self.random.choices(list(weights), list(weights.values()))[0]

        workers, gpus = pick(_SIZES)
        models = [model for model, (offered, *_) in _MODELS.items() if offered >= gpus]
        models = [model for model in models if model in _RACK_MODELS[: math.ceil(len(self.nodes) / NODES_PER_RACK)]]
        has_launcher = workers > 1 and chance(0.4)
        return Job(
            name=f"job-{next(self._numbers)}",
            queue=pick(self._appetites),
            priority=pick(_PRIORITIES),
            workers=workers,
            gpus_each=gpus,
            cores_each=gpus * self.random.choice((4, 8, 10)),
            gib_each=gpus * self.random.choice((32, 64, 80)),
            runtime=round(min(max(self.random.lognormvariate(_LOG_OF_MEDIAN_RUNTIME, 1), _SHORTEST), _LONGEST)),
            submitted=submitted,
            model=self.random.choice(models) if chance(0.6) else "",
            has_launcher=has_launcher,
            is_elastic=workers > 1 and not has_launcher and chance(0.15),
            is_in_one_rack=1 < workers <= NODES_PER_RACK // 2 and chance(0.4),
            is_apart=workers > 1 and chance(0.4),
            has_budget=chance(0.05),
            declares_runtime=chance(0.5),
        )

    def infrastructure(self) -> Iterator[Manifest]:
        """The queues, the nodes and the DaemonSets' pods."""
        for department in sorted(set(self.department_of.values())):
            yield self._queue(department)
        for index, (team, department) in enumerate(self.department_of.items()):
            reserve = {"reserve": {GPU: self.quota[team] // 4}} if self._has_reserves and index % 10 == 0 else {}
            yield self._queue(team, parent=department, **reserve)
        for manifest, node in zip(clusters.nodes(len(self.nodes)), self.nodes.values(), strict=True):
            gpus, cores, gib = _MODELS[node.model]
            room = {"cpu": str(cores), "memory": f"{gib}Gi", "pods": "110", GPU: str(gpus)}
            manifest["metadata"]["labels"] |= dict.fromkeys([MODEL, *[PRODUCT] * self.by_model], node.model)
            yield manifest | {"status": manifest["status"] | {"capacity": room, "allocatable": room}}
            yield from (_daemon(name, node.name) for name in _DAEMONS)

    def manifests(self) -> Iterator[Manifest]:
        yield from self.infrastructure()
        for job in chain(self.running, self.waiting):
            yield from job.owners()
            nodes = self.running.get(job, [""] * job.size)
            yield from (job.pod(rank, job.submitted, node) for rank, node in enumerate(nodes))

    def _queue(self, name: str, **spec: object) -> Manifest:
        queue = clusters.queue(name, self.quota[name], **spec)
        if self.by_model:
            teams = [team for team in self.department_of if name in self.path(team)]
            queue["spec"]["quota"] = {
                f"{GPU}@{model}": sum(self.quota[team] * gpus // self.gpus for team in teams)
                for model, gpus in self._gpus_by_model.items()
            }
        return queue

    @cached_property
    def _gpus_by_model(self) -> Counter[str]:
        return Counter(node.model for node in self.nodes.values() for _ in range(node.gpus))

    def _fill(self) -> Iterator[tuple[Job, list[str]]]:
        """By first fit, with one worker of a job on a node."""
        free, idle, misfits = {node: node.gpus for node in self.nodes.values()}, self.gpus, 0
        while idle > self.gpus * (1 - FULLNESS) and misfits < _MAX_MISFITS:
            job = self.new_job(0)
            if not (nodes := _first_fit(job, free)):
                misfits += 1
                continue
            idle -= job.gpus
            for node in nodes:
                free[node] -= job.gpus_each
                if not free[node]:
                    del free[node]
            # A job is found running in proportion to its length, which makes these runtimes e times as long.
            runtime = min(round(job.runtime * math.e), _LONGEST)
            job = replace(job, runtime=runtime, submitted=-self.random.randrange(1, runtime))
            yield job, [node.name for node in nodes] + [nodes[0].name] * job.has_launcher


def hopeless(nodes: int, gangs: int) -> Iterator[Manifest]:
    """Gangs within their quota that need four whole nodes, where the borrowers' department owes one and a bit.

    The borrowers' own queue is far above its quota, so only a count that includes its parent refuses the gangs.
    """
    held, owed, size = GPUS_PER_NODE - 1, 10, 4
    yield from clusters.nodes(nodes)
    yield clusters.queue("owner", size * GPUS_PER_NODE)
    yield clusters.queue("department", nodes * held - owed)
    yield clusters.queue("borrower", GPUS_PER_NODE, parent="department")
    yield clusters.queue("lender", nodes * held - owed - GPUS_PER_NODE, parent="department")
    for index in range(nodes * held):
        node = clusters.node_name(index // held)
        yield clusters.pod(f"borrower-{index}", queue="borrower", node=node, age=600 + index)
    for name in (f"job-{index}" for index in range(gangs)):
        yield from clusters.gang(name, size, GPUS_PER_NODE, queue="owner", age=30, affinity=clusters.apart(name))


def exclusive(nodes: int, pods: int) -> Iterator[Manifest]:
    """Jobs of two half nodes that share a host with no other job, as `mismatchLabelKeys` has it after admission."""
    yield from clusters.nodes(nodes)
    for name in (f"job-{index}" for index in range(pods // 2)):
        others = [{"key": GANG, "operator": "Exists"}, {"key": GANG, "operator": "NotIn", "values": [name]}]
        yield from clusters.gang(name, 2, GPUS_PER_NODE // 2, affinity=_away_from({"matchExpressions": others}))


def _node(index: int) -> Node:
    name, model = clusters.node_name(index), _RACK_MODELS[index // NODES_PER_RACK % len(_RACK_MODELS)]
    return Node(name, clusters.labels_of(name)[RACK], model, _MODELS[model][0])


def _first_fit(job: Job, free: dict[Node, int]) -> list[Node]:
    found: dict[str, list[Node]] = {}
    for node, gpus in free.items():
        if gpus >= job.gpus_each and job.takes(node):
            nodes = found.setdefault(node.rack if job.is_in_one_rack else "", [])
            nodes.append(node)
            if len(nodes) == job.workers:
                return nodes
    return []


def _daemon(name: str, node: str) -> Manifest:
    pod = clusters.pod(f"{name}-{node}", 0, node=node, age=2 * _LONGEST)
    _resize(pod, {"cpu": "200m", "memory": "256Mi"})
    pod["spec"]["schedulerName"] = "default-scheduler"
    owner = _owner("apps/v1", "DaemonSet", name)
    pod["metadata"] |= {"namespace": "kube-system", "labels": {"app": name}, "ownerReferences": owner}
    return pod


def _resize(pod: Manifest, size: dict[str, str]) -> None:
    pod["spec"]["containers"][0]["resources"] = {"requests": size, "limits": size}


def _owner(api_version: str, kind: str, name: str) -> list[Manifest]:
    return [{"apiVersion": api_version, "kind": kind, "name": name, "uid": name, "controller": True}]


def _away_from(selector: Manifest) -> Manifest:
    terms = [{"labelSelector": selector, "topologyKey": HOST}]
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
