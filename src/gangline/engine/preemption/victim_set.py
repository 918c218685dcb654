"""A tentative set of victims for one gang: what it costs, and whether it is allowed."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from gangline.engine.context.context import Assignment, PassContext
from gangline.engine.context.policy import VictimPolicy
from gangline.engine.context.victim import NO_DISRUPTION, Disruption, Victim
from gangline.engine.preemption.candidates import Candidates
from gangline.engine.quota.freed import FreedUsage
from gangline.engine.quota.tree import QuotaNode
from gangline.model.pods import GangId
from gangline.model.reasons import Denial, DenialKind
from gangline.model.resources import Requests

PAUSED = Denial(DenialKind.PAUSED)  # stands for any pause; a request does not say which

_Kind = tuple[QuotaNode, int, Requests, bool]  # all that a policy sees of a victim in a set, and whether it is exempt


class Cost(NamedTuple):
    """What some victims cost. Fields are compared in this order, and the lowest cost wins. This decides who goes."""

    beyond_budgets: int  # the disruptions that their PodDisruptionBudgets have no room for
    # Whether a gang within its quota preempts its own queue's work, which would then come back and reclaim.
    spares_a_borrower: bool
    disruption: Disruption


class VictimSet:
    """The victims that one search has chosen so far. Some are only counted; those `take`n are out of the views too."""

    def __init__(self, context: PassContext, candidates: Candidates, policy: VictimPolicy) -> None:
        self.context, self.candidates, self.policy, self.request = context, candidates, policy, policy.request
        self.victims: dict[Victim, None] = {}
        self.freed = FreedUsage()
        self.gone: set[str] = set()  # the pods that are out of the views
        self._of_gang: dict[GangId, list[Victim]] = {}
        self._disruptions: dict[str, int] = {}  # by budget
        self._denials: dict[Victim, Denial | None] = {}

    def could_have_any(self) -> bool:
        """Whether the queues' sums leave any victim. It saves most refused gangs the look at every node."""
        sources = self.policy.sources()
        return sources is None or bool(self.context.foreign_nominees) or any(sources.queues())

    def denial_of(self, victim: Victim) -> Denial | None:
        """What rules a victim out, whoever else goes."""
        if victim not in self._denials:
            self._denials[victim] = self._judge(victim)
        return self._denials[victim]

    def remaining(self, victim: Victim) -> Iterable[Assignment]:
        """A victim's pods that no other victim has taken away already."""
        return (
            [each for each in victim.assignments if each.pod.key not in self.gone] if self.gone else victim.assignments
        )

    def cost_of(self, victim: Victim) -> Cost:
        """What one victim costs, beside the others in the set."""
        beyond = self._beyond_budgets(victim.budgets, victim in self.victims) if victim.budgets else 0
        is_own = victim.leaf is self.request.leaf and victim.is_running
        return Cost(beyond, is_own and self.request.is_within_quota, victim.disruption)

    def cost(self, victims: Collection[Victim]) -> Cost:
        """What some victims cost together. Either all of them are in the set already, or none is."""
        if len(victims) == 1:
            return self.cost_of(*victims)
        priority, is_whole, work, pods, time = NO_DISRUPTION
        leaf, has_own, budgets, are_counted = self.request.leaf, False, list[str](), False
        for victim in victims:
            its = victim.disruption
            priority, is_whole = max(priority, its.priority), is_whole or its.is_whole_gang
            work, pods, time = work + its.work_lost, pods + its.pods, time + its.time_lost
            has_own = has_own or (victim.leaf is leaf and victim.is_running)
            if victim.budgets:
                budgets += victim.budgets
                are_counted = victim in self.victims
        beyond = self._beyond_budgets(budgets, are_counted) if budgets else 0
        return Cost(beyond, has_own and self.request.is_within_quota, Disruption(priority, is_whole, work, pods, time))

    def sort_key(self, victim: Victim) -> tuple[Cost, str, int]:
        """Orders victims by cost, and equal ones by name."""
        return self.cost_of(victim), victim.name, len(victim.assignments)

    def breaks_a_cap(self) -> bool:
        """Whether the gang would exceed a limit even with these victims gone."""
        return any(self.request.limits_exceeded(self.freed))

    def is_allowed(self) -> bool:
        """Whether the set may go as it stands, with no further victim."""
        return not self.breaks_a_cap() and not self.policy.denies(self.freed, optimistic=False, final=True)

    def is_allowed_so_far(self, latest: Iterable[Victim], optimistic: bool) -> bool:
        """Whether the set could still be allowed, now that these have been counted too."""
        for victim in latest:
            if victim.is_elastic and victim.gang:
                elastic = [other for other in self._of_gang[victim.gang.id] if other.is_elastic]
                if not self.candidates.keeps_its_minimum(victim.gang, elastic):
                    return False
        return not self._broken_budget(None) and not self.policy.denies(self.freed, optimistic=optimistic, final=False)

    def would_allow(self, victims: Sequence[Victim], optimistic: bool) -> bool:
        """Whether the set could still be allowed with these, which are of different gangs."""
        if any(len(victim.assignments) > 1 or victim.is_elastic or victim.budgets for victim in victims):
            absorbed = self.count(*victims)
            is_allowed = self.is_allowed_so_far(victims, optimistic)
            self.uncount(*victims, absorbed=absorbed)
            return is_allowed
        # Of lone pods, only the policy has anything to say.
        if len(victims) == 1 and not self.victims:
            return not self.policy.denies_alone(victims[0], optimistic=optimistic)
        kinds = self._kinds_of(victims)
        self._free(kinds, 1)
        denial = self._broken_budget(None) or self.policy.denies(self.freed, optimistic=optimistic, final=False)
        self._free(kinds, -1)
        return denial is None

    def count(self, *victims: Victim) -> list[Victim]:
        """Adds victims to the sums only. Returns those that they absorb, as a whole gang does its elastic pods."""
        absorbed = [other for victim in victims for other in self._within(victim)]
        self._remove(absorbed)
        self._add(victims)
        return absorbed

    def uncount(self, *victims: Victim, absorbed: Sequence[Victim] = ()) -> None:
        self._remove(victims)
        self._add(absorbed)

    def take(self, victims: Sequence[Victim]) -> None:
        """Adds victims and takes them out of the views, until the transaction rolls that back."""
        if not victims or (len(victims) > 1 and any(len(v.assignments) > 1 for v in victims)):  # one may absorb another
            for victim in victims:
                self.take([victim])
            return
        pods = {each.pod.key: each for victim in victims for each in self.remaining(victim)}
        self.context.remove_from_views(pods.values())
        absorbed = self.count(*victims)
        self.gone.update(pods)

        def undo() -> None:
            self.gone.difference_update(pods)
            self.uncount(*victims, absorbed=absorbed)

        self.context.transaction.on_rollback(undo)

    def give_back(self, victim: Victim) -> None:
        """Drops a victim and puts it back into the views, until the transaction rolls that back."""
        keys = [each.pod.key for each in victim.assignments]
        self.context.add_to_views(victim.assignments)
        self.drop(victim)
        self.gone.difference_update(keys)
        self.context.transaction.on_rollback(lambda: self.gone.update(keys))

    def drop(self, victim: Victim) -> None:
        """Takes a victim out of the sums only."""
        self._remove([victim])
        self.context.transaction.on_rollback(lambda: self._add([victim]))

    def _judge(self, victim: Victim) -> Denial | None:
        gang, preemptor = victim.gang, self.request.gang
        if gang is None or victim.leaf is None:
            outranks = victim.assignments[0].pod.priority < preemptor.priority and not preemptor.is_elastic
            return None if outranks else Denial(DenialKind.OTHER_SCHEDULER)
        if gang.id == preemptor.own:
            return Denial(DenialKind.PRIORITY, victim.leaf.name)
        if not victim.is_nominee and not preemptor.may_preempt:
            return Denial(DenialKind.NEVER_PREEMPTS)
        if self.context.feedback.undeletable and self.candidates.is_undeletable(victim):
            return Denial(DenialKind.DELETE_REFUSED)
        return (
            self.policy.denies_alone(victim, optimistic=True)
            or victim.protected_by
            or (self._broken_budget(victim) if victim.budgets else None)
            or (PAUSED if preemptor.is_paused and victim.is_running else None)
        )

    def _within(self, victim: Victim) -> list[Victim]:
        if victim.gang is None or len(victim.assignments) == 1 or not self._of_gang.get(victim.gang.id):
            return []
        keys = {each.pod.key for each in victim.assignments}
        return [other for other in self._of_gang[victim.gang.id] if other.name in keys]

    def _add(self, victims: Sequence[Victim]) -> None:
        for victim in victims:
            self.victims[victim] = None
            if victim.gang:
                self._of_gang.setdefault(victim.gang.id, []).append(victim)
            for budget in victim.budgets:
                self._disruptions[budget] = self._disruptions.get(budget, 0) + 1
        if victims:
            self._free(self._kinds_of(victims), 1)

    def _remove(self, victims: Sequence[Victim]) -> None:
        for victim in victims:
            del self.victims[victim]
            if victim.gang:
                self._of_gang[victim.gang.id].remove(victim)
            for budget in victim.budgets:
                self._disruptions[budget] -= 1
        if victims:
            self._free(self._kinds_of(victims), -1)

    def _kinds_of(self, victims: Sequence[Victim]) -> dict[_Kind, int]:
        kinds: dict[_Kind, int] = {}
        for victim in victims:
            if victim.gang and victim.leaf:
                kind = victim.leaf, victim.gang.priority, victim.charge, self.policy.is_exempt(victim)
                kinds[kind] = kinds.get(kind, 0) + 1
        return kinds

    def _free(self, kinds: dict[_Kind, int], times: int) -> None:
        for (leaf, priority, charge, is_exempt), count in kinds.items():
            self.freed.add(leaf, priority, charge, times * count, is_exempt)

    def _beyond_budgets(self, budgets: Iterable[str], are_counted: bool) -> int:
        """How many of these disruptions their budgets have no room for."""
        left = self.context.disruptions_left
        return sum(
            min(max(self._disruptions.get(key, 0) + (0 if are_counted else count) - left[key], 0), count)
            for key, count in Counter(budgets).items()
        )

    def _broken_budget(self, alone: Victim | None) -> Denial | None:
        """A budget that one victim alone, or else the whole set, would break, if the settings make budgets binding."""
        if not self.context.settings.hard_disruption_budgets:
            return None
        counts, left = Counter(alone.budgets) if alone else self._disruptions, self.context.disruptions_left
        broken = min((key for key, count in counts.items() if count > max(left[key], 0)), default=None)
        return Denial(DenialKind.DISRUPTION_BUDGET, broken) if broken else None
