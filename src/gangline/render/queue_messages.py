"""What concerns queues and evictions, in words."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from gangline.formats.quantities import format_amount, format_decimal, format_duration, format_time
from gangline.model import reasons
from gangline.model.gangs import Gang
from gangline.model.plans import Eviction, EvictionReason, EvictionRight, Incomplete, Waiting
from gangline.model.queues import Fault, FaultKind
from gangline.model.reasons import CapKind, Denial, DenialKind, OverLimit, Reason

OUT_OF_TIME = "evicted for good, since its time is up"

_FAULTS = {
    FaultKind.UNREADABLE: "queue {queue} cannot be read: {subject}",
    FaultKind.CYCLE: "the parents of queue {queue} form a cycle: {subject}",
    FaultKind.MISSING_PARENT: "queue {queue} has the parent {subject}, which does not exist",
    FaultKind.TOO_DEEP: "queue {queue} is more than {bound} levels deep",
    FaultKind.QUOTA_ABOVE_LIMIT: "queue {queue} has a quota of {amount} {subject}, above its limit; {bound} counts",
    FaultKind.RESERVE_ABOVE_QUOTA: "queue {queue} reserves {amount} {subject}, above its quota; {bound} counts",
    FaultKind.CHILDREN_PROMISED_MORE: "the children of queue {queue} are promised {amount} {subject} of its {bound}",
    FaultKind.QUOTA_LEAVES_OUT: "the quota of queue {queue} leaves out {subject}, so all its use of that is borrowed",
    FaultKind.NOT_OFFERED: "queue {queue} names {subject}, which no node offers",
    FaultKind.QUOTAS_ABOVE_CLUSTER: "the top-level quotas add up to {amount} {subject}, and the nodes offer {bound}",
}
_DENIALS = {
    DenialKind.NONE: "of queue {subject} could be evicted, but the allowed evictions do not make enough room",
    DenialKind.NEVER_PREEMPTS: "stay, since a member of this gang has preemptionPolicy: Never",
    DenialKind.WOULD_LOSE_ROOM: "stay, since room freed for this gang would be taken from it again",
    DenialKind.PAUSED: "stay, since the setting pauseEvictions is on",
    DenialKind.RATIONED: "stay, since the setting maxEvictionsPerMinute allows no more for now",
    DenialKind.DELAYED: "stay, since the setting evictionDelay has this gang wait until {until}",
    DenialKind.ENDS_SOON: "stay, since work that is in its way is declared to end by {until}",
    DenialKind.NODES_BOOT: "stay, since fewer need go once the booting nodes are ready, by {until} at the latest",
    DenialKind.MINIMUM_WAITS: "stay, since its minimum is still waiting for room",
    DenialKind.PREEMPTOR_ABOVE_SHARE: "stay, since with this gang queue {subject} would use {figures}",
    DenialKind.NOTHING_GOVERNED: "stay, since this gang asks for none of {resource}, which quotas govern here",
    DenialKind.MODEL_NOT_GOVERNED: "of queue {subject} are using {resource} of a model that no quota here names",
    DenialKind.WITHIN_QUOTA: "are within the quota of queue {subject}: at that priority and above it uses {figures}",
    DenialKind.AT_FAIR_SHARE: "cannot go without taking queue {subject} below its fair share: it uses {figures}",
    DenialKind.USES_NOTHING_COMPARED: "of queue {subject} are using no {resource}, which this gang asks for",
    DenialKind.NOT_RECLAIMABLE: "are in queue {subject}, which is not reclaimable",
    DenialKind.ON_A_RESERVATION: "of queue {subject} are on nodes that a Reservation gives to that queue",
    DenialKind.NOT_MOVABLE: "cannot be moved",
    DenialKind.QUEUE_GONE: "are left alone, since queue {subject} is gone or takes no work",
    DenialKind.PRIORITY: "are in its own queue {subject}, at the same or a higher priority",
    DenialKind.LOSS_BUDGET: "of queue {subject} would lose more than the {hours} GPU-hours that its wait allows so far",
    DenialKind.MIN_RUNTIME: "are within the minRuntime of queue {subject} until {until} or later",
    DenialKind.NOT_PREEMPTIBLE: "are not preemptible",
    DenialKind.SYSTEM: "are run by a DaemonSet, mirrored or system-critical",
    DenialKind.OUTSIDE: "are in a gang that also runs outside this scheduler's pool",
    DenialKind.DISRUPTION_BUDGET: "are kept by the PodDisruptionBudget {subject}",
    DenialKind.DELETE_REFUSED: "cannot be deleted: the API server refuses",
    DenialKind.OTHER_SCHEDULER: "belong to another scheduler",
}
_IN_BRIEF = {
    DenialKind.NONE: "could go but would not make enough room",
    DenialKind.WOULD_LOSE_ROOM: "hold room that would be taken from it again",
    DenialKind.PREEMPTOR_ABOVE_SHARE: "could go only for a queue that is within its share",
    DenialKind.NOTHING_GOVERNED: "could go only for a resource that quotas govern",
    DenialKind.WITHIN_QUOTA: "are within their queue's quota",
    DenialKind.AT_FAIR_SHARE: "are within their queue's fair share",
    DenialKind.USES_NOTHING_COMPARED: "use none of what its quota covers",
    DenialKind.NOT_RECLAIMABLE: "are in a queue that is not reclaimable",
    DenialKind.QUEUE_GONE: "are in a queue that is gone",
    DenialKind.PRIORITY: "have the same or a higher priority",
    DenialKind.LOSS_BUDGET: "would lose more work than its wait allows so far",
    DenialKind.MIN_RUNTIME: "are within their queue's minRuntime",
    DenialKind.ON_A_RESERVATION: "are on nodes that a Reservation gives to their queue",
    DenialKind.NOT_PREEMPTIBLE: "are not preemptible",
    DenialKind.SYSTEM: "are system pods",
    DenialKind.OUTSIDE: "also run outside this scheduler's pool",
    DenialKind.DISRUPTION_BUDGET: "are kept by a PodDisruptionBudget",
    DenialKind.DELETE_REFUSED: "cannot be deleted",
    DenialKind.OTHER_SCHEDULER: "belong to another scheduler",
}
_UNDECIDED = "of queue {subject} could be evicted, but the search gave up before it knew whether that would help"
_UNTIL = {
    DenialKind.DISRUPTION_BUDGET: ", at least until budgetGrace ends at {until}",
    DenialKind.LOSS_BUDGET: "; a gang within its quota has no such bound once its queue's patience ends, at {until}",
}
_SINGULAR = {"stay,": "stays,", "are": "is", "belong": "belongs"}
_VERBS = (EvictionReason.PREEMPTED, EvictionReason.RECLAIMED, EvictionReason.MOVED)
_RIGHTS = {
    EvictionRight.PRIORITY: "which has a higher priority",
    EvictionRight.WITHIN_QUOTA: "which is within its quota",
    EvictionRight.WITHIN_SHARE: "which is within its fair share",
    EvictionRight.OVERRUN: "because the victim has overrun its declared runtime",
    EvictionRight.RESERVATION: "for which a Reservation has set the victim's nodes aside",
    EvictionRight.MOVABLE: "which is within its quota; room is held for the victim on other nodes",
    EvictionRight.STALLED: "because the victim's job has ended or cannot run",
}


def queue_message(reason: Reason) -> str:
    match reason:
        case OverLimit():
            return _over_limit(reason)
        case reasons.RuntimeOverLimit(queue, declared, allowed, member):
            who, asked, most = f"member {member}" if member else "it", *map(format_duration, (declared, allowed))
            return f"{who} declares a runtime of {asked}, and queue {queue} has a maxRuntime of {most}"
        case reasons.OutOfTime():
            return "its gang was evicted when its time was up; to run it again, submit it again or delete its pods"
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
    words = _FAULTS[fault.kind].format(queue=fault.queue, subject=fault.subject, amount=amount, bound=bound)
    return words + (f"; the nearest is {fault.meant}" if fault.meant else "")


def denials_in_words(entry: Waiting) -> list[tuple[str, int]]:
    """Why nothing is evicted for these pods: each sentence, with the number of running pods that it covers.

    Denials that differ only in a queue's use share a sentence, which gives the range.
    """
    pods, uses = Counter[Denial](), dict[Denial, list[float]]()
    for denial, count in entry.denials:
        alike = replace(denial, use=0)
        pods[alike] += count
        uses.setdefault(alike, []).append(denial.use)
    gave_up = isinstance(entry.reason, reasons.SearchBudgetSpent)
    return [(_denial_in_words(denial, count, uses[denial], gave_up), count) for denial, count in pods.items()]


def _denial_in_words(denial: Denial, pods: int, uses: Sequence[float], search_gave_up: bool) -> str:
    least, most, quota, share = (
        format_amount(denial.resource, n) for n in (min(uses), max(uses), denial.quota, denial.share)
    )
    use = least if least == most else f"{least} to {most}"
    figures = f"{use} {denial.resource} (quota {quota}, fair share {share})"
    template = _UNDECIDED if search_gave_up and denial.kind is DenialKind.NONE else _DENIALS[denial.kind]
    if pods == 1:
        template = " ".join(_SINGULAR.get(word, word) for word in template.split())
    if denial.kind is DenialKind.NONE and denial.resource:
        template += ": the queue uses {figures}"
    if denial.kind in _UNTIL and denial.until:
        template += _UNTIL[denial.kind]
    fields = {"subject": denial.subject, "resource": denial.resource, "until": format_time(denial.until)}
    return f"{pods} pod{'s' * (pods != 1)} " + template.format(
        figures=figures, hours=format_decimal(denial.quota / 3600, 2), **fields
    )


def held_back_in_words(bar: Denial) -> str:
    if bar.kind is not DenialKind.PREEMPTOR_ABOVE_SHARE:
        return _DENIALS[bar.kind].replace("stay,", "nobody is evicted for it,").format(until=format_time(bar.until))
    use, quota, share = (format_amount(bar.resource, amount) for amount in (bar.use, bar.quota, bar.share))
    figures = f"{use} {bar.resource}; quota {quota}, fair share {share}"
    return f"queue {bar.subject} is above its share with this gang ({figures}); nothing may be evicted for it"


def sampled_in_words(kinds: Sequence[DenialKind]) -> list[str]:
    """Why nothing is evicted for a gang, in one clause or none. It names nobody, since any tenant may read it."""
    if DenialKind.NEVER_PREEMPTS in kinds:
        return [held_back_in_words(Denial(DenialKind.NEVER_PREEMPTS))]
    phrases = list(dict.fromkeys(_IN_BRIEF[kind] for kind in kinds if kind in _IN_BRIEF))
    return [f"nothing is evicted for it, since pods in its way {', or '.join(phrases)}"] * bool(phrases)


def are_ordinary(kinds: Sequence[DenialKind]) -> bool:
    """Whether these say only that the cluster is full."""
    return set(kinds) <= {DenialKind.PRIORITY, DenialKind.OTHER_SCHEDULER, DenialKind.SYSTEM}


def eviction_in_words(eviction: Eviction, for_whom: str = "") -> str:
    """Why one pod is evicted, and what that costs."""
    return f"{grounds_in_words(eviction, for_whom)}; {cost_in_words([eviction])}"


def grounds_in_words(eviction: Eviction, for_whom: str = "") -> str:
    """For whom a pod is evicted, and by what right. `for_whom` stands in for the preemptor's name."""
    if eviction.reason is EvictionReason.OUT_OF_TIME:
        return f"{OUT_OF_TIME}: queue {eviction.queue} enforces the runtime of gang {eviction.preemptor}"
    if eviction.reason is EvictionReason.GANG_INCOMPLETE:
        return f"evicted because gang {eviction.preemptor} could not get back to its minimum"
    verb = eviction.reason.lower() if eviction.reason in _VERBS else "evicted"
    right = EvictionRight.OVERRUN if eviction.reason is EvictionReason.OVERRAN else eviction.right
    queue = f" of queue {eviction.queue}" if eviction.queue else ""
    return f"{verb} for {for_whom or f'gang {eviction.preemptor}'}{queue}" + (f", {_RIGHTS[right]}" if right else "")


