"""Which gangs have a new reason to wait. The live scheduler writes reasons to pods, and only those."""

from collections.abc import Hashable, Iterable, Iterator

from gangline.engine.context.context import PassContext
from gangline.engine.context.gang_state import GangState
from gangline.engine.pending.budget import PassBudget
from gangline.engine.pending.classes import EquivalenceClass
from gangline.engine.pending.gangs import PendingGangs
from gangline.engine.pending.precheck import ParkKind
from gangline.engine.scheduling.reasons import Explainer
from gangline.engine.scheduling.run import PassLoop
from gangline.engine.tables.changes import ClusterChanges
from gangline.model.plans import Reserved
from gangline.model.pods import GangId


class News:
    """What earlier plans have said of each waiting gang, numbers aside."""

    def __init__(self, pending: PendingGangs) -> None:
        self._pending = pending
        self._told: dict[GangId, Hashable] = {}
        self._of_class: dict[EquivalenceClass, Hashable] = {}  # for parked classes, of which all gangs are told alike
        self._reserved: dict[GangId, Reserved] = {}
        self._doubted: set[GangId] = set()  # gangs of which something else may have been said than of their class
        self._due: dict[GangId, None] = {}  # parked gangs that an earlier pass has had no time for

    def follow(self, changes: ClusterChanges, revised: Iterable[EquivalenceClass]) -> None:
        """Takes note of what has changed in the cluster, and of the classes that have gained or lost a gang."""
        for gang in changes.gangs:
            self._told.pop(gang, None)
            self._due.pop(gang, None)
            self._doubted.discard(gang)
            if gang in self._pending.classes.of:
                self._doubted.add(gang)
        if changes.layout:
            self._told.clear()
            self._of_class.clear()
        for each in revised:
            if not each.gangs:
                self._of_class.pop(each, None)

    def doubt(self, gangs: Iterable[GangId]) -> None:
        """Has the next `take` look at these gangs, whose reasons may be new although their classes' are not."""
        self._doubted.update(gangs)

    def forget(self) -> None:
        """Makes every reason new again."""
        self._told.clear()
        self._of_class.clear()
        self._doubted = set(self._pending.classes.of)

    def take(self, loop: PassLoop, explainer: Explainer, budget: PassBudget | None) -> Iterator[GangState]:
        """The gangs whose reason is new. Parked gangs that the budget has no time for are left to the next pass."""
        context, pending = loop.context, self._pending
        doubted = self._doubted | {name for name, _ in explainer.reserved.items() ^ self._reserved.items()}
        doubted.update(*(each.gangs for each in self._changed_classes(explainer)))
        self._doubted, self._reserved = set(loop.gangs), explainer.reserved
        for state in (each for each in loop.gangs.values() if _has_an_outcome(context, each)):
            self._due.pop(state.gang.id, None)
            if state.gang.id in context.by_gang or any(pod.nominated for pod in state.gang.waiting()):
                self._told.pop(state.gang.id, None)
                yield state
            elif self._is_new(state, explainer):
                yield state
        for gang in filter(pending.classes.of.__contains__, doubted - self._doubted):
            if self._is_left_out(pending.classes.of[gang]):
                self._due[gang] = None
            else:
                self._doubted.add(gang)
        is_late = budget.timer(budget.allowance.for_reasons) if budget else lambda: False
        for number, gang in enumerate(list(self._due)):
            if number and is_late():
                context.wake_now()
                break
            del self._due[gang]
            if self._is_new(state := GangState(context, pending.classes.of[gang].gangs[gang]), explainer):
                yield state

    def _is_new(self, state: GangState, explainer: Explainer) -> bool:
        before = self._told.get(state.gang.id)
        self._told[state.gang.id] = explainer.gist(state)
        return self._told[state.gang.id] != before

    def _is_left_out(self, alike: EquivalenceClass) -> bool:
        """Whether the precheck has refused it, and nothing in this pass has put that in doubt."""
        reason = self._pending.parked.get(alike)
        return reason is not None and reason.kind is not ParkKind.UNCHECKED and alike not in self._pending.woken

    def _changed_classes(self, explainer: Explainer) -> Iterator[EquivalenceClass]:
        for each in {*self._pending.take_rechecked(), *self._pending.woken}:
            before = self._of_class.pop(each, None)
            if self._is_left_out(each):
                kind = self._pending.parked[each].kind
                self._of_class[each] = kind, None if kind is ParkKind.BLOCKED else explainer.cap_named(each.key)
                if self._of_class[each] != before:
                    yield each


def _has_an_outcome(context: PassContext, state: GangState) -> bool:
    """Whether the pass has decided anything of a gang. One that was skipped may still have gained or lost a node."""
    if state.result or not state.is_skipped or state.was_displaced:
        return True
    return any(each.planned for each in context.by_gang.get(state.gang.id, {}).values())
