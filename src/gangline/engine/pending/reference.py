"""The waiting gangs under `--no-batching`: nothing is remembered, and no proof is taken on trust."""

import numpy as np

from gangline.engine.context.context import PassContext
from gangline.engine.pending.classes import ClassKey, EquivalenceClass
from gangline.engine.pending.gangs import CanStart, PendingGangs
from gangline.engine.pending.precheck import UNCHECKED, ParkReason, Precheck
from gangline.engine.tables.changes import ClusterChanges
from gangline.model.gangs import Gang


class ReferenceGangs(PendingGangs):
    """Prechecks each gang afresh, and searches for it even where that says no. A wrong proof then changes the plan."""

    _can_start: CanStart

    def end_pass(self, context: PassContext) -> int:
        return self._left_out(self._admitted())

    def take_rechecked(self) -> set[EquivalenceClass]:
        return set(self.parked)

    def _park(self, context: PassContext, can_start: CanStart) -> list[Gang]:
        self._can_start, self.parked = can_start, {}
        self.failures.begin_pass(context, ClusterChanges(layout=True), np.zeros(0, np.int64))

        def is_parked(each: EquivalenceClass) -> bool:
            if reason := self._check(context, Precheck(context), each):
                self.parked[each] = reason
            return bool(reason)

        admitted, unchecked = self._limit.choose(self.classes.by_key.values(), is_parked)
        self.parked |= dict.fromkeys(unchecked, UNCHECKED)
        return admitted

    def _check(self, context: PassContext, precheck: Precheck, each: EquivalenceClass) -> ParkReason | None:
        for gang in each.gangs.values():
            if gang.id not in self.woken_alone and (
                not Precheck(context).reason_to_park(ClassKey.of(context.cluster, gang)) or self._can_start(gang)
            ):
                return None
        return Precheck(context).reason_to_park(each.key)

    def _doubted(self, context: PassContext) -> tuple[Precheck, set[EquivalenceClass]]:
        return Precheck(context), set(self.parked)

    def _admitted(self) -> list[EquivalenceClass]:
        return [each for each in self.classes.by_key.values() if each not in self.parked]
