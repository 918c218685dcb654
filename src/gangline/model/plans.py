"""What a pass decides."""

from msgspec import Struct

from gangline.model.pods import GangId, Pod
from gangline.model.reasons import Reason


class Placement(Struct, frozen=True, gc=False):
    pod: Pod
    node: str


class Waiting(Struct, frozen=True):
    gang: GangId
    pods: tuple[Pod, ...]
    reason: Reason


class Plan(Struct, frozen=True):
    binds: tuple[Placement, ...]  # each is valid after those before it
    nominations: tuple[Placement, ...]
    foreign_nominations: tuple[Placement, ...]  # other schedulers' pods whose room was respected
    waiting: tuple[Waiting, ...]
    shapes: int
    expires: float | None  # when the plan could differ although no object has changed
