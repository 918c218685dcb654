"""The domains of a topology key, all judged at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gangline.engine.cluster.request import PodSet
from gangline.engine.tables.arrays import Ints, Mask, sum_by
from gangline.engine.tables.nodes import NodeTable
from gangline.model.topologies import TopologyConstraint


@dataclass
class Domains:
    """A division of the nodes into domains, numbered from 1 by their first nodes' names.

    Domain 0 has the nodes outside all.
    """

    of: Ints  # each node's

    @cached_property
    def size(self) -> int:
        return int(self.of.max(initial=0)) + 1

    def total(self, amounts: Ints) -> Ints:
        """The sum of these amounts in each domain."""
        totals = sum_by(self.of, amounts, self.size)
        totals[0] = 0
        return totals

    def reached_by(self, nodes: Mask) -> Mask:
        """For each domain, whether it has any of these nodes."""
        return self.total(nodes.astype(np.int64)) > 0

    def holding(self, nodes: Mask) -> Mask:
        """The nodes that share a domain with any of these."""
        return self.reached_by(nodes)[self.of]

    def within(self, wider: "Domains") -> Ints:
        """The wider domain that each of these lies in."""
        parents = np.zeros(self.size, np.int64)
        parents[self.of] = wider.of
        parents[0] = 0
        return parents

    def fewest(self, room: Ints, count: int, taken: Mask) -> Mask:
        """The nodes of the fewest domains that have room for so many, beside those that hold the `taken` nodes."""
        totals, chosen = self.total(room), self.reached_by(taken)
        lacking = count - int(totals[chosen].sum())
        if lacking > 0:
            largest = np.flatnonzero(~chosen & (totals > 0))
            largest = largest[np.argsort(-totals[largest], kind="stable")]
            whole = int(np.searchsorted(np.cumsum(totals[largest]), lacking))
            chosen[largest[:whole]] = True
            rest = largest[whole:][totals[largest[whole:]] >= lacking - totals[largest[:whole]].sum()]
            if len(rest):  # the tightest takes the remainder
                chosen[rest[totals[rest].argmin()]] = True
        return chosen[self.of]


def domains_of(nodes: NodeTable, keys: tuple[str, ...]) -> Domains:
    """The domains of nodes that agree on all these keys. Only the last must be there."""

    def compute() -> Domains:
        combined = np.zeros(nodes.size, np.int64)
        for key in keys:
            column = nodes.label(key)
            combined = np.unique(combined * column.size + column.codes, return_inverse=True)[1]
        combined = (combined + 1) * (nodes.label(keys[-1]).codes > 0)
        first = np.full(combined.max(initial=0) + 1, nodes.size)
        np.minimum.at(first, combined, nodes.name_ranks())
        first[0] = -1
        return Domains(first.argsort().argsort()[combined])

    return nodes.remember(("domains", keys), compute)


def paths_of(nodes: NodeTable, constraint: TopologyConstraint) -> list[tuple[str, ...]]:
    """The keys for each level of a constraint, from the narrowest. Wider levels cut narrower ones, so domains nest."""
    keys = list(dict.fromkeys([*nodes.levels(constraint.preferred), *filter(None, [constraint.required])]))
    keys = keys[: keys.index(constraint.required) + 1] if constraint.required else keys
    return [tuple(reversed(keys[index:])) for index in range(len(keys))]


def best_places(domains: Ints, size: int, room: Ints, worth: Ints, count: Ints | int) -> Ints:
    """How many pods each item, such as a node, gets if each domain puts its `count` in its best places."""
    order = np.lexsort((-worth, domains))
    totals = sum_by(domains, room, size)
    before = np.cumsum(room[order]) - room[order] - (np.cumsum(totals) - totals)[domains[order]]
    places = np.empty_like(room)
    places[order] = np.clip(np.broadcast_to(count, size)[domains[order]] - before, 0, room[order])
    return places


def network_order(nodes: NodeTable, keys: tuple[str, ...]) -> Ints:
    """Each node's place in a walk that finishes every domain of these keys before it enters the next."""

    def compute() -> Ints:
        levels = sorted((domains_of(nodes, (key,)) for key in nodes.levels(keys)), key=lambda domains: -domains.size)
        order: Ints = np.lexsort([nodes.name_ranks(), *(domains.of for domains in levels)]).argsort()
        return order

    return nodes.remember(("network order", keys), compute)


def required_of_all(pod_sets: Sequence[PodSet]) -> str:
    """A topology key of which all these pods must share a domain. It is empty if there is none."""
    shared = (
        constraint.required
        for constraint in pod_sets[0].shape.topology_constraints
        if all(constraint in each.shape.topology_constraints for each in pod_sets)
    )
    return next(filter(None, shared), "")
