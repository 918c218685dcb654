"""The parked gangs that get a turn all the same, since they may fit once the booting nodes are ready.

Such a gang evicts nobody. It needs the turn only to hold the nodes that have come first, or smaller work would take
them.
"""

from bisect import bisect_left, insort
from collections.abc import Iterator
from itertools import islice

from gangline.engine.context.context import PassContext
from gangline.engine.pending.classes import EquivalenceClass
from gangline.engine.pending.gangs import PendingGangs
from gangline.engine.pending.precheck import ParkKind
from gangline.engine.placement.once_booted import could_use_booting_nodes, may_fit_once_booted
from gangline.engine.scheduling.holds import end_of_wait_for_booting
from gangline.engine.tables.changes import ClusterChanges
from gangline.model.gangs import Gang, GangOrder, order_of
from gangline.model.pods import GangId

_LOOKS_BEYOND = 32  # gangs, beyond one for each booting node, so that a long backlog costs no more than a short one


class AwaitingBoot:
    """The waiting gangs of two or more that could use a booting node, in order. It must be told of every change."""

    def __init__(self, pending: PendingGangs) -> None:
        self._pending = pending
        self._line: list[GangOrder] = []
        self._places: dict[GangId, GangOrder] = {}
        self._stale: set[GangId] | None = None  # None stands for all

    def follow(self, changes: ClusterChanges) -> None:
        if changes.layout:
            self._line, self._places, self._stale = [], {}, None
        elif self._stale is not None:
            self._stale |= changes.gangs

    def wake(self, context: PassContext) -> list[Gang]:
        """Lets the first few in: at most one for each booting node."""
        cluster = context.cluster
        if not (most := len(cluster.booting.gpus)):
            return []
        self._sort_in(context)
        may_fit, gangs = dict[EquivalenceClass, bool](), list[Gang]()
        for alike, gang in islice(self._parked(context), most + _LOOKS_BEYOND):
            if alike not in may_fit:
                may_fit[alike] = may_fit_once_booted(
                    cluster, alike.key.request.pod_sets, alike.key.request.missing.total
                )
            if may_fit[alike]:
                self._pending.wake_alone(gang)
                gangs.append(gang)
                if len(gangs) == most:
                    break
        return gangs

    def _parked(self, context: PassContext) -> Iterator[tuple[EquivalenceClass, Gang]]:
        """Those that are parked for want of room. One that has waited too long leaves the line."""
        place = 0
        while place < len(self._line):
            name = self._line[place].id
            alike = self._pending.classes.of[name]
            if context.now >= end_of_wait_for_booting(context, alike.key.request.queue, alike.gangs[name].waits_since):
                del self._line[place], self._places[name]
                continue
            reason, place = self._pending.parked.get(alike), place + 1
            if reason and reason.kind in (ParkKind.NO_ROOM, ParkKind.NEVER_FITS):
                yield alike, alike.gangs[name]

    def _sort_in(self, context: PassContext) -> None:
        classes = self._pending.classes
        if self._stale is None:
            self._stale = {
                gang for each in classes.by_key.values() if _could_wait(context, each) for gang in each.gangs
            }
        for name in self._stale:
            if old := self._places.pop(name, None):
                del self._line[bisect_left(self._line, old)]
            if (alike := classes.of.get(name)) and _could_wait(context, alike):
                self._places[name] = order_of(alike.gangs[name])
                insort(self._line, self._places[name])
        self._stale = set()


def _could_wait(context: PassContext, alike: EquivalenceClass) -> bool:
    request = alike.key.request
    is_whole = alike.key.is_schedulable and request.missing.total > 1
    return is_whole and could_use_booting_nodes(context.cluster, request.pod_sets)
