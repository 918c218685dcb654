"""The history as a trace, to replay.

A job that was evicted and ran again is one job of the trace, as the replay decides anew who is evicted. Its runtime is
its last run's, and what the earlier ones had saved by `checkpointed-at`.
"""

import math
from collections import deque

from msgspec.structs import replace
from sqlalchemy import or_, select

from gangline.formats.errors import InputError
from gangline.formats.traces import MAX_LINES
from gangline.history import schema
from gangline.history.database import Database
from gangline.history.queries import Search, coverage, fields_of, recording_in
from gangline.history.records import Run, is_eviction
from gangline.history.tables import GROUPINGS, gaps_in_words
from gangline.model.plans import EvictionReason
from gangline.model.traces import Trace, TraceJob
from gangline.render.messages import counted

_RESUMED_WITHIN = 3600  # a pod that is made later than this after an eviction is a new job


def trace_of(database: Database, search: Search, now: float, queue_from: str | None) -> Trace:
    """The jobs with GPUs that were submitted in the period. `queue_from` is the column that names each one's queue."""
    if (column := queue_from or "queue") not in GROUPINGS:
        raise InputError(f"--queue-from: a history has {', '.join(GROUPINGS)}")
    jobs: list[TraceJob] = []
    evicted: dict[tuple[str, str], deque[tuple[int, Run]]] = {}  # the jobs that may yet run again, with their last runs
    unfinished, runs = set[int](), schema.runs
    in_or_after = or_(runs.c.ended.is_(None), runs.c.ended >= search.since - _RESUMED_WITHIN)
    query = select(*fields_of(Run, runs)).where(in_or_after, runs.c.gpus > 0).order_by(runs.c.started, runs.c.id)
    with database.reading() as connection:
        until = recording.until if (recording := recording_in(connection)) else now
        for run in (Run(*row) for row in connection.execution_options(yield_per=5000).execute(query)):
            runtime = max((until if run.ended is None else run.ended) - run.started, 0)
            if resumed := _resumed_by(run, evicted.get((run.namespace, run.job))):
                index, earlier = resumed
                lost = (earlier.ended or 0) - (earlier.checkpointed or earlier.started)
                jobs[index] = replace(jobs[index], runtime=max(jobs[index].runtime - lost, 0) + runtime)
            elif run.submitted < search.until:
                index = len(jobs)
                jobs.append(_job(run, runtime, getattr(run, column)))
            else:
                continue
            if run.ended is None:
                unfinished.add(index)
            elif is_eviction(run.outcome) and run.outcome != EvictionReason.OUT_OF_TIME:
                evicted.setdefault((run.namespace, run.job), deque()).append((index, run))
            if len(jobs) > MAX_LINES:
                raise InputError(f"it has more than {MAX_LINES:,} jobs, the limit for a trace; give --since")
    chosen = sorted((job for job in jobs if job.submit >= search.since), key=lambda job: job.submit)
    if not chosen:
        raise InputError(f"{database.name}: no job with GPUs was submitted in that period")
    notes = [gaps_in_words(coverage(database, search, now))]
    if count := sum(jobs[index].submit >= search.since for index in unfinished):
        notes.append(f"{counted(count, 'job still runs', 'jobs still run')}, and the replay has only the time so far")
    return Trace(tuple(chosen), notes=tuple(filter(None, notes)))


def _resumed_by(run: Run, evicted: deque[tuple[int, Run]] | None) -> tuple[int, Run] | None:
    """Takes the evicted run that this one follows. A pod that was already waiting at the eviction replaces nobody."""
    while evicted and (evicted[0][1].ended or 0) + _RESUMED_WITHIN < run.submitted:
        evicted.popleft()
    return evicted.popleft() if evicted and run.submitted >= (evicted[0][1].outcome_at or 0) - 1 else None


def _job(run: Run, runtime: float, queue: str) -> TraceJob:
    gpus = math.ceil(run.gpus)
    return TraceJob(
        f"{run.namespace}/{run.gang}",
        run.id,
        run.submitted,
        runtime,
        gpus,
        pods=min(run.pods, gpus),
        declared=run.declared or math.inf,
        queue=queue,
        user=run.user,
        priority=run.priority,
        preemptible=run.is_preemptible,
        recorded_start=run.started,
        model=run.model.replace("+", "|"),
    )
