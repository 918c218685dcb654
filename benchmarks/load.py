"""How long a large `kubectl get -o json` dump takes to load, beside Python's json.load of the same file.

It writes dumps of 5,000 nodes with 50,000 pods and of ten times that, and needs 3 GB of disk and, for json.load,
12 GB of memory. It needs Linux, for the unit of peak memory.
"""

import argparse
import hashlib
import json
import os
import subprocess
import sys
import tempfile
import textwrap
import time
import uuid
from pathlib import Path

PODS_PER_NODE, MEMBERS, WAITING_PODS = 10, 8, 400
TIME = "2026-06-01T11:00:00Z"
PEER = "import gc, json, os, sys; gc.disable(); dump = json.load(open(sys.argv[1], 'rb')); os._exit(0)"


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()


def uid(text):
    return str(uuid.UUID(digest(text)[:32]))


def metadata(name, **fields):
    version = str(int(digest(name)[:7], 16))
    return {"creationTimestamp": TIME, "name": name, "resourceVersion": version, "uid": uid(name)} | fields


def condition(kind, status="True", **fields):
    return {"lastTransitionTime": TIME, "status": status, "type": kind} | fields


def node(index):
    name = f"gpu-{index}"
    room = {"cpu": "96", "ephemeral-storage": "3500Gi", "memory": "1024Gi", "nvidia.com/gpu": "8", "pods": "110"}
    labels = {
        "kubernetes.io/arch": "amd64",
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "rack": f"rack-{index // 16}",
        "topology.kubernetes.io/zone": "abc"[index % 3],
    }
    pressures = [
        condition(f"{what}Pressure", "False", reason=f"KubeletHasNo{what}Pressure") for what in ("Disk", "PID")
    ]
    images = [{"names": [f"registry.example/app-{n}@sha256:{digest(str(n))}"], "sizeBytes": 10**9} for n in range(8)]
    status = {
        "addresses": [{"address": name, "type": "Hostname"}],
        "allocatable": room,
        "capacity": room,
        "conditions": [*pressures, condition("Ready", reason="KubeletReady")],
        "images": images,
        "nodeInfo": {"bootID": uid(f"boot {name}"), "kubeletVersion": "v1.34.3", "osImage": "Ubuntu 24.04 LTS"},
    }
    return {"apiVersion": "v1", "kind": "Node", "metadata": metadata(name, labels=labels), "spec": {}, "status": status}


def pod(index, nodes):
    """A member of a Job of eight. Every other Job takes GPUs, and the last few wait."""
    number, rank = divmod(index, MEMBERS)
    job, token = f"train-{number}", f"kube-api-access-{digest(str(index))[:5]}"
    size = {"cpu": str(1 + number % 7), "memory": f"{4 + number % 29}Gi", "nvidia.com/gpu": str(number % 2)}
    image = f"registry.example/trainer:{number % 50}"
    container = {
        "command": ["python", "train.py"],
        "env": [{"name": "RANK", "value": str(rank)}, {"name": "MASTER_ADDR", "value": f"{job}-0"}],
        "image": image,
        "name": "main",
        "resources": {"limits": size, "requests": size},
        "volumeMounts": [{"mountPath": "/var/run/secrets/kubernetes.io/serviceaccount", "name": token}],
    }
    spec = {
        "containers": [container],
        "priority": 0,
        "restartPolicy": "Never",
        "schedulerName": "gangline",
        "tolerations": [
            {"effect": "NoExecute", "key": f"node.kubernetes.io/{state}", "operator": "Exists"}
            for state in ("not-ready", "unreachable")
        ],
        "volumes": [{"name": token, "projected": {"sources": [{"serviceAccountToken": {"path": "token"}}]}}],
    }
    status = {"phase": "Pending"}
    if index < nodes * PODS_PER_NODE - WAITING_PODS:
        spec["nodeName"] = f"gpu-{index // PODS_PER_NODE}"
        running = {"containerID": f"containerd://{digest(token + job)}", "image": image, "name": "main", "ready": True}
        status = {
            "conditions": [condition(kind) for kind in ("Ready", "PodScheduled")],
            "containerStatuses": [running | {"state": {"running": {"startedAt": TIME}}}],
            "phase": "Running",
            "startTime": TIME,
        }
    marks = metadata(
        f"{job}-{rank}",
        namespace=f"team-{number % 40}",
        annotations={"gangline.dev/min-members": str(MEMBERS)},
        labels={"batch.kubernetes.io/job-name": job, "gangline.dev/gang": job},
        ownerReferences=[{"apiVersion": "batch/v1", "controller": True, "kind": "Job", "name": job, "uid": uid(job)}],
    )
    return {"apiVersion": "v1", "kind": "Pod", "metadata": marks, "spec": spec, "status": status}


def write_dump(path, nodes):
    """Laid out as kubectl does it, an object at a time: a child's peak memory starts from that of this process."""
    with path.open("w") as file:
        file.write('{\n    "apiVersion": "v1",\n    "items": [\n')
        for index in range(nodes * (1 + PODS_PER_NODE)):
            item = node(index) if index < nodes else pod(index - nodes, nodes)
            file.write(",\n" * bool(index) + textwrap.indent(json.dumps(item, indent=4, sort_keys=True), " " * 8))
        file.write('\n    ],\n    "kind": "List"\n}\n')


def measure(*arguments):
    """Seconds, peak MiB and the output of one Python process."""
    started = time.perf_counter()
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE) as child:
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"python {' '.join(map(str, arguments))} failed")
    return time.perf_counter() - started, usage.ru_maxrss / 1024, output


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[5_000, 50_000])
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the dumps here, and use them again")
    options = parser.parse_args()
    print("| Nodes | Pods | File | Load | Whole `plan` | Peak memory | json.load | Its peak memory |")
    print("|---|---|---|---|---|---|---|---|")
    for nodes in options.nodes:
        with tempfile.TemporaryDirectory() as scratch:
            path = (options.keep or Path(scratch)) / f"cluster-{nodes}.json"
            if not path.exists():
                write_dump(path, nodes)
            seconds, peak, output = measure("-m", "gangline", "plan", "-o", "json", "--now", TIME, "-f", path)
            plan = json.loads(output)
            if not plan["binds"]:
                raise SystemExit("the plan binds nothing, so the dump was misread")
            peer_seconds, peer_peak, _ = measure("-c", PEER, path)
            print(
                f"| {nodes:,} | {nodes * PODS_PER_NODE:,} | {path.stat().st_size / 2**20:,.0f} MiB "
                f"| {plan['stats']['loadSeconds']:.1f} s | {seconds:.1f} s | {peak:,.0f} MiB "
                f"| {peer_seconds:.1f} s | {peer_peak:,.0f} MiB |",
                flush=True,
            )


if __name__ == "__main__":
    main()
