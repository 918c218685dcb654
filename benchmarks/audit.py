"""Audits the plan for a file that `clusters.write_list` wrote. It is slow, and so a process of its own."""

import json
import sys
from pathlib import Path

from benchmarks.clusters import NOW
from benchmarks.new_pod import read
from gangline.engine.api import Engine
from gangline.model.settings import Settings
from tests.oracle.plans import Audit

if __name__ == "__main__":
    objects, now = [read(item) for item in json.loads(Path(sys.argv[1]).read_bytes())["items"]], NOW.timestamp()
    Audit(objects, Settings(), now).check_plan(Engine(Settings(), objects).schedule(now))
