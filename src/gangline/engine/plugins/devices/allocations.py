"""The devices that claims have, by node. A device is taken while any claim lists it, whatever became of its pods."""

from collections import Counter
from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

from gangline.engine.plugins.devices.allocator import Use

Taken = frozenset[tuple[Use, int]]  # each use, and how many claims make it
NOTHING: Taken = frozenset()
ANY_NODE = ""  # stands for a node's name, for the devices that are wide


class Tenure(Enum):
    """How long a claim keeps its devices."""

    WITH_ITS_PODS = auto()  # which run, and carry them as tags
    LEAVING = auto()  # its pods have gone, so its controller is about to free them
    LASTING = auto()  # no eviction would free them


class Holding(NamedTuple):
    """One claim's devices, each with its node."""

    uses: tuple[tuple[str, Use], ...]
    tenure: Tenure


class Allocations:
    """The devices of all claims, and apart from that those of the lasting ones."""

    def __init__(self) -> None:
        self.by_claim: dict[str, Holding] = {}
        self.leaving: set[str] = set()  # claims
        self.now: dict[str, Taken] = {}
        self.lasting: dict[str, Taken] = {}

    def put(self, claim: str, holding: Holding | None) -> set[str]:
        """Replaces what a claim has. Returns the nodes where that changes anything."""
        old = self.by_claim.pop(claim, None)
        if holding:
            self.by_claim[claim] = holding
        if old == holding:
            return set()
        self.leaving.discard(claim)
        if holding and holding.tenure is Tenure.LEAVING:
            self.leaving.add(claim)
        for each, sign in ((old, -1), (holding, 1)):
            if each:
                for table in (self.now, self.lasting) if each.tenure is Tenure.LASTING else (self.now,):
                    _count(table, each.uses, sign)
        return {node for each in (old, holding) if each for node, _ in each.uses}


class TakenIn(NamedTuple):
    """What one view knows of devices beside its pods' tags."""

    allocations: Allocations
    is_now: bool


def _count(table: dict[str, Taken], uses: Iterable[tuple[str, Use]], sign: int) -> None:
    for node, use in uses:
        counts = Counter(dict(table.pop(node, NOTHING)))
        counts[use] += sign
        if left := frozenset((+counts).items()):
            table[node] = left
