"""Which victims a gang may evict, and what pauses evictions whatever its rights.

A new reason for evicting is one more `VictimPolicy`, a field in `GangRequest` that says who may use it, and a line
in `policy_for`. What protects a victim from every policy is in `preemption/gang_victims.py`.
"""

import math

from gangline.engine.cluster.dated import SetAside
from gangline.engine.cluster.request import GangRequest
from gangline.engine.cluster.running import OverrunRight
from gangline.engine.context.context import PassContext
from gangline.engine.context.victim import Victim
from gangline.engine.quota.freed import NOTHING_FREED, FreedUsage
from gangline.engine.quota.limits import QuotaRequest
from gangline.engine.quota.reclaim import ReclaimRules, ReclaimStrategy
from gangline.engine.quota.sources import Sources
from gangline.engine.quota.tree import QuotaNode
from gangline.engine.quota.wait import Wait
from gangline.model.gangs import Gang
from gangline.model.plans import EvictionRight
from gangline.model.pods import GangId
from gangline.model.reasons import Denial, DenialKind
from gangline.model.resources import add_to

TO_BIND = 10  # seconds, beyond the victims' grace period, that a node must stay open to their preemptor
MOST_MOVED = 16  # victims, for one gang
NOT_MOVABLE = Denial(DenialKind.NOT_MOVABLE)


class VictimPolicy:
    """One gang's right to preempt lower priorities, to reclaim from borrowers, and to evict gangs that give way.

    It is good while no queue's use changes. A subclass adds a right by exempting more victims from the quotas.
    """

    exempts_work_due_before = -math.inf  # a bound on the declared ends of the working victims that it may exempt

    def __init__(self, request: QuotaRequest, wait: Wait, now: float) -> None:
        self.request, self.wait, self.rules, self._now = request, wait, ReclaimRules(request), now
        self.sources = Sources(self.rules)
        self.gpus = request.quota.gpus_in(request.charge)
        self.loss_budget = wait.loss_budget(self.gpus)
        self._may_limit_loss: dict[QuotaNode, bool] = {}
        # Node after node offers victims with the same charges, and the rules see nothing else of them.
        self._known: dict[tuple[object, ...], Denial | None] = {}

    def exemption(self, victim: Victim) -> EvictionRight | None:
        """The right by which this victim may go whatever the quotas say, if there is one."""
        return EvictionRight.STALLED if victim.gives_way else None

    def denies_alone(self, victim: Victim, *, optimistic: bool) -> Denial | None:
        """Why this victim, which is not exempt, may not go as the first of a set."""
        gang, leaf, rules = victim.gang, victim.leaf, self.rules
        if gang is None or leaf is None:
            return None
        if leaf is rules.leaf and (denial := rules.denies_preempting(gang.priority)):
            return denial
        key = leaf, gang.priority, optimistic and rules.optimism_matters, False, (victim.charge, 1)
        if key not in self._known:
            self._known[key] = rules.denies(FreedUsage.of_one(leaf, gang.priority, victim.charge), optimistic, False)
        if self._known[key] or leaf is rules.leaf or not self.could_limit_loss(leaf):
            return self._known[key]
        freed = FreedUsage.of_one(leaf, gang.priority, victim.charge)
        freed.add_loss(leaf, victim.disruption.work_lost(self._now))
        return self._denies_loss(freed, optimistic)

    def denies(self, freed: FreedUsage, *, optimistic: bool, final: bool) -> Denial | None:
        """Why these victims may not go together. `ReclaimRules.denies` explains the two flags."""
        rules = self.rules
        if len(freed.totals) != 1 or len(freed.charges) != 1 or freed.exempt:
            return self._denies_loss(freed, optimistic) or rules.denies(freed, optimistic, final)
        (((leaf, priority), charges),) = freed.charges.items()
        key = leaf, priority, optimistic and rules.optimism_matters, final and leaf is rules.leaf, *charges.items()
        if key not in self._known:
            self._known[key] = rules.denies(freed, optimistic, final)
        return self._known[key] or self._denies_loss(freed, optimistic)

    def right_against(self, leaf: QuotaNode, freed: FreedUsage, optimistic: bool = False) -> EvictionRight:
        """The right by which a leaf's victims go, in a set that is allowed."""
        if leaf is self.rules.leaf:
            return EvictionRight.PRIORITY
        strategy = self.rules.strategy(self.rules.branches(leaf), freed, optimistic)
        return EvictionRight.WITHIN_QUOTA if strategy is ReclaimStrategy.WITHIN_QUOTA else EvictionRight.WITHIN_SHARE

    def limits_loss(self, leaf: QuotaNode, freed: FreedUsage, optimistic: bool = False) -> bool:
        """Whether the loss budget holds for a leaf's victims."""
        right = self.right_against(leaf, freed, optimistic)
        return right is EvictionRight.WITHIN_SHARE or (right is EvictionRight.WITHIN_QUOTA and self.wait.is_patient)

    def could_limit_loss(self, leaf: QuotaNode) -> bool:
        """False if the loss budget holds for a leaf's victims in no set, since other victims only add to rights."""
        if leaf not in self._may_limit_loss:
            self._may_limit_loss[leaf] = self.limits_loss(leaf, NOTHING_FREED)
        return self._may_limit_loss[leaf]

    def _denies_loss(self, freed: FreedUsage, optimistic: bool) -> Denial | None:
        if sum(freed.losses.values()) <= self.loss_budget or not any(map(self.could_limit_loss, freed.losses)):
            return None
        limited = {leaf.name: loss for leaf, loss in freed.losses.items() if self.limits_loss(leaf, freed, optimistic)}
        if (excess := sum(limited.values()) - self.loss_budget) <= 0:
            return None
        self.wait.note_too_much_loss(excess / self.gpus if self.gpus else math.inf)
        until = self.wait.patience_ends if self.wait.is_patient else 0
        return Denial(DenialKind.LOSS_BUDGET, min(limited), quota=int(self.loss_budget), until=until)


