"""What waiting work counts for. A gang that takes several models is counted once, on one of them."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from gangline.engine.cluster.reach import Filters
from gangline.engine.quota.tree import QuotaNode
from gangline.model.gpus import AT
from gangline.model.queues import Amounts
from gangline.model.resources import GPU, Requests, add_to

_STEPS = 32  # very many like gangs are counted so many at a time that this is their part of the rest

Asked = tuple[tuple[Filters, Requests], ...]  # what members would be charged, by the filters that choose their nodes
ByFilters = dict[Filters, dict[str, int]]


class Option(NamedTuple):
    """What a gang would be charged on one choice of models, beyond what it would on any."""

    charge: Requests
    asked: Asked


class GangDemand(NamedTuple):
    """What one waiting gang counts for."""

    firm: Asked
    options: tuple[Option, ...] = ()  # none, or several of which one counts


@dataclass(slots=True)
class WaitingDemand:
    """What the waiting gangs of one leaf count for."""

    firm: ByFilters = field(default_factory=dict)
    flexible: Counter[tuple[Option, ...]] = field(default_factory=Counter)  # how many gangs have each choice

    def add(self, gang: GangDemand, times: int) -> None:
        add_asked(self.firm, gang.firm, times)
        if gang.options:
            self.flexible[gang.options] += times


def add_asked(total: ByFilters, asked: Asked, times: int) -> None:
    for filters, charge in asked:
        add_to(total.setdefault(filters, {}), charge, times)


class ModelChoice:
    """Decides on which model each flexible gang is counted: on unused quota first, and then where most is lent."""

    def __init__(self, firm: Mapping[QuotaNode, Amounts], capacity: Amounts) -> None:
        """`firm` is each leaf's other demand. `capacity` has the resources that are divided."""
        self._capacity = {resource: amount for resource, amount in capacity.items() if AT in resource}
        self._demand = {leaf: {r: demand.get(r, 0) for r in self._capacity} for leaf, demand in firm.items()}
        self._below_limit: dict[QuotaNode, dict[str, int]] = {}  # what each queue's limits on models leave
        self._limits: dict[QuotaNode, list[dict[str, int]]] = {}  # those of each leaf and the queues above it
        for leaf, demand in firm.items():
            self._limits[leaf] = [self._left_in(queue) for queue in leaf.path if any(AT in r for r in queue.spec.limit)]
            self._use_limits(leaf, demand.items(), 1)
        self._under_quota: dict[QuotaNode, dict[str, int]] = {}  # the demand that counts against each queue's quota
        for leaf, demand in self._demand.items():
            if leaf.model_quota_of:
                add_to(self._under_quota.setdefault(leaf.model_quota_of, {}), demand.items())
        self._chosen: dict[QuotaNode, dict[Option, int]] = {}

    def choose(
        self, flexible: Mapping[QuotaNode, Mapping[tuple[Option, ...], int]]
    ) -> dict[QuotaNode, dict[Option, int]]:
        """For each leaf, how many gangs are counted on each option. Those with the least choice go first."""
        gangs = [
            (leaf, options, count)
            for leaf in sorted(flexible, key=lambda leaf: leaf.name)
            for options, count in sorted(flexible[leaf].items(), key=lambda item: _order_of(item[0]))
        ]
        left = [(leaf, options, self._within_quota(leaf, options, count)) for leaf, options, count in gangs]
        lent = dict(self._capacity)
        for queue, demand in self._under_quota.items():
            add_to(lent, [(r, min(amount, queue.quota.get(r, 0))) for r, amount in demand.items()], -1)
        for leaf, options, count in left:
            while count:
                step = max(count // _STEPS, 1)
                self._count(leaf, min(options, key=lambda option: self._strain(leaf, option, lent)), step)
                count -= step
        return self._chosen

    def _within_quota(self, leaf: QuotaNode, options: Iterable[Option], count: int) -> int:
        """Counts as many like gangs as unused quotas hold. Returns how many are left."""
        queue = leaf.model_quota_of
        if queue is None:
            return count
        demand, capacity = self._under_quota[queue], self._capacity
        for option in options:
            by_model = [(r, amount) for r, amount in option.charge if r in capacity]
            room = [(min(queue.quota.get(r, 0), capacity[r]) - demand[r]) // amount for r, amount in by_model]
            if room and (held := min(count, *room, *self._room_under_limits(leaf, option))) > 0:
                self._count(leaf, option, held)
                add_to(demand, by_model, held)
                count -= held
        return count

    def _strain(self, leaf: QuotaNode, option: Option, lent: Amounts) -> tuple[bool, bool, float, int]:
        """Orders options: under the limits, on a model that is divided, and then by the part of what is lent.

        Of two that differ only in how their GPUs are sliced, the dearer is first, since a share of that covers both.
        """
        demand, is_divided, part = self._demand[leaf], False, 0.0
        for resource, amount in option.charge:
            if resource in demand:
                wanted, is_divided = demand[resource] + amount, True
                beyond = wanted - leaf.quota.get(resource, 0)
                part = max(part, beyond / lent[resource] if lent[resource] > 0 else math.inf)
        is_over = any(room <= 0 for room in self._room_under_limits(leaf, option))
        return is_over, not is_divided, part, -dict(option.charge).get(GPU, 0)

    def _count(self, leaf: QuotaNode, option: Option, times: int) -> None:
        chosen, demand = self._chosen.setdefault(leaf, {}), self._demand[leaf]
        chosen[option] = chosen.get(option, 0) + times
        for resource, amount in option.charge:
            if resource in demand:
                demand[resource] += amount * times
        self._use_limits(leaf, option.charge, times)

    def _left_in(self, queue: QuotaNode) -> dict[str, int]:
        return self._below_limit.setdefault(queue, {r: n for r, n in queue.spec.limit.items() if AT in r})

    def _use_limits(self, leaf: QuotaNode, charge: Collection[tuple[str, int]], times: int) -> None:
        for left in self._limits[leaf]:
            left.update({r: left[r] - amount * times for r, amount in charge if r in left})

    def _room_under_limits(self, leaf: QuotaNode, option: Option) -> list[int]:
        """How many more such gangs each limit on their models allows."""
        return [left[r] // amount for left in self._limits[leaf] for r, amount in option.charge if r in left]


def _order_of(options: tuple[Option, ...]) -> tuple[object, ...]:
    return len(options), [[(resource, -amount) for resource, amount in option.charge] for option in options]
