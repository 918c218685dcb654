"""KAI: PodGroups, Queues and Topologies. Nothing waits for a status."""

import math
from typing import Annotated

from msgspec import Meta, field
from msgspec.structs import replace

from gangline.formats.dialects.common import DialectFields, plain_group, those_set
from gangline.formats.dialects.peer_keys import ignored_keys
from gangline.formats.errors import InputError
from gangline.formats.kubernetes import keys, wire
from gangline.formats.kubernetes.topology_requests import KAI_LEVELS
from gangline.formats.quantities import parse_duration
from gangline.model import owners, queues, topologies
from gangline.model.owners import SCHEDULER_NAMES, Dialect
from gangline.model.pods import Protection
from gangline.model.resources import CPU, GPU, MAX_AMOUNT, MEMORY
from gangline.model.selectors import Operator, Requirement
from gangline.model.topologies import Levels, Subgroup

GROUP_API_VERSION, QUEUE_API_VERSION = "scheduling.run.ai/v2alpha2", "scheduling.run.ai/v2"
TOPOLOGY_API_VERSION = "kai.scheduler/v1alpha1"
QUEUE_PREFIX = "KAI Queue "

_KAI = "kai.scheduler/"
QUEUE_LABELS, MINIMUM = (_KAI + "queue", "runai/queue"), _KAI + "batch-min-member"
_GROUP, PREEMPTIBILITY = "pod-group-name", _KAI + "preemptibility"
PRIORITY_CLASS = "priorityClassName"
_SUBGROUP = _KAI + "subgroup-name"
_IGNORED = tuple(_KAI + name for name in ("preemption-delay", "node-pool"))
GRACE_PERIOD = _KAI + "staleness-grace-period"
NOTEBOOK = "notebook-name"
_PROTECTIONS = {"preemptible": Protection.NONE, "non-preemptible": Protection.NOT_PREEMPTIBLE}
_DEFAULT_PRIORITY = 100
_MAX_WEIGHT = 1_000_000
_MAX_DEPTH = 16

KEYS = frozenset({*QUEUE_LABELS, MINIMUM, _GROUP, PREEMPTIBILITY, GRACE_PERIOD, *KAI_LEVELS, *_IGNORED})

_Amount = Annotated[float, Meta(ge=-1, le=1e30)]


class _Constraint(wire.Wire):
    topology: str = ""
    required_topology_level: str = ""
    preferred_topology_level: str = ""


class _Subgroup(wire.Wire):
    name: str = ""
    parent: str = ""
    min_member: wire.Count | None = None
    min_sub_group: wire.Count | None = None
    topology_constraint: _Constraint = field(default_factory=_Constraint)


class _GroupSpec(_Subgroup):
    queue: str = ""
    priority_class_name: str = ""
    preemptibility: str = ""
    sub_groups: list[_Subgroup] = []
    preemption_delay: str = ""
    staleness_grace_period: str = ""


class PodGroup(wire.Object):
    """KAI's PodGroup."""

    spec: _GroupSpec = field(default_factory=_GroupSpec)


class _Allowance(wire.Wire):
    """A queue's figures for one resource. A number that is left out is 0, even a limit, and -1 has no end."""

    quota: _Amount = 0
    limit: _Amount = 0
    over_quota_weight: _Amount = 0


class _Allowances(wire.Wire):
    gpu: _Allowance = field(default_factory=_Allowance)
    cpu: _Allowance = field(default_factory=_Allowance)
    memory: _Allowance = field(default_factory=_Allowance)


class _QueueSpec(wire.Wire):
    parent_queue: str = ""
    priority: int = _DEFAULT_PRIORITY
    preempt_min_runtime: str | None = None
    reclaim_min_runtime: str | None = None
    resources: _Allowances = field(default_factory=_Allowances)


class Queue(wire.Object):
    """KAI's Queue."""

    spec: _QueueSpec = field(default_factory=_QueueSpec)


class _Level(wire.Wire):
    node_label: str = ""
    alias: str = ""


class _TopologySpec(wire.Wire):
    levels: list[_Level] = []


class Topology(wire.Object):
    """KAI's Topology: the node labels that name a network's levels."""

    spec: _TopologySpec = field(default_factory=_TopologySpec)


def read_pod_fields(pod: wire.Pod) -> DialectFields | None:
    labels, notes = pod.metadata.labels, pod.metadata.annotations
    is_named = pod.spec.scheduler_name == SCHEDULER_NAMES[Dialect.KAI]
    if not is_named and KEYS.isdisjoint(notes) and KEYS.isdisjoint(labels):
        return None
    queue = next(filter(None, map(labels.get, QUEUE_LABELS)), "")
    if is_named and not queue and "project" in labels:
        queue = "-".join(filter(None, (labels["project"], labels.get(_KAI + "node-pool"))))
    return DialectFields(
        Dialect.KAI,
        notes.get(_GROUP, ""),
        minimum=notes.get(MINIMUM),
        role=labels.get(_SUBGROUP, ""),
        queue=queue,
        priority_class=labels.get(PRIORITY_CLASS) or (_class_by_kind(pod) if is_named and _GROUP not in notes else ""),
        repair_timeout=_grace_period(notes.get(GRACE_PERIOD) or labels.get(GRACE_PERIOD, "")),
        protection=protection_in(pod.metadata),
    )


def protection_in(metadata: wire.Metadata) -> Protection | None:
    """The protection that KAI's label gives, if it is set."""
    return _PROTECTIONS.get(metadata.labels.get(PREEMPTIBILITY, ""))


