"""A tentative set of victims for one claim: what it costs, and whether the law allows it."""

from collections import Counter
from collections.abc import Iterable

from gangline.engine.draft import Seat
from gangline.engine.eviction.victims import Harm, Victim, Victims
from gangline.engine.queues.losses import Losses
from gangline.engine.queues.rights import Claim
from gangline.engine.queues.tree import Account
from gangline.model.pods import GangId
from gangline.model.reasons import Objection, ObjectionKind
from gangline.model.resources import Requests

# Disruptions beyond a budget; whether it preempts work within its quota, which would come back and reclaim; the harm.
Price = tuple[int, bool, Harm]


class Toll:
    def __init__(self, victims: Victims, claim: Claim, takes_overruns: bool = False) -> None:
        self.victims, self.claim, self.takes_overruns = victims, claim, takes_overruns
        self.taken: dict[Victim, None] = {}
        self.losses = Losses()
        self._bar = victims.bar_on(claim.gang)
        self._of_gang: dict[GangId, list[Victim]] = {}
        self.gone: set[str] = set()  # pods
        self._disruptions: Counter[str] = Counter()
        self._objections: dict[tuple[Account, int, Requests], Objection | None] = {}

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

    def objection_to(self, victim: Victim) -> Objection | None:
        """What rules it out whoever else goes."""
        gang, claim = victim.gang, self.claim
        if gang is None or victim.leaf is None:
            outranks = victim.seats[0].pod.priority < claim.gang.priority and not claim.is_spare
            return None if outranks else Objection(ObjectionKind.OTHER_SCHEDULER)
        if gang.id == claim.gang.id:
            return Objection(ObjectionKind.PRIORITY, victim.leaf.name)
        if not victim.is_hold and not claim.gang.terms.may_evict:
            return Objection(ObjectionKind.NEVER_PREEMPTS)
        if self.victims.is_undeletable(victim):
            return Objection(ObjectionKind.DELETE_REFUSED)
        unlawful = None if self.is_overrun(victim) else self._by_law(victim.leaf, gang.priority, victim.size)
        lasting = unlawful or victim.protected_by
        return lasting or self._broken_budget(victim) or (self._bar if victim.evicts else None)

    def remaining(self, victim: Victim) -> Iterable[Seat]:
        """Its pods that no other victim has taken away already."""
        return [seat for seat in victim.seats if seat.pod.key not in self.gone] if self.gone else victim.seats

    def price(self, victims: Iterable[Victim]) -> Price:
        harm, preempts = Harm(), False
        asked: dict[str, int] = {}
        for victim in victims:
            harm = harm.plus(victim.harm)
            preempts = preempts or (victim.leaf is self.claim.leaf and victim.evicts and self.claim.is_within_quota)
            for key in victim.budgets:
                asked[key] = asked.get(key, 0) + 1
        left = self.victims.disruptions_left
        broken = sum(max(count - max(left[key] - self._disruptions[key], 0), 0) for key, count in asked.items())
        return broken, preempts, harm

    def allows(self, latest: Iterable[Victim], hopeful: bool) -> bool:
        """Whether the set is still lawful, now that these have been counted too."""
        for victim in latest:
            if victim.is_spare and victim.gang:
                spares = [other for other in self._of_gang[victim.gang.id] if other.is_spare]
                if not self.victims.can_spare(victim.gang, spares):
                    return False
        return not self._broken_budget(None) and not self.claim.objection_to(self.losses, hopeful, is_final=False)

    def refuses(self, victims: list[Victim], hopeful: bool) -> bool:
        """Whether the set would be unlawful with these."""
        counted = [(victim, self.count(victim)) for victim in victims]
        is_allowed = self.allows(victims, hopeful)
        for victim, absorbed in reversed(counted):
            self.uncount(victim, absorbed)
        return not is_allowed

    def count(self, victim: Victim) -> list[Victim]:
        """Enters it in the sums, not in the views. Returns the victims that it takes in, as a whole gang does."""
        absorbed = []
        if victim.gang and len(victim.seats) > 1:
            keys = {seat.pod.key for seat in victim.seats}
            absorbed = [other for other in self._of_gang.get(victim.gang.id, ()) if other.name in keys]
        for other in absorbed:
            self._tally(other, -1)
        self._tally(victim, +1)
        return absorbed

    def uncount(self, victim: Victim, absorbed: Iterable[Victim] = ()) -> None:
        self._tally(victim, -1)
        for other in absorbed:
            self._tally(other, +1)

    def take(self, victim: Victim) -> None:
        """Takes it out of the views as well, until the transaction rolls that back."""
        draft = self.victims.draft
        draft.enter(self.remaining(victim), -1)
        before = {seat.pod.key for seat in victim.seats if seat.pod.key in self.gone}
        absorbed = self.count(victim)
        self.gone.update(seat.pod.key for seat in victim.seats)

        def undo() -> None:
            self.gone.difference_update(seat.pod.key for seat in victim.seats if seat.pod.key not in before)
            self.uncount(victim, absorbed)

        draft.transaction.on_rollback(undo)

    def give_back(self, victim: Victim) -> None:
        draft, keys = self.victims.draft, [seat.pod.key for seat in victim.seats]
        draft.enter(victim.seats)
        self.strike(victim)
        self.gone.difference_update(keys)
        draft.transaction.on_rollback(lambda: self.gone.update(keys))

    def strike(self, victim: Victim) -> None:
        """Takes it out of the sums only."""
        self._tally(victim, -1)
        self.victims.draft.transaction.on_rollback(lambda: self._tally(victim, +1))

    def _tally(self, victim: Victim, sign: int) -> None:
        if sign > 0:
            self.taken[victim] = None
        else:
            del self.taken[victim]
        if victim.gang and victim.leaf:
            fellows = self._of_gang.setdefault(victim.gang.id, [])
            fellows.append(victim) if sign > 0 else fellows.remove(victim)
            self.losses.add(victim.leaf, victim.gang.priority, victim.size, sign, not self.is_overrun(victim))
        for key in victim.budgets:
            self._disruptions[key] += sign

    def _by_law(self, leaf: Account, priority: int, size: Requests) -> Objection | None:
        key = leaf, priority, size
        if key not in self._objections:
            self._objections[key] = self.claim.objection_to_one(*key)
        return self._objections[key]

    def _broken_budget(self, alone: Victim | None) -> Objection | None:
        """By one victim alone, or by the whole set. Only a setting makes budgets binding."""
        if not self.victims.draft.ledger.settings.hard_disruption_budgets:
            return None
        counts, left = Counter(alone.budgets) if alone else self._disruptions, self.victims.disruptions_left
        broken = min((key for key, count in counts.items() if count > max(left[key], 0)), default=None)
        return Objection(ObjectionKind.DISRUPTION_BUDGET, broken) if broken else None
