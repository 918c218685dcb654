"""A pod's shape: what every plugin made of it. Pods of one shape are interchangeable in every decision."""

from functools import lru_cache
from weakref import WeakValueDictionary

from gangline.engine.plugins.interface import NodeFilter, Plugin, PodFilter, Scorer, Subject
from gangline.engine.plugins.packing import gpus_in
from gangline.engine.plugins.registry import FILTERS, SCORERS
from gangline.engine.plugins.resources import Resources
from gangline.engine.plugins.topology import OneDomain
from gangline.engine.tables.terms import SelectorTerm
from gangline.engine.tables.view import Footprint
from gangline.model.pod_spec import PodSpec
from gangline.model.resources import Requests

_PLUGINS = FILTERS + SCORERS


class Shape:
    """The plugins' values for some like pods. Shapes are interned, so two are equal only if they are one object."""

    def __init__(self, requests: Requests, charge: Requests, gpus: int, plugins: tuple[Plugin, ...]) -> None:
        self.requests, self.amounts = requests, dict(requests)  # what must fit on a node; quota code never reads these
        self.charge = charge  # what its queue is charged; fit code never reads this
        self.gpus = gpus  # for packing, lost work and metrics
        self.node_filters = tuple(each for each in plugins if isinstance(each, NodeFilter))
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


class Shapes:
    """Signs pods. A shape is forgotten with the last pod that has it."""

    def __init__(self, gpu_patterns: tuple[str, ...]) -> None:
        self._gpu_patterns = gpu_patterns
        self._by_subject: WeakValueDictionary[tuple[Subject, Requests], Shape] = WeakValueDictionary()
        self._by_plugins: WeakValueDictionary[tuple[tuple[Plugin, ...], Requests], Shape] = WeakValueDictionary()

    def sign(self, subject: Subject, charge: Requests) -> Shape:
        shape = self._by_subject.get((subject, charge))
        if shape is None:
            plugins, requests = (
                tuple(x for each in _PLUGINS if (x := each.sign(subject)) is not None),
                subject.spec.requests,
            )
            gpus = gpus_in(requests, self._gpu_patterns)
            shape = self._by_plugins.get((plugins, charge)) or Shape(requests, charge, gpus, plugins)
            self._by_subject[subject, charge] = self._by_plugins[plugins, charge] = shape
        return shape


@lru_cache(maxsize=4096)
def selector_terms_of(spec: PodSpec) -> frozenset[SelectorTerm]:
    return frozenset(term for plugin in _PLUGINS for term in plugin.selector_terms(spec))
