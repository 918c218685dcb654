"""A pod's shape: what every rule made of it. Pods of one shape are interchangeable in every decision."""

from functools import lru_cache
from weakref import WeakValueDictionary

from gangline.engine.plugins.interface import NodeConstraint, PodConstraint, Preference, Rule, Subject
from gangline.engine.plugins.registry import CONSTRAINTS, PREFERENCES
from gangline.engine.plugins.resources import Resources
from gangline.engine.plugins.topology import OneDomain
from gangline.engine.tables.terms import Probe
from gangline.engine.tables.view import Footprint
from gangline.model.pod_spec import Needs
from gangline.model.resources import Requests

_RULES = CONSTRAINTS + PREFERENCES


class Shape:
    """Interned, so two shapes are equal only if they are the same object."""

    def __init__(self, requests: Requests, rules: tuple[Rule, ...]) -> None:
        self.requests, self.amounts = requests, dict(requests)
        self.node_constraints = tuple(rule for rule in rules if isinstance(rule, NodeConstraint))
        self.pod_constraints = tuple(rule for rule in rules if isinstance(rule, PodConstraint))
        self.resources = next(rule for rule in rules if isinstance(rule, Resources))
        self.preferences = tuple(rule for rule in rules if isinstance(rule, Preference))
        self.relies_on = frozenset(mark for rule in self.pod_constraints for mark in rule.relies_on())
        self.is_sociable = bool(self.relies_on)
        self.topology_keys = frozenset(key for rule in self.pod_constraints for key in rule.topology_keys())
        self.bonds = next((rule.bonds for rule in rules if isinstance(rule, OneDomain)), ())
        self.kin = tuple(rule for rule in rules if not isinstance(rule, OneDomain))  # equal if only bonds differ
        self.footprint = Footprint(requests, frozenset(mark for rule in rules for mark in rule.marks()))
        awaited = [mark for rule in rules for mark in rule.nominee_marks()]
        self.nominee_footprint = Footprint(requests, self.footprint.marks.union(awaited)) if awaited else self.footprint


class Shapes:
    """Signs pods. A shape is forgotten with the last pod that has it."""

    def __init__(self) -> None:
        self._by_subject: WeakValueDictionary[Subject, Shape] = WeakValueDictionary()
        self._by_rules: WeakValueDictionary[tuple[Rule, ...], Shape] = WeakValueDictionary()

    def sign(self, subject: Subject) -> Shape:
        shape = self._by_subject.get(subject)
        if shape is None:
            rules = tuple(signed for rule in _RULES if (signed := rule.sign(subject)) is not None)
            shape = self._by_rules.get(rules) or Shape(subject.needs.requests, rules)
            self._by_subject[subject] = self._by_rules[rules] = shape
        return shape


@lru_cache(maxsize=4096)
def probes_of(needs: Needs) -> frozenset[Probe]:
    return frozenset(probe for rule in _RULES for probe in rule.probes(needs))
