"""Each waiting gang's request for nodes, kept from pass to pass and worked out again only when it may have changed."""

import heapq
import math
from collections.abc import Iterable
from typing import NamedTuple

from gangline.engine.context.context import PassContext
from gangline.engine.context.gang_state import GangState
from gangline.engine.pending.classes import ClassKey, EquivalenceClasses
from gangline.engine.pending.precheck import ParkKind, Precheck
from gangline.engine.placement.pod_sets import selections
from gangline.engine.quota.limits import QuotaRequest
from gangline.engine.scale_up import placeholders, progress
from gangline.engine.scale_up.limits import Limits
from gangline.engine.scale_up.needs import Need
from gangline.engine.scale_up.placeholders import IdleReserve
from gangline.engine.scheduling.run import PassLoop
from gangline.model.gangs import Gang, GangOrder, order_of
from gangline.model.plans import NodeRequest
from gangline.model.pods import GangId, Pod
from gangline.model.reasons import CapKind
from gangline.model.scale_ups import ScaleUp


class Asking(NamedTuple):
    """One gang's request."""

    order: GangOrder
    request: NodeRequest
    hides_its_pods: bool = False
    due: float = math.inf  # when the time alone changes it


class NodeRequests:
    """The requests of the gangs that have one. It is good until a node or a Queue changes."""

    def __init__(self, classes: EquivalenceClasses, limits: Limits) -> None:
        self.of: dict[GangId, Asking] = {}
        self.in_order: tuple[NodeRequest, ...] = ()  # it stays the same object while nothing changes
        self._classes, self._limits = classes, limits
        self._stale: set[GangId] | None = None  # None stands for all
        self._timers: list[tuple[float, GangId]] = []  # a heap; each counts only while `of` agrees with it

    def follow(self, gangs: Iterable[GangId]) -> None:
        if self._stale is not None:
            self._stale.update(gangs)

    def update(self, loop: PassLoop, also: set[GangId]) -> set[GangId]:
        """Brings it up to the end of a pass. Returns the gangs whose request has changed."""
        context = loop.context
        behind_reserve = self._first_behind_a_reserve(loop)
        stale = {*(self._classes.of if self._stale is None else self._stale), *also, *loop.gangs, *behind_reserve}
        while self._timers and self._timers[0][0] <= context.now:
            stale.add(heapq.heappop(self._timers)[1])
        self._stale, changed = {*loop.gangs, *behind_reserve}, set()
        for gang in stale:
            asking = self._judge(loop, gang, behind_reserve.get(gang))
            before = self.of.pop(gang, None)
            if asking:
                self.of[gang] = asking
                if (
                    asking.request.scale_up != asking.request.pod.scale_up
                ):  # until it is written, it moves with the time
                    self._stale.add(gang)
                if asking.due < math.inf and (not before or before.due != asking.due):
                    heapq.heappush(self._timers, (asking.due, gang))
            if asking != before:
                changed.add(gang)
        if changed:
            self.in_order = tuple(each.request for each in sorted(self.of.values()))
        context.wake_at(self._next_due())
        return changed

    def _next_due(self) -> float:
        if len(self._timers) > 2 * len(self.of) + 64:
            self._timers = sorted((each.due, gang) for gang, each in self.of.items() if each.due < math.inf)
        while self._timers:
            due, gang = self._timers[0]
            if gang in self.of and self.of[gang].due == due:
                return due
            heapq.heappop(self._timers)
        return math.inf

    def need_of(self, context: PassContext, state: GangState) -> Need:
        beyond = self._limits.beyond(context, state.gang.id)
        return Need(context, state, beyond[0] if beyond else 0)

    def _judge(self, loop: PassLoop, name: GangId, reserved: IdleReserve | None) -> Asking | None:
        """With `reserved`, it is the one that asks for that."""
        context, alike = loop.context, self._classes.of.get(name)
        if alike is None:
            return None
        gang, request = alike.gangs[name], alike.key.request
        has_parts = request.missing.total > 1 or any(each.shape.topology_constraints for each in request.pod_sets)
        if not (has_parts or reserved or gang.scale_up):
            return None
        real = [pod for pod in gang.schedulable if not pod.is_placeholder]
        if not real or (not gang.scale_up and self._was_not_reached(loop, gang)):
            return None
        carrier = next((pod for pod in real if pod.scale_up), real[0])
        need = self.need_of(context, loop.gangs.get(name) or GangState(context, gang))
        asking = _asking(context, need, reserved, order_of(gang), carrier, self._limits.holds_up_others(name))
        return asking if asking.request.scale_up or carrier.scale_up else None

    def _was_not_reached(self, loop: PassLoop, gang: Gang) -> bool:
        """Whether a live pass has had no time to tell if it fits. It is then looked at again after the next."""
        state, parked = loop.gangs.get(gang.id), loop.pending.parked.get(self._classes.of[gang.id])
        is_open = (
            (state.is_skipped and not state.result) if state else (not parked or parked.kind is ParkKind.UNCHECKED)
        )
        if is_open:
            self.follow([gang.id])
        return is_open

    def _first_behind_a_reserve(self, loop: PassLoop) -> dict[GangId, IdleReserve]:
        """The first gang, if any, that has room but for others' idle reserve. It asks for all."""
        context, quota = loop.context, loop.context.quota
        if not any(quota.use.get(r, 0) < min(total, quota.committed(r, {})) for r, total in quota.reservable.items()):
            return {}
        candidates = {each for each, reason in loop.pending.parked.items() if reason.kind is ParkKind.OVER_LIMIT}
        refused = (gang for gang, state in loop.gangs.items() if state.minimum_is is None and state.members)
        candidates.update(self._classes.of[gang] for gang in refused)
        precheck, found = Precheck(context), dict[GangOrder, IdleReserve]()
        for each in candidates:
            reserves = (_reserve_in_the_way(context, precheck, key) for key in each.key.variants(context.cluster))
            if reserve := next(filter(None, reserves), None):
                first = next((gang for gang in each.in_order if self._may_ask(context, gang)), None)
                found |= {order_of(first): reserve} if first else {}
        return {min(found).id: found[min(found)]} if found else {}

    def _may_ask(self, context: PassContext, gang: Gang) -> bool:
        is_paused = gang.scale_up is not None and gang.scale_up.is_paused
        return not (is_paused or context.by_gang.get(gang.id) or self._limits.beyond(context, gang.id))


