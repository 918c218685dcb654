"""Remembers between passes which classes cannot start. Each is checked again only when what it wakes on has changed."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from gangline.engine.cluster.running import Overruns
from gangline.engine.cluster.shapes import Shape
from gangline.engine.cluster.transaction import AssignmentKind
from gangline.engine.context.context import Assignment, PassContext
from gangline.engine.pending.classes import EquivalenceClass, EquivalenceClasses
from gangline.engine.pending.gangs import CanStart, PendingGangs
from gangline.engine.pending.precheck import EVERY_PASS, UNCHECKED, ParkReason, Precheck
from gangline.engine.pending.proofs import NoFit, ResourceNoFit, helped_by, is_for_good
from gangline.engine.pending.standings import MovedQueues
from gangline.engine.pending.starving import StarvingGangs
from gangline.engine.quota.tree import QuotaNode
from gangline.engine.tables.changes import ClusterChanges
from gangline.engine.tables.log import ChangeLog, LogReader
from gangline.model.gangs import Gang
from gangline.model.pods import GangId

_ANSWERS_FOR_A_CLASS = 4  # one for each of its variants, as a rule


@dataclass(slots=True)
class _InPass:
    """What has become of the parked classes during one pass. It is rolled back, so the next begins without this."""

    changes: LogReader[Assignment]
    proofs: set[NoFit]  # those that still hold
    had_foreign_nominees: bool
    waking_on: dict[Hashable, set[EquivalenceClass]] = field(default_factory=dict)  # by the reasons that they have now
    doubted: set[EquivalenceClass] = field(default_factory=set)  # and not checked since


class ParkedGangs(PendingGangs):
    """The waiting gangs of a long-lived engine. It must be told of every change through `follow`."""

    _in_pass: _InPass

    def __init__(self, classes: EquivalenceClasses) -> None:
        super().__init__(classes)
        self._unparked = set(classes.by_key.values())  # these are checked in every pass
        self._waking_on: dict[Hashable, set[EquivalenceClass]] = {}
        self._proofs: set[NoFit] = set()  # those that parked classes rest on
        self._rechecked: set[EquivalenceClass] = set()
        self._starving: StarvingGangs | None = None
        self._changes = ClusterChanges()  # since the last pass
        # Of the last pass, on which what we keep may rest:
        self._assigned: dict[str, tuple[Shape, int]] = {}
        self._had_foreign_nominees = False
        self._giving_way: dict[GangId, Gang] = {}
        self._figures = MovedQueues()
        self._moved: set[QuotaNode] = set()  # the queues whose figures have, since classes were last parked
        self._quota_changes = ChangeLog[QuotaNode]().reader()

    def follow(self, changes: ClusterChanges, revised: Iterable[EquivalenceClass]) -> None:
        """Takes note of what has changed in the cluster, and of the classes that have gained or lost a gang."""
        self._changes.absorb(changes)
        for each in revised:
            self._unpark(each)
        if changes.layout:
            self._starving, self._figures, self._moved = None, MovedQueues(), set()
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

    def end_pass(self, context: PassContext) -> int:
        self._note_assignments(context)
        self.failures.end_pass(context)
        if len(answers := context.cluster.foreign.answers) > _ANSWERS_FOR_A_CLASS * len(self.classes.by_key):
            answers.clear()  # most are for gangs that have gone, and keep their shapes alive
        self._moved |= self._figures.among(self._quota_changes.take())
        self._rechecked.update(each for queue in self._moved for each in self._waking_on.get(queue, ()))
        return self._left_out(self._unparked)

    def take_rechecked(self) -> set[EquivalenceClass]:
        rechecked, self._rechecked = self._rechecked, set()
        return rechecked

    def _park(self, context: PassContext, can_start: CanStart) -> list[Gang]:
        changes, self._changes = self._changes, ClusterChanges()
        self._quota_changes = context.quota.changes.reader(from_the_start=True)
        freed = np.array([*changes.freed, *self._lapsed_assignments(context)], np.int64)
        self.failures.begin_pass(context, changes, freed)
        doubtful = helped_by(context.cluster.later, freed, self._proofs)
        others_give_way, self._giving_way = self._giving_way != context.giving_way, context.giving_way
        if others_give_way:
            doubtful = set(self._proofs)
        doubtful = {proof for proof in doubtful if changes.foreign_freed or not is_for_good(proof)}
        precheck, causes = self._doubt(context, self._proofs.copy(), doubtful)
        doubted = {each for cause in (*causes, *self._moved) for each in self._waking_on.get(cause, ())}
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
        self._in_pass = _InPass(context.changes.reader(), self._proofs.copy(), self._had_foreign_nominees)
        self._note_assignments(context)
        return admitted

    def _check(self, context: PassContext, precheck: Precheck, each: EquivalenceClass) -> ParkReason | None:
        self._rechecked.add(each)
        reason, in_pass = precheck.reason_to_park(each.key), self._in_pass
        for cause in reason.wake_on if reason else ():
            in_pass.waking_on.setdefault(cause, set()).add(each)
            if isinstance(cause, NoFit):
                in_pass.proofs.add(cause)
        if reason:
            in_pass.doubted.discard(each)
        return reason

    def _doubted(self, context: PassContext) -> tuple[Precheck, set[EquivalenceClass]]:
        in_pass = self._in_pass
        changed = {each.row for each in in_pass.changes.take()} if any(context.freed) else ()
        doubtful = helped_by(context.cluster.later, np.array(list(changed), np.int64), in_pass.proofs)
        precheck, causes = self._doubt(context, in_pass.proofs, {each for each in doubtful if not is_for_good(each)})
        for waking_on in (self._waking_on, in_pass.waking_on):
            in_pass.doubted.update(*(waking_on.get(cause, ()) for cause in causes))
        if in_pass.had_foreign_nominees != bool(context.foreign_nominees):
            in_pass.had_foreign_nominees, in_pass.doubted = bool(context.foreign_nominees), set(self.parked)
        in_pass.doubted -= self.woken
        return precheck, in_pass.doubted.copy()

    def _doubt(self, context: PassContext, proofs: set[NoFit], doubtful: set[NoFit]) -> tuple[Precheck, list[Hashable]]:
        """What classes must wake on since the last call. It takes the proofs that no longer hold out of `proofs`."""
        counted = self._quota_changes.take()
        if proofs and not context.quota.borrowers.isdisjoint(counted):
            doubtful |= {proof for proof in proofs if isinstance(proof, ResourceNoFit) and proof.counts_borrowed}
        precheck, moved = Precheck(context, proofs - doubtful), self._figures.among(counted)
        ended = [proof for proof in doubtful if not precheck.holds(proof)]
        proofs.difference_update(ended)
        self._moved |= moved
        return precheck, [EVERY_PASS, *moved, *ended]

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
