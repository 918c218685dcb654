"""What history holds. Each struct is a row of the table that `schema` has for it, with times in seconds."""

from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct


class Outcome(StrEnum):
    """How a run ended, if gangline did not evict it; then it is the eviction's reason. The values are public."""

    COMPLETED = "Completed"
    FAILED = "Failed"
    DELETED = "Deleted"
    DISRUPTED = "Disrupted"  # by a drain, a taint, a kubelet or another scheduler
    UNKNOWN = "Unknown"  # its pods went while nobody watched


NOT_EVICTIONS = Outcome.COMPLETED, Outcome.FAILED, Outcome.DELETED, Outcome.UNKNOWN


def is_eviction(outcome: str) -> bool:
    """Whether gangline, or something else that is not the job's owner, took its room."""
    return outcome not in ("", *NOT_EVICTIONS)


class Ending(NamedTuple):
    """Why a pod stopped, and for whom."""

    outcome: str
    detail: str = ""
    for_namespace: str = ""
    for_gang: str = ""
    for_queue: str = ""


class Run(Struct, gc=False):
    """A gang's time on nodes, from its first pod's start until none is left."""

    id: int
    namespace: str
    gang: str
    tie: str
    job: str  # what the runs of one job have in common
    queue: str
    user: str
    priority: int
    is_preemptible: bool
    declared: float | None  # its runtime
    submitted: float
    started: float
    model: str = ""  # several are joined by +
    gpus: float = 0  # the most that it had at once
    pods: int = 0  # likewise, of its pods with GPUs
    gpu_seconds: float = 0  # of its pods that have ended
    checkpointed: float | None = None
    stopped: float | None = None  # when a pod last ended, or was told to
    last_end: float | None = None  # when a pod last gave its room back
    ended: float | None = None  # None while a pod is on a node
    outcome_at: float | None = None
    outcome: str = ""
    detail: str = ""
    for_namespace: str = ""
    for_gang: str = ""
    for_queue: str = ""


class Member(Struct, gc=False):
    """A pod of a run, for as long as the cluster shows it."""

    uid: str
    run: int
    model: str
    gpus: float
    started: float
    stopped: float | None = None  # when it ended, or was told to
    due: float | None = None  # when its grace period is over
    ended: float | None = None


class Evicted(Struct, gc=False):
    """Pods of a run that were evicted together. The run may have gone on without them."""

    run: int
    time: float
    outcome: str
    detail: str
    for_namespace: str
    for_gang: str
    for_queue: str
    pods: int = 0
    gpus: float = 0


class Gap(Struct, frozen=True):
    """A time in which nobody watched. Pods that both came and went in it are missing."""

    since: float
    until: float


class Account(NamedTuple):
    """What use is summed by."""

    queue: str
    namespace: str
    user: str
    model: str


class Batch(NamedTuple):
    """All that has changed up to a time. It shares nothing with the tracker."""

    until: float
    runs: list[Run]
    members: list[Member]
    gone: list[str]  # members' UIDs
    evictions: list[Evicted]
    use: dict[tuple[int, int, Account], float]  # GPU-seconds to add, by a period's length and start
    gaps: list[Gap]


class Recording(Struct):
    """How far the history goes, and who writes it."""

    cluster: str  # the UID of its kube-system namespace
    writer: str
    batch: int  # the last that was stored
    began: float
    until: float  # use is counted up to here
    retention: float  # 0 keeps all
    kept_since: float  # what ended before this has been removed
    last_run: int
