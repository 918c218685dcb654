"""Reasons in words. The same sentence goes in a plan, on a pod's condition and in its event."""

from collections import Counter
from collections.abc import Iterable, Iterator

from gangline.formats.quantities import format_amount, format_time
from gangline.model import reasons
from gangline.model.plans import Reserved, Waiting
from gangline.model.reasons import Cause, CauseKind, ClaimTrouble, Fit, HoldKind, Reason, Unschedulable
from gangline.model.resources import CPU, MEMORY, PODS, Requests
from gangline.render.causes import causes_in_words, cure_of, listed, nodes_with
from gangline.render.others_names import without_others_names
from gangline.render.queue_messages import are_ordinary, held_back_in_words, queue_message, sampled_in_words
from gangline.render.scale_ups import shortfall_in_words

_OBSTACLES_IN_A_MESSAGE = 3

_CLAIM_TROUBLES = {
    ClaimTrouble.MISSING: "does not exist",
    ClaimTrouble.NOT_ITS_OWN: "is not owned by the pod whose ephemeral volume it is named after",
    ClaimTrouble.DELETED: "is being deleted",
    ClaimTrouble.LOST: "is bound to a volume that does not exist",
    ClaimTrouble.UNBOUND: "is not bound yet, and does not wait for its first pod",
}
_RESOURCE_CLAIM_TROUBLES = {
    ClaimTrouble.MISSING: "the ResourceClaim {claim} does not exist",
    ClaimTrouble.NOT_ITS_OWN: "the ResourceClaim {claim} was made for another pod",
    ClaimTrouble.DELETED: "the ResourceClaim {claim} is being deleted",
    ClaimTrouble.NOT_MADE: "Kubernetes has yet to make its ResourceClaim from the template {claim}",
    ClaimTrouble.NO_TEMPLATE: "the ResourceClaimTemplate {claim} does not exist",
    ClaimTrouble.NO_CLASS: "the ResourceClaim {claim} needs the DeviceClass {detail}, which does not exist",
    ClaimTrouble.FULL: "the ResourceClaim {claim} can be reserved for no more than 256 pods",
    ClaimTrouble.ERROR: "in the ResourceClaim {claim}, {detail}",
    ClaimTrouble.UNSUPPORTED: "the ResourceClaim {claim} has {detail}",
}
_CLAIM_INSTEAD = (
    "; give it a resource claim instead, with the request"
    " `exactly: {deviceClassName: gpu.nvidia.com, capacity: {requests: {memory: %s}}}`"
)
_HOLDS = {
    HoldKind.BOOTING: "room is held for it on nodes that are booting; it waits for those until {until} at the latest",
    HoldKind.SLOW_POD: "room is held for it behind a pod that has over ten minutes left to stop",
    HoldKind.DELAY: "room is held for it behind terminating pods; it is nominated when evictionDelay ends, at {until}",
}


def waiting_message(entry: Waiting, for_its_namespace: bool = False) -> str:
    """Why these pods wait, and what is asked or reserved for them.

    The cause that matters most comes first. The count of nodes comes late, since a long message is cut on a pod.
    """
    reason, sampled = cause_of(entry.reason), sampled_in_words(entry.sampled_denials)
    asked = [shortfall_in_words(entry.shortfall)] if entry.shortfall else []
    reserved = [reserved_in_words(entry.reserved)] if entry.reserved else []
    if not isinstance(reason, Unschedulable):
        return "; ".join([*asked, message(reason), *reserved])
    if for_its_namespace:
        reason = without_others_names(reason, entry.gang.namespace)
    first, last = ([], sampled) if are_ordinary(entry.sampled_denials) else (sampled, [])
    return "; ".join(
        [*asked, *main_cause(reason), *first, *reserved, _unschedulable(reason), *other_models(reason), *last]
    )


def main_cause(reason: Unschedulable) -> Iterator[str]:
    """What matters more than the count of nodes, if anything does."""
    if reason.never_fits:
        yield f"{'these pods' if reason.is_elastic else 'it'} can never fit these nodes, even with nothing else running"
    elif reason.held_back:
        yield held_back_in_words(reason.held_back)


def reserved_in_words(reserved: Reserved) -> str:
    start = "" if reserved.start is None else f", and it should start by {format_time(reserved.start)}"
    return f"room on {counted(reserved.nodes, 'node')} is reserved for it as it frees{start}"


