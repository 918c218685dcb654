"""The ways to confine a gang to GPU models, so that like members get one and the gang's charge is fixed.

A *variant* is a request like any other, whose shapes pass only the nodes of one flavor. The model is chosen among
variants, outside the searches, so those and the rules of quota need not know that a charge can depend on the node.

Example: a gang of two pods that select no model has two variants on a cluster of H100s and L4s. In one, both pods are
kept to the H100 nodes and charged nvidia.com/gpu@H100, and in the other to the L4 nodes.
"""

from collections.abc import Collection, Iterator, Sequence
from itertools import chain, islice, product

import numpy as np
from msgspec.structs import replace

from gangline.engine.cluster.request import GangRequest, ModelsInUse, PodSet, charge_of, count_of
from gangline.engine.cluster.shapes import Likeness
from gangline.engine.cluster.state import ClusterState
from gangline.engine.placement.empty import viable_when_empty
from gangline.engine.placement.fit import big_enough
from gangline.engine.placement.pod_sets import selections
from gangline.engine.plugins.node_affinity import NodeAffinity
from gangline.engine.tables.gpus import Flavor, parts_column
from gangline.model.gangs import Minimum

_MAX_VARIANTS = 64  # of a gang with several kinds of member; those that give them all one model come first
_ANY = Flavor()

PodSets = tuple[PodSet, ...]


def variants_of(cluster: ClusterState, request: GangRequest, with_booting_nodes: bool = False) -> Sequence[GangRequest]:
    """The request as confined to each choice of models, by their names. It is the request alone if none is needed."""
    if not cluster.has_flavors:
        return (request,)
    missing = Minimum(1) if request.is_elastic else request.missing
    ways = confined(cluster, request.pod_sets, missing, request.models_in_use)
    if with_booting_nodes:  # a model that is too small now may not be then
        to_come = _Variants(cluster, request.pod_sets, missing, request.models_in_use, cluster.booting.gpus)
        ways = list(dict.fromkeys([*to_come.ways(keeps_models=True), *ways]))
    return [request if way == request.pod_sets else replace(request, pod_sets=way) for way in ways]


def least_charge(request: GangRequest) -> dict[str, int]:
    """What a request's minimum, or one of its elastic pods, is charged if it is made of the smallest members."""
    return charge_of(next(selections(request.pod_sets, Minimum(1) if request.is_elastic else request.missing)))


def confined(
    cluster: ClusterState, pod_sets: PodSets, missing: Minimum, in_use: tuple[ModelsInUse, ...] = ()
) -> Sequence[PodSets]:
    """These pod sets in each variant. There is always one, even if the gang could never fit."""
    if not cluster.has_flavors or not any(each.shape.gpu_requests for each in pod_sets):
        return (pod_sets,)
    key = pod_sets, missing, in_use
    return cluster.remember_variants(key, lambda: _Variants(cluster, *key).find())