class OverrunPolicy(VictimPolicy):
    """The further right of a gang that has reserved its room to evict work that is past its declared runtime."""

    def __init__(self, request: QuotaRequest, wait: Wait, now: float, right: OverrunRight) -> None:
        super().__init__(request, wait, now)
        self._right, self.exempts_work_due_before = right, now

    def exemption(self, victim: Victim) -> EvictionRight | None:
        return super().exemption(victim) or (EvictionRight.OVERRUN if self._has_overrun(victim) else None)

    def denies(self, freed: FreedUsage, *, optimistic: bool, final: bool) -> Denial | None:
        denial = super().denies(freed, optimistic=optimistic, final=final)
        return denial or (self._ends_above_its_share(freed) if final and self.request.quota.is_shared else None)

    def _ends_above_its_share(self, freed: FreedUsage) -> Denial | None:
        """Denies a gang that was let reserve on the strength of overruns in its own queue, and would leave those."""
        request, own = self.request, (self.request.leaf, self.request.gang.priority)
        outranked = dict(self.rules.use_below(own))  # which it could preempt at any time
        for (leaf, priority), amounts in freed.totals.items():
            if leaf is request.leaf and priority < request.gang.priority:
                add_to(outranked, amounts.items(), -1)
        for queue in request.leaf.path:
            shares = request.shares_in(queue)
            if any(queue.use.get(r, 0) >= share for r, share in shares.items()):
                for r, share in shares.items():
                    if (use := request.ends_at(queue, r, freed)) - outranked.get(r, 0) > share:
                        return Denial(
                            DenialKind.PREEMPTOR_ABOVE_SHARE, queue.name, r, use, queue.quota.get(r, 0), share
                        )
        return None

    def _has_overrun(self, victim: Victim) -> bool:
        gang, running = victim.gang, [each.pod for each in victim.running()]
        if gang is None or not running or any(pod.started + pod.policy.runtime >= self._now for pod in running):
            return False
        if any(pod.policy.has_a_default_runtime for pod in running):
            return False
        is_own = victim.leaf is self.request.leaf
        is_retry = any(gang.may_have_retried(each.pod) for each in victim.assignments)
        started, outranks = min(pod.started for pod in running), gang.priority > self.request.gang.priority
        return bool(self._right.covers(started, gang.created, is_retry, is_own, outranks))


