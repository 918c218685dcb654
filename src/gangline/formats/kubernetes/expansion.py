"""The pods that a manifest would get, once its controller had seen it."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw, field
from msgspec.structs import replace

from gangline.formats.kubernetes import keys, wire
from gangline.formats.workloads.exclusive import Mutation, mutations_of
from gangline.formats.workloads.expressions import as_text, evaluate
from gangline.formats.workloads.outlines import Outline, PartOutline, is_begun
from gangline.formats.workloads.rows import Row

BUILT_IN_KINDS = frozenset({("batch", "Job"), ("apps", "Deployment"), ("apps", "StatefulSet"), ("apps", "ReplicaSet")})

_NEW_HASH = "new"


class _Spec(wire.JobSpec):
    replicas: wire.Count = 1
    completion_mode: str = ""
    template: wire.Pod | None = None
    volume_claim_templates: list[dict[str, Any]] = []


class _Ephemeral(wire.Wire):
    volume_claim_template: dict[str, Any] = {}


class _BuiltIn(wire.Object):
    spec: _Spec = field(default_factory=_Spec)
    status: dict[str, Any] = {}


class Batch(NamedTuple):
    """Some like pods of a manifest. `labels` are expressions, of `index` and of what `scope` has."""

    prefix: str
    pods: int
    template: wire.Pod
    labels: dict[str, str]
    scope: dict[str, Any]
    claim_templates: tuple[dict[str, Any], ...] = ()
    mutation: Mutation | None = None


class Manifest(NamedTuple):
    """An object that makes pods, reduced to the pods that it would make."""

    kind: str
    metadata: wire.Metadata
    controller: wire.OwnerReference  # that its pods would have
    is_suspended: bool
    batches: list[Batch]
    is_begun: bool  # its controller has written a status
    gangs: int = 1
    row: str = ""  # of the table of workloads

    @property
    def kueue_queue(self) -> str:
        return self.metadata.labels.get(keys.KUEUE_QUEUE, "")

    @property
    def size(self) -> int:
        return self.gangs * sum(batch.pods for batch in self.batches)


def built_in_manifest(kind: str, data: wire.Json) -> Manifest | None:
    """The manifest of one of Kubernetes' own kinds that make pods, or None if it has no template."""
    source = wire.decode(data, _BuiltIn)
    metadata, spec = source.metadata, source.spec
    if spec.template is None:
        return None
    controller = wire.OwnerReference(kind, metadata.name, metadata.uid, controller=True)
    labels: dict[str, str] = {}
    if kind == "Job":
        labels = {keys.JOB_NAME: "name", "job-name": "name", "batch.kubernetes.io/controller-uid": "name"}
        labels |= {keys.COMPLETION_INDEX: "index"} if spec.completion_mode == "Indexed" else {}
    elif kind == "Deployment":
        controller = wire.OwnerReference("ReplicaSet", f"{metadata.name}-{_NEW_HASH}", controller=True)
        labels = {keys.TEMPLATE_HASH: repr(_NEW_HASH)}
    elif kind == "StatefulSet":
        labels = {keys.POD_NAME: "f'{name}-{index}'", keys.POD_INDEX: "index"}
    count, claims = spec.size if kind == "Job" else spec.replicas, tuple(spec.volume_claim_templates)
    batch = Batch(metadata.name, count, spec.template, labels, {"name": metadata.name}, claims)
    return Manifest(kind, metadata, controller, spec.suspend, [batch], is_begun(source.status))


def operators_manifest(outline: Outline, row: Row, data: wire.Json) -> Manifest:
    """The manifest of an operator's workload, with only the pods that can exist at first.

    The engine holds room for the later stages, as it would live.
    """
    metadata, mutations = outline.metadata, mutations_of(outline.source, data)

    def batch(part: PartOutline) -> Batch:
        scope = {"name": outline.called, "role": part.role}
        prefix = f"{metadata.name}-{part.role}".rstrip("-")
        return Batch(prefix, part.count, part.template, row.labels, scope, mutation=mutations.get(part.role))

    first = [
        part
        for part in outline.parts
        if part.template.spec.containers and not (part.after_ready or part.after_complete)
    ]
    controller = wire.OwnerReference(outline.source, metadata.name, metadata.uid, controller=True)
    return Manifest(
        outline.source,
        metadata,
        controller,
        outline.is_suspended,
        list(map(batch, first)),
        outline.is_begun,
        outline.gangs,
        outline.row,
    )


