"""Which leaf has the next turn.

Down the queue tree: a sibling that stays within its quota with its next gang, else one that stays within its fair
share, and among equals the one that uses least of its share.
"""

import heapq
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from gangline.engine.quota.tree import QuotaNode, Tree
from gangline.model.gangs import GangOrder
from gangline.model.queues import Amounts

# Whether it is for spares; then a place, with a declared runtime and a size after the priority. The lowest is first.
Ticket = tuple[bool, bool, int, float, int, GangOrder]
Head = tuple[Ticket, Amounts]  # the first in a leaf's line, and what it asks for


def ticket_for(place: GangOrder, spares: bool = False, runtime: float = math.inf, gpus: int = 0) -> Ticket:
    return spares, place[0], place[1], runtime, -gpus, place


class _Bid(NamedTuple):
    tier: int
    ratio: float
    ticket: Ticket
    leaf: QuotaNode


class Bids:
    """Only the accounts that are named to `revise` are judged again."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._of: dict[QuotaNode, _Bid | None] = {}
        self._below: dict[QuotaNode | None, list[tuple[_Bid, QuotaNode]]] = {}  # heaps, with outdated bids too

    def copy(self) -> "Bids":
        bids = Bids(self._tree)
        bids._of, bids._below = self._of.copy(), {parent: heap.copy() for parent, heap in self._below.items()}
        return bids

    def revise(self, accounts: Iterable[QuotaNode], head_of: Callable[[QuotaNode], Head | None]) -> None:
        """With each leaf, name all the accounts above it."""
        for account in sorted(accounts, key=lambda account: -len(account.path)):
            leaf = self.best(account) if account.children else account
            head = leaf and head_of(leaf)
            bid = _judge(account, leaf, *head) if leaf and head else None
            is_new, self._of[account] = bid != self._of.get(account), bid
            if bid and is_new:
                self._enter(bid, account)

    def best(self, parent: QuotaNode | None = None) -> QuotaNode | None:
        heap = self._below.get(parent, [])
        while heap and heap[0][0] != self._of[heap[0][1]]:
            heapq.heappop(heap)
        return heap[0][0].leaf if heap else None

    def _enter(self, bid: _Bid, account: QuotaNode) -> None:
        heap, siblings = self._below.setdefault(account.parent, []), self._tree.siblings_of(account)
        if len(heap) > 2 * len(siblings):
            heap[:] = sorted((its, sibling) for sibling in siblings if (its := self._of.get(sibling)))
        else:
            heapq.heappush(heap, (bid, account))


def _judge(account: QuotaNode, leaf: QuotaNode, ticket: Ticket, ask: Amounts) -> _Bid:
    def stays_within(bounds: Amounts) -> bool:
        return all(account.use.get(r, 0) + ask.get(r, 0) <= bounds.get(r, 0) for r in account.governed)

    ratio = max(_ratio(account.use.get(r, 0), account.share.get(r, 0), ask.get(r, 0)) for r in account.governed)
    return _Bid(0 if stays_within(account.quota) else 1 if stays_within(account.share) else 2, ratio, ticket, leaf)


def _ratio(use: int, share: int, asked: int) -> float:
    return use / share if share else math.inf if use or asked else 0
