"""Gives back victims that were needed when they were chosen, and that room freed later in the pass makes needless."""

import math
from functools import partial
from itertools import islice
from statistics import median_low

import numpy as np
from msgspec.structs import replace

from gangline.engine.cluster.request import PodSet
from gangline.engine.cluster.shapes import Shape
from gangline.engine.cluster.transaction import AssignmentKind
from gangline.engine.context.context import Assignment, PassContext
from gangline.engine.context.victim import Victim
from gangline.engine.placement.fit import open_nodes
from gangline.engine.placement.pod_sets import match_pods
from gangline.engine.placement.ranking import Placer
from gangline.engine.preemption.could_stay import could_stay
from gangline.engine.preemption.evictions import Evictions, Preemption, distinct
from gangline.engine.preemption.grounds import Correction
from gangline.engine.preemption.reprieve import reprieve

_LOOK_BACK = 1024  # preemptions that one victim's spare room is offered to
_JUDGEMENTS = 5000  # of sets of victims, in one round of reprieves
_DEAR = 4  # times the usual loss for each GPU gained


class LaterReprieves:
    """Looks again at the evictions of one pass."""

    def __init__(self, context: PassContext, evictions: Evictions) -> None:
        self._context, self._evictions = context, evictions
        self._looked_at = 0  # the number of the last preemption whose spare room has been offered
        self._judgements_left = 0

    def of_all(self) -> None:
        """Calls off the evictions that room freed since has made needless, the dearest first."""
        self._reprieve_among(sorted(self._evictions.preemptions.values(), key=self._price, reverse=True))

    def of_the_dearest(self) -> None:
        """As `of_all`, right after a victim has freed more than was needed, and before that room is lent.

        It is only for victims that lose far more than usual, or that would come back with a right to evict. For any
        other, the gangs that went without the room would evict as much again.
        """
        last = next(reversed(self._evictions.preemptions.values()), None)
        if last is None or last.number <= self._looked_at:
            return
        self._looked_at = last.number
        freed = sum(each.shape.gpus for victim in last.victims.victims for each in victim.assignments)
        if (spare := freed - last.victims.policy.gpus) <= 0:
            return
        earlier = [
            each for each in islice(reversed(self._evictions.preemptions.values()), _LOOK_BACK) if each.victims.victims
        ]
        prices = {each: self._price(each) for each in earlier}
        usual, leaves = median_low(prices.values()), {victim.leaf for victim in last.victims.victims}
        worth_it = (
            each
            for each in earlier
            if each is not last
            and each.victims.policy.gpus <= spare
            and (
                prices[each] > _DEAR * usual
                or any(v.leaf in leaves and _is_within_quota(v) for v in each.victims.victims)
            )
        )
        self._reprieve_among(sorted(worth_it, key=prices.__getitem__, reverse=True))

    def _reprieve_among(self, preemptions: list[Preemption]) -> None:
        has_room: dict[Shape, bool] = {}
        self._judgements_left = _JUDGEMENTS
        for preemption in preemptions:
            victims = preemption.victims.victims
            if not victims or not preemption.keeps_its_room():
                continue
            for shape in {each.shape for each in preemption.nominees} - has_room.keys():
                has_room[shape] = bool(open_nodes(self._context.transaction, shape, AssignmentKind.NOMINATE).any())
            could_move = any(has_room[each.shape] for each in preemption.nominees)
            if (could_move or any(self._may_return(preemption, v) for v in distinct(victims))) and self._reprieve_for(
                preemption
            ):
                has_room.clear()

    def _price(self, preemption: Preemption) -> float:
        """The GPU-seconds that its victims lose for each GPU that it gains."""
        lost = sum([victim.disruption.work_lost(self._context.now) for victim in preemption.victims.victims])
        return lost / max(preemption.victims.policy.gpus, 1)

    def _reprieve_for(self, preemption: Preemption) -> bool:
        """Gives back the victims that the nominees can do without, on whichever nodes. Tells whether there were any."""
        context, victims, before = self._context, preemption.victims, len(preemption.victims.victims)
        by_shape: dict[Shape, list[Assignment]] = {}
        for each in preemption.nominees:
            by_shape.setdefault(each.shape, []).append(each)
        by_set = {PodSet(shape, "", len(theirs)): theirs for shape, theirs in by_shape.items()}
        choices = [(pod_set, [each.row for each in theirs]) for pod_set, theirs in by_set.items()]
        context.remove_from_views(preemption.nominees)  # they stay charged, so that the caps are judged with them
        placer = Placer(context.transaction, AssignmentKind.NOMINATE, np.zeros(context.nodes.size, np.int64))
        with context.transaction.respecting(context.slow_pods.room):
            choices = reprieve(
                placer,
                victims,
                list(by_set),
                choices,
                partial(self._may_return, preemption),
                partial(self._evictions.call_off, preemption),
            )
        members = {pod_set: [each.pod for each in theirs] for pod_set, theirs in by_set.items()}
        matches = match_pods(
            context.transaction, choices, members, {each.pod.key: each.row for each in preemption.nominees}
        )
        rows = {pod.key: row for pod, _, row in matches}
        with context.lifting(preemption.nominees, in_views=False):
            preemption.nominees = [replace(each, row=rows[each.pod.key]) for each in preemption.nominees]
            context.assign(preemption.nominees)
        return len(victims.victims) < before

    def _may_return(self, preemption: Preemption, victim: Victim) -> bool:
        """Whether a victim can be given back, with no harm to the right to any other."""
        if victim.planned() or not victim.leaf or not could_stay(self._context, victim):
            return False
        is_below_the_ceilings = all(
            queue.use.get(resource, 0) + amount <= self._evictions.ceilings.get((queue, resource), math.inf)
            for resource, amount in victim.charge.total
            for queue in victim.leaf.path
        )
        return is_below_the_ceilings or self._others_hold_beside(preemption, victim)

    def _others_hold_beside(self, preemption: Preemption, victim: Victim) -> bool:
        """Judges again the rest of its set, and the later sets that it bears on. That is slow, and so has a bound."""
        assert victim.gang
        assert victim.leaf
        if self._judgements_left <= 0:
            return False
        self._evictions.correct(preemption)
        preemption.victims.uncount(victim)
        holds = not preemption.victims.victims or preemption.grounds.hold()
        preemption.victims.count(victim)
        back = Correction(preemption.number, victim.leaf, victim.gang.priority, victim.charge.total, 1)
        for later in reversed(self._evictions.preemptions.values()):
            if later is preemption or not holds:
                break
            self._judgements_left -= 1
            if later.victims.victims and later.grounds.reads(victim.leaf):
                self._evictions.correct(later)
                holds = not later.grounds.correct([back]) or later.grounds.hold()
                later.grounds.correct([back._replace(times=-1)])
        return holds


def _is_within_quota(victim: Victim) -> bool:
    """Whether its leaf would be within its quota with it."""
    leaf = victim.leaf
    assert leaf
    return all(leaf.use.get(r, 0) + n <= leaf.quota.get(r, 0) for r, n in victim.charge.total if r in leaf.governed)
