"""Checks of placements on a busy cluster, from its jobs as plain data and with none of the engine's code."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from benchmarks.busy import BusyCluster, Job
from benchmarks.checks import require


class Placed(NamedTuple):
    """A pod that runs on a node, or has room held there."""

    job: Job
    rank: int
    node: str

    @property
    def gpus(self) -> int:
        return self.job.gpus_of(self.rank)


def gpus_by_node(pods: Iterable[Placed]) -> Counter[str]:
    used: Counter[str] = Counter()
    for pod in pods:
        used[pod.node] += pod.gpus
    return used


def check_room(cluster: BusyCluster, pods: Iterable[Placed]) -> None:
    for node, gpus in gpus_by_node(pods).items():
        require(gpus <= cluster.nodes[node].gpus, f"{node} was over-committed")


def check_gangs(cluster: BusyCluster, pods: Iterable[Placed]) -> None:
    """Each job among these has its minimum, on the nodes that it asks for."""
    by_job = defaultdict(list)
    for pod in pods:
        by_job[pod.job].append(pod)
    for job, theirs in by_job.items():
        workers = [cluster.nodes[pod.node] for pod in theirs if pod.gpus]
        racks = {cluster.nodes[pod.node].rack for pod in theirs}
        require(len(theirs) >= job.minimum, f"{job.name} is below its minimum")
        require(all(map(job.takes, workers)), f"{job.name} is on another model than it asks for")
        require(not job.is_apart or len(set(workers)) == len(workers), f"workers of {job.name} share a host")
        require(not job.is_in_one_rack or len(racks) == 1, f"{job.name} spans racks")


def check_models(cluster: BusyCluster, pods: Iterable[Placed]) -> None:
    """The workers of each job among these have one model."""
    models = {(pod.job, cluster.nodes[pod.node].model) for pod in pods if pod.gpus}
    require(len(models) == len(dict(models)), "a job's workers are on two models")


def quota_met(cluster: BusyCluster, pods: Iterable[Placed]) -> float:
    """The percentage that teams hold, with these pods, of what their whole jobs could take within their quotas."""
    possible: Counter[str] = Counter()
    held: Counter[str] = Counter()
    for job in cluster.running:
        possible[job.queue] += job.gpus
    for job in cluster.waiting:
        if possible[job.queue] + job.gpus <= cluster.quota[job.queue]:
            possible[job.queue] += job.gpus
    for pod in pods:
        held[pod.job.queue] += pod.gpus
    due = possible & cluster.quota
    return 100 * (held & due).total() / due.total() if due else 100
