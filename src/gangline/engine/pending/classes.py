"""Waiting gangs in equivalence classes: those that differ only in their place in line."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from gangline.engine.cluster.request import GangRequest, charge_of, count_of, group_members, request_of
from gangline.engine.cluster.state import ClusterState
from gangline.engine.pending.demand import waiting_demand
from gangline.engine.placement.pod_sets import selections
from gangline.engine.placement.variants import variants_of
from gangline.engine.quota.demand import GangDemand, WaitingDemand
from gangline.engine.quota.limits import QuotaRequest
from gangline.engine.quota.tree import QuotaNode
from gangline.engine.quota.usage import QuotaTree
from gangline.model.gangs import Gang, order_of
from gangline.model.pods import GangId, Pod
from gangline.model.reasons import Reason, WaitingForMembers
from gangline.model.resources import add_to


def countable_members(gang: Gang) -> Iterable[Pod]:
    """The members that count as demand: the schedulable ones or, while the gang is gathering, those that it has."""
    return gang.schedulable or (
        pod for each in gang.blocked if isinstance(each.reason, WaitingForMembers) for pod in each.pods
    )


@dataclass(frozen=True)
class ClassKey:
    """What the gangs of one class have in common, which is all that the precheck sees of them."""

    request: GangRequest
    namespace: str
    is_schedulable: bool
    is_part_bound: bool

    @classmethod
    def of(cls, cluster: ClusterState, gang: Gang) -> "ClassKey":
        is_nominated = bool(cluster.nominees) and any(pod.nominated for pod in gang.waiting())
        request = request_of(cluster, gang, group_members(cluster, gang, countable_members(gang)), is_nominated)
        return cls(request, gang.id.namespace, bool(gang.schedulable), gang.part_bound)

    def refusal(self, quota: QuotaTree) -> Reason | None:
        """Why their queue does not take such gangs."""
        return quota.refusal(self.request.queue, self.namespace, self.is_part_bound)

    def variants(self, cluster: ClusterState) -> Sequence["ClassKey"]:
        """The key as confined to each choice of GPU models."""
        if not cluster.has_flavors:
            return (self,)

        def compute() -> list[ClassKey]:
            return [replace(self, request=each) for each in variants_of(cluster, self.request)]

        return cluster.remember_variants(self, compute)

    @property
    def topology_keys(self) -> set[str]:
        """Those of which such gangs require or prefer one domain."""
        constraints = (each for pod_set in self.request.pod_sets for each in pod_set.shape.topology_constraints)
        return {key for each in constraints for key in (each.required, *each.preferred) if key}

    @cached_property
    def least_charge(self) -> dict[str, int]:
        """What the minimum is charged, if it is made of the smallest members."""
        return charge_of(next(selections(self.request.pod_sets, self.request.missing)))

    @cached_property
    def least_requested(self) -> dict[str, int]:
        """What the minimum is sure to request, whichever members and nodes make it up."""
        amounts = [each.shape.amounts for each in self.request.pod_sets]
        return {r: min(each.get(r, 0) for each in amounts) * self.request.missing.total for r in amounts[0]}

    @cached_property
    def has_one_charge(self) -> bool:
        """Whether every way to make the minimum is charged the same."""
        return len(self.request.pod_sets) == 1 or count_of(self.request.pod_sets) == self.request.missing.total


@dataclass(eq=False)
class EquivalenceClass:
    """The waiting gangs that have one key."""

    key: ClassKey
    gangs: dict[GangId, Gang] = field(default_factory=dict)
    demand: tuple[GangDemand | None] | None = None  # of each gang; None until it is asked for

    @cached_property
    def in_order(self) -> list[Gang]:
        return sorted(self.gangs.values(), key=order_of)

    @cached_property
    def by_user(self) -> dict[str, list[Gang]]:
        """Each user's in order."""
        found: dict[str, list[Gang]] = {}
        for gang in self.in_order:
            found.setdefault(gang.user, []).append(gang)
        return found

    @cached_property
    def waits_since(self) -> float:
        return min(gang.waits_since for gang in self.gangs.values())

    def add(self, gang: Gang) -> None:
        self.gangs[gang.id] = gang
        self._forget_order()

    def remove(self, gang: GangId) -> None:
        del self.gangs[gang]
        self._forget_order()

    def _forget_order(self) -> None:
        self.__dict__.pop("in_order", None)
        self.__dict__.pop("by_user", None)
        self.__dict__.pop("waits_since", None)


