"""What other schedulers' labels, annotations and resources mean for us.

Under their prefixes a key is read, or harmless, or named. One that is not listed here is named in a warning, so that a
key of a newer release is never dropped in silence.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from gangline.formats.kubernetes import keys, topology_requests, wire
from gangline.model.reasons import VOLCANO_GATE

# With their subdomains.
DOMAINS = ("kai.scheduler", "run.ai", "runai", "volcano.sh", "kueue.x-k8s.io", "hami.io", "koordinator.sh")


def _under(domain: str, names: str) -> list[str]:
    return [f"{domain}/{name}" for name in names.split()]


# These are read in one place only.
_LABELS = frozenset({*_under("kai.scheduler", "queue preemptibility subgroup-name"), "runai/queue"})
_ANNOTATIONS = frozenset(
    {
        *_under("kai.scheduler", "batch-min-member topology segment-size"),
        *topology_requests.KAI_LEVELS,
        *(topology_requests.VOLCANO_MODE, topology_requests.VOLCANO_TIER),
        *_under("scheduling.volcano.sh", "queue-name group-min-member"),
        *_under("gang.scheduling.koordinator.sh", "name min-available"),
    }
)
_READ = (
    "kai.scheduler/staleness-grace-period",
    *_under("volcano.sh", "preemptable queue-name task-spec job-name task-index partition-id"),
)
# Records, and orders to a webhook, a controller or a node's agent, which carries them out whoever binds the pod.
_HARMLESS = (
    *_under(
        "kai.scheduler",
        """top-owner-metadata skip-podgrouper last-start-timestamp last-eviction-timestamp stale-podgroup-timestamp
        numa-placement-observed numa-placement-predicted accounting type""",
    ),
    "runai/shared-gpu-configmap",
    *_under(
        "volcano.sh",
        """job-namespace job-version job-type job-retry-count template-uid controller-out-of-sync createdByJobFlow
        createdByJobTemplate cronjob-scheduled-timestamp resource-group qos-level network-bandwidth-rate
        colocation-config colocation-config-name enable-quota-burst quota-burst-time closed-by-parent
        job-allocated-hypernode topology-decision predicate-time bind-phase bind-time gpu-index devices-to-allocate
        vgpu-ids-new vgpu-node vgpu-time""",
    ),
    *_under("scheduling.volcano.sh", "group-name group-min-resources"),
    *_under(
        "kueue.x-k8s.io",
        """queue-name local-queue-name cluster-queue-name priority-class priority-boost max-exec-time-seconds managed
        workload podset tas role-hash elastic-job admission-gated-by prebuilt-workload-name job-uid job-owner-gvk
        job-owner-name job-min-parallelism job-completions-equal-parallelism is-group-workload retriable-in-group
        pod-group-name pod-group-total-count pod-group-fast-admission pod-group-serving pod-group-pod-index
        pod-group-pod-index-label pod-index-offset pod-suspending-parent podset-group-name podset-slice-size
        podset-unconstrained-topology safe-to-forcefully-delete stopping multikueue-origin multikueue-origin-uid
        multikueue-worker-workload-pod raycluster-generation raycluster-podset-replica-sizes workload-slice-name
        workload-slice-replacement-for""",
    ),
    *_under("hami.io", "webhook bind-phase bind-time vgpu-node vgpu-time vgpu-mig-allocations"),
    *_under("koordinator.sh", "qosClass priority-class networkQOS oom-score-adj oom-score-adj-spec eviction-enabled"),
    *_under("scheduling.koordinator.sh", "device-allocated resource-status reservation-allocated reservation-ignored"),
    "node.koordinator.sh/extended-resource-spec",
    "gang.scheduling.koordinator.sh/total-number",
)
_QUIET = frozenset({*_READ, *_HARMLESS, *_LABELS, *_ANNOTATIONS})
_QUIET_PATTERN = re.compile(
    r"provreq\.kueue\.x-k8s\.io/.*|internal\.scheduling\.koordinator\.sh/.*|hami\.io/.*-(allocated|to-allocate)"
)

FRACTION, _CHOICE, _NUMA = "a GPU fraction", "a choice among a node's devices", "NUMA alignment"
# Annotations that placing the pod would break: what each asks for, and what in its value does so, if not anything.
DEMANDS: dict[str, tuple[str, tuple[str, ...]]] = {
    **dict.fromkeys(("gpu-fraction", "gpu-memory"), (FRACTION, ())),
    "volcano.sh/numa-topology-policy": (_NUMA, ("restricted", "single-numa-node")),
    "nvidia.com/numa-bind": (_NUMA, ("true",)),
    "nvidia.com/vgpu-mode": (FRACTION, ()),
    "scheduling.koordinator.sh/numa-topology-spec": (_NUMA, ("Restricted", "SingleNUMANode")),
    "scheduling.koordinator.sh/resource-spec": ("pinned cpus", ("requiredCPUBindPolicy",)),
    "scheduling.koordinator.sh/reservation-affinity": ("a Koordinator Reservation", ()),
    **dict.fromkeys(
        _under("scheduling.koordinator.sh", "device-allocate-hint device-joint-allocate gpu-partition-spec"),
        (_CHOICE, ()),
    ),
    "gang.scheduling.koordinator.sh/groups": ("several gangs that start together", (",",)),
    "gang.scheduling.koordinator.sh/network-topology-spec": ("Koordinator's network topology", ("MustGather",)),
}
_DEMAND_PATTERNS = {
    re.compile(r"(nvidia\.com|kai\.scheduler)/container\..+\.gpu-(memory|compute)\..+"): FRACTION,
    # HAMi's, under each vendor's domain.
    re.compile(r"[^/]+/(no-?)?use-((gpu|dcu|mlu)(type|uuid)|(gpu|neuron|xpu)-uuid|va|biren)"): _CHOICE,
}
# Kueue turns these into node selectors before it lifts its gate. One of its marks shows that it has the pod.
_KUEUE_REQUIRED = _under(
    "kueue.x-k8s.io",
    "podset-required-topology podset-slice-required-topology podset-slice-required-topology-constraints",
)
_KUEUE_TOPOLOGIES = frozenset({*_KUEUE_REQUIRED, "kueue.x-k8s.io/podset-preferred-topology"})
_KUEUE_MARKS = frozenset(_under("kueue.x-k8s.io", "workload podset tas managed queue-name"))

# Resources that work only if their own scheduler picks the device: Volcano's, Koordinator's and HAMi's.
_FRACTION_RESOURCES = re.compile(
    r"volcano\.sh/v?gpu-.*|(koordinator\.sh|kubernetes\.io)/gpu([-.](core|memory|memory-ratio|shared))?"
    r"|(nvidia|amd)\.com/(gpumem|gpumem-percentage|gpucores)|nvidia\.com/priority|hygon\.com/dcu(mem|cores)"
    r"|cambricon\.com/mlu\.smlu\..*|enflame\.com/gcu-(core|memory)|kunlunxin\.com/vxpu.*"
    r"|metax-tech\.com/(sgpu|vcore|vmemory)|mthreads\.com/sgpu-.*|iluvatar\.ai/.*\.v(Core|Mem)"
    r"|huawei\.com/Ascend.*-(core|memory)"
)
_DEVICE_RESOURCES = ("koordinator.sh/rdma", "koordinator.sh/fpga")

# What a redacted snapshot must keep, for the same pods to wait.
KEY_WORDS = (
    *(*DOMAINS, *DEMANDS, *_KUEUE_TOPOLOGIES, *_QUIET, *_DEVICE_RESOURCES, VOLCANO_GATE),
    "container gpu-memory compute request limit no use nouse gputype dcutype mlutype gpuuuid uuid xpu va biren",
    "gpumem gpucores percentage ratio core priority hygon dcumem dcucores cambricon mlu smlu enflame gcu kunlunxin",
    "vxpu metax-tech sgpu vcore vmemory mthreads iluvatar vCore vMem huawei Ascend",
)
VALUE_WORDS = tuple(word for _, words in DEMANDS.values() for word in words)


class Unhonoured(NamedTuple):
    """What an object asks for in other schedulers' terms, and does not get."""

    unsupported: str = ""  # the first thing without which its pods must not be placed
    ignored: tuple[str, ...] = ()


