"""The record of pods that are evicted so that they start again elsewhere. It holds their new room until they do."""

from msgspec import Struct

from gangline.model.resources import Requests


class MovedPod(Struct, frozen=True):
    """One pod that is moved: what tells its replacement, and the room that is held for that."""

    namespace: str
    name: str
    controller: str  # its UID
    gang: str  # its gang's name, unless it is a lone pod. Some owners make the controller again too.
    queue: str
    priority: int
    requests: Requests
    node: str  # where it is to go

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


class Move(Struct, frozen=True):
    """The pods that are moved for one gang."""

    name: str
    time: float  # a whole second, as pods' ages are
    expires: float  # when the room is no longer held
    pods: tuple[MovedPod, ...]
    for_gang: str = ""

    @property
    def key(self) -> str:
        return self.name
