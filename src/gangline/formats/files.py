"""A cluster from the files of `-f`: what `kubectl get -o json|yaml` prints, or manifests written by hand."""

import math
import re
from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from gangline.formats import wire
from gangline.formats.errors import InputError
from gangline.formats.kinds import KINDS, POD
from gangline.formats.sources import Item, read_items
from gangline.model.cluster import ClusterObject, Job
from gangline.model.pods import Pod

_KIND = re.compile(r"[A-Za-z][A-Za-z0-9-]*")
_API_VERSION = re.compile(r"v1|[a-z0-9.-]+/[a-z0-9-]+")
_KINDS = {kind.name: kind for kind in KINDS}
_SPELLINGS = {name.lower(): name for name in _KINDS}
_BUILT_IN_PRIORITIES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}


class ClusterFiles:
    def __init__(self, paths: Sequence[str]) -> None:
        self.warnings: list[str] = []
        self._objects: dict[tuple[type, str], ClusterObject] = {}
        self._priorities = {name: wire.PriorityClass(value=value) for name, value in _BUILT_IN_PRIORITIES.items()}
        self._classes_of_pods: dict[str, str] = {}  # for pods whose priority no server has filled in
        self._skipped: Counter[str] = Counter()
        for item in read_items(paths, self.warnings.append):
            try:
                self._read_object(item)
            except InputError as error:
                raise InputError(f"{item.file}: {item.kind} {item.name or 'with no name'}: {error}") from None
        self._resolve_priorities()
        self._warn_of_what_is_left_out()

    @property
    def objects(self) -> list[ClusterObject]:
        return list(self._objects.values())

    def _read_object(self, found: Item) -> None:
        file, kind_name, api_version, name, item = found
        _check_type(kind_name, api_version)
        if kind_name == "PriorityClass":
            priority = wire.decode(item, wire.PriorityClass)
            self._priorities[priority.metadata.name] = priority
            self._priorities |= {"": priority} if priority.global_default else {}
            return
        kind = _KINDS.get(kind_name)
        if kind is None or api_version not in ("", kind.api_version):
            self._skipped[f"{kind_name} ({api_version})" if kind else kind_name] += 1
            return
        if not name:
            raise InputError("it has no `metadata.name`")
        wired = wire.decode(item, kind.schema)
        value = kind.read(wired)
        if self._objects.get((kind.model, value.key), value) != value:
            self.warnings.append(f"{file}: {kind_name} {value.key} replaces an earlier one of that name")
        self._objects[kind.model, value.key] = value
        if kind is POD:
            self._classes_of_pods.pop(value.key, None)
            if wired.spec.priority is None:
                self._classes_of_pods[value.key] = wired.spec.priority_class_name

    def _resolve_priorities(self) -> None:
        for key, name in self._classes_of_pods.items():
            pod, found = self._objects[Pod, key], self._priorities.get(name)  # the default class is under ""
            if found and isinstance(pod, Pod):
                terms = replace(pod.terms, may_evict=False) if found.preemption_policy == "Never" else pod.terms
                self._objects[Pod, key] = replace(pod, priority=found.value, terms=terms)
        for name in sorted(set(self._classes_of_pods.values()) - set(self._priorities) - {""}):
            self.warnings.append(f"PriorityClass {name} is not in the files, so its pods count as priority 0")

    def _warn_of_what_is_left_out(self) -> None:
        if self._skipped:
            kinds = ", ".join(f"{count} {kind}" for kind, count in sorted(self._skipped.items()))
            self.warnings.append(f"skipped {kinds}: only nodes, and pods that exist, are planned")
        for job in self._objects.values():
            if isinstance(job, Job) and job.created == math.inf:
                self.warnings.append(f"Job {job.key} is not expanded into pods: only pods that exist are planned")


def _check_type(kind: str, api_version: str) -> None:
    """A slip here would otherwise pass for some other kind of object, and be skipped."""
    if not kind:
        raise InputError("it has no `kind`")
    if (spelling := _SPELLINGS.get(kind.lower(), kind)) != kind:
        raise InputError(f"the kind must be spelled {spelling}")
    if not _KIND.fullmatch(kind):
        raise InputError(f"{kind!r} is not a kind")
    if api_version and not _API_VERSION.fullmatch(api_version):
        raise InputError(f"{api_version!r} is not an apiVersion")
