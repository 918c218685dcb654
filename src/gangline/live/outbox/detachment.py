"""Detaching a pod: taking off it what would make its controller count its exit, as a failure or as a success.

The patch that detaches a pod also notes on it what was changed, so that any later leader can put that back.
"""

from contextlib import suppress
from typing import Any

import msgspec

from gangline.formats.errors import InputError
from gangline.formats.kubernetes import keys, wire
from gangline.live.owners import Metadata, Owners
from gangline.model.pods import Pod


class Detachment(wire.Wire):
    """What has been changed on a pod."""

    labels: dict[str, str] = {}  # removed
    finalizers: list[str] = []  # removed
    annotations: list[str] = []  # added

    @property
    def is_final(self) -> bool:
        """Whether it cannot be undone: a Job gives up a pod that has left its selector, and makes another."""
        return keys.JOB_UID in self.labels


def detaching(pod: Pod, metadata: Metadata, owners: Owners) -> dict[str, Any]:
    """The metadata of a strategic merge patch that detaches the pod. It is empty if nothing is left to change."""
    row, remove_labels = owners.eviction_of(pod), list[str]()
    # The Job controller counts only pods with its finalizer, but holds every pod that it selects to a FailJob rule.
    if any(owners.fails_on_an_eviction(pod.namespace, controller) for controller in metadata.controllers):
        remove_labels.append(keys.JOB_UID)
    labels = {key: metadata.labels[key] for key in (*remove_labels, *row.remove_labels) if key in metadata.labels}
    finalizers = [each for each in metadata.finalizers if each in (keys.JOB_TRACKING, *row.remove_finalizers)]
    annotations = {key: value for key, value in row.add_annotations.items() if key not in metadata.annotations}
    if not (labels or finalizers or annotations):
        return {}
    before = read_detachment(metadata.annotations.get(keys.DETACHED, ""), owners)
    noted = Detachment(before.labels | labels, before.finalizers + finalizers, [*before.annotations, *annotations])
    patch = {
        "labels": dict.fromkeys(labels),
        "annotations": annotations | {keys.DETACHED: msgspec.json.encode(noted).decode()},
        "$deleteFromPrimitiveList/finalizers": finalizers,
    }
    return {name: changes for name, changes in patch.items() if changes}


def reattaching(detachment: Detachment) -> dict[str, Any]:
    """The metadata of a strategic merge patch that undoes it."""
    patch = {
        "labels": detachment.labels,
        "annotations": dict.fromkeys([keys.DETACHED, *detachment.annotations]),
        "finalizers": detachment.finalizers,
    }
    return {name: changes for name, changes in patch.items() if changes}


def read_detachment(annotation: str, owners: Owners) -> Detachment:
    """The pod's user could have written the annotation, so only the keys that an eviction changes are believed."""
    noted, rows = Detachment(), [row.eviction for row in owners.table.rows]
    with suppress(InputError):
        noted = wire.decode(annotation.encode(), Detachment)
    labels = {keys.JOB_UID}.union(*(row.remove_labels for row in rows))
    finalizers = {keys.JOB_TRACKING}.union(*(row.remove_finalizers for row in rows))
    return Detachment(
        {key: value for key, value in noted.labels.items() if key in labels},
        [each for each in noted.finalizers if each in finalizers],
        [key for key in noted.annotations if any(key in row.add_annotations for row in rows)],
    )
