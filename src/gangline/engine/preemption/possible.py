"""Which victims could be in a set that one gang's policy allows, by vector operations.

These are bounds on the rules in `quota/reclaim.py` and `victim_set`, and must never be stricter than those.
"""

import math
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from gangline.engine.preemption.queue_columns import NO_QUEUE
from gangline.engine.preemption.victim_set import VictimSet
from gangline.engine.preemption.victim_table import Entries, VictimTable
from gangline.engine.quota.freed import NOTHING_FREED
from gangline.engine.quota.reclaim import Branches, ReclaimStrategy
from gangline.engine.quota.tree import QuotaNode
from gangline.engine.quota.wait import Wait
from gangline.engine.tables.arrays import Floats, Ints, Mask
from gangline.model.queues import Amounts
from gangline.model.reasons import CapKind, OverLimit


@dataclass(slots=True)
class PossibleVictims:
    """The entries that are not ruled out, and what the policy says of each."""

    entries: Entries
    is_own: Mask  # of the gang's own leaf
    is_reclaimed: Mask  # from another leaf, and not exempt
    by_share: Mask  # reclaimed, and not under the first clause
    loss_is_limited: Mask
    breaks_a_budget: Mask
    branch: Ints
    compared: dict[int, tuple[str, ...]]  # by the depth at which the branches part
    depth: Ints

    def where(self, chosen: Mask) -> "PossibleVictims":
        if chosen.all():
            return self
        masks = self.is_own, self.is_reclaimed, self.by_share, self.loss_is_limited, self.breaks_a_budget
        own, reclaimed, by_share, limited, breaks = (mask[chosen] for mask in masks)
        entries, branch, depth = self.entries.where(chosen), self.branch[chosen], self.depth[chosen]
        return PossibleVictims(entries, own, reclaimed, by_share, limited, breaks, branch, self.compared, depth)

    def counts_toward(self, excess: OverLimit) -> Mask:
        """Whether each entry is in the queue whose limit is exceeded, or below it. For a reserve, any may help."""
        if excess.kind is CapKind.RESERVE:
            return np.ones(len(self.entries), bool)
        table = self.entries.table
        counts: Mask = self.depth >= len(table.candidates.context.quota.hierarchy.nodes[excess.queue].path)
        if excess.user:
            theirs = self.entries.index[counts].tolist()
            counts[counts] = [table.victims[index].charge.user == excess.user for index in theirs]
        return counts

    def most_lost_with(self, resource: str, queues: Ints, on_model: str = "") -> Floats:
        """For each entry, the most of a resource that its leaf or its branch could lose, if it were the last to go.

        If only what is freed `on_model` matters, that is the same resource under another name.
        """
        most, names = np.full(len(self.entries), math.inf), {resource, on_model}
        for compared in {each for each in self.compared.values() if names.issuperset(each)}:
            at_its_depths = [self.depth == depth for depth, theirs in self.compared.items() if theirs == compared]
            if (is_decisive := reduce(np.logical_or, at_its_depths) & self.is_reclaimed).any():
                most = np.where(is_decisive, reduce(np.maximum, [self._most_lost(r, queues) for r in compared]), most)
        return most

    def decides_alone(self, resource: str, on_model: str) -> bool:
        """Whether some level of the tree compares nothing else."""
        return any(map({resource, on_model}.issuperset, self.compared.values()))

    def _most_lost(self, resource: str, queues: Ints) -> Floats:
        use, quota, share, _ = self.entries.table.queues.figures(resource)
        charged = self.entries.charged(resource)
        most = np.maximum(use - quota - 1, 0)[queues] + self.entries.charged(resource, minimum=True)
        most = np.where(self.by_share, np.minimum(most, (use - share)[queues]), most)
        lost: Floats = most * (charged > 0)
        return lost


class Span(NamedTuple):
    """How far apart a gang's members can be."""

    members: int
    domains: Ints | None  # by node, if all must be in one


class VictimSide(NamedTuple):
    """Which entries the two clauses of reclaiming would allow, as far as their own queues go."""

    by_quota: Mask
    by_share: Mask


def possible_victims(
    victims: VictimSet, table: VictimTable, nodes: Mask, span: Span | None, for_reserves: Amounts
) -> PossibleVictims:
    """Those on these nodes. The `span` is given if victims can be in the way only on the members' own nodes.

    So much may go elsewhere `for_reserves`. A larger victim there earns no further right: that is a limit of the
    search, without which a team would lose a whole large job so that a small one of its own could reclaim.
    """
    return _Judge(victims, table, nodes, span, for_reserves).run()


