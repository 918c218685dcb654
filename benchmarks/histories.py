"""A long history of a busy cluster, stored by the recorder's own writer."""

import heapq
from contextlib import closing

from benchmarks.busy import BusyCluster
from gangline.history.database import Database
from gangline.history.hours import Meter
from gangline.history.records import Account, Batch, Ending, Evicted, Outcome, Run, is_eviction
from gangline.history.writer import Writer
from gangline.model.plans import EvictionReason

_RUNS_PER_BATCH, _USERS_PER_TEAM = 20_000, 10
_OUTCOMES = {Outcome.COMPLETED: 75, Outcome.FAILED: 12, Outcome.DELETED: 8, EvictionReason.RECLAIMED: 5}


def record(place: str, cluster: BusyCluster, identity: str, runs: int, since: float, until: float) -> None:
    """So many runs, which start evenly over the period. Each team has a namespace of its own."""
    random, meter, ends = cluster.random, Meter(since), list[tuple[float, Account, int]]()
    models = sorted({node.model for node in cluster.nodes.values()})

    def new_run(number: int) -> Run:
        job, started = cluster.new_job(0), since + (until - since) * (number - 1) / runs
        user, model = f"{job.queue}-user-{random.randrange(_USERS_PER_TEAM)}", job.model or random.choice(models)
        names, ended = (job.queue, job.name, "label", f"{job.queue}/{job.name}"), min(started + job.runtime, until)
        run = Run(number, *names, job.queue, user, job.priority, True, None, started - random.randrange(900), started)
        run.model, run.gpus, run.pods, run.gpu_seconds = model, job.gpus, job.workers, job.gpus * (ended - started)
        run.stopped = run.last_end = run.ended = run.outcome_at = ended
        (run.outcome,) = random.choices(list(_OUTCOMES), list(_OUTCOMES.values()))
        if is_eviction(run.outcome):
            other = cluster.new_job(0)
            run.for_namespace, run.for_gang, run.for_queue = other.queue, other.name, other.queue
        meter.change(account := Account(job.queue, job.queue, user, model), started, job.gpus)
        heapq.heappush(ends, (ended, account, job.gpus))
        return run

    def eviction_of(run: Run) -> Evicted:
        ending = Ending(run.outcome, run.detail, run.for_namespace, run.for_gang, run.for_queue)
        return Evicted(run.id, run.ended, *ending, run.pods, run.gpus)

    with closing(Database(place, writes=True)) as database:
        database.upgrade()
        (writer := Writer(database, identity, None)).take_over(since)
        for first in range(0, runs, _RUNS_PER_BATCH):
            last = min(first + _RUNS_PER_BATCH, runs)
            made, now = list(map(new_run, range(first + 1, last + 1))), since + (until - since) * last / runs
            while ends and ends[0][0] <= now:
                time, account, gpus = heapq.heappop(ends)
                meter.change(account, time, -gpus)
            evictions = [eviction_of(run) for run in made if is_eviction(run.outcome)]
            writer.store(Batch(now, made, [], [], evictions, meter.take(now, 0), []))
