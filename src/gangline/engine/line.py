"""Whose turn is next.

Gangs that are bound in part go first. Then, down the queue tree: a sibling that stays within its quota with its next
gang, else one that stays within its fair share, and among equals the one that uses least of its share. In a queue,
gangs go by their place, and every minimum comes before any spare. Behind a reservation, short work may go first.
"""

import heapq
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gangline.engine.draft import Draft
from gangline.engine.queues.tree import Account
from gangline.engine.scores.packing import gpus_in
from gangline.engine.turns import Turn
from gangline.model.gangs import Place
from gangline.model.queues import Amounts
from gangline.model.resources import add_to

# A place, with a declared runtime and a size after the priority. They count only once the gang has been hurried.
_Key = tuple[bool, int, float, int, Place]


class _Next(NamedTuple):
    """An account's claim to the next turn. The lowest wins."""

    tier: int
    ratio: float
    spares: bool
    key: _Key


class Line:
    def __init__(self, draft: Draft) -> None:
        self._draft, self._books = draft, draft.books
        self._turns: dict[Place, Turn] = {}
        self._first: list[Place] = []
        self._due: dict[Account, list[tuple[bool, _Key]]] = {}  # by leaf, a heap of (for spares, key)
        self._called: set[tuple[bool, Place]] = set()
        self._hurried: set[Place] = set()
        self._next: dict[Account, _Next | None] = {}
        self._bids: dict[Account | None, list[tuple[_Next, str]]] = {}  # by parent, a heap with outdated entries too

    def has_others_than(self, leaf: Account) -> bool:
        return len(self._due) > (leaf in self._due)

    def call(self, turn: Turn, spares: bool = False) -> None:
        """A gang that is called again keeps its place."""
        self._turns[turn.place] = turn
        if (spares, turn.place) in self._called:
            return
        self._called.add((spares, turn.place))
        if turn.gang.part_bound and not spares:
            heapq.heappush(self._first, turn.place)
        else:
            heapq.heappush(self._due.setdefault(turn.leaf, []), (spares, self._key(turn.place)))
            self._books.touched.update(turn.leaf.path)

    def hurry(self, turns: Iterable[Turn]) -> None:
        """Within their priority these go first: the shortest, and of those the largest."""
        self._hurried = {turn.place for turn in turns}
        for leaf in {self._turns[place].leaf for place in self._hurried} & self._due.keys():
            self._due[leaf] = sorted((spares, self._key(key[-1])) for spares, key in self._due[leaf])
            self._books.touched.update(leaf.path)

    def __iter__(self) -> Iterator[tuple[Turn, bool]]:
        while self._called:
            if self._first:
                spares, place = False, heapq.heappop(self._first)
            else:
                leaf = self._next_leaf()
                spares, (*_, place) = heapq.heappop(self._due[leaf])
                self._books.touched.update(leaf.path)
                if not self._due[leaf]:
                    del self._due[leaf]
            self._called.remove((spares, place))
            yield self._turns[place], spares

    def _key(self, place: Place) -> _Key:
        if place not in self._hurried:
            return place[0], place[1], math.inf, 0, place
        turn = self._turns[place]
        gpus = gpus_in(tuple(turn.least_ask.items()), self._draft.ledger.nodes) if turn.groups else 0
        return place[0], place[1], turn.gang.terms.runtime, -gpus, place

    def _next_leaf(self) -> Account:
        if len(self._due) == 1:
            return next(iter(self._due))
        for account in sorted(self._books.touched, key=lambda account: -len(account.path)):
            self._next[account] = bid = self._judge(account)
            if bid:
                heapq.heappush(self._bids.setdefault(account.parent, []), (bid, account.name))
        self._books.touched.clear()
        best = self._best_below(None)
        assert best
        return self._turns[best.key[-1]].leaf

    def _best_below(self, parent: Account | None) -> _Next | None:
        bids, tree = self._bids.get(parent, []), self._books.tree
        while bids and bids[0][0] != self._next[tree.accounts.get(bids[0][1], tree.default)]:
            heapq.heappop(bids)
        return bids[0][0] if bids else None

    def _judge(self, account: Account) -> _Next | None:
        if account.children:
            below = self._best_below(account)
            head = below and (below.spares, below.key)
        else:
            head = self._due[account][0] if account in self._due else None
        if head is None:
            return None
        ask, use = self._ask(self._turns[head[1][-1]], head[0]), account.use

        def stays_within(bounds: Amounts) -> bool:
            return all(use.get(r, 0) + ask.get(r, 0) <= bounds.get(r, 0) for r in account.governed)

        ratio = max(_ratio(use.get(r, 0), account.share.get(r, 0), ask.get(r, 0)) for r in account.governed)
        return _Next(0 if stays_within(account.quota) else 1 if stays_within(account.share) else 2, ratio, *head)

    def _ask(self, turn: Turn, spares: bool) -> Amounts:
        if spares:
            return next((group.shape.amounts for group in turn.spares()), {})
        if not turn.groups or turn.stage:
            return {}
        ask = dict(turn.least_ask)
        for hold in self._draft.holds_of(turn.gang.id):  # the books have those already
            add_to(ask, hold.shape.requests, -1)
        return ask


def _ratio(use: int, share: int, asked: int) -> float:
    return use / share if share else math.inf if use or asked else 0
