"""The objects that the scheduler reads, and the changes that it is told of."""

from itertools import chain, repeat

from msgspec import Struct

from gangline.model.dated import DatedReservation
from gangline.model.devices import DeviceObject
from gangline.model.enforced_ends import EnforcedEnd
from gangline.model.moves import Move
from gangline.model.nodes import Node
from gangline.model.owners import Owner, PriorityClass, TrainingRuntime
from gangline.model.past_use import PastUse
from gangline.model.pods import Pod
from gangline.model.queues import ForeignQueue, Queue
from gangline.model.selectors import Labels, Selector
from gangline.model.topologies import HyperNode, Levels
from gangline.model.volumes import StorageObject

NAMESPACE_NAME_LABEL = "kubernetes.io/metadata.name"


class Namespace(Struct, frozen=True):
    """A namespace, for its labels and its default queue."""

    name: str
    labels: Labels
    queue: str = ""  # where its pods go that name none, as another scheduler has it

    @property
    def key(self) -> str:
        return self.name


class DisruptionBudget(Struct, frozen=True):
    """A PodDisruptionBudget, as its status stands."""

    key: str
    namespace: str
    pods: Selector | None  # None selects nothing
    allowed: int  # how many more of them may be disrupted now
    disrupted: frozenset[str] = frozenset()  # pods that `allowed` has been lowered for already


class PastRejections(Struct, frozen=True):
    """When a node's kubelet rejected pods of ours that have since been deleted. A live scheduler remembers these."""

    key: str  # the node's name
    times: tuple[float, ...]
    namespaces: tuple[str, ...] = ()  # of the pod at each of those times

    def by_time(self) -> list[tuple[float, str]]:
        """Each time with its namespace, which is "" if it is not known."""
        return list(zip(self.times, chain(self.namespaces, repeat("")), strict=False))


class DeletedPod(Struct, frozen=True):
    """A gang's member whose object has gone from its node. A live scheduler remembers these for a while."""

    pod: Pod  # as it was last seen
    time: float  # when it went

    @property
    def key(self) -> str:
        return self.pod.key


ClusterObject = (
    Node
    | DeletedPod
    | PastRejections
    | Pod
    | Namespace
    | Queue
    | ForeignQueue
    | DatedReservation
    | Move
    | EnforcedEnd
    | PastUse
    | DisruptionBudget
    | Owner
    | PriorityClass
    | TrainingRuntime
    | Levels
    | HyperNode
    | StorageObject
    | DeviceObject
)
