"""gangline against textbook EASY backfilling, on a trace in the Standard Workload Format.

Both get the same jobs, the same declared runtimes and one pool of the header's size. EASY is written out here.
With the runtimes hidden, which EASY needs, the yardstick is to start whatever fits.
"""

import math
import os
import time
from collections import deque
from itertools import product

from msgspec.structs import replace

from benchmarks import figures
from benchmarks.whatever_fits import whatever_fits
from gangline.engine.api import Engine
from gangline.formats.quantities import parse_duration
from gangline.formats.traces import read_trace
from gangline.model.settings import Settings
from gangline.simulate.history import Life
from gangline.simulate.machine import Machine
from gangline.simulate.replay import Replay
from gangline.simulate.statistics import HOUR, figures_of


def easy(jobs, size):
    """First come, first served. A later job may go ahead if it cannot delay the first in line (Lifka, 1995)."""
    coming, waiting, running, lives = deque(jobs), [], [], []
    while coming or waiting:
        now = min([life.end for life in running] + ([coming[0].submit] if coming else []))
        running = [life for life in running if life.end > now]
        while coming and coming[0].submit <= now:
            waiting.append(coming.popleft())
        free = size - sum(life.job.gpus for life in running)
        shadow, extra, left = math.inf, 0, []
        for job in waiting:
            is_in_time = now + job.declared <= shadow
            if job.gpus <= free and (is_in_time or job.gpus <= extra):
                running.append(Life(job, now))
                lives.append(running[-1])
                free -= job.gpus
                extra -= 0 if is_in_time else job.gpus
                continue
            if not left:
                shadow, extra = reservation(job, running, free)
            left.append(job)
        waiting = left
    return lives


def reservation(job, running, free):
    """When the job will fit, by the declared runtimes, and how many GPUs it will leave over."""
    ends = [(life.start + life.job.declared, life.job.gpus) for life in running]
    for when, _ in sorted(ends):
        if (extra := free + sum(gpus for end, gpus in ends if end <= when) - job.gpus) >= 0:
            return when, extra
    raise AssertionError("the job is larger than the machine")


def gangline(jobs, size, patience, order):
    settings = Settings() if patience == "default" else Settings(reserve_after=parse_duration(patience))
    settings = replace(settings, order=order)
    return Replay(jobs, Machine.pool(size, Engine(settings)), settings, grace=0).run().lives


def main():
    parser = figures.parser_for(__doc__)
    parser.add_argument("trace")
    parser.add_argument("--arrivals", type=float, nargs="+", default=[0.9, 1, 1.1], help="factors for submit times")
    parser.add_argument("--patience", nargs="+", default=["default"], help="values of reserveAfter")
    parser.add_argument("--order", nargs="+", default=["learnt"], choices=["learnt", "age"])
    parser.add_argument("--runtimes", nargs="+", default=["declared", "hidden"], choices=["declared", "hidden"])
    parser.add_argument("--jobs", type=int, nargs=2, default=[0, None], metavar=("FROM", "TO"), help="a slice")
    options = parser.parse_args()
    trace = read_trace(options.trace)
    fitting = [job for job in trace.jobs[slice(*options.jobs)] if job.gpus <= trace.gpus]
    print(f"{len(fitting)} jobs, {trace.gpus} GPUs, {os.cpu_count()} cores")
    print(f"{'arrivals':9}{'scheduler':20}{'slowdown':>9}{'ratio':>9}{'longest h':>11}{'ratio':>9}{'seconds':>9}")
    for runtimes, factor in product(options.runtimes, options.arrivals):
        is_hidden = runtimes == "hidden"
        peer, prefix = ("whatever fits", "undeclared/") if is_hidden else ("EASY", "")
        jobs = [replace(job, submit=round(job.submit * factor)) for job in fitting]
        base = figures_of(whatever_fits(jobs, [trace.gpus]) if is_hidden else easy(jobs, trace.gpus))
        print(f"{factor:<9}{peer:20}{base.mean_bounded_slowdown:9.1f}{base.wait_seconds.longest / HOUR:20.1f}")
        jobs = [replace(job, declared=math.inf) for job in jobs] if is_hidden else jobs
        for patience, order in product(options.patience, options.order):
            started = time.perf_counter()
            ours = figures_of(gangline(jobs, trace.gpus, patience, order))
            slowdown, longest = ours.mean_bounded_slowdown, ours.wait_seconds.longest
            assert ours.jobs == base.jobs
            print(
                f"{factor:<9}{f'{patience}, {order}':20}{slowdown:9.1f}{slowdown / base.mean_bounded_slowdown:9.3f}"
                f"{longest / HOUR:11.1f}{longest / base.wait_seconds.longest:9.3f}{time.perf_counter() - started:9.1f}",
                flush=True,
            )
            ratios = {"slowdown": slowdown / base.mean_bounded_slowdown, "longest": longest / base.wait_seconds.longest}
            figures.save(options.save, f"backfill/{prefix}{factor}", **ratios, seconds=time.perf_counter() - started)


if __name__ == "__main__":
    main()