_NOTHING = Unhonoured()


def unhonoured(metadata: wire.Metadata, gates: tuple[str, ...] = ()) -> Unhonoured:
    """What a pod, with these gates, or a PodGroup asks for in vain."""
    labels, notes = metadata.labels, metadata.annotations
    if not gates and not any(map(is_peers, labels)) and not any(map(is_peers, notes)):
        return _NOTHING
    is_kueues = any(key in _KUEUE_MARKS for key in (*labels, *notes)) or any("kueue" in gate for gate in gates)
    demands = {key: words for key, value in notes.items() if (words := _demand(key, value))}
    if not is_kueues:
        demands |= {key: "a topology that Kueue has not assigned" for key in _KUEUE_REQUIRED if key in notes}
    named = {*_unknown(metadata)} - demands.keys() - (_KUEUE_TOPOLOGIES if is_kueues else set())
    if VOLCANO_GATE in gates:
        named.add(VOLCANO_GATE)
    if (keys.KUEUE_GROUP in labels or keys.KUEUE_GROUP in notes) and keys.KUEUE_GROUP_SIZE not in notes:
        named.add(f"{keys.KUEUE_GROUP} without the annotation {keys.KUEUE_GROUP_SIZE}")
    first = min(demands, default="")
    return Unhonoured(first and f"{demands[first]} (the annotation {first})", tuple(sorted(named)))


