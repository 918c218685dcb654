"""How well a pod packs onto each node, as one integer cost: the lowest wins.

The cost is a row of bit fields, so that comparing two costs compares these in order:

1. a pod without GPUs goes on a node without GPUs;
2. it strands the fewest GPUs;
3. choosier waiting work needs the node least (`placement.contention`);
4. the fewest GPUs are left over;
5. the node's topology domain is the fullest (`placement.contention`);
6. the fewest whole cpus are left over;
7. the node's name comes first, which makes every cost unique.

A pod that asks for nothing would leave every node as it is, so that one node would get them all. For it, the fewest
pods take the place of 2, 4 and 6.
"""

from functools import lru_cache

import numpy as np
from msgspec import Struct

from gangline.engine.tables.arrays import EVERY_ROW, Ints, Rows
from gangline.engine.tables.nodes import NodeTable, is_gpu
from gangline.engine.tables.view import View
from gangline.model.resources import CPU, MEMORY, PODS, Requests

_ZERO = np.int64(0)


class Field(Struct, frozen=True):
    """A run of bits in the cost."""

    shift: int
    bits: int

    def holding(self, values: Ints) -> Ints:
        """The values, shifted into the field. Those outside its range count as its nearest end."""
        held: Ints = values.clip(_ZERO, np.int64(2**self.bits - 1))
        held <<= self.shift
        return held


_ON_GPU_NODE = Field(61, 1)
_STRANDED = Field(55, 6)
CONTENTION = Field(47, 8)
_GPUS_LEFT = Field(39, 8)
_PODS = _GPUS_LEFT
DOMAIN = Field(28, 11)
_CPUS_LEFT = Field(20, 8)  # the 20 bits below hold the name's rank

# A free GPU is stranded once less than this part of its even share of the node's cpu or memory is free.
_USABLE_SHARE = 0.25
_STRANDED_BIAS = 32  # a pod that uses stranded GPUs lowers their number
_MAX_GPUS = 2**20  # keeps sums of absurd amounts from overflowing


def cost(view: View, requests: Requests) -> Ints:
    """The cost of the next such pod on every node."""
    return view.derive(("packing", requests), lambda rows: cost_after(view, requests, rows, 0))


def cost_after(view: View, requests: Requests, rows: Rows, earlier: Ints | int) -> Ints:
    """The cost of a pod that follows `earlier` like ones onto each of these nodes.

    It means nothing where they do not fit.
    """
    nodes, asked = view.nodes, dict(requests)
    if asked.keys() == {PODS}:
        return _cost_of_a_slot(view, rows, earlier)
    asked_gpus = gpus_in(requests, nodes.gpu_patterns)
    usable_before = free_gpus(view, rows) - earlier * asked_gpus
    usable_after = gpus_left = usable_before - asked_gpus
    left: dict[str, Ints] = {}
    for resource in (CPU, MEMORY):
        amount = asked.get(resource, 0)
        before = view.free(resource)[rows] - earlier * amount
        left[resource] = before - amount
        if (per_gpu := _least_per_gpu(nodes, resource)) is not None:
            theirs = per_gpu if isinstance(per_gpu, int) else per_gpu[rows]
            usable_before = np.minimum(usable_before, before // theirs)
            usable_after = np.minimum(usable_after, left[resource] // theirs)
    total = _STRANDED.holding(usable_before - usable_after + (_STRANDED_BIAS - asked_gpus))
    total += _GPUS_LEFT.holding(gpus_left) + _CPUS_LEFT.holding(left[CPU] // 1000) + nodes.name_ranks()[rows]
    return total if asked_gpus else total + _ON_GPU_NODE.holding(installed_gpus(nodes)[rows])


def _cost_of_a_slot(view: View, rows: Rows, earlier: Ints | int) -> Ints:
    nodes, free = view.nodes, view.free(PODS)
    pods = nodes.allocatable.get(PODS, free)[rows] - free[rows] + earlier
    return _ON_GPU_NODE.holding(installed_gpus(nodes)[rows]) + _PODS.holding(pods) + nodes.name_ranks()[rows]


def free_gpus(view: View, rows: Rows = EVERY_ROW) -> Ints:
    total = np.zeros(view.nodes.present[rows].shape, np.int64)
    for resource in view.nodes.gpu_resources:
        total += np.minimum(view.free(resource)[rows], _MAX_GPUS)
    return total


def installed_gpus(nodes: NodeTable) -> Ints:
    def compute() -> Ints:
        amounts = (np.minimum(nodes.allocatable[resource], _MAX_GPUS) for resource in nodes.gpu_resources)
        return sum(amounts, np.zeros(nodes.size, np.int64))

    return nodes.remember("installed gpus", compute)


def _least_per_gpu(nodes: NodeTable, resource: str) -> Ints | int | None:
    """How much of the resource keeps one GPU usable. None if no node offers it."""

    def compute() -> Ints | int | None:
        if resource not in nodes.allocatable or not nodes.allocatable[resource].any():
            return None
        share = nodes.allocatable[resource] / np.maximum(installed_gpus(nodes), 1)
        least = np.maximum(share * _USABLE_SHARE, 1).astype(np.int64)
        distinct = set(least[installed_gpus(nodes) > 0].tolist())
        return distinct.pop() if len(distinct) == 1 else least  # dividing by one number is much quicker

    return nodes.remember(("least per gpu", resource), compute)


@lru_cache(maxsize=1024)
def gpus_in(requests: Requests, patterns: tuple[str, ...]) -> int:
    """How many GPUs these requests ask for, by the patterns of the setting `gpuResources`."""
    return min(sum(amount for resource, amount in requests if is_gpu(resource, patterns)), _MAX_GPUS)
