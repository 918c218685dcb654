"""The evictions of a pass: written down, taken back where need be, and put in order."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate, islice
from typing import NamedTuple

from msgspec.structs import replace

from gangline.engine.context.context import Assignment, PassContext
from gangline.engine.context.victim import Victim
from gangline.engine.preemption.could_stay import could_stay
from gangline.engine.preemption.grounds import Correction, Grounds, Rights
from gangline.engine.preemption.victim_set import VictimSet
from gangline.engine.quota.tree import QuotaNode
from gangline.model.plans import Eviction, EvictionReason, EvictionRight, Feedback
from gangline.model.pods import GangId

_REASONS = {
    EvictionRight.OVERRUN: EvictionReason.OVERRAN,
    EvictionRight.RESERVATION: EvictionReason.RESERVED,
    EvictionRight.MOVABLE: EvictionReason.MOVED,
}
_WHATEVER_THE_QUOTAS = {EvictionRight.STALLED, *_REASONS}


@dataclass(slots=True, eq=False)
class Preemption:
    """The running victims of one search, and the members that they make room for."""

    number: int  # how often the pass had evicted before
    made_at: int  # the length of the context's change log then
    preemptor: GangId
    victims: VictimSet
    grounds: Grounds
    nominees: list[Assignment]
    displaced: list[Assignment]  # the binds and nominations that gave way to it
    corrected: int  # how many of the pass's corrections its grounds have seen

    def keeps_its_room(self) -> bool:
        return all(self.victims.context.assignments.get(each.pod.key) is each for each in self.nominees)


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
        self.preemptions: dict[int, Preemption] = {}  # by number
        self._by_preemptor: dict[GangId, list[Preemption]] = {}
        self._corrections: list[Correction] = []
        self._count = 0
        self._order: dict[str, _EvictionOrder] = {}
        # The evictions so far are sure to be allowed while these queues' use of a resource stays at or below this.
        self.ceilings: dict[tuple[QuotaNode, str], int] = {}

    def add(self, preemptor: GangId, victims: VictimSet, grounds: Grounds, nominees: list[Assignment]) -> None:
        """Plans the evictions that a search has found. Victims that were only planned are dropped from the set."""
        displaced = [each for victim in victims.victims for each in victim.planned()]
        for victim in [victim for victim in victims.victims if not victim.is_running]:
            victims.drop(victim)
        if not victims.victims:
            return
        number = self._count
        self.evict(grounds.rights, preemptor, victims.request.leaf)
        made_at, corrected = len(self._context.changes), len(self._corrections)
        preemption = Preemption(number, made_at, preemptor, victims, grounds, nominees, displaced, corrected)
        self.preemptions[number] = preemption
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
                self.ceilings[queue, r] = min(ceiling, self.ceilings.get((queue, r), ceiling))

    def evict(self, rights: Rights, preemptor: GangId, leaf: QuotaNode, is_out_of_time: bool = False) -> None:
        """Plans the eviction of victims that are out of the views already."""
        running, evictions, budgets = [], [], list[str]()
        for victim, right in rights.items():
            assert victim.gang
            assert victim.leaf
            theirs = victim.running()
            running += theirs
            budgets += victim.budgets
            governed = sum([amount for resource, amount in victim.charge.minimum if resource in victim.leaf.governed])
            per_gpu = victim.disruption.work_lost(self._context.now) / (sum(each.shape.cards for each in theirs) or 1)
            reason, most_grace = _reason(right, victim.leaf is leaf), victim.leaf.max_grace_period
            reason = EvictionReason.OUT_OF_TIME if is_out_of_time else reason
            lost = [each.pod for each in theirs if not each.pod.policy.comes_back]
            gone = {pod.uid for pod in lost} - {""}
            job_ends = is_out_of_time or victim.gang.is_finished or any(pod.membership.is_essential for pod in lost)
            for each in theirs:
                key, policy = each.pod.key, each.pod.policy
                grace = most_grace if most_grace is not None and most_grace < policy.grace else None
                comes_back = policy.comes_back and not job_ends and each.pod.controller not in gone
                evictions.append(
                    Eviction(
                        each.pod, preemptor, reason, per_gpu * each.shape.cards, "", comes_back, leaf.name, right, grace
                    )
                )
                self._order[key] = _EvictionOrder(
                    self._count,
                    right not in _WHATEVER_THE_QUOTAS,
                    victim.gang.priority,
                    governed,
                    victim.gang.id,
                    key,
                )
        self._context.evict(running, evictions, budgets)
        self._count += 1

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
            for each in self.preemptions.values()
            if (victims := each.victims.victims)
            and (not each.keeps_its_room() or any(could_stay(self._context, victim) for victim in distinct(victims)))
        }

    def take_back(self, preemptor: GangId) -> list[Preemption]:
        """Ends a gang's preemptions, and returns them. Each of their victims must then be passed to `call_off`."""
        ended = self._by_preemptor.pop(preemptor, [])
        for preemption in ended:
            request = self.preemptions.pop(preemption.number).victims.request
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
        return [each.preemptor for each in self.preemptions.values() if self.correct(each) and not each.grounds.hold()]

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

    def correct(self, preemption: Preemption) -> bool:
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


def _reason(right: EvictionRight | None, is_own: bool) -> EvictionReason:
    if right is None:
        return EvictionReason.GANG_INCOMPLETE
    return _REASONS.get(right, EvictionReason.PREEMPTED if is_own else EvictionReason.RECLAIMED)


def distinct(victims: Iterable[Victim]) -> Iterable[Victim]:
    """One victim for all the lone pods of one queue and shape on a node, since they are in the way alike."""

    def likeness(victim: Victim) -> object:
        first = victim.assignments[0]
        return (
            (victim.leaf, victim.charge.user, first.row, first.shape)
            if len(victim.assignments) == 1 and not victim.is_elastic
            else victim
        )

    return {likeness(victim): victim for victim in victims}.values()
