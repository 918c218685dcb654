"""Volcano: PodGroups, Queues and HyperNodes."""

import math
from typing import Annotated, Literal

import re2
from msgspec import Meta, field
from msgspec.structs import replace

from gangline.formats.dialects.common import DialectFields, least_resources, plain_group, those_set
from gangline.formats.dialects.peer_keys import ignored_keys, unhonoured
from gangline.formats.errors import InputError
from gangline.formats.kubernetes import wire
from gangline.formats.kubernetes.pod_spec import read_selector
from gangline.formats.kubernetes.requests import amounts
from gangline.model import owners, queues, topologies
from gangline.model.owners import SCHEDULER_NAMES, Dialect, Partitioning
from gangline.model.pods import Protection
from gangline.model.resources import CPU, MEMORY
from gangline.model.topologies import EVERY_TIER, HYPERNODE_TIER, Members, Subgroup, Topology

API_VERSION, TOPOLOGY_API_VERSION = "scheduling.volcano.sh/v1beta1", "topology.volcano.sh/v1alpha1"
QUEUE_PREFIX = "Volcano Queue "
QUEUE_NAME, MINIMUM = "scheduling.volcano.sh/queue-name", "scheduling.volcano.sh/group-min-member"

GROUP, ROLE, PREEMPTABLE = "scheduling.k8s.io/group-name", "volcano.sh/task-spec", "volcano.sh/preemptable"
# On the pods of a Volcano Job, which outlive its PodGroup.
JOBS_QUEUE = "volcano.sh/queue-name"
_WAITING_TIME = "sla-waiting-time"  # it has no prefix
HIERARCHY, HIERARCHY_WEIGHTS = "volcano.sh/hierarchy", "volcano.sh/hierarchy-weights"
_QUIET = re2.Options()
_QUIET.log_errors = False
_TRUE = ("1", "t", "T", "true", "True", "TRUE")
_ROOT = "root"
_WEIGHT = re2.compile(r"[0-9]{1,6}(\.[0-9]*)?")

KEYS = frozenset({GROUP, QUEUE_NAME, MINIMUM, PREEMPTABLE, _WAITING_TIME})


class Network(wire.Wire):
    """A `networkTopology`: the highest tier that a gang or a subgroup may span."""

    mode: Literal["hard", "soft"] = "hard"
    highest_tier_allowed: int | None = None
    highest_tier_name: str = ""


class _SubgroupPolicy(wire.Wire):
    name: str = ""
    sub_group_size: wire.Count = 1
    min_sub_groups: wire.Count = 0
    label_selector: wire.LabelSelector = field(default_factory=wire.LabelSelector)
    match_label_keys: list[str] = []
    network_topology: Network | None = None


class _GroupSpec(wire.Wire):
    min_member: wire.Count = 0
    min_task_member: dict[str, wire.Count] = {}
    queue: str = ""
    priority_class_name: str = ""
    min_resources: wire.Quantities = {}
    network_topology: Network | None = None
    sub_group_policy: list[_SubgroupPolicy] = []


class _GroupStatus(wire.Wire):
    phase: str = ""


class PodGroup(wire.Object):
    """Volcano's PodGroup. Its controllers wait for the phase in its status."""

    spec: _GroupSpec = field(default_factory=_GroupSpec)
    status: _GroupStatus = field(default_factory=_GroupStatus)


class _Guarantee(wire.Wire):
    resource: wire.Quantities = {}


class _NodeGroups(wire.Wire):
    required: list[str] = field(default_factory=list, name=wire.REQUIRED)
    preferred: list[str] = field(default_factory=list, name=wire.PREFERRED)


class _Affinity(wire.Wire):
    node_group_affinity: _NodeGroups = field(default_factory=_NodeGroups)
    node_group_anti_affinity: _NodeGroups = field(default_factory=_NodeGroups)


class _QueueSpec(wire.Wire):
    weight: Annotated[int, Meta(ge=0, le=65535)] = 1
    capability: wire.Quantities = {}
    deserved: wire.Quantities = {}
    guarantee: _Guarantee = field(default_factory=_Guarantee)
    reclaimable: bool = True
    parent: str = ""
    priority: int = 0
    affinity: _Affinity = field(default_factory=_Affinity)
    dequeue_strategy: str = ""
    extend_clusters: list[wire.Present] = []


