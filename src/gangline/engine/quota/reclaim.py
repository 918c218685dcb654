"""The rules for preempting within a queue and reclaiming across queues. The manual states them for users.

Most clauses close a loop in which queues evict each other for ever. Loosen none without the hunt for loops in
tests/properties. Everything is judged on a whole set of victims, against use that still includes them.
"""

from collections.abc import Mapping
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from gangline.engine.quota.freed import FreedUsage, QueuePriority, VictimCharge
from gangline.engine.quota.limits import QuotaRequest
from gangline.engine.quota.tree import QuotaNode
from gangline.model.gpus import AT, without_model
from gangline.model.queues import Amounts
from gangline.model.reasons import Denial, DenialKind
from gangline.model.resources import add_to


class ReclaimStrategy(Enum):
    """The clause under which a gang may reclaim."""

    WITHIN_QUOTA = auto()  # the preemptor's branch ends within its quota
    WITHIN_SHARE = auto()  # it ends within its fair share, and the victim's branch at or above its own


class Branches(NamedTuple):
    """The two sibling queues at which the paths to a preemptor's leaf and a victim's leaf part."""

    preemptor: QuotaNode
    victim: QuotaNode
    compared: tuple[str, ...]  # the resources that govern these siblings and that the gang asks for


class ReclaimRules:
    """Judges sets of victims for one preemptor. It is good while no queue's use changes."""

    def __init__(self, request: QuotaRequest) -> None:
        self.request, self.leaf = request, request.leaf
        self._priority = request.gang.priority
        self._branches: dict[QuotaNode, Branches] = {}
        self._lower: dict[QueuePriority, dict[str, int]] = {}

    def denies(self, freed: FreedUsage, optimistic: bool = False, final: bool = True) -> Denial | None:
        """Why these victims may not go together. None if they may.

        A set that is not final can be judged optimistically, which grants the preemptor whatever further victims
        in its own branch could earn it. What is denied even then is denied for every larger set too.
        """
        by_branch: dict[QuotaNode, list[QueuePriority]] = {}
        preempts = False
        for leaf, priority in freed.charges:
            if leaf is not self.leaf:
                by_branch.setdefault(self.branches(leaf).victim, []).append((leaf, priority))
            elif denial := self.denies_preempting(priority):
                return denial
            else:
                preempts = True
        if preempts and (denial := self.denies_growing(freed, final)):
            return denial
        return next(
            filter(None, (self._denies_reclaiming(keys, freed, optimistic) for keys in by_branch.values())), None
        )

    def denies_preempting(self, priority: int) -> Denial | None:
        """Why a victim of this priority in the gang's own queue may not go, by the priorities alone."""
        return Denial(DenialKind.PRIORITY, self.leaf.name) if priority >= self._priority else None

    @cached_property
    def optimism_matters(self) -> bool:
        """Whether there could be further victims in the gang's own branch."""
        return len(self.leaf.path) > 1 or any(priority < self._priority for priority in self.leaf.use_by_priority)

    def branches(self, victim_leaf: QuotaNode) -> Branches:
        if victim_leaf not in self._branches:
            pairs = zip(reversed(self.leaf.path), reversed(victim_leaf.path), strict=False)
            self._branches[victim_leaf] = self.between(
                *next((ours, theirs) for ours, theirs in pairs if ours is not theirs)
            )
        return self._branches[victim_leaf]

    def between(self, ours: QuotaNode, sibling: QuotaNode) -> Branches:
        return Branches(ours, sibling, tuple(r for r in ours.governed if self.request.charge.get(r)))

    def strategy(self, branches: Branches, freed: FreedUsage, optimistic: bool) -> ReclaimStrategy | None:
        """The clause that the gang can invoke at this level of the tree, if any."""

        def within(queue: QuotaNode, bounds: Amounts) -> bool:
            return self.stays_within(queue, bounds, branches.compared, freed, optimistic)

        branch, leaf = branches.preemptor, self.leaf
        if within(branch, branch.quota) and (within(leaf, leaf.quota) or within(leaf, leaf.share)):
            return ReclaimStrategy.WITHIN_QUOTA
        return ReclaimStrategy.WITHIN_SHARE if within(branch, branch.share) and within(leaf, leaf.share) else None

    def stays_within(
        self, queue: QuotaNode, bounds: Amounts, resources: tuple[str, ...], freed: FreedUsage, optimistic: bool
    ) -> bool:
        """Whether the gang's queue, or one above it, ends within these bounds."""
        for resource in resources:
            excess = self.excess(queue, bounds, resource, freed)
            if excess > 0 and (not optimistic or excess > self._most_credit(queue, resource, freed)):
                return False
        return True

    def excess(self, queue: QuotaNode, bounds: Amounts, resource: str, freed: FreedUsage) -> int:
        """How far the gang's queue, or one above it, ends above one bound. It is 0 for a resource that is waived.

        Among siblings that are compared on the total alone, it is enough to be within that or within the model.
        """
        request = self.request
        excess = request.ends_at(queue, resource, freed) - bounds.get(resource, 0)
        if AT in resource and resource not in queue.governed and (total := without_model(resource)) in queue.governed:
            return min(excess, self.excess(queue, bounds, total, freed))
        if not queue.left_out or queue.counts(resource, request.charge):
            return excess
        stand_ins = queue.judged_on((resource,), request.charge)
        return max((request.ends_at(queue, r, freed) - bounds.get(r, 0) for r in stand_ins), default=0)

    def most_by_preempting(self, queue: QuotaNode) -> dict[str, int]:
        """The most that the gang's queue, or one above it, may end with if the gang preempts."""
        return {r: max(queue.use.get(r, 0), queue.quota.get(r, 0), queue.share.get(r, 0)) for r in queue.governed}

    def _most_credit(self, queue: QuotaNode, resource: str, freed: FreedUsage) -> int:
        """An upper bound on what further victims could free in the gang's queue, or in one above it."""
        own = self.use_below((self.leaf, self._priority)).get(resource, 0)
        return own + queue.use.get(resource, 0) - self.leaf.use.get(resource, 0) - freed.of(queue, resource)

    def denies_growing(self, freed: FreedUsage, final: bool) -> Denial | None:
        """Denies preempting that would raise a queue's use above both its quota and its fair share."""
        if not self.request.quota.is_shared:
            return None
        for queue in self.leaf.path:
            most = self.most_by_preempting(queue)
            for r in most:
                if not self.stays_within(queue, most, (r,), freed, optimistic=not final):
                    return _denial(DenialKind.PREEMPTOR_ABOVE_SHARE, queue, r, self.request.ends_at(queue, r, freed))
        return None

    def _denies_reclaiming(self, keys: list[QueuePriority], freed: FreedUsage, optimistic: bool) -> Denial | None:
        """Judges the victims that are in one branch."""
        branches = self.branches(keys[0][0])
        for leaf, _ in keys:
            for queue in leaf.path[: leaf.path.index(branches.victim) + 1]:
                if not queue.spec.reclaimable:
                    return Denial(DenialKind.NOT_RECLAIMABLE, queue.name)
        if not branches.compared:
            return Denial(DenialKind.NOTHING_GOVERNED, branches.preemptor.name, ", ".join(branches.preemptor.governed))
        if branches.victim.only_by_model and (denial := self._takes_an_ungoverned_model(branches.victim, keys, freed)):
            return denial
        strategy = self.strategy(branches, freed, optimistic)
        if strategy is None:
            ours = (branches.preemptor, self.leaf)
            uses = [(queue, r, self.request.ends_at(queue, r, freed)) for queue in ours for r in branches.compared]
            above = ((queue, r, use) for queue, r, use in uses if self.excess(queue, queue.share, r, freed) > 0)
            return _denial(DenialKind.PREEMPTOR_ABOVE_SHARE, *next(above, uses[0]))
        if denial := self._takes_from_within_quota(branches, keys, freed, strategy):
            return denial
        return self._takes_below_share(branches, keys, freed) if strategy is ReclaimStrategy.WITHIN_SHARE else None

    def _takes_an_ungoverned_model(
        self, branch: QuotaNode, keys: list[QueuePriority], freed: FreedUsage
    ) -> Denial | None:
        """Denies victims whose GPUs are all of models that no quota here names, if the gang asks for GPUs too.

        A quota of cpu, or of another model for one of its members, would otherwise be a right to those.
        """
        for gpu in filter(self.request.charge.get, branch.only_by_model):
            for charge in (charge for key in keys for charge in freed.charges[key]):
                theirs = [resource for resource, _ in charge.total if without_model(resource) == gpu]
                if theirs and not any(resource in branch.governed for resource in theirs):
                    return Denial(DenialKind.MODEL_NOT_GOVERNED, branch.name, gpu)
        return None

    def _takes_from_within_quota(
        self, branches: Branches, keys: list[QueuePriority], freed: FreedUsage, strategy: ReclaimStrategy
    ) -> Denial | None:
        """Denies victims that cannot go in an order in which each one's queue is above its quota just before.

        The order is sought from the end: whoever can go last does no harm to the others' chances by doing so.
        """
        gone = {key: dict(total) for key, total in freed.totals.items() if branches.victim in key[0].path}
        governed = branches.victim.governed
        pending = [
            (key, charge)
            for key in keys
            for charge in freed.charges[key]
            # Work that uses nothing governed must not strand what is.
            if strategy is ReclaimStrategy.WITHIN_SHARE or any(resource in governed for resource, _ in charge.total)
        ]
        # A victim that uses other resources than the gang's could come back with as good a right to those, and the
        # two would trade a pod slot or an anti-affinity for ever.
        if any(not any(resource in branches.compared for resource, _ in charge.total) for _, charge in pending):
            return Denial(DenialKind.USES_NOTHING_COMPARED, branches.victim.name, ", ".join(branches.compared))
        while pending:
            stuck = []
            for key, charge in pending:
                if self._was_within_quota(branches, key, charge, gone):
                    stuck.append((key, charge))
                else:
                    add_to(gone[key], charge.total, -freed.charges[key][charge])
            if len(stuck) == len(pending):
                key, charge = stuck[0]
                return self._was_within_quota(branches, key, charge, gone)
            pending = stuck
        return None

    def _was_within_quota(
        self, branches: Branches, key: QueuePriority, charge: VictimCharge, gone: Mapping[QueuePriority, Amounts]
    ) -> Denial | None:
        """Denies a victim whose leaf or branch would be within its quota, if it were the last of these to go."""
        victim, total = dict(charge.minimum), dict(charge.total)
        for queue in (key[0], branches.victim):
            judged = queue.judged_on(branches.compared, total) if queue.left_out else branches.compared
            before = {r: self._use_against(queue, key, r, gone) + victim.get(r, 0) for r in judged or branches.compared}
            if all(before[r] <= queue.quota.get(r, 0) for r in judged):
                shown = max(before, key=lambda resource: bool(victim.get(resource)))
                return _denial(DenialKind.WITHIN_QUOTA, queue, shown, before[shown])
        return None

    def _takes_below_share(self, branches: Branches, keys: list[QueuePriority], freed: FreedUsage) -> Denial | None:
        """Denies victims whose leaf or branch would end below its fair share."""
        for key in keys:
            for charge in freed.charges[key]:
                total = dict(charge.total)
                used = [resource for resource in total if resource in branches.compared]
                for queue in (key[0], branches.victim):
                    counted = queue.judged_on(used, total) if queue.left_out else used
                    if all(self._use_against(queue, key, r, freed.totals) < queue.share.get(r, 0) for r in counted):
                        shown = (counted or used)[0]
                        return _denial(DenialKind.AT_FAIR_SHARE, queue, shown, self._use_against(queue, key, shown, {}))
        return None

    def _use_against(
        self, queue: QuotaNode, victim: QueuePriority, resource: str, gone: Mapping[QueuePriority, Amounts]
    ) -> int:
        """A queue's use as it counts against a victim: without what has gone, or is less important in the same leaf."""
        victim_leaf, victim_priority = victim
        use = queue.use.get(resource, 0) - self.use_below(victim).get(resource, 0)
        for (leaf, priority), amounts in gone.items():
            if queue in leaf.path and not (leaf is victim_leaf and priority < victim_priority):
                use -= amounts.get(resource, 0)
        return use

    def use_below(self, key: QueuePriority) -> dict[str, int]:
        """A leaf's use at lower priorities than this one."""
        if key not in self._lower:
            (leaf, above), total = key, self._lower.setdefault(key, {})
            for priority, use in leaf.use_by_priority.items():
                if priority < above:
                    add_to(total, use.items())
        return self._lower[key]


def _denial(kind: DenialKind, queue: QuotaNode, resource: str, use: int) -> Denial:
    return Denial(kind, queue.name, resource, use, queue.quota.get(resource, 0), queue.share.get(resource, 0))
