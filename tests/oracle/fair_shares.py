"""Demand and fair shares, by docs/reference/fair-share.md."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from functools import cache
from itertools import combinations, product
from typing import NamedTuple

from gangline.model.nodes import Node
from gangline.model.pods import Pod
from tests.oracle.cluster import Cluster
from tests.oracle.demand import Way, capacity_of, demand_of
from tests.oracle.filters import Occupancy
from tests.oracle.gangs import Gang
from tests.oracle.models import like_members
from tests.oracle.queues import TOP, Charge, QueueTree, Usage

Shares = Mapping[tuple[str, str], int]  # by queue and resource

# Other pods can satisfy these, so breaking them on the empty cluster proves nothing.
_EASED_BY_OTHERS = {"affinity", "spread"}


def possible_shares(cluster: Cluster) -> Iterator[Shares]:
    """The fair shares: one table, unless it is in doubt whether some waiting work could fit the empty cluster.

    That question is as hard as bin packing. It is settled here if first fit places the gang, or if counting shows
    that nothing can. For the rest there is a table for each answer, and the engine may hold any of them.
    """
    placed, capacity = [*cluster.charges(cluster.on_nodes()), *_yet_to_return(cluster)], capacity_of(cluster)
    gangs, anywhere = [], _EmptyCluster(cluster, {})
    for gang in cluster.gangs.values():
        if gang.placeable and gang.minimum(with_placeholders=True)[0] and cluster.is_admitted(gang):
            choices = _choices_of_models(cluster, gang) if cluster.gpus.depend_on_the_node else [anywhere]
            gangs.append([(empty, empty.demand_of(gang)) for empty in choices])
    doubtful = [lot for choices in gangs for _, demand in choices for lot in demand.doubtful]
    for count in range(len(doubtful) + 1):
        for left_out in combinations(doubtful, count):
            counted = [[way for empty, demand in choices if (way := empty.way(demand, left_out))] for choices in gangs]
            counted = list(_within_user_limits(cluster, list(filter(None, counted))))
            yield _share_out(cluster.tree, demand_of(cluster, placed, counted, capacity), capacity)


def _within_user_limits(cluster: Cluster, gangs: list[list[Way]]) -> Iterator[list[Way]]:
    """The gangs, in their order, whose user's limit has room for the least that their minimum could request."""

    def in_line(ways: list[Way]) -> tuple:
        gang = cluster.gang_of(ways[0][0][0])
        return not gang.running or gang.has_minimum(gang.running), -gang.priority, gang.created, gang.id

    usage = Usage(cluster.tree, cluster.charges(cluster.in_use()))
    for ways in sorted(gangs, key=in_line):
        gang = cluster.gang_of(ways[0][0][0])
        leaf, user, missing = (
            cluster.tree.leaf(gang.queue),
            cluster.limited_user(gang),
            gang.missing(gang.running, True),
        )
        limit = cluster.setting(gang, "user_limit", {}) if user else {}
        asked = {r: missing * min(dict(pod.spec.requests).get(r, 0) for pod in gang.placeable) for r in limit}
        if all(not amount or usage.of((leaf, user), r) + amount <= limit[r] for r, amount in asked.items()):
            usage.add([Charge(leaf, 0, tuple(asked.items()), user)])
            yield ways


def _choices_of_models(cluster: Cluster, gang: Gang) -> list["_EmptyCluster"]:
    """The empty cluster as it is to this gang, for each way to give its like members nodes on which they cost alike."""
    gpus, choices = cluster.gpus, {}
    for likeness, (pod, *_) in like_members(cluster, gang.placeable).items():
        theirs = [each.node for each in gang.running if gpus.likeness(each) == likeness and each.node in cluster.nodes]
        in_use, alike = {gpus.model(cluster.nodes[name]) for name in theirs}, defaultdict(list)
        for node in cluster.nodes.values():
            if not (gpus.by_model and in_use) or gpus.model(node) in in_use:
                cards = cluster.usual_charge(pod, node).of("nvidia.com/gpu")
                alike[
                    gpus.model(node) * gpus.by_model,
                    cards < gpus.charge(dict(pod.spec.requests), None)["nvidia.com/gpu"],
                    cards,
                ].append(node)
        choices[likeness] = [alike[key] for key in sorted(alike)]
    return [_EmptyCluster(cluster, dict(zip(choices, nodes, strict=True))) for nodes in product(*choices.values())]


