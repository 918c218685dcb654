"""Which gang a pod belongs to, from its labels and annotations under `gangline.dev/`."""

from difflib import get_close_matches
from functools import lru_cache

from gangline.formats import wire
from gangline.formats.errors import InputError
from gangline.model.pods import GangId, Membership
from gangline.model.reasons import Invalid

PREFIX = "gangline.dev/"
_GANG = PREFIX + "gang"
_GANG_BY = PREFIX + "gang-by"
_MIN_MEMBERS = PREFIX + "min-members"
_ROLE = PREFIX + "role"
_ROLE_MIN_MEMBERS = PREFIX + "role-min-members"

_OTHER_KEYS = ("queue", "preemptible", "checkpointed-at", "max-runtime")
_TOPOLOGY_KEYS = ("topology-required", "topology-preferred", "topology-segment")
_KNOWN_KEYS = [_GANG, _GANG_BY, _MIN_MEMBERS, _ROLE, _ROLE_MIN_MEMBERS]
_KNOWN_KEYS += [PREFIX + name for name in _OTHER_KEYS + _TOPOLOGY_KEYS]

_TEMPLATE_HASH = "pod-template-hash"


def read_membership(metadata: wire.Metadata, owner: wire.OwnerReference | None) -> tuple[Membership, Invalid | None]:
    """A pod whose marks make no sense stays in its gang where that is known, so that the gang can name it."""
    lone = gang = GangId(metadata.namespace or "default", metadata.name)
    role = metadata.labels.get(_ROLE, "")
    try:
        gang = _gang(metadata, owner) or lone
        minimum, role_minimum = _count(metadata, _MIN_MEMBERS), _count(metadata, _ROLE_MIN_MEMBERS)
        _check_marks(metadata, gang is lone, minimum, role, role_minimum)
    except InputError as error:
        return Membership(gang, None, role), Invalid(str(error))
    return Membership(gang, 1 if gang is lone else minimum, role, role_minimum or 0), None


def _gang(metadata: wire.Metadata, owner: wire.OwnerReference | None) -> GangId | None:
    namespace, labels = metadata.namespace or "default", metadata.labels
    if name := labels.get(_GANG):
        return GangId(namespace, name, "label")
    if _GANG_BY in metadata.annotations:
        keys = sorted({key.strip() for key in metadata.annotations[_GANG_BY].split(",")} - {""})
        if absent := [key for key in keys if key not in labels]:
            raise InputError(f"{_GANG_BY} names the label {absent[0][:80]}, which the pod does not have")
        if not keys:
            raise InputError(f"{_GANG_BY} names no label")
        tie = ",".join(f"{key}={labels[key]}" for key in keys)
        return GangId(namespace, "-".join(labels[key] for key in keys), tie)
    if owner is None or _MIN_MEMBERS not in metadata.annotations:
        return None
    suffix = "-" + labels.get(_TEMPLATE_HASH, "")
    if owner.kind == "ReplicaSet" and _TEMPLATE_HASH in labels and owner.name.endswith(suffix):
        # A rolling update is one gang. A Deployment names its ReplicaSets after itself and the template's hash.
        return GangId(namespace, owner.name.removesuffix(suffix), "Deployment")
    return GangId(namespace, owner.name, f"{owner.kind} {owner.uid}")


def _count(metadata: wire.Metadata, key: str) -> int | None:
    if key not in metadata.annotations:
        return None
    text = metadata.annotations[key].strip()
    least = 1 if key == _MIN_MEMBERS else 0
    if not (text.isascii() and text.isdigit() and len(text) <= 9 and int(text) >= least):
        raise InputError(f"{key} is {text[:40]!r}, but must be a whole number from {least} to 999999999")
    return int(text)


def _check_marks(metadata: wire.Metadata, lone: bool, minimum: int | None, role: str, of_role: int | None) -> None:
    """A mark that is misspelt or in the wrong place would otherwise let a gang start in part."""
    for key in (*metadata.labels, *metadata.annotations):
        if "gangl" in key and (meant := _meant_by(key)):
            raise InputError(f"{key[:80]} is not one of gangline's keys; did you mean {meant}?")
    for key in (_MIN_MEMBERS, _ROLE_MIN_MEMBERS, _GANG_BY):
        if key in metadata.labels and key not in metadata.annotations:
            raise InputError(f"{key} is a label here, but must be an annotation")
    for key in (_GANG, _ROLE, PREFIX + "queue"):
        if key in metadata.annotations and key not in metadata.labels:
            raise InputError(f"{key} is an annotation here, but must be a label")
    if lone and max(minimum or 0, of_role or 0) > 1:
        raise InputError(f"it has a minimum, but nothing ties it to other pods; add the label {_GANG}")
    if of_role and not role:
        raise InputError(f"it has {_ROLE_MIN_MEMBERS}, but not the label {_ROLE}")


@lru_cache(maxsize=1024)
def _meant_by(key: str) -> str | None:
    """The key of ours that this one is a slip for."""
    prefix, _, name = key.partition("/")
    if key in _KNOWN_KEYS or not prefix.startswith("gangl"):
        return None
    close = get_close_matches(name.lower(), [known.removeprefix(PREFIX) for known in _KNOWN_KEYS], n=1, cutoff=0.8)
    return PREFIX + close[0] if close else None
