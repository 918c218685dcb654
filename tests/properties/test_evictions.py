"""Evictions on crowded clusters. The audit checks, in every plan, that each victim was needed and could be evicted."""

import math
from collections import Counter
from functools import cache
from itertools import chain, combinations, permutations, product
from random import Random

from msgspec.structs import replace

from gangline.model.pods import GangId, Membership
from gangline.model.settings import Settings
from tests.oracle.eviction_rights import EvictionRights, Turn, Victim
from tests.oracle.queues import Usage, broken_caps
from tests.properties.seeds import for_seeds
from tests.properties.worlds import contended, mid_sized, tiny
from tests.support.builders import NOW
from tests.support.networks import with_random_topology
from tests.support.planning import AuditedEngine, Planned, plan_of, read
from tests.support.tiny_clusters import TinyCluster
from tests.support.variations import random_settings


def crowded(seed):
    return [read(manifest) for manifest in TinyCluster(Random(seed)).crowded()]


def come_back(engine, pod, now):
    engine.put(replace(pod, node="", created=now, started=math.inf, deleted=None, disrupted=False, evicted_by_us=False))


def audited_in_any_order(seed, manifests):
    """Plans the cluster, with a network and settings that the seed chooses, and says what the plan did."""
    rng = Random(seed)
    settings = random_settings(rng)
    planned = Planned(with_random_topology(rng, manifests) if rng.random() < 0.3 else manifests, **settings)
    plan, shuffled = planned.plan, rng.sample(planned.objects, len(planned.objects))
    assert plan_of(shuffled, Settings(**settings)) == plan
    reasons = {eviction.reason for eviction in plan.evictions}
    return {
        "preempts": "Preempted" in reasons,
        "reclaims": "Reclaimed" in reasons,
        "evicts_overruns": "Overran" in reasons,
        "evicts_incomplete": "GangIncomplete" in reasons,
        "has_several_preemptors": len({eviction.preemptor for eviction in plan.evictions}) > 1,
        "reserves": any(entry.reserved for entry in plan.waiting),
        "meets_a_cap": "OverLimit" in planned.reasons.values(),
    }


@for_seeds(preempts=0.07, reclaims=0.05, reserves=0.05, meets_a_cap=0.05)
def test_plans_for_tiny_clusters_pass_the_audit_in_any_order_and_without_batching(seed):
    return audited_in_any_order(seed, tiny(seed))


# In seed 75 a gang preempts only without batching. In 123 an incomplete gang is evicted against a hard budget.
@for_seeds(
    also=(75,),
    failing=(123,),
    preempts=0.2,
    reclaims=0.2,
    evicts_overruns=0.02,
    evicts_incomplete=0.02,
    has_several_preemptors=0.18,
)
def test_plans_for_mid_sized_clusters_pass_the_audit_in_any_order_and_without_batching(seed):
    return audited_in_any_order(seed, mid_sized(seed))


@for_seeds(evicts=0.15)
def test_every_preemptor_then_starts(seed):
    engine = AuditedEngine(crowded(seed))
    first = engine.audited_plan()
    engine.assume(first, NOW)
    second = engine.audited_plan()
    engine.assume(second, NOW)
    # The victims come back, so the shares stay, but in gangs that cannot start: those might have a better right.
    for eviction in first.evictions + second.evictions:
        gathering = Membership(GangId("default", eviction.pod.name, "gathering"), minimum=2)
        come_back(engine, replace(eviction.pod, membership=gathering), NOW)
    third = engine.audited_plan()
    assert third == plan_of(engine.objects())
    started = {bind.pod.membership.gang for bind in second.binds + third.binds}
    assert {eviction.preemptor for eviction in first.evictions} <= started
    return {"evicts": first.evictions}


@for_seeds(binds=0.25)
def test_no_pod_is_bound_that_the_next_pass_would_evict(seed):
    engine = AuditedEngine(map(read, contended(seed)))
    first = engine.audited_plan()
    engine.assume(first, NOW)
    second = engine.audited_plan()
    assert not {eviction.pod.key for eviction in second.evictions} & {bind.pod.key for bind in first.binds}
    return {"binds": first.binds}


@for_seeds(cost=2, evicts=0.2)
def test_with_steady_demand_evictions_end(seed):
    """Victims linger for a pass or two, and then come back as waiting pods."""
    engine, rng, evicts = AuditedEngine(map(read, contended(seed))), Random(seed), False
    for second in range(60):
        plan = engine.audited_plan(NOW + second)
        evicts |= bool(plan.evictions)
        leaving = [pod for pod in engine.given_pods() if pod.occupies and pod.deleted is not None]
        if not (plan.binds or plan.evictions or leaving):
            return {"evicts": evicts}
        engine.assume(plan, NOW + second)
        for pod in leaving:
            if rng.random() < 0.7:
                come_back(engine, pod, NOW + second)
    raise AssertionError("evictions never end")


def allowed_victim_sets(planned, members):
    """Every set of victims that makes room, has none too many, and is allowed in some order."""
    cluster = planned.engine.audit().cluster
    usage, asked = Usage(cluster.tree, cluster.charges(cluster.in_use())), Counter(cluster.charges(members))
    by_key = {pod.key: pod for pod in cluster.pods}
    shares = {(s.queue.name, r): n for s in planned.engine.report(NOW).queues for r, n in s.share.items()}

    @cache
    def makes_room(victims):
        gone = set(chain(*victims))
        after = usage.changed(asked, cluster.charges(by_key[key] for key in gone))
        staying = [(pod, node) for pod, node in cluster.later if pod.key not in gone]
        return not any(broken_caps(after, asked, reservable={})) and any(
            not any(
                cluster.filters.broken(members[i], node, staying + list(zip(members, nodes[:i], strict=False)))
                for i, node in enumerate(nodes)
            )
            for nodes in product(cluster.nodes.values(), repeat=len(members))
        )

    def is_allowed(order):
        turn = Turn(cluster.gang_of(members[0]), members, [Victim([by_key[key] for key in keys]) for keys in order])
        return not any(EvictionRights(cluster, shares, usage, turn).denials())

    def ways_to_go(gang):
        keys = [pod.key for pod in gang.running]
        elastic = range(len(keys) - gang.missing(()) + 1)
        return [(tuple(keys),), *(tuple((key,) for key in some) for n in elastic for some in combinations(keys, n))]

    for ways in product(*(ways_to_go(gang) for gang in cluster.gangs.values() if gang.running)):
        victims = frozenset(chain(*ways))
        is_least = makes_room(victims) and not any(makes_room(victims - {victim}) for victim in victims)
        if is_least and any(map(is_allowed, permutations(victims))):
            yield set(chain(*victims))


@for_seeds(evicts=0.08, is_refused=0.15)
def test_an_allowed_plan_is_found_whenever_there_is_one_and_no_other(seed):
    rng = Random(seed)
    cluster = TinyCluster(rng)
    for _ in range(rng.randint(2, 6)):
        cluster.job(running=True)
    cluster.job(running=False, priority=rng.choice([1, 9]), elastic=False)
    planned = Planned(with_random_topology(rng, cluster.manifests) if seed % 2 else cluster.manifests)
    allowed = list(allowed_victim_sets(planned, [pod for pod in planned.engine.audit().cluster.pods if pod.waits]))
    assert bool(planned.binds or planned.nominations) == bool(allowed)
    assert not allowed or {eviction.pod.key for eviction in planned.plan.evictions} in allowed
    return {"evicts": planned.evicted, "is_refused": not allowed}
