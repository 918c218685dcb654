"""Kueue's ClusterQueues, Cohorts, LocalQueues and ResourceFlavors, in v1beta1 or v1beta2."""

from dataclasses import dataclass
from dataclasses import field as dataclass_field
from typing import Literal

from msgspec import field

from gangline.formats.errors import InputError
from gangline.formats.kubernetes import wire

GROUP = "kueue.x-k8s.io"
VERSIONS = ("v1beta2", "v1beta1", "v1alpha1")
PLURALS = {
    "ClusterQueue": "clusterqueues",
    "Cohort": "cohorts",
    "LocalQueue": "localqueues",
    "ResourceFlavor": "resourceflavors",
}

Quantity = str | int | float
_StopPolicy = Literal["None", "Hold", "HoldAndDrain"]


class ResourceQuota(wire.Wire, forbid_unknown_fields=True):
    """One resource of one flavor. A misspelt limit must not pass for none."""

    name: str
    nominal_quota: Quantity
    borrowing_limit: Quantity | None = None
    lending_limit: Quantity | None = None


class _FlavorQuotas(wire.Wire):
    name: str
    resources: list[ResourceQuota]


class _ResourceGroup(wire.Wire):
    flavors: list[_FlavorQuotas]


class _FairSharing(wire.Wire):
    weight: Quantity = 1


class _BorrowWithinCohort(wire.Wire):
    policy: Literal["Never", "LowerPriority"] = "Never"


class _Preemption(wire.Wire):
    reclaim_within_cohort: Literal["Never", "LowerPriority", "Any"] = "Never"
    borrow_within_cohort: _BorrowWithinCohort = field(default_factory=_BorrowWithinCohort)
    within_cluster_queue: Literal["Never", "LowerPriority", "LowerOrNewerEqualPriority"] = "Never"


class QuotaSpec(wire.Wire):
    """What a Cohort and a ClusterQueue have in common."""

    resource_groups: list[_ResourceGroup] = []
    fair_sharing: _FairSharing = field(default_factory=_FairSharing)


class _CohortSpec(QuotaSpec):
    parent_name: str = ""
    parent: str = ""  # in v1alpha1


class _ClusterQueueSpec(QuotaSpec):
    cohort_name: str = ""
    cohort: str = ""  # in v1beta1
    queueing_strategy: str = ""
    namespace_selector: wire.LabelSelector | None = None  # which selects none
    preemption: _Preemption = field(default_factory=_Preemption)
    admission_checks: list[str] = []
    admission_checks_strategy: wire.Present | None = None
    admission_scope: wire.Present | None = None
    concurrent_admission_policy: wire.Present | None = None
    stop_policy: _StopPolicy = "None"


class _LocalQueueSpec(wire.Wire):
    cluster_queue: str = ""
    stop_policy: _StopPolicy = "None"
    fair_sharing: _FairSharing = field(default_factory=_FairSharing)


class _FlavorSpec(wire.Wire):
    node_labels: dict[str, str] = {}
    tolerations: list[wire.Present] = []
    topology_name: str = ""


class Cohort(wire.Object):
    """Queues that lend to each other. One that is named and does not exist counts as an empty one."""

    spec: _CohortSpec = field(default_factory=_CohortSpec)

    @property
    def parent(self) -> str:
        return self.spec.parent_name or self.spec.parent


class ClusterQueue(wire.Object):
    """A quota for each flavor and resource."""

    spec: _ClusterQueueSpec = field(default_factory=_ClusterQueueSpec)

    @property
    def parent(self) -> str:
        return self.spec.cohort_name or self.spec.cohort


class LocalQueue(wire.Object):
    """A namespace's way into a ClusterQueue."""

    spec: _LocalQueueSpec = field(default_factory=_LocalQueueSpec)


class ResourceFlavor(wire.Object):
    """The nodes that have some labels."""

    spec: _FlavorSpec = field(default_factory=_FlavorSpec)


@dataclass
class KueueObjects:
    """Those of one cluster, by key."""

    cluster_queues: dict[str, ClusterQueue] = dataclass_field(default_factory=dict)
    cohorts: dict[str, Cohort] = dataclass_field(default_factory=dict)
    local_queues: dict[str, LocalQueue] = dataclass_field(default_factory=dict)
    flavors: dict[str, ResourceFlavor] = dataclass_field(default_factory=dict)

    def take(self, kind: str, api_version: str, data: wire.Json) -> bool:
        """Keeps an object if it is one of the four kinds. Tells whether it is."""
        spelling = next((each for each in PLURALS if each.lower() == kind.lower()), None)
        if spelling is None or api_version.partition("/")[0] not in (GROUP, ""):
            return False
        if spelling != kind:
            raise InputError(f"the kind must be spelled {spelling}")
        metadata = wire.decode(data, wire.Object).metadata
        if not metadata.name:
            raise InputError("it has no `metadata.name`")
        if kind == "ClusterQueue":
            self.cluster_queues[metadata.name] = wire.decode(data, ClusterQueue)
        elif kind == "Cohort":
            self.cohorts[metadata.name] = wire.decode(data, Cohort)
        elif kind == "LocalQueue":
            self.local_queues[metadata.key] = wire.decode(data, LocalQueue)
        else:
            self.flavors[metadata.name] = wire.decode(data, ResourceFlavor)
        return True
