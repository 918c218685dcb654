"""The gang that has waited longest, which goes before all work but that within its own quota.

Shares and holdings move as room is gathered, so an order by those alone would hand the room to others just before it
sufficed. Age does not move. But a flood is old too, so a user's wait counts anew whenever an earlier gang of theirs
starts, and a user who holds much has no such claim for a long while.
"""

import heapq
from collections.abc import Collection, Iterator

from gangline.engine.cluster.request import charge_of
from gangline.engine.context.context import PassContext
from gangline.engine.context.gang_state import GangState, waits_since
from gangline.engine.pending.starving import ReservationCandidate, ReservationCandidates
from gangline.engine.quota.order import is_below_its_share
from gangline.model.gangs import GangOrder

_Entry = tuple[float, GangOrder, ReservationCandidate, Iterator[ReservationCandidate]]


class LongestWaiting:
    """The candidates for a reservation, each user's in their order. A user who has had a start is out for this pass."""

    def __init__(self, context: PassContext, candidates: ReservationCandidates) -> None:
        self._context, self._candidates = context, candidates
        self._heap: list[_Entry] | None = None  # by a time that is no later than the gang's own
        self._queues_compete = False

    def first(self) -> tuple[ReservationCandidate, float] | None:
        """The candidate, and since when its wait counts."""
        context, candidates = self._context, self._candidates
        if self._heap is None:
            self._heap = []
            for theirs in candidates.by_user():
                self._push_next(theirs)
            self._queues_compete = len({each.gang.queue for _, _, each, _ in self._heap}) > 1
        while self._heap and candidates:
            since, order, candidate, rest = self._heap[0]
            if not candidates.has_a_chance(candidate):
                heapq.heappop(self._heap)
                if not context.by_gang.get(order.id):
                    self._push_next(rest)
            elif since < (counted := self._counts_from(candidate)):
                heapq.heapreplace(self._heap, (counted, order, candidate, rest))
            elif self._has_a_claim(candidate):
                return candidate, since
            else:
                heapq.heappop(self._heap)
        return None

    def to_grow(self, admitted: Collection[GangState]) -> GangState | None:
        """The running gang whose next elastic pod has waited longest, if no minimum has waited longer.

        Its queue's minimums come before it, so it reserves early only if none of those waits, and another queue's do.
        """
        context, growing, leaves = self._context, list[GangState](), set(self._candidates.parked)
        for state in admitted if context.quota.is_shared else ():
            if not state.minimum_is:
                leaves.add(state.leaf)
            elif state.gang.running and state.members and not context.by_gang.get(state.gang.id):
                growing.append(state)
        members = ((state, state.next_elastic()) for state in growing if leaves and state.leaf not in leaves)
        waiting = [
            (waits_since(pods), state.order, state)
            for state, pods in members
            if pods
            and not (state.leaf.suspended_by or state.gang.awaits)
            and is_below_its_share(state.leaf, [charge_of(tuple(pods))])
        ]
        if not waiting:
            return None
        (since, _, state), first = min(waiting), self.first()
        return state if first is None or since < first[1] else None

    def _push_next(self, theirs: Iterator[ReservationCandidate]) -> None:
        assert self._heap is not None
        if candidate := next(theirs, None):
            heapq.heappush(self._heap, (candidate.waits_since, candidate.order, candidate, theirs))

    def _counts_from(self, candidate: ReservationCandidate) -> float:
        context, gang = self._context, candidate.gang
        since = context.users.wait_counts_from(gang, candidate.charges[0], context.now, self._queues_compete)
        if since > gang.waits_since and not self._queues_compete:
            context.wake_at(context.users.follows_at_once_from(gang))
        return since

    def _has_a_claim(self, candidate: ReservationCandidate) -> bool:
        context, gang = self._context, candidate.gang
        if context.quota.is_shared and not is_below_its_share(context.quota.leaf_of(gang.queue), candidate.charges):
            return False
        context.wake_at(due := context.users.claims_from(gang, candidate.charges[0]))
        return due <= context.now
