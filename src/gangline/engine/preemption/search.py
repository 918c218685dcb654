"""One search for victims, whether they are preempted or reclaimed and whatever they block.

It works from the nodes that could take the gang. Each has a price, that of the cheapest lawful set of victims that
opens it; the search opens the cheapest, fills it, and goes on until every member has a place. Victims really leave
the later view, so what the members are then checked against is the truth. If that fails, and bounds do not prove
that it had to, it backtracks over every node and set, within a budget.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from gangline.engine.cluster.shapes import Shape
from gangline.engine.cluster.transaction import AssignmentKind
from gangline.engine.placement.fit import filter_results, is_full
from gangline.engine.placement.pod_sets import PodSet, Spots, all_of, as_hints
from gangline.engine.placement.progress import Budget
from gangline.engine.placement.ranking import Placer
from gangline.engine.placement.search import Outcome, Search
from gangline.engine.plugins.interface import FilterResult
from gangline.engine.preemption.candidates import NO_HARM, Victim
from gangline.engine.preemption.cost_bounds import Census
from gangline.engine.preemption.domain_costs import Districts
from gangline.engine.preemption.node_order import PriceList
from gangline.engine.preemption.node_victims import Cover, covers, obstacle_of, obstacles_at
from gangline.engine.preemption.precheck import all_askable, big_enough, within_reach, within_sight
from gangline.engine.preemption.reprieve import prune
from gangline.engine.preemption.victim_set import Price, Toll
from gangline.engine.quota.reclaim import is_beyond_help
from gangline.engine.tables.arrays import Ints, Mask

_STEPS_FOR_A_NODE = 40  # in the first tries, each node gets this long to find its cheapest set
_BOUNDS_FIRST_ABOVE = 16  # members; for fewer, just trying costs less than the bounds
_MAX_MEMBERS_TO_BACKTRACK = 100
_SHUNNED = 10**9
_UNPRICED: Price = (-1, False, NO_HARM)


class VictimSearch:
    """On success the victims are out of the views and in `toll`, and `spots` says where the members fit."""

    def __init__(
        self,
        placer: Placer,
        toll: Toll,
        pod_sets: Sequence[PodSet],
        budget: Budget,
        census: Census,
        prices: PriceList | None,
    ) -> None:
        self.spots: Spots = []
        self.prices = prices  # those of the last like pod; afterwards, those that the next may use
        self._census = census
        self._placer, self._toll, self._pod_sets, self._budget = placer, toll, pod_sets, budget
        self._transaction, self._cluster = placer.transaction, placer.transaction.cluster
        self._members = sum(len(pod_set.members) for pod_set in pod_sets)
        self._has_pruned = False
        self._seen: set[Hashable] = set()
        self._districts: Districts | None = None

    def run(self, hints: dict[PodSet, Ints]) -> Outcome:
        claim = self._toll.claim
        if any(map(is_beyond_help, claim.excesses())):
            return Outcome.REFUSED
        has_bonds = any(pod_set.shape.topology_constraints for pod_set in self._pod_sets)
        is_simple = self._members <= _BOUNDS_FIRST_ABOVE and not has_bonds
        kept, self.prices, shape = self.prices, None, self._pod_sets[0].shape
        may_share = self._members == 1 and not any(claim.excesses()) and self._is_priced_by_node(shape)
        if kept and may_share:
            self.prices = kept
            if self._try(
                self._pod_sets, {self._pod_sets[0]: big_enough(self._cluster, shape)}, hints, {shape: kept}, False
            ):
                return Outcome.PLACED
        self.prices = None
        sight = within_sight(self._toll, self._pod_sets) if self._toll.has_anyone_to_ask() else None
        if sight is None:
            return Outcome.REFUSED
        prices: dict[Hashable, PriceList] = {}
        if is_simple and self._try(self._pod_sets, sight, hints, prices, False):
            self.prices = prices.get(shape) if may_share and not self._has_pruned else None
            return Outcome.PLACED
        askable = all_askable(self._toll, sight)
        viable = within_reach(self._toll, askable, self._pod_sets)
        if viable is None:
            return Outcome.REFUSED
        if has_bonds:
            self._districts = Districts(self._toll, askable)
            if self._try_the_cheapest_domain(self._districts, viable, hints):
                return Outcome.PLACED
        tries = [(self._pod_sets, False), (self._pod_sets, True)] + [(self._pod_sets[::-1], True)] * (
            len(self._pod_sets) > 1
        )
        if any(self._try(order, viable, hints, {}, hopeful) for order, hopeful in tries):
            return Outcome.PLACED
        if self._members > _MAX_MEMBERS_TO_BACKTRACK:
            return Outcome.BUDGET_SPENT
        if self._explore([], {pod_set: len(pod_set.members) for pod_set in self._pod_sets}, viable):
            return Outcome.PLACED
        return Outcome.BUDGET_SPENT if self._budget.steps <= 0 else Outcome.REFUSED

    def _is_priced_by_node(self, shape: Shape) -> bool:
        limits = filter_results(self._transaction, shape, AssignmentKind.NOMINATE) if len(shape.pod_filters) > 1 else []
        return (
            not shape.depends_on_pods
            and not shape.topology_constraints
            and all(x.blocking and x.blocking.domains is None for x in limits)
        )

    def _try_the_cheapest_domain(
        self, districts: Districts, viable: dict[PodSet, Mask], hints: dict[PodSet, Ints]
    ) -> bool:
        """Really prices the most promising. A preferred topology wins only where it costs no more."""
        tried: list[tuple[Price, int, dict[PodSet, Mask], bool]] = []
        for confined in districts.confinements(self._pod_sets, viable):
            with self._transaction.savepoint():
                for hopeful in (False, True):
                    if self._try(self._pod_sets, confined, hints, {}, hopeful):
                        tried.append((self._toll.price(self._toll.taken), len(tried), confined, hopeful))
                        break
        if not tried:
            return False
        _, _, confined, hopeful = min(tried)
        return self._try(self._pod_sets, confined, hints, {}, hopeful)

    def _try(
        self,
        order: Sequence[PodSet],
        viable: dict[PodSet, Mask],
        hints: dict[PodSet, Ints],
        prices: dict[Hashable, PriceList],
        hopeful: bool,
    ) -> bool:
        """Always takes the cheapest next step."""
        with self._transaction.savepoint() as savepoint:
            # Caps first: victims that must go anyway may free the room as well.
            if any(self._toll.claim.excesses(self._toll.losses)):
                caps = min(self._cap_covers(Budget(_STEPS_FOR_A_NODE)), key=self._toll.price, default=None)
                if caps is None:
                    return False
                self._toll.take(caps)
            spots: Spots = []
            left = {pod_set: len(pod_set.members) for pod_set in order}
            for _ in range(2 if len(order) > 1 else 1):  # one shape may fit only beside another
                for pod_set in order:
                    nodes = self._districts.nodes_for(pod_set, left, viable) if self._districts else viable[pod_set]
                    rows = self._open_nodes(pod_set, left[pod_set], nodes, hints.get(pod_set), prices, hopeful)
                    left[pod_set] -= len(rows)
                    spots += [(pod_set, rows)] if rows else []
            if not any(left.values()) and self._conclude(spots):
                savepoint.keep()
                return True
        return False

    def _open_nodes(
        self,
        pod_set: PodSet,
        count: int,
        viable: Mask,
        hinted: Ints | None,
        prices: dict[Hashable, PriceList],
        hopeful: bool,
    ) -> list[int]:
        shape, within = pod_set.shape, viable * np.int64(count)
        rows = [] if hinted is None else self._placer.fill(shape, count, np.minimum(hinted, within))
        if not is_full(self._transaction, shape, AssignmentKind.NOMINATE):
            rows += self._placer.fill(shape, count - len(rows), within)
        if len(rows) == count:
            return rows
        ranks = self._cluster.nodes.name_ranks()
        if shape not in prices:
            prices[shape] = PriceList(self._census.floors(self._toll, shape, viable))
        nodes = prices[shape]
        limits = filter_results(self._transaction, shape, AssignmentKind.NOMINATE)
        while len(rows) < count and (quote := nodes.pop()):
            _, rank, row = quote
            cover = self._cheapest_cover(nodes, shape, limits, row, hopeful)
            if cover is None:
                continue
            quote = self._price(cover, row), rank, row
            if nodes.undercuts(quote):
                nodes.push(quote)
            elif self._open(shape, cover, row):
                rows += [row, *self._placer.fill(shape, count - len(rows) - 1, within)]
                for other in {row, *(seat.row for victim in cover for seat in victim.seats if viable[seat.row])}:
                    nodes.push((_UNPRICED, int(ranks[other]), other))
                limits = (
                    filter_results(self._transaction, shape, AssignmentKind.NOMINATE) if len(rows) < count else limits
                )
            else:  # the views are as they were, but the limits' arrays are shared with the failed try
                limits = filter_results(self._transaction, shape, AssignmentKind.NOMINATE)
        return rows

    def _cheapest_cover(
        self, prices: PriceList, shape: Shape, limits: list[FilterResult], row: int, hopeful: bool
    ) -> Cover | None:
        """A lone pod that needs only resources takes the last one's answer, if the node and the law still allow it."""
        toll = self._toll
        is_plain = self._members == len(limits) == 1 and not toll.taken
        present = frozenset(toll.victims.at(row) if is_plain else ())
        were, cover = prices.covers.get(row, (None, ()))
        if is_plain and were == present and not any(map(toll.objection_to, cover)) and not toll.refuses(cover, hopeful):
            return cover
        options = list(self._covers(shape, limits, row, hopeful, Budget(_STEPS_FOR_A_NODE), just_the_cheapest=True))
        cheapest = min(options, key=toll.price) if len(options) > 1 else next(iter(options), None)
        if is_plain and cheapest and len(options) == len(cheapest) == 1:
            prices.covers[row] = present, cheapest
        return cheapest

    def _open(self, shape: Shape, cover: Cover, row: int) -> bool:
        """Takes these victims and puts one member on the node. It can fail: a victim may be company that it needs."""
        with self._transaction.savepoint() as savepoint:
            self._toll.take(cover)
            if all(limit.room[row] for limit in filter_results(self._transaction, shape, AssignmentKind.NOMINATE)):
                self._transaction.add(shape, {row: 1}, AssignmentKind.NOMINATE)
                savepoint.keep()
                return True
        return False

    def _explore(self, spots: Spots, left: dict[PodSet, int], viable: dict[PodSet, Mask]) -> bool:
        """Tries every next member, node and set of victims, the cheapest first."""
        state = frozenset(Counter((pod_set, rows[0]) for pod_set, rows in spots).items()), frozenset(self._toll.taken)
        if state in self._seen:
            return False
        self._seen.add(state)
        if not any(left.values()):
            return any(self._conclude_with(caps, spots) for caps in list(self._cap_covers(self._budget)))
        for _, _, row, pod_set, cover in sorted(self._options(left, viable), key=lambda option: option[:2]):
            if self._budget.steps <= 0:
                break
            self._budget.steps -= 1
            with self._transaction.savepoint() as savepoint:
                if self._open(pod_set.shape, cover, row) and self._explore(
                    [*spots, (pod_set, [row])], left | {pod_set: left[pod_set] - 1}, viable
                ):
                    savepoint.keep()
                    return True
        return False

    def _options(
        self, left: dict[PodSet, int], viable: dict[PodSet, Mask]
    ) -> Iterator[tuple[Price, int, int, PodSet, Cover]]:
        pod_sets = [pod_set for pod_set in self._pod_sets if left[pod_set]]
        ranks = self._cluster.nodes.name_ranks()
        for pod_set in pod_sets if any(pod_set.shape.depends_on_pods for pod_set in pod_sets) else pod_sets[:1]:
            limits = filter_results(self._transaction, pod_set.shape, AssignmentKind.NOMINATE)
            for row in sorted(np.flatnonzero(viable[pod_set]).tolist(), key=ranks.__getitem__):
                self._budget.steps -= 1
                if self._budget.steps <= 0:
                    return
                for cover in self._covers(pod_set.shape, limits, row, True, self._budget):
                    yield self._price(cover, row), int(ranks[row]), row, pod_set, cover

    def _covers(
        self,
        shape: Shape,
        limits: list[FilterResult],
        row: int,
        hopeful: bool,
        budget: Budget,
        just_the_cheapest: bool = False,
    ) -> Iterator[Cover]:
        obstacles = obstacles_at(self._cluster.later, shape, limits, row)
        if obstacles:
            yield from covers(obstacles, self._toll, hopeful, budget, just_the_cheapest)
        elif obstacles is not None:
            yield ()

    def _price(self, cover: Cover, row: int) -> Price:
        """Victims would most likely go in vain on a node whose kubelet rejects pods."""
        price, nodes = self._toll.price(cover), self._cluster.nodes
        return (price[0] + _SHUNNED, *price[1:]) if nodes.names[row] in nodes.avoided else price

    def _cap_covers(self, budget: Budget) -> Iterator[Cover]:
        obstacles = [obstacle_of(excess, self._toll) for excess in self._toll.claim.excesses(self._toll.losses)]
        return covers(obstacles, self._toll, True, budget) if obstacles else iter([()])

    def _conclude_with(self, caps: Cover, spots: Spots) -> bool:
        self._budget.steps -= 1 + len(self._toll.taken)
        with self._transaction.savepoint() as savepoint:
            self._toll.take(caps)
            if self._conclude(spots):
                savepoint.keep()
                return True
        return False

    def _caps_hold_without(self, victim: Victim) -> bool:
        self._toll.uncount(victim)
        hold = not any(self._toll.claim.excesses(self._toll.losses))
        self._toll.count(victim)
        return hold

    def _conclude(self, spots: Spots) -> bool:
        """The law is judged on the victims that remain after pruning, so none goes only to satisfy it."""
        toll = self._toll
        for pod_set, rows in spots:
            self._transaction.remove(pod_set.shape, Counter(rows), AssignmentKind.NOMINATE)
        if any(pod_set.shape.depends_on_pods for pod_set in self._pod_sets):
            # A later victim may have been company for an earlier member, or have kept its domain in balance.
            spots = self._place_again(spots)
            if not spots:
                return False
        taken = len(toll.taken)
        # A lone pod has been refused without victims already, so it cannot do without its only one.
        is_least = self._members == taken == 1
        self.spots = spots if is_least else prune(self._placer, toll, self._pod_sets, spots, self._caps_hold_without)
        if len(toll.taken) < taken:
            self.prices, self._has_pruned = None, True  # they were quoted with victims gone that now stay
        if not toll.is_lawful():
            return False
        for victim in [
            victim for victim in toll.taken if victim.evicts and victim.seats[-1].kind is not AssignmentKind.RUN
        ]:
            self._spare_what_runs(victim)
        if any(constraint.preferred for pod_set in self._pod_sets for constraint in pod_set.shape.topology_constraints):
            self.spots = self._place_again([]) or self.spots  # the victims may have left closer nodes than they cost
        return True

    def _spare_what_runs(self, victim: Victim) -> None:
        """Where a gang may go whole but only what this pass planned for it is in the way, just that is withdrawn."""
        planned = self._toll.victims.planned_part(victim)
        if planned is None:
            return
        with self._transaction.savepoint() as savepoint:
            self._toll.give_back(victim)
            self._toll.take([planned])
            if (spots := self._place_again(self.spots)) and not any(self._toll.claim.excesses(self._toll.losses)):
                self.spots = spots
                savepoint.keep()

    def _place_again(self, spots: Spots) -> Spots:
        """Where the members fit as the views are now, on the same nodes if they can. Empty if they do not."""
        with self._transaction.savepoint():
            search = Search(self._placer, self._pod_sets, all_of(self._pod_sets), self._budget)
            return search.spots() if search.run(as_hints(spots, self._cluster.nodes.size)) is Outcome.PLACED else []