class _Judge:
    """Rules entries out, from the gang's own leaf upwards: what goes lower down may earn it a right higher up."""

    def __init__(
        self, victims: VictimSet, table: VictimTable, nodes: Mask, span: Span | None, for_reserves: Amounts
    ) -> None:
        self._victims, self._table, self._span, self._for_reserves = victims, table, span, for_reserves
        self._policy, self._rules, self._leaf = victims.policy, victims.policy.rules, victims.request.leaf
        sources = self._policy.sources
        self._levels = {len(each.preemptor.path) - 1: each for each in sources.levels}
        self._levels = {d: each for d, each in self._levels.items() if each.preemptor in sources.strategies}
        self._parting = table.queues.parting_from(self._leaf)
        chosen = table.list_on(nodes)
        is_exempt = table.due <= self._policy.exempts_work_due_before
        chosen &= self._in_a_source() | is_exempt
        chosen = victims.narrowed(table, chosen)
        entries = self._entries = Entries(table, np.flatnonzero(chosen), victims.context.now)
        self._depth, self._branch = self._parting.depth[entries.leaf], self._parting.branch[entries.leaf]
        self._is_exempt = is_exempt[entries.index]
        self._possible = np.zeros(len(entries), bool)  # so far
        self._credits: dict[tuple[QuotaNode, str], Floats | float] = {}  # from those

    def run(self) -> PossibleVictims:
        victims, entries, gang, policy = self._victims, self._entries, self._victims.request.gang, self._policy
        columns, is_own = entries.columns, self._depth == len(self._leaf.path)
        may_go = np.ones(len(entries), bool)
        if not gang.may_preempt:
            may_go = columns.is_nominee > 0
        elif victims.evicts_nobody:
            may_go = columns.is_running == 0
        breaks = np.zeros(len(entries), bool)
        if columns.budget.any():
            breaks = columns.disruptions > self._table.disruptions_left()[columns.budget.astype(np.int64)]
        keeps_budgets = ~breaks | victims.may_break_budgets
        is_free = may_go & (self._is_exempt | (entries.leaf == NO_QUEUE))  # of the rules
        preempted = may_go & is_own & (columns.priority < gang.priority)
        self._possible = (is_free | preempted) & keeps_budgets
        could_break, too_dear = (is_free | preempted) & breaks, np.zeros_like(breaks)
        by_share = np.zeros_like(breaks)
        for depth, level in sorted(self._levels.items(), reverse=True):
            self._credits.clear()
            in_share = self._could_end_within(self._leaf, self._leaf.share, level.compared)
            in_quota = self._could_end_within(self._leaf, self._leaf.quota, level.compared) | in_share
            if not np.count_nonzero(in_quota):
                continue
            in_quota = in_quota & self._could_end_within(level.preemptor, level.preemptor.quota, level.compared)
            in_share = in_share & self._could_end_within(level.preemptor, level.preemptor.share, level.compared)
            if not np.count_nonzero(in_quota | in_share):
                continue
            theirs = victim_side(
                entries,
                level,
                self._branch,
                may_go & (self._depth == depth) & self._parting.is_reclaimable[entries.leaf],
            )
            first = theirs.by_quota & in_quota
            second = theirs.by_share & in_share & ~first & ~breaks
            dear = ((first | second) if policy.wait.is_patient else second) & (entries.work_lost > policy.loss_budget)
            self._possible |= (first | second) & ~dear & keeps_budgets
            by_share, too_dear, could_break = by_share | second, too_dear | dear, could_break | (first & breaks)
        self._credits.clear()
        victims.deepest = int(self._depth.max(where=self._possible, initial=victims.deepest))
        if victims.context.quota.is_shared and preempted.any():
            for queue in self._leaf.path:
                may_grow = self._could_end_within(queue, self._rules.most_by_preempting(queue), queue.governed)
                self._possible &= may_grow | is_free | ~preempted
        victims.has_met_a_budget |= bool(could_break.any())
        note_too_dear(entries, too_dear, policy.wait, policy.gpus)
        is_reclaimed = ~is_own & ~is_free
        limited = is_reclaimed & (by_share | policy.wait.is_patient)
        compared = {depth: level.compared for depth, level in self._levels.items()}
        return PossibleVictims(
            entries, is_own, is_reclaimed, by_share & is_reclaimed, limited, breaks, self._branch, compared, self._depth
        ).where(self._possible)

    def _in_a_source(self) -> Mask:
        """The entries that their leaf's sums leave. Most are in leaves that borrow nothing."""
        table, sources, (depths, branches, _) = self._table, self._policy.sources, self._parting
        borrows, is_open = np.zeros(table.queues.size, bool), np.zeros(table.queues.size, bool)
        for depth, level in self._levels.items():
            figures = [table.queues.figures(resource) for resource in level.compared]
            above = np.any([each.use > each.quota for each in figures], axis=0)
            borrows |= (depths == depth) & above & above[branches]
            if sources.strategies[level.preemptor] is ReclaimStrategy.WITHIN_QUOTA:
                is_open |= depths == depth
        borrows[NO_QUEUE], borrows[table.queues.number[self._leaf]] = True, sources.outranks_any
        if not is_open.any():
            return borrows[table.leaf]
        uses_nothing_governed = is_open[table.leaf]
        for resource in sources.governed:
            uses_nothing_governed &= table.charged(resource) == 0
        return borrows[table.leaf] | uses_nothing_governed

    def _could_end_within(self, queue: QuotaNode, bounds: Amounts, resources: tuple[str, ...]) -> Mask | bool:
        """For each entry, whether victims in the gang's own branch could bring a queue within bounds beside it."""
        within: Mask | bool = True
        for resource in resources:
            excess = self._rules.excess(queue, bounds, resource, NOTHING_FREED)
            if excess > self._for_reserves.get(resource, 0):
                if (queue, resource) not in self._credits:
                    self._credits[queue, resource] = self._credit_beside_each(queue, resource)
                within = within & (self._credits[queue, resource] >= excess)
        return within

    def _credit_beside_each(self, queue: QuotaNode, resource: str) -> Floats | float:
        """The most that the possible victims in a queue could free there, in a set that has this entry too."""
        entries, is_below = self._entries, self._possible & (self._depth >= len(queue.path))
        if not np.count_nonzero(is_below):
            return 0.0
        charged = entries.charged(resource) * (is_below & entries.is_outermost_among(self._possible))
        if self._span is None:
            return entries.once_for_each_victim(charged)
        credits, (members, domains) = entries.by_node(charged), self._span
        if members == 1:
            return credits[entries.row]
        elsewhere = np.sort(credits[credits > 0])[1 - members :].sum()
        most: Floats = np.minimum(credits[entries.row] + elsewhere, entries.once_for_each_victim(charged))
        return most if domains is None else np.minimum(most, np.bincount(domains, credits)[domains[entries.row]])


