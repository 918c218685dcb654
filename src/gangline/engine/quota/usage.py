"""Each queue's use, demand and fair share. Use follows the later view.

A pass charges what it plans. Before the next, `revise` counts again the leaves that it or the cluster has touched.
"""

import math
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from gangline.engine.cluster.reach import Filters
from gangline.engine.cluster.state import ClusterState
from gangline.engine.gangs.usage import Usage, add_for
from gangline.engine.quota.capacity import OpenNodes, capacity_of, idle, models_on_offer
from gangline.engine.quota.demand import ByFilters, ModelChoice, Option, WaitingDemand, add_asked
from gangline.engine.quota.fair_share import FairShare
from gangline.engine.quota.tree import QueueHierarchy, QuotaNode
from gangline.engine.tables.capacity import is_down
from gangline.engine.tables.log import ChangeLog
from gangline.model.pods import Pod, Protection
from gangline.model.queues import Amounts
from gangline.model.reasons import QueueForbidden, QueueNotFound, QueueSuspended, Reason
from gangline.model.resources import CPU, MEMORY, add_to, is_device

Charge = Collection[tuple[str, int]]
Value = TypeVar("Value")

_MAX_NODE_SETS = 4096


class QuotaTree:
    """The queues with their figures. It is good until a node or a Queue changes, and is then built anew."""

    def __init__(
        self,
        cluster: ClusterState,
        waiting_demand: Callable[["QuotaTree", str], WaitingDemand],
        all_shares: bool = False,
    ) -> None:
        """`waiting_demand` gives a queue's. With `all_shares`, even resources that govern no queue are divided."""
        self.cluster, self._waiting_demand, self.charging = cluster, waiting_demand, cluster.charging
        offered = (r for r, amounts in cluster.nodes.allocatable.items() if is_device(r) and amounts.any())
        basics = tuple(sorted({CPU, MEMORY, *offered}))
        self.hierarchy = QueueHierarchy(self.charging.in_units(cluster.queues), basics)
        queues = list(self.hierarchy.walk())
        # With no Queue at all there is nobody to share with, and no pass needs the shares.
        self.is_shared = bool(cluster.queues)
        self.has_caps = any(spec.limit or spec.reserve or spec.user_limit for spec in cluster.queues.values())
        self.has_movable = any(queue.is_movable for queue in queues)
        self.changes = ChangeLog[QuotaNode]()  # the queues whose use or share has moved, from the last `revise` on
        self.use: dict[str, int] = {}  # of all
        self.capacity: dict[str, int] = {}  # what there is to share
        self.reservable: dict[str, int] = {}  # for each resource that a queue reserves: what is free or in our use
        self._outdated = {queue for queue in queues if not queue.children}  # leaves that `revise` must count again
        self._borrowers: set[QuotaNode] = set()
        self._unjudged: set[QuotaNode] = set()  # leaves that may have become borrowers, or ceased to be
        self._reserving = [queue for queue in reversed(queues) if any(queue.reserve.values())]
        named = {resource for spec in self.hierarchy.specs.values() for resource in (*spec.quota, *spec.limit)}
        if all_shares and self.charging.by_model:
            named.update(models_on_offer(cluster))
        self._divided = sorted({*basics, *named} if all_shares else {r for queue in queues for r in queue.governed})
        self._fair_share = FairShare(self.hierarchy, self._divided) if self.is_shared or all_shares else None
        self._governed = {r for queue in queues for r in queue.governed}
        # What each leaf's demand is made of:
        self._placed: dict[QuotaNode, dict[str, int]] = {}  # its use, and the pods that will be made again
        self._waiting: dict[QuotaNode, WaitingDemand] = {}
        self._chosen: dict[QuotaNode, dict[Option, int]] = {}  # the models on which its flexible gangs are counted
        self._open_nodes: dict[frozenset[Filters], OpenNodes] = {}
        self._remembered: dict[QuotaNode, dict[Hashable, Any]] = {}  # by top-level queue
        self.revise(())

    def revise(self, changed: Iterable[str]) -> None:
        """Brings the figures up to date, given the queues whose running or waiting gangs have changed."""
        cluster, (terminating, uncharged) = self.cluster, self._terminating_pods()
        self.changes = ChangeLog()
        returning: dict[QuotaNode, dict[str, int]] = {}
        for queue, charge in cluster.returning:
            add_to(returning.setdefault(self.leaf_of(queue), {}), charge)
        recounted = {*self._outdated, *terminating, *returning, *map(self.leaf_of, changed)}
        for leaf in recounted:
            self._recount(leaf, terminating.get(leaf, ()), returning.get(leaf, {}))
        self._outdated = {*terminating, *returning}
        reserved = {resource for queue in self._reserving for resource, amount in queue.reserve.items() if amount}
        self.reservable = {r: idle(cluster, r) + self.use.get(r, 0) for r in reserved}
        if self._fair_share:
            before, self.capacity = self.capacity, {r: capacity_of(cluster, r, uncharged) for r in self._divided}
            if self.charging.varies and (recounted or before != self.capacity):
                recounted |= self._choose_models()
            for leaf in recounted:
                self._fair_share.set_demand(leaf, self._demand_of(leaf))
            for moved in self._fair_share.divide(self.capacity):
                self.changes.append(moved)
                self._remembered.pop(moved.path[-1], None)

    def remember(self, leaf: QuotaNode, key: Hashable, compute: Callable[[], Value]) -> Value:
        """A value that rests on the figures of a leaf and of the queues above it, kept until one of those moves."""
        if not self.cluster.settings.batching:
            return compute()
        known = self._remembered.setdefault(leaf.path[-1], {})
        value: Value | None = known.get((leaf, key))
        if value is None:
            value = known[leaf, key] = compute()
        return value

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
        return math.ceil(self.charging.gpus_in(charge.items()))

    def running_in(self, leaf: QuotaNode) -> Iterator[tuple[int, Protection, Usage]]:
        """What a leaf's running gangs use, by their priority and protection."""
        by_queue = self.cluster.gang_index.usage.by_queue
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
        self._remembered.pop(leaf.path[-1], None)

    def charge_user(self, leaf: QuotaNode, user: str, charge: Charge, times: int = 1) -> None:
        """Goes with `charge`, where the leaf has a limit for each user."""
        add_for(leaf.use_by_user, user, charge, times)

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
        home = self.cluster.queue_sources.home_queues.get(namespace, name)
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

    def _terminating_pods(self) -> tuple[dict[QuotaNode, list[Pod]], list[Pod]]:
        """Ours by leaf, and apart from them those that are stuck on a node that is down, and count for nobody."""
        cluster, by_leaf, uncharged = self.cluster, dict[QuotaNode, list[Pod]](), []
        for pod in filter(cluster.is_ours, map(cluster.pods.__getitem__, cluster.terminating)):
            if cluster.is_stuck(pod.key) and is_down(cluster.nodes)[cluster.nodes.row_of[pod.node]]:
                uncharged.append(pod)
            elif pod.node not in cluster.gang_index.outside:
                by_leaf.setdefault(self.leaf_of(cluster.queue_of(pod)), []).append(pod)
        return by_leaf, uncharged

    def _choose_models(self) -> set[QuotaNode]:
        """Counts each gang that takes several models on one. Returns the leaves for which that has changed."""
        flexible = {leaf: waiting.flexible for leaf, waiting in self._waiting.items() if waiting.flexible}
        firm = {leaf: dict(placed) for leaf, placed in self._placed.items()} if flexible else {}
        for leaf, demand in firm.items():
            for amounts in self._waiting[leaf].firm.values():
                add_to(demand, amounts.items())
        capacity = {resource: self.capacity[resource] for resource in self._governed}
        before, self._chosen = self._chosen, ModelChoice(firm, capacity).choose(flexible)
        return {leaf for leaf in {*before, *self._chosen} if before.get(leaf) != self._chosen.get(leaf)}

    def _demand_of(self, leaf: QuotaNode) -> dict[str, int]:
        """What it has placed, and what waits, up to what the nodes that are open to that could hold."""
        demand, waiting = dict(self._placed[leaf]), self._waiting[leaf].firm
        if leaf in self._chosen:
            waiting = {filters: dict(amounts) for filters, amounts in waiting.items()}
            for option, count in self._chosen[leaf].items():
                add_asked(waiting, option.asked, count)
        for resource in {resource for amounts in waiting.values() for resource in amounts}:
            demand[resource] = demand.get(resource, 0) + self._within_open_nodes(leaf, resource, waiting)
        return demand

    def _within_open_nodes(self, leaf: QuotaNode, resource: str, waiting: ByFilters) -> int:
        asked = {filters: amounts[resource] for filters, amounts in waiting.items() if resource in amounts}
        if resource not in self.capacity:
            return sum(asked.values())

        def capped(filters: frozenset[Filters], amount: int) -> int:
            if filters not in self._open_nodes:
                if len(self._open_nodes) >= _MAX_NODE_SETS:
                    self._open_nodes.clear()
                self._open_nodes[filters] = OpenNodes(self.cluster, filters)
            running = (usage for _, _, usage in self.running_in(leaf))
            return self._open_nodes[filters].cap(resource, amount, leaf.use.get(resource, 0), running)

        total = sum([capped(frozenset((filters,)), amount) for filters, amount in asked.items()])
        return capped(frozenset(asked), total) if len(asked) > 1 else total

    def _recount(self, leaf: QuotaNode, terminating: Iterable[Pod], returning: Amounts) -> None:
        """Counts a leaf afresh. Terminating pods are demand, since they will be made again; stuck ones are use."""
        use, protected = list(leaf.use.items()), list(leaf.protected_use.items())
        self.charge(leaf, 0, Protection.NONE, use, -1)
        for queue in leaf.path:
            add_to(queue.protected_use, protected, -1)
        leaf.use_by_priority.clear()
        leaf.use_by_user.clear()
        for priority, protection, usage in self.running_in(leaf):
            self.charge(leaf, priority, protection, usage.use.items())
            for user, amounts in usage.by_user.items():
                self.charge_user(leaf, user, amounts.items())
        demand = dict(returning)
        for pod in terminating:
            if self.cluster.is_stuck(pod.key):
                self.charge(leaf, pod.priority, Protection.NONE, self.cluster.shape_of(pod).charge)
            else:
                add_to(demand, self.cluster.shape_of(pod).charge)
        if self._fair_share:
            add_to(demand, leaf.use.items())
            self._placed[leaf], self._waiting[leaf] = demand, self._waiting_demand(self, leaf.name)