def message(reason: Reason) -> str:
    match reason := cause_of(reason):
        case Unschedulable():
            return "; ".join([*main_cause(reason), _unschedulable(reason), *other_models(reason)])
        case reasons.WaitingForRoom(nodes):
            return f"room is held on {counted(nodes, 'node')}; it starts once the pods in its way have terminated"
        case reasons.WaitingForMembers(evicted=True):
            return "its running members are being evicted"
        case reasons.WaitingForMembers(present, minimum, essential=True):
            return f"{present} of its {counted(minimum, 'essential member')} (such as a head) {_be(present)} here"
        case reasons.WaitingForMembers(present, minimum, subgroup=name) if name:
            return f"{present} of the {counted(minimum, 'member')} of its subgroup {name} {_be(present)} here"
        case reasons.WaitingForMembers(present, minimum, gated, role):
            held = f"; {counted(gated, 'more is', 'more are')} behind scheduling gates" if gated else ""
            return (
                f"{present} of the {counted(minimum, 'member')}{_of_role(role)} that it needs {_be(present)} here{held}"
            )
        case reasons.WaitingForGroup():
            return "its Job or PodGroup may be about to appear"
        case reasons.SchedulingGated(gates):
            return _gated(gates)
        case reasons.Invalid(problem, member) | reasons.SchedulerError(problem, member):
            return f"member {member}: {problem}" if member else problem
        case reasons.Unsupported(feature, member, gpu_memory):
            instead = "" if gpu_memory is None else _CLAIM_INSTEAD % (f"{gpu_memory}Mi" if gpu_memory else "SIZE")
            who = f"member {member}" if member else "it"
            return f"{who} uses {feature}, which gangline does not support{instead}"
        case reasons.SearchBudgetSpent(steps):
            return _gave_up(steps)
    return queue_message(reason)


def other_models(reason: Unschedulable) -> Iterator[str]:
    """The caps that keep a gang off the GPU models that its figures leave out."""
    return (f"on other GPUs {queue_message(cap)}" for cap in reason.capped)


def cause_of(reason: Reason) -> Reason:
    """The reason, or the one behind it if it only hides the pods from autoscalers."""
    return reason.cause if isinstance(reason, reasons.WaitingForNodes) else reason


def _gave_up(steps: int) -> str:
    if not steps:
        return "the recorded pass left it to the next, for want of time; --settle shows what follows"
    return f"no placement found in {steps} search steps, though one may exist; raise the setting searchBudget"


def need(fit: Fit, is_elastic: bool = False) -> str:
    members = counted(fit.members, "elastic pod" if is_elastic else "member") + _of_role(fit.role)
    wanted = requests_in_words(fit.requests, fit.has_claims)
    return f"{members} needs {wanted}" if fit.members == 1 else f"{members} need {wanted} each"


def room(fit: Fit, cluster_nodes: int) -> str:
    fitting = f"{fit.nodes}/{cluster_nodes} nodes fit"
    if not fit.nodes or fit.room >= fit.members == 1 or (fit.room == fit.nodes < fit.members and not fit.capped_by):
        return fitting
    capped = f" because of {causes_in_words(fit.capped_by)}" if fit.capped_by else ""
    return f"{fitting}, with room for {'them' if fit.room >= fit.members else f'only {fit.room}'}{capped}"


def obstacles(fit: Fit, most: int) -> Iterator[str]:
    """What keeps a member off the other nodes. Those that it never selected share the last clause."""
    selected = [each for each in fit.obstacles if not any(cause.is_selection for cause in each.causes)]
    for obstacle in selected[:most]:
        yield nodes_with(_without_echo(obstacle.causes, CauseKind.TOPOLOGY, of=CauseKind.MISSING_LABEL), obstacle.nodes)
    if rest := sum(obstacle.nodes for obstacle in selected[most:]):
        yield f"{rest} didn't fit for other reasons"
    if others := [each for each in fit.obstacles if each not in selected]:
        causes = sorted({cause for each in others for cause in each.causes if cause.is_selection})
        yield nodes_with(causes, sum(each.nodes for each in others), joined_by="or")


def unmatched(fit: Fit, cluster_nodes: int) -> Iterator[str]:
    """What the members select nodes by that no node has. That is often a typing error, which the counts would hide."""
    closed: Counter[Cause] = Counter()
    for obstacle in fit.obstacles:
        closed.update(dict.fromkeys(obstacle.causes, obstacle.nodes))
    everywhere = sorted(cause for cause, nodes in closed.items() if nodes == cluster_nodes)
    for cause in everywhere:
        if cause.kind is CauseKind.NODE_SELECTOR:
            yield f"no node has the label {cause.subject}"
        elif cause.kind is CauseKind.NODE_AFFINITY:
            yield "no node matches its required node affinity"


def rests(fit: Fit, most: int) -> Iterator[str]:
    """The nodes that rest, those that come back soonest first."""
    for rest in fit.rests[:most]:
        yield f"node {rest.node} rests until {format_time(rest.until)}"


