"""Nodes, reduced to what scheduling reads: a heartbeat leaves the value equal."""

import math
import re
from collections.abc import Mapping
from enum import StrEnum

from msgspec import Struct

from gangline.model.selectors import Labels

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")  # as `Gt` and `Lt` take it in a toleration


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
        if self.operator in ("Gt", "Lt"):
            if not (_INTEGER.fullmatch(self.value) and _INTEGER.fullmatch(taint.value)):
                return False
            return int(taint.value) > int(self.value) if self.operator == "Gt" else int(taint.value) < int(self.value)
        return self.operator == "Exists" or (self.operator in ("", "Equal") and self.value == taint.value)


class Node(Struct, frozen=True, gc=False):
    """A node, with its allocatable amounts as integers."""

    name: str
    labels: Labels
    allocatable: Mapping[str, int]
    taints: tuple[Taint, ...] = ()
    cordoned: bool = False
    features: frozenset[str] = frozenset()  # that its kubelet declares
    created: float = -math.inf  # when it registered
    device_model: str = ""  # of the GPUs in its ResourceSlices; the engine fills it in

    @property
    def key(self) -> str:
        return self.name
