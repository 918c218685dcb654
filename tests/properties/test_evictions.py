"""Evictions on crowded clusters. The audit checks, in every plan, that each victim was needed and could be evicted."""

from collections import Counter
from functools import cache
from itertools import chain, combinations, permutations, product
from random import Random

from msgspec.structs import replace

from gangline.model.pods import GangId, Membership
from gangline.model.settings import Settings
from tests.oracle.budgets import broken_budgets
from tests.oracle.eviction_rights import EvictionRights, Turn, Victim
from tests.oracle.fair_shares import possible_shares
from tests.oracle.queues import Usage, broken_caps
from tests.properties.loops import come_back
from tests.properties.seeds import for_seeds
from tests.properties.worlds import contended, exclusive, mid_sized, tiny, with_models
from tests.support.builders import NOW
from tests.support.eviction_terms import with_random_terms
from tests.support.networks import with_random_topology
from tests.support.planning import AuditedEngine, Planned, plan_of, read
from tests.support.tiny_clusters import TinyCluster
from tests.support.variations import random_settings, with_exclusive_jobs


def crowded(seed):
    return [read(manifest) for manifest in TinyCluster(Random(seed)).crowded()]


def audited_in_any_order(seed, manifests):
    """Plans the cluster, with a network and settings that the seed chooses, and says what the plan did."""
    rng = Random(seed)
    settings = random_settings(rng)
    planned = Planned(with_random_topology(rng, manifests) if rng.random() < 0.3 else manifests, **settings)
    plan, shuffled = planned.plan, rng.sample(planned.objects, len(planned.objects))
    assert plan_of(shuffled, Settings(**settings)) == plan
    cluster, evicted = planned.engine.audit().cluster, [eviction.pod for eviction in plan.evictions]
    reasons, rights = {each.reason for each in plan.evictions}, {each.right for each in plan.evictions}
    victims = [cluster.gang_of(pod) for pod in evicted]
    preemptors = [cluster.gangs[each.preemptor] for each in plan.evictions if each.right]
    asked = {(queue, r) for queue in cluster.tree.queues for r in cluster.tree.governed(queue)}
    return {
        "preempts": "Preempted" in reasons,
        "reclaims_by_quota": "WithinQuota" in rights,
        "reclaims_by_share": "WithinShare" in rights,
        "evicts_overruns": "Overran" in reasons,
        "evicts_incomplete": "GangIncomplete" in reasons,
        "evicts_stalled": any(gang.facts.finished is None and cluster.gives_way(gang) for gang in victims),
        "evicts_finished": any(gang.facts.finished is not None for gang in victims),
        "evicts_from_a_parent": any(cluster.tree.children.get(gang.queue) for gang in victims),
        "evicts_under_mixed_quotas": evicted
        and any(len(quota := cluster.tree.queues[q].quota) > 0 and r not in quota for q, r in asked),
        "evicts_parts": any(p.membership.subgroup or p.membership.is_essential for p in evicted),
        "evicts_a_bare_pod": any(not each.comes_back for each in plan.evictions),
        "evicts_for_an_elastic_pod": any(gang.has_minimum(gang.running) for gang in preemptors),
        "evicts_patiently": any(cluster.setting(gang, "patience", 0) > NOW - gang.waits_since() for gang in preemptors),
        "breaks_a_budget": any(each.breaks_budget for each in plan.evictions),
        "cuts_a_grace_period": any(each.grace is not None for each in plan.evictions),
        "has_several_preemptors": len({eviction.preemptor for eviction in plan.evictions}) > 1,
        "reserves": any(entry.reserved for entry in plan.waiting),
        "meets_a_cap": "OverLimit" in planned.reasons.values(),
    }


@for_seeds(preempts=0.07, reclaims_by_quota=0.03, evicts_stalled=0.005, reserves=0.05, meets_a_cap=0.05)
def test_plans_for_tiny_clusters_pass_the_audit_in_any_order_and_without_batching(seed):
    return audited_in_any_order(seed, tiny(seed))


@for_seeds(preempts=0.07, reclaims_by_quota=0.03, reclaims_by_share=0.01, reserves=0.05, meets_a_cap=0.05)
def test_plans_for_several_gpu_models_pass_the_audit_in_any_order_and_without_batching(seed):
    return audited_in_any_order(seed, with_models(seed))


@for_seeds(cost=2, preempts=0.05, reserves=0.03)
def test_plans_for_exclusive_jobs_pass_the_audit_in_any_order_and_without_batching(seed):
    return audited_in_any_order(seed, exclusive(seed))


@for_seeds(
    preempts=0.2,
    reclaims_by_quota=0.1,
    reclaims_by_share=0.05,
    evicts_overruns=0.01,
    evicts_incomplete=0.02,
    evicts_stalled=0.02,
    evicts_finished=0.02,
    evicts_from_a_parent=0.005,
    evicts_under_mixed_quotas=0.02,
    evicts_parts=0.02,
    evicts_a_bare_pod=0.02,
    evicts_for_an_elastic_pod=0.005,
    evicts_patiently=0.02,
    breaks_a_budget=0.01,
    cuts_a_grace_period=0.02,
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


def _shares_of(engine, cluster):
    """The audit's table that agrees with the engine's report, which does not list a parent's own work."""
    reported = {(s.queue.name, r): s.share[r] for s in engine.report(NOW).queues for r in s.governed}
    return next(table for table in possible_shares(cluster) if all(table[key] == n for key, n in reported.items()))


def allowed_victim_sets(planned, members):
    """Every set of victims that makes room, has none too many, and is allowed in some order."""
    cluster = planned.engine.audit().cluster
    usage, asked = Usage(cluster.tree, cluster.charges(cluster.in_use())), Counter(cluster.charges(members))
    by_key = {pod.key: pod for pod in cluster.pods}
    shares = _shares_of(planned.engine, cluster)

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
        victims, gone = [], []
        for keys in order:
            gone += (pods := [by_key[key] for key in keys])
            breaks = any(covered.intersection(keys) for _, covered, _ in broken_budgets(cluster, gone))
            victims.append(Victim(pods, breaks_a_budget=breaks))
        return not any(
            EvictionRights(cluster, shares, usage, Turn(cluster.gang_of(members[0]), members, victims)).denials()
        )

    def ways_to_go(gang):
        keys = [pod.key for pod in gang.running]
        units = [tuple(pod.key for pod in unit) for unit in gang.units(gang.running)]
        lots = (some for count in range(1, len(units) + 1) for some in combinations(units, count))
        elastic = [some for some in lots if gang.can_lose(set(chain(*some)))]
        return [(), *elastic] + [(tuple(keys),)] * (gang.facts.finished is None)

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
    if seed % 3 == 0:
        with_exclusive_jobs(rng, cluster.manifests)
    manifests = with_random_terms(rng, cluster.manifests, has_troubles=False) if seed % 3 else cluster.manifests
    planned = Planned(with_random_topology(rng, manifests) if seed % 2 else manifests)
    audited = planned.engine.audit().cluster
    members = [pod for pod in audited.pods if pod.waits]
    allowed = list(allowed_victim_sets(planned, members)) if audited.is_admitted(audited.gang_of(members[0])) else []
    assert bool(planned.binds or planned.nominations) == bool(allowed)
    assert not allowed or {eviction.pod.key for eviction in planned.plan.evictions} in allowed
    if any(eviction.breaks_budget for eviction in planned.plan.evictions):  # then nothing else would do
        assert all(any(broken_budgets(audited, [pod for pod in audited.pods if pod.key in keys])) for keys in allowed)
    return {"evicts": planned.evicted, "is_refused": not allowed}