def pods_of(
    manifest: Manifest, priority_of: Callable[[wire.PodSpec], int]
) -> Iterator[tuple[wire.Pod, list[dict[str, Any]]]]:
    """The manifest's pods, each with the claims that would be made for it."""
    for gang in range(manifest.gangs if manifest.size else 0):
        for batch in manifest.batches:
            prefix = f"{batch.prefix}-{gang}" if manifest.gangs > 1 else batch.prefix
            given, priority = _as_admitted(batch.template.metadata, manifest), priority_of(batch.template.spec)
            for index in range(batch.pods):
                scope = batch.scope | {"index": index, "gang": gang}
                labels = {key: as_text(evaluate(text, scope)) for key, text in batch.labels.items()}
                metadata = wire.Metadata(
                    f"{prefix}-{index}",
                    manifest.metadata.namespace_or_default,
                    f"expected {manifest.kind} {manifest.metadata.key} {prefix}-{index}",
                    labels=given.labels | labels,
                    annotations=given.annotations,
                    owner_references=[manifest.controller],
                )
                pod = wire.Pod(metadata, batch.template.spec)
                yield _with_claims(batch.mutation(pod, index, priority) if batch.mutation else pod, batch)


def _as_admitted(template: wire.Metadata, manifest: Manifest) -> wire.Metadata:
    """A template's metadata once Kueue has admitted its job, if that is for Kueue.

    Kueue would pick the domain that a pod set requires. Where that set is the whole job, our own key picks one.
    """
    if not manifest.kueue_queue:
        return template
    notes = _with_its_domain(template.annotations) if len(manifest.batches) == 1 else template.annotations
    return replace(template, labels=template.labels | {keys.KUEUE_POD_SET: "main"}, annotations=notes)


def is_yet_to_meet_kueue(pod: wire.Pod) -> bool:
    """Whether it is the manifest of a pod that Kueue would hold, as against one that has been through a server."""
    metadata = pod.metadata
    return keys.KUEUE_QUEUE in metadata.labels and not (metadata.uid or pod.spec.node_name or pod.spec.scheduling_gates)


def admitted_pod(pod: wire.Pod) -> wire.Pod:
    """Such a pod once Kueue has admitted it. A group keeps to the domain that it requires."""
    notes = pod.metadata.annotations
    notes = _with_its_domain(notes) if keys.KUEUE_GROUP_SIZE in notes else notes
    return replace(pod, metadata=replace(pod.metadata, annotations=notes))


def _with_its_domain(notes: dict[str, str]) -> dict[str, str]:
    return {keys.TOPOLOGY_REQUIRED: notes[keys.KUEUE_TOPOLOGY]} | notes if keys.KUEUE_TOPOLOGY in notes else notes


def _with_claims(pod: wire.Pod, batch: Batch) -> tuple[wire.Pod, list[dict[str, Any]]]:
    metadata, claims, volumes = pod.metadata, [], list(pod.spec.volumes)
    for volume in (
        volume for volume in volumes if bytes(volume.get("ephemeral", b"null")) != b"null" and "name" in volume
    ):
        template = wire.decode(volume["ephemeral"], _Ephemeral).volume_claim_template
        name, owner = wire.decode(volume["name"], str), {"uid": metadata.uid, "controller": True}
        own = {"name": f"{metadata.name}-{name}", "namespace": metadata.namespace, "ownerReferences": [owner]}
        claims.append({"metadata": own, "spec": template.get("spec")})
    for template in batch.claim_templates:
        name = f"{wire.decode(msgspec.json.encode(template), wire.Object).metadata.name}-{metadata.name}"
        claims.append({"metadata": {"name": name, "namespace": metadata.namespace}, "spec": template.get("spec")})
        volumes.append({"persistentVolumeClaim": Raw(msgspec.json.encode({"claimName": name}))})
    return (replace(pod, spec=replace(pod.spec, volumes=volumes)) if batch.claim_templates else pod), claims
