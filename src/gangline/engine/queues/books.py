"""Each queue's use, demand and fair share in one pass. Use follows the later view."""

from collections.abc import Iterable, Mapping
from functools import cached_property

from gangline.engine.ledger import Ledger
from gangline.engine.queues.demand import free_in
from gangline.engine.queues.lots import Lots
from gangline.engine.queues.shares import Bid, divide
from gangline.engine.queues.tree import Account, Tree
from gangline.model.gangs import Gang
from gangline.model.pods import Protection
from gangline.model.reasons import QueueForbidden, QueueNotFound, QueueSuspended, Reason
from gangline.model.resources import CPU, MEMORY, add_to, is_device


class Books:
    def __init__(self, ledger: Ledger, lots: Lots, with_shares: bool = False) -> None:
        self._ledger = ledger
        offered = (r for r, amounts in ledger.nodes.allocatable.items() if is_device(r) and amounts.any())
        self._basics = tuple(sorted({CPU, MEMORY, *offered}))
        self.tree = Tree(ledger.queues, self._basics)
        self.leaves = [account for account in self.tree.walk() if not account.children]
        # With no Queue at all there is nobody to share with, and no pass needs the shares.
        self.is_shared = bool(ledger.queues)
        self.has_caps = any(queue.limit or queue.reserve for queue in ledger.queues.values())
        self.touched: set[Account] = set()  # accounts whose use has changed since the line last looked
        for (queue, priority, protection), use in ledger.roster.use.items():
            self.charge(self.leaf_of(queue), priority, protection, use.items())
        self._charge_terminating_pods()
        reserved = {resource for account in self.tree.walk() for resource, amount in account.reserve.items() if amount}
        self.reservable = {
            r: free_in(ledger.later, r) + sum(a.use.get(r, 0) for a in self.tree.roots) for r in reserved
        }
        if self.is_shared or with_shares:
            self._count_demand(lots)
            self._divide(self.tree.roots, self.capacity)

    @cached_property
    def capacity(self) -> dict[str, int]:
        """What schedulable nodes offer, less other schedulers' pods."""
        named = (resource for queue in self.tree.queues.values() for resource in (*queue.quota, *queue.limit))
        return {resource: free_in(self._ledger.foreign, resource) for resource in sorted({*self._basics, *named})}

    def leaf_of(self, queue: str) -> Account:
        """Running work whose queue is gone, or takes no work, counts under the default."""
        account = self.tree.accounts.get(queue)
        return account if account and not account.children else self.tree.default

    def charge(
        self, leaf: Account, priority: int, protection: Protection, requests: Iterable[tuple[str, int]], times: int = 1
    ) -> None:
        add_to(leaf.use_by_priority.setdefault(priority, {}), requests, times)
        for account in leaf.path:
            add_to(account.use, requests, times)
            if protection is Protection.NOT_PREEMPTIBLE:
                add_to(account.protected_use, requests, times)
        self.touched.update(leaf.path)

    def refusal(self, gang: Gang) -> Reason | None:
        """Why the gang's queue does not take it."""
        if fault := self.tree.broken.get(gang.queue):
            return QueueNotFound(gang.queue, fault)
        account = self.tree.accounts.get(gang.queue)
        if account is None:
            return QueueNotFound(gang.queue)
        if account.children:
            return QueueForbidden(gang.queue)
        namespace = gang.id.namespace
        if any(a.queue.namespaces is not None and namespace not in a.queue.namespaces for a in account.path):
            return QueueForbidden(gang.queue, namespace)
        home = self._ledger.intake.home_queues.get(namespace, gang.queue)
        if home != gang.queue and account.queue.namespaces is None:
            return QueueForbidden(gang.queue, namespace, home)
        return QueueSuspended(account.suspended_by) if account.suspended_by and not gang.part_bound else None

    def reservers(self, resource: str) -> str:
        """The first few queues that do not use all their reserve."""
        return ", ".join([a.name for a in self.tree.walk() if a.reserve.get(resource, 0) > a.use.get(resource, 0)][:3])

    def spoken_for(self, resource: str, change: Mapping[Account, int]) -> int:
        """All use of a resource, plus what is reserved and idle, after these changes to some leaves' use."""

        def of(account: Account) -> int:
            use = sum(map(of, account.children)) if account.children else account.use.get(resource, 0)
            return max(use + change.get(account, 0), account.reserve.get(resource, 0))

        return sum(map(of, self.tree.roots))

    def _charge_terminating_pods(self) -> None:
        """They count as demand, since their controllers will bring them back. The stuck ones count as use."""
        ledger = self._ledger
        for pod in filter(ledger.is_ours, map(ledger.pods.__getitem__, ledger.terminating)):
            if pod.node in ledger.roster.outside:
                continue
            leaf = self.leaf_of(ledger.roster.queue_of(pod))
            if ledger.is_stuck(pod.key):
                self.charge(leaf, pod.priority, Protection.NONE, pod.needs.requests)
            else:
                add_to(leaf.demand, pod.needs.requests)

    def _count_demand(self, lots: Lots) -> None:
        for lot in lots.all.values():
            if not self.refusal(lot.sample):
                add_to(self.leaf_of(lot.sample.queue).demand, lots.demand_of(lot).items(), len(lot.gangs))
        for account in reversed(list(self.tree.walk())):
            if not account.children:
                add_to(account.demand, account.use.items())
            for child in account.children:
                add_to(account.demand, ((resource, _wanted(child, resource)) for resource in child.demand))
            for resource, amount in account.reserve.items():
                account.demand[resource] = max(account.demand.get(resource, 0), amount)

    def _divide(self, siblings: list[Account], totals: Mapping[str, int]) -> None:
        for resource, total in totals.items() if siblings else ():
            bids = [
                Bid(_wanted(a, resource), a.quota.get(resource, 0), a.queue.weight, a.queue.priority) for a in siblings
            ]
            for account, share in zip(siblings, divide(total, bids), strict=True):
                account.share[resource] = share
        for account in siblings:
            self._divide(account.children, account.share)


def _wanted(account: Account, resource: str) -> int:
    demand = account.demand.get(resource, 0)
    return min(demand, account.queue.limit.get(resource, demand))
