"""Objects as a snapshot holds them."""

from typing import Any, NamedTuple

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from gangline.formats.kubernetes import claim_writes, devices, scale_ups, volumes, wire
from gangline.formats.kubernetes.kinds import OUTLINE, RESOURCE_CLAIM, Kind, deleted_pod_kind
from gangline.formats.quantities import format_microseconds
from gangline.formats.snapshots.metadata_keys import annotations_read
from gangline.formats.snapshots.trimming import nominated_by, trimmed
from gangline.formats.sources import Item
from gangline.formats.workloads.outlines import Outline
from gangline.model.cluster import ClusterObject
from gangline.model.devices import ResourceClaim
from gangline.model.pods import Pod
from gangline.model.settings import ReaderSettings
from gangline.model.volumes import Volume, VolumeClaim


class Record(NamedTuple):
    """One object, trimmed and encoded."""

    kind: Kind[Any]
    fields: bytes  # JSON, without the kind

    def decoded(self) -> Any:
        return self.kind.decode(self.fields)

    def holding(self, item: wire.Object) -> "Record":
        return Record(self.kind, msgspec.json.encode(item))

    def as_json(self) -> bytes:
        return f'{{"apiVersion":"{self.kind.api_version}","kind":"{self.kind.name}",'.encode() + self.fields[1:]

    def as_item(self) -> Item:
        return Item("the snapshot", self.kind.name, self.kind.api_version, "in it", Raw(self.fields))


# Under the model's type and key.
Records = dict[tuple[type, str], Record]


def record_of(kind: Kind[Any], item: wire.Object, settings: ReaderSettings) -> Record:
    fields = msgspec.json.encode(trimmed(item, annotations_read(settings)))
    return Record(OUTLINE if isinstance(item, Outline) else kind, fields)


def live_record_of(kind: Kind[Any], item: wire.Object, settings: ReaderSettings) -> Record:
    """The record of a live object. What that leaves out must not get a manifest's defaults when it is read back."""
    if isinstance(item, wire.Pod):
        item.spec.priority = item.spec.priority or 0
    elif isinstance(item, volumes.VolumeClaim) and item.takes_default_class:
        item.spec.storage_class_name = ""
    return record_of(kind, item, settings)


def deleted_record_of(pod: Record, time: float, settings: ReaderSettings) -> Record:
    """The record of a pod that went at this time, from the last that it had."""
    record = Record(deleted_pod_kind(settings), pod.fields)
    return record.holding(replace(record.decoded(), time=format_microseconds(time)))


def _record_of_a_new(claim: ResourceClaim) -> Record:
    """The record of a claim for extended resources that is about to be made."""
    assert claim.owner
    requests = [
        {"name": each.name, "exactly": {"deviceClassName": each.device_class, "count": each.count}}
        for (each,) in claim.spec.requests
    ]
    return Record(RESOURCE_CLAIM, msgspec.json.encode(claim_writes.extended_claim(claim.key, claim.owner, requests)))


def _status_of(claim: ResourceClaim, was: devices.ClaimStatus) -> devices.ClaimStatus:
    assert claim.allocation
    results = [
        claim_writes.result_of(x) | {"shareID": "share" * (x.consumed is not None)} for x in claim.allocation.devices
    ]
    allocation = {
        "devices": {"results": results},
        "nodeSelector": claim_writes.node_selector_of(claim.allocation.nodes),
    }
    consumers = [devices.Consumer(each.resource, each.name, each.uid) for each in claim.reserved_for]
    return replace(
        was, allocation=was.allocation or msgspec.convert(allocation, devices.Allocation), reserved_for=consumers
    )


def overlaid(record: Record | None, seen: ClusterObject, planned: ClusterObject) -> Record:
    """The record as it will be once the writes that turn `seen` into `planned` have arrived."""
    if record is None:
        assert isinstance(seen, ResourceClaim)
        record = _record_of_a_new(seen)
    item = record.decoded()
    if isinstance(seen, Pod) and isinstance(planned, Pod):
        if planned.node != seen.node:
            item.spec.node_name, item.status.start_time = planned.node, format_microseconds(planned.started)
        if planned.deleted is not None and planned.deleted != seen.deleted:
            item.metadata.deletion_timestamp = format_microseconds(planned.deleted)
        others = [each for each in item.status.conditions if each.type != scale_ups.CONDITION]
        item.status.conditions = others + ([scale_ups.condition_of(planned.scale_up)] if planned.scale_up else [])
        item.status.nominated_node_name = planned.nominated
        item.metadata.managed_fields = nominated_by(planned.nominated_by)
    elif isinstance(planned, ResourceClaim):
        item.status = _status_of(planned, item.status)
    elif isinstance(planned, VolumeClaim):
        item.metadata.annotations[volumes.SELECTED_NODE] = planned.selected_node
    elif isinstance(planned, Volume):
        namespace, _, name = planned.claim.partition("/")
        item.spec.claim_ref = wire.Metadata(name, namespace, planned.claim_uid)
    return record.holding(item)
