"""Whether a live gangline stays prompt, healthy and no larger on a full cluster with a backlog.

  start      200 busy nodes: the time from the start of the process to its first bind
  hopeless   600 gangs that can never start, on 100 nodes whose borrowers keep being replaced
  claims     another namespace submits 2,000 pods whose claims all differ, on 500 nodes
  selectors  it submits 1,000 pods whose selectors all differ, and each select all of them
  churn      500 busy nodes, on which two jobs end and two arrive each second

From the first bind on, small pods without GPUs and health checks each arrive five times a second. A health check fails
if it takes a second, as a kubelet's does. Memory at the end is set against that at half time, so `churn` needs to run
for twice `resyncEvery` to show it flat.
"""

import asyncio
import json
import math
import re
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from itertools import count
from typing import Any

import aiohttp

from benchmarks import busy, claims, clusters, figures, odd_pods, planes, runners
from benchmarks.checks import require
from benchmarks.figures import Figures, duration
from benchmarks.live_jobs import LiveJobs
from gangline.live import loop
from gangline.live.api import Api
from gangline.sandbox.cluster import install_our_kinds
from gangline.sandbox.control_plane import ControlPlane, control_plane
from gangline.sandbox.kubelet import Kubelet

_MINUTES = {"start": 0.25, "hopeless": 1, "claims": 1, "selectors": 1, "churn": 15}
_NODES = {"start": 200, "hopeless": 100, "claims": 500, "selectors": 500, "churn": 500}
_PROBE_SECONDS, _CHURN_SECONDS, _HEALTH_SECONDS, _SETTLE_SECONDS = 0.2, 0.5, 1, 120
_BOUND = re.compile(rb'\{"type":"ADDED".*?"name":"([^"]+)"')

Action = Callable[[], Awaitable[None]]


class Probes:
    """Small pods that fit anywhere, each deleted once it is bound, and health checks."""

    def __init__(self, api: Api, runner: runners.Runner) -> None:
        self.binds: list[float] = []  # seconds from each one's creation
        self.failed_checks = 0
        self.unbound: dict[str, float] = {}
        self.any_bind = asyncio.Event()  # of any pod
        self._api, self._runner, self._numbers = api, runner, count()

    async def send_pod(self) -> None:
        pod = clusters.pod(f"small-{next(self._numbers)}", 0)
        pod["spec"]["containers"][0]["resources"] = {"requests": {"cpu": "100m"}}
        self.unbound[pod["metadata"]["name"]] = time.perf_counter()
        await self._api.post(planes.PODS, pod)

    async def check_health(self) -> None:
        try:
            async with asyncio.timeout(_HEALTH_SECONDS):
                await asyncio.gather(self._runner.get("/healthz"), self._runner.get("/readyz"))
        except (aiohttp.ClientError, TimeoutError):
            self.failed_checks += 1

    async def follow(self, version: str) -> None:
        async with asyncio.TaskGroup() as tasks:
            async for line in planes.events(self._api, planes.PODS, version, fieldSelector="spec.nodeName!="):
                if match := _BOUND.match(line):
                    self.any_bind.set()
                    if sent := self.unbound.pop(name := match[1].decode(), None):
                        self.binds.append(time.perf_counter() - sent)
                        tasks.create_task(self._api.delete(f"{planes.PODS}/{name}", {"gracePeriodSeconds": 0}))


async def repeat(action: Action, interval: float, until: float) -> None:
    while time.perf_counter() < until:
        await asyncio.gather(action(), asyncio.sleep(interval))


async def eventually(check: Callable[[], None]) -> None:
    """Gives a check that fails some time to hold."""
    deadline = time.perf_counter() + _SETTLE_SECONDS
    while time.perf_counter() < deadline:
        with suppress(SystemExit):
            return check()
        await asyncio.sleep(_PROBE_SECONDS)
    return check()


