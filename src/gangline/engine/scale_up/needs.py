"""The members for which one gang wants nodes, and the room that the cluster has for them."""

import math
from functools import cached_property

import numpy as np

from gangline.engine.cluster.request import GangRequest, Members, PodSet, count_of
from gangline.engine.cluster.transaction import AssignmentKind
from gangline.engine.context.context import PassContext
from gangline.engine.context.gang_state import GangState, without
from gangline.engine.placement.fit import allowed_nodes, room_for, room_on_nodes
from gangline.engine.placement.once_booted import gpus_offered, once_booted
from gangline.engine.placement.pod_sets import selections
from gangline.engine.placement.variants import least_charge, variants_of
from gangline.engine.plugins.topology import tag_of
from gangline.engine.quota.limits import QuotaRequest
from gangline.engine.tables.arrays import PLENTY, Floats, Ints, Mask
from gangline.model.reasons import CapKind
from gangline.model.selectors import Operator
from gangline.model.topologies import HYPERNODE_TIER

HOSTNAME = "kubernetes.io/hostname"


class Need:
    """A gang's minimum while that has no room or only holds it, and after that its elastic pods."""

    def __init__(self, context: PassContext, state: GangState, beyond: int) -> None:
        """The last `beyond` members are left out, since a limit forbids them."""
        self._context, self._state, gang = context, state, state.gang
        assigned = context.by_gang.get(gang.id, {})
        placed = {key for key, each in assigned.items() if not each.hold}
        self.is_minimum = state.minimum_is is None or (state.minimum_is is AssignmentKind.NOMINATE and not placed)
        self.members: Members = {}
        if state.refusal or gang.awaits or not state.members:
            return
        if self.is_minimum and count_of(state.members) - beyond >= gang.missing.total:
            alike = {(each.shape, each.role): pods for each, pods in state.members.items()}
            chosen = next(selections(state.pod_sets, gang.missing), ())
            self.members = {each: alike[each.shape, each.role][: each.count] for each in chosen}
        elif not self.is_minimum and not state.leaf.suspended_by:
            rest = [pod.key for pod in gang.schedulable if pod.key not in assigned]
            self.members = without(state.members, {*placed, *(rest[-beyond:] if beyond else ())})
        if any(context.cluster.why_blocked(pods[0]) for pods in self.members.values()):
            self.members = {}

    @cached_property
    def key(self) -> str:
        """The node label of which it needs one value, if an autoscaler must and can be told which."""
        return self._context.settings.gpu_model_label if self.is_for_one_model else self._topology_key

    @cached_property
    def is_for_one_model(self) -> bool:
        """Whether its members must get one GPU model, while the autoscaler would count room for them on several."""
        cluster, with_gpus = self._context.cluster, [each for each in self.members if each.shape.gpu_requests]
        if self._topology_key or not (cluster.has_flavors and self.is_minimum and with_gpus):
            return False
        if count_of(with_gpus) == 1 and not self._state.gang.running:
            return False
        suits = np.logical_and.reduce([self._capacity(each) > 0 for each in with_gpus])
        return len(np.unique(cluster.nodes.models().codes[suits])) > 1 and bool(self._variants)

    def is_confined(self, pod_set: PodSet) -> bool:
        """Whether these members must share a value of `key`."""
        return bool(pod_set.shape.gpu_requests) if self.is_for_one_model else _requires(pod_set, self.key)

    @cached_property
    def _variants(self) -> dict[str, GangRequest]:
        """The gang's request on each model that may take all its GPU members."""
        found = {}
        for variant in variants_of(self._context.cluster, self._state.request()):
            model, *others = {each.shape.flavor.model for each in variant.pod_sets if each.shape.gpu_requests}
            if model and not others:
                found[model] = variant
        return found

    def _on_open_models(self) -> Mask:
        """The nodes of the models on which no limit stands in its way."""

        def is_open(variant: GangRequest) -> bool:
            excesses = QuotaRequest(self._context.quota, variant, least_charge(variant)).limits_exceeded()
            return all(excess.kind is CapKind.RESERVE for excess in excesses)

        return self._context.nodes.models().among(tuple(m for m, each in self._variants.items() if is_open(each)))

    @cached_property
    def _topology_key(self) -> str:
        key = next((c.required for each in self.members for c in each.shape.topology_constraints if c.required), "")
        if key in ("", HOSTNAME) or key.startswith(HYPERNODE_TIER):
            return ""
        bound = {each: pods for each, pods in self.members.items() if _requires(each, key)}
        is_free = count_of(bound) == 1 and not any(self.joined(each, key) for each in bound)
        selectors = [pods[0].spec.node_selector for pods in bound.values()]
        is_pinned = all(
            any((each.key, each.operator, len(each.values)) == (key, Operator.IN, 1) for each in selector)
            for selector in selectors
        )
        return "" if is_free or is_pinned else key

    def joined(self, pod_set: PodSet, key: str) -> str:
        """The domain in which the pods that these must be beside are running, or hold room. Empty if there are none."""
        column, later = self._context.nodes.label(key), self._context.cluster.later
        tags = (tag_of(each) for each in pod_set.shape.topology_constraints if each.required == key)
        codes = {int(column.codes[row]) for tag in tags for row in later.tags.get(tag, ())}
        return min((value for value, code in column.code_of.items() if value and code in codes), default="")

    def domains_by_room(self) -> list[str]:
        """Every domain of `key` that the pool has a node in. First come those where the fewest members lack room."""
        nodes = self._context.nodes
        column = nodes.label(self.key)
        short, suits = np.zeros(column.size), np.zeros(nodes.size, bool)
        for each in self.members:
            room = np.bincount(column.codes, np.minimum(self._room(each), each.count), column.size)
            short += np.maximum(each.count - room, 0)
            suits |= self._capacity(each) > 0
        known = nodes.in_pool() & self._on_open_models() if self.is_for_one_model else nodes.in_pool()
        present, suitable = (np.bincount(column.codes[mask], minlength=column.size) for mask in (known, suits))
        ranked = ((short[code], not suitable[code], value) for value, code in column.code_of.items() if value)
        return [value for *_, value in sorted(ranked) if present[column.code_of[value]]]

    def newest_node(self, domain: str = "") -> float:
        """When the last node registered that one of the members could use, in this domain of `key` or in any."""
        nodes = self._context.nodes

        def ages() -> Floats:
            return np.array([node.created if node else -math.inf for node in nodes.nodes], float)

        def newest(pod_set: PodSet) -> float:
            usable = (self._capacity(pod_set) > 0) & self._within(domain)
            return float(nodes.remember("created", ages).max(where=usable, initial=-math.inf))

        return min(max(map(newest, self.members)), self._context.now)

    def lacking(self, domain: str) -> tuple[int, int | None, int]:
        """How many members have no room in this domain, how many nodes those need, and how many GPUs."""
        members, gpus, nodes = 0, 0, 0.0
        for each in self.members:
            within = self._within(domain if self.is_confined(each) else "")
            short = max(each.count - int(np.minimum(self._room(each), each.count)[within].sum()), 0)
            per_node = int(self._capacity(each).max(initial=0))
            members, gpus = members + short, gpus + short * each.shape.gpus
            nodes += short / per_node if per_node else math.inf if short else 0
        return members, None if nodes == math.inf else math.ceil(nodes), gpus

    def _within(self, domain: str) -> Mask:
        return self._context.nodes.label(self.key).among((domain,)) if domain else self._context.nodes.present

    def _room(self, pod_set: PodSet) -> Ints:
        """How many such members each node takes, once terminating pods have gone and booting nodes are ready."""
        cluster = self._context.cluster
        with gpus_offered(cluster):
            return room_on_nodes(
                self._context.transaction, once_booted(cluster, pod_set).shape, AssignmentKind.NOMINATE
            )

    def _capacity(self, pod_set: PodSet) -> Ints:
        """How many each node would take if it were empty."""
        cluster, nodes = self._context.cluster, self._context.nodes
        shape = once_booted(cluster, pod_set).shape

        def offered(resource: str) -> Ints:
            amounts = cluster.empty.free(resource).copy()
            for name, gpus in cluster.booting.gpus.items():
                amounts[nodes.row_of[name]] += dict(gpus).get(resource, 0)
            return amounts

        def compute() -> Ints:
            return room_for(shape.requests, offered, allowed_nodes(nodes, shape.node_filters) * PLENTY)

        return nodes.remember(("capacity", shape), compute)


def _requires(pod_set: PodSet, key: str) -> bool:
    """Whether these members must share a domain of this key."""
    return bool(key) and any(each.required == key for each in pod_set.shape.topology_constraints)
