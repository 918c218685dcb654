"""Looks for room for some members of one gang: now, else later, else at others' cost."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

from gangline.engine.cluster.transaction import AssignmentKind
from gangline.engine.context.context import Draft
from gangline.engine.context.gang_state import Turn
from gangline.engine.placement.bounds import most_that_fit
from gangline.engine.placement.fit import allowed_room, filter_results, is_full
from gangline.engine.placement.pod_sets import PodSet, Spots, all_of, as_hints, outline, selections, total_of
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
    kind: AssignmentKind = AssignmentKind.BIND
    spots: Spots = field(default_factory=list)
    toll: Toll | None = None
    prices: tuple[Hashable, PriceList] | None = None


class Attempts:
    def __init__(self, draft: Draft, victims: Victims) -> None:
        self._draft, self._transaction, self._victims = draft, draft.transaction, victims
        self._census = Census(victims)
        self._prices: tuple[Hashable, int, PriceList] | None = None

    def for_minimum(self, turn: Turn, hints: Hints, bias: Ints) -> Finding:
        budget = Budget(self._draft.cluster.settings.search_budget)
        outcomes = set()
        for finding in self._for_minimum(turn, hints, bias, budget):
            if finding.outcome is Outcome.PLACED:
                return finding
            outcomes.add(finding.outcome)
        return Finding(Outcome.BUDGET_SPENT if Outcome.BUDGET_SPENT in outcomes else Outcome.REFUSED)

    def for_spares(self, turn: Turn, pod_set: PodSet, hints: Hints, bias: Ints) -> Finding:
        """Places as many of these as it can at one stage. Only for want of any does it reclaim, for one."""
        assert turn.kind
        count = most_within_caps(self._draft.books, turn.gang, pod_set.shape.amounts, len(pod_set.members))
        for kind in self._stages(turn, turn.kind) if count else ():
            placer = Placer(self._transaction, kind, bias)
            rows = placer.fill(pod_set.shape, count, self._as_room([pod_set], hints)[pod_set]) if hints else []
            rows += (
                self._near_its_fellows(turn, placer, pod_set, count - len(rows))
                if pod_set.shape.topology_constraints
                else []
            )
            if rows := rows + placer.fill(pod_set.shape, count - len(rows)):
                return Finding(Outcome.PLACED, kind, [(pod_set, rows)])
        if turn.kind is not AssignmentKind.BIND or not self._draft.books.is_shared:
            return Finding(Outcome.REFUSED)
        one = [PodSet(pod_set.shape, pod_set.role, pod_set.members[:1])]
        return self._evicting(turn, one, hints, bias, Budget(self._draft.cluster.settings.search_budget), is_spare=True)

    def keep_prices(self, finding: Finding, victims: list[Victim]) -> None:
        """For the next like pod, unless these evictions could have made another node cheaper."""
        if not finding.prices or not finding.toll or not self._draft.cluster.settings.batching:
            return
        claim, losses = finding.toll.claim, finding.toll.losses
        path = claim.leaf.path if self._draft.books.is_shared else ()
        earns = any(
            losses.of(account, r) > claim.ask.get(r, 0) for account in path for each in path for r in each.governed
        )
        if not earns and all(not victim.is_spare and victim.seats[-1].kind is AssignmentKind.RUN for victim in victims):
            self._prices = finding.prices[0], self._draft.version, finding.prices[1]

    def claims(self, turn: Turn, pod_sets: Sequence[PodSet], are_spares: bool) -> Iterator[Claim]:
        """Each that a search for victims would make."""
        minimum = Minimum(1) if are_spares else turn.gang.missing
        for chosen in islice(selections(pod_sets, minimum, ()), _MAX_SELECTIONS):
            yield Claim(self._draft.books, turn.gang, total_of(chosen), are_spares)

    def _near_its_fellows(self, turn: Turn, placer: Placer, pod_set: PodSet, count: int) -> list[int]:
        """Spares come singly, but the first of a segment must choose a domain that has room for the others."""
        whole = next(each for each in turn.pod_sets if each.shape is pod_set.shape and each.role == pod_set.role)
        limits = filter_results(self._transaction, pod_set.shape, placer.kind)
        count = min(count, most_that_fit(allowed_room(self._draft.cluster.nodes, pod_set.shape), limits))
        progress = Progress(placer, [whole], Minimum(count), Budget(self._draft.cluster.settings.search_budget))
        return [row for move in progress.moves for row in move.rows] if site(progress, [whole]) else []

    def _for_minimum(self, turn: Turn, hints: Hints, bias: Ints, budget: Budget) -> Iterator[Finding]:
        def choices() -> Iterator[list[PodSet]]:
            return islice(selections(turn.pod_sets, turn.gang.missing, hints), _MAX_SELECTIONS)

        # If all its members together break no cap, the search may choose among them freely.
        within_caps = [(turn.pod_sets, turn.gang.missing)]
        if self._breaks_a_cap(turn, turn.pod_sets):
            within_caps = [
                (pod_sets, all_of(pod_sets)) for pod_sets in choices() if not self._breaks_a_cap(turn, pod_sets)
            ]
        for kind in self._stages(turn):
            if self._transaction.victims and all(is_full(self._transaction, g.shape, kind) for g in turn.pod_sets):
                continue
            for pod_sets, minimum in within_caps:
                search = Search(Placer(self._transaction, kind, bias), pod_sets, minimum, budget)
                yield Finding(search.run(self._as_room(pod_sets, hints) if hints else {}), kind, search.spots())
        for pod_sets in choices():
            yield self._evicting(turn, pod_sets, hints, bias, budget, is_spare=False)

    def _evicting(
        self, turn: Turn, pod_sets: Sequence[PodSet], hints: Hints, bias: Ints, budget: Budget, is_spare: bool
    ) -> Finding:
        if not self._draft.cluster.settings.batching:
            self._victims.forget()
            self._census = Census(self._victims)
        toll = Toll(
            self._victims,
            Claim(self._draft.books, turn.gang, total_of(pod_sets), is_spare),
            turn.takes_overruns and not is_spare,
        )
        gang, may_share = turn.gang, not (toll.takes_overruns or self._transaction.behind or hints or is_spare)
        may_share = may_share and not gang.running and not self._draft.by_gang.get(gang.id)
        terms = gang.priority, gang.policy.protection, gang.policy.may_evict, not self._victims.bar_on(gang)
        like_pods = outline(pod_sets), turn.leaf, terms, toll.claim.is_within_quota
        kept, self._prices = self._prices, None
        prices = kept[2] if may_share and kept and kept[:2] == (like_pods, self._draft.version) else None
        search = VictimSearch(
            Placer(self._transaction, AssignmentKind.NOMINATE, bias), toll, pod_sets, budget, self._census, prices
        )
        outcome = search.run(self._as_room(pod_sets, hints) if hints else {})
        if outcome is not Outcome.PLACED:
            return Finding(outcome)
        if finding := self._in_free_room(toll, pod_sets, search.spots, bias, budget):
            return finding
        for pod_set, rows in search.spots:
            self._transaction.add(pod_set.shape, Counter(rows), AssignmentKind.NOMINATE)
        return Finding(
            outcome,
            AssignmentKind.NOMINATE,
            search.spots,
            toll,
            (like_pods, search.prices) if may_share and search.prices else None,
        )

    def _in_free_room(
        self, toll: Toll, pod_sets: Sequence[PodSet], spots: Spots, bias: Ints, budget: Budget
    ) -> Finding | None:
        """If the victims are only planned, or are taken for a cap, the room itself may be free now."""
        evicts = any(victim.evicts for victim in toll.taken)
        if evicts and not any(toll.claim.excesses()):
            return None

        def place(kind: AssignmentKind, near: Spots) -> Spots:
            search = Search(Placer(self._transaction, kind, bias), pod_sets, all_of(pod_sets), budget)
            return (
                search.spots() if search.run(as_hints(near, self._draft.cluster.nodes.size)) is Outcome.PLACED else []
            )

        with self._transaction.savepoint() as savepoint:
            if (now := place(AssignmentKind.BIND, spots)) and not evicts:
                savepoint.keep()
                return Finding(Outcome.PLACED, AssignmentKind.BIND, now, toll)
        # It waits only for a cap, so it is nominated to where it will bind.
        later = now and place(AssignmentKind.NOMINATE, now)
        return Finding(Outcome.PLACED, AssignmentKind.NOMINATE, later, toll) if later else None

    def _stages(self, turn: Turn, earliest: AssignmentKind = AssignmentKind.BIND) -> Iterator[AssignmentKind]:
        if earliest is AssignmentKind.BIND:
            yield AssignmentKind.BIND
        room_is_being_freed = self._draft.cluster.leaving or self._transaction.victims
        if (
            room_is_being_freed
            or (turn.depends_on_pods and self._transaction.nominees)
            or earliest is AssignmentKind.NOMINATE
        ):
            yield AssignmentKind.NOMINATE

    def _breaks_a_cap(self, turn: Turn, pod_sets: Sequence[PodSet]) -> bool:
        books = self._draft.books
        return books.is_shared and any(Claim(books, turn.gang, total_of(pod_sets)).excesses())

    def _as_room(self, pod_sets: Sequence[PodSet], hints: Hints) -> dict[PodSet, Ints]:
        spots = [(pod_set, [hints[pod.key] for pod in pod_set.members if pod.key in hints]) for pod_set in pod_sets]
        return as_hints(spots, self._draft.cluster.nodes.size)