def ignored_keys(metadata: wire.Metadata, read: tuple[str, ...] = ()) -> tuple[str, ...]:
    """The keys of an owner or a queue that have no effect, given those that its own reader takes."""
    return tuple(sorted({*_unknown(metadata)} - {*read} - _KUEUE_TOPOLOGIES))


@lru_cache(maxsize=1024)
def unsupported_resource(resource: str) -> str:
    """What a request for this resource stands for, if we cannot honour it."""
    if _FRACTION_RESOURCES.fullmatch(resource):
        return f"{FRACTION} (the resource {resource})"
    return f"{_CHOICE} (the resource {resource})" if resource in _DEVICE_RESOURCES else ""


@lru_cache(maxsize=4096)
def is_peers(key: str) -> bool:
    """Whether another scheduler gives this key a meaning."""
    return _has_their_prefix(key) or key in DEMANDS or any(pattern.fullmatch(key) for pattern in _DEMAND_PATTERNS)


def _has_their_prefix(key: str) -> bool:
    prefix = key.rpartition("/")[0]
    return any(prefix == domain or prefix.endswith("." + domain) for domain in DOMAINS)


def _demand(key: str, value: str) -> str:
    if key in DEMANDS:
        words, signs = DEMANDS[key]
        return words if not signs or any(sign in value for sign in signs) else ""
    return next((words for pattern, words in _DEMAND_PATTERNS.items() if is_peers(key) and pattern.fullmatch(key)), "")


def _unknown(metadata: wire.Metadata) -> Iterator[str]:
    labels, notes = metadata.labels, metadata.annotations
    for key in filter(is_peers, (*labels, *notes)):
        if key in _LABELS and key not in labels:
            yield f"{key} as an annotation (it must be a label)"
        elif key in _ANNOTATIONS and key not in notes:
            yield f"{key} as a label (it must be an annotation)"
        elif key not in _QUIET and _has_their_prefix(key) and not _QUIET_PATTERN.fullmatch(key):
            yield key
