"""Which pods the cluster's affinity and spread terms select.

A *probe* is one such term. Rules never see a pod's labels, only the probes that select it, so a label that
no selector tells apart (a completion index, say) does not make like pods differ.
"""

from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec import Struct

from gangline.model.cluster import NAMESPACE_NAME_LABEL
from gangline.model.pods import Pod
from gangline.model.selectors import Labels, Operator, PodSelector, Requirement

_Label = tuple[str, str]

_MAX_IDLE_KEYS = 128  # indexing a key takes a look at every pod, so it outlasts its probes


class Probe(Struct, frozen=True, cache_hash=True):
    """Selects the pods that match all of its selectors. Each kind of rule has its own subclass."""

    selectors: tuple[PodSelector, ...]


class ProbeIndex:
    """Methods that change which probes select other pods return those pods' keys."""

    def __init__(self) -> None:
        self._pods: dict[str, Pod] = {}
        self.namespace_labels: dict[str, Labels] = {}
        self._owners: Counter[Probe] = Counter()
        self._selected: dict[Probe, set[str]] = {}
        self._selecting: dict[str, set[Probe]] = {}
        # A probe is filed under labels of which a selected pod must have one; failing that, under None.
        self._filed_under: dict[Probe, list[_Label | None]] = {}
        self._probes_by_label: dict[_Label | None, set[Probe]] = {}
        self._pods_by_label: dict[str, dict[str, set[str]]] = {}  # only for keys that a probe has asked about

    def selecting(self, key: str) -> frozenset[Probe]:
        return frozenset(self._selecting.get(key, ()))

    def add_pod(self, pod: Pod) -> None:
        self._pods[pod.key] = pod
        candidates = set(self._probes_by_label.get(None, ()))
        for key, value in pod.labels.items():
            if key in self._pods_by_label:
                self._pods_by_label[key].setdefault(value, set()).add(pod.key)
                candidates.update(self._probes_by_label.get((key, value), ()))
        if probes := {probe for probe in candidates if self._selects(probe, pod)}:
            self._selecting[pod.key] = probes
            for probe in probes:
                self._selected[probe].add(pod.key)

    def remove_pod(self, pod_key: str) -> None:
        for key, value in self._pods.pop(pod_key).labels.items():
            if (by_value := self._pods_by_label.get(key)) is not None:
                by_value[value].remove(pod_key)
                if not by_value[value]:
                    del by_value[value]
        for probe in self._selecting.pop(pod_key, ()):
            self._selected[probe].remove(pod_key)

    def acquire(self, probes: Iterable[Probe]) -> set[str]:
        changed: set[str] = set()
        for probe in probes:
            self._owners[probe] += 1
            if self._owners[probe] == 1:
                changed |= self._register(probe)
        return changed

    def release(self, probes: Iterable[Probe]) -> set[str]:
        changed: set[str] = set()
        for probe in probes:
            self._owners[probe] -= 1
            if not self._owners[probe]:
                changed |= self._unregister(probe)
        return changed

    def set_namespace(self, name: str, labels: Labels | None) -> set[str]:
        if labels is None:
            self.namespace_labels.pop(name, None)
        else:
            self.namespace_labels[name] = labels
        if all(selector.namespace_labels is None for probe in self._owners for selector in probe.selectors):
            return set()
        pods = [pod for pod in self._pods.values() if pod.namespace == name]
        for pod in pods:
            self.remove_pod(pod.key)
            self.add_pod(pod)
        return {pod.key for pod in pods}

    def _register(self, probe: Probe) -> set[str]:
        if len(self._pods_by_label) > 2 * len(self._probes_by_label) + _MAX_IDLE_KEYS:
            in_use = {label[0] for label in self._probes_by_label if label}
            self._pods_by_label = {key: pods for key, pods in self._pods_by_label.items() if key in in_use}
        requirement = min(_in_requirements(probe), key=self._crowding, default=None)
        candidates: Iterable[str] = self._pods
        self._filed_under[probe] = [None]
        if requirement:
            by_value = self._pods_with(requirement.key)
            candidates = [key for value in requirement.values for key in by_value.get(value, ())]
            self._filed_under[probe] = [(requirement.key, value) for value in requirement.values]
        for label in self._filed_under[probe]:
            self._probes_by_label.setdefault(label, set()).add(probe)
        selected = self._selected[probe] = {key for key in candidates if self._selects(probe, self._pods[key])}
        for key in selected:
            self._selecting.setdefault(key, set()).add(probe)
        return selected

    def _unregister(self, probe: Probe) -> set[str]:
        del self._owners[probe]
        for label in self._filed_under.pop(probe):
            self._probes_by_label[label].remove(probe)
            if not self._probes_by_label[label]:
                del self._probes_by_label[label]
        selected = self._selected.pop(probe)
        for key in selected:
            self._selecting[key].remove(probe)
        return selected

    def _crowding(self, requirement: Requirement) -> int:
        """How many needless comparisons filing a probe under this requirement would bring."""
        by_value = self._pods_with(requirement.key)
        return sum(
            len(by_value.get(value, ())) + len(self._probes_by_label.get((requirement.key, value), ()))
            for value in requirement.values
        )

    def _pods_with(self, key: str) -> dict[str, set[str]]:
        if key not in self._pods_by_label:
            by_value = self._pods_by_label[key] = {}
            for pod in self._pods.values():
                if key in pod.labels:
                    by_value.setdefault(pod.labels[key], set()).add(pod.key)
        return self._pods_by_label[key]

    def _selects(self, probe: Probe, pod: Pod) -> bool:
        namespace_labels = self.namespace_labels.get(pod.namespace) or {NAMESPACE_NAME_LABEL: pod.namespace}
        return all(selector.selects(pod.labels, pod.namespace, namespace_labels) for selector in probe.selectors)


def _in_requirements(probe: Probe) -> Iterator[Requirement]:
    for selector in probe.selectors:
        yield from (requirement for requirement in selector.labels or () if requirement.operator is Operator.IN)
