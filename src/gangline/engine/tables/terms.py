"""Which pods the cluster's affinity and spread terms select.

Plugins never see a pod's labels, only the terms that select it. So a label that no selector tells apart, such as a
completion index, does not make like pods differ.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import combinations

from msgspec import Struct
from msgspec.structs import replace

from gangline.model.cluster import NAMESPACE_NAME_LABEL
from gangline.model.pods import Pod
from gangline.model.selectors import Labels, Operator, PodSelector, Requirement

_Label = tuple[str, str]

_MAX_IDLE_KEYS = 128  # indexing a key takes a look at every pod, so it outlasts its terms
_MAX_EXPANDED = 4  # each requirement that is expanded doubles the summands


class SelectorTerm(Struct, frozen=True, cache_hash=True):
    """A term that selects the pods that match all of its selectors. Each plugin has its own subclass."""

    selectors: tuple[PodSelector, ...]


def summands_of(selector: PodSelector) -> list[tuple[PodSelector, int]]:
    """Selectors without `NotIn`, each with a sign. The signs of those that select a pod add up to 1 if this one does.

    "Any job but mine" selects nearly every pod, and each job has its own. It is "any job" less "my job": all jobs
    share the first, and the second selects few. Several `NotIn`s are expanded by inclusion and exclusion.
    """
    labels = selector.labels or ()
    negated = [each for each in labels if each.operator is Operator.NOT_IN][:_MAX_EXPANDED]
    if not negated:
        return [(selector, 1)]
    kept = tuple(each for each in labels if each not in negated)
    excluded = [Requirement(each.key, Operator.IN, each.values) for each in negated]
    return [
        (replace(selector, labels=kept + some), (-1) ** size)
        for size in range(len(excluded) + 1)
        for some in combinations(excluded, size)
    ]


class TermIndex:
    """The terms that pods have, and the pods that each selects.

    A method that changes which terms select other pods returns those pods' keys, so that they can be signed again.
    """

    def __init__(self) -> None:
        self._pods: dict[str, Pod] = {}
        self.namespace_labels: dict[str, Labels] = {}
        self._uses: Counter[SelectorTerm] = Counter()
        self._selected: dict[SelectorTerm, set[str]] = {}
        self._selecting: dict[str, set[SelectorTerm]] = {}
        # A term is filed under labels of which a selected pod must have one; failing that, under None.
        self._filed_under: dict[SelectorTerm, list[_Label | None]] = {}
        self._terms_by_label: dict[_Label | None, set[SelectorTerm]] = {}
        self._pods_by_label: dict[str, dict[str, set[str]]] = {}  # only for keys that a term has asked about

    def selecting(self, key: str) -> frozenset[SelectorTerm]:
        """The terms that select this pod."""
        return frozenset(self._selecting.get(key, ()))

    def add_pod(self, pod: Pod) -> None:
        self._pods[pod.key] = pod
        candidates = set(self._terms_by_label.get(None, ()))
        for key, value in pod.labels.items():
            if key in self._pods_by_label:
                self._pods_by_label[key].setdefault(value, set()).add(pod.key)
                candidates.update(self._terms_by_label.get((key, value), ()))
        if selector_terms := {term for term in candidates if self._selects(term, pod)}:
            self._selecting[pod.key] = selector_terms
            for term in selector_terms:
                self._selected[term].add(pod.key)

    def remove_pod(self, pod_key: str) -> None:
        for key, value in self._pods.pop(pod_key).labels.items():
            if (by_value := self._pods_by_label.get(key)) is not None:
                by_value[value].remove(pod_key)
                if not by_value[value]:
                    del by_value[value]
        for term in self._selecting.pop(pod_key, ()):
            self._selected[term].remove(pod_key)

    def acquire(self, selector_terms: Iterable[SelectorTerm]) -> set[str]:
        """Counts one more pod that has these terms. A term is indexed for as long as some pod has it."""
        changed: set[str] = set()
        for term in selector_terms:
            self._uses[term] += 1
            if self._uses[term] == 1:
                changed |= self._register(term)
        return changed

    def release(self, selector_terms: Iterable[SelectorTerm]) -> set[str]:
        """Counts one pod fewer that has these terms."""
        changed: set[str] = set()
        for term in selector_terms:
            self._uses[term] -= 1
            if not self._uses[term]:
                changed |= self._unregister(term)
        return changed

    def set_namespace(self, name: str, labels: Labels | None) -> set[str]:
        if labels is None:
            self.namespace_labels.pop(name, None)
        else:
            self.namespace_labels[name] = labels
        if all(selector.namespace_labels is None for term in self._uses for selector in term.selectors):
            return set()
        pods = [pod for pod in self._pods.values() if pod.namespace == name]
        for pod in pods:
            self.remove_pod(pod.key)
            self.add_pod(pod)
        return {pod.key for pod in pods}

    def _register(self, term: SelectorTerm) -> set[str]:
        if len(self._pods_by_label) > 2 * len(self._terms_by_label) + _MAX_IDLE_KEYS:
            in_use = {label[0] for label in self._terms_by_label if label}
            self._pods_by_label = {key: pods for key, pods in self._pods_by_label.items() if key in in_use}
        requirement = min(_in_requirements(term), key=self._crowding, default=None)
        candidates: Iterable[str] = self._pods
        self._filed_under[term] = [None]
        if requirement:
            by_value = self._pods_with(requirement.key)
            candidates = [key for value in requirement.values for key in by_value.get(value, ())]
            self._filed_under[term] = [(requirement.key, value) for value in requirement.values]
        for label in self._filed_under[term]:
            self._terms_by_label.setdefault(label, set()).add(term)
        selected = self._selected[term] = {key for key in candidates if self._selects(term, self._pods[key])}
        for key in selected:
            self._selecting.setdefault(key, set()).add(term)
        return selected

    def _unregister(self, term: SelectorTerm) -> set[str]:
        del self._uses[term]
        for label in self._filed_under.pop(term):
            self._terms_by_label[label].remove(term)
            if not self._terms_by_label[label]:
                del self._terms_by_label[label]
        selected = self._selected.pop(term)
        for key in selected:
            self._selecting[key].remove(term)
        return selected

    def _crowding(self, requirement: Requirement) -> int:
        """How many needless comparisons filing a term under this requirement would bring."""
        by_value = self._pods_with(requirement.key)
        return sum(
            len(by_value.get(value, ())) + len(self._terms_by_label.get((requirement.key, value), ()))
            for value in requirement.values
        )

    def _pods_with(self, key: str) -> dict[str, set[str]]:
        if key not in self._pods_by_label:
            by_value = self._pods_by_label[key] = {}
            for pod in self._pods.values():
                if key in pod.labels:
                    by_value.setdefault(pod.labels[key], set()).add(pod.key)
        return self._pods_by_label[key]

    def _selects(self, term: SelectorTerm, pod: Pod) -> bool:
        namespace_labels = self.namespace_labels.get(pod.namespace) or {NAMESPACE_NAME_LABEL: pod.namespace}
        return all(selector.selects(pod.labels, pod.namespace, namespace_labels) for selector in term.selectors)


def _in_requirements(term: SelectorTerm) -> Iterator[Requirement]:
    for selector in term.selectors:
        yield from (requirement for requirement in selector.labels or () if requirement.operator is Operator.IN)
