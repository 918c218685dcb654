"""Which leaf queue has the next turn.

Down the queue tree: a sibling that stays within its quota with its next gang, else one whose next gang is guessed to be
short, else one that stays within its fair share. Among equals it is the one that uses least of its share, and then the
one that has used least lately.
"""

import heapq
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from gangline.engine.cluster.learnt import Learnt
from gangline.engine.quota.tree import QueueHierarchy, QuotaNode
from gangline.model.gangs import GangOrder
from gangline.model.gpus import AT
from gangline.model.queues import Amounts

_WITHIN_QUOTA, _WITHIN_SHARE, _ABOVE_SHARE = range(3)
_SHORT = _WITHIN_SHARE - 0.5

Rank = tuple[bool, bool, int, bool]


class OrderKey(NamedTuple):
    """A turn's place in its leaf's line. The lowest is first."""

    is_elastic: bool  # every minimum comes before any elastic pod
    is_whole: bool  # false for a gang that is bound in part
    negated_priority: int
    is_long: bool  # false for work that is guessed to be short
    runtime: float  # counted only for work that may backfill, so that the shortest goes first
    negated_gpus: int  # likewise, so that of those the largest does
    gang: GangOrder

    @property
    def rank(self) -> Rank:
        """What counts for more than whose turn it is."""
        return self[:4]


def order_key(
    gang: GangOrder, is_elastic: bool = False, runtime: float = math.inf, gpus: int = 0, is_short: bool = False
) -> OrderKey:
    return OrderKey(is_elastic, gang.is_whole, gang.negated_priority, not is_short, runtime, -gpus, gang)


Head = tuple[OrderKey, Sequence[Amounts]]  # the first in a leaf's line, and what each of its variants would be charged
Tiers = tuple[float, ...]


class _QueueKey(NamedTuple):
    """A queue's place among its siblings. The lowest is first."""

    tier: float
    runtime: float  # counted only for short work
    part_of_share_used: float
    recent_use: float  # for each unit of its weight
    head: OrderKey
    leaf: QuotaNode  # whose turn it would be


class QueueOrder:
    """The queues that have a gang in line, in order. Only those that are named to `revise` are judged again."""

    def __init__(self, hierarchy: QueueHierarchy, learnt: Learnt) -> None:
        self._hierarchy, self._learnt = hierarchy, learnt
        self._recent: dict[QuotaNode, int] = {}
        self._keys: dict[QuotaNode, _QueueKey | None] = {}
        self._below: dict[QuotaNode | None, list[tuple[_QueueKey, QuotaNode]]] = {}  # heaps, with outdated keys too

    def copy(self) -> "QueueOrder":
        order = QueueOrder(self._hierarchy, self._learnt)
        order._recent = self._recent
        order._keys, order._below = self._keys.copy(), {parent: heap.copy() for parent, heap in self._below.items()}
        return order

    def revise(self, queues: Iterable[QuotaNode], head_of: Callable[[QuotaNode], Head | None]) -> None:
        """Judges these queues again. With each leaf, name all the queues above it."""
        heads: dict[QuotaNode, Head | None] = {}
        for queue in sorted(queues, key=lambda queue: -len(queue.path)):
            leaf = self.first(queue) if queue.children else queue
            if leaf and leaf not in heads:
                heads[leaf] = head_of(leaf)
            head = leaf and heads[leaf]
            key = self._key_of(queue, leaf, *head) if leaf and head else None
            is_new, self._keys[queue] = key != self._keys.get(queue), key
            if key and is_new:
                self._push(key, queue)

    def first(self, parent: QuotaNode | None = None) -> QuotaNode | None:
        """The leaf that has the next turn, in all or below one queue."""
        heap = self._below.get(parent, [])
        while heap:
            key, queue = heap[0]
            if key == self._keys[queue]:
                return key.leaf
            heapq.heappop(heap)
        return None

    def goes_early(self, leaf: QuotaNode, if_short: bool) -> bool:
        """Whether a leaf, or a queue above it, stays within its quota with the leaf's next gang, or that is short."""
        keys = (self._keys.get(queue) for queue in leaf.path)
        return any(key and key.tier <= (_SHORT if if_short else _WITHIN_QUOTA) for key in keys)

    def _key_of(self, queue: QuotaNode, leaf: QuotaNode, head: OrderKey, charges: Sequence[Amounts]) -> _QueueKey:
        tier, used = _standing(queue, charges[0]) if len(charges) == 1 else min([_standing(queue, x) for x in charges])
        recent = self._recent_use(queue) / max(queue.spec.weight, 1)
        if head.is_long:
            return _QueueKey(tier, math.inf, used, recent, head, leaf)
        return _QueueKey(min(tier, _SHORT), head.runtime, used, recent, head, leaf)

    def _recent_use(self, queue: QuotaNode) -> int:
        if queue not in self._recent:
            below = sum(map(self._recent_use, queue.children))
            self._recent[queue] = below if queue.children else self._learnt.use_by_queue[queue.name]
        return self._recent[queue]

    def _push(self, key: _QueueKey, queue: QuotaNode) -> None:
        heap, siblings = self._below.setdefault(queue.parent, []), self._hierarchy.siblings_of(queue)
        if len(heap) > 2 * len(siblings):
            heap[:] = sorted((its, sibling) for sibling in siblings if (its := self._keys.get(sibling)))
        else:
            heapq.heappush(heap, (key, queue))


def tiers_of(leaf: QuotaNode, charge: Amounts) -> Tiers:
    """How well a leaf and those above it, from the top, can afford a charge. Lower is better.

    A model that no quota names is within every quota, but comes after one that the queue was promised.
    """

    def tier_in(queue: QuotaNode) -> float:
        tier = _standing(queue, charge)[0]
        return tier if tier != _WITHIN_QUOTA or any(map(charge.get, queue.quota)) else _WITHIN_QUOTA + 0.5

    return tuple([tier_in(queue) for queue in reversed(leaf.path)])


def is_below_its_share(leaf: QuotaNode, charges: Sequence[Amounts]) -> bool:
    """Whether a leaf and all above it are, on what one of these charges would count against."""
    return any(all(_standing(queue, charge)[1] < 1 for queue in leaf.path) for charge in charges)


def stays_within_quota(leaf: QuotaNode, charges: Sequence[Amounts]) -> bool:
    return any(_standing(leaf, charge)[0] == _WITHIN_QUOTA for charge in charges)


def _standing(queue: QuotaNode, charge: Amounts) -> tuple[int, float]:
    """A queue's tier with this charge, and the part of its share that it uses. Other models are left aside."""
    compared: Sequence[str] = queue.governed
    if queue.left_out or queue.is_compared_by_model:
        compared = [r for r in compared if queue.counts(r, charge) and (AT not in r or r in charge)]
    is_within_quota, is_within_share, used = True, True, 0.0
    for r in compared:
        use, asked, share = queue.use.get(r, 0), charge.get(r, 0), queue.share.get(r, 0)
        is_within_quota &= use + asked <= queue.quota.get(r, 0)
        is_within_share &= use + asked <= share
        used = max(used, _part_used(use, share, asked))
    return _WITHIN_QUOTA if is_within_quota else _WITHIN_SHARE if is_within_share else _ABOVE_SHARE, used


def _part_used(use: int, share: int, charge: int) -> float:
    if share:
        return use / share
    return math.inf if use or charge else 0
