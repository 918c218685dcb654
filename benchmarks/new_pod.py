"""What one new pod costs a scheduler that has been running: a long-lived engine, as `gangline run` has.

Every node runs seven pods of one GPU and three of none. The parked gangs need two or more GPUs on a node, or a pool
that has no nodes, and every queue is within its quota, so none of them can start or evict. It is measured twice:
with gangs that are too young to reserve room, and with most of them old enough.
"""

import cProfile
import json
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import clusters, figures
from benchmarks.checks import require
from benchmarks.clusters import GPUS_PER_NODE, Manifest
from benchmarks.figures import duration
from gangline.cli.run_command import collect_seldom
from gangline.engine.api import Engine, Reasons
from gangline.formats.kubernetes.kinds import kinds_for
from gangline.model.cluster import ClusterObject
from gangline.model.settings import Settings

_NODES_PER_QUEUE, _PODS_PER_NODE, _MEMBERS = 10, 10, 4
_ENOUGH_SECONDS = 5  # no further pod is timed after this
_WAITED = {"young": 5 * 60, "reserving": 60 * 60}  # seconds, by the oldest parked gang
_KINDS = {(kind.api_version, kind.name): kind for kind in kinds_for()}


def cluster(queues: int, waited: float) -> Iterator[Manifest]:
    """`waited` is the age of the oldest parked gang, in seconds."""
    nodes = queues * _NODES_PER_QUEUE
    yield from clusters.nodes(nodes)
    for index in range(nodes * _PODS_PER_NODE):
        node, slot = divmod(index, _PODS_PER_NODE)
        gpus, queue, age = int(slot < GPUS_PER_NODE - 1), f"team-{(node + slot) % queues}", 60 * (1 + index * 7 % 599)
        yield clusters.pod(f"running-{index}", gpus, queue=queue, node=clusters.node_name(node), age=age)
    for index in range(queues):
        queue, age = f"team-{index}", round(waited * (index + 1) / queues)
        yield clusters.queue(queue, _NODES_PER_QUEUE * GPUS_PER_NODE)
        for gpus in (2, 4, 8):
            yield from clusters.gang(f"{queue}-of-{gpus}", _MEMBERS, gpus, queue=queue, age=age)
        name = f"{queue}-apart"
        yield from clusters.gang(name, _MEMBERS, 2, queue=queue, age=age, affinity=clusters.apart(name))
        yield from clusters.gang(f"{queue}-pool", _MEMBERS, 1, queue=queue, age=age, nodeSelector={"pool": "empty"})


def read(manifest: Manifest) -> ClusterObject:
    kind = _KINDS[manifest["apiVersion"], manifest["kind"]]
    return kind.read(kind.decode(json.dumps(manifest).encode()))


def measure(queues: int, waited: float, pods: int, profile: Path | None) -> tuple[list[float], int]:
    """The seconds from each pod's arrival in the engine to its plan, and how many gangs were parked at the end."""
    engine, now = Engine(Settings(), map(read, cluster(queues, waited))), clusters.NOW.timestamp()
    require(not any(engine.schedule(now, reasons=Reasons.CHANGED).actions), "a gang that should be parked can start")
    profiler, times = cProfile.Profile(), []
    for index in range(pods):
        name, queue, now = f"new-{index}", f"team-{index % queues}", now + 0.1
        pod = read(clusters.pod(name, queue=queue, age=0))
        if profile:
            profiler.enable()
        started = time.perf_counter()
        engine.put(pod)
        plan = engine.schedule(now, reasons=Reasons.CHANGED)
        times.append(time.perf_counter() - started)
        profiler.disable()
        require([bind.pod.name for bind in plan.binds] == [name] and not plan.evictions, f"{name} alone should bind")
        # The bind comes back through the watch, and causes a pass of its own.
        engine.put(read(clusters.pod(name, queue=queue, age=0, node=plan.binds[0].node)))
        if sum(times) > _ENOUGH_SECONDS:
            break
        engine.schedule(now, reasons=Reasons.CHANGED)
    if profile:
        profiler.dump_stats(profile)
    return times, plan.parked


def main() -> None:
    parser = figures.parser_for(__doc__)
    parser.add_argument("--queues", type=figures.positive, default=500, help="each brings 10 nodes and 120 pods")
    parser.add_argument("--pods", type=figures.positive, default=100, help="how many new pods to time")
    parser.add_argument("--case", choices=_WAITED, help="default: both")
    parser.add_argument("--profile", type=Path, metavar="FILE", help="save a cProfile of the last case's timed part")
    options = parser.parse_args()
    collect_seldom()
    nodes = options.queues * _NODES_PER_QUEUE
    figures.print_heading("Case", "Nodes", "Running pods", "Queues", "Parked gangs", "Passes", "Median", "Longest")
    for case in [options.case] if options.case else _WAITED:
        times, parked = measure(options.queues, _WAITED[case], options.pods, options.profile)
        sizes = (f"{count:,}" for count in (nodes, nodes * _PODS_PER_NODE, options.queues, parked, len(times)))
        figures.print_row(case, *sizes, duration(statistics.median(times)), duration(max(times)))
        figures.save(options.save, f"new_pod/{case}", median=statistics.median(times), longest=max(times))


if __name__ == "__main__":
    main()
