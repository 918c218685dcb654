"""The budget of a live pass, which keeps one tenant's gangs from delaying another's.

A *tenant* is a namespace in a queue. Each has its own part of the budget. Once that is spent, its other gangs are not
reached, and the next pass goes on with them: it skips those that have been refused since, until all have had a turn.
If the cluster has changed meanwhile, the first of those in line are tried again, so that freed room goes to them.
"""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from gangline.engine.pending.classes import EquivalenceClass, EquivalenceClasses
from gangline.engine.pending.limit import Chosen, IsParked, PassLimit
from gangline.model.gangs import Gang, order_of
from gangline.model.plans import Skipped
from gangline.model.pods import GangId

_PART_FOR_RETRIES = 0.25  # of a tenant's allowance
_PART_OUT_OF_ORDER = 0.5  # of its time for prechecks: for retries and users' first gangs, so that the rest get further
_HOLDS_OTHERS_FOR = 0.3  # seconds for which a tenant holds back any bind of others
_MOST_TIMES = 4  # the allowance, for the sake of second turns


class Allowance(NamedTuple):
    """What one live pass may spend. Times are by the budget's meter."""

    for_a_tenant: float = 0.1
    in_all: float = 0.25  # past this, a tenant has only its even part of as much again
    for_reasons: float = 0.05
    gangs: int = 512  # that are let in, for each tenant
    prechecks: int = 1024  # likewise
    for_rivals: float = 0.1  # to see whether a skipped gang would take a preemptor's room
    for_prechecks: float = 0.05  # of each tenant
    retries: int = 1024  # refused gangs that are let in again, in even parts for the tenants that have any


class Tenant(NamedTuple):
    """A namespace in a queue."""

    queue: str
    namespace: str

    @classmethod
    def of(cls, gang: Gang) -> "Tenant":
        return cls(gang.queue, gang.id.namespace)


class Holds(Enum):
    """Which of other tenants' binds must wait for a tenant's gangs, if those could take the room."""

    ALL = auto()
    WITH_GPUS = auto()  # once it has held them for a moment
    NONE = auto()  # then, if it is slow by its own doing


class Unreached(NamedTuple):
    """One tenant's gangs that have yet to get their first turn."""

    tenant: Tenant
    classes: set[EquivalenceClass]
    holds: Holds


@dataclass(slots=True)
class _Resumed:
    """Where the next pass goes on for a tenant whose gangs have not all been reached."""

    version: Hashable  # of the cluster, when the first of them was refused
    since: float  # the time of the first of these passes
    spent: float = 0  # in all of them; a pass that let in all the gangs that it may counts as a whole allowance
    refused: set[GangId] = field(default_factory=set)
    unreached: set[GangId] = field(default_factory=set)  # by any of these passes
    expires: float = math.inf  # when one of those refusals could end
    lost_a_retry: bool = False  # in any of these passes
    is_complete: bool = False  # all have been reached, and need not be again while nothing changes


@dataclass(slots=True)
class _Account:
    """One tenant in one pass."""

    skips: set[GangId]
    gangs_left: int
    prechecks_left: int
    times: int  # the usual allowance
    is_outdated: bool  # the cluster has changed since some of the `skips` were refused
    retries_left: int  # of those, how many may still be let in
    spent: float = 0
    spent_on_prechecks: float = 0
    has_progressed: bool = False
    has_only_free_room: bool = True  # none of its gangs has been refused, or has evicted
    lost_a_retry: bool = False  # a gang that it had refused was due another turn, and got none
    is_withheld: bool = False
    parked: list[EquivalenceClass] = field(default_factory=list)
    refused: set[GangId] = field(default_factory=set)
    unreached: set[GangId] = field(default_factory=set)

    @property
    def is_full(self) -> bool:
        return self.gangs_left <= 0 or self.prechecks_left <= 0


class PassBudget:
    """What a live scheduler keeps from pass to pass. The `meter` is read to tell what has been spent, as a clock is."""

    def __init__(self, meter: Callable[[], float], allowance: Allowance | None = None) -> None:
        self.meter, self.allowance = meter, allowance or Allowance()
        self.spent_on: dict[GangId, float] = {}  # in the last pass
        self.spent_by_namespace: dict[str, float] = {}  # likewise, with their prechecks
        self.unreached = Counter[str]()  # the gangs of each namespace that the last pass did not reach
        self.resumed: dict[Tenant, _Resumed] = {}
        # While the cluster stays at this version, some tenants have several times the allowance.
        self.version: Hashable = None
        self.times: dict[Tenant, int] = {}
        self.tried: set[GangId] = set()  # the waiting gangs that have had a turn at some time

    def timer(self, allowed: float) -> Callable[[], bool]:
        """A function that tells whether so much has been spent from now."""
        until = self.meter() + allowed
        return lambda: self.meter() > until


