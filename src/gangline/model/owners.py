"""Objects other than pods that have a say in a gang: who made its pods, or a group that they link to."""

import math
from enum import StrEnum

from msgspec import Struct

from gangline.model.pod_spec import PodSpec
from gangline.model.pods import GangId, PodPolicy, Protection
from gangline.model.resources import Requests
from gangline.model.selectors import Labels, Selector
from gangline.model.topologies import Subgroup, Topology, TopologyRequest


class Job(Struct, frozen=True):
    """A batch Job, which may give its pods a minimum, a queue and their gang's age."""

    key: str
    uid: str
    created: float
    controller: str = ""  # its UID
    size: int = 1  # how many of its pods run at once
    succeeded: int = 0
    minimum: int | None = None  # as its own annotations give it
    queue: str = ""
    protection: Protection | None = None
    priority_class: str = ""
    topology_request: TopologyRequest = TopologyRequest()
    problem: str = ""  # with its annotations
    generation: int = 0  # as a PodGroup's
    wanted: int = 1  # how many pods it would keep running now
    active: int = 0  # its pods, as its status counts them
    failed: int = 0
    changed: float = -math.inf  # when its status was last written, if it is short of pods
    finished: float | None = None
    is_deleted: bool = False
    ignored: tuple[str, ...] = ()  # other schedulers' keys that have no effect
    kueue_queue: str = ""  # the LocalQueue for which it is suspended
    deadline: float = math.inf  # its activeDeadlineSeconds
    started: float = math.inf  # from when those count


class Replicated(Struct, frozen=True):
    """A Deployment or a StatefulSet, which may give its pods a queue, a priority, protection and a gang."""

    key: str  # its kind, and then namespace/name
    created: float
    wanted: int  # how many pods it would keep running now
    queue: str = ""
    protection: Protection | None = None
    priority_class: str = ""
    ignored: tuple[str, ...] = ()  # other schedulers' keys that have no effect
    # As a Job's:
    minimum: int | None = None
    topology_request: TopologyRequest = TopologyRequest()
    problem: str = ""
    generation: int = 0


class Part(Struct, frozen=True):
    """The pods of one role in a workload."""

    role: str
    count: int
    minimum: int
    spec: PodSpec
    labels: Labels
    after_ready: tuple[str, ...] = ()  # roles that must be running before its pods are made
    after_complete: tuple[str, ...] = ()
    is_near: bool = False  # it is made in the domain that the part before it has gone to
    followers: int = 0  # each of its controllers makes one pod, and this many more once that is bound
    done: int = 0  # pods that have succeeded, as the owner counts them
    bundle: int = 1  # so many pods start and go together
    scheduler: str = ""  # as its template names it
    keeps: int | None = None  # its minimum once the gang has started, where the owner states one
    hosts_rendezvous: bool = False  # its pod of rank 0 is essential
    policy: PodPolicy = PodPolicy()
    priority_class: str = ""
    unsupported: str = ""  # what its template asks for that would leave its pods waiting


class Workload(Struct, frozen=True):
    """What an operator makes pods for, such as a PyTorchJob."""

    key: str
    uid: str
    alias: str  # how its pods' labels name it
    created: float
    parts: tuple[Part, ...]
    minimum: int | None = None  # in all, where it says so itself
    queue: str = ""
    schedulers: frozenset[str] = frozenset()
    protection: Protection | None = None
    priority_class: str = ""
    topology_request: TopologyRequest = TopologyRequest()
    ignored: tuple[str, ...] = ()  # other schedulers' keys that have no effect
    controller: str = ""  # its UID
    gangs: tuple[GangId, ...] = ()  # the owner groups that it makes pods for: none once it is suspended or has ended
    generation: int = 0  # as a PodGroup's
    active: int = 0  # its pods, as its status counts them
    restarts: int = 0
    may_be_restarting: bool = False  # its status shows that a gang without pods has had them
    changed: float = -math.inf  # when its status was last written
    finished: float | None = None
    kueue_queue: str = ""  # as a Job's
    comes_back: bool = True  # false if it would fail for the eviction of an essential member


class TrainingRuntime(Struct, frozen=True):
    """One of Kubeflow Trainer's runtimes. No plan reads it: it is kept to make the pods of a TrainJob's manifest."""

    key: str
    spec: bytes  # as JSON


class Dialect(StrEnum):
    """Another scheduler's way of describing gangs and queues."""

    COSCHEDULING = "coscheduling"
    VOLCANO = "Volcano"
    KAI = "KAI"
    UPSTREAM = "Kubernetes"


SCHEDULER_NAMES = {
    Dialect.COSCHEDULING: "scheduler-plugins-scheduler",
    Dialect.VOLCANO: "volcano",
    Dialect.KAI: "kai-scheduler",
}


class Partitioning(Struct, frozen=True):
    """Some of a PodGroup's pods, in subgroups that start whole: those that agree on the labels `keys` are one."""

    name: str
    pods: Selector
    keys: tuple[str, ...]
    size: int  # of each subgroup
    minimum: int  # how many subgroups must start


class PodGroup(Struct, frozen=True):
    """A PodGroup of any dialect, in our terms."""

    key: str
    gang: GangId  # tied by its dialect
    minimum: int  # 0: its pods are no gang
    uid: str = ""
    created: float = math.inf
    controller: str = ""
    roles: tuple[tuple[str, int], ...] = ()
    queue: str = ""
    priority: int | None = None
    priority_class: str = ""
    protection: Protection | None = None
    may_evict: bool = True
    resources: Requests = ()  # what it needs in all, perhaps for pods that are yet to be made
    topology: Topology = Topology()
    subgroups: tuple[Subgroup, ...] = ()  # each after those that it is part of
    partitionings: tuple[Partitioning, ...] = ()
    omits_subgroups: bool = False  # it would start with only some of them, which takes its workload to judge
    goes_whole: bool = False
    repair_timeout: float | None = None
    generation: int = 0  # 1 if its spec has never been edited, and 0 if that is not known
    phase: str = ""
    unsupported: str = ""  # a field without which its pods must not be placed
    ignored: tuple[str, ...] = ()  # fields that only lose some of their effect


class PriorityClass(Struct, frozen=True):
    """A PriorityClass, for the owners and PodGroups that name one."""

    key: str
    value: int
    is_default: bool = False
    may_evict: bool = True


Owner = Job | Replicated | Workload | PodGroup


def group_key(dialect: str, namespace: str, name: str) -> str:
    return f"{dialect} PodGroup {namespace}/{name}"
