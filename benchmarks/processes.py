"""The time and memory of a whole process."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.clusters import timestamp


@dataclass(frozen=True)
class Finished:
    seconds: float
    peak_mib: float
    output: bytes

    def json(self) -> Any:
        return json.loads(self.output)


def run_python(*arguments: str | Path) -> Finished:
    """Linux starts a child's peak memory from its parent's, so the caller must stay small."""
    started = time.perf_counter()
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE) as child:
        assert child.stdout
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"python {' '.join(map(str, arguments))} failed")
    return Finished(time.perf_counter() - started, usage.ru_maxrss / 1024, output)


def run_plan(path: Path, *flags: str) -> Finished:
    return run_python("-m", "gangline", "plan", "-f", path, "-o", "json", "--now", timestamp(), *flags)
