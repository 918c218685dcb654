"""What is kept from pass to pass of the waiting gangs' need for nodes, and how that changes plans and reasons."""

import math
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from gangline.engine.cluster.transaction import AssignmentKind
from gangline.engine.context.context import PassContext
from gangline.engine.context.gang_state import GangState
from gangline.engine.pending.classes import EquivalenceClasses
from gangline.engine.scale_up.limits import Limits
from gangline.engine.scale_up.requests import NodeRequests
from gangline.engine.scheduling.run import PassLoop
from gangline.engine.tables.changes import ClusterChanges
from gangline.model.plans import Plan, Waiting
from gangline.model.pods import GangId
from gangline.model.reasons import Reason, SearchBudgetSpent, Unschedulable, WaitingForNodes
from gangline.model.scale_ups import Shortfall


class Outlook:
    """Must be told of every change through `follow`, and of every pass through `update` or `forget`."""

    _context: PassContext  # of the last update

    def __init__(self, classes: EquivalenceClasses) -> None:
        self._classes = classes
        self.forget()

    def follow(self, changes: ClusterChanges) -> None:
        if changes.layout:
            self.forget()
        self._limits.follow(changes.gangs, changes.queues)
        self._requests.follow(changes.gangs)

    def forget(self) -> None:
        self._limits = Limits(self._classes)
        self._requests = NodeRequests(self._classes, self._limits)

    def update(self, loop: PassLoop, plan: Plan) -> tuple[Plan, set[GangId]]:
        """The plan of a finished pass with its requests for nodes, and the gangs of which `revise` may say news."""
        context = self._context = loop.context
        changed = self._limits.update(context)
        if not context.settings.cluster_grows:
            return plan, changed
        changed |= self._requests.update(loop, changed)
        expires = context.expires if context.expires < math.inf else None
        requests, held = self._requests.in_order, self._held_nodes(loop)
        return replace(plan, node_requests=requests, held_nodes=held, expires=expires), changed

    def revise(self, state: GangState, entries: list[Waiting], is_brief: bool) -> Iterator[Waiting]:
        """A gang's reasons, with another than `Unschedulable` for the pods for which no node should be bought."""
        for entry in entries:
            beyond = self._limits.beyond(self._context, state.gang.id) if _lacks_nodes(entry.reason) else None
            if beyond is None:
                yield self._with_its_request(state, entry, is_brief)
                continue
            count, excess = beyond
            if within := entry.pods[:-count]:
                yield self._with_its_request(state, replace(entry, pods=within), is_brief)
            yield replace(entry, pods=entry.pods[-count:], reason=excess)

    def _with_its_request(self, state: GangState, entry: Waiting, is_brief: bool) -> Waiting:
        asking, reason = self._requests.of.get(state.gang.id), entry.reason
        is_held = isinstance(reason, Unschedulable) and reason.hold is not None
        if not (asking and (scale_up := asking.request.scale_up) and (is_held or _lacks_nodes(reason))):
            return entry
        entry = replace(entry, reason=WaitingForNodes(reason)) if asking.hides_its_pods else entry
        if is_held:
            return entry
        if is_brief:
            return replace(entry, shortfall=Shortfall(replace(scale_up, since=0, domain_since=0), 0, 0, 0, 0, 0))
        lacking = self._requests.need_of(self._context, state).lacking(scale_up.domain if scale_up.key else "")
        shown = sum(each.count for each in asking.request.placeholders)
        return replace(entry, shortfall=Shortfall(scale_up, self._context.now - scale_up.since, *lacking, shown))

    def _held_nodes(self, loop: PassLoop) -> frozenset[str]:
        """Those with room that is nominated, held or reserved for one of our gangs.

        Several are reserved only while the gang asks for nodes, since only that ends: the free ones idle meanwhile.
        So are those that a dated reservation has for some queues, from `reserveHorizon` before its start.
        """
        context = loop.context
        rows = {
            each.row
            for theirs in context.by_gang.values()
            for each in theirs.values()
            if each.kind is AssignmentKind.NOMINATE or each.pod.is_placeholder
        }
        for gang, reservation in loop.reservations.made.items():
            scale_up = self._requests.of[gang].request.scale_up if gang in self._requests.of else None
            reserved = np.flatnonzero(reservation.capacity.nodes).tolist()
            if (not scale_up.is_paused) if scale_up else len(reserved) == 1:
                rows.update(reserved)
        dated = (each.nodes for each in context.cluster.dated.current.values() if each.holders and each.is_near)
        return frozenset(context.nodes.names[row] for row in rows).union(*dated)


def _lacks_nodes(reason: Reason) -> bool:
    """Whether pods with this reason have no room, and more nodes could give them some."""
    if isinstance(reason, SearchBudgetSpent):
        return reason.steps > 0
    return isinstance(reason, Unschedulable) and not reason.blocked and not reason.hold
