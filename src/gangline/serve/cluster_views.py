"""The queues, the line and one job, as far as the viewer may see them."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from gangline.formats.quantities import format_roughly
from gangline.model.gpus import model_in, stand_for_each_other, without_model
from gangline.model.listings import JobStatus
from gangline.model.pods import GangId
from gangline.model.queues import UNLIMITED
from gangline.model.reports import QueueStatus
from gangline.model.resources import GPU
from gangline.render.documents import Document, queues_document
from gangline.render.listings import jobs_document, stocks
from gangline.render.queue_messages import fault_in_words
from gangline.render.queue_rows import resources_shown
from gangline.serve.asking import Asking, Context, NotFoundError
from gangline.serve.calendar import reservations
from gangline.serve.history_views import runs_of_job

_QUEUES_PER_PAGE = 300
_NEXT_STARTS = 5


class JobRow(NamedTuple):
    """A gang as the viewer may see it: one of a hidden namespace has no name, user or message."""

    job: JobStatus
    start: float | None
    is_foreseen: bool  # else its start has yet to be looked for
    starts_now: bool


class Meter(NamedTuple):
    """One resource of one queue: the figures in words, and as parts of a bar."""

    label: str
    words: dict[str, str]
    parts: dict[str, float]  # in per cent
    is_borrowing: bool


class QueueRow(NamedTuple):
    """A queue, with the gangs in it and below it."""

    status: QueueStatus
    meters: list[Meter]
    running: int
    waiting: int
    faults: list[str]


def queues(asking: Asking) -> Context:
    listing, wanted = asking.listing, asking.filter()
    counts = Counter((job.queue, job.waits) for job in listing.jobs)
    totals = Counter(waits for _, waits in counts.elements())
    for status in reversed(listing.queues):  # children before their parents
        for waits in (False, True) if status.in_service and status.queue.parent else ():
            counts[status.queue.parent, waits] += counts[status.queue.name, waits]
    shown = [s for s in listing.queues if wanted.queue in ("", s.queue.name) or s.queue.name in wanted.queues_below]
    page = asking.page(shown, size=_QUEUES_PER_PAGE)
    scales = _scales(shown)
    rows = [
        QueueRow(
            status,
            list(_meters(status, scales, wanted.model)),
            counts[status.queue.name, False],
            counts[status.queue.name, True],
            list(map(fault_in_words, status.faults)),
        )
        for status in page.rows
    ]
    waiting = [job for job in listing.jobs if job.waits]
    starts = ((start, n) for n, job in enumerate(waiting) if (start := asking.board.start_of(job)) is not None)
    return {
        "stocks": stocks(listing.nodes),
        "page": page,
        "rows": [row for row in rows if row.meters or not wanted.model],
        "running": totals[False],
        "waiting": totals[True],
        "gpus_asked": sum(job.gpus for job in waiting),
        "next": [_row(asking, waiting[n]) for _, n in sorted(starts)[:_NEXT_STARTS]],
    }


def queues_json(asking: Asking) -> Document:
    return queues_document(replace(asking.listing.report, reservations=reservations(asking)), asking.listing.idle)


def jobs(asking: Asking) -> Context:
    found, state = _matching(asking), asking.choice("state", ("all", "waiting", "running"))
    context: Context = {}
    for name, waits in (("waiting", True), ("running", False)):
        if state in ("all", name):
            theirs = [job for job in found if job.waits == waits]
            page = asking.page(theirs, name)
            context[name] = page, [_row(asking, job) for job in page.rows], sum(job.gpus for job in theirs)
    return {"waiting": None, "running": None} | context


def jobs_json(asking: Asking) -> Document:
    rows = [_row(asking, job, index) for index, job in enumerate(_matching(asking))]
    starts = {row.job.gang: row.start for row in rows if row.start is not None}
    document = jobs_document((row.job for row in rows), starts, asking.board.forecast.rough_from)
    return document | {"schedulerRuns": asking.board.scheduler_runs}


async def job(asking: Asking) -> Context:
    """The answer for a hidden namespace is the same whether or not the job exists."""
    namespace, _, name = asking.get("name").partition("/")
    if not asking.viewer.sees(namespace):
        raise NotFoundError(f"you may not list pods in the namespace {namespace}, so its jobs are hidden from you")
    listing, found = asking.listing, asking.board.explanations
    alike = [each for each in listing.jobs if each.gang.name == name and each.gang.namespace == namespace]
    status = next((each for each in alike if each.gang.tie == asking.get("tie")), alike[0] if alike else None)
    runs, evictions = await runs_of_job(asking, namespace, name, status.owner if status else "")
    context: Context = {"namespace": namespace, "name": name, "runs": runs, "evictions": evictions, "row": None}
    if status is None:
        if (last := next((run for run in runs if run.gang == name), None)) is None:
            raise NotFoundError(f"no job named {namespace}/{name} runs, waits or is in the history")
        siblings = (each for each in listing.jobs if (each.gang.namespace, each.owner) == (namespace, last.job))
        return context | {"own_run": last, "successor": next(siblings, None)}
    if status.waiting_pods:
        asking.board.ask_about(status.gang)
    explanation = found.waiting.get(status.gang) if status.waiting_pods else None
    in_line = [each for each in listing.jobs if each.position and each.queue == status.queue]
    victims = [each for each in found.victims if status.gang in (each.gang, each.preemptor)]
    return context | {
        "row": _row(asking, status),
        "lines": list(_nested(map(asking.without_names, explanation.lines))) if explanation else [],
        "denials": list(map(asking.without_names, explanation.denials)) if explanation else [],
        "in_line": len(in_line),
        "gpus_ahead": sum(each.gpus for each in in_line[: (status.position or 1) - 1]),
        "victims": [
            (_named(asking, v.gang), v.pods, asking.without_names(v.words)) for v in victims if v.gang != status.gang
        ],
        "threats": [(v.pods, asking.without_names(v.words)) for v in victims if v.gang == status.gang],
    }


def _matching(asking: Asking) -> list[JobStatus]:
    """A filter by any name leaves hidden jobs out, or it would tell whether a guess was right."""
    wanted, part, sees = asking.filter(), asking.get("name").lower(), asking.viewer.sees
    is_by_name = part or wanted.namespace or wanted.user
    return [
        job
        for job in filter(wanted.takes_job, asking.listing.jobs)
        if not is_by_name or (sees(job.gang.namespace) and part in str(job.gang).lower())
    ]


def _row(asking: Asking, job: JobStatus, index: int = 0) -> JobRow:
    """`index` tells hidden jobs apart."""
    board, gang = asking.board, job.gang
    start, found = board.start_of(job), board.explanations.waiting.get(gang) if job.waiting_pods else None
    if not asking.viewer.sees(gang.namespace):
        job = replace(job, gang=GangId("", "", str(index)), user="", owner="", reason=found and found.code)
    elif found:
        job = replace(job, reason=found.code, message=asking.without_names(found.message))
    return JobRow(job, start, gang in board.foreseen, job.waits and gang in board.explanations.starting)


def _named(asking: Asking, gang: GangId) -> GangId:
    return gang if asking.viewer.sees(gang.namespace) else GangId("", "")


def _nested(lines: Iterator[str]) -> Iterator[tuple[str, list[str]]]:
    """Each line with the indented ones that follow it."""
    paragraphs: list[tuple[str, list[str]]] = []
    for line in lines:
        if line.startswith(" ") and paragraphs:
            paragraphs[-1][1].append(line.lstrip(" -"))
        else:
            paragraphs.append((line, []))
    return iter(paragraphs)


def _quota_of(status: QueueStatus, resource: str) -> float:
    """Its own, or that of the models which make it up."""
    quota = status.queue.quota
    if resource in quota or model_in(resource):
        return quota.get(resource, 0)
    return sum(amount for other, amount in quota.items() if stand_for_each_other(other, resource))


def _scales(statuses: list[QueueStatus]) -> dict[str, float]:
    """What a whole bar stands for.

    It is the same for all queues and all models of a resource, so bars can be compared.
    """
    scales: dict[str, float] = {}
    for status in statuses:
        for r in resources_shown(status):
            amounts = status.use.get(r, 0), status.share.get(r, 0), _quota_of(status, r)
            scales[without_model(r)] = max([scales.get(without_model(r), 1), *(n for n in amounts if n < UNLIMITED)])
    return scales


def _meters(status: QueueStatus, scales: dict[str, float], model: str) -> Iterator[Meter]:
    for resource in resources_shown(status) if status.in_service else ():
        if model and model_in(resource) != model:
            continue
        is_governed, use, quota = resource in status.share, status.use.get(resource, 0), _quota_of(status, resource)
        share, asked = status.share.get(resource, 0), max(status.demand.get(resource, 0) - use, 0)
        figures = {"use": use} | ({"quota": quota, "share": share, "asked": asked} if is_governed else {})
        figures |= {"limit": status.queue.limit[resource]} if resource in status.queue.limit else {}
        has_quota = is_governed and (
            not model_in(resource) or without_model(resource) not in status.queue.quota or bool(quota)
        )
        within = min(use, quota) if has_quota else use
        ends = {"within": within, "borrowed": use, "asked": use + asked} | ({"quota": quota} if quota else {})
        yield Meter(
            model_in(resource) or ("GPUs" if resource == GPU else resource),
            {name: format_roughly(resource, amount) for name, amount in figures.items()},
            {name: round(min(100 * end / scales[without_model(resource)], 100), 2) for name, end in ends.items()},
            use > within,
        )
