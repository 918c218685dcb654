"""Pods, reduced to what scheduling reads, so that most changes to their status leave the value equal."""

import math
from enum import Enum, IntEnum, auto

from msgspec import Struct

from gangline.model.devices import PodClaim
from gangline.model.pod_spec import PodSpec
from gangline.model.reasons import Blocker
from gangline.model.scale_ups import ScaleUp
from gangline.model.selectors import Labels
from gangline.model.topologies import Rank, TopologyRequest
from gangline.model.volumes import AttachedVolume, Mount

# The name under which the API server records the fields that we write.
FIELD_MANAGER = "gangline"
# Our DisruptionTarget conditions begin with this, so that we know them again after a restart.
EVICTION_SIGNATURE = "gangline: "
# The writer of a nomination that is written nowhere: it holds a lost member's node for its replacement.
HELD = "held for a replacement"
# Kubernetes' default for terminationGracePeriodSeconds.
DEFAULT_GRACE = 30.0


class Phase(Enum):
    """A pod's phase, with Pending and Running as one."""

    ACTIVE = auto()
    SUCCEEDED = auto()
    FAILED = auto()


class Protection(IntEnum):
    """Why a pod may not be evicted. Of several reasons, the highest holds."""

    NONE = 0
    OUTSIDE = auto()  # a member runs outside the pool
    SYSTEM = auto()  # a DaemonSet's pod, a mirror pod or a system-critical one
    NOT_PREEMPTIBLE = auto()


class PodPolicy(Struct, frozen=True, gc=False):
    """How a pod shares the cluster: its queue, and what decides whether it evicts or is evicted."""

    queue: str = ""  # as its own label names it
    protection: Protection = Protection.NONE
    may_evict: bool = True
    checkpointed: float = -math.inf
    runtime: float = math.inf  # as declared
    is_service: bool = False  # its controller keeps it running for ever
    comes_back: bool = True  # something makes it again once it is evicted
    do_not_disrupt: bool = False  # its user has asked autoscalers to leave it alone
    grace: float = DEFAULT_GRACE  # how long it may take to stop
    user: str = ""  # as its own keys name them
    ends_itself: bool = False  # its runtime is what is left until its Job's deadline, when Kubernetes ends it
    has_a_default_runtime: bool = False  # it is its queue's, so the pod has broken no word by passing it
    own_runtime: float = 0  # what the pod itself declares, if that deadline comes sooner
    has_unreadable_runtime: bool = False


class GangId(Struct, frozen=True, order=True, cache_hash=True, gc=False):
    """A gang's identity."""

    namespace: str
    name: str
    # What ties the members together. It keeps a lone pod, a label and a Job of one name apart.
    tie: str = ""

    @property
    def is_lone(self) -> bool:
        return not self.tie

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class OwnerFacts(Struct, frozen=True, gc=False):
    """What a gang's owners and its PodGroup say of it as a whole."""

    essentials: int = 0  # how many essential members it needs, whether or not they exist
    goes_whole: bool = False
    start_size: int = 0  # the minimum that it starts or started with, if that could be edited; 0 if unknown
    generation: int = 0  # of the owner that gave that minimum, at the time
    may_have_grown: bool = False  # it runs below its present minimum, and nothing tells what it started with
    repair_timeout: float | None = None  # in place of its queue's
    replacement_due: float = -math.inf  # when the owner's backoff for a lost member ends
    is_restarting: bool = False
    finished: float | None = None  # when its job ended


NO_FACTS = OwnerFacts()


class Membership(Struct, frozen=True, gc=False):
    """What one pod says about its gang."""

    gang: GangId
    minimum: int | None = None
    role: str = ""
    role_minimum: int = 0
    started_with: int = 0  # the gang's `start_size`, as its bind recorded it
    started_at_generation: int = 0  # likewise, its `generation`
    # From its owners:
    is_essential: bool = False  # it is in the minimum, and is evicted only with its whole gang
    subgroup: str = ""  # members with the same one start and are evicted together
    subgroup_size: int = 0
    facts: OwnerFacts = NO_FACTS
    roles: tuple[tuple[str, int], ...] = ()  # every role's minimum, whether or not such pods exist
    created: float | None = None
    is_of_this_run: bool = False  # whatever its controller


