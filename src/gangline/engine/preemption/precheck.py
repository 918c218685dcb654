"""Proofs that no allowed eviction would make room, so that a hopeless gang is refused at once."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from gangline.engine.cluster.request import PodSet, count_of
from gangline.engine.cluster.transaction import AssignmentKind, Transaction
from gangline.engine.context.context import PassContext
from gangline.engine.context.victim import Victim
from gangline.engine.placement.bounds import Unplaced, most_that_fit, targets_for, viable_nodes
from gangline.engine.placement.fit import allowed_room, big_enough, filter_results, room_under
from gangline.engine.plugins.interface import FilterResult
from gangline.engine.preemption.victim_set import VictimSet
from gangline.engine.quota.reclaim import ReclaimRules
from gangline.engine.quota.sources import Sources
from gangline.engine.quota.tree import QuotaNode
from gangline.engine.tables.arrays import Ints, Mask, room_where
from gangline.model.resources import Requests, is_device


def candidate_nodes(victims: VictimSet, pod_sets: Sequence[PodSet]) -> dict[PodSet, Mask] | None:
    """Where each set could go, by the queues' sums alone. None if they are too few. No victim is looked at."""
    context, sources, nodes = victims.context, victims.policy.sources(), {}
    freeable = cache(partial(_freeable, context, sources)) if sources else None
    for pod_set in pod_sets:
        shape, unresolvable = pod_set.shape, list(_unresolvable(context.transaction, pod_set, pod_sets))
        room = room_under(unresolvable, room_where(big_enough(context.nodes, shape), pod_set.count))
        # Devices are the likeliest to be lacking, and then the sums for the other resources are not needed.
        for resource, amount in sorted(shape.requests, key=lambda request: not is_device(request[0])):
            if freeable and (context.cluster.later.free(resource) // amount < room).any():
                room = np.minimum(room, freeable(resource) // amount)
        if most_that_fit(room, unresolvable) < pod_set.count:
            return None
        nodes[pod_set] = room > 0
    return nodes


def evictable_on(victims: VictimSet, nodes: dict[PodSet, Mask]) -> list[Victim]:
    """The victims on these nodes that nothing rules out; or on any node, where a pod can close others than its own."""
    context = victims.context
    rows = {*context.cluster.residents, *context.by_row}
    results = (x for each in nodes for x in filter_results(context.transaction, each.shape, AssignmentKind.NOMINATE))
    if all(result.blocking is None or result.blocking.domains is None for result in results):
        rows &= set(np.flatnonzero(np.any(list(nodes.values()), axis=0)).tolist())
    return [
        victim for victim in {v for row in rows for v in victims.candidates.at(row)} if not victims.denial_of(victim)
    ]


def viable_without(
    victims: VictimSet, evictable: list[Victim], pod_sets: Sequence[PodSet]
) -> dict[PodSet, Mask] | None:
    """Where each set could go if all these victims were gone. None if even that would not do."""
    context, transaction = victims.context, victims.context.transaction
    if not (evictable or any(victims.request.limits_exceeded())) or not _enough_may_go(victims, evictable, pod_sets):
        return None

    def results_for(pod_set: PodSet) -> list[FilterResult]:
        return filter_results(transaction, pod_set.shape, AssignmentKind.NOMINATE)

    # Taking everyone away could also close nodes, by removing pods that members have affinity for, and we need not.
    affinity = {each: [result for result in results_for(each) if result.joins is not None] for each in pod_sets}
    with transaction.savepoint():
        context.remove_from_views({each.pod.key: each for victim in evictable for each in victim.assignments}.values())
        unplaced = {}
        for each in pod_sets:
            results = [result for result in results_for(each) if not result.can_be_eased] + affinity[each]
            unplaced[each] = Unplaced(each.shape, each.count, allowed_room(context.nodes, each.shape), results)
        viable = viable_nodes(transaction.later, list(unplaced.values()), targets_for(unplaced, count_of(pod_sets)))
    return None if viable is None else {pod_set: viable[each] for pod_set, each in unplaced.items()}


def _unresolvable(transaction: Transaction, pod_set: PodSet, pod_sets: Sequence[PodSet]) -> Iterator[FilterResult]:
    """The results that close nodes which neither an eviction nor a fellow member would open."""
    for result in filter_results(transaction, pod_set.shape, AssignmentKind.NOMINATE):
        is_eased = any(result.eased_by in other.shape.footprint.tags for other in pod_sets if other is not pod_set)
        if result.blocking is None and not is_eased and result.holds_for_every_pod:
            yield replace(result, room=room_where(result.room > 0))


def _freeable(context: PassContext, sources: Sources, resource: str) -> Ints:
    """How much of a resource each node could have free, with everything gone that the sources leave."""
    governed, by_node = frozenset(sources.governed), []
    for leaf in sources.of_governed if resource in governed else {*sources.queues()}:
        without = frozenset() if leaf in sources.of_governed else governed
        for priority, protection, usage in context.quota.running_in(leaf):
            if not protection and sources.includes_priority(leaf, priority):
                by_node.append(usage.by_node(resource, without))
    return context.free_without(by_node, resource)


def _enough_may_go(victims: VictimSet, evictable: list[Victim], pod_sets: Sequence[PodSet]) -> bool:
    """Whether what is free, and the most that each queue may lose, add up to what the gang asks for."""
    policy, later = victims.policy, victims.context.cluster.later
    sources = policy.sources() or Sources(ReclaimRules(policy.request))
    usable = np.any([allowed_room(later.nodes, pod_set.shape) > 0 for pod_set in pod_sets], axis=0)
    by_leaf: dict[QuotaNode | None, Counter[Requests]] = {}
    alike = Counter((None if policy.is_exempt(victim) else victim.leaf, victim.charge) for victim in evictable)
    for (leaf, charge), count in alike.items():
        by_leaf.setdefault(leaf, Counter())[charge] = count
    return all(
        sum(later.free(resource)[usable].tolist())
        + sum(sources.most_freed(leaf, resource, by_leaf[leaf]) for leaf in by_leaf)
        >= asked
        for resource, asked in victims.request.charge.items()
    )
