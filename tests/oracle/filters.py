"""The hard constraints, for one pod on one node."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from copy import copy

import re2

from gangline.model.cluster import ClusterObject, Namespace
from gangline.model.nodes import Node, Toleration
from gangline.model.pod_spec import HostPort, PodTerm, Spread
from gangline.model.pods import Pod
from gangline.model.selectors import PodSelector, Selector
from gangline.model.topologies import HYPERNODE_TIER, WITHIN, HyperNode, Members, TopologyConstraint
from tests.oracle.devices import Devices
from tests.oracle.volumes import Volumes

Placed = Sequence[tuple[Pod, Node]]


class Occupancy:
    """Pods on nodes, indexed so that a large plan need not compare each pod with all the others."""

    def __init__(self, placed: Iterable[tuple[Pod, Node]] = ()) -> None:
        self._all: list[tuple[Pod, Node]] = []
        self._repelling: list[tuple[Pod, Node]] = []
        self._by_node: dict[str, list[tuple[Pod, Node]]] = defaultdict(list)
        for pod, node in placed:
            self.add(pod, node)

    def add(self, pod: Pod, node: Node) -> None:
        self._all.append((pod, node))
        (self._repelling if pod.spec.anti_affinity else self._by_node[node.name]).append((pod, node))

    def around(self, pod: Pod, node: Node) -> list[tuple[Pod, Node]]:
        """The other pods that could bear on whether this one fits that node."""
        near = self._all if looks_beyond_its_node(pod) else self._by_node[node.name] + self._repelling
        return [(other, its_node) for other, its_node in near if other.key != pod.key]


def looks_beyond_its_node(pod: Pod) -> bool:
    spec = pod.spec
    return bool(
        spec.affinity or spec.anti_affinity or spec.spread or spec.topology_constraints or pod.mounts or spec.devices
    )


class Filters:
    """kube-scheduler's filters, and the rule that keeps a gang in one domain of the network."""

    def __init__(self, objects: Sequence[ClusterObject], pool: Selector = (), resting: Container[str] = ()) -> None:
        self.volumes, self._pool, self._resting = Volumes(objects, matches), pool, resting
        self.devices = Devices(objects, matches)
        self.is_kept_out: Callable[[Pod, Node], bool] = lambda pod, node: False  # by a dated reservation
        self.nodes: dict[str, Node] = {}
        self._namespaces: dict[str, Namespace] = {}
        self._hypernodes = [item for item in objects if isinstance(item, HyperNode)]
        for item in objects:
            if isinstance(item, Node):
                self.nodes[item.name] = item
            elif isinstance(item, Namespace):
                self._namespaces[item.name] = item

    def when_empty(self) -> "Filters":
        """The same for a cluster whose devices no claim has."""
        empty = copy(self)
        empty.devices = self.devices.when_empty()
        return empty

    def broken(self, pod: Pod, node: Node, placed: Placed, is_now: bool = True) -> list[str]:
        """The rules that putting the pod on the node would break."""
        here = [other for other, its_node in placed if its_node is node]
        verdicts = {
            "pool": matches(self._pool, node.labels),
            **self.volumes.verdicts(pod, node, placed, is_now),
            "devices": self.devices.fit(pod, node, placed, is_now),
            "cordon": not node.cordoned or _tolerated(pod, "node.kubernetes.io/unschedulable", "", "NoSchedule"),
            "rest": node.name not in self._resting,
            "reservation": not self.is_kept_out(pod, node),
            "taints": _tolerates_node(pod, node),
            "features": all(feature in node.features for feature in pod.spec.features),
            "node affinity": _selects_node(pod, node),
            "resources": all(
                amount + sum(dict(other.spec.requests).get(name, 0) for other in here) <= node.allocatable.get(name, 0)
                for name, amount in pod.spec.requests
            ),
            "ports": not any(_clash(a, b) for a in pod.spec.ports for other in here for b in other.spec.ports),
            "topology": all(self._keeps(bond, node, placed) for bond in pod.spec.topology_constraints if bond.required),
            "spread": all(self._spreads(pod, rule, node, placed) for rule in pod.spec.spread if rule.required),
            "affinity": self._meets_affinity(pod, node, placed),
            "anti-affinity": not any(
                self._repels(pod, other, node, its_node) or self._repels(other, pod, its_node, node)
                for other, its_node in placed
            ),
        }
        return [rule for rule, holds in verdicts.items() if not holds]

    def _keeps(self, bond: TopologyConstraint, node: Node, placed: Placed) -> bool:
        fellows = {
            self._domain(its_node, bond.required)
            for other, its_node in placed
            if other.deleted is None
            and any((b.name, b.required) == (bond.name, bond.required) for b in other.spec.topology_constraints)
        } - {None}
        domain = self._domain(node, bond.required)
        return domain is not None and (not fellows or domain in fellows)

    def _domain(self, node: Node, key: str) -> object:
        if not key.startswith(HYPERNODE_TIER):
            path = key.split(WITHIN)
            return tuple(node.labels.get(label, "") for label in path) if path[-1] in node.labels else None
        tier = key.removeprefix(HYPERNODE_TIER)
        named = [each.tier for each in self._hypernodes if each.tier_name == tier]
        top = int(tier) if tier.isdecimal() else max(named, default=-1)
        found = None
        for each in sorted((h for h in self._hypernodes if h.tier <= top), key=lambda h: (h.tier, h.key)):
            if found is None:
                found = each if _is_among(each.nodes, node.name, node.labels) else None
            elif each.tier > found.tier and _is_among(each.children, found.key, {}):
                found = each
        return found and found.key

    def _picks(self, selector: PodSelector, pod: Pod) -> bool:
        known = self._namespaces.get(pod.namespace)
        labels = known.labels if known else {"kubernetes.io/metadata.name": pod.namespace}
        in_scope = pod.namespace in selector.namespaces or matches(selector.namespace_labels, labels)
        return in_scope and matches(selector.labels, pod.labels)

    def _repels(self, pod: Pod, other: Pod, node: Node, its_node: Node) -> bool:
        return any(_near(term, node, its_node) and self._picks(term.pods, other) for term in pod.spec.anti_affinity)

    def _meets_affinity(self, pod: Pod, node: Node, placed: Placed) -> bool:
        terms = pod.spec.affinity
        if not terms or any(term.topology_key not in node.labels for term in terms):
            return not terms
        hosts = [
            its_node
            for other, its_node in placed
            if all(self._picks(term.pods, other) for term in terms)
            and any(term.topology_key in its_node.labels for term in terms)
        ]
        if not hosts:
            return all(self._picks(term.pods, pod) for term in terms)
        return all(any(_near(term, node, host) for host in hosts) for term in terms)

    def _spreads(self, pod: Pod, rule: Spread, node: Node, placed: Placed) -> bool:
        if rule.topology_key not in node.labels:
            return False
        eligible = {
            name
            for name, candidate in self.nodes.items()
            if all(other.topology_key in candidate.labels for other in pod.spec.spread if other.required)
            and (not rule.honours_affinity or _selects_node(pod, candidate))
            and (not rule.honours_taints or _tolerates_node(pod, candidate))
        }
        counts = {self.nodes[name].labels[rule.topology_key]: 0 for name in eligible}
        for other, its_node in placed:
            if (
                its_node.name in eligible
                and other.deleted is None
                and rule.pods.labels
                and self._picks(rule.pods, other)
            ):
                counts[its_node.labels[rule.topology_key]] += 1
        least = min(counts.values()) if len(counts) >= rule.min_domains else 0
        return counts.get(node.labels[rule.topology_key], 0) + self._picks(rule.pods, pod) - least <= rule.max_skew


