"""Each queue's use, demand and fair share. Use follows the later view.

A pass charges what it plans. Before the next, `revise` counts again the leaves that it or the cluster has touched.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from gangline.engine.cluster.state import ClusterState
from gangline.engine.gangs.usage import Usage
from gangline.engine.quota.fair_share import FairShare
from gangline.engine.quota.tree import QueueHierarchy, QuotaNode
from gangline.engine.tables.capacity import total_free
from gangline.engine.tables.log import ChangeLog
from gangline.engine.tables.view import View
from gangline.model.pods import Pod, Protection
from gangline.model.queues import Amounts
from gangline.model.reasons import QueueForbidden, QueueNotFound, QueueSuspended, Reason
from gangline.model.resources import CPU, GPU, MEMORY, add_to, is_device, total_kai_gpus

Charge = Collection[tuple[str, int]]


class QuotaTree:
    """The queues with their figures. It is good until a node or a Queue changes, and is then built anew."""

    def __init__(
        self, cluster: ClusterState, waiting_demand: Callable[["QuotaTree", str], Amounts], all_shares: bool = False
    ) -> None:
        """`waiting_demand` gives a queue's. With `all_shares`, even resources that govern no queue are divided."""
        self._cluster, self._waiting_demand = cluster, waiting_demand
        offered = (r for r, amounts in cluster.nodes.allocatable.items() if is_device(r) and amounts.any())
        basics = tuple(sorted({CPU, MEMORY, *offered}))
        self.hierarchy = QueueHierarchy(cluster.queues, basics)
        queues = list(self.hierarchy.walk())
        # With no Queue at all there is nobody to share with, and no pass needs the shares.
        self.is_shared = bool(cluster.queues)
        self.has_caps = any(spec.limit or spec.reserve for spec in cluster.queues.values())
        self.changes = ChangeLog[QuotaNode]()  # the queues whose use or share has moved, from the last `revise` on
        self.use: dict[str, int] = {}  # of all
        self.capacity: dict[str, int] = {}  # what schedulable nodes offer, less other schedulers' pods
        self.reservable: dict[str, int] = {}  # for each resource that a queue reserves: what is free or in our use
        self._outdated = {queue for queue in queues if not queue.children}  # leaves that `revise` must count again
        self._borrowers: set[QuotaNode] = set()
        self._unjudged: set[QuotaNode] = set()  # leaves that may have become borrowers, or ceased to be
        self._reserving = [queue for queue in reversed(queues) if any(queue.reserve.values())]
        named = {resource for spec in self.hierarchy.specs.values() for resource in (*spec.quota, *spec.limit)}
        self._divided = sorted({*basics, *named} if all_shares else {r for queue in queues for r in queue.governed})
        self._fair_share = FairShare(self.hierarchy, self._divided) if self.is_shared or all_shares else None
        self.revise(())

    def revise(self, changed: Iterable[str]) -> None:
        """Brings the figures up to date, given the queues whose running or waiting gangs have changed."""
        cluster, terminating = self._cluster, self._terminating_pods()
        self.changes = ChangeLog()
        returning: dict[QuotaNode, dict[str, int]] = {}
        for queue, charge in cluster.returning:
            add_to(returning.setdefault(self.leaf_of(queue), {}), charge)
        for leaf in {*self._outdated, *terminating, *returning, *map(self.leaf_of, changed)}:
            self._recount(leaf, terminating.get(leaf, ()), returning.get(leaf, {}))
        self._outdated = {*terminating, *returning}
        reserved = {resource for queue in self._reserving for resource, amount in queue.reserve.items() if amount}
        self.reservable = {
            r: self._free(cluster.later, r) + cluster.booting.to_come(r) + self.use.get(r, 0) for r in reserved
        }
        if self._fair_share:
            self.capacity = {resource: self._free(cluster.foreign, resource) for resource in self._divided}
            self.changes += self._fair_share.divide(self.capacity)

    @property
    def borrowers(self) -> set[QuotaNode]:
        """The leaves above their quota. No others can be made to give up anything governed."""
        self._borrowers -= self._unjudged
        self._borrowers.update(leaf for leaf in self._unjudged if leaf.is_above_quota)
        self._unjudged.clear()
        return self._borrowers

    def leaf_of(self, queue: str) -> QuotaNode:
        """The leaf that is charged for a queue's work. If the queue is gone, it is the default."""
        return self.hierarchy.leaves.get(queue, self.hierarchy.default)

    def gpus_in(self, charge: Amounts) -> int:
        return sum([amount for resource, amount in charge.items() if self._cluster.nodes.is_gpu(resource)])

    def running_in(self, leaf: QuotaNode) -> Iterator[tuple[int, Protection, Usage]]:
        """What a leaf's running gangs use, by their priority and protection."""
        by_queue = self._cluster.gang_index.usage.by_queue
        names = [q for q in by_queue if self.leaf_of(q) is leaf] if leaf is self.hierarchy.default else [leaf.name]
        for name in names:
            yield from (
                (priority, protection, usage) for (priority, protection), usage in by_queue.get(name, {}).items()
            )

    def charge(self, leaf: QuotaNode, priority: int, protection: Protection, charge: Charge, times: int = 1) -> None:
        """Adds to a leaf's use, or with negative `times` takes from it."""
        add_to(leaf.use_by_priority.setdefault(priority, {}), charge, times)
        add_to(self.use, charge, times)
        for queue in leaf.path:
            add_to(queue.use, charge, times)
            if protection is Protection.NOT_PREEMPTIBLE:
                add_to(queue.protected_use, charge, times)
        self.changes += leaf.path
        self._outdated.add(leaf)
        self._unjudged.add(leaf)

    @contextmanager
    def assuming(self, leaf: QuotaNode, priority: int, protection: Protection, charge: Charge) -> Iterator[None]:
        """Within this block, the leaf is charged so much more."""
        self.charge(leaf, priority, protection, charge)
        try:
            yield
        finally:
            self.charge(leaf, priority, protection, charge, -1)

    def refusal(self, name: str, namespace: str, is_part_bound: bool) -> Reason | None:
        """Why a queue takes no gang from this namespace. One that is suspended or no leaf still completes a gang."""
        if fault := self.hierarchy.broken.get(name):
            return QueueNotFound(name, fault)
        queue = self.hierarchy.nodes.get(name)
        if queue is None:
            return QueueNotFound(name)
        if queue.children and not is_part_bound:
            return QueueForbidden(name)
        if any(each.spec.namespaces is not None and namespace not in each.spec.namespaces for each in queue.path):
            return QueueForbidden(name, namespace)
        home = self._cluster.queue_sources.home_queues.get(namespace, name)
        if home != name and queue.spec.namespaces is None:
            return QueueForbidden(name, namespace, home)
        return QueueSuspended(queue.suspended_by) if queue.suspended_by and not is_part_bound else None

    def with_idle_reserve(self, resource: str) -> str:
        """The names of the first few queues that do not use all their reserve."""
        idle = [q.name for q in reversed(self._reserving) if q.reserve.get(resource, 0) > q.use.get(resource, 0)]
        return ", ".join(idle[:3])

    def committed(self, resource: str, change: Mapping[QuotaNode, int]) -> int:
        """All use of a resource, plus what is reserved and idle, after these changes to some leaves' use."""
        added: dict[QuotaNode, int] = {}  # to each queue's use
        for leaf, amount in change.items():
            for queue in leaf.path:
                added[queue] = added.get(queue, 0) + amount
        total = self.use.get(resource, 0) + sum(change.values())
        for queue in self._reserving:  # children before their parents
            if (idle := queue.reserve.get(resource, 0) - queue.use.get(resource, 0) - added.get(queue, 0)) > 0:
                for above in queue.path:
                    added[above] = added.get(above, 0) + idle
                total += idle
        return total

    def _free(self, view: View, resource: str) -> int:
        if resource == GPU and self._cluster.queue_sources.counting_all_gpus:
            return total_kai_gpus(view.nodes.allocatable, partial(total_free, view))
        return total_free(view, resource)

    def _terminating_pods(self) -> dict[QuotaNode, list[Pod]]:
        cluster, by_leaf = self._cluster, dict[QuotaNode, list[Pod]]()
        for pod in filter(cluster.is_ours, map(cluster.pods.__getitem__, cluster.terminating)):
            if pod.node not in cluster.gang_index.outside:
                by_leaf.setdefault(self.leaf_of(cluster.queue_of(pod)), []).append(pod)
        return by_leaf

    def _recount(self, leaf: QuotaNode, terminating: Iterable[Pod], returning: Amounts) -> None:
        """Counts a leaf afresh. Terminating pods are demand, since they will be made again; stuck ones are use."""
        use, protected = list(leaf.use.items()), list(leaf.protected_use.items())
        self.charge(leaf, 0, Protection.NONE, use, -1)
        for queue in leaf.path:
            add_to(queue.protected_use, protected, -1)
        leaf.use_by_priority.clear()
        for priority, protection, usage in self.running_in(leaf):
            self.charge(leaf, priority, protection, usage.use.items())
        demand = dict(returning)
        for pod in terminating:
            if self._cluster.is_stuck(pod.key):
                self.charge(leaf, pod.priority, Protection.NONE, self._cluster.shape_of(pod).charge)
            else:
                add_to(demand, self._cluster.shape_of(pod).charge)
        if self._fair_share:
            add_to(demand, leaf.use.items())
            add_to(demand, self._waiting_demand(self, leaf.name).items())
            self._fair_share.set_demand(leaf, demand)