class _QueueStatus(wire.Wire):
    state: str = ""


class Queue(wire.Object):
    """Volcano's Queue."""

    spec: _QueueSpec = field(default_factory=_QueueSpec)
    status: _QueueStatus = field(default_factory=_QueueStatus)


class _Pattern(wire.Wire):
    pattern: Annotated[str, Meta(max_length=1000)] = ""


class _MemberSelector(wire.Wire):
    exact_match: wire.Named | None = None
    regex_match: _Pattern | None = None
    label_match: wire.LabelSelector | None = None


class _Member(wire.Wire):
    type: Literal["Node", "HyperNode"]
    selector: _MemberSelector = field(default_factory=_MemberSelector)


class _HyperNodeSpec(wire.Wire):
    tier: int = 0
    tier_name: str = ""
    members: list[_Member] = []


class HyperNode(wire.Object):
    """Volcano's HyperNode: one network domain, made of nodes or of other HyperNodes."""

    spec: _HyperNodeSpec = field(default_factory=_HyperNodeSpec)


def read_pod_fields(pod: wire.Pod) -> DialectFields | None:
    labels, notes = pod.metadata.labels, pod.metadata.annotations
    if (
        KEYS.isdisjoint(notes)
        and KEYS.isdisjoint(labels)
        and pod.spec.scheduler_name != SCHEDULER_NAMES[Dialect.VOLCANO]
    ):
        return None
    return DialectFields(
        Dialect.VOLCANO,
        notes.get(GROUP, ""),
        minimum=notes.get(MINIMUM),
        role=notes.get(ROLE) or labels.get(ROLE, ""),
        queue=notes.get(QUEUE_NAME) or notes.get(JOBS_QUEUE, ""),
        protection=protection_in(pod.metadata),
        ignored=(_WAITING_TIME,) * (_WAITING_TIME in notes),
    )


def read_group(group: PodGroup) -> owners.PodGroup:
    spec, topology, policies = group.spec, _topology(group.spec.network_topology), group.spec.sub_group_policy
    subgroups = tuple(
        Subgroup(each.name, read_selector(each.label_selector), theirs, tuple(each.match_label_keys))
        for each in policies
        if (theirs := _topology(each.network_topology))
    )
    minimum = max(spec.min_member, sum(each.sub_group_size * each.min_sub_groups for each in policies))
    # Volcano heeds the roles' minimums only where they add up to no more than the group's.
    roles = spec.min_task_member if sum(spec.min_task_member.values()) <= spec.min_member else {}
    partitionings = tuple(
        Partitioning(
            each.name,
            read_selector(each.label_selector),
            tuple(each.match_label_keys),
            each.sub_group_size,
            each.min_sub_groups,
        )
        for each in policies
    )
    asked = unhonoured(group.metadata)
    keeps_together = topology or subgroups or any(each.size > 1 for each in partitionings)
    return replace(
        plain_group(Dialect.VOLCANO, group.metadata, minimum or int(bool(keeps_together))),
        roles=tuple(sorted(roles.items())),
        queue=spec.queue,
        priority_class=spec.priority_class_name,
        protection=protection_in(group.metadata),
        resources=least_resources(spec.min_resources),
        topology=topology,
        subgroups=subgroups,
        partitionings=partitionings,
        phase=group.status.phase,
        unsupported=asked.unsupported,
        ignored=asked.ignored + (_WAITING_TIME,) * (_WAITING_TIME in group.metadata.annotations),
    )


