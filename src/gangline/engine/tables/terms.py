"""Which pods the cluster's affinity and spread terms select.

Plugins never see a pod's labels, only the terms that select it. So a label that no selector tells apart, such as a
completion index, does not make like pods differ.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import TypeVar

from msgspec import Struct

from gangline.model.cluster import NAMESPACE_NAME_LABEL
from gangline.model.pods import Pod
from gangline.model.selectors import Labels, Operator, PodSelector, Selector

Key = TypeVar("Key")
Member = TypeVar("Member")

# A label's key and value, where None stands for any value. A pod is filed under its namespace and that one's labels
# too, by keys that no label can have.
_Label = tuple[str, str | None]
_NAMESPACE, _OF_NAMESPACE = " namespace", " namespace's "

_MAX_IDLE_KEYS = 128  # indexing a key's values takes a look at every pod that has it, so it outlasts its terms


class SelectorTerm(Struct, frozen=True, cache_hash=True):
    """A term that selects the pods that match all of its selectors. Each plugin has its own subclass."""

    selectors: tuple[PodSelector, ...]

    @property
    def node_label(self) -> str | None:
        """A label without which on any node the term has no effect, and so selects nobody."""
        return None


class TermIndex:
    """The terms that pods have, and the pods that each selects.

    A method that changes which terms select other pods returns those pods' keys, so that they can be signed again.
    """

    def __init__(self, is_on_a_node: Callable[[str], bool]) -> None:
        self._is_on_a_node = is_on_a_node
        self._by_node_label: dict[str, set[SelectorTerm]] = {}
        self._pods: dict[str, Pod] = {}
        self.namespace_labels: dict[str, Labels] = {}
        self._uses: Counter[SelectorTerm] = Counter()
        self._selected: dict[SelectorTerm, set[str]] = {}
        self._selecting: dict[str, set[SelectorTerm]] = {}
        # A term is filed under labels of which a selected pod must have one.
        self._filed_under: dict[SelectorTerm, set[_Label]] = {}
        self._terms_by_label: dict[_Label, set[SelectorTerm]] = {}
        self._pods_by_key: dict[str, set[str]] = {}
        self._pods_by_value: dict[str, dict[str, set[str]]] = {}  # only for keys that a term has asked about

    def selecting(self, key: str) -> frozenset[SelectorTerm]:
        """The terms that select this pod."""
        return frozenset(self._selecting.get(key, ()))

    def has_all(self, terms: frozenset[SelectorTerm]) -> bool:
        return self._uses.keys() >= terms

    def add_pod(self, pod: Pod) -> None:
        self._pods[pod.key] = pod
        candidates, terms = set[SelectorTerm](), self._terms_by_label
        for key, value in self._labels_of(pod).items():
            (self._pods_by_key.get(key) or self._pods_by_key.setdefault(key, set())).add(pod.key)
            if key in self._pods_by_value:
                self._pods_by_value[key].setdefault(value, set()).add(pod.key)
            if terms:
                candidates.update(terms.get((key, value), ()), terms.get((key, None), ()))
        if selector_terms := {term for term in candidates if self._selects(term, pod)}:
            self._selecting[pod.key] = selector_terms
            for term in selector_terms:
                self._selected[term].add(pod.key)

    def remove_pod(self, pod_key: str) -> None:
        for key, value in self._labels_of(self._pods.pop(pod_key)).items():
            _discard(self._pods_by_key, key, pod_key)
            if key in self._pods_by_value:
                _discard(self._pods_by_value[key], value, pod_key)
        for term in self._selecting.pop(pod_key, ()):
            self._selected[term].remove(pod_key)

    def acquire(self, selector_terms: Iterable[SelectorTerm]) -> set[str]:
        """Counts one more pod that has these terms. A term is indexed for as long as some pod has it."""
        changed: set[str] = set()
        for term in selector_terms:
            self._uses[term] += 1
            if self._uses[term] == 1:
                if term.node_label:
                    self._by_node_label.setdefault(term.node_label, set()).add(term)
                changed |= self._update(term)
        return changed

    def release(self, selector_terms: Iterable[SelectorTerm]) -> set[str]:
        """Counts one pod fewer that has these terms."""
        changed: set[str] = set()
        for term in selector_terms:
            self._uses[term] -= 1
            if not self._uses[term]:
                del self._uses[term]
                if term.node_label:
                    _discard(self._by_node_label, term.node_label, term)
                changed |= self._update(term)
        return changed

    def node_labels_changed(self, keys: Iterable[str]) -> set[str]:
        """Takes note that a node has gained or lost these labels."""
        changed: set[str] = set()
        for key in keys:
            terms = self._by_node_label.get(key)
            if terms and (next(iter(terms)) in self._selected) != self._is_on_a_node(key):
                changed.update(*map(self._update, terms))
        return changed

    def set_namespace(self, name: str, labels: Labels | None) -> set[str]:
        if labels == self.namespace_labels.get(name):
            return set()
        before = {key: self.selecting(key) for key in self._pods_with((_NAMESPACE, name))}
        pods = [self._pods[key] for key in before]
        for key in before:
            self.remove_pod(key)
        if labels is None:
            del self.namespace_labels[name]
        else:
            self.namespace_labels[name] = labels
        for pod in pods:
            self.add_pod(pod)
        return {key for key, terms in before.items() if terms != self.selecting(key)}

    def _update(self, term: SelectorTerm) -> set[str]:
        has_effect = term in self._uses and (not term.node_label or self._is_on_a_node(term.node_label))
        if has_effect == (term in self._selected):
            return set()
        return self._register(term) if has_effect else self._unregister(term)

    def _register(self, term: SelectorTerm) -> set[str]:
        if len(self._pods_by_value) > 2 * len(self._terms_by_label) + _MAX_IDLE_KEYS:
            in_use = {key for key, _ in self._terms_by_label}
            self._pods_by_value = {key: pods for key, pods in self._pods_by_value.items() if key in in_use}
        self._filed_under[term] = min(_ways_to_file(term), key=self._crowding)
        candidates = [key for label in self._filed_under[term] for key in self._pods_with(label)]
        for label in self._filed_under[term]:
            self._terms_by_label.setdefault(label, set()).add(term)
        selected = self._selected[term] = {key for key in candidates if self._selects(term, self._pods[key])}
        for key in selected:
            self._selecting.setdefault(key, set()).add(term)
        return selected

    def _unregister(self, term: SelectorTerm) -> set[str]:
        for label in self._filed_under.pop(term):
            _discard(self._terms_by_label, label, term)
        selected = self._selected.pop(term)
        for key in selected:
            self._selecting[key].remove(term)
        return selected

    def _crowding(self, labels: set[_Label]) -> int:
        """How many needless comparisons filing a term under these labels would bring."""
        return sum([len(self._pods_with(label)) + len(self._terms_by_label.get(label, ())) for label in labels])

    def _pods_with(self, label: _Label) -> Collection[str]:
        key, value = label
        if value is None:
            return self._pods_by_key.get(key, ())
        if key not in self._pods_by_value:
            by_value = self._pods_by_value[key] = {}
            for pod in map(self._pods.__getitem__, self._pods_by_key.get(key, ())):
                by_value.setdefault(pod.labels.get(key) or self._labels_of(pod)[key], set()).add(pod.key)
        return self._pods_by_value[key].get(value, ())

    def _selects(self, term: SelectorTerm, pod: Pod) -> bool:
        of_namespace = self._labels_of_namespace(pod.namespace)
        return all(selector.selects(pod.labels, pod.namespace, of_namespace) for selector in term.selectors)

    def _labels_of_namespace(self, name: str) -> Labels:
        return self.namespace_labels.get(name) or {NAMESPACE_NAME_LABEL: name}

    def _labels_of(self, pod: Pod) -> Labels:
        labels = {**pod.labels, _NAMESPACE: pod.namespace}
        for key, value in self._labels_of_namespace(pod.namespace).items():
            labels[_OF_NAMESPACE + key] = value
        return labels


def _ways_to_file(term: SelectorTerm) -> Iterator[set[_Label]]:
    for selector in term.selectors:
        yield from _labels_required(selector.labels or (), "")
        if selector.namespace_labels is None:
            yield {(_NAMESPACE, name) for name in selector.namespaces}
        elif not selector.namespaces:
            yield from _labels_required(selector.namespace_labels, _OF_NAMESPACE)
    yield {(_NAMESPACE, None)}


def _labels_required(selector: Selector, prefix: str) -> Iterator[set[_Label]]:
    for requirement in selector:
        if requirement.operator is Operator.IN:
            yield {(prefix + requirement.key, value) for value in requirement.values}
        elif requirement.operator is Operator.EXISTS:
            yield {(prefix + requirement.key, None)}


def _discard(sets: dict[Key, set[Member]], key: Key, member: Member) -> None:
    sets[key].remove(member)
    if not sets[key]:
        del sets[key]
