"""Whether a live gangline stays responsive through a big victim search, and through the evictions that follow.

The nodes are full of one-GPU borrowers, and a gang within its quota needs half of them. Small pods without GPUs
arrive ten times a second: for a while before the gang is complete, and from then until its last victim is deleted.
A small pod's time to its bind includes any time for which the watch went unread.
"""

import asyncio
import json
import re
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from itertools import chain, count, pairwise
from pathlib import Path

from benchmarks import clusters, figures, planes, runners
from benchmarks.checks import require
from benchmarks.clusters import GPUS_PER_NODE
from benchmarks.figures import Figures, duration
from gangline.live import loop
from gangline.live.api import Api
from gangline.sandbox.control_plane import ControlPlane

_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
_INTERVAL, _CALM_SECONDS = 0.1, 5
_NAME = re.compile(rb'"name":"([^"]+)"')

Timings = list[tuple[float, float]]  # when each began, and the seconds that it took


class Observer:
    """Sends small pods and health checks, and follows the pods and the lease."""

    def __init__(self, api: Api, runner: runners.Runner) -> None:
        self.binds: Timings = []
        self.checks: Timings = []
        self.renewals: list[float] = []
        self.victims: set[bytes] = set()
        self.unbound: dict[bytes, float] = {}
        self._api, self._runner, self._numbers = api, runner, count()

    async def send_pod(self) -> None:
        pod = clusters.pod(f"small-{next(self._numbers)}", 0)
        pod["spec"]["containers"][0]["resources"] = {"requests": {"cpu": "100m"}}
        self.unbound[pod["metadata"]["name"].encode()] = time.perf_counter()
        await self._api.post(planes.PODS, pod)

    async def check_health(self) -> None:
        started = time.perf_counter()
        await self._runner.get("/healthz")
        self.checks.append((started, time.perf_counter() - started))

    async def follow_pods(self, version: str) -> None:
        async for line in planes.events(self._api, planes.PODS, version, fieldSelector="spec.nodeName!="):
            name = _NAME.findall(line[:200])[0]
            if started := self.unbound.pop(name, None):
                self.binds.append((started, time.perf_counter() - started))
            elif b'"deletionTimestamp"' in line:
                self.victims.add(name)

    async def follow_lease(self) -> None:
        async for _ in planes.events(self._api, _LEASES, "0", fieldSelector="metadata.name=gangline"):
            self.renewals.append(time.perf_counter())


async def repeat(job: Callable[[], Awaitable[None]]) -> None:
    while True:
        await asyncio.gather(job(), asyncio.sleep(_INTERVAL))


async def until(holds: Callable[[], object]) -> None:
    async with asyncio.timeout(planes.TIME_LIMIT):
        while not holds():
            await asyncio.sleep(_INTERVAL)


async def observe(api: Api, runner: runners.Runner, version: str, size: int) -> Figures:
    observer = Observer(api, runner)
    *others, last = clusters.gang("training", size, GPUS_PER_NODE, queue="owner")
    async with asyncio.TaskGroup() as tasks:
        jobs = [tasks.create_task(observer.follow_pods(version)), tasks.create_task(observer.follow_lease())]
        await planes.create(api, others)
        await observer.send_pod()
        await until(lambda: observer.binds)
        await asyncio.sleep(_CALM_SECONDS)  # in which the members' statuses are written
        observer.binds.clear()
        jobs.append(tasks.create_task(repeat(observer.check_health)))
        sending = tasks.create_task(repeat(observer.send_pod))
        await asyncio.sleep(_CALM_SECONDS)
        before, began = await runner.metrics(), time.perf_counter()
        await api.post(planes.PODS, last)
        await until(lambda: len(observer.victims) >= size * GPUS_PER_NODE)
        ended = time.perf_counter()
        await until(lambda: all(sent > ended for sent in observer.unbound.values()))
        for job in (sending, *jobs):
            job.cancel()
    after = Counter(await runner.metrics())
    after.subtract(before)
    require(len(observer.victims) == size * GPUS_PER_NODE, "there were too many victims")
    lease = json.loads(await api.get(f"{_LEASES}/gangline"))["spec"]
    require("lost the lease" not in runner.log.read_text() and not lease["leaseTransitions"], "the lease was lost")
    busy = [seconds for started, seconds in observer.binds if started >= began]
    return {
        "calm_bind": statistics.median(seconds for started, seconds in observer.binds if started < began),
        "median_bind": statistics.median(busy),
        "longest_bind": max(busy),
        "longest_health_check": max(seconds for _, seconds in observer.checks),
        "longest_lease_gap": max(later - earlier for earlier, later in pairwise(observer.renewals)),
        "mean_pass": after["gangline_pass_seconds_sum"] / after["gangline_pass_seconds_count"],
        "longest_pass_at_most": _longest_pass(after),
        "until_all_are_deleted": ended - began,
    }


def _longest_pass(metrics: Counter[str]) -> float:
    """The bound of the lowest bucket that holds every pass."""
    every, prefix = metrics["gangline_pass_seconds_count"], 'gangline_pass_seconds_bucket{le="'
    return min(float(name[len(prefix) : -2]) for name, n in metrics.items() if name.startswith(prefix) and n == every)


async def measure(plane: ControlPlane, size: int) -> Figures:
    async with planes.api_of(plane) as api:
        version = await planes.settled_version(api)
        with runners.gangline(plane) as runner:
            return await runner.during(observe(api, runner, version, size))


def main() -> None:
    parser = figures.parser_for(__doc__)
    parser.add_argument("--gang", type=figures.positive, default=500, help="each member brings 2 nodes and 8 victims")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the cluster here, and use it again")
    options = parser.parse_args()
    nodes, queues = 2 * options.gang, [clusters.queue("owner", options.gang * GPUS_PER_NODE)]
    manifests = chain(queues, [clusters.queue("borrower", 0)], clusters.nodes(nodes), clusters.borrowers(nodes))
    with tempfile.TemporaryDirectory() as scratch:
        data = planes.saved((options.keep or Path(scratch)) / f"borrowers-{nodes}", manifests)
        with planes.restored(data) as plane:
            result = loop.run(measure(plane, options.gang))
    figures.print_heading(*(name.replace("_", " ").capitalize() for name in result))
    figures.print_row(*map(duration, result.values()))
    figures.save(options.save, "responsiveness", **result)


if __name__ == "__main__":
    main()
