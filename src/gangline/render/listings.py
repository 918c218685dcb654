"""Gangs and nodes as the JSON of `jobs` and `nodes`, and in the words that their tables and the page share."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from gangline.model.listings import JobStatus, NodeState, NodeStatus
from gangline.model.plans import Plan, Waiting
from gangline.model.pods import GangId
from gangline.render.documents import Document, time_or_null
from gangline.render.messages import waiting_message

_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))


class Stock(NamedTuple):
    """The GPUs of one model."""

    model: str
    gpus: int
    used: int
    free: int  # on nodes that take pods
    free_nodes: int


def stocks(nodes: Iterable[NodeStatus]) -> list[Stock]:
    """The largest first."""
    sums: dict[str, list[int]] = {}
    for node in (node for node in nodes if node.gpus):
        free = node.free * (node.state is NodeState.READY)
        figures = node.gpus, node.gpus - node.free, free, free == node.gpus
        sums[node.model] = [a + b for a, b in zip(sums.get(node.model, [0] * 4), figures, strict=True)]
    return [Stock(model, *figures) for model, figures in sorted(sums.items(), key=lambda item: (-item[1][0], item[0]))]


def with_reasons(jobs: Iterable[JobStatus], plan: Plan) -> list[JobStatus]:
    """The gangs with why their pods wait, in the order of a listing."""
    entries = main_entries(plan)
    told = (
        replace(job, reason=found.reason.code, message=waiting_message(found))
        if (found := entries.get(job.gang))
        else job
        for job in jobs
    )
    return in_listing_order(told)


def main_entries(plan: Plan) -> dict[GangId, Waiting]:
    """For each gang, the reason for which most of its pods wait."""
    entries: dict[GangId, Waiting] = {}
    for entry in plan.waiting:
        if entry.gang not in entries or len(entry.pods) > len(entries[entry.gang].pods):
            entries[entry.gang] = entry
    return entries


def in_listing_order(jobs: Iterable[JobStatus]) -> list[JobStatus]:
    """Those that wait first, by queue and place in line, and then the others by their start."""

    def order_of(job: JobStatus) -> tuple[bool, str, bool, float, GangId]:
        return not job.waits, job.queue, not job.position, job.position or job.started or 0, job.gang

    return sorted(jobs, key=order_of)


def jobs_document(jobs: Iterable[JobStatus], starts: Mapping[GangId, float], rough_from: float | None) -> Document:
    return {"jobs": [_job(job, starts.get(job.gang)) for job in jobs], "roughFrom": time_or_null(rough_from)}


def nodes_document(nodes: Iterable[NodeStatus]) -> Document:
    return {
        "nodes": [
            {
                "name": node.name,
                "model": node.model or None,
                "gpus": node.gpus,
                "free": node.free,
                "state": node.state,
                "gangs": sorted(str(each.gang) for each in node.holders if each.gang.name),
            }
            for node in nodes
        ]
    }


def model_in_words(job: JobStatus) -> str:
    """The models that a gang runs on, joined by +, or those that it could have, by |."""
    return "" if job.takes_any_model else ("|" if job.waits else "+").join(job.models)


def span_in_words(seconds: float) -> str:
    """A duration in its two largest units, as kubectl gives an age."""
    left, parts = max(int(seconds), 0), list[str]()
    for unit, size in _UNITS:
        count, left = divmod(left, size)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2]) or "0s"


def number(amount: float) -> float:
    """GPUs or hours for JSON: to a thousandth, and with no point if they are whole."""
    amount = round(amount, 3)
    return int(amount) if amount == int(amount) else amount


def _job(job: JobStatus, start: float | None) -> Document:
    return {
        "gang": str(job.gang) if job.gang.name else None,
        "queue": job.queue,
        "user": job.user or None,
        "state": "Waiting" if job.waits else "Running",
        "gpus": number(job.gpus),
        "model": model_in_words(job) or None,
        "position": job.position or None,
        "expectedStart": time_or_null(start if job.waits else None),
        "reason": job.reason,
        "message": job.message or None,
        "priority": job.priority,
        "runningPods": job.running_pods,
        "waitingPods": job.waiting_pods,
        "nodes": job.nodes,
        "submitted": time_or_null(job.submitted),
        "started": time_or_null(job.started),
        "declaredEnd": time_or_null(job.ends),
    }
