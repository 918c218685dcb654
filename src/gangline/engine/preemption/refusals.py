"""Refusals by the precheck's sums, which hold until a node gains enough for one of the members that lacked room.

On a busy cluster something ends or starts before every pass, but it is seldom of use to any one gang. This looks at
what has changed and not at the whole cluster, and so it can keep a refusal from pass to pass.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from gangline.engine.cluster.request import GangRequest, PodSet
from gangline.engine.cluster.reserved import ReservedCapacity
from gangline.engine.context.context import PassContext
from gangline.engine.placement.fit import big_enough
from gangline.engine.preemption.gains import Gains, Moment, NodeContents, Rights, Takeable
from gangline.engine.preemption.possible import note_too_dear
from gangline.engine.preemption.precheck import Shortfall
from gangline.engine.preemption.victim_set import NO_DEPTH
from gangline.engine.preemption.victim_table import VictimTable
from gangline.engine.quota.freed import NOTHING_FREED
from gangline.engine.quota.limits import QuotaRequest
from gangline.engine.quota.wait import Wait
from gangline.engine.tables.arrays import Mask
from gangline.engine.tables.changes import ClusterChanges

_PASSES_TO_KEEP = 16  # a refusal that nobody asks for; a live pass may skip its gang


@dataclass(slots=True)
class _Refusal:
    """One request's refusal, with the most that its gang could then take."""

    request: QuotaRequest
    lacking: tuple[PodSet, ...]
    others: tuple[PodSet, ...]  # their victims could only earn the gang a right
    rights: Rights
    gpus: int
    undeletable: Hashable
    excesses: list[int]
    # As of the last time that it was known to hold:
    moment: Moment
    reserved: tuple[tuple[Hashable, Mask], ...]  # the terms and the nodes of each reservation that it respected
    waits_since: float  # it holds for younger gangs too
    wait_mattered: bool  # else it holds for any
    until: float  # when a longer wait could help
    retry_at: float  # no sooner than that


