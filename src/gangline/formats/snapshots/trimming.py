"""Cuts an object down to what the readers use.

Decoding has dropped the environment, commands and images already. They can still hide in annotations, volume sources,
managed fields and messages, so of those only what is listed is kept.
"""

from collections.abc import Container, Iterator
from contextlib import suppress

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from gangline.formats.dialects.peer_keys import is_peers
from gangline.formats.errors import InputError
from gangline.formats.kubernetes import devices, rejections, scale_ups, volumes, wire
from gangline.formats.kubernetes.objects import JOB_ENDS
from gangline.formats.kubernetes.pod_times import GATED, STALLS
from gangline.formats.workloads import trainer
from gangline.formats.workloads.outlines import Outline
from gangline.model.pods import EVICTION_SIGNATURE
from gangline.model.reasons import OutOfTime

NOT_KEPT = "the snapshot does not keep the message"

_NOMINATED = Raw(b'{"f:status":{' + wire.NOMINATION_FIELD + b":{}}}")


def trimmed(item: wire.Object, annotations: Container[str]) -> wire.Object:
    if isinstance(item, wire.Pod):
        return _pod(item, annotations)
    written = item.metadata.status_written if isinstance(item, Outline | wire.Job) else None
    edited = item.metadata.edited if isinstance(item, wire.Queue) else None
    item = replace(item, metadata=_metadata(item.metadata, annotations))
    if written or edited:
        item.metadata.managed_fields = [
            wire.ManagedFields(subresource="status" * bool(written), time=written or edited)
        ]
    if isinstance(item, Outline):
        item.parts = [replace(part, template=_pod(part.template, annotations)) for part in item.parts]
    elif isinstance(item, trainer.Runtime):
        return _runtime(item, annotations)
    elif isinstance(item, volumes.Volume) and (claim := item.spec.claim_ref):
        item.spec = replace(item.spec, claim_ref=wire.Metadata(claim.name, claim.namespace, claim.uid))
    elif isinstance(item, devices.DeviceClass | devices.ResourceClaim | devices.ClaimTemplate):
        _trim_devices(item)
    elif isinstance(item, wire.Job):
        ends = [_dated(each) for each in item.status.conditions if each.type in JOB_ENDS]
        item.status = replace(item.status, conditions=ends)
    return item


def nominated_by(manager: str) -> list[wire.ManagedFields]:
    return [wire.ManagedFields(manager, fields_v1=_NOMINATED)] if manager else []


def _trim_devices(item: devices.DeviceClass | devices.ResourceClaim | devices.ClaimTemplate) -> None:
    """Drivers' parameters can hold anything. Only a ComputeDomain's ID is kept of them."""

    def of(spec: devices.Spec) -> devices.Spec:
        domain = devices.compute_domain_of(spec.devices.config)
        config = [devices.Config(devices.Opaque(devices.COMPUTE_DOMAIN_DRIVER, devices.channel_of(domain)))] * bool(
            domain
        )
        return devices.Spec(replace(spec.devices, config=config))

    if isinstance(item, devices.DeviceClass):
        item.spec = replace(item.spec, config=[])
    elif isinstance(item, devices.ClaimTemplate):
        item.spec = devices.TemplateSpec(of(item.spec.spec))
    else:
        statuses = [replace(each, conditions=list(map(_dated, each.conditions))) for each in item.status.devices]
        item.spec, item.status = of(item.spec), replace(item.status, devices=statuses)


def _metadata(metadata: wire.Metadata, annotations: Container[str]) -> wire.Metadata:
    return replace(
        metadata,
        resource_version="1" * bool(metadata.resource_version),  # it only tells that a server has seen the object
        annotations={
            key: value if key in annotations else ""
            for key, value in metadata.annotations.items()
            # A slip for one of our keys makes a pod invalid, and another scheduler's key may be named.
            if key in annotations or key.startswith("gangl") or is_peers(key)
        },
        owner_references=[owner] if (owner := metadata.controller) else [],
        managed_fields=nominated_by(metadata.nominator),
    )


def _pod(pod: wire.Pod, annotations: Container[str]) -> wire.Pod:
    status = replace(
        pod.status,
        reason=rejections.USUAL_REASON if rejections.is_rejected(pod) else "",
        container_statuses=list(_containers(pod.status.container_statuses)),
        init_container_statuses=list(_containers(pod.status.init_container_statuses)),
        message="",
        conditions=list(filter(None, map(_condition, pod.status.conditions))),
    )
    if not pod.spec.node_name and (scale_up := scale_ups.read_scale_up(pod.status)):
        status.conditions.append(scale_ups.condition_of(scale_up))
    spec = replace(pod.spec, volumes=list(_volumes(pod.spec)))
    return replace(pod, metadata=_metadata(pod.metadata, annotations), spec=spec, status=status)


def _runtime(given: trainer.Runtime, annotations: Container[str]) -> trainer.Runtime:
    runtime = wire.decode(msgspec.json.encode(given), trainer.Runtime)  # a copy
    job_set = runtime.spec.template
    job_set.metadata = _metadata(job_set.metadata, annotations)
    for job in (each.template for each in job_set.spec.replicated_jobs):
        job.metadata, job.spec.template = _metadata(job.metadata, annotations), _pod(job.spec.template, annotations)
    return runtime


def _containers(statuses: list[wire.ContainerStatus]) -> Iterator[wire.ContainerStatus]:
    for each in statuses:
        state = each.state
        is_telling = state and (state.terminated or (state.waiting and state.waiting.reason in STALLS))
        if each.resources or is_telling:
            yield each if is_telling else replace(each, state=None)


def _dated(condition: wire.Condition) -> wire.Condition:
    return replace(condition, reason="", message="")


def _condition(condition: wire.Condition) -> wire.Condition | None:
    match condition.type:
        case "DisruptionTarget":
            is_ours = condition.message.startswith(EVICTION_SIGNATURE)
            return wire.Condition(condition.type, condition.status, message=EVICTION_SIGNATURE * is_ours)
        case "Ready":
            return _dated(condition)
        case "PodScheduled" if condition.reason in (GATED, OutOfTime.__name__):
            return replace(condition, message="")
        case "PodScheduled":
            has_failed = condition.reason == "SchedulerError" and bool(condition.message)
            return replace(condition, reason=condition.reason * has_failed, message=NOT_KEPT * has_failed)
        case "PodResizePending":
            return wire.Condition(condition.type, condition.status, condition.reason)
    return None


def _volumes(spec: wire.PodSpec) -> Iterator[dict[str, Raw]]:
    for volume in spec.volumes:
        with suppress(InputError):  # in a template, whose volumes nothing has read
            kept: dict[str, object] = {**volumes.sources_in(volume)}
            if "ephemeral" in kept and "name" in volume:
                kept["name"] = wire.decode(volume["name"], str)
            if kept:
                yield {key: Raw(msgspec.json.encode(value)) for key, value in kept.items()}