def cures(fit: Fit) -> Iterator[str]:
    """The changes of which any one would make room for these members, in words."""
    for remedy in fit.remedies:
        yield cure_of(_without_echo(remedy.causes, CauseKind.MISSING_LABEL, of=CauseKind.TOPOLOGY))
    causes = {cause.kind for obstacle in fit.obstacles for cause in obstacle.causes}
    if fit.room >= fit.members:
        return
    if CauseKind.POD_AFFINITY not in causes:
        yield _more_nodes(fit)
    elif fit.nodes:  # with none, it may lack the pods that its affinity asks for, and a new node would be closed too
        yield f"room for {fit.members - fit.room} more were added beside the pods that it must be near"


def together(reason: Unschedulable) -> str:
    """Why members that fit shape by shape do not fit together."""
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


def requests_in_words(requests: Requests, has_claims: bool = False) -> str:
    devices_first = sorted(requests, key=lambda request: ("/" not in request[0], request[0] not in (CPU, MEMORY)))
    parts = [f"{format_amount(resource, amount)} {resource}" for resource, amount in devices_first if resource != PODS]
    parts += ["claimed devices"] * (has_claims and not any("/" in resource for resource, _ in requests))
    return listed(parts) if parts else "a pod slot"


def ignored_in_words(ignored: Iterable[tuple[str, str]]) -> Iterator[str]:
    """The warnings about ignored fields: one for each field, however many objects have it."""
    owners: dict[str, list[str]] = {}
    for owner, field in sorted(ignored):
        owners.setdefault(field, []).append(owner)
    for field, (first, *others) in sorted(owners.items()):
        yield f"{first}{f' and {len(others)} more' * bool(others)}: gangline does not honour {field}"


def counted(number: float, one: str, many: str = "") -> str:
    return f"{number} {one if number == 1 else many or one + 's'}"


def _gated(gates: tuple[str, ...]) -> str:
    text = f"held by the scheduling {'gate' if len(gates) == 1 else 'gates'} {listed(gates)}"
    cure = "; only Volcano's scheduler lifts its gate, so remove the annotation of that name from the pod's template"
    return text + cure * (reasons.VOLCANO_GATE in gates)


def _unschedulable(reason: Unschedulable) -> str:
    if reason.hold:
        return _HOLDS[reason.hold.kind].format(until=format_time(reason.hold.until))
    if reason.reserve:
        return queue_message(reason.reserve)
    if not reason.cluster_nodes:
        return "the cluster has no nodes"
    if (blocked := reason.blocked) and blocked.is_for_devices:
        return _RESOURCE_CLAIM_TROUBLES[blocked.trouble].format(claim=blocked.claim, detail=blocked.detail)
    if reason.blocked:
        return f"the PersistentVolumeClaim {reason.blocked.claim} {_CLAIM_TROUBLES[reason.blocked.trouble]}"
    short = [fit for fit in reason.fits if fit.room < fit.members]
    if not short:
        return together(reason)
    fit = short[0]
    others = ", ".join(obstacles(fit, _OBSTACLES_IN_A_MESSAGE))
    parts = [
        need(fit, reason.is_elastic),
        room(fit, reason.cluster_nodes) + f": {others}" * bool(others),
        *unmatched(fit, reason.cluster_nodes),
        *rests(fit, 1),
    ]
    of_gang = f"of the {reason.needed} that must start together, " if reason.needed > fit.members else ""
    return ("" if reason.is_elastic else of_gang) + "; ".join(parts)


def _more_nodes(fit: Fit) -> str:
    """The cure of adding room. A rule among the members decides where it would have to be."""
    keys = {cause.kind: cause.subject for cause in fit.capped_by}
    if key := keys.get(CauseKind.TOPOLOGY) or keys.get(CauseKind.POD_AFFINITY):
        return f"one {key} domain had room for all {fit.members}"
    if CauseKind.SPREAD in keys:
        return f"room were added in the {keys[CauseKind.SPREAD]} domains that have the least"
    under = f" under {causes_in_words(fit.capped_by)}" if keys else ""
    return f"nodes that suit it were added, with room for {fit.members - fit.room} more{under}"


def _without_echo(causes: tuple[Cause, ...], kind: CauseKind, of: CauseKind) -> list[Cause]:
    """The causes, less those of this kind that repeat one of the other.

    A node that lacks a required topology's label is closed on both counts, and one of them says it all.
    """
    return [cause for cause in causes if cause.kind is not kind or Cause(of, cause.subject) not in causes]


def _of_role(role: str) -> str:
    return f" of role {role}" if role else ""


def _be(number: int) -> str:
    return "is" if number == 1 else "are"
