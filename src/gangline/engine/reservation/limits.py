"""The limit that is kept for a gang that has waited long, from the work behind it under the same limit."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from gangline.engine.cluster.request import GangRequest
from gangline.engine.context.context import PassContext
from gangline.engine.context.gang_state import GangState
from gangline.engine.quota.limits import QuotaRequest
from gangline.engine.quota.tree import QuotaNode
from gangline.engine.quota.within import is_within_quota
from gangline.engine.reservation.expected_ends import ExpectedEnds, PlannedPods, ends_in_time, horizon_for
from gangline.model.gangs import Gang, order_of
from gangline.model.queues import Amounts
from gangline.model.reasons import CapKind, OverLimit

# The gangs of a leaf that have waited long enough, one for all that are alike, each with the request for each variant.
LongWaiting = Callable[[QuotaNode], Iterable[tuple[Gang, Sequence[QuotaRequest]]]]

_MOST_TRIED = 8  # gangs that wait for one limit, to find one with a start in sight


class _Cap(NamedTuple):
    """A queue's `limit`, or its `userLimit` for one user."""

    queue: QuotaNode
    user: str

    @property
    def amounts(self) -> Amounts:
        return self.queue.user_limit if self.user else self.queue.spec.limit

    def left(self, resource: str) -> int:
        use = self.queue.use_by_user.get(self.user, {}) if self.user else self.queue.use
        return self.amounts[resource] - use.get(resource, 0)

    def lacks(self, charge: Amounts) -> dict[str, int]:
        return {r: charge[r] - self.left(r) for r in self.amounts if charge.get(r, 0) > max(self.left(r), 0)}


class _Kept(NamedTuple):
    """One gang's claim on one cap."""

    gang: Gang
    request: QuotaRequest
    start: float
    is_known: bool
    freed: Amounts  # of the cap, by then


class ReservedLimits:
    """The limits that are reserved in one pass. Each is worked out when a gang under it first has a turn."""

    def __init__(self, context: PassContext, planned: PlannedPods, long_waiting: LongWaiting) -> None:
        self._context, self._planned, self._long_waiting = context, planned, long_waiting
        self._waiting: dict[QuotaNode, list[tuple[Gang, Sequence[QuotaRequest]]]] = {}
        self._kept: dict[_Cap, _Kept | None] = {}

    def bear_on(self, state: GangState) -> bool:
        return self._context.quota.has_caps and any(map(self._kept_of, _caps_of(state)))

    def against(self, state: GangState, request: GangRequest, charges: Sequence[Amounts]) -> OverLimit | None:
        """Why these members must wait, on every choice of models, for a gang ahead of them."""
        first, *others = (self._against(state, QuotaRequest(self._context.quota, request, each)) for each in charges)
        return first if all(others) else None

    def _against(self, state: GangState, request: QuotaRequest) -> OverLimit | None:
        for cap in _caps_of(state):
            kept = self._kept_of(cap)
            if kept is None or not self._is_behind(state, request, kept):
                continue
            for r in filter(kept.request.charge.get, cap.amounts):
                asked, spare = request.charge.get(r, 0), cap.left(r) + kept.freed.get(r, 0) - kept.request.charge[r]
                if max(spare, 0) < asked <= cap.left(r):
                    kind = CapKind.USER_LIMIT if cap.user else CapKind.LIMIT
                    return OverLimit(kind, cap.queue.name, r, asked, max(spare, 0), cap.amounts[r], True, cap.user)
        return None

    def _is_behind(self, state: GangState, request: QuotaRequest, kept: _Kept) -> bool:
        gang, context = state.gang, self._context
        if gang.goes_first or any(
            gang.queue in each.holders for each in context.cluster.dated.current.values() if each.is_active
        ):
            return False
        if state.leaf is not kept.request.leaf:
            if is_within_quota(request):
                return False
        elif gang.priority < kept.gang.priority:
            if kept.request.gang.may_preempt and not (gang.policy.protection or state.leaf.min_runtime):
                return False
        elif not state.minimum_is and state.order <= order_of(kept.gang):
            return False
        return not ends_in_time(context, gang, kept.start, kept.is_known, kept.gang.waits_since)

    def _kept_of(self, cap: _Cap) -> _Kept | None:
        kept = self._kept.get(cap)
        if cap not in self._kept or (kept and self._context.by_gang.get(kept.gang.id)):
            waiting = (
                (gang, variants)
                for gang, variants in self._waiting_below(cap.queue)
                if cap.user in ("", gang.user) and not self._context.by_gang.get(gang.id)
                if all(any(each.limits_exceeded()) for each in variants)
            )
            short = (
                (gang, x) for gang, theirs in waiting for x in theirs if cap.lacks(x.charge) and not x.is_beyond_help()
            )
            found = (self._reserve(cap, *each) for each in islice(short, _MOST_TRIED))
            kept = self._kept[cap] = next(filter(None, found), None)
        return kept

    def _waiting_below(self, queue: QuotaNode) -> list[tuple[Gang, Sequence[QuotaRequest]]]:
        """A leaf's in their order, and those of several leaves by age."""
        if queue not in self._waiting:
            if queue.children:
                below = (each for child in queue.children for each in self._waiting_below(child))
                self._waiting[queue] = sorted(below, key=lambda each: (each[0].waits_since, each[0].id))
            else:
                self._waiting[queue] = sorted(self._long_waiting(queue), key=lambda each: order_of(each[0]))
        return self._waiting[queue]

    def _reserve(self, cap: _Cap, gang: Gang, request: QuotaRequest) -> _Kept | None:
        """None if no end in sight frees enough."""
        context, running = self._context, self._planned.with_running()
        ends = ExpectedEnds(context, running, request, horizon_for(context, gang.waits_since))
        ends.count_evictions()
        is_under = np.array(
            [name is not None and cap.queue in context.quota.leaf_of(name).path for name in running.queues]
        )
        slots = np.flatnonzero(is_under[running.columns["queue"]] & (ends.times < math.inf))
        if cap.user:
            theirs = context.cluster.gang_index.holdings.of(gang.queue, cap.user).gangs.values()
            slots = np.intersect1d(slots, running.slots(pod.key for _, pods in theirs for pod, _ in pods)).astype(int)
        slots, start = slots[ends.times[slots].argsort()], context.now
        charges = {r: running.charges[r][slots] for r in cap.amounts if r in running.charges}
        for resource, amount in cap.lacks(request.charge).items():
            if resource not in charges or (last := np.searchsorted(charges[resource].cumsum(), amount)) == len(slots):
                return None
            start = max(start, float(ends.times[slots[last]]))
        gone = ends.times[slots] <= start
        if not (is_known := bool(ends.is_known[slots][gone].all())):
            context.wake_at(ends.next_change_of_guess(start))
        context.wake_at(ends.next_overrun)
        return _Kept(gang, request, start, is_known, {r: int(each[gone].sum()) for r, each in charges.items()})


def _caps_of(state: GangState) -> list[_Cap]:
    caps = [_Cap(queue, "") for queue in state.leaf.path if queue.spec.limit]
    return [*caps, _Cap(state.leaf, state.gang.user)] if state.gang.limited_user else caps
