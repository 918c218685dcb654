"""How fast each view of the page answers on a large cluster with a long history, and what that costs the scheduler.

The cluster is a busy one on a real API server. `gangline run` schedules it, with evictions paused so that it stays the
same, and small pods that arrive five times a second keep passes coming. They are timed before `gangline serve` starts,
while it answers one request after another, and after it has stopped. Each view is asked for by an administrator, and
by a user who may see no names, for whom a search must read the whole history.

The scheduler has one core to itself, as its own pod would. All else, the API server included, shares the others.
"""

import asyncio
import json
import os
import shutil
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Awaitable, Iterator
from contextlib import suppress
from pathlib import Path

import aiohttp

from benchmarks import figures, histories, planes, runners
from benchmarks.busy import BusyCluster
from benchmarks.checks import require
from benchmarks.clusters import Manifest
from benchmarks.figures import Figures, duration
from benchmarks.live_busy import Probes, beside, repeat
from gangline.live import loop
from gangline.sandbox.control_plane import ControlPlane
from gangline.sandbox.processes import free_ports

_VIEWS = (
    *("", "jobs", "jobs?name=job-77", "job?name={job}", "nodes", "nodes?show=list", "node?name=gpu-7", "calendar"),
    *(
        "history",
        "history?name=none",
        "history?user=none",
        "history?model=none",
        "history?outcome=Evicted&queue=team-7",
    ),
    *("usage", "usage?since=30d&by=user", "usage?since=365d", "usage?since=365d&by=user"),
    *("jobs.json", "nodes.json", "history.json"),
)
_VIEWERS = {"admin": {"X-Forwarded-Groups": "system:masters"}, "tenant": {}}
_TEAMS, _DAYS, _PROBE_SECONDS, _ROUNDS = 100, 365, 0.2, 3


def manifests_of(cluster: BusyCluster, pods: int) -> Iterator[Manifest]:
    """With as many waiting jobs as make up so many pods. They have one priority, and no owners."""
    pods -= sum(each["kind"] == "Pod" for each in cluster.manifests())
    while pods > 0:
        cluster.waiting.append(job := cluster.new_job(0))
        pods -= job.size
    for each in sorted(cluster.manifests(), key=lambda each: each["kind"]):
        if each["kind"] in ("Node", "Pod", "Queue"):
            each.get("spec", {}).pop("priority", None)
            yield each


class Page:
    """`gangline serve`, and the time that each view took."""

    def __init__(self, plane: ControlPlane, database: str) -> None:
        self.times: dict[tuple[str, str], list[float]] = defaultdict(list)
        self._address = f"127.0.0.1:{free_ports(1)[0]}"
        flags = f"--kubeconfig={plane.kubeconfig}", f"--listen={self._address}", f"--database={database}"
        access = "--auth=kubernetes", "--trusted-proxy=127.0.0.1"
        self.runner = runners.Runner(plane, [sys.executable, "-m", "gangline", "serve", *flags, *access])

    async def get(self, view: str, viewer: str) -> tuple[int, bytes]:
        headers = {"X-Forwarded-User": viewer} | _VIEWERS[viewer]
        async with aiohttp.request("GET", f"http://{self._address}/{view}", headers=headers) as response:
            return response.status, await response.read()

    async def until(self, view: str, text: bytes) -> bytes:
        async with asyncio.timeout(planes.TIME_LIMIT):
            while True:
                with suppress(aiohttp.ClientError):
                    if text in (body := (await self.get(view, "admin"))[1]):
                        return body
                await asyncio.sleep(2)

    async def ask_for_all(self, job: str, seconds: int) -> None:
        until = time.perf_counter() + seconds
        while time.perf_counter() < until or len(self.times["", "admin"]) < _ROUNDS:
            for view, viewer in ((view, viewer) for view in _VIEWS for viewer in _VIEWERS):
                began = time.perf_counter()
                status, _ = await self.get(view.format(job=job), viewer)
                self.times[view, viewer].append(time.perf_counter() - began)
                is_hidden = viewer == "tenant" and view.startswith("job?")
                require(status == (404 if is_hidden else 200), f"{view} answered {viewer} with {status}")

    def resident_mib(self) -> float:
        """With its workers."""
        pid = self.runner.process.pid
        pids = [pid, *Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]
        statuses = (Path(f"/proc/{each}/status").read_text() for each in pids)
        return sum(int(status.partition("VmRSS:")[2].split()[0]) for status in statuses) / 1024


