"""Proofs that no lawful eviction would make room, so that a hopeless gang is refused at once."""

import operator
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from gangline.engine.cluster.shapes import Shape
from gangline.engine.cluster.state import ClusterState
from gangline.engine.cluster.transaction import AssignmentKind
from gangline.engine.placement.bounds import Want, most_that_fit, targets_for, viable_nodes
from gangline.engine.placement.fit import allowed_room, filter_results, room_under
from gangline.engine.placement.pod_sets import PodSet, all_of
from gangline.engine.plugins.interface import FilterResult
from gangline.engine.preemption.candidates import Victim
from gangline.engine.preemption.victim_set import Toll
from gangline.engine.quota.reclaim import NO_LOSSES, Ground, Sides
from gangline.engine.quota.tree import QuotaNode
from gangline.engine.tables.arrays import Ints, Mask, room_where
from gangline.model.resources import Requests, is_device


def big_enough(cluster: ClusterState, shape: Shape) -> Mask:
    """The nodes that would take such a pod if they were empty."""

    def compute() -> Mask:
        usable: Mask = allowed_room(cluster.nodes, shape) > 0
        for resource, amount in shape.requests:
            usable &= cluster.empty.free(resource) >= amount
        return usable

    return cluster.nodes.remember(("big enough", shape.node_filters, shape.requests), compute)


def within_sight(toll: Toll, pod_sets: Sequence[PodSet]) -> dict[PodSet, Mask] | None:
    """As `within_reach`, but looser, from sums alone: no victim is looked at."""
    cluster, sight = toll.victims.draft.cluster, {}
    freeable = cache(partial(_freeable, toll))
    for pod_set in pod_sets:
        lasting = list(_beyond_evictions(toll, pod_set, pod_sets))
        room = room_under(lasting, room_where(big_enough(cluster, pod_set.shape), len(pod_set.members)))
        for resource, amount in sorted(pod_set.shape.requests, key=lambda request: not is_device(request[0])):
            if not toll.takes_overruns and (cluster.later.free(resource) // amount < room).any():
                room = np.minimum(room, freeable(resource) // amount)
        if most_that_fit(room, lasting) < len(pod_set.members):
            return None
        sight[pod_set] = room > 0
    return sight


def _beyond_evictions(toll: Toll, pod_set: PodSet, pod_sets: Sequence[PodSet]) -> Iterator[FilterResult]:
    """What closes nodes that neither a victim nor a fellow member would open."""
    for limit in filter_results(toll.victims.draft.transaction, pod_set.shape, AssignmentKind.NOMINATE):
        is_eased = any(limit.eased_by in other.shape.footprint.tags for other in pod_sets if other is not pod_set)
        if limit.blocking is None and not is_eased and (limit.joins is not None or not limit.first_pod_only):
            yield replace(limit, room=room_where(limit.room > 0))


def _freeable(toll: Toll, resource: str) -> Ints:
    claim, books, governed = toll.claim, toll.claim.books, frozenset(toll.claim.only_from_borrowers)
    lenders, by_node = claim.lenders, []
    for leaf in lenders if resource in governed else {*claim.givers()}:
        for priority, shield, holding in books.holdings_of(leaf):
            if not shield and (leaf is not claim.leaf or priority < claim.gang.priority):
                by_node.append(holding.by_node(resource) if leaf in lenders else holding.by_node(resource, governed))
    return toll.victims.draft.free_without(by_node, resource)


def all_askable(toll: Toll, sight: dict[PodSet, Mask]) -> list[Victim]:
    """Those on the nodes in sight or, where a pod can close others than its own, on any."""
    draft = toll.victims.draft
    rows = {*draft.cluster.residents, *draft.by_row}
    limits = (
        limit
        for pod_set in sight
        for limit in filter_results(draft.transaction, pod_set.shape, AssignmentKind.NOMINATE)
    )
    if all(limit.blocking is None or limit.blocking.domains is None for limit in limits):
        rows &= set(np.flatnonzero(np.any(list(sight.values()), axis=0)).tolist())
    return [victim for victim in {v for row in rows for v in toll.victims.at(row)} if not toll.objection_to(victim)]


def within_reach(toll: Toll, askable: list[Victim], pod_sets: Sequence[PodSet]) -> dict[PodSet, Mask] | None:
    """Where each group could go if everyone who may be asked were gone. None if even that would not do."""
    draft = toll.victims.draft
    cluster, transaction = draft.cluster, draft.transaction
    if not (askable or any(toll.claim.excesses())) or not _enough_may_go(toll, askable, pod_sets):
        return None
    # Taking everyone away could also close nodes, by removing company or emptying a domain, and we need not.
    company = {
        g: [x for x in filter_results(transaction, g.shape, AssignmentKind.NOMINATE) if x.joins is not None]
        for g in pod_sets
    }
    with transaction.savepoint():
        draft.enter({seat.pod.key: seat for victim in askable for seat in victim.seats}.values(), -1)
        wants = {}
        for pod_set in pod_sets:
            limits = [
                x for x in filter_results(transaction, pod_set.shape, AssignmentKind.NOMINATE) if x.eased_by is None
            ]
            limits += company[pod_set]
            wants[pod_set] = Want(
                pod_set.shape, len(pod_set.members), allowed_room(cluster.nodes, pod_set.shape), limits
            )
        viable = viable_nodes(cluster.later, list(wants.values()), targets_for(wants, all_of(pod_sets).total))
    return None if viable is None else {pod_set: viable[want] for pod_set, want in wants.items()}


def _enough_may_go(toll: Toll, askable: list[Victim], pod_sets: Sequence[PodSet]) -> bool:
    """Counts the resources that the gang asks for: what is free, and the most that the law lets each giver lose."""
    claim, cluster = toll.claim, toll.victims.draft.cluster
    usable = np.any([allowed_room(cluster.nodes, pod_set.shape) > 0 for pod_set in pod_sets], axis=0)
    by_leaf: dict[QuotaNode | None, Counter[Requests]] = {}
    alike = Counter((None if toll.is_overrun(victim) else victim.leaf, victim.size) for victim in askable)
    for (leaf, size), count in alike.items():
        by_leaf.setdefault(leaf, Counter())[size] = count
    for resource, asked in claim.ask.items():
        most = sum(cluster.later.free(resource)[usable].tolist())
        for leaf, victims in by_leaf.items():
            sizes = [dict(size).get(resource, 0) for size in victims]
            may_go = sum(map(operator.mul, sizes, victims.values()))
            if leaf and leaf is not claim.leaf and _is_above_only_on(leaf, resource, sides := claim.sides(leaf)):
                use = leaf.use.get(resource, 0)
                may_go = min(may_go, max(use - leaf.quota.get(resource, 0) - 1, 0) + max(sizes))
                if len(sides.compared) == 1 and claim.ground(sides, NO_LOSSES, hopeful=True) is not Ground.QUOTA:
                    may_go = min(may_go, max(use - leaf.share.get(resource, 0), 0))
            most += may_go
        if most < asked:
            return False
    return True


def _is_above_only_on(leaf: QuotaNode, resource: str, sides: Sides) -> bool:
    others = (other for other in sides.compared if other != resource)
    return resource in sides.compared and all(leaf.use.get(r, 0) <= leaf.quota.get(r, 0) for r in others)
