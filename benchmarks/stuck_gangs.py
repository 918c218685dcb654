"""What gangs that can never start cost: gangline beside kube-scheduler.

It times small pods from their creation to their bind, then watches the idle scheduler, and last kills gangline's
leader and times the standby.
"""

import asyncio
import json
import re
import statistics
import time
from collections.abc import Iterator

from benchmarks import clusters, figures, planes, runners
from benchmarks.clusters import GPUS_PER_NODE, Manifest
from benchmarks.figures import Figures, duration
from gangline.live import loop
from gangline.live.api import Api
from gangline.sandbox.control_plane import ControlPlane, control_plane

_NODES, _GANGS, _MEMBERS, _SMALL_PODS, _IDLE_SECONDS = 200, 50, 16, 41, 15
_WRITES = re.compile(
    r'^apiserver_request_total\{.*resource="(?:pods|events|queues)".*verb="(?:POST|PUT|PATCH|DELETE)".*\} (\d+)$',
    re.MULTILINE,
)


def stuck_pods() -> Iterator[Manifest]:
    """They need a pool that has no nodes, and no two gangs are alike."""
    for index in range(_GANGS):
        pool = {"pool": "scaled-to-zero"}
        yield from clusters.gang(f"stuck-{index}", _MEMBERS, GPUS_PER_NODE, extra_mib=index, nodeSelector=pool)


async def seconds_to_bind(api: Api, name: str) -> float:
    started = time.perf_counter()
    version = json.loads(await api.post(planes.PODS, clusters.pod(name)))["metadata"]["resourceVersion"]
    async with asyncio.timeout(120):
        await anext(planes.events(api, planes.PODS, version, fieldSelector=f"metadata.name={name},spec.nodeName!="))
    return time.perf_counter() - started


async def writes(api: Api) -> int:
    """By the API server's own count, for all that a scheduler writes but its lease."""
    return sum(map(int, _WRITES.findall((await api.get("/metrics")).decode())))


async def counters(api: Api, runner: runners.Runner) -> tuple[float, int, int]:
    return runner.cpu_seconds(), await writes(api), runner.log.read_text().count("\n")


async def until_quiet(api: Api) -> None:
    before = None
    while before != (before := await writes(api)):
        await asyncio.sleep(3)


async def seconds_to_fail_over(api: Api, plane: ControlPlane, leader: runners.Runner) -> float:
    with runners.gangline(plane) as standby:
        while "standing by" not in standby.log.read_text():
            standby.check()
            await asyncio.sleep(0.1)
        await asyncio.sleep(3)
        leader.stop()
        return await seconds_to_bind(api, "last")


async def measure(plane: ControlPlane, name: str) -> Figures:
    async with planes.api_of(plane) as api:
        await planes.create(api, clusters.nodes(_NODES))
        with runners.gangline(plane) if name == "gangline" else runners.kube_scheduler(plane) as runner:
            await seconds_to_bind(api, "first")
            await planes.create(api, stuck_pods())
            times = []
            for index in range(_SMALL_PODS):  # at once, while the stuck pods' statuses are still being written
                times.append(await seconds_to_bind(api, f"small-{index}"))
                await asyncio.sleep(0.1)
            await until_quiet(api)
            before = await counters(api, runner)
            await asyncio.sleep(_IDLE_SECONDS)
            cpu, written, lines = (b - a for a, b in zip(before, await counters(api, runner), strict=True))
            result = {"median": statistics.median(times), "longest": max(times), "idle_cpu": cpu / _IDLE_SECONDS}
            result |= {"failover": await seconds_to_fail_over(api, plane, runner)} if name == "gangline" else {}
    return result | {"writes": written, "log_lines": lines}


def main() -> None:
    options = figures.parser_for(__doc__).parse_args()
    figures.print_heading("Runner", "Median bind", "Longest", "Idle CPU", "API writes", "Log lines", "Failover")
    for name in ("gangline", "kube-scheduler"):
        with control_plane(controllers=False) as plane:
            result = loop.run(measure(plane, name))
        median, longest, failover = (
            duration(result[k]) if k in result else "" for k in ("median", "longest", "failover")
        )
        idle = f"{result['idle_cpu']:.2%}", result["writes"], result["log_lines"]
        figures.print_row(name, median, longest, *idle, failover)
        figures.save(options.save, f"stuck_gangs/{name}", **result)


if __name__ == "__main__":
    main()
