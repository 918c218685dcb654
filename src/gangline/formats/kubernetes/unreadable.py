"""Objects of a live cluster that cannot be read, where leaving them out would be unsafe."""

from typing import Any

from gangline.formats.errors import InputError
from gangline.formats.kubernetes import wire
from gangline.formats.kubernetes.kinds import Kind, kinds_for
from gangline.formats.kubernetes.objects import unreadable_pod
from gangline.model.cluster import ClusterObject
from gangline.model.owners import PodGroup
from gangline.model.pods import GangId, Pod, Protection
from gangline.model.queues import Queue


class Unreadable(wire.Pod):
    """An unreadable object as a snapshot keeps it: what `wire.decode_leniently` could make out."""

    source: str = ""  # its kind
    source_api_version: str = ""


def stand_in(kind: Kind[Any], outline: wire.Pod, problem: str) -> ClusterObject | None:
    metadata, key = outline.metadata, kind.key_of(outline.metadata)
    if kind.model is Pod and metadata.name:
        return unreadable_pod(outline, problem)
    if kind.model is Queue:  # its work must wait, not fall to another queue
        return Queue(key, unreadable=problem, uid=metadata.uid)
    if kind.model is PodGroup:  # it may be what protects its running pods
        gang = GangId(metadata.namespace, metadata.name, key.split()[0])
        field = f"a field that cannot be read, {problem}"
        return PodGroup(key, gang, 1, metadata.uid, protection=Protection.SYSTEM, unsupported=field)
    return None


def _read(saved: Unreadable) -> ClusterObject:
    kind = next((k for k in kinds_for() if (k.name, k.api_version) == (saved.source, saved.source_api_version)), None)
    if kind is None or (value := stand_in(kind, saved, "the snapshot does not keep why")) is None:
        raise InputError("its `source` is not a Pod, a Queue or a PodGroup")
    return value


# Its model is really that of its source.
UNREADABLE = Kind("UnreadableObject", "gangline.dev/v1", "", True, Unreadable, Pod, _read)