def _yet_to_return(cluster: Cluster) -> Iterator[Charge]:
    """The evicted members that went in the last 30 seconds, less one for each pod that their owner has made since."""
    by_owner, as_grouped = defaultdict(list), {pod.key: pod for pod in cluster.pods}
    for pod, time in sorted(((each.pod, each.time) for each in cluster.deleted), key=lambda pair: pair[0].key):
        if pod.link and pod.evicted_by_us and pod.policy.comes_back and cluster.time - time < 30:
            by_owner[pod.link.owner_group].append(pod)
    for owner, gone in by_owner.items():
        evicted_at = min(pod.deleted - pod.deletion_grace for pod in gone)
        theirs = [pod for pod in cluster.pods if pod.link and pod.link.owner_group == owner and not pod.is_placeholder]
        made = sum(pod.created >= evicted_at and pod.deleted is None for pod in theirs)
        for pod in gone[made:]:
            yield cluster.charge(as_grouped.get(f"{pod.key} (deleted)", pod), cluster.nodes.get(pod.node))


class _Demand(NamedTuple):
    certain: list[Pod]
    doubtful: list[list[Pod]]  # each list counts whole or not at all


class _EmptyCluster:
    """The nodes with nothing on them."""

    def __init__(self, cluster: Cluster, kept_to: Mapping[object, list[Node]]) -> None:
        """Some kinds of member are `kept_to` some of the nodes."""
        self._filters, self._nodes = cluster.filters.when_empty(), list(cluster.nodes.values())
        self._kept_to, self._likeness = kept_to, cluster.gpus.likeness
        self._suitable: dict[object, list[Node]] = {}

    def way(self, demand: _Demand, left_out: Sequence[list[Pod]]) -> Way:
        lots = [demand.certain, *(lot for lot in demand.doubtful if not any(lot is each for each in left_out))]
        return [(pod, self._nodes_for(pod)[0]) for lot in lots for pod in lot]

    def demand_of(self, gang: Gang) -> _Demand:
        """Its waiting members that count. If too few exist yet to make its minimum, those that do stand for it."""
        if any(pod.blocker for pod in gang.waiting) and gang.missing(gang.running + gang.placeable, True):
            return _Demand([], [])
        demand = self._if_it_could_fit(gang)
        # The docs do not say whether a subgroup counts before all its members exist.
        broken = gang.broken_subgroups(gang.running + gang.placeable)
        sure, unsure = _split(demand.certain, broken)
        lots = [unsure, *(part for lot in demand.doubtful for part in _split(lot, broken))]
        return _Demand(sure, [lot for lot in lots if lot])

    def _if_it_could_fit(self, gang: Gang) -> _Demand:
        needed = min(gang.missing(gang.running, with_placeholders=True), len(gang.placeable))
        kinds = defaultdict(list)
        for pod in gang.placeable:
            if self._nodes_for(pod):
                kinds[pod.spec, pod.membership.role].append(pod)
        if sum(self._most_that_fit(pods) for pods in kinds.values()) < needed:
            return _Demand([], [])
        members = [pod for pods in kinds.values() for pod in pods]
        if len(members) == len(gang.placeable) and self._fit(members[: max(needed, 1)] if len(kinds) == 1 else members):
            return _Demand(members, [])
        return _Demand([], list(kinds.values()))

    def _nodes_for(self, pod: Pod) -> list[Node]:
        key = pod.key if pod.mounts or pod.inline_volumes else (pod.spec, pod.policy, pod.namespace)
        if key not in self._suitable:
            self._suitable[key] = [
                node
                for node in self._kept_to.get(self._likeness(pod), self._nodes)
                if set(self._filters.broken(pod, node, ())) <= _EASED_BY_OTHERS
            ]
        return self._suitable[key]

    def _most_that_fit(self, like: Sequence[Pod]) -> int:
        """By their requests alone."""
        count, requests = 0, like[0].spec.requests
        for node in self._nodes_for(like[0]):
            count += min(node.allocatable.get(resource, 0) // amount for resource, amount in requests)
            if count >= len(like):
                return len(like)
        return count

    def _fit(self, pods: Sequence[Pod]) -> bool:
        """Whether first fit places them all. A node that has refused one pod is not offered to a like one."""
        placed, offers = Occupancy(), {}
        for pod in pods:
            nodes = offers.setdefault((pod.spec, pod.mounts), self._nodes_for(pod)[::-1])
            while nodes and self._filters.broken(pod, nodes[-1], placed.around(pod, nodes[-1])):
                nodes.pop()
            if not nodes:
                return False
            placed.add(pod, nodes[-1])
        return True


def _split(pods: Sequence[Pod], subgroups: set[str]) -> tuple[list[Pod], list[Pod]]:
    """The pods outside these subgroups, and those in them."""
    inside = [pod for pod in pods if pod.membership.subgroup in subgroups]
    return [pod for pod in pods if pod not in inside], inside


def _share_out(tree: QueueTree, asked: Usage, capacity: Mapping[str, int]) -> Shares:
    shares: Counter[tuple[str, str]] = Counter()

    def models_of(resource: str) -> list[str]:
        return [r for r in asked.resources() | tree.reserved if r.startswith(resource + "@")]

    def work(name: str, resource: str) -> int:
        children = tree.children[name]
        return sum(wanted(child, resource) for child in children) if children else asked.of(name, resource)

    def demand(name: str, resource: str) -> int:
        """It is at least its reserve, and takes in the idle reserves of its models."""
        idle = sum(demand(name, r) - work(name, r) for r in models_of(resource))
        return max(work(name, resource) + idle, tree.reserve(name, resource))

    @cache
    def wanted(name: str, resource: str) -> int:
        """Its demand, up to its limits."""
        amount, models = demand(name, resource), models_of(resource)
        barred = sum(demand(name, r) - tree.up_to_limit(name, r, demand(name, r)) for r in models)
        amount = min(amount, max(amount - barred, 0, *(wanted(name, r) for r in models)))
        return tree.up_to_limit(name, resource.split("@")[0], tree.up_to_limit(name, resource, amount))

    def go_down(parent: str | None, resource: str, amount: int) -> None:
        wants = {name: wanted(name, resource) for name in tree.children[parent]}
        for name, share in _divide(tree, resource, amount, wants).items():
            shares[name, resource] = share
            go_down(name, resource, share)

    for resource in {resource for name in tree.queues for resource in tree.governed(name)}:
        go_down(TOP, resource, capacity.get(resource, 0))
    return shares


def _divide(tree: QueueTree, resource: str, amount: int, wants: Mapping[str, int]) -> dict[str, int]:
    """One resource among siblings: exactly, in fractions, and only then in whole units."""
    exact = {name: Fraction(min(want, tree.promised(name, resource))) for name, want in wants.items()}
    if (promised := sum(exact.values())) > amount:
        exact = {name: share * amount / promised for name, share in exact.items()}
    for tier in sorted({tree.queues[name].priority for name in wants}, reverse=True):
        weights = {name: tree.queues[name].weight for name in wants if tree.queues[name].priority == tier}
        while surplus := amount - sum(exact.values()):
            hungry = {name: weight for name, weight in weights.items() if weight and exact[name] < wants[name]}
            if not hungry:
                break
            for name, weight in hungry.items():
                exact[name] = min(exact[name] + surplus * weight / sum(hungry.values()), Fraction(wants[name]))
    whole = {name: int(share) for name, share in exact.items()}
    by_remainder = sorted(exact, key=lambda name: (whole[name] - exact[name], name))
    for name in by_remainder[: int(sum(exact.values())) - sum(whole.values())]:
        whole[name] += 1
    return whole