class Link(Struct, frozen=True, gc=False):
    """Where to find what a pod does not say itself. The engine's `PodGrouper` follows it."""

    owner_group: GangId  # the pods that are grouped together
    controller_kind: str = ""
    group: str = ""  # a PodGroup's key
    replicated: str = ""  # a Deployment's or StatefulSet's key
    workload: str = ""  # a Workload's alias
    workload_gang: GangId | None = None  # the owner group that its operator's labels alone would put it in
    run: str = ""  # the same for pods of one attempt or revision
    attempt: int | None = None  # how often its owner had restarted when it was made
    parent: str = ""  # the role of the member that it is made for, and is deleted with
    size: int | None = None  # of its gang, as its operator has noted it
    bundle: str = ""
    part: str = ""  # its role as its operator gives it, whatever other labels say
    wants_all: bool = False  # its minimum is all that its owner runs at once
    dialect: str = ""
    queue: str = ""  # as another scheduler's label or annotation names it
    priority_class: str = ""
    protection: Protection | None = None
    started_preemptible: bool = False  # as its bind recorded; an owner cannot protect it after that
    repair_timeout: float | None = None
    topology_request: TopologyRequest = TopologyRequest()
    ignored: tuple[str, ...] = ()  # labels and annotations that only lose some of their effect


class Pod(Struct, frozen=True, gc=False):
    """A pod of any scheduler, waiting, running or finished."""

    key: str  # namespace/name
    namespace: str
    name: str
    uid: str
    labels: Labels
    spec: PodSpec
    membership: Membership
    scheduler: str
    policy: PodPolicy = PodPolicy()
    priority: int = 0
    created: float = math.inf  # a manifest that was never submitted is the newest
    controller: str = ""  # its UID
    node: str = ""
    started: float = math.inf  # when it came to its node
    phase: Phase = Phase.ACTIVE
    deleted: float | None = None  # when it is due to be gone
    deletion_grace: float = 0  # how long before that it was told to stop
    is_rejected: bool = False  # a scheduler bound it, and the node's kubelet refused it for a reason of the node's
    ready: float = math.inf  # since when; read only where a later stage could wait for it
    stalled: float = math.inf  # since when it cannot pull or create its containers
    ended: float = math.inf  # when it failed or succeeded
    ungated: float = -math.inf  # when its last gate was lifted, if it waits; inf until that is recorded
    disrupted: bool = False
    evicted_by_us: bool = False  # the disruption is an eviction of ours
    gates: tuple[str, ...] = ()
    nominated: str = ""
    nominated_by: str = ""  # the field's manager; kubectl leaves that out of its output
    blocker: Blocker | None = None
    mounts: tuple[Mount, ...] = ()
    inline_volumes: tuple[AttachedVolume, ...] = ()  # those that it names itself, with no claim
    claims: tuple[PodClaim, ...] = ()  # resource claims
    link: Link | None = None
    rank: Rank | None = None
    trouble: str = ""  # what went wrong when a scheduler last tried to bind it, as its condition has it
    scale_up: ScaleUp | None = None  # of its gang, if it waits and carries that
    is_placeholder: bool = False  # it does not exist, but stands in for one that its operator will make

    @property
    def user(self) -> str:
        """Who submitted it."""
        return self.policy.user or self.namespace

    @property
    def job_key(self) -> str:
        """What its job's runs have in common. A controller gives each of its lone pods a new name."""
        gang = self.membership.gang
        return self.controller if gang.is_lone and self.controller else str(gang)

    @property
    def occupies(self) -> bool:
        """Whether it takes room on a node, as it still does while it terminates."""
        return bool(self.node) and self.phase is Phase.ACTIVE

    @property
    def holds_for_a_replacement(self) -> bool:
        """Whether it is the placeholder of a lost member."""
        return self.is_placeholder and self.nominated_by == HELD

    @property
    def could_gain_protection(self) -> bool:
        """Whether it is preemptible and has an owner that might later say otherwise. Its bind records that."""
        return bool(self.controller and self.link and not self.link.dialect and not self.policy.protection)

    @property
    def waits(self) -> bool:
        """Whether it still needs a node."""
        return not self.node and self.phase is Phase.ACTIVE and self.deleted is None
