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

Asking for cpu and memory can only strand more. So fields 1 to 5, for a pod that asks for GPUs alone, are a *floor*
under the cost of every pod with as many GPUs. Those pods share it, however else they differ.
"""

from collections.abc import Iterable
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from gangline.engine.tables.arrays import EVERY_ROW, Ints, Mask, Rows
from gangline.engine.tables.nodes import NodeTable, is_gpu
from gangline.engine.tables.view import View
from gangline.model.gpus import GPU_PART, PARTS
from gangline.model.pod_spec import PodSpec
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

    def holding_one(self, value: int) -> int:
        return 0 if value < 0 else (2**self.bits - 1 if value >> self.bits else value) << self.shift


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
_BELOW_THE_FLOOR = 2**DOMAIN.shift  # the fields that it leaves out add up to less
_WORST = np.int64(2**63 - 1)


class _Asked(NamedTuple):
    """The requests that packing reads."""

    gpus: int
    cpu: int = 0
    memory: int = 0


def cost(view: View, requests: Requests) -> Ints:
    """The cost of the next such pod on every node."""
    asked = _asked(requests, view.nodes.gpu_patterns)
    if asked is None:
        return view.derive("cost of a slot", lambda rows: _cost_of_a_slot(view, rows, 0))

    def on_one(row: int) -> int:
        cpus_left = (view.free(CPU).item(row) - asked.cpu) // 1000
        return _gpu_fields_on(view, asked, row) + _CPUS_LEFT.holding_one(cpus_left) + view.nodes.name_ranks().item(row)

    return view.derive(("cost", asked), lambda rows: cost_after(view, requests, rows, 0), on_one)


def cost_after(view: View, requests: Requests, rows: Rows, earlier: Ints | int) -> Ints:
    """The cost of a pod that follows `earlier` like ones onto each of these nodes.

    It means nothing where they do not fit.
    """
    asked = _asked(requests, view.nodes.gpu_patterns)
    if asked is None:
        return _cost_of_a_slot(view, rows, earlier)
    return _gpu_fields(view, asked, rows, earlier) + _last_fields(view, (earlier + 1) * asked.cpu, rows)


def cheapest(view: View, requests: Requests, among: Mask, bias: Ints) -> int:
    """The row, of at least one, where cost and bias add up to the least. It prices only those with a low floor."""
    asked = _asked(requests, view.nodes.gpu_patterns)
    if asked is None:
        return int(np.where(among, cost(view, requests) + bias, _WORST).argmin())
    gpus = _Asked(asked.gpus)
    floor = view.derive(("floor", gpus), partial(_gpu_fields, view, gpus), partial(_gpu_fields_on, view, gpus))
    biased = np.where(among, floor + bias, _WORST)
    row = int(biased.argmin())
    rows = (biased < biased.item(row) + _BELOW_THE_FLOOR).nonzero()[0]
    if len(rows) > 1:
        row = rows.item((biased[rows] + _last_fields(view, asked.cpu, rows)).argmin())
    if above := _gpu_fields_on(view, asked, row) - floor.item(row):  # it would strand GPUs there, and may not elsewhere
        rows = (biased < biased.item(row) + above + _BELOW_THE_FLOOR).nonzero()[0]
        row = rows.item((cost_after(view, requests, rows, 0) + bias[rows]).argmin())
    return row


@lru_cache(maxsize=1024)
def _asked(requests: Requests, patterns: tuple[str, ...]) -> _Asked | None:
    """None for a pod that asks for nothing but its slot."""
    amounts = dict(requests)
    if amounts.keys() == {PODS}:
        return None
    return _Asked(gpus_in(requests, patterns), amounts.get(CPU, 0), amounts.get(MEMORY, 0))


def _gpu_fields(view: View, asked: _Asked, rows: Rows, earlier: Ints | int = 0) -> Ints:
    """Fields 1, 2 and 4."""
    usable_before = free_gpus(view, rows) - earlier * asked.gpus
    usable_after = gpus_left = usable_before - asked.gpus
    for resource, per_gpu in _least_per_gpu(view.nodes):
        amount = asked.cpu if resource == CPU else asked.memory
        before = view.free(resource)[rows] - earlier * amount
        theirs = per_gpu if isinstance(per_gpu, int) else per_gpu[rows]
        usable_before = np.minimum(usable_before, before // theirs)
        usable_after = np.minimum(usable_after, (before - amount) // theirs)
    total = _STRANDED.holding(usable_before - usable_after + (_STRANDED_BIAS - asked.gpus))
    total += _GPUS_LEFT.holding(gpus_left)
    return total if asked.gpus else total + _ON_GPU_NODE.holding(installed_gpus(view.nodes)[rows])


def _gpu_fields_on(view: View, asked: _Asked, row: int) -> int:
    """As `_gpu_fields`, for one node, in a tenth of the time."""
    usable_before = 0
    for resource in view.nodes.gpu_resources:
        usable_before += min(view.free(resource).item(row), _MAX_GPUS)
    usable_after = gpus_left = usable_before - asked.gpus
    for resource, per_gpu in _least_per_gpu(view.nodes):
        before, theirs = view.free(resource).item(row), per_gpu if isinstance(per_gpu, int) else per_gpu.item(row)
        usable_before = min(usable_before, before // theirs)
        usable_after = min(usable_after, (before - (asked.cpu if resource == CPU else asked.memory)) // theirs)
    total = _STRANDED.holding_one(usable_before - usable_after + _STRANDED_BIAS - asked.gpus)
    total += _GPUS_LEFT.holding_one(gpus_left)
    return total if asked.gpus else total + _ON_GPU_NODE.holding_one(installed_gpus(view.nodes).item(row))


def _last_fields(view: View, cpu: Ints | int, rows: Rows) -> Ints:
    """Fields 6 and 7, once so much more cpu is taken."""
    return _CPUS_LEFT.holding((view.free(CPU)[rows] - cpu) // 1000) + view.nodes.name_ranks()[rows]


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


def _least_per_gpu(nodes: NodeTable) -> list[tuple[str, Ints | int]]:
    """How much cpu, and how much memory, keeps one GPU usable. One that no node offers is left out."""

    def of(resource: str) -> Ints | int:
        share = nodes.allocatable[resource] / np.maximum(installed_gpus(nodes), 1)
        least: Ints = np.maximum(share * _USABLE_SHARE, 1).astype(np.int64)
        distinct: set[int] = set(least[installed_gpus(nodes) > 0].tolist())
        return distinct.pop() if len(distinct) == 1 else least  # dividing by one number is much quicker

    return nodes.remember(
        "least per gpu", lambda: [(each, of(each)) for each in (CPU, MEMORY) if np.any(nodes.allocatable.get(each, 0))]
    )


def gpus_held(specs: Iterable[PodSpec], patterns: tuple[str, ...]) -> float:
    """How many GPUs such pods have or ask for. Claims count by their devices, and may come to a part of one."""
    charges = [spec.requests if spec.charged is None else spec.charged for spec in specs]
    parts = sum(amount for charge in charges for resource, amount in charge if resource == GPU_PART)
    whole = sum(gpus_in(charge, patterns) for charge in charges)
    return round(whole + parts / PARTS, 3) if parts % PARTS else whole + parts // PARTS


@lru_cache(maxsize=1024)
def gpus_in(requests: Requests, patterns: tuple[str, ...]) -> int:
    """How many GPUs these requests ask for, by the patterns of the setting `gpuResources`."""
    return min(sum(amount for resource, amount in requests if is_gpu(resource, patterns)), _MAX_GPUS)
