"""Why pods wait, with the numbers. A reason's class name is its public code; text is made at the edge."""

from enum import Enum, IntEnum, auto

from msgspec import Struct

from gangline.model.queues import Fault
from gangline.model.resources import Requests

# Volcano's webhook adds it, and only Volcano's scheduler lifts it.
VOLCANO_GATE = "scheduling.volcano.sh/queue-allocation-gate"


class CauseKind(IntEnum):
    """What can keep a pod off a node, in the order that explanations list them."""

    POOL = auto()
    CORDON = auto()
    RESTING = auto()
    DATED = auto()
    DATED_SOON = auto()
    NOT_RESERVED = auto()
    TAINT = auto()
    NODE_SELECTOR = auto()
    NODE_AFFINITY = auto()
    MODEL = auto()
    SLICING = auto()
    FEATURE = auto()
    CLAIM = auto()
    VOLUME_AFFINITY = auto()
    VOLUME_ZONE = auto()
    NO_VOLUME = auto()
    NO_DRIVER = auto()
    RESOURCE_CLAIM = auto()
    ALLOCATED_ELSEWHERE = auto()
    NO_DEVICES = auto()
    NOT_OFFERED = auto()
    TOO_SMALL = auto()
    IN_USE = auto()
    DEVICES_TAKEN = auto()
    DEVICES_UNLIKE = auto()
    DEVICES_ALIKE = auto()
    HOST_PORT = auto()
    DISK = auto()
    CLAIM_IN_USE = auto()
    VOLUME_LIMIT = auto()
    VOLUMES_TAKEN = auto()
    SHARED_CLAIM = auto()
    MISSING_LABEL = auto()
    TOPOLOGY = auto()
    SPREAD = auto()
    POD_AFFINITY = auto()
    ANTI_AFFINITY = auto()
    OTHERS_ANTI_AFFINITY = auto()
    HELD = auto()
    RESERVED = auto()


class DeviceCount(Struct, frozen=True, order=True):
    """How one request of a resource claim fares on a node."""

    request: str
    needed: int
    matching: int
    taken: int  # of those; a shareable one counts if too little of it is left
    tainted: int = 0  # further ones
    lacking: int = 0  # further ones, which cannot give the capacity that it asks for


class Cause(Struct, frozen=True, order=True):
    """One thing that keeps a pod off a node, such as a certain taint."""

    kind: CauseKind
    subject: str = ""  # the taint, resource, port, topology key, attribute or gang
    devices: tuple[DeviceCount, ...] = ()  # of the requests that fail

    @property
    def is_passing(self) -> bool:
        """Whether it is a node's state that usually ends: a cordon, a rest, a Reservation, or a condition's taint."""
        is_condition = self.kind is CauseKind.TAINT and self.subject.startswith("node.kubernetes.io/")
        return is_condition or self.kind in (CauseKind.CORDON, CauseKind.RESTING, CauseKind.DATED, CauseKind.DATED_SOON)

    @property
    def is_selection(self) -> bool:
        """Whether it only says that the pod, or this scheduler, was never meant for the node."""
        return self.kind in (CauseKind.POOL, CauseKind.NODE_SELECTOR, CauseKind.NODE_AFFINITY)


class Obstacle(Struct, frozen=True):
    """The nodes that exactly these causes keep a member off."""

    causes: tuple[Cause, ...]
    nodes: int

    @property
    def is_passing(self) -> bool:
        """Whether these nodes are out for a while, and might otherwise suit."""
        unsuited = (cause.is_selection or cause.kind is CauseKind.TOO_SMALL for cause in self.causes)
        return any(cause.is_passing for cause in self.causes) and not any(unsuited)


class Remedy(Struct, frozen=True):
    """Without these causes there would be room for enough members."""

    causes: tuple[Cause, ...]


class Rest(Struct, frozen=True, order=True):
    """A node that takes none of our pods for a while, because its kubelet has rejected several."""

    until: float
    node: str


