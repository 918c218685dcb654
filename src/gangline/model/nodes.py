"""Nodes, reduced to what scheduling reads: a heartbeat leaves the value equal."""

from collections.abc import Mapping
from enum import StrEnum

from msgspec import Struct

from gangline.model.selectors import Labels


class Effect(StrEnum):
    NO_SCHEDULE = "NoSchedule"
    PREFER_NO_SCHEDULE = "PreferNoSchedule"
    NO_EXECUTE = "NoExecute"


class Taint(Struct, frozen=True, order=True):
    key: str
    effect: Effect
    value: str = ""


class Toleration(Struct, frozen=True, order=True):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        if self.key not in ("", taint.key) or self.effect not in ("", taint.effect):
            return False
        return self.operator == "Exists" or (self.operator in ("", "Equal") and self.value == taint.value)


class Node(Struct, frozen=True, gc=False):
    name: str
    labels: Labels
    allocatable: Mapping[str, int]
    taints: tuple[Taint, ...] = ()
    cordoned: bool = False

    @property
    def key(self) -> str:
        return self.name
