"""What `gangline simulate` prints."""

import sys
import time

import msgspec

from gangline.cli.terminal import say, write_json, write_table
from gangline.formats.text import printable
from gangline.model.traces import Skipped
from gangline.simulate import tables
from gangline.simulate.machine import Machine
from gangline.simulate.study import Study

_QUEUES_SHOWN = 40


class Progress:
    """One line that is rewritten on a terminal, and elsewhere a new one now and then."""

    def __init__(self, config: str, jobs: int) -> None:
        self._config, self._jobs, self._is_terminal = printable(config), jobs, sys.stderr.isatty()
        self._began = self._shown = time.monotonic()

    def __call__(self, finished: int) -> None:
        if time.monotonic() - self._shown >= (0.2 if self._is_terminal else 5):
            self._show(f"{finished:,} of {self._jobs:,} jobs, {finished / self._jobs:.0%}", is_last=False)

    def finish(self, finished: int) -> None:
        self._show(f"{finished:,} of {self._jobs:,} jobs in {time.monotonic() - self._began:.1f} s", is_last=True)

    def _show(self, text: str, is_last: bool) -> None:
        self._shown = time.monotonic()
        line = f"replayed under {self._config}: {text}"
        end = "" if self._is_terminal and not is_last else "\n"
        print(f"\r{line}\x1b[K" if self._is_terminal else line, end=end, file=sys.stderr, flush=True)


def print_tables(study: Study) -> None:
    say(tables.headline(study))
    say(tables.verdict(study))
    for line in tables.skips(study):
        say(line)
    say(tables.beginning(study))
    overview, queues, sizes = tables.overview(study), tables.by_queue(study), tables.by_size(study)
    say()
    write_table(["CONFIG", *overview.headings[1:]], overview.rows)
    say()
    shown = _QUEUES_SHOWN * len(study.runs)
    write_table([heading.upper() for heading in queues.headings], queues.rows[:shown])
    if len(queues.rows) > shown:
        say(f"and {len(queues.rows) - shown:,} more rows; -o json has them all")
    say()
    write_table([heading.upper() for heading in sizes.headings], sizes.rows)
    if (models := tables.by_model(study)).rows:
        say()
        write_table([heading.upper() for heading in models.headings], models.rows)


def print_json(study: Study) -> None:
    runs = [
        {"config": printable(run.config), **_size(run.machine)}
        | msgspec.to_builtins(run.summary)
        | {"skipped": list(map(_skipped, study.trace.skipped + run.history.unplayed)), "passes": run.history.passes}
        for run in study.runs
    ]
    write_json({**_size(study.runs[0].machine), "runs": runs})


def _size(machine: Machine) -> dict[str, object]:
    return {"gpus": machine.gpus, "nodes": None if machine.is_pool else len(machine.nodes)}


def _skipped(skipped: Skipped) -> dict[str, object]:
    return {"reason": skipped.reason, "rows": skipped.rows, "firstLine": skipped.first_line, "detail": skipped.detail}
