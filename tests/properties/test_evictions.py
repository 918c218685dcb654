"""Evictions on tiny, crowded clusters. The audit also checks that every victim is in some nominee's way."""

import math
from functools import cache
from itertools import chain, combinations, product
from random import Random

from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from gangline.engine.api.reports import survey
from gangline.engine.api.settle import carry_out
from gangline.engine.cluster.state import ClusterState
from gangline.engine.scheduling.schedule import decide
from gangline.model.pods import GangId, Membership
from gangline.model.queues import Queue
from gangline.model.settings import Settings
from tests.oracle.eviction_rights import EvictionRights
from tests.support.builders import GPU, NOW
from tests.support.networks import with_random_topology
from tests.support.planning import Planned, audited_plan, read
from tests.support.tiny_clusters import TinyCluster

seeds = st.integers(0, 2**40)


def crowded(seed):
    return [read(manifest) for manifest in TinyCluster(Random(seed)).crowded()]


def eventful(seed):
    return [read(manifest) for manifest in TinyCluster(Random(seed)).eventful()]


def objects_of(ledger):
    return [*filter(None, ledger.nodes.nodes), *ledger.queues.values(), *ledger.budgets.values(), *ledger.pods.values()]


def come_back(ledger, pod, now):
    ledger.put(replace(pod, node="", created=now, started=math.inf, deleted=None, disrupted=False, evicted_by_us=False))


@given(seeds)
def test_plans_pass_the_audit_in_any_order_and_without_batching(seed):
    manifests = TinyCluster(Random(seed)).eventful()
    planned = Planned(with_random_topology(Random(seed), manifests) if seed % 2 else manifests)
    assert (
        decide(ClusterState(Settings(), Random(seed).sample(planned.objects, len(planned.objects))), NOW)
        == planned.plan
    )


@given(seeds)
def test_every_preemptor_then_starts(seed):
    ledger = ClusterState(Settings(), crowded(seed))
    first = decide(ledger, NOW)
    carry_out(ledger, first, NOW)
    second = audited_plan(ledger, objects_of(ledger))
    carry_out(ledger, second, NOW)
    # The victims come back, so the shares stay, but in gangs that cannot start: those might have a better right.
    for eviction in first.evictions + second.evictions:
        gathering = Membership(GangId("default", eviction.pod.name, "gathering"), minimum=2)
        come_back(ledger, replace(eviction.pod, membership=gathering), NOW)
    third = audited_plan(ledger, objects_of(ledger))
    assert third == decide(ClusterState(Settings(), objects_of(ledger)), NOW)
    started = {bind.pod.membership.gang for bind in second.binds + third.binds}
    assert {eviction.preemptor for eviction in first.evictions} <= started


@given(seeds)
def test_no_pod_is_bound_that_the_next_pass_would_evict(seed):
    ledger = ClusterState(Settings(), crowded(seed) if seed % 2 else eventful(seed))
    first = decide(ledger, NOW)
    carry_out(ledger, first, NOW)
    second = audited_plan(ledger, objects_of(ledger))
    assert not {eviction.pod.key for eviction in second.evictions} & {bind.pod.key for bind in first.binds}


@given(seeds)
def test_with_steady_demand_evictions_end(seed):
    """Victims linger for a pass or two, and then come back as waiting pods."""
    ledger, rng = ClusterState(Settings(), crowded(seed) if seed % 2 else eventful(seed)), Random(seed)
    for second in range(60):
        plan = decide(ledger, NOW + second)
        if not (plan.binds or plan.evictions or ledger.terminating):
            return
        leaving = sorted(ledger.terminating)
        carry_out(ledger, plan, NOW + second)
        for key in leaving:
            if rng.random() < 0.7:
                come_back(ledger, ledger.pods[key], NOW + second)
    raise AssertionError("evictions never end")


def allowed_victim_sets(planned, preemptors):
    """Every set of victims that makes room, has no member to spare, and is allowed."""
    audit = planned.audit()
    running = [pod for pod, _ in audit.later]
    shares = {standing.queue.name: standing.share for standing in survey(planned.ledger, NOW)[0]}
    rights = EvictionRights(
        [item for item in planned.objects if isinstance(item, Queue)], shares, running, {GPU, "cpu", "memory"}
    )

    @cache
    def makes_room(victims):
        staying = [(pod, node) for pod, node in audit.later if not any(pod.key in victim for victim in victims)]
        return rights.within_limits(preemptors, as_pods(victims)) and any(
            not any(
                audit.filters.broken(preemptors[i], node, staying + list(zip(preemptors, nodes[:i], strict=False)))
                for i, node in enumerate(nodes)
            )
            for nodes in product(audit.filters.nodes.values(), repeat=len(preemptors))
        )

    def as_pods(victims):
        return [[planned.ledger.pods[key] for key in victim] for victim in victims]

    def ways_to_go(gang):
        keys = [pod.key for pod in gang.running]
        spares = range(len(keys) - gang.min_running.total + 1)
        return [(tuple(keys),), *(tuple((key,) for key in some) for n in spares for some in combinations(keys, n))]

    for ways in product(*(ways_to_go(gang) for gang in planned.ledger.gang_index.gangs.values() if gang.running)):
        victims = frozenset(chain(*ways))
        is_least = makes_room(victims) and not any(makes_room(victims - {victim}) for victim in victims)
        if is_least and rights.allows(preemptors, as_pods(victims)):
            yield {key for victim in victims for key in victim}


@given(seeds)
def test_an_allowed_plan_is_found_whenever_there_is_one_and_no_other(seed):
    rng = Random(seed)
    cluster = TinyCluster(rng)
    for _ in range(rng.randint(2, 6)):
        cluster.job(running=True)
    cluster.job(running=False, priority=rng.choice([1, 9]), spares=False)
    planned = Planned(with_random_topology(rng, cluster.manifests) if seed % 2 else cluster.manifests)
    allowed = list(allowed_victim_sets(planned, [pod for pod in planned.ledger.pods.values() if pod.waits]))
    assert bool(planned.binds or planned.nominations) == bool(allowed)
    assert not allowed or {eviction.pod.key for eviction in planned.plan.evictions} in allowed