class Fit(Struct, frozen=True):
    """How like members of a gang fit the cluster, leaving the other members aside."""

    members: int  # how many of them the gang can use
    role: str
    requests: Requests
    nodes: int  # the nodes that take at least one
    room: int  # how many those take together, up to `members`
    capped_by: tuple[Cause, ...]  # rules among the members that keep those nodes from taking more
    obstacles: tuple[Obstacle, ...]
    remedies: tuple[Remedy, ...]
    rests: tuple[Rest, ...] = ()  # of nodes that are otherwise open to them, the soonest to end first
    has_claims: bool = False  # resource claims, of which `requests` has only the whole GPUs


class Shortage(Struct, frozen=True):
    """Members of several shapes need more of a resource between them than is free where any of them fits."""

    resource: str
    needed: int
    free: int


class ClaimTrouble(Enum):
    """What is wrong with a claim that keeps its pod off every node."""

    MISSING = auto()
    NOT_ITS_OWN = auto()  # an ephemeral volume's claim that another owns
    DELETED = auto()
    LOST = auto()
    UNBOUND = auto()  # and does not wait for a pod
    # Of resource claims alone:
    NOT_MADE = auto()  # from its template, by the controller
    NO_TEMPLATE = auto()
    NO_CLASS = auto()
    FULL = auto()  # it is reserved for as many pods as it can be
    ERROR = auto()
    UNSUPPORTED = auto()


class BlockedClaim(Struct, frozen=True):
    """A claim that keeps its pod off every node."""

    claim: str
    trouble: ClaimTrouble
    is_for_devices: bool = False
    detail: str = ""  # the class, or the error


class HoldKind(Enum):
    """Why room is held with no nomination written. A nomination would tell autoscalers to add no node."""

    BOOTING = auto()  # some of it is on booting nodes
    SLOW_POD = auto()  # it is behind a pod that we did not evict, and that has long to stop
    DELAY = auto()  # `evictionDelay` runs


class Hold(Struct, frozen=True):
    """Room that is held for a gang with no nomination written, and until when at the latest."""

    kind: HoldKind
    until: float


class Reason(Struct, frozen=True):
    """Why some pods wait. Each subclass holds the facts that its message needs."""

    @property
    def code(self) -> str:
        return type(self).__name__


class Unschedulable(Reason, frozen=True):
    """The nodes have no room for the gang's minimum, or for its elastic pods."""

    needed: int
    cluster_nodes: int
    fits: tuple[Fit, ...]  # those that are short of room first
    unlisted_shapes: int = 0
    parts: int = 0  # the sets of members that each require one domain
    # Where each shape fits on its own:
    shortages: tuple[Shortage, ...] = ()
    shared_rules: tuple[Cause, ...] = ()
    all_within: str = ""  # a label on which all the parts must agree with each other
    is_elastic: bool = False  # these are members above the minimum, which runs or has room
    blocked: BlockedClaim | None = None  # no further node would help
    never_fits: bool = False  # not even on these nodes with nothing else running
    held_back: "Denial | None" = None  # a setting, or its queue's use, keeps it from evicting anybody
    capped: "tuple[OverLimit, ...]" = ()  # what keeps it off other GPU models
    # With either of these, no node is diagnosed:
    hold: Hold | None = None
    reserve: "OverLimit | None" = None  # there is room, but other queues' idle reserve needs it


class WaitingForNodes(Reason, frozen=True):
    """The pods have no room, and are hidden from autoscalers: placeholders ask in their stead, or the gang pauses."""

    cause: Reason


class SearchBudgetSpent(Reason, frozen=True):
    """The search gave up after so many steps, or with 0 was left to the next pass. A placement may exist."""

    steps: int


class WaitingForRoom(Reason, frozen=True):
    """The pods are nominated to so many nodes, and wait for terminating pods to leave those."""

    nodes: int


class WaitingForMembers(Reason, frozen=True):
    """Too few members of the gang, or of one of its roles, exist and are free to start."""

    present: int
    minimum: int
    gated: int = 0
    role: str = ""
    evicted: bool = False  # this plan evicts its running members
    essential: bool = False  # the figures are of its essential members
    subgroup: str = ""  # the figures are of this one


class SchedulingGated(Reason, frozen=True):
    """The pod has scheduling gates."""

    gates: tuple[str, ...]


