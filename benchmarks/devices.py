"""Pods with resource claims: `plan` on files, and binds on a real API server beside kube-scheduler.

Each pod claims one GPU, or in `shares` a quarter of one. Live runs are timed as in `live_binds`. The bare client makes
the three writes that each pod needs, and nothing else.
"""

import json
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks import claims, clusters, figures, planes, runners
from benchmarks.checks import check_workload, require
from benchmarks.clusters import Workload
from benchmarks.figures import Figures, duration
from benchmarks.live_binds import ALGORITHM, watch_binds
from benchmarks.processes import run_plan
from gangline.live import loop
from gangline.sandbox.control_plane import ControlPlane


class Case(NamedTuple):
    nodes: int
    pods: int
    are_lone: bool = False
    memory: str = ""


_PLANS = {
    "small": Case(500, 2_000),
    "small-lone": Case(500, 2_000, are_lone=True),
    "large": Case(5_000, 10_000),
    "large-lone": Case(5_000, 10_000, are_lone=True),
    "shares": Case(500, 2_000, are_lone=True, memory="20Gi"),
}
_RUNNERS = "gangline", "bare-client", "kube-scheduler"


def check_devices(node_of: Mapping[str, str], devices_of: Mapping[str, Sequence[str]], shares: int = 1) -> None:
    """Devices are driver/pool/name, and both mappings are by the pod's name."""
    for pod, node in node_of.items():
        require([each.split("/")[1] for each in devices_of.get(pod, ())] == [node], f"{pod} has no GPU on its node")
    uses = Counter(device for devices in devices_of.values() for device in devices)
    require(max(uses.values()) <= shares, "a device was given too often")
    require(len(uses) == len(node_of) // shares, "the shares were not packed")


def measure_plan(case: Case, path: Path, runs: int) -> Figures:
    if not path.exists():
        clusters.write_list(path, claims.cluster(*case))
    times, peak = [], 0.0
    for _ in range(runs):
        plan = (done := run_plan(path)).json()
        node_of = {each["pod"].partition("/")[2]: each["node"] for each in plan["binds"]}
        require(len(node_of) == case.pods, f"{len(node_of)} of {case.pods} pods were placed")
        check_devices(
            node_of, {x["claim"].partition("/")[2]: x["devices"] for x in plan["claims"]}, 4 if case.memory else 1
        )
        times.append((plan["stats"]["loadSeconds"], plan["stats"]["decideSeconds"], done.seconds))
        peak = max(peak, done.peak_mib)
    load, decide, process = map(statistics.median, zip(*times, strict=True))
    return {"load": load, "decide": decide, "process": process, "decide_per_pod": decide / case.pods, "peak_mib": peak}


def start(name: str, plane: ControlPlane, pods: int) -> runners.Runner:
    if name == "bare-client":
        return runners.bare_client(plane, pods, with_claims=True)
    return runners.gangline(plane) if name == "gangline" else runners.kube_scheduler(plane)


async def measure_live(plane: ControlPlane, name: str, pods: int) -> Figures:
    async with planes.api_of(plane) as api:
        version, started = await planes.settled_version(api), time.perf_counter()
        with start(name, plane, pods) as runner:
            node_of, first = await runner.during(watch_binds(api, version, pods))
            ended = time.perf_counter()
            result = {"rate": pods / (ended - started), "steady_rate": pods / (ended - first)}
            result |= {"peak_mib": runner.peak_mib(), "cpu": runner.cpu_seconds()}
            if name == "kube-scheduler":
                metrics = await runner.metrics()
                result["decide_per_pod"] = metrics[f"{ALGORITHM}_sum"] / metrics[f"{ALGORITHM}_count"]
        stored = json.loads(await api.get(planes.CLAIMS))["items"]
    results = {each["metadata"]["name"]: each["status"]["allocation"]["devices"]["results"] for each in stored}
    check_devices(node_of, {pod: ["{driver}/{pool}/{device}".format(**x) for x in its] for pod, its in results.items()})
    check_workload(node_of, pods, Workload.PLAIN)
    return result


def main() -> None:
    parser = figures.parser_for(__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"default: all of {', '.join([*_PLANS, *_RUNNERS])}")
    parser.add_argument("--runs", type=figures.positive, default=3, help="of each plan; the median counts")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the clusters here, and use them again")
    options = parser.parse_args()
    chosen = figures.chosen_cases(parser, dict.fromkeys([*_PLANS, *_RUNNERS]), options.cases)
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        figures.print_heading("Case", "Nodes", "Pods", "Load", "Decide", "Whole process", "Peak MiB")
        for name, case in ((name, _PLANS[name]) for name in chosen if name in _PLANS):
            result = measure_plan(case, folder / f"claims-{name}.json", options.runs)
            times = (duration(result[key]) for key in ("load", "decide", "process"))
            figures.print_row(name, f"{case.nodes:,}", f"{case.pods:,}", *times, f"{result['peak_mib']:,.0f}")
            figures.save(options.save, f"devices/{name}", **result)
        print()
        figures.print_heading("Runner", "Binds a second", "Steady", "Peak MiB", "CPU", "To decide a pod")
        case = _PLANS["small"]
        for name in (name for name in chosen if name in _RUNNERS):
            with planes.restored(planes.saved(folder / "claims", claims.cluster(*case))) as plane:
                result = loop.run(measure_live(plane, name, case.pods))
            counts = (f"{result[key]:,.0f}" for key in ("rate", "steady_rate", "peak_mib"))
            times = (duration(result[key]) if key in result else "" for key in ("cpu", "decide_per_pod"))
            figures.print_row(name, *counts, *times)
            figures.save(options.save, f"devices/{name}", **result)


if __name__ == "__main__":
    main()