def victim_side(entries: Entries, level: Branches, branch: Ints, among: Mask) -> VictimSide:
    """Judges these entries, each of which is in that `branch` at this level."""
    levels = entries.table.level[entries.index]
    above_quota, keeps_share = np.zeros((2, 2, len(entries)), bool)  # for the leaf, and for the branch
    uses_compared, uses_governed = np.zeros((2, len(entries)), bool)
    for resource in level.compared:
        use, quota, share, below = entries.table.queues.figures(resource)
        charged = entries.charged(resource)
        gone = below[levels] + charged
        before = gone - entries.charged(resource, minimum=True)
        uses_compared |= charged > 0
        for side, queues in enumerate((entries.leaf, branch)):
            above_quota[side] |= (use - quota)[queues] > before
            keeps_share[side] |= ((use - share)[queues] >= gone) & (charged > 0)
    for resource in level.preemptor.governed:
        uses_governed |= entries.charged(resource) > 0
    borrows = among & uses_compared & above_quota[0] & above_quota[1]
    return VictimSide(borrows | (among & ~uses_governed), borrows & keeps_share[0] & keeps_share[1])


def note_too_dear(entries: Entries, too_dear: Mask, wait: Wait, gpus: int) -> None:
    """Tells a gang's wait when the first of these could be within its loss budget, which grows faster."""
    if too_dear.any():
        gain, excess = gpus - entries.columns.gpus[too_dear], entries.work_lost[too_dear] - wait.loss_budget(gpus)
        wait.note_too_much_loss(float(np.min(excess[gain > 0] / gain[gain > 0], initial=math.inf)))
