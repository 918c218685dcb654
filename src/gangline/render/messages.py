"""Reasons in words. The same sentence goes in a plan, on a pod's condition and in its event."""

from collections.abc import Iterable, Iterator

from gangline.formats.quantities import format_amount, format_time
from gangline.model import reasons
from gangline.model.plans import Reserved, Waiting
from gangline.model.reasons import Cause, CauseKind, ClaimTrouble, Fit, Reason, Unschedulable
from gangline.model.resources import CPU, MEMORY, PODS, Requests
from gangline.render.queue_messages import held_back_in_words, queue_message

_OBSTACLES_IN_A_MESSAGE = 3

_CAUSES = {
    CauseKind.POOL: "being outside this scheduler's pool",
    CauseKind.CORDON: "a cordon",
    CauseKind.TAINT: "taint {}",
    CauseKind.NODE_SELECTOR: "node selector {}",
    CauseKind.NODE_AFFINITY: "node affinity on {}",
    CauseKind.CLAIM: "a claim that is not ready",
    CauseKind.VOLUME_AFFINITY: "its volumes' node affinity on {}",
    CauseKind.VOLUME_ZONE: "its volumes' label {}",
    CauseKind.NO_VOLUME: "having no volume of class {} to bind or provision",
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
_CURES = {
    CauseKind.POOL: "this scheduler's pool were wider",
    CauseKind.CORDON: "nodes were uncordoned",
    CauseKind.TAINT: "it tolerated {}",
    CauseKind.NODE_SELECTOR: "it did not select {}",
    CauseKind.NODE_AFFINITY: "its node affinity were wider",
    CauseKind.CLAIM: "its claims were ready",
    CauseKind.VOLUME_AFFINITY: "its volumes could be reached from more nodes, by {}",
    CauseKind.VOLUME_ZONE: "its volumes were in another {}",
    CauseKind.NO_VOLUME: "more nodes had volumes of class {} that suit its claims",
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


_CLAIM_TROUBLES = {
    ClaimTrouble.MISSING: "does not exist",
    ClaimTrouble.NOT_ITS_OWN: "is not owned by the pod whose ephemeral volume it is named after",
    ClaimTrouble.DELETED: "is being deleted",
    ClaimTrouble.LOST: "is bound to a volume that does not exist",
    ClaimTrouble.UNBOUND: "is not bound yet, and does not wait for its first pod",
}


def waiting_message(entry: Waiting) -> str:
    """The reservation comes first, since a long message is cut short on a pod."""
    return (f"{reserved_in_words(entry.reserved)}; " if entry.reserved else "") + message(entry.reason)


def reserved_in_words(reserved: Reserved) -> str:
    start = "" if reserved.start is None else f", and it should start by {format_time(reserved.start)}"
    return f"room on {counted(reserved.nodes, 'node')} is reserved for it as it frees{start}"


def message(reason: Reason) -> str:
    match reason:
        case Unschedulable():
            return _unschedulable(reason) + (f"; {held_back_in_words(reason.held_back)}" if reason.held_back else "")
        case reasons.WaitingForRoom(nodes):
            return f"room is held on {counted(nodes, 'node')}; it starts once the pods in its way have terminated"
        case reasons.WaitingForMembers(evicted=True):
            return "its running members are being evicted"
        case reasons.WaitingForMembers(present, minimum, gated, role):
            held = f"; {counted(gated, 'more is', 'more are')} behind scheduling gates" if gated else ""
            return (
                f"{present} of the {counted(minimum, 'member')}{_of_role(role)} that it needs {_be(present)} here{held}"
            )
        case reasons.WaitingForCluster(gang):
            return f"it is beyond the minimum of {gang}, which has to start first"
        case reasons.WaitingForGroup():
            return "its Job or PodGroup may be about to appear"
        case reasons.SchedulingGated(gates):
            return f"held by the scheduling {'gate' if len(gates) == 1 else 'gates'} {_listed(gates)}"
        case reasons.Invalid(problem, member) | reasons.SchedulerError(problem, member):
            return f"member {member}: {problem}" if member else problem
        case reasons.Unsupported(feature, member):
            return f"{f'member {member}' if member else 'it'} uses {feature}, which gangline does not support"
        case reasons.SearchBudgetSpent(steps):
            return f"no placement found in {steps} search steps, though one may exist; raise the setting searchBudget"
    return queue_message(reason)


def need(fit: Fit, is_elastic: bool = False) -> str:
    members = counted(fit.members, "spare" if is_elastic else "member") + _of_role(fit.role)
    wanted = requests_in_words(fit.requests)
    return f"{members} needs {wanted}" if fit.members == 1 else f"{members} need {wanted} each"


def room(fit: Fit) -> str:
    if not fit.nodes:
        return "no node fits"
    fitting = counted(fit.nodes, "node fits", "nodes fit")
    if fit.room >= fit.members == 1 or (fit.room == fit.nodes < fit.members and not fit.capped_by):
        return fitting
    capped = f" under {causes_in_words(fit.capped_by)}" if fit.capped_by else ""
    return f"{fitting}, with room for {'them' if fit.room >= fit.members else fit.room}{capped}"


def obstacles(fit: Fit, most: int) -> Iterator[str]:
    for obstacle in fit.obstacles[:most]:
        causes = _without_echo(obstacle.causes, CauseKind.TOPOLOGY, of=CauseKind.MISSING_LABEL)
        yield f"{obstacle.nodes}{' more' if fit.nodes else ''} would but for {causes_in_words(causes)}"
    if rest := sum(obstacle.nodes for obstacle in fit.obstacles[most:]):
        yield f"{counted(rest, 'is', 'are')} closed for other reasons"


def cures(fit: Fit) -> Iterator[str]:
    """Each of these alone would make room for these members."""
    for remedy in fit.remedies:
        yield _listed(_phrases(_without_echo(remedy.causes, CauseKind.MISSING_LABEL, of=CauseKind.TOPOLOGY), _CURES))
    causes = {cause.kind for obstacle in fit.obstacles for cause in obstacle.causes}
    if fit.room >= fit.members:
        return
    if CauseKind.POD_AFFINITY not in causes:
        yield _more_nodes(fit)
    elif fit.nodes:  # with none, it may lack the company that it asks for, and a new node would be closed too
        yield f"room for {fit.members - fit.room} more were added beside the pods that it must be near"


def together(reason: Unschedulable) -> str:
    """For members that fit shape by shape."""
    why = [
        f"they need {format_amount(s.resource, s.needed)} {s.resource} in all,"
        f" and {format_amount(s.resource, s.free)} is free where they fit"
        for s in reason.shortages
    ]
    rules = f" under {causes_in_words(reason.shared_rules)}" if reason.shared_rules else ""
    among = f"its {reason.parts} segments or subgroups" if reason.parts > 1 else "them"
    why = why or [f"the free room cannot be divided among {among}{rules}"]
    why += [f"all the parts together, and not only each, must be in one {reason.all_within}"] * bool(reason.all_within)
    return f"no placement takes {counted(reason.needed, 'member')} together: {'; '.join(why)}"


def requests_in_words(requests: Requests) -> str:
    devices_first = sorted(requests, key=lambda request: ("/" not in request[0], request[0] not in (CPU, MEMORY)))
    parts = [f"{format_amount(resource, amount)} {resource}" for resource, amount in devices_first if resource != PODS]
    return _listed(parts) if parts else "a pod slot"


def causes_in_words(causes: Iterable[Cause]) -> str:
    return _listed(_phrases(causes, _CAUSES))


def ignored_in_words(ignored: Iterable[tuple[str, str]]) -> Iterator[str]:
    """One line for each field, however many objects have it."""
    owners: dict[str, list[str]] = {}
    for owner, field in sorted(ignored):
        owners.setdefault(field, []).append(owner)
    for field, (first, *others) in sorted(owners.items()):
        yield f"{first}{f' and {len(others)} more' * bool(others)}: gangline does not honour {field}"


def counted(number: int, one: str, many: str = "") -> str:
    return f"{number} {one if number == 1 else many or one + 's'}"


def _unschedulable(reason: Unschedulable) -> str:
    if not reason.cluster_nodes:
        return "the cluster has no nodes"
    if reason.blocked:
        return f"the PersistentVolumeClaim {reason.blocked.claim} {_CLAIM_TROUBLES[reason.blocked.trouble]}"
    short = [fit for fit in reason.fits if fit.room < fit.members]
    if not short:
        return together(reason)
    fit = short[0]
    parts = [need(fit, reason.is_elastic), room(fit), *obstacles(fit, _OBSTACLES_IN_A_MESSAGE)]
    of_gang = f"of the {reason.needed} that must start together, " if reason.needed > fit.members else ""
    return ("" if reason.is_elastic else of_gang) + "; ".join(parts)


def _more_nodes(fit: Fit) -> str:
    """A rule among the members decides where new room would have to be."""
    keys = {cause.kind: cause.subject for cause in fit.capped_by}
    if key := keys.get(CauseKind.TOPOLOGY) or keys.get(CauseKind.POD_AFFINITY):
        return f"one {key} domain had room for all {fit.members}"
    if CauseKind.SPREAD in keys:
        return f"room were added in the {keys[CauseKind.SPREAD]} domains that have the least"
    under = f" under {causes_in_words(fit.capped_by)}" if keys else ""
    return f"nodes that suit it were added, with room for {fit.members - fit.room} more{under}"


def _without_echo(causes: tuple[Cause, ...], kind: CauseKind, of: CauseKind) -> list[Cause]:
    """A node that lacks a required topology's label is closed on both counts, and one of them says it all."""
    return [cause for cause in causes if cause.kind is not kind or Cause(of, cause.subject) not in causes]


def _phrases(causes: Iterable[Cause], templates: dict[CauseKind, str]) -> list[str]:
    subjects: dict[CauseKind, list[str]] = {}
    for cause in causes:
        is_slots = cause.subject == PODS and cause.kind in (CauseKind.IN_USE, CauseKind.TOO_SMALL)
        subjects.setdefault(cause.kind, []).append("pod capacity" if is_slots else cause.subject or "no key")
    return [templates[kind].format(_listed(names)) for kind, names in subjects.items()]


def _listed(items: Iterable[str]) -> str:
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last


def _of_role(role: str) -> str:
    return f" of role {role}" if role else ""


def _be(number: int) -> str:
    return "is" if number == 1 else "are"
