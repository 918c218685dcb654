"""Which of the files' manifests get pods: those whose controller has made none yet."""

from collections.abc import Callable, Collection, Mapping

from gangline.formats.errors import InputError, concerning
from gangline.formats.kubernetes import keys
from gangline.formats.kubernetes.expansion import Manifest
from gangline.formats.kubernetes.membership import keys_left_behind
from gangline.model.cluster import ClusterObject
from gangline.model.owners import Job, Workload
from gangline.model.pods import Pod

MAX_EXPANDED_PODS = 100_000
AS_IF_ADMITTED = "is planned as if Kueue had admitted it, whatever its quotas and flavors"


class Manifests:
    """Collects the manifests in the files, and makes the pods of those that have none."""

    def __init__(self, objects: Mapping[tuple[type, str], ClusterObject], warn: Callable[[str], None]) -> None:
        """Starts from `objects`, which so far has only what the files go on top of."""
        self._objects, self._warn, self._is_on_top = objects, warn, bool(objects)
        self._noted: dict[str, tuple[str, Manifest]] = {}  # by kind and key, each with its file

    def note(self, file: str, kind: str, manifest: Manifest) -> None:
        if not manifest.is_begun or self._is_proposed(manifest):
            self._noted[f"{kind} {manifest.metadata.key}"] = file, manifest

    def expand(
        self, add_pods: Callable[[str, Manifest], None], complete: Callable[[Manifest], Manifest | None]
    ) -> None:
        """Makes the pods. Call it once every file is read, since a manifest's pods may be in any of them.

        `complete` gives a manifest what it takes from other objects, or returns None if it has said why it cannot.
        """
        with_pods, left = _owners_with_pods(self._objects.values()) if self._noted else set(), MAX_EXPANDED_PODS
        for name, (file, manifest) in self._noted.items():
            has_pods = not with_pods.isdisjoint(_names_of(manifest, self._objects.get((Workload, name))))
            if why_not := _why_not_expanded(manifest, has_pods):
                if self._is_proposed(manifest) or not has_pods:
                    self._warn(f"{file}: {name} {why_not}")
                continue
            with concerning(f"{file}: {name}"):
                if (whole := complete(manifest)) is None:
                    continue
                if not whole.batches:
                    self._warn(
                        f"{file}: {name} has no pod template where its kind keeps them, so it has no pods to plan"
                    )
                    continue
                if (left := left - whole.size) < 0:
                    raise InputError(
                        f"it has {whole.size:,} pods, and at most {MAX_EXPANDED_PODS:,} are expanded in all"
                    )
                add_pods(file, whole)
            if manifest.kueue_queue:
                self._warn(f"{file}: {name} {AS_IF_ADMITTED}")
            for key in keys_left_behind(manifest.metadata, [batch.template.metadata for batch in whole.batches]):
                self._warn(f"{file}: {name} has {key}, which counts only in its pod template")

    def _is_proposed(self, manifest: Manifest) -> bool:
        """Whether someone is asking about it, as against its being part of a dump."""
        return self._is_on_top or not manifest.metadata.uid


def _owners_with_pods(objects: Collection[ClusterObject]) -> set[str]:
    names = set()
    for item in objects:
        if isinstance(item, Pod):
            names |= {item.controller, item.link.workload if item.link else "", _maker(item)}
    names |= {job.controller for job in objects if isinstance(job, Job) and job.uid in names}
    return names | {
        each.controller for each in objects if isinstance(each, Workload) and {each.uid, each.alias} & names
    }


def _why_not_expanded(manifest: Manifest, has_pods: bool) -> str:
    if has_pods:
        return "has pods already, so no more are made from it; to plan a new one, rename it"
    if manifest.is_begun:
        return "has a status, so its pods are taken to exist; to plan a new one, remove its status and uid"
    if manifest.is_suspended and not manifest.kueue_queue:
        return "is suspended, so it has no pods to plan"
    return ""


def _maker(pod: Pod) -> str:
    """A pod's Job, Deployment or StatefulSet, by kind and name. A manifest has no UID to go by."""
    labels = pod.labels
    if keys.TEMPLATE_HASH in labels:
        return f"Deployment {pod.namespace}/" + pod.name.rpartition(f"-{labels[keys.TEMPLATE_HASH]}-")[0]
    if keys.POD_NAME in labels:
        return f"StatefulSet {pod.namespace}/{pod.name.rpartition('-')[0]}"
    return f"Job {pod.namespace}/{labels.get(keys.JOB_NAME, '')}"


def _names_of(manifest: Manifest, workload: ClusterObject | None) -> list[str]:
    """The names by which pods that exist would show that they are this manifest's."""
    names = [f"{manifest.kind} {manifest.metadata.key}", manifest.metadata.uid]
    return [name for name in (*names, workload.alias if isinstance(workload, Workload) else "") if name]
