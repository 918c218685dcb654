"""Kubernetes' own PodGroup, as of 1.36 and 1.37."""

from typing import Annotated

from msgspec import Meta, field
from msgspec.structs import replace

from gangline.formats.dialects.common import DialectFields, plain_group, those_set
from gangline.formats.kubernetes import wire
from gangline.model import owners
from gangline.model.owners import Dialect
from gangline.model.topologies import Topology

API_VERSIONS = ("scheduling.k8s.io/v1beta1", "scheduling.k8s.io/v1alpha3", "scheduling.k8s.io/v1alpha2")


class _Gang(wire.Wire):
    min_count: Annotated[int, Meta(ge=1)]


class _Policy(wire.Wire):
    gang: _Gang | None = None


class _Spec(wire.Wire):
    scheduling_policy: _Policy = field(default_factory=_Policy)
    scheduling_constraints: wire.SchedulingConstraints = field(default_factory=wire.SchedulingConstraints)
    priority: int | None = None
    priority_class_name: str = ""
    preemption_policy: str = ""
    disruption_mode: str | dict[str, wire.Present] = ""
    parent_composite_pod_group_name: str = ""
    resource_claims: list[wire.Present] = []


class PodGroup(wire.Object):
    """Kubernetes' own PodGroup."""

    spec: _Spec = field(default_factory=_Spec)


def read_pod_fields(pod: wire.Pod) -> DialectFields | None:
    if pod.spec.workload_ref:
        return DialectFields(Dialect.UPSTREAM, unsupported="a Workload of Kubernetes 1.35 (spec.workloadRef)")
    link = pod.spec.scheduling_group
    return DialectFields(Dialect.UPSTREAM, link.pod_group_name) if link and link.pod_group_name else None


def read_group(group: PodGroup) -> owners.PodGroup:
    spec = group.spec
    gang, levels = spec.scheduling_policy.gang, spec.scheduling_constraints.topology
    unsupported = those_set(
        [
            ("parentCompositePodGroupName", spec.parent_composite_pod_group_name),
            ("resourceClaims", spec.resource_claims),
            ("more than one topology key", len(levels) > 1),
        ]
    )
    goes_whole = spec.disruption_mode in ("PodGroup", "All", "all") or (
        isinstance(spec.disruption_mode, dict) and "all" in spec.disruption_mode
    )
    return replace(
        plain_group(Dialect.UPSTREAM, group.metadata, gang.min_count if gang else int(bool(levels))),
        priority=spec.priority,
        priority_class=spec.priority_class_name,
        may_evict=spec.preemption_policy != "Never",
        topology=Topology(levels[0].key if levels else ""),
        unsupported=" and ".join(unsupported),
        goes_whole=goes_whole,
    )
