"""Plans, reports and comparisons as the JSON that docs/reference/commands.md describes. Keys are never removed."""

from collections.abc import Container, Iterable, Mapping

from gangline.formats.quantities import format_amount, format_amounts, format_time
from gangline.model.gpus import AT
from gangline.model.plans import Eviction, Placement, Plan, Waiting
from gangline.model.pods import Pod
from gangline.model.reports import BrokenGang, Comparison, IdleGpus, QueueStatus, Report, Wait
from gangline.model.scale_ups import Shortfall
from gangline.render.dated import reservation_document
from gangline.render.messages import message, waiting_message
from gangline.render.queue_messages import denials_in_words, fault_in_words
from gangline.render.scale_ups import shortfall_in_words

Document = dict[str, object]


def plan_document(plan: Plan) -> Document:
    return {
        "binds": list(map(_placement, plan.binds)),
        "nominations": list(map(_placement, plan.nominations)),
        "evictions": [{"pod": each.pod.key, **_eviction(each)} for each in plan.evictions],
        "waiting": list(map(_waiting, plan.waiting)),
        "scaleUps": [_scale_up(each, each.shortfall) for each in plan.waiting if each.shortfall],
        "heldNodes": sorted(plan.held_nodes),
        "volumes": [{"claim": c.claim.key, "volume": c.volume and c.volume.key, "node": c.node} for c in plan.prebinds],
        "claims": [{"claim": claim, "node": node, "devices": devices} for claim, node, devices in allocations(plan)],
        "incomplete": [
            {
                "gang": str(each.gang),
                "running": each.running,
                "missing": each.missing,
                "evictedAt": time_or_null(each.evicted_at),
            }
            for each in plan.incomplete
        ],
    }


def allocations(plan: Plan) -> list[tuple[str, str, list[str]]]:
    """The claims that a plan allocates, each with its first pod's node and its devices."""
    found: dict[str, tuple[str, str, list[str]]] = {}
    for each in plan.claims:
        if each.is_new and each.allocation:
            found.setdefault(
                each.claim.key, (each.claim.key, each.node, [str(x.device) for x in each.allocation.devices])
            )
    return list(found.values())


def explanation_document(
    plan: Plan, pods: Mapping[str, Pod], feasible_nodes: Mapping[str, object], asked: Container[str]
) -> Document:
    """Why these waiting pods wait, or where the plan binds them.

    It also has the evictions that are made for them, and those of the running pods that were `asked` about.
    """
    binds, nominations = ({each.pod.key: each.node for each in placed} for placed in (plan.binds, plan.nominations))
    entries = [entry for entry in plan.waiting if any(pod.key in pods for pod in entry.pods)]
    reasons = {pod.key: reason for entry in entries for reason in [_reason(entry)] for pod in entry.pods}
    preemptors = {pod.membership.gang for pod in pods.values()}
    rows = [
        _member(pod)
        | {"feasibleNodes": feasible_nodes.get(key, []), "node": binds.get(key), "nominatedNode": nominations.get(key)}
        | (reasons.get(key) or _bound(binds[key]))
        for key, pod in pods.items()
    ]
    gangs = [_waiting(entry) | {"notEvicted": [words for words, _ in denials_in_words(entry)]} for entry in entries]
    evictions = [each for each in plan.evictions if each.pod.key in asked or each.preemptor in preemptors]
    return {
        "pods": rows,
        "waiting": gangs,
        "evictions": [{"pod": each.pod.key, **_eviction(each)} for each in evictions],
        "scaleUps": [_scale_up(each, each.shortfall) for each in entries if each.shortfall],
    }


def queues_document(report: Report, idle: Mapping[str, IdleGpus]) -> Document:
    return {
        "queues": list(map(_queue, report.queues)),
        "capacity": format_amounts(report.capacity),
        "reservations": list(map(reservation_document, report.reservations)),
        "idleGpus": {
            resource: {
                "idle": gpus.count,
                "waitingPods": gpus.waiting_pods,
                "unusable": sum(gpus.unusable.values()),
                "unusableByNode": gpus.unusable,
            }
            for resource, gpus in idle.items()
        },
    }


