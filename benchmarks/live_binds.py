"""Binds a second on a real API server: gangline, kube-scheduler, and a client that only posts bindings.

Each runner gets a fresh control plane that already holds the nodes and the waiting pods. The clock runs from the
start of the runner's process to the moment that a watch has seen every pod bound. It needs Linux, for /proc.
"""

import argparse
import asyncio
import json
import os
import re
import subprocess
import sys
import time
from collections import Counter
from contextlib import aclosing
from pathlib import Path

from gangline.live import loop
from gangline.live.api import connect
from gangline.live.credentials import CredentialSource
from gangline.sandbox.binaries import find_binary
from gangline.sandbox.control_plane import control_plane
from gangline.sandbox.nodes import gpu_node, post_all
from gangline.sandbox.processes import Child

PODS = "/api/v1/namespaces/default/pods"
GPUS_PER_NODE, GANG_SIZE = 8, 100
TIME_LIMIT = 1200
RUNNERS = ("gangline", "kube-scheduler", "bindings-only")


def pod_name(index):
    return f"job-{index // GANG_SIZE}-{index % GANG_SIZE}"


def waiting_pod(index):
    """As an Indexed Job's pod is after admission: its own index label, and a token volume with a name of its own."""
    rank, volume = str(index % GANG_SIZE), f"kube-api-access-{index:05x}"
    size = {"nvidia.com/gpu": "1", "cpu": "4", "memory": "32Gi"}
    sources = [
        {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
        {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
        {"downwardAPI": {"items": [{"path": "namespace", "fieldRef": {"fieldPath": "metadata.namespace"}}]}},
    ]
    container = {
        "name": "main",
        "image": "trainer",
        "env": [{"name": "RANK", "value": rank}],
        "resources": {"requests": size, "limits": size},
        "volumeMounts": [{"name": volume, "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"}],
    }
    return {
        "metadata": {
            "name": pod_name(index),
            "labels": {
                "gangline.dev/gang": f"job-{index // GANG_SIZE}",
                "batch.kubernetes.io/job-completion-index": rank,
            },
            "annotations": {"gangline.dev/min-members": str(GANG_SIZE)},
        },
        "spec": {
            "schedulerName": "gangline",
            "serviceAccountName": "default",
            "containers": [container],
            "volumes": [{"name": volume, "projected": {"sources": sources}}],
        },
    }


def command_of(runner, plane, pods):
    if runner == "gangline":
        return [sys.executable, "-m", "gangline", "run", f"--kubeconfig={plane.kubeconfig}"]
    if runner == "bindings-only":
        return [sys.executable, __file__, f"--post-bindings={plane.kubeconfig}", f"--pods={pods}"]
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(plane.kubeconfig), "qps": 100_000, "burst": 100_000},
        "leaderElection": {"leaderElect": False},
        "profiles": [{"schedulerName": "gangline"}],
    }
    (plane.folder / "kube-scheduler.json").write_text(json.dumps(config))
    return [find_binary("kube-scheduler"), f"--config={plane.folder / 'kube-scheduler.json'}", "--secure-port=0"]


async def post_bindings(kubeconfig, pods):
    """It reads nothing and decides nothing."""
    bindings = (
        (
            f"{PODS}/{pod_name(i)}/binding",
            {"metadata": {"name": pod_name(i)}, "target": {"name": f"gpu-{i // GPUS_PER_NODE}"}},
        )
        for i in range(pods)
    )
    async with connect(CredentialSource(kubeconfig, None)) as api:
        await post_all(api, bindings, at_once=32)
    await asyncio.sleep(TIME_LIMIT)  # until its memory has been read


async def measure(plane, command, nodes, pods):
    """Returns seconds, peak MiB and CPU seconds."""
    async with connect(CredentialSource(plane.kubeconfig, None)) as api:
        await post_all(api, (("/api/v1/nodes", gpu_node(index, GPUS_PER_NODE)) for index in range(nodes)))
        await post_all(api, ((PODS, waiting_pod(index)) for index in range(pods)))
        version = json.loads(await api.get(PODS, {"limit": 1}))["metadata"]["resourceVersion"]
        await asyncio.sleep(5)  # lets the server finish with the creations
        started = time.perf_counter()
        child = Child(command, plane.folder / "runner.log")
        try:
            watch = asyncio.create_task(watch_binds(api, version, pods))
            while not (await asyncio.wait([watch], timeout=1))[0]:
                child.check()
            load = watch.result()
            seconds = time.perf_counter() - started
            process = Path(f"/proc/{child.process.pid}")
            peak = int(re.search(r"VmHWM:\s*(\d+) kB", (process / "status").read_text())[1]) / 1024
            ticks = sum(map(int, (process / "stat").read_text().rpartition(")")[2].split()[11:13]))
        finally:
            child.stop()
    assert max(load.values()) <= GPUS_PER_NODE, "a node was over-committed"
    return seconds, peak, ticks / os.sysconf("SC_CLK_TCK")


async def watch_binds(api, version, pods):
    """Returns the pods on each node. With this selector a pod is ADDED exactly once, when it is bound."""
    load, bound = Counter(), 0
    query = {"watch": "true", "resourceVersion": version, "fieldSelector": "spec.nodeName!="}
    async with aclosing(api.stream(PODS, query, TIME_LIMIT)) as batches:
        async for lines in batches:
            for line in lines:
                if line.startswith(b'{"type":"ADDED"'):
                    load[re.search(rb'"nodeName":"([^"]+)"', line)[1]] += 1
                    bound += 1
            if bound == pods:
                return load
    sys.exit(f"the watch ended after {bound} of {pods} binds")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--pods", type=int, default=10_000)
    parser.add_argument("--runner", action="append", choices=RUNNERS, help="repeats; default: all")
    parser.add_argument("--post-bindings", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.post_bindings:
        loop.run(post_bindings(options.post_bindings, options.pods))
        return
    if options.pods % GANG_SIZE or not 0 < options.pods <= options.nodes * GPUS_PER_NODE:
        parser.error(f"--pods must be a multiple of {GANG_SIZE} that the nodes have room for")

    version = subprocess.check_output([find_binary("kube-scheduler"), "--version"], text=True).strip()
    print(f"{options.nodes} nodes, {options.pods} pods, {version}, {os.cpu_count()} cores")
    print(f"{'runner':16}{'seconds':>9}{'binds/s':>9}{'peak MiB':>10}{'CPU s':>8}", flush=True)
    rates = {}
    for runner in options.runner or RUNNERS:
        with control_plane(controllers=False) as plane:
            command = command_of(runner, plane, options.pods)
            seconds, peak, cpu = loop.run(measure(plane, command, options.nodes, options.pods))
        rates[runner] = options.pods / seconds
        print(f"{runner:16}{seconds:9.1f}{rates[runner]:9.0f}{peak:10.0f}{cpu:8.1f}", flush=True)
    for peer in sorted(rates.keys() - {"gangline"}) if "gangline" in rates else ():
        print(f"gangline binds {rates['gangline'] / rates[peer]:.2f} times as fast as {peer}")


if __name__ == "__main__":
    main()
