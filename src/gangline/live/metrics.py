"""What `/metrics` serves; docs/reference/metrics.md describes it. No metric has a label per pod, gang or node."""

from collections.abc import Container, Iterable, Mapping, Sequence

from prometheus_client import REGISTRY, Counter, Gauge, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from gangline.engine.api import Engine
from gangline.live import clock
from gangline.model.queues import DEFAULT_QUEUE

Samples = Mapping[tuple[str, ...], float]  # by label values


class Table(Collector):
    """A gauge whose series are replaced all at once, since a scrape on another thread must not see it half filled."""

    def __init__(self, name: str, documentation: str, labels: Sequence[str]) -> None:
        self.samples: Samples = {}
        self._name, self._documentation, self._labels = name, documentation, labels
        REGISTRY.register(self)

    def collect(self) -> Iterable[GaugeMetricFamily]:
        family = GaugeMetricFamily(self._name, self._documentation, labels=self._labels)
        for labels, value in self.samples.items():
            family.add_metric(labels, value)
        return [family]


def _counter(name: str, documentation: str, label: str, values: Iterable[str]) -> Counter:
    """A counter with a series at 0 for each value. Otherwise an alert on its increase would miss the first event."""
    counter = Counter(name, documentation, [label])
    for value in values:
        counter.labels(value)
    return counter


DISAGREEMENT_KINDS = ("infeasible", "would-wait", "other-node", "would-start", "in-part", "would-evict", "would-keep")

_PASS_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_WAIT_BUCKETS = (1, 5, 15, 60, 300, 900, 3600, 4 * 3600, 12 * 3600, 24 * 3600, 72 * 3600)
_BY_RESOURCE = ["queue", "resource"]

LEADER = Gauge("gangline_leader", "1 while this process schedules, or dry-runs")
IN_SYNC = Gauge("gangline_in_sync", "1 while the cluster is read and watched")
SETTINGS_VALID = Gauge("gangline_settings_valid", "0 while the settings file cannot be used")
CLOCK_SKEW = Gauge("gangline_clock_skew_seconds", "How far this machine's clock is ahead of the API server's")
CLOCK_SKEW.set_function(clock.skew)
API_ERRORS = Counter("gangline_api_errors", "Failed requests to the API server; code 0 is no answer", ["code"])
REPAIRS = _counter("gangline_repairs", "Errors that a resync found in our own state", "kind", ("ledger", "wakeup"))
DISAGREEMENTS = _counter("gangline_disagreements", "Gangs on which a dry run disagrees", "kind", DISAGREEMENT_KINDS)

PASS_SECONDS = Histogram("gangline_pass_seconds", "Time to decide one pass", buckets=_PASS_BUCKETS)
BINDS = Counter("gangline_binds", "Pods bound")
BIND_FAILURES = _counter(
    "gangline_bind_failures", "Pods that had to back off", "cause", ("refused", "volumes", "claims", "lost")
)
SHUNNED_NODES = Gauge("gangline_shunned_nodes", "Nodes that are tried last, because pods keep failing there")
UNMET_RESERVATIONS = Gauge("gangline_unmet_reservations", "Reservations for queues that cannot be met as things stand")

WAIT_SECONDS = Histogram("gangline_wait_seconds", "From a pod's creation to its bind", ["queue"], buckets=_WAIT_BUCKETS)
WAITING_PODS = Table("gangline_waiting_pods", "Pods that wait", ["queue", "reason"])
LONGEST_WAIT = Table("gangline_longest_wait_seconds", "The age of the oldest pod that waits, gates aside", ["queue"])
PARKED_GANGS = Gauge("gangline_parked_gangs", "Waiting gangs that passes leave out until something could help them")
HELD_OBJECTS = Gauge("gangline_held_objects", "Pods and claims that wait to be taken in, for want of time")
UNREACHED_GANGS = Gauge(
    "gangline_unreached_gangs", "Waiting gangs that the last pass left to the next, for want of time"
)

QUEUE_QUOTA = Table("gangline_queue_quota", "Quota, in cores, bytes or devices", _BY_RESOURCE)
QUEUE_SHARE = Table("gangline_queue_fair_share", "Fair share, in cores, bytes or devices", _BY_RESOURCE)
QUEUE_USE = Table("gangline_queue_use", "Use, in cores, bytes or devices", _BY_RESOURCE)
QUEUE_DEMAND = Table("gangline_queue_demand", "Demand, in cores, bytes or devices", _BY_RESOURCE)
QUEUE_FAULTS = Table("gangline_queue_faults", "Problems in a queue's definition", ["queue"])
GPU_SECONDS = Counter("gangline_gpu_seconds", "GPU time held by running pods", ["queue"])
STALLED_GPUS = Table(
    "gangline_stalled_gpus",
    "GPUs held by finished gangs, or ones with a failed or unstarted member",
    ["queue", "cause"],
)

CLUSTER_GROWS = Gauge("gangline_cluster_grows", "1 while the setting clusterGrows is on, or an autoscaler is found")
REQUESTED_GPUS = Table("gangline_requested_gpus", "GPUs of the waiting pods for which nodes are asked", ["queue"])
IDLE_FOR_GANGS = Table("gangline_gpus_idle_for_gangs", "Free GPUs that are kept for gangs that cannot start yet", [])

EVICTIONS = Counter("gangline_evictions", "Pods evicted, by their queue", ["queue", "reason"])
LOST_GPU_SECONDS = Counter("gangline_lost_gpu_seconds", "Victims' GPU time since their start or checkpoint", ["queue"])
BRAKED_GANGS = Gauge("gangline_braked_gangs", "Gangs that may not evict, because they kept evicting each other")
EVICTIONS_PAUSED = Gauge("gangline_evictions_paused", "1 while the setting pauseEvictions is on")

OF_THE_LEADER = (
    WAITING_PODS,
    LONGEST_WAIT,
    QUEUE_QUOTA,
    QUEUE_SHARE,
    QUEUE_USE,
    QUEUE_DEMAND,
    QUEUE_FAULTS,
    STALLED_GPUS,
    REQUESTED_GPUS,
    IDLE_FOR_GANGS,
)


def queue_label(engine: Engine, queue: str) -> str:
    """The label value for a queue's name. Anyone can label a pod, so only a real Queue gets a series of its own."""
    return queue if queue in engine.queues or queue == DEFAULT_QUEUE else "(unknown)"


def forget_queues(names: Container[str]) -> None:
    """Drops the series of queues that have been deleted, which would else be served for ever."""
    for metric in (WAIT_SECONDS, GPU_SECONDS, EVICTIONS, LOST_GPU_SECONDS):
        samples = (
            sample for family in metric.collect() for sample in family.samples if sample.labels["queue"] in names
        )
        for labels in {tuple(value for key, value in sample.labels.items() if key != "le") for sample in samples}:
            metric.remove(*labels)
