"""Runs and use as JSON and as CSV, and gaps in words. Keys and columns are never removed."""

import csv
import io
from collections.abc import Iterable, Sequence

from gangline.formats.errors import InputError
from gangline.formats.quantities import format_decimal, format_time
from gangline.formats.text import as_cell
from gangline.history.hours import HOUR
from gangline.history.queries import Coverage, Use
from gangline.history.records import Run
from gangline.render.documents import Document, time_or_null
from gangline.render.listings import number, span_in_words
from gangline.render.messages import counted

GROUPINGS = "queue", "namespace", "user", "model"
RUN_COLUMNS = (
    *("gang", "queue", "user", "model", "gpus", "submitted", "started", "ended", "waitSeconds", "runSeconds"),
    *("gpuHours", "outcome", "for", "forQueue", "message", "priority", "id"),
)

_TIMES = "submitted", "started", "ended"
_GAPS_NAMED = 3


def parse_groupings(given: Iterable[str]) -> list[str]:
    """What to sum by. Each may be several, with commas."""
    by = list(dict.fromkeys(name.strip().lower() for each in given for name in each.split(",")))
    if unknown := [name for name in by if name not in GROUPINGS]:
        raise InputError(f"cannot sum by {unknown[0][:40]!r}, but by {', '.join(GROUPINGS)}")
    return by


def run_document(run: Run) -> Document:
    values = (
        *(f"{run.namespace}/{run.gang}", run.queue, run.user, run.model or None, number(run.gpus)),
        *map(time_or_null, (run.submitted, run.started, run.ended)),
        *(round(run.started - run.submitted), round((run.ended or run.started) - run.started)),
        *(number(run.gpu_seconds / HOUR), run.outcome, preemptor_of(run), run.for_queue or None),
        *(run.detail or None, run.priority, run.id),
    )
    return dict(zip(RUN_COLUMNS, values, strict=True))


def preemptor_of(run: Run) -> str | None:
    return f"{run.for_namespace}/{run.for_gang}" if run.for_gang else None


def use_document(use: Use, by: Sequence[str]) -> Document:
    names: Document = {column: name or None for column, name in zip(by, use.names, strict=True)}
    return names | {"gpuHours": number(use.gpu_seconds / HOUR)}


def coverage_document(found: Coverage) -> Document:
    gaps = [{"since": format_time(gap.since), "until": format_time(gap.until)} for gap in found.gaps]
    return {"since": format_time(found.since), "until": format_time(found.until), "gaps": gaps}


def gaps_in_words(found: Coverage) -> str:
    """What the period lacks, or nothing."""
    if not found.gaps:
        return ""
    longest = sorted(found.gaps, key=lambda gap: gap.since - gap.until)[:_GAPS_NAMED]
    named = [f"from {format_time(gap.since)} to {format_time(gap.until)}" for gap in found.gaps if gap in longest]
    if rest := len(found.gaps) - len(named):
        named.append(f"and in {counted(rest, 'shorter gap')}")
    total = span_in_words(max(sum(gap.until - gap.since for gap in found.gaps), 1))
    return f"nothing was recorded for {total} of this period ({', '.join(named)}), so runs may be missing"


def csv_of(documents: Iterable[Document], header: Sequence[str] = ()) -> str:
    """Lines for a spreadsheet, which takes their times as times and none of their text as a formula."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows([header] if header else [])
    writer.writerows([_cell(key, value) for key, value in document.items()] for document in documents)
    return text.getvalue()


def _cell(key: str, value: object) -> str:
    if isinstance(value, str):
        return value.replace("T", " ").removesuffix("Z") if key in _TIMES else as_cell(value)
    return format_decimal(value, 3) if isinstance(value, int | float) else ""
