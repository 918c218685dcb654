"""Each queue's use, demand and fair share. Use follows the later view.

A pass charges what it plans. `revise` then sets the leaves that it or the cluster has touched back to the ledger.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from gangline.engine.cluster.state import ClusterState
from gangline.engine.gangs.usage import Usage
from gangline.engine.pending.classes import Lots
from gangline.engine.pending.demand import free_in
from gangline.engine.quota.fair_share import Division
from gangline.engine.quota.tree import QuotaNode, Tree
from gangline.model.gangs import Gang
from gangline.model.pods import Pod, Protection
from gangline.model.reasons import QueueForbidden, QueueNotFound, QueueSuspended, Reason
from gangline.model.resources import CPU, MEMORY, add_to, is_device


class QuotaTree:
    def __init__(self, cluster: ClusterState, lots: Lots, with_shares: bool = False) -> None:
        """Good until a node or a queue changes. Only `with_shares` are resources divided that govern nobody."""
        self._cluster, self._lots = cluster, lots
        offered = (r for r, amounts in cluster.nodes.allocatable.items() if is_device(r) and amounts.any())
        basics = tuple(sorted({CPU, MEMORY, *offered}))
        self.tree = Tree(cluster.queues, basics)
        accounts = list(self.tree.walk())
        # With no Queue at all there is nobody to share with, and no pass needs the shares.
        self.is_shared = bool(cluster.queues)
        self.has_caps = any(queue.limit or queue.reserve for queue in cluster.queues.values())
        self.touched: set[QuotaNode] = set()  # accounts whose use has changed since the line last looked
        self.moved: set[QuotaNode] = set()  # whose use or share has, since parking last looked
        self.charged = {account for account in accounts if not account.children}  # leaves, since the last revision
        self.use: dict[str, int] = {}  # of all
        self.capacity: dict[str, int] = {}  # what schedulable nodes offer, less other schedulers' pods
        self.reservable: dict[str, int] = {}  # for each resource that a queue reserves: what is free or in our use
        self._borrowers: set[QuotaNode] = set()
        self._unjudged: set[QuotaNode] = set()  # leaves that may have become borrowers, or ceased to be
        self._leaving: set[QuotaNode] = set()  # leaves that had terminating pods
        self._reserving = [account for account in reversed(accounts) if any(account.reserve.values())]
        named = {resource for queue in self.tree.queues.values() for resource in (*queue.quota, *queue.limit)}
        self._divided = sorted({*basics, *named} if with_shares else {r for a in accounts for r in a.governed})
        self._division = Division(self.tree, self._divided) if self.is_shared or with_shares else None
        self.revise(())

    def revise(self, queues: Iterable[str]) -> None:
        """These are the queues whose running or waiting gangs have changed."""
        cluster, leaving = self._cluster, self._terminating_pods()
        leaves = {*self.charged, *self._leaving, *leaving, *map(self.leaf_of, queues)}
        for leaf in leaves:
            self._recount(leaf, leaving.get(leaf, ()))
        self.charged, self.touched, self._leaving = set(), set(), set(leaving)
        reserved = {resource for account in self._reserving for resource, amount in account.reserve.items() if amount}
        self.reservable = {
            resource: free_in(cluster.later, resource) + self.use.get(resource, 0) for resource in reserved
        }
        if self._division:
            self.capacity = {resource: free_in(cluster.foreign, resource) for resource in self._divided}
            self.moved.update(self._division.settle(self.capacity))

    @property
    def borrowers(self) -> set[QuotaNode]:
        """The leaves above their quota. No others can be made to give up anything governed."""
        self._borrowers -= self._unjudged
        self._borrowers.update(leaf for leaf in self._unjudged if leaf.is_above_quota)
        self._unjudged.clear()
        return self._borrowers

    def holdings_of(self, leaf: QuotaNode) -> Iterator[tuple[int, Protection, Usage]]:
        by_queue = self._cluster.gang_index.usage.by_queue
        for queue in [q for q in by_queue if self.leaf_of(q) is leaf] if leaf is self.tree.default else [leaf.name]:
            yield from ((*standing, holding) for standing, holding in by_queue.get(queue, {}).items())

    def leaf_of(self, queue: str) -> QuotaNode:
        """Running work whose queue is gone, or takes no work, counts under the default."""
        account = self.tree.accounts.get(queue)
        return account if account and not account.children else self.tree.default

    def charge(
        self,
        leaf: QuotaNode,
        priority: int,
        protection: Protection,
        requests: Iterable[tuple[str, int]],
        times: int = 1,
    ) -> None:
        add_to(leaf.use_by_priority.setdefault(priority, {}), requests, times)
        add_to(self.use, requests, times)
        for account in leaf.path:
            add_to(account.use, requests, times)
            if protection is Protection.NOT_PREEMPTIBLE:
                add_to(account.protected_use, requests, times)
        self.touched.update(leaf.path)
        self.moved.update(leaf.path)
        self.charged.add(leaf)
        self._unjudged.add(leaf)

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
        home = self._cluster.queue_sources.home_queues.get(namespace, gang.queue)
        if home != gang.queue and account.queue.namespaces is None:
            return QueueForbidden(gang.queue, namespace, home)
        return QueueSuspended(account.suspended_by) if account.suspended_by and not gang.part_bound else None

    def reservers(self, resource: str) -> str:
        """The first few queues that do not use all their reserve."""
        return ", ".join(
            [a.name for a in reversed(self._reserving) if a.reserve.get(resource, 0) > a.use.get(resource, 0)][:3]
        )

    def spoken_for(self, resource: str, change: Mapping[QuotaNode, int]) -> int:
        """All use of a resource, plus what is reserved and idle, after these changes to some leaves' use."""

        added: Counter[QuotaNode] = Counter()  # to each account's use
        for leaf, amount in change.items():
            added.update(dict.fromkeys(leaf.path, amount))
        total = self.use.get(resource, 0) + sum(change.values())
        for account in self._reserving:  # children before their parents
            if (idle := account.reserve.get(resource, 0) - account.use.get(resource, 0) - added[account]) > 0:
                added.update(dict.fromkeys(account.path, idle))
                total += idle
        return total

    def _terminating_pods(self) -> dict[QuotaNode, list[Pod]]:
        cluster, by_leaf = self._cluster, dict[QuotaNode, list[Pod]]()
        for pod in filter(cluster.is_ours, map(cluster.pods.__getitem__, cluster.terminating)):
            if pod.node not in cluster.gang_index.outside:
                by_leaf.setdefault(self.leaf_of(cluster.queue_of(pod)), []).append(pod)
        return by_leaf

    def _recount(self, leaf: QuotaNode, terminating: Iterable[Pod]) -> None:
        """Terminating pods count as demand, since their controllers will bring them back. Stuck ones count as use."""
        use, protected = list(leaf.use.items()), list(leaf.protected_use.items())
        self.charge(leaf, 0, Protection.NONE, use, -1)
        for account in leaf.path:
            add_to(account.protected_use, protected, -1)
        leaf.use_by_priority.clear()
        for priority, protection, holding in self.holdings_of(leaf):
            self.charge(leaf, priority, protection, holding.use.items())
        asked: dict[str, int] = {}
        for pod in terminating:
            if self._cluster.is_stuck(pod.key):
                self.charge(leaf, pod.priority, Protection.NONE, pod.spec.requests)
            else:
                add_to(asked, pod.spec.requests)
        if self._division:
            add_to(asked, leaf.use.items())
            for lot in self._lots.by_queue.get(leaf.name, ()):
                if not self.refusal(lot.sample):
                    add_to(asked, self._lots.demand_of(lot).items(), len(lot.gangs))
            self._division.ask(leaf, asked)
