"""Our EnforcedEnd, as the API has it and in the model."""

from collections.abc import Mapping
from typing import Any

import msgspec

from gangline.formats.kubernetes import wire
from gangline.model import enforced_ends
from gangline.model.pods import GangId


class Members(wire.Wire):
    """An entry of an EnforcedEnd's `spec.members`."""

    pod_uids: list[str]
    owner_uid: str = ""


class EnforcedEndSpec(wire.Wire):
    """The `spec` of our EnforcedEnd."""

    scheduler_name: str
    members: list[Members]
    gang: str = ""


class EnforcedEnd(wire.Object, kw_only=True):
    """Our EnforcedEnd as the API sends it."""

    spec: EnforcedEndSpec


def read_enforced_end(source: EnforcedEnd) -> enforced_ends.EnforcedEnd:
    owners = {uid: each.owner_uid for each in source.spec.members for uid in each.pod_uids}
    return enforced_ends.EnforcedEnd(source.metadata.name, source.metadata.created, source.spec.scheduler_name, owners)


def enforced_end_manifest(gang: GangId, scheduler: str, owners: Mapping[str, str]) -> dict[str, Any]:
    """`owners` has the UID of each member's owner, by its own."""
    by_owner: dict[str, Members] = {}
    for uid, owner in owners.items():
        by_owner.setdefault(owner, Members([], owner)).pod_uids.append(uid)
    spec = msgspec.to_builtins(EnforcedEndSpec(scheduler, list(by_owner.values()), str(gang)))
    heading = {"apiVersion": "gangline.dev/v1alpha1", "kind": "EnforcedEnd"}
    return {**heading, "metadata": {"generateName": "end-"}, "spec": spec}
