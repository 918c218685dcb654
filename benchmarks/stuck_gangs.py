"""What gangs that can never start cost: gangline beside kube-scheduler. Run it as `python -m benchmarks.stuck_gangs`.

It times small pods from their creation to their bind, then watches the idle scheduler, and last kills gangline's
leader and times the standby. It needs Linux, for /proc.
"""

import asyncio
import json
import os
import re
import statistics
import time
from contextlib import aclosing
from pathlib import Path

from benchmarks.live_binds import PODS, command_of
from gangline.live import loop
from gangline.live.api import connect
from gangline.live.credentials import CredentialSource
from gangline.sandbox.control_plane import control_plane
from gangline.sandbox.nodes import gpu_node, post_all
from gangline.sandbox.processes import Child

NODES, GANGS, MEMBERS, SMALL_PODS, IDLE_SECONDS = 200, 50, 16, 41, 60


def pod(name, gpus, gang=None):
    """A gang's members need a pool that has no nodes. Each gang asks for its own amount of cpu, so no two are alike."""
    size = {"nvidia.com/gpu": str(gpus), "cpu": f"{1000 + (gang or 0)}m"}
    spec = {
        "schedulerName": "gangline",
        "containers": [{"name": "main", "image": "app", "resources": {"limits": size}}],
    }
    if gang is None:
        return {"metadata": {"name": name}, "spec": spec}
    marks = {
        "labels": {"gangline.dev/gang": f"stuck-{gang}"},
        "annotations": {"gangline.dev/min-members": str(MEMBERS)},
    }
    return {"metadata": {"name": name} | marks, "spec": spec | {"nodeSelector": {"pool": "scaled-to-zero"}}}


async def seconds_to_bind(api, name):
    started = time.perf_counter()
    version = json.loads(await api.post(PODS, pod(name, 1)))["metadata"]["resourceVersion"]
    query = {"watch": "true", "resourceVersion": version, "fieldSelector": f"metadata.name={name},spec.nodeName!="}
    async with aclosing(api.stream(PODS, query, 120)) as batches:
        async for lines in batches:
            if lines:
                return time.perf_counter() - started
    raise SystemExit(f"{name} was not bound")


async def writes(api):
    """By the API server's own count, for all that a scheduler writes but its lease."""
    pattern = (
        r'^apiserver_request_total\{.*resource="(?:pods|events|queues)".*verb="(?:POST|PUT|PATCH|DELETE)".*\} (\d+)$'
    )
    return sum(map(int, re.findall(pattern, (await api.get("/metrics")).decode(), re.MULTILINE)))


async def counters(api, child):
    ticks = sum(map(int, Path(f"/proc/{child.process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]))
    return ticks / os.sysconf("SC_CLK_TCK"), await writes(api), child.log.read_text().count("\n")


async def until_quiet(api):
    before = None
    while before != (before := await writes(api)):
        await asyncio.sleep(3)


async def measure(plane, runner):
    async with connect(CredentialSource(plane.kubeconfig, None)) as api:
        await post_all(api, (("/api/v1/nodes", gpu_node(index, 8)) for index in range(NODES)))
        children = [Child(command_of(runner, plane, 0), plane.folder / "leader.log")]
        try:
            await seconds_to_bind(api, "first")
            await post_all(api, ((PODS, pod(f"stuck-{g}-{m}", 8, g)) for g in range(GANGS) for m in range(MEMBERS)))
            times = []
            for index in range(SMALL_PODS):  # at once, while the stuck pods' statuses are still being written
                times.append(1000 * await seconds_to_bind(api, f"small-{index}"))
                await asyncio.sleep(0.1)
            await until_quiet(api)
            before = await counters(api, children[0])
            await asyncio.sleep(IDLE_SECONDS)
            cpu, written, lines = (b - a for a, b in zip(before, await counters(api, children[0]), strict=True))
            busy = 100 * cpu / IDLE_SECONDS
            print(
                f"{runner:16}{statistics.median(times):11.0f}{max(times):8.0f}{busy:12.2f}{written:8}{lines:11}",
                flush=True,
            )
            if runner == "gangline":
                children.append(Child(command_of(runner, plane, 0), plane.folder / "standby.log"))
                while "standing by" not in children[1].log.read_text():
                    children[1].check()
                    await asyncio.sleep(0.1)
                await asyncio.sleep(3)
                children[0].stop()
                print(f"after kill -9, the standby bound a pod in {await seconds_to_bind(api, 'last'):.1f} s")
        finally:
            for child in children:
                child.stop()


def main():
    print(f"{NODES} nodes, {GANGS} impossible gangs of {MEMBERS}, {IDLE_SECONDS} idle seconds, {os.cpu_count()} cores")
    print(f"{'runner':16}{'median ms':>11}{'max ms':>8}{'idle CPU %':>12}{'writes':>8}{'log lines':>11}", flush=True)
    for runner in ("kube-scheduler", "gangline"):
        with control_plane(controllers=False) as plane:
            loop.run(measure(plane, runner))


if __name__ == "__main__":
    main()
