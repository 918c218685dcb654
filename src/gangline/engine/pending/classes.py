"""Waiting gangs in lots: those that no queue and no placement can tell apart, but by their place in line."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property

from gangline.engine.cluster.state import ClusterState
from gangline.engine.pending.demand import waiting_demand
from gangline.engine.placement.pod_sets import PodSet, all_of, group_members, outline, selections, total_of
from gangline.model.gangs import Gang, order_of
from gangline.model.pods import GangId
from gangline.model.reasons import WaitingForMembers


@dataclass(eq=False)
class Lot:
    key: Hashable
    sample: Gang
    pod_sets: list[PodSet]  # of the sample: its ready members or, if it is still gathering, those that it has
    has_seats: bool  # members that run or name a node, which makes a gang like no other
    gangs: dict[GangId, Gang] = field(default_factory=dict)
    demand: dict[str, int] | None = None  # of each gang

    @cached_property
    def least_ask(self) -> dict[str, int]:
        return total_of(next(selections(self.pod_sets, self.sample.missing, ())))

    @cached_property
    def in_order(self) -> list[Gang]:
        return sorted(self.gangs.values(), key=order_of)

    @cached_property
    def waits_since(self) -> float:
        return min(gang.waits_since for gang in self.gangs.values())

    def set(self, key: GangId, gang: Gang | None) -> None:
        self.gangs.pop(key, None)
        self.gangs |= {key: gang} if gang else {}
        for name in ("in_order", "waits_since"):
            self.__dict__.pop(name, None)

    @cached_property
    def has_one_ask(self) -> bool:
        """Whether every way to make the minimum is charged the same."""
        return len(self.pod_sets) == 1 or all_of(self.pod_sets).total == self.sample.missing.total


class Lots:
    def __init__(self, cluster: ClusterState) -> None:
        self.all: dict[Hashable, Lot] = {}
        self.of: dict[GangId, Lot] = {}
        self.by_queue: dict[str, set[Lot]] = {}
        self._cluster = cluster
        self.revise(cluster.gang_index.waiting)

    def revise(self, gangs: Iterable[GangId]) -> set[Lot]:
        """Returns the lots that have gained or lost a gang."""
        revised = set()
        for key in gangs:
            if lot := self.of.pop(key, None):
                revised.add(lot)
                lot.set(key, None)
                if not lot.gangs:
                    self._drop(lot)
            if gang := self._cluster.gang_index.waiting.get(key):
                self.of[key] = lot = self._lot_for(gang)
                revised.add(lot)
                lot.set(key, gang)
        return revised

    def demand_of(self, lot: Lot) -> dict[str, int]:
        if lot.demand is None:
            lot.demand = waiting_demand(self._cluster, lot.pod_sets, lot.sample.missing)
        return lot.demand

    def _lot_for(self, gang: Gang) -> Lot:
        gathering = (pod for b in gang.blocked if isinstance(b.reason, WaitingForMembers) for pod in b.pods)
        pod_sets = group_members(self._cluster, gang.schedulable or gathering)
        has_seats = bool(gang.running) or (bool(self._cluster.nominees) and any(p.nominated for p in gang.waiting()))
        terms = gang.queue, gang.id.namespace, gang.priority, gang.policy.protection, gang.policy.may_evict
        key = gang.id if has_seats else (terms, outline(pod_sets), gang.missing, bool(gang.schedulable))
        if key not in self.all:
            self.all[key] = Lot(key, gang, pod_sets, has_seats)
            self.by_queue.setdefault(gang.queue, set()).add(self.all[key])
        return self.all[key]

    def _drop(self, lot: Lot) -> None:
        del self.all[lot.key]
        self.by_queue[lot.sample.queue].remove(lot)
        if not self.by_queue[lot.sample.queue]:
            del self.by_queue[lot.sample.queue]
