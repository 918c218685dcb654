"""Reads a pod's DisruptionTarget condition, which is all that the cluster keeps of why it was evicted."""

import re
from collections.abc import Callable

from gangline.formats.kubernetes import wire
from gangline.history.records import Ending, Outcome
from gangline.model.plans import EvictionReason
from gangline.model.pods import EVICTION_SIGNATURE, GangId
from gangline.render.others_names import ANOTHERS_POD
from gangline.render.queue_messages import OUT_OF_TIME

# These read what `render.queue_messages.eviction_in_words` writes. A gang's name may be any text.
_COST = re.compile(r"; [0-9.]+ GPU-hours of work are lost")
_PREEMPTOR = re.compile(r"^(\w+) for gang ([^/]+)/(.*) of queue ([^\s,]+)(.*)$", re.DOTALL)
_UNNAMED = re.compile(rf"^\w+ for ({ANOTHERS_POD}(?: (\S+))?) of queue ([^\s,]+)")
_REASONS = {
    f"^{OUT_OF_TIME}:": EvictionReason.OUT_OF_TIME,
    r"^preempted ": EvictionReason.PREEMPTED,
    r"^reclaimed ": EvictionReason.RECLAIMED,
    r" back to its minimum$": EvictionReason.GANG_INCOMPLETE,
    r" overrun ": EvictionReason.OVERRAN,
    r" a Reservation ": EvictionReason.RESERVED,
    r" room is held for the victim ": EvictionReason.MOVED,
}
_OTHERS = {
    "EvictionByEvictionAPI": "evicted through the API, as by a drain",
    "DeletionByTaintManager": "its node got a NoExecute taint",
    "DeletionByPodGC": "its node is gone",
    "TerminationByKubelet": "stopped by its node's kubelet",
    "PreemptionByScheduler": "preempted by another scheduler",
}


def disruption_of(status: wire.PodStatus) -> Ending | None:
    """Of another's condition only the reason is kept, since its message may name anyone's pods."""
    condition = status.condition("DisruptionTarget")
    if condition is None or condition.status != "True":
        return None
    if not condition.message.startswith(EVICTION_SIGNATURE):
        return Ending(Outcome.DISRUPTED, _OTHERS.get(condition.reason, condition.reason))
    grounds = _COST.split(condition.message.removeprefix(EVICTION_SIGNATURE))[0]
    preemptor = _PREEMPTOR.match(grounds)
    ours = f"{preemptor[1]} {preemptor[5]}" if preemptor else grounds
    reason = next((reason for words, reason in _REASONS.items() if re.search(words, ours)), Outcome.DISRUPTED)
    if unnamed := _UNNAMED.match(grounds):
        return Ending(reason, grounds, for_queue=unnamed[3])
    return Ending(reason, grounds, *(preemptor.group(2, 3, 4) if preemptor else ()))


def with_its_preemptor(ending: Ending, gang_of: Callable[[str], GangId | None]) -> Ending:
    """The ending with the name of a preemptor that the victim was told only a UID of, if that pod is still there."""
    if (unnamed := _UNNAMED.match(ending.detail)) and (gang := gang_of(unnamed[2] or "")):
        detail = ending.detail.replace(unnamed[1], f"gang {gang}")
        return ending._replace(detail=detail, for_namespace=gang.namespace, for_gang=gang.name)
    return ending
