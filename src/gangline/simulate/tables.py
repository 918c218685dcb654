"""A study's figures in words, for the terminal and the report alike."""

from collections.abc import Callable
from typing import NamedTuple

from gangline.formats.quantities import format_time
from gangline.formats.traces.rows import skipped_in_words
from gangline.simulate.statistics import Figures, Summary
from gangline.simulate.study import Study

_LEAST_DATE = 6e8  # 1989. An earlier time counts from the start of its trace, and not from 1970


class Table(NamedTuple):
    """A table whose cells are already text."""

    headings: list[str]
    rows: list[list[str]]
    labels: int = 1  # the columns before the figures


def duration_in_words(seconds: float) -> str:
    for unit, size, least in (("d", 86400, 3), ("h", 3600, 1), ("m", 60, 1)):
        if seconds >= size * least:
            return f"{seconds / size:,.1f}{unit}"
    return f"{seconds:.0f}s"


_FIGURES: dict[str, Callable[[Figures], str]] = {
    "jobs": lambda figures: f"{figures.jobs:,}",
    "GPU-hours": lambda figures: f"{figures.gpu_hours:,.1f}",
    "weighted wait": lambda figures: duration_in_words(figures.wait_seconds.weighted),
    "median wait": lambda figures: duration_in_words(figures.wait_seconds.median),
    "p95 wait": lambda figures: duration_in_words(figures.wait_seconds.p95),
    "longest wait": lambda figures: duration_in_words(figures.wait_seconds.longest),
    "bounded slowdown": lambda figures: f"{figures.mean_bounded_slowdown:,.2f}",
    "evictions": lambda figures: f"{figures.evictions:,}",
    "GPU-hours lost": lambda figures: f"{figures.gpu_hours_lost:,.1f}",
}


def headline(study: Study) -> str:
    machine, first = study.runs[0].machine, study.runs[0].summary.overall
    where = "in one pool" if machine.is_pool else f"on {_counted(len(machine.nodes), 'node')}"
    return f"{_counted(first.jobs, 'job')}, {_counted(machine.gpus, 'GPU')} {where}"


def verdict(study: Study) -> str:
    """The figure to judge by. A plain mean or median is that of the many small jobs, which hold few of the GPUs."""
    waits = [(duration_in_words(run.summary.overall.wait_seconds.weighted), run.config) for run in study.runs]
    each = ", ".join(f"{wait} with {config}" for wait, config in waits) if len(waits) > 1 else waits[0][0]
    return f"weighted by GPU-hours, the mean wait is {each}"


def beginning(study: Study) -> str:
    first = min((life.job for run in study.runs for life in run.history.lives), key=lambda job: job.submit)
    when = format_time(first.submit) if first.submit >= _LEAST_DATE else f"second {first.submit:,.0f}"
    return f"the span begins at {when}, when the job of line {first.line} arrives"


def skips(study: Study) -> list[str]:
    skipped = (*study.trace.skipped, *(each for run in study.runs for each in run.history.unplayed))
    return list(dict.fromkeys(map(skipped_in_words, skipped)))


def overview(study: Study) -> Table:
    summaries = [run.summary for run in study.runs]
    sizes = [f"{run.machine.gpus:,}" for run in study.runs]
    rows = [
        *[["GPUs", *sizes]] * (len(set(sizes)) > 1),
        ["span", *(duration_in_words(summary.span_seconds) for summary in summaries)],
        ["utilisation", *(f"{summary.utilisation:.1%}" for summary in summaries)],
        ["useful utilisation", *(f"{summary.useful_utilisation:.1%}" for summary in summaries)],
        *([name, *(in_words(summary.overall) for summary in summaries)] for name, in_words in _FIGURES.items()),
    ]
    return Table(["config", *(run.config for run in study.runs)], rows)


def by_queue(study: Study) -> Table:
    return _breakdown(study, "queue", lambda summary: summary.by_queue)


def by_size(study: Study) -> Table:
    return _breakdown(study, "GPUs", lambda summary: summary.by_size)


def by_model(study: Study) -> Table:
    return _breakdown(study, "model", lambda summary: summary.by_model)


def _breakdown(study: Study, heading: str, part: Callable[[Summary], dict[str, Figures]]) -> Table:
    labels = [heading, "config"][: len(study.runs)]
    rows = [
        [*[key, run.config][: len(labels)], *(in_words(part(run.summary)[key]) for in_words in _FIGURES.values())]
        for key in dict.fromkeys(key for run in study.runs for key in part(run.summary))
        for run in study.runs
        if key in part(run.summary)
    ]
    return Table([*labels, *_FIGURES], rows, len(labels))


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
