"""Room that is held for waiting pods by name.

`status.nominatedNodeName` holds room whoever wrote it, provided that the pod fits there in the later view.
A hold is its pod in that view, so everything else is placed around it.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from gangline.engine.placement.groups import Group
from gangline.engine.placement.ranking import Placer
from gangline.engine.shapes import Shape
from gangline.engine.transaction import Stage, Transaction
from gangline.model.plans import Placement
from gangline.model.pods import Pod


@dataclass(frozen=True, slots=True)
class Hold:
    pod: Pod
    row: int
    rank: float  # a gang of a higher priority than this may take the room
    planned: bool = False  # this pass chose or confirmed it


class Holds:
    def __init__(self, transaction: Transaction) -> None:
        self.by_pod: dict[str, Hold] = {}
        self._transaction = transaction
        self._ledger = transaction.ledger

    def of(self, pods: Iterable[Pod]) -> list[Hold]:
        return [self.by_pod[pod.key] for pod in pods if pod.key in self.by_pod] if self.by_pod else []

    def outranked_by(self, priority: int) -> list[Hold]:
        return [hold for hold in self.by_pod.values() if hold.rank < priority]

    def nominations(self, ours: bool) -> tuple[Placement, ...]:
        holds = (hold for _, hold in sorted(self.by_pod.items()) if self._ledger.is_ours(hold.pod) == ours)
        return tuple(Placement(hold.pod, self._ledger.nodes.names[hold.row]) for hold in holds)

    def honour(self, claims: list[Hold]) -> list[Hold]:
        """Takes the room for each claim that fits, earlier ones first. Returns those that did not."""
        while claims:
            runs = groupby(claims, key=lambda claim: self._ledger.shape_of(claim.pod))
            unfit = [claim for shape, run in runs for claim in self._honour_like(shape, list(run))]
            # One nominee may fit only beside another that came after it.
            if len(unfit) == len(claims) or not any(self._ledger.shape_of(claim.pod).is_sociable for claim in unfit):
                return unfit
            claims = unfit
        return []

    def review(self) -> list[Hold]:
        """Checks every hold again, since one may have relied on another that is gone. Returns those lost."""
        holds = list(self.by_pod.values())
        if not any(self._ledger.shape_of(hold.pod).is_sociable for hold in holds):
            return []
        self.release(holds)
        return self.honour(holds)

    def record(self, hold: Hold) -> None:
        """Notes a hold whose pod is in the later view already."""
        self.by_pod[hold.pod.key] = hold

    def lift(self, holds: list[Hold]) -> None:
        """Takes the pods out of the view only, so that rolling back restores the holds."""
        rows: dict[Shape, Counter[int]] = {}
        for hold in holds:
            rows.setdefault(self._ledger.shape_of(hold.pod), Counter())[hold.row] += 1
        for shape, counts in rows.items():
            self._transaction.remove(shape, counts, Stage.NOMINATE)

    def forget(self, lifted: list[Hold]) -> None:
        for hold in lifted:
            del self.by_pod[hold.pod.key]

    def release(self, holds: list[Hold]) -> None:
        self.lift(holds)
        self.forget(holds)

    def _honour_like(self, shape: Shape, claims: list[Hold]) -> list[Hold]:
        size = self._ledger.nodes.size
        placer = Placer(self._transaction, Stage.NOMINATE, np.zeros(size, np.int64))
        rows = placer.fill(shape, len(claims), np.bincount([claim.row for claim in claims], minlength=size))
        by_pod = {claim.pod.key: claim for claim in claims}
        group = Group(shape, "", [claim.pod for claim in claims])
        for pod in group.assign(rows, {key: claim.row for key, claim in by_pod.items()}):
            self.record(by_pod.pop(pod.key))
        return list(by_pod.values())