class MeteredLimit(PassLimit):
    """One pass under a budget."""

    def __init__(self, budget: PassBudget, classes: EquivalenceClasses, version: Hashable, now: float) -> None:
        """`version` differs from the last pass's if anything in the cluster has changed."""
        super().__init__(Skipped())
        self._version, self._now = version, now
        if version != budget.version:
            budget.version, budget.times = version, {}
        for tenant, each in list(budget.resumed.items()):
            if each.is_complete and (each.version != version or each.expires <= now):
                del budget.resumed[tenant]
        self.budget, self._allowance, self._classes = budget, budget.allowance, classes
        self._accounts: dict[Tenant, _Account] = {}
        self._most_retries = min(
            math.ceil(budget.allowance.gangs * _PART_FOR_RETRIES),
            math.ceil(budget.allowance.retries / max(len(budget.resumed), 1)),
        )
        self._left_for_free_room = budget.allowance.in_all  # once the pass is long
        self._not_let_in: set[GangId] = set()
        self._not_let_reserve: set[GangId] = set()
        self._began = self._last_reading = budget.meter()
        budget.spent_on = defaultdict(float)

    def choose(self, classes: Iterable[EquivalenceClass], is_parked: IsParked) -> Chosen:
        chosen, by_tenant = Chosen([], []), dict[Tenant, list[EquivalenceClass]]()
        for each in classes:
            if not each.key.request.own and each.key.is_schedulable and each.key.request.missing.total:
                by_tenant.setdefault(Tenant(each.key.request.queue, each.key.namespace), []).append(each)
            # The precheck of the others costs nothing, and nominees and running members need a state even with no turn.
            elif not is_parked(each):
                chosen.admitted.extend(each.gangs.values())
        for tenant, theirs in by_tenant.items():
            self._choose_in_order(self._account(tenant), theirs, is_parked, chosen)
        self._last_reading = self.budget.meter()
        return chosen

    def may_search(self, gang: Gang) -> bool:
        account = self._account_of(gang)
        if gang.id in self._most_turns or not self._has_time_for(gang, account):
            self._most_turns[gang.id] = self._turns[gang.id]
            if gang.id in account.refused:
                account.lost_a_retry = True
            elif gang.id not in account.skips:
                account.unreached.add(gang.id)
            return False
        self._turns[gang.id] += 1
        self.budget.tried.add(gang.id)
        return True

    def may_reserve(self, gang: Gang) -> bool:
        # A gang whose search has spent the budget must still reserve, or smaller ones would take its room for ever.
        account = self._account_of(gang)
        account.has_only_free_room = False
        if gang.id not in account.refused and self._is_spent(account):
            self._not_let_reserve.add(gang.id)
        return gang.id not in self._not_let_reserve

    def note_outcome(self, gang: Gang, is_refused: bool, has_placed: bool, has_evicted: bool) -> None:
        account = self._account_of(gang)
        account.has_only_free_room &= not (is_refused or has_evicted)
        account.has_progressed |= (is_refused or has_placed) and gang.id not in account.skips
        if is_refused:
            account.refused.add(gang.id)
        elif has_placed:
            account.refused.discard(gang.id)

    def end_turn(self, gang: Gang) -> None:
        before, self._last_reading = self._last_reading, self.budget.meter()
        account = self._account_of(gang)
        account.spent += self._last_reading - before
        if account.has_only_free_room and self._is_long:
            self._left_for_free_room -= self._last_reading - before
        self.budget.spent_on[gang.id] += self._last_reading - before

    def skipped(self) -> Skipped:
        turns = tuple(sorted(self._most_turns.items()))
        return Skipped(frozenset(self._not_let_in), turns, frozenset(self._not_let_reserve))

    def never_tried(self) -> Iterator[Unreached]:
        """For each tenant, the gangs that this pass has not reached, and that have never had a turn."""
        for tenant, account in self._accounts.items():
            if gangs := account.unreached - self.budget.tried:
                resumed, holds = self.budget.resumed.get(tenant), Holds.ALL
                if resumed and self._now >= resumed.since + _HOLDS_OTHERS_FOR:
                    holds = Holds.NONE if resumed.spent >= self._allowance.for_a_tenant else Holds.WITH_GPUS
                yield Unreached(tenant, set(map(self._classes.of.__getitem__, gangs)), holds)

    def tried_before(self) -> Iterator[Gang]:
        """The gangs that have had a turn at some time, and that this pass has denied one."""
        for gang in (self._not_let_in | self._most_turns.keys()) & self.budget.tried:
            yield self._classes.of[gang].gangs[gang]

    def note_refused(self, gang: Gang) -> None:
        """Takes note that what was planned for a gang is withdrawn, and would be again while nothing changes."""
        self._account_of(gang).refused.add(gang.id)

    def end(self, withheld: Iterable[Gang], is_parked: IsParked, expires: float) -> float:
        """Notes where the next pass goes on.

        Returns when that is due, given when this pass's own refusals could end.
        """
        budget, due = self.budget, expires
        for gang in withheld:
            account = self._account_of(gang)
            account.refused.add(gang.id)
            account.is_withheld = True
        before, budget.resumed = budget.resumed, {}
        for tenant, account in self._accounts.items():
            if account.unreached or account.lost_a_retry or account.is_withheld or tenant in before:
                due = min(
                    due,
                    self._resume(tenant, before.get(tenant) or _Resumed(self._version, self._now), is_parked, expires),
                )
        budget.unreached, budget.spent_by_namespace = Counter(), defaultdict(float)
        for tenant, account in self._accounts.items():
            budget.unreached.update({tenant.namespace: len(account.unreached)} if account.unreached else {})
            budget.spent_by_namespace[tenant.namespace] += account.spent + account.spent_on_prechecks
        if len(budget.tried) > 2 * len(self._classes.of):
            budget.tried &= self._classes.of.keys()
        return max(due, self._now)

    def _resume(self, tenant: Tenant, resumed: _Resumed, is_parked: IsParked, expires: float) -> float:
        """Adds this pass's refusals to the tenant's. Returns when it needs the next."""
        budget, account, before = self.budget, self._accounts[tenant], len(resumed.refused)
        if was_cut := bool(account.unreached):
            self._leave_to_the_precheck(account, is_parked)
        parked = [gang for each in account.parked for gang in each.gangs] if account.prechecks_left <= 0 else []
        budget.tried.update(parked)
        resumed.refused.update(account.refused, parked)
        resumed.spent += max(account.spent + account.spent_on_prechecks, self._allowance.for_a_tenant * account.is_full)
        resumed.lost_a_retry |= account.lost_a_retry
        resumed.is_complete, budget.resumed[tenant] = not account.unreached, resumed
        resumed.unreached |= account.unreached
        if resumed.is_complete:  # some were parked and had no turn, and room must not be withheld for those for ever
            budget.tried |= resumed.unreached
        begins_again = resumed.is_complete and resumed.lost_a_retry and account.times < _MOST_TIMES
        resumed.expires = min(resumed.expires, self._now if begins_again or account.is_withheld else expires)
        if begins_again or (was_cut and len(resumed.refused) == before):
            budget.times[tenant] = 2 * account.times  # unless something changes, the next pass would stop here too
        return self._now if was_cut or resumed.version != self._version else resumed.expires

    def _choose_in_order(
        self, account: _Account, classes: list[EquivalenceClass], is_parked: IsParked, chosen: Chosen
    ) -> None:
        if (
            not account.skips
            and len(classes) <= account.prechecks_left
            and sum([len(each.gangs) for each in classes]) <= account.gangs_left
        ):
            before = account.prechecks_left, account.spent_on_prechecks, account.parked.copy()
            passing = [each for each in classes if account.prechecks_left and self._passes(account, each, is_parked)]
            if not self._has_no_time_to_check(account):
                chosen.admitted.extend(gang for each in passing for gang in each.gangs.values())
                account.gangs_left -= sum([len(each.gangs) for each in passing])
                return
            account.prechecks_left, account.spent_on_prechecks, account.parked = before  # and it begins again, in order
        checked, parked, admitted = set[EquivalenceClass](), set[EquivalenceClass](), set[GangId]()
        skips = account.skips - _take_retries(account, classes)

        def let_in(gang: Gang, each: EquivalenceClass) -> bool:
            """Tells whether it is new to the pass. A class's first comes too: it is the one to reserve."""
            if each not in checked:
                checked.add(each)
                if not self._passes(account, each, is_parked):
                    parked.add(each)
                    admitted.update(each.gangs)
            is_new = gang.id not in admitted
            chosen.admitted.extend({x.id: x for x in (each.in_order[0], gang) if x.id not in admitted}.values())
            admitted.update((each.in_order[0].id, gang.id))
            return is_new

        for gang, each in _first_of_each_user(classes, min(account.gangs_left, account.prechecks_left // 2)):
            if not self._has_no_time_to_check(account, _PART_OUT_OF_ORDER):
                let_in(gang, each)
        heap = [
            (order_of(each.in_order[at]), at, each) for each in classes if (at := _next(each, 0, skips)) is not None
        ]
        heapq.heapify(heap)
        while heap and account.gangs_left > 0 and (heap[0][2] in checked or account.prechecks_left > 0):
            _, at, each = heapq.heappop(heap)
            is_a_retry = each not in checked and each.in_order[at].id in account.skips
            if not (is_a_retry and self._has_no_time_to_check(account, _PART_OUT_OF_ORDER)):
                account.gangs_left -= let_in(each.in_order[at], each)
            if each not in parked and (following := _next(each, at + 1, skips)) is not None:
                heapq.heappush(heap, (order_of(each.in_order[following]), following, each))
        chosen.unchecked.extend(each for each in classes if each not in checked)
        left_out = {gang for each in classes for gang in each.gangs} - admitted
        self._not_let_in |= left_out
        account.unreached |= left_out - account.skips

    def _passes(self, account: _Account, each: EquivalenceClass, is_parked: IsParked) -> bool:
        began = self.budget.meter()
        if parked := is_parked(each):
            account.parked.append(each)
        account.spent_on_prechecks += self.budget.meter() - began
        account.prechecks_left = 0 if self._has_no_time_to_check(account) else account.prechecks_left - 1
        return not parked

    def _has_no_time_to_check(self, account: _Account, part: float = 1) -> bool:
        return account.spent_on_prechecks >= part * account.times * self._allowance.for_prechecks

    def _leave_to_the_precheck(self, account: _Account, is_parked: IsParked) -> None:
        """Forgets the gangs that the next pass will park.

        They then keep their place in line for any room that frees.
        """
        for each in {self._classes.of[gang] for gang in account.refused}:
            if is_parked(each):
                account.refused.difference_update(each.gangs)
                account.unreached.difference_update(each.gangs)

    def _has_time_for(self, gang: Gang, account: _Account) -> bool:
        if gang.goes_first and gang.id in account.refused:  # only one that has had all its turns is given up on
            return True
        if gang.id in account.skips:
            return account.is_outdated and not self._is_spent(account, _PART_FOR_RETRIES)
        return not (account.has_progressed and self._is_spent(account))

    @property
    def _is_long(self) -> bool:
        return self._last_reading - self._began >= self._allowance.in_all

    def _is_spent(self, account: _Account, part: float = 1) -> bool:
        # Among hundreds of tenants an even part is one turn, too little for one whose pods keep coming and all fit.
        is_exempt = account.has_only_free_room and self._left_for_free_room > 0
        even_part = self._allowance.in_all / len(self._accounts) if self._is_long and not is_exempt else math.inf
        return account.spent >= part * account.times * min(self._allowance.for_a_tenant, even_part)

    def _account_of(self, gang: Gang) -> _Account:
        return self._account(Tenant.of(gang))

    def _account(self, tenant: Tenant) -> _Account:
        if tenant not in self._accounts:
            resumed, allowance, times = (
                self.budget.resumed.get(tenant),
                self._allowance,
                self.budget.times.get(tenant, 1),
            )
            is_outdated = resumed is not None and resumed.version != self._version
            self._accounts[tenant] = _Account(
                resumed.refused if resumed else set(),
                allowance.gangs * times,
                allowance.prechecks * times,
                times,
                is_outdated,
                retries_left=self._most_retries if is_outdated else 0,
            )
        return self._accounts[tenant]


def _take_retries(account: _Account, classes: list[EquivalenceClass]) -> set[GangId]:
    """The first skipped gangs in line. They come on top of the allowance, so that the pass still gets further."""
    most = account.retries_left
    skipped = (gang for each in classes for gang in each.in_order[:most] if gang.id in account.skips)
    first = {gang.id for gang in heapq.nsmallest(most, skipped, key=order_of)}
    account.retries_left -= len(first)
    account.gangs_left += len(first)
    account.prechecks_left += len(first)
    return first


def _first_of_each_user(classes: list[EquivalenceClass], most: int) -> list[tuple[Gang, EquivalenceClass]]:
    """If there are several users. They come on top of the allowance, so that one's flood hides no other's gang."""
    first: dict[str, tuple[Gang, EquivalenceClass]] = {}
    for each in classes:
        for user, gangs in each.by_user.items():
            if user not in first or order_of(gangs[0]) < order_of(first[user][0]):
                first[user] = gangs[0], each
    return heapq.nsmallest(most, first.values(), key=lambda each: order_of(each[0])) if len(first) > 1 else []


def _next(alike: EquivalenceClass, start: int, skips: Container[GangId]) -> int | None:
    """The position of a class's next gang that is not skipped."""
    gangs = alike.in_order
    return next((at for at in range(start, len(gangs)) if gangs[at].id not in skips), None)
