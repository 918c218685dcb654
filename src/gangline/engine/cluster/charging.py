"""What GPUs cost a queue: by model or in all, and a slice as its part of a card."""

import math
from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction
from typing import TypeVar

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from gangline.engine.tables.arrays import Ints
from gangline.engine.tables.gpus import Flavor, parts_column
from gangline.engine.tables.nodes import NodeTable, is_gpu
from gangline.model.gpus import AT, GPU_PART, PARTS, WHOLE, in_whole_cards, is_slice, model_in, of_model, without_model
from gangline.model.queues import UNLIMITED, Amounts, Queue
from gangline.model.reasons import Denial, OverLimit
from gangline.model.resources import GPU, MAX_AMOUNT, PODS, Requests, add_to, kai_gpus

_MAX_UNITS = 10**6  # beyond so many in a GPU, parts are rounded up

WithFigures = TypeVar("WithFigures", OverLimit, Denial)
Rates = list[tuple[str, Ints | int]]  # the nodes' resources that add up to one of a quota, and what a unit counts for


class Charging(Struct, frozen=True, cache_hash=True):
    """How this cluster's GPUs are charged, which follows from its queues and nodes.

    Amounts are integers, so where there are slices, nvidia.com/gpu is counted in `units` of which every slice is a
    whole number: with MIG, in sevenths. `in_units` and `in_gpus` convert at the edges.
    """

    gpu_patterns: tuple[str, ...]
    by_model: bool = False  # a quota, limit or reserve names a model
    as_kai: bool = False  # a queue of KAI's is in use, whose figures count a 3g slice as 3
    slices: frozenset[str] = frozenset()  # the resources that are charged as nvidia.com/gpu too
    units: int = 1

    @classmethod
    def of(cls, queues: Mapping[str, Queue], nodes: NodeTable) -> "Charging":
        named = {r for q in queues.values() for r in (*q.quota, *q.limit, *q.reserve, *(q.user_limit or ()))}
        as_kai = any(each.counts_all_gpus for each in queues.values())
        charging = cls(nodes.gpu_patterns, any(AT in resource for resource in named), as_kai)
        if nodes.has_parts and not as_kai:
            charging = replace(charging, units=PARTS)
        if not nodes.slices or GPU not in map(without_model, named):
            return charging
        # A slice that has quotas of its own is not counted twice.
        apart = {without_model(resource) for each in queues.values() for resource in each.quota} - {GPU}
        parts = [(resource, part) for resource, part in nodes.slices if resource not in apart]
        units = 1 if as_kai else min(math.lcm(charging.units, *(part.denominator for _, part in parts)), _MAX_UNITS)
        return replace(charging, slices=frozenset(resource for resource, _ in parts) - {GPU}, units=units)

    @property
    def varies(self) -> bool:
        """Whether what a pod is charged depends on its node."""
        return self.by_model or self.units > 1

    def charge(self, requests: Requests, flavor: Flavor) -> Requests:
        """What these requests cost on the nodes of a flavor. With no flavor, every slice counts as a whole card."""
        if flavor.is_reserved:
            return tuple([each for each in requests if each[0] == PODS])
        if not self.varies and not self.slices:
            return in_whole_cards(requests) if self.as_kai else requests
        charge, parts = dict(requests), dict(flavor.parts or ())
        cards = [(r, amount) for r, amount in requests if r == GPU or r in self.slices]
        claimed = -(-charge.pop(GPU_PART, 0) * self.units // PARTS)
        if total := claimed + sum(amount * self._rate(r, parts.get(r, WHOLE)) for r, amount in cards):
            charge[GPU] = min(total, MAX_AMOUNT)
        if self.by_model and flavor.model:
            add_to(charge, [(of_model(r, flavor.model), n) for r, n in charge.items() if is_gpu(r, self.gpu_patterns)])
        return tuple(sorted(charge.items()))

    def rates(self, nodes: NodeTable, resource: str) -> Rates:
        """How to sum a resource of a quota over nodes. Do not write to them."""
        if AT not in resource and (resource != GPU or not (self.as_kai or self.slices or self.units > 1)):
            return [(resource, 1)]
        return nodes.remember(("rates", self, resource), lambda: list(self._rates(nodes, resource)))

    def gpus_in(self, charge: Iterable[tuple[str, int]]) -> float:
        """How many GPUs a charge comes to."""
        patterns, slices = self.gpu_patterns, self.slices
        return sum([self.in_gpus(r, amount) for r, amount in charge if is_gpu(r, patterns) and r not in slices])

    def in_gpus(self, resource: str, amount: int) -> float:
        """An amount as users count it. It stays an integer where it is one."""
        if self.units == 1 or without_model(resource) != GPU or amount >= UNLIMITED:
            return amount
        return amount / self.units if amount % self.units else amount // self.units

    def for_users(self, reason: WithFigures) -> WithFigures:
        """The same with its amounts as users count them."""
        if self.units == 1:
            return reason
        names = ("asked", "left", "cap") if isinstance(reason, OverLimit) else ("use", "quota", "share")
        return replace(reason, **{name: self.in_gpus(reason.resource, getattr(reason, name)) for name in names})

    def in_units(self, queues: Mapping[str, Queue]) -> Mapping[str, Queue]:
        """The queues with their figures as the engine counts them."""

        def scaled(amounts: Amounts) -> Amounts:
            return {r: min(n * self.units, UNLIMITED) if without_model(r) == GPU else n for r, n in amounts.items()}

        if self.units == 1:
            return queues
        return {
            name: replace(
                each,
                quota=scaled(each.quota),
                limit=scaled(each.limit),
                reserve=scaled(each.reserve),
                user_limit=each.user_limit and scaled(each.user_limit),
            )
            for name, each in queues.items()
        }

    def _rate(self, resource: str, part: Fraction) -> int:
        return max(kai_gpus(resource), 1) if self.as_kai else math.ceil(part * self.units)

    def _rates(self, nodes: NodeTable, resource: str) -> Iterator[tuple[str, Ints | int]]:
        plain, model = without_model(resource), model_in(resource)
        has_it = nodes.models().among((model,)) if AT in resource else nodes.present
        if AT in resource and not nodes.is_gpu(plain):
            return
        if plain != GPU:
            yield plain, has_it.astype(np.int64)
            return
        for source in nodes.allocatable:
            if source == GPU or source in self.slices or (self.as_kai and kai_gpus(source)):
                column = parts_column(nodes, (source,))
                by_code = [self._rate(source, parts[0][1] if parts else WHOLE) for parts in column.code_of]
                yield source, np.array(by_code, np.int64)[column.codes] * has_it


def gpu_resources_in(requests: Requests, patterns: tuple[str, ...]) -> Requests:
    """Those of the requests that are for GPUs or their slices."""
    return tuple([each for each in requests if is_gpu(each[0], patterns) or each[0] == GPU or is_slice(each[0])])
