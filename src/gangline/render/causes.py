"""What keeps a pod off a node, in words: as a fact about nodes, as the name of a rule, and as its cure."""

from collections.abc import Iterable, Sequence

from gangline.model.reasons import Cause, CauseKind, DeviceCount
from gangline.model.resources import PODS

# These follow a number of nodes. They are kube-scheduler's words where it has some, since people search for those.
_OF_NODES = {
    CauseKind.POOL: "were outside this scheduler's pool",
    CauseKind.CORDON: "were unschedulable (cordoned)",
    CauseKind.RESTING: "were resting after the kubelet rejected pods",
    CauseKind.DATED: "were set aside by Reservation {}",
    CauseKind.DATED_SOON: "were needed for Reservation {} (the pod is not declared to end by then)",
    CauseKind.NOT_RESERVED: "were outside its queue's Reservation {}",
    CauseKind.TAINT: "had untolerated taint {}",
    CauseKind.NODE_SELECTOR: "didn't match Pod's node affinity/selector ({})",
    CauseKind.NODE_AFFINITY: "didn't match Pod's node affinity/selector ({})",
    CauseKind.MODEL: "had another GPU model than {}",
    CauseKind.SLICING: "had GPUs that are sliced otherwise",
    CauseKind.FEATURE: "didn't match Pod's required features ({})",
    CauseKind.CLAIM: "were ruled out by a PersistentVolumeClaim that is not ready",
    CauseKind.VOLUME_AFFINITY: "didn't match PersistentVolume's node affinity ({})",
    CauseKind.VOLUME_ZONE: "had no available volume zone ({})",
    CauseKind.NO_VOLUME: "didn't find available persistent volumes to bind (class {})",
    CauseKind.NO_DRIVER: "didn't have the CSI driver {} installed",
    CauseKind.RESOURCE_CLAIM: "were ruled out by a ResourceClaim that cannot be used",
    CauseKind.ALLOCATED_ELSEWHERE: "couldn't reach the devices that its ResourceClaim has",
    CauseKind.NO_DEVICES: "had too few devices for its claims, even when empty{}",
    CauseKind.DEVICES_TAKEN: "couldn't allocate all claims{}",
    CauseKind.DEVICES_UNLIKE: "had no free devices that share a {}",
    CauseKind.DEVICES_ALIKE: "had too few free devices that differ in {}",
    CauseKind.NOT_OFFERED: "Insufficient {} (no node offers it)",
    CauseKind.TOO_SMALL: "Insufficient {} (even when empty)",
    CauseKind.IN_USE: "Insufficient {}",
    CauseKind.HOST_PORT: "didn't have free ports for the requested pod ports ({})",
    CauseKind.DISK: "had no available disk ({})",
    CauseKind.CLAIM_IN_USE: "were ruled out by a ReadWriteOncePod claim that another pod uses ({})",
    CauseKind.VOLUME_LIMIT: "would exceed max volume count ({})",
    CauseKind.VOLUMES_TAKEN: "had too few available persistent volumes (class {})",
    CauseKind.SHARED_CLAIM: "couldn't reach the shared claim {}",
    CauseKind.MISSING_LABEL: "were missing required label {}",
    CauseKind.TOPOLOGY: "were outside the gang's required topology domain ({})",
    CauseKind.SPREAD: "didn't match pod topology spread constraints ({})",
    CauseKind.POD_AFFINITY: "didn't match pod affinity rules ({})",
    CauseKind.ANTI_AFFINITY: "didn't match pod anti-affinity rules ({})",
    CauseKind.OTHERS_ANTI_AFFINITY: "didn't satisfy existing pods anti-affinity rules ({})",
    CauseKind.HELD: "were held for nominated pods",
    CauseKind.RESERVED: "were reserved for {}",
}
_OF_DEVICES = CauseKind.NO_DEVICES, CauseKind.DEVICES_TAKEN, CauseKind.DEVICES_UNLIKE, CauseKind.DEVICES_ALIKE
_NO_POD_SLOT = "Too many pods"
_RULES = {
    CauseKind.POOL: "being outside this scheduler's pool",
    CauseKind.CORDON: "a cordon",
    CauseKind.RESTING: "a rest after the kubelet rejected pods",
    CauseKind.DATED: "Reservation {}",
    CauseKind.DATED_SOON: "the coming Reservation {}",
    CauseKind.NOT_RESERVED: "being outside Reservation {}",
    CauseKind.TAINT: "taint {}",
    CauseKind.NODE_SELECTOR: "node selector {}",
    CauseKind.NODE_AFFINITY: "node affinity on {}",
    CauseKind.MODEL: "having another GPU model than {}",
    CauseKind.SLICING: "having GPUs that are sliced otherwise",
    CauseKind.FEATURE: "lacking the kubelet feature {}",
    CauseKind.CLAIM: "a claim that is not ready",
    CauseKind.VOLUME_AFFINITY: "its volumes' node affinity on {}",
    CauseKind.VOLUME_ZONE: "its volumes' label {}",
    CauseKind.NO_VOLUME: "having no volume of class {} to bind or provision",
    CauseKind.NO_DRIVER: "lacking the CSI driver {}",
    CauseKind.RESOURCE_CLAIM: "a ResourceClaim that cannot be used",
    CauseKind.ALLOCATED_ELSEWHERE: "the reach of the devices that its ResourceClaim has",
    CauseKind.NO_DEVICES: "having too few devices{}",
    CauseKind.DEVICES_TAKEN: "devices in use{}",
    CauseKind.DEVICES_UNLIKE: "having no free devices that share a {}",
    CauseKind.DEVICES_ALIKE: "having too few free devices that differ in {}",
    CauseKind.NOT_OFFERED: "{}, which no node offers",
    CauseKind.TOO_SMALL: "having too little {}",
    CauseKind.IN_USE: "{} in use",
    CauseKind.HOST_PORT: "host port {}",
    CauseKind.DISK: "disk {} in use",
    CauseKind.CLAIM_IN_USE: "claim {}, which one pod at a time may use",
    CauseKind.VOLUME_LIMIT: "the volume limit of {}",
    CauseKind.VOLUMES_TAKEN: "the number of free volumes of class {}",
    CauseKind.SHARED_CLAIM: "the reach of the shared claim {}",
    CauseKind.MISSING_LABEL: "lacking the label {}",
    CauseKind.TOPOLOGY: "the required topology {}",
    CauseKind.SPREAD: "topology spread over {}",
    CauseKind.POD_AFFINITY: "pod affinity by {}",
    CauseKind.ANTI_AFFINITY: "anti-affinity by {}",
    CauseKind.OTHERS_ANTI_AFFINITY: "other pods' anti-affinity by {}",
    CauseKind.HELD: "room held for nominated pods",
    CauseKind.RESERVED: "room reserved for {}",
}
# These follow "it would have room if".
_CURES = {
    CauseKind.POOL: "this scheduler's pool were wider",
    CauseKind.CORDON: "nodes were uncordoned",
    CauseKind.RESTING: "the resting nodes took pods again",
    CauseKind.DATED: "Reservation {} were over",
    CauseKind.DATED_SOON: "it declared a gangline.dev/max-runtime that ends before the start of Reservation {}",
    CauseKind.NOT_RESERVED: "Reservation {} had more nodes",
    CauseKind.TAINT: "it tolerated {}",
    CauseKind.NODE_SELECTOR: "it did not select {}",
    CauseKind.NODE_AFFINITY: "its node affinity were wider",
    CauseKind.MODEL: "it could have other GPU models beside {}",
    CauseKind.SLICING: "more nodes had their GPUs sliced alike",
    CauseKind.FEATURE: "more nodes declared the feature {}",
    CauseKind.CLAIM: "its claims were ready",
    CauseKind.VOLUME_AFFINITY: "its volumes could be reached from more nodes, by {}",
    CauseKind.VOLUME_ZONE: "its volumes were in another {}",
    CauseKind.NO_VOLUME: "more nodes had volumes of class {} that suit its claims",
    CauseKind.NO_DRIVER: "more nodes had the CSI driver {}",
    CauseKind.RESOURCE_CLAIM: "its ResourceClaims could be used",
    CauseKind.ALLOCATED_ELSEWHERE: "its ResourceClaims were allocated anew",
    CauseKind.DEVICES_TAKEN: "other claims freed devices",
    CauseKind.DEVICES_UNLIKE: "its devices did not have to share a {}",
    CauseKind.DEVICES_ALIKE: "its devices did not have to differ in {}",
    CauseKind.DISK: "no other pod wrote to disk {}",
    CauseKind.CLAIM_IN_USE: "no other pod used claim {}",
    CauseKind.VOLUME_LIMIT: "fewer volumes of {} were attached",
    CauseKind.VOLUMES_TAKEN: "there were more free volumes of class {}",
    CauseKind.SHARED_CLAIM: "claim {} could be reached from more nodes",
    CauseKind.IN_USE: "other pods freed {}",
    CauseKind.HOST_PORT: "it did not need host port {}",
    CauseKind.MISSING_LABEL: "more nodes had the label {}",
    CauseKind.TOPOLOGY: "it did not require one domain of {}",
    CauseKind.SPREAD: "its spread over {} were looser",
    CauseKind.POD_AFFINITY: "its pod affinity by {} were looser",
    CauseKind.ANTI_AFFINITY: "its anti-affinity by {} were looser",
    CauseKind.OTHERS_ANTI_AFFINITY: "the pods that repel it by {} ended",
    CauseKind.HELD: "room were not held for nominated pods",
    CauseKind.RESERVED: "it declared a gangline.dev/max-runtime that ends before the start of {}",
}


