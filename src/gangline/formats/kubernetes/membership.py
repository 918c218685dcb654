"""Which gang a pod belongs to: by its PodGroup, our own keys, its operator's labels, Kueue's, or its controller."""

from collections.abc import Sequence
from difflib import get_close_matches
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from gangline.formats.dialects.common import DialectFields
from gangline.formats.errors import InputError
from gangline.formats.kubernetes import keys, topology_requests, wire
from gangline.formats.quantities import parse_count
from gangline.formats.workloads.table import Match, Table
from gangline.model.owners import group_key
from gangline.model.pods import GangId, Link, Membership
from gangline.model.reasons import Invalid

SPARK_ROLE = "spark-role"

_ONLY_OF_PODS = (keys.GANG_BY, keys.ROLE_MIN_MEMBERS, keys.MAX_RUNTIME)
_KNOWN_KEYS = (*keys.LABELS, *keys.GANG_ANNOTATIONS, *keys.TERMS_ANNOTATIONS, keys.USER)


class Belonging(NamedTuple):
    """What a pod says of its gang, where to find the rest, and what is wrong with that, if anything."""

    membership: Membership
    link: Link | None
    blocker: Invalid | None


def read_membership(
    metadata: wire.Metadata, foreign: DialectFields | None, table: Table, ignored: tuple[str, ...] = ()
) -> Belonging:
    """The pod's gang, role and minimum.

    A pod whose keys make no sense stays in its gang where that is known, so that the gang can name it.
    """
    lone = gang = GangId(metadata.namespace_or_default, metadata.name)
    role = metadata.labels.get(keys.ROLE, "")
    try:
        if foreign and (foreign.group or foreign.gang):
            gang = GangId(lone.namespace, foreign.group or foreign.gang, foreign.dialect if foreign.group else "label")
        elif named := _named_gang(metadata):
            gang = named
        match, given = table.match(metadata), foreign.minimum if foreign else None
        if match and gang is lone:
            gang, role = match.gang, role or match.role
        elif gang is lone and (group := _kueue_group(metadata)):
            gang, given = group, given or metadata.annotations[keys.KUEUE_GROUP_SIZE]
        elif gang is lone and (keys.MIN_MEMBERS in metadata.annotations or (foreign and foreign.minimum)):
            gang = _controllers_gang(metadata) or lone
        role = role or (foreign.role if foreign else "")
        minimum = read_minimum(metadata, given)
        role_minimum = _count(metadata.annotations.get(keys.ROLE_MIN_MEMBERS), keys.ROLE_MIN_MEMBERS, 0)
        _check_consistent(metadata, gang is lone, minimum, role, role_minimum)
        link = _link(metadata, gang, foreign, match, ignored)
    except InputError as error:
        return Belonging(Membership(gang, None, role), None, Invalid(str(error)))
    size, generation = _recorded(metadata, keys.STARTED_WITH), _recorded(metadata, keys.STARTED_AT_GENERATION)
    membership = Membership(gang, 1 if gang is lone else minimum, role, role_minimum or 0, size, generation)
    return Belonging(membership, link, None)


def _recorded(metadata: wire.Metadata, key: str) -> int:
    """A number that the pod's bind recorded, or 0."""
    text = metadata.annotations.get(key, "")
    return int(text) if text.isascii() and text.isdigit() and len(text) <= 9 else 0


def read_minimum(metadata: wire.Metadata, otherwise: str | None) -> int | None:
    """The minimum in our annotation, or else in `otherwise`.

    It is None for `all`, too: only the owner knows how many that is.
    """
    if keys.MIN_MEMBERS not in metadata.annotations:
        return _count(otherwise, "its minimum", 0) or None
    return None if wants_all(metadata) else _count(metadata.annotations[keys.MIN_MEMBERS], keys.MIN_MEMBERS, 1)


def wants_all(metadata: wire.Metadata) -> bool:
    return metadata.annotations.get(keys.MIN_MEMBERS, "").strip().lower() == "all"


def _link(
    metadata: wire.Metadata, gang: GangId, foreign: DialectFields | None, match: Match | None, ignored: tuple[str, ...]
) -> Link | None:
    owner, topology = metadata.controller, topology_requests.read_topology_request(metadata.annotations)
    has_job = owner is not None and owner.kind == "Job"
    replicated, is_owned = _replicated_by(metadata), has_job or (owner and not gang.is_lone)
    if not (foreign or match or is_owned or replicated or topology or ignored or wants_all(metadata)):
        return None
    # A Job's lone pods are grouped together, since the Job itself may make a gang of them.
    owner_group = (_controllers_gang(metadata) if gang.is_lone and has_job else None) or gang
    if gang.is_lone and replicated:  # so are replicas, but apart from those of a revision that is a gang
        owner_group = GangId(gang.namespace, replicated.rpartition("/")[2], f"lone pods of {replicated}")
    link = Link(
        owner_group,
        owner.kind if owner else "",
        replicated=replicated,
        wants_all=wants_all(metadata),
        started_preemptible=keys.STARTED_PREEMPTIBLE in metadata.annotations,
        topology_request=topology,
        ignored=ignored,
    )
    if match:
        link = replace(
            link,
            owner_group=match.owner_group if gang == match.gang else gang,
            workload=match.alias,
            workload_gang=match.owner_group,
            run=match.gang.tie,
            attempt=match.attempt,
            parent=match.parent,
            size=match.size,
            bundle=match.bundle,
            part=match.role,
        )
    else:
        link = replace(link, part=(metadata.labels.get(SPARK_ROLE) or (foreign.role if foreign else "")).lower())
    if foreign:
        link = replace(
            link,
            group=group_key(foreign.dialect, gang.namespace, foreign.group) if foreign.group else "",
            dialect=foreign.dialect,
            queue=foreign.queue,
            priority_class=foreign.priority_class,
            protection=foreign.protection,
            repair_timeout=foreign.repair_timeout,
            ignored=ignored + foreign.ignored,
        )
    return link