async def observe(
    plane: ControlPlane, api: Api, version: str, minutes: float, change: Action | None, check: Callable[[], None]
) -> Figures:
    """Starts gangline, and probes it while `change` is repeated. In the end `check` must hold."""

    async def probe(tasks: asyncio.TaskGroup) -> Figures:
        following = tasks.create_task(probes.follow(version))
        await probes.any_bind.wait()
        began = time.perf_counter()
        until, cpu = began + 60 * minutes, runner.cpu_seconds()
        actions = [(probes.send_pod, _PROBE_SECONDS), (probes.check_health, _PROBE_SECONDS), (change, _CHURN_SECONDS)]
        repeating = [tasks.create_task(repeat(action, interval, until)) for action, interval in actions if action]
        await asyncio.sleep(30 * minutes)
        half_time = runner.resident_mib()
        await asyncio.wait(repeating)
        result = {
            "first_bind": began - started,
            "cpu_by_then": cpu,
            "mib": runner.resident_mib(),
            "failed_checks": probes.failed_checks,
        }
        result |= {"growth": result["mib"] / half_time, "percent_cpu": (runner.cpu_seconds() - cpu) / (0.6 * minutes)}
        await eventually(lambda: require(not probes.unbound, "a small pod was never bound"))
        await eventually(check)
        following.cancel()
        return result

    async def in_a_group() -> Figures:
        async with asyncio.TaskGroup() as tasks, asyncio.timeout(60 * minutes + planes.TIME_LIMIT):
            return await probe(tasks)

    started = time.perf_counter()
    with runners.gangline(plane) as runner:
        probes = Probes(api, runner)
        result = await runner.during(in_a_group())
        errors = [line for line in runner.log.read_text().splitlines() if "level=error" in line or "Traceback" in line]
    require(not errors, "\n".join(errors[:5]))
    binds = sorted(probes.binds)
    percentiles = {"median": 50, "p99": 99, "longest": 100}
    return result | {name: binds[math.ceil(len(binds) * percent / 100) - 1] for name, percent in percentiles.items()}


async def beside(background: list[Coroutine[Any, Any, None]], main: Awaitable[Figures]) -> Figures:
    async with asyncio.TaskGroup() as tasks:
        running = [tasks.create_task(each) for each in background]
        result = await main
        for task in running:
            task.cancel()
    return result


