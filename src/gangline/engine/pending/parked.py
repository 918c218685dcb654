"""Remembers between passes which classes cannot start. Each is checked again only when what it wakes on has changed."""

from collections.abc import Hashable, Iterable, Iterator

import numpy as np

from gangline.engine.cluster.running import Overruns
from gangline.engine.cluster.shapes import Shape
from gangline.engine.cluster.transaction import AssignmentKind
from gangline.engine.context.context import PassContext
from gangline.engine.pending.classes import EquivalenceClass, EquivalenceClasses
from gangline.engine.pending.gangs import CanStart, PendingGangs
from gangline.engine.pending.precheck import EVERY_PASS, UNCHECKED, ParkReason, Precheck
from gangline.engine.pending.proofs import NoFit, ResourceNoFit, is_for_good
from gangline.engine.pending.starving import StarvingGangs
from gangline.engine.quota.tree import QuotaNode
from gangline.engine.tables.changes import ClusterChanges
from gangline.engine.tables.log import ChangeLog
from gangline.model.gangs import Gang
from gangline.model.pods import GangId


class ParkedGangs(PendingGangs):
    """The waiting gangs of a long-lived engine. It must be told of every change through `follow`."""

    def __init__(self, classes: EquivalenceClasses) -> None:
        super().__init__(classes)
        self._unparked = set(classes.by_key.values())  # these are checked in every pass
        self._waking_on: dict[Hashable, set[EquivalenceClass]] = {}
        self._proofs: set[NoFit] = set()  # those that parked classes rest on
        self._rechecked: set[EquivalenceClass] = set()
        self._starving: StarvingGangs | None = None
        self._changes = ClusterChanges()  # since the last pass
        self._precheck: tuple[int, Precheck] | None = None  # with the length of the pass's change log
        # Of the last pass, on which what we keep may rest:
        self._assigned: dict[str, tuple[Shape, int]] = {}
        self._had_foreign_nominees = False
        self._giving_way: dict[GangId, Gang] = {}
        # The queues whose figures have moved since classes were last parked:
        self._moved: set[QuotaNode] = set()
        self._quota_changes = ChangeLog[QuotaNode]().reader()

    def follow(self, changes: ClusterChanges, revised: Iterable[EquivalenceClass]) -> None:
        """Takes note of what has changed in the cluster, and of the classes that have gained or lost a gang."""
        self._changes.absorb(changes)
        for each in revised:
            self._unpark(each)
        if changes.layout:
            self._starving = None
            for each in list(self.parked):
                self._unpark(each)

    def starving(self, context: PassContext) -> StarvingGangs:
        kept = self._starving
        if (
            kept
            and kept.overruns
            and kept.overruns.times != Overruns(context.cluster.running_pods(), context.now).times
        ):
            kept = None
        if kept is None or not kept.holds_at(context.now - context.settings.reserve_after):
            kept = self._starving = super().starving(context)
        return kept

    def is_hopeless(self, context: PassContext, gang: GangId) -> bool:
        if self._precheck is None or self._precheck[0] != len(context.changes):
            self._precheck = len(context.changes), Precheck(context)
        return bool(self._precheck[1].reason_to_park(self.classes.of[gang].key))

    def end_pass(self, context: PassContext) -> int:
        self._note_assignments(context)
        self.failures.end_pass(context)
        self._rechecked.update(each for queue in self._moved_queues() for each in self._waking_on.get(queue, ()))
        return self._left_out(self._unparked)

    def take_rechecked(self) -> set[EquivalenceClass]:
        rechecked, self._rechecked = self._rechecked, set()
        return rechecked

    def _park(self, context: PassContext, can_start: CanStart) -> list[Gang]:
        changes, self._changes, self._precheck = self._changes, ClusterChanges(), None
        self._moved, self._quota_changes = set(), context.quota.changes.reader(from_the_start=True)
        freed = np.array([*changes.freed, *self._lapsed_assignments(context)], np.int64)
        self.failures.begin_pass(context, changes, freed)
        doubtful = {proof for proof in self._proofs if proof.could_use(context.nodes, freed)} if len(freed) else set()
        others_give_way, self._giving_way = self._giving_way != context.giving_way, context.giving_way
        if others_give_way:
            doubtful = set(self._proofs)
        precheck, doubted = self._doubt(context, {p for p in doubtful if changes.foreign_freed or not is_for_good(p)})
        if others_give_way or self._had_foreign_nominees != bool(context.foreign_nominees):
            doubted, self._had_foreign_nominees = set(self.parked), bool(context.foreign_nominees)
        admitted, unchecked = self._limit.choose(
            doubted | self._unparked, lambda each: self._set(each, precheck.reason_to_park(each.key))
        )
        for each in unchecked:
            self._set(each, UNCHECKED)
        if self._starving:
            self._starving.note_moved(self._moved)
        self._moved = set()
        self._note_assignments(context)
        return admitted

    def _check(self, context: PassContext, precheck: Precheck, each: EquivalenceClass) -> ParkReason | None:
        self._rechecked.add(each)
        return precheck.reason_to_park(each.key)

    def _doubted(self, context: PassContext) -> tuple[Precheck, set[EquivalenceClass]]:
        if not any(context.freed):
            return self._doubt(context, set())
        freed = np.array(list({each.row for each in context.changes}), np.int64)
        doubtful = {proof for proof in self._proofs if not is_for_good(proof) and proof.could_use(context.nodes, freed)}
        precheck, doubted = self._doubt(context, doubtful)
        return precheck, set(self.parked) if self._had_foreign_nominees != bool(context.foreign_nominees) else doubted

    def _doubt(self, context: PassContext, doubtful: set[NoFit]) -> tuple[Precheck, set[EquivalenceClass]]:
        """The classes that wake on a queue that has moved, or on one of these proofs if it no longer holds."""
        moved = self._moved_queues()
        if self._proofs and not moved.isdisjoint(context.quota.borrowers):
            doubtful |= {proof for proof in self._proofs if isinstance(proof, ResourceNoFit) and proof.counts_borrowed}
        precheck = Precheck(context, self._proofs - doubtful)
        causes = [EVERY_PASS, *moved, *(proof for proof in doubtful if not precheck.holds(proof))]
        return precheck, {each for cause in causes for each in self._waking_on.get(cause, ())}

    def _moved_queues(self) -> set[QuotaNode]:
        self._moved.update(self._quota_changes.take())
        return self._moved

    def _set(self, each: EquivalenceClass, reason: ParkReason | None) -> bool:
        """Parks or unparks a class. Tells whether it is parked."""
        self._rechecked.add(each)
        if reason == self.parked.get(each):
            return bool(reason)
        self._unpark(each)
        if reason:
            self._starving = None
            self._unparked.remove(each)
            self.parked[each] = reason
            for cause in reason.wake_on:
                self._waking_on.setdefault(cause, set()).add(each)
            self._proofs.update(cause for cause in reason.wake_on if isinstance(cause, NoFit))
        return bool(reason)

    def _unpark(self, each: EquivalenceClass) -> None:
        if reason := self.parked.pop(each, None):
            self._starving = None
            for cause in set(reason.wake_on):
                self._waking_on[cause].remove(each)
                if not self._waking_on[cause]:
                    del self._waking_on[cause]
                    self._proofs -= {cause}
        if each.gangs:
            self._unparked.add(each)
        else:
            self._unparked.discard(each)
            self._rechecked.discard(each)

    def _note_assignments(self, context: PassContext) -> None:
        self._assigned |= {key: (each.shape.base, each.row) for key, each in context.assignments.items()}

    def _lapsed_assignments(self, context: PassContext) -> Iterator[int]:
        """Rows where the last pass put a pod that is not there now, as after a dry run or a lost nomination."""
        assigned, self._assigned, cluster = self._assigned, {}, context.cluster
        for key, (shape, row) in assigned.items():
            now = context.assignments.get(key)
            is_nominated = now and (now.shape.base, now.row, now.kind) == (shape, row, AssignmentKind.NOMINATE)
            pod = cluster.residents.get(row, {}).get(key)
            if not is_nominated and not (pod and pod.deleted is None and cluster.shape_of(pod).base is shape):
                yield row
