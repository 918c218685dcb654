"""How well Alibaba's GPU trace is packed when all its tasks are offered at once, in the order of their arrival.

gangline and kube-scheduler each get the same real control plane. kube-scheduler runs with its default scoring, and
with MostAllocated on cpu, memory and GPUs. Variants show whether gangline's result rests on this very trace: they
shuffle it, or take a random half of its nodes and tasks.
"""

import json
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from benchmarks import clusters, figures, planes, runners
from benchmarks.checks import require
from benchmarks.clusters import GPU
from benchmarks.openb import NODES_FILE, TASKS_FILE, Trace, read_trace
from benchmarks.processes import run_plan
from gangline.live import loop
from gangline.live.api import Api
from gangline.sandbox.control_plane import ControlPlane

_WEIGHTS = [{"name": resource, "weight": 1} for resource in ("cpu", "memory", GPU)]
_MOST_ALLOCATED = {
    "name": "NodeResourcesFit",
    "args": {"scoringStrategy": {"type": "MostAllocated", "resources": _WEIGHTS}},
}
_RUNNERS: dict[str, Callable[[ControlPlane], runners.Runner]] = {
    "gangline": runners.gangline,
    "kube-scheduler": runners.kube_scheduler,
    "most-allocated": lambda plane: runners.kube_scheduler(plane, _MOST_ALLOCATED),
}
_COLUMNS = {"cpu_milli": "cpu_milli", "memory_mib": "memory_mib", "num_gpu": "gpu"}  # of a task, and of a node


async def watch_verdicts(api: Api, version: str, pods: int) -> dict[str, str]:
    """Until each pod is bound or refused. No room is ever freed, so a refusal is final."""
    node_of: dict[str, str] = {}
    async for line in planes.events(api, planes.PODS, version):
        if b'"PodScheduled"' in line:
            pod = json.loads(line)["object"]
            node_of[pod["metadata"]["name"]] = pod["spec"].get("nodeName", "")
        if len(node_of) == pods:
            break
    return {pod: node for pod, node in node_of.items() if node}


async def placed_live(plane: ControlPlane, name: str, pods: int) -> dict[str, str]:
    async with planes.api_of(plane) as api:
        version = await planes.settled_version(api)
        with _RUNNERS[name](plane) as runner:
            return await runner.during(watch_verdicts(api, version, pods))


def placements(trace: Trace, names: list[str]) -> Iterator[tuple[str, dict[str, str]]]:
    with tempfile.TemporaryDirectory() as scratch:
        for name in names:
            if name == "plan":
                clusters.write_list(path := Path(scratch) / "trace.json", trace.manifests())
                yield name, {bind["pod"]: bind["node"] for bind in run_plan(path).json()["binds"]}
            else:
                with planes.restored(planes.saved(Path(scratch) / "etcd", trace.manifests())) as plane:
                    yield name, loop.run(placed_live(plane, name, len(trace.tasks)))


def judge(trace: Trace, node_of: Mapping[str, str]) -> figures.Figures:
    """From the trace's own rows, whose numbers are in the names."""
    used: Counter[tuple[int, str]] = Counter()
    sizes = []
    for pod, node in node_of.items():
        task, index = trace.tasks[int(pod.rpartition("-")[2])], int(node.rpartition("-")[2])
        used.update({(index, offered): int(task[asked]) for asked, offered in _COLUMNS.items()})
        sizes.append(int(task["num_gpu"]))
        models = task["gpu_spec"].split("|")
        require(not task["gpu_spec"] or trace.nodes[index]["model"] in models, f"{pod} has the wrong model of GPU")
    is_within = all(amount <= int(trace.nodes[index][column]) for (index, column), amount in used.items())
    require(is_within, "a node was over-committed")
    return {
        "percent": 100 * sum(sizes) / sum(int(node["gpu"]) for node in trace.nodes),
        "multi_gpu": sum(size > 1 for size in sizes),
        "multi_gpu_offered": sum(int(task["num_gpu"]) > 1 for task in trace.tasks),
        "tasks": len(sizes),
    }


def main() -> None:
    parser = figures.parser_for(__doc__)
    parser.add_argument("folder", type=Path, help=f"with {NODES_FILE} and {TASKS_FILE}")
    names = [*_RUNNERS, "plan"]
    parser.add_argument("--runner", action="append", choices=names, help="repeats; default: live, but plan on variants")
    parser.add_argument("--seeds", type=int, default=3, help="how many variants of each kind")
    options = parser.parse_args()
    trace = read_trace(options.folder)
    variants = {f"shuffled-{seed}": trace.shuffled(seed) for seed in range(options.seeds)}
    variants |= {f"half-{seed}": trace.shuffled(seed, 0.5) for seed in range(options.seeds)}
    figures.print_heading("Trace", "Runner", "GPUs in use", "Multi-GPU tasks", "All tasks")
    for label, variant in ({"original": trace} | variants).items():
        for name, node_of in placements(variant, options.runner or (list(_RUNNERS) if variant is trace else ["plan"])):
            result = judge(variant, node_of)
            multi_gpu = f"{result['multi_gpu']} of {result['multi_gpu_offered']}"
            tasks = f"{result['tasks']:,} of {len(variant.tasks):,}"
            figures.print_row(label, name, f"{result['percent']:.2f}%", multi_gpu, tasks)
            figures.save(options.save, f"packing/{label}/{name}", **result)


if __name__ == "__main__":
    main()
