"""One search for victims, whether they are preempted or reclaimed and whatever they block.

It works from the nodes that could take the gang. Each has a cost, that of the cheapest allowed set of victims that
opens it; the search opens the cheapest, fills it, and goes on until every member has a node. Victims really leave
the later view, so what the members are then checked against is the truth. If that fails, and bounds do not prove
that it had to, it backtracks over every node and set, within a budget.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gangline.engine.cluster.request import PodSet, count_of
from gangline.engine.cluster.shapes import Shape
from gangline.engine.cluster.transaction import AssignmentKind
from gangline.engine.context.victim import Victim
from gangline.engine.placement.fit import big_enough, filter_results, is_full, room_under
from gangline.engine.placement.pod_sets import Hints, NodeChoices, as_hints
from gangline.engine.placement.progress import Budget
from gangline.engine.placement.ranking import Placer
from gangline.engine.placement.search import Search, SearchResult
from gangline.engine.plugins.interface import FilterResult
from gangline.engine.preemption.cap_victims import CapVictims
from gangline.engine.preemption.cheapest_domain import place_in_the_cheapest
from gangline.engine.preemption.cost_bounds import CostBounds, NodeCost
from gangline.engine.preemption.domain_costs import DomainCosts
from gangline.engine.preemption.node_order import NodeOrder
from gangline.engine.preemption.node_victims import Victims, deficits_on, victims_for
from gangline.engine.preemption.precheck import Precheck, Rooms, Shortfall, could_take
from gangline.engine.preemption.priority_ranks import ranks_by_level
from gangline.engine.preemption.reprieve import reprieve
from gangline.engine.preemption.tested_victims import tested_victims
from gangline.engine.preemption.victim_set import Cost, VictimSet
from gangline.engine.preemption.victim_table import VictimTable
from gangline.engine.tables.arrays import Ints, Mask
from gangline.model.gangs import Minimum

_STEPS_FOR_A_NODE = 40  # in the greedy tries, each node gets this long to find its cheapest set
_STEPS_FOR_A_REPRIEVE = 16  # on a large cluster, where each is a search for room
_MAX_MEMBERS_TO_BACKTRACK = 100
_PART_OF_THE_BUDGET = 16
_ON_A_FAILING_NODE = 10**9
_UNPRICED = Cost(-1)  # lower than any, so that the node is priced next

_Viable = dict[PodSet, Mask]


class _Option(NamedTuple):
    """One way for backtracking to go on: a member, its node, and who goes for it."""

    node: NodeCost
    pod_set: PodSet
    victims: Victims


class VictimSearch:
    """On success the victims are in `victims` and out of the views, and `choices` says where the members fit."""

    _bounds: CostBounds  # once the precheck has passed

    def __init__(
        self, placer: Placer, victims: VictimSet, pod_sets: Sequence[PodSet], budget: Budget, table: VictimTable
    ) -> None:
        self.victims = victims
        self.choices: NodeChoices = []
        self.node_order: NodeOrder | None = None  # set if the next like pod could start from it
        self.shortfall: Shortfall | None = None  # may be set if it is refused
        self._placer, self._pod_sets, self._budget, self._table = placer, pod_sets, budget, table
        self._context, self._transaction, self._nodes = victims.context, placer.transaction, placer.transaction.nodes
        self._members = count_of(pod_sets)
        self._needs_pods = any(each.shape.depends_on_pods for each in pod_sets)  # by affinity or spread
        self._for_caps = CapVictims(victims)
        self._has_reprieved, self._steps_for_a_reprieve = False, 1
        self._seen: set[Hashable] = set()
        self._domain_costs: DomainCosts | None = None

    def run(self, hints: Hints, kept: NodeOrder | None = None) -> SearchResult:
        """Searches. `kept` is the order of nodes that the last like pod's search left."""
        victims, request, first = self.victims, self.victims.request, self._pod_sets[0]
        if request.is_beyond_help():
            return SearchResult.REFUSED
        may_share = self._members == 1 and not any(request.limits_exceeded()) and self._is_priced_by_node(first.shape)
        if kept and may_share:
            anywhere = {first: big_enough(self._nodes, first.shape)}
            if self._greedy(self._pod_sets, anywhere, hints, {first.shape: kept}, optimistic=False):
                self.node_order = None if self._has_reprieved else kept
                return SearchResult.PLACED
        if not victims.could_have_any():
            return SearchResult.REFUSED
        precheck = Precheck(victims, self._table, self._pod_sets)
        if (rooms := precheck.rooms()) is None:
            self.shortfall = precheck.shortfall()
            return SearchResult.REFUSED
        victims.price_by(ranks_by_level(precheck.possible, self._transaction.later, first.shape, rooms[first] > 0))
        self._bounds = CostBounds(victims, precheck.possible)
        if victims.breaks_a_cap():
            self._for_caps.choose_among(precheck.anywhere)
        if any(pod_set.shape.topology_constraints for pod_set in self._pod_sets):
            self._domain_costs = DomainCosts(victims, self._bounds)
        orders: dict[Shape, NodeOrder] = {}
        if self._first_try(rooms, hints, orders, is_hasty=True):
            # After a reprieve, the other nodes' costs count on victims that now stay. Ranks move with each victim.
            if may_share and not self._has_reprieved and victims.ranks is None:
                self.node_order = orders.get(first.shape)
            return SearchResult.PLACED
        return self._search_harder(precheck, rooms, hints)

    def _first_try(self, rooms: Rooms, hints: Hints, orders: dict[Shape, NodeOrder], is_hasty: bool) -> bool:
        """One that `is_hasty` ends if the most promising domain fails, since further bounds often rule out the rest."""
        if self._domain_costs:
            if self._in_the_cheapest_domain(self._domain_costs, rooms, hints, is_hasty):
                return True
            if is_hasty:
                return False
        return self._greedy(self._pod_sets, _viable(rooms), hints, orders, optimistic=False)

    def _search_harder(self, precheck: Precheck, rooms: Rooms, hints: Hints) -> SearchResult:
        victims, pod_sets = self.victims, self._pod_sets
        fewer = precheck.narrow(rooms)
        if fewer and (len(pod_sets) > 1 or len(self._results(pod_sets[0].shape)) > 1):  # else the sums have said it all
            fewer = precheck.viable_without_victims(fewer)
        if fewer is None:
            self.shortfall = precheck.shortfall()
            return SearchResult.REFUSED
        is_narrower, rooms = any((fewer[each] < rooms[each]).any() for each in rooms), fewer
        if (is_narrower or self._domain_costs) and self._first_try(rooms, hints, {}, is_hasty=False):
            return SearchResult.PLACED
        viable, orders = _viable(rooms), [pod_sets] if victims.policy.rules.optimism_matters else []
        if len(pod_sets) > 1:
            orders.append(pod_sets[::-1])
        if any(self._greedy(order, viable, hints, {}, optimistic=True) for order in orders):
            return SearchResult.PLACED
        for_caps = victims.breaks_a_cap()
        if (self._members > 1 or for_caps) and (
            precheck.anywhere if for_caps else precheck.possible
        ).loss_is_limited.any():
            victims.price_by(None, by_loss=True)
            if self._greedy(pod_sets, viable, hints, {}, optimistic=True):
                return SearchResult.PLACED
        if self._members > _MAX_MEMBERS_TO_BACKTRACK:
            return SearchResult.BUDGET_SPENT
        return self._by_backtracking(rooms)

    def _by_backtracking(self, rooms: Rooms) -> SearchResult:
        """Where there are too many ways to try them all, it gets a part of the budget: it finds one soon or never."""
        budget, main = self._budget, self._pod_sets[0]
        nodes = int(np.count_nonzero(rooms[main]))
        places = min(int(np.minimum(rooms[main], main.count).sum()), nodes + main.count - 1)
        ways = math.comb(places, main.count) * len(self._bounds.entries)
        withheld = budget.steps - budget.steps // _PART_OF_THE_BUDGET if ways > budget.steps > 0 else 0
        budget.steps -= withheld
        self._steps_for_a_reprieve = _STEPS_FOR_A_REPRIEVE if withheld else 1
        is_placed = self._backtrack([], {pod_set: pod_set.count for pod_set in self._pod_sets}, rooms)
        failure = SearchResult.BUDGET_SPENT if budget.steps <= 0 else SearchResult.EXHAUSTED
        budget.steps += withheld
        return SearchResult.PLACED if is_placed else failure

    def _is_priced_by_node(self, shape: Shape) -> bool:
        """Whether what a node costs such a pod depends on that node alone."""
        results = self._results(shape) if len(shape.pod_filters) > 1 else []
        return (
            not shape.depends_on_pods
            and not shape.topology_constraints
            and all(result.blocking and result.blocking.domains is None for result in results)
        )

    def _in_the_cheapest_domain(self, costs: DomainCosts, rooms: Rooms, hints: Hints, is_hasty: bool) -> bool:
        """Prices the most promising domains, and takes the best. A preferred one wins only if it costs no more."""

        def place(confined: _Viable, nodes: list[NodeCost] | None, optimistic: bool) -> bool:
            orders = {} if nodes is None else {self._pod_sets[0].shape: NodeOrder(iter(nodes))}
            return self._greedy(self._pod_sets, confined, hints, orders, optimistic)

        domains = list(costs.worth_pricing(self._pod_sets, _viable(rooms)))
        bounds = None if self._for_caps.breaks_a_limit else self._bounds  # which would not count those victims as gone
        return place_in_the_cheapest(self.victims, domains, rooms, bounds, place, is_hasty)

    def _greedy(
        self,
        pod_sets: Sequence[PodSet],
        viable: _Viable,
        hints: Hints,
        orders: dict[Shape, NodeOrder],
        optimistic: bool,
    ) -> bool:
        """Tries to place the gang by always opening the cheapest node."""
        with self._transaction.savepoint() as savepoint:
            # Limits first: victims that must go anyway may free the room as well. Any victim helps with a reserve.
            if not self._for_caps.get_under_the_limits():
                return False
            choices: NodeChoices = []
            left = {pod_set: pod_set.count for pod_set in pod_sets}
            for _ in range(2 if len(pod_sets) > 1 else 1):  # one shape may fit only beside another
                for pod_set in pod_sets:
                    costs = self._domain_costs
                    nodes = costs.nodes_for(pod_set, left, viable) if costs else viable[pod_set]
                    if rows := self._open_nodes(
                        pod_set.shape, left[pod_set], nodes, hints.get(pod_set), orders, optimistic
                    ):
                        left[pod_set] -= len(rows)
                        choices.append((pod_set, rows))
            if not any(left.values()) and self._for_caps.make_good_the_reserves(optimistic) and self._conclude(choices):
                savepoint.keep()
                return True
        return False

    def _open_nodes(
        self,
        shape: Shape,
        count: int,
        viable: Mask,
        hinted: Ints | None,
        orders: dict[Shape, NodeOrder],
        optimistic: bool,
    ) -> list[int]:
        """Places up to so many like members: in free room first, and then on the cheapest nodes. Returns their rows."""
        within, later = viable * np.int64(count), self._transaction.later
        rows = [] if hinted is None else self._placer.fill(shape, count, np.minimum(hinted, within))
        if not is_full(later, shape):
            rows += self._placer.fill(shape, count - len(rows), within)
        if len(rows) == count:
            return rows
        if shape not in orders:
            orders[shape] = NodeOrder(self._bounds.in_order(shape, viable))
        order, names, results = orders[shape], self._nodes.name_ranks(), self._results(shape)
        # Pricing a node is in vain while the gang has yet to earn a right to any of its victims.
        right_from = 0 if optimistic or self._members == 1 else self._least_depth_with_a_right()
        while len(rows) < count and (node := order.pop()):
            row = node.row
            if (
                right_from
                and 0 <= self._bounds.deepest_by_node[row] < right_from
                and not shape.resources.fits(later)[row]
            ):
                continue
            victims = self._cheapest_on(row, shape, results, order, optimistic)
            if victims is None:
                continue
            node = NodeCost(self._cost_on(row, victims), node.name_rank, row)
            if order.could_be_cheaper_than(node):
                order.push(node)
                continue
            if self._open(shape, victims, row):
                rows += [row, *self._placer.fill(shape, count - len(rows) - 1, within)]
                for changed in {
                    row,
                    *(each.row for victim in victims for each in victim.assignments if viable[each.row]),
                }:
                    order.push(NodeCost(_UNPRICED, int(names[changed]), changed))
                right_from = right_from and self._least_depth_with_a_right()
            if len(rows) < count:  # even after a failed try, which has written to the results' arrays
                results = self._results(shape)
        return rows

    def _least_depth_with_a_right(self) -> int:
        """The highest level of the queues at which the gang may reclaim, with no more victims than it has."""
        policy, freed = self.victims.policy, self.victims.freed
        depths = (
            len(x.preemptor.path) - 1 for x in policy.sources.levels[::-1] if policy.rules.strategy(x, freed, False)
        )
        return next(depths, len(policy.request.leaf.path))

    def _cheapest_on(
        self, row: int, shape: Shape, results: list[FilterResult], order: NodeOrder, optimistic: bool
    ) -> Victims | None:
        """The cheapest victims that open a node.

        A plain lone pod reuses the last one's answer while that still holds.
        """
        victims = self.victims
        self._context.effort.nodes_priced += 1
        is_plain = self._members == len(results) == 1 and not victims.victims
        present = frozenset(victims.candidates.at(row) if is_plain else ())
        were, known = order.cheapest.get(row, (None, ()))
        if (
            is_plain
            and were == present
            and not any(map(victims.denial_of, known))
            and victims.would_allow(known, optimistic)
        ):
            return known
        options = list(
            self._victims_on(row, shape, results, optimistic, Budget(_STEPS_FOR_A_NODE), just_the_cheapest=True)
        )
        cheapest = min(options, key=victims.cost) if len(options) > 1 else next(iter(options), None)
        if is_plain and cheapest and len(options) == len(cheapest) == 1:
            order.cheapest[row] = present, cheapest
        return cheapest

    def _open(self, shape: Shape, victims: Victims, row: int) -> bool:
        """Takes these victims and puts one member on the node. That fails if it had affinity for one of them."""
        with self._transaction.savepoint() as savepoint:
            self.victims.take(victims)
            if all(result.room[row] for result in self._results(shape)):
                self._transaction.add(shape, {row: 1}, AssignmentKind.NOMINATE)
                savepoint.keep()
                return True
        return False

    def _backtrack(self, choices: NodeChoices, left: dict[PodSet, int], rooms: Rooms) -> bool:
        """Tries every next member, node and set of victims, the cheapest first."""
        pod_sets = [pod_set for pod_set in self._pod_sets if left[pod_set]]
        # Once all have a node, whether the victims may go does not depend on which: a reprieve moves the members.
        placed = Counter((pod_set, rows[0]) for pod_set, rows in choices) if pod_sets or self._needs_pods else {}
        state = bool(pod_sets), frozenset(placed.items()), frozenset(self.victims.victims)
        if state in self._seen:
            return False
        self._seen.add(state)
        if not pod_sets and self._for_caps.are_too_many_to_try():
            self._budget.steps -= _STEPS_FOR_A_NODE
            return self._for_caps.make_good_the_reserves(optimistic=True) and self._conclude(choices)
        if not pod_sets and self._lacks_rights_it_could_earn():
            return False
        if not pod_sets:
            return any(self._conclude_with(each, choices) for each in list(self._for_caps.every_set(self._budget)))
        if any(pod_set.shape.depends_on_pods for pod_set in pod_sets):  # then a closed node may open again
            options = sorted(
                (each for pod_set in pod_sets for each in self._options(pod_set, rooms[pod_set])), key=_cost
            )
            return any(self._go_on(option, choices, left, rooms) for option in options)
        pod_set, by_row = pod_sets[0], dict[int, list[_Option]]()
        is_last = sum(left.values()) == 1 and not self._needs_pods
        rows = self._but_one_open_node(pod_set, rooms[pod_set]) if is_last else rooms[pod_set]
        for option in sorted(self._options(pod_set, rows), key=_cost):
            by_row.setdefault(option.node.row, []).append(option)
        room = np.zeros_like(rooms[pod_set])
        room[list(by_row)] = rooms[pod_set][list(by_row)]
        for row, options in by_row.items():
            if not could_take(self._nodes, pod_set, left[pod_set], room):
                break
            room[row] -= 1
            if any(self._go_on(option, choices, left, rooms | {pod_set: room}) for option in options):
                return True
            room[row] = 0  # every way with one more member there has been tried
        return False

    def _but_one_open_node(self, pod_set: PodSet, room: Ints) -> Ints:
        """The room without the nodes that need no victim, but for the first. A launcher may have hundreds."""
        nodes, rows = self._nodes, np.flatnonzero(room_under(self._results(pod_set.shape), room))
        fewer = room.copy()
        fewer[rows[np.lexsort((nodes.name_ranks()[rows], nodes.named(nodes.avoided)[rows]))[1:]]] = 0
        return fewer

    def _lacks_rights_it_could_earn(self) -> bool:
        """Whether these victims may not go.

        Then no reprieve would help: fewer earn less, and are tried in their turn.
        """
        victims = self.victims
        is_plain = not victims.request.quota.has_caps and not self._needs_pods
        return is_plain and bool(victims.policy.denies(victims.freed, optimistic=False, final=True))

    def _go_on(self, option: _Option, choices: NodeChoices, left: dict[PodSet, int], rooms: Rooms) -> bool:
        node, pod_set, victims = option
        if self._budget.steps <= 0:
            return False
        self._budget.steps -= 1
        with self._transaction.savepoint() as savepoint:
            if self._open(pod_set.shape, victims, node.row) and self._backtrack(
                [*choices, (pod_set, [node.row])], left | {pod_set: left[pod_set] - 1}, rooms
            ):
                savepoint.keep()
                return True
        return False

    def _options(self, pod_set: PodSet, room: Ints) -> Iterator[_Option]:
        results, names = self._results(pod_set.shape), self._nodes.name_ranks()
        for row in sorted(np.flatnonzero(room).tolist(), key=names.__getitem__):
            self._budget.steps -= 1
            if self._budget.steps <= 0:
                return
            self._context.effort.nodes_priced += 1
            for victims in self._victims_on(row, pod_set.shape, results, True, self._budget):
                yield _Option(NodeCost(self._cost_on(row, victims), int(names[row]), row), pod_set, victims)

    def _victims_on(
        self,
        row: int,
        shape: Shape,
        results: list[FilterResult],
        optimistic: bool,
        budget: Budget,
        just_the_cheapest: bool = False,
    ) -> Iterator[Victims]:
        deficits = deficits_on(self._transaction.later, shape, results, row)
        tested = next((x.blocking for x in results if x.blocking and x.blocking.opens and not x.room[row]), None)
        if tested and deficits is not None:
            yield from tested_victims(row, deficits, tested, self.victims, optimistic, budget, just_the_cheapest)
        elif deficits:
            yield from victims_for(deficits, self.victims, optimistic, budget, just_the_cheapest)
        elif deficits is not None:
            yield ()

    def _cost_on(self, row: int, victims: Victims) -> Cost:
        """What these victims cost. On a node whose kubelet rejects pods they would most likely go in vain."""
        cost = self.victims.cost(victims)
        is_failing = self._nodes.names[row] in self._nodes.avoided
        return cost._replace(beyond_budgets=cost.beyond_budgets + _ON_A_FAILING_NODE) if is_failing else cost

    def _results(self, shape: Shape) -> list[FilterResult]:
        return filter_results(self._transaction, shape, AssignmentKind.NOMINATE)

    def _conclude_with(self, for_caps: Victims, choices: NodeChoices) -> bool:
        self._budget.steps -= 1 + self._steps_for_a_reprieve * len(self.victims.victims)
        with self._transaction.savepoint() as savepoint:
            self.victims.take(for_caps)
            if self._conclude(choices):
                savepoint.keep()
                return True
        return False

    def _conclude(self, choices: NodeChoices) -> bool:
        """Reprieves whom it can, and tells whether the policy allows the rest. So none goes only to satisfy that."""
        victims = self.victims
        for pod_set, rows in choices:
            self._transaction.remove(pod_set.shape, Counter(rows), AssignmentKind.NOMINATE)
        if self._needs_pods:
            # An earlier member may have had affinity for a later victim, or needed it to keep a spread even.
            choices = self._place_again(choices)
            if not choices:
                return False
        before = set(victims.victims)
        # A lone pod has been refused without victims already, so it cannot do without its only one.
        if not self._members == len(before) == 1:
            choices = reprieve(self._placer, victims, self._pod_sets, choices, self._caps_hold_without)
        self.choices = choices
        for victim in [v for v in victims.victims if v.is_running and v.assignments[-1].kind is not AssignmentKind.RUN]:
            self._keep_what_runs(victim)
        self._has_reprieved |= victims.victims.keys() != before
        if not victims.is_allowed():
            return False
        if any(constraint.preferred for pod_set in self._pod_sets for constraint in pod_set.shape.topology_constraints):
            self.choices = self._place_again([]) or self.choices  # the victims may have freed closer nodes elsewhere
        return True

    def _caps_hold_without(self, victim: Victim) -> bool:
        self.victims.uncount(victim)
        hold = not self.victims.breaks_a_cap()
        self.victims.count(victim)
        return hold

    def _keep_what_runs(self, victim: Victim) -> None:
        """Withdraws only what this pass has planned for a victim's gang, if its running pods are not in the way."""
        planned = self.victims.candidates.planned_part(victim)
        if planned is None:
            return
        with self._transaction.savepoint() as savepoint:
            self.victims.give_back(victim)
            self.victims.take([planned])
            if (choices := self._place_again(self.choices)) and not self.victims.breaks_a_cap():
                self.choices = choices
                savepoint.keep()

    def _place_again(self, choices: NodeChoices) -> NodeChoices:
        """Where the members fit as the views are now, on the same nodes if they can. Empty if they do not."""
        with self._transaction.savepoint():
            search = Search(self._placer, self._pod_sets, Minimum(self._members), self._budget)
            return search.choices() if search.run(as_hints(choices, self._nodes.size)) is SearchResult.PLACED else []


def _viable(rooms: Rooms) -> _Viable:
    return {pod_set: room > 0 for pod_set, room in rooms.items()}


def _cost(option: _Option) -> NodeCost:
    return option.node
