"""A tentative set of victims for one gang: what it costs, and whether it is allowed."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from gangline.engine.cluster.transaction import AssignmentKind
from gangline.engine.context.context import Assignment
from gangline.engine.context.policy import VictimPolicy, may_ever_break_budgets
from gangline.engine.context.victim import Victim
from gangline.engine.preemption.victim_table import VictimTable
from gangline.engine.quota.freed import FreedUsage, VictimCharge
from gangline.engine.quota.tree import QuotaNode
from gangline.engine.tables.arrays import Ints, Mask
from gangline.model.plans import EvictionRight
from gangline.model.pods import GangId
from gangline.model.reasons import Denial, DenialKind

NO_DEPTH = -1
PAUSED = Denial(DenialKind.PAUSED)  # stands for any pause; a request does not say which

_Kind = tuple[QuotaNode, int, VictimCharge, bool]  # all that the rules see of a victim, and whether it is exempt


class Cost(NamedTuple):
    """What some victims cost. Fields are compared in this order, and the lowest cost wins. This decides who goes."""

    beyond_budgets: int = 0  # the disruptions that their PodDisruptionBudgets have no room for
    # The highest among them; `Disruption` explains most:
    is_working: bool = False
    is_to_be_spared: bool = False
    own_priority: float = -math.inf  # of those in the gang's own queue, so that any borrower is cheaper
    priority_rank: int = 0  # of those in other queues, as `priority_ranks` has it
    is_whole_gang: bool = False
    # In all:
    gpu_seconds: float = 0  # of work lost, and of the gang's wait for the slowest to stop
    pods: int = 0
    time_lost: float = 0


class VictimSet:
    """The victims that one search has chosen so far. Some are only counted; those `take`n are out of the views too."""

    def __init__(self, table: VictimTable, policy: VictimPolicy, may_break_budgets: bool = False) -> None:
        self.candidates, self.context = table.candidates, table.candidates.context
        self.policy, self.request, self.may_break_budgets = policy, policy.request, may_break_budgets
        # A gang whose room is already being freed evicts nobody else.
        self._minimum_waits = self.request.gang.minimum_is is AssignmentKind.NOMINATE
        self.evicts_nobody = self.request.gang.is_paused or self._minimum_waits
        self.has_met_a_budget = False  # one that has kept a victim from going
        self.deepest = NO_DEPTH  # the greatest depth in the queues of any victim that could earn the gang a right
        self.victims: dict[Victim, None] = {}
        self.freed = FreedUsage()
        self.gone: set[str] = set()  # the pods that are out of the views
        self.ranks: Ints | None = None  # by level of the queue columns
        self.goes_by_loss = False  # costs are just the work lost, for when the usual choice breaks the loss budget
        self._levels, self._now = table.queues.levels, self.context.now
        self._of_gang: dict[GangId, list[Victim]] = {}
        self._disruptions: dict[str, int] = {}  # by budget
        self._denials: dict[Victim, Denial | None] = {}
        self._breaks_alone: dict[Victim, bool] = {}
        self._costs: dict[Victim, Cost] = {}

    def could_have_any(self) -> bool:
        """Whether the queues' sums leave any victim. It saves most refused gangs the look at every node."""
        context = self.context
        has_exemptions = context.giving_way or self.policy.exempts_work_due_before > -math.inf
        return bool(has_exemptions or context.foreign_nominees) or any(self.policy.sources.queues())

    def could_have(self, victim: Victim) -> bool:
        """False if its leaf's sums rule a victim out. It is quicker than `denial_of`."""
        leaf, sources = victim.leaf, self.policy.sources
        if leaf is None or sources.could_lose(leaf) or self.policy.exemption(victim):
            return True
        return not any(resource in sources.governed for resource, _ in victim.charge.total)

    def narrowed(self, table: VictimTable, entries: Mask) -> Mask:
        """Of these entries, those whose victims it could have, where it knows more than the policy's bounds."""
        return entries

    def price_by(self, ranks: Ints | None, by_loss: bool = False) -> None:
        self.ranks, self.goes_by_loss = ranks, by_loss
        self._costs.clear()

    def denial_of(self, victim: Victim) -> Denial | None:
        """What rules a victim out, whoever else goes."""
        if victim not in self._denials:
            self._denials[victim] = self._judge(victim)
        return self._denials[victim]

    def rights(self, policy: VictimPolicy) -> dict[Victim, EvictionRight]:
        """The right by which each running victim goes. Ask before the gang is charged."""
        running = [(victim, victim.leaf) for victim in self.victims if victim.is_running and victim.leaf]
        against = {leaf: policy.right_against(leaf, self.freed) for leaf in {leaf for _, leaf in running}}
        return {victim: self._exemption(victim) or against[leaf] for victim, leaf in running}

    def remaining(self, victim: Victim) -> Iterable[Assignment]:
        """A victim's pods that no other victim has taken away already."""
        return (
            [each for each in victim.assignments if each.pod.key not in self.gone] if self.gone else victim.assignments
        )

    def cost_of(self, victim: Victim) -> Cost:
        """What one victim costs, beside the others in the set."""
        cost = self._costs.get(victim)
        if cost is None:
            cost = self._costs[victim] = self._price(victim)
        if victim.budgets and self.may_break_budgets:
            return cost._replace(beyond_budgets=self._beyond_budgets(victim.budgets, victim in self.victims))
        return cost

    def cost(self, victims: Collection[Victim]) -> Cost:
        """What some victims cost together. Either all of them are in the set already, or none is."""
        if len(victims) <= 1:
            return self.cost_of(*victims) if victims else Cost()
        _, working, spared, priority, rank, whole, gpu_seconds, pods, time = zip(
            *map(self.cost_of, victims), strict=True
        )
        graces = [0.0] if self.goes_by_loss else [victim.disruption.grace for victim in victims]
        total = sum(gpu_seconds) - self.policy.gpus * (sum(graces) - max(graces))  # they stop side by side
        budgets = [key for victim in victims for key in victim.budgets] if self.may_break_budgets else ()
        beyond = self._beyond_budgets(budgets, next(iter(victims)) in self.victims) if budgets else 0
        return Cost(
            beyond, any(working), any(spared), max(priority), max(rank), any(whole), total, sum(pods), sum(time)
        )

    def sort_key(self, victim: Victim) -> tuple[Cost, str, int]:
        """Orders victims by cost, and equal ones by name."""
        return self.cost_of(victim), victim.name, len(victim.assignments)

    def breaks_a_cap(self) -> bool:
        """Whether the gang would exceed a limit even with these victims gone."""
        return any(self.request.limits_exceeded(self.freed))

    def is_allowed(self) -> bool:
        """Whether the set may go as it stands, with no further victim."""
        if self.breaks_a_cap() or not self._keeps_budgets(optimistic=False):
            return False
        return not self.policy.denies(self.freed, optimistic=False, final=True)

    def is_allowed_so_far(self, latest: Iterable[Victim], optimistic: bool) -> bool:
        """Whether the set could still be allowed, now that these have been counted too."""
        for victim in latest:
            if victim.is_elastic and victim.gang:
                elastic = [other for other in self._of_gang[victim.gang.id] if other.is_elastic]
                if not self.candidates.keeps_its_minimum(victim.gang, elastic):
                    return False
        return self._keeps_budgets(optimistic) and not self.policy.denies(
            self.freed, optimistic=optimistic, final=False
        )

    def would_allow(self, victims: Sequence[Victim], optimistic: bool) -> bool:
        """Whether the set could still be allowed with these, which are of different gangs."""
        if any(
            victim.is_elastic or victim.budgets or (victim.gang and self._of_gang.get(victim.gang.id))
            for victim in victims
        ):
            absorbed = self.count(*victims)
            is_allowed = self.is_allowed_so_far(victims, optimistic)
            self.uncount(*victims, absorbed=absorbed)
            return is_allowed
        # Of the others, only the policy has anything to say.
        if len(victims) == 1 and not self.victims:
            return bool(self._exemption(victims[0])) or not self.policy.denies_alone(victims[0], optimistic=optimistic)
        self._free(victims, 1)
        is_allowed = self.is_allowed_so_far((), optimistic)
        self._free(victims, -1)
        return is_allowed

    def count(self, *victims: Victim) -> list[Victim]:
        """Adds victims to the sums only. Returns those that they absorb, as a whole gang does its elastic pods."""
        absorbed = [other for victim in victims for other in self._within(victim)]
        self._remove(absorbed)
        self._add(victims)
        return absorbed

    def uncount(self, *victims: Victim, absorbed: Sequence[Victim] = ()) -> None:
        self._remove(victims)
        self._add(absorbed)

    @contextmanager
    def counting(self, victims: Sequence[Victim]) -> Iterator[None]:
        """A block within which `freed` has these too."""
        self._free(victims, 1)
        yield
        self._free(victims, -1)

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
        is_others = self.context.cluster.dated.holders_on and victim.leaf is not self.request.leaf
        if is_others and victim.is_on_a_reservation and not self._exemption(victim):
            return Denial(DenialKind.ON_A_RESERVATION, victim.leaf.name)
        denial = None if self._exemption(victim) else self.policy.denies_alone(victim, optimistic=True)
        if denial := denial or victim.protected_by or (self._kept_by_a_budget(victim) if victim.budgets else None):
            return denial
        if self._minimum_waits and (victim.is_running or self.candidates.held.is_being_freed(victim.assignments)):
            return Denial(DenialKind.MINIMUM_WAITS)
        return PAUSED if preemptor.is_paused and victim.is_running else None

    def _exemption(self, victim: Victim) -> EvictionRight | None:
        """No exemption is a right to break a budget, so a victim that would is judged by the quotas."""
        if not (victim.budgets and self.may_break_budgets):
            return self.policy.exemption(victim)
        if victim not in self._breaks_alone:  # it must not change while the victim is counted
            self._breaks_alone[victim] = self._first_broken(Counter(victim.budgets)) is not None
        return None if self._breaks_alone[victim] else self.policy.exemption(victim)

    def _price(self, victim: Victim) -> Cost:
        its, now, gang, leaf = victim.disruption, self._now, victim.gang, victim.leaf
        if self.goes_by_loss or not (its.is_working and gang and leaf):
            return Cost(gpu_seconds=its.work_lost(now), pods=its.pods, time_lost=its.time_lost(now))
        priority, rank = -math.inf, 0
        if leaf is self.request.leaf:
            priority = gang.priority
        elif self.ranks is not None and (level := self._levels.get((leaf, gang.priority), 0)) < len(self.ranks):
            rank = self.ranks.item(level)
        gpu_seconds = its.work_lost(now) + its.lost_already + self.policy.gpus * its.grace
        return Cost(
            0, True, its.is_to_be_spared, priority, rank, its.is_whole_gang, gpu_seconds, its.pods, its.time_lost(now)
        )

    def _within(self, victim: Victim) -> list[Victim]:
        if victim.gang is None or victim.is_part or not self._of_gang.get(victim.gang.id):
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
            self._free(victims, 1)

    def _remove(self, victims: Sequence[Victim]) -> None:
        for victim in victims:
            del self.victims[victim]
            if victim.gang:
                self._of_gang[victim.gang.id].remove(victim)
            for budget in victim.budgets:
                self._disruptions[budget] -= 1
        if victims:
            self._free(victims, -1)

    def _free(self, victims: Sequence[Victim], times: int) -> None:
        kinds: dict[_Kind, int] = {}
        for victim in victims:
            if victim.gang and victim.leaf:
                is_exempt = bool(self._exemption(victim))
                kind = victim.leaf, victim.gang.priority, victim.charge, is_exempt
                kinds[kind] = kinds.get(kind, 0) + times
                if not is_exempt and victim.leaf is not self.request.leaf:
                    self.freed.add_loss(victim.leaf, times * victim.disruption.work_lost(self._now))
        for (leaf, priority, charge, is_exempt), count in kinds.items():
            self.freed.add(leaf, priority, charge, count, is_exempt)

    def _beyond_budgets(self, budgets: Iterable[str], are_counted: bool) -> int:
        """How many of these disruptions their budgets have no room for."""
        left = self.context.disruptions_left
        return sum(
            min(max(self._disruptions.get(key, 0) + (0 if are_counted else count) - left(key), 0), count)
            for key, count in Counter(budgets).items()
        )

    def _first_broken(self, counts: dict[str, int]) -> str | None:
        return min((key for key, count in counts.items() if count > self.context.disruptions_left(key)), default=None)

    def _kept_by_a_budget(self, victim: Victim) -> Denial | None:
        """The budget that this victim alone would break, unless the gang may do that."""
        broken = self._first_broken(Counter(victim.budgets))
        if broken is None or self._may_break_for(victim, optimistic=True, freed=FreedUsage()):
            return None
        self.has_met_a_budget = True
        ends = self.policy.wait.budget_grace_ends
        is_a_matter_of_time = ends > self._now and may_ever_break_budgets(self.context, self.request.gang)
        return Denial(DenialKind.DISRUPTION_BUDGET, broken, until=ends if is_a_matter_of_time else 0)

    def _keeps_budgets(self, optimistic: bool) -> bool:
        """Whether the set breaks no budget that the gang may not."""
        if not self._disruptions or self._first_broken(self._disruptions) is None:
            return True
        self.has_met_a_budget = True
        broken = {key for key, count in self._disruptions.items() if count > self.context.disruptions_left(key)}
        covered = (victim for victim in self.victims if not broken.isdisjoint(victim.budgets))
        return all(self._may_break_for(victim, optimistic, self.freed) for victim in covered)

    def _may_break_for(self, victim: Victim, optimistic: bool, freed: FreedUsage) -> bool:
        if not self.may_break_budgets or victim.leaf is None or self._exemption(victim):
            return False
        return self.policy.right_against(victim.leaf, freed, optimistic) is not EvictionRight.WITHIN_SHARE