def read_group(group: PodGroup) -> owners.PodGroup:
    spec, topology = group.spec, _topology(group.spec.topology_constraint)
    parents = [subgroup.parent for subgroup in spec.sub_groups]
    roles = {each.name: each.min_member or 0 for each in spec.sub_groups if each.name not in parents}
    some_only = any(
        each.min_sub_group is not None and each.min_sub_group < parents.count(each.name)
        for each in (spec, *spec.sub_groups)
    )
    ignored = [("preemptionDelay (see the setting evictionDelay)", spec.preemption_delay)]
    subgroups = _subgroups(spec.sub_groups, topology.source)
    minimum = max(1 if spec.min_member is None else spec.min_member, sum(roles.values()), bool(topology or subgroups))
    return replace(
        plain_group(Dialect.KAI, group.metadata, int(minimum)),
        roles=tuple(sorted(roles.items())),
        queue=spec.queue,
        priority_class=spec.priority_class_name,
        protection=_PROTECTIONS.get(spec.preemptibility),
        topology=topology,
        subgroups=subgroups,
        repair_timeout=_grace_period(spec.staleness_grace_period),
        unsupported="a minSubGroup that leaves some subgroups out" * some_only,
        omits_subgroups=some_only,
        ignored=those_set(ignored) + ignored_keys(group.metadata),
    )


def read_queue(source: Queue) -> queues.ForeignQueue:
    spec, given = source.spec, source.spec.resources
    allowances = {GPU: (given.gpu, 1), CPU: (given.cpu, 1), MEMORY: (given.memory, 10**6)}
    runtimes = {parse_duration(text) for text in (spec.preempt_min_runtime, spec.reclaim_min_runtime) if text}
    weight = max(given.gpu.over_quota_weight, 0)

    def whole(amount: float, unit: int) -> int:
        return min(math.floor(amount * unit), MAX_AMOUNT)

    queue = queues.Queue(
        source.metadata.name,
        spec.parent_queue,
        # Naming a resource makes siblings be compared on it, which a cpu quota that was merely left out does not ask.
        {r: whole(a.quota, unit) for r, (a, unit) in allowances.items() if a.quota > 0 or (r == GPU and a.quota == 0)},
        {r: whole(a.limit, unit) for r, (a, unit) in allowances.items() if a.limit >= 0},
        weight=min(math.ceil(weight), _MAX_WEIGHT),
        priority=spec.priority - _DEFAULT_PRIORITY,
        min_runtime=max(runtimes, default=None),
        counts_all_gpus=True,
    )
    ignored = those_set(
        [
            ("a part of a GPU in its quota or limit (rounded down)", given.gpu.quota % 1 or given.gpu.limit % 1),
            ("a fraction in overQuotaWeight (rounded up)", weight % 1),
            (
                "overQuotaWeight for cpu or memory (that of gpu holds for all)",
                {given.cpu.over_quota_weight, given.memory.over_quota_weight} - {0, weight},
            ),
            (
                "separate runtimes for preempting and reclaiming (the longer holds for both)",
                runtimes and spec.preempt_min_runtime != spec.reclaim_min_runtime,
            ),
        ]
    )
    ignored += ignored_keys(source.metadata)
    unlimited = frozenset(resource for resource, (allowance, _) in allowances.items() if allowance.quota < 0)
    return queues.ForeignQueue(QUEUE_PREFIX + queue.name, Dialect.KAI, queue, unlimited, ignored=ignored)


def read_topology(topology: Topology) -> Levels:
    aliases = tuple((level.alias, level.node_label) for level in topology.spec.levels if level.alias)
    return Levels(topology.metadata.name, tuple(level.node_label for level in topology.spec.levels), aliases)


def _class_by_kind(pod: wire.Pod) -> str:
    """The priority class that KAI's pod-grouper would give a pod that names none, where that is not `train`."""
    labels, owner = pod.metadata.labels, pod.metadata.controller
    if pod.spec.priority_class_name or owner is None:
        return ""
    if owner.kind == "ReplicaSet" and keys.TEMPLATE_HASH in labels:
        return "inference"
    return "build" if owner.kind in ("StatefulSet", "Notebook") and NOTEBOOK in labels else ""


def _grace_period(text: str) -> float | None:
    """How long a broken gang may run. A negative time is for ever, and one that cannot be read gets that benefit."""
    if not text:
        return None
    try:
        return math.inf if text.startswith("-") else parse_duration(text)
    except InputError:
        return math.inf


def _topology(constraint: _Constraint, source: str = "") -> topologies.Topology:
    preferred = tuple(filter(None, [constraint.preferred_topology_level]))
    return topologies.Topology(constraint.required_topology_level, preferred, constraint.topology or source)


def _subgroups(given: list[_Subgroup], source: str) -> tuple[Subgroup, ...]:
    """A PodGroup's subgroups, each with a selector for its pods.

    Pods name only the leaves, so a subgroup's pods are those of all below it.
    """
    by_name = {each.name: each for each in given}
    below: dict[str, list[str]] = {name: [] for name in by_name}
    for leaf in by_name:
        name = leaf
        for _ in range(_MAX_DEPTH):  # parents may go round in a circle
            if name not in by_name:
                break
            below[name].append(leaf)
            name = by_name[name].parent
    subgroups = (
        Subgroup(name, (Requirement(_SUBGROUP, Operator.IN, tuple(below[name])),), topology)
        for name in sorted(by_name, key=lambda name: -len(below[name]))
        if (topology := _topology(by_name[name].topology_constraint, source))
    )
    return tuple(subgroups)