def nodes_with(causes: Sequence[Cause], nodes: int, joined_by: str = "and") -> str:
    """So many nodes and all that keeps a pod off them, as in `3 Insufficient nvidia.com/gpu`."""
    others = [cause for cause in causes if not _is_pod_slots(cause)]
    phrases = _phrases(others, _OF_NODES) + [_NO_POD_SLOT] * any(map(_is_pod_slots, causes))
    if nodes == 1:
        phrases = [phrase.replace("were", "was", phrase.startswith("were ")) for phrase in phrases]
    return f"{nodes} {f' {joined_by} '.join(phrases)}"


def causes_in_words(causes: Iterable[Cause]) -> str:
    return listed(_phrases(causes, _RULES))


def cure_of(causes: Iterable[Cause]) -> str:
    given = list(causes)
    others = [cause for cause in given if not _is_unready(cause)]
    return listed(["more nodes were ready"] * (len(others) < len(given)) + _phrases(others, _CURES))


def listed(items: Iterable[str]) -> str:
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last


def _phrases(causes: Iterable[Cause], templates: dict[CauseKind, str]) -> list[str]:
    subjects: dict[str, list[str]] = {}
    for cause in causes:
        subject = "pod capacity" if _is_pod_slots(cause) else cause.subject or "no key"
        if cause.kind in _OF_DEVICES:
            counts = "; ".join(map(_count, cause.devices)) if templates is not _CURES else ""
            subject = cause.subject + f" ({counts})" * bool(counts)
        subjects.setdefault(templates[cause.kind], []).append(subject)
    return [template.format(listed(names)) for template, names in subjects.items()]


def _count(count: DeviceCount) -> str:
    """As in `request gpu needs 4: 8 devices match, 6 are taken`."""
    figures = [f"{count.matching} {'device matches' if count.matching == 1 else 'devices match'}"]
    figures += [f"{count.taken} {'is' if count.taken == 1 else 'are'} taken"] * bool(count.taken)
    figures += [f"{count.tainted} more {'is' if count.tainted == 1 else 'are'} tainted"] * bool(count.tainted)
    figures += [f"{count.lacking} more cannot give the capacity that it asks for"] * bool(count.lacking)
    return f"request {count.request} needs {count.needed}: {', '.join(figures)}"


def _is_pod_slots(cause: Cause) -> bool:
    return cause.subject == PODS and cause.kind in (CauseKind.IN_USE, CauseKind.TOO_SMALL)


def _is_unready(cause: Cause) -> bool:
    """Tolerating these taints is no cure: the pod would be bound to a node that cannot run it."""
    key = cause.subject.partition(":")[0]
    return cause.kind is CauseKind.TAINT and key in ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
