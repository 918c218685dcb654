"""The law: how much a gang may take, and from whom. docs/queues.md states it for users.

Most clauses close a loop in which queues evict each other for ever. Loosen none without the hunt for loops in
tests/properties. Everything is judged on a whole set of victims, against books that do not include it yet.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from gangline.engine.quota.freed import FreedUsage, Rank
from gangline.engine.quota.tree import QuotaNode
from gangline.engine.quota.usage import QuotaTree
from gangline.model.gangs import Gang
from gangline.model.pods import Protection
from gangline.model.queues import Amounts
from gangline.model.reasons import CapKind, Denial, DenialKind, OverLimit
from gangline.model.resources import PODS, Requests, add_to

NO_LOSSES = FreedUsage()


class Ground(Enum):
    QUOTA = auto()  # the taker's side ends within its quota
    SHARE = auto()  # it ends within its fair share, and the giver's at or above its own


class Sides(NamedTuple):
    """Where two leaves' paths in the tree part."""

    preemptor: QuotaNode
    giver: QuotaNode
    compared: tuple[str, ...]  # the governed resources that the gang asks for


class Claim:
    """One gang's wish to be charged `ask`."""

    def __init__(self, books: QuotaTree, gang: Gang, ask: Amounts, is_spare: bool = False) -> None:
        self.books, self.gang, self.ask, self.is_spare = books, gang, ask, is_spare
        self.leaf = books.leaf_of(gang.queue)
        self._sides: dict[QuotaNode, Sides] = {}
        self._lower: dict[Rank, dict[str, int]] = {}

    def excesses(self, losses: FreedUsage = NO_LOSSES) -> Iterator[OverLimit]:
        """The caps that it would break."""
        is_protected = self.gang.policy.protection is Protection.NOT_PREEMPTIBLE
        if not (is_protected or self.books.has_caps):
            return
        for account in self.leaf.path:
            for resource in account.governed if is_protected and account.has_quotas else ():
                quota, asked = account.quota.get(resource, 0), self._newly_protected.get(resource, 0)
                if asked > (left := quota - account.protected_use.get(resource, 0)) and asked:
                    yield OverLimit(CapKind.PROTECTED_QUOTA, account.name, resource, asked, left, quota)
        for account in self.leaf.path:
            for resource, limit in account.queue.limit.items():
                asked = self.ask.get(resource, 0)
                if asked and (over := self.ends_at(account, resource, losses) - limit) > 0:
                    yield OverLimit(CapKind.LIMIT, account.name, resource, asked, asked - over, limit)
        for resource, total in sorted(self.books.reservable.items()):
            if asked := self.ask.get(resource, 0):
                change = {leaf: -losses.of(leaf, resource) for leaf in losses.leaves()}
                without = self.books.spoken_for(resource, change)
                change[self.leaf] = change.get(self.leaf, 0) + asked
                # A gang that its own reserve covers takes nothing from others, however much is spoken for.
                if (after := self.books.spoken_for(resource, change)) > max(total, without):
                    idle = self.books.spoken_for(resource, {}) - self.books.use.get(resource, 0)
                    yield OverLimit(
                        CapKind.RESERVE, self.books.reservers(resource), resource, asked, asked - after + total, idle
                    )

    @cached_property
    def _newly_protected(self) -> Amounts:
        """Once a protected member is bound, it protects those that run already."""
        total = dict(self.ask)
        for pod in self.gang.running if self.gang.protection is not Protection.NOT_PREEMPTIBLE else ():
            add_to(total, pod.spec.requests)
        return total

    @cached_property
    def is_within_quota(self) -> bool:
        """With the gang, and without any victim."""
        return self.leaf.has_quotas and all(
            self.ends_at(account, r, NO_LOSSES) <= account.quota.get(r, 0)
            for account in self.leaf.path
            for r in account.governed
            if self.ask.get(r)
        )

    def ends_at(self, account: QuotaNode, resource: str, losses: FreedUsage) -> int:
        """The use of one of the gang's own accounts, with the gang and without the victims."""
        return account.use.get(resource, 0) + self.ask.get(resource, 0) - losses.of(account, resource)

    def objection_to(self, losses: FreedUsage, hopeful: bool = False, is_final: bool = True) -> Denial | None:
        """Why these victims may not go together.

        A set that is not final can be judged `hopeful`ly, which grants the taker whatever further victims
        on its own side could earn it. An objection to that holds for every larger set too.
        """
        by_giver: dict[QuotaNode, list[Rank]] = {}
        for leaf, priority in losses.sizes:
            if leaf is not self.leaf:
                by_giver.setdefault(self.sides(leaf).giver, []).append((leaf, priority))
            elif objection := self.objection_to_preempting(priority):
                return objection
        if any(leaf is self.leaf for leaf, _ in losses.sizes) and (objection := self._raise(losses, is_final)):
            return objection
        return next(filter(None, (self._reclaim(ranks, losses, hopeful) for ranks in by_giver.values())), None)

    def objection_to_preempting(self, priority: int) -> Denial | None:
        """By the priorities alone."""
        if self.is_spare or priority >= self.gang.priority:
            return Denial(DenialKind.SPARE if self.is_spare else DenialKind.PRIORITY, self.leaf.name)
        return None

    def givers(self) -> Iterator[QuotaNode]:
        """The leaves that the law could let it take something from, by the books alone."""
        if self.may_take_from(self.leaf):
            yield self.leaf
        for sides in self.levels:
            # Its ground is the same against all on this level, so having none spares the look at each.
            ground = self.ground(sides, NO_LOSSES, hopeful=True)
            if ground is Ground.QUOTA:  # then any work may go that uses nothing governed
                others = (
                    other for other in self.books.tree.siblings_of(sides.preemptor) if other is not sides.preemptor
                )
                yield from _with_reclaimable_work(others)
            elif ground:
                borrowers = (leaf for leaf in self.books.borrowers if leaf is not self.leaf)
                yield from (
                    x for x in list(borrowers) if self.sides(x).preemptor is sides.preemptor and self.may_take_from(x)
                )

    @cached_property
    def lenders(self) -> frozenset[QuotaNode]:
        """Of those, the ones that it could take something governed from, as the books were when first asked."""
        return frozenset(filter(self.may_take_from, {self.leaf, *self.books.borrowers}))

    def may_take_from(self, leaf: QuotaNode) -> bool:
        """Whether its smallest conceivable victim could go."""
        ranks = ((priority, use) for priority, use in leaf.use_by_priority.items() if use.get(PODS))
        if leaf is self.leaf:
            ranks = (rank for rank in ranks if rank[0] < self.gang.priority)
        return not all(self.objection_to(FreedUsage.of_one(leaf, p, _least(use)), True, False) for p, use in ranks)

    @cached_property
    def can_earn(self) -> bool:
        """Whether further victims on its own side could make any difference, and so hope."""
        return len(self.leaf.path) > 1 or any(priority < self.gang.priority for priority in self.leaf.use_by_priority)

    @cached_property
    def levels(self) -> list[Sides]:
        """Wherever its path has a sibling with which it could be compared. The giver is any one of those."""
        siblings = ((side, self.books.tree.siblings_of(side)) for side in self.leaf.path)
        levels = (self._sides_at(side, all_[all_[0] is side]) for side, all_ in siblings if len(all_) > 1)
        return [sides for sides in levels if sides.compared]

    @property
    def only_from_borrowers(self) -> list[str]:
        """Of the resources that it asks for, those that it can reclaim from no queue within its quota."""
        return [r for r in self.ask if all(r in sides.compared for sides in self.levels)]

    @property
    def is_above_its_due(self) -> bool:
        """Then its own leaf's figures show that it can reclaim nothing."""
        leaf = self.leaf
        return not any(
            self._within(leaf, due, s, NO_LOSSES, True) for s in self.levels for due in (leaf.quota, leaf.share)
        )

    def _sides_at(self, ours: QuotaNode, theirs: QuotaNode) -> Sides:
        return Sides(ours, theirs, tuple(r for r in ours.governed if self.ask.get(r)))

    def sides(self, giver: QuotaNode) -> Sides:
        if giver not in self._sides:
            pairs = zip(reversed(self.leaf.path), reversed(giver.path), strict=False)
            self._sides[giver] = self._sides_at(*next(pair for pair in pairs if pair[0] is not pair[1]))
        return self._sides[giver]

    def ground(self, sides: Sides, losses: FreedUsage, hopeful: bool) -> Ground | None:
        def within(account: QuotaNode, bounds: Amounts) -> bool:
            return self._within(account, bounds, sides, losses, hopeful)

        side, leaf = sides.preemptor, self.leaf
        if within(side, side.quota) and (within(leaf, leaf.quota) or within(leaf, leaf.share)):
            return Ground.QUOTA
        return Ground.SHARE if within(side, side.share) and within(leaf, leaf.share) else None

    def _within(self, account: QuotaNode, bounds: Amounts, sides: Sides, losses: FreedUsage, hopeful: bool) -> bool:
        for r in sides.compared:
            credit = self._most_credit(account, r, losses) if hopeful else 0
            if self.ends_at(account, r, losses) - credit > bounds.get(r, 0):
                return False
        return True

    def _most_credit(self, account: QuotaNode, resource: str, losses: FreedUsage) -> int:
        """An upper bound on what further victims could take off one of the gang's own accounts."""
        own = 0 if self.is_spare else self._below((self.leaf, self.gang.priority)).get(resource, 0)
        return own + account.use.get(resource, 0) - self.leaf.use.get(resource, 0) - losses.of(account, resource)

    def _raise(self, losses: FreedUsage, is_final: bool) -> Denial | None:
        """Preempting may raise the use of a queue only up to its quota or fair share."""
        for account in self.leaf.path if self.books.is_shared else ():
            for r in account.governed:
                most = max(account.use.get(r, 0), account.quota.get(r, 0), account.share.get(r, 0))
                if self.ends_at(account, r, losses) - (0 if is_final else self._most_credit(account, r, losses)) > most:
                    return _figures(DenialKind.PREEMPTOR_ABOVE_SHARE, account, r, self.ends_at(account, r, losses))
        return None

    def _reclaim(self, ranks: list[Rank], losses: FreedUsage, hopeful: bool) -> Denial | None:
        """For the victims on one giver's side."""
        sides = self.sides(ranks[0][0])
        for leaf, _ in ranks:
            for account in leaf.path[: leaf.path.index(sides.giver) + 1]:
                if not account.queue.reclaimable:
                    return Denial(DenialKind.NOT_RECLAIMABLE, account.name)
        if not sides.compared:
            return Denial(DenialKind.NOTHING_GOVERNED, sides.preemptor.name, ", ".join(sides.preemptor.governed))
        ground = self.ground(sides, losses, hopeful)
        if ground is None:
            over = [(a, r) for a in (sides.preemptor, self.leaf) for r in sides.compared]
            account, r = max(
                over, key=lambda pair: self.ends_at(pair[0], pair[1], losses) > pair[0].share.get(pair[1], 0)
            )
            return _figures(DenialKind.PREEMPTOR_ABOVE_SHARE, account, r, self.ends_at(account, r, losses))
        objection = self._above_quota_before_each(sides, ranks, losses, ground)
        return objection or (self._ends_at_share(sides, ranks, losses) if ground is Ground.SHARE else None)

    def _above_quota_before_each(
        self, sides: Sides, ranks: list[Rank], losses: FreedUsage, ground: Ground
    ) -> Denial | None:
        """Seeks an order from the end: whoever can go last does no harm to the others' chances by doing so."""
        gone = {rank: dict(losses.by_rank[rank]) for rank in ranks}
        governed = sides.giver.governed
        pending = [
            (rank, size)
            for rank in ranks
            for size in losses.sizes[rank]
            # Work that uses nothing governed must not strand what is.
            if ground is Ground.SHARE or any(resource in governed for resource, _ in size)
        ]
        # A victim that uses other resources than the gang's could come back with as good a right to those, and the
        # two would trade a pod slot or an anti-affinity for ever.
        if any(not any(resource in sides.compared for resource, _ in size) for _, size in pending):
            return Denial(DenialKind.USES_NOTHING_COMPARED, sides.giver.name, ", ".join(sides.compared))
        while pending:
            stuck = []
            for rank, size in pending:
                if self._within_quota(sides, rank, dict(size), gone):
                    stuck.append((rank, size))
                else:
                    add_to(gone[rank], size, -losses.sizes[rank][size])
            if len(stuck) == len(pending):
                return self._within_quota(sides, stuck[0][0], dict(stuck[0][1]), gone)
            pending = stuck
        return None

    def _within_quota(self, sides: Sides, rank: Rank, victim: Amounts, gone: Mapping[Rank, Amounts]) -> Denial | None:
        for account in (rank[0], sides.giver):
            before = {r: self._judged(account, rank, r, gone) + victim.get(r, 0) for r in sides.compared}
            if all(use <= account.quota.get(r, 0) for r, use in before.items()):
                r = max(before, key=lambda resource: bool(victim.get(resource)))
                return _figures(DenialKind.WITHIN_QUOTA, account, r, before[r])
        return None

    def _ends_at_share(self, sides: Sides, ranks: list[Rank], losses: FreedUsage) -> Denial | None:
        for rank, size in [(each, size) for each in ranks for size in losses.sizes[each]]:
            used = [resource for resource, _ in size if resource in sides.compared]  # on others it loses nothing
            for account in (rank[0], sides.giver):
                if all(self._judged(account, rank, r, losses.by_rank) < account.share.get(r, 0) for r in used):
                    return _figures(
                        DenialKind.AT_FAIR_SHARE, account, used[0], self._judged(account, rank, used[0], {})
                    )
        return None

    def _judged(self, account: QuotaNode, rank: Rank, resource: str, gone: Mapping[Rank, Amounts]) -> int:
        """The giver's use as it counts against a victim: without its leaf's less important work."""
        use = account.use.get(resource, 0) - self._below(rank).get(resource, 0)
        for (leaf, priority), amounts in gone.items():
            if account in leaf.path and not (leaf is rank[0] and priority < rank[1]):
                use -= amounts.get(resource, 0)
        return use

    def _below(self, rank: Rank) -> dict[str, int]:
        if rank not in self._lower:
            total = self._lower[rank] = {}
            for priority, use in rank[0].use_by_priority.items():
                if priority < rank[1]:
                    add_to(total, use.items())
        return self._lower[rank]