class EquivalenceClasses:
    """Every waiting gang's class, and what the classes of each queue ask for."""

    def __init__(self, cluster: ClusterState) -> None:
        self.by_key: dict[ClassKey, EquivalenceClass] = {}
        self.of: dict[GangId, EquivalenceClass] = {}
        self._by_queue: dict[str, set[EquivalenceClass]] = {}
        self.topology_keys = Counter[str]()  # how many classes ask to keep to a domain of each
        self._cluster = cluster
        self.revise(cluster.gang_index.waiting)

    def revise(self, gangs: Iterable[GangId]) -> set[EquivalenceClass]:
        """Sorts these gangs in again. Returns the classes that have gained or lost one; some may now be empty."""
        revised = set()
        for name in gangs:
            if old := self.of.pop(name, None):
                revised.add(old)
                old.remove(name)
                if not old.gangs:
                    self._drop(old)
            if gang := self._cluster.gang_index.waiting.get(name):
                new = self.of[name] = self._class_for(ClassKey.of(self._cluster, gang))
                revised.add(new)
                new.add(gang)
        return revised

    def demand_in(self, quota: QuotaTree, queue: str) -> WaitingDemand:
        """What the gangs that wait in this queue, and that it takes, would be charged."""
        total, is_taken, by_user = WaitingDemand(), dict[tuple[str, bool], bool](), dict[str, list[EquivalenceClass]]()
        for each in self._by_queue.get(queue, ()):
            if (who := (each.key.namespace, each.key.is_part_bound)) not in is_taken:
                is_taken[who] = not each.key.refusal(quota)
            if is_taken[who] and (demand := self.demand_of(each)):
                if each.key.request.user:
                    by_user.setdefault(each.key.request.user, []).append(each)
                else:
                    total.add(demand, len(each.gangs))
        for user, theirs in by_user.items():
            for each, count in self._within_the_limit(quota.leaf_of(queue), user, theirs).items():
                if demand := self.demand_of(each):
                    total.add(demand, count)
        return total

    def long_waiting(
        self, quota: QuotaTree, leaf: QuotaNode, cutoff: float
    ) -> Iterator[tuple[Gang, list[QuotaRequest]]]:
        """Of each class in a leaf that could start some day, its first gang that has waited since the cutoff."""
        for each in self._by_queue.get(leaf.name, ()):
            key = each.key
            has_waited = each.waits_since <= cutoff and key.is_schedulable and key.request.missing.total
            if has_waited and self.demand_of(each) and not key.refusal(quota):
                first = next(gang for gang in each.in_order if gang.waits_since <= cutoff)
                yield first, [QuotaRequest(quota, x.request, x.least_charge) for x in key.variants(self._cluster)]

    def _within_the_limit(
        self, leaf: QuotaNode, user: str, classes: list[EquivalenceClass]
    ) -> Counter[EquivalenceClass]:
        """How many gangs of each of one user's classes count: those in line that the user's limit has room for."""
        use, counts = dict(leaf.use_by_user.get(user, {})), Counter[EquivalenceClass]()
        heap = [(order_of(each.in_order[0]), each) for each in classes]
        heapq.heapify(heap)
        while heap:
            _, each = heapq.heappop(heap)
            asked = each.key.least_requested
            if all(use.get(r, 0) + asked[r] <= limit for r, limit in leaf.user_limit.items() if asked.get(r)):
                add_to(use, asked.items())
                counts[each] += 1
                if counts[each] < len(each.gangs):
                    heapq.heappush(heap, (order_of(each.in_order[counts[each]]), each))
        return counts

    def demand_of(self, each: EquivalenceClass) -> GangDemand | None:
        """What one gang of this class counts for. It is nothing if the gang could never fit."""
        if each.demand is None:
            each.demand = (waiting_demand(self._cluster, each.key.request),)
        return each.demand[0]

    def forget_demand(self) -> None:
        """Call it when the nodes have changed."""
        for each in self.by_key.values():
            each.demand = None

    def _class_for(self, key: ClassKey) -> EquivalenceClass:
        found = self.by_key.get(key)
        if found is None:
            found = self.by_key[key] = EquivalenceClass(key)
            self._by_queue.setdefault(key.request.queue, set()).add(found)
            if keys := key.topology_keys:
                self.topology_keys += Counter(keys)
        return found

    def _drop(self, empty: EquivalenceClass) -> None:
        del self.by_key[empty.key]
        if keys := empty.key.topology_keys:
            self.topology_keys -= Counter(keys)
        queue = empty.key.request.queue
        self._by_queue[queue].remove(empty)
        if not self._by_queue[queue]:
            del self._by_queue[queue]
