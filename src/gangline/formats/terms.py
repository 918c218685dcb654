"""The terms on which a pod shares the cluster: its queue, its protection, and whether it may evict."""

import math
from functools import lru_cache

from gangline.formats import wire
from gangline.formats.errors import InputError
from gangline.formats.membership import PREFIX
from gangline.formats.quantities import parse_time
from gangline.model.pods import Protection, Terms
from gangline.model.queues import QUEUE_LABEL
from gangline.model.reasons import Invalid

_PREEMPTIBLE = PREFIX + "preemptible"
_CHECKPOINTED_AT = PREFIX + "checkpointed-at"
_MIRROR = "kubernetes.io/config.mirror"
_SYSTEM_PRIORITY = 2_000_000_000
_SYSTEM_CLASSES = ("system-cluster-critical", "system-node-critical")

_shared = lru_cache(maxsize=1024)(Terms)


def read_terms(pod: wire.Pod, owner: wire.OwnerReference | None) -> tuple[Terms, Invalid | None]:
    metadata, spec = pod.metadata, pod.spec
    preemptible = metadata.annotations.get(_PREEMPTIBLE, "true").strip().lower()
    invalid = None
    if _PREEMPTIBLE in metadata.labels and _PREEMPTIBLE not in metadata.annotations:
        invalid = Invalid(f"{_PREEMPTIBLE} is a label here, but must be an annotation")
    elif preemptible not in ("true", "false"):
        invalid = Invalid(f"{_PREEMPTIBLE} is {preemptible[:40]!r}, but must be 'true' or 'false'")
    is_system = (
        (owner is not None and owner.kind == "DaemonSet")
        or _MIRROR in metadata.annotations
        or (spec.priority or 0) >= _SYSTEM_PRIORITY
        or spec.priority_class_name in _SYSTEM_CLASSES
    )
    # A running pod whose wish cannot be read is given the benefit of the doubt.
    protection = Protection.NOT_PREEMPTIBLE if invalid or preemptible == "false" else Protection.NONE
    terms = _shared(
        metadata.labels.get(QUEUE_LABEL, ""),
        Protection.SYSTEM if is_system else protection,
        spec.preemption_policy != "Never",
        _checkpoint(metadata.annotations.get(_CHECKPOINTED_AT)),
    )
    return terms, invalid


def _checkpoint(text: str | None) -> float:
    """One that cannot be read counts as none, which only makes the pod a less likely victim."""
    try:
        return parse_time(text) if text else -math.inf
    except InputError:
        return -math.inf
