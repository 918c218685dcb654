"""What an API server fills in from other objects, for manifests that have not been through one."""

from collections.abc import Callable
from functools import cached_property

from msgspec.structs import replace

from gangline.formats.kubernetes import volumes, wire
from gangline.formats.kubernetes.pod_policy import SYSTEM_CLASSES
from gangline.model.cluster import ClusterObject
from gangline.model.owners import PriorityClass
from gangline.model.pods import Pod
from gangline.model.volumes import StorageClass, VolumeClaim


class ServerDefaults:
    """Gives pods their priority and claims their default class.

    A class may come after the objects that need it, so they are noted first and filled in at the end.
    """

    def __init__(self, objects: dict[tuple[type, str], ClusterObject], warn: Callable[[str], None]) -> None:
        self._objects, self._warn = objects, warn
        self._classes_of_pods: dict[str, str] = {}  # for those with no priority
        self._classless_claims: set[str] = set()

    def note(self, key: str, wired: wire.Object) -> None:
        if isinstance(wired, wire.Pod):
            self._classes_of_pods.pop(key, None)
            if wired.spec.priority is None:
                self._classes_of_pods[key] = wired.spec.priority_class_name
        elif isinstance(wired, volumes.VolumeClaim):
            self._classless_claims.discard(key)
            if wired.takes_default_class:
                self._classless_claims.add(key)

    def fill_in(self) -> None:
        self._resolve_priorities()
        self._resolve_storage_classes()

    def priority_of(self, spec: wire.PodSpec) -> int:
        """The priority that such a pod will get. Ask only once every file is read."""
        if spec.priority is not None:
            return spec.priority
        return found.value if (found := self._priority_classes.get(spec.priority_class_name)) else 0

    @cached_property
    def _priority_classes(self) -> dict[str, PriorityClass]:
        """By name, and under "" the default."""
        classes = {name: PriorityClass(name, value) for name, value in SYSTEM_CLASSES.items()}
        for item in self._objects.values():
            if isinstance(item, PriorityClass):
                classes |= dict.fromkeys([item.key, *[""] * item.is_default], item)
        return classes

    def _resolve_priorities(self) -> None:
        if not self._classes_of_pods:
            return
        classes = self._priority_classes
        for key, name in self._classes_of_pods.items():
            pod, found = self._objects[Pod, key], classes.get(name)
            if found and isinstance(pod, Pod):
                policy = pod.policy if found.may_evict else replace(pod.policy, may_evict=False)
                self._objects[Pod, key] = replace(pod, priority=found.value, policy=policy)
        for name in sorted(set(self._classes_of_pods.values()) - set(classes) - {""}):
            self._warn(f"PriorityClass {name} is not in the files, so its pods count as priority 0")

    def _resolve_storage_classes(self) -> None:
        objects = self._objects.values() if self._classless_claims else ()
        default = min((item.key for item in objects if isinstance(item, StorageClass) and item.is_default), default="")
        for key in self._classless_claims:
            if isinstance(claim := self._objects[VolumeClaim, key], VolumeClaim):
                self._objects[VolumeClaim, key] = replace(claim, request=replace(claim.request, storage_class=default))
