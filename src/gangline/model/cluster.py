"""The objects that the scheduler reads, and the changes that it is told of."""

from msgspec import Struct

from gangline.model.nodes import Node
from gangline.model.pods import Pod
from gangline.model.queues import Queue
from gangline.model.selectors import Labels, Selector
from gangline.model.volumes import StorageObject

NAMESPACE_NAME_LABEL = "kubernetes.io/metadata.name"


class Namespace(Struct, frozen=True):
    name: str
    labels: Labels

    @property
    def key(self) -> str:
        return self.name


class Job(Struct, frozen=True):
    """A Job lends its age to its pods, so a replaced pod keeps its place in line."""

    key: str
    uid: str
    created: float


class DisruptionBudget(Struct, frozen=True):
    key: str
    namespace: str
    pods: Selector | None  # None selects nothing
    allowed: int  # how many more of them may be disrupted now
    disrupted: frozenset[str] = frozenset()  # pods that `allowed` has been lowered for already


ClusterObject = Node | Pod | Namespace | Job | Queue | DisruptionBudget | StorageObject
