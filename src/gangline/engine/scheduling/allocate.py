"""Looks for room for some members of one gang: now, else later, else at others' cost."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

from gangline.engine.cluster.transaction import Stage
from gangline.engine.context.context import Draft
from gangline.engine.context.gang_state import Turn
from gangline.engine.placement.bounds import most_that_fit
from gangline.engine.placement.fit import allowed_room, is_full, limits_on
from gangline.engine.placement.pod_sets import Group, Spots, all_of, as_hints, outline, selections, total_of
from gangline.engine.placement.progress import Budget, Progress
from gangline.engine.placement.ranking import Placer
from gangline.engine.placement.search import Outcome, Search
from gangline.engine.placement.topology_search import site
from gangline.engine.preemption.candidates import Victim, Victims
from gangline.engine.preemption.cost_bounds import Census
from gangline.engine.preemption.node_order import PriceList
from gangline.engine.preemption.search import VictimSearch
from gangline.engine.preemption.victim_set import Toll
from gangline.engine.quota.reclaim import Claim, most_within_caps
from gangline.engine.tables.arrays import Ints
from gangline.model.gangs import Minimum

# A gang with spares of several shapes can make its minimum in many ways. Caps and victims are judged for this many.
_MAX_SELECTIONS = 16

Hints = dict[str, int]  # the row that a pod is nominated to, whether or not that holds


@dataclass(slots=True)
class Finding:
    """If it is placed, the members are in the views and the victims out of them, but nothing is written down."""

    outcome: Outcome
    stage: Stage = Stage.BIND
    spots: Spots = field(default_factory=list)
    toll: Toll | None = None
    prices: tuple[Hashable, PriceList] | None = None


class Attempts:
    def __init__(self, draft: Draft, victims: Victims) -> None:
        self._draft, self._transaction, self._victims = draft, draft.transaction, victims
        self._census = Census(victims)
        self._prices: tuple[Hashable, int, PriceList] | None = None

    def for_minimum(self, turn: Turn, hints: Hints, bias: Ints) -> Finding:
        budget = Budget(self._draft.ledger.settings.search_budget)
        outcomes = set()
        for finding in self._for_minimum(turn, hints, bias, budget):
            if finding.outcome is Outcome.PLACED:
                return finding
            outcomes.add(finding.outcome)
        return Finding(Outcome.BUDGET_SPENT if Outcome.BUDGET_SPENT in outcomes else Outcome.REFUSED)

    def for_spares(self, turn: Turn, group: Group, hints: Hints, bias: Ints) -> Finding:
        """Places as many of these as it can at one stage. Only for want of any does it reclaim, for one."""
        assert turn.stage
        count = most_within_caps(self._draft.books, turn.gang, group.shape.amounts, len(group.members))
        for stage in self._stages(turn, turn.stage) if count else ():
            placer = Placer(self._transaction, stage, bias)
            rows = placer.fill(group.shape, count, self._as_room([group], hints)[group]) if hints else []
            rows += self._near_its_fellows(turn, placer, group, count - len(rows)) if group.shape.bonds else []
            if rows := rows + placer.fill(group.shape, count - len(rows)):
                return Finding(Outcome.PLACED, stage, [(group, rows)])
        if turn.stage is not Stage.BIND or not self._draft.books.is_shared:
            return Finding(Outcome.REFUSED)
        one = [Group(group.shape, group.role, group.members[:1])]
        return self._evicting(turn, one, hints, bias, Budget(self._draft.ledger.settings.search_budget), is_spare=True)

    def keep_prices(self, finding: Finding, victims: list[Victim]) -> None:
        """For the next like pod, unless these evictions could have made another node cheaper."""
        if not finding.prices or not finding.toll or not self._draft.ledger.settings.batching:
            return
        claim, losses = finding.toll.claim, finding.toll.losses
        path = claim.leaf.path if self._draft.books.is_shared else ()
        earns = any(
            losses.of(account, r) > claim.ask.get(r, 0) for account in path for each in path for r in each.governed
        )
        if not earns and all(not victim.is_spare and victim.seats[-1].stage is Stage.RUN for victim in victims):
            self._prices = finding.prices[0], self._draft.version, finding.prices[1]

    def claims(self, turn: Turn, groups: Sequence[Group], are_spares: bool) -> Iterator[Claim]:
        """Each that a search for victims would make."""
        minimum = Minimum(1) if are_spares else turn.gang.missing
        for chosen in islice(selections(groups, minimum, ()), _MAX_SELECTIONS):
            yield Claim(self._draft.books, turn.gang, total_of(chosen), are_spares)

    def _near_its_fellows(self, turn: Turn, placer: Placer, group: Group, count: int) -> list[int]:
        """Spares come singly, but the first of a segment must choose a domain that has room for the others."""
        whole = next(each for each in turn.groups if each.shape is group.shape and each.role == group.role)
        limits = limits_on(self._transaction, group.shape, placer.stage)
        count = min(count, most_that_fit(allowed_room(self._draft.ledger.nodes, group.shape), limits))
        progress = Progress(placer, [whole], Minimum(count), Budget(self._draft.ledger.settings.search_budget))
        return [row for move in progress.moves for row in move.rows] if site(progress, [whole]) else []

    def _for_minimum(self, turn: Turn, hints: Hints, bias: Ints, budget: Budget) -> Iterator[Finding]:
        def choices() -> Iterator[list[Group]]:
            return islice(selections(turn.groups, turn.gang.missing, hints), _MAX_SELECTIONS)

        # If all its members together break no cap, the search may choose among them freely.
        within_caps = [(turn.groups, turn.gang.missing)]
        if self._breaks_a_cap(turn, turn.groups):
            within_caps = [(groups, all_of(groups)) for groups in choices() if not self._breaks_a_cap(turn, groups)]
        for stage in self._stages(turn):
            if self._transaction.victims and all(is_full(self._transaction, g.shape, stage) for g in turn.groups):
                continue
            for groups, minimum in within_caps:
                search = Search(Placer(self._transaction, stage, bias), groups, minimum, budget)
                yield Finding(search.run(self._as_room(groups, hints) if hints else {}), stage, search.spots())
        for groups in choices():
            yield self._evicting(turn, groups, hints, bias, budget, is_spare=False)

    def _evicting(
        self, turn: Turn, groups: Sequence[Group], hints: Hints, bias: Ints, budget: Budget, is_spare: bool
    ) -> Finding:
        if not self._draft.ledger.settings.batching:
            self._victims.forget()
            self._census = Census(self._victims)
        toll = Toll(
            self._victims,
            Claim(self._draft.books, turn.gang, total_of(groups), is_spare),
            turn.takes_overruns and not is_spare,
        )
        gang, may_share = turn.gang, not (toll.takes_overruns or self._transaction.behind or hints or is_spare)
        may_share = may_share and not gang.running and not self._draft.by_gang.get(gang.id)
        terms = gang.priority, gang.terms.protection, gang.terms.may_evict, not self._victims.bar_on(gang)
        like_pods = outline(groups), turn.leaf, terms, toll.claim.is_within_quota
        kept, self._prices = self._prices, None
        prices = kept[2] if may_share and kept and kept[:2] == (like_pods, self._draft.version) else None
        search = VictimSearch(
            Placer(self._transaction, Stage.NOMINATE, bias), toll, groups, budget, self._census, prices
        )
        outcome = search.run(self._as_room(groups, hints) if hints else {})
        if outcome is not Outcome.PLACED:
            return Finding(outcome)
        if finding := self._in_free_room(toll, groups, search.spots, bias, budget):
            return finding
        for group, rows in search.spots:
            self._transaction.add(group.shape, Counter(rows), Stage.NOMINATE)
        return Finding(
            outcome,
            Stage.NOMINATE,
            search.spots,
            toll,
            (like_pods, search.prices) if may_share and search.prices else None,
        )

    def _in_free_room(
        self, toll: Toll, groups: Sequence[Group], spots: Spots, bias: Ints, budget: Budget
    ) -> Finding | None:
        """If the victims are only planned, or are taken for a cap, the room itself may be free now."""
        evicts = any(victim.evicts for victim in toll.taken)
        if evicts and not any(toll.claim.excesses()):
            return None

        def place(stage: Stage, near: Spots) -> Spots:
            search = Search(Placer(self._transaction, stage, bias), groups, all_of(groups), budget)
            return search.spots() if search.run(as_hints(near, self._draft.ledger.nodes.size)) is Outcome.PLACED else []

        with self._transaction.savepoint() as savepoint:
            if (now := place(Stage.BIND, spots)) and not evicts:
                savepoint.keep()
                return Finding(Outcome.PLACED, Stage.BIND, now, toll)
        # It waits only for a cap, so it is nominated to where it will bind.
        later = now and place(Stage.NOMINATE, now)
        return Finding(Outcome.PLACED, Stage.NOMINATE, later, toll) if later else None

    def _stages(self, turn: Turn, earliest: Stage = Stage.BIND) -> Iterator[Stage]:
        if earliest is Stage.BIND:
            yield Stage.BIND
        room_is_being_freed = self._draft.ledger.leaving or self._transaction.victims
        if room_is_being_freed or (turn.is_sociable and self._transaction.nominees) or earliest is Stage.NOMINATE:
            yield Stage.NOMINATE

    def _breaks_a_cap(self, turn: Turn, groups: Sequence[Group]) -> bool:
        books = self._draft.books
        return books.is_shared and any(Claim(books, turn.gang, total_of(groups)).excesses())

    def _as_room(self, groups: Sequence[Group], hints: Hints) -> dict[Group, Ints]:
        spots = [(group, [hints[pod.key] for pod in group.members if pod.key in hints]) for group in groups]
        return as_hints(spots, self._draft.ledger.nodes.size)
