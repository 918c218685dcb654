"""The evictions of a pass: written down, looked at again when more room has come free, and put in order."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, islice, takewhile
from statistics import median_low
from typing import NamedTuple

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
from gangline.engine.preemption.grounds import Correction, Grounds, Rights
from gangline.engine.preemption.reprieve import reprieve
from gangline.engine.preemption.victim_set import VictimSet
from gangline.engine.quota.tree import QuotaNode
from gangline.model.plans import Eviction, EvictionReason, EvictionRight, Feedback
from gangline.model.pods import GangId

_LOOK_BACK = 1024  # preemptions that one victim's spare room is offered to
_JUDGEMENTS = 5000  # of sets of victims, in one round of reprieves
_DEAR = 4  # times the usual loss for each GPU gained


@dataclass(slots=True, eq=False)
class Preemption:
    """The running victims of one search, and the members that they make room for."""

    number: int  # how many were made before it
    made_at: int  # the length of the context's change log then
    preemptor: GangId
    victims: VictimSet
    grounds: Grounds
    nominees: list[Assignment]
    displaced: list[Assignment]  # the binds and nominations that gave way to it
    corrected: int  # how many of the pass's corrections its grounds have seen


class _EvictionOrder(NamedTuple):
    """When a pod is evicted. A queue is above its quota until its most important and largest victim goes."""

    preemption: int
    is_by_quota: bool  # the others count as gone when those are judged
    priority: int
    governed_charge: int
    gang: GangId
    pod: str


class Evictions:
    """Who is evicted for whom in this pass."""

    def __init__(self, context: PassContext) -> None:
        self._context = context
        self._preemptions: dict[int, Preemption] = {}  # by number
        self._by_preemptor: dict[GangId, list[Preemption]] = {}
        self._corrections: list[Correction] = []
        self._count = self._looked_at = self._judgements_left = 0
        self._order: dict[str, _EvictionOrder] = {}
        # The evictions so far are allowed only while these queues' use of a resource stays at or below this.
        self._ceilings: dict[tuple[QuotaNode, str], int] = {}

    def add(self, preemptor: GangId, victims: VictimSet, grounds: Grounds, nominees: list[Assignment]) -> None:
        """Plans the evictions that a search has found. Victims that were only planned are dropped from the set."""
        displaced = [each for victim in victims.victims for each in victim.planned()]
        for victim in [victim for victim in victims.victims if not victim.is_running]:
            victims.drop(victim)
        if not victims.victims:
            return
        self.evict(grounds.rights, preemptor, victims.request.leaf)
        made_at, corrected = len(self._context.changes), len(self._corrections)
        preemption = Preemption(self._count, made_at, preemptor, victims, grounds, nominees, displaced, corrected)
        self._preemptions[self._count], self._count = preemption, self._count + 1
        self._by_preemptor.setdefault(preemptor, []).append(preemption)
        if not self._context.quota.is_shared:
            return
        leaf = victims.request.leaf
        reclaims = any(victim.leaf is not leaf for victim in victims.victims)
        for queue in leaf.path:
            for r in (r for r in queue.governed if queue.counts(r, victims.request.charge)):
                ceiling = max(
                    queue.use.get(r, 0), (min if reclaims else max)(queue.quota.get(r, 0), queue.share.get(r, 0))
                )
                self._ceilings[queue, r] = min(ceiling, self._ceilings.get((queue, r), ceiling))

    def evict(self, rights: Rights, preemptor: GangId, leaf: QuotaNode) -> None:
        """Plans the eviction of victims that are out of the views already."""
        running, evictions, budgets = [], [], list[str]()
        for victim, right in rights.items():
            assert victim.gang
            assert victim.leaf
            theirs = victim.running()
            running += theirs
            budgets += victim.budgets
            governed = sum([amount for resource, amount in victim.charge.minimum if resource in victim.leaf.governed])
            per_gpu = victim.disruption.work_lost(self._context.now) / max(sum(each.shape.gpus for each in theirs), 1)
            reason, most_grace = _reason(right, victim.leaf is leaf), victim.leaf.max_grace_period
            gone = {each.pod.uid for each in theirs if not each.pod.policy.comes_back} - {""}
            for each in theirs:
                key, policy = each.pod.key, each.pod.policy
                grace = most_grace if most_grace is not None and most_grace < policy.grace else None
                comes_back = policy.comes_back and not victim.gang.is_finished and each.pod.controller not in gone
                evictions.append(
                    Eviction(
                        each.pod, preemptor, reason, per_gpu * each.shape.gpus, "", comes_back, leaf.name, right, grace
                    )
                )
                self._order[key] = _EvictionOrder(
                    self._count,
                    right not in (EvictionRight.STALLED, EvictionRight.OVERRUN),
                    victim.gang.priority,
                    governed,
                    victim.gang.id,
                    key,
                )
        self._context.evict(running, evictions, budgets)

    def in_order(self) -> tuple[Eviction, ...]:
        """The evictions, in an order in which each is allowed when its time comes."""
        evictions, budgets = self._context.evictions, self._context.cluster.budgets
        ordered, counts = [evictions[key] for key in sorted(evictions, key=self._order.__getitem__)], Counter[str]()
        for position, eviction in enumerate(ordered if self._context.disruptions else ()):
            gang = self._context.cluster.gang_index.gangs[eviction.pod.membership.gang]
            lowered = [] if gang.is_evicted_in_part else budgets.lowered_by(eviction.pod)
            counts.update(lowered)
            if broken := [key for key in lowered if counts[key] > budgets.allowed[key]]:
                ordered[position] = replace(eviction, breaks_budget=broken[0])
        return tuple(ordered)

    def is_preemptor(self, gang: GangId) -> bool:
        return any(each.victims.victims for each in self._by_preemptor.get(gang, ()))

    def preemptors_among(self, victims: Iterable[Victim]) -> set[GangId]:
        """The gangs that would lose, with these victims, room that this pass has evicted for."""
        return {
            preemption.preemptor
            for victim in victims
            if victim.gang
            for preemption in self._by_preemptor.get(victim.gang.id, ())
            if preemption.victims.victims and not set(victim.assignments).isdisjoint(preemption.nominees)
        }

    def in_vain(self) -> set[GangId]:
        """The preemptors that have lost some of their room, or have a needless victim that cannot be reprieved."""
        return {
            each.preemptor
            for each in self._preemptions.values()
            if (victims := each.victims.victims)
            and (
                not self._keeps_its_room(each)
                or any(could_stay(self._context, victim) for victim in _distinct(victims))
            )
        }

    def take_back(self, preemptor: GangId) -> list[Preemption]:
        """Ends a gang's preemptions, and returns them. Each of their victims must then be passed to `call_off`."""
        ended = self._by_preemptor.pop(preemptor, [])
        for preemption in ended:
            request = self._preemptions.pop(preemption.number).victims.request
            charge = tuple(request.charge.items())
            self._corrections.append(Correction(preemption.number, request.leaf, request.gang.priority, charge, -1))
        return ended

    def call_off(self, preemption: Preemption, victim: Victim) -> None:
        """Lets a victim stay, whose running pods are back in the views."""
        assert victim.gang
        assert victim.leaf
        running = victim.running()
        self._context.reprieve(running, victim.budgets)
        for each in running:
            self._corrections.append(
                Correction(preemption.number, victim.leaf, victim.gang.priority, each.shape.charge, 1)
            )

    def without_grounds(self) -> list[GangId]:
        """The preemptors whose right rested on something that has been taken back."""
        return [
            each.preemptor for each in self._preemptions.values() if self._correct(each) and not each.grounds.hold()
        ]

    def stricter_feedback(self) -> Feedback | None:
        """None if these evictions may stand. Otherwise the feedback under which the pass must begin again."""
        feedback = self._context.feedback
        if (within_rate := self._within_the_rate()) is not None:
            stricter = replace(feedback, within_rate=within_rate)
        else:  # a pod cannot be evicted before its bind has arrived, and no other should be in its place
            early = [eviction for key, eviction in self._context.evictions.items() if key in feedback.binding]
            stricter = replace(
                feedback,
                barred_preemptors=feedback.barred_preemptors | {eviction.preemptor for eviction in early},
                in_the_way=feedback.in_the_way | {eviction.pod.membership.gang for eviction in early},
            )
        return None if stricter == feedback else stricter

    def reprieve(self) -> None:
        """Calls off the evictions that room freed since has made needless, the dearest first."""
        self._reprieve_among(sorted(self._preemptions.values(), key=self._price, reverse=True))

    def reprieve_the_dearest(self) -> None:
        """As `reprieve`, right after a victim has freed more than was needed, and before that room is lent.

        It is only for victims that lose far more than usual, or that would come back with a right to evict. For any
        other, the gangs that went without the room would evict as much again.
        """
        if len(self._preemptions) < 2 or self._looked_at == self._count or self._count - 1 not in self._preemptions:
            return
        self._looked_at, last = self._count, self._preemptions[self._count - 1]
        freed = sum(each.shape.gpus for victim in last.victims.victims for each in victim.assignments)
        if (spare := freed - last.victims.policy.gpus) <= 0:
            return
        earlier = [each for each in islice(reversed(self._preemptions.values()), _LOOK_BACK) if each.victims.victims]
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
            if not victims or not self._keeps_its_room(preemption):
                continue
            for shape in {each.shape for each in preemption.nominees} - has_room.keys():
                has_room[shape] = bool(open_nodes(self._context.transaction, shape, AssignmentKind.NOMINATE).any())
            could_move = any(has_room[each.shape] for each in preemption.nominees)
            if (could_move or any(self._may_return(preemption, v) for v in _distinct(victims))) and self._reprieve_for(
                preemption
            ):
                has_room.clear()

    def _price(self, preemption: Preemption) -> float:
        """The GPU-seconds that its victims lose for each GPU that it gains."""
        lost = sum([victim.disruption.work_lost(self._context.now) for victim in preemption.victims.victims])
        return lost / max(preemption.victims.policy.gpus, 1)

    def _correct(self, preemption: Preemption) -> bool:
        """Brings its grounds up to date. Tells whether they have moved."""
        news = [each for each in self._corrections[preemption.corrected :] if each.preemption < preemption.number]
        preemption.corrected = len(self._corrections)
        return bool(news and preemption.victims.victims and preemption.grounds.correct(news))

    def _within_the_rate(self) -> frozenset[GangId] | None:
        """The preemptors that `maxEvictionsPerMinute` leaves, or None if it leaves all.

        The first in a quiet minute goes whatever its size, or it never would.
        """
        rate, lately = self._context.settings.max_evictions_per_minute, self._context.feedback.evicted_lately
        if rate is None or len(self._context.evictions) <= rate - lately:
            return None
        counts = Counter(eviction.preemptor for eviction in self.in_order())
        within = max(bisect_right(list(accumulate(counts.values())), rate - lately), not lately)
        return None if within == len(counts) else frozenset(islice(counts, within))

    def _keeps_its_room(self, preemption: Preemption) -> bool:
        return all(self._context.assignments.get(each.pod.key) is each for each in preemption.nominees)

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
        choices = reprieve(
            placer,
            victims,
            list(by_set),
            choices,
            partial(self._may_return, preemption),
            partial(self.call_off, preemption),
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
            queue.use.get(resource, 0) + amount <= self._ceilings.get((queue, resource), math.inf)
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
        self._correct(preemption)
        preemption.victims.uncount(victim)
        holds = not preemption.victims.victims or preemption.grounds.hold()
        preemption.victims.count(victim)
        back = Correction(preemption.number, victim.leaf, victim.gang.priority, victim.charge.total, 1)
        for later in takewhile(lambda each: holds and each is not preemption, reversed(self._preemptions.values())):
            self._judgements_left -= 1
            if later.victims.victims and later.grounds.reads(victim.leaf):
                self._correct(later)
                holds = not later.grounds.correct([back]) or later.grounds.hold()
                later.grounds.correct([back._replace(times=-1)])
        return holds


def _is_within_quota(victim: Victim) -> bool:
    """Whether its leaf would be within its quota with it."""
    leaf = victim.leaf
    assert leaf
    return all(leaf.use.get(r, 0) + n <= leaf.quota.get(r, 0) for r, n in victim.charge.total if r in leaf.governed)


def _reason(right: EvictionRight | None, is_own: bool) -> EvictionReason:
    if right is None:
        return EvictionReason.GANG_INCOMPLETE
    if right is EvictionRight.OVERRUN:
        return EvictionReason.OVERRAN
    return EvictionReason.PREEMPTED if is_own else EvictionReason.RECLAIMED


def _distinct(victims: Iterable[Victim]) -> Iterable[Victim]:
    """One victim for all the lone pods of one queue and shape on a node, since they are in the way alike."""

    def likeness(victim: Victim) -> object:
        first = victim.assignments[0]
        return (
            (victim.leaf, first.row, first.shape) if len(victim.assignments) == 1 and not victim.is_elastic else victim
        )

    return {likeness(victim): victim for victim in victims}.values()