def most_within_caps(books: QuotaTree, gang: Gang, each: Amounts, count: int) -> int:
    """How many of so many like members could be charged."""

    def is_too_many(members: int) -> bool:
        return any(Claim(books, gang, {resource: amount * members for resource, amount in each.items()}).excesses())

    return bisect_left(range(1, count + 1), True, key=is_too_many) if books.is_shared else count


def is_beyond_help(excess: OverLimit) -> bool:
    """Whether it stands whoever is evicted."""
    return excess.kind is CapKind.PROTECTED_QUOTA or (excess.kind is CapKind.LIMIT and excess.asked > excess.cap)


def _with_reclaimable_work(accounts: Iterable[QuotaNode]) -> Iterator[QuotaNode]:
    for account in accounts:
        if account.queue.reclaimable and account.use.get(PODS):
            yield from _with_reclaimable_work(account.children) if account.children else [account]


def _least(use: Amounts) -> Requests:
    """Smaller than any victim that uses the same resources, and so at least as lawful."""
    return tuple(sorted((resource, 1) for resource, amount in use.items() if amount))


def _figures(kind: DenialKind, account: QuotaNode, resource: str, use: int) -> Denial:
    return Denial(kind, account.name, resource, use, account.quota.get(resource, 0), account.share.get(resource, 0))