async def on_a_busy_cluster(
    plane: ControlPlane, api: Api, nodes: int, seed: int, minutes: float, churns: bool
) -> Figures:
    jobs = LiveJobs(api, busy.BusyCluster(nodes, max(nodes // 10, 2), nodes, seed))
    await jobs.create_cluster()

    async def once_they_run() -> Figures:
        while b'"items":[]' not in await api.get(
            "/api/v1/pods", {"fieldSelector": "status.phase=Pending,spec.nodeName!="}
        ):
            await asyncio.sleep(1)
        return await observe(plane, api, version, minutes, jobs.replace_a_job if churns else None, jobs.check)

    version = await planes.settled_version(api)
    result = await beside([Kubelet(api).run(), jobs.follow(version)], once_they_run())
    require(jobs.bound > 0, "no job was bound")
    return result | {"bound": jobs.bound, "evicted": jobs.evicted}


async def beside_hopeless_gangs(plane: ControlPlane, api: Api, nodes: int, minutes: float) -> Figures:
    manifests = list(busy.hopeless(nodes, 6 * nodes))
    borrowers, turns = [each for each in manifests if each.get("spec", {}).get("nodeName")], count()
    await planes.create(api, manifests)

    async def replace_a_borrower() -> None:
        pod = borrowers[next(turns) % len(borrowers)]
        await api.delete(f"{planes.PODS}/{pod['metadata']['name']}", {"gracePeriodSeconds": 0})
        await api.post(planes.PODS, pod)

    version = await planes.settled_version(api)
    await api.post(planes.PODS, clusters.pod("first", 0))
    result = await observe(plane, api, version, minutes, replace_a_borrower, lambda: None)
    pods = json.loads(await api.get(planes.PODS))["items"]
    staying = [pod for pod in pods if pod["metadata"]["name"].startswith("borrower-")]
    require(sum("deletionTimestamp" not in pod["metadata"] for pod in staying) == len(borrowers), "one was evicted")
    members = [pod for pod in pods if pod["metadata"]["name"].startswith("job-")]
    reasons = {condition.get("reason") for pod in members for condition in pod["status"].get("conditions", [])}
    require(reasons == {"Unschedulable"}, f"the hopeless gangs wait as {reasons}")
    return result | {"bound": 0, "evicted": 0}


async def beside_odd_pods(plane: ControlPlane, api: Api, nodes: int, minutes: float, with_claims: bool) -> Figures:
    """They all arrive within the first ten seconds."""
    per_batch = nodes // (5 if with_claims else 10)
    batches = [range(start, start + per_batch) for start in range(0, 20 * per_batch, per_batch)][::-1]
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": odd_pods.NAMESPACE}}
    await planes.create(api, [namespace, *claims.cluster(nodes, 0)])

    async def submit_a_batch() -> None:
        batch = batches.pop() if batches else range(0)
        made = (x for each in batch for x in (odd_pods.with_a_claim if with_claims else odd_pods.selecting_all)(each))
        await planes.create(api, sorted(made, key=lambda each: each["kind"] == "Pod"))

    version = await planes.settled_version(api)
    await api.post(planes.PODS, clusters.pod("first", 0))
    result = await observe(plane, api, version, minutes, submit_a_batch, lambda: None)
    path = planes.PODS.replace("default", odd_pods.NAMESPACE)
    bound = len(json.loads(await api.get(path, {"fieldSelector": "spec.nodeName!="}))["items"])
    require(bound >= per_batch, f"only {bound} of the other namespace's pods were bound")
    return result | {"bound": bound, "evicted": 0}


async def measure(plane: ControlPlane, case: str, nodes: int, seed: int, minutes: float) -> Figures:
    async with planes.api_of(plane) as api:
        await install_our_kinds(api)
        if case == "hopeless":
            return await beside_hopeless_gangs(plane, api, nodes, minutes)
        if case in ("claims", "selectors"):
            return await beside_odd_pods(plane, api, nodes, minutes, with_claims=case == "claims")
        return await on_a_busy_cluster(plane, api, nodes, seed, minutes, churns=case == "churn")


def main() -> None:
    parser = figures.parser_for(__doc__)
    parser.add_argument("names", nargs="*", metavar="CASE", help=f"default: all of {', '.join(_MINUTES)}")
    parser.add_argument(
        "--minutes", type=float, help="how long to probe; default: 0.25 for start, 15 for churn, else 1"
    )
    parser.add_argument("--nodes", type=figures.positive, help="default: 200 for start, 100 for hopeless, else 500")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.minutes is not None and not 0 < options.minutes < math.inf:
        parser.error("--minutes must be above 0")
    cases = figures.chosen_cases(parser, _MINUTES, options.names)
    times = {
        "first_bind": "First bind",
        "cpu_by_then": "CPU by then",
        "median": "Median bind",
        "p99": "99th percentile",
        "longest": "Longest",
    }
    counts = {"failed_checks": "Failed health checks", "bound": "Jobs' pods bound", "evicted": "Evicted", "mib": "MiB"}
    figures.print_heading("Case", "Nodes", "Minutes", *times.values(), *counts.values(), "Against half time", "CPU")
    for case, minutes in cases.items():
        nodes, minutes = options.nodes or _NODES[case], options.minutes or minutes
        with control_plane(controllers=False) as plane:
            result = loop.run(measure(plane, case, nodes, options.seed, minutes))
        cells = *(duration(result[key]) for key in times), *(f"{result[key]:,.0f}" for key in counts)
        figures.print_row(
            case, nodes, f"{minutes:g}", *cells, f"{result['growth']:.2f}", f"{result['percent_cpu']:.0f}%"
        )
        figures.save(options.save, f"live_busy/{case}", **result)


if __name__ == "__main__":
    main()
