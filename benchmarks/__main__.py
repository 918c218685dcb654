"""Runs the benchmarks one after another, prints each target with its figure, and draws the README's chart.

Figures are kept in a file, so a part that is not run again keeps its last ones.
"""

import argparse
import compileall
import os
import platform
import subprocess
import sys
import time
from pathlib import Path

from benchmarks import figures
from benchmarks.targets import print_targets

_ROOT = Path(__file__).parents[1]
_PARTS = (
    "decisions",
    "backlog",
    "new_pod",
    "churn",
    "start_up",
    "load",
    "live_binds",
    "devices",
    "responsiveness",
    "live_busy",
    "stuck_gangs",
    "packing",
    "backfill",
    "lost_work",
    "expected_start",
    "page",
)


def run_part(part: str, options: argparse.Namespace) -> bool:
    """In a process of its own, so that it leaves no memory behind. False if it failed."""
    print(f"\n## {part}\n", flush=True)
    flag = {"packing": "openb", "backfill": "swf", "lost_work": "traces", "expected_start": "traces"}.get(part)
    if flag and not getattr(options, flag):
        print(f"Skipped: it needs --{flag}.")
        return True
    arguments = [getattr(options, flag).resolve()] if flag else []
    arguments += ["--save", options.figures.resolve()]
    figures.forget(options.figures, part)
    started = time.monotonic()
    status = subprocess.call([sys.executable, "-m", f"benchmarks.{part}", *arguments], cwd=_ROOT)
    print(f"\n{'FAILED after' if status else 'Took'} {time.monotonic() - started:.0f} s.", flush=True)
    return not status


def draw_chart(saved: figures.Figures, path: Path) -> None:
    from benchmarks.chart import draw  # late: a child's peak memory starts from that of this process

    try:
        draw(saved, path)
    except KeyError as missing:
        print(f"\nThe chart was not drawn: it needs the figure {missing}.")
    else:
        print(f"\nThe chart is in {path}.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"default: all of {', '.join(_PARTS)}")
    parser.add_argument("--openb", type=Path, metavar="FOLDER", help="Alibaba's trace, for packing")
    parser.add_argument("--swf", type=Path, metavar="FILE", help="a job log, for backfill")
    parser.add_argument("--traces", type=Path, metavar="FOLDER", help="traces of GPU clusters, for two parts")
    parser.add_argument("--report-only", action="store_true", help="run nothing: only the targets and the chart")
    parser.add_argument("--figures", type=Path, metavar="FILE", default=_ROOT / "build" / "figures.json")
    parser.add_argument("--chart", type=Path, metavar="FILE", default=_ROOT / "docs" / "internals" / "speed.svg")
    options = parser.parse_args()
    if unknown := [part for part in options.parts if part not in _PARTS]:
        parser.error(f"no such part: {', '.join(unknown)}")
    options.figures.parent.mkdir(parents=True, exist_ok=True)
    compileall.compile_dir(_ROOT / "src", quiet=1)  # as an install does, even where Python is told to write no bytecode
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}, Python {platform.python_version()}")
    failed = [part for part in (() if options.report_only else options.parts or _PARTS) if not run_part(part, options)]
    print("\n## Targets\n")
    print_targets(saved := figures.read(options.figures))
    draw_chart(saved, options.chart)
    if failed:
        raise SystemExit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
