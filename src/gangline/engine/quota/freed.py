"""What a set of victims takes off the books, summed so that the law can be judged without visiting each."""

from typing import Self

from gangline.engine.quota.tree import QuotaNode
from gangline.model.resources import Requests, add_to

Rank = tuple[QuotaNode, int]  # a leaf, and a priority in it


class FreedUsage:
    def __init__(self) -> None:
        self.sizes: dict[Rank, dict[Requests, int]] = {}  # how many victims there are of each size
        self.by_rank: dict[Rank, dict[str, int]] = {}
        self._by_account: dict[QuotaNode, dict[str, int]] = {}

    @classmethod
    def of_one(cls, leaf: QuotaNode, priority: int, size: Requests) -> Self:
        losses = cls()
        losses.add(leaf, priority, size, +1)
        return losses

    def add(self, leaf: QuotaNode, priority: int, size: Requests, times: int, needs_a_right: bool = True) -> None:
        for account in leaf.path:
            add_to(self._by_account.setdefault(account, {}), size, times)
        if not needs_a_right:
            return
        rank = leaf, priority
        if rank not in self.sizes:
            self.sizes[rank], self.by_rank[rank] = {}, {}
        sizes = self.sizes[rank]
        sizes[size] = sizes.get(size, 0) + times
        add_to(self.by_rank[rank], size, times)
        if not sizes[size]:
            del sizes[size]
        if not sizes:
            del self.sizes[rank], self.by_rank[rank]

    def leaves(self) -> list[QuotaNode]:
        return [account for account in self._by_account if not account.children]

    def of(self, account: QuotaNode, resource: str) -> int:
        return self._by_account[account].get(resource, 0) if account in self._by_account else 0
