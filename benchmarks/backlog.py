"""Time to decide on a full cluster with a backlog: each case is a file, given to `gangline plan -o json`.

The time is `stats.decideSeconds`. A busy cluster is drawn from several seeds, and the slowest one counts.
"""

import statistics
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from benchmarks import busy, clusters, figures
from benchmarks.busy import BusyCluster, member_of
from benchmarks.busy_checks import Placed, check_gangs, check_models, check_room, quota_met
from benchmarks.checks import require
from benchmarks.clusters import Manifest
from benchmarks.figures import duration
from benchmarks.processes import run_plan

Plan = dict[str, Any]
# A cluster, and the check of its plan. That returns the percentage of quota met, where quotas can be met.
Sample = tuple[Iterable[Manifest], Callable[[Plan], float | None]]


@dataclass(frozen=True)
class Case:
    nodes: int
    gangs: int  # those that wait
    sample: Callable[[int], Sample]  # for a seed
    seeds: int = 1


def busy_cluster(nodes: int, seeds: int, has_reserves: bool = False, by_model: bool = False) -> Case:
    def sample(seed: int) -> Sample:
        cluster = BusyCluster(nodes, max(nodes // 10, 2), nodes, seed, has_reserves, by_model)
        return cluster.manifests(), partial(_check_busy, cluster)

    return Case(nodes, nodes, sample, seeds)


def hopeless(nodes: int, gangs: int) -> Case:
    def check(plan: Plan) -> None:
        require(not (plan["binds"] or plan["nominations"] or plan["evictions"]), "a hopeless gang was not refused")
        reasons = [waiting["reason"] for waiting in plan["waiting"]]
        require(reasons == ["Unschedulable"] * gangs, f"{len(reasons)} gangs were refused, as {sorted(set(reasons))}")

    return Case(nodes, gangs, lambda _: (busy.hopeless(nodes, gangs), check))


def exclusive(nodes: int, pods: int) -> Case:
    def check(plan: Plan) -> None:
        jobs_on = {(bind["node"], bind["pod"].rpartition("-")[0]) for bind in plan["binds"]}
        require(len(jobs_on) == len(dict(jobs_on)), "two jobs share a node")
        require(len(plan["binds"]) == 2 * len(jobs_on) == min(2 * nodes, pods), "not one whole job on each node")

    return Case(nodes, pods // 2, lambda _: (busy.exclusive(nodes, pods), check))


def _check_busy(cluster: BusyCluster, plan: Plan) -> float | None:
    jobs = {job.name: job for job in chain(cluster.running, cluster.waiting)}

    def pods_in(part: str) -> Iterator[Placed]:
        for entry in plan[part]:
            name, rank = member_of(entry["pod"])
            yield Placed(jobs[name], rank, entry["node"])

    running = {Placed(job, *each) for job, nodes in cluster.running.items() for each in enumerate(nodes)}
    now = running.union(pods_in("binds"))
    later = now.difference(pods_in("evictions")).union(pods_in("nominations"))
    for view in (now, later):
        check_room(cluster, view)
        check_gangs(cluster, view)
    told = len(plan["binds"]) + sum(len(waiting["pods"]) for waiting in plan["waiting"])
    require(told == sum(job.size for job in cluster.waiting), "a pod neither binds nor has a reason to wait")
    if cluster.by_model:
        check_models(cluster, later - running)
        return None
    return quota_met(cluster, later)


def cases(shrink: int) -> dict[str, Case]:
    return {
        "busy-200": busy_cluster(200 // shrink, seeds=10),
        "busy-200-reserves": busy_cluster(200 // shrink, seeds=10, has_reserves=True),
        "busy-500": busy_cluster(500 // shrink, seeds=5),
        "busy-2000": busy_cluster(2000 // shrink, seeds=3),
        "busy-200-models": busy_cluster(200 // shrink, seeds=10, by_model=True),
        "busy-500-models": busy_cluster(500 // shrink, seeds=5, by_model=True),
        "busy-2000-models": busy_cluster(2000 // shrink, seeds=3, by_model=True),
        "hopeless": hopeless(max(100 // shrink, 25), 600 // shrink),
        "exclusive-tenth": exclusive(100 // shrink, 1000 // shrink),
        "exclusive": exclusive(100 // shrink, 10_000 // shrink),
        "exclusive-1000": exclusive(1000 // shrink, 10_000 // shrink),
        "exclusive-5000": exclusive(5000 // shrink, 10_000 // shrink),
    }


def measure(case: Case, seeds: range, folder: Path) -> dict[str, float]:
    deciding, in_all, peaks, given_up, met = [], [], [], [], []
    for seed in seeds:
        manifests, check = case.sample(seed)
        clusters.write_list(path := folder / "cluster.json", manifests)
        finished = run_plan(path)
        plan = finished.json()
        if (percent := check(plan)) is not None:
            met.append(percent)
        deciding.append(plan["stats"]["decideSeconds"])
        in_all.append(finished.seconds)
        peaks.append(finished.peak_mib)
        given_up.append(len({each["gang"] for each in plan["waiting"] if each["reason"] == "SearchBudgetSpent"}))
    return {
        "median": statistics.median(deciding),
        "slowest": max(deciding),
        "process": max(in_all),
        "peak_mib": max(peaks),
        "budget_spent": 100 * max(given_up) / case.gangs,
    } | ({"quota_met": statistics.mean(met)} if met else {})


def main() -> None:
    parser = figures.parser_for(__doc__)
    parser.add_argument("names", nargs="*", metavar="CASE", help=f"default: all of {', '.join(cases(1))}")
    parser.add_argument("--seeds", type=figures.positive, help="at most so many for a case; default: from 3 to 10")
    parser.add_argument("--shrink", type=int, choices=(1, 2, 5, 10), default=1, help="divide every size by this")
    parser.add_argument("--write", type=Path, metavar="FOLDER", help="only write the cases' files, to profile them")
    options = parser.parse_args()
    chosen = figures.chosen_cases(parser, cases(options.shrink), options.names)
    seeds = {name: range(min(options.seeds or case.seeds, case.seeds)) for name, case in chosen.items()}
    if options.write:
        options.write.mkdir(parents=True, exist_ok=True)
        for name, case in chosen.items():
            for seed in seeds[name]:
                clusters.write_list(path := options.write / f"{name}-{seed}.json", case.sample(seed)[0])
                print(f"gangline plan -f {path} -o json --now {clusters.timestamp()}")
        return
    columns = "Median", "Slowest", "Whole process", "Peak MiB", "Search budget spent", "Quota met"
    figures.print_heading("Case", "Nodes", "Waiting gangs", "Seeds", *columns)
    for name, case in chosen.items():
        with tempfile.TemporaryDirectory() as folder:
            result = measure(case, seeds[name], Path(folder))
        sizes = f"{case.nodes:,}", f"{case.gangs:,}", len(seeds[name])
        times = (duration(result[key]) for key in ("median", "slowest", "process"))
        shares = (f"{result[key]:.1f}%" if key in result else "" for key in ("budget_spent", "quota_met"))
        figures.print_row(name, *sizes, *times, f"{result['peak_mib']:,.0f}", *shares)
        figures.save(options.save, f"backlog/{name}", **result)


if __name__ == "__main__":
    main()
