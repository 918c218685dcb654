"""Nodes, reduced to what scheduling reads: a heartbeat leaves the value equal."""

from collections.abc import Mapping
from enum import StrEnum

from msgspec import Struct

from gangline.model.selectors import Labels


class Effect(StrEnum):
    """What a taint does to a pod that does not tolerate it."""

    NO_SCHEDULE = "NoSchedule"
    PREFER_NO_SCHEDULE = "PreferNoSchedule"
    NO_EXECUTE = "NoExecute"


class Taint(Struct, frozen=True, order=True):
    """A node's taint."""

    key: str
    effect: Effect
    value: str = ""


class Toleration(Struct, frozen=True, order=True):
    """A pod's toleration. An empty key or effect matches every one."""

    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        if self.key not in ("", taint.key) or self.effect not in ("", taint.effect):
            return False
        return self.operator == "Exists" or (self.operator in ("", "Equal") and self.value == taint.value)


class Node(Struct, frozen=True, gc=False):
    """A node, with its allocatable amounts as integers."""

    name: str
    labels: Labels
    allocatable: Mapping[str, int]
    taints: tuple[Taint, ...] = ()
    cordoned: bool = False

    @property
    def key(self) -> str:
        return self.name