def comparison_document(found: Comparison, drained: Iterable[Pod], broken: Iterable[BrokenGang]) -> Document:
    return {
        "starts": [_member(each.pod) | {"node": each.node} for each in found.starts],
        "noLongerStarts": list(map(_wait, found.no_longer_starts)),
        "moves": [_member(new.pod) | {"before": old.node, "after": new.node} for old, new in found.moves],
        "evicted": [_member(each.pod) | _eviction(each) for each in found.evicted],
        "spared": [_member(each.pod) | _eviction(each) for each in found.spared],
        "reasons": list(map(_wait, found.reasons)),
        "drained": [_member(pod) | {"node": pod.node, "comesBack": pod.policy.comes_back} for pod in drained],
        "brokenGangs": [{"gang": str(b.gang), "gpus": b.gpus, "evictedAt": time_or_null(b.evicted_at)} for b in broken],
        "reservations": list(map(reservation_document, found.reservations)),
        "shares": [
            {"queue": queue, "resource": r, "before": format_amount(r, old), "after": format_amount(r, new)}
            for queue, r, old, new in found.shares
        ],
    }


def _member(pod: Pod) -> Document:
    return {"pod": pod.key, "gang": str(pod.membership.gang)}


def _placement(placement: Placement) -> Document:
    return {"pod": placement.pod.key, "node": placement.node}


def _eviction(eviction: Eviction) -> Document:
    return {
        "node": eviction.pod.node,
        "for": str(eviction.preemptor),
        "reason": eviction.reason,
        "forQueue": eviction.queue or None,
        "right": eviction.right,
        "gpuSecondsLost": round(eviction.work_lost, 3),
        "breaksBudget": eviction.breaks_budget or None,
        "comesBack": eviction.comes_back,
        "movesTo": eviction.moves_to or None,
    }


def _waiting(entry: Waiting) -> Document:
    return {"gang": str(entry.gang), "pods": [pod.key for pod in entry.pods], **_reason(entry)}


def _reason(entry: Waiting) -> Document:
    start = entry.reserved.start if entry.reserved else None
    return {"reason": entry.reason.code, "message": waiting_message(entry), "estimatedStart": time_or_null(start)}


def _scale_up(entry: Waiting, shortfall: Shortfall) -> Document:
    scale_up = shortfall.scale_up
    return {
        "gang": str(entry.gang),
        "state": "Paused" if scale_up.is_paused else "Declined" if scale_up.is_hopeless else "Asked",
        "since": time_or_null(scale_up.since),
        "topologyKey": scale_up.key or None,
        "domain": scale_up.domain or None,
        "members": shortfall.members,
        "nodes": shortfall.nodes,
        "gpus": shortfall.gpus,
        "placeholders": shortfall.placeholders,
        "message": shortfall_in_words(shortfall, is_relative=True),
    }


def _bound(node: str) -> Document:
    return {"reason": None, "message": f"the next pass binds it to {node}", "estimatedStart": None}


def _wait(wait: Wait) -> Document:
    before, after = wait.codes
    return _member(wait.pod) | {"before": before, "after": after, "message": message(wait.after) if wait.after else ""}


def _queue(status: QueueStatus) -> Document:
    queue = status.queue
    return {
        "name": queue.name,
        "parent": queue.parent or None,
        "inService": status.in_service,
        "governed": status.governed,
        "quota": format_amounts(queue.quota),
        "limit": format_amounts(queue.limit),
        "reserve": format_amounts(queue.reserve),
        "fairShare": format_amounts(status.share),
        "use": format_amounts({r: status.use.get(r, 0) for r in (*status.share, *(r for r in status.use if AT in r))}),
        "demand": format_amounts({resource: status.demand.get(resource, 0) for resource in status.share}),
        "problems": [fault_in_words(fault) for fault in status.faults],
    }


def time_or_null(time: float | None) -> str | None:
    return None if time is None else format_time(time)