def cost_in_words(evictions: Sequence[Eviction]) -> str:
    """The work that these evictions lose, and any further harm that they do."""
    lost = f"{gpu_hours_lost(evictions)} GPU-hours of work are lost"
    return "; ".join([lost, *harms_in_words(evictions)])


def harms_in_words(evictions: Sequence[Eviction]) -> Iterator[str]:
    """What these evictions do besides losing work."""
    for budget in budgets_broken(evictions):
        yield f"the PodDisruptionBudget {budget} is broken"
    if gone := sum(not each.comes_back and each.reason is not EvictionReason.OUT_OF_TIME for each in evictions):
        which = "the pod" if len(evictions) == 1 else f"{gone} of the {len(evictions)} pods"
        yield f"{which} will not come back, since nothing creates {'it' if gone == 1 else 'them'} again"
    if graces := [eviction.grace for eviction in evictions if eviction.grace is not None]:
        yield f"maxGracePeriod cuts the time to stop to {format_decimal(min(graces), 1)}s"


def gpu_hours_lost(evictions: Iterable[Eviction]) -> str:
    return format_decimal(sum(eviction.work_lost for eviction in evictions) / 3600, 2)


def budgets_broken(evictions: Iterable[Eviction]) -> list[str]:
    return sorted({eviction.breaks_budget for eviction in evictions} - {""})


