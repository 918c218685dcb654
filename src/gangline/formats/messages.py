"""Reasons in words. The same sentence goes in a plan, on a pod's condition and in its event."""

from collections.abc import Iterable, Iterator

from gangline.formats.quantities import format_amount
from gangline.model import reasons
from gangline.model.reasons import Cause, CauseKind, Fit, Obstacle, Reason, Unschedulable
from gangline.model.resources import CPU, MEMORY, PODS, Requests

_OBSTACLES_IN_A_MESSAGE = 3

_CAUSES = {
    CauseKind.CORDON: "a cordon",
    CauseKind.TAINT: "taint {}",
    CauseKind.NODE_SELECTOR: "node selector {}",
    CauseKind.NODE_AFFINITY: "node affinity on {}",
    CauseKind.TOO_SMALL: "having too little {}",
    CauseKind.IN_USE: "{} in use",
    CauseKind.HOST_PORT: "host port {}",
    CauseKind.MISSING_LABEL: "lacking the label {}",
    CauseKind.SPREAD: "topology spread over {}",
    CauseKind.POD_AFFINITY: "pod affinity by {}",
    CauseKind.ANTI_AFFINITY: "anti-affinity by {}",
    CauseKind.OTHERS_ANTI_AFFINITY: "other pods' anti-affinity by {}",
    CauseKind.HELD: "room held for nominated pods",
}
_CURES = {
    CauseKind.CORDON: "nodes were uncordoned",
    CauseKind.TAINT: "it tolerated {}",
    CauseKind.NODE_SELECTOR: "it did not select {}",
    CauseKind.NODE_AFFINITY: "its node affinity were wider",
    CauseKind.IN_USE: "other pods freed {}",
    CauseKind.HOST_PORT: "it did not need host port {}",
    CauseKind.MISSING_LABEL: "more nodes had the label {}",
    CauseKind.SPREAD: "its spread over {} were looser",
    CauseKind.POD_AFFINITY: "its pod affinity by {} were looser",
    CauseKind.ANTI_AFFINITY: "its anti-affinity by {} were looser",
    CauseKind.OTHERS_ANTI_AFFINITY: "the pods that repel it by {} ended",
    CauseKind.HELD: "room were not held for nominated pods",
}


def message(reason: Reason) -> str:
    match reason:
        case Unschedulable():
            return _unschedulable(reason)
        case reasons.WaitingForRoom(nodes):
            return f"room is held on {counted(nodes, 'node')}, and it starts once other pods there have gone or started"
        case reasons.WaitingForMembers(present, minimum, gated, role):
            held = f"; {counted(gated, 'more is', 'more are')} behind scheduling gates" if gated else ""
            return (
                f"{present} of the {counted(minimum, 'member')}{_of_role(role)} that it needs {_be(present)} here{held}"
            )
        case reasons.SchedulingGated(gates):
            return f"held by the scheduling {'gate' if len(gates) == 1 else 'gates'} {_listed(gates)}"
        case reasons.Invalid(problem, member):
            return f"member {member}: {problem}" if member else problem
        case reasons.Unsupported(feature, member):
            return f"{f'member {member}' if member else 'it'} uses {feature}, which gangline does not support"
        case reasons.SearchBudgetSpent(steps):
            return f"no placement found in {steps} search steps, though one may exist; raise the setting searchBudget"
    raise AssertionError(reason)


def need(fit: Fit, spares: bool = False) -> str:
    members = counted(fit.members, "spare" if spares else "member") + _of_role(fit.role)
    wanted = requests_in_words(fit.requests)
    return f"{members} needs {wanted}" if fit.members == 1 else f"{members} need {wanted} each"


def room(fit: Fit) -> str:
    if not fit.nodes:
        return "no node fits"
    fitting = counted(fit.nodes, "node fits", "nodes fit")
    if fit.room == fit.nodes < fit.members and not fit.capped_by:
        return fitting
    capped = f" under {causes_in_words(fit.capped_by)}" if fit.capped_by else ""
    return f"{fitting}, with room for {'them' if fit.room >= fit.members > 1 else fit.room}{capped}"


def but_for(obstacle: Obstacle, fit: Fit) -> str:
    return f"{obstacle.nodes}{' more' if fit.nodes else ''} would but for {causes_in_words(obstacle.causes)}"


def cures(fit: Fit) -> Iterator[str]:
    """Each of these alone would make room for these members."""
    for remedy in fit.remedies:
        yield _listed(_phrases(remedy.causes, _CURES))
    causes = {cause.kind for obstacle in fit.obstacles for cause in obstacle.causes} | {c.kind for c in fit.capped_by}
    # Without the company that it asks for, a new node would be closed to it as well.
    if fit.room < fit.members and (fit.nodes or CauseKind.POD_AFFINITY not in causes):
        yield f"nodes that suit it were added, with room for {fit.members - fit.room} more"


def requests_in_words(requests: Requests) -> str:
    devices_first = sorted(requests, key=lambda request: ("/" not in request[0], request[0] not in (CPU, MEMORY)))
    parts = [f"{format_amount(resource, amount)} {resource}" for resource, amount in devices_first if resource != PODS]
    return _listed(parts) if parts else "a pod slot"


def causes_in_words(causes: Iterable[Cause]) -> str:
    return _listed(_phrases(causes, _CAUSES))


def counted(number: int, one: str, many: str = "") -> str:
    return f"{number} {one if number == 1 else many or one + 's'}"


def _unschedulable(reason: Unschedulable) -> str:
    if not reason.cluster_nodes:
        return "the cluster has no nodes"
    short = [fit for fit in reason.fits if fit.room < fit.members]
    if not short:
        needs = "; ".join(f"{need(fit, reason.spares)}, and {room(fit)}" for fit in reason.fits)
        return f"no placement takes {counted(reason.needed, 'member')} together: {needs}"
    fit = short[0]
    parts = [need(fit, reason.spares), room(fit), *(but_for(o, fit) for o in fit.obstacles[:_OBSTACLES_IN_A_MESSAGE])]
    if rest := sum(obstacle.nodes for obstacle in fit.obstacles[_OBSTACLES_IN_A_MESSAGE:]):
        parts.append(f"{counted(rest, 'is', 'are')} closed for other reasons")
    of_gang = f"of the {reason.needed} that must start together, " if reason.needed > fit.members else ""
    return ("" if reason.spares else of_gang) + "; ".join(parts)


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