async def passes_during(scheduler: runners.Runner, work: Awaitable[object]) -> Figures:
    before, cpu = await scheduler.metrics(), scheduler.cpu_seconds()
    await work
    after = await scheduler.metrics()
    seconds, passes = (after[key] - before[key] for key in (f"gangline_pass_seconds_{x}" for x in ("sum", "count")))
    require(passes > 0, "the scheduler made no pass")
    return {"passes": passes, "pass": seconds / passes, "cpu": (scheduler.cpu_seconds() - cpu) / passes}


async def measure(plane: ControlPlane, scheduler: runners.Runner, database: str, seconds: int, save: Path) -> None:
    async def phases() -> Figures:
        await probes.any_bind.wait()
        await asyncio.sleep(seconds)  # the first passes explain the whole backlog
        found = {"before": await passes_during(scheduler, asyncio.sleep(seconds))}
        began, page = time.perf_counter(), Page(plane, database)
        with page.runner:
            await page.runner.during(page.until("readyz", b"ok"))
            start_up = time.perf_counter() - began
            await page.runner.during(page.until("", b"Next to start"))
            first_starts = time.perf_counter() - began
            job = json.loads(await page.until("jobs.json", b"Waiting"))["jobs"][0]["gang"]
            found["beside"] = await passes_during(scheduler, page.ask_for_all(job, seconds))
            whole = {"start_up": start_up, "first_starts": first_starts, "mib": page.resident_mib()}
        found["after"] = await passes_during(scheduler, asyncio.sleep(seconds))
        _print(page, found, whole, save)
        return whole

    async with planes.api_of(plane) as api:
        probes, version = Probes(api, scheduler), await planes.settled_version(api)
        await scheduler.during(
            beside([probes.follow(version), repeat(probes.send_pod, _PROBE_SECONDS, 2**60)], phases())
        )


def _print(page: Page, phases: dict[str, Figures], whole: Figures, save: Path) -> None:
    figures.print_heading("View", *(f"{viewer}: {what}" for viewer in _VIEWERS for what in ("median", "longest")))
    for view in _VIEWS:
        times = (of(page.times[view, viewer]) for viewer in _VIEWERS for of in (statistics.median, max))
        figures.print_row(f"`/{view}`", *map(duration, times))
    print()
    figures.print_heading("Against `serve`", "Passes", "Mean pass", "The scheduler's CPU for each")
    for name, found in phases.items():
        figures.print_row(name, f"{found['passes']:.0f}", duration(found["pass"]), duration(found["cpu"]))
        figures.save(save, f"page/{name}", **found)
    times = duration(whole["start_up"]), duration(whole["first_starts"])
    print(f"\nIt was ready after {times[0]}, had expected starts after {times[1]}, and took {whole['mib']:,.0f} MiB.")
    figures.save(save, "page", slowest_view=max(map(statistics.median, page.times.values())), **whole)


async def _identity(plane: ControlPlane) -> str:
    async with planes.api_of(plane) as api:
        return json.loads(await api.get("/api/v1/namespaces/kube-system"))["metadata"]["uid"]


def main() -> None:
    parser = figures.parser_for(__doc__)
    for name, default in (("nodes", 5000), ("pods", 50_000), ("runs", 1_000_000), ("seconds", 60)):
        parser.add_argument(f"--{name}", type=figures.positive, default=default, help=f"default: {default:,}")
    parser.add_argument("--database", metavar="URL", help="an empty PostgreSQL database; default: a SQLite file")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the cluster and the file for the next run")
    options = parser.parse_args()
    own_core, *other_cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, other_cores or [own_core])
    with tempfile.TemporaryDirectory() as temporary:
        cluster, folder = BusyCluster(options.nodes, _TEAMS, 0, 0, by_model=True), options.keep or Path(temporary)
        data = planes.saved(folder / "etcd", manifests_of(cluster, options.pods))
        with planes.restored(data) as plane:
            kept, identity, now = (
                options.database or str(folder / "history.db"),
                loop.run(_identity(plane)),
                time.time(),
            )
            if not Path(kept).exists():
                histories.record(kept, cluster, identity, options.runs, now - _DAYS * 86400, now)
            database = options.database or str(shutil.copy(kept, plane.folder))
            (settings := plane.folder / "settings.yaml").write_text("pauseEvictions: true")
            with runners.gangline(plane, f"--config={settings}") as scheduler:
                os.sched_setaffinity(scheduler.process.pid, [own_core])  # before it has started a thread
                loop.run(measure(plane, scheduler, database, options.seconds, options.save))


if __name__ == "__main__":
    main()