def incomplete_in_words(gang: Incomplete) -> str:
    state = f"it runs {gang.running} of the {gang.running + gang.missing} members that it needs"
    if gang.evicted_at is None:
        return f"{state}; it is left running, as it is protected, awaits members, or may have grown or be finishing"
    return f"{state}; unless it gets them back, it is evicted at {format_time(gang.evicted_at)}"


def ends_soon_in_words(gang: Gang) -> str:
    return (
        f"gang {gang.id} is evicted for good at {format_time(gang.out_of_time_at)}, since queue {gang.queue} enforces"
        f" its runtime of {format_duration(gang.policy.runtime)}; save its work before then"
    )


def stall_in_words(gang: Gang) -> str:
    """For a gang that is finished or stalled."""
    causes = ["its job has ended"] * gang.is_finished
    for is_running, words in ((False, "failed, with no replacement"), (True, "cannot pull or create containers")):
        if names := [pod.name for pod in gang.stalled if pod.occupies == is_running]:
            causes.append(f"{names[0]}{f' and {len(names) - 1} more' * (len(names) > 1)} {words}")
    if gang.protection or gang.gives_way_at == math.inf:
        return f"{', and '.join(causes)}; it keeps its room, since it is protected"
    return f"{', and '.join(causes)}; from {format_time(gang.gives_way_at)} any waiting gang may evict it"


def _over_limit(reason: OverLimit) -> str:
    asked, left, cap = (format_amount(reason.resource, max(n, 0)) for n in (reason.asked, reason.left, reason.cap))
    need = f"it needs {asked} {reason.resource}"
    if reason.kind is CapKind.RESERVE:
        return f"{need}, and {left} can be lent: {cap} is reserved and idle ({reason.queue})"
    if 0 < reason.cap < reason.asked and reason.kind in (CapKind.USER_LIMIT, CapKind.LIMIT):
        limit = "userLimit" if reason.kind is CapKind.USER_LIMIT else "limit"
        return f"{need}, which is more than the whole {limit} of {cap} in queue {reason.queue}"
    when = ", once the work ahead of it has started" * reason.is_behind_others
    if reason.kind is CapKind.USER_LIMIT:
        return f"{need}, and user {reason.user} has {left} left of the userLimit of {cap} in queue {reason.queue}{when}"
    if reason.kind is CapKind.LIMIT:
        return f"{need}, and queue {reason.queue} has {left} left of its limit of {cap}{when}"
    return (
        f"{need} and is not preemptible, and queue {reason.queue} has {left} of its quota of {cap} left for that{when}"
    )
