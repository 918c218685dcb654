"""Capacity, and what the gangs that count come to as demand, by docs/reference/fair-share.md."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction

from gangline.model.nodes import Node
from gangline.model.pods import Phase, Pod
from tests.oracle.cluster import Cluster
from tests.oracle.queues import Charge, Usage, is_device, total

# A gang's members as they could be placed, each with a node of the model that it would have, if it has a choice.
Way = Sequence[tuple[Pod, Node | None]]


def capacity_of(cluster: Cluster) -> Counter[str]:
    """A node counts whole for a resource if a pod that asks for that could use it, and else as far as we use it."""
    present = [pod for pod in cluster.pods if cluster.is_ours(pod) and pod.phase is Phase.ACTIVE]
    present = [pod for pod in present if pod.node or pod.deleted is None]
    usable = defaultdict(set)
    for pod in {pod.spec: pod for pod in present}.values():
        devices = [(resource, amount) for resource, amount in pod.spec.requests if is_device(resource)]
        nodes = [node for node in cluster.open_to(pod) if all(node.allocatable.get(r, 0) >= n for r, n in devices)]
        for resource, _ in pod.spec.requests:
            usable[resource].update(node.name for node in nodes)
    foreign, ours, uncharged = defaultdict(Counter), defaultdict(Counter), defaultdict(Counter)
    for pod, node in cluster.later:
        (ours if cluster.is_ours(pod) else foreign)[node.name].update(dict(pod.spec.requests))
        if cluster.is_ours(pod) and (cluster.is_uncharged(pod) or cluster.is_on_a_reservation(pod)):
            uncharged[node.name].update(dict(pod.spec.requests))
    capacity, schedulable = Counter(), {node.name for node in cluster.schedulable}
    for name, node in cluster.nodes.items():
        left = Counter(node.allocatable) - foreign[name]
        held = Counter() if name in cluster.outside else (left & ours[name]) - uncharged[name]
        is_shared = not cluster.dates.is_set_aside(name)
        capacity += cluster.offered(
            {r: left[r] if is_shared and name in (usable[r] or schedulable) else held[r] for r in left}, node
        )
    return capacity


def demand_of(cluster: Cluster, placed: list[Charge], gangs: Sequence[Sequence[Way]], capacity: Counter[str]) -> Usage:
    """`placed` is what runs or will be made again. Each gang is counted in one of its ways."""
    by_leaf = defaultdict(list)
    for way in _one_way_each(cluster, placed, gangs, capacity):
        for pod, node in way:
            by_leaf[cluster.charge(pod).leaf].append((pod, cluster.usual_charge(pod, node)))
    waiting = [Charge(leaf, 0, tuple(_capped(cluster, leaf, theirs).items())) for leaf, theirs in by_leaf.items()]
    return Usage(cluster.tree, [*placed, *waiting])


def _one_way_each(
    cluster: Cluster, placed: list[Charge], gangs: Sequence[Sequence[Way]], capacity: Counter[str]
) -> list[Way]:
    tree = cluster.tree
    models = {r for name in tree.queues for r in tree.governed(name) if "@" in r}
    demand, chosen, flexible = defaultdict(Counter), [], []
    for charge in placed:
        demand[charge.leaf].update(dict(charge.requests))
    for ways in gangs:
        leaf, sums = (
            cluster.charge(ways[0][0][0]).leaf,
            [total(cluster.usual_charge(*each) for each in way) for way in ways],
        )
        common = Counter({r: min(each[r] for each in sums) for r in sums[0]})
        demand[leaf] += common
        options = {tuple(sorted((each - common).items())): way for each, way in zip(sums, ways, strict=True)}
        if len(options) > 1:
            flexible.append((leaf, options))
        else:
            chosen.append(ways[0])
    flexible.sort(key=lambda each: (each[0].rstrip("/"), len(each[1]), [[(r, -n) for r, n in o] for o in each[1]]))

    def holder(leaf: str) -> str | None:
        """The nearest queue whose quota names a model."""
        return next((name for name in tree.paths[leaf] if any("@" in r for r in tree.queues[name].quota)), None)

    def counted_against(name: str, resource: str) -> int:
        return sum(amounts[resource] for leaf, amounts in demand.items() if holder(leaf) == name)

    def is_within_quota(name: str, option: Iterable[tuple[str, int]]) -> bool:
        fits = [counted_against(name, r) + n <= min(tree.quota(name, r), capacity[r]) for r, n in option if r in models]
        return bool(fits) and all(fits)

    def is_over(leaf: str, option: Iterable[tuple[str, int]]) -> bool:
        return any(
            amount + sum(theirs[r] for each, theirs in demand.items() if name in tree.paths[each]) > limit[r]
            for name in tree.paths[leaf]
            for r, amount in option
            if "@" in r and r in (limit := tree.queues[name].limit)
        )

    def take(leaf: str, options: Mapping[tuple, Way], option: tuple) -> None:
        demand[leaf].update(dict(option))
        chosen.append(options[option])

    left = []
    for leaf, options in flexible:
        within = [o for o in options if holder(leaf) and is_within_quota(holder(leaf), o) and not is_over(leaf, o)]
        take(leaf, options, within[0]) if within else left.append((leaf, options))
    holders = {holder(leaf) for leaf in demand} - {None}
    lent = {
        r: capacity[r] - sum(min(counted_against(name, r), tree.quota(name, r)) for name in holders) for r in models
    }

    def strain(leaf: str, option: tuple) -> tuple:
        ends = {r: demand[leaf][r] + amount for r, amount in option if r in models}
        parts = [Fraction(end - tree.quota(leaf, r), lent[r]) if lent[r] > 0 else math.inf for r, end in ends.items()]
        return is_over(leaf, option), not ends, max([0, *parts]), -dict(option).get("nvidia.com/gpu", 0)

    for leaf, options in left:
        take(leaf, options, min(options, key=lambda option: strain(leaf, option)))
    return chosen


def _capped(cluster: Cluster, leaf: str, waiting: list[tuple[Pod, Charge]]) -> Counter[str]:
    """Up to what the nodes that are open to these pods have beside the leaf's own, unless those are all there are."""
    running = [pod for pod in cluster.on_nodes() if pod.deleted is None and cluster.charge(pod).leaf == leaf]

    def offered(nodes: Iterable[Node], resource: str) -> int:
        return sum(cluster.offered(node.allocatable, node)[resource] for node in nodes)

    def cap(names: set[str], resource: str, amount: int) -> int:
        most = offered(map(cluster.nodes.get, names), resource)
        if most >= offered(cluster.schedulable, resource):
            return amount
        theirs = (cluster.offered(dict(p.spec.requests), cluster.nodes[p.node]) for p in running if p.node in names)
        return min(amount, max(most - sum(each[resource] for each in theirs), 0))

    alike = defaultdict(list)
    for pod, charge in waiting:
        alike[cluster.gpus.likeness(pod)[1:]].append((pod, charge))
    lots = [({n.name for n in cluster.open_to(each[0][0])}, total(c for _, c in each)) for each in alike.values()]
    capped = Counter()
    for resource in {resource for _, asked in lots for resource in asked}:
        asking = [(names, asked[resource]) for names, asked in lots if asked[resource]]
        in_all = sum(cap(names, resource, amount) for names, amount in asking)
        capped[resource] = cap(set().union(*(names for names, _ in asking)), resource, in_all)
    return capped
