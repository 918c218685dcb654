"""The metrics of queues and waiting pods. They are computed between passes, never during a scrape."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import cache, partial

from gangline.engine.api import Engine
from gangline.live import clock, metrics
from gangline.live.metrics import Samples, queue_label
from gangline.live.outbox.statuses import WAITING_FOR_VOLUMES, condition_reason, live_reason
from gangline.live.slices import in_slices
from gangline.model.gpus import AT
from gangline.model.plans import Waiting
from gangline.model.pods import GangId, Pod
from gangline.model.queues import Figures
from gangline.model.reasons import SchedulingGated, Unschedulable, WaitingForNodes, WaitingForRoom
from gangline.model.reports import QueueStatus
from gangline.model.resources import CPU

_UNSTARTED_AFTER_SECONDS = 60


class Gauges:
    """Adds up each queue's GPU-seconds, from the usage at one report until the next."""

    def __init__(self) -> None:
        self._gpus: defaultdict[str, float] = defaultdict(float)  # by queue, since then
        self._since = clock.monotonic()

    def count_gpu_seconds(self, engine: Engine) -> None:
        now = clock.monotonic()
        for queue, gpus in self._gpus.items():
            metrics.GPU_SECONDS.labels(queue_label(engine, queue)).inc(gpus * (now - self._since))
        self._gpus, self._since = defaultdict(float), now
        for queue, gpus in engine.gpus_by_queue().items():
            self._gpus[queue_label(engine, queue)] += gpus


def show_queues(statuses: Iterable[QueueStatus]) -> None:
    """Sets the gauges of each queue's quota, fair share, usage, demand and faults."""
    named = {status.queue.name: status for status in statuses}

    def samples(amounts: Mapping[str, Figures]) -> Samples:
        return {
            (name, resource): theirs.get(resource, 0) / (1000 if resource == CPU else 1)
            for name, theirs in amounts.items()
            for resource in (*named[name].share, *(r for r in theirs if AT in r))
        }

    metrics.QUEUE_QUOTA.samples = samples({name: status.queue.quota for name, status in named.items()})
    metrics.QUEUE_SHARE.samples = samples({name: status.share for name, status in named.items()})
    metrics.QUEUE_USE.samples = samples({name: status.use for name, status in named.items()})
    metrics.QUEUE_DEMAND.samples = samples({name: status.demand for name, status in named.items()})
    metrics.QUEUE_FAULTS.samples = {(name,): len(status.faults) for name, status in named.items()}


async def show_waits(
    engine: Engine, waiting: Mapping[GangId, list[Waiting]], waiting_for_volumes: Iterable[Pod], now: float
) -> Counter[str]:
    """Sets the gauges of waiting pods, and returns how many wait in each queue."""
    pods, longest = Counter[tuple[str, ...]](), dict[tuple[str, ...], float]()
    gangs, label_of = dict(engine.waiting_gangs), cache(partial(queue_label, engine))

    def count(gang: GangId) -> None:
        queue = label_of(gangs[gang].queue)
        for entry in waiting.get(gang, ()):
            pods[queue, live_reason(entry.reason)] += len(entry.pods)
            if not isinstance(entry.reason, SchedulingGated):
                longest[queue,] = max(longest.get((queue,), 0), now - min(pod.created for pod in entry.pods))

    known = engine.pods
    for pod in waiting_for_volumes:
        queue = label_of(engine.queue_of(known.get(pod.key, pod)))
        pods[queue, WAITING_FOR_VOLUMES] += 1
        longest[queue,] = max(longest.get((queue,), 0), now - pod.created)
    await in_slices(count, gangs)
    metrics.WAITING_PODS.samples, metrics.LONGEST_WAIT.samples = pods, longest
    by_queue: Counter[str] = Counter()
    for (queue, _), number in pods.items():
        by_queue[queue] += number
    return by_queue


async def show_requests(engine: Engine, waiting: Mapping[GangId, list[Waiting]], held_nodes: Iterable[str]) -> None:
    """Sets the gauges of the GPUs that an autoscaler is asked for, and of those that idle for waiting gangs."""
    gpus, label_of = defaultdict[tuple[str, ...], float](float), cache(partial(queue_label, engine))
    gangs, asking = dict(engine.waiting_gangs) if engine.settings.cluster_grows else {}, list[str]()

    def count(gang: GangId) -> None:
        for entry in filter(_asks_for_nodes, waiting.get(gang, ())):
            later = [pod for pod in gangs[gang].schedulable if pod.is_placeholder] if entry.shortfall else []
            gpus[label_of(gangs[gang].queue),] += engine.gpus_of([*entry.pods, *later])
            asking.extend(pod.key for pod in entry.pods)

    await in_slices(count, gangs)
    known = engine.pods
    pods = (pod for key in asking if (pod := known.get(key)) and pod.waits and engine.is_ours(pod))
    metrics.REQUESTED_GPUS.samples = gpus
    metrics.IDLE_FOR_GANGS.samples = {(): engine.gpus_idle_for(pods, held_nodes) if gangs else 0}


def _asks_for_nodes(entry: Waiting) -> bool:
    if entry.shortfall:
        return not entry.shortfall.scale_up.is_paused
    return not isinstance(entry.reason, WaitingForRoom) and (
        isinstance(entry.reason, WaitingForNodes) or condition_reason(entry.reason) == Unschedulable.__name__
    )


def show_stalled(engine: Engine, unstarted: Iterable[str], now: float) -> None:
    """Sets the gauge of GPUs held by gangs that have finished, or whose member has failed or not started."""
    pods, gangs, label_of = map(engine.pods.__getitem__, unstarted), engine.gangs, cache(partial(queue_label, engine))
    causes = {pod.membership.gang: "unstarted" for pod in pods if now - pod.started >= _UNSTARTED_AFTER_SECONDS}
    gpus = defaultdict[tuple[str, ...], float](float)
    causes |= {key: "failed" for key, gang in engine.incomplete_gangs.items() if not gang.facts.may_have_grown}
    for key, gang in engine.stalled_gangs.items():
        has_failed = any(not pod.occupies for pod in gang.stalled)
        causes[key] = "finished" if gang.is_finished else "failed" if has_failed else "unstarted"
    for key, cause in causes.items():
        if held := gangs.get(key):
            gpus[label_of(held.queue), cause] += engine.gpus_of(held.running)
    metrics.STALLED_GPUS.samples = gpus
