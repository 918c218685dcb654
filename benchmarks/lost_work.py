"""The GPU-hours that evictions lose, and the waits against starting whatever fits, on traces of shared GPU clusters.

The folder holds each trace as NAME.csv.gz, with its nodes and queues in NAME.yaml. One replay is chaotic, so each
trace is played at several loads and the mean counts.
"""

import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from benchmarks import figures
from benchmarks.checks import require
from benchmarks.figures import duration, rounded
from benchmarks.whatever_fits import whatever_fits
from gangline.cli import inputs
from gangline.formats.errors import InputError
from gangline.formats.traces import read_trace
from gangline.model.pods import DEFAULT_GRACE
from gangline.model.resources import GPU
from gangline.simulate.history import Life
from gangline.simulate.machine import Machine
from gangline.simulate.replay import Replay
from gangline.simulate.statistics import HOUR, figures_of

_SUFFIX = ".csv.gz"
_PATIENCE = {"default": None, "4h": 4 * HOUR}  # values of reclaimPatience


class Case(NamedTuple):
    patience: str
    trace: Path
    load: float
    jobs: int | None

    @property
    def name(self) -> str:
        return self.trace.name.removesuffix(_SUFFIX)


class Result(NamedTuple):
    jobs: int
    percent_lost: float
    mean_wait: float
    # Against whatever fits:
    wait_ratio: float
    slowdown_ratio: float
    longest_ratio: float
    most_evictions: int
    seconds: float


def replay(case: Case) -> Result:
    source = inputs.Source([str(case.trace.with_name(f"{case.name}.yaml"))], None, None)
    engine = inputs.read(source, inputs.choices_from(None, None, None))[0]
    machine, settings = Machine.of_nodes(engine), engine.settings
    if patience := _PATIENCE[case.patience]:
        settings = replace(settings, reclaim_patience=patience)
    jobs = [replace(job, submit=round(job.submit / case.load)) for job in read_trace(str(case.trace)).jobs[: case.jobs]]
    started = time.perf_counter()
    lives = Replay(jobs, machine, settings, DEFAULT_GRACE).run().lives
    seconds = time.perf_counter() - started
    require(len(lives) == len(jobs), f"{len(lives)} of the {len(jobs)} jobs of {case.name} finished")
    require(_most_in_use(lives) <= machine.gpus, f"{case.name} used more GPUs than there are")
    overall = figures_of(lives)
    lost = 100 * overall.gpu_hours_lost / (overall.gpu_hours + overall.gpu_hours_lost)
    plain = figures_of(whatever_fits(jobs, [node.allocatable.get(GPU, 0) for node in machine.nodes]))
    ours, theirs = ((x.wait_seconds.mean, x.mean_bounded_slowdown, x.wait_seconds.longest) for x in (overall, plain))
    ratios = (max(mine, 1) / max(other, 1) for mine, other in zip(ours, theirs, strict=True))
    return Result(len(jobs), lost, overall.wait_seconds.mean, *ratios, max(len(life.lost) for life in lives), seconds)


def _most_in_use(lives: tuple[Life, ...]) -> int:
    runs = [(run, life.job.gpus) for life in lives for run in (life, *life.lost)]
    most = in_use = 0
    for _, change in sorted(each for run, gpus in runs for each in ((run.start, gpus), (run.end, -gpus))):
        in_use += change
        most = max(most, in_use)
    return most


def _summary(results: list[Result]) -> Result:
    """The means of the loss and the wait, the geometric means of the ratios, and the worst of the rest."""
    jobs, lost, waits, *ratios, evictions, seconds = zip(*results, strict=True)
    means = statistics.mean(lost), statistics.mean(waits), *map(statistics.geometric_mean, ratios)
    return Result(sum(jobs), *means, max(evictions), max(seconds))


def _print(patience: str, trace: str, load: object, result: Result) -> None:
    ratios = (f"{each:.2f}" for each in (result.wait_ratio, result.slowdown_ratio, result.longest_ratio))
    cells = f"{result.percent_lost:.2f}%", f"{rounded(result.mean_wait / 60)} min", *ratios, result.most_evictions
    figures.print_row(patience, trace, load, f"{result.jobs:,}", *cells, duration(result.seconds))


def main() -> None:
    parser = figures.parser_for(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--loads", type=float, nargs="+", default=[0.98, 1, 1.02], help="divisors of submit times")
    parser.add_argument("--patience", nargs="+", choices=_PATIENCE, default=list(_PATIENCE), help="default: both")
    parser.add_argument("--jobs", type=figures.positive, help="only the first so many of each trace")
    parser.add_argument("--parallel", type=figures.positive, default=1, help="replays at a time; each needs a core")
    options = parser.parse_args()
    if not (traces := sorted(options.folder.glob(f"*{_SUFFIX}"))):
        parser.error(f"{options.folder} has no NAME{_SUFFIX}")
    if not all(load > 0 for load in options.loads):
        parser.error("a load must be above 0")
    columns = (
        "Jobs",
        "GPU-hours lost",
        "Mean wait",
        "Times whatever fits",
        "Slowdown",
        "Longest",
        "Most evictions of a job",
        "Replay",
    )
    figures.print_heading("Patience", "Trace", "Load", *columns)
    with ProcessPoolExecutor(options.parallel) as pool:
        for patience in options.patience:
            cases = [Case(patience, trace, load, options.jobs) for trace, load in product(traces, options.loads)]
            results = []
            for case, result in zip(cases, pool.map(replay, cases), strict=True):
                _print(patience, case.name, case.load, result)
                results.append(result)
            _print(patience, "all", "", summary := _summary(results))
            figures.save(options.save, f"lost_work/{patience}", **summary._asdict())


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        raise SystemExit(str(error)) from None
