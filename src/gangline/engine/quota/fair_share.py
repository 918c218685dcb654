"""Demand up the tree and fair shares down it, worked out again only where a demand has moved."""

from collections.abc import Iterator, Mapping, Sequence

from gangline.engine.quota.shares import Bid, divide
from gangline.engine.quota.tree import QuotaNode, Tree
from gangline.model.resources import add_to


class _Auction:
    """One resource among one set of siblings, as it was last divided."""

    def __init__(self, siblings: Sequence[QuotaNode], resource: str) -> None:
        self._siblings, self._resource = siblings, resource
        self._places = {account: place for place, account in enumerate(siblings)}
        self._bids = [Bid(0, a.quota.get(resource, 0), a.queue.weight, a.queue.priority) for a in siblings]
        self._total: int | None = None
        self._shares = [-1] * len(siblings)

    def bid(self, account: QuotaNode, wanted: int) -> None:
        place = self._places[account]
        if wanted != self._bids[place].wanted:
            self._bids[place], self._total = self._bids[place]._replace(wanted=wanted), None

    def settle(self, total: int) -> list[QuotaNode]:
        """Returns those whose share has moved."""
        if total == self._total:
            return []
        before, self._shares, self._total = self._shares, divide(total, self._bids), total
        moved = [(a, new) for a, old, new in zip(self._siblings, before, self._shares, strict=True) if old != new]
        for account, share in moved:
            account.share[self._resource] = share
        return [account for account, _ in moved]


class Division:
    def __init__(self, tree: Tree, resources: Sequence[str]) -> None:
        families = {None: tree.roots} | {account: account.children for account in tree.walk() if account.children}
        self._auctions: dict[QuotaNode | None, dict[str, _Auction]] = {  # by parent, from the top
            parent: {resource: _Auction(children, resource) for resource in resources}
            for parent, children in families.items()
        }

    def ask(self, leaf: QuotaNode, asked: dict[str, int]) -> None:
        leaf.asked = asked
        for account in leaf.path:
            parent, before = account.parent, _wanted(account)
            account.demand = account.asked | {r: max(account.asked.get(r, 0), n) for r, n in account.reserve.items()}
            wanted = _wanted(account)
            for resource, auction in self._auctions[parent].items():
                auction.bid(account, wanted.get(resource, 0))
            if parent:
                add_to(parent.asked, before.items(), -1)
                add_to(parent.asked, wanted.items())

    def settle(self, capacity: Mapping[str, int]) -> Iterator[QuotaNode]:
        """Yields the accounts whose share has moved."""
        for parent, auctions in self._auctions.items():
            for resource, auction in auctions.items():
                yield from auction.settle((parent.share if parent else capacity)[resource])


def _wanted(account: QuotaNode) -> dict[str, int]:
    return {
        resource: min(amount, account.queue.limit.get(resource, amount)) for resource, amount in account.demand.items()
    }
