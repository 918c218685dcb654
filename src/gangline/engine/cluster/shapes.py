"""A pod's shape: what every rule made of it. Pods of one shape are interchangeable in every decision."""

from functools import lru_cache
from weakref import WeakValueDictionary

from gangline.engine.plugins.interface import NodeFilter, Plugin, PodFilter, Scorer, Subject
from gangline.engine.plugins.registry import FILTERS, SCORERS
from gangline.engine.plugins.resources import Resources
from gangline.engine.plugins.topology import OneDomain
from gangline.engine.tables.terms import SelectorTerm
from gangline.engine.tables.view import Footprint
from gangline.model.pod_spec import PodSpec
from gangline.model.resources import Requests

_RULES = FILTERS + SCORERS


class Shape:
    """Interned, so two shapes are equal only if they are the same object."""

    def __init__(self, requests: Requests, rules: tuple[Plugin, ...]) -> None:
        self.requests, self.amounts = requests, dict(requests)
        self.node_filters = tuple(rule for rule in rules if isinstance(rule, NodeFilter))
        self.pod_filters = tuple(rule for rule in rules if isinstance(rule, PodFilter))
        self.resources = next(rule for rule in rules if isinstance(rule, Resources))
        self.preferences = tuple(rule for rule in rules if isinstance(rule, Scorer))
        self.relies_on = frozenset(tag for rule in self.pod_filters for tag in rule.relies_on())
        self.depends_on_pods = bool(self.relies_on)
        self.topology_keys = frozenset(key for rule in self.pod_filters for key in rule.topology_keys())
        self.topology_constraints = next(
            (rule.topology_constraints for rule in rules if isinstance(rule, OneDomain)), ()
        )
        self.kin = tuple(rule for rule in rules if not isinstance(rule, OneDomain))  # equal if only bonds differ
        self.footprint = Footprint(requests, frozenset(tag for rule in rules for tag in rule.tags()))
        awaited = [tag for rule in rules for tag in rule.nominee_tags()]
        self.nominee_footprint = Footprint(requests, self.footprint.tags.union(awaited)) if awaited else self.footprint


class Shapes:
    """Signs pods. A shape is forgotten with the last pod that has it."""

    def __init__(self) -> None:
        self._by_subject: WeakValueDictionary[Subject, Shape] = WeakValueDictionary()
        self._by_rules: WeakValueDictionary[tuple[Plugin, ...], Shape] = WeakValueDictionary()

    def sign(self, subject: Subject) -> Shape:
        shape = self._by_subject.get(subject)
        if shape is None:
            rules = tuple(signed for rule in _RULES if (signed := rule.sign(subject)) is not None)
            shape = self._by_rules.get(rules) or Shape(subject.spec.requests, rules)
            self._by_subject[subject] = self._by_rules[rules] = shape
        return shape


@lru_cache(maxsize=4096)
def selector_terms_of(spec: PodSpec) -> frozenset[SelectorTerm]:
    return frozenset(term for rule in _RULES for term in rule.selector_terms(spec))
