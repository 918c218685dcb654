"""What concerns queues and evictions, in words."""

from gangline.formats.quantities import format_amount, format_time
from gangline.model import reasons
from gangline.model.plans import Eviction, EvictionReason, Incomplete
from gangline.model.queues import Fault, FaultKind
from gangline.model.reasons import CapKind, Denial, DenialKind, OverLimit, Reason

_FAULTS = {
    FaultKind.UNREADABLE: "queue {queue} cannot be read: {subject}",
    FaultKind.CYCLE: "the parents of queue {queue} form a cycle: {subject}",
    FaultKind.MISSING_PARENT: "queue {queue} has the parent {subject}, which does not exist",
    FaultKind.TOO_DEEP: "queue {queue} is more than {bound} levels deep",
    FaultKind.QUOTA_ABOVE_LIMIT: "queue {queue} has a quota of {amount} {subject}, above its limit; {bound} counts",
    FaultKind.RESERVE_ABOVE_QUOTA: "queue {queue} reserves {amount} {subject}, above its quota; {bound} counts",
    FaultKind.CHILDREN_PROMISED_MORE: "the children of queue {queue} are promised {amount} {subject} of its {bound}",
    FaultKind.QUOTA_LEAVES_OUT: "the quota of queue {queue} leaves out {subject}, so all its use of that is borrowed",
}
_OBJECTIONS = {
    DenialKind.NONE: "of queue {subject} could go, but no lawful set of victims makes room",
    DenialKind.NEVER_PREEMPTS: "stay, since a member of this gang has preemptionPolicy: Never",
    DenialKind.WOULD_LOSE_ROOM: "stay, since room freed for this gang would be taken from it again",
    DenialKind.PAUSED: "stay, since the setting pauseEvictions is on",
    DenialKind.RATIONED: "stay, since the setting maxEvictionsPerMinute allows no more for now",
    DenialKind.DELAYED: "stay, since the setting evictionDelay has this gang wait until {until}",
    DenialKind.PREEMPTOR_ABOVE_SHARE: "stay, since with this gang queue {subject} would use {figures}",
    DenialKind.NOTHING_GOVERNED: "stay, since this gang asks for none of {resource}, which quotas govern here",
    DenialKind.WITHIN_QUOTA: "are within the quota of queue {subject}: at that priority and above it uses {figures}",
    DenialKind.AT_FAIR_SHARE: "cannot go without taking queue {subject} below its fair share: it uses {figures}",
    DenialKind.USES_NOTHING_COMPARED: "of queue {subject} are using no {resource}, which this gang asks for",
    DenialKind.NOT_RECLAIMABLE: "are in queue {subject}, which is not reclaimable",
    DenialKind.QUEUE_GONE: "are left alone, since queue {subject} is gone or takes no work",
    DenialKind.PRIORITY: "are in its own queue {subject}, at the same or a higher priority",
    DenialKind.ELASTIC: "are in its own queue {subject}, and a spare never preempts",
    DenialKind.MIN_RUNTIME: "are within the minRuntime of queue {subject} until {until} or later",
    DenialKind.NOT_PREEMPTIBLE: "are not preemptible",
    DenialKind.SYSTEM: "are run by a DaemonSet, mirrored or system-critical",
    DenialKind.OUTSIDE: "are in a gang that also runs outside this scheduler's pool",
    DenialKind.DISRUPTION_BUDGET: "are kept by the PodDisruptionBudget {subject}",
    DenialKind.DELETE_REFUSED: "cannot be deleted: the API server refuses",
    DenialKind.OTHER_SCHEDULER: "belong to another scheduler",
}
_SINGULAR = {"stay,": "stays,", "are": "is", "belong": "belongs"}


def queue_message(reason: Reason) -> str:
    match reason:
        case OverLimit():
            return _over_limit(reason)
        case reasons.QueueNotFound(queue, fault):
            return (
                f"queue {queue} is out of service: {fault_in_words(fault)}" if fault else f"there is no queue {queue}"
            )
        case reasons.QueueForbidden(queue, ""):
            return f"queue {queue} has children, and only leaves take work"
        case reasons.QueueForbidden(queue, namespace, home):
            tie = f", which is tied to queue {home}" if home else ""
            return f"queue {queue} does not list the namespace {namespace}{tie}"
        case reasons.QueueSuspended(queue):
            return f"queue {queue} is suspended"
    raise AssertionError(reason)


def fault_in_words(fault: Fault) -> str:
    amount, bound = (format_amount(fault.subject, number) for number in (fault.amount, fault.bound))
    return _FAULTS[fault.kind].format(queue=fault.queue, subject=fault.subject, amount=amount, bound=bound)


def denial_in_words(denial: Denial, pods: int) -> str:
    use, quota, share = (format_amount(denial.resource, n) for n in (denial.use, denial.quota, denial.share))
    figures = f"{use} {denial.resource} (quota {quota}, fair share {share})"
    template = _OBJECTIONS[denial.kind]
    if pods == 1:
        template = " ".join(_SINGULAR.get(word, word) for word in template.split())
    if denial.kind is DenialKind.NONE and denial.resource:
        template += ": the queue uses {figures}"
    fields = {"subject": denial.subject, "resource": denial.resource, "until": format_time(denial.until)}
    return f"{pods} pod{'s' * (pods != 1)} " + template.format(figures=figures, **fields)


def held_back_in_words(bar: Denial) -> str:
    return _OBJECTIONS[bar.kind].replace("stay,", "nobody is evicted for it,").format(until=format_time(bar.until))


def eviction_in_words(eviction: Eviction) -> str:
    if eviction.reason is EvictionReason.GANG_INCOMPLETE:
        return f"evicted because gang {eviction.preemptor} could not get back to its minimum"
    if eviction.reason is EvictionReason.OVERRAN:
        return f"evicted for gang {eviction.preemptor}, because it has overrun its declared runtime"
    return f"{eviction.reason.lower()} for gang {eviction.preemptor}"


def incomplete_in_words(gang: Incomplete) -> str:
    state = f"it runs {gang.running} of the {gang.running + gang.missing} members that it needs"
    if gang.evicted_at is None:
        return f"{state}; it is left running, being protected or perhaps just finishing"
    return f"{state}; unless it is mended, it is evicted at {format_time(gang.evicted_at)}"


def _over_limit(reason: OverLimit) -> str:
    asked, left, cap = (format_amount(reason.resource, max(n, 0)) for n in (reason.asked, reason.left, reason.cap))
    need = f"it needs {asked} {reason.resource}"
    if reason.kind is CapKind.RESERVE:
        return f"{need}, and {left} can be lent: {cap} is reserved and idle ({reason.queue})"
    if reason.kind is CapKind.LIMIT:
        return f"{need}, and queue {reason.queue} has {left} left of its limit of {cap}"
    return f"{need} and is not preemptible, and queue {reason.queue} has {left} of its quota of {cap} left for that"
