"""Which victims a gang may evict, and what pauses evictions whatever its rights.

A new reason for evicting is one more `VictimPolicy`, a field in `GangRequest` that says who may use it, and a line
in `policy_for`. What protects a victim from every policy is in `preemption/candidates.py`.
"""

from typing import Protocol

from gangline.engine.cluster.running import OverrunRight
from gangline.engine.context.context import PassContext
from gangline.engine.context.victim import Victim
from gangline.engine.quota.freed import FreedUsage
from gangline.engine.quota.limits import QuotaRequest
from gangline.engine.quota.reclaim import ReclaimRules
from gangline.engine.quota.sources import Sources
from gangline.model.gangs import Gang
from gangline.model.plans import EvictionReason
from gangline.model.pods import GangId
from gangline.model.reasons import Denial, DenialKind


class VictimPolicy(Protocol):
    """One gang's right to evict. It answers both the exact question, and the cheap one of "from whom at most?"."""

    request: QuotaRequest

    def sources(self) -> Sources | None:
        """The queues and priorities that victims can come from, at most. None if they can come from any."""

    def is_exempt(self, victim: Victim) -> bool:
        """Whether this victim may go whatever the quotas say."""

    def denies_alone(self, victim: Victim, *, optimistic: bool) -> Denial | None:
        """Why this victim may not go, as the first of a set."""

    def denies(self, freed: FreedUsage, *, optimistic: bool, final: bool) -> Denial | None:
        """Why these victims may not go together. `ReclaimRules.denies` explains the two flags."""

    def reason(self, victim: Victim) -> EvictionReason:
        """What the plan says of a victim that goes."""


class ByQuota:
    """Preempting lower priorities in the gang's own queue, and reclaiming from queues that borrow."""

    def __init__(self, request: QuotaRequest) -> None:
        self.request, self._rules = request, ReclaimRules(request)
        self._sources = Sources(self._rules)
        # Node after node offers victims with the same charges, and the rules see nothing else of them.
        self._known: dict[tuple[object, ...], Denial | None] = {}

    def sources(self) -> Sources:
        return self._sources

    def is_exempt(self, victim: Victim) -> bool:
        return False

    def denies_alone(self, victim: Victim, *, optimistic: bool) -> Denial | None:
        gang, leaf, rules = victim.gang, victim.leaf, self._rules
        if gang is None or leaf is None:
            return None
        if leaf is rules.leaf and (denial := rules.denies_preempting(gang.priority)):
            return denial
        key = leaf, gang.priority, optimistic and rules.optimism_matters, False, (victim.charge, 1)
        if key not in self._known:
            self._known[key] = rules.denies(FreedUsage.of_one(leaf, gang.priority, victim.charge), optimistic, False)
        return self._known[key]

    def denies(self, freed: FreedUsage, *, optimistic: bool, final: bool) -> Denial | None:
        rules = self._rules
        if len(freed.charges) != 1:
            return rules.denies(freed, optimistic, final)
        (((leaf, priority), charges),) = freed.charges.items()
        key = leaf, priority, optimistic and rules.optimism_matters, final and leaf is rules.leaf, *charges.items()
        if key not in self._known:
            self._known[key] = rules.denies(freed, optimistic, final)
        return self._known[key]

    def reason(self, victim: Victim) -> EvictionReason:
        return EvictionReason.PREEMPTED if victim.leaf is self.request.leaf else EvictionReason.RECLAIMED


class ByOverrun:
    """Evicting work that is past its declared runtime, for a gang that reserved its room. Quota victims may join it."""

    def __init__(self, request: QuotaRequest, right: OverrunRight, now: float) -> None:
        self.request, self._right, self._now = request, right, now
        self._rules, self._by_quota = ReclaimRules(request), ByQuota(request)

    def sources(self) -> None:
        return None

    def is_exempt(self, victim: Victim) -> bool:
        gang, running = victim.gang, [each.pod for each in victim.running()]
        if gang is None or not running or any(pod.started + pod.policy.runtime >= self._now for pod in running):
            return False
        is_own = victim.leaf is self.request.leaf
        is_retry = any(gang.may_have_retried(each.pod) for each in victim.assignments)
        started, outranks = min(pod.started for pod in running), gang.priority > self.request.gang.priority
        return bool(self._right.covers(started, gang.created, is_retry, is_own, outranks))

    def denies_alone(self, victim: Victim, *, optimistic: bool) -> Denial | None:
        return None if self.is_exempt(victim) else self._by_quota.denies_alone(victim, optimistic=optimistic)

    def denies(self, freed: FreedUsage, *, optimistic: bool, final: bool) -> Denial | None:
        return self._rules.denies(freed, optimistic, final)

    def reason(self, victim: Victim) -> EvictionReason:
        return EvictionReason.OVERRAN if self.is_exempt(victim) else self._by_quota.reason(victim)


def policy_for(context: PassContext, request: QuotaRequest) -> VictimPolicy:
    right = request.gang.overrun_right
    return ByOverrun(request, right, context.now) if right else ByQuota(request)


def pause_for(context: PassContext, gang: Gang) -> Denial | None:
    """Why no running pod may be evicted for this gang just now."""
    if pause := pause_on_all_evictions(context, gang.id):
        return pause
    until = min(gang.waits_since, context.now) + context.settings.eviction_delay
    return Denial(DenialKind.DELAYED, until=until) if gang.schedulable and until > context.now else None


def pause_on_all_evictions(context: PassContext, gang: GangId) -> Denial | None:
    """The pauses that also keep an incomplete gang from being evicted for its own sake."""
    feedback = context.feedback
    if context.settings.pause_evictions:
        return Denial(DenialKind.PAUSED)
    if gang in feedback.barred_preemptors:
        return Denial(DenialKind.WOULD_LOSE_ROOM)
    is_rationed = feedback.within_rate is not None and gang not in feedback.within_rate
    return Denial(DenialKind.RATIONED) if is_rationed else None