class Refusals:
    """They last as long as the table does. A key is a request without its wait."""

    def __init__(self, table: VictimTable) -> None:
        self.table, self._contents = table, NodeContents(table)
        self._kept: dict[GangRequest, _Refusal] = {}
        self._earlier: dict[GangRequest, _Refusal] = {}  # dropped, unless a pass asks for them soon
        self._passes = 0
        self._now: tuple[int, Moment] | None = None  # with the length of the pass's change log
        self._gains: dict[Hashable, Gains] = {}  # up to that

    def follow(self, changes: ClusterChanges) -> None:
        """Takes note of what has changed in the cluster."""
        self.table.candidates.follow(changes)
        self._contents.forget(changes.freed)

    def begin_pass(self, context: PassContext) -> None:
        self.table.begin_pass(context)
        self._now, self._passes = None, self._passes + 1
        if self._passes % _PASSES_TO_KEEP == 0:
            self._earlier, self._kept = self._kept, {}
        self._gains.clear()

    def remember(self, key: GangRequest, shortfall: Shortfall, respected: Sequence[ReservedCapacity]) -> None:
        context, policy, wait = self.table.candidates.context, shortfall.policy, shortfall.policy.wait
        levels = tuple((each, policy.rules.strategy(each, NOTHING_FREED, False)) for each in policy.sources.levels)
        is_lone = sum(each.count for each in shortfall.pod_sets) == 1
        rights = Rights(
            policy.request.leaf, key.priority, levels, wait.is_patient, NO_DEPTH if is_lone else shortfall.deepest
        )
        self._kept[key] = _Refusal(
            policy.request,
            shortfall.lacking,
            tuple(each for each in shortfall.pod_sets if each not in shortfall.lacking),
            rights,
            policy.gpus,
            context.feedback.undeletable,
            _excesses(policy.request),
            self._moment(),
            _terms_of(respected),
            policy.request.gang.waits_since,
            wait.has_mattered,
            wait.helps_at,
            wait.retry_at,
        )

    def recall(self, key: GangRequest, waits_since: float, respected: Sequence[ReservedCapacity]) -> float | None:
        """When to try such a gang again, if it is still refused. None if it may not be."""
        context = self.table.candidates.context
        refusal = self._kept.pop(key, None) or self._earlier.pop(key, None)
        if refusal is None or context.now >= refusal.until or refusal.undeletable != context.feedback.undeletable:
            return None
        if waits_since < refusal.waits_since:
            if refusal.wait_mattered:
                return None
            refusal.waits_since = waits_since
        now, reserved = self._moment(), _terms_of(respected)
        lapsed = tuple(each for each in refusal.reserved if not any(each[0] == terms for terms, _ in reserved))
        if (refusal.moment is not now or lapsed) and self._could_be_helped(refusal, lapsed, respected):
            return None
        refusal.moment, refusal.reserved, self._kept[key] = now, reserved, refusal
        context.effort.refusals_kept += 1
        return min(refusal.retry_at, self.table.protection_ends)

    def _could_be_helped(
        self, refusal: _Refusal, lapsed: Sequence[tuple[Hashable, Mask]], respected: Sequence[ReservedCapacity]
    ) -> bool:
        context, request = self.table.candidates.context, refusal.request
        if any(map(int.__lt__, _excesses(request), refusal.excesses)) or any(request.limits_exceeded()):
            return True
        wait = Wait(refusal.waits_since, context.now, request.leaf, context.settings)
        if wait.is_patient != refusal.rights.is_patient:
            return True
        gains = self._gains_since(refusal.moment, lapsed)
        if not len(gains.rows):
            return False
        takeable, budget = gains.takeable(refusal.rights), wait.loss_budget(refusal.gpus)
        too_dear = takeable.within_budget & (gains.entries.work_lost > budget)
        possible = takeable.at_any_loss | (takeable.within_budget & ~too_dear)
        if _could_take_a_member(context, refusal, gains, takeable, possible, respected):
            return True
        note_too_dear(gains.entries, too_dear, wait, refusal.gpus)
        refusal.wait_mattered |= wait.has_mattered
        refusal.until, refusal.retry_at = min(refusal.until, wait.helps_at), min(refusal.retry_at, wait.retry_at)
        return False

    def _moment(self) -> Moment:
        version = len(self.table.candidates.context.changes)
        if self._now is None or self._now[0] != version:
            self._now = version, Moment(self.table, self._contents)
            self._gains.clear()
        return self._now[1]

    def _gains_since(self, then: Moment, lapsed: Sequence[tuple[Hashable, Mask]]) -> Gains:
        key = then, *(terms for terms, _ in lapsed)
        if key not in self._gains:
            released = np.any([nodes for _, nodes in lapsed], axis=0) if lapsed else None
            self._gains[key] = Gains(self.table, then, self._moment(), released)
        return self._gains[key]


def _could_take_a_member(
    context: PassContext,
    refusal: _Refusal,
    gains: Gains,
    takeable: Takeable,
    possible: Mask,
    respected: Sequence[ReservedCapacity],
) -> bool:
    gained, later = gains.gained_for(takeable, possible), context.cluster.later
    if refusal.others and (gained & gains.nodes_with(possible & takeable.could_earn)).any():
        return True
    for shape in (each.shape for each in refusal.lacking):
        nodes = gains.with_room(shape, possible, gained & big_enough(context.nodes, shape)[gains.rows])
        for reserved in respected if nodes.any() else ():  # no eviction opens a node that is reserved
            nodes = nodes & (reserved.result(later, shape).room[gains.rows] > 0)
        if nodes.any():
            return True
    return False


def _excesses(request: QuotaRequest) -> list[int]:
    """How far the gang would take each of its queues above its quota and its share."""
    return [
        max(queue.use.get(resource, 0) + amount - due.get(resource, 0), 0)
        for queue in request.leaf.path
        for resource, amount in request.charge.items()
        if any(resource in each.governed for each in request.leaf.path)
        for due in (queue.quota, queue.share)
    ]


def _terms_of(respected: Sequence[ReservedCapacity]) -> tuple[tuple[Hashable, Mask], ...]:
    return tuple([(each.terms, each.nodes) for each in respected])
