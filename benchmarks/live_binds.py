"""Binds a second on a real API server, and kube-scheduler's time to decide.

Each runner gets a fresh control plane that already holds the nodes and the waiting pods. The clock runs from the
start of its process until a watch has seen the last bind. The steady rate leaves out the time to the first bind.

Without anti-affinity kube-scheduler is stopped after a fifth of the pods, and only has a steady rate. With it, each
pod costs more than the last, so it binds them all.
"""

import re
import tempfile
import time
from itertools import chain
from pathlib import Path

from benchmarks import clusters, figures, planes, runners
from benchmarks.checks import check_workload
from benchmarks.clusters import GANG_SIZE, Workload
from benchmarks.figures import Figures, duration
from gangline.live import loop
from gangline.live.api import Api
from gangline.sandbox.control_plane import ControlPlane

_RUNS = {
    Workload.PLAIN: ("gangline", "bare-client", "kube-scheduler"),
    Workload.ANTI_AFFINITY: ("gangline", "kube-scheduler"),
    Workload.UNLIKE: ("kube-scheduler",),
}
ALGORITHM = "scheduler_scheduling_algorithm_duration_seconds"
_BOUND = re.compile(rb'\{"type":"ADDED".*?"name":"([^"]+)".*"nodeName":"([^"]+)"')


async def watch_binds(api: Api, version: str, pods: int) -> tuple[dict[str, str], float]:
    """Each pod's node, and the time of the first bind. With this selector a pod is ADDED when it is bound."""
    node_of: dict[str, str] = {}
    first = 0.0
    async for line in planes.events(api, planes.PODS, version, fieldSelector="spec.nodeName!="):
        if match := _BOUND.match(line):
            node_of[match[1].decode()], first = match[2].decode(), first or time.perf_counter()
        if len(node_of) == pods:
            break
    return node_of, first


def start(name: str, plane: ControlPlane, pods: int) -> runners.Runner:
    if name == "bare-client":
        return runners.bare_client(plane, pods)
    return runners.gangline(plane) if name == "gangline" else runners.kube_scheduler(plane)


async def measure(plane: ControlPlane, name: str, workload: Workload, pods: int) -> Figures:
    awaited = pods // 5 if name == "kube-scheduler" and not workload.is_apart else pods
    async with planes.api_of(plane) as api:
        version, started = await planes.settled_version(api), time.perf_counter()
        with start(name, plane, pods) as runner:
            node_of, first = await runner.during(watch_binds(api, version, awaited))
            ended = time.perf_counter()
            result = {"pods": awaited, "first_bind": first - started, "steady_rate": awaited / (ended - first)}
            result |= {"peak_mib": runner.peak_mib(), "cpu": runner.cpu_seconds()}
            if name == "kube-scheduler":
                metrics = await runner.metrics()
                result["decide_per_pod"] = metrics[f"{ALGORITHM}_sum"] / metrics[f"{ALGORITHM}_count"]
    check_workload(node_of, awaited, workload)
    return result | ({"rate": pods / (ended - started)} if awaited == pods else {})


def print_result(workload: Workload, name: str, result: Figures) -> None:
    counts = (f"{result[key]:,.0f}" if key in result else "" for key in ("pods", "rate", "steady_rate", "peak_mib"))
    times = (duration(result[key]) if key in result else "" for key in ("first_bind", "cpu", "decide_per_pod"))
    figures.print_row(workload, name, *counts, *times)


def main() -> None:
    parser = figures.parser_for(__doc__)
    parser.add_argument("--gangs", type=figures.positive, default=100, help="each brings 50 nodes and 100 pods")
    parser.add_argument("--workload", action="append", choices=list(map(str, _RUNS)), help="repeats; default: all")
    parser.add_argument("--runner", action="append", choices=_RUNS[Workload.PLAIN], help="repeats; default: all")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the clusters here, and use them again")
    options = parser.parse_args()
    pods = options.gangs * GANG_SIZE
    figures.print_heading(
        "Workload", "Runner", "Pods", "Binds a second", "Steady", "Peak MiB", "First bind", "CPU", "To decide a pod"
    )
    for workload in map(Workload, options.workload or _RUNS):
        with tempfile.TemporaryDirectory() as scratch:
            data = (options.keep or Path(scratch)) / f"{workload}-{pods}"
            for name in (name for name in _RUNS[workload] if name in (options.runner or [name])):
                manifests = chain(clusters.nodes(pods // 2), clusters.waiting_pods(pods, workload))
                with planes.restored(planes.saved(data, manifests)) as plane:
                    result = loop.run(measure(plane, name, workload, pods))
                print_result(workload, name, result)
                figures.save(options.save, f"live_binds/{workload}/{name}", **result)


if __name__ == "__main__":
    main()
