"""A tentative set of victims for one claim: what it costs, and whether the law allows it."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Sequence

from gangline.engine.context.context import Assignment
from gangline.engine.preemption.candidates import NO_HARM, Harm, Victim, Victims
from gangline.engine.quota.freed import FreedUsage
from gangline.engine.quota.reclaim import Claim
from gangline.engine.quota.tree import QuotaNode
from gangline.model.pods import GangId
from gangline.model.reasons import Denial, DenialKind
from gangline.model.resources import Requests

# Disruptions beyond a budget; whether it preempts work within its quota, which would come back and reclaim; the harm.
Price = tuple[int, bool, Harm]
_Kind = tuple[QuotaNode, int, Requests, bool]  # all that the law sees of a victim, and whether it has overrun


class Toll:
    def __init__(self, victims: Victims, claim: Claim, takes_overruns: bool = False) -> None:
        self.victims, self.claim, self.takes_overruns = victims, claim, takes_overruns
        self.taken: dict[Victim, None] = {}
        self.losses = FreedUsage()
        self._bar = victims.bar_on(claim.gang)
        self._of_gang: dict[GangId, list[Victim]] = {}
        self.gone: set[str] = set()  # pods
        self._disruptions: dict[str, int] = {}
        self._to_victims: dict[Victim, Denial | None] = {}
        # Node after node offers the same sizes of victim, and the law sees nothing else.
        self._to_sizes: dict[Hashable, Denial | None] = {}

    def has_anyone_to_ask(self) -> bool:
        """A look at the books alone, which spares most refused gangs the look at every node."""
        return self.takes_overruns or bool(self.victims.draft.foreign_holds) or any(self.claim.givers())

    def is_overrun(self, victim: Victim) -> bool:
        """Then it goes whatever its queue's rights. More important work of the gang's own queue owed it nothing.

        It goes a second time only for a gang ahead of it in its queue. From any other it could win the room back.
        """
        if not self.takes_overruns or victim.gang is None:
            return False
        ours, theirs, is_own = self.claim.gang, victim.gang, victim.leaf is self.claim.leaf
        if is_own and theirs.priority > ours.priority:
            return False
        is_behind = is_own and theirs.created > ours.created
        is_spared = not is_behind and any(theirs.may_have_retried(seat.pod) for seat in victim.seats)
        return not is_spared and self.victims.has_overrun(victim, ours.waits_since)

    def objection_to(self, victim: Victim) -> Denial | None:
        """What rules it out whoever else goes."""
        if victim not in self._to_victims:
            self._to_victims[victim] = self._judge(victim)
        return self._to_victims[victim]

    def remaining(self, victim: Victim) -> Iterable[Assignment]:
        """Its pods that no other victim has taken away already."""
        return [seat for seat in victim.seats if seat.pod.key not in self.gone] if self.gone else victim.seats

    def price(self, victims: Collection[Victim]) -> Price:
        """Beside the others that are taken. Either all of these are taken already, or none is."""
        if len(victims) == 1:
            return self.rank(*victims)[:3]
        priority, is_whole, work, pods, time = NO_HARM
        leaf, preempts, budgets, are_taken = self.claim.leaf, False, list[str](), False
        for victim in victims:
            harm = victim.harm
            priority, is_whole = max(priority, harm.priority), is_whole or harm.is_whole
            work, pods, time = work + harm.work_lost, pods + harm.pods, time + harm.time_lost
            preempts = preempts or (victim.leaf is leaf and victim.evicts and self.claim.is_within_quota)
            if victim.budgets:
                budgets += victim.budgets
                are_taken = victim in self.taken
        return self._beyond(budgets, are_taken) if budgets else 0, preempts, Harm(priority, is_whole, work, pods, time)

    def rank(self, victim: Victim) -> tuple[int, bool, Harm, str, int]:
        """Its price alone, with what breaks a tie."""
        preempts = victim.leaf is self.claim.leaf and victim.evicts and self.claim.is_within_quota
        return (
            self._beyond(victim.budgets, victim in self.taken) if victim.budgets else 0,
            preempts,
            victim.harm,
            victim.name,
            len(victim.seats),
        )

    def allows(self, latest: Iterable[Victim], hopeful: bool) -> bool:
        """Whether the set is still lawful, now that these have been counted too."""
        for victim in latest:
            if victim.is_spare and victim.gang:
                spares = [other for other in self._of_gang[victim.gang.id] if other.is_spare]
                if not self.victims.can_spare(victim.gang, spares):
                    return False
        return not self._broken_budget(None) and not self._by_law(self.losses, hopeful)

    def is_lawful(self) -> bool:
        """As it stands, with no further victim."""
        return not any(self.claim.excesses(self.losses)) and not self._by_law(self.losses, False, is_final=True)

    def refuses(self, victims: Sequence[Victim], hopeful: bool) -> bool:
        """Whether the set would be unlawful with these, which are of different gangs."""
        if all(len(victim.seats) == 1 and not (victim.is_spare or victim.budgets) for victim in victims):
            # Only the law has a say.
            if len(victims) == 1 and not (self.taken or self.takes_overruns):
                return self._by_law_alone(victims[0], hopeful) is not None
            alike = self._alike(victims)
            self._lose(alike, +1)
            objection = self._broken_budget(None) or self._by_law(self.losses, hopeful)
            self._lose(alike, -1)
            return objection is not None
        absorbed = self.count(*victims)
        is_allowed = self.allows(victims, hopeful)
        self.uncount(*victims, absorbed=absorbed)
        return not is_allowed

    def count(self, *victims: Victim) -> list[Victim]:
        """Enters them in the sums, not in the views. Returns the victims that they take in, as a whole gang does."""
        absorbed = [other for victim in victims for other in self._within(victim)]
        self._tally(absorbed, -1)
        self._tally(victims, +1)
        return absorbed

    def uncount(self, *victims: Victim, absorbed: Sequence[Victim] = ()) -> None:
        self._tally(victims, -1)
        self._tally(absorbed, +1)

    def take(self, victims: Sequence[Victim]) -> None:
        """Takes them out of the views as well, until the transaction rolls that back."""
        if not victims or (len(victims) > 1 and any(len(v.seats) > 1 for v in victims)):  # one may take in another
            for victim in victims:
                self.take([victim])
            return
        draft = self.victims.draft
        seats = {seat.pod.key: seat for victim in victims for seat in self.remaining(victim)}
        draft.enter(seats.values(), -1)
        absorbed = self.count(*victims)
        self.gone.update(seats)

        def undo() -> None:
            self.gone.difference_update(seats)
            self.uncount(*victims, absorbed=absorbed)

        draft.transaction.on_rollback(undo)

    def give_back(self, victim: Victim) -> None:
        draft, keys = self.victims.draft, [seat.pod.key for seat in victim.seats]
        draft.enter(victim.seats)
        self.strike(victim)
        self.gone.difference_update(keys)
        draft.transaction.on_rollback(lambda: self.gone.update(keys))

    def strike(self, victim: Victim) -> None:
        """Takes it out of the sums only."""
        self._tally([victim], -1)
        self.victims.draft.transaction.on_rollback(lambda: self._tally([victim], +1))

    def _within(self, victim: Victim) -> list[Victim]:
        if victim.gang is None or len(victim.seats) == 1 or not self._of_gang.get(victim.gang.id):
            return []
        keys = {seat.pod.key for seat in victim.seats}
        return [other for other in self._of_gang[victim.gang.id] if other.name in keys]

    def _tally(self, victims: Sequence[Victim], sign: int) -> None:
        if not victims:
            return
        for victim in victims:
            if sign > 0:
                self.taken[victim] = None
            else:
                del self.taken[victim]
            if victim.gang:
                fellows = self._of_gang.setdefault(victim.gang.id, [])
                fellows.append(victim) if sign > 0 else fellows.remove(victim)
            for budget in victim.budgets:
                self._disruptions[budget] = self._disruptions.get(budget, 0) + sign
        self._lose(self._alike(victims), sign)

    def _alike(self, victims: Sequence[Victim]) -> dict[_Kind, int]:
        alike: dict[_Kind, int] = {}
        for victim in victims:
            if victim.gang and victim.leaf:
                kind = victim.leaf, victim.gang.priority, victim.size, self.takes_overruns and self.is_overrun(victim)
                alike[kind] = alike.get(kind, 0) + 1
        return alike

    def _lose(self, alike: dict[_Kind, int], sign: int) -> None:
        for (leaf, priority, size, has_overrun), count in alike.items():
            self.losses.add(leaf, priority, size, sign * count, needs_a_right=not has_overrun)

    def _by_law(self, losses: FreedUsage, hopeful: bool, is_final: bool = False) -> Denial | None:
        if self.takes_overruns or len(losses.sizes) != 1:
            return self.claim.objection_to(losses, hopeful, is_final)
        (((leaf, priority), sizes),) = losses.sizes.items()
        key = leaf, priority, hopeful and self.claim.can_earn, is_final and leaf is self.claim.leaf, *sizes.items()
        if key not in self._to_sizes:
            self._to_sizes[key] = self.claim.objection_to(losses, hopeful, is_final)
        return self._to_sizes[key]

    def _by_law_alone(self, victim: Victim, hopeful: bool) -> Denial | None:
        """As `_by_law` on the losses of this one, which are summed only if the answer is not known."""
        gang, leaf = victim.gang, victim.leaf
        if gang is None or leaf is None:
            return None
        if leaf is self.claim.leaf and (objection := self.claim.objection_to_preempting(gang.priority)):
            return objection
        key = leaf, gang.priority, hopeful and self.claim.can_earn, False, (victim.size, 1)
        if key not in self._to_sizes:
            losses = FreedUsage.of_one(leaf, gang.priority, victim.size)
            self._to_sizes[key] = self.claim.objection_to(losses, hopeful, is_final=False)
        return self._to_sizes[key]

    def _beyond(self, budgets: Iterable[str], are_counted: bool) -> int:
        """How many of these disruptions their budgets have no room for."""
        left = self.victims.disruptions_left
        return sum(
            min(max(self._disruptions.get(key, 0) + (0 if are_counted else count) - left[key], 0), count)
            for key, count in Counter(budgets).items()
        )

    def _judge(self, victim: Victim) -> Denial | None:
        gang, claim = victim.gang, self.claim
        if gang is None or victim.leaf is None:
            outranks = victim.seats[0].pod.priority < claim.gang.priority and not claim.is_spare
            return None if outranks else Denial(DenialKind.OTHER_SCHEDULER)
        if gang.id == claim.gang.id:
            return Denial(DenialKind.PRIORITY, victim.leaf.name)
        if not victim.is_hold and not claim.gang.policy.may_evict:
            return Denial(DenialKind.NEVER_PREEMPTS)
        if self.victims.restraints.victims and self.victims.is_undeletable(victim):
            return Denial(DenialKind.DELETE_REFUSED)
        is_overrun = self.takes_overruns and self.is_overrun(victim)
        unlawful = None if is_overrun else self._by_law_alone(victim, hopeful=True)
        lasting = unlawful or victim.protected_by
        return (
            lasting
            or (self._broken_budget(victim) if victim.budgets else None)
            or (self._bar if victim.evicts else None)
        )

    def _broken_budget(self, alone: Victim | None) -> Denial | None:
        """By one victim alone, or by the whole set. Only a setting makes budgets binding."""
        if not self.victims.draft.cluster.settings.hard_disruption_budgets:
            return None
        counts, left = Counter(alone.budgets) if alone else self._disruptions, self.victims.disruptions_left
        broken = min((key for key, count in counts.items() if count > max(left[key], 0)), default=None)
        return Denial(DenialKind.DISRUPTION_BUDGET, broken) if broken else None