class _Variants:
    """The search for one request's variants."""

    def __init__(
        self,
        cluster: ClusterState,
        pod_sets: PodSets,
        missing: Minimum,
        in_use: tuple[ModelsInUse, ...],
        booting: Collection[str] = (),
    ) -> None:
        self._cluster, self._pod_sets, self._missing = cluster, pod_sets, missing
        self._booting, self._in_use = booting, {each.likeness: each for each in in_use}
        self._alike: dict[Likeness, list[PodSet]] = {}
        for each in pod_sets:
            if each.shape.gpu_requests:
                self._alike.setdefault(each.shape.likeness, []).append(each)

    def find(self) -> Sequence[PodSets]:
        ways = list(self.ways(keeps_models=True))
        is_lone = count_of(self._pod_sets) == 1 and not self._pod_sets[0].shape.tag_filters  # so each has a node for it
        if is_lone or ways == [self._pod_sets]:
            return ways
        # Where the cluster grows, a model that is too small may be the only one that the gang's limits leave open.
        if self._cluster.charging.by_model and (len(ways) == 1 or self._cluster.settings.cluster_grows):
            return ways
        if possible := [way for way in ways if viable_when_empty(self._cluster.empty, way, self._missing)]:
            return possible
        if self._cluster.charging.by_model or self._in_use:
            return ways[:1]
        ways = list(self.ways(keeps_models=False))
        return [way for way in ways if viable_when_empty(self._cluster.empty, way, self._missing)] or ways[:1]

    def ways(self, keeps_models: bool) -> Iterator[PodSets]:
        """Each choice of flavors, whether or not those nodes could hold the gang."""
        choices = [self._flavors_for(likeness, keeps_models) for likeness in self._alike]
        models = dict.fromkeys(flavor.model for flavors in choices for flavor in flavors)
        on_one_model = (
            product(*([each for each in flavors if each.model == model] or flavors[:1] for flavors in choices))
            for model in models
        )
        combinations = islice(chain(*on_one_model, product(*choices)), 2 * _MAX_VARIANTS)
        for flavors in islice(dict.fromkeys(combinations), _MAX_VARIANTS):
            flavor_of = dict(zip(self._alike, flavors, strict=True))
            yield tuple(self._on(each, flavor_of.get(each.shape.likeness, _ANY)) for each in self._pod_sets)

    def _on(self, pod_set: PodSet, flavor: Flavor) -> PodSet:
        shape = pod_set.shape if flavor == _ANY else self._cluster.confined(pod_set.shape, flavor)
        return pod_set if shape is pod_set.shape else PodSet(shape, pod_set.role, pod_set.count)

    def _flavors_for(self, likeness: Likeness, keeps_models: bool) -> list[Flavor]:
        """The flavors that like members may have. There is at least one."""
        charging, alike, in_use = self._cluster.charging, self._alike[likeness], self._in_use.get(likeness)
        offered = self._offered(alike)
        models = {flavor.model for flavor in offered}
        if charging.by_model:
            is_kept = True
        elif in_use:
            is_kept = len(in_use.models) == 1 and models != {*in_use.models}
            whole = (alike[0].of_size(in_use.members),)
            is_kept = is_kept and any(self._holds(whole, Flavor(model)) for model in models | {*in_use.models})
        else:
            is_kept = keeps_models and len(models) > 1 and count_of(alike) > 1
        if not is_kept:
            return list(dict.fromkeys(Flavor(None, flavor.parts) for flavor in offered)) or [_ANY]
        if in_use:
            return [each for each in offered if each.model in in_use.models] or [Flavor(in_use.models[0])]
        return offered or [Flavor(model) for model in self._selected(likeness)] or [_ANY]

    def _selected(self, likeness: Likeness) -> list[str]:
        """The models that such members select by name. Their limits hold for nodes that are yet to be bought."""
        settings, short = self._cluster.settings, dict(self._cluster.settings.gpu_models)
        named = (x.values_named(settings.gpu_model_label) for x in likeness[0] if isinstance(x, NodeAffinity))
        return sorted({short.get(value, value) for value in chain(*named)})[:_MAX_VARIANTS]

    def _holds(self, pod_sets: PodSets, flavor: Flavor) -> bool:
        kept = tuple(self._on(each, flavor) for each in pod_sets)
        return bool(viable_when_empty(self._cluster.empty, kept, Minimum(count_of(kept))))

    def _offered(self, alike: list[PodSet]) -> list[Flavor]:
        """The flavors of the nodes that would take any of these members if they were empty."""
        nodes, shape = self._cluster.nodes, alike[0].shape
        usable = np.logical_or.reduce([big_enough(nodes, each.shape) for each in alike])
        column = nodes.models()
        if self._booting:
            usable = usable | (nodes.named(self._booting) & (column.codes > 0))
        names = list(column.code_of)
        if self._cluster.charging.units == 1:
            codes = np.flatnonzero(np.bincount(column.codes[usable])).tolist()
            return [Flavor(model) for model in sorted(names[code] or "" for code in codes)]
        sliced = parts_column(nodes, shape.gpu_resources)
        parts = list(sliced.code_of)
        codes = np.flatnonzero(np.bincount((column.codes * len(parts) + sliced.codes)[usable])).tolist()
        pairs = ((names[code // len(parts)] or "", parts[code % len(parts)] or ()) for code in codes)
        return [Flavor(*pair) for pair in sorted(pairs)]