class ReservationPolicy(VictimPolicy):
    """The further right of a gang to evict other queues' work from the nodes that a dated reservation gives it."""

    exempts_work_due_before = math.inf

    def __init__(self, request: QuotaRequest, wait: Wait, now: float, reservations: list[SetAside]) -> None:
        super().__init__(request, wait, now)
        self._reservations = reservations

    def exemption(self, victim: Victim) -> EvictionRight | None:
        # Once a reservation has ended, the gang has no claim on the room, and the victim would have gone in vain.
        gang, gone = victim.gang, self._now + (victim.disruption.grace + TO_BIND if victim.is_running else 0)
        is_in_the_way = gang and any(
            gang.queue not in reserved.holders and any(each.pod.node in reserved.nodes for each in victim.assignments)
            for reserved in self._reservations
            if gone < reserved.reservation.end
        )
        return EvictionRight.RESERVATION if is_in_the_way else super().exemption(victim)


class MovePolicy(VictimPolicy):
    """The right of a gang within its quota to move a few gangs of `movable` queues. It replaces all others."""

    exempts_work_due_before = math.inf

    def exemption(self, victim: Victim) -> EvictionRight | None:
        return EvictionRight.MOVABLE if victim.leaf and victim.leaf.is_movable else None

    def denies_alone(self, victim: Victim, *, optimistic: bool) -> Denial | None:
        return NOT_MOVABLE

    def denies(self, freed: FreedUsage, *, optimistic: bool, final: bool) -> Denial | None:
        return NOT_MOVABLE if freed.charges or freed.exempt > MOST_MOVED else None


def policy_for(context: PassContext, request: QuotaRequest, wait: Wait | None = None) -> VictimPolicy:
    """The rights of the gang that makes this request. Several searches for one gang may share a `wait`."""
    wait = wait or Wait(request.gang.waits_since, context.now, request.leaf, context.settings)
    if request.gang.moves_others:
        return MovePolicy(request, wait, context.now)
    if names := request.gang.reservations:
        return ReservationPolicy(request, wait, context.now, [context.cluster.dated.current[name] for name in names])
    right = request.gang.overrun_right
    return OverrunPolicy(request, wait, context.now, right) if right else VictimPolicy(request, wait, context.now)


def may_ever_break_budgets(context: PassContext, request: GangRequest) -> bool:
    """Whether a long enough wait would let this request break a disruption budget. Only a minimum's does."""
    return not (context.settings.hard_disruption_budgets or request.is_elastic or request.is_growth)


def pause_for(context: PassContext, gang: Gang) -> Denial | None:
    """Why no running pod may be evicted for this gang just now."""
    if pause := pause_on_all_evictions(context, gang.id):
        return pause
    until = min(gang.waits_since, context.now) + context.settings.delay_before_evicting
    if not gang.schedulable or until <= context.now:
        return None
    scale_up = gang.scale_up if context.settings.cluster_grows else None
    return None if scale_up and scale_up.gets_nothing else Denial(DenialKind.DELAYED, until=until)


def pause_on_all_evictions(context: PassContext, gang: GangId) -> Denial | None:
    """The pauses that also keep an incomplete gang from being evicted for its own sake."""
    feedback = context.feedback
    if context.settings.pause_evictions:
        return Denial(DenialKind.PAUSED)
    if gang in feedback.barred_preemptors:
        return Denial(DenialKind.WOULD_LOSE_ROOM)
    is_rationed = feedback.within_rate is not None and gang not in feedback.within_rate
    return Denial(DenialKind.RATIONED) if is_rationed else None
