"""`gangline jobs` and `gangline nodes`."""

import gc
import time
from collections.abc import Collection

from msgspec.structs import replace

from gangline.cli import inputs
from gangline.cli.terminal import say, some_of, warn, write_columns, write_json
from gangline.engine.api import Engine
from gangline.formats.errors import concerning
from gangline.formats.quantities import format_decimal, parse_duration
from gangline.model.listings import Filter, JobStatus
from gangline.model.names import nearest
from gangline.model.queues import DEFAULT_QUEUE, queues_below
from gangline.render.listings import jobs_document, model_in_words, nodes_document, span_in_words, stocks, with_reasons
from gangline.render.messages import counted
from gangline.simulate.forecast import Forecast, forecast


def jobs(loaded: inputs.Loaded, wanted: Filter, forecast_time: str, as_json: bool) -> None:
    with concerning("--forecast-time"):
        seconds = parse_duration(forecast_time)
    engine, now = loaded.engine, loaded.now
    plan = inputs.plan_for(loaded).plan
    every = with_reasons(engine.job_statuses(now), plan)
    shown = list(filter(resolved(wanted, engine, {job.queue for job in every}).takes_job, every))
    future = Forecast({})
    if any(job.waits for job in shown):
        gc.enable()
        future = forecast(engine, plan, now, seconds, time.process_time)
    if seconds and future.is_cut_short and any(job.waits and job.gang not in future.starts for job in shown):
        warn("some starts lie further ahead than there was time to look; a longer --forecast-time may find them")
    if loaded.scheduler_runs is False:
        warn(f"{inputs.NO_SCHEDULER}; the starts are those that would follow if one began now")
    print_jobs(shown, future, now, wanted, as_json)


def print_jobs(shown: list[JobStatus], future: Forecast, now: float, wanted: Filter, as_json: bool) -> None:
    if as_json:
        write_json(jobs_document(shown, future.starts, future.rough_from))
    elif not shown:
        say("No job runs or waits." if wanted == Filter() else "No job matches.")
    else:
        headings = "JOB", "QUEUE", "USER", "STATE", "GPUS", "MODEL", "FOR", "PLACE", "STARTS", "NODES OR REASON"
        write_columns(headings, (_job_row(job, future, now) for job in shown))


def nodes(loaded: inputs.Loaded, wanted: Filter, as_json: bool) -> None:
    every = loaded.engine.node_statuses(loaded.now)
    wanted = resolved(wanted, loaded.engine, {each.queue for node in every for each in node.holders})
    shown = list(filter(wanted.takes_node, every))
    if as_json:
        write_json(nodes_document(shown))
        return
    if not shown:
        say("No node matches.")
        return
    write_columns(
        ("NODE", "STATE", "MODEL", "GPUS", "FREE", "JOBS"),
        (
            (n.name, n.state, n.model or "-", str(n.gpus), str(n.free), some_of([str(h.gang) for h in n.holders]))
            for n in shown
        ),
    )
    if by_model := sorted(stocks(shown)):
        say()
    for each in by_model:
        model, whole = f"{each.model}: " * bool(each.model), counted(each.free_nodes, "node is", "nodes are")
        say(f"{model}{each.free} of {each.gpus} GPUs free; {whole} wholly free")


def resolved(wanted: Filter, engine: Engine, named_queues: Collection[str]) -> Filter:
    """The filter with the queues below its own. Warns of a queue or a model that does not exist."""
    models = {engine.model_of(node.name) for node in engine.nodes()} - {""} if wanted.model else set()
    queues = {*engine.queues, *named_queues, DEFAULT_QUEUE}
    for what, name, real in (("queue", wanted.queue, queues), ("GPU model", wanted.model, models)):
        if name and name not in real:
            near = nearest(name, real)
            warn(f"there is no {what} {name[:80]}" + f"; did you mean {near}?" * bool(near))
    return replace(wanted, queues_below=queues_below(wanted.queue, engine.queues.values()))


def _job_row(job: JobStatus, future: Forecast, now: float) -> tuple[str, ...]:
    since, start = job.submitted if job.waits else job.started, future.starts.get(job.gang)
    starts = "unknown" if start is None else "now" if start <= now else f"in {span_in_words(start - now)}"
    return (
        str(job.gang),
        job.queue,
        job.user,
        "Waiting" if job.waits else "Running",
        format_decimal(job.gpus, 2),
        model_in_words(job) or ("any" if job.takes_any_model else "-"),
        "-" if since is None else span_in_words(now - since),
        str(job.position or "-"),
        starts if job.waits else "-",
        (job.reason or "") if job.waits else some_of(job.nodes),
    )