class CapKind(Enum):
    """The kinds of bound on what a queue may use."""

    LIMIT = auto()
    USER_LIMIT = auto()
    PROTECTED_QUOTA = auto()  # work that cannot be evicted must fit in the quota
    RESERVE = auto()  # what is left is reserved for other queues


class OverLimit(Reason, frozen=True):
    """The gang asks for more of a resource than is left under one of its queues' caps."""

    kind: CapKind
    queue: str
    resource: str
    asked: float
    left: float
    cap: float
    is_behind_others: bool = False  # `left` is what the waiting work ahead of it will leave
    user: str = ""  # whose limit it is

    @property
    def excess(self) -> int:
        """By how much the gang would pass the cap, in the engine's whole units."""
        return int(self.asked - self.left)


class QueueNotFound(Reason, frozen=True):
    """The gang's queue does not exist, or is out of service."""

    queue: str
    fault: Fault | None = None  # it exists, but is out of service


class QueueForbidden(Reason, frozen=True):
    """The gang's queue takes no work from its namespace, or none at all."""

    queue: str
    namespace: str = ""  # empty if the queue takes no work at all, because it has children
    home: str = ""  # the queue that the namespace is tied to


class QueueSuspended(Reason, frozen=True):
    """The gang's queue, or one above it, is suspended."""

    queue: str


class Invalid(Reason, frozen=True):
    """Something that the pod or its owner says cannot be read, or contradicts itself."""

    problem: str
    member: str = ""  # set where another member's problem stops this one


class Unsupported(Reason, frozen=True):
    """The pod needs a feature that gangline does not have."""

    feature: str
    member: str = ""
    gpu_memory: int | None = None  # for a part of a GPU, which a claim can ask for instead: in MiB, or 0 if not known


class RuntimeOverLimit(Reason, frozen=True):
    """The pod declares a longer runtime than its queue allows."""

    queue: str
    declared: float
    allowed: float
    member: str = ""

    @property
    def code(self) -> str:
        return OverLimit.__name__


class OutOfTime(Reason, frozen=True):
    """Its gang was evicted for passing its runtime, and does not start again."""

    member: str = ""


class SchedulerError(Reason, frozen=True):
    """Carrying out the plan for it has failed, and it backs off."""

    problem: str
    member: str = ""


class WaitingForGroup(Reason, frozen=True):
    """Volcano's and KAI's controllers link a pod to its PodGroup just after it is made. A Job can be seen late."""

    member: str = ""

    @property
    def code(self) -> str:
        return WaitingForMembers.__name__


Blocker = Invalid | Unsupported | RuntimeOverLimit | OutOfTime | SchedulerError | WaitingForGroup


class DenialKind(IntEnum):
    """What can keep a running pod from being evicted for a gang, in the order that explanations list them."""

    NONE = 0  # they could be evicted, but that would not be enough
    NEVER_PREEMPTS = auto()
    WOULD_LOSE_ROOM = auto()
    PAUSED = auto()
    RATIONED = auto()
    DELAYED = auto()
    ENDS_SOON = auto()
    NODES_BOOT = auto()
    MINIMUM_WAITS = auto()
    PREEMPTOR_ABOVE_SHARE = auto()
    NOTHING_GOVERNED = auto()
    MODEL_NOT_GOVERNED = auto()
    WITHIN_QUOTA = auto()
    AT_FAIR_SHARE = auto()
    USES_NOTHING_COMPARED = auto()
    NOT_RECLAIMABLE = auto()
    ON_A_RESERVATION = auto()
    NOT_MOVABLE = auto()
    QUEUE_GONE = auto()
    PRIORITY = auto()
    LOSS_BUDGET = auto()  # `quota` is the GPU-seconds that victims may lose
    MIN_RUNTIME = auto()
    NOT_PREEMPTIBLE = auto()
    SYSTEM = auto()
    OUTSIDE = auto()
    DISRUPTION_BUDGET = auto()
    DELETE_REFUSED = auto()
    OTHER_SCHEDULER = auto()


class Denial(Struct, frozen=True, order=True):
    """Why some running work may not be evicted for a gang."""

    kind: DenialKind
    subject: str = ""  # a queue or a disruption budget
    resource: str = ""
    use: float = 0
    quota: float = 0
    share: float = 0
    until: float = 0
