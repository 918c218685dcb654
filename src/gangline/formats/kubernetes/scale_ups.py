"""A gang's `ScaleUp` as a condition on one of its pods, and placeholders as pods."""

import hashlib
from typing import Any

import msgspec

from gangline.formats.kubernetes import keys, wire
from gangline.formats.quantities import format_amount, format_time
from gangline.model.resources import PODS
from gangline.model.scale_ups import Placeholders, ScaleUp
from gangline.model.selectors import NodeTerm, Selector

CONDITION = keys.PREFIX + "ScaleUp"
# No scheduler has this name, and no registry has this image.
PLACEHOLDER_SCHEDULER, _IMAGE = "gangline-placeholder", "gangline.invalid/placeholder"

_LATEST = 2**33  # in seconds; any later time is not one that we wrote


def read_scale_up(status: wire.PodStatus) -> ScaleUp | None:
    """None also for one that cannot be read. The gang then begins to ask afresh."""
    condition = status.condition(CONDITION)
    try:
        found = msgspec.json.decode(condition.message, type=ScaleUp) if condition else None
    except msgspec.DecodeError:
        return None
    is_sound = found and all(0 <= each < _LATEST for each in (found.since, found.domain_since, found.pauses))
    return found if is_sound else None


def condition_of(scale_up: ScaleUp) -> wire.Condition:
    reason = "Paused" if scale_up.is_paused else "Declined" if scale_up.is_declined else "Asked"
    message = msgspec.json.encode(scale_up).decode()
    return wire.Condition(CONDITION, str(not scale_up.is_paused), reason, message, format_time(scale_up.since))


def placeholder_pods(owner: str, gang: str, placeholders: Placeholders, salt: object) -> dict[str, Any]:
    """The manifests, by name. The names follow from all the arguments but the count, so every leader finds the same."""
    spec = placeholders.spec
    name = "placeholder-" + _digest([owner, gang, spec, placeholders.one_per_node, salt])
    amounts = {resource: format_amount(resource, amount) for resource, amount in spec.requests if resource != PODS}
    terms = [_term(term, spec.node_selector) for term in spec.node_terms or [NodeTerm()]]
    affinity: dict[str, object] = {"nodeAffinity": {wire.REQUIRED: {"nodeSelectorTerms": terms}}} if any(terms) else {}
    if placeholders.one_per_node:
        apart = {
            "labelSelector": {"matchLabels": {keys.PLACEHOLDER_SET: name}},
            "topologyKey": "kubernetes.io/hostname",
        }
        affinity["podAntiAffinity"] = {wire.REQUIRED: [apart]}
    container = {
        "name": "placeholder",
        "image": _IMAGE,
        "resources": {"requests": amounts, "limits": amounts},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    metadata = {
        "labels": {keys.PLACEHOLDER: owner_label(owner), keys.PLACEHOLDER_SET: name},
        "annotations": {keys.PLACEHOLDER_FOR: gang},
    }
    body = {
        "schedulerName": PLACEHOLDER_SCHEDULER,
        "containers": [container],
        "tolerations": [{k: v for k, v in msgspec.structs.asdict(each).items() if v} for each in spec.tolerations],
        "affinity": affinity,
        "automountServiceAccountToken": False,
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
    }
    names = (f"{name}-{index}" for index in range(placeholders.count))
    return {
        each: {"apiVersion": "v1", "kind": "Pod", "metadata": metadata | {"name": each}, "spec": body} for each in names
    }


def owner_label(owner: str) -> str:
    """What tells one scheduler's placeholders from another's. A Lease's name may be too long for a label."""
    return _digest(owner)


def _digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value)).hexdigest()[:12]


def _term(term: NodeTerm, also: Selector) -> dict[str, list[wire.Expression]]:
    parts = {"matchExpressions": (*term.labels, *also), "matchFields": term.names}
    return {
        name: [wire.Expression(each.key, each.operator, list(each.values)) for each in requirements]
        for name, requirements in parts.items()
        if requirements
    }
