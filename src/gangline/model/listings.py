"""Who runs, who waits, and what each node holds. These values share nothing with the engine that made them."""

from enum import StrEnum

from msgspec import Struct

from gangline.model.pods import GangId

NO_POSITION = 0  # it waits, but has no place in line, or its pods do not say which


class Place(Struct, frozen=True, gc=False):
    """A waiting gang's place in line, among those that wait in its queue, from 1."""

    queue: str
    position: int


class JobStatus(Struct, frozen=True, gc=False, array_like=True):
    """A gang that runs or waits: a row of `gangline jobs`."""

    gang: GangId
    queue: str
    user: str
    priority: int
    gpus: float  # that it holds or, while it waits, that its pods ask for
    models: tuple[str, ...]  # that it runs on or, while it waits, that its pods could use
    takes_any_model: bool
    running_pods: int
    waiting_pods: int
    nodes: tuple[str, ...]
    submitted: float | None  # None for a manifest that has no time
    started: float | None
    ends: float | None  # as declared
    position: int | None  # among the gangs that wait in its queue, from 1. None once its minimum runs.
    is_preemptible: bool = True
    owner: str = ""  # what its earlier and later runs have in common with it
    reason: str | None = None  # why its pods wait. None if the next pass binds them.
    message: str = ""

    @property
    def waits(self) -> bool:
        return self.position is not None


class NodeState(StrEnum):
    """Whether a node takes new pods. The values are public."""

    READY = "Ready"
    CORDONED = "Cordoned"
    NOT_READY = "NotReady"
    RESTING = "Resting"
    MAINTENANCE = "Maintenance"  # in an active dated reservation that is for no queue
    RESERVED = "Reserved"  # in one that is for some


class Holder(Struct, frozen=True, gc=False, array_like=True):
    """A gang's pods on one node. Another scheduler's have no queue."""

    gang: GangId
    queue: str
    user: str
    gpus: float


class NodeStatus(Struct, frozen=True, gc=False, array_like=True):
    """A node of the pool: a row of `gangline nodes`."""

    name: str
    model: str
    gpus: int
    free: int
    state: NodeState
    holders: tuple[Holder, ...]  # the largest first


class Filter(Struct, frozen=True):
    """Which gangs to show. An empty field matches all."""

    namespace: str = ""
    queue: str = ""
    user: str = ""
    model: str = ""
    queues_below: frozenset[str] = frozenset()  # that `queue` stands for too

    def takes(self, held: JobStatus | Holder) -> bool:
        return (
            self.namespace in ("", held.gang.namespace)
            and self.user in ("", held.user)
            and (self.queue in ("", held.queue) or held.queue in self.queues_below)
        )

    def takes_job(self, job: JobStatus) -> bool:
        return self.takes(job) and (not self.model or self.model in job.models)

    def takes_node(self, node: NodeStatus) -> bool:
        is_about_holders = self.namespace or self.queue or self.user
        return self.model in ("", node.model) and (not is_about_holders or any(map(self.takes, node.holders)))
