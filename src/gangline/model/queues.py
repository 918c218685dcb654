"""Queues, as declared and as they stand."""

import math
from collections.abc import Collection, Iterable, Mapping
from enum import Enum, auto
from typing import NamedTuple

from msgspec import Struct

DEFAULT_QUEUE = "default"
QUEUE_LABEL = "gangline.dev/queue"

UNLIMITED = 2**60  # a quota with no end
MAX_DEPTH = 32  # of the tree of queues

Amounts = Mapping[str, int]
Figures = Mapping[str, float]  # as users count them, so a slice is a part of a GPU


class Queue(Struct, frozen=True):
    """A Queue, as declared."""

    name: str
    parent: str = ""
    quota: Amounts = {}
    limit: Amounts = {}
    reserve: Amounts = {}
    weight: int = 1
    priority: int = 0
    reclaimable: bool = True
    min_runtime: float | None = None  # None follows the parent
    repair_timeout: float | None = None
    namespaces: frozenset[str] | None = None  # None admits all
    suspend: bool = False
    patience: float | None = None  # how long its gangs wait for cheap victims
    max_grace_period: float | None = None  # the most that its evicted pods get to stop
    user_limit: Amounts | None = None
    default_runtime: float | None = None
    max_runtime: float | None = None
    enforce_runtime: bool | None = None
    unreadable: str = ""  # why a live cluster's Queue could not be read
    uid: str = ""
    counts_all_gpus: bool = False  # as in KAI, AMD's GPUs and MIG devices are charged as nvidia.com/gpu
    movable: bool | None = None  # its running work may be moved to gather scattered room
    edited: float = -math.inf

    @property
    def key(self) -> str:
        return self.name


def inherited_repair_timeout(name: str, queues: Mapping[str, Queue]) -> float | None:
    """The repair timeout of this queue, or else of the nearest one above it that sets one."""
    for _ in range(MAX_DEPTH):
        if (queue := queues.get(name)) is None:
            break
        if queue.repair_timeout is not None:
            return queue.repair_timeout
        name = queue.parent
    return None


def at_or_below(names: Iterable[str], queues: Collection[Queue]) -> frozenset[str]:
    """These names, with those of their queues' children, of theirs, and so on."""
    found, children = set(names), [queue for queue in queues if queue.parent]
    for _ in range(MAX_DEPTH if found else 0):
        if not (below := {queue.name for queue in children if queue.parent in found} - found):
            break
        found |= below
    return frozenset(found)


def queues_below(name: str, queues: Collection[Queue]) -> frozenset[str]:
    return at_or_below([name], queues) - {name}


class JobLimits(NamedTuple):
    """What a queue allows each user and each gang, with what it inherits."""

    queue: str
    user_limit: Amounts
    default_runtime: float  # no longer than the maximum
    max_runtime: float
    enforces_runtime: bool
    edited: float  # when it or a queue above it last was, if it enforces runtimes


def inherited_limits(name: str, queues: Mapping[str, Queue]) -> JobLimits | None:
    """None if the queue has none, or is out of service."""
    path: list[Queue] = []
    while name:
        if name not in queues or queues[name].unreadable or len(path) >= MAX_DEPTH:
            return None
        path.append(queues[name])
        name = queues[name].parent
    user_limit = next((each.user_limit for each in path if each.user_limit is not None), {})
    default = next((each.default_runtime for each in path if each.default_runtime is not None), 0) or math.inf
    longest = next((each.max_runtime for each in path if each.max_runtime is not None), 0) or math.inf
    enforces = next((each.enforce_runtime for each in path if each.enforce_runtime is not None), False)
    has_any = user_limit or enforces or min(default, longest) < math.inf
    edited = max((each.edited for each in path if enforces), default=-math.inf)
    return JobLimits(path[0].name, user_limit, min(default, longest), longest, enforces, edited) if has_any else None


class ForeignQueue(Struct, frozen=True):
    """Another scheduler's queue, in our terms."""

    key: str
    dialect: str
    queue: Queue | None  # None for one that only stands for the top of the tree
    unlimited: frozenset[str] = frozenset()  # resources of which its quota has no end
    home_of: str = ""  # the namespace whose pods it takes
    ignored: tuple[str, ...] = ()
    above: tuple[Queue, ...] = ()  # its ancestors from the top, where they are no objects of their own


class Conversion(NamedTuple):
    """A Queue that is made from objects by which gangline does not schedule."""

    queue: Queue
    source: str
    losses: tuple[str, ...] = ()  # what does not carry over
    steps: tuple[str, ...] = ()  # for the user to take
    homes: tuple[str, ...] = ()  # the namespaces whose pods it is to take


class FaultKind(Enum):
    """What can be wrong with a queue."""

    # These take a queue, and all below it, out of service.
    UNREADABLE = auto()
    CYCLE = auto()
    MISSING_PARENT = auto()
    TOO_DEEP = auto()
    # These are warnings.
    QUOTA_ABOVE_LIMIT = auto()
    RESERVE_ABOVE_QUOTA = auto()
    CHILDREN_PROMISED_MORE = auto()
    QUOTA_LEAVES_OUT = auto()
    NOT_OFFERED = auto()
    QUOTAS_ABOVE_CLUSTER = auto()


class Fault(Struct, frozen=True):
    """One thing that is wrong with a queue, with the figures for its message."""

    kind: FaultKind
    queue: str  # where it lies, which may be above the queue that suffers from it
    subject: str = ""  # a resource, a parent's name, or the path of a cycle
    amount: float = 0
    bound: float = 0
    meant: str = ""  # the nearest resource that is offered