def matches(selector: Selector | None, labels: Mapping[str, str]) -> bool:
    return selector is not None and all(_holds(r.operator, r.values, labels.get(r.key)) for r in selector)


def _is_among(members: Members, name: str, labels: Mapping[str, str]) -> bool:
    by_pattern = any(re2.search(pattern, name) for pattern in members.patterns)
    return name in members.names or by_pattern or any(matches(selector, labels) for selector in members.selectors)


def _holds(operator: str, values: tuple[str, ...], value: str | None) -> bool:
    if value is None:
        return operator in ("NotIn", "DoesNotExist")
    if operator in ("Gt", "Lt"):
        if len(values) != 1 or not all(text.isdecimal() and int(text) < 2**63 for text in (value, values[0])):
            return False
        return int(value) > int(values[0]) if operator == "Gt" else int(value) < int(values[0])
    return {"In": value in values, "NotIn": value not in values, "Exists": True, "DoesNotExist": False}[operator]


def _selects_node(pod: Pod, node: Node) -> bool:
    terms = pod.spec.node_terms
    return matches(pod.spec.node_selector, node.labels) and (
        terms is None
        or any(
            (term.labels or term.names)
            and matches(term.labels, node.labels)
            and matches(term.names, {"metadata.name": node.name})
            for term in terms
        )
    )


def _tolerates_node(pod: Pod, node: Node) -> bool:
    return all(t.effect == "PreferNoSchedule" or _tolerated(pod, t.key, t.value, t.effect) for t in node.taints)


def _tolerated(pod: Pod, key: str, value: str, effect: str) -> bool:
    def covers(toleration: Toleration) -> bool:
        if (toleration.key and toleration.key != key) or (toleration.effect and toleration.effect != effect):
            return False
        if toleration.operator in ("Gt", "Lt"):
            numbers = [int(text) for text in (value, toleration.value) if re2.fullmatch("0|-?[1-9][0-9]*", text)]
            return len(numbers) == 2 and (numbers[0] - numbers[1]) * (1 if toleration.operator == "Gt" else -1) > 0
        return {"Exists": True, "Equal": toleration.value == value}.get(toleration.operator or "Equal", False)

    return any(map(covers, pod.spec.tolerations))


def _clash(a: HostPort, b: HostPort) -> bool:
    return (a.number, a.protocol) == (b.number, b.protocol) and len({a.address, b.address} - {"0.0.0.0"}) <= 1


def _near(term: PodTerm, a: Node, b: Node) -> bool:
    return term.topology_key in a.labels and a.labels[term.topology_key] == b.labels.get(term.topology_key)