def _reserve_in_the_way(context: PassContext, precheck: Precheck, key: ClassKey) -> IdleReserve | None:
    request = key.request
    excess = next(QuotaRequest(context.quota, request, key.least_charge).limits_exceeded(), None)
    if not excess or excess.kind is not CapKind.RESERVE or precheck.lack_of_room(request.pod_sets, request.missing):
        return None
    shapes = (each.shape for each in next(selections(request.pod_sets, request.missing)))
    return IdleReserve(excess.resource, max(shapes, key=lambda shape: dict(shape.charge).get(excess.resource, 0)))


def _asking(
    context: PassContext,
    need: Need,
    reserved: IdleReserve | None,
    order: GangOrder,
    carrier: Pod,
    holds_up_others: bool,
) -> Asking:
    """The gang's request, given the one that its pod carries."""
    now, was = context.now, carrier.scale_up
    if not need.members:
        return Asking(order, NodeRequest(carrier, None))
    if was and was.is_paused:
        # It asks only once it has its place under its queue's limit again, which the next pass gives it.
        is_over = now >= was.resumes_at
        scale_up, due = (progress.resumed(was, now), math.inf) if is_over else (was, was.resumes_at)
        return Asking(order, NodeRequest(carrier, scale_up), True, due)
    could_idle_nodes = need.key or reserved or (need.is_minimum and sum(each.count for each in need.members) > 1)
    # A lone pod that no node suits would keep its place under the limit for ever, and nothing would be bought.
    if not could_idle_nodes and not (was and holds_up_others):
        return Asking(order, NodeRequest(carrier, was if was and was.is_declined and not was.key else None))
    scale_up, due = progress.advanced(was or ScaleUp(math.floor(now)), need, now)
    if scale_up.is_paused:
        return Asking(order, NodeRequest(carrier, scale_up), True, due)
    if scale_up.key:
        shown = [*placeholders.in_one_domain(context, need, scale_up)]
    else:
        shown = [*placeholders.for_later_stages(context, need)]
    shown += placeholders.for_the_reserve(context, need, reserved) if reserved else ()
    return Asking(order, NodeRequest(carrier, scale_up, tuple(shown)), bool(scale_up.key), due)
