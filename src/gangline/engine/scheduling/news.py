"""Which parked gangs have a new reason to wait. The live scheduler writes reasons to pods, and only those."""

from collections.abc import Iterable

from gangline.engine.pending.classes import EquivalenceClass
from gangline.engine.pending.gangs import PendingGangs
from gangline.engine.pending.precheck import ParkKind
from gangline.engine.quota.limits import QuotaRequest
from gangline.engine.quota.usage import QuotaTree
from gangline.engine.tables.changes import ClusterChanges
from gangline.model.gangs import Gang
from gangline.model.plans import Reserved
from gangline.model.pods import GangId
from gangline.model.reasons import CapKind


class News:
    """What the last plan said of each parked class, numbers aside."""

    def __init__(self, pending: PendingGangs) -> None:
        self._pending = pending
        self._said: dict[EquivalenceClass, tuple[ParkKind, object]] = {}
        self._reserved: dict[GangId, Reserved] = {}
        self._untold: set[GangId] = set()  # gangs of which something else was said than of their class, or nothing
        self._had_turns: set[EquivalenceClass] = set()

    def follow(self, changes: ClusterChanges, revised: Iterable[EquivalenceClass]) -> None:
        """Takes note of what has changed in the cluster, and of the classes that have gained or lost a gang."""
        self._untold = {gang for gang in self._untold | changes.gangs if gang in self._pending.classes.of}
        if changes.layout:
            self._said.clear()
        for each in revised:
            if not each.gangs:
                self._said.pop(each, None)

    def take(self, quota: QuotaTree, reserved: dict[GangId, Reserved]) -> list[Gang]:
        """The gangs that this pass left out, and of which the last plan did not say the same."""
        pending, changed = self._pending, set()
        for each in {*pending.take_rechecked(), *self._had_turns, *pending.woken}:
            said = self._said.pop(each, None)
            if each in pending.parked and each not in pending.woken:
                kind = pending.parked[each].kind
                self._said[each] = kind, None if kind is ParkKind.BLOCKED else _cap_named(quota, each)
                if self._said[each] != said:
                    changed.add(each)
        gangs = [gang for each in changed for gang in each.gangs.values()]
        for name in self._untold | {name for name, _ in reserved.items() ^ self._reserved.items()}:
            if (its := pending.classes.of.get(name)) and its in self._said and its not in changed:
                gangs.append(its.gangs[name])
        self._had_turns, self._untold, self._reserved = set(pending.woken), set(pending.woken_alone), reserved
        return [gang for gang in gangs if gang.id not in pending.woken_alone]


def _cap_named(quota: QuotaTree, alike: EquivalenceClass) -> object:
    """The cap that a class's reason names.

    Whether that is a reserve depends on the room just now, so it is always new.
    """
    cap = next(QuotaRequest(quota, alike.key.request, alike.key.least_charge).limits_exceeded(), None)
    return cap and (object() if cap.kind is CapKind.RESERVE else (cap.kind, cap.queue, cap.resource))
