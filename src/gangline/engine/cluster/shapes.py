"""A pod's shape: what every plugin made of it. Pods of one shape are interchangeable in every decision."""

from functools import lru_cache
from weakref import WeakValueDictionary

from msgspec.structs import replace

from gangline.engine.cluster.charging import Charging, gpu_resources_in
from gangline.engine.cluster.reach import Filters, Reach
from gangline.engine.plugins.dated import Dated
from gangline.engine.plugins.devices.filters import FreeDevices
from gangline.engine.plugins.flavor import OnFlavor
from gangline.engine.plugins.interface import NodeFilter, Plugin, PodFilter, Scorer, Subject
from gangline.engine.plugins.packing import gpus_in
from gangline.engine.plugins.registry import FILTERS, OPENING, SCORERS
from gangline.engine.plugins.resources import Resources
from gangline.engine.plugins.topology import OneDomain
from gangline.engine.tables.gpus import Flavor
from gangline.engine.tables.terms import SelectorTerm
from gangline.engine.tables.view import Footprint
from gangline.model.gpus import GPU_PART, PARTS, in_whole_cards
from gangline.model.pod_spec import PodSpec
from gangline.model.resources import Requests, is_device

_PLUGINS = FILTERS + SCORERS
_ANY = Flavor()

Likeness = tuple[Filters, Requests]  # members that select the same nodes and ask for the same GPUs get one model


class Shape:
    """The plugins' values for some like pods. Shapes are interned, so two are equal only if they are one object."""

    def __init__(
        self,
        requests: Requests,
        counted: Requests,
        plugins: tuple[Plugin, ...],
        charging: Charging,
        variant_of: "tuple[Shape, Flavor] | None" = None,
    ) -> None:
        """`counted` is the requests as its queue counts them, before models and slices."""
        self._base: Shape | None = variant_of[0] if variant_of else None
        self.flavor = variant_of[1] if variant_of else _ANY
        self.counted, self.plugins = counted, plugins
        self.requests, self.amounts = requests, dict(requests)  # what must fit on a node; quota code never reads these
        self.charge = charging.charge(counted, self.flavor)  # what its queue is charged; fit code never reads this
        cards = in_whole_cards(counted) if any(isinstance(each, FreeDevices) for each in plugins) else requests
        self.gpus = gpus_in(cards, charging.gpu_patterns)  # for packing and metrics
        # For lost work. A part is rounded up to 64ths, so that products with times stay exact.
        part = dict(counted).get(GPU_PART, 0) if self.gpus and cards is not requests else 0
        self.cards = self.gpus - (PARTS - part) * 64 // PARTS / 64 if part else self.gpus
        self.gpu_requests = gpu_resources_in(cards, charging.gpu_patterns)
        # A part of a card is not among the requests. It packs as the card that it may begin.
        self.packed = requests if cards is requests else tuple(sorted((dict(self.gpu_requests) | self.amounts).items()))
        self.gpu_resources = tuple([resource for resource, _ in self.gpu_requests])
        self.node_filters = tuple(each for each in plugins if isinstance(each, NodeFilter))
        self.dated = next((each for each in self.node_filters if isinstance(each, Dated)), None)
        if self.dated and self.dated.own and self.flavor.is_reserved:
            kept = replace(self.dated, keeps_to_its_own=True)
            self.node_filters = tuple(kept if each is self.dated else each for each in self.node_filters)
        if self._base:
            self.node_filters += (OnFlavor(self.flavor, self.gpu_resources),)
        opening = tuple([each for each in self.node_filters if isinstance(each, OPENING)])
        self.reach = Reach(opening, tuple([each for each in requests if is_device(each[0])]), tuple(self.amounts))
        self.likeness: Likeness = opening, self.gpu_requests
        self.pod_filters = tuple(each for each in plugins if isinstance(each, PodFilter))
        self.resources = next(each for each in plugins if isinstance(each, Resources))
        self.tag_filters = tuple(each for each in self.pod_filters if each is not self.resources)
        self.scorers = tuple(each for each in plugins if isinstance(each, Scorer))
        self.relies_on = frozenset(tag for each in self.pod_filters for tag in each.relies_on())
        self.depends_on_pods = bool(self.relies_on)
        self.topology_keys = frozenset(key for each in self.pod_filters for key in each.topology_keys())
        self.topology_constraints = next((x.topology_constraints for x in plugins if isinstance(x, OneDomain)), ())
        # Equal for shapes that differ only in their topology constraints, as the segments of one gang do.
        self.without_topology = tuple(each for each in plugins if not isinstance(each, OneDomain))
        self.footprint = Footprint(requests, frozenset(tag for each in plugins for tag in each.tags()))
        awaited = [tag for each in plugins for tag in each.nominee_tags()]
        self.nominee_footprint = Footprint(requests, self.footprint.tags.union(awaited)) if awaited else self.footprint

    @property
    def base(self) -> "Shape":
        """The shape of such a pod while it waits, before it is confined to a flavor."""
        return self._base or self


class Shapes:
    """Signs pods. A shape is forgotten with the last pod that has it."""

    def __init__(self, charging: Charging) -> None:
        self._charging = charging
        self._confined: WeakValueDictionary[tuple[Shape, Flavor], Shape] = WeakValueDictionary()
        self._by_subject: WeakValueDictionary[tuple[Subject, Requests], Shape] = WeakValueDictionary()
        self._by_plugins: WeakValueDictionary[tuple[tuple[Plugin, ...], Requests], Shape] = WeakValueDictionary()

    def sign(self, subject: Subject, counted: Requests) -> Shape:
        shape = self._by_subject.get((subject, counted))
        if shape is None:
            plugins, requests = (
                tuple(x for each in _PLUGINS if (x := each.sign(subject)) is not None),
                subject.spec.requests,
            )
            shape = self._by_plugins.get((plugins, counted)) or Shape(requests, counted, plugins, self._charging)
            self._by_subject[subject, counted] = self._by_plugins[plugins, counted] = shape
        return shape

    def confined(self, base: Shape, flavor: Flavor) -> Shape:
        """A shape that passes only the nodes of this flavor, and is charged as on those."""
        shape = self._confined.get(key := (base, flavor))
        if shape is None:
            shape = self._confined[key] = Shape(base.requests, base.counted, base.plugins, self._charging, key)
        return shape


@lru_cache(maxsize=1024)
def selector_terms_of(spec: PodSpec) -> frozenset[SelectorTerm]:
    return frozenset(term for plugin in _PLUGINS for term in plugin.selector_terms(spec))
