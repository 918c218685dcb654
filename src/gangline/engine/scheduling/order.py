"""Whose turn is next.

Gangs that are bound in part go first. Then the queues bid. In a queue, gangs go by their place, and every minimum comes
before any spare. Behind a reservation, short work may go first.
"""

import heapq
from collections.abc import Iterable, Iterator

from gangline.engine.context.context import Draft
from gangline.engine.context.gang_state import Turn
from gangline.engine.pending.candidates import Hopefuls
from gangline.engine.plugins.packing import gpus_in
from gangline.engine.quota.order import Bids, Head, Ticket, ticket_for
from gangline.engine.quota.tree import QuotaNode
from gangline.model.gangs import GangOrder
from gangline.model.queues import Amounts
from gangline.model.resources import add_to


class Line:
    def __init__(self, draft: Draft, hopefuls: Hopefuls) -> None:
        self._draft, self._books, self._hopefuls = draft, draft.books, hopefuls
        self._turns: dict[GangOrder, Turn] = {}
        self._first: list[GangOrder] = []
        self._due: dict[QuotaNode, list[Ticket]] = {}  # heaps
        self._called: set[tuple[bool, GangOrder]] = set()
        self._hurried: set[GangOrder] = set()
        self._bids: Bids | None = None  # until two leaves compete

    def has_others_than(self, leaf: QuotaNode) -> bool:
        parked = self._hopefuls.parked
        return len(self._due) > (leaf in self._due) or len(parked) > (leaf in parked)

    def call(self, turn: Turn, spares: bool = False) -> None:
        """A gang that is called again keeps its place."""
        self._turns[turn.place] = turn
        if (spares, turn.place) in self._called:
            return
        self._called.add((spares, turn.place))
        if turn.gang.part_bound and not spares:
            heapq.heappush(self._first, turn.place)
        else:
            heapq.heappush(self._due.setdefault(turn.leaf, []), self._ticket(turn.place, spares))
            self._books.touched.update(turn.leaf.path)

    def hurry(self, turns: Iterable[Turn]) -> None:
        """Within their priority these go first: the shortest, and of those the largest."""
        self._hurried = {turn.place for turn in turns}
        for leaf in {self._turns[place].leaf for place in self._hurried} & self._due.keys():
            self._due[leaf] = sorted(self._ticket(ticket[-1], ticket[0]) for ticket in self._due[leaf])
            self._books.touched.update(leaf.path)

    def close_ranks(self) -> None:
        """After hopefuls have been dropped."""
        self._bids = Bids(self._books.tree)
        self._books.touched.update(account for leaf in (*self._due, *self._hopefuls.parked) for account in leaf.path)

    def __iter__(self) -> Iterator[tuple[Turn, bool]]:
        while self._called or self._hopefuls.parked:
            if self._first:
                spares, place = False, heapq.heappop(self._first)
            else:
                leaf = self._next_leaf()
                if self._a_parked_gang_heads(leaf):
                    self._call_the_parked_gang_of(leaf)
                spares, *_, place = heapq.heappop(self._due[leaf])
                self._books.touched.update(leaf.path)
                if not self._due[leaf]:
                    del self._due[leaf]
            self._called.remove((spares, place))
            yield self._turns[place], spares

    def _ticket(self, place: GangOrder, spares: bool) -> Ticket:
        if place not in self._hurried:
            return ticket_for(place, spares)
        turn = self._turns[place]
        gpus = gpus_in(tuple(turn.least_ask.items()), self._draft.cluster.nodes) if turn.pod_sets else 0
        return ticket_for(place, spares, turn.gang.policy.runtime, gpus)

    def _next_leaf(self) -> QuotaNode:
        leaf: QuotaNode | None = next(iter(self._due or self._hopefuls.parked))
        if leaf and self.has_others_than(leaf):
            self._bids = self._bids or self._hopefuls.elders.bids()
            self._bids.revise(self._books.touched, self._head_of)
            self._books.touched.clear()
            leaf = self._bids.best()
        assert leaf
        return leaf

    def _a_parked_gang_heads(self, leaf: QuotaNode) -> bool:
        parked, due = self._hopefuls.parked.get(leaf), self._due.get(leaf)
        return parked is not None and (due is None or ticket_for(parked[0].place) <= due[0])

    def _call_the_parked_gang_of(self, leaf: QuotaNode) -> None:
        hopeful = self._hopefuls.step_forward(leaf)
        self.call(self._turns.get(hopeful.place) or Turn(self._draft, hopeful.gang))  # the pass may have woken it

    def _head_of(self, leaf: QuotaNode) -> Head | None:
        if self._a_parked_gang_heads(leaf):
            return self._hopefuls.parked[leaf][0].head
        ticket = self._due[leaf][0] if leaf in self._due else None
        return ticket and (ticket, self._ask(self._turns[ticket[-1]], ticket[0]))

    def _ask(self, turn: Turn, spares: bool) -> Amounts:
        if spares:
            return next((pod_set.shape.amounts for pod_set in turn.spares()), {})
        if not turn.pod_sets or turn.kind:
            return {}
        ask = dict(turn.least_ask)
        for hold in self._draft.holds_of(turn.gang.id):  # the books have those already
            add_to(ask, hold.shape.requests, -1)
        return ask
