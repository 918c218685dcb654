"""How soon `gangline --help` and a small `plan` answer, beside a Python that does nothing."""

import statistics
import tempfile
from collections.abc import Callable
from itertools import chain
from pathlib import Path

from benchmarks import clusters, figures
from benchmarks.checks import require
from benchmarks.processes import Finished, run_plan, run_python

_RUNS = 7


def main() -> None:
    options = figures.parser_for(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "small.json"
        clusters.write_list(path, chain(clusters.nodes(4), clusters.gang("small", 4, 8)))
        require(len(run_plan(path).json()["binds"]) == 4, "the gang was not placed")
        commands: dict[str, Callable[[], Finished]] = {
            "python": lambda: run_python("-c", "pass"),
            "help": lambda: run_python("-m", "gangline", "--help"),
            "plan": lambda: run_plan(path),
        }
        result = {name: statistics.median(run().seconds for _ in range(_RUNS)) for name, run in commands.items()}
    figures.print_heading("Python alone", "`gangline --help`", "A small `plan`")
    figures.print_row(*map(figures.duration, result.values()))
    figures.save(options.save, "start_up", **result)


if __name__ == "__main__":
    main()
