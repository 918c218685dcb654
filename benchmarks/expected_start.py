"""How far `expectedStart` is from the true start, on traces of shared GPU clusters.

The folder holds each trace as NAME.csv.gz, with its nodes and queues in NAME.yaml. Each is replayed, and every few
hours the forecast is made from the cluster as it stands, as `gangline jobs` makes it. Each waiting job's expected start
is then set against its next start in the replay. No forecast knows of later arrivals.
"""

import math
import statistics
import time
from pathlib import Path

from msgspec.structs import replace

from benchmarks import figures
from gangline.cli import inputs
from gangline.engine.api import Engine
from gangline.formats.errors import InputError
from gangline.formats.traces import read_trace
from gangline.model.pods import DEFAULT_GRACE
from gangline.render.listings import span_in_words
from gangline.simulate.forecast import forecast
from gangline.simulate.machine import Machine
from gangline.simulate.replay import Replay

_SUFFIX = ".csv.gz"
_FORECAST_SECONDS, _CLOSE_SECONDS = 4, 600


class Asked(Replay):
    """A replay in which somebody asks, every so many seconds, when the waiting jobs will start."""

    every, _next_question = math.inf, 0.0

    def __init__(self, *arguments) -> None:
        super().__init__(*arguments)
        self.waits: list[tuple[float | None, float]] = []  # from the question: the expected one, and the true one
        self._open: dict[str, list[tuple[float, float | None]]] = {}  # by job: when it was asked about, and the answer

    def _pass(self) -> None:
        super()._pass()
        for name in [name for name in self._open if self._active[name].start is not None]:
            self.waits += [(answer, self._now - asked) for asked, answer in self._open.pop(name)]
        if self._now >= self._next_question and self._next_pass > self._now:
            self._next_question = self._now + self.every
            self._ask()

    def _ask(self) -> None:
        engine, now = Engine(self._engine.settings, self._engine.objects()), self._now
        waiting = list(engine.waiting_gangs)
        starts = forecast(engine, engine.schedule(now), now, _FORECAST_SECONDS, time.process_time).starts
        for gang in waiting:
            self._open.setdefault(gang.name, []).append((now, starts[gang] - now if gang in starts else None))


def measure(trace: Path, declares: bool, every: float, jobs: int | None) -> figures.Figures:
    source = inputs.Source([str(trace.with_name(trace.name.replace(_SUFFIX, ".yaml")))], None, None)
    engine, chosen = inputs.read(source, inputs.choices_from(None, None, None))[0], read_trace(str(trace)).jobs[:jobs]
    chosen = [replace(job, declared=max(job.runtime, 1)) if declares else job for job in chosen]
    replay = Asked(chosen, Machine.of_nodes(engine), engine.settings, DEFAULT_GRACE)
    replay.every = every
    replay.run()
    answered = [(expected, true) for expected, true in replay.waits if expected is not None]
    if len(answered) < 2:
        raise InputError(f"too few jobs of {trace.name} waited")
    errors = [abs(expected - true) for expected, true in answered]
    return {
        "asked": len(replay.waits),
        "answered": len(answered) / len(replay.waits),
        "median_wait": statistics.median(true for _, true in answered),
        "median_error": statistics.median(errors),
        "p90_error": statistics.quantiles(errors, n=10)[-1],
        "close": statistics.mean(abs(e - t) <= _CLOSE_SECONDS or t / 2 <= e <= 2 * t for e, t in answered),
        "too_soon": statistics.mean(e < t - _CLOSE_SECONDS for e, t in answered),
    }


def main() -> None:
    parser = figures.parser_for(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--hours", type=figures.positive, default=6, help="between forecasts")
    parser.add_argument("--jobs", type=figures.positive, help="only the first so many of each trace")
    options = parser.parse_args()
    if not (traces := sorted(options.folder.glob(f"*{_SUFFIX}"))):
        parser.error(f"{options.folder} has no NAME{_SUFFIX}")
    columns = "Median true wait", "Median error", "90th percentile", "Within 10 min or a factor of 2", "Too soon"
    figures.print_heading("Trace", "Runtimes", "Asked", "With a start", *columns)
    for trace in traces:
        for runtimes in ("undeclared", "declared"):
            found = measure(trace, runtimes == "declared", 3600 * options.hours, options.jobs)
            name = trace.name.removesuffix(_SUFFIX)
            spans = (span_in_words(found[key]) for key in ("median_wait", "median_error", "p90_error"))
            parts = (f"{found[key]:.0%}" for key in ("close", "too_soon"))
            figures.print_row(name, runtimes, f"{found['asked']:,}", f"{found['answered']:.0%}", *spans, *parts)
            figures.save(options.save, f"expected_start/{name}/{runtimes}", **found)


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        raise SystemExit(str(error)) from None