def read_queue(source: Queue) -> queues.ForeignQueue:
    spec, name = source.spec, source.metadata.name
    quota, reserve = amounts(spec.deserved, "deserved"), amounts(spec.guarantee.resource, "guarantee")
    limit = {
        r: amount for r, amount in amounts(spec.capability, "capability").items() if amount or r not in (CPU, MEMORY)
    }
    affinities = spec.affinity.node_group_affinity, spec.affinity.node_group_anti_affinity
    queue = queues.Queue(
        name,
        "" if spec.parent == _ROOT else spec.parent,
        {r: max(quota.get(r, 0), reserve.get(r, 0)) for r in sorted(quota | reserve)},
        limit,
        reserve,
        spec.weight or 1,
        spec.priority,
        spec.reclaimable,
        suspend=source.status.state not in ("", "Open"),
        unreadable="gangline cannot honour its required node-group affinity"
        * any(each.required for each in affinities),
    )
    path = [] if queue.parent else _weighted_path(source.metadata.annotations)
    above: list[queues.Queue] = []
    for step, weight in path[:-1]:
        parent = above[-1].name if above else ""
        above.append(queues.Queue(f"{parent or _ROOT}.{step}", parent, weight=math.ceil(weight)))
    if path:
        queue = replace(queue, parent=above[-1].name if above else "", weight=math.ceil(path[-1][1]))
    is_placed = path or source.metadata.annotations.get(HIERARCHY) == _ROOT
    ignored = ignored_keys(source.metadata, (HIERARCHY, HIERARCHY_WEIGHTS) if is_placed else ()) + those_set(
        [
            ("a fraction in hierarchy-weights (rounded up)", any(weight % 1 for _, weight in path)),
            ("its preferred node-group affinity", any(each.preferred for each in affinities)),
            ("dequeueStrategy: fifo (a refused job never holds up its queue)", spec.dequeue_strategy == "fifo"),
            ("extendClusters", spec.extend_clusters),
            ("the root queue's capability (give the queues below it limits)", name == _ROOT and limit),
            ("priority as an order alone (a higher one also gets the surplus first)", spec.priority),
        ]
    )
    return queues.ForeignQueue(
        QUEUE_PREFIX + name, Dialect.VOLCANO, None if name == _ROOT else queue, ignored=ignored, above=tuple(above)
    )


def _weighted_path(notes: dict[str, str]) -> list[tuple[str, float]]:
    """A queue's path below the root in the tree of hierarchical DRF, with the weights. Empty if it cannot be read."""
    steps, weights = (notes.get(key, "").split("/") for key in (HIERARCHY, HIERARCHY_WEIGHTS))
    if len(steps) != len(weights) or len(steps) > queues.MAX_DEPTH or not all(map(_WEIGHT.fullmatch, weights)):
        return []
    names = (re2.sub("[^a-z0-9]+", "-", step.lower()).strip("-") for step in steps)
    path = [(name, max(float(weight), 1)) for name, weight in zip(names, weights, strict=True)]
    return path[steps[0] == _ROOT :] if all(name for name, _ in path) else []


def read_hypernode(hypernode: HyperNode) -> topologies.HyperNode:
    spec = hypernode.spec
    nodes, children = (_members([m.selector for m in spec.members if m.type == kind]) for kind in ("Node", "HyperNode"))
    return topologies.HyperNode(hypernode.metadata.name, spec.tier, spec.tier_name, nodes, children)


def _topology(network: Network | None) -> Topology:
    """The topology that a `networkTopology` asks for. In either mode Volcano seeks the lowest tier that fits."""
    if network is None:
        return Topology()
    tier = network.highest_tier_name or network.highest_tier_allowed
    return Topology(f"{HYPERNODE_TIER}{tier}" if network.mode == "hard" and tier is not None else "", (EVERY_TIER,))


def _members(selectors: list[_MemberSelector]) -> Members:
    patterns = tuple(each.regex_match.pattern for each in selectors if each.regex_match)
    for pattern in patterns:
        try:
            re2.compile(pattern, _QUIET)
        except re2.error:
            raise InputError(f"the pattern {pattern[:40]!r} cannot be read as a Go regular expression") from None
    return Members(
        frozenset(each.exact_match.name for each in selectors if each.exact_match),
        patterns,
        tuple(read_selector(each.label_match) for each in selectors if each.label_match),
    )


def protection_in(metadata: wire.Metadata) -> Protection | None:
    """The protection that Volcano's key gives, if it is set. A value that is no truth value means false."""
    value = metadata.annotations.get(PREEMPTABLE, metadata.labels.get(PREEMPTABLE))
    return None if value is None else Protection.NONE if value in _TRUE else Protection.NOT_PREEMPTIBLE
