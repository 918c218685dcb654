"""How long a large `kubectl get -o json` dump takes to load, beside Python's json.load of the same file.

A dump has ten pods to a node. With --nodes 50000 it needs 3 GB of disk and, for json.load, 12 GB of memory.
"""

import hashlib
import json
import tempfile
import textwrap
import uuid
from pathlib import Path
from typing import Any

from benchmarks import figures
from benchmarks.checks import require
from benchmarks.clusters import Manifest
from benchmarks.figures import duration
from benchmarks.processes import run_python

PODS_PER_NODE, MEMBERS, WAITING_PODS = 10, 8, 400
TIME = "2026-06-01T11:00:00Z"
PEER = "import gc, json, os, sys; gc.disable(); dump = json.load(open(sys.argv[1], 'rb')); os._exit(0)"


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def uid(text: str) -> str:
    return str(uuid.UUID(digest(text)[:32]))


def metadata(name: str, **fields: Any) -> Manifest:
    version = str(int(digest(name)[:7], 16))
    return {"creationTimestamp": TIME, "name": name, "resourceVersion": version, "uid": uid(name)} | fields


def condition(kind: str, status: str = "True", **fields: str) -> Manifest:
    return {"lastTransitionTime": TIME, "status": status, "type": kind} | fields


def node(index: int) -> Manifest:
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


def pod(index: int, nodes: int) -> Manifest:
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
    status: Manifest = {"phase": "Pending"}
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


def write_dump(path: Path, nodes: int) -> None:
    """Laid out as kubectl does it, an object at a time: a child's peak memory starts from that of this process."""
    with path.open("w") as file:
        file.write('{\n    "apiVersion": "v1",\n    "items": [\n')
        for index in range(nodes * (1 + PODS_PER_NODE)):
            item = node(index) if index < nodes else pod(index - nodes, nodes)
            file.write(",\n" * bool(index) + textwrap.indent(json.dumps(item, indent=4, sort_keys=True), " " * 8))
        file.write('\n    ],\n    "kind": "List"\n}\n')


def main() -> None:
    parser = figures.parser_for(__doc__)
    parser.add_argument("--nodes", type=figures.positive, nargs="+", default=[5_000])
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the dumps here, and use them again")
    options = parser.parse_args()
    figures.print_heading("Nodes", "Pods", "File MiB", "Load", "Whole `plan`", "`json.load`", "Peak MiB", "Its peak")
    for nodes in options.nodes:
        with tempfile.TemporaryDirectory() as scratch:
            path = (options.keep or Path(scratch)) / f"cluster-{nodes}.json"
            if not path.exists():
                write_dump(path, nodes)
            ours = run_python("-m", "gangline", "plan", "-o", "json", "--now", TIME, "-f", path)
            peer, plan = run_python("-c", PEER, path), ours.json()
            require(plan["binds"], "the plan binds nothing, so the dump was misread")
            sizes = (f"{count:,}" for count in (nodes, nodes * PODS_PER_NODE, path.stat().st_size // 2**20))
            times = {"load": plan["stats"]["loadSeconds"], "process": ours.seconds, "peer": peer.seconds}
            figures.print_row(*sizes, *map(duration, times.values()), f"{ours.peak_mib:,.0f}", f"{peer.peak_mib:,.0f}")
            figures.save(options.save, f"load/{nodes}", **times, peak_mib=ours.peak_mib)


if __name__ == "__main__":
    main()
