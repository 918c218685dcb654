"""Slurm's heterogeneous jobs. sacct lists each component by itself, as 2+0 and 2+1, but they start together."""

import re
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from gangline.model.traces import TraceJob

_COMPONENT = re.compile(r"(\d+)\+\d+", re.A)


def merged(jobs: Iterable[TraceJob]) -> list[TraceJob]:
    """The jobs as they were listed, with one for each run of a heterogeneous job."""
    whole: list[TraceJob] = []
    components: dict[str, list[TraceJob]] = {}
    for job in jobs:
        if component := _COMPONENT.fullmatch(job.id):
            components.setdefault(component[1], []).append(job)
        else:
            whole.append(job)
    whole += (_job(name, run) for name, listed in components.items() for run in _runs(listed))
    return sorted(whole, key=lambda job: job.line)


def _runs(components: list[TraceJob]) -> Iterator[list[TraceJob]]:
    """A job that was requeued has several runs, and Slurm may give its number to another job in time."""
    run: dict[str, TraceJob] = {}
    end = 0.0
    for each in sorted(components, key=_start):
        if run and (each.id in run or _start(each) > end):
            yield list(run.values())
            run, end = {}, 0.0
        run[each.id] = each
        end = max(end, _start(each) + each.runtime)
    yield list(run.values())


def _start(job: TraceJob) -> float:
    return job.submit if job.recorded_start is None else job.recorded_start


def _job(name: str, run: list[TraceJob]) -> TraceJob:
    leader = min(run, key=lambda each: (len(each.id), each.id))
    return replace(
        leader,
        id=name,
        submit=max(each.submit for each in run),
        runtime=max(each.runtime for each in run),
        gpus=sum(each.gpus for each in run),
        pods=sum(each.pods for each in run) if all(each.pods for each in run) else 0,
        components=tuple((each.gpus, each.pods) for each in run),
        component_models=tuple(each.model for each in run) if len({each.model for each in run}) > 1 else (),
        declared=max(each.declared for each in run),
    )