def _named_gang(metadata: wire.Metadata) -> GangId | None:
    namespace, labels = metadata.namespace_or_default, metadata.labels
    if name := labels.get(keys.GANG):
        return GangId(namespace, name, "label")
    if keys.GANG_BY in metadata.annotations:
        named = sorted({key.strip() for key in metadata.annotations[keys.GANG_BY].split(",")} - {""})
        if absent := [key for key in named if key not in labels]:
            raise InputError(f"{keys.GANG_BY} names the label {absent[0][:80]}, which the pod does not have")
        if not named:
            raise InputError(f"{keys.GANG_BY} names no label")
        tie = ",".join(f"{key}={labels[key]}" for key in named)
        return GangId(namespace, "-".join(labels[key] for key in named), tie)
    return None


def _kueue_group(metadata: wire.Metadata) -> GangId | None:
    """The pod's group under Kueue, unless that is admitted before all its pods exist, as a StatefulSet's is.

    The rest of such a group may be made only once the first pod runs.
    """
    notes = metadata.annotations
    if keys.KUEUE_GROUP_SIZE not in notes or notes.get(keys.KUEUE_FAST_ADMISSION) == "true":
        return None
    name = notes.get(keys.KUEUE_GROUP) or metadata.labels.get(keys.KUEUE_GROUP)
    return GangId(metadata.namespace_or_default, name, "Kueue") if name else None


def _controllers_gang(metadata: wire.Metadata) -> GangId | None:
    namespace, labels, owner = metadata.namespace_or_default, metadata.labels, metadata.controller
    if owner is None:
        return None
    suffix = "-" + labels.get(keys.TEMPLATE_HASH, "")
    if owner.kind == "ReplicaSet" and keys.TEMPLATE_HASH in labels and owner.name.endswith(suffix):
        # A rolling update is one gang. A Deployment names its ReplicaSets after itself and the template's hash.
        return GangId(namespace, owner.name.removesuffix(suffix), "Deployment")
    return GangId(namespace, owner.name, f"{owner.kind} {owner.uid}")


def _replicated_by(metadata: wire.Metadata) -> str:
    """The key of the pod's Deployment or StatefulSet, if it has one."""
    owner = metadata.controller
    if owner and owner.kind == "StatefulSet":
        return f"StatefulSet {metadata.namespace_or_default}/{owner.name}"
    gang = _controllers_gang(metadata) if owner and owner.kind == "ReplicaSet" else None
    return f"Deployment {gang}" if gang and gang.tie == "Deployment" else ""


def _count(text: str | None, key: str, least: int) -> int | None:
    return None if text is None else parse_count(text, key, least)


def check_keys(metadata: wire.Metadata) -> None:
    """Refuses a key of ours that is misspelt or in the wrong place, which would let a gang start in part."""
    for key in (*metadata.labels, *metadata.annotations):
        if "gangl" in key and (meant := _meant_by(key)):
            raise InputError(f"{key[:80]} is not one of gangline's keys; did you mean {meant}?")
    for key in keys.GANG_ANNOTATIONS:
        if key in metadata.labels and key not in metadata.annotations:
            raise InputError(f"{key} is a label here, but must be an annotation")
    for key in keys.LABELS:
        if key in metadata.annotations and key not in metadata.labels:
            raise InputError(f"{key} is an annotation here, but must be a label")


def keys_left_behind(owner: wire.Metadata, templates: Sequence[wire.Metadata]) -> list[str]:
    """The annotations on an owner that are read only from pods, and that none of its pods will have."""
    given = (key for key in _ONLY_OF_PODS if key in owner.annotations)
    return [key for key in given if not any(key in template.annotations for template in templates)]


def _check_consistent(metadata: wire.Metadata, lone: bool, minimum: int | None, role: str, of_role: int | None) -> None:
    check_keys(metadata)
    if lone and (max(minimum or 0, of_role or 0) > 1 or wants_all(metadata)):
        raise InputError(f"it has a minimum, but nothing ties it to other pods; add the label {keys.GANG}")
    if of_role and not role:
        raise InputError(f"it has {keys.ROLE_MIN_MEMBERS}, but not the label {keys.ROLE}")


@lru_cache(maxsize=1024)
def _meant_by(key: str) -> str | None:
    """The key of ours that this one is a slip for."""
    prefix, _, name = key.partition("/")
    if key in _KNOWN_KEYS or not prefix.startswith("gangl"):
        return None
    names = [known.removeprefix(keys.PREFIX) for known in _KNOWN_KEYS]
    reordered = [each for each in names if sorted(each.split("-")) == sorted(name.lower().split("-"))]
    close = reordered or get_close_matches(name.lower(), names, n=1, cutoff=0.8)
    return keys.PREFIX + close[0] if close else None
