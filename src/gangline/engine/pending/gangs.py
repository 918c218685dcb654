"""Which waiting gangs get a turn in a pass.

This is a rule, and not only a shortcut: a gang that the precheck refuses takes no turn from its queue, and keeps no
nodes free for itself. It enters the line only to reserve, or once the pass has done something that could help it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable

from gangline.engine.cluster.running import Overruns
from gangline.engine.context.context import PassContext
from gangline.engine.pending.classes import EquivalenceClass, EquivalenceClasses
from gangline.engine.pending.failures import FailedSearches
from gangline.engine.pending.limit import IsParked, PassLimit
from gangline.engine.pending.precheck import ParkKind, ParkReason, Precheck
from gangline.engine.pending.starving import StarvingGangs
from gangline.model.gangs import Gang, order_of
from gangline.model.pods import GangId

_LOOKS_AT_EACH = 4  # of the first so many times that a pass frees room

CanStart = Callable[[Gang], bool]  # a real search, which only the reference makes


class PendingGangs(ABC):
    """The waiting gangs, and which of them are left out of this pass. Subclasses differ in what they remember."""

    _limit: PassLimit  # of this pass

    def __init__(self, classes: EquivalenceClasses) -> None:
        self.classes, self.failures = classes, FailedSearches()
        self.parked: dict[EquivalenceClass, ParkReason] = {}
        # Of those, what this pass has let in after all:
        self.woken: set[EquivalenceClass] = set()
        self.woken_alone: set[GangId] = set()
        self._times_freed, self._next_look = 0, 1

    def admit(self, context: PassContext, can_start: CanStart, limit: PassLimit) -> list[Gang]:
        """The gangs that are worth a turn, in order. Call it once the nominations have been honoured."""
        self.woken, self.woken_alone, self._limit = set(), set(), limit
        self._times_freed, self._next_look = 0, 1
        return sorted(self._park(context, can_start), key=order_of)

    def wake(self, context: PassContext) -> list[Gang]:
        """The parked gangs that the pass may have helped, by freeing room or by placing pods that they could evict."""
        precheck, doubted = self._doubted(context)
        return self._wake(doubted, lambda each: bool(self._check(context, precheck, each)))

    def wake_for_freed_room(self, context: PassContext) -> list[Gang]:
        """As `wake`, in the middle of a round. A pass that keeps freeing room looks ever more seldom."""
        self._times_freed += 1
        if self._times_freed < self._next_look:
            return []
        self._next_look += 1 + self._times_freed // _LOOKS_AT_EACH
        return self.wake(context)

    def wake_alone(self, gang: Gang) -> None:
        """Lets one gang in, and not the others of its class."""
        self.woken_alone.add(gang.id)

    def starving(self, context: PassContext) -> StarvingGangs:
        """The parked gangs that might reserve room. Even one that never fits might, since others' pods end too."""
        cutoff = context.now - context.settings.reserve_after
        waiting = (each for each, reason in self.parked.items() if reason.kind is not ParkKind.BLOCKED)
        classes = [each for each in waiting if self.classes.demand_of(each) and not self._is_refused(context, each)]
        over_limit = {each for each, reason in self.parked.items() if reason.kind is ParkKind.OVER_LIMIT}
        any_starves = any(each.waits_since <= cutoff for each in classes)
        overruns = Overruns(context.cluster.running_pods(), context.now) if any_starves else None
        return StarvingGangs(context.quota, classes, over_limit, cutoff, overruns)

    @abstractmethod
    def end_pass(self, context: PassContext) -> int:
        """Takes note of what the pass has planned. Returns how many gangs it left out."""

    @abstractmethod
    def take_rechecked(self) -> set[EquivalenceClass]:
        """The classes that may be parked for another reason than at the last call."""

    @abstractmethod
    def _park(self, context: PassContext, can_start: CanStart) -> list[Gang]:
        """Brings `parked` up to date. Returns the gangs of the other classes, as far as the limit lets them in."""

    @abstractmethod
    def _check(self, context: PassContext, precheck: Precheck, each: EquivalenceClass) -> ParkReason | None:
        """Why a class cannot start now."""

    @abstractmethod
    def _doubted(self, context: PassContext) -> tuple[Precheck, set[EquivalenceClass]]:
        """The parked classes that the pass could have helped, and a precheck to judge them by."""

    def _is_refused(self, context: PassContext, each: EquivalenceClass) -> bool:
        return self.parked[each].kind is ParkKind.UNCHECKED and bool(each.key.refusal(context.quota))

    def _left_out(self, admitted: Iterable[EquivalenceClass]) -> int:
        alone = sum(self.classes.of[gang] not in self.woken for gang in self.woken_alone)
        return len(self.classes.of) - alone - sum(len(each.gangs) for each in (*admitted, *self.woken))

    def _wake(self, doubted: set[EquivalenceClass], stays_parked: IsParked) -> list[Gang]:
        checked = (each for each in doubted - self.woken if self.parked[each].kind is not ParkKind.UNCHECKED)
        gangs = self._limit.choose(checked, stays_parked).admitted
        self.woken.update(self.classes.of[gang.id] for gang in gangs)
        return sorted((gang for gang in gangs if gang.id not in self.woken_alone), key=order_of)
