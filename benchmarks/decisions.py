"""Time to decide, with no cluster: each case is a file, given to `gangline plan -o json`.

The time is `stats.decideSeconds`. The whole process's time and peak memory stand beside it.
"""

import statistics
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from benchmarks import clusters, figures
from benchmarks.checks import check_workload, require
from benchmarks.clusters import GANG_SIZE, GPUS_PER_NODE, Manifest, Workload
from benchmarks.figures import duration
from benchmarks.lone_pods import LONE_CASES, Differ, LonePods
from benchmarks.processes import run_plan, run_python

Plan = dict[str, Any]

_ENOUGH_SECONDS = 20  # a case that has taken this long is not run again


@dataclass(frozen=True)
class Case:
    nodes: int
    pods: int  # those that wait
    others: Callable[[], Iterator[Manifest]]  # all but the nodes
    check: Callable[[Plan], None]
    machines: Callable[[], Iterator[Manifest]] | None = None  # the nodes, unless they are the usual ones


def many_gangs(nodes: int, workload: Workload) -> Case:
    pods = max(2 * nodes // GANG_SIZE, 1) * GANG_SIZE

    def check(plan: Plan) -> None:
        check_workload({bind["pod"]: bind["node"] for bind in plan["binds"]}, pods, workload)
        require(not workload.is_unlike or plan["stats"]["shapes"] == pods, "some pods are alike")

    return Case(nodes, pods, lambda: clusters.waiting_pods(pods, workload), check)


def lone_pods(nodes: int, differ: Differ) -> Case:
    cluster = LonePods(nodes, differ)

    def check(plan: Plan) -> None:
        cluster.check({bind["pod"].removeprefix("default/"): bind["node"] for bind in plan["binds"]})

    return Case(nodes, 2 * nodes, cluster.pods, check, cluster.nodes)


def huge_gang(nodes: int) -> Case:
    """Anti-affine pods of 8 GPUs, for a tenth of the nodes."""
    size = nodes // 10

    def check(plan: Plan) -> None:
        require(len(plan["binds"]) == len({bind["node"] for bind in plan["binds"]}) == size, "not a node for each")

    return Case(nodes, size, lambda: clusters.gang("huge", size, GPUS_PER_NODE, affinity=clusters.apart("huge")), check)


def reclaim(nodes: int) -> Case:
    """The nodes are full of borrowers, and a gang within its quota needs half of them."""
    size = nodes // 2

    def others() -> Iterator[Manifest]:
        yield from (clusters.queue("owner", size * GPUS_PER_NODE), clusters.queue("borrower", 0))
        yield from clusters.borrowers(nodes)
        yield from clusters.gang("training", size, GPUS_PER_NODE, queue="owner")

    return Case(nodes, size, others, lambda plan: _check_reclaim(plan, size, GPUS_PER_NODE))


def many_reclaims(nodes: int) -> Case:
    """Every GPU is borrowed, and a job of its own wants each back."""
    jobs = nodes * GPUS_PER_NODE

    def others() -> Iterator[Manifest]:
        yield from (clusters.queue("owner", jobs), clusters.queue("borrower", 0))
        yield from clusters.borrowers(nodes)
        yield from (clusters.pod(f"job-{index}", queue="owner") for index in range(jobs))

    return Case(nodes, jobs, others, lambda plan: _check_reclaim(plan, jobs, 1))


def rival_reclaims(nodes: int, in_one_rack: bool) -> Case:
    """Twenty queues borrow every GPU. Twenty others take turns to start gangs of eight half nodes."""
    gangs, size, gpus = nodes // 20, 8, GPUS_PER_NODE // 2
    owners, borrowers = ([f"{kind}-{index}" for index in range(20)] for kind in ("owner", "borrower"))

    def others() -> Iterator[Manifest]:
        yield from (clusters.queue(name, gangs * size * gpus) for name in owners)
        yield from (clusters.queue(name, 0) for name in borrowers)
        yield from clusters.borrowers(nodes, borrowers)
        for index in range(gangs):
            members = clusters.gang(f"job-{index}", size, gpus, queue=owners[index % len(owners)])
            yield from map(clusters.in_one_rack, members) if in_one_rack else members

    return Case(nodes, gangs * size, others, lambda plan: _check_reclaim(plan, gangs * size, gpus))


def one_short(nodes: int) -> Case:
    """As `reclaim`, but the gang's quota is one GPU short, and the rest of the cluster is the borrowers' by right."""
    size = nodes // 2
    quota = size * GPUS_PER_NODE - 1

    def others() -> Iterator[Manifest]:
        yield from (clusters.queue("owner", quota), clusters.queue("borrower", nodes * GPUS_PER_NODE - quota))
        yield from clusters.borrowers(nodes)
        yield from clusters.gang("training", size, GPUS_PER_NODE, queue="owner")

    def check(plan: Plan) -> None:
        require(not (plan["binds"] or plan["nominations"] or plan["evictions"]), "the gang was not refused")
        reasons = [waiting["reason"] for waiting in plan["waiting"]]
        require(reasons == ["Unschedulable"], f"the gang was refused as {reasons}")

    return Case(nodes, size, others, check)


def _check_reclaim(plan: Plan, pods: int, gpus_each: int) -> None:
    require(len(plan["nominations"]) == pods, f"{len(plan['nominations'])} of {pods} pods were nominated")
    wanted = Counter(nomination["node"] for nomination in plan["nominations"] for _ in range(gpus_each))
    freed = Counter(eviction["node"] for eviction in plan["evictions"])
    require(freed == wanted, f"the {freed.total()} victims do not free just the {wanted.total()} GPUs that are wanted")


def cases(shrink: int) -> dict[str, Case]:
    return {
        **{workload.value: many_gangs(5000 // shrink, workload) for workload in Workload},
        **{f"lone-{name}": lone_pods(5000 // shrink, differ) for name, differ in LONE_CASES.items()},
        "lone-mixed-tenth": lone_pods(max(500 // shrink, 50), LONE_CASES["mixed"]),
        "huge-gang-tenth": huge_gang(10_000 // shrink),
        "huge-gang": huge_gang(100_000 // shrink),
        "reclaim": reclaim(1000 // shrink),
        "reclaim-tenfold": reclaim(10_000 // shrink),
        "many-reclaims": many_reclaims(500 // shrink),
        "rival-reclaims": rival_reclaims(1000 // shrink, in_one_rack=False),
        "rival-reclaims-topology": rival_reclaims(1000 // shrink, in_one_rack=True),
        "one-short": one_short(100 // shrink),
    }


def write(name: str, case: Case, folder: Path) -> Path:
    path = folder / f"{name}.json"
    clusters.write_list(path, chain(case.machines() if case.machines else clusters.nodes(case.nodes), case.others()))
    return path


def measure(case: Case, path: Path, runs: int, verify: bool) -> tuple[list[float], list[float], float]:
    """Each run's seconds to decide and seconds in all, and the greatest peak memory."""
    deciding: list[float] = []
    in_all: list[float] = []
    peak = 0.0
    while len(in_all) < runs and sum(in_all) < _ENOUGH_SECONDS:
        finished = run_plan(path)
        plan = finished.json()
        case.check(plan)
        deciding.append(plan.pop("stats")["decideSeconds"])
        in_all.append(finished.seconds)
        peak = max(peak, finished.peak_mib)
    if verify:
        other = run_plan(path, "--no-batching").json()
        require(all(other[key] == part for key, part in plan.items()), "the plan differs with --no-batching")
        run_python("-m", "benchmarks.audit", path)
    return deciding, in_all, peak


def main() -> None:
    parser = figures.parser_for(__doc__)
    parser.add_argument("names", nargs="*", metavar="CASE", help=f"default: all of {', '.join(cases(1))}")
    parser.add_argument("--runs", type=figures.positive, default=3, help="the median of so many is given")
    parser.add_argument("--shrink", type=int, choices=(1, 2, 5, 10, 50), default=1, help="divide every size by this")
    parser.add_argument("--verify", action="store_true", help="audit the plan, and compare --no-batching's (slow)")
    parser.add_argument("--write", type=Path, metavar="FOLDER", help="only write the cases' files, to profile them")
    options = parser.parse_args()
    chosen = figures.chosen_cases(parser, cases(options.shrink), options.names)
    if options.write:
        options.write.mkdir(parents=True, exist_ok=True)
        for name, case in chosen.items():
            print(f"gangline plan -f {write(name, case, options.write)} -o json --now {clusters.timestamp()}")
        return
    figures.print_heading("Case", "Nodes", "Waiting pods", "Decide", "Range", "Whole process", "Peak MiB")
    for name, case in chosen.items():
        with tempfile.TemporaryDirectory() as folder:
            deciding, in_all, peak = measure(case, write(name, case, Path(folder)), options.runs, options.verify)
        decide, process = statistics.median(deciding), statistics.median(in_all)
        spread = f"{duration(min(deciding))} to {duration(max(deciding))}" if len(deciding) > 1 else "one run"
        sizes = f"{case.nodes:,}", f"{case.pods:,}"
        figures.print_row(name, *sizes, duration(decide), spread, duration(process), f"{peak:,.0f}")
        result = {"decide": decide, "decide_per_pod": decide / case.pods, "process": process, "peak_mib": peak}
        figures.save(options.save, f"decisions/{name}", **result)


if __name__ == "__main__":
    main()
