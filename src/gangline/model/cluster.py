"""The objects that the scheduler reads, and the changes that it is told of."""

from msgspec import Struct

from gangline.model.nodes import Node
from gangline.model.pods import Pod
from gangline.model.selectors import Labels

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


ClusterObject = Node | Pod | Namespace | Job
