"""Time to decide one large reclaim, with no cluster: full nodes of one-GPU borrowers, and a gang of 8-GPU pods.

The gang needs half the nodes. The time is `stats.decideSeconds` of `gangline plan`; the whole process's is beside it.
"""

import argparse
import json
import os
import subprocess
import sys
import time

from gangline.sandbox.nodes import gpu_node

GPU, GPUS_PER_NODE = "nvidia.com/gpu", 8
NOW = "2026-06-01T12:00:00Z"


def queue(name, gpus):
    return {
        "apiVersion": "gangline.dev/v1alpha1",
        "kind": "Queue",
        "metadata": {"name": name},
        "spec": {"quota": {GPU: gpus}},
    }


def pod(name, queue_name, gpus, node=None, minutes_old=0, gang_size=None):
    size = {GPU: gpus, "cpu": 4 * gpus, "memory": f"{32 * gpus}Gi"}
    made = f"2026-06-01T11:{59 - minutes_old:02}:00Z"
    metadata = {"name": name, "creationTimestamp": made, "labels": {"gangline.dev/queue": queue_name}}
    if gang_size:
        metadata["labels"]["gangline.dev/gang"] = "training"
        metadata["annotations"] = {"gangline.dev/min-members": str(gang_size)}
    spec = {
        "schedulerName": "gangline",
        "nodeName": node,
        "containers": [{"name": "main", "resources": {"limits": size}}],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def cluster(nodes):
    members = nodes // 2
    items = [queue("owner", members * GPUS_PER_NODE), queue("borrower", 0)]
    items += (gpu_node(index, GPUS_PER_NODE) for index in range(nodes))
    for index in range(nodes * GPUS_PER_NODE):
        items.append(pod(f"borrower-{index}", "borrower", 1, f"gpu-{index // GPUS_PER_NODE}", index * 7 % 59))
    items += (pod(f"training-{index}", "owner", GPUS_PER_NODE, gang_size=members) for index in range(members))
    return {"apiVersion": "v1", "kind": "List", "items": items}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    text, members = json.dumps(cluster(options.nodes)), options.nodes // 2
    print(
        f"{options.nodes} nodes, {options.nodes * GPUS_PER_NODE} borrowers, a gang of {members}, {os.cpu_count()} cores"
    )
    print(f"{'victims':>8}{'decide s':>10}{'process s':>11}")
    for _ in range(options.runs):
        started = time.perf_counter()
        command = [sys.executable, "-m", "gangline", "plan", "-f", "-", "-o", "json", "--now", NOW]
        plan = json.loads(subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout)
        seconds = time.perf_counter() - started
        assert (len(plan["evictions"]), len(plan["nominations"])) == (members * GPUS_PER_NODE, members)
        print(f"{len(plan['evictions']):8}{plan['stats']['decideSeconds']:10.2f}{seconds:11.2f}", flush=True)


if __name__ == "__main__":
    main()
