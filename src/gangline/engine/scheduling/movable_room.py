"""The most room that moves could gather on each node, by sums. It spares nearly every gang the search."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from gangline.engine.cluster.request import PodSet
from gangline.engine.context.context import PassContext
from gangline.engine.pending.proofs import ResourceNoFit
from gangline.engine.placement.fit import allowed_nodes, big_enough
from gangline.engine.plugins.packing import free_gpus
from gangline.engine.plugins.resources import with_room
from gangline.engine.preemption.moves import SETTLED_AFTER
from gangline.engine.tables.arrays import Floats, Ints, Mask
from gangline.engine.tables.capacity import free_after, schedulable


class MovableRoom:
    """The bounds for one pass. They count no chain of moves, in which a pod takes the room that another has left."""

    def __init__(self, context: PassContext) -> None:
        self._context, self._nodes, self._later = context, context.nodes, context.cluster.later
        self._freeable: dict[str, Ints] = {}
        self._has_no_room: dict[ResourceNoFit, bool] = {}
        self._open = schedulable(self._nodes)

    def could_hold(self, pod_sets: Sequence[PodSet], needed: int) -> bool:
        """Whether so many of these members could fit. A move frees nothing, so the idle room must be enough in all."""
        proof = ResourceNoFit.of(pod_sets, needed)
        if proof not in self._has_no_room:
            lacks = not self._is_enough_idle(proof) or proof.holds(self._nodes, self._with_all_moved)
            self._has_no_room[proof] = lacks
        return not self._has_no_room[proof]

    def nodes_for(self, pod_sets: Sequence[PodSet]) -> Mask:
        """The nodes where moves could make room for any of these members."""
        shapes = (each.shape for each in pod_sets)
        nodes: Mask = np.any(
            [with_room(x.requests, self._with_all_moved, big_enough(self._nodes, x)) for x in shapes], 0
        )
        return nodes

    @cached_property
    def next_to_settle(self) -> float:
        """When a pod that is too young to be moved no longer is."""
        columns, now = self._context.cluster.running_pods().columns, self._context.now
        settles = columns["started"] + SETTLED_AFTER
        return float(settles.min(where=self._in_movable_queues & (settles > now), initial=math.inf))

    def _is_enough_idle(self, proof: ResourceNoFit) -> bool:
        """A moved pod keeps its GPU model, so only the models that the members could have count for GPUs."""
        models, usable = self._nodes.models().codes, np.zeros(self._nodes.size, bool)
        for where, _, _ in proof.members:
            usable |= allowed_nodes(self._nodes, where)
        alike = self._open & np.isin(models, models[usable])
        for resource in {resource for _, least, _ in proof.members for resource, _ in least}:
            asked = sorted(dict(least).get(resource, 0) for _, least, count in proof.members for _ in range(count))
            among = usable | (alike if self._nodes.is_gpu(resource) else self._open)
            if self._later.free(resource).sum(where=among, dtype=float) < sum(asked[: proof.needed]):
                return False
        return True

    def _with_all_moved(self, resource: str) -> Ints:
        if resource not in self._freeable:
            running = self._context.cluster.running_pods()
            amounts = running.requests.get(resource, 0.0) * self._could_move
            freed: Floats = np.bincount(running.columns["row"], amounts, self._nodes.size).astype(float)
            self._freeable[resource] = free_after(self._later, resource, freed)
        return self._freeable[resource]

    @cached_property
    def _in_movable_queues(self) -> Mask:
        """By slot."""
        running, quota = self._context.cluster.running_pods(), self._context.quota
        is_movable = np.array([name is not None and quota.leaf_of(name).is_movable for name in running.queues])
        found: Mask = running.columns["used"] & running.columns["evictable"] & is_movable[running.columns["queue"]]
        return found

    @cached_property
    def _could_move(self) -> Mask:
        """By slot: the pods for whose GPUs some other node of their model has room."""
        running, models = self._context.cluster.running_pods(), self._nodes.models()
        free, rows = free_gpus(self._later) * self._open, running.columns["row"]
        largest, second = np.zeros((2, models.size), np.int64)
        np.maximum.at(largest, models.codes, free)
        is_largest = free == largest[models.codes]
        np.maximum.at(second, models.codes, free * ~is_largest)
        is_alone = is_largest & (np.bincount(models.codes, is_largest, models.size) == 1)[models.codes]
        elsewhere = np.where(is_alone, second[models.codes], largest[models.codes])
        gpus = sum(running.requests[r] for r in self._nodes.gpu_resources if r in running.requests)
        is_settled = running.columns["started"] + SETTLED_AFTER <= self._context.now
        found: Mask = self._in_movable_queues & is_settled & (gpus <= elsewhere[rows])
        return found
